"""Folders that format version 1 wrote must open in every later release."""

import hashlib
import os
import shutil

import numpy as np
import pytest

from algos import c51_pendulum_madelon as c51
from algos.ppo_cssc import PPONetwork
from algos.rainbow_cssc import RainbowNetwork
from algos.rainbow_expert import ExpertNetwork
from analysis.agents import load_pendulum_agents
from analysis.episodes import read_episodes
from analysis.robustness import pendulum_returns
from analysis.states import load_states
from tests.support import ROOT, result

FIXTURES = ROOT / "tests" / "fixtures"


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
    """Their files are too large to keep here."""
    weights = network((3, 64, 64), 15, encoder).state_dict()
    layout = str([(name, *tensor.shape) for name, tensor in weights.items()])
    assert hashlib.sha256(layout.encode()).hexdigest()[:10] == digest


def test_a_newer_run_is_refused_by_the_analysis(tmp_path):
    run = shutil.copytree(FIXTURES / "finished-v1", tmp_path / "run")
    (run / "config.json").write_text('{"format_version": 2}')
    for read in (load_pendulum_agents, read_episodes):
        with pytest.raises(SystemExit, match="has format version 2; this release reads version 1"):
            read(run)


def test_saved_states_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    np.savez(tmp_path / "states.npz", observations=[Trap()], actions=[0])
    with pytest.raises(SystemExit, match=r"cannot read .*states\.npz"):
        load_states(tmp_path)
    assert not (tmp_path / "sprung").exists()
