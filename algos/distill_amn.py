# /// script
# requires-python = ">=3.11"
# dependencies = ["envpool==1.2.5", "numpy>=2", "pydantic>=2", "safetensors", "tensorboard",
#                 "torch>=2.11", "tqdm", "tyro>=1.0.17"]
# ///
"""Actor-Mimic: distil pixel experts, of Procgen levels or of Atari games, into one student.

Algorithm 1 (line 18) of Guillet et al., "Neural Distillation as a State Representation Bottleneck
in Reinforcement Learning" (2022), after Parisotto et al. (2016). The student plays each expert's
task, and learns that expert's atom distributions and features on states from that task's buffer.

    python rainbow_expert.py --env-id coinrun --level 1 --run-dir level1
    python rainbow_expert.py --env-id coinrun --level 2 --run-dir level2
    python distill_amn.py --experts level1 level2
"""

import copy
import csv
import fcntl
import hashlib
import itertools
import json
import math
import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    BinaryIO,
    ClassVar,
    Literal,
    NamedTuple,
    Optional,
    Self,
    TypeAlias,
    TypeVar,
)
from unittest.mock import patch

import numpy as np
import safetensors.torch
import torch
import tyro
from numpy.random import Generator
from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass
from torch import Tensor, nn
from torch.optim import Adam
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

VERSION = 1  # Goes up whenever the same flags learn differently.

PositiveInt = Annotated[int, Field(gt=0, le=2**31 - 1)]
NonNegativeInt = Annotated[int, Field(ge=0, le=2**31 - 1)]
PositiveFloat = Annotated[float, Field(gt=0, le=2**31 - 1)]
NonNegativeFloat = Annotated[float, Field(ge=0, le=2**31 - 1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
T = TypeVar("T")
if TYPE_CHECKING:
    ByGame: TypeAlias = T | Any
else:
    ByGame = Optional  # Such a flag is None only until the game is known.


@dataclass(config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Args:
    algorithm: ClassVar[str] = "distill_amn"

    # The tasks
    experts: tuple[Path, ...]  # run folders of rainbow_expert.py, one for each task
    seed: NonNegativeInt = 1  # seed of the whole run
    total_timesteps: ByGame[PositiveInt] = None
    """agent steps on each task (Procgen 200,000, Atari 750,000)"""
    num_envs: Annotated[int, Field(gt=0, le=4_096)] = 1  # side by side, on the task in play
    task_order: Literal["fewest-steps", "in-turn", "each-step"] | None = None
    """who plays next: after an episode, the task with the fewest steps or the next in turn; or the
    next after every step (fewest-steps with one environment, each-step with more)"""
    final_episodes: Annotated[int, Field(ge=0, le=10**6)] = 10  # on each task, after training

    # Learning
    feature_coef: NonNegativeFloat = 0.01  # weight of the squared error to the expert's features
    adapter: bool = True  # a 1×1 convolution per task on the features; the released code has none
    learning_rate: PositiveFloat = 6.25e-5  # Adam's step size
    buffer_size: PositiveInt = 1_000_000  # frames in all the replays, split evenly between tasks
    store_targets: bool = False  # keep the expert's outputs beside each frame, to save time
    batch_size: Annotated[int, Field(gt=0, le=16_384)] = 32  # states in an update
    learning_starts: ByGame[NonNegativeInt] = None
    """agent steps on every task before the first update (Procgen 2,000, Atari 10,000)"""
    train_frequency: PositiveInt = 4  # agent steps between updates

    # Exploration
    start_e: ByGame[Fraction] = None
    """probability of a random action until learning starts (Procgen --end-e, Atari 1)"""
    end_e: Fraction = 0.01  # probability of a random action in the end; 0.001 in evaluation
    exploration_steps: PositiveInt = 25_000  # agent steps on a task over which it falls

    # The device and the run folder
    cuda: bool = True  # use a GPU if there is one
    full_bfloat16: bool = False  # run the network in bfloat16, and the losses and Adam in float32
    compile: bool = False  # use torch.compile, which takes a minute or more to start
    run_dir: Path | None = None  # by default under runs/, named after the settings and the code
    exp_name: str = algorithm  # goes into the default run folder's name
    checkpoint_seconds: NonNegativeFloat = 900  # seconds between checkpoints
    keep_checkpoint: bool = False  # keep the last checkpoint, so that --resume-from can go on
    resume_from: Path | None = None  # start from this run's checkpoint, as a new run
    track: bool = False  # mirror the logs to Weights & Biases
    wandb_project_name: str = "action-clusters"  # the Weights & Biases project
    wandb_entity: str | None = None  # the Weights & Biases team

    def __post_init__(self) -> None:
        if not self.experts:
            sys.exit("error: --experts needs at least one run folder")
        self.experts = tuple(folder.expanduser() for folder in self.experts)
        # With several environments an episode lasts for so many updates that other tasks fade.
        self.task_order = self.task_order or ("each-step" if self.num_envs > 1 else "fewest-steps")

    def for_game(self, env_id: str) -> Self:
        """A copy with the defaults that only the experts' games can decide."""
        args = copy.copy(self)
        fill_defaults(
            args,
            env_id,
            column=int(is_atari(env_id)),  # Procgen, Atari.
            total_timesteps=(200_000, 750_000),
            learning_starts=(2_000, 10_000),
            start_e=(args.end_e, 1.0),
        )
        require_an_update(args.total_timesteps, args)
        return args


# Network ------------------------------------------------------------------------------------------
class Encoder(nn.Sequential):
    """The layers that see pixels."""

    chunk_size = 128  # A CPU takes this many at a time, so that their activations fit its cache.

    def encode(self, observations: Tensor) -> Tensor:
        """Pixels from 0 to 255, [B, C, H, W] -> features, in the precision of the weights."""
        observations = observations.contiguous(memory_format=torch.channels_last)
        dtype = next(self.parameters()).dtype
        chunked = observations.is_cpu and not torch.compiler.is_compiling()
        if chunked and len(observations) > self.chunk_size:
            chunks = observations.split(self.chunk_size)
            return torch.cat([self(chunk.to(dtype, copy=True).div_(255)) for chunk in chunks])
        return self(observations.to(dtype, copy=True).div_(255))


class ExpertNetwork(nn.Module):
    """Dopamine's Rainbow network: a Nature CNN with "same" padding, and atoms for each action."""

    support: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        actions: int,
        encoder: str = "nature",
        atoms: Sequence[Any] = (-10, 10, 51),  # --v-min, --v-max and --n-atoms.
    ) -> None:
        super().__init__()
        self.register_buffer("support", torch.linspace(*atoms), persistent=False)
        widths, hidden = ((32, 64, 64), 512) if encoder == "nature" else ((16, 32, 32), 256)
        channels, size, _ = shape
        self.convolutions = Encoder()
        for width, kernel, stride in zip(widths, (8, 4, 3), (4, 2, 1), strict=True):
            padding = (math.ceil(size / stride) - 1) * stride + kernel - size
            if padding % 2:  # TensorFlow puts the odd row and column last.
                self.convolutions.append(nn.ZeroPad2d((0, 1, 0, 1)))
            self.convolutions.append(nn.Conv2d(channels, width, kernel, stride, padding // 2))
            self.convolutions.append(nn.ReLU(inplace=True))
            channels, size = width, math.ceil(size / stride)
        self.channels = channels
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(channels * size**2, hidden),
            nn.ReLU(),
            nn.Linear(hidden, actions * len(self.support)),
        )
        for layer in self.modules():  # Dopamine's variance scaling.
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                limit = math.sqrt(math.sqrt(3) / layer.weight[0].numel())
                nn.init.uniform_(layer.weight, -limit, limit)
                nn.init.zeros_(layer.bias)

    def features(self, observations: Tensor) -> Tensor:
        """The last convolution's output. [B, C, H, W] -> [B, channels, h, w]."""
        return self.convolutions.encode(observations)

    def log_probs(self, features: Tensor) -> Tensor:
        """[B, channels, h, w] -> [B, actions, atoms]."""
        logits = self.head(features).float()
        return logits.unflatten(1, (-1, len(self.support))).log_softmax(-1)

    def forward(self, observations: Tensor) -> Tensor:
        """Action values. [B, C, H, W] -> [B, actions]."""
        return self.log_probs(self.features(observations)).exp() @ self.support


def build_network(args: Args, layout: dict[str, Any]) -> ExpertNetwork:
    """The student. `layout` is its experts' shape, encoder and atoms, and their most actions."""
    return ExpertNetwork(**layout)


# Losses -------------------------------------------------------------------------------------------
class ExpertBatch(NamedTuple):
    observations: Tensor  # Bytes, [B, C, H, W].
    weights: Tensor  # They undo the bias of prioritised sampling.
    expert_probs: Tensor  # Its atom distributions, [B, its actions, atoms].
    expert_features: Tensor  # Its last convolution's output.


def auxiliary_loss(
    network: ExpertNetwork, features: Tensor, batch: ExpertBatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """A term to add to the student's loss, and metrics to log. The paper has none.

    `features` [B, D] is the student's last convolution's output, flattened. The expert's actions
    are `(batch.expert_probs @ network.support).argmax(1)`.
    """
    return torch.zeros((), device=features.device), {}


@torch.no_grad()
def expert_targets(expert: ExpertNetwork, observations: Tensor) -> tuple[Tensor, Tensor]:
    features = expert.features(observations)
    return expert.log_probs(features).exp(), features


def actor_mimic_losses(
    student: ExpertNetwork,
    adapter: nn.Module,
    batch: ExpertBatch,
    args: Args,
    auxiliary_loss: Callable = auxiliary_loss,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss to minimise, and metrics to log.

    `distillation_loss` [B] is the cross-entropy to the expert's atoms, summed over its actions,
    plus the squared error to its features.
    """
    features = student.features(batch.observations)
    log_probs = student.log_probs(features)[:, : batch.expert_probs.shape[1]]
    cross_entropy = -(batch.expert_probs * log_probs).sum((1, 2))
    feature_errors = adapter(features).float() - batch.expert_features.float()
    losses = cross_entropy + args.feature_coef * feature_errors.square().sum((1, 2, 3))
    auxiliary, metrics = auxiliary_loss(student, features.flatten(1), batch, args)
    return (batch.weights * losses).mean() + auxiliary, metrics | {"distillation_loss": losses}


# Training -----------------------------------------------------------------------------------------
def train(
    args: Args, auxiliary_loss: Callable = auxiliary_loss, build_network: Callable = build_network
) -> Path:
    """Algorithm 1: train, or resume, one student. Returns its run folder."""
    experts, tasks, layout, checksums = load_experts(args.experts)
    args = args.for_game(tasks[0]["env_id"])
    steps_each = math.ceil(args.total_timesteps / args.num_envs) * args.num_envs
    with Run(args, steps_each * len(tasks), experts=checksums) as run:
        if run.finished:
            return run.dir
        flush_to_zero(run)
        if layout["encoder"] == "small":
            use_one_thread(run)
        # EnvPool can't save its state, so a resumed run starts new episodes, from new seeds.
        envs = [PixelEnvs(x, args.num_envs, [args.seed, run.step, i]) for i, x in enumerate(tasks)]
        rng = np.random.default_rng([args.seed, 1, 1])
        torch.manual_seed(args.seed)
        student = build_network(args, layout)
        width = student.channels
        adapters = [nn.Conv2d(width, width, 1) if args.adapter else nn.Identity() for _ in tasks]
        master = to_device(nn.ModuleList([student, *adapters]), run.device)
        optimizer = Adam(master.parameters(), args.learning_rate, eps=1.5e-4, fused=True)
        student, *adapters = maybe_bfloat16(master, optimizer, run)
        replays = [TaskReplay(*pair, run) for pair in zip(experts, envs, strict=True)]
        require_memory(sum(x.bytes_when_full for x in replays), "the replay", "--buffer-size")
        named_replays = {f"replay{i}": replay for i, replay in enumerate(replays)}
        run.start(trained=master, optimizer=optimizer, rng=rng, **named_replays)
        for replay, task_envs in zip(replays, envs, strict=True):
            replay.start_episodes(np.arange(args.num_envs), task_envs.observations)
        act = partial(epsilon_greedy, maybe_compile(student, run), run.device)
        loss_fn = maybe_compile(actor_mimic_losses, run)

        steps = run.extra_state.setdefault("steps", [0] * len(tasks))  # On each task.
        while run.step < run.total_steps:
            i = run.extra_state.get("task", 0)
            replay, warm = replays[i], min(steps) >= args.learning_starts
            epsilon = epsilon_at(steps[i], args)
            actions = act(envs[i].num_actions, epsilon, envs[i].observations, rng)
            step = envs[i].step(actions)
            replay.store_targets(replay.heads)  # Of the states that were just acted on.
            replay.add(actions, step, envs[i].observations)
            steps[i] += args.num_envs
            run.step += args.num_envs
            log_episodes(run, tasks[i]["name"], "train", step.episodes)

            # Where tasks rotate, one common count could give every update to the same task.
            count = steps[i] if args.task_order == "each-step" else run.step
            for _ in range(times_due(count, args.num_envs, args.train_frequency) if warm else 0):
                slots, batch = replay.sample_states(args.batch_size, rng)
                optimizer.zero_grad()
                loss, metrics = loss_fn(student, adapters[i], batch, args, auxiliary_loss)
                loss.backward()
                require_finite(loss)
                optimizer.step()
                replay.set_priorities(slots, metrics["distillation_loss"], alpha=0.5, eps=1e-10)
                if times_due(count, args.num_envs, 100 * args.train_frequency):
                    run.log("losses", loss=loss, **metrics)
            run.extra_state["task"] = next_task(args, steps, i, bool(step.episodes))
            run.end_iteration()

        scores = {}
        for task in tasks:
            policy = partial(epsilon_greedy, student, run.device, task["actions"], 0.001)
            scores[task["name"]] = evaluate(policy, task, "eval", args.final_episodes, run)
        probe = probe_pixels(master[0], layout["shape"])  # The student, without its adapters.
        about = {"network": layout, "build_network": [layout], "tasks": tasks, "probe": probe}
        run.finish(master[0], about, scores)
    return run.dir


def next_task(args: Args, steps: list[int], current: int, episode_ended: bool) -> int:
    """Who plays next: tasks whose buffer isn't warm, or else those with steps left."""
    limits = args.learning_starts, args.total_timesteps
    at_limit = any(0 <= steps[current] - limit < args.num_envs for limit in limits)
    if not (episode_ended or at_limit or args.task_order == "each-step"):
        return current
    limit = min(limits) if min(steps) < min(limits) else args.total_timesteps
    order = [(current + 1 + offset) % len(steps) for offset in range(len(steps))]
    waiting = [task for task in order if steps[task] < limit] or [current]
    return waiting[0] if args.task_order == "in-turn" else min(waiting, key=steps.__getitem__)


@torch.no_grad()
def epsilon_greedy(
    q_network: Callable,
    device: torch.device,
    num_actions: int,
    epsilon: float,
    observations: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Choose among the network's first `num_actions` actions. [B, C, H, W] -> [B]."""
    random_actions = rng.integers(num_actions, size=len(observations))
    greedy = rng.random(len(observations)) >= epsilon
    if not greedy.any():
        return random_actions
    q_values = q_network(torch.from_numpy(observations).to(device))[:, :num_actions]
    return np.where(greedy, q_values.argmax(1).cpu().numpy(), random_actions)


def epsilon_at(step: int, args: Args) -> float:
    """Dopamine's schedule: flat until learning starts, then a straight line down to --end-e."""
    progress = min(1, max(0, step - args.learning_starts) / args.exploration_steps)
    return float(args.start_e + progress * (args.end_e - args.start_e))


def times_due(step: int, num_envs: int, period: int) -> int:
    """How many multiples of `period` the last step of all the environments passed."""
    return step // period - (step - num_envs) // period


def evaluate(
    policy: Callable, task: dict[str, Any], split: str, num_episodes: int, run: "Run"
) -> float | None:
    """Log and return the mean score of `policy(observations, rng)`, on new environments."""
    if num_episodes == 0:
        return None
    # Each environment plays an equal share: taking the first to end would favour short episodes.
    num_envs = max(n for n in range(1, 65) if num_episodes % n == 0)
    remaining = np.full(num_envs, num_episodes // num_envs)
    seed = [run.args.seed, run.step, *split.encode()]
    envs, rng = PixelEnvs(task, num_envs, seed), np.random.default_rng(seed)
    episodes = []
    while remaining.any():
        ids = np.flatnonzero(remaining)
        step = envs.step(policy(envs.observations[ids], rng), ids)
        remaining[ids] -= step.dones
        episodes += step.episodes
    log_episodes(run, task["name"], split, episodes)
    return float(np.mean([score for score, _ in episodes]))


# Replay -------------------------------------------------------------------------------------------
class SumTree:
    """Draws slots in proportion to their priority. A node has 32 children, so the tree is flat."""

    def __init__(self, capacity: int) -> None:
        self.levels = [np.zeros((math.ceil(capacity / 32), 32))]
        while len(self.levels[-1]) > 1:
            self.levels.append(np.zeros((math.ceil(len(self.levels[-1]) / 32), 32)))
        self.priorities = self.levels[0].reshape(-1)

    def set(self, slots: np.ndarray, priorities: np.ndarray | float) -> None:
        self.priorities[slots] = priorities
        for below, above in itertools.pairwise(self.levels):
            slots = slots // 32
            above.reshape(-1)[slots] = below[slots].sum(1)  # Summed afresh: no error builds up.

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The slots where the running sum passes these shares of the total; never an empty one."""
        targets = shares * self.levels[-1].sum()
        nodes = np.zeros(len(shares), np.int64)
        for level in reversed(self.levels):
            sums = level[nodes].cumsum(1)
            targets = np.minimum(targets, np.nextafter(sums[:, -1], 0))
            passed = sums <= targets[:, None]
            targets = targets - (sums * passed).max(1)
            nodes = nodes * 32 + passed.sum(1)
        return nodes


class Replay:
    """Prioritised replay that holds each frame once, as bytes.

    Environment e owns slots e, e + num_envs, e + 2 × num_envs … A slot holds the newest frame of a
    state and, once `played`, what was done there. The slot after it holds the next state. So the
    last frame before a time-out and the state about to be acted on are slots that aren't played.
    """

    COLUMNS = ("frames", "actions", "rewards", "played", "terminal", "history")

    def __init__(self, capacity: int, total_steps: int, envs: "PixelEnvs") -> None:
        self.num_envs, channels, height, width = envs.observations.shape
        self.stack = envs.stack
        most_slots = 2 * total_steps + 16 * self.num_envs
        self.size = min(capacity, most_slots) // self.num_envs * self.num_envs
        if self.size < 8 * self.num_envs:
            sys.exit("error: --buffer-size must leave at least 8 frames for each environment")
        shape = (self.size, height, width, channels // self.stack)
        require_memory(math.prod(shape), "the replay", "--buffer-size")
        self.frames = np.zeros(shape, np.uint8).transpose(0, 3, 1, 2)  # Channels last.
        self.actions = np.zeros(self.size, np.int64)
        self.rewards = np.zeros(self.size, np.float32)
        self.played = np.zeros(self.size, bool)
        self.terminal = np.zeros(self.size, bool)
        self.history = np.zeros(self.size, np.int64)  # Earlier frames of the game in its stack.
        self.heads = np.arange(self.num_envs)  # The slots of the states about to be acted on.
        self.tree = SumTree(self.size)
        self.filled, self.max_priority = 0, 1.0

    def start_episodes(self, ids: np.ndarray, observations: np.ndarray) -> None:
        """In the environments `ids`. A last frame that is bootstrapped from is kept."""
        before = self.heads[ids] - self.num_envs
        self.heads[ids] += self.num_envs * (self.played[before] & ~self.terminal[before])
        self.heads %= self.size
        self.write(self.heads[ids], observations[ids], history=0)

    def add(self, actions: np.ndarray, step: "PixelStep", observations: np.ndarray) -> None:
        """Store a step of every environment, with rewards clipped. `observations` follow resets."""
        slots = self.heads
        self.actions[slots], self.rewards[slots] = actions, step.rewards.clip(-1, 1)
        self.played[slots], self.terminal[slots] = True, step.terminated
        self.tree.set(slots, self.max_priority)
        self.heads = (slots + self.num_envs) % self.size
        history = np.minimum(self.history[slots] + 1, self.stack - 1)
        self.write(self.heads, step.observations, history)
        if step.episodes:
            self.start_episodes(np.flatnonzero(step.dones), observations)

    def write(self, slots: np.ndarray, observations: np.ndarray, history: np.ndarray | int) -> None:
        self.frames[slots] = observations[:, -self.frames.shape[1] :]
        self.history[slots] = history
        self.played[slots] = self.terminal[slots] = False
        self.filled = max(self.filled, int(slots.max()) + 1)
        # The oldest states, just ahead, lose a frame of their stack.
        self.tree.set(self.ahead(slots, self.stack).ravel(), 0)

    def ahead(self, slots: np.ndarray, n: int) -> np.ndarray:
        """Each slot and the n − 1 that follow it in its environment. [B] -> [B, n]."""
        return (slots[:, None] + self.num_envs * np.arange(n)) % self.size

    def observations(self, slots: np.ndarray) -> np.ndarray:
        """Rebuild the stacks; as in EnvPool, a game's first frame fills the stack. [B, C, H, W]."""
        back = np.minimum(np.arange(self.stack)[::-1], self.history[slots, None])
        stacks = self.frames[slots[:, None] - self.num_envs * back]
        return stacks.reshape(len(slots), -1, *self.frames.shape[2:])

    def sample(self, size: int, beta: float, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Stratified slots, and their importance weights over the batch's largest."""
        slots = self.tree.find((np.arange(size) + rng.random(size)) / size)
        weights = self.tree.priorities[slots] ** -beta
        return slots, (weights / weights.max()).astype(np.float32)

    def set_priorities(self, slots: np.ndarray, losses: Tensor, alpha: float, eps: float) -> None:
        priorities = (losses.numpy(force=True).astype(np.float64).clip(0) + eps) ** alpha
        self.tree.set(slots, priorities)
        self.max_priority = max(self.max_priority, float(priorities.max()))

    def state_dict(self) -> dict[str, Any]:
        return {
            "columns": [to_chunks(getattr(self, name)[: self.filled]) for name in self.COLUMNS],
            "priorities": torch.from_numpy(self.tree.priorities[: self.filled]),
            "heads": self.heads.tolist(),
            "max_priority": self.max_priority,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, chunks in zip(self.COLUMNS, state["columns"], strict=True):
            from_chunks(getattr(self, name), chunks)
        self.filled = len(state["priorities"])
        self.tree.set(np.arange(self.filled), state["priorities"].numpy())
        self.heads, self.max_priority = np.array(state["heads"]), state["max_priority"]


class TaskReplay(Replay):
    """One task's states. With --store-targets it keeps its expert's outputs too, in memory only."""

    def __init__(self, expert: ExpertNetwork, envs: "PixelEnvs", run: "Run") -> None:
        args, self.device = run.args, run.device
        super().__init__(args.buffer_size // len(args.experts), args.total_timesteps, envs)
        self.expert = to_device(expert, self.device)
        if args.full_bfloat16:
            for weight in expert.parameters():
                weight.data = weight.data.bfloat16()
        self.stored: list[Tensor] = []
        if args.store_targets:
            example = expert_targets(expert, torch.from_numpy(envs.observations).to(self.device))
            self.stored = [x.new_empty(self.size, *x.shape[1:], device="cpu") for x in example]
        self.bytes_when_full = self.frames.nbytes + sum(column.nbytes for column in self.stored)

    def store_targets(self, slots: np.ndarray) -> None:
        if self.stored:
            observations = torch.from_numpy(self.observations(slots)).to(self.device)
            targets = expert_targets(self.expert, observations)
            for column, rows in zip(self.stored, targets, strict=True):
                column[slots] = rows.cpu()

    def sample_states(self, size: int, rng: Generator) -> tuple[np.ndarray, ExpertBatch]:
        slots, weights = self.sample(size, beta=0.5, rng=rng)
        observations = torch.from_numpy(self.observations(slots)).to(self.device)
        rows = torch.from_numpy(slots)
        stored = [column.index_select(0, rows).to(self.device) for column in self.stored]
        targets = stored or expert_targets(self.expert, observations)
        return slots, ExpertBatch(observations, torch.from_numpy(weights).to(self.device), *targets)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        played = np.flatnonzero(self.played)
        for first in range(0, len(played), 256):
            self.store_targets(played[first : first + 256])


# Environment --------------------------------------------------------------------------------------
def is_atari(env_id: str) -> bool:
    return env_id.endswith("-v5")


class PixelStep(NamedTuple):
    observations: np.ndarray  # Where an episode ended, its last frame.
    rewards: np.ndarray
    terminated: np.ndarray  # A time-out is not terminal, so its value is bootstrapped.
    dones: np.ndarray  # Terminated or timed out.
    episodes: list[tuple[float, int]]  # The raw returns and lengths of those that are done.
    info: dict[str, Any]  # EnvPool's.


class PixelEnvs:
    """Copies of one game, each reset as it ends, so that every step is a transition."""

    def __init__(self, task: dict[str, Any], count: int, seed: Sequence[int]) -> None:
        if is_atari(task["env_id"]):
            options, self.axes, self.stack = task["options"], (0, 1, 2, 3), 4
        else:  # Frames are indexed [B, C, H, W], but convolutions want colour last in memory.
            options = task["options"] | {"channel_first": False}
            self.axes, self.stack = (0, 3, 1, 2), 1
        self.pool = make_pool(task["env_id"], count, seed, options)
        self.observations: np.ndarray = self.pool.reset()[0].copy().transpose(self.axes)
        self.shape, self.num_actions = self.observations.shape[1:], int(self.pool.action_space.n)
        self.returns, self.lengths = np.zeros(count), np.zeros(count, int)

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> PixelStep:
        """Step the environments `ids`, by default all. Act next on `self.observations`."""
        ids = np.arange(len(self.returns)) if ids is None else ids
        frames, rewards, terminated, truncated, info = self.pool.step(actions, ids)
        if truncated.any():  # EnvPool calls it a time-out even if the game did end on that step.
            over = info.get("terminated", info.get("prev_level_complete", 0))  # Atari, Procgen.
            terminated = terminated | truncated & (over == 1)
        frames, dones = frames.transpose(self.axes), terminated | truncated
        self.observations[ids] = frames
        self.returns[ids] += rewards
        self.lengths[ids] += 1
        ended = ids[dones]
        episodes = [(float(self.returns[i]), int(self.lengths[i])) for i in ended]
        if episodes:
            # EnvPool spends the next step on the reset and ignores its action: take it here.
            first_frames = self.pool.step(np.zeros_like(ended), ended)[0]
            self.observations[ended] = first_frames.transpose(self.axes)
            self.returns[ended] = self.lengths[ended] = 0
        return PixelStep(frames, rewards, terminated, dones, episodes, info)


def make_pool(env_id: str, count: int, seed: Sequence[int], options: dict[str, Any]) -> Any:
    import envpool

    if env_id.endswith("-v0"):
        with exit_on(ImportError, "Procgen needs Qt 5. On Debian: sudo apt-get install libqt5gui5"):
            from envpool.procgen import ProcgenEnvSpec  # noqa: F401
    # The pool's threads inherit flush-to-zero, under which a few Procgen episodes play differently.
    was_flushing = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(False)
    pool = envpool.make_gymnasium(
        env_id,
        num_envs=count,
        num_threads=min(count, torch.get_num_threads()),
        # EnvPool's own seed + i would make neighbouring runs share their streams.
        env_seed=(np.random.SeedSequence(seed).generate_state(count) // 2).tolist(),
        **options,
    )
    torch.set_flush_denormal(was_flushing)
    return pool


# Checks, speed and the run folder: nothing below is part of the algorithm =========================
@contextmanager
def exit_on(errors: Any, message: str) -> Iterator[None]:
    try:
        yield
    except errors as error:
        cause = str(error).partition("\n")[0]
        sys.exit(f"error: {message} ({cause})")


def require_finite(*values: Tensor) -> None:
    if not all(math.isfinite(value.item()) for value in values):
        sys.exit("error: a loss, gradient or weight is not finite: try a lower --learning-rate")


def require_memory(num_bytes: int, what: str, flags: str) -> None:
    if num_bytes > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        sys.exit(f"error: {what} needs {num_bytes / 1e9:.1f} GB of memory: lower {flags}")


def require_an_update(steps: int, args: Args) -> None:
    if steps - steps % args.train_frequency <= args.learning_starts:
        sys.exit(f"error: {steps:,} steps end before any update: lower --learning-starts")


def fill_defaults(args: Args, env_id: str, column: int, **defaults: tuple[Any, ...]) -> None:
    """Take this column of the defaults. Where it has None, the flag does not apply."""
    for name, values in defaults.items():
        if getattr(args, name) is None:
            setattr(args, name, values[column])
        elif values[column] is None:
            sys.exit(f"error: --{name.replace('_', '-')} does not apply to {env_id}")


def to_chunks(array: np.ndarray) -> list[Tensor]:
    """Views of about 64 MiB, so that neither saving nor loading holds the array twice."""
    return [torch.from_numpy(part) for part in np.array_split(array, 1 + array.nbytes // 2**26)]


def from_chunks(array: np.ndarray, chunks: list[Tensor]) -> None:
    """Fill the start of `array`, freeing each chunk once it is copied."""
    while chunks:
        chunk = chunks.pop(0).numpy()
        array[: len(chunk)] = chunk
        array = array[len(chunk) :]


def use_one_thread(run: "Run") -> None:
    """A small network gains little from more, and crawls when another program takes a core."""
    if "OMP_NUM_THREADS" not in os.environ:
        run.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)


def flush_to_zero(run: "Run") -> None:
    """Tiny probabilities and Adam moments otherwise slow a CPU down severalfold."""
    run.callback(torch.set_flush_denormal, False)
    torch.set_flush_denormal(True)


def to_device(network: nn.Module, device: torch.device) -> Any:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def maybe_compile(function: Callable, run: "Run") -> Callable:
    mode = "reduce-overhead" if run.device.type == "cuda" else "default"
    return torch.compile(function, mode=mode, dynamic=False) if run.args.compile else function


def maybe_bfloat16(master: nn.Module, optimizer: Adam, run: "Run") -> Any:
    """With --full-bfloat16, a rounded copy that follows `master`. Adam's steps need float32."""
    if not run.args.full_bfloat16:
        return master
    cuda = run.device.type == "cuda"
    if not (torch.cuda.is_bf16_supported(False) if cuda else torch.cpu._is_avx512_bf16_supported()):
        sys.exit(f"error: --full-bfloat16 needs hardware for it, which this {run.device} lacks")
    network = copy.deepcopy(master)
    originals = dict(zip(network.parameters(), master.parameters(), strict=True))

    @torch.compiler.disable
    def pass_gradient_on(rounded: Any) -> None:
        originals[rounded].grad, rounded.grad = rounded.grad.float(), None

    def round_again(*_: object) -> None:
        for rounded, original in originals.items():
            rounded.data.copy_(original.data)

    for rounded in originals:
        rounded.data = rounded.data.bfloat16()
        if rounded.requires_grad:
            rounded.register_post_accumulate_grad_hook(pass_gradient_on)
    optimizer.register_step_post_hook(round_again)
    optimizer.register_load_state_dict_post_hook(round_again)
    return network


@torch.no_grad()
def probe_pixels(network: Any, shape: Sequence[int]) -> list[float]:
    """Outputs for a fixed input. A network rebuilt from the saved weights must give close ones."""
    pixels = np.random.RandomState(0).randint(0, 256, (2, *shape))  # NumPy never changes these.
    network, observations = network.cpu().eval(), torch.from_numpy(pixels).float()
    features = network.features(observations)
    return [*network(observations).ravel().tolist(), features.mean().item(), features.std().item()]


def load_experts(folders: Sequence[Path]) -> tuple[list[Any], list[Any], dict[str, Any], list[str]]:
    """The experts, their tasks, a layout with room for the most actions, and their checksums."""
    experts, layouts, checksums = [], [], []
    tasks: list[dict[str, Any]] = []
    for folder in folders:
        weights, about, checksum = read_expert(folder, "rainbow_expert")
        layout, (task,) = {"atoms": [-10, 10, 51]} | about["network"], about["tasks"]
        layouts.append(layout)
        for key in ("shape", "encoder", "atoms"):
            if layout[key] != layouts[0][key]:
                both = f"{folders[0]} has {layouts[0][key]}, {folder} has {layout[key]}"
                sys.exit(f"error: the experts differ in {key}: {both}")
        if task["name"] in [earlier["name"] for earlier in tasks]:
            sys.exit(f"error: {folder} is a second expert for {task['name']}")
        edited = f"{folder} has an edited network: make the same edit to ExpertNetwork in this file"
        with exit_on((RuntimeError, TypeError, ValueError), edited):
            expert = ExpertNetwork(**layout)
            expert.load_state_dict(weights)
            require_same_outputs(about, probe_pixels(expert, layout["shape"]))
        experts.append(expert)
        tasks.append(task)
        checksums.append(checksum)
    return experts, tasks, max(layouts, key=lambda layout: layout["actions"]), checksums


def read_expert(folder: Path, algorithm: str) -> tuple[dict[str, Tensor], dict[str, Any], str]:
    """A finished run's weights, what rebuilds its network, and the checksum of their file."""
    if (found := read_config(folder)["algorithm"]) != algorithm:
        sys.exit(f"error: {folder} was trained by {found}.py, not by {algorithm}.py")
    if not (folder / "result.json").exists():
        sys.exit(f"error: {folder} is not finished: run its command again to resume it")
    path = folder / "model.safetensors"
    with exit_on(Exception, f"cannot read {path}"), safetensors.safe_open(path, "pt") as file:
        about, checksum = json.loads(file.metadata()["about"]), sha256(path.read_bytes())
        recorded = json.loads((folder / "result.json").read_bytes()).get("sha256", {})
    if recorded.get(path.name, checksum) != checksum:
        sys.exit(f"error: {path} is damaged: it has changed since its run finished")
    return safetensors.torch.load_file(path), about, checksum


def require_same_outputs(about: dict[str, Any], outputs: list[float]) -> None:
    if not np.allclose(outputs, about.get("probe", outputs), rtol=1e-4, atol=1e-4):
        raise ValueError("the same weights give other outputs")


NOT_SETTINGS = {"cuda", "compile", "run_dir", "exp_name", "checkpoint_seconds", "keep_checkpoint"}
NOT_SETTINGS |= {"track", "wandb_project_name", "wandb_entity"}
SCRIPT_SHA256 = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_code() -> dict[str, str]:
    """Checksums of this file and of the user's own modules, by name. Libraries don't count."""
    names = {Path(__file__).resolve(): "script"}
    for name, module in sorted(sys.modules.items()):
        path = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        installed = {"site-packages", "dist-packages"} & set(path.parts)
        if not installed and not path.is_relative_to(Path(os.__file__).parent) and path.is_file():
            names.setdefault(path.resolve(), name)
    for path in list(names):  # An import inside a function has not run yet.
        for imported in re.findall(rb"\n\s+(?:from|import) \.?(\w+)", path.read_bytes()):
            if (beside := path.with_name(f"{imported.decode()}.py")).is_file():
                names.setdefault(beside, beside.stem)
    return {name: sha256(x.read_bytes()) for x, name in names.items()} | {"script": SCRIPT_SHA256}


def read_config(folder: Path) -> dict[str, Any]:
    with exit_on((OSError, ValueError), f"{folder} is not a run folder"):
        config = dict(json.loads((folder / "config.json").read_bytes()))
    if (found := config.get("format_version")) != 1:
        sys.exit(f"error: {folder} has format version {found}; this script reads version 1")
    return config


def differences(old: dict[str, Any], new: dict[str, Any], *ignored: str) -> str:
    names = [name for name in new if name in old and name not in ignored and old[name] != new[name]]
    return "; ".join(f"{name} was {old[name]}, is now {new[name]}" for name in names)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    with path.with_name(".unfinished").open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


class Run(ExitStack):
    """A locked run folder, with its logs and checkpoint. result.json alone means finished.

    `schedule` names whatever depends on the total steps, and so keeps --resume-from to that total.
    """

    def __init__(self, args: Args, total_steps: int, schedule: str = "", **settings: Any) -> None:
        super().__init__()
        if args.keep_checkpoint and schedule:
            sys.exit(f"error: --keep-checkpoint is to train further, which {schedule} rules out")
        if args.track and not find_spec("wandb"):
            sys.exit("error: --track needs Weights & Biases: pip install wandb")
        self.args, self.total_steps, self.schedule = args, total_steps, schedule
        self.device = torch.device("cuda" if args.cuda and torch.cuda.is_available() else "cpu")
        self.parent = args.resume_from.expanduser() if args.resume_from else None
        flags = {name: value for name, value in asdict(args).items() if name not in NOT_SETTINGS}
        flags["resume_from"] = self.parent and sha256(ascii(read_config(self.parent)).encode())
        text = json.dumps(flags | settings, default=lambda path: sha256(ascii(path).encode())[:10])
        self.settings, self.code = json.loads(text), hash_code()
        digest = sha256(ascii([self.settings, sorted(self.code.values())]).encode())[:10]
        name = f"{flags.get('env_id', '')}__{args.exp_name}__{args.seed}__{digest}"
        self.dir = (args.run_dir or Path("runs", name.lstrip("_").replace("/", "-"))).expanduser()
        self.saved: dict[str, Any] = {"step": 0, "csv_bytes": 0, "wall": 0, "cpu": 0, "resumes": []}
        self.objects: dict[str, Any] = {}
        self.stop_signal = 0

    def __enter__(self) -> Self:
        with ExitStack() as on_error:
            on_error.push(self)
            self.claim_folder()
            self.finished = (self.dir / "result.json").exists()
            if self.finished:
                print(f"{self.dir} is finished")
            elif (self.dir / "checkpoint.pt").exists():
                self.load_checkpoint(self.dir)
            elif self.parent:
                self.load_parent(self.parent)
            on_error.pop_all()
        self.step: int = self.saved["step"]
        self.extra_state: dict[str, Any] = self.saved.get("extra_state", {})  # Is checkpointed.
        return self

    def claim_folder(self) -> None:
        """Lock the folder, which must be empty or hold a run of these settings and this code."""
        with exit_on(OSError, f"cannot use {self.dir} as a run folder"):
            self.dir.mkdir(parents=True, exist_ok=True)
            lock = self.enter_context((self.dir / ".lock").open("w"))
        with exit_on(BlockingIOError, f"another process is training in {self.dir}"):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if any(self.dir.glob("[!.]*")):
            config = read_config(self.dir)
            if changes := differences(config["args"] | config["settings"], self.settings):
                sys.exit(f"error: {self.dir} holds another run ({changes}): choose a new --run-dir")
            if set(config.get("code", {}).values()) != set(self.code.values()):
                advice = "choose a new --run-dir, and go on from the old one with --resume-from"
                sys.exit(f"error: the code has been edited since it wrote {self.dir}: {advice}")

    def load_checkpoint(self, folder: Path) -> None:
        with exit_on(Exception, f"cannot read {folder / 'checkpoint.pt'}"):
            self.saved = dict(torch.load(folder / "checkpoint.pt", "cpu", weights_only=True))
        if self.saved.get("format_version") != 2:
            sys.exit(f"error: another release saved {folder}: run `reproduce migrate` on it")
        if os.path.getsize(folder / "episodes.csv") < self.saved["csv_bytes"]:
            sys.exit(f"error: {folder}/episodes.csv is shorter than when the checkpoint was saved")
        self.saved["resumes"].append({"step": self.saved["step"], "script_sha256": SCRIPT_SHA256})
        self.saved["folder"] = folder

    def load_parent(self, parent: Path) -> None:
        """For --resume-from. Its code may differ, and without a schedule its total steps."""
        config = read_config(parent)
        ignored = ["resume_from"] if self.schedule else ["resume_from", "total_timesteps"]
        if changes := differences(config["args"] | config["settings"], self.settings, *ignored):
            sys.exit(f"error: --resume-from {parent} needs that run's settings: {changes}")
        self.load_checkpoint(parent)
        shorter = self.args.total_timesteps < config["settings"]["total_timesteps"]
        if shorter and self.saved["step"] > self.total_steps:
            sys.exit(f"error: {parent} has played more than --total-timesteps already")

    def start(self, **objects: Any) -> None:
        """Name the modules, optimisers, replays and generators to checkpoint, and restore them."""
        if states := self.saved.pop("states", None):
            if self.step < self.total_steps and (missing := objects.keys() - states.keys()):
                sys.exit(f"error: the checkpoint has no {min(missing)} to train further with")
            torch.set_rng_state(self.saved["torch_rng"])
            for name, state in states.items():
                with exit_on(Exception, f"the checkpoint's {name} does not fit this code"):
                    if isinstance(objects[name], Generator):
                        objects[name].bit_generator.state = state
                    else:
                        objects[name].load_state_dict(state)
        if not self.objects:  # The pendulum starts each stack of agents in turn.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                    self.callback(signal.signal, number, signal.signal(number, self.on_signal))
            self.write_config()
            self.open_logs()
        self.objects = objects

    def write_config(self) -> None:
        if not (self.dir / "config.json").exists():
            config = {"format_version": 1, "algorithm": self.args.algorithm, "version": VERSION}
            config |= {"id": os.urandom(8).hex(), "device": self.device.type}
            config |= {"args": asdict(self.args), "settings": self.settings}
            config |= {"script_sha256": SCRIPT_SHA256, "code": self.code}
            libraries = [name for name in ("torch", "numpy", "envpool") if name in sys.modules]
            versions = {name: sys.modules[name].__version__ for name in libraries}
            config["versions"] = versions | {"python": sys.version.split()[0]}
            text = json.dumps(config, indent=1, default=lambda path: Path(str(path)).name)
            with atomic_write(self.dir / "config.json") as file:
                file.write(text.encode())

    def open_logs(self) -> None:
        if (source := self.saved.get("folder", self.dir)) != self.dir:
            for path in (source / "episodes.csv", *source.glob("states.npz")):
                shutil.copy(path, self.dir)
        self.csv_file = self.enter_context((self.dir / "episodes.csv").open("a", buffering=1))
        self.csv_file.truncate(self.saved["csv_bytes"])  # Later episodes are played again.
        self.csv = csv.writer(self.csv_file, lineterminator="\n")
        if self.saved["csv_bytes"] == 0:
            self.csv.writerow(["step", "agent", "task", "split", "return", "length"])
        with patch("socket.gethostname", return_value="localhost"):  # It names the event file.
            self.writer: Any = self.enter_context(SummaryWriter(self.dir, purge_step=self.step + 1))
        if self.args.track:
            import wandb

            config = read_config(self.dir)
            where = {"project": self.args.wandb_project_name, "entity": self.args.wandb_entity}
            where |= {"id": config["id"], "name": self.dir.name, "resume": "allow"}
            self.tracker = self.enter_context(wandb.init(**where, config=config["args"]))
        print("resuming" if self.step else "training", f"on {self.device} in {self.dir}")
        bar = tqdm(total=self.total_steps, initial=self.step, unit="step", smoothing=0)
        self.progress_bar = self.enter_context(bar)
        self.wall_start = time.monotonic() - self.saved["wall"]
        self.cpu_start = time.process_time() - self.saved["cpu"]

    def log(self, group: str, **values: Any) -> None:
        """Send the mean of each value to TensorBoard, as group/name."""
        means = {"charts/SPS": self.step / (time.monotonic() - self.wall_start)}
        for name, value in values.items():
            means[f"{group}/{name}"] = torch.as_tensor(value).double().mean().item()
        scalars = [{"tag": tag, "simple_value": mean} for tag, mean in means.items()]
        self.writer.file_writer.add_summary({"value": scalars}, self.step)
        if self.args.track:
            self.tracker.log(means | {"global_step": self.step})

    def on_signal(self, number: int, _frame: object) -> None:
        second_ctrl_c = number == self.stop_signal == signal.SIGINT
        if second_ctrl_c or self.saved["step"] >= self.total_steps:  # No iteration is left to end.
            sys.exit(128 + number)
        self.stop_signal = number

    def end_iteration(self) -> None:
        """Save a checkpoint if one is due, and stop if a signal has come."""
        wall = time.monotonic() - self.wall_start
        due = wall - self.saved["wall"] >= self.args.checkpoint_seconds
        if due or self.stop_signal or self.step >= self.total_steps:
            self.save_checkpoint(wall)
            if self.stop_signal:
                self.progress_bar.close()
                print(f"saved at step {self.step}; the same command resumes", flush=True)
                sys.exit(128 + self.stop_signal)
        self.progress_bar.update(self.step - self.progress_bar.n)

    def save_checkpoint(self, wall: float) -> None:
        self.writer.flush()
        os.fsync(self.csv_file.fileno())
        progress = {"step": self.step, "resumes": self.saved["resumes"]}
        progress |= {"wall": wall, "cpu": time.process_time() - self.cpu_start}
        progress["csv_bytes"] = os.path.getsize(self.csv_file.name)
        needs_replay = self.step < self.total_steps or self.args.keep_checkpoint
        states = {
            name: x.bit_generator.state if isinstance(x, Generator) else x.state_dict()
            for name, x in self.objects.items()
            if needs_replay or not name.startswith("replay")
        }
        checkpoint = {"format_version": 2, "states": states, "extra_state": self.extra_state}
        with atomic_write(self.dir / "checkpoint.pt") as file:
            torch.save(checkpoint | progress | {"torch_rng": torch.get_rng_state()}, file)
        self.saved = progress

    def finish(self, network: nn.Module, about: dict[str, Any], scores: dict[str, Any]) -> None:
        """Save the weights with what rebuilds their network, and then the result."""
        weights = {name: x.cpu().contiguous() for name, x in network.state_dict().items()}
        require_finite(*(x.sum() for x in weights.values()))
        metadata = {"about": json.dumps(about | {"args": self.settings}, default=str)}
        with atomic_write(self.dir / "model.safetensors") as file:
            file.write(safetensors.torch.save(weights, metadata))
        os.fsync(self.csv_file.fileno())
        result = {"scores": scores, "steps": self.step, "resumes": self.saved["resumes"]}
        result["wall_seconds"] = time.monotonic() - self.wall_start
        result["cpu_seconds"] = time.process_time() - self.cpu_start
        files = [self.dir / name for name in ("episodes.csv", "model.safetensors", "states.npz")]
        result["sha256"] = {path.name: sha256(path.read_bytes()) for path in files if path.exists()}
        with atomic_write(self.dir / "result.json") as file:
            file.write(json.dumps(result, indent=1).encode())
        if not self.args.keep_checkpoint:
            (self.dir / "checkpoint.pt").unlink(missing_ok=True)
        self.progress_bar.close()
        print(f"finished {self.dir}: {json.dumps(scores)}")


def log_episodes(run: Run, task: str, split: str, episodes: list[Any]) -> None:
    """Record raw returns and lengths. A student also gets a curve for each of its tasks."""
    if not episodes:
        return
    run.csv.writerows([run.step, run.args.seed, task, split, *each] for each in episodes)
    score, length = np.mean(episodes, axis=0)
    prefix = "episodic" if split == "train" else split
    means = {f"{prefix}_return": score, f"{prefix}_length": length}
    if is_student := "experts" in run.settings:
        run.log("charts", **{f"{tag}/{task}": mean for tag, mean in means.items()})
    if split == "train" or not is_student:
        run.log("charts", **means)


if __name__ == "__main__":
    train(tyro.cli(Args, description=__doc__))
