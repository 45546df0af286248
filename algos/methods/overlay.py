"""PPO whose policy and value learn to ignore a random picture that is blended into the frame.

The loss is DrAC's (Raileanu et al., 2021): PPO itself sees only the real frames.

python algos/methods/overlay.py --env-id starpilot --encoder pooled
"""

import torch
import torch.nn.functional as F
import tyro
from pydantic.dataclasses import dataclass
from torch import Tensor

from algos import ppo_cssc


@dataclass
class Args(ppo_cssc.Args):
    overlay_coef: ppo_cssc.NonNegativeFloat = 0.1  # weight of the loss; 0 gives plain PPO
    overlay: ppo_cssc.Fraction = 0.5  # the random picture's largest share of a frame
    cssc_coef: tyro.conf.Suppress[float] = 0.0  # This method has no use for CSSC's flags.
    cssc_ngram: tyro.conf.Suppress[int] = 1
    exp_name: str = "overlay"  # goes into the default run folder's name


def random_overlay(observations: Tensor, most: float) -> Tensor:
    """Blend a smooth random picture into each frame, by a share of up to `most`. [B, C, H, W]."""
    count, channels, height, width = observations.shape
    coarse = 255 * torch.rand(count, channels, 4, 4, device=observations.device)
    coarse = coarse.contiguous(memory_format=torch.channels_last)  # As the frames are.
    pictures = F.interpolate(coarse, (height, width), mode="bilinear")
    shares = most * torch.rand(count, 1, 1, 1, device=observations.device)
    return observations.float().lerp(pictures, shares)


def auxiliary_loss(
    network: ppo_cssc.PPONetwork, features: Tensor, batch: ppo_cssc.Minibatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """How far the overlay moves the policy and the value. The real frame's are the targets."""
    with torch.no_grad():
        real_log_probs = network.actor(features).float().log_softmax(1)
        real_values = network.critic(features).float().squeeze(1)
    overlaid = random_overlay(batch.observations, args.overlay)
    log_probs, values = network.log_probs_and_values(overlaid)
    policy_loss = F.kl_div(log_probs, real_log_probs, reduction="batchmean", log_target=True)
    value_loss = 0.5 * (values - real_values).square().mean()
    metrics = {"overlay_policy_loss": policy_loss, "overlay_value_loss": value_loss}
    return args.overlay_coef * (policy_loss + value_loss), metrics


if __name__ == "__main__":
    ppo_cssc.train(tyro.cli(Args, description=__doc__), auxiliary_loss=auxiliary_loss)
