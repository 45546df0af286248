"""The share of CSSC's triplets that an agent's features rank correctly.

python -m analysis.triplets RUN --ngram 2
"""

from functools import partial
from pathlib import Path

import numpy as np

from algos.ppo_cssc import rollout_behaviours
from analysis.agents import PixelAgent, TaskAgent, features_and_actions, load_agent
from analysis.output import cli
from analysis.runs.play import is_atari
from analysis.states import draw_distinct, play


def ranked_share(features: np.ndarray, behaviours: np.ndarray) -> float:
    """The chance that eₚ·e_q > eₚ·eᵣ, exactly, under `sample_triplets`. [N, D], [N].

    A tie counts half, so constant features score 0.5. NaN if no triplet exists.
    """
    features, behaviours = features[behaviours >= 0], behaviours[behaviours >= 0]
    shares = []
    for anchor, similarity in enumerate(features @ features.T):
        same = behaviours == behaviours[anchor]
        negatives = np.sort(similarity[~same])
        same[anchor] = False
        if same.any() and len(negatives):
            beaten = [negatives.searchsorted(similarity[same], side) for side in ("left", "right")]
            shares.append(np.mean(beaten) / len(negatives))
    return float(np.mean(shares)) if shares else np.nan


def held_out_share(agent: TaskAgent, steps: int, ngram: int) -> float:
    """On distinct states of the agent's own play, over all of a Procgen game's levels."""
    procgen = isinstance(agent, PixelAgent) and not is_atari(agent.task["env_id"])
    levels = {"num_levels": 0} if procgen else {}
    policy = partial(agent.act, np.random.default_rng(0))
    observations, actions, ended = play(policy, agent.task, steps, **levels)
    observations = observations.reshape(-1, *observations.shape[2:])
    chosen = draw_distinct(observations, steps)
    features, _ = features_and_actions(agent, observations[chosen])
    return ranked_share(features, rollout_behaviours(actions, ended, ngram).ravel()[chosen])


def main(
    run: Path,
    /,
    ngram: int = 2,
    steps: int = 4_096,
    cuda: cli.Cuda = True,
    task: cli.Task = None,
    script: cli.Script = None,
    modules: cli.Modules = (),
) -> None:
    """Print the share for a finished pixel or Gymnasium run, on fresh play.

    Args:
        run: the run folder
        ngram: actions in a behaviour, up to 64
        steps: agent steps to play, up to 20,000
    """
    cli.check_limits(ngram=ngram, steps=steps)
    print(f"{held_out_share(load_agent(run, task, cuda, script, modules), steps, ngram):.3f}")


if __name__ == "__main__":
    cli.run_command(main)
