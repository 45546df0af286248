"""`python -m analysis.evaluate` plays what it is asked to, and analysis.scores reads its file."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from algos import ppo_cssc, ppo_cssc_gym
from analysis.agents import load_gym_agent, load_pendulum_agents
from analysis.robustness import pendulum_returns
from analysis.scoring import trials
from analysis.scoring.score_file import read_scores
from tests.analysis.support import run
from tests.support import result, tiny_settings

CARTPOLE = "algos.confounders:CartPoleMadelon-v0"


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def agent(experts, tmp_path_factory):
    settings = tiny_settings("ppo_cssc", experts) | {"start_level": 7, "num_levels": 3}
    settings |= {"run_dir": tmp_path_factory.mktemp("agent"), "exp_name": "=mine"}
    return ppo_cssc.train(ppo_cssc.Args(**settings))


def evaluated(*words):
    run("evaluate", "--output", "out.csv", "--episodes", 4, "--blind-episodes", 0, *words)
    return pd.read_csv("out.csv")


@pytest.fixture
def played(monkeypatch):
    """The game, the options and the returns of all that is played."""
    calls, task_returns = [], trials.task_returns

    def watched(policy, task, *more):
        returns = task_returns(policy, task, *more)
        calls.append((task["env_id"], task["options"], returns))
        return returns

    monkeypatch.setattr(trials, "task_returns", watched)
    return calls


def test_both_splits_are_played_and_read_back_beside_blind_play(agent, played, capsys):
    run("evaluate", agent, "--episodes", 3, "--blind-episodes", 2)
    assert [call[:2] for call in played] == [
        ("BigfishEasy-v0", {"num_levels": 3, "start_level": 7}),
        ("BigfishEasy-v0", {"num_levels": 0}),
    ]
    assert pd.read_csv("evaluation.csv")["method"].tolist() == 2 * ["'=mine"]
    scores = read_scores(Path("evaluation.csv")).table
    assert scores["split"].tolist() == ["train", "test"]
    assert scores["score"].tolist() == pytest.approx([call[2].mean() for call in played])
    assert (scores["blind_threshold"] >= scores["blind"]).all()
    not_above = (scores["score"] <= scores["blind_threshold"]).sum()
    assert capsys.readouterr().out.count("not above blind play") == not_above


def test_the_other_mode_has_only_unseen_levels_and_is_labelled(agent, played):
    scores = evaluated(agent, "--mode", "hard", "--actions", "sampled")
    assert [call[:2] for call in played] == [("BigfishHard-v0", {"num_levels": 0})]
    labels = scores[["method", "task", "split"]].values.tolist()
    assert labels == [["'=mine, trained on easy, sampled", "BigfishHard-v0", "test"]]


def test_the_interval_is_students_and_the_seed_draws_the_episodes(experts, played):
    (row,) = evaluated(experts["cartpole"]).itertuples()
    returns = played[0][2]
    half = stats.t.ppf(0.975, 3) * returns.std(ddof=1) / 2
    assert half > 0
    assert [row.low, row.high, row.n] == pytest.approx([row.score - half, row.score + half, 4])
    assert evaluated(experts["cartpole"])["score"][0] == row.score == returns.mean()
    assert evaluated(experts["cartpole"], "--seed", 1)["score"][0] != row.score


def test_greedy_takes_the_likeliest_action_and_sampled_does_not(experts):
    agent = load_gym_agent(experts["cartpole"])
    states = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
    likeliest = agent.probabilities(torch.tensor(states)).argmax(1).numpy()
    assert (trials.acting(agent, "greedy", [0])(states) == likeliest).all()
    assert (trials.acting(agent, "sampled", [0])(states) != likeliest).sum() > 20


def test_a_population_has_rows_for_each_agent(experts):
    scores = evaluated(experts["pendulum"])
    train, test = (scores["score"][scores["split"] == split] for split in ("train", "test"))
    assert train.mean() == pytest.approx(result(experts["pendulum"])["scores"]["eval"], rel=1e-3)
    agents = load_pendulum_agents(experts["pendulum"])
    unseen = [pendulum_returns(agent, range(100, 104)).mean() for agent in agents]
    assert test.tolist() == pytest.approx(unseen)
    run("scores", "out.csv")
    tables = pd.read_csv("scores-report.tables.csv")
    assert test[scores["task"] == "pendulum:1"].mean() in [
        pytest.approx(v, abs=0.01) for v in tables["value"]
    ]


def test_a_gymnasium_task_with_levels_is_played_on_others(monkeypatch):
    settings = {"env_kwargs": ("level=101",), "total_timesteps": 512, "final_episodes": 0}
    folder = ppo_cssc_gym.train(ppo_cssc_gym.Args(CARTPOLE, **settings))
    levels, level_returns = [], trials.level_returns
    monkeypatch.setattr(
        trials, "level_returns", lambda *given: levels.extend(given[2]) or level_returns(*given)
    )
    assert evaluated(folder)["split"].tolist() == ["train", "test"]
    assert levels == [102, 103, 104, 105]


def test_an_earlier_file_is_not_replaced_unless_it_is_named(experts):
    Path("evaluation.csv").write_text("mine")
    run("evaluate", experts["pong"], "--episodes", 2, "--blind-episodes", 0)
    assert Path("evaluation.csv").read_text() == "mine"
    assert pd.read_csv("evaluation-2.csv")["split"].tolist() == ["train"]


@pytest.mark.parametrize(
    ("name", "words", "cause"),
    [
        ("pong", ["--split", "test"], "Pong-v5, which has no unseen levels"),
        ("cartpole", ["--split", "test"], "which has no unseen levels"),
        ("pong", ["--mode", "hard"], "--mode is for Procgen"),
        ("bigfish", ["--actions", "sampled"], "no policy to sample from"),
        ("pendulum", ["--actions", "sampled"], "played greedily"),
        ("bigfish", ["--mode", "hard", "--split", "train"], "on no level of hard mode"),
        ("bigfish", ["--episodes", 10**6], "from 2 to 10,000"),
        ("bigfish", ["--output", "scores.png"], r"must end in \.csv"),
    ],
)
def test_what_cannot_be_played_is_refused_before_any_play(
    name, words, cause, agent, experts, played
):
    with pytest.raises(SystemExit, match=cause):
        run("evaluate", *([] if "train" in words else [agent]), experts[name], *words)
    assert played == []


def test_the_file_is_read_back_however_many_settings_name_a_method():
    short = {"total_timesteps": 512, "final_episodes": 0}
    other = {"learning_rate": 1e-3, "gamma": 0.9, "gae_lambda": 0.9, "ent_coef": 0.02}
    runs = [
        ppo_cssc_gym.train(ppo_cssc_gym.Args(**short)),
        ppo_cssc_gym.train(ppo_cssc_gym.Args(**short, **other, clip_coef=0.1)),
    ]
    written = evaluated(*runs)
    assert written["method"].str.len().max() > 80
    run("scores", "out.csv")
    shown = pd.read_csv("scores-report.tables.csv").query("table == 'scores'")
    assert (
        shown[["method", "value"]].values.tolist() == written[["method", "score"]].values.tolist()
    )


def test_run_folders_are_scored_beside_blind_play(agent, experts):
    run("scores", agent, experts["bigfish"], "--blind-episodes", 2)
    scores = read_scores(Path("scores-report.csv")).table
    own = scores[scores["method"] == "=mine"].set_index("split")
    assert own["score"]["test"] == pytest.approx(result(agent)["scores"]["test"])
    assert (scores["blind_threshold"] >= scores["blind"]).all()


def test_a_copy_of_a_run_is_not_another_seed(agent):
    with pytest.raises(SystemExit, match="are the same run"):
        run("evaluate", agent, shutil.copytree(agent, "copy"))
