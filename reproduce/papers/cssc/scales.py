"""How much of the CSSC paper each SCALE runs. Whatever a row leaves out is the paper's."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Runs(NamedTuple):
    """What one suite trains. With `games=()` it trains nothing, unless GAMES names a game."""

    games: tuple[str, ...] | None = None
    seeds: int | None = None
    steps: int | None = None
    flags: Mapping[str, Any] = {}  # Of its script.
    fresh_levels: bool = False  # Each seed takes the levels after the previous seed's.
    final_episodes: int | None = None  # Unlike the flag of that name, BUDGET cuts these too.
    evaluations: int = 100  # During a run on Procgen.
    note: str = ""  # What a reader of its tables has to know.
    precision: str = "float32"  # Or bfloat16, where the hardware has it.


SMALL_RAINBOW = {
    "encoder": "small",
    "num_envs": 32,
    "learning_rate": 5e-4,
    "buffer_size": 200_000,
    "batch_size": 64,
    "learning_starts": 2_048,
    "train_frequency": 32,
    "target_network_frequency": 2_000,
    "n_step": 10,
    "saved_states": 1_000,
}
ONE_LEVEL = Runs(
    games=("Fruitbot",),
    seeds=1,
    steps=200_000,
    flags=SMALL_RAINBOW | {"num_levels": 1, "start_level": 2, "eval_frequency": 50_000},
    final_episodes=128,
    note="Ours train on one level, which was chosen because it is learnt quickly on FruitBot.",
    precision="bfloat16",
)
TEN_LEVELS = Runs(
    games=("Fruitbot",),
    seeds=5,
    steps=900_000,
    flags=SMALL_RAINBOW | {"num_levels": 10, "start_level": 201, "target_network_frequency": 4_000},
    fresh_levels=True,
    final_episodes=512,
    evaluations=9,
    precision="bfloat16",
)

# The best of our pilots, which are in docs/results/baselines.md.
LAPTOP_PPO = Runs(
    games=("Starpilot", "Bossfight", "Fruitbot"),
    seeds=3,
    steps=3_000_000,
    flags={
        "encoder": "averaged",
        "norm_reward": True,
        "num_steps": 128,
        "gamma": 0.99,
        "learning_rate": 1.5e-3,
        "anneal_lr": True,
        "num_minibatches": 16,
        "update_epochs": 2,
        "ent_coef": 0.005,
    },
    final_episodes=512,
    evaluations=10,
    precision="bfloat16",
)


class Scale(NamedTuple):
    easy: Runs = Runs()  # Rainbow, as are the next two.
    hard: Runs = Runs()
    atari: Runs = Runs()
    ppo: Runs = Runs()
    laptop: Runs = LAPTOP_PPO  # The baseline that we record for sweeps at that scale.
    shuffled: Runs = TEN_LEVELS  # Our control.
    few_levels: Runs = Runs(games=())  # Figures 6 and 9 to 11 train these games in this way.
    components_mode: str = "hard"  # That of those figures' other games.
    modes: tuple[str, ...] = ("easy", "hard")  # Those that Table 2 and Figure 2 train.
    feature_states: int = 4_900  # This and the next two are for our control on features.
    saliency_maps: int = 1_000
    saliency_stride: int = 1
    triplet_steps: int = 4_096


# Two games on which the paper reports large gains, and two Atari games.
PROCGEN, ATARI = ("Bigfish", "Starpilot"), ("Pong", "Breakout")

SMOKE_REPLAY = {"batch_size": 16, "saved_states": 40}
SMOKE_EPISODES = {"eval_episodes": 1, "final_episodes": 1}
SMOKE_RAINBOW = Runs(("Bigfish",), 1, 64, SMOKE_REPLAY | SMOKE_EPISODES, evaluations=1)
SMOKE_PPO = SMOKE_RAINBOW._replace(flags=SMOKE_EPISODES | {"num_envs": 2, "num_steps": 16})
SMOKE_LAPTOP = SMOKE_PPO._replace(flags={**LAPTOP_PPO.flags, **SMOKE_PPO.flags})
QUICK_EPISODES = {"eval_episodes": 4, "final_episodes": 16}
# The paper's levels, arms and weight, with small agents. docs/results/cssc-rainbow.md says why.
MINI_RAINBOW = Runs(
    games=("Starpilot",),
    seeds=6,
    steps=1_500_000,
    flags={
        "encoder": "pooled",
        "num_envs": 64,
        "learning_starts": 4_096,
        "train_frequency": 64,
        "target_network_frequency": 2_000,
        "n_step": 20,
        "n_atoms": 21,
        "v_min": -1.0,
        "v_max": 14.0,
        "saved_states": 1_000,
    },
    final_episodes=512,
    evaluations=10,
)
MINI_ATARI = Runs(
    games=(*ATARI, "SpaceInvaders"),
    seeds=3,
    steps=500_000,
    flags={
        **SMALL_RAINBOW,
        "encoder": "pooled",
        "learning_rate": 1e-3,
        "target_network_frequency": 1_000,
        "max_episode_steps": 27_000,
    },
)
MINI_PPO = Runs(
    games=("Starpilot", "Chaser"),
    seeds=3,
    steps=1_500_000,
    flags={
        "encoder": "pooled",
        "norm_reward": True,
        "num_envs": 32,
        "num_steps": 128,
        "gamma": 0.99,
        "learning_rate": 1e-3,
        "num_minibatches": 16,
        "update_epochs": 2,
    },
    final_episodes=512,
    evaluations=10,
)

SCALES = {
    "smoke": Scale(
        easy=SMOKE_RAINBOW,
        hard=SMOKE_RAINBOW,
        atari=Runs(("Pong",), 1, 64, SMOKE_REPLAY | {"max_episode_steps": 10}),
        ppo=SMOKE_PPO,
        laptop=SMOKE_LAPTOP,
        shuffled=SMOKE_RAINBOW,
        feature_states=24,
        saliency_maps=1,
        saliency_stride=16,
        triplet_steps=64,
    ),
    # Only Rainbow in easy mode learns here. The other suites are the paper's runs, cut short.
    "quick": Scale(
        easy=MINI_RAINBOW._replace(seeds=1, steps=300_000, evaluations=6),
        hard=Runs(PROCGEN, 1, 1_600, QUICK_EPISODES | {"saved_states": 500}, evaluations=2),
        atari=Runs(ATARI, 1, 1_600, {"max_episode_steps": 200, "saved_states": 500}),
        ppo=Runs(
            PROCGEN, 1, 2_048, QUICK_EPISODES | {"num_envs": 8, "num_steps": 64}, evaluations=2
        ),
        laptop=SMOKE_LAPTOP,
        shuffled=ONE_LEVEL,
        modes=("easy",),
        feature_states=200,
        saliency_maps=4,
        saliency_stride=8,
    ),
    "mini": Scale(
        easy=MINI_RAINBOW,
        hard=MINI_RAINBOW._replace(seeds=4),
        atari=MINI_ATARI,
        ppo=MINI_PPO,
        few_levels=MINI_RAINBOW._replace(
            games=("Bigfish", "Coinrun", "Dodgeball"),
            flags={**MINI_RAINBOW.flags, "num_levels": 10},
        ),
        components_mode="easy",
        feature_states=1_000,
        saliency_maps=64,
        saliency_stride=2,
    ),
    "core": Scale(
        easy=Runs(PROCGEN, seeds=3),
        hard=Runs(PROCGEN, seeds=3),
        atari=Runs(ATARI, seeds=3),
        ppo=Runs(PROCGEN, seeds=3),
        saliency_maps=200,
    ),
    "paper": Scale(),
    # For sweeps of PPO alone. The second is Procgen's easy benchmark, as OpenAI ran it.
    "laptop": Scale(ppo=LAPTOP_PPO),
    "standard": Scale(ppo=Runs(flags={"norm_reward": True})),
}
SMALL_AT = ["mini"]  # Where the agents are smaller than the paper's, but test its claims.
