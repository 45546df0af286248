"""Perturbation saliency (Greydanus et al., 2018) and the distillation paper's count of its pixels.

python -m analysis.saliency RUN --count 20 --stride 4
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn

from algos.rainbow_expert import _stop
from analysis.agents import _device_of
from analysis.states import _agent_and_states

_SIGMA, _BLUR_RADIUS, _MASK_RADIUS = 5, 2, 17


def _gaussian(offsets: Tensor, radius: int) -> Tensor:
    return torch.exp(-(offsets**2) / (2 * _SIGMA**2)) * (offsets.abs() <= radius)


def _blur(frame: Tensor) -> Tensor:
    """[C, H, W] -> [C, H, W], mirrored at the edges."""
    line = _gaussian(
        torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1, device=frame.device), _BLUR_RADIUS
    )
    kernel = torch.outer(line, line) / line.sum() ** 2
    return F.conv2d(F.pad(frame[:, None], [_BLUR_RADIUS] * 4, "reflect"), kernel[None, None])[:, 0]


@torch.no_grad()
def saliency_maps(
    network: nn.Module,
    states: np.ndarray | Tensor,
    stride: int = 1,
    frame_channels: int | None = None,
    batch_size: int = 128,
) -> Tensor:
    """How far softmax(network(state)) moves, in L1, when the newest frame blurs around each pixel.

    [N, C, H, W] -> [N, H, W]. The newest frame is the last `frame_channels` channels: by default
    all of 3 (colour), or else 1 (a stack). A stride measures fewer pixels and interpolates.
    """
    device, (channels, height, width) = _device_of(network), states.shape[1:]
    newest = slice(-(frame_channels or (3 if channels == 3 else 1)), None)
    # The mask is the product of a row profile and a column profile.
    down, across = (
        _gaussian(
            torch.arange(size) - torch.arange(size)[(min(stride, size) - 1) // 2 :: stride, None],
            _MASK_RADIUS,
        ).to(device)
        for size in (height, width)
    )
    maps = torch.zeros(len(states), 1, len(down), len(across), device=device)
    for state, scores in zip(torch.as_tensor(states), maps[:, 0], strict=True):
        state = state.to(device, torch.float32)
        change = _blur(state[newest]) - state[newest]
        # Blurring a flat patch changes it by rounding alone: such pixels score exactly 0.
        moved = (change.abs() > 1e-6 * state.abs().max()).any(0).float()
        before = network(state[None]).softmax(1)
        for centres in (down @ moved @ across.T).nonzero().split(batch_size):
            rows, columns = centres.T
            batch = state.repeat(len(centres), 1, 1, 1)
            batch[:, newest] += down[rows, None, :, None] * across[columns, None, None, :] * change
            scores[rows, columns] = (network(batch).softmax(1) - before).abs().sum(1)
    return F.interpolate(maps, (height, width), mode="bilinear")[:, 0].cpu()


def _rescale(maps: Tensor) -> Tensor:
    """Each map onto [0, 1]; a flat one becomes 0. [N, H, W] -> [N, H, W]."""
    shifted = maps - maps.amin((1, 2), keepdim=True)
    return (shifted / shifted.amax((1, 2), keepdim=True)).nan_to_num()


def salient_pixel_count(maps: Tensor, threshold: float = 1 / 20) -> Tensor:
    """Pixels above `threshold` once each map is scaled to [0, 1]. [N, H, W] -> [N]."""
    return (_rescale(maps) > threshold).sum((1, 2))


def _picture(states: np.ndarray) -> np.ndarray:
    """The newest frames as colour images. [N, C, H, W] -> [N, H, W, 3]."""
    return (states if states.shape[1] == 3 else states[:, [-1] * 3]).transpose(0, 2, 3, 1)


def overlay(states: np.ndarray, maps: Tensor) -> np.ndarray:
    """Dimmed grey frames, yellow where salient. [N, C, H, W], [N, H, W] -> bytes [N, H, W, 3]."""
    grey, weight = (
        0.7 * _picture(states).mean(3, keepdims=True),
        0.7 * _rescale(maps).numpy()[..., None],
    )
    return (grey * (1 - weight) + np.array([255, 220, 0]) * weight).astype(np.uint8)


def _main(
    run: Path,
    /,
    states: Path | None = None,
    task: str | None = None,
    count: int = 1_000,
    stride: int = 1,
    cuda: bool = True,
) -> None:
    """Print the mean number of salient pixels of a finished pixel run.

    Args:
        run: the run folder
        states: a states.npz, or a run folder with one; by default the run's own states
        task: which of a student's tasks, such as Pong-v5 or CoinrunEasy-v0:1
        count: states to average over
        stride: pixels between measured points
        cuda: use a GPU if there is one
    """
    if stride < 1:
        _stop(f"--stride must be above 0, not {stride}")
    agent, observations = _agent_and_states(run, states, task, count, cuda)
    counts = salient_pixel_count(saliency_maps(agent, observations, stride)).numpy()
    print(f"{counts.mean():.0f} salient pixels (sd {counts.std():.0f}) over {len(counts)} states")


if __name__ == "__main__":
    tyro.cli(_main)
