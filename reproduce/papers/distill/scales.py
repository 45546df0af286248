"""How much of the distillation paper each SCALE runs: a row of settings for each."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from analysis.files import stop

ATARI = ("Breakout-v5", "Pong-v5", "VideoPinball-v5", "Carnival-v5", "SpaceInvaders-v5")
PROCGEN = ("CoinrunEasy-v0", "BigfishEasy-v0", "JumperEasy-v0")
COINRUN, BIGFISH, JUMPER = PROCGEN
FRUITBOT = "FruitbotEasy-v0"  # Not one of the paper's games, but small experts learn it reliably.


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
    "mini": Pendulum(curve_repetitions=20),
    "core": Pendulum(curve_repetitions=20),
    "paper": Pendulum(),
}


class Game(NamedTuple):
    """How one game is trained and measured. The defaults are the paper's."""

    # Flags of the two scripts. The Atari games share one student, which takes the first game's.
    expert: Mapping[str, Any]
    student: Mapping[str, Any]
    seeds: int
    levels: Callable[[int], Sequence[int]] | None = None  # A seed's, on Procgen.
    warm_up_parts: int = 3  # In a short run, the warm-up takes at most one of so many parts.
    states: int = 4_900  # For separability and embeddings.
    saliency_states: int = 1_000
    saliency_stride: int = 1
    overlay_states: int = 1
    overlay_stride: int = 1
    unseen_levels: int = 100
    unseen_draws: int | None = None  # Episodes on random ones of those, in place of one on each.
    experts_play_unseen: bool = False
    precision: str = "float32"  # Or bfloat16, where the hardware has it.

    def with_flags(self, expert: dict[str, Any], student: dict[str, Any]) -> "Game":
        return self._replace(expert={**self.expert, **expert}, student={**self.student, **student})


class Pixels(NamedTuple):
    usual: Sequence[str]  # The games that it runs, unless GAMES or a figure names others.
    games: Mapping[str, Game]


def row(usual: Sequence[str], atari: Game, procgen: Game, own: Mapping[str, Game]) -> Pixels:
    """Each of the paper's games takes its suite's settings, unless it has its `own`."""
    return Pixels(usual, {**dict.fromkeys(ATARI, atari), **dict.fromkeys(PROCGEN, procgen), **own})


# The paper's agents

PAPER_ATARI = Game(
    expert={
        "total_timesteps": 3_000_000,
        "learning_starts": 10_000,
        "exploration_steps": 25_000,
        "max_episode_steps": 27_000,
        "final_episodes": 10,
    },
    student={
        "total_timesteps": 750_000,
        "learning_starts": 10_000,
        "start_e": 1.0,
        "exploration_steps": 25_000,
        "final_episodes": 10,
    },
    seeds=10,
)
PAPER_PROCGEN = Game(
    expert={
        "total_timesteps": 750_000,
        "learning_starts": 2_000,
        "exploration_steps": 12_500,
        "final_episodes": 10,
    },
    student={
        "total_timesteps": 200_000,
        "learning_starts": 2_000,
        "start_e": 0.01,
        "exploration_steps": 25_000,
        "final_episodes": 10,
    },
    seeds=5,
    levels=lambda seed: range(1, 51),
)


def cut_short(
    expert_steps: int, student_steps: int, atari_episode_steps: int, levels: int, **measuring: Any
) -> tuple[Game, Game]:
    """One seed of the paper's agents on Atari and on Procgen, stopped before they learn."""
    expert = {"total_timesteps": expert_steps, "final_episodes": 1}
    student = {"total_timesteps": student_steps, "final_episodes": 1}
    atari = PAPER_ATARI.with_flags(expert | {"max_episode_steps": atari_episode_steps}, student)
    procgen = PAPER_PROCGEN.with_flags(expert, student)
    return (
        atari._replace(seeds=1, **measuring),
        procgen._replace(seeds=1, levels=lambda seed: range(1, 1 + levels), **measuring),
    )


# Small agents, which a CPU can train. docs/results/pixel-students.md gives the reasons.

# Levels 201 to 248, less those on which one constant action scores more than 10, out of 40.
ONE_KEY_LEVELS = {202, 205, 212, 213, 216, 217, 222, 226, 228, 230, 232, 238, 245}
BIGFISH_LEVELS = [level for level in range(201, 249) if level not in ONE_KEY_LEVELS]
# From 201 on, those whose goal no constant action reaches, and random play in 1 to 16 of 32 tries.
COINRUN_LEVELS = [212, 213, 238, 257, 278, 338, 345, 385, 392, 407, 420, 428]
JUMPER_LEVELS = [201, 203, 216, 224, 226, 227, 229, 232, 239, 241, 242, 243]


def four_levels(game: str, levels: list[int], seed: int) -> list[int]:
    if seed > (most := len(levels) // 4):
        stop(f"SCALE=mini has {game} levels for {most} seeds: for more, set GAMES=fruitbot")
    return levels[4 * seed - 4 : 4 * seed]


SMALL_FRUITBOT = Game(
    expert={
        "total_timesteps": 150_000,
        "encoder": "small",
        "num_envs": 32,
        "learning_rate": 2e-3,
        "batch_size": 64,
        "learning_starts": 2_000,
        "train_frequency": 32,
        "target_network_frequency": 1_000,
        "n_step": 10,
        "end_e": 0.05,
        "exploration_steps": 20_000,
        "final_episodes": 4,
    },
    student={
        "total_timesteps": 40_000,
        "task_order": "each-step",
        "num_envs": 16,
        "learning_rate": 1e-3,
        "batch_size": 64,
        "learning_starts": 1_000,
        "train_frequency": 16,
        "start_e": 0.05,
        "end_e": 0.05,
        "store_targets": True,
        "final_episodes": 4,
    },
    seeds=5,
    levels=lambda seed: range(193 + 8 * seed, 201 + 8 * seed),  # The next 8, from 201.
    warm_up_parts=2,
    states=1_000,
    saliency_states=64,
    saliency_stride=2,
    overlay_states=4,
    unseen_draws=128,
    experts_play_unseen=True,
    precision="bfloat16",
)
SMALL_PROCGEN = SMALL_FRUITBOT.with_flags(
    expert={"total_timesteps": 400_000, "learning_rate": 1e-3, "exploration_steps": 200_000},
    student={"total_timesteps": 80_000},
)._replace(levels=lambda seed: range(197 + 4 * seed, 201 + 4 * seed))
SMALL_ATARI = SMALL_PROCGEN.with_flags(
    expert={
        "total_timesteps": 500_000,
        "num_envs": 16,
        "max_episode_steps": 4_500,
        "buffer_size": 400_000,
        "end_e": 0.02,
        "exploration_steps": 50_000,
        "final_episodes": 32,
    },
    student={"total_timesteps": 120_000, "buffer_size": 250_000, "final_episodes": 32},
)._replace(levels=None, seeds=3, overlay_states=1)
# These two levels were chosen because they are learnt quickly.
QUICK_FRUITBOT = SMALL_FRUITBOT.with_flags(expert={}, student={"total_timesteps": 24_000})._replace(
    seeds=1, levels=lambda seed: [2, 3], precision="float32"
)

FEW_GAMES = ATARI[:2] + PROCGEN[:2]
PIXELS = {
    "smoke": row(
        FEW_GAMES,
        *cut_short(
            expert_steps=80,
            student_steps=40,
            atari_episode_steps=20,
            levels=2,
            states=40,
            saliency_states=2,
            saliency_stride=12,
            overlay_stride=6,
            unseen_levels=2,
        ),
        own={},
    ),
    "quick": row(
        [FRUITBOT],
        *cut_short(
            expert_steps=3_000,
            student_steps=1_200,
            atari_episode_steps=500,
            levels=3,
            states=500,
            saliency_states=8,
            saliency_stride=4,
            overlay_stride=2,
            unseen_levels=20,
        ),
        own={FRUITBOT: QUICK_FRUITBOT},
    ),
    "mini": row(
        [*ATARI, FRUITBOT, BIGFISH],
        SMALL_ATARI,
        SMALL_PROCGEN,
        own={
            FRUITBOT: SMALL_FRUITBOT,
            BIGFISH: SMALL_PROCGEN._replace(levels=partial(four_levels, "BigFish", BIGFISH_LEVELS)),
            COINRUN: SMALL_PROCGEN._replace(
                levels=partial(four_levels, "CoinRun", COINRUN_LEVELS), seeds=3
            ),
            JUMPER: SMALL_PROCGEN._replace(
                levels=partial(four_levels, "Jumper", JUMPER_LEVELS), seeds=3
            ),
        },
    ),
    "core": row(
        FEW_GAMES,
        PAPER_ATARI._replace(seeds=3, saliency_states=200),
        PAPER_PROCGEN._replace(seeds=3, levels=lambda seed: range(1, 5), saliency_states=200),
        own={},
    ),
    "paper": row(ATARI + PROCGEN, PAPER_ATARI, PAPER_PROCGEN, own={}),
}
