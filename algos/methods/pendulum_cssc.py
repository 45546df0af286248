"""Pendulum students with CSSC's loss, where a state's behaviour is the expert's action in it.

python algos/methods/pendulum_cssc.py --experts experts
"""

import torch
import tyro
from pydantic.dataclasses import dataclass
from torch import Tensor

from algos import distill_pendulum_madelon as student
from algos.c51_pendulum_madelon import cssc_loss, sample_triplets


@dataclass
class Args(student.Args):
    cssc_coef: student.NonNegativeFloat = 0.01  # weight of the loss; 0 gives a plain student
    exp_name: str = "pendulum_cssc"  # goes into the default run folder's name


def auxiliary_loss(
    network: student.StackedC51, features: Tensor, batch: student.LabelledBatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    actions = torch.einsum("z,pzab->pba", network.support, batch.expert_probs).argmax(2)
    loss = cssc_loss(features, *sample_triplets(actions)).mean(1)
    return args.cssc_coef * loss, {"cssc_loss": loss}


if __name__ == "__main__":
    student.train(tyro.cli(Args, description=__doc__), auxiliary_loss=auxiliary_loss)
