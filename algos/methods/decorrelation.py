"""PPO with a loss that decorrelates its features, in place of CSSC.

python algos/methods/decorrelation.py --env-id starpilot --encoder pooled
"""

import tyro
from pydantic.dataclasses import dataclass
from torch import Tensor

from algos import ppo_cssc


@dataclass
class Args(ppo_cssc.Args):
    decorrelation_coef: ppo_cssc.NonNegativeFloat = 0.01  # weight of the loss; 0 gives plain PPO
    cssc_coef: tyro.conf.Suppress[float] = 0.0  # This method has no use for CSSC's flags.
    cssc_ngram: tyro.conf.Suppress[int] = 1
    exp_name: str = "decorrelation"  # goes into the default run folder's name


def auxiliary_loss(
    network: ppo_cssc.PPONetwork, features: Tensor, batch: ppo_cssc.Minibatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """The squared covariances between different features, summed, over the number of features."""
    covariance = features.float().T.cov()
    loss = covariance.triu(1).square().sum() / len(covariance)
    return args.decorrelation_coef * loss, {"covariance": loss}


if __name__ == "__main__":
    ppo_cssc.train(tyro.cli(Args, description=__doc__), auxiliary_loss=auxiliary_loss)
