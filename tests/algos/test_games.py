"""The environment wrapper, and the behaviour of the real EnvPool on which it relies."""

import sys

import envpool
import numpy as np
import pytest

from algos import ppo_cssc, rainbow_cssc, rainbow_expert
from algos.rainbow_cssc import PixelEnvs, resolve_env_id
from analysis.runs.play import task_returns
from tests.support import episode_rows, scripted, short_expert, task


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
    if env_id.endswith("-v0"):
        assert ppo_cssc.procgen_id(typed) == env_id


@pytest.mark.parametrize("resolve", [resolve_env_id, ppo_cssc.procgen_id])
def test_an_unknown_game_is_refused(resolve):
    with pytest.raises(SystemExit, match="unknown game 'coinrn'"):
        resolve("coinrn")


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
    games = PixelEnvs(task("Pong-v5", max_episode_steps=200), 1, [0])
    played = [
        (step, length)
        for step in range(1, 401)
        for _, length in games.step(np.zeros(1, int)).episodes
    ]
    assert played == [(200, 200), (400, 200)]


def test_a_procgen_time_out_is_not_terminal_and_shows_the_last_frame():
    games = PixelEnvs(task("MazeEasy-v0", num_levels=0), 1, [0])
    first = games.observations.copy()
    *_, last = steps = [games.step(np.full(1, 4)) for _ in range(500)]
    assert [episode for step in steps for episode in step.episodes] == [(0, 500)]
    assert not last.terminated.any()
    assert (last.observations == first).all() and (games.observations != first).any()


def test_a_lost_life_does_not_end_the_game_and_rewards_are_raw():
    games, rng, steps = PixelEnvs(task("SpaceInvaders-v5"), 1, [0]), np.random.default_rng(0), []
    lives = np.zeros(1)
    while not (steps and steps[-1].episodes):
        steps.append(rainbow_cssc.end_at_lost_lives(games.step(rng.integers(6, size=1)), lives))
    assert sum(step.terminated[0] for step in steps) == 3
    assert max(step.rewards[0] for step in steps) > 1
    assert steps[-1].episodes == [(sum(step.rewards[0] for step in steps), len(steps))]
    assert not rainbow_cssc.end_at_lost_lives(games.step(np.zeros(1, int)), lives).terminated.any()


def levels_played(options, seed):
    return (
        PixelEnvs(task("BigfishEasy-v0", **options), 16, [seed])
        .pool.reset()[1]["level_seed"]
        .tolist()
    )


def test_training_levels_are_the_range_asked_for_and_test_levels_are_not():
    own = rainbow_cssc.rainbow_task(rainbow_cssc.Args("bigfish"))
    assert all(123 <= level < 323 for level in levels_played(own["options"], 1))
    assert min(levels_played(rainbow_cssc.all_levels(own)["options"], 1)) > 323
    assert set(
        levels_played(
            rainbow_expert.expert_task(rainbow_expert.Args("bigfish", level=7))["options"], 1
        )
    ) == {7}


def test_neighbouring_seeds_share_no_stream():
    assert levels_played({}, 1) == levels_played({}, 1)
    assert not set(levels_played({}, 1)) & set(levels_played({}, 2))


def test_stepping_some_environments_keeps_them_in_order():
    games = PixelEnvs(task("BigfishEasy-v0"), 4, [0])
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
    games = PixelEnvs(task("fake"), 2, [0])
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
        run.start()
        mean = rainbow_cssc.evaluate(lambda seen, _: seen[:, 0, 0, 0], task("fake"), "test", 2, run)
    assert mean == 0.5
    maze = {"env_id": "MazeEasy-v0", "options": {}}
    assert task_returns(lambda seen: seen[:, 0, 0, 0], maze, 2, [0]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("script", "same", "other"),
    [
        (rainbow_expert, ["ALE/Pong-v5", "PongNoFrameskip-v0"], ["PongNoFrameskip-v4", "pong-V4 "]),
        (rainbow_cssc, ["PongNoFrameskip-v4", "Pong-v4"], ["ALE/Pong-v5", "Pong-v0"]),
    ],
)
def test_an_id_that_means_another_protocol_is_refused(script, same, other):
    for name in [*same, "Pong-v5", "pong"]:
        assert script.Args(name).env_id == "Pong-v5"
    for name in other:
        with pytest.raises(SystemExit, match=r"has sticky actions .*: use Pong-v5"):
            script.Args(name)


def test_a_game_whose_player_is_cropped_away_is_refused():
    games = PixelEnvs(task("KingKong-v5", noop_max=1, use_fire_reset=False), 2, [0])
    for _ in range(150):
        games.step(np.array([3, 4]))  # Right, and left.
    assert (games.observations[0] == games.observations[1]).all()
    for name in ("king kong", "Adventure-v5", "ALE/SpaceWar-v5"):
        with pytest.raises(SystemExit, match="to its top 210 rows"):
            resolve_env_id(name)


def last_step(games, actions):
    for action in actions:
        if (step := games.step(np.array([action]))).episodes:
            return step


def test_an_atari_game_that_ends_on_the_time_limits_step_is_terminal():
    options = {"noop_max": 1, "use_fire_reset": False}
    ((_, length),) = last_step(
        PixelEnvs(task("Breakout-v5", **options), 1, [0]), [1] * 999
    ).episodes
    for limit, terminal in ((length, True), (length - 1, False)):
        games = PixelEnvs(task("Breakout-v5", max_episode_steps=limit, **options), 1, [0])
        step = last_step(games, [1] * 999)
        assert (step.episodes[0][1], step.terminated[0]) == (limit, terminal)


@pytest.mark.parametrize("script", [rainbow_cssc, ppo_cssc])
def test_a_procgen_level_that_is_won_on_the_time_limits_step_is_terminal(script):
    levels, rng = {"num_levels": 1, "start_level": 1}, np.random.default_rng(0)
    if script is ppo_cssc:
        games = ppo_cssc.ProcgenEnvs(ppo_cssc.Args("maze", **levels), 1, [0])
    else:
        games = PixelEnvs(task("MazeEasy-v0", **levels), 1, [0])
    for _ in range(100):
        walk = rng.choice([1, 3, 5, 7], 500).tolist()
        ((score, length),) = last_step(games, walk).episodes
        if score and length < 500:
            break
    late = last_step(games, [4] * (500 - length) + walk[:length])
    idle = last_step(games, [4] * 500)
    assert late.episodes + idle.episodes == [(10, 500), (0, 500)]
    terminal = [~x.timeouts[0] if script is ppo_cssc else x.terminated[0] for x in (late, idle)]
    assert terminal == [True, False]


def is_flushing():
    return sys.float_info.min / 2 == 0


def test_flush_to_zero_is_on_while_learning_and_never_reaches_the_game(tmp_path, monkeypatch):
    keys, flushing = iter([1] * 28 + [4] * 35 + [5] * 9), set()  # Left, nothing, up.

    def press_keys(*_):
        flushing.add(is_flushing())
        return np.array([next(keys, 4)])

    monkeypatch.setattr(rainbow_expert, "epsilon_greedy", press_keys)
    settings = {"level": 203, "encoder": "small", "total_timesteps": 220, "learning_starts": 216}
    run = rainbow_expert.train(short_expert("bigfish", **settings, run_dir=tmp_path))
    assert episode_rows(run)[0]["length"] == "198"  # A pool that flushes plays 213 steps.
    assert flushing == {True}
    assert not is_flushing()
