"""The states on which agents are measured.

python -m analysis.states RUN states.npz --count 1000
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import tyro

from algos.c51_pendulum_madelon import level_matrix, observe
from analysis.agents import PixelAgent, features_and_actions, games_of, load_pixel_agent
from analysis.files import read_file, stop

__all__ = ["States", "draw_distinct", "load_states", "pendulum_states", "play_states"]


def pendulum_states(level: int) -> np.ndarray:
    """21 angles × 51 speeds as a level shows them, with noise drawn for each state. [1071, 30]."""
    grid = np.meshgrid(np.linspace(-np.pi, np.pi, 21), np.linspace(-8, 8, 51))
    angle, speed = (axis.reshape(1, -1) for axis in grid)
    noise = np.random.default_rng([6, level]).standard_normal((1, angle.size, 14))
    return observe(angle, speed, noise, level_matrix(level)[None])[0]


class States(NamedTuple):
    observations: np.ndarray
    actions: np.ndarray


def load_states(path: Path, count: int | None = None) -> States:
    """The first `count` states of a states.npz, or of the one in a run folder."""
    path = Path(path).expanduser()
    saved = read_file(
        path / "states.npz" if path.is_dir() else path, lambda file: dict(np.load(file))
    )
    if not set(States._fields) <= set(saved):
        stop(f"{path} must hold the arrays {' and '.join(States._fields)}")
    return States(saved["observations"][:count], saved["actions"][:count])


def draw_distinct(observations: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Indices of up to `count` different observations, in random order."""
    first: dict[bytes, int] = {}
    for index in np.random.default_rng(seed).permutation(len(observations)):
        first.setdefault(observations[index].tobytes(), index)
    return np.array(list(first.values())[:count])


def play(
    agent: PixelAgent, steps: int, **options: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Observations, actions and episode ends from 8 fresh environments. Each [steps / 8, 8, …]."""
    games, rng, rows = games_of(agent, 8, **options), np.random.default_rng(0), []
    for _ in range(-(-steps // 8)):
        seen = games.observations.copy()
        actions = agent.act(rng, seen)
        rows.append((seen, actions, np.isin(np.arange(8), games.step(actions).ended)))
    observations, actions, ended = map(np.stack, zip(*rows, strict=True))
    return observations, actions, ended


def play_states(agent: PixelAgent, count: int) -> States:
    """Up to `count` distinct states, from four times as many steps of the agent's own play."""
    observations, actions, _ = play(agent, 4 * count)
    observations = observations.reshape(-1, *observations.shape[2:])
    chosen = draw_distinct(observations, count)
    return States(observations[chosen], actions.ravel()[chosen])


def agent_and_states(
    run: Path, states: Path | None, task: str | None, count: int, cuda: bool
) -> tuple[PixelAgent, np.ndarray]:
    """For command lines: the states given, else those that the run saved, else fresh ones."""
    agent = load_pixel_agent(run, task, cuda)
    if count < 1:
        stop(f"--count must be above 0, not {count}")
    if states is None and not (run.expanduser() / "states.npz").exists():
        return agent, play_states(agent, count).observations
    observations = load_states(states or run, count).observations
    try:
        features_and_actions(agent, observations[:1])
    except RuntimeError:
        stop(f"states of shape {observations.shape[1:]} do not fit the network of {run}")
    return agent, observations


def main(
    run: Path, output: Path, /, count: int = 4_900, task: str | None = None, cuda: bool = True
) -> None:
    """Let a finished pixel run play, and save distinct states with its actions as an NPZ file."""
    if count < 1:
        stop(f"--count must be above 0, not {count}")
    output.parent.mkdir(parents=True, exist_ok=True)
    states = play_states(load_pixel_agent(run, task, cuda), count)
    np.savez_compressed(output, observations=states.observations, actions=states.actions)
    print(f"{len(states.actions)} distinct states")


if __name__ == "__main__":
    tyro.cli(main)
