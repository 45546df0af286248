# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "pydantic>=2", "safetensors", "tensorboard", "torch>=2.11", "tqdm",
#                 "tyro>=1.0.17"]
# ///
"""C51 experts on a pendulum seen through 30 variables, a whole population at once.

Section 3.2 of Guillet et al., "Neural Distillation as a State Representation Bottleneck in
Reinforcement Learning" (2022), with the C51 loss of Bellemare et al. (2017). A level is one way of
mixing the pendulum's 3 variables into the 30. There is one agent for each level and repetition,
with its own weights, optimiser state, replay and randomness. A stack of P agents trains at once.

    python c51_pendulum_madelon.py --levels 1 2 3 --repetitions 5
"""

import copy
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
    algorithm: ClassVar[str] = "c51_pendulum_madelon"

    # The population
    levels: tuple[NonNegativeInt, ...] = tuple(range(1, 13))  # each gets its own expert
    joint: bool = False  # train one agent on all the levels instead, an episode of each in turn
    level_batches: bool = False  # with --joint, draw each batch from one level, as a student does
    seed: NonNegativeInt = 1  # seed of the first repetition; the others count up from it
    repetitions: Annotated[int, Field(gt=0, le=10_000)] = 1  # independent agents for each level
    total_timesteps: PositiveInt = 50_000  # agent steps that an agent takes on each of its levels
    eval_frequency: NonNegativeInt = 1_000  # agent steps on each level per evaluation; 0 for none
    stack_size: PositiveInt = 60  # agents trained at once, which bounds memory and changes rounding

    # Learning
    learning_rate: PositiveFloat = 5e-3  # Adam's step size
    buffer_size: PositiveInt = 50_000  # transitions in each agent's replay
    batch_size: Annotated[int, Field(gt=0, le=16_384)] = 128  # transitions in an agent's update
    learning_starts: NonNegativeInt = 500  # agent steps before the first update
    train_frequency: PositiveInt = 4  # agent steps between updates
    target_network_frequency: PositiveInt = 100  # agent steps between copies to the target network
    gamma: Fraction = 0.99  # discount per step
    bootstrap_timeouts: bool = True  # the authors' released agents treat the time limit as terminal
    n_atoms: Annotated[int, Field(ge=2, le=10_000)] = 51  # atoms of the distribution of returns
    v_min: Annotated[float, Field(gt=-(2**31))] = -10.0  # the return at the first atom
    v_max: Annotated[float, Field(lt=2**31)] = 10.0  # the return at the last atom

    # Exploration
    start_e: Fraction = 1.0  # probability of a random action at first, with --exploration-fraction
    end_e: Fraction = 0.01  # probability of a random action in the end
    exploration_fraction: Fraction = 0.0  # share of the steps over which it falls, between episodes

    # CSSC
    cssc_coef: NonNegativeFloat = 0.0  # weight of the CSSC loss on the features; its paper has 0.01
    cssc_ngram: Annotated[int, Field(gt=0, le=1_000)] = 2  # actions in a behaviour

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
        if not self.levels or len(set(self.levels)) < len(self.levels):
            sys.exit(f"error: --levels takes distinct numbers, not {list(self.levels)}")
        if self.level_batches and not self.joint:
            sys.exit("error: --level-batches needs --joint")
        if self.start_e != 1 and not self.exploration_fraction:
            sys.exit("error: --start-e needs an --exploration-fraction above 0")
        if self.v_min >= self.v_max:
            sys.exit("error: --v-min must be below --v-max")
        if self.total_timesteps % EPISODE or self.eval_frequency % EPISODE:
            sys.exit(f"error: --total-timesteps and --eval-frequency go in steps of {EPISODE}")
        require_an_update(self.total_timesteps * (len(self.levels) if self.joint else 1), self)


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
class StackedBatch(NamedTuple):
    observations: Tensor  # [P, B, 30].
    next_observations: Tensor
    actions: Tensor  # [P, B], as are the next two.
    rewards: Tensor
    discounts: Tensor  # γ, or 0 after a terminal state.
    triplets: tuple[Tensor, Tensor, Tensor] | None  # From `sample_triplets`, if CSSC is on.


def project_distribution(
    next_probs: Tensor, rewards: Tensor, discounts: Tensor, support: Tensor
) -> Tensor:
    """C51's projection of reward + discount × Z onto an evenly spaced support.

    [..., B, atoms], [..., B], [..., B], [atoms] -> [..., B, atoms].
    """
    last = len(support) - 1
    gap = (support[-1] - support[0]) / last
    position = (discounts / gap)[..., None] * support  # In atoms from the first.
    position.add_(((rewards - support[0]) / gap)[..., None]).clamp_(0, last)
    # Put all the mass on the atom below, then move its share up: an exact atom keeps all of it.
    below = position.long()
    share_above = position.frac_() * next_probs
    projected = torch.zeros_like(position).scatter_add_(-1, below, next_probs)
    moved = torch.zeros_like(position).scatter_add_(-1, below, share_above)
    projected -= moved
    projected[..., 1:].add_(moved[..., :-1])
    return projected


def sample_triplets(
    behaviours: Tensor, uniforms: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """For each row, draw another row with the same behaviour and one with a different behaviour.

    [..., B] -> positives, negatives, valid, each [..., B]. A row with a negative code is neither
    anchor nor partner. `uniforms` [..., B, 2], in [0, 1), replaces PyTorch's global generator.
    """
    if uniforms is None:
        uniforms = torch.rand(*behaviours.shape, 2, device=behaviours.device)
    # Once sorted, the incomplete rows come first and each behaviour is one range [start, end).
    codes, order = behaviours.sort(stable=True)
    start = torch.searchsorted(codes, behaviours)
    end = torch.searchsorted(codes, behaviours, right=True)
    num_incomplete = (behaviours < 0).sum(-1, keepdim=True)
    num_same = end - start - 1
    num_different = behaviours.shape[-1] - num_incomplete - (end - start)
    positive = start + (uniforms[..., 0] * num_same).long()
    positive += positive >= order.argsort()  # Skip the row itself.
    negative = num_incomplete + (uniforms[..., 1] * num_different).long()
    negative += (negative >= start) * (end - start)  # Skip its behaviour.
    valid = (behaviours >= 0) & (num_same > 0) & (num_different > 0)
    return order.gather(-1, positive * valid), order.gather(-1, negative * valid), valid


def cssc_loss(features: Tensor, positives: Tensor, negatives: Tensor, valid: Tensor) -> Tensor:
    """CSSC's equations 3 and 4: −ln σ(eₚ·e_q − eₚ·eᵣ), or 0 if invalid. [..., B, D] -> [..., B]."""
    features = features.float()
    same = features.gather(-2, positives[..., None].expand_as(features))
    different = features.gather(-2, negatives[..., None].expand_as(features))
    margin = (features * (same - different)).sum(-1)
    return torch.where(valid, -F.logsigmoid(margin), 0)


def one_hot_columns(actions: Tensor) -> Tensor:
    """[P, B] -> [P, actions, B]."""
    return (actions[:, None] == torch.arange(3, device=actions.device)[:, None]).float()


@torch.no_grad()
def c51_target(target: StackedC51, batch: StackedBatch) -> Tensor:
    """The projected return of the target network's greedy action. [P, atoms, B]."""
    odds = target.odds(target.features(batch.next_observations))
    sums, support = odds.sum(1), target.support
    values = (support.expand(len(odds), 1, -1) @ odds.flatten(2)).view_as(sums) / sums
    # Masks pick the greedy action's atoms several times faster than `gather` does.
    mask = (one_hot_columns(values.max(1).indices) / sums)[:, None]
    probs = odds[:, :, 0] * mask[:, :, 0]
    probs.addcmul_(odds[:, :, 1], mask[:, :, 1]).addcmul_(odds[:, :, 2], mask[:, :, 2])
    probs = project_distribution(probs.mT.contiguous(), batch.rewards, batch.discounts, support)
    return probs.mT.contiguous()


def c51_losses(
    network: StackedC51, target: StackedC51, batch: StackedBatch, cssc_coef: float
) -> tuple[Tensor, Tensor]:
    """Each agent's loss [P], and the log-probabilities of its played actions [P, atoms, B].

    The loss is the mean cross-entropy to the target, plus the CSSC loss if that is on.
    """
    target_probs = c51_target(target, batch)
    features = network.features(batch.observations)
    # With the features placed in the played action's block, the head yields only its logits.
    played = one_hot_columns(batch.actions)
    placed = (played[:, :, None] * features[:, None]).flatten(1, 2)
    biases = torch.bmm(network.b3.view(len(played), -1, 3), played)
    log_probs = biases.baddbmm_(network.w3.view(len(played), -1, 3 * 32), placed).log_softmax(1)
    losses = (target_probs * log_probs).sum((1, 2)) / -log_probs.shape[2]
    if batch.triplets:
        losses = losses + cssc_coef * cssc_loss(features.mT, *batch.triplets).mean(1)
    return losses, log_probs.detach()


# Training -----------------------------------------------------------------------------------------
class Agent(NamedTuple):
    seed: int
    levels: tuple[int, ...]  # It plays an episode of each in turn.


def train(args: Args) -> Path:
    """Train, or resume, the population. Returns its run folder."""
    tasks = [args.levels] if args.joint else [(level,) for level in args.levels]
    seeds = range(args.seed, args.seed + args.repetitions)
    agents = [Agent(seed, levels) for seed in seeds for levels in tasks]
    schedule = "an --exploration-fraction" if args.exploration_fraction else ""
    if len(agents) > args.stack_size:  # A checkpoint has only one stack's replay.
        schedule = f"a --stack-size below {len(agents)}"
    with Run(args, args.total_timesteps * len(args.levels) * args.repetitions, schedule) as run:
        if not run.finished:
            atoms = (args.v_min, args.v_max, args.n_atoms)
            train_in_stacks(train_experts, build_network, agents, atoms, run)
    return run.dir


def train_experts(network: StackedC51, agents: Sequence[Agent], step: int, run: "Run") -> None:
    """C51 for one stack, whose agents have each taken `step` steps."""
    args, turns = run.args, len(agents[0].levels)
    steps, matrices = args.total_timesteps * turns, matrices_by_turn(agents)
    rngs = [np.random.default_rng([3, agent.seed, turns, *agent.levels]) for agent in agents]
    network.initialise(rngs).to(run.device)
    target = copy.deepcopy(network)
    optimizer = Adam(network.parameters(), args.learning_rate, eps=3.125e-4, fused=True)
    capacity = min(args.buffer_size, steps)
    require_memory(4 * capacity * len(agents) * 63, "the replay", "--buffer-size")
    replay = StackedReplay(len(agents), capacity, width=63)
    named_rngs = {f"rng{i}": rng for i, rng in enumerate(rngs)}
    run.start(network=network, target=target, optimizer=optimizer, replay=replay, **named_rngs)

    while step < steps:
        if step and args.eval_frequency and step % (args.eval_frequency * turns) == 0:
            evaluate_stack(network, agents, step, run)
        turn = step // EPISODE % turns
        batches = episode_batches(replay, agents, rngs, step, run)
        decay_steps = args.exploration_fraction * steps
        epsilon = np.interp(step, [0, decay_steps], [args.start_e, args.end_e])
        episode = Episode(matrices[turn], rngs, float(epsilon))
        policy, losses = network.greedy_policy(), None
        for _ in range(EPISODE):
            before, actions, rewards, after = episode.step(policy)
            step += 1
            terminal = step % EPISODE == 0 and not args.bootstrap_timeouts
            discounts = np.full_like(rewards, 0 if terminal else args.gamma)
            replay.add(np.hstack([before, after, actions, rewards.clip(-1, 1), discounts]))
            if step > args.learning_starts and step % args.train_frequency == 0:
                optimizer.zero_grad()
                losses, log_probs = c51_losses(network, target, next(batches), args.cssc_coef)
                losses.sum().backward()  # A sum, so that each agent gets exactly its own gradient.
                optimizer.step()
                policy = network.greedy_policy()
            if step % args.target_network_frequency == 0:
                target.load_state_dict(network.state_dict())

        run.step += EPISODE * len(agents)
        log_returns(run, step, agents, turn, "train", episode.returns)
        run.log("charts", episodic_return=episode.returns, episodic_length=EPISODE, epsilon=epsilon)
        if losses is not None:
            require_finite(losses.sum())
            run.log("losses", loss=losses, q_values=network.support @ log_probs.exp())
        run.end_iteration()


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


def episode_batches(
    replay: StackedReplay, agents: Sequence[Agent], rngs: Sequence[Any], step: int, run: "Run"
) -> Iterator[StackedBatch]:
    """One episode's batches. Their random numbers are drawn now, and the replay is read later."""
    args = run.args
    shape = (EPISODE // args.train_frequency + 1, args.batch_size)
    row_draws = np.stack([rng.random(shape) for rng in rngs], 1)
    if args.cssc_coef:  # A stream apart, so that the baseline's other draws are the same.
        apart = [np.random.default_rng([4, step, agent.seed, *agent.levels]) for agent in agents]
        triplet_draws = torch.from_numpy(np.stack([rng.random((*shape, 2)) for rng in apart], 1))

    def batch(index: int) -> StackedBatch:
        if args.level_batches:
            numbers = draw_level_in_play(replay, row_draws[index], len(args.levels))
        else:
            numbers = replay.draw(row_draws[index])
        triplets = None
        if args.cssc_coef:
            behaviours = torch.from_numpy(stacked_behaviours(replay, numbers, args.cssc_ngram))
            uniforms = triplet_draws[index].to(run.device)
            triplets = sample_triplets(behaviours.to(run.device), uniforms)
        rows = replay.read(numbers).to(run.device)
        return StackedBatch(
            observations=rows[..., :30],
            next_observations=rows[..., 30:60],
            actions=rows[..., 60].contiguous(),
            rewards=rows[..., 61],
            discounts=rows[..., 62],
            triplets=triplets,
        )

    return map(batch, range(len(row_draws)))


def draw_level_in_play(replay: StackedReplay, uniforms: np.ndarray, turns: int) -> np.ndarray:
    """As `replay.draw`, among the rows of the newest row's level. Levels take `turns` episodes."""
    start, cycle = (replay.count - 1) // EPISODE % turns * EPISODE, turns * EPISODE
    # How many rows of that level came before the oldest row kept, and how many there have been.
    ends = max(0, replay.count - len(replay.rows)) - start, replay.count - start
    lost, total = (end // cycle * EPISODE + min(end % cycle, EPISODE) for end in ends)
    own = total - 1 - (uniforms * (total - lost)).astype(np.int64)
    return start + own // EPISODE * cycle + own % EPISODE


def stacked_behaviours(replay: StackedReplay, numbers: np.ndarray, n: int) -> np.ndarray:
    """Code the n actions from each row on, within its episode and what is written. [P, B]."""
    capacity, agents, _ = replay.rows.shape
    ahead = (numbers[..., None] + np.arange(n)) % capacity
    actions = replay.rows[ahead, np.arange(agents)[:, None, None], 60]
    return ngram_codes(actions, (numbers % EPISODE + n <= EPISODE) & (numbers + n <= replay.count))


def ngram_codes(actions: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """A code for each distinct run of actions, -1 if it is incomplete. [..., n], [...] -> [...]."""
    codes = np.zeros(complete.size, np.int64)
    for column in actions.reshape(complete.size, -1).T.astype(np.int64):
        # Renumbering after each action keeps the codes from overflowing, whatever n is.
        _, codes = np.unique(codes * (column.max() + 1) + column, return_inverse=True)
    return np.where(complete, codes.reshape(complete.shape), -1)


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
