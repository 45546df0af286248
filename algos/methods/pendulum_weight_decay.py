"""Pendulum students with weight decay, as a penalty in the loss.

python algos/methods/pendulum_weight_decay.py --experts experts
"""

import torch
import tyro
from pydantic.dataclasses import dataclass
from torch import Tensor

from algos import distill_pendulum_madelon as student


@dataclass
class Args(student.Args):
    weight_decay: student.NonNegativeFloat = 1e-3  # weight of the loss; 0 gives a plain student
    exp_name: str = "pendulum_weight_decay"  # goes into the default run folder's name


def auxiliary_loss(
    network: student.StackedC51, features: Tensor, batch: student.LabelledBatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """Half the sum of the squared weights, biases aside."""
    weights = torch.cat([layer.flatten(1) for layer in (network.w1, network.w2, network.w3)], 1)
    loss = 0.5 * weights.square().sum(1)
    return args.weight_decay * loss, {"squared_weights": loss}


if __name__ == "__main__":
    student.train(tyro.cli(Args, description=__doc__), auxiliary_loss=auxiliary_loss)
