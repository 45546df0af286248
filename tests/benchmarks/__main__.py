"""`make bench`: the steady speed of every script on one thread. `make plan` uses the result."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import tyro
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from algos import c51_pendulum_madelon, distill_amn, ppo_cssc, rainbow_cssc, rainbow_expert
from analysis.agents import features_and_actions, load_pendulum_agents, load_pixel_agent
from analysis.separability import separability
from analysis.states import pendulum_states
from reproduce._cost import speed_key
from reproduce._execute import Machine


def seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def seconds_per_step(script, args, skip):
    """Train for real, and time it from step `skip` to the last step that it pauses at."""
    first_seen, tick = {}, script._Run.tick

    def timed_tick(run):
        first_seen.setdefault(run.step, time.perf_counter())
        tick(run)

    quiet = io.StringIO()
    with (
        mock.patch.object(script._Run, "tick", timed_tick),
        contextlib.redirect_stdout(quiet),
        contextlib.redirect_stderr(quiet),
    ):
        script.train(args)
    first, *_, last = (step for step in first_seen if step >= skip)
    return (first_seen[last] - first_seen[first]) / (last - first)


def pendulum(folder, cuda):
    """Evaluation is off, as it is in the scripts that one would compare with."""
    results = {}
    for agents, steps in ((1, 8_000), (24, 3_000), (240, 1_400)):
        args = c51_pendulum_madelon.Args(
            tuple(range(agents)),
            total_timesteps=steps,
            learning_starts=0,
            eval_frequency=0,
            run_dir=folder / f"{agents}",
            cuda=cuda,
        )
        results[agents] = seconds_per_step(
            c51_pendulum_madelon, args, skip=200 * min(agents, args.stack_size)
        )
    rows = [
        [n, f"{1 / each:,.0f}", f"{results[1] / each:.1f}", f"{50_000 * each:.1f}"]
        for n, each in results.items()
    ]
    print(tabulate(rows, ["pendulum experts", "agent steps/s", "× one alone", "s an expert"]))
    print(f"Ten times the population takes {10 * results[240] / results[24]:.1f} times as long.\n")
    agent = load_pendulum_agents(folder / "1")[0]
    analysis = seconds(lambda: separability(*features_and_actions(agent, pendulum_states(0))))
    return {
        "pendulum alone": results[1],
        "pendulum stacked": results[240],
        "pendulum analysis": analysis,
    }


def pixel_cases(folder):
    """Each script with its paper's network, batch and ratio of updates to steps."""
    short = {"learning_starts": 64, "total_timesteps": 480, "final_episodes": 0}
    for game, encoder in (
        ("Pong-v5", "nature"),
        ("BigfishEasy-v0", "nature"),
        ("BigfishEasy-v0", "small"),
    ):
        small = {"encoder": "small"} if encoder == "small" else {}
        expert = folder / speed_key("rainbow_expert", game, encoder)
        yield (
            game,
            encoder,
            rainbow_expert,
            rainbow_expert.Args(game, exploration_steps=1, **short, **small),
        )
        yield game, encoder, distill_amn, distill_amn.Args((expert,), exploration_steps=1, **short)
        cheap = {"batch_size": 32, "train_frequency": 4, "num_envs": 4} if small else {}
        yield (
            game,
            encoder,
            rainbow_cssc,
            rainbow_cssc.Args(game, eval_frequency=0, **short, **small, **cheap),
        )
        if game != "Pong-v5":
            # A sixteenth of the paper's rollout, with as many passes over each step.
            rollout = {"num_steps": 16, "num_minibatches": 2, "total_timesteps": 3_072}
            yield (
                game,
                encoder,
                ppo_cssc,
                ppo_cssc.Args(game, eval_frequency=0, final_episodes=0, **rollout, **small),
            )


def pixels(folder, cuda):
    results, rows = {}, []
    for game, encoder, script, args in pixel_cases(folder):
        key = speed_key(args._algorithm, game, encoder)
        args.run_dir, args.cuda = folder / key, cuda
        results[key] = seconds_per_step(script, args, skip=128)
        agent = load_pixel_agent(args.run_dir, cuda=cuda)
        batch = (
            torch.from_numpy(agent._games(1).observations)
            .repeat(128, 1, 1, 1)
            .to(next(agent.parameters()).device)
        )
        results[f"{key} forward"] = (
            min(seconds(lambda a=agent, b=batch: a(b).cpu()) for _ in range(3)) / 128
        )
        rows.append([key, f"{1 / results[key]:,.0f}", f"{1 / results[f'{key} forward']:,.0f}"])
    print(tabulate(rows, ["script", "agent steps/s", "forward passes/s"]))
    return results


def main(device: str = "auto", results: Path = Path("results")):
    cuda = Machine.parse("", device, "local", "").cuda
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        measured = pendulum(Path(folder), cuda) | pixels(Path(folder), cuda)
        features = np.random.default_rng(0).random((500, 4_096))
        measured["separability"] = (
            seconds(lambda: separability(features, features[:, :6].argmax(1))) / 500
        )
        tiny = ["--total-timesteps", "8", "--final-episodes", "0", "--run-dir", f"{folder}/start"]
        command, one_thread = (
            [sys.executable, rainbow_expert.__file__, *tiny],
            os.environ | {"OMP_NUM_THREADS": "1"},
        )
        measured["start"] = seconds(
            lambda: subprocess.run(command, env=one_thread, check=True, capture_output=True)
        )
    about = rainbow_expert._provenance(torch.device("cuda" if cuda else "cpu"))
    hardware = about["hardware"]["gpu"] or f"one CPU core ({about['hardware']['cpu']})"
    path = results.expanduser() / f"speed-{'cuda' if cuda else 'cpu'}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    rounded = {key: float(f"{value:.3g}") for key, value in measured.items()}
    path.write_text(
        json.dumps(
            {"hardware": hardware, "versions": about["versions"], "seconds": rounded}, indent=1
        )
    )
    print(
        f"\nStarting a script takes {measured['start']:.1f} s. Measured on {hardware}; written to "
        f"{path}"
    )


if __name__ == "__main__":
    tyro.cli(main)
