"""DrAC: PPO whose policy and value learn to ignore a random change to the frame.

From "Automatic Data Augmentation for Generalization in Reinforcement Learning" (Raileanu et al.,
2021). PPO itself sees only the real frames. The weight and the first three augmentations have the
settings of the authors' code; the overlay is ours.

python algos/methods/drac.py --env-id starpilot --norm-reward --augmentation crop
"""

import math
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
import tyro
from pydantic.dataclasses import dataclass
from torch import Tensor

from algos import ppo_cssc


@dataclass
class Args(ppo_cssc.Args):
    drac_coef: ppo_cssc.NonNegativeFloat = 0.1  # weight of the loss; 0 gives plain PPO
    augmentation: Literal["crop", "color-jitter", "random-conv", "overlay"] = "crop"  # the change
    cssc_coef: tyro.conf.Suppress[float] = 0.0  # This method has no use for CSSC's flags.
    cssc_ngram: tyro.conf.Suppress[int] = 1
    exp_name: str = "drac"  # goes into the default run folder's name


def auxiliary_loss(
    network: ppo_cssc.PPONetwork, features: Tensor, batch: ppo_cssc.Minibatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """How far the augmentation moves the policy and the value. The real frame's are the targets.

    The authors' code estimates the divergence's gradient from one sampled action. Ours is exact.
    """
    with torch.no_grad():
        real_log_probs = network.actor(features).float().log_softmax(1)
        real_values = network.critic(features).float().squeeze(1)
    augmented = AUGMENTATIONS[args.augmentation](batch.observations)
    log_probs, values = network.log_probs_and_values(augmented)
    policy_loss = F.kl_div(log_probs, real_log_probs, reduction="batchmean", log_target=True)
    value_loss = 0.5 * (values - real_values).square().mean()
    metrics = {"drac_policy_loss": policy_loss, "drac_value_loss": value_loss}
    return args.drac_coef * (policy_loss + value_loss), metrics


# Each augmentation changes every frame in its own way. Pixels from 0 to 255, [B, 3, H, W].


def random_crop(observations: Tensor, padding: int = 12) -> Tensor:
    """Shift each frame by up to `padding` pixels each way, and repeat its edge into the gap."""
    count, _, height, width = observations.shape
    device = observations.device
    down, across = torch.randint(-padding, padding + 1, (2, count, 1, 1), device=device)
    rows = (torch.arange(height, device=device)[:, None] + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) + across).clamp(0, width - 1)
    frames = torch.arange(count, device=device)[:, None, None]
    return observations.permute(0, 2, 3, 1)[frames, rows, columns].permute(0, 3, 1, 2)


def color_jitter(observations: Tensor) -> Tensor:
    """Scale contrast, saturation and brightness by 0.6 to 1.4, and turn the hue by up to 127.5°."""
    draws = torch.rand(5, len(observations), 1, 1, 1, device=observations.device)
    contrast, saturation, brightness = 0.6 + 0.8 * draws[:3]
    turn, contrast_first = (draws[3] - 0.5) * 255 / 360, draws[4] < 0.5
    frames = with_contrast(observations / 255, torch.where(contrast_first, contrast, 1))
    h, s, v = rgb_to_hsv(frames)
    frames = hsv_to_rgb(h + turn, (s * saturation).clamp(max=1), (v * brightness).clamp(max=1))
    return 255 * with_contrast(frames, torch.where(contrast_first, 1, contrast))


def random_conv(observations: Tensor) -> Tensor:
    """Pass each frame through a 3 × 3 convolution of its own, with Xavier's normal weights."""
    count, channels, height, width = observations.shape
    weights = torch.randn(count * channels, channels, 3, 3, device=observations.device)
    side_by_side = observations.float().reshape(1, count * channels, height, width)
    mixed = F.conv2d(side_by_side, weights / math.sqrt(9 * channels), padding=1, groups=count)
    return mixed.reshape(observations.shape)


def random_overlay(observations: Tensor, most: float = 0.5) -> Tensor:
    """Blend a smooth random picture into each frame, by a share of up to `most`. [B, C, H, W]."""
    count, channels, height, width = observations.shape
    coarse = 255 * torch.rand(count, channels, 4, 4, device=observations.device)
    coarse = coarse.contiguous(memory_format=torch.channels_last)  # As the frames are.
    pictures = F.interpolate(coarse, (height, width), mode="bilinear")
    shares = most * torch.rand(count, 1, 1, 1, device=observations.device)
    return observations.float().lerp(pictures, shares)


AUGMENTATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "crop": random_crop,
    "color-jitter": color_jitter,
    "random-conv": random_conv,
    "overlay": random_overlay,
}


# Colours, from 0 to 1.


def with_contrast(frames: Tensor, factors: Tensor) -> Tensor:
    """Stretch each channel about its mean."""
    return frames.mean((2, 3), keepdim=True).lerp(frames, factors).clamp(0, 1)


def rgb_to_hsv(frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Hue in whole turns, saturation and value. [B, 3, H, W] -> each [B, 1, H, W]."""
    red, green, blue = frames.split(1, dim=1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    sixths = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, sixths) / chroma.clamp(min=1e-8)
    return sixths / 6, chroma / value.clamp(min=1e-8), value


def hsv_to_rgb(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    sixths = torch.cat([6 * hue + offset for offset in (5, 3, 1)], 1) % 6
    return value * (1 - saturation * sixths.minimum(4 - sixths).clamp(0, 1))


if __name__ == "__main__":
    ppo_cssc.train(tyro.cli(Args, description=__doc__), auxiliary_loss=auxiliary_loss)
