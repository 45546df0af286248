# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "envpool==1.2.5", "numpy>=2", "safetensors", "tensorboard", "torch>=2.11", "tqdm", "tyro>=1",
# ]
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
import ctypes
import fcntl
import hashlib
import itertools
import json
import math
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import KW_ONLY, asdict, dataclass, fields
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, NoReturn, Self

import numpy as np
import safetensors.torch
import torch
import tyro
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

__all__ = ["Args", "ExpertNetwork", "main", "train"]

# An argument whose default depends on the game is None only until the game is known.
BY_GAME: Any = None
if TYPE_CHECKING:
    Int = int
    Float = float
else:
    Int, Float = int | None, float | None


@dataclass
class Args:
    algorithm: ClassVar[str] = "distill_amn"

    experts: tuple[Path, ...]
    """run folders of rainbow_expert.py, one for each task"""
    seed: int = 1
    """seed of the whole run"""
    total_timesteps: Int = BY_GAME
    """agent steps on each task (Procgen 200,000, Atari 750,000)"""
    feature_coef: float = 0.01
    """weight of the squared error to the expert's last convolution"""
    adapter: bool = True
    """pass the student's features through a 1×1 convolution per task; the released code has none"""
    task_order: Literal["fewest-steps", "in-turn", "each-step"] = "fewest-steps"
    """who plays the next episode; in-turn lets tasks with long episodes run out of steps early.
    each-step changes task after every step, so that none is forgotten during another's turn"""
    learning_rate: float = 6.25e-5
    """Adam's step size"""
    buffer_size: int = 1_000_000
    """frames in all the replays together, split evenly between tasks"""
    batch_size: int = 32
    """states in an update"""
    learning_starts: Int = BY_GAME
    """agent steps on every task before the first update (Procgen 2,000, Atari 10,000)"""
    train_frequency: int = 4
    """agent steps between updates"""
    start_e: Float = BY_GAME
    """probability of a random action until learning starts (Procgen --end-e, Atari 1)"""
    end_e: float = 0.01
    """probability of a random action in the end; it is 0.001 in evaluation"""
    exploration_steps: int = 25_000
    """agent steps on a task over which that probability falls"""
    final_episodes: int = 10
    """evaluation episodes on each task after training"""
    run_dir: Path | None = None
    """the run folder; by default under runs/, named after the settings and this file"""
    checkpoint_seconds: float = 900
    """seconds between checkpoints"""
    allow_edited_script: bool = False
    """resume --run-dir from a checkpoint that another version of this file wrote"""
    cuda: bool = True
    """use a GPU if there is one"""
    track: bool = False
    """mirror the logs to Weights & Biases (needs the wandb package)"""
    wandb_project_name: str = "action-clusters"
    """the Weights & Biases project"""
    bfloat16: bool = False
    """run the convolutions in bfloat16"""
    compile: bool = False
    """compile the update with torch.compile, which takes a minute or more"""
    cuda_graphs: bool = False
    """record acting and updating as CUDA graphs, and replay them"""
    plain: bool = False
    """turn off the fast paths that are on by default, to compare with them"""
    _: KW_ONLY  # Add new flags below: at its default, such a flag changes no run's settings.
    full_bfloat16: bool = False
    """run the whole network in bfloat16, with losses and Adam in float32; needs hardware for it"""
    torch_deterministic: bool = False
    """make cuDNN choose deterministic kernels; other sums on a GPU still vary"""
    cudnn_benchmark: bool = False
    """let cuDNN time its kernels, and keep the fastest"""
    exp_name: str = algorithm
    """a name for the experiment, which goes into the default run folder's"""
    wandb_entity: str | None = None
    """the Weights & Biases team"""
    require_cuda: bool = False
    """stop if there is no usable GPU, instead of training on the CPU"""
    num_envs: int = 1
    """environments played side by side on the task in play; no ratio depends on it"""
    store_targets: bool = False
    """keep the expert's outputs beside each frame, instead of asking it at every draw"""

    def __post_init__(self) -> None:
        if not self.experts:
            stop("--experts needs at least one run folder")
        self.experts = tuple(Path(folder).expanduser() for folder in self.experts)

    def for_game(self, env_id: str) -> Self:
        """A copy with the defaults that only the experts' games can decide."""
        args = copy.copy(self)
        fill_defaults(
            args,
            column=int(is_atari(env_id)),  # Procgen, Atari.
            total_timesteps=(200_000, 750_000),
            learning_starts=(2_000, 10_000),
            start_e=(args.end_e, 1.0),
        )
        check_range(args, "positive", "total_timesteps", "learning_rate", "buffer_size")
        check_range(args, "positive", "train_frequency", "exploration_steps")
        check_range(args, "positive", num_envs=4_096, batch_size=16_384)
        check_range(args, "0 or more", "seed", "feature_coef", "learning_starts")
        check_range(args, "0 or more", final_episodes=1_000_000)
        check_range(args, "share", "start_e", "end_e")
        return args


# Network: the student's is the same as its experts'


class Encoder(nn.Sequential):
    """The layers that see pixels. Its attributes only choose among faster ways to run them."""

    layout, autocast = torch.channels_last, False
    chunk_rows: int | None = 128  # So many rows' activations stay in a CPU's cache.

    def encode(self, observations: Tensor) -> Tensor:
        """From values of 0 to 255, bytes or floats, to features in the weights' precision."""
        dtype, device = next(self.parameters()).dtype, observations.device.type
        parts: Sequence[Tensor] = [observations]
        if self.chunk_rows and device == "cpu" and not torch.compiler.is_compiling():
            parts = observations.split(self.chunk_rows)
        lower = partial(torch.autocast, device, torch.bfloat16, cache_enabled=False)
        with lower() if self.autocast else nullcontext():
            parts = [part.contiguous(memory_format=self.layout) for part in parts]
            parts = [self(part.to(dtype) / 255) for part in parts]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).to(dtype)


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
        *widths, hidden = {"nature": (32, 64, 64, 512), "small": (16, 32, 32, 256)}[encoder]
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
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(channels * size**2, hidden), nn.ReLU())
        self.head.append(nn.Linear(hidden, actions * len(self.support)))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                limit = math.sqrt(math.sqrt(3) / layer.weight[0].numel())
                nn.init.uniform_(layer.weight, -limit, limit)
                nn.init.zeros_(layer.bias)

    def features(self, observations: Tensor) -> Tensor:
        """The last convolution's output. [B, C, H, W] -> [B, channels, h, w]."""
        return self.convolutions.encode(observations)

    def log_probs(self, features: Tensor) -> Tensor:
        """[B, channels, h, w] -> [B, actions, atoms]."""
        return self.head(features).float().unflatten(1, (-1, len(self.support))).log_softmax(-1)

    def forward(self, observations: Tensor) -> Tensor:
        """Action values. [B, C, H, W] -> [B, actions]."""
        return self.log_probs(self.features(observations)).exp() @ self.support


# Loss


class Targets(NamedTuple):
    probs: Tensor  # The expert's atom distributions, [B, its actions, atoms].
    features: Tensor  # Its last convolution's output.


class States(NamedTuple):
    observations: Tensor  # Bytes, [B, C, H, W].
    weights: Tensor  # They undo the bias of prioritised sampling.
    stored_targets: Targets | None


class StudentLosses(NamedTuple):
    loss: Tensor  # What is minimised.
    distillation_loss: Tensor  # For each row.


@torch.no_grad()
def expert_targets(expert: ExpertNetwork, observations: Tensor) -> Targets:
    features = expert.features(observations)
    return Targets(expert.log_probs(features).exp(), features)


def actor_mimic_losses(
    student: ExpertNetwork, adapter: nn.Module, targets: Targets, batch: States, feature_coef: float
) -> StudentLosses:
    """Cross-entropy to the expert's atoms, summed over its actions, plus the feature error."""
    features = student.features(batch.observations)
    log_probs = student.log_probs(features)[:, : targets.probs.shape[1]]
    imitation = -(targets.probs * log_probs).sum((1, 2))
    error = adapter(features).float() - targets.features.float()
    rows = imitation + feature_coef * error.square().sum((1, 2, 3))
    return StudentLosses((batch.weights * rows).mean(), rows)


# Training
#
# `run` is the run folder. `begin` is False if that is finished, `attach` restores what it is given
# from a checkpoint, and `tick` saves one when it is due. `run.step` and `run.notes` are in it too.
# `place`, `on_arrays` and `accelerate` change only where and how fast things run. `master` has
# the float32 weights, and is the network itself unless --full-bfloat16 makes a rounded copy.


def train(args: Args) -> Path:
    """Algorithm 1: train, or resume, one student. Returns its run folder."""
    # The student is laid out as the expert with the most actions is.
    experts, tasks, layout, digests = load_experts(args.experts)
    args = args.for_game(tasks[0]["env_id"])
    envs = args.num_envs
    steps_each = math.ceil(args.total_timesteps / envs) * envs
    with Run(args, steps_each * len(tasks), experts=digests) as run:
        if not run.begin():
            return run.dir
        games = [Games(task, envs, [args.seed, run.step, i]) for i, task in enumerate(tasks)]
        rng = np.random.default_rng([args.seed, 1, 1])
        torch.manual_seed(args.seed)
        student = ExpertNetwork(**layout)
        width = student.channels
        adapters = [nn.Conv2d(width, width, 1) if args.adapter else nn.Identity() for _ in tasks]
        master = place(nn.ModuleList([student, *adapters]), run)
        optimizer = torch.optim.Adam(
            master.parameters(), args.learning_rate, eps=1.5e-4, fused=not args.plain
        )
        student, *adapters = working_copy(master, optimizer, args)
        experts = [place_expert(expert, run) for expert in experts]
        replays = [
            TaskReplay(run, game, expert) for game, expert in zip(games, experts, strict=True)
        ]
        require_memory(sum(replay.bytes_when_full for replay in replays))
        buffers = {f"replay{i}": replay for i, replay in enumerate(replays)}
        run.attach(trained=master, optimizer=optimizer, rng=rng, **buffers)

        def update(expert: ExpertNetwork, adapter: nn.Module, batch: States) -> StudentLosses:
            targets = batch.stored_targets or expert_targets(expert, batch.observations)
            losses = actor_mimic_losses(student, adapter, targets, batch, args.feature_coef)
            optimizer.zero_grad()
            losses.loss.backward()
            optimizer.step()
            return losses

        update = accelerate(update, optimizer, args)
        act = partial(epsilon_greedy, on_arrays(student, run, envs))
        for replay, game in zip(replays, games, strict=True):
            replay.start(np.arange(envs), game.observations)
        steps = run.notes.setdefault("steps", [0] * len(tasks))
        while run.step < run.total_steps:
            run.tick()
            turn = run.notes.get("turn", 0)
            game, replay, warm = games[turn], replays[turn], min(steps) >= args.learning_starts
            actions = act(game.actions, epsilon_at(steps[turn], args), game.observations, rng)
            step = game.step(actions)
            replay.store_targets(replay.heads)  # Of the states that were just acted on.
            replay.add(actions, step, game.observations)
            steps[turn] += envs
            run.step += envs
            log_episodes(run, tasks[turn], "train", step.episodes)

            if warm:
                for _ in range(times_due(run.step, envs, args.train_frequency)):
                    slots, weights = replay.sample(args.batch_size, beta=0.5, rng=rng)
                    losses = update(experts[turn], adapters[turn], replay.states(slots, weights))
                    replay.prioritise(slots, losses.distillation_loss, alpha=0.5, eps=1e-10)
                    if times_due(run.step, envs, 100 * args.train_frequency):
                        run.log("losses", **losses._asdict())
            run.notes["turn"] = next_task(args, steps, turn, bool(step.episodes))

        for replay in replays:
            replay.settle()  # Checks the last update's loss.
        scores = run.notes.setdefault("scores", {})
        for task in tasks:
            if task["name"] not in scores:
                policy = partial(act, task["actions"], 0.001)
                scores[task["name"]] = evaluate(run, task, "eval", args.final_episodes, policy)
        run.finish(master[0], {"network": layout, "tasks": tasks}, scores)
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
    q_values: Callable[[np.ndarray], Tensor],
    actions: int,
    epsilon: float,
    observations: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Choose among the first `actions` actions. [B, C, H, W] -> [B]."""
    random = rng.integers(actions, size=len(observations))
    greedy = rng.random(len(observations)) >= epsilon
    if not greedy.any():
        return random
    return np.where(greedy, q_values(observations)[:, :actions].argmax(1).cpu().numpy(), random)


def epsilon_at(step: int, args: Args) -> float:
    """Dopamine's schedule: flat until learning starts, then a straight line down to --end-e."""
    progress = min(1, max(0, step - args.learning_starts) / args.exploration_steps)
    return float(args.start_e + progress * (args.end_e - args.start_e))


def times_due(step: int, envs: int, period: int) -> int:
    """How many multiples of `period` the last `envs` steps passed: ratios ignore --num-envs."""
    return step // period - (step - envs) // period


# Replay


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
        targets, nodes = shares * self.levels[-1].sum(), np.zeros(len(shares), np.int64)
        for level in reversed(self.levels):
            sums = level[nodes].cumsum(1)
            targets = np.minimum(targets, np.nextafter(sums[:, -1], 0))
            passed = sums <= targets[:, None]
            targets, nodes = targets - (sums * passed).max(1), nodes * 32 + passed.sum(1)
        return nodes


class Replay:
    """Prioritised replay that holds each frame once, as bytes.

    Environment e owns slots e, e + envs, e + 2 × envs … A slot holds the newest frame of a state
    and, once `played`, what was done there. The slot after it holds the next state, so the last
    frame before a time-out and the state about to be acted on are slots that aren't played.
    """

    def __init__(self, capacity: int, steps: int, games: "Games") -> None:
        self.envs, channels, *size = games.observations.shape
        self.stack = games.stack
        self.size = min(capacity, 2 * steps + 16 * self.envs) // self.envs * self.envs
        if self.size < 8 * self.envs:
            stop("--buffer-size must leave at least 8 frames for each environment")
        shape = (self.size, *size, channels // self.stack)
        require_memory(math.prod(shape))
        self.frames = np.zeros(shape, np.uint8).transpose(0, 3, 1, 2)
        self.actions, self.rewards = np.zeros(self.size, np.int64), np.zeros(self.size, np.float32)
        self.played, self.terminal = np.zeros(self.size, bool), np.zeros(self.size, bool)
        self.history = np.zeros(self.size, np.int64)  # Earlier frames of the game in its stack.
        self.tree, self.heads = SumTree(self.size), np.arange(self.envs)
        self.filled, self.highest_priority = 0, 1.0
        self.pending: tuple[np.ndarray, Tensor, float, float] | None = None

    def start(self, ids: np.ndarray, observations: np.ndarray) -> None:
        """Begin new games in environments `ids`, keeping a last frame that is bootstrapped from."""
        before = self.heads[ids] - self.envs
        self.heads[ids] += self.envs * (self.played[before] & ~self.terminal[before])
        self.heads %= self.size
        self.write(self.heads[ids], observations[ids], 0)

    def add(self, actions: np.ndarray, step: "Step", observations: np.ndarray) -> None:
        """Store a step of every environment, with rewards clipped; `observations` follow resets."""
        self.settle()
        slots, self.heads = self.heads, (self.heads + self.envs) % self.size
        self.actions[slots], self.rewards[slots] = actions, step.rewards.clip(-1, 1)
        self.played[slots], self.terminal[slots] = True, step.terminated
        self.tree.set(slots, self.highest_priority)
        history = np.minimum(self.history[slots] + 1, self.stack - 1)
        self.write(self.heads, step.observations, history)
        if len(step.ended):
            self.start(step.ended, observations)

    def write(self, slots: np.ndarray, observations: np.ndarray, history: np.ndarray | int) -> None:
        self.frames[slots], self.history[slots] = observations[:, -self.frames.shape[1] :], history
        self.played[slots] = self.terminal[slots] = False
        self.filled = max(self.filled, int(slots.max()) + 1)
        # The oldest states, just ahead, lose a frame of their stack.
        self.tree.set(self.ahead(slots, self.stack).ravel(), 0)

    def ahead(self, slots: np.ndarray, n: int) -> np.ndarray:
        """Each slot and the n − 1 that follow it in its environment. [B] -> [B, n]."""
        return (slots[:, None] + self.envs * np.arange(n)) % self.size

    def observations(self, slots: np.ndarray) -> np.ndarray:
        """Rebuild the stacks; as in EnvPool, a game's first frame fills the stack. [B, C, H, W]."""
        back = np.minimum(np.arange(self.stack)[::-1], self.history[slots, None])
        stacks = self.frames[slots[:, None] - self.envs * back]
        return stacks.reshape(len(slots), -1, *self.frames.shape[2:])

    def sample(self, size: int, beta: float, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Stratified slots, and their importance weights over the batch's largest."""
        self.settle()
        slots = self.tree.find((np.arange(size) + rng.random(size)) / size)
        weights = self.tree.priorities[slots] ** -beta
        return slots, (weights / weights.max()).astype(np.float32)

    def prioritise(self, slots: np.ndarray, losses: Tensor, alpha: float, eps: float) -> None:
        """After `sample`. Reading the losses would wait for a GPU, so that is left to `settle`."""
        self.pending = slots, losses, alpha, eps

    def settle(self) -> None:
        if self.pending:
            (slots, losses, alpha, eps), self.pending = self.pending, None
            errors = losses.numpy(force=True).astype(np.float64)
            require_finite(errors.mean())
            priorities = (errors.clip(0) + eps) ** alpha
            self.tree.set(slots, priorities)
            self.highest_priority = max(self.highest_priority, float(priorities.max()))

    def arrays(self) -> list[np.ndarray]:
        columns = self.frames, self.actions, self.rewards, self.played, self.terminal, self.history
        return [*(column[: self.filled] for column in columns), *self.tree.levels, self.heads]

    def state_dict(self) -> dict[str, Any]:
        self.settle()
        arrays = [to_chunks(array) for array in self.arrays()]
        return {"filled": self.filled, "highest_priority": self.highest_priority, "arrays": arrays}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.filled, self.highest_priority = state["filled"], state["highest_priority"]
        for array, chunks in zip(self.arrays(), state["arrays"], strict=True):
            from_chunks(array, chunks)


class TaskReplay(Replay):
    """One task's states. With --store-targets it keeps its expert's outputs too, in memory only."""

    def __init__(self, run: "Run", games: "Games", expert: ExpertNetwork) -> None:
        args, self.device, self.expert = run.args, run.device, expert
        super().__init__(args.buffer_size // len(args.experts), args.total_timesteps, games)
        self.stored: list[Tensor] = []
        if args.store_targets:
            example = expert_targets(expert, upload(games.observations, self.device))
            self.stored = [t.new_empty(self.size, *t.shape[1:], device="cpu") for t in example]
        self.bytes_when_full = self.frames.nbytes + sum(column.nbytes for column in self.stored)

    def store_targets(self, slots: np.ndarray) -> None:
        if self.stored:
            targets = expert_targets(self.expert, upload(self.observations(slots), self.device))
            for column, part in zip(self.stored, targets, strict=True):
                column[slots] = part.cpu()

    def states(self, slots: np.ndarray, weights: np.ndarray) -> States:
        rows = [column.index_select(0, torch.from_numpy(slots)) for column in self.stored]
        observations, targets = self.observations(slots), Targets(*rows) if rows else None
        batch = States(torch.from_numpy(observations), torch.from_numpy(weights), targets)
        return upload_batch(batch, self.device)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        played = np.flatnonzero(self.played)
        for first in range(0, len(played), 256):
            self.store_targets(played[first : first + 256])


# Environment


class Step(NamedTuple):
    observations: np.ndarray  # Where an episode ended, its last frame.
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray  # The environments whose episode ended, by time-out too.
    episodes: list[tuple[float, int]]  # Their raw returns and lengths.
    info: dict[str, Any]  # EnvPool's.


class Games:
    """Copies of one game, each restarted as it ends, so that every step is a transition."""

    def __init__(self, task: dict[str, Any], count: int, seed: Sequence[int]) -> None:
        atari = is_atari(task["env_id"])
        # Frames are indexed [B, C, H, W]. In memory, colour stays last, as convolutions want it.
        options = task["options"] if atari else task["options"] | {"channel_first": False}
        self.axes, self.stack = ((0, 1, 2, 3), 4) if atari else ((0, 3, 1, 2), 1)
        self.pool = make_pool(task["env_id"], count, seed, options)
        self.actions = int(self.pool.action_space.n)
        self.observations: np.ndarray = self.pool.reset()[0].copy().transpose(self.axes)
        self.returns, self.lengths = np.zeros(count), np.zeros(count, int)

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> Step:
        """Step the environments `ids`, by default all. Act next on `self.observations`."""
        ids = np.arange(len(self.returns)) if ids is None else ids
        frames, rewards, terminated, truncated, info = self.pool.step(actions, ids)
        self.observations[ids] = frames = frames.transpose(self.axes)
        self.returns[ids] += rewards
        self.lengths[ids] += 1
        ended = ids[terminated | truncated]
        episodes = [(float(self.returns[i]), int(self.lengths[i])) for i in ended]
        if len(ended):
            # EnvPool spends the next step on the reset and ignores its action: take it here.
            first_frames = self.pool.step(np.zeros_like(ended), ended)[0]
            self.observations[ended] = first_frames.transpose(self.axes)
            self.returns[ended] = self.lengths[ended] = 0
        return Step(frames, rewards, terminated, ended, episodes, info)


def evaluate(run: "Run", task: dict[str, Any], split: str, episodes: int, policy: Any) -> Any:
    """Log and return the mean score of `policy(observations, rng)`, apart from training's draws."""
    if not episodes:
        return None
    seed = [run.args.seed, run.step, *split.encode()]
    # Each environment plays as many episodes as the others: the first to end would be the short.
    count = max(size for size in range(1, 65) if episodes % size == 0)
    games, rng = Games(task, count, seed), np.random.default_rng(seed)
    played = play_episodes(run, task, split, episodes, games, policy, rng)
    return log_episodes(run, task, split, played)


# ==================================================================================================
# Plumbing: checks, speed and the run folder. The algorithm ends here.
# ==================================================================================================


def stop(message: str) -> NoReturn:
    raise SystemExit(f"error: {message}")


@contextmanager
def stop_on(errors: Any, message: str) -> Iterator[None]:
    try:
        yield
    except errors as error:
        stop(f"{message} ({getattr(error, 'strerror', '') or str(error).partition(chr(10))[0]})")


def require_finite(loss: float) -> None:
    if not math.isfinite(loss):
        stop(f"the loss is {loss}: try a lower --learning-rate")


def check_range(
    args: Args, kind: Literal["positive", "0 or more", "share"], *names: str, **limits: int
) -> None:
    """`limits` are far above the papers' sizes: they keep a typo from hanging the run."""
    for name, most in (dict.fromkeys(names, 1 if kind == "share" else 2**31 - 1) | limits).items():
        value, positive = getattr(args, name), kind == "positive"
        if value is not None and not (0 < value <= most if positive else 0 <= value <= most):
            bounds = f"above 0 and at most {most:,}" if positive else f"from 0 to {most:,}"
            stop(f"--{name.replace('_', '-')} must be {bounds}, not {value}")


def fill_defaults(args: Args, column: int, **defaults: tuple[Any, ...]) -> None:
    """Take this column of the defaults. Where it has None, the argument does not apply."""
    for name, values in defaults.items():
        if getattr(args, name) is None:
            setattr(args, name, values[column])
        elif values[column] is None:
            stop(f"--{name.replace('_', '-')} does not apply to {vars(args)['env_id']}")


def is_atari(env_id: str) -> bool:
    return env_id.endswith("-v5")


def make_pool(env_id: str, count: int, seed: Sequence[int], options: dict[str, Any]) -> Any:
    import envpool

    if not is_atari(env_id):
        with stop_on(ImportError, "Procgen needs Qt 5. On Debian: sudo apt-get install libqt5gui5"):
            from envpool.procgen import ProcgenEnvSpec  # noqa: F401
    # EnvPool's own seed + i would make neighbouring runs share their streams.
    seeds = (np.random.SeedSequence(seed).generate_state(count) >> 1).tolist()
    sizes = {"num_envs": count, "num_threads": min(count, torch.get_num_threads())}
    return envpool.make_gymnasium(env_id, env_seed=seeds, **sizes, **options)


def memory_limit(root: Path = Path("/")) -> int:
    """Bytes: the least of the machine's, the Slurm job's, and each enclosing cgroup's."""
    slurm = os.environ.get
    per_cpu = int(slurm("SLURM_MEM_PER_CPU", 0)) * int(slurm("SLURM_CPUS_ON_NODE", 1))
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [2**20 * int(slurm("SLURM_MEM_PER_NODE", per_cpu))]
    groups = text_of(root / "proc/self/cgroup")
    for v1, group in re.findall(r"^\d+:(memory)?:/(.*)", groups, re.MULTILINE):
        name = "memory.limit_in_bytes" if v1 else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            text = text_of(root / "sys/fs/cgroup" / v1 / folder / name)
            limits += map(int, re.findall(r"\d+", text))
    return min(limit for limit in limits if limit)


def require_memory(needed: int, what: str = "the replay", flags: str = "--buffer-size") -> None:
    if needed > (limit := memory_limit()):
        stop(f"{what} needs {needed / 1e9:.1f} GB, of {limit / 1e9:.1f}: lower {flags}")


def to_chunks(array: np.ndarray) -> list[Tensor]:
    """Views of about 64 MiB, so that neither saving nor loading holds the array twice."""
    return [torch.from_numpy(part) for part in np.array_split(array, 1 + array.nbytes // 2**26)]


def from_chunks(array: np.ndarray, chunks: list[Tensor]) -> None:
    """Fill the start of `array`, freeing each chunk once it is copied."""
    while chunks:
        chunk = chunks.pop(0).numpy()
        array[: len(chunk)] = chunk
        array = array[len(chunk) :]


def tune_cpu(run: "Run") -> None:
    # Tiny probabilities and Adam moments otherwise slow a CPU down severalfold.
    run.callback(torch.set_flush_denormal, False)
    torch.set_flush_denormal(True)
    # glibc otherwise hands freed activations back, and every update faults them in again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
        mallopt(-3, 2**25)  # M_MMAP_THRESHOLD


def place(network: nn.Module, run: "Run") -> Any:
    """Put `network` on the run's device, with the fast paths that its flags ask for."""
    args, cuda, cudnn = run.args, run.device.type == "cuda", torch.backends.cudnn
    if args.cuda_graphs and (args.plain or not cuda):
        stop("--cuda-graphs needs a GPU, and does not go with --plain or --no-cuda")
    if args.full_bfloat16 and (args.plain or args.bfloat16):
        stop("--full-bfloat16 does not go with --plain or --bfloat16")
    hardware = (
        torch.cuda.is_bf16_supported(False) if cuda else torch.cpu._is_avx512_bf16_supported()
    )
    if args.full_bfloat16 and not hardware:  # Emulated, it is slower than float32.
        stop(f"--full-bfloat16 needs bfloat16 in hardware, which this {run.device} device lacks")
    if not args.plain:
        tune_cpu(run)
    run.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
    run.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
    cudnn.deterministic |= args.torch_deterministic
    cudnn.benchmark |= args.cudnn_benchmark
    layout = torch.contiguous_format if args.plain else torch.channels_last
    for encoder in network.modules():
        if isinstance(encoder, Encoder):
            encoder.layout, encoder.autocast = layout, args.bfloat16
            encoder.chunk_rows = None if args.plain else encoder.chunk_rows
    return network.to(run.device, memory_format=layout)  # type: ignore[call-overload]


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Queue a copy without waiting for the device. Frames travel as bytes."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def upload_batch(batch: Any, device: torch.device) -> Any:
    """`batch` with its tensors on the device. They travel in one piece, and keep their layout."""
    if device.type == "cpu":
        return batch
    tensors = [leaf for leaf in tree_leaves(batch) if isinstance(leaf, Tensor)]
    sizes = [math.ceil(tensor.nbytes / 64) * 64 for tensor in tensors]  # Each starts aligned.
    packed = torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=device.type == "cuda")

    def views(whole: Tensor) -> Iterator[Tensor]:
        for part, tensor in zip(whole.split(sizes), tensors, strict=True):
            yield part.view(tensor.dtype).as_strided(tensor.shape, tensor.stride())

    for view, tensor in zip(views(packed), tensors, strict=True):
        view.copy_(tensor)
    arrived = views(packed.to(device, non_blocking=True))
    return tree_map_only(Tensor, lambda _: next(arrived), batch)


def working_copy(master: nn.Module, optimizer: torch.optim.Optimizer, args: Args) -> Any:
    """`master`; or with --full-bfloat16 a rounded copy, as Adam's steps are too small for that."""
    if not args.full_bfloat16:
        return master
    working = copy.deepcopy(master)
    originals = dict(zip(working.parameters(), master.parameters(), strict=True))

    @torch.compiler.disable
    def pass_gradient_on(rounded: Any) -> None:
        originals[rounded].grad, rounded.grad = rounded.grad.float(), None

    def round_again(*_: object) -> None:
        for rounded, original in originals.items():
            rounded.data.copy_(original.data)

    for rounded in originals:
        rounded.data = rounded.data.bfloat16()
        rounded.register_post_accumulate_grad_hook(pass_gradient_on)
    optimizer.register_step_post_hook(round_again)
    optimizer.register_load_state_dict_post_hook(round_again)
    return working


def graphed(function: Callable[..., Any], args: Args) -> Callable[..., Any]:
    """With --cuda-graphs, replay a recording: it runs no Python, and overwrites its last output."""
    if not args.cuda_graphs:
        return function
    stream, calls, graphs = torch.cuda.Stream(), Counter[object](), {}

    def replay(*inputs: Any) -> Any:
        shapes = tuple(getattr(leaf, "shape", leaf) for leaf in tree_leaves(inputs))
        calls[shapes] += 1
        if calls[shapes] <= 3:  # Lazy set-up, such as Adam's moments, must not be recorded.
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                outputs = function(*inputs)
            torch.cuda.current_stream().wait_stream(stream)
            return outputs
        if shapes not in graphs:
            graph, slots = torch.cuda.CUDAGraph(), tree_map_only(Tensor, torch.clone, inputs)
            with torch.cuda.graph(graph, stream=stream):
                graphs[shapes] = graph, slots, function(*slots)
        graph, slots, outputs = graphs[shapes]
        for slot, given in zip(tree_leaves(slots), tree_leaves(inputs), strict=True):
            if isinstance(slot, Tensor):
                slot.copy_(given)
        graph.replay()
        return outputs

    return replay


def on_arrays(function: Callable[[Tensor], Tensor], run: "Run", rows: int = 0) -> Any:
    """`function` of an array. Evaluation's batches keep shrinking, so only `rows` get a graph."""
    fast = graphed(function, run.args)
    return lambda array: (fast if len(array) == rows else function)(upload(array, run.device))


def accelerate(update: Callable[..., Any], optimizer: Any, args: Args) -> Any:
    """`update`, compiled and recorded as a CUDA graph if the flags ask for that."""
    if args.compile:
        optimizer.step = torch.compiler.disable(optimizer.step)  # It is already one kernel.
        update = torch.compile(update, dynamic=False)

    def detached(*inputs: Any) -> Any:
        recording = args.cuda_graphs and torch.cuda.is_current_stream_capturing()
        for group in optimizer.param_groups:
            group["capturable"] = recording
        return tree_map_only(Tensor, Tensor.detach, update(*inputs))

    return graphed(detached, args)


FORMAT_VERSION = 1
RESULT_FILES = ("episodes.csv", "model.safetensors", "states.npz")
LOGGING_FLAGS = {"run_dir", "exp_name", "track", "wandb_project_name", "wandb_entity"}
MACHINE_FLAGS = {
    *("cuda", "require_cuda", "compile", "cuda_graphs", "cudnn_benchmark"),
    *("act_on_host", "checkpoint_seconds", "allow_edited_script"),
}


def as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))


def run_settings(args: Args) -> dict[str, Any]:
    """What affects the result, less the flags that are off and the keywords at their defaults."""
    settings = {}
    for field in fields(args):
        value = getattr(args, field.name)
        idle = value == field.default if field.kw_only else value is None or value is False
        if not idle and field.name not in LOGGING_FLAGS | MACHINE_FLAGS:
            settings[field.name] = value
    return dict(as_json(settings))


def text_of(system_file: Path) -> str:
    return system_file.read_text() if os.access(system_file, os.R_OK) else ""


def choose_device(args: Args) -> torch.device:
    build = f"PyTorch {torch.__version__}"
    if args.cuda and torch.cuda.is_available():
        with stop_on(RuntimeError, f"{build} cannot run on this GPU; --no-cuda uses the CPU"):
            torch.ones(1, device="cuda").item()  # A card too old for the build is "available" too.
        print(f"device: cuda, {torch.cuda.get_device_name()}")
        return torch.device("cuda")
    cause = f"{build} finds no usable GPU (see nvidia-smi)" if args.cuda else "--no-cuda is given"
    if args.require_cuda:
        stop(f"--require-cuda is given, but {cause}")
    if args.cuda and (shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()):
        print(f"warning: using the CPU on a machine with NVIDIA's driver: {cause}", file=sys.stderr)
    print("device: cpu")
    return torch.device("cpu")


def provenance(device: torch.device) -> dict[str, Any]:
    git = ["git", "-C", str(Path(__file__).parent), "rev-parse", "HEAD"]
    head = shutil.which("git") and subprocess.run(git, capture_output=True, text=True).stdout
    commit = (head or os.environ.get("GIT_COMMIT", "")).strip() or None
    packages = [name for name in ("torch", "numpy", "envpool") if name in sys.modules]
    versions = {"python": platform.python_version()} | {p: metadata.version(p) for p in packages}
    cpu = re.search(r"model name\s*: (.*)", text_of(Path("/proc/cpuinfo")))
    hardware = {"cpu": cpu[1] if cpu else platform.machine(), "threads": torch.get_num_threads()}
    hardware["gpu"] = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    return {"git_commit": commit, "versions": versions, "hardware": hardware}


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A temporary file, which takes the place of `path` once it is whole and on the disk."""
    unfinished = path.with_name(f".{path.name}.tmp")
    with stop_on(Exception, f"cannot write {path} (is the disk full?); any earlier one is kept"):
        try:
            yield unfinished
            with unfinished.open("rb") as file:
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


def read(path: Path, reader: Callable[[Path], Any]) -> Any:
    with stop_on(Exception, f"cannot read {path}, which is left as it is"):
        return reader(path)


def read_json(path: Path) -> dict[str, Any]:
    return dict(read(path, lambda file: dict(json.loads(file.read_bytes()))))


def sha256_of(path: Path) -> str:
    return hashlib.sha256(read(path, Path.read_bytes)).hexdigest()


def require_intact(path: Path) -> None:
    """Compare a finished run's file with its digest, if result.json has one."""
    recorded = read_json(path.with_name("result.json")).get("sha256", {})
    if path.name in recorded and sha256_of(path) != recorded[path.name]:
        stop(f"{path} has changed since its run finished: restore it, or train in a new folder")


def read_config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    if (found := config.get("format_version")) != FORMAT_VERSION:
        stop(f"{folder} has format version {found}; this script reads version {FORMAT_VERSION}")
    return config


class Run(ExitStack):
    """A locked run folder. `step`, `notes` and whatever is attached survive an interruption."""

    def __init__(self, args: Args, total_steps: int, **more_settings: Any) -> None:
        super().__init__()
        check_range(args, "0 or more", "checkpoint_seconds")
        self.args, self.total_steps = args, total_steps
        self.settings = run_settings(args) | more_settings
        self.sha256 = sha256_of(Path(__file__))
        digest = hashlib.sha256(f"{self.settings}{self.sha256}".encode()).hexdigest()[:10]
        name = f"{self.settings.get('env_id', '')}__{args.exp_name}__{args.seed}__{digest}"
        default = Path("runs", name.lstrip("_").replace("/", "-"))
        self.dir = Path(args.run_dir or default).expanduser()
        self.checkpoint, self.signal = self.dir / "checkpoint.pt", 0

    def begin(self) -> bool:
        """Lock the folder and read its checkpoint. False if the run is already finished."""
        kept = f"any checkpoint in {self.dir} is kept, and the same command resumes"
        self.enter_context(stop_on(OSError, f"a file failed; {kept}"))
        with stop_on(OSError, f"cannot use {self.dir} as a run folder"):
            self.dir.mkdir(parents=True, exist_ok=True)
            lock = self.enter_context((self.dir / ".lock").open("w"))
        with stop_on(BlockingIOError, f"another process is training in {self.dir}"):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if (self.dir / "config.json").exists():
            config = read_config(self.dir)
            old = config["settings"] | {"algorithm": config["algorithm"]}
            new = self.settings | {"algorithm": Args.algorithm}
            # A keyword's default may have been edited since, so compare the values themselves.
            keywords = {field.name for field in fields(Args) if field.kw_only} - LOGGING_FLAGS
            for name in (keywords - MACHINE_FLAGS) & config["args"].keys():
                old[name], new[name] = config["args"][name], as_json(getattr(self.args, name))
            if names := [name for name in old | new if old.get(name) != new.get(name)]:
                changes = "; ".join(f"{n} was {old.get(n)}, is now {new.get(n)}" for n in names)
                stop(f"{self.dir} holds another run ({changes}): choose a new --run-dir")
        elif any(self.dir.glob("[!.]*")):
            stop(f"{self.dir} is neither empty nor a run folder")
        for unfinished in self.dir.glob(".*.tmp"):
            unfinished.unlink()
        if (self.dir / "result.json").exists():
            for weights in self.dir.glob("model.safetensors"):
                read(weights, safetensors.torch.load_file)
            for name in RESULT_FILES:
                require_intact(self.dir / name)
            self.checkpoint.unlink(missing_ok=True)
            if read_config(self.dir)["script_sha256"] != self.sha256:
                print("warning: another version of this script began that run", file=sys.stderr)
            print(f"{self.dir} is finished")
            return False
        self.device = choose_device(self.args)
        self.saved: dict[str, Any] = {"step": 0, "notes": {}, "resumes": [], "seconds": 0}
        if self.checkpoint.exists():
            load = partial(torch.load, map_location="cpu", weights_only=True)
            self.saved = read(self.checkpoint, load)
            if self.saved["script_sha256"] != self.sha256 and not self.args.allow_edited_script:
                stop(f"this script changed since {self.checkpoint}: pass --allow-edited-script")
            resume = {"step": self.saved["step"], "script_sha256": self.sha256}
            self.saved["resumes"].append(resume | provenance(self.device))
        self.step, self.notes = self.saved["step"], self.saved["notes"]
        self.callback(self.clear_false_start)
        self.open_logs()
        self.last_saved = time.monotonic()
        self.zero = np.array([self.last_saved, time.process_time()]) - self.saved["seconds"]
        for number in (signal.SIGINT, signal.SIGTERM):
            self.callback(signal.signal, number, signal.signal(number, self.note_signal))
        return True

    def clear_false_start(self) -> None:
        """A run that fails before its first step leaves the folder free for corrected settings."""
        if not self.step and not self.checkpoint.exists():
            for file in [*self.dir.glob("events.out.*"), self.dir / "episodes.csv"]:
                file.unlink(missing_ok=True)
            (self.dir / "config.json").unlink(missing_ok=True)

    def note_signal(self, number: int, _frame: object) -> None:
        self.signal = number
        if number == signal.SIGINT:  # A second Ctrl-C does not wait for the checkpoint.
            signal.signal(number, signal.SIG_DFL)

    def attach(self, **parts: Any) -> None:
        """Name the modules, optimisers, replays and generators to save, and restore them."""
        self.parts = parts
        for name, state in self.saved.pop("parts", {}).items():
            if isinstance(parts[name], np.random.Generator):
                parts[name].bit_generator.state = state
            else:
                parts[name].load_state_dict(state)

    def open_logs(self) -> None:
        args, logged = self.args, self.saved.get("csv_bytes", 0)
        if args.track:
            with stop_on(ImportError, "--track needs Weights & Biases: pip install wandb"):
                import wandb
            where = {"project": args.wandb_project_name, "entity": args.wandb_entity}
            about = {"name": self.dir.name, "config": asdict(args), "sync_tensorboard": True}
            self.callback(wandb.init(**where, **about).finish)
        if not logged:
            config = {"format_version": FORMAT_VERSION, "algorithm": Args.algorithm}
            config |= {"args": asdict(args), "settings": self.settings}
            config |= {"script_sha256": self.sha256} | provenance(self.device)
            with writing(self.dir / "config.json") as file:
                file.write_text(json.dumps(config, indent=1, default=str))
        self.csv = self.enter_context((self.dir / "episodes.csv").open("a", newline=""))
        if self.csv.tell() < logged:
            stop(f"{self.csv.name} is shorter than when the checkpoint was saved")
        self.csv.truncate(logged)  # Rows after the checkpoint are played again.
        self.episodes = csv.writer(self.csv, lineterminator="\n")
        if not logged:
            self.episodes.writerow(["step", "agent", "task", "split", "return", "length"])
        self.board = self.enter_context(SummaryWriter(str(self.dir), purge_step=self.step + 1))
        if getattr(args, "learning_starts", 0) >= args.total_timesteps:
            print("warning: --learning-starts is not below --total-timesteps", file=sys.stderr)
        print(f"{'resuming' if self.step else 'training'} in {self.dir}", flush=True)
        self.bar = self.enter_context(tqdm(total=self.total_steps, initial=self.step, unit="step"))

    def seconds(self) -> list[float]:
        """Wall and CPU time spent training, over all the attempts."""
        return list((np.array([time.monotonic(), time.process_time()]) - self.zero).tolist())

    def log(self, group: str, **values: Any) -> None:
        """Send each value's mean to TensorBoard, as group/name."""
        for name, value in values.items():
            mean = torch.as_tensor(value).double().mean()
            self.board.add_scalar(f"{group}/{name}", mean, self.step)
        self.board.add_scalar("charts/SPS", self.step / self.seconds()[0], self.step)

    def tick(self) -> None:
        """Call wherever the run could resume: saves when due, and before a signal ends it."""
        self.bar.update(self.step - self.bar.n)
        if not self.signal and time.monotonic() - self.last_saved < self.args.checkpoint_seconds:
            return
        self.csv.flush()
        os.fsync(self.csv.fileno())
        state = self.saved | {"step": self.step, "notes": self.notes, "seconds": self.seconds()}
        state |= {"script_sha256": self.sha256, "csv_bytes": os.fstat(self.csv.fileno()).st_size}
        state["parts"] = {
            name: p.bit_generator.state if isinstance(p, np.random.Generator) else p.state_dict()
            for name, p in self.parts.items()
        }
        with writing(self.checkpoint) as file:
            torch.save(state, file)
        self.last_saved = time.monotonic()
        if self.signal:
            self.bar.close()
            print(f"saved at step {self.step}; the same command resumes")
            raise SystemExit(128 + self.signal)

    def finish(self, network: nn.Module, about: dict[str, Any], scores: dict[str, Any]) -> None:
        """Write the weights, with `about` to rebuild them, and then the mark of a finished run."""
        self.bar.update(self.step - self.bar.n)
        self.csv.flush()
        os.fsync(self.csv.fileno())
        weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
        with writing(self.dir / "model.safetensors") as file:
            file.write_bytes(safetensors.torch.save(weights, {"about": json.dumps(as_json(about))}))
        wall, cpu = self.seconds()
        result = {"scores": scores, "steps": self.step, "wall_seconds": wall, "cpu_seconds": cpu}
        files = [self.dir / name for name in RESULT_FILES]
        result["sha256"] = {file.name: sha256_of(file) for file in files if file.exists()}
        with writing(self.dir / "result.json") as file:
            file.write_text(json.dumps(result | {"resumes": self.saved["resumes"]}, indent=1))
        self.checkpoint.unlink(missing_ok=True)
        self.bar.write(f"finished {self.dir}: {json.dumps(scores)}")


def read_expert(folder: Path, algorithm: str) -> tuple[dict[str, Tensor], dict[str, Any], str]:
    """A finished run's weights, what rebuilds its network, and the digest of their file."""
    if not (folder / "config.json").is_file():
        stop(f"{folder} is not a run folder: train one with {algorithm}.py")
    if (found := read_config(folder)["algorithm"]) != algorithm:
        stop(f"{folder} was trained by {found}.py, not by {algorithm}.py")
    if not (folder / "result.json").exists():
        stop(f"{folder} is not finished: run its command again to resume it")
    path = folder / "model.safetensors"
    with read(path, partial(safetensors.safe_open, framework="pt")) as file:
        about = json.loads(file.metadata()["about"])
    require_intact(path)
    return safetensors.torch.load_file(path), about, sha256_of(path)


def load_experts(folders: Sequence[Path]) -> tuple[list[Any], list[Any], dict[str, Any], list[str]]:
    """The experts, their tasks, a student's layout with room for the most actions, and digests."""
    experts, tasks, layouts, digests = [], [], [], []
    for folder in folders:
        weights, about, digest = read_expert(folder, "rainbow_expert")
        layouts.append(about["network"])
        for key, what in (("shape", "observations"), ("encoder", "encoder"), ("atoms", "atoms")):
            own, first = (layout.get(key, "the default") for layout in (layouts[-1], layouts[0]))
            if own != first:
                stop(f"experts differ in {what}: {folders[0]} has {first}, {folder} has {own}")
        tasks += about["tasks"]
        if (name := tasks[-1]["name"]) in [task["name"] for task in tasks[:-1]]:
            stop(f"{folder} is a second expert for {name}")
        experts.append(ExpertNetwork(**layouts[-1]))
        experts[-1].load_state_dict(weights)
        digests.append(digest)
    return experts, tasks, max(layouts, key=lambda layout: layout["actions"]), digests


def place_expert(expert: ExpertNetwork, run: Run) -> Any:
    """On the run's device, and in the precision that its student computes in."""
    if run.args.full_bfloat16:
        for weight in expert.parameters():
            weight.data = weight.data.bfloat16()
    return place(expert, run)


def play_episodes(
    run: Run, task: Any, split: str, episodes: int, games: Any, policy: Any, rng: Any
) -> list[Any]:
    """Play an equal share in each environment. A resumed run goes on where this was cut.

    Dropping the episodes under way would favour short ones, and EnvPool's state cannot be saved.
    So each environment repeats its `moves`, in which Procgen's action -1 skips a whole episode.
    """
    count = len(games.observations)
    fresh = {"left": [episodes // count] * count, "moves": [[] for _ in range(count)], "played": []}
    notes = run.notes.setdefault("evaluation", fresh)
    left, moves, played = notes["left"], notes["moves"], notes["played"]
    rng.bit_generator.state = notes.get("rng", rng.bit_generator.state)
    for t in range(max(map(len, moves))):
        if run.signal:
            run.tick()
        if ids := [i for i in range(count) if left[i] and t < len(moves[i])]:
            games.step(np.array([moves[i][t] for i in ids]), np.array(ids))
    with tqdm(total=episodes, desc=split, unit="episode", position=0, leave=False) as bar:
        while ids := [i for i in range(count) if left[i]]:
            notes["rng"] = rng.bit_generator.state
            run.tick()
            actions = policy(games.observations[ids], rng)
            step = games.step(actions, np.array(ids))
            for i, action in zip(ids, actions.tolist(), strict=True):
                moves[i].append(action)
            for i in step.ended:
                left[i] -= 1
                if not is_atari(task["env_id"]):
                    moves[i] = [-1] * (episodes // count - left[i])
            played += step.episodes
            bar.update(len(played) - bar.n)
    del run.notes["evaluation"]
    return list(played)


def log_episodes(run: Run, task: dict[str, Any], split: str, episodes: list[Any]) -> float | None:
    """Record raw returns and lengths. Returns the mean return, if there is one."""
    if not episodes:
        return None
    run.episodes.writerows([run.step, run.args.seed, task["name"], split, *e] for e in episodes)
    score, length = np.mean(episodes, 0).tolist()
    prefix = "episodic" if split == "train" else split
    run.log("charts", **{f"{prefix}_return": score, f"{prefix}_length": length})
    return float(score)


def main() -> None:
    train(tyro.cli(Args, description=__doc__))


if __name__ == "__main__":
    main()
