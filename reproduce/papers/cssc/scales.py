"""How much of the CSSC paper each SCALE runs. small.py has SCALE=mini."""

from typing import NamedTuple


class Scale(NamedTuple):
    """The defaults are the paper's. None leaves the choice to the suite or the script."""

    games: tuple[str, ...] | None = None
    seeds: int | None = None
    rainbow_steps: int | None = None
    batch_size: int | None = None  # Rainbow's.
    max_episode_steps: int = 100_000  # On Atari.
    ppo_steps: int = 25_000_000
    ppo_envs: int = 64
    ppo_rollout: int = 256
    evaluations: int = 100  # During a run.
    eval_episodes: int = 64
    final_episodes: int = 1_024
    saved_states: int = 4_096
    feature_states: int = 4_900  # This and the next two are for our control on features.
    saliency_maps: int = 1_000
    saliency_stride: int = 1


# Two games on which the paper reports large gains, and two Atari games.
FEW_GAMES = ("Bigfish", "Starpilot", "Pong", "Breakout")
SCALES = {
    "smoke": Scale(
        games=("Bigfish", "Pong"),
        seeds=1,
        rainbow_steps=64,
        batch_size=16,
        max_episode_steps=10,
        ppo_steps=64,
        ppo_envs=2,
        ppo_rollout=16,
        evaluations=1,
        eval_episodes=1,
        final_episodes=1,
        saved_states=40,
        feature_states=24,
        saliency_maps=1,
        saliency_stride=16,
    ),
    "quick": Scale(
        games=FEW_GAMES,
        seeds=1,
        rainbow_steps=1_600,
        max_episode_steps=200,
        ppo_steps=2_048,
        ppo_envs=8,
        ppo_rollout=64,
        evaluations=2,
        eval_episodes=4,
        final_episodes=16,
        saved_states=500,
        feature_states=200,
        saliency_maps=4,
        saliency_stride=8,
    ),
    "core": Scale(games=FEW_GAMES, seeds=3, saliency_maps=200),
    "paper": Scale(),
}
