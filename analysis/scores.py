"""Procgen returns on a common scale.

python -m analysis.scores RUN [RUN ...]
"""

from pathlib import Path

import tyro

from algos.rainbow_cssc import resolve_env_id
from analysis.episodes import final_returns, read_episodes
from analysis.files import stop
from analysis.play import is_atari

__all__ = ["normalised_score"]

# (r_min, r_max) from Cobbe et al. (2020), by way of two secondary transcriptions. OpenAI's
# train-procgen code differs in two places: easy r_min is 1 for Jumper and 1.5 for Leaper.
RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "Bigfish": {"Easy": (1, 40), "Hard": (0, 40)},
    "Bossfight": {"Easy": (0.5, 13), "Hard": (0.5, 13)},
    "Caveflyer": {"Easy": (3.5, 12), "Hard": (2, 13.4)},
    "Chaser": {"Easy": (0.5, 13), "Hard": (0.5, 14.2)},
    "Climber": {"Easy": (2, 12.6), "Hard": (1, 12.6)},
    "Coinrun": {"Easy": (5, 10), "Hard": (5, 10)},
    "Dodgeball": {"Easy": (1.5, 19), "Hard": (1.5, 19)},
    "Fruitbot": {"Easy": (-1.5, 32.4), "Hard": (-0.5, 27.2)},
    "Heist": {"Easy": (3.5, 10), "Hard": (2, 10)},
    "Jumper": {"Easy": (3, 10), "Hard": (1, 10)},
    "Leaper": {"Easy": (3, 10), "Hard": (1.5, 10)},
    "Maze": {"Easy": (5, 10), "Hard": (4, 10)},
    "Miner": {"Easy": (1.5, 13), "Hard": (1.5, 20)},
    "Ninja": {"Easy": (3.5, 10), "Hard": (2, 10)},
    "Plunder": {"Easy": (4.5, 30), "Hard": (3, 30)},
    "Starpilot": {"Easy": (2.5, 64), "Hard": (1.5, 35)},
}


def normalised_score(score: float, game: str) -> float:
    """(R − r_min) / (r_max − r_min), unclipped, for a game named as --env-id takes it."""
    if is_atari(env_id := resolve_env_id(game)):
        stop(f"{env_id} is an Atari game; only Procgen has a range")
    name = env_id.removesuffix("-v0")
    low, high = RANGES[name[:-4]][name[-4:]]
    return (score - low) / (high - low)


def main(runs: tuple[Path, ...], /) -> None:
    """Print the final raw and normalised scores of finished Procgen runs."""
    for run in runs:
        for (task, split), score in final_returns(read_episodes(run)).items():
            if task.isdecimal():
                stop(f"{run} is a pendulum run; only Procgen has a range")
            normalised = normalised_score(score, task.partition(":")[0])
            print(f"{run} {task} {split}: {score:.2f}, normalised {normalised:.4f}")


if __name__ == "__main__":
    tyro.cli(main)
