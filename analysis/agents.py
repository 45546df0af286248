"""Finished runs as plain modules, which is all that the measurements ask of an agent."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from analysis.files import InputError, Weights, read_config, read_weights
from analysis.networks.modules import as_inputs, measuring
from analysis.networks.rebuild import GYM, PENDULUM, PIXELS, kind_of, network_builder
from analysis.policy import Agent, States, require_agent
from analysis.runs.play import MOST_COPIES, is_atari, is_gym


class TaskAgent(Agent):
    """One of our networks on one of its tasks. `shape` is that of a state."""

    def __init__(
        self, network: Any, task: dict[str, Any], shape: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.network, self.task, self.shape = network, task, shape

    def forward(self, states: States) -> Tensor:
        """Action values, or a policy's logits. [B, actions]."""
        return self.network(as_inputs(self, states, self.shape))[:, : self.task["actions"]]

    def features(self, states: States) -> Tensor:
        """The layer that the agent's paper studies. [B, D]."""
        return self.network.features(as_inputs(self, states, self.shape)).flatten(1)


class PixelAgent(TaskAgent):
    """States are [B, C, H, W], from 0 to 255, as EnvPool gives them."""

    def __init__(
        self, network: nn.Module, task: dict[str, Any], shape: Sequence[int] | None = None
    ) -> None:
        super().__init__(network, task, shape)
        # By name, since an edited copy has a class of its own.
        classes = [each.__name__ for each in type(network).__mro__]
        self.outputs = "logits" if "PPONetwork" in classes else "values"
        self.frame_channels = 1 if is_atari(task["env_id"]) else None


class GymAgent(TaskAgent):
    """States are flattened, [B, inputs]."""

    outputs = "logits"

    def observe(self, rows: np.ndarray, space: Any) -> np.ndarray:
        return rows


class PendulumAgent(Agent):
    """One member of a population. States are [B, 30]."""

    def __init__(self, network: Any, seed: int, levels: list[int]) -> None:
        super().__init__()
        self.network, self.seed, self.levels = network, seed, levels

    def forward(self, states: States) -> Tensor:
        """Action values. [B, 3]."""
        return self.network(as_inputs(self, states, [30])[None])[0]

    def features(self, states: States) -> Tensor:
        """The second hidden layer. [B, 32]."""
        return self.network.features(as_inputs(self, states, [30])[None])[0].T


def channels_last(network: nn.Module, device: torch.device) -> None:
    """Move `network`, into the layout that convolves fastest."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def require_kind(run: Path, kind: dict[str, str]) -> Weights:
    if kind_of((weights := read_weights(run)).about) is not kind:
        tasks = "pixel games" if kind is PIXELS else "Gymnasium" if kind is GYM else "the pendulum"
        raise InputError(f"this is for {tasks} only, and {weights.algorithm}.py trained {run}")
    return weights


def check_task(run: Path, task: str | None, names: Sequence[str]) -> None:
    if task is not None and task not in names:
        raise InputError(f"`task` must be one of {run}'s, {list(dict.fromkeys(names))}: {task!r}")


def read_task(run: Path, task: str | None, modules: Sequence[str] = ()) -> dict[str, Any]:
    """By default the run's first. Only the caller says which `modules` it may import."""
    if not (tasks := read_weights(run).about.get("tasks")):
        raise InputError(f"this is for pixel and Gymnasium runs, and {run} is of the pendulum")
    check_task(run, task, [each["name"] for each in tasks])
    own = next(each for each in tasks if task in (None, each["name"]))
    # A Gymnasium task that was trained in one copy may not allow a second.
    alone = is_gym(own) and read_config(Path(run).expanduser())["args"].get("num_envs") == 1
    return own | {"modules": list(modules), "copies": 1 if alone else MOST_COPIES}


def load_agent(
    run: Path, task: str | None, cuda: bool, script: Path | None, modules: Sequence[str]
) -> TaskAgent:
    """Of a run that has one network: any but the pendulum's populations."""
    own, weights = read_task(run, task, modules), read_weights(run)
    network, about = network_builder(Path(run).expanduser(), weights, script)(), weights.about
    network.load_state_dict(weights.tensors)
    network.requires_grad_(False)
    if kind_of(about) is GYM:
        return GymAgent(network, own, [about["network"]["inputs"]]).eval()
    channels_last(network, torch.device("cuda" if cuda and torch.cuda.is_available() else "cpu"))
    return PixelAgent(network, own, about["network"]["shape"]).eval()


def load_pixel_agent(
    run: Path, task: str | None = None, cuda: bool = True, script: Path | None = None
) -> PixelAgent:
    """A finished pixel run, noise off. `task` picks among a student's; by default its first.

    `script` is the edited copy that trained it, if one did. That file is run.
    """
    require_kind(run, PIXELS)
    return cast(PixelAgent, load_agent(run, task, cuda, script, ()))


def load_gym_agent(
    run: Path, task: str | None = None, script: Path | None = None, modules: Sequence[str] = ()
) -> GymAgent:
    """The same for a Gymnasium run, on the CPU. `modules` may be imported for its task."""
    require_kind(run, GYM)
    return cast(GymAgent, load_agent(run, task, False, script, modules))


def load_pendulum_agents(run: Path, script: Path | None = None) -> list[PendulumAgent]:
    """Every expert or student of a finished pendulum run."""
    weights = require_kind(run, PENDULUM)
    build, agents = network_builder(Path(run).expanduser(), weights, script), []
    for index, agent in enumerate(weights.about["agents"]):
        network = build(1)
        network.load_state_dict({name: x[index, None] for name, x in weights.tensors.items()})
        agents.append(PendulumAgent(network, **agent))
    return agents


def untrained_twin(agent: Agent, run: Path, script: Path | None = None) -> Agent:
    """A copy of one of the run's agents, with weights as its script draws them before training."""
    build = network_builder(Path(run).expanduser(), read_weights(run), script)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        fresh: Any = build(1) if isinstance(agent, PendulumAgent) else build()
    if isinstance(agent, PendulumAgent):
        fresh.initialise([np.random.default_rng(0)])
    twin = copy.deepcopy(agent)
    twin.get_submodule("network").load_state_dict(fresh.state_dict())
    return twin


def features_and_actions(agent: Agent, states: States) -> tuple[np.ndarray, np.ndarray]:
    """The agent's features [N, D] and its own greedy actions [N]."""
    require_agent(agent)
    features, actions = [], []
    with measuring(agent):
        for batch in torch.as_tensor(states).split(256):
            features.append(agent.features(batch).float().cpu())
            actions.append(agent(batch).argmax(1).cpu())
    return torch.cat(features).numpy(), torch.cat(actions).numpy()
