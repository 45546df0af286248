"""Runs' names, which users' results folders hold, and their flags."""

import hashlib
from dataclasses import fields, replace
from pathlib import Path

import pytest
import tyro

from algos import ppo_cssc
from reproduce.model.jobs import EXPERTS, Run
from reproduce.model.request import Request
from reproduce.model.scripts import NOT_SETTINGS, SCRIPTS
from reproduce.papers.catalogue import TARGETS
from reproduce.sweeps.code import load_script
from tests.analysis.support import replaced
from tests.reproduce.support import names, runs, runs_of


def test_run_names_are_frozen():
    """Users' results folders hold these names."""
    frozen = {
        "c51_pendulum_madelon-seed1-51b4567822",
        "distill_pendulum_madelon-seed1-f67d11b9ff",
        "rainbow_expert-Breakout-v5-seed1-bb772dcf07",
        "distill_amn-Breakout-v5-seed1-9199df7195",
        "rainbow_cssc-StarpilotEasy-v0-seed1-aae5520710",
        "ppo_cssc-BigfishEasy-v0-seed1-6cc4240941",
    }
    assert frozen <= names("all", scale="paper")


@pytest.mark.parametrize(
    ("scale", "digest"), [("smoke", "f7d69d63b6"), ("core", "d5637ed812"), ("paper", "a018ff9539")]
)
def test_every_released_run_keeps_its_name(scale, digest):
    """The digests are of the names behind the papers' tables and figures at commit a54cebb."""
    targets = [target for target in TARGETS if target.name.startswith(("table", "figure"))]
    released = sorted(run.name for run in runs_of(targets, Request(scale)))
    assert hashlib.sha256(" ".join(released).encode()).hexdigest()[:10] == digest


def test_a_name_ignores_logging_but_not_settings():
    name = Run(ppo_cssc.Args(cssc_coef=0)).name
    assert Run(ppo_cssc.Args(cssc_coef=0.0, cuda=False, track=True, exp_name="x")).name == name
    assert Run(ppo_cssc.Args(cssc_coef=0, gamma=0.9)).name != name
    assert Run(ppo_cssc.Args(cssc_coef=0, norm_adv=False)).name != name


def edited_run(tmp_path, edit, name="ppo_cssc", **flags):
    (tmp_path / "mine.py").write_text(replaced(SCRIPTS[name].source.decode(), edit))
    script = load_script(str(tmp_path / "mine.py"))
    return replace(Run.of(script.module.Args, **flags), copy=script)


@pytest.mark.parametrize(
    "edit",
    [
        ("    seed: Non", "    mine: bool = False\n    seed: Non"),
        ("- args.ent_coef", "+ args.ent_coef"),
    ],
)
def test_an_edit_gives_a_new_run_but_the_recorded_one_is_still_found(edit, tmp_path):
    ours, edited = Run(ppo_cssc.Args()), edited_run(tmp_path, edit)
    assert edited.name != ours.name
    assert edited.as_recorded.name == ours.name


def test_an_edited_default_is_never_taken_for_the_recorded_run(tmp_path):
    edited = edited_run(tmp_path, ("gamma: Fraction = 0.999", "gamma: Fraction = 0.9"))
    assert Run(ppo_cssc.Args()).name not in (edited.name, edited.as_recorded.name)


def test_a_comment_keeps_a_runs_name_and_a_new_version_changes_it(tmp_path, monkeypatch):
    name = Run(ppo_cssc.Args()).name
    assert edited_run(tmp_path, ("# Goes up", "# Rises")).name == name
    monkeypatch.setattr(ppo_cssc, "VERSION", 2)
    assert Run(ppo_cssc.Args()).name != name


def test_every_declared_run_knows_which_flags_it_states():
    for run in runs_of(TARGETS, Request("mini", only_seeds=(1,))):
        assert type(run.args)(**run.stated) == run.args, f"declare {run.name} with Run.of"


def test_a_copy_that_renames_its_algorithm_has_its_originals_record(tmp_path):
    run = edited_run(tmp_path, ('= "ppo_cssc"', '= "mine"'))
    assert run.name.startswith("mine-seed1-")
    assert (run.script.family, run.arm, run.env_id) == ("PPO", "bigram", "BigfishEasy-v0")


@pytest.mark.parametrize(
    ("script", "settings", "released", "kept"),
    [
        (
            "distill_amn",
            {"experts": EXPERTS, "task_order": "each-step", "num_envs": 16},
            "39455b1cf0",
            True,
        ),
        ("distill_amn", {"experts": EXPERTS, "task_order": "each-step"}, "40ab566e9f", False),
        ("distill_amn", {"experts": EXPERTS}, "9b103801c1", True),
        ("ppo_cssc_gym", {"cssc_coef": 0.01}, "3e7588afb5", True),
        ("ppo_cssc_gym", {}, "3e7588afb5", False),
        ("ppo_cssc_gym", {"cssc_coef": 0, "env_id": "MiniGrid-Empty-5x5-v0"}, "3932867aa1", False),
    ],
)
def test_a_released_run_is_reused_only_where_learning_is_unchanged(
    script, settings, released, kept
):
    run = Run(SCRIPTS[script].module.Args(**settings))
    assert run.name.endswith(released) == kept


def test_flags_rebuild_the_declared_arguments():
    for run in {run.algorithm: run for run in runs("all", scale="smoke")}.values():
        place = {"experts": tuple(e.folder(Path("/r")) for e in run.after)} if run.after else {}
        expected = replace(run.args, run_dir=run.folder(Path("/r")), cuda=False, **place)
        assert tyro.cli(type(run.args), args=run.flags(Path("/r"), cuda=False)) == expected


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_record_names_only_flags_that_its_script_has(name):
    script = SCRIPTS[name]
    flags = {flag.name for flag in fields(script.module.Args)}
    assert {*script.switches, *script.omitted} <= flags
    assert script.module.NOT_SETTINGS <= NOT_SETTINGS
