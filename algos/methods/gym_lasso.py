"""A Gymnasium student with a group lasso, which teaches it to ignore the inputs that it can.

python algos/methods/gym_lasso.py --experts runs/expert1 runs/expert2
"""

import tyro
from pydantic.dataclasses import dataclass
from torch import Tensor

from algos import distill_gym as student


@dataclass
class Args(student.Args):
    lasso_coef: student.NonNegativeFloat = 0.01  # weight of the loss; 0 gives a plain student
    exp_name: str = "gym_lasso"  # goes into the default run folder's name


def auxiliary_loss(
    network: student.MLPNetwork, features: Tensor, batch: student.ImitationBatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """The length of each input's weights in the first layer, summed over the inputs."""
    weights = network.body.get_parameter("0.weight")  # [units, inputs]
    loss = weights.norm(dim=0).sum()
    return args.lasso_coef * loss, {"lasso": loss}


if __name__ == "__main__":
    student.train(tyro.cli(Args, description=__doc__), auxiliary_loss=auxiliary_loss)
