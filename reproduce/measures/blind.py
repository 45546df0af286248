"""Blind play: the measurements that need no run."""

from typing import Any

import numpy as np
import pandas as pd

from analysis.blind import BlindPlay, blind_on, blind_scores
from analysis.intervals import mean_interval
from analysis.robustness import procgen_returns
from analysis.runs.play import Act, action_count, task_returns


def blind_returns(
    cuda: bool, env_id: str, tasks: dict[str, dict[str, Any]], episodes: int
) -> pd.DataFrame:
    """A row for each task, given by name with EnvPool's options. `bar` is the score to exceed."""
    rows = []
    for name, options in tasks.items():
        random, constant, action = blind_on({"env_id": env_id, "options": options}, episodes)
        row = {"task": name, "random": random.mean, "constant": constant.mean, "action": action}
        rows.append(row | {"bar": max(random.high, constant.high), "episodes": episodes})
    return pd.DataFrame(rows)


def interval_rows(plays: dict[str, BlindPlay]) -> pd.DataFrame:
    """A row for each set of levels and each policy, with the whole interval."""
    rows = []
    for levels, (random, constant, action) in plays.items():
        rows.append({"levels": levels, "policy": "random"} | random._asdict())
        rows.append({"levels": levels, "policy": "constant", "action": action} | constant._asdict())
    return pd.DataFrame(rows)


def blind_by_game(cuda: bool, env_id: str, keys: int, trials: int, episodes: int) -> pd.DataFrame:
    """On all of a Procgen game's levels. The first `keys` actions each get `trials` episodes."""
    game, rng = {"env_id": env_id, "options": {"num_levels": 0}}, np.random.default_rng(0)
    actions = action_count(game)

    def held(action: int, count: int, stream: int) -> np.ndarray:
        return task_returns(lambda seen: np.full(len(seen), action), game, count, [stream, 3, 3])

    best = int(np.argmax([held(action, trials, 0).mean() for action in range(keys)]))
    random = task_returns(
        lambda seen: rng.integers(actions, size=len(seen)), game, episodes, [1, 3, 3]
    )
    play = BlindPlay(mean_interval(random), mean_interval(held(best, episodes, 1)), best)
    return interval_rows({"all": play})


def blind_by_level(cuda: bool, env_id: str, training: list[int], unseen: list[int]) -> pd.DataFrame:
    """One episode on each `unseen` level. The constant action is chosen on `training` levels."""

    def returns(policy: Act, count: int, stream: int) -> np.ndarray:
        return procgen_returns(policy, env_id, (training, unseen)[stream][:count]).ravel()

    actions = action_count({"env_id": env_id, "options": {}})
    return interval_rows({"unseen": blind_scores(returns, actions, len(unseen))})
