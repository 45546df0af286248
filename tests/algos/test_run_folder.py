"""Training alone, stopping, resuming and refusing, in every script."""

import contextlib
import fcntl
import hashlib
import importlib.util
import io
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import tyro

from algos import c51_pendulum_madelon as c51
from algos import distill_amn, distill_pendulum_madelon, rainbow_cssc, rainbow_expert
from tests.checks.kills import kill_script
from tests.support import (
    ALL_SCRIPTS,
    SCRIPTS,
    command,
    episode_rows,
    result,
    stop_in_iteration,
    tiny_settings,
)

CONFIG_KEYS = {"format_version", "algorithm", "version", "id", "device", "versions"}
CONFIG_KEYS |= {"args", "settings", "script_sha256", "code"}


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_copied_alone_trains_and_repeats_its_result(name, experts, tmp_path):
    folder = tmp_path / "my café"
    folder.mkdir()
    settings = tiny_settings(name, experts) | {"cuda": False}  # A GPU's sums vary.
    words = command(sys.executable, shutil.copy(SCRIPTS[name].__file__, folder), settings)
    subprocess.run(words, cwd=folder, check=True)
    (run,) = (folder / "runs").iterdir()
    files = {file.name for file in run.iterdir() if not file.name.startswith((".", "events"))}
    assert files == {"config.json", "episodes.csv", "model.safetensors", "result.json"} | (
        {"states.npz"} if "rainbow" in name else set()
    )
    config = json.loads((run / "config.json").read_text())
    assert set(config) == CONFIG_KEYS
    assert config["code"] == {"script": config["script_sha256"]}
    again = SCRIPTS[name].train(SCRIPTS[name].Args(**settings, run_dir=tmp_path / "again"))
    assert (again / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()
    assert episode_rows(again) == episode_rows(run) != []
    assert result(run)["sha256"] == {
        file: hashlib.sha256((run / file).read_bytes()).hexdigest()
        for file in files - {"config.json", "result.json"}
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_sigterm_saves_and_the_same_command_resumes(name, experts, tmp_path):
    script, settings = SCRIPTS[name], tiny_settings(name, experts) | {"cuda": False}
    whole = script.train(script.Args(**settings, run_dir=tmp_path / "whole"))
    args, stops = script.Args(**settings, run_dir=tmp_path / "cut"), 0
    iterations = {"ppo_cssc": 1, "rainbow_cssc": 13, "rainbow_expert": 25, "distill_amn": 25}
    while not stop_in_iteration(script, args, iterations.get(name, 2)):
        stops += 1
    assert len(result(args.run_dir)["resumes"]) == stops > 1
    assert result(args.run_dir)["steps"] == result(whole)["steps"]
    assert not (args.run_dir / "checkpoint.pt").exists()
    evaluations = [
        [(r["step"], r["task"], r["split"]) for r in episode_rows(run) if r["split"] != "train"]
        for run in (whole, args.run_dir)
    ]
    assert evaluations[0] == evaluations[1]
    if "pendulum" in name:
        for file in ("model.safetensors", "episodes.csv"):
            assert (whole / file).read_bytes() == (args.run_dir / file).read_bytes()


# One script for each kind of checkpoint. tests.checks.kills covers all six.
@pytest.mark.slow
@pytest.mark.parametrize("name", ["c51_pendulum_madelon", "rainbow_expert", "ppo_cssc"])
def test_a_run_survives_kill_9_at_any_moment(name, experts, tmp_path):
    counts = kill_script(name, experts, tmp_path, kills=3, rng=np.random.default_rng(0))
    assert counts["kills"] >= 3 and counts["resumes"] > 0


def test_ppos_reward_scale_is_in_the_checkpoint(experts, tmp_path):
    script = SCRIPTS["ppo_cssc"]
    args = script.Args(
        **tiny_settings("ppo_cssc", experts) | {"eval_frequency": 0}, run_dir=tmp_path
    )
    for rewards_seen in (32, 64):
        stop_in_iteration(script, args, 1)
        count, _, _ = torch.load(tmp_path / "checkpoint.pt")["states"]["scaler"]
        assert count == pytest.approx(rewards_seen, abs=0.01)


@pytest.fixture
def paused(tmp_path):
    args = c51.Args((1,), total_timesteps=600, run_dir=tmp_path / "run")
    assert not stop_in_iteration(c51, args, 1)
    return args


def test_a_finished_run_is_left_alone(paused, capsys):
    before = {file: file.stat().st_mtime_ns for file in c51.train(paused).glob("[!.]*")}
    assert {file: file.stat().st_mtime_ns for file in c51.train(paused).glob("[!.]*")} == before
    assert capsys.readouterr().out.endswith("is finished\n")


def test_other_settings_are_refused_by_name(paused):
    with pytest.raises(SystemExit, match=r"gamma was 0\.99, is now 0\.5"):
        c51.train(replace(paused, gamma=0.5))


def test_editing_a_flags_default_makes_another_run(paused, monkeypatch):
    usual = c51.Run(replace(paused, run_dir=None), 1).dir
    monkeypatch.setattr(c51.Args.__dataclass_fields__["n_atoms"], "default", 21)
    assert c51.Run(replace(paused, n_atoms=21, run_dir=None), 1).dir != usual
    with pytest.raises(SystemExit, match="n_atoms was 51, is now 21"):
        c51.train(replace(paused, n_atoms=21))


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("edit", [{"script": "edited"}, {"my_method": "added"}])
def test_a_run_is_not_passed_off_as_other_codes(finished, edit, paused, monkeypatch):
    if finished:
        c51.train(paused)
    default_folder, code = c51.Run(replace(paused, run_dir=None), 1).dir, c51.hash_code()
    assert code["script"] == hashlib.sha256(Path(c51.__file__).read_bytes()).hexdigest()
    monkeypatch.setattr(c51, "hash_code", lambda: code | edit)
    assert c51.Run(replace(paused, run_dir=None), 1).dir != default_folder
    with pytest.raises(SystemExit, match=r"edited since it wrote .*--resume-from"):
        c51.train(paused)


def test_a_second_process_is_refused(paused):
    with (
        (paused.run_dir / ".lock").open("w") as lock,
        pytest.raises(SystemExit, match="another process"),
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        c51.train(paused)


def test_a_truncated_checkpoint_is_named_and_kept(paused):
    os.truncate(paused.run_dir / "checkpoint.pt", 999)
    with pytest.raises(SystemExit, match=r"cannot read .*checkpoint\.pt"):
        c51.train(paused)
    assert (paused.run_dir / "checkpoint.pt").stat().st_size == 999


@pytest.mark.slow
@pytest.mark.parametrize("room", [10, 20_000])
def test_a_full_disk_keeps_the_previous_checkpoint(paused, room):
    """With room for neither the logs nor a checkpoint, and with room for the logs alone."""

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    before = (paused.run_dir / "checkpoint.pt").read_bytes()
    settings = {"levels": 1, "total_timesteps": 600, "checkpoint_seconds": 0}
    words = command(sys.executable, c51.__file__, settings | {"run_dir": paused.run_dir})
    full = subprocess.run(
        words, preexec_fn=limit_files, capture_output=True, text=True, timeout=120
    )
    assert full.returncode == 1
    assert "File too large" in full.stderr
    assert (paused.run_dir / "checkpoint.pt").read_bytes() == before
    assert result(c51.train(paused))["resumes"][0]["step"] == 200


def start_long_run(folder, **options):
    """A lone script, once it is training. It has a progress bar, as it does for its users."""
    words = command(sys.executable, c51.__file__, {"levels": 1, "total_timesteps": 10**8})
    shown = {name: value for name, value in os.environ.items() if name != "TQDM_DISABLE"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen([*words, "--run-dir", folder], env=shown, **pipes, **options)
    assert any(line.startswith(b"training on") for line in process.stdout)
    process.stdout.read(1)  # The bar.
    return process


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_that_also_takes_the_output_away_still_saves(number, tmp_path):
    """As Ctrl-C does to `python script.py | tee log`, and as a closed terminal does."""
    process = start_long_run(tmp_path, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    try:
        process.send_signal(number)
        process.stdout.close()
        assert process.wait(60) > 0
    finally:
        process.kill()
    assert torch.load(tmp_path / "checkpoint.pt")["step"] > 0


def test_the_progress_bar_shows_the_mean_rate_of_this_attempt(experts, tmp_path, monkeypatch):
    """On a clock by which the rollouts of 32 steps take 1, 1 and 14 seconds, with their updates."""
    script, clock, shown = SCRIPTS["ppo_cssc"], [0.0], io.StringIO()
    settings = tiny_settings("ppo_cssc", experts) | {"eval_frequency": 0, "final_episodes": 0}
    args = script.Args(**settings | {"total_timesteps": 160}, run_dir=tmp_path)
    assert not stop_in_iteration(script, args, 1)
    collect, seconds = script.collect_rollout, iter([1, 1, 14, 1])

    def slow_collect(*inputs):
        clock[0] += next(seconds)
        return collect(*inputs)

    monkeypatch.setattr(script, "collect_rollout", slow_collect)
    monkeypatch.setattr(script, "tqdm", partial(script.tqdm, disable=False, file=shown))
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    script.train(args)
    assert "128/160 [00:16<00:05,  6.00step/s]" in shown.getvalue()


@pytest.mark.parametrize(("handler", "stops"), [(signal.SIG_DFL, True), (signal.SIG_IGN, False)])
def test_a_hang_up_saves_and_under_nohup_is_ignored(handler, stops, paused, monkeypatch):
    before = signal.signal(signal.SIGHUP, handler)
    monkeypatch.setattr(c51, "require_finite", lambda *_: signal.raise_signal(signal.SIGHUP))
    try:
        with pytest.raises(SystemExit, match="129") if stops else contextlib.nullcontext():
            c51.train(paused)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert (paused.run_dir / ("checkpoint.pt" if stops else "result.json")).exists()


def test_a_tracked_run_stays_one_run(tmp_path, monkeypatch):
    wandb = mock.MagicMock(__spec__="installed")
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    args = c51.Args((1,), total_timesteps=600, track=True, run_dir=tmp_path / "one")
    assert not stop_in_iteration(c51, args, 1)
    c51.train(args)
    c51.train(replace(args, run_dir=tmp_path / "another"))
    first, resumed, other = (call.kwargs["id"] for call in wandb.init.call_args_list)
    assert resumed == first
    assert other != first
    tracker = wandb.init.return_value.__enter__.return_value
    assert tracker.log.call_args.args[0]["global_step"] == 600


@pytest.mark.parametrize("name", sorted(ALL_SCRIPTS.keys() - {"ppo_cssc", "ppo_cssc_gym"}))
def test_a_run_that_would_make_no_update_is_refused(name, experts, tmp_path):
    script, settings = ALL_SCRIPTS[name], tiny_settings(name, experts)
    settings["learning_starts"] = settings["total_timesteps"]
    with pytest.raises(SystemExit, match="end before any update: lower --learning-starts"):
        script.train(script.Args(**settings, run_dir=tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ALL_SCRIPTS)
def test_a_copy_trains_with_a_path_flag_and_a_second_optimiser_group(
    name, experts, tmp_path, monkeypatch
):
    source = Path(ALL_SCRIPTS[name].__file__).read_text()
    source = source.replace("    wandb_entity: ", "    notes: Path = Path()\n    wandb_entity: ")
    source = source.replace("= Adam(", "= two_groups(")
    (tmp_path / "mine.py").write_text(source)
    spec = importlib.util.spec_from_file_location("mine", tmp_path / "mine.py")
    script, optimizers = importlib.util.module_from_spec(spec), []
    monkeypatch.setitem(sys.modules, "mine", script)
    spec.loader.exec_module(script)

    def two_groups(parameters, rate, **options):
        first, *others = parameters
        groups = [{"params": others}, {"params": [first], "lr": rate / 10}]
        optimizers.append(torch.optim.Adam(groups, rate, **options))
        return optimizers[-1]

    script.two_groups = two_groups
    settings = tiny_settings(name, experts) | {"notes": tmp_path, "run_dir": tmp_path / "run"}
    args = script.Args(**settings | ({"anneal_lr": True} if "ppo" in name else {}))
    assert not stop_in_iteration(script, args, 1)
    config = json.loads((script.train(args) / "config.json").read_text())
    assert config["args"]["notes"] == tmp_path.name
    assert len(optimizers[-1].param_groups) == 2
    if "ppo" in name:  # At the second of two rollouts.
        rates = [group["lr"] / args.learning_rate for group in optimizers[-1].param_groups]
        assert rates == pytest.approx([0.5, 0.05])


def test_a_checkpoint_cannot_run_code(paused, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save(Trap(), paused.run_dir / "checkpoint.pt")
    with pytest.raises(SystemExit, match="cannot read"):
        c51.train(paused)
    assert not (tmp_path / "sprung").exists()


def test_a_newer_format_is_refused(paused):
    (paused.run_dir / "config.json").write_text('{"format_version": 2}')
    with pytest.raises(SystemExit, match="format version 2"):
        c51.train(paused)


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "episodes.csv").write_text("mine")
    with pytest.raises(SystemExit, match="is not a run folder"):
        c51.train(c51.Args(run_dir=tmp_path))
    assert (tmp_path / "episodes.csv").read_text() == "mine"


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_diverging_run_stops_with_its_cause(name, experts, tmp_path, monkeypatch):
    def diverge(optimizer):
        for parameter in optimizer.param_groups[0]["params"]:
            parameter.data.fill_(np.nan)

    monkeypatch.setattr(torch.optim.Adam, "step", diverge)
    with pytest.raises(SystemExit, match="is not finite"):
        SCRIPTS[name].train(SCRIPTS[name].Args(**tiny_settings(name, experts), run_dir=tmp_path))
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_id": "pong", "num_levels": 5}, "--num-levels does not apply to Pong-v5"),
        ({"buffer_size": 10**9, "total_timesteps": 10**9}, "lower --buffer-size"),
    ],
)
def test_bad_arguments_name_their_flag(settings, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        rainbow_cssc.train(rainbow_cssc.Args(**settings, run_dir=tmp_path))
    assert not (tmp_path / "config.json").exists()


LIMITS = {"num_envs": 4_096, "num_steps": 100_000, "batch_size": 16_384, "repetitions": 10_000}
LIMITS |= {"n_step": 1_000, "cssc_ngram": 1_000, "update_epochs": 1_000}
LIMITS |= {"eval_episodes": 1_000_000, "final_episodes": 1_000_000, "n_atoms": 10_000}


def flags_of_type(kind, script):
    """Whether or not their type also has limits, or allows None."""
    flags = fields(script.Args)
    return [x.name for x in flags if re.search(rf"\b{kind}\b", str(x.type)) and x.name != "levels"]


@pytest.mark.parametrize("name", ALL_SCRIPTS)
def test_every_size_is_refused_above_a_limit_that_the_message_states(name, experts):
    script, settings = ALL_SCRIPTS[name], tiny_settings(name, experts)
    assert "total_timesteps" in flags_of_type("int", script)
    for flag in flags_of_type("int", script):
        limit = LIMITS.get(flag, 2**31 - 1)
        with pytest.raises(ValueError, match=rf"{flag}\s.* less than or equal to {limit} "):
            script.Args(**settings | {flag: limit + 1})


@pytest.mark.parametrize("name", ALL_SCRIPTS)
def test_no_flag_takes_a_nan(name, experts):
    script, settings = ALL_SCRIPTS[name], tiny_settings(name, experts)
    assert "learning_rate" in flags_of_type("float", script)
    for flag in flags_of_type("float", script):
        with pytest.raises(ValueError, match=flag):
            script.Args(**settings | {flag: np.nan})


def test_a_flag_beyond_its_limit_gets_a_message_on_the_command_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        tyro.cli(c51.Args, args=["--batch-size", "0"])
    message = capsys.readouterr().err
    assert "batch_size" in message
    assert "greater than 0" in message


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        (
            "ppo_cssc",
            {"num_steps": 100_000},
            "a rollout needs 157.3 GB of memory: lower --num-envs",
        ),
        ("c51_pendulum_madelon", {"repetitions": 10_000}, "the population needs 10.2 GB of memory"),
    ],
)
def test_sizes_within_their_limits_must_still_fit(name, settings, message, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sysconf", lambda name: 10**4.5)
    with pytest.raises(SystemExit, match=message):
        SCRIPTS[name].train(SCRIPTS[name].Args(**settings, run_dir=tmp_path))


@pytest.mark.parametrize(
    ("script", "names", "settings", "message"),
    [
        (distill_amn, ["nowhere"], {}, "is not a run folder"),
        (distill_amn, ["pong", "bigfish"], {}, "experts differ in shape"),
        (distill_amn, ["pong", "pong"], {}, "second expert for Pong-v5"),
        (distill_amn, ["pendulum"], {}, "trained by c51_pendulum_madelon.py"),
        (distill_pendulum_madelon, ["pendulum"], {"levels": (1, 3)}, "no expert for level 3"),
    ],
)
def test_missing_or_mismatched_experts_stop_before_training(
    script, names, settings, message, experts, tmp_path
):
    folders = tuple(experts["pong"].parent / name for name in names)
    with pytest.raises(SystemExit, match=message):
        script.train(script.Args(folders, run_dir=tmp_path / "student", **settings))
    assert not (tmp_path / "student").exists()


def test_an_unfinished_or_damaged_expert_is_named(experts, tmp_path):
    expert = shutil.copytree(experts["pong"], tmp_path / "expert")
    os.truncate(expert / "model.safetensors", 5_000)
    with pytest.raises(SystemExit, match=r"cannot read .*model\.safetensors"):
        distill_amn.train(distill_amn.Args((expert,)))
    shutil.copy(experts["breakout"] / "model.safetensors", expert)
    with pytest.raises(SystemExit, match=r"model\.safetensors is damaged"):
        distill_amn.train(distill_amn.Args((expert,)))
    (expert / "result.json").unlink()
    with pytest.raises(SystemExit, match="is not finished"):
        distill_amn.train(distill_amn.Args((expert,)))


def test_saved_states_are_distinct(tmp_path):
    args = rainbow_expert.Args(
        "maze", total_timesteps=300, learning_starts=296, final_episodes=0, run_dir=tmp_path
    )
    states = np.load(rainbow_expert.train(args) / "states.npz")["observations"]
    assert (
        len({state.tobytes() for state in states})
        == len(states)
        == result(tmp_path)["scores"]["distinct_states"]
        < 100
    )
