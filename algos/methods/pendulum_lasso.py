"""Pendulum students with a group lasso, which teaches them to ignore the inputs that they can.

python algos/methods/pendulum_lasso.py --experts experts
"""

import numpy as np
import torch
import tyro
from pydantic.dataclasses import dataclass
from torch import Tensor

from algos import distill_pendulum_madelon as student

# Each of its columns is a random mixture of all 30 inputs, at right angles to the others.
ROTATION = torch.from_numpy(np.linalg.qr(np.random.RandomState(0).randn(30, 30)).Q).float()


@dataclass
class Args(student.Args):
    lasso_coef: student.NonNegativeFloat = 0.03  # weight of the loss; 0 gives a plain student
    rotate_inputs: bool = False  # a control: the lasso sees fixed random mixtures of the inputs
    exp_name: str = "pendulum_lasso"  # goes into the default run folder's name


def auxiliary_loss(
    network: student.StackedC51, features: Tensor, batch: student.LabelledBatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """The length of each input's weights in the first layer, summed over the inputs."""
    weights: Tensor = network.w1  # [P, units, inputs]
    if args.rotate_inputs:
        weights = weights @ ROTATION.to(weights)
    loss = weights.norm(dim=1).sum(1)
    return args.lasso_coef * loss, {"lasso": loss}


if __name__ == "__main__":
    student.train(tyro.cli(Args, description=__doc__), auxiliary_loss=auxiliary_loss)
