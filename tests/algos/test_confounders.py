import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from algos.c51_pendulum_madelon import level_matrix, observe, swing
from algos.confounders import Confounders


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped version):UserWarning")
@pytest.mark.parametrize("name", ["PendulumMadelon-v0", "CartPoleMadelon-v0", "Acrobot-v1"])
def test_gymnasiums_checker_passes_and_the_spec_remakes_the_level(name):
    wrapped = name == "Acrobot-v1"
    env = Confounders(gym.make(name), level=3) if wrapped else gym.make(name, level=3)
    check_env(env, skip_render_check=True)  # Drawing needs pygame.
    assert np.array_equal(gym.make(env.spec).reset(seed=1)[0], env.reset(seed=1)[0])


@pytest.mark.parametrize("level", [0, 1, 150])
def test_the_pendulum_gives_the_scripts_variables_and_rewards(level):
    env = gym.make("algos.confounders:PendulumMadelon-v0", level=level)
    seen, _ = env.reset(seed=7)
    angle, speed = (np.full((1, 1), value) for value in env.unwrapped.state)
    draws = np.random.default_rng([2, 7]).standard_normal((200, 1, 1, 14))
    for step, action in enumerate(np.random.default_rng(0).integers(3, size=200)):
        expected = observe(angle, speed, draws[step], level_matrix(level)[None])
        assert seen == pytest.approx(expected[0, 0], abs=1e-5)
        angle, speed, reward = swing(angle, speed, action)
        seen, *outcome, _ = env.step(action)
        assert outcome == [pytest.approx(reward.item()), False, step == 199]


def test_the_groups_hold_what_they_say():
    envs = [Confounders(gym.make("CartPole-v1"), level) for level in (1, 2)]
    first, second = (env.reset(seed=5)[0] for env in envs)
    groups = envs[0].groups
    assert [i for group in groups.values() for i in range(31)[group]] == list(range(31))
    assert np.array_equal(first[groups["original"]], gym.make("CartPole-v1").reset(seed=5)[0])
    differing = [name for name, group in groups.items() if any(first[group] != second[group])]
    assert differing == ["level mixtures", "copies"]
    assert set(first[groups["copies"]]) <= set(first[:24])

    at_rest = np.array([envs[0].observation(np.zeros(4)) for _ in range(2_000)]).std(0)
    for name, spread in {"level mixtures": 0, "shared noisy mixtures": 0.05, "noise": 1}.items():
        assert at_rest[groups[name]] == pytest.approx(spread, rel=0.1)


@pytest.mark.parametrize(
    ("name", "level", "message"),
    [
        ("FrozenLake-v1", 1, r"needs a vector, not Discrete\(16\)"),
        ("CartPole-v1", -1, "level must be a whole number"),
        ("CartPole-v1", 1.5, "level must be a whole number"),
    ],
)
def test_a_wrong_task_or_level_is_named(name, level, message):
    with pytest.raises(ValueError, match=message):
        Confounders(gym.make(name), level)
