"""An expert's values on states that differ from a known one only inside a window.

A convolution spreads such a difference a little and leaves the rest of its output as it was, and a
unit that is off before and after passes none of it on. So each layer works on the difference alone:
inside a window that grows with the depth, and for the units that changed.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from algos import distill_amn
from algos.rainbow_expert import ExpertNetwork
from analysis.runs.versions import is_unedited


def suits_windows(network: nn.Module) -> bool:
    """This file spells out the expert's layers, so it must not be given edited ones."""
    scripts = {ExpertNetwork: "rainbow_expert", distill_amn.ExpertNetwork: "distill_amn"}
    if type(network) not in scripts or not is_unedited(scripts[type(network)]):
        return False
    layers = {type(layer) for layer in network.modules() if not list(layer.children())}
    known = layers <= {nn.ZeroPad2d, nn.Conv2d, nn.ReLU, nn.Flatten, nn.Linear}
    return known and next(network.parameters()).dtype == torch.float32


class Changed(NamedTuple):
    """The units of a layer that changed, in the order of row, column and channel."""

    window: list[slice]  # Rows and columns.
    units: Tensor  # [units, 3]: row and column within the window, and channel.
    differences: Tensor  # [units, batch]
    counts: Tensor  # [rows, columns]: how many changed at each position.


class Layer:
    """A convolution and its ReLU, around the known input `z` of that ReLU. [N, channels, H, W]."""

    def __init__(self, convolution: nn.Conv2d, z: Tensor) -> None:
        self.outputs, self.inputs, self.kernel, _ = convolution.weight.shape
        self.stride, self.padding = convolution.stride[0], int(convolution.padding[0])
        self.size = z.shape[2:]
        # Adding d to z changes the ReLU's output by max(d + min(z, 0), −max(z, 0)).
        z = z.permute(3, 2, 1, 0)[..., None]
        self.shift, self.floor = z.clamp(max=0), -z.relu()
        # An input row meets every stride-th row of the kernel, in the reverse order of the outputs.
        taps = convolution.weight.permute(3, 1, 2, 0).flatten(0, 1)
        self.taps = [
            taps[:, phase :: self.stride].flip(1).flatten(1) for phase in range(self.stride)
        ]

    def reach(self, window: slice, axis: int) -> tuple[slice, int, int]:
        """The outputs that see the inputs `window`, and how far they see before and after it."""
        start = max(0, (window.start + self.padding - self.kernel) // self.stride + 1)
        stop = min(self.size[axis], (window.stop + self.padding - 1) // self.stride + 1)
        first = start * self.stride - self.padding
        end = first + (stop - 1 - start) * self.stride + self.kernel
        return slice(start, stop), window.start - first, end - window.stop

    def convolve(self, changed: Changed) -> tuple[Tensor, list[slice]]:
        """The difference that `changed` makes to z, [columns, rows, channels, batch], and where."""
        (rows, above, _), (columns, left, _) = map(self.reach, changed.window, (0, 1))
        height, width = changed.counts.shape
        size = columns.stop - columns.start, (rows.stop - rows.start) * self.outputs
        delta = changed.differences.new_zeros(*size, changed.differences.shape[1])
        offsets = [0, *changed.counts.flatten().cumsum(0).tolist()]
        across = changed.units[:, 1] * self.inputs + changed.units[:, 2]
        for y, j in itertools.product(range(height), range(len(delta))):
            x, (last_row, phase) = j * self.stride - left, divmod(y + above, self.stride)
            under = slice(
                offsets[y * width + max(0, x)], offsets[y * width + min(width, x + self.kernel)]
            )
            taps = self.taps[phase].index_select(0, across[under] - x * self.inputs)
            end = (last_row + 1) * self.outputs
            start = end - taps.shape[1]
            output = delta[j, max(0, start) : end]
            output.addmm_(taps.narrow(1, max(0, -start), len(output)).T, changed.differences[under])
        return delta.unflatten(1, (-1, self.outputs)), [rows, columns]

    def rectify(self, ids: Tensor, delta: Tensor, window: list[slice]) -> Changed:
        """From the difference in z, for the states `ids`, to that in the ReLU's output."""
        shift, floor = (
            part[window[1], window[0]][:, :, :, ids] for part in (self.shift, self.floor)
        )
        delta.unflatten(3, (len(ids), -1)).add_(shift).clamp_(min=floor)
        changed = ((floor < 0).any(3)[..., 0] | (delta.amax(3) > 0)).transpose(0, 1)
        units = changed.nonzero()
        flat = (units[:, 1] * delta.shape[1] + units[:, 0]) * self.outputs + units[:, 2]
        return Changed(window, units, delta.flatten(0, 2).index_select(0, flat), changed.sum(2))


class WindowedExpert:
    """`network` around `states` [N, C, H, W], to whose last channels a masked `change` is added."""

    def __init__(self, network: ExpertNetwork, states: Tensor, change: Tensor) -> None:
        self.network, self.layers = network, list[Layer]()
        seen = states.contiguous(memory_format=torch.channels_last) / 255
        for layer in network.convolutions:
            seen = layer(seen)
            if isinstance(layer, nn.Conv2d):
                self.layers.append(Layer(layer, seen))
        self.hidden = network.head[:2](seen)
        dense, _, output, self.bias = network.head.parameters()
        self.dense, self.output = dense.T.contiguous(), output.T.contiguous()
        # What each tap of the first kernel makes of the unmasked change: [w, h, outputs, N, taps].
        first, weight = self.layers[0], next(network.convolutions.parameters())
        padded = F.pad(change / 255, [first.padding, first.kernel] * 2)
        patches = padded.unfold(2, first.kernel, first.stride).unfold(3, first.kernel, first.stride)
        taps = torch.einsum("nkijyx,okyx->jionyx", patches, weight[:, -change.shape[1] :])
        self.taps = taps.flatten(4).contiguous()

    def _first_layer(
        self, ids: Tensor, profiles: Sequence[Tensor], window: Sequence[slice]
    ) -> Changed:
        """The first convolution is linear in the mask, so no masked frame is ever built."""
        layer = self.layers[0]
        (rows, *vertical), (columns, *horizontal) = map(layer.reach, window, (0, 1))
        down, across = (
            F.pad(profile.T[part].contiguous(), [0, 0, *padding])
            .unfold(0, layer.kernel, layer.stride)
            .mT
            for profile, part, padding in zip(profiles, window, (vertical, horizontal), strict=True)
        )
        masks = down[None, :, :, None, :, None] * across[:, None, None, :, None, :]
        taps = self.taps[columns, rows].index_select(3, ids)
        delta = taps.flatten(2, 3) @ masks.flatten(4).flatten(2, 3)
        return layer.rectify(ids, delta.view(*taps.shape[:3], -1), [rows, columns])

    def values(self, ids: Tensor, down: Tensor, across: Tensor, window: Sequence[slice]) -> Tensor:
        """Of states `ids` under each mask down[r] ⊗ across[c], which is 0 outside `window`.

        [n], [rows, H], [columns, W] -> [n, rows, columns, actions].
        """
        changed = self._first_layer(ids, (down, across), window)
        for layer in self.layers[1:]:
            changed = layer.rectify(ids, *layer.convolve(changed))
        (y, x, channel), (rows, columns) = changed.units.T, changed.window
        height, width = self.layers[-1].size
        features = (channel * height + y + rows.start) * width + x + columns.start
        hidden = self.hidden[ids].T.repeat_interleave(len(down) * len(across), 1)
        hidden.addmm_(self.dense.index_select(0, features).T, changed.differences)
        (on,) = (hidden.amax(1) > 0).nonzero(as_tuple=True)
        logits = self.bias.addmm(
            hidden.index_select(0, on).relu_().T, self.output.index_select(0, on)
        )
        probs = logits.unflatten(1, (-1, len(self.network.support))).softmax(-1)
        return (probs @ self.network.support).view(len(ids), len(down), len(across), -1)
