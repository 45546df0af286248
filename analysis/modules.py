"""Running anyone's `torch.nn.Module`, in whatever state it comes, and leaving it as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

__all__: list[str] = []


def first_weight(module: nn.Module) -> Tensor:
    return next(module.parameters(), torch.zeros(()))


def device_of(module: nn.Module) -> torch.device:
    return first_weight(module).device


def as_inputs(module: nn.Module, states: np.ndarray | Tensor) -> Tensor:
    """`states` on the module's device, in its weights' precision."""
    return torch.as_tensor(states).detach().to(first_weight(module))


@contextmanager
def without_tf32() -> Iterator[None]:
    """A GPU otherwise keeps 10 bits of each factor, which is too few for small differences."""
    cudnn: Any = torch.backends.cudnn
    matmul: Any = torch.backends.cuda.matmul
    before = {each: each.fp32_precision for each in (cudnn.conv, cudnn.rnn, matmul)}
    # PyTorch has an old switch and a new one, and raises an error when they disagree.
    cudnn.allow_tf32 = matmul.allow_tf32 = False
    for each in before:
        each.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32, matmul.allow_tf32 = before[cudnn.conv] == "tf32", before[matmul] == "tf32"
        for each, precision in before.items():
            each.fp32_precision = precision


@contextmanager
def measuring(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, full precision and no gradients. Each layer gets its own mode back."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        with torch.no_grad(), torch.autocast(device_of(module).type, enabled=False), without_tf32():
            yield
    finally:
        for layer, training in modes.items():  # Parents come first, and `train` sets children too.
            if layer.training != training:
                layer.train(training)
        for layer, training in modes.items():
            layer.training = training
