"""Folders that format version 1 wrote must open in every later release."""

import shutil

from algos import c51_pendulum_madelon as c51
from analysis.agents import load_pendulum_agents
from analysis.episodes import read_episodes
from analysis.robustness import pendulum_returns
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
