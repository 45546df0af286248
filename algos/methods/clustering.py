"""PPO with a loss that clusters its features by action. Unlike CSSC, shrinking them can't lower it.

python algos/methods/clustering.py --env-id starpilot --encoder pooled
"""

import itertools
from typing import Annotated

import torch.nn.functional as F
import tyro
from pydantic import Field
from pydantic.dataclasses import dataclass
from torch import Tensor

from algos import ppo_cssc


@dataclass
class Args(ppo_cssc.Args):
    clustering_coef: ppo_cssc.NonNegativeFloat = 0.03  # weight of the loss; 0 gives plain PPO
    same_actions: tuple[Annotated[int, Field(ge=0, le=14)], ...] = ()  # these count as one action
    cssc_coef: tyro.conf.Suppress[float] = 0.0  # This method has no use for CSSC's flags.
    cssc_ngram: tyro.conf.Suppress[int] = 1
    exp_name: str = "clustering"  # goes into the default run folder's name


def likeliest_actions(logits: Tensor, same_actions: tuple[int, ...]) -> Tensor:
    """`same_actions` count as one, with their probabilities added. [B, actions] -> [B]."""
    probs = logits.detach().float().softmax(1)
    for action, next_action in itertools.pairwise(sorted(set(same_actions))):
        probs[:, next_action] += probs[:, action]
        probs[:, action] = 0
    return probs.argmax(1)


def clustering_share(features: Tensor, actions: Tensor, num_actions: int) -> Tensor:
    """The part of the features' variance that lies between the actions' means: R², from 0 to 1.

    Scaling the features does not change it. [..., B, D], [..., B] -> [...].
    """
    centred = features.float() - features.float().mean(-2, keepdim=True)
    members = F.one_hot(actions, num_actions).float()  # [..., B, actions]
    counts, sums = members.sum(-2), members.mT @ centred
    between = (sums.square().sum(-1) / counts.clamp(min=1)).sum(-1)
    return between / centred.square().sum((-2, -1)).clamp(min=1e-12)


def auxiliary_loss(
    network: ppo_cssc.PPONetwork, features: Tensor, batch: ppo_cssc.Minibatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """Clusters by the policy's likeliest action, since the one that was played is partly chance."""
    logits = network.actor(features)
    actions = likeliest_actions(logits, args.same_actions)
    share = clustering_share(features, actions, logits.shape[1])
    return args.clustering_coef * (1 - share), {"clustering_share": share}


if __name__ == "__main__":
    ppo_cssc.train(tyro.cli(Args, description=__doc__), auxiliary_loss=auxiliary_loss)
