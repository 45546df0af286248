"""Rebuilds a run's network with `build_network` and the saved `Args`, and checks it by its probe.

Weights that load prove nothing: a change from ReLU to tanh keeps every name and shape.
"""

import dataclasses
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from torch import nn

from algos.c51_pendulum_madelon import probe_stack
from algos.ppo_cssc import probe_pixels
from algos.ppo_cssc_gym import probe_flat
from analysis.files import InputError, Weights, digest_of, read_file, script_refusals, warn
from analysis.networks.modules import measuring
from reproduce.migrations import networks as earlier

# For each kind of run, our scripts and the class of their network.
PIXELS = {
    "rainbow_expert": "ExpertNetwork",
    "distill_amn": "ExpertNetwork",
    "rainbow_cssc": "RainbowNetwork",
    "ppo_cssc": "PPONetwork",
}
PENDULUM = {"c51_pendulum_madelon": "StackedC51", "distill_pendulum_madelon": "StackedC51"}
GYM = {"ppo_cssc_gym": "MLPNetwork", "distill_gym": "MLPNetwork"}
Build = Callable[..., nn.Module]  # On the pendulum it takes a number of agents, and else nothing.


def kind_of(about: dict[str, Any]) -> dict[str, str]:
    """Told from what is saved with the weights, since a copy may have renamed its algorithm."""
    if "agents" in about:
        return PENDULUM
    return GYM if "inputs" in about["network"] else PIXELS


def run_script(script: Path) -> ModuleType:
    """Not `import`, whose cache misses an edit that keeps the file's size and second."""
    module = sys.modules["edited_script"] = ModuleType("edited_script")
    module.__file__, source = str(script), read_file(script, Path.read_bytes)
    sys.path.insert(0, str(script.parent))  # As `python mine.py` does.
    try:
        exec(compile(source, script, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"{script} fails to load: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(script.parent))
    return module


def base_script(module: ModuleType) -> ModuleType:
    """The script whose `Args` a method file subclasses. A whole script is its own."""
    first = module.Args.__mro__[-2]
    return module if first.__module__ == module.__name__ else sys.modules[first.__module__]


def builder(module: ModuleType, about: dict[str, Any]) -> Build:
    """Saved flags that this `Args` lacks are left out. The probe tells if they mattered."""
    names = {field.name for field in dataclasses.fields(module.Args)} - {"modules"}
    with script_refusals():
        args = module.Args(**{name: x for name, x in about["args"].items() if name in names})
    build = getattr(module, "build_network", None) or base_script(module).build_network
    return lambda *agents: build(args, *agents, *about["build_network"][len(agents) :])


def require_same_outputs(build: Build, weights: Weights) -> None:
    about, kind = weights.about, kind_of(weights.about)
    network = build(len(about["agents"])) if kind is PENDULUM else build()
    network.load_state_dict(weights.tensors)
    if "probe" not in about:
        return
    with measuring(network):
        if kind is PENDULUM:
            outputs = probe_stack(network)
        elif kind is GYM:
            outputs = probe_flat(network, about["network"]["inputs"])
        else:
            outputs = probe_pixels(network, about["network"]["shape"])
    if not np.allclose(outputs, about["probe"], rtol=1e-4, atol=1e-4):
        raise ValueError("the same weights give other outputs")


def checked_builder(run: Path, weights: Weights, script: Path | None) -> Build:
    """From the user's `script`, which is run, or else from ours."""
    about, ours = weights.about, kind_of(weights.about)
    if script is None and weights.algorithm not in ours:
        raise InputError(f"{run} comes from {weights.algorithm}.py: {earlier.ADVICE}")
    if "args" not in about:
        earlier.require_evidence(run, about, script)
    module = run_script(script) if script else importlib.import_module(f"algos.{weights.algorithm}")
    try:
        if "args" in about:
            build = builder(module, about)
        else:
            names = [ours[weights.algorithm]] if weights.algorithm in ours else [*ours.values()]
            build = earlier.builder(module, names, about)
        require_same_outputs(build, weights)
    except Exception as error:  # An edited network may fail in any way.
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        misfit = f"{run} has another network than {script or f'{weights.algorithm}.py'}"
        raise InputError(f"{misfit}: {earlier.ADVICE} ({cause})") from error
    return build


def network_builder(run: Path, weights: Weights, script: Path | None) -> Build:
    """One `script` may be named for several runs, of which our own script trained some."""
    if script is None:
        return checked_builder(run, weights, None)
    digest_of(script := Path(script).expanduser())  # A file that is missing is an error.
    try:
        return checked_builder(run, weights, script)
    except InputError as misfit:
        try:
            build = checked_builder(run, weights, None)
        except InputError:
            raise misfit from None
    warn(f"{run} has the network of {weights.algorithm}.py, so {script} is not used for it")
    return build
