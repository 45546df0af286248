"""What a release stored must open in every later one.

Commit 4236387 wrote the folders in fixtures/, and a54cebb the archive (see write_release.py).
"""

import csv
import hashlib
import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from algos import c51_pendulum_madelon as c51
from algos.ppo_cssc import PPONetwork
from algos.rainbow_cssc import RainbowNetwork
from algos.rainbow_expert import ExpertNetwork
from analysis.agents import load_agent, load_pendulum_agents
from analysis.files import InputError
from analysis.robustness import pendulum_returns
from analysis.runs.episodes import closing_evaluation, read_episodes
from analysis.states import load_states
from reproduce.cli import main
from reproduce.measures.runs import damage, describe_run
from reproduce.model.request import Request
from reproduce.model.scripts import SCRIPTS
from reproduce.output.outcome import Outcome
from reproduce.papers.catalogue import select
from reproduce.sweeps.flags import parse
from tests.support import ROOT, result

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a54cebb")
    with tarfile.open(FIXTURES / "a54cebb.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def released(unpacked, tmp_path, monkeypatch):
    """A copy of the archive, as the working folder. Gives each script's words and outputs."""
    monkeypatch.chdir(shutil.copytree(unpacked, tmp_path / "released"))
    return json.loads(Path("scripts.json").read_text())


def train(name, released, folder):
    words = [*released[name]["words"].split(), "--run-dir", str(folder), "--allow-edited-script"]
    SCRIPTS[name].module.train(parse(SCRIPTS[name], [*words, "--no-cuda"]))


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_finished_run_of_each_script_opens_and_stays_as_it_is(name, released):
    run, world = Path("finished", name), SCRIPTS[name].world
    if world == "pendulum":
        outputs = load_pendulum_agents(run)[0](torch.ones(1, 30))
    else:
        state = torch.ones(1, 4) if world == "gymnasium" else torch.full((1, 3, 64, 64), 200)
        outputs = load_agent(run, None, False, None, ())(state)
    torch.testing.assert_close(outputs, torch.tensor(released[name]["outputs"]))
    if SCRIPTS[name].saves_states:
        assert len(load_states(run)[0]) == 4
    assert damage(run) is None
    before = describe_run(run)
    assert "unrecorded" not in before["hardware"]["cpu"]
    train(name, released, run)
    assert describe_run(run) == before


@pytest.mark.parametrize(
    "folder",
    [
        *(f"paused/{name}" for name in SCRIPTS),
        "evaluating/rainbow_expert",
        "evaluating/ppo_cssc",
        "plain/ppo_cssc",
        "bfloat16/ppo_cssc",
    ],
)
def test_a_paused_run_resumes_from_its_step_and_is_scored_once(folder, released):
    run = Path(folder)
    unbroken, step = Path("finished", run.name), torch.load(run / "checkpoint.pt")["step"]
    train(run.name, released, run)
    assert [resume["step"] for resume in result(run)["resumes"]] == [step]
    assert result(run)["steps"] == result(unbroken)["steps"]
    splits = [closing_evaluation(read_episodes(each))["split"].tolist() for each in (run, unbroken)]
    assert splits[0] == splits[1]


def sweep(released, *words):
    """A row for each run."""
    main(["sweep", "ppo_cssc_gym", *released["ppo_cssc_gym"]["words"].split(), *words])
    return list(csv.DictReader(Path("results/sweeps/ppo_cssc_gym.csv").read_text().splitlines()))


@pytest.mark.slow
def test_a_sweep_keeps_its_finished_run_and_resumes_the_paused_one_unasked(released):
    first, second = sorted(Path("results/runs").iterdir())
    before = describe_run(first)
    assert [row["seed"] for row in sweep(released, "--seeds", "2")] == ["1", "2"]
    assert sorted(Path("results/runs").iterdir()) == [first, second]
    assert describe_run(first) == before
    assert result(second)["resumes"][0]["step"] == 64


@pytest.mark.parametrize("imported", [False, True])
def test_measurements_and_their_export_open_without_their_runs(imported, released):
    shutil.rmtree("results" if imported else "results/runs")
    if imported:
        main(["import", "export.json.gz"])
    outcome = Outcome(*select("table1", "distill"), Request("smoke"), Path("results"))
    assert len(outcome.found) == 2
    assert not outcome.faults
    assert float(sweep(released, "--seeds", "1")[0]["score"]) == 35
    assert not Path("results/runs").exists()


def test_a_finished_run_opens_and_scores_as_it_did():
    run = FIXTURES / "finished-v1"
    (agent,) = load_pendulum_agents(run)
    assert abs(pendulum_returns(agent, [1])[0] - result(run)["scores"]["eval"]) < 20
    assert read_episodes(run)["split"].value_counts().to_dict() == {"eval": 50, "train": 2}


def test_a_checkpoint_resumes(tmp_path):
    run = shutil.copytree(FIXTURES / "paused-v1", tmp_path / "run")
    c51.train(
        c51.Args(
            (1,), total_timesteps=400, learning_starts=100, run_dir=run, allow_edited_script=True
        )
    )
    assert (result(run)["steps"], result(run)["resumes"][0]["step"]) == (400, 200)
    assert len(read_episodes(run)) == 52


@pytest.mark.parametrize(
    ("network", "encoder", "digest"),
    [
        (ExpertNetwork, "nature", "419b6d0e0c"),
        (RainbowNetwork, "nature", "e2642fe9de"),
        (RainbowNetwork, "impala", "c7a44e2e0f"),
        (PPONetwork, "impala", "0d1c0e4326"),
    ],
)
def test_pixel_weights_keep_their_names_order_and_shapes(network, encoder, digest):
    """The papers' encoders, whose files are too large to keep here."""
    weights = network((3, 64, 64), 15, encoder).state_dict()
    layout = str([(name, *tensor.shape) for name, tensor in weights.items()])
    assert hashlib.sha256(layout.encode()).hexdigest()[:10] == digest


def test_a_newer_run_is_refused_by_the_analysis(tmp_path):
    run = shutil.copytree(FIXTURES / "finished-v1", tmp_path / "run")
    (run / "config.json").write_text('{"format_version": 2}')
    for read in (load_pendulum_agents, read_episodes):
        with pytest.raises(InputError, match="has format version 2; this release reads version 1"):
            read(run)


def test_saved_states_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    np.savez(tmp_path / "states.npz", observations=[Trap()], actions=[0])
    with pytest.raises(InputError, match=r"cannot read .*states\.npz"):
        load_states(tmp_path)
    assert not (tmp_path / "sprung").exists()
