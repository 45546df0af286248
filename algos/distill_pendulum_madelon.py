# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "pydantic>=2", "safetensors", "tensorboard", "torch>=2.11", "tqdm",
#                 "tyro>=1.0.17"]
# ///
"""Distil pendulum experts into one student for each repetition, a stack of P students at once.

Algorithm 1 (line 17) of Guillet et al., "Neural Distillation as a State Representation Bottleneck
in Reinforcement Learning" (2022). The student plays an episode of each level in turn, and learns
that level's expert's atom distributions on states from that level's buffer.

    python c51_pendulum_madelon.py --levels 1 2 3 --run-dir experts
    python distill_pendulum_madelon.py --experts experts
"""

import csv
import fcntl
import hashlib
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
from typing import Annotated, Any, BinaryIO, ClassVar, NamedTuple, Self
from unittest.mock import patch

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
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
EPISODE = 200  # Steps.
Policy = Callable[[np.ndarray], np.ndarray]  # For P agents, observations [P, B, 30] -> [P, B].


@dataclass(config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Args:
    algorithm: ClassVar[str] = "distill_pendulum_madelon"

    # The population
    experts: tuple[Path, ...]  # run folders of c51_pendulum_madelon.py; a repetition gets a student
    levels: tuple[NonNegativeInt, ...] | None = None  # those to distil; by default all the experts'
    own_levels: PositiveInt | None = None  # or else, the lowest N of each repetition's own levels
    mix_levels: bool = False  # a control: fill each batch from all levels, as a joint agent does
    seed: NonNegativeInt = 1  # seed of the students' randomness, together with their repetition
    total_timesteps: PositiveInt = 25_000  # agent steps that a student takes on each level
    eval_frequency: NonNegativeInt = 1_000  # agent steps on each level per evaluation; 0 for none
    stack_size: PositiveInt = 20  # students trained at once; it bounds memory and changes rounding

    # Learning
    learning_rate: PositiveFloat = 5e-3  # Adam's step size
    buffer_size: PositiveInt = 50_000  # states in each level's buffer
    batch_size: Annotated[int, Field(gt=0, le=16_384)] = 128  # states in a student's update
    learning_starts: NonNegativeInt = 500  # agent steps on every level before the first update
    train_frequency: PositiveInt = 4  # agent steps per update; Algorithm 1 has 1, released code 4
    end_e: Fraction = 0.01  # probability of a random action, constant throughout
    feature_coef: NonNegativeFloat = 0.0
    """weight of the squared error to the expert's features; 0.01 in the released settings"""

    # The device and the run folder
    cuda: bool = False  # use a GPU if there is one; so small a network gains little from it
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
        if self.levels is not None and not 0 < len(set(self.levels)) == len(self.levels):
            sys.exit(f"error: --levels takes distinct numbers, not {list(self.levels)}")
        if self.levels and self.own_levels:
            sys.exit("error: give --levels or --own-levels, not both")
        if self.total_timesteps % EPISODE or self.eval_frequency % EPISODE:
            sys.exit(f"error: --total-timesteps and --eval-frequency go in steps of {EPISODE}")
        require_an_update(self.total_timesteps, self)


# Network ------------------------------------------------------------------------------------------
class StackedC51(nn.Module):
    """P independent 30-32-32 networks, with atoms for each of 3 actions.

    Every weight's first dimension is P. Activations keep the batch last, where sums and softmaxes
    over so few atoms vectorise best.
    """

    support: Tensor

    def __init__(self, agents: int, atoms: Sequence[Any] = (-10, 10, 51)) -> None:
        """`atoms` is --v-min, --v-max and --n-atoms."""
        super().__init__()
        self.register_buffer("support", torch.linspace(*atoms), persistent=False)
        self.n_atoms = len(self.support)
        self.mass_and_mean = np.array([np.ones(self.n_atoms), np.linspace(*atoms)], np.float32)
        self.w1 = nn.Parameter(torch.zeros(agents, 32, 30))
        self.w2 = nn.Parameter(torch.zeros(agents, 32, 32))
        self.w3 = nn.Parameter(torch.zeros(agents, self.n_atoms * 3, 32))
        self.b1 = nn.Parameter(torch.zeros(agents, 32, 1))
        self.b2 = nn.Parameter(torch.zeros(agents, 32, 1))
        self.b3 = nn.Parameter(torch.zeros(agents, self.n_atoms * 3, 1))

    @torch.no_grad()
    def initialise(self, rngs: Sequence[Generator]) -> Self:
        """Glorot-uniform weights, each agent's from its own generator."""
        for layer in (self.w1, self.w2, self.w3):
            weights = np.stack([rng.uniform(-1, 1, layer.shape[1:]) for rng in rngs])
            layer.copy_(torch.from_numpy(weights * math.sqrt(6 / sum(layer.shape[1:]))))
        return self

    def features(self, observations: Tensor) -> Tensor:
        """[P, B, 30] -> [P, 32, B]."""
        hidden = torch.baddbmm(self.b1, self.w1, observations.mT).relu_()
        return torch.baddbmm(self.b2, self.w2, hidden).relu_()

    def logits(self, features: Tensor) -> Tensor:
        """[P, 32, B] -> [P, atoms, actions, B]."""
        return torch.baddbmm(self.b3, self.w3, features).view(len(features), self.n_atoms, 3, -1)

    def forward(self, observations: Tensor) -> Tensor:
        """Action values. [P, B, 30] -> [P, B, actions]."""
        probs = self.logits(self.features(observations)).softmax(1)
        return (probs * self.support[:, None, None]).sum(1).mT

    def odds(self, features: Tensor) -> Tensor:
        """The atoms' softmax before its division, at half the cost; not for gradients."""
        logits = self.logits(features)
        return logits.sub_(logits.amax(1, keepdim=True)).mul_(math.log2(math.e)).exp2_()

    def greedy_policy(self) -> Policy:
        """`forward`'s best action, in NumPy, whose calls cost less. Valid until the next update."""
        layers = self.w1, self.w2, self.w3, self.b1, self.b2, self.b3
        w1, w2, w3, b1, b2, b3 = (layer.numpy(force=True) for layer in layers)

        def policy(observations: np.ndarray) -> np.ndarray:
            hidden = np.maximum(w1 @ observations.mT + b1, 0)
            logits = (w3 @ np.maximum(w2 @ hidden + b2, 0) + b3).reshape(len(w1), self.n_atoms, -1)
            sums = self.mass_and_mean @ np.exp(logits - logits.max(1, keepdims=True))
            return (sums[:, 1] / sums[:, 0]).reshape(len(w1), 3, -1).argmax(1)

        return policy


def build_network(args: Args, agents: int, atoms: Sequence[Any]) -> StackedC51:
    return StackedC51(agents, atoms)


# Losses -------------------------------------------------------------------------------------------
class LabelledBatch(NamedTuple):
    observations: Tensor  # [P, B, 30].
    expert_probs: Tensor  # [P, atoms, actions, B].
    expert_features: Tensor  # [P, 32, B].


def auxiliary_loss(
    network: StackedC51, features: Tensor, batch: LabelledBatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """A term to add to each student's loss, [P], and metrics to log. The paper has none.

    `features` [P, B, 32] is the second hidden layer. The expert's actions, [P, B], are
    `torch.einsum("z,pzab->pba", network.support, batch.expert_probs).argmax(2)`.
    """
    return features.new_zeros(len(features)), {}


@torch.no_grad()
def label_states(expert: StackedC51, observations: Tensor) -> LabelledBatch:
    features = expert.features(observations)
    odds = expert.odds(features)
    return LabelledBatch(observations, odds.mul_(odds.sum(1, keepdim=True).reciprocal_()), features)


def distillation_loss(
    student: StackedC51, batch: LabelledBatch, args: Args, auxiliary_loss: Callable = auxiliary_loss
) -> tuple[Tensor, dict[str, Tensor]]:
    """Each student's cross-entropy to its expert's atoms, summed over actions, [P]; and metrics."""
    features = student.features(batch.observations)
    losses = -(batch.expert_probs * student.logits(features).log_softmax(1)).sum((1, 2, 3))
    if args.feature_coef:
        feature_errors = (features - batch.expert_features).square().sum((1, 2))
        losses = losses + args.feature_coef * feature_errors
    auxiliary, metrics = auxiliary_loss(student, features.mT, batch, args)
    return losses / batch.observations.shape[1] + auxiliary, metrics


# Training -----------------------------------------------------------------------------------------
class Agent(NamedTuple):
    seed: int
    levels: tuple[int, ...]  # It plays an episode of each in turn.


def train(
    args: Args, auxiliary_loss: Callable = auxiliary_loss, build_network: Callable = build_network
) -> Path:
    """Train, or resume, the students. Returns their run folder."""
    experts, atoms, checksums = load_pendulum_experts(args.experts)  # By seed and level.
    seeds = sorted({seed for seed, _ in experts})
    agents = [Agent(seed, levels_to_distil(args, experts, seed)) for seed in seeds]
    total_steps = args.total_timesteps * len(agents[0].levels) * len(agents)
    # A checkpoint has only one stack's buffers.
    schedule = f"a --stack-size below {len(agents)}" if len(agents) > args.stack_size else ""
    with Run(args, total_steps, schedule, experts=checksums) as run:
        if not run.finished:
            train_stack = partial(train_students, experts, atoms, auxiliary_loss)
            train_in_stacks(train_stack, build_network, agents, atoms, run)
    return run.dir


def train_students(
    experts: dict[tuple[int, int], dict[str, Tensor]],
    atoms: Sequence[Any],
    auxiliary_loss: Callable,
    network: StackedC51,
    agents: Sequence[Agent],
    step: int,
    run: "Run",
) -> None:
    """Algorithm 1 for one stack, whose students have each taken `step` steps."""
    args, turns, matrices = run.args, len(agents[0].levels), matrices_by_turn(agents)
    rngs = [np.random.default_rng([5, args.seed, x.seed, turns, *x.levels]) for x in agents]
    network.initialise(rngs).to(run.device)
    optimizer = Adam(network.parameters(), args.learning_rate, eps=3.125e-4, fused=True)
    capacity = min(args.buffer_size, args.total_timesteps)
    require_memory(4 * turns * capacity * len(agents) * 30, "the replay", "--buffer-size")
    replays = [StackedReplay(len(agents), capacity, width=30) for _ in range(turns)]
    named = {f"rng{i}": rng for i, rng in enumerate(rngs)}
    named |= {f"replay{i}": replay for i, replay in enumerate(replays)}  # type: ignore[misc]
    run.start(network=network, optimizer=optimizer, **named)

    def stack_experts(chosen: Sequence[int]) -> StackedC51:
        weights = [experts[agent.seed, agent.levels[turn]] for turn in chosen for agent in agents]
        stack = StackedC51(len(weights), atoms)
        stack.load_state_dict({key: torch.stack([x[key] for x in weights]) for key in weights[0]})
        return stack.to(run.device)

    if args.mix_levels:
        teachers = [stack_experts(range(turns))]
        draw_shape = (turns, math.ceil(args.batch_size / turns))
    else:
        teachers = [stack_experts([turn]) for turn in range(turns)]
        draw_shape = (1, args.batch_size)

    while step < args.total_timesteps * turns:
        if step and args.eval_frequency and step % (args.eval_frequency * turns) == 0:
            evaluate_stack(network, agents, step, run)
        turn, replay = step // EPISODE % turns, replays[step // EPISODE % turns]
        most_updates = EPISODE // args.train_frequency + 1
        draws = iter(np.stack([rng.random((most_updates, *draw_shape)) for rng in rngs], 2))
        episode = Episode(matrices[turn], rngs, args.end_e)
        policy, losses = network.greedy_policy(), None
        for _ in range(EPISODE):
            replay.add(episode.step(policy)[0])
            step += 1
            # The last level's buffer is always the last to be warm.
            if replays[-1].count > args.learning_starts and step % args.train_frequency == 0:
                if args.mix_levels:
                    batch = mixed_batch(teachers[0], replays, next(draws), step, run)
                else:
                    observations = replay.read(replay.draw(next(draws)[0])).to(run.device)
                    batch = label_states(teachers[turn], observations)
                optimizer.zero_grad()
                losses, metrics = distillation_loss(network, batch, args, auxiliary_loss)
                losses.sum().backward()  # A sum, so that each gets exactly its own gradient.
                optimizer.step()
                policy = network.greedy_policy()

        run.step += EPISODE * len(agents)
        log_returns(run, step, agents, turn, "train", episode.returns)
        run.log("charts", episodic_return=episode.returns, episodic_length=EPISODE)
        if losses is not None:
            require_finite(losses.sum())
            run.log("losses", loss=losses, **metrics)
        run.end_iteration()


def levels_to_distil(args: Args, experts: dict[tuple[int, int], Any], seed: int) -> tuple[int, ...]:
    own = sorted(level for its_seed, level in experts if its_seed == seed)
    if args.own_levels:
        if len(own) < args.own_levels:
            sys.exit(f"error: --experts has only {len(own)} levels with seed {seed}")
        return tuple(own[: args.own_levels])
    levels = args.levels or tuple(sorted({level for _, level in experts}))
    if missing := [level for level in levels if level not in own]:
        sys.exit(f"error: --experts has no expert for level {missing[0]} with seed {seed}")
    return levels


def mixed_batch(
    experts: StackedC51, replays: Sequence["StackedReplay"], draws: Any, step: int, run: "Run"
) -> LabelledBatch:
    """For --mix-levels: a state of each level in turn, from where the last batch ended."""
    size = run.args.batch_size
    first = step // run.args.train_frequency * size % len(replays)

    def interleave(shares: Tensor) -> Tensor:
        """[levels × P, ..., share] -> [P, ..., size]."""
        columns = shares.unflatten(0, (len(replays), -1)).movedim(0, -1).flatten(-2)
        return columns.roll(-first, -1)[..., :size]

    shares = [replay.read(replay.draw(x)) for replay, x in zip(replays, draws, strict=True)]
    observations, probs, features = label_states(experts, torch.cat(shares).to(run.device))
    return LabelledBatch(interleave(observations.mT).mT, interleave(probs), interleave(features))


def train_in_stacks(
    train_stack: Callable, build: Callable, agents: Sequence[Agent], atoms: Any, run: "Run"
) -> None:
    """Train --stack-size agents at a time, which bounds memory, and save them as one network."""
    flush_to_zero(run)
    use_one_thread(run)
    torch.manual_seed(run.args.seed)
    bytes_each = sum(layer.nbytes for layer in build(run.args, 1, atoms).parameters())
    require_memory(3 * bytes_each * len(agents), "the population", "--repetitions")
    steps_each = run.total_steps // len(agents)
    stacks = run.extra_state.setdefault("stacks", [])  # The weights of those that are trained.
    scores = run.extra_state.setdefault("scores", [])
    for first in range(len(scores), len(agents), run.args.stack_size):
        stack = agents[first : first + run.args.stack_size]
        step = (run.step - first * steps_each) // len(stack)
        network = build(run.args, len(stack), atoms)
        train_stack(network, stack, step, run)
        scores += evaluate_stack(network, stack, steps_each, run)
        stacks.append(network.cpu().state_dict())

    network = build(run.args, len(agents), atoms)
    network.load_state_dict({name: torch.cat([x[name] for x in stacks]) for name in stacks[0]})
    about = {"agents": [agent._asdict() for agent in agents], "atoms": atoms}
    about |= {"build_network": [len(agents), atoms], "probe": probe_stack(network)}
    run.finish(network, about, scores={"eval": float(np.mean(scores))})


def evaluate_stack(network: StackedC51, agents: Sequence[Agent], step: int, run: "Run") -> Any:
    """Evaluate each agent on each of its levels. Returns a list of their means."""
    means = []
    for turn, matrices in enumerate(matrices_by_turn(agents)):
        returns = evaluate_pendulum(network.greedy_policy(), matrices)
        log_returns(run, step, agents, turn, "eval", returns)
        means.append(returns.mean(1))
    run.log("charts", eval_return=np.mean(means))
    return np.mean(means, 0).tolist()


# Replay -------------------------------------------------------------------------------------------
class StackedReplay:
    """A ring of rows for each of P agents. Rows are addressed by their number since the start."""

    def __init__(self, agents: int, capacity: int, width: int) -> None:
        self.rows = np.zeros((capacity, agents, width), np.float32)
        self.count = 0

    def add(self, rows: np.ndarray) -> None:
        self.rows[self.count % len(self.rows)] = rows
        self.count += 1

    def draw(self, uniforms: np.ndarray) -> np.ndarray:
        """Turn draws in [0, 1) into row numbers, uniform over the rows kept. [P, B] -> [P, B]."""
        return self.count - 1 - (uniforms * min(self.count, len(self.rows))).astype(np.int64)

    def read(self, numbers: np.ndarray) -> Tensor:
        """[P, B] -> [P, B, width]."""
        capacity, agents, _ = self.rows.shape
        flat = torch.from_numpy(numbers % capacity * agents + np.arange(agents)[:, None])
        return F.embedding(flat, torch.from_numpy(self.rows).flatten(0, 1))

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "rows": to_chunks(self.rows[: self.count])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        from_chunks(self.rows, state["rows"])


# Environment: Pendulum-v1 seen through 30 variables, for P agents at once -------------------------
def level_matrix(level: int) -> np.ndarray:
    """Maps cos θ, sin θ, θ̇/8 and 14 standard normal draws to a level's 30 variables. [17, 30]."""
    own, shared = np.random.default_rng([1, level]), np.random.default_rng([0])
    matrix = np.zeros((17, 30), np.float32)
    matrix[:3, :3] = np.eye(3)  # The original variables.
    matrix[:3, 3:13] = own.uniform(-1, 1, (3, 10))  # Mixtures that differ between levels.
    matrix[:3, 13:23] = shared.uniform(-1, 1, (3, 10))  # Mixtures that all levels share,
    matrix[3:13, 13:23] = 0.05 * np.eye(10)  # with some noise.
    matrix[:, 23:26] = matrix[:, own.choice(23, 3, replace=False)]  # Copies.
    matrix[13:, 26:] = np.eye(4)  # Pure noise.
    return matrix


def matrices_by_turn(agents: Sequence[Agent]) -> np.ndarray:
    """[turns, P, 17, 30]."""
    return np.stack([[level_matrix(level) for level in agent.levels] for agent in agents], 1)


def observe(
    angle: np.ndarray, speed: np.ndarray, noise: np.ndarray, matrices: np.ndarray
) -> np.ndarray:
    """[P, B], [P, B], [P or 1, B, 14], [P, 17, 30] -> [P, B, 30]."""
    sources = np.empty((*angle.shape, 17), np.float32)
    sources[..., 0], sources[..., 1], sources[..., 2] = np.cos(angle), np.sin(angle), speed / 8
    sources[..., 3:] = noise
    return np.asarray(sources @ matrices)


def swing(angle: np.ndarray, speed: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
    """One step, with a torque of −2, 0 or 2: the next angle, the next speed and the raw reward."""
    torque = 2.0 * actions - 2
    cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = (speed + 0.05 * (15 * np.sin(angle) + 3 * torque)).clip(-8, 8)
    return angle + 0.05 * speed, speed, -cost


class Episode:
    """One ε-greedy episode for each of P agents, with each agent's randomness drawn up front."""

    def __init__(self, matrices: np.ndarray, rngs: Sequence[Generator], epsilon: float) -> None:
        start = np.stack([rng.uniform([-np.pi, -1], [np.pi, 1]) for rng in rngs])
        self.noise = np.stack([rng.standard_normal((EPISODE + 1, 1, 14)) for rng in rngs], 1)
        self.explores = np.stack([rng.random((EPISODE, 1)) < epsilon for rng in rngs], 1)
        self.random_actions = np.stack([rng.integers(3, size=(EPISODE, 1)) for rng in rngs], 1)
        self.matrices, self.t, self.returns = matrices, 0, np.zeros((len(rngs), 1))
        self.angle, self.speed = start[:, :1], start[:, 1:]
        self.observations = observe(self.angle, self.speed, self.noise[0], matrices)

    def step(self, policy: Policy) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Observations [P, 30], actions [P, 1], raw rewards [P, 1], next observations [P, 30]."""
        before = self.observations
        actions = np.where(self.explores[self.t], self.random_actions[self.t], policy(before))
        self.angle, self.speed, rewards = swing(self.angle, self.speed, actions)
        self.t += 1
        self.returns += rewards
        self.observations = observe(self.angle, self.speed, self.noise[self.t], self.matrices)
        return before[:, 0], actions, rewards, self.observations[:, 0]


def evaluate_pendulum(policy: Policy, matrices: np.ndarray) -> np.ndarray:
    """Raw returns from 10 angles × 5 speeds. [P, 50]."""
    grid = np.meshgrid(np.linspace(-np.pi, np.pi, 10), np.linspace(-8, 8, 5))
    angle, speed = (np.tile(axis.ravel(), (len(matrices), 1)) for axis in grid)
    returns = np.zeros_like(angle)
    # Every evaluation meets the same noise, and none draws on an agent's own randomness.
    for noise in np.random.default_rng([2]).standard_normal((EPISODE, 1, 50, 14), np.float32):
        angle, speed, rewards = swing(angle, speed, policy(observe(angle, speed, noise, matrices)))
        returns += rewards
    return returns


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


@torch.no_grad()
def probe_stack(network: Any) -> list[float]:
    """The first agent's outputs for a fixed input, which a rebuilt network must give too."""
    observations = torch.arange(1.0, 31).sin().expand(len(next(network.parameters())), 1, 30)
    features, values = network.features(observations)[0, :, 0], network(observations)[0, 0]
    return [*features.tolist(), *values.tolist()]


def log_returns(
    run: "Run", step: int, agents: Sequence[Agent], turn: int, split: str, returns: np.ndarray
) -> None:
    """One row for each of `returns` [P, episodes]. An agent is logged by its seed."""
    for agent, scores in zip(agents, returns.round(3).tolist(), strict=True):
        run.csv.writerows([step, agent.seed, agent.levels[turn], split, x, EPISODE] for x in scores)


def load_pendulum_experts(folders: Sequence[Path]) -> tuple[dict[Any, Any], list[Any], list[str]]:
    """Each expert's weights by seed and level, their atoms, and the checksums of their files."""
    experts, atoms, checksums = {}, [], []
    for folder in folders:
        weights, about, checksum = read_expert(folder, "c51_pendulum_madelon")
        checksums.append(checksum)
        atoms.append(about.get("atoms", [-10, 10, 51]))
        if atoms[-1] != atoms[0]:
            sys.exit(f"error: the experts of {folders[0]} and {folder} differ in their atoms")
        edited = f"{folder} has an edited network: make the same edit to StackedC51 in this file"
        with exit_on((RuntimeError, TypeError, ValueError), edited):
            network = StackedC51(len(about["agents"]), atoms[0])
            network.load_state_dict(weights)
            require_same_outputs(about, probe_stack(network))
        for index, agent in enumerate(about["agents"]):
            seed, (level, *other_levels) = agent["seed"], agent["levels"]
            if other_levels:
                sys.exit(f"error: {folder} was trained with --joint, but an expert has one level")
            if (seed, level) in experts:
                sys.exit(f"error: {folder} holds a second expert for seed {seed} and level {level}")
            experts[seed, level] = {name: layer[index] for name, layer in weights.items()}
    return experts, atoms[0], checksums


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


if __name__ == "__main__":
    train(tyro.cli(Args, description=__doc__))
