"""Each analysis script's command line, on real run folders."""

import re
import shutil
import sys

import envpool
import numpy as np
import pytest
import torch
from PIL import Image

from algos import distill_amn, ppo_cssc, rainbow_cssc, rainbow_expert
from analysis import evaluate, robustness
from analysis.agents import load_pixel_agent
from analysis.states import load_states, subjects
from tests.analysis.support import run, with_task
from tests.support import tiny_settings

SEPARABILITY = (
    r"dim3 [\d.]+%, all_features [\d.]+%, majority [\d.]+%, clustering share [\d.]+, 30 states"
)


@pytest.mark.parametrize(
    ("module", "expert", "words", "output"),
    [
        ("saliency", "pong", "--count 2 --stride 21", r"\d+ salient pixels .* over 2 states"),
        (
            "separability",
            "bigfish",
            "--count 30",
            rf"{SEPARABILITY}\nuntrained network: {SEPARABILITY}",
        ),
        ("embeddings", "bigfish", "--count 9 --method pca", r"x,y,action(\n.+,.+,\d+){9}"),
        ("importance", "pendulum", "", r"seed,level,original.*(\n\d,\d(,0\.\d+){5}){4}"),
        ("robustness", "pendulum", "--count 2", r"(seed \d, levels \[\d\]: -\d+\.\d\n?){4}"),
        ("robustness", "bigfish", "--count 1", r"\d+\.00"),
        ("triplets", "bigfish", "--steps 64 --ngram 1", r"0\.\d+|nan"),
        ("scores", "bigfish", "", r"(?s).*BigfishEasy-v0:1 eval: .*, normalised -?0\.\d{4}.*"),
    ],
)
def test_a_command_prints_its_measurement(module, expert, words, output, experts, capsys):
    run(module, experts[expert], *words.split())
    assert re.fullmatch(output, capsys.readouterr().out.strip())


def test_sampled_states_feed_another_command_only_if_they_fit(experts, tmp_path, capsys):
    run("states", experts["pong"], tmp_path / "states.npz", "--count", 6)
    run("separability", experts["breakout"], "--states", tmp_path / "states.npz")
    assert capsys.readouterr().out.endswith("6 states\n")
    with pytest.raises(SystemExit, match="do not fit"):
        run("separability", experts["bigfish"], "--states", tmp_path / "states.npz")


@pytest.mark.parametrize(("words", "width"), [([], 256), (["--saliency", "--stride", 16], 512)])
def test_video_writes_a_gif(words, width, experts, tmp_path):
    run("video", experts["bigfish"], "--output", tmp_path / "play.gif", "--steps", 12, *words)
    with Image.open(tmp_path / "play.gif") as gif:
        assert gif.size == (width, 256) and gif.n_frames > 1


def test_a_pendulum_run_has_a_separability_for_each_agent(experts, capsys):
    run("separability", experts["pendulum"], "--count", 100)
    pattern = r"seed (\d), level (\d): dim3 [\d.]+%, all_features [\d.]+%, .*, 100 states"
    found = re.findall(pattern, capsys.readouterr().out)
    assert found == [("1", "1"), ("1", "2"), ("2", "1"), ("2", "2")]


@pytest.fixture
def played(monkeypatch):
    """The Procgen levels that `robustness` averages."""
    levels, procgen_returns = [], robustness.procgen_returns

    def watched(policy, env_id, chosen, episodes):
        levels.extend(chosen)
        return procgen_returns(policy, env_id, chosen[:1], episodes)

    monkeypatch.setattr(robustness, "procgen_returns", watched)
    return levels


def test_robustness_plays_unseen_levels_and_counts_the_seen(experts, played, tmp_path, capsys):
    ppo_cssc.train(ppo_cssc.Args(**tiny_settings("ppo_cssc", experts), run_dir=tmp_path))
    run("robustness", tmp_path, "--count", 2)
    assert played == [200, 201]
    assert "levels 200 to 201: 0 of 2 seen in training" in capsys.readouterr().err
    run("robustness", tmp_path, "--first-level", 198, "--count", 3)
    assert "levels 198 to 200: 2 of 3 seen in training" in capsys.readouterr().err


def test_unseen_levels_are_the_first_free_stretch_from_100():
    seen = [range(107, 108), range(101, 102), range(1, 50)]
    assert robustness.choose_levels(seen, None, 5) == range(102, 107)
    assert robustness.choose_levels(seen, None, 6) == range(108, 114)


@pytest.fixture(scope="module")
def jumper(tmp_path_factory):
    """An expert of a level that starts at the goal."""
    short = {"total_timesteps": 16, "learning_starts": 8, "final_episodes": 1, "encoder": "small"}
    folder = tmp_path_factory.mktemp("jumper")
    return rainbow_expert.train(rainbow_expert.Args("jumper", level=5, run_dir=folder, **short))


@pytest.mark.parametrize(
    ("module", "words", "warning"),
    [
        ("separability", "", "JumperEasy-v0:5 gives one distinct state"),
        ("saliency", "--stride 32", "JumperEasy-v0:5 gives one distinct state"),
        ("embeddings", "", "JumperEasy-v0:5 gives one distinct state"),
        ("scores", "", "every episode of JumperEasy-v0:5 ended on its first step"),
    ],
)
def test_a_level_that_ends_at_once_is_named(module, words, warning, jumper, capsys):
    assert len(load_states(jumper).actions) == 1
    run(module, jumper, *words.split())
    assert warning in capsys.readouterr().err


@pytest.mark.slow
def test_levels_that_end_at_once_are_left_out_of_the_mean_and_counted(jumper, played, capsys):
    run("robustness", jumper, "--first-level", 8, "--count", 5)
    assert played == [8, 10, 12]
    assert "2 of 5 levels end on their first step, and are left out" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="every action ends these levels"):
        run("robustness", jumper, "--first-level", 15, "--count", 2)
    run("blind", "jumper", "--start-level", 5, "--num-levels", 1, "--episodes", 2)
    assert "every action ends level 5 on its first step" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("module", "words", "message"),
    [
        ("video", "--level 2147483648", "--level must be from 0 to 2,147,483,646"),
        ("video", "--steps 100000000", "--steps must be from 1 to 20,000"),
        ("video", f"--seed {10**20}", "--seed must be from 0 to 2,147,483,647"),
        ("robustness", "--first-level 2147483640", "must end by level 2,147,483,646"),
        ("robustness", "--count 10000 --episodes 11", "must be at most 100,000"),
        ("separability", "--count 100000000", "--count must be from 1 to 10,000"),
        ("saliency", "--stride 0", "--stride must be from 1 to 1,000"),
        ("triplets", "--ngram 100000000", "--ngram must be from 1 to 64"),
        ("importance", "", "sees pixels: use python -m analysis.saliency"),
    ],
)
def test_a_refusal_states_the_limit(module, words, message, experts):
    with pytest.raises(SystemExit, match=message):
        run(module, experts["bigfish"], *words.split())


@pytest.mark.parametrize("module", ["video", "saliency"])
@pytest.mark.parametrize("expert", ["cartpole", "pendulum"])
def test_a_command_for_pixels_says_so(module, expert, experts):
    with pytest.raises(SystemExit, match="pixel games only"):
        run(module, experts[expert])


@pytest.mark.parametrize(
    ("module", "file"),
    [
        ("separability", "model.safetensors"),
        ("separability", "states.npz"),
        ("scores", "episodes.csv"),
    ],
)
def test_a_damaged_file_of_a_finished_run_is_refused(module, file, experts, tmp_path):
    copy = shutil.copytree(experts["bigfish"], tmp_path / "copy")
    content = bytearray((copy / file).read_bytes())
    content[-2] ^= 1
    (copy / file).write_bytes(content)
    with pytest.raises(SystemExit, match=f"{file} is damaged"):
        run(module, copy)


def test_a_runs_own_states_are_not_overwritten(experts):
    with pytest.raises(SystemExit, match="choose another"):
        run("states", experts["bigfish"], experts["bigfish"] / "states")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env_id": "theirs:T-v0", "envpool": False}, "pass --modules theirs"),
        ({"env_id": "theirs:T-v0", "envpool": False, "modules": ["theirs"]}, "--modules theirs"),
        ({"env_id": "theirs:T-v0"}, "is not a game of Atari or Procgen"),
        ({"env_id": "Ant-v5"}, "is not a game of Atari or Procgen"),
        ({"options": {"base_path": "theirs"}}, "'base_path' must be a number"),
    ],
)
def test_a_strangers_pixel_run_loads_nothing(changes, message, experts, tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    folder = with_task(experts["bigfish"], tmp_path / "run", **changes)
    for words in (["states", folder, tmp_path / "out"], ["triplets", folder], ["blind", folder]):
        with pytest.raises(SystemExit, match=message):
            run(*words)
    assert "theirs" not in sys.modules


@pytest.mark.slow
def test_a_student_is_measured_on_the_game_that_its_states_are_of(experts, tmp_path, capsys):
    settings = tiny_settings("distill_amn", experts) | {"run_dir": tmp_path / "student"}
    student = distill_amn.train(distill_amn.Args(**settings))
    assert load_pixel_agent(student).task["name"] == "Breakout-v5"
    run("states", experts["pong"], tmp_path / "played.npz", "--count", 2)
    for states in (experts["pong"], experts["pong"] / "states.npz", tmp_path / "played.npz"):
        ((agent, name, observations),) = subjects(student, states, None, 2, False, None, ())
        assert (name, agent(observations).shape[1]) == ("Pong-v5", 6)
        assert "task: Pong-v5" in capsys.readouterr().err
    np.savez(tmp_path / "unnamed.npz", **load_states(experts["pong"])._asdict())
    with pytest.raises(SystemExit, match="pass --task"):
        run("saliency", student, "--states", tmp_path / "unnamed.npz")


def test_a_loaded_agent_takes_envpools_frames(experts):
    agent = load_pixel_agent(experts["bigfish"], cuda=False)
    frames, _ = envpool.make_gymnasium("BigfishEasy-v0", num_envs=2).reset()
    assert torch.equal(agent(frames), agent.network(torch.tensor(frames)))
    assert len(agent.features(frames)) == 2
    with pytest.raises(ValueError, match=r"do not fit a network for \[N, 3, 64, 64\]"):
        agent(frames.transpose(0, 2, 3, 1))


def test_the_library_raises_ordinary_exceptions_that_name_the_argument(experts, tmp_path):
    with pytest.raises(ValueError, match="`task` must be one of"):
        load_pixel_agent(experts["bigfish"], task="Pong-v5")
    with pytest.raises(ValueError, match="not a run folder"):
        load_pixel_agent(tmp_path)
    with pytest.raises(SystemExit, match=r"^error: --task must be one of"):
        run("triplets", experts["bigfish"], "--task", "Pong-v5")


def test_a_run_with_no_final_evaluation_is_scored_by_its_weights(
    experts, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(evaluate, "EPISODES", 3)
    settings = tiny_settings("rainbow_cssc", experts) | {"eval_frequency": 0, "final_episodes": 0}
    settings |= {"env_id": "pong", "max_episode_steps": 5, "total_timesteps": 24}
    rainbow_cssc.train(rainbow_cssc.Args(**settings, run_dir=tmp_path))
    played = evaluate.final_episodes(tmp_path)
    assert played[["split", "return", "length"]].values.tolist() == 3 * [["final_train", 0, 5]]
    capsys.readouterr()
    run("scores", tmp_path)
    # Random play scores -20.7, and a human 14.6.
    assert capsys.readouterr().out == f"{tmp_path} Pong-v5 final_train: 0.00, normalised 0.5864\n"


def test_a_video_that_cannot_be_written_gets_one_message(experts, unwritable):
    with pytest.raises(SystemExit, match=r"cannot write .*play\.gif"):
        run("video", experts["bigfish"], "--steps", 2, "--output", unwritable("play.gif"))
