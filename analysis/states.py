"""The states on which agents are measured.

python -m analysis.states RUN states.npz --count 1000
"""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from algos.c51_pendulum_madelon import level_matrix, observe
from analysis.agents import TaskAgent, check_task, load_agent, load_pendulum_agents, read_task
from analysis.files import InputError, read_file, read_finished, read_weights, stop, warn
from analysis.networks.rebuild import PENDULUM, kind_of
from analysis.output import cli
from analysis.policy import Agent
from analysis.runs.play import Act, gym_task, names_procgen, observer, open_games, procgen_task


def pendulum_states(level: int) -> np.ndarray:
    """21 angles × 51 speeds as a level shows them, with noise drawn for each state. [1071, 30]."""
    grid = np.meshgrid(np.linspace(-np.pi, np.pi, 21), np.linspace(-8, 8, 51))
    angle, speed = (axis.reshape(1, -1) for axis in grid)
    noise = np.random.default_rng([6, level]).standard_normal((1, angle.size, 14))
    return observe(angle, speed, noise, level_matrix(level)[None])[0]


class Played(NamedTuple):
    observations: np.ndarray
    actions: np.ndarray


def states_file(path: Path) -> Path:
    path = Path(path).expanduser()
    return path / "states.npz" if path.is_dir() else path


def is_of_a_run(file: Path) -> bool:
    return file.name == "states.npz" and file.with_name("config.json").exists()


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    file = states_file(path)
    read = read_finished if is_of_a_run(file) else read_file
    saved: dict[str, np.ndarray] = read(file, lambda file: dict(np.load(file)))
    if not set(Played._fields) <= set(saved) or not saved["observations"].size:
        raise InputError(f"{file} must hold some observations, and their actions")
    return saved


def load_states(path: Path, count: int | None = None) -> Played:
    """The first `count` states of a states.npz, or of the one in a run folder."""
    saved = read_arrays(path)
    return Played(saved["observations"][:count], saved["actions"][:count])


def task_of_states(states: Path, run: Path, tasks: Sequence[dict[str, Any]]) -> str:
    """The one of a run's `tasks` that they are from. A student has other actions in each game."""
    if is_of_a_run(file := states_file(states)):
        origin = read_task(file.parent, None)["name"]
    else:
        origin = str(read_arrays(file).get("task", ""))
    names = [task["name"] for task in tasks]
    if origin in names:
        return origin
    same_game = [task["name"] for task in tasks if task["env_id"] == origin.partition(":")[0]]
    if not same_game and len({task["env_id"] for task in tasks}) > 1:
        raise InputError(f"pass `task`, to say which of {run}'s games {states} is of: {names}")
    return str((same_game or names)[0])


def draw_distinct(observations: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Indices of up to `count` different observations, in random order."""
    first: dict[bytes, int] = {}
    for index in np.random.default_rng(seed).permutation(len(observations)):
        first.setdefault(observations[index].tobytes(), index)
    return np.array(list(first.values())[:count])


def play(
    policy: Act, task: dict[str, Any], steps: int, **options: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Observations, actions and episode ends, each [steps / copies, copies, …], from up to 8."""
    rows, copies = [], min(8, task.get("copies", 8))
    with open_games(task, copies, [0, 2, 2], **options) as games:
        for _ in range(-(-steps // copies)):
            seen = games.observations.copy()
            actions = policy(seen)
            rows.append((seen, actions, games.step(actions).dones))
    observations, actions, ended = map(np.stack, zip(*rows, strict=True))
    return observations, actions, ended


def distinct_states(policy: Act, task: dict[str, Any], count: int) -> Played:
    observations, actions, _ = play(policy, task, 4 * count)
    observations = observations.reshape(-1, *observations.shape[2:])
    chosen = draw_distinct(observations, count)
    return Played(observations[chosen], actions.ravel()[chosen])


def play_states(agent: TaskAgent, count: int) -> Played:
    """Up to `count` distinct states, from four times as many steps of the agent's own play."""
    return distinct_states(partial(agent.act, np.random.default_rng(0)), agent.task, count)


def gym_states(policy: Agent, env_id: str, count: int = 1_000, **options: Any) -> np.ndarray:
    """The same for anyone's policy, on `gymnasium.make(env_id, **options)`, as it takes them.

    On a Procgen game they are bytes, [N, 3, 64, 64], and the one option is `levels`.
    """
    task = procgen_task(env_id, **options) if names_procgen(env_id) else gym_task(env_id, options)
    observe, rng = observer(policy, task), np.random.default_rng(0)
    return observe(distinct_states(lambda rows: policy.act(rng, observe(rows)), task, count)[0])


def states_for(agent: TaskAgent, run: Path, states: Path | None, count: int) -> np.ndarray:
    """For command lines: the states given, else those that the run saved, else fresh ones."""
    name, own = agent.task["name"], run.expanduser() / "states.npz"
    source = states or (own if own.exists() else None)
    print(f"task: {name}; states: {source or 'from fresh play'}", file=sys.stderr)
    observations, _ = load_states(source, count) if source else play_states(agent, count)
    if len(observations) == 1 < count:
        warn(f"{name} gives one distinct state, as a level that ends at once does")
    return observations


class Subject(NamedTuple):
    agent: Agent
    task: str  # For the pendulum, a level.
    observations: np.ndarray


def subjects(
    run: Path,
    states: Path | None,
    task: str | None,
    count: int,
    cuda: bool,
    script: Path | None,
    modules: Sequence[str],
) -> Iterator[Subject]:
    """Each agent of any run on each of its tasks, or only on `task`, with the states to show it."""
    cli.check_limits(count=count)
    about = read_weights(run).about
    if kind_of(about) is not PENDULUM:
        if states and not task:
            task = task_of_states(states, run, about["tasks"])
        for name in [task] if task else [each["name"] for each in about["tasks"]]:
            agent = load_agent(run, name, cuda, script, modules)
            yield Subject(agent, name, states_for(agent, run, states, count))
        return
    pairs = [(each, level) for each in load_pendulum_agents(run, script) for level in each.levels]
    check_task(run, task, [str(level) for _, level in pairs])
    for member, level in pairs:
        if task in (None, str(level)):
            shown = load_states(states, count).observations if states else pendulum_states(level)
            if count < len(shown):  # The grid's first rows all have the same speed.
                shown = shown[draw_distinct(shown, count)]
            yield Subject(member, str(level), shown)


def main(
    run: Path,
    output: Path,
    /,
    count: cli.Count = 4_900,
    task: cli.Task = None,
    cuda: cli.Cuda = True,
    script: cli.Script = None,
    modules: cli.Modules = (),
) -> None:
    """Let a finished pixel or Gymnasium run play, and save distinct states and actions as NPZ."""
    cli.check_limits(count=count)
    if output.suffix != ".npz":  # As NumPy names it.
        output = Path(f"{output}.npz")
    if is_of_a_run(output.expanduser()):
        stop(f"{output} is a name that its run folder keeps for itself: choose another")
    agent = load_agent(run, task, cuda, script, modules)
    arrays: dict[str, Any] = play_states(agent, count)._asdict() | {"task": agent.task["name"]}
    print(f"{len(arrays['actions'])} distinct states of {arrays['task']}")
    cli.write_output(output, lambda file: np.savez_compressed(file, **arrays))


if __name__ == "__main__":
    cli.run_command(main)
