"""Running anyone's `torch.nn.Module`, in whatever state it comes, and leaving it as it was."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from analysis.files import InputError


def first_weight(module: nn.Module) -> Tensor:
    return next((each for each in module.parameters() if each.is_floating_point()), torch.zeros(()))


def device_of(module: nn.Module) -> torch.device:
    return first_weight(module).device


def as_inputs(
    module: nn.Module, states: np.ndarray | Tensor, shape: Sequence[int] | None = None
) -> Tensor:
    """`states` on the module's device, in its weights' precision. `shape` is that of one."""
    if shape is not None and list(states.shape[1:]) != list(shape):
        wanted = ", ".join(map(str, shape))
        raise InputError(f"`states` of {list(states.shape)} do not fit a network for [N, {wanted}]")
    return torch.as_tensor(states).to(first_weight(module))


@contextmanager
def full_precision() -> Iterator[None]:
    """No TF32 or bfloat16 in float32 products: they keep too few bits for small differences."""
    backends: Any = torch.backends
    cudnn, on_gpu, on_cpu = backends.cudnn, backends.cuda.matmul, backends.mkldnn.matmul
    before = {each: each.fp32_precision for each in (cudnn.conv, cudnn.rnn, on_gpu, on_cpu)}
    products = "high" if before[on_gpu] == "tf32" else "highest"
    # PyTorch has old switches and new ones, and raises an error when they disagree.
    cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    for each in before:
        each.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = before[cudnn.conv] == "tf32"
        torch.set_float32_matmul_precision("medium" if before[on_cpu] == "bf16" else products)
        for each, precision in before.items():
            each.fp32_precision = precision


@contextmanager
def measuring(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, full precision and no gradients. Each layer gets its own mode back."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        no_autocast = torch.autocast(device_of(module).type, enabled=False)
        with torch.no_grad(), no_autocast, full_precision():
            yield
    finally:
        for layer, training in modes.items():  # Parents come first, and `train` sets children too.
            if layer.training != training:
                layer.train(training)
