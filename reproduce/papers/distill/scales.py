"""How much of the distillation paper each SCALE runs. small_runs.py has SCALE=mini."""

from typing import NamedTuple

ATARI = ("Breakout-v5", "Pong-v5", "VideoPinball-v5", "Carnival-v5", "SpaceInvaders-v5")
PROCGEN = ("CoinrunEasy-v0", "BigfishEasy-v0", "JumperEasy-v0")


class Pendulum(NamedTuple):
    """The defaults are the paper's."""

    repetitions: int = 20
    curve_repetitions: int = 150  # For Figure 1.
    steps: int | None = None  # On each level, in place of an agent's whole budget.
    expert_levels: int = 24
    levels_in_a_run: int = 6  # Experts train in runs of this many levels.
    student_sizes: tuple[int, ...] = (2, 3, 4, 6, 12, 24)  # How many levels a student plays.
    usual_size: int = 12  # Where a figure has one student.
    unseen_levels: int = 100
    embed_every: int = 1  # Every so-many-th state is drawn.


PENDULUM = {
    "smoke": Pendulum(
        repetitions=2,
        curve_repetitions=2,
        steps=400,
        expert_levels=3,
        levels_in_a_run=3,
        student_sizes=(2, 3),
        usual_size=3,
        unseen_levels=2,
        embed_every=10,
    ),
    "quick": Pendulum(
        repetitions=5, curve_repetitions=5, expert_levels=12, student_sizes=(2, 4, 6, 12)
    ),
    "core": Pendulum(curve_repetitions=20),
    "paper": Pendulum(),
}


class Pixels(NamedTuple):
    """The defaults are the paper's."""

    games: tuple[str, ...] = ATARI + PROCGEN
    levels: int = 50  # Of a Procgen game.
    atari_seeds: int = 10
    procgen_seeds: int = 5
    expert_steps: int | None = None  # In place of the game's whole budget.
    student_steps: int | None = None
    max_episode_steps: int = 27_000  # On Atari.
    final_episodes: int = 10
    states: int = 4_900  # For separability and embeddings.
    saliency_states: int = 1_000
    saliency_stride: int = 1
    overlay_stride: int = 1
    unseen_levels: int = 100


FEW_GAMES = ATARI[:2] + PROCGEN[:2]
PIXELS = {
    "smoke": Pixels(
        games=FEW_GAMES,
        levels=2,
        atari_seeds=1,
        procgen_seeds=1,
        expert_steps=80,
        student_steps=40,
        max_episode_steps=20,
        final_episodes=1,
        states=40,
        saliency_states=2,
        saliency_stride=12,
        overlay_stride=6,
        unseen_levels=2,
    ),
    "quick": Pixels(
        games=FEW_GAMES,
        levels=3,
        atari_seeds=1,
        procgen_seeds=1,
        expert_steps=3_000,
        student_steps=1_200,
        max_episode_steps=500,
        final_episodes=1,
        states=500,
        saliency_states=8,
        saliency_stride=4,
        overlay_stride=2,
        unseen_levels=20,
    ),
    "core": Pixels(games=FEW_GAMES, levels=4, atari_seeds=3, procgen_seeds=3, saliency_states=200),
    "paper": Pixels(),
}
