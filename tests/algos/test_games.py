"""The environment wrapper, and the behaviour of the real EnvPool on which it relies."""

import sys

import envpool
import numpy as np
import pytest

from algos import rainbow_cssc, rainbow_expert
from algos.rainbow_cssc import Games, resolve_env_id
from analysis.play import episode_returns
from tests.support import scripted, task


@pytest.mark.parametrize(
    ("typed", "env_id"),
    [
        *(
            (name, "CoinrunEasy-v0")
            for name in ("coinrun", " CoinRun\r", "CoinrunEasy-v0", "procgen:procgen-coinrun-v0")
        ),
        *((name, "CoinrunHard-v0") for name in ("coinrun hard", "coinrun-hard", "CoinrunHard-v0")),
        *((name, "Pong-v5") for name in ("ALE/Pong-v5", "PongNoFrameskip-v4", "PONG")),
        ("chopper command", "ChopperCommand-v5"),
        ("James Bond", "Jamesbond-v5"),
        ("Ms. Pac-Man", "MsPacman-v5"),
        ("Q*bert", "Qbert-v5"),
    ],
)
def test_games_go_by_the_names_that_people_type(typed, env_id):
    assert resolve_env_id(typed) == env_id


def test_an_unknown_game_gets_the_nearest_names():
    with pytest.raises(SystemExit, match="unknown game 'coinrn'; nearest names: CoinrunEasy-v0"):
        resolve_env_id("coinrn")


def test_missing_qt_is_named_and_leaves_no_run(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "envpool.procgen", None)
    with pytest.raises(SystemExit, match="apt-get install libqt5gui5"):
        rainbow_expert.train(rainbow_expert.Args("coinrun", run_dir=tmp_path))
    assert [file.name for file in tmp_path.iterdir()] == [".lock"]


def test_the_reset_step_is_no_transition():
    pool = envpool.make_gymnasium("Pendulum-v1", num_envs=1)
    pool.reset()
    ends = [step for step in range(1, 403) if pool.step(np.zeros((1, 1)))[3][0]]
    assert ends == [200, 401]  # So 402 raw steps hold 400 transitions.
    games = Games(task("Pong-v5", max_episode_steps=200), 1, [0])
    played = [
        (step, length)
        for step in range(1, 401)
        for _, length in games.step(np.zeros(1, int)).episodes
    ]
    assert played == [(200, 200), (400, 200)]


def test_a_procgen_time_out_is_not_terminal_and_shows_the_last_frame():
    games = Games(task("MazeEasy-v0", num_levels=0), 1, [0])
    first = games.observations.copy()
    *_, last = steps = [games.step(np.full(1, 4)) for _ in range(500)]
    assert [episode for step in steps for episode in step.episodes] == [(0, 500)]
    assert not last.terminated.any()
    assert (last.observations == first).all() and (games.observations != first).any()


def test_a_lost_life_does_not_end_the_game_and_rewards_are_raw():
    games, rng, steps = Games(task("SpaceInvaders-v5"), 1, [0]), np.random.default_rng(0), []
    lives = np.zeros(1)
    while not (steps and steps[-1].episodes):
        steps.append(rainbow_cssc.end_at_lost_lives(games.step(rng.integers(6, size=1)), lives))
    assert sum(step.terminated[0] for step in steps) == 3
    assert max(step.rewards[0] for step in steps) > 1
    assert steps[-1].episodes == [(sum(step.rewards[0] for step in steps), len(steps))]
    assert not rainbow_cssc.end_at_lost_lives(games.step(np.zeros(1, int)), lives).terminated.any()


def levels_played(options, seed):
    return (
        Games(task("BigfishEasy-v0", **options), 16, [seed]).pool.reset()[1]["level_seed"].tolist()
    )


def test_training_levels_are_the_range_asked_for_and_test_levels_are_not():
    own = rainbow_cssc.rainbow_task(rainbow_cssc.Args("bigfish"))
    assert all(123 <= level < 323 for level in levels_played(own["options"], 1))
    assert min(levels_played(rainbow_cssc.all_levels(own)["options"], 1)) > 323
    assert set(
        levels_played(rainbow_expert.expert_task(rainbow_expert.Args("bigfish", 7))["options"], 1)
    ) == {7}


def test_neighbouring_seeds_share_no_stream():
    assert levels_played({}, 1) == levels_played({}, 1)
    assert not set(levels_played({}, 1)) & set(levels_played({}, 2))


def test_stepping_some_environments_keeps_them_in_order():
    games = Games(task("BigfishEasy-v0"), 4, [0])
    assert games.pool.step(np.zeros(3, int), np.array([0, 2, 3]))[-1]["env_id"].tolist() == [
        0,
        2,
        3,
    ]


def test_a_logged_return_is_raw_and_ends_at_a_time_out(monkeypatch):
    monkeypatch.setattr(
        envpool,
        "make_gymnasium",
        scripted([(10, False, True)], [(60, False, False), (40, True, False)]),
    )
    games = Games(task("fake"), 2, [0])
    assert [games.step(np.zeros(2, int)).episodes for _ in range(2)] == [
        [(10, 1)],
        [(10, 1), (100, 2)],
    ]


def test_evaluation_does_not_favour_short_episodes(monkeypatch, tmp_path):
    monkeypatch.setattr(
        envpool,
        "make_gymnasium",
        scripted([(0, True, False)], [(0, False, False)] * 9 + [(1, True, False)]),
    )
    args = rainbow_cssc.Args(run_dir=tmp_path)
    with rainbow_cssc.Run(args, 1) as run:
        run.begin()
        run.attach()
        mean = rainbow_cssc.evaluate(run, task("fake"), "test", 2, lambda seen, _: seen[:, 0, 0, 0])
    assert mean == 0.5
    assert episode_returns(lambda seen: seen[:, 0, 0, 0], "fake", {}, 2, [0]).tolist() == [0, 1]


@pytest.mark.parametrize(("level", "warns"), [(5, True), (9, True), (6, False)])
def test_a_level_that_ends_at_once_gets_a_warning(level, warns, tmp_path, capsys):
    args = rainbow_expert.Args("jumper", level, 1, 4, "small", final_episodes=0, run_dir=tmp_path)
    rainbow_expert.train(args)
    assert (f"every action ends JumperEasy-v0:{level} on" in capsys.readouterr().err) == warns
