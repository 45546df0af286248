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

import ast
import copy
import csv
import ctypes
import errno
import fcntl
import hashlib
import itertools
import json
import math
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, NoReturn, Self

if __name__ == "__main__":  # Threads that spin for long crawl when another program takes a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # PyTorch reads this as it loads.

import numpy as np
import safetensors.torch
import torch
import tyro
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only
from tqdm import tqdm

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

    # The tasks
    experts: tuple[Path, ...]
    """run folders of rainbow_expert.py, one for each task"""
    seed: int = 1
    """seed of the whole run"""
    total_timesteps: Int = BY_GAME
    """agent steps on each task (Procgen 200,000, Atari 750,000)"""
    num_envs: int = 1
    """environments played side by side on the task in play; no ratio depends on it"""
    task_order: Literal["fewest-steps", "in-turn", "each-step"] | None = None
    """who plays next: after an episode, the task with the fewest steps or the next in turn; or the
    next after every step (fewest-steps with one environment, each-step with more)"""
    final_episodes: int = 10
    """evaluation episodes on each task after training"""

    # Learning
    feature_coef: float = 0.01
    """weight of the squared error to the expert's last convolution"""
    adapter: bool = True
    """pass the student's features through a 1×1 convolution per task; the released code has none"""
    learning_rate: float = 6.25e-5
    """Adam's step size"""
    buffer_size: int = 1_000_000
    """frames in all the replays together, split evenly between tasks"""
    store_targets: bool = False
    """keep the expert's outputs beside each frame, instead of asking it at every draw"""
    batch_size: int = 32
    """states in an update"""
    learning_starts: Int = BY_GAME
    """agent steps on every task before the first update (Procgen 2,000, Atari 10,000)"""
    train_frequency: int = 4
    """agent steps between updates"""

    # Exploration
    start_e: Float = BY_GAME
    """probability of a random action until learning starts (Procgen --end-e, Atari 1)"""
    end_e: float = 0.01
    """probability of a random action in the end; it is 0.001 in evaluation"""
    exploration_steps: int = 25_000
    """agent steps on a task over which that probability falls"""

    # The device
    cuda: bool = True
    """use a GPU if there is one"""
    require_cuda: bool = False
    """stop if there is no usable GPU, instead of training on the CPU"""
    full_bfloat16: bool = False
    """run the whole network in bfloat16, with losses and Adam in float32; needs hardware for it"""
    compile: bool = False
    """compile the losses with torch.compile, which takes a minute or more"""
    cuda_graphs: bool = False
    """replay acting, the losses and their gradients as CUDA graphs"""
    cudnn_benchmark: bool = False
    """let cuDNN time its kernels, and keep the fastest"""
    torch_deterministic: bool = False
    """make cuDNN choose deterministic kernels; other sums on a GPU still vary"""

    # The run folder and the logs
    run_dir: Path | None = None
    """the run folder; by default under runs/, named after the settings and this file"""
    exp_name: str = algorithm
    """a name for the experiment, which goes into the default run folder's"""
    checkpoint_seconds: float = 900
    """seconds between checkpoints"""
    keep_checkpoint: bool = False
    """keep the last checkpoint, so that the same command with more steps goes on from it"""
    allow_edited_script: bool = False
    """accept a --run-dir that another version of this file wrote, and resume it"""
    track: bool = False
    """mirror the logs to Weights & Biases (needs the wandb package)"""
    wandb_project_name: str = "action-clusters"
    """the Weights & Biases project"""
    wandb_entity: str | None = None
    """the Weights & Biases team"""

    def __post_init__(self) -> None:
        if not self.experts:
            stop("--experts needs at least one run folder")
        self.experts = tuple(Path(folder).expanduser() for folder in self.experts)
        # With several environments an episode lasts for so many updates that other tasks fade.
        self.task_order = self.task_order or ("each-step" if self.num_envs > 1 else "fewest-steps")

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
        require_an_update(args.total_timesteps, args.learning_starts, args.train_frequency)
        return args


# Network: the student's is the same as its experts'


class Encoder(nn.Sequential):
    """The layers that see pixels."""

    chunk_rows = 128  # A CPU takes so many at a time, whose activations stay in its cache.

    def encode(self, observations: Tensor) -> Tensor:
        """From values of 0 to 255, bytes or floats, to features in the weights' precision."""
        chunked = observations.is_cpu and not torch.compiler.is_compiling()
        parts = observations.split(self.chunk_rows) if chunked else [observations]
        dtype, layout = next(self.parameters()).dtype, torch.channels_last
        features = [self(part.contiguous(memory_format=layout).to(dtype) / 255) for part in parts]
        return torch.cat(features) if len(features) > 1 else features[0]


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
    student: ExpertNetwork, adapter: nn.Module, expert: ExpertNetwork, batch: States, coef: float
) -> StudentLosses:
    """Cross-entropy to the expert's atoms, summed over its actions, plus the feature error."""
    targets = batch.stored_targets or expert_targets(expert, batch.observations)
    features = student.features(batch.observations)
    log_probs = student.log_probs(features)[:, : targets.probs.shape[1]]
    imitation = -(targets.probs * log_probs).sum((1, 2))
    error = adapter(features).float() - targets.features.float()
    rows = imitation + coef * error.square().sum((1, 2, 3))
    return StudentLosses((batch.weights * rows).mean(), rows)


# Training
#
# `run` is the run folder. `begin` is False if that is finished, `attach` restores what it is given
# from a checkpoint, and `tick` saves one when it is due. `run.step` and `run.notes` are in it too.
# `place`, `on_arrays` and `accelerate` change only where and how fast things run. `master` has
# the float32 weights, and is the network itself unless --full-bfloat16 makes a rounded copy.


def train(args: Args) -> Path:
    """Algorithm 1: train, or resume, one student. Returns its run folder."""
    experts, tasks, layout, digests = load_experts(args.experts)
    args, envs = args.for_game(tasks[0]["env_id"]), args.num_envs
    steps_each = math.ceil(args.total_timesteps / envs) * envs
    with Run(args, steps_each * len(tasks), experts=digests) as run:
        if not run.begin():
            return run.dir
        run.about = {"network": layout, "tasks": tasks}
        games, student, adapters, optimizer, replays, rng = set_up_student(run, experts)
        act = partial(epsilon_greedy, on_arrays(student, run, envs))
        losses_of = accelerate(actor_mimic_losses, args.compile, args.cuda_graphs)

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

            # Where tasks rotate, one common count could give every update to the same task.
            count = steps[turn] if args.task_order == "each-step" else run.step
            for _ in range(times_due(count, envs, args.train_frequency) if warm else 0):
                slots, weights = replay.sample(args.batch_size, beta=0.5, rng=rng)
                batch = replay.states(slots, weights)
                losses = losses_of(student, adapters[turn], experts[turn], batch, args.feature_coef)
                optimizer.zero_grad()
                losses.loss.backward()
                optimizer.step()
                replay.prioritise(slots, losses.distillation_loss, alpha=0.5, eps=1e-10)
                if times_due(count, envs, 100 * args.train_frequency):
                    run.log("losses", **losses._asdict())
            run.notes["turn"] = next_task(args, steps, turn, bool(step.episodes))

        finish_student(run, replays, act)
    return run.dir


def set_up_student(run: "Run", experts: Sequence[ExpertNetwork]) -> tuple[Any, ...]:
    args, layout, tasks = run.args, run.about["network"], run.about["tasks"]
    tune_device(run, layout["encoder"])
    games = [Games(task, args.num_envs, [args.seed, run.step, i]) for i, task in enumerate(tasks)]
    rng = np.random.default_rng([args.seed, 1, 1])
    torch.manual_seed(args.seed)
    student = ExpertNetwork(**layout)
    width = student.channels
    adapters = [nn.Conv2d(width, width, 1) if args.adapter else nn.Identity() for _ in tasks]
    master = place(nn.ModuleList([student, *adapters]), run.device)
    optimizer = torch.optim.Adam(master.parameters(), args.learning_rate, eps=1.5e-4, fused=True)
    student, *adapters = working_copy(master, optimizer, args)
    for weight in place(nn.ModuleList(experts), run.device).parameters():
        weight.data = weight.data.to(next(student.parameters()).dtype)
    replays = [TaskReplay(run, game, expert) for game, expert in zip(games, experts, strict=True)]
    require_memory(sum(replay.bytes_when_full for replay in replays))
    buffers = {f"replay{i}": replay for i, replay in enumerate(replays)}
    run.attach(trained=master, optimizer=optimizer, rng=rng, **buffers)
    for replay, game in zip(replays, games, strict=True):
        replay.start(np.arange(args.num_envs), game.observations)
    return games, student, adapters, optimizer, replays, rng


def finish_student(run: "Run", replays: Sequence["TaskReplay"], act: Any) -> None:
    for replay in replays:
        replay.settle()  # Checks the last update's loss.
    run.save_weights(run.parts["trained"][0])  # The student, without its adapters.
    scores = run.notes.setdefault("scores", {})
    for task in run.about["tasks"]:
        if task["name"] not in scores:
            policy = partial(act, task["actions"], 0.001)
            scores[task["name"]] = evaluate(run, task, "eval", run.args.final_episodes, policy)
    run.finish(scores)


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
        # A run that is trained further has a tree of another size, so only the leaves are read.
        leaves = len(self.arrays()) - len(self.tree.levels) - 1
        for index in (*range(leaves), -1):
            from_chunks(self.arrays()[index], state["arrays"][index])
        priorities = torch.cat(state["arrays"][leaves]).numpy().ravel()[: self.filled]
        self.tree.priorities[: self.filled] = priorities
        self.tree.set(np.arange(0, self.filled, 32), priorities[::32])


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
        if truncated.any():  # EnvPool calls it a time-out even if the game did end on that step.
            over = info.get("terminated", info.get("prev_level_complete", 0))  # Atari, Procgen.
            terminated = terminated | truncated & (over == 1)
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
    """Log and return the mean score of `policy(observations, rng)`, apart from training's draws.

    After a stop it starts again from its seed: the episodes that had ended would be the short ones.
    """
    if not episodes:
        return None
    seed = [run.args.seed, run.step, *split.encode()]
    count = max(size for size in range(1, 65) if episodes % size == 0)
    games, rng = Games(task, count, seed), np.random.default_rng(seed)
    left, played = np.full(count, episodes // count), list[Any]()  # An equal share for each.
    while len(ids := np.flatnonzero(left)):
        run.tick(f"{split}: {len(played)} of {episodes} episodes")
        step = games.step(policy(games.observations[ids], rng), ids)
        left[step.ended] -= 1
        played += step.episodes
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
    # The pool's threads inherit flush-to-zero, under which a few Procgen episodes play differently.
    was_flushing = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(False)
    pool = envpool.make_gymnasium(env_id, env_seed=seeds, **sizes, **options)
    torch.set_flush_denormal(was_flushing)
    return pool


def require_an_update(steps: int, learning_starts: int, frequency: int) -> None:
    if steps - steps % frequency <= learning_starts:
        stop(f"{steps:,} steps end before any update: lower --learning-starts, or train for longer")


def require_memory(needed: int, what: str = "the replay", flags: str = "--buffer-size") -> None:
    if needed > (limit := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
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


def use_one_thread(run: "Run") -> None:
    """A small network gains little from more, and loses much once another program takes a core."""
    if "OMP_NUM_THREADS" not in os.environ:
        run.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)


def tune_device(run: "Run", encoder: str) -> None:
    """Turn on the fast paths that the run's flags ask for, or refuse them."""
    args, cuda = run.args, run.device.type == "cuda"
    if args.cuda_graphs and not cuda:
        stop("--cuda-graphs needs a GPU, and does not go with --no-cuda")
    native = torch.cuda.is_bf16_supported(False) if cuda else torch.cpu._is_avx512_bf16_supported()
    if args.full_bfloat16 and not native:  # Emulated, it is slower than float32.
        stop(f"--full-bfloat16 needs bfloat16 in hardware, which this {run.device} device lacks")
    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.backends.cudnn.benchmark = args.cudnn_benchmark
    tune_cpu(run)
    if encoder in ("pooled", "small"):
        use_one_thread(run)


def place(network: nn.Module, device: torch.device) -> Any:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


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


def on_arrays(function: Callable[[Tensor], Tensor], run: "Run", rows: int = 0) -> Any:
    """`function` of an array. Evaluation's batches keep shrinking, so only `rows` get a graph."""
    fast = accelerate(function, compiled=False, graphs=run.args.cuda_graphs)
    return lambda array: (fast if len(array) == rows else function)(upload(array, run.device))


def accelerate(function: Callable[..., Any], compiled: bool, graphs: bool) -> Any:
    """`function`, compiled by PyTorch, replayed as a CUDA graph, both or neither."""
    if not graphs:
        return torch.compile(function, dynamic=False) if compiled else function
    how: dict[str, Any] = {"mode": "reduce-overhead"} if compiled else {"backend": "cudagraphs"}
    recorded = torch.compile(function, dynamic=False, **how)

    def replay(*inputs: Any) -> Any:
        torch.compiler.cudagraph_mark_step_begin()  # Earlier outputs may now be overwritten,
        return tree_map_only(Tensor, torch.clone, recorded(*inputs))  # so callers get copies.

    return replay


FORMAT_VERSION = 1
SOURCE = Path(__file__).read_bytes()
SCRIPT_SHA256 = hashlib.sha256(SOURCE).hexdigest()
NOT_SETTINGS = {  # These flags change where and how fast a run goes, and not what it learns.
    *("run_dir", "exp_name", "track", "wandb_project_name", "wandb_entity", "checkpoint_seconds"),
    *("cuda", "require_cuda", "compile", "cuda_graphs", "cudnn_benchmark", "act_on_host"),
    *("allow_edited_script", "keep_checkpoint"),
}


def short_digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:10]


def choose_device(args: Args) -> torch.device:
    cuda = args.cuda and torch.cuda.is_available()
    if args.require_cuda and not cuda:
        cause = "PyTorch finds no usable GPU" if args.cuda else "so is --no-cuda"
        stop(f"--require-cuda is given, but {cause}")
    print(f"device: cuda, {torch.cuda.get_device_name()}" if cuda else "device: cpu")
    return torch.device("cuda" if cuda else "cpu")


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


def read_json(path: Path) -> dict[str, Any]:
    with stop_on(Exception, f"cannot read {path}, which is left as it is"):
        return dict(json.loads(path.read_bytes()))


def sha256_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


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
        self.args, self.total_steps, self.signal = args, total_steps, 0
        flags = {name: value for name, value in asdict(args).items() if name not in NOT_SETTINGS}
        self.settings = json.loads(json.dumps(flags | more_settings, default=short_digest))
        self.code = {"script_sha256": SCRIPT_SHA256, "task_code": self.settings.get("task_code")}
        imported = re.findall(r"^ *(?:from|import) (\w+)", SOURCE.decode(), re.MULTILINE)
        beside = [Path(__file__).with_name(f"{module}.py") for module in imported]
        self.code["helpers"] = [sha256_of(file) for file in beside if file.exists()]  # A copy's.
        any_length = {"total_timesteps": None} if args.keep_checkpoint else {}
        digest = short_digest([self.settings | any_length, self.code])
        name = f"{flags.get('env_id', '')}__{args.exp_name}__{args.seed}__{digest}"
        self.dir = Path(args.run_dir or f"runs/{name.lstrip('_').replace('/', '-')}").expanduser()
        self.checkpoint, self.result = self.dir / "checkpoint.pt", self.dir / "result.json"
        self.about: dict[str, Any] = {}  # Saved with the weights, to rebuild the network.

    def begin(self) -> bool:
        """Lock the folder and read its checkpoint. False if the run is already finished."""
        with stop_on(OSError, f"cannot use {self.dir} as a run folder"):
            self.dir.mkdir(parents=True, exist_ok=True)
            lock = self.enter_context((self.dir / ".lock").open("w"))
        with stop_on(BlockingIOError, f"another process is training in {self.dir}"):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.saved: dict[str, Any] = {"step": 0, "notes": {}, "resumes": [], "seconds": 0}
        further = self.args.keep_checkpoint and (self.dir / "kept.pt").exists()
        if further:
            further = read_config(self.dir)["args"]["total_timesteps"] != self.args.total_timesteps
        if self.result.exists() and not further:
            self.saved["resumes"] = read_json(self.result)["resumes"]
        elif saves := [file for file in (self.checkpoint, self.dir / "kept.pt") if file.exists()]:
            with stop_on(Exception, f"cannot read {saves[0]}, which is left as it is"):
                self.saved = torch.load(saves[0], map_location="cpu", weights_only=True)
        if further and "trained" not in self.saved["notes"]:
            self.train_further()
        self.refuse_another_run()
        if self.result.exists():
            self.checkpoint.unlink(missing_ok=True)
            print(f"{self.dir} is finished")
            return False
        self.step, self.notes = self.saved["step"], self.saved["notes"]
        if "parts" in self.saved:
            self.saved["resumes"].append({"step": self.step} | self.code)
        self.device, self.last_saved = choose_device(self.args), time.monotonic()
        self.zero = np.array([self.last_saved, time.process_time()]) - self.saved["seconds"]
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # For nohup.
                self.callback(signal.signal, number, signal.signal(number, self.note_signal))
        self.push(self.clean_up)
        self.open_logs()
        return True

    def train_further(self) -> None:
        """Give the run its new length. If it was finished, a copy of that stays in a subfolder."""
        self.refuse_another_run(but_for="total_timesteps")
        if self.saved["step"] > self.total_steps:
            stop(f"{self.dir} has more steps already: choose a new --run-dir")
        config = read_config(self.dir) | {"settings": self.settings}
        if self.result.exists():
            shorter = self.dir / f"at-{config['args']['total_timesteps']}"
            with stop_on(OSError, f"cannot copy the finished run in {self.dir}"):
                shorter.mkdir(exist_ok=True)
                for file in self.dir.iterdir():
                    if file.is_file() and file.suffix != ".pt":
                        (shorter / file.name).write_bytes(file.read_bytes())
            self.result.unlink()
        config["args"]["total_timesteps"] = self.args.total_timesteps
        with writing(self.dir / "config.json") as file:
            file.write_text(json.dumps(config, indent=1))

    def refuse_another_run(self, but_for: str = "") -> None:
        """The folder must be empty, or hold these settings' run of this code."""
        if not (self.dir / "config.json").exists():
            if any(self.dir.glob("[!.]*")):
                stop(f"{self.dir} is neither empty nor a run folder")
            return
        config = read_config(self.dir)
        old = config | config["args"] | config["settings"] | (self.saved["resumes"] or [{}])[-1]
        new = self.settings | self.code | {"algorithm": Args.algorithm}
        changed = [name for name in new if old.get(name, new[name]) != new[name]]
        if names := [name for name in changed if name not in (*self.code, but_for)]:
            changes = "; ".join(f"{name} was {old[name]}, is now {new[name]}" for name in names)
            if names == ["total_timesteps"]:
                changes += "; to go on from a finished run, give --keep-checkpoint both times"
            stop(f"{self.dir} holds another run ({changes}): choose a new --run-dir")
        if self.code.keys() & changed and not self.args.allow_edited_script:
            advice = "choose a new --run-dir, or keep that run with --allow-edited-script"
            stop(f"the code has been edited since it wrote {self.dir}: {advice}")

    def open_logs(self) -> None:
        args, logged = self.args, self.saved.get("csv_bytes", 0)
        if not logged:
            packages = [name for name in ("torch", "numpy", "envpool") if name in sys.modules]
            versions = {name: metadata.version(name) for name in packages}
            config = {"format_version": FORMAT_VERSION, "algorithm": Args.algorithm}
            config |= {"args": asdict(args), "settings": self.settings, "id": os.urandom(8).hex()}
            config |= self.code | {"device": self.device.type}
            config["versions"] = versions | {"python": sys.version.split()[0]}
            with writing(self.dir / "config.json") as file:  # Of a path, only its last name.
                file.write_text(json.dumps(config, indent=1, default=lambda v: Path(str(v)).name))
        self.csv = self.enter_context((self.dir / "episodes.csv").open("a", buffering=1))
        if self.csv.tell() < logged:
            stop(f"{self.csv.name} is shorter than when the checkpoint was saved")
        self.csv.truncate(logged)  # Rows after the checkpoint are played again.
        self.episodes = csv.writer(self.csv, lineterminator="\n")
        if not logged:
            self.episodes.writerow(["step", "agent", "task", "split", "return", "length"])
        # Not SummaryWriter, which puts the host's name in its file's, and fails in another thread.
        events = self.dir / f"events.out.tfevents.{time.time_ns()}"
        self.events = RecordWriter(self.enter_context(events.open("wb", buffering=0)))
        self.write_event(file_version="brain.Event:2")
        self.write_event(step=self.step + 1, session_log={"status": "START"})  # Hides later steps.
        self.tracker = self.start_tracking() if args.track else None
        print(f"{'resuming' if self.step else 'training'} in {self.dir}", flush=True)
        self.bar = tqdm(total=self.total_steps, initial=self.step, unit="step", miniters=0)
        self.callback(self.say, "")

    def start_tracking(self) -> Any:
        with stop_on(ImportError, "--track needs Weights & Biases: pip install wandb"):
            import wandb
        where = {"project": self.args.wandb_project_name, "entity": self.args.wandb_entity}
        config = read_config(self.dir)
        same_run = {"id": config.get("id", short_digest(config)), "resume": "allow"}
        tracker = wandb.init(**where, **same_run, name=self.dir.name, config=config["args"])

        def finish(failure: object, *_: object) -> None:
            tracker.finish(exit_code=(128 + self.signal if self.signal else 1) if failure else 0)

        self.push(finish)
        return tracker

    def clean_up(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if not self.step and not self.checkpoint.exists():  # Make way for corrected settings.
            for name in ("events.out.*", "episodes.csv", "config.json"):
                for file in self.dir.glob(name):
                    file.unlink()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            stop(f"cannot write to {self.dir} ({error.strerror}); any checkpoint is kept")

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
        for device, state in self.saved.pop("noise", {}).items():
            if device in ("cpu", self.device.type):
                (torch.cuda if device == "cuda" else torch).set_rng_state(state)

    def seconds(self) -> list[float]:
        """Wall and CPU time spent training, over all the attempts."""
        return list((np.array([time.monotonic(), time.process_time()]) - self.zero).tolist())

    def write_event(self, **event: Any) -> None:
        self.events.write(Event(wall_time=time.time(), **event).SerializeToString())

    def log(self, group: str, **values: Any) -> None:
        """Send each value's mean to TensorBoard, as group/name."""
        means = {"charts/SPS": self.step / self.seconds()[0]}
        for name, value in values.items():
            means[f"{group}/{name}"] = torch.as_tensor(value).double().mean().item()
        scalars = [{"tag": tag, "simple_value": mean} for tag, mean in means.items()]
        self.write_event(step=self.step, summary={"value": scalars})
        if self.tracker:
            self.tracker.log(means | {"global_step": self.step})

    def say(self, last_words: str) -> None:
        with suppress(OSError):  # The terminal, or a pipe's reader, may be gone.
            self.bar.close()
            print(last_words, end="", flush=True)

    def tick(self, doing: str = "") -> None:
        """Call wherever the run could resume: saves when due, and before a signal ends it."""
        if self.signal:
            self.save()
            self.say(f"saved at step {self.step}; the same command resumes\n")
            raise SystemExit(128 + self.signal)
        if time.monotonic() - self.last_saved >= self.args.checkpoint_seconds:
            self.save()
        with suppress(OSError):
            self.bar.set_postfix_str(doing, refresh=False)
            self.bar.update(self.step - self.bar.n)

    def save(self, file_name: str = "checkpoint.pt") -> None:
        os.fsync(self.csv.fileno())
        state = self.saved | {"step": self.step, "notes": self.notes, "seconds": self.seconds()}
        state |= {"script_sha256": SCRIPT_SHA256, "csv_bytes": os.fstat(self.csv.fileno()).st_size}
        state["parts"] = {
            name: p.bit_generator.state if isinstance(p, np.random.Generator) else p.state_dict()
            for name, p in self.parts.items()
        }
        noise = {"cpu": torch.get_rng_state()}  # PyTorch's own generators.
        if self.device.type == "cuda":
            noise["cuda"] = torch.cuda.get_rng_state()
        with writing(self.dir / file_name) as file:
            torch.save(state | {"noise": noise}, file)
        self.last_saved = time.monotonic()

    def end_training(self) -> None:
        """Only the first call counts: later states have scores in their notes, and no replay."""
        if self.args.keep_checkpoint and "trained" not in self.notes:
            self.save("kept.pt")
        self.notes["trained"] = True

    def save_weights(self, network: nn.Module) -> None:
        """Call before the final evaluation, so that nothing in it can lose the training."""
        self.end_training()
        self.parts = {name: part for name, part in self.parts.items() if "replay" not in name}
        self.save()
        weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
        about = {"about": json.dumps(self.about, default=str)}
        with writing(self.dir / "model.safetensors") as file:
            file.write_bytes(safetensors.torch.save(weights, about))

    def finish(self, scores: dict[str, Any]) -> None:
        """Write the mark of a finished run."""
        os.fsync(self.csv.fileno())
        wall, cpu = self.seconds()
        result = {"scores": scores, "steps": self.step, "wall_seconds": wall, "cpu_seconds": cpu}
        files = [self.dir / name for name in ("episodes.csv", "model.safetensors", "states.npz")]
        result["sha256"] = {file.name: sha256_of(file) for file in files if file.exists()}
        # By these, an analysis can tell whether a later version of this file has the same network.
        result["statements"] = [short_digest(ast.unparse(each)) for each in ast.parse(SOURCE).body]
        with writing(self.result) as file:
            file.write_text(json.dumps(result | {"resumes": self.saved["resumes"]}, indent=1))
        self.checkpoint.unlink()
        self.bar.n = self.step
        self.say(f"finished {self.dir}: {json.dumps(scores)}\n")


def read_expert(folder: Path, algorithm: str) -> tuple[dict[str, Tensor], dict[str, Any], str]:
    """A finished run's weights, what rebuilds its network, and the digest of their file."""
    if not (folder / "config.json").is_file():
        stop(f"{folder} is not a run folder: train one with {algorithm}.py")
    if (found := read_config(folder)["algorithm"]) != algorithm:
        stop(f"{folder} was trained by {found}.py, not by {algorithm}.py")
    if not (folder / "result.json").exists():
        stop(f"{folder} is not finished: run its command again to resume it")
    path = folder / "model.safetensors"
    with stop_on(Exception, f"cannot read {path}"), safetensors.safe_open(path, "pt") as file:
        about, digest = json.loads(file.metadata()["about"]), sha256_of(path)
    if read_json(folder / "result.json").get("sha256", {}).get(path.name, digest) != digest:
        stop(f"{path} is damaged: it has changed since its run finished")
    return safetensors.torch.load_file(path), about, digest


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


def log_episodes(run: Run, task: dict[str, Any], split: str, episodes: list[Any]) -> float | None:
    """Record raw returns and lengths. Returns the mean return, if there is one."""
    if not episodes:
        return None
    run.episodes.writerows([run.step, run.args.seed, task["name"], split, *e] for e in episodes)
    score, length = np.mean(episodes, 0).tolist()
    prefix, student = "episodic" if split == "train" else split, "experts" in run.settings
    figures = {f"{prefix}_return": score, f"{prefix}_length": length}
    if student:  # A curve for each of its tasks.
        run.log("charts", **{f"{tag}/{task['name']}": value for tag, value in figures.items()})
    if split == "train" or not student:
        run.log("charts", **figures)
    return float(score)


def whole_number(words: list[str]) -> int:
    """100000, or 1e5."""
    scientific = "e" in words[0].lower() and float(words[0]).is_integer()
    return int(float(words[0]) if scientific else words[0])


def parse_args(words: Sequence[str] | None = None) -> Args:
    rules = tyro.constructors.ConstructorRegistry()
    ints = tyro.constructors.PrimitiveConstructorSpec(
        1, "INT", whole_number, lambda value: isinstance(value, int), lambda value: [str(value)]
    )
    rules.primitive_rule(lambda flag: ints if flag.type is int else None)
    return tyro.cli(Args, args=words, description=__doc__, registry=rules)


def main() -> None:
    train(parse_args())


if __name__ == "__main__":
    main()
