"""The lines that the docs print, run at a tiny size."""

import csv
import re
import runpy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from analysis.agents import load_gym_agent
from analysis.policy import Policy
from analysis.robustness import gym_returns
from analysis.saliency import saliency_maps
from analysis.scoring.score_file import read_scores
from analysis.separability import separability
from analysis.states import gym_states
from tests.analysis.support import code_blocks, replaced, run
from tests.support import ROOT, result

FROM_SB3, FROM_CLEANRL, MEASURE, PIXELS, PROCGEN = code_blocks("analysis.md", "python")


def measured(*blocks, **names):
    for block in (*blocks, replaced(MEASURE, ("1_000", "100"), ("110)", "101), episodes=1"))):
        exec(block, names)
    return SimpleNamespace(**names)


@torch.no_grad()
def by_differences(probabilities, states, step=0.01):
    """A policy's importance, without autograd."""
    states, slopes = torch.tensor(states), []
    for nudge in step * torch.eye(states.shape[1]):
        change = probabilities(states + nudge) - probabilities(states - nudge)
        slopes.append(change.abs().sum(1).mean().item() / (2 * step))
    return slopes


@pytest.mark.slow
def test_a_stable_baselines3_ppo_gets_its_importance_and_separability():
    page = measured(replaced(FROM_SB3, ("50_000", "2_048")))
    own, states = page.model.policy, page.states
    assert page.model.num_timesteps == 2_048
    assert own.training  # As `learn` left it.
    assert states.shape == (100, 30)
    expected = by_differences(lambda seen: own.get_distribution(seen).distribution.probs, states)
    assert page.importance == pytest.approx(expected, rel=0.01)
    features = own.mlp_extractor.forward_actor(torch.tensor(states)).detach().numpy()
    assert page.scores == separability(features, page.model.predict(states, deterministic=True)[0])
    assert page.scores.all_features > page.scores.majority
    assert -16.3 * 200 < page.unseen.item() < 0  # The bounds of a pendulum's return.


def test_a_cleanrl_actor_that_reads_one_variable_is_found_out():
    torch.manual_seed(0)
    layers = nn.Linear(30, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 3)
    actor = nn.Sequential(*layers)
    actor[0].weight.data *= 20 * (torch.arange(30) == 1)
    for layer in actor[::2]:  # The action then follows that variable's sign.
        nn.init.zeros_(layer.bias)
    page = measured(FROM_CLEANRL, agent=SimpleNamespace(actor=actor))
    assert np.flatnonzero(page.importance).tolist() == [1]
    expected = by_differences(lambda seen: actor(seen).softmax(1), page.states)
    assert page.importance == pytest.approx(expected, rel=0.01)
    assert page.scores.majority < 90 < page.scores.all_features


def test_a_cleanrl_pixel_agent_is_shown_scaled_frames():
    torch.manual_seed(0)
    network, actor = nn.Sequential(nn.Conv2d(4, 2, 8, 4), nn.ReLU(), nn.Flatten()), nn.Linear(18, 3)
    states = np.random.default_rng(0).integers(256, size=(2, 4, 16, 16), dtype=np.uint8)
    names = {"agent": SimpleNamespace(network=network, actor=actor), "states": states}
    exec(PIXELS, names)
    expected = saliency_maps(nn.Sequential(network, actor), states / 255, 4, frame_channels=1)
    torch.testing.assert_close(names["maps"], expected)


def test_a_cleanrl_procgen_agent_is_measured_on_the_levels_that_are_named():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(256, 16), nn.ReLU()
    agent = SimpleNamespace(network=nn.Sequential(*layers), actor=nn.Linear(16, 15))
    exec(replaced(PROCGEN, ("count=1_000", "count=40"), (":16", ":2")), page := {"agent": agent})
    assert page["states"].shape == (40, 3, 64, 64) and page["pixels"].min() > 0
    assert page["unseen"].shape == (1, 128)
    assert 0.5 < page["unseen"].mean() < 3  # It plays nearly at random.

    policy = Policy(agent.network, agent.actor, scale=1 / 255)
    agent.actor.bias.data[9] = 99  # It then always fires, and a level has one outcome.
    one, many = (gym_returns(policy, "StarPilot", levels, 8) for levels in ([7], range(7, 999)))
    assert np.ptp(one) == 0 < np.ptp(many)
    first, again, other = (
        gym_states(policy, name, 2, levels=[level])
        for name, level in [("maze", 3), ("procgen:procgen-maze-v0", 3), ("maze", 4)]
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_the_sample_file_of_scores_is_read(tmp_path):
    (tmp_path / "my.csv").write_text(*code_blocks("scores.md", "csv"))
    scores = read_scores(tmp_path / "my.csv").table
    assert scores["score"].tolist() == [10.75, 20.5, 8.75, 10]


def run_shell(block, monkeypatch):
    """Bash expands the block. Each `python …` then runs in this process, which has PyTorch."""
    listing = 'python() { printf "%s\\t" "$@"; echo; }\n' + block
    for line in subprocess.check_output(["bash", "-euc", listing], text=True).splitlines():
        words = line.rstrip("\t").split("\t")
        if words[0] == "-m":
            run(words[1].removeprefix("analysis."), *words[2:])
        else:
            monkeypatch.setattr(sys, "argv", words)
            runpy.run_path(words[0], run_name="__main__")


@pytest.mark.slow
def test_the_walk_from_experts_to_a_student_and_its_scores(tmp_path, monkeypatch, capsys):
    experts, student, importance, robustness, lasso = code_blocks("your-task.md", "sh")
    (tmp_path / "algos").symlink_to(ROOT / "algos")
    monkeypatch.chdir(tmp_path)
    run_shell(replaced(experts, ("150000", "512 --final-episodes 2")), monkeypatch)
    run_shell(replaced(student, ("25000", "520 --final-episodes 2")), monkeypatch)
    tasks = [f"CartPoleMadelon-v0 level={level}" for level in (1, 2, 3, 4)]
    assert list(result(tmp_path / "runs" / "student")["scores"]) == tasks
    assert load_gym_agent("runs/student", tasks[2]).task["name"] == tasks[2]

    capsys.readouterr()
    run_shell(replaced(importance, ("2000", "20")), monkeypatch)
    header, *rows = csv.reader(capsys.readouterr().out.splitlines())
    assert header[:4] == ["run", "task", "original", "level mixtures"]
    assert [row[1] for row in rows] == 2 * tasks
    assert [sum(map(float, row[2:])) for row in rows] == pytest.approx([1] * 8, abs=0.003)
    with Image.open("importance.png") as picture:
        assert len(picture.convert("RGB").getcolors(100_000)) > 100

    run_shell(replaced(robustness, ("50", "3")), monkeypatch)
    printed = capsys.readouterr()
    assert printed.err.count("levels 100 to 102: 0 of 3 seen in training") == 5
    scores = dict(re.findall(r"(agent|random|action) ?\d?: ([\d.]+) ", printed.out))
    # A pole that is always pushed one way falls in 8 to 11 steps.
    assert 8 <= float(scores["action"]) <= 11 < float(scores["random"])
    assert printed.out.count("agent: ") == 5

    run("scores", "runs/student")
    line = (
        f"runs/student {tasks[0]} eval: {result(tmp_path / 'runs/student')['scores'][tasks[0]]:.2f}"
    )
    assert line in capsys.readouterr().out.splitlines()
    run("compare", "--baseline", "runs/expert1", "--candidate", "runs/student")
    assert f"| {tasks[0]} |" in " ".join(capsys.readouterr().out.split())

    run_shell(replaced(lasso, ("25000", "520 --final-episodes 2"), ("50", "3")), monkeypatch)
    assert list(result(tmp_path / "runs" / "lasso")["scores"]) == tasks
    assert capsys.readouterr().out.count("agent: ") == 1
