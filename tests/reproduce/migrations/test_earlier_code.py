"""Runs from before VERSION and the probe are known by the checksums of their scripts."""

import ast
import hashlib
import inspect
import json
import shutil

import pytest
import torch

from algos.c51_pendulum_madelon import StackedC51
from analysis.agents import load_pendulum_agents
from analysis.files import InputError
from analysis.runs.episodes import read_episodes
from analysis.runs.versions import code_label
from reproduce.measures import logs, store
from reproduce.migrations import released
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome
from reproduce.papers.catalogue import select
from reproduce.runner.wanted import in_turn
from tests.reproduce.support import store_rows
from tests.support import ROOT

COPY = f"""
import numpy as np
import torch
from torch import Tensor, nn
from algos.c51_pendulum_madelon import Any, Generator, Policy, Self, Sequence
{inspect.getsource(StackedC51).replace("relu_", "tanh")}
"""


def change(file, **keys):
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / "finished-v1", tmp_path / "run")


@pytest.fixture
def copy(run, tmp_path):
    """The file of an edited script, which `run` now names as commit 9acde12 did."""
    (file := tmp_path / "mine.py").write_text(COPY)
    change(run / "config.json", script_sha256=hashlib.sha256(file.read_bytes()).hexdigest())
    texts = [ascii(ast.unparse(each)).encode() for each in ast.parse(COPY).body]
    change(run / "result.json", statements=[hashlib.sha256(x).hexdigest()[:10] for x in texts])
    return file


def test_a_copys_run_is_rebuilt_from_that_copy_or_a_later_one_with_its_network(run, copy):
    with pytest.raises(InputError, match="comes from an edited script"):
        load_pendulum_agents(run)
    for text in (COPY, f"{COPY}\nlater = True"):
        copy.write_text(text)
        (agent,) = load_pendulum_agents(run, copy)
        assert agent.features(100 * torch.ones(1, 30)).min() < 0
    copy.write_text(COPY.replace("tanh", "sigmoid"))
    with pytest.raises(InputError, match="has been edited since it trained"):
        load_pendulum_agents(run, copy)


def test_a_flag_that_cannot_be_placed_refuses_the_network_but_not_the_scores(run, copy):
    args = json.loads((run / "config.json").read_text())["args"]
    change(run / "config.json", args=args | {"use_tanh": True})
    with pytest.raises(InputError, match="whether --use-tanh changed its network"):
        load_pendulum_agents(run, copy)
    assert len(read_episodes(run)) == 52


def test_the_scripts_behind_the_recorded_results_count_as_ours():
    for path in store.RECORDED.glob("measurements/*.json"):
        for described in json.loads(path.read_text())["runs"].values():
            assert not released.was_edited(described), path.name


def test_a_released_run_is_labelled_as_ours_only_if_it_learnt_what_ours_does():
    sha256 = released.script_entry("distill_amn", "sha256")[0]
    args = {"task_order": "each-step", "train_frequency": 4, "num_envs": 16}
    config = {"algorithm": "distill_amn", "script_sha256": sha256, "args": args}
    assert code_label(config) == "distill_amn.py"
    others = [{"args": args | {"num_envs": 1}}, {"script_sha256": "0"}, {"helpers": ["1"]}]
    others += [{"task_code": "2"}, {"code": {"script": "3"}}, {"version": 2}]
    assert len({code_label(config | other) for other in [{}, *others]}) == 7


@pytest.mark.parametrize(("resumes", "is_used"), [([], True), ([{"step": 1}], False)])
def test_an_atari_score_of_training_episodes_opens_unless_its_run_was_stopped(
    resumes, is_used, tmp_path
):
    (table8,), request = select("table8", "cssc"), Request.parse("smoke")
    played = next(job for job in in_turn([table8], request) if job.function is logs.played_scores)
    stored, (own,) = type(played)(logs.scores, played.after), played.after
    store_rows(stored, [{"task": "Pong-v5", "split": "train", "return": -17.25}], tmp_path)
    sha256 = {"script_sha256": released.script_entry("rainbow_cssc", "sha256")[0]}
    described = {"algorithm": "rainbow_cssc", "settings": {}, "steps": 64, **sha256}
    described |= {"hardware": {"cpu": "Z80", "gpu": None}, "wall_seconds": 1.0, "cpu_seconds": 1.0}
    described |= {"resumes": [resume | sha256 for resume in resumes], "git_commit": None}
    change(stored.done_file(tmp_path), runs={own.name: described})
    outcome = Outcome(table8, request, tmp_path)
    assert bool(outcome.found) == is_used
    assert ("-17.2" in outcome.markdown()) == ("Not played" in outcome.markdown()) == is_used
