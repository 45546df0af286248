"""Score finished runs: by the episodes that closed them, or by playing them again.

python -m analysis.evaluate RUN [RUN ...] --split test --mode hard --actions greedy
"""

import itertools
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from algos.rainbow_cssc import all_levels
from analysis.agents import load_agent
from analysis.files import digest_of, read_config, read_json, read_weights, stop
from analysis.intervals import above_blind_play, mean_interval
from analysis.output import cli
from analysis.output.text import csv_text
from analysis.runs.episodes import COLUMNS, closing_evaluation, read_episodes
from analysis.runs.play import is_atari, is_gym, task_episodes
from analysis.scoring.runs import blind_columns, method_names, seed_label
from analysis.scoring.tidy import LEVELS
from analysis.scoring.trials import Actions, Conditions, Mode, Split, Trial, trials_of

EPISODES = 100


def final_episodes(
    run: Path, cuda: bool = True, script: Path | None = None, modules: Sequence[str] = ()
) -> pd.DataFrame:
    """The rows of the evaluation that closed a run. If it had none, its weights play one now."""
    run = Path(run).expanduser()
    if len(final := closing_evaluation(read_episodes(run))):
        return final
    print(f"{run} has no final evaluation: playing {EPISODES} episodes", file=sys.stderr)
    settings, steps = read_config(run)["args"], read_json(run / "result.json")["steps"]
    rows = []
    for task in read_weights(run).about["tasks"]:
        agent = load_agent(run, task["name"], cuda, script, modules)
        if is_gym(task) or "cssc_coef" not in settings:
            splits = {"eval": agent.task}
        elif is_atari(task["env_id"]):
            splits = {"final_train": agent.task}
        else:
            splits = {"final_train": agent.task, "final_test": all_levels(agent.task)}
        for split, played in splits.items():
            seed = [settings["seed"], steps, *split.encode()]
            policy = partial(agent.act, np.random.default_rng(seed))
            for score, length in task_episodes(policy, played, EPISODES, seed):
                rows.append([steps, settings["seed"], task["name"], split, score, length])
    return pd.DataFrame(rows, columns=list(COLUMNS))


def play(run: Path, trial: Trial, blind_episodes: int) -> dict[str, Any]:
    """Print the trial's score, and return it as a row. Its interval is over episodes or levels."""
    score = mean_interval(trial.returns().ravel())
    where = f"{run} {trial.task}, seed {trial.seed}, {LEVELS[trial.split]} levels"
    if not np.isfinite(score.mean):
        stop(f"{where}: no score, since some returns are NaN or infinite")
    row = {"task": trial.task, "split": trial.split, "seed": trial.seed, "score": score.mean}
    row |= {"low": score.low, "high": score.high, "n": score.n}
    text = f"{score.text('.2f')}, {trial.units}: {score.n}"
    if trial.game and blind_episodes:
        row |= (blind := blind_columns(trial.game, blind_episodes))
        verdict = "above" if above_blind_play(score.mean, blind["blind_threshold"]) else "not above"
        text += f"; {verdict} blind play ({blind['blind']:.2f})"
    print(f"{where}: {text}", flush=True)
    return row


def require_distinct(runs: Sequence[Path]) -> None:
    seen: dict[str, Path] = {}
    for run in runs:
        identity = digest_of(run / "config.json") + digest_of(run / "model.safetensors")
        if identity in seen:
            stop(f"{run} and {seen[identity]} are the same run")
        seen[identity] = run


def unused_name() -> Path:
    numbered = (f"evaluation-{number}.csv" for number in itertools.count(2))
    names = map(Path, itertools.chain(["evaluation.csv"], numbered))
    return next(name for name in names if not name.exists())


def score_file(rows: list[dict[str, Any]]) -> bytes:
    scores = pd.DataFrame(rows)
    earlier = scores.groupby(["method", "task", "split", "seed"]).cumcount()
    scores["seed"] = list(map(seed_label, scores["seed"], earlier))
    return csv_text(scores).encode()


def main(
    runs: tuple[Path, ...],
    /,
    split: Split | None = None,
    mode: Mode | None = None,
    actions: Actions | None = None,
    episodes: int = EPISODES,
    seed: int = 0,
    blind_episodes: int = 64,
    output: Path | None = None,
    cuda: cli.Cuda = True,
    script: cli.Script = None,
    modules: cli.Modules = (),
) -> None:
    """Play finished runs again, print means with 95% intervals, and save them for analysis.scores.

    Args:
        runs: run folders
        split: train for training levels, test for unseen ones; by default all that a run has
        mode: Procgen's mode; by default each run's own. In the other, all levels are unseen
        actions: by default a policy is sampled, and action values are followed with ε = 0.001
        episodes: for each score, up to 10,000; of the pendulum, the number of unseen levels
        seed: draws the episodes and the sampled actions
        blind_episodes: episodes of blind play on the same levels of a game; 0 plays none
        output: the CSV file; by default evaluation.csv, with a number if that name is taken
    """
    cli.check_limits(seed=seed)
    if not 2 <= episodes <= 10_000:
        stop(f"--episodes must be from 2 to 10,000, not {episodes}")
    cli.check_blind_episodes(blind_episodes)
    if output and output.suffix.lower() != ".csv":
        stop(f"--output must end in .csv, unlike {output}")
    if not (folders := [run.expanduser() for run in runs]):
        stop("give one or more run folders")
    asked = Conditions(split, mode, actions, episodes, seed)
    trials = {run: trials_of(run, asked, cuda, script, modules) for run in folders}
    require_distinct(folders)
    rows = []
    for run, name in method_names(folders).items():
        for trial in trials[run]:
            method = ", ".join(filter(None, [name, trial.remark, actions]))
            rows.append(
                {"method": method} | play(run, trial, blind_episodes) | {"folder": str(run)}
            )
    path = output or unused_name()
    cli.write_output(path, lambda file: file.write(score_file(rows)))
    print(f"Saved to {path}, which `python -m analysis.scores` reads")


if __name__ == "__main__":
    cli.run_command(main)
