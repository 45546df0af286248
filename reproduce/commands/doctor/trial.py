"""One short training of one script, timed, with one update checked against the CPU in float32.

python -m reproduce.commands.doctor.trial SCRIPT FOLDER [cuda] [full_bfloat16] [compile]
"""

import copy
import fcntl
import importlib
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._pytree import tree_leaves, tree_map_only

from analysis.files import stop

CHECKED_UPDATE = 5  # A CUDA graph is not replayed on its first calls.
SECONDS = 2.0  # That are timed, at least.
# Relative errors of the loss and the gradient. A GPU convolves in TF32, so they are wide.
FLOAT32, BFLOAT16 = (0.01, 0.05), (0.03, 0.25)

GAME = {"env_id": "BigfishEasy-v0"}
EARLY = {"learning_starts": 256, "buffer_size": 20_000}
SMALL = {"num_envs": 32, "batch_size": 64, "train_frequency": 32}
# For each script: its settings, and what a CPU takes in place of the papers' network.
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "c51_pendulum_madelon": ({"eval_frequency": 0}, {}),
    "distill_pendulum_madelon": ({"eval_frequency": 0}, {}),
    "ppo_cssc_gym": ({}, {}),
    "distill_gym": ({}, {}),
    "rainbow_expert": (GAME | EARLY, SMALL | {"encoder": "small"}),
    "distill_amn": (EARLY, SMALL),
    "rainbow_cssc": (GAME | EARLY | {"eval_frequency": 0}, SMALL | {"encoder": "small"}),
    "ppo_cssc": (GAME | {"eval_frequency": 0}, {"encoder": "small", "num_steps": 32}),
}
# For each student: the script of its experts, which train for a few updates.
BRIEF = {"total_timesteps": 512, "final_episodes": 0}
EXPERTS: dict[str, tuple[str, dict[str, Any]]] = {
    "distill_pendulum_madelon": ("c51_pendulum_madelon", {"total_timesteps": 600}),
    "distill_gym": ("ppo_cssc_gym", BRIEF),
    "distill_amn": ("rainbow_expert", BRIEF | {"learning_starts": 448}),
}


def short_run(name: str, folder: Path, **changes: Any) -> tuple[ModuleType, Any]:
    """A script and its `Args`. A student's expert is trained first."""
    script, cuda = importlib.import_module(f"algos.{name}"), changes.get("cuda", False)
    settings, on_a_cpu = CASES[name]
    settings = settings | ({} if cuda else on_a_cpu) | {"cuda": cuda, "run_dir": folder / name}
    if name in EXPERTS:
        teacher, brief = EXPERTS[name]
        module, args = short_run(teacher, folder, cuda=cuda, **brief)
        settings["experts"] = (module.train(args),)
    return script, script.Args(**settings | changes)


def loss_and_gradient(losses: Callable, inputs: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
    modules = nn.ModuleList(each for each in tree_leaves(inputs) if isinstance(each, nn.Module))
    weights = [weight for weight in modules.parameters() if weight.requires_grad]
    loss, _ = losses(*inputs)
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    return loss.detach().cpu(), torch.cat([each.flatten().float().cpu() for each in gradients])


def check_update(fast: Callable, plain: Callable, inputs: tuple[Any, ...], bfloat16: bool) -> None:
    on_cpu = tree_map_only(
        Tensor, lambda x: x.cpu().float() if x.is_floating_point() else x.cpu(), inputs
    )
    on_cpu = tree_map_only(nn.Module, lambda module: copy.deepcopy(module).cpu().float(), on_cpu)
    loss, gradient = loss_and_gradient(fast, inputs)
    right_loss, right_gradient = loss_and_gradient(plain, on_cpu)
    errors = {
        "loss": (loss - right_loss).abs() / right_loss.abs().clamp(min=0.1),  # It can be near 0.
        "gradient": (gradient - right_gradient).norm() / right_gradient.norm(),
    }
    for (what, error), most in zip(errors.items(), BFLOAT16 if bfloat16 else FLOAT32, strict=True):
        if not error <= most:
            stop(f"its {what} is {error:.0%} off the CPU's in float32, where {most:.0%} is allowed")


def checking(maybe_compile: Callable) -> Callable:
    """Stands in for a pixel script's `maybe_compile`, through which its losses pass."""

    def wrap(plain: Callable, run: Any) -> Callable:
        fast, calls = maybe_compile(plain, run), count(1)

        def losses(*inputs: Any) -> Any:
            if next(calls) == CHECKED_UPDATE:
                check_update(fast, plain, inputs, run.args.full_bfloat16)
            return fast(*inputs)

        return losses if getattr(plain, "__name__", "").endswith("_losses") else fast

    return wrap


def steps_per_second(script: ModuleType, args: Any, lock: Path) -> float:
    """Train until it is warm, and then time it. Trials that share `lock` are timed in turn."""
    updates: list[None] = []
    readings: list[tuple[int, float]] = []  # Of the step and the clock.
    end_iteration = script.Run.end_iteration

    def read_clock(run: Any) -> None:
        end_iteration(run)
        if len(updates) > 2 * CHECKED_UPDATE:
            if not readings:
                fcntl.flock(turn, fcntl.LOCK_EX)
            readings.append((run.step, time.perf_counter()))
            if readings[-1][1] - readings[0][1] > SECONDS:
                raise StopIteration

    with (
        lock.open("w") as turn,
        register_optimizer_step_post_hook(lambda *_: updates.append(None)),
        patch.object(script.Run, "end_iteration", read_clock),
        suppress(StopIteration),
    ):
        script.train(args)
    (first, began), (last, ended) = readings[0], readings[-1]
    return (last - first) / (ended - began)


def trial(name: str, shared: Path, switches: list[str]) -> float:
    with TemporaryDirectory(dir=shared) as folder:
        script, args = short_run(name, Path(folder), **dict.fromkeys(switches, True))
        checked = checking(getattr(script, "maybe_compile", print))
        with patch.object(script, "maybe_compile", checked, create=True):
            return steps_per_second(script, args, shared / "lock")


if __name__ == "__main__":
    print(trial(sys.argv[1], Path(sys.argv[2]), sys.argv[3:]))
