"""Pendulum students with a loss that clusters their features by the expert's action.

python algos/methods/pendulum_clustering.py --experts experts
"""

import torch
import torch.nn.functional as F
import tyro
from pydantic.dataclasses import dataclass
from torch import Tensor

from algos import distill_pendulum_madelon as student


@dataclass
class Args(student.Args):
    clustering_coef: student.NonNegativeFloat = 1.0  # weight of the loss; 0 gives a plain student
    shuffle_actions: bool = False  # a control: give each state the action of another
    exp_name: str = "pendulum_clustering"  # goes into the default run folder's name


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
    network: student.StackedC51, features: Tensor, batch: student.LabelledBatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    actions = torch.einsum("z,pzab->pba", network.support, batch.expert_probs).argmax(2)
    if args.shuffle_actions:
        actions = actions.roll(1, 1)  # A batch's states are drawn independently.
    share = clustering_share(features, actions, num_actions=3)
    return args.clustering_coef * (1 - share), {"clustering_share": share}


if __name__ == "__main__":
    student.train(tyro.cli(Args, description=__doc__), auxiliary_loss=auxiliary_loss)
