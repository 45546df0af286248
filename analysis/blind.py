"""Blind play: what a policy scores without looking at the screen. An agent has to beat this.

python -m analysis.blind bigfish --start-level 1 --num-levels 1
python -m analysis.blind RUN
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from algos import rainbow_cssc, rainbow_expert
from algos.rainbow_expert import resolve_env_id
from analysis.agents import read_task
from analysis.files import stop, warn
from analysis.intervals import Interval, mean_interval
from analysis.output import cli
from analysis.runs.play import Act, action_count, is_atari, is_gym, is_one_step_level, task_returns

Protocol = Literal["rainbow_expert", "rainbow_cssc"]


class BlindPlay(NamedTuple):
    """Mean returns with 95% intervals over episodes. `constant` is that of holding `action`."""

    random: Interval
    constant: Interval
    action: int


def blind_scores(
    returns: Callable[[Act, int, int], np.ndarray],
    actions: int,
    episodes: int,
    repeats: bool = False,
) -> BlindPlay:
    """`returns(policy, episodes, stream)` plays. With `repeats`, the same actions end the same.

    Each action is tried on a quarter as many episodes, and the best is scored on new ones: the
    score that made it the best is partly luck.
    """

    def hold(action: int) -> Act:
        return lambda seen: np.full(len(seen), action)

    rng = np.random.default_rng(0)
    trials, scored = (1, 2) if repeats else (-(-episodes // 4), episodes)
    best = int(np.argmax([returns(hold(action), trials, 0).mean() for action in range(actions)]))
    random = returns(lambda seen: rng.integers(actions, size=len(seen)), episodes, 1)
    return BlindPlay(mean_interval(random), mean_interval(returns(hold(best), scored, 1)), best)


def blind_on(task: dict[str, Any], episodes: int) -> BlindPlay:
    """The random policy and the best constant action, on a task as a run describes it."""

    def returns(policy: Act, count: int, stream: int) -> np.ndarray:
        return task_returns(policy, task, count, [stream, 3, 3])

    # One Procgen level is deterministic, so a constant action always plays the same episode.
    repeats = not is_gym(task) and task["options"].get("num_levels") == 1
    return blind_scores(returns, action_count(task), episodes, repeats)


def describe(name: str, score: Interval, units: str) -> str:
    return f"{name}: {score.text('.2f')}, {score.n} {units}"


def atari_task(game: str, script: Protocol) -> dict[str, Any]:
    """The game as that script plays it at its defaults."""
    if script == "rainbow_expert":
        return rainbow_expert.expert_task(rainbow_expert.Args(env_id=game))
    return rainbow_cssc.rainbow_task(rainbow_cssc.Args(env_id=game))


def print_blind_play(task: dict[str, Any], episodes: int) -> None:
    if not is_gym(task) and task["options"].get("num_levels") == 1:
        level = task["options"]["start_level"]
        if is_one_step_level(task, level, action_count(task)):
            warn(f"every action ends level {level} on its first step, so any policy scores this")
    blind = blind_on(task, episodes)
    print(describe("random", blind.random, "episodes"))
    print(describe(f"action {blind.action}", blind.constant, "episodes"))


def main(
    game: str,
    /,
    start_level: int = 0,
    num_levels: int = 0,
    episodes: int = 256,
    protocol: Protocol | None = None,
    task: cli.Task = None,
    modules: cli.Modules = (),
) -> None:
    """Print the returns of the random policy and of the best constant action.

    Args:
        game: a finished run, whose own task is played, or a game: bigfish, 'bigfish hard', pong
        start_level: number of the first Procgen level
        num_levels: how many Procgen levels; 0 is all of them
        episodes: episodes that score each policy, up to 100,000
        protocol: the script whose Atari protocol is played; by default each in turn
    """
    if not 2 <= episodes <= 100_000:
        stop(f"--episodes must be from 2 to 100,000, not {episodes}")
    if min(start_level, num_levels) < 0 or start_level + num_levels >= 2**31:
        stop("--start-level and --num-levels must be 0 or more, and their sum below 2³¹")
    if start_level and not num_levels:
        stop("--start-level needs --num-levels, since 0 is all the levels")
    if (run := Path(game).expanduser() / "config.json").exists():
        if num_levels or protocol:
            stop("a run has its own levels and protocol")
        own = read_task(run.parent, task, modules)
        print(f"{own['name']}, as {game} played it")
        print_blind_play(own, episodes)
    elif task:
        stop(f"--task chooses among a run's tasks, and {game} is not a run folder")
    elif is_atari(env_id := resolve_env_id(game)):
        if num_levels:
            stop(f"{env_id} is an Atari game, which has no levels to choose")
        scripts = [protocol] if protocol else get_args(Protocol)
        for script, own in [(script, atari_task(game, script)) for script in scripts]:
            print(f"{env_id}, as {script}.py plays it: {own['options']}")
            print_blind_play(own, episodes)
    elif protocol:
        stop(f"--protocol is for Atari games, and {env_id} is of Procgen")
    else:
        options = {"start_level": start_level, "num_levels": num_levels}
        print_blind_play({"env_id": env_id, "options": options}, episodes)


if __name__ == "__main__":
    cli.run_command(main)
