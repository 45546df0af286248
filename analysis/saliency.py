"""Perturbation saliency (Greydanus et al., 2018) and the distillation paper's count of its pixels.

python -m analysis.saliency RUN --count 20 --stride 4
"""

import itertools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from analysis.agents import PixelAgent, require_kind
from analysis.files import InputError
from analysis.networks.modules import device_of, measuring
from analysis.networks.rebuild import PIXELS
from analysis.networks.windows import WindowedExpert, suits_windows
from analysis.output import cli
from analysis.policy import Agent, States, are_probabilities, as_agent
from analysis.states import subjects

SIGMA, BLUR_RADIUS, MASK_RADIUS = 5, 2, 17  # In pixels, on Procgen's and Atari's frames.


def zoom_of(height: int, width: int) -> float:
    """What those are multiplied by: 1 from 64 to 84 pixels a side, and in proportion outside."""
    side = min(height, width)
    return side / min(max(side, 64), 84)


def gaussian(offsets: Tensor, radius: int, zoom: float = 1) -> Tensor:
    return torch.exp(-(offsets**2) / (2 * (SIGMA * zoom) ** 2)) * (offsets.abs() <= radius)


def blur(frames: Tensor) -> Tensor:
    """[N, C, H, W] -> [N, C, H, W], mirrored at the edges."""
    zoom = zoom_of(*frames.shape[2:])
    radius = math.ceil(BLUR_RADIUS * zoom)
    line = gaussian(torch.arange(-radius, radius + 1), radius, zoom).to(frames)
    padded = F.pad(frames, [radius] * 4, "reflect")
    for axis in (2, 3):
        padded = padded.unfold(axis, len(line), 1) @ (line / line.sum())
    return padded


class Perturbations(NamedTuple):
    """At centre (r, c), the last channels of a state gain down[r] ⊗ across[c] × change."""

    states: Tensor  # [N, C, H, W]
    change: Tensor  # [N, newest channels, H, W]
    down: Tensor  # [rows, H]
    across: Tensor  # [columns, W]
    wanted: Tensor  # [N, rows, columns]: the centres at which that changes anything.


def by_whole_passes(agent: Agent, blurs: Perturbations, batch_size: int) -> Tensor:
    """For any network: one forward pass for each wanted centre. [N, rows, columns]."""
    states, change, down, across, wanted = blurs
    scores = torch.zeros_like(wanted, dtype=torch.float32)
    before = agent.probabilities(states)
    for centres in wanted.nonzero().split(batch_size) if wanted.any() else ():
        ids, rows, columns = centres.T
        batch, masks = states[ids], down[rows, None, :, None] * across[columns, None, None, :]
        batch[:, -change.shape[1] :] += masks * change[ids]
        scores[ids, rows, columns] = (agent.probabilities(batch) - before[ids]).abs().sum(1)
    return scores


def cut_into_tiles(profiles: Tensor, side: int) -> list[tuple[slice, slice]]:
    """Runs of neighbouring centres, each with the pixels that their masks cover."""
    tiles = []
    for start in range(0, len(profiles), side):
        covered = profiles[start : start + side].any(0).nonzero()
        tiles.append((slice(start, start + side), slice(int(covered[0]), int(covered[-1]) + 1)))
    return tiles


def by_windows(
    network: Any, actions: int, blurs: Perturbations, side: int, batch_size: int
) -> Tensor:
    """The same scores, recomputing only what each tile of side × side centres can change."""
    states, change, down, across, wanted = blurs
    scores = torch.zeros_like(wanted, dtype=torch.float32)
    expert = WindowedExpert(network, states, change)
    before = network(states)[:, None, None, :actions]
    for (rows, high), (columns, wide) in itertools.product(
        cut_into_tiles(down, side), cut_into_tiles(across, side)
    ):
        tile = scores[:, rows, columns]
        (touched,) = wanted[:, rows, columns].flatten(1).any(1).nonzero(as_tuple=True)
        for ids in touched.split(max(1, batch_size // tile[0].numel())) if len(touched) else ():
            after = expert.values(ids, down[rows], across[columns], (high, wide))[..., :actions]
            tile[ids] = (after.softmax(3) - before[ids].softmax(3)).abs().sum(3)
    return scores * wanted


def require_channels_first(states: States) -> None:
    shape = list(states.shape)
    if len(shape) != 4:
        raise InputError(f"`states` must be [N, channels, height, width], not {shape}")
    _, channels, height, width = shape
    if height != width and (width <= 4 < channels or channels == height):
        raise InputError(
            f"`states` of {shape} seem to have their channels last: pass them, and a network that "
            "takes them, as [N, channels, height, width]"
        )


def score_centres(agent: Agent, blurs: Perturbations, stride: int, batch_size: int) -> Tensor:
    """By the faster way that suits the network. [N, rows, columns]."""
    side = max(1, 8 // stride)  # An expert's last units are 8 pixels apart.
    # Windows take many small products, which pay on a CPU once a tile has enough centres.
    pays = blurs.states.is_cpu and len(blurs.states) * side**2 >= 32
    if pays and isinstance(agent, PixelAgent) and suits_windows(agent.network):
        return by_windows(agent.network, agent.task["actions"], blurs, side, 4 * batch_size)
    return by_whole_passes(agent, blurs, batch_size)


def saliency_maps(
    network: nn.Module,
    states: States,
    stride: int = 1,
    frame_channels: int | None = None,
    batch_size: int | None = None,
) -> Tensor:
    """How far softmax(network(state)) moves, in L1, when the picture blurs around each pixel.

    [N, C, H, W] -> [N, H, W]. Every channel is blurred, or in a stack of frames the last
    `frame_channels`. A stride measures fewer pixels and interpolates. `batch_size` is 128 on a CPU
    and 1,024 on a GPU, unless given. Outputs that are probabilities already get no softmax.
    """
    require_channels_first(states)
    agent = network if isinstance(network, Agent) else as_agent(network, "values")
    device, (channels, height, width) = device_of(agent), states.shape[1:]
    batch_size = batch_size or (128 if device.type == "cpu" else 1_024)
    newest, zoom = frame_channels or agent.frame_channels or channels, zoom_of(height, width)
    if not 0 < newest <= channels:
        raise InputError(f"`frame_channels` must be from 1 to {channels}, not {newest}")
    # The mask is the product of a row profile and a column profile.
    profiles = []
    for size in (height, width):
        centres = torch.arange((min(stride, size) - 1) // 2, size, stride)
        offsets = torch.arange(size) - centres[:, None]
        profiles.append(gaussian(offsets, math.ceil(MASK_RADIUS * zoom), zoom).to(device))
    down, across = profiles
    maps = torch.zeros(len(states), len(down), len(across))
    with measuring(agent):
        # Values and logits have the same saliency, so a plain module need not say which it gives.
        if agent is not network and are_probabilities(agent(states[:32])):
            agent.outputs = "probabilities"
        for first in range(0, len(states), 32):
            batch = torch.as_tensor(states[first : first + 32]).to(device, torch.float32)
            change = blur(batch[:, -newest:]) - batch[:, -newest:]
            # Blurring a flat patch changes it by rounding alone: such pixels score exactly 0.
            moved = (change.abs() > 1e-6 * batch.abs().amax((1, 2, 3), keepdim=True)).any(1)
            blurs = Perturbations(batch, change, down, across, down @ moved.float() @ across.T > 0)
            maps[first : first + 32] = score_centres(agent, blurs, stride, batch_size)
    return F.interpolate(maps[:, None], (height, width), mode="bilinear")[:, 0]


def rescale(maps: Tensor) -> Tensor:
    """Each map onto [0, 1]; a flat one becomes 0. [N, H, W] -> [N, H, W]."""
    shifted = maps - maps.amin((1, 2), keepdim=True)
    return (shifted / shifted.amax((1, 2), keepdim=True)).nan_to_num()


def salient_pixel_count(maps: Tensor, threshold: float = 1 / 20) -> Tensor:
    """Pixels above `threshold` once each map is scaled to [0, 1]. [N, H, W] -> [N]."""
    return (rescale(maps) > threshold).sum((1, 2))


def scaled_sum(maps: Tensor) -> Tensor:
    """The sum of each map once it is scaled to [0, 1]. [N, H, W] -> [N]."""
    return rescale(maps).sum((1, 2))


def as_pictures(states: np.ndarray) -> np.ndarray:
    """The newest frames as colour images. [N, C, H, W] -> [N, H, W, 3]."""
    return (states if states.shape[1] == 3 else states[:, [-1] * 3]).transpose(0, 2, 3, 1)


def overlay(states: np.ndarray, maps: Tensor) -> np.ndarray:
    """Dimmed grey frames, yellow where salient. [N, C, H, W], [N, H, W] -> bytes [N, H, W, 3]."""
    grey = 0.7 * as_pictures(states).mean(3, keepdims=True)
    weight = 0.7 * rescale(maps).numpy()[..., None]
    return (grey * (1 - weight) + np.array([255, 220, 0]) * weight).astype(np.uint8)


def main(
    run: Path,
    /,
    states: cli.StatesFile = None,
    task: cli.Task = None,
    count: cli.Count = 64,
    stride: int = 1,
    cuda: cli.Cuda = True,
    script: cli.Script = None,
) -> None:
    """Print the mean number of salient pixels of a finished pixel run.

    Args:
        run: the run folder
        stride: pixels between measured points
    """
    cli.check_limits(stride=stride)
    require_kind(run, PIXELS)
    agent, _, observations = next(subjects(run, states, task, count, cuda, script, ()))
    counts = salient_pixel_count(saliency_maps(agent, observations, stride)).numpy()
    print(f"{counts.mean():.0f} salient pixels (sd {counts.std():.0f}) over {len(counts)} states")


if __name__ == "__main__":
    cli.run_command(main)
