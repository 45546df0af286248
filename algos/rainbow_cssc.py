# /// script
# requires-python = ">=3.11"
# dependencies = ["envpool==1.2.5", "numpy>=2", "pydantic>=2", "safetensors", "tensorboard",
#                 "torch>=2.11", "tqdm", "tyro>=1.0.17"]
# ///
"""Rainbow with the cross-state self-constraint (CSSC), on Procgen or Atari.

Algorithm 1 and equations 1 and 3 to 6 of "Cross-State Self-Constraint for Feature Generalization in
Deep Reinforcement Learning" (ICLR 2021 submission), on the full Rainbow of Hessel et al. (2018).
CSSC pulls together the features of states that have the same behaviour, which is the next few
actions. To try another loss, replace `auxiliary_loss`. Defaults are the paper's Table 3, chosen by
the game. --cssc-coef 0 is plain Rainbow.

    python rainbow_cssc.py --env-id bigfish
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
T = TypeVar("T")
if TYPE_CHECKING:
    ByGame: TypeAlias = T | Any
else:
    ByGame = Optional  # Such a flag is None only until the game is known.


@dataclass(config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Args:
    algorithm: ClassVar[str] = "rainbow_cssc"

    # The task
    env_id: str = "BigfishEasy-v0"  # EnvPool's id, or a name: coinrun, 'coinrun hard', pong
    seed: NonNegativeInt = 1  # seed of the whole run
    total_timesteps: ByGame[PositiveInt] = None  # agent steps (easy 25M, hard 30M, Atari 50M)
    num_envs: ByGame[Annotated[int, Field(gt=0, le=4_096)]] = None
    """environments played side by side; no ratio depends on it (Procgen 16, Atari 4)"""
    num_levels: ByGame[NonNegativeInt] = None  # training levels (easy 200, hard 500); 0 is all
    start_level: ByGame[NonNegativeInt] = None  # number of the first training level (123)
    max_episode_steps: ByGame[PositiveInt] = None  # Atari's time limit, in agent steps (100,000)

    # CSSC
    cssc_coef: NonNegativeFloat = 0.01  # weight of the CSSC loss; 0 gives plain Rainbow
    cssc_ngram: Annotated[int, Field(gt=0, le=1_000)] = 2  # actions in a behaviour
    shuffle_behaviours: bool = False  # a control: deal the behaviours to the states at random

    # Rainbow
    encoder: ByGame[Literal["impala", "nature", "averaged", "pooled", "small"]] = None
    """the convolutions (Procgen impala, Atari nature); pooled suits a laptop"""
    learning_rate: ByGame[PositiveFloat] = None  # Adam's step size (Procgen 2.5e-4, Atari 6.25e-5)
    batch_size: ByGame[Annotated[int, Field(gt=0, le=16_384)]] = None
    """transitions in an update (Procgen 128, Atari 32)"""
    learning_starts: ByGame[NonNegativeInt] = None
    """agent steps before the first update (Procgen 20,000, Atari 80,000)"""
    train_frequency: ByGame[PositiveInt] = None  # agent steps per update (Procgen 16, Atari 4)
    target_network_frequency: PositiveInt = 8_000  # agent steps between copies to the target
    tau: Annotated[float, Field(gt=0, le=1)] = 1.0  # how far the target moves at each copy
    gamma: Fraction = 0.99  # discount per step
    n_step: Annotated[int, Field(gt=0, le=1_000)] = 3  # agent steps in a return
    n_atoms: Annotated[int, Field(ge=2, le=10_000)] = 51  # atoms of the distribution of returns
    v_min: Annotated[float, Field(gt=-(2**31))] = -10.0  # the return at the first atom
    v_max: Annotated[float, Field(lt=2**31)] = 10.0  # the return at the last atom

    # The replay
    buffer_size: ByGame[PositiveInt] = None  # frames in the replay (Procgen 500,000, Atari 1M)
    prioritized_replay_alpha: Fraction = 0.5  # exponent that turns a loss into a priority
    prioritized_replay_beta: Fraction = 0.4  # exponent of the importance weights; it rises to 1
    prioritized_replay_eps: PositiveFloat = 1e-10  # added to a loss before it becomes a priority

    # Evaluation
    eval_frequency: ByGame[NonNegativeInt] = None
    """agent steps between tests on all levels; 0 for none (Procgen 250,000, Atari 0)"""
    eval_episodes: Annotated[int, Field(gt=0, le=10**6)] = 64  # episodes in each test
    final_episodes: ByGame[Annotated[int, Field(ge=0, le=10**6)]] = None
    """episodes on each split after training (Procgen 1,024, Atari 100)"""
    saved_states: PositiveInt = 4_096  # distinct states of the final replay to keep for analysis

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
        self.env_id = resolve_env_id(self.env_id, sticky=False)
        fill_defaults(
            self,
            self.env_id,
            column=2 if is_atari(self.env_id) else int("Hard" in self.env_id),  # Easy, hard, Atari.
            total_timesteps=(25_000_000, 30_000_000, 50_000_000),
            encoder=("impala", "impala", "nature"),
            num_envs=(16, 16, 4),
            num_levels=(200, 500, None),
            start_level=(123, 123, None),
            max_episode_steps=(None, None, 100_000),
            learning_rate=(2.5e-4, 2.5e-4, 6.25e-5),
            buffer_size=(500_000, 500_000, 1_000_000),
            batch_size=(128, 128, 32),
            learning_starts=(20_000, 20_000, 80_000),
            train_frequency=(16, 16, 4),
            eval_frequency=(250_000, 250_000, 0),
            final_episodes=(1_024, 1_024, 100),
        )
        if self.tau < 1 and self.full_bfloat16:
            sys.exit("error: --full-bfloat16 would round away the small steps of a --tau below 1")
        if self.v_min >= self.v_max:
            sys.exit("error: --v-min must be below --v-max")
        require_an_update(self.total_timesteps, self)


# Networks -----------------------------------------------------------------------------------------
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


class ResidualBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        first = nn.Conv2d(width, width, 3, padding=1)
        second = nn.Conv2d(width, width, 3, padding=1)
        super().__init__(nn.ReLU(), first, nn.ReLU(inplace=True), second)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).add_(input)


def impala_encoder(channels: int) -> Encoder:
    layers: list[nn.Module] = []
    for width in (16, 32, 32):
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, stride=2, padding=1)]
        layers += [ResidualBlock(width), ResidualBlock(width)]
        channels = width
    encoder = Encoder(*layers, nn.ReLU(), nn.Flatten())
    encoder.chunk_size = 32
    return encoder


def nature_encoder(channels: int, width: int) -> Encoder:
    first = nn.Conv2d(channels, width, 8, stride=4)
    second = nn.Conv2d(width, 2 * width, 4, stride=2)
    third = nn.Conv2d(2 * width, 2 * width, 3)
    relu = nn.ReLU(inplace=True)
    return Encoder(first, relu, second, relu, third, relu, nn.Flatten())


def pooled_encoder(channels: int) -> Encoder:
    """Pools as IMPALA does, and so generalises across levels, at a fraction of the cost."""
    first = nn.Conv2d(channels, 16, 4, stride=4)
    second = nn.Conv2d(16, 16, 3, padding=1)
    third = nn.Conv2d(16, 32, 3, padding=1)
    for layer in (first, second, third):
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.get_parameter("bias"))
    # A centred filter ignores a flat background, and answers to edges and small objects.
    first.weight.data = 4 * (first.weight.data - first.weight.data.mean((2, 3), keepdim=True))
    relu, pool = nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return Encoder(first, relu, second, pool, relu, third, pool, relu, nn.Flatten())


def averaged_encoder(channels: int) -> Encoder:
    """Ends in an average over positions, as Impoola does (Trumpp et al., 2025).

    In our pilots on StarPilot, that gave higher scores on unseen levels than flattening.
    """
    first = nn.Conv2d(channels, 16, 3, stride=2, padding=1)
    second = nn.Conv2d(16, 32, 3, padding=1)
    blocks = ResidualBlock(32), ResidualBlock(32)
    relu, pool, average = nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
    layers = first, pool, relu, second, pool, blocks[0], pool, blocks[1], relu, average
    for layer in (first, second, *(block[1] for block in blocks)):
        nn.init.kaiming_normal_(layer.get_parameter("weight"), nonlinearity="relu")
        nn.init.zeros_(layer.get_parameter("bias"))
    for block in blocks:  # Each starts out close to changing nothing.
        block[3].get_parameter("weight").data /= 2
        nn.init.zeros_(block[3].get_parameter("bias"))
    return Encoder(*layers, nn.Flatten())


def build_encoder(name: str, channels: int) -> Encoder:
    if name == "impala":
        return impala_encoder(channels)
    if name == "averaged":
        return averaged_encoder(channels)
    if name == "pooled":
        return pooled_encoder(channels)
    return nature_encoder(channels, width=32 if name == "nature" else 16)


class NoisyLinear(nn.Module):
    """Factorised Gaussian noise (Fortunato et al., 2018), off in evaluation mode."""

    noise: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mean = nn.Linear(inputs, outputs)
        self.scale = nn.Linear(inputs, outputs)
        for parameter in self.scale.parameters():
            nn.init.constant_(parameter, 0.5 / math.sqrt(inputs))
        self.register_buffer("noise", torch.zeros(inputs + outputs), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return self.mean(inputs)
        # The noise has rank one, so the noisy weight matrix is never built.
        noise = self.noise.to(inputs.dtype)
        input_noise, output_noise = noise.split([self.mean.in_features, self.mean.out_features])
        return self.mean(inputs) + self.scale(inputs * input_noise) * output_noise


class RainbowNetwork(nn.Module):
    """An encoder under duelling noisy heads, with atoms for each action."""

    support: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        actions: int,
        encoder: str = "impala",
        atoms: Sequence[Any] = (-10, 10, 51),  # --v-min, --v-max and --n-atoms.
    ) -> None:
        super().__init__()
        self.register_buffer("support", torch.linspace(*atoms), persistent=False)
        self.encoder = build_encoder(encoder, shape[0])
        size = self.encoder(torch.zeros(1, *shape)).shape[1]
        hidden = {"averaged": 256, "pooled": 128, "small": 256}.get(encoder, 512)

        def head(outputs: int) -> nn.Sequential:
            return nn.Sequential(NoisyLinear(size, hidden), nn.ReLU(), NoisyLinear(hidden, outputs))

        self.value = head(len(self.support))
        self.advantage = head(actions * len(self.support))

    def resample_noise(self, rng: Generator) -> None:
        noises = [x.noise for x in (*self.value, *self.advantage) if isinstance(x, NoisyLinear)]
        sizes = [len(noise) for noise in noises]
        normal = rng.standard_normal(sum(sizes), np.float32)
        drawn = torch.from_numpy(np.sign(normal) * np.sqrt(np.abs(normal))).to(self.support.device)
        for noise, part in zip(noises, drawn.split(sizes), strict=True):
            noise.copy_(part)

    def features(self, observations: Tensor) -> Tensor:
        """What CSSC acts on. Pixels from 0 to 255, [B, C, H, W] -> [B, D]."""
        return self.encoder.encode(observations)

    def log_probs(self, features: Tensor) -> Tensor:
        """[B, D] -> [B, actions, atoms]."""
        advantage = self.advantage(features).float().unflatten(1, (-1, len(self.support)))
        value = self.value(features).float()[:, None]
        return (value + advantage - advantage.mean(1, keepdim=True)).log_softmax(-1)

    def forward(self, observations: Tensor) -> Tensor:
        """Action values. [B, C, H, W] -> [B, actions]."""
        return self.log_probs(self.features(observations)).exp() @ self.support


def build_network(args: Args, shape: Sequence[int], actions: int) -> RainbowNetwork:
    return RainbowNetwork(shape, actions, args.encoder, (args.v_min, args.v_max, args.n_atoms))


# Losses -------------------------------------------------------------------------------------------
class RainbowBatch(NamedTuple):
    observations: Tensor  # Bytes, [B, C, H, W].
    actions: Tensor
    rewards: Tensor  # The discounted sum of up to n.
    discounts: Tensor  # γ to the power of how many, or 0 after a terminal state.
    next_observations: Tensor
    weights: Tensor  # They undo the bias of prioritised sampling.
    behaviours: Tensor  # A code for the next --cssc-ngram actions; -1 if the episode ends first.
    uniforms: Tensor  # [B, 2], for drawing triplets.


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


def auxiliary_loss(
    network: RainbowNetwork, features: Tensor, batch: RainbowBatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """The term added to Rainbow's loss, and metrics to log as losses/NAME.

    `features` is `network.features(batch.observations)`. Weights of its own belong in the network.
    """
    positives, negatives, valid = sample_triplets(batch.behaviours, batch.uniforms)
    losses = cssc_loss(features, positives, negatives, valid)
    ranked = valid & (losses < math.log(2))  # Just when the positive is the more similar.
    return (batch.weights * (args.cssc_coef * losses)).mean(), {
        "cssc_loss": losses.mean(),
        "cssc_valid_share": valid.float().mean(),
        "cssc_ranked_share": ranked.sum() / valid.sum().clamp(min=1),
    }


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


def atoms_of(actions: Tensor, atoms: Tensor) -> Tensor:
    """[B], [B, actions, atoms] -> [B, atoms]."""
    return atoms.take_along_dim(actions[:, None, None], 1).squeeze(1)


@torch.no_grad()
def double_q_target(network: RainbowNetwork, target: RainbowNetwork, batch: RainbowBatch) -> Tensor:
    """The projected n-step return: `network` picks the action, `target` values it. [B, atoms]."""
    best = network(batch.next_observations).argmax(1)
    probs = atoms_of(best, target.log_probs(target.features(batch.next_observations))).exp()
    return project_distribution(probs, batch.rewards, batch.discounts, target.support).clamp_(min=0)


def rainbow_losses(
    network: RainbowNetwork,
    target: RainbowNetwork,
    batch: RainbowBatch,
    args: Args,
    auxiliary_loss: Callable = auxiliary_loss,
) -> tuple[Tensor, dict[str, Tensor]]:
    """Equation 6, which is minimised, and metrics to log. `td_loss` [B] is equation 1."""
    target_probs = double_q_target(network, target, batch)
    features = network.features(batch.observations)
    log_probs = atoms_of(batch.actions, network.log_probs(features))
    td_loss = F.kl_div(log_probs, target_probs, reduction="none").sum(1)
    auxiliary, metrics = auxiliary_loss(network, features, batch, args)
    loss = (batch.weights * td_loss).mean() + auxiliary
    q_values = log_probs.detach().exp() @ network.support
    return loss, metrics | {"td_loss": td_loss, "q_values": q_values}


# Training -----------------------------------------------------------------------------------------
def train(
    args: Args, auxiliary_loss: Callable = auxiliary_loss, build_network: Callable = build_network
) -> Path:
    """Algorithm 1: train, or resume, one agent. Returns its run folder."""
    schedule = "a --prioritized-replay-beta below 1" if args.prioritized_replay_beta < 1 else ""
    with Run(args, args.total_timesteps, schedule) as run:
        if run.finished:
            return run.dir
        flush_to_zero(run)
        if args.encoder in ("averaged", "pooled", "small"):
            use_one_thread(run)
        task = rainbow_task(args)
        # EnvPool can't save its state, so a resumed run starts new episodes, from new seeds.
        envs = PixelEnvs(task, args.num_envs, seed=[args.seed, run.step])
        rng = np.random.default_rng([args.seed, 1, 1])
        torch.manual_seed(args.seed)
        master = to_device(build_network(args, envs.shape, envs.num_actions), run.device)
        optimizer = Adam(master.parameters(), args.learning_rate, eps=1.5e-4, fused=True)
        network = maybe_bfloat16(master, optimizer, run)
        target = copy.deepcopy(network)
        replay = Replay(args.buffer_size, args.total_timesteps, envs)
        run.start(network=master, target=target, optimizer=optimizer, replay=replay, rng=rng)
        replay.start_episodes(np.arange(args.num_envs), envs.observations)
        lives = np.zeros(args.num_envs)
        act = partial(epsilon_greedy, maybe_compile(network, run), run.device, envs.num_actions)
        loss_fn = maybe_compile(rainbow_losses, run)
        score = partial(evaluate_rainbow, network, envs.num_actions)

        while run.step < args.total_timesteps:
            if args.eval_frequency and times_due(run.step, args.num_envs, args.eval_frequency):
                score(all_levels(task), "test", args.eval_episodes, run)

            network.resample_noise(rng)
            actions = act(0, envs.observations, rng)  # The noise explores, so ε is 0.
            step = end_at_lost_lives(envs.step(actions), lives)
            replay.add(actions, step, envs.observations)
            run.step += args.num_envs
            log_episodes(run, task["name"], "train", step.episodes)

            if run.step > args.learning_starts:
                beta = np.interp(run.step, [0, run.total_steps], [args.prioritized_replay_beta, 1])
                for _ in range(times_due(run.step, args.num_envs, args.train_frequency)):
                    slots, batch = sample_batch(replay, float(beta), rng, run)
                    network.resample_noise(rng)
                    target.resample_noise(rng)
                    optimizer.zero_grad()
                    loss, metrics = loss_fn(network, target, batch, args, auxiliary_loss)
                    loss.backward()
                    require_finite(loss)
                    optimizer.step()
                    alpha, eps = args.prioritized_replay_alpha, args.prioritized_replay_eps
                    replay.set_priorities(slots, metrics["td_loss"], alpha, eps)
                    if times_due(run.step, args.num_envs, 100 * args.train_frequency):
                        run.log("losses", loss=loss, **metrics)
                        run.log("charts", beta=beta)
            if times_due(run.step, args.num_envs, args.target_network_frequency):
                for old, new in zip(target.parameters(), network.parameters(), strict=True):
                    old.data.lerp_(new.data, args.tau)
            if run.step >= args.total_timesteps:
                save_states(replay, rng, run)
            run.end_iteration()

        episodes = args.final_episodes
        test_episodes = 0 if is_atari(args.env_id) else episodes
        scores = {
            "distinct_states": run.extra_state["distinct_states"],
            "train": score(task, "final_train", episodes, run),
            "test": score(all_levels(task), "final_test", test_episodes, run),
        }
        run.finish(master, describe_agent(master, task, envs, args), scores)
    return run.dir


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


def times_due(step: int, num_envs: int, period: int) -> int:
    """How many multiples of `period` the last step of all the environments passed."""
    return step // period - (step - num_envs) // period


def evaluate_rainbow(
    network: RainbowNetwork, num_actions: int, task: dict[str, Any], split: str, n: int, run: "Run"
) -> float | None:
    """With the noise off. An Atari agent can then stall for ever, hence Rainbow's ε of 0.001."""
    epsilon = 0.001 if is_atari(task["env_id"]) else 0
    policy = partial(epsilon_greedy, network.eval(), run.device, num_actions, epsilon)
    score = evaluate(policy, task, split, n, run)
    network.train()
    return score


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


def window(replay: Replay, slots: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The n slots from each on, and which are played steps of the same episode. Both [B, n]."""
    ahead = replay.ahead(slots, n)
    live = replay.played[ahead]
    live[:, 1:] &= ~replay.terminal[ahead[:, :-1]]
    return ahead, np.logical_and.accumulate(live, axis=1)


def n_step_transitions(replay: Replay, slots: np.ndarray, args: Args) -> dict[str, np.ndarray]:
    """Returns over n steps, or over fewer where the episode or what is written ends sooner."""
    ahead, live = window(replay, slots, args.n_step)
    steps = live.sum(1)
    rewards = (replay.rewards[ahead] * live) @ args.gamma ** np.arange(args.n_step)
    discounts = args.gamma**steps * ~(replay.terminal[ahead] & live).any(1)
    return {
        "observations": replay.observations(slots),
        "actions": replay.actions[slots],
        "rewards": rewards.astype(np.float32),
        "discounts": discounts.astype(np.float32),
        "next_observations": replay.observations((slots + replay.num_envs * steps) % replay.size),
    }


def replay_behaviours(replay: Replay, slots: np.ndarray, n: int) -> np.ndarray:
    """Code the n actions from each slot on; -1 past an episode's end or the write position."""
    ahead, live = window(replay, slots, n)
    return ngram_codes(replay.actions[ahead], complete=live[:, -1])


def ngram_codes(actions: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """A code for each distinct run of actions, -1 if it is incomplete. [..., n], [...] -> [...]."""
    codes = np.zeros(complete.size, np.int64)
    for column in actions.reshape(complete.size, -1).T.astype(np.int64):
        # Renumbering after each action keeps the codes from overflowing, whatever n is.
        _, codes = np.unique(codes * (column.max() + 1) + column, return_inverse=True)
    return np.where(complete, codes.reshape(complete.shape), -1)


def sample_batch(
    replay: Replay, beta: float, rng: Generator, run: "Run"
) -> tuple[np.ndarray, RainbowBatch]:
    args = run.args
    slots, weights = replay.sample(args.batch_size, beta, rng)
    batch = n_step_transitions(replay, slots, args)
    batch["weights"] = weights
    batch["behaviours"] = replay_behaviours(replay, slots, args.cssc_ngram)
    # Plain Rainbow draws these too, so that it and CSSC use the same random numbers.
    batch["uniforms"] = rng.random((len(slots), 2))
    if args.shuffle_behaviours:  # On a stream of its own, for the same reason.
        np.random.default_rng([args.seed, run.step, 2]).shuffle(batch["behaviours"])
    tensors = {name: torch.from_numpy(x).to(run.device) for name, x in batch.items()}
    return slots, RainbowBatch(**tensors)


# Environment --------------------------------------------------------------------------------------
def rainbow_task(args: Args) -> dict[str, Any]:
    """The name that episodes are logged under, the game, and EnvPool's options for it."""
    options = {"num_levels": args.num_levels, "start_level": args.start_level}
    if is_atari(args.env_id):  # With no sticky actions, which is EnvPool's default.
        options = {"noop_max": 30, "use_fire_reset": False}
        options["max_episode_steps"] = args.max_episode_steps
    return {"name": args.env_id, "env_id": args.env_id, "options": options}


def all_levels(task: dict[str, Any]) -> dict[str, Any]:
    """The same game on Procgen's whole distribution of levels; Atari has no other levels."""
    return task if is_atari(task["env_id"]) else task | {"options": {"num_levels": 0}}


def resolve_env_id(name: str, sticky: bool | None = None) -> str:
    """EnvPool's id for a game as people type it: 'coinrun hard' -> 'CoinrunHard-v0'.

    `sticky` is whether the caller's Atari games repeat actions, which Gymnasium's ids also say.
    """
    from envpool.registration import registry

    def letters(text: str) -> str:
        text = re.sub(r"^(ale/|procgen[:/-])+|(noframeskip)?-v\d$", "", text.strip().lower())
        return re.sub(r"[\W_]", "", text).removesuffix("easy")

    games = {}
    for env_id, (family, _, _) in registry.specs.items():
        procgen = family == "envpool.procgen" and env_id.endswith(("Easy-v0", "Hard-v0"))
        if procgen or family == "envpool.atari":
            games[letters(env_id)] = env_id
    if not (found := games.get(letters(name))):
        sys.exit(f"error: unknown game {name!r}: name one such as coinrun, 'coinrun hard' or pong")
    if found in ("Adventure-v5", "KingKong-v5", "SpaceWar-v5"):
        sys.exit(f"error: EnvPool crops {found} to its top 210 rows, and its player goes below")
    other_protocol = r"-v4$" if sticky else r"-v0$|^ale/.*-v5$"
    if sticky is not None and is_atari(found) and re.search(other_protocol, name.strip().lower()):
        theirs, ours = ("off", "on") if sticky else ("on", "off")
        sys.exit(f"error: {name} has sticky actions {theirs}, and we have them {ours}: use {found}")
    return found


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


def end_at_lost_lives(step: PixelStep, lives: np.ndarray) -> PixelStep:
    """Losing an Atari life is terminal for learning, though the game goes on. Updates `lives`."""
    lost = step.info.get("lives", 0) < lives
    lives[:] = step.info.get("lives", 0)
    lives[step.dones] = 0
    return step._replace(terminated=step.terminated | lost)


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


def describe_agent(
    network: nn.Module, task: dict[str, Any], envs: PixelEnvs, args: Args
) -> dict[str, Any]:
    """What is saved with the weights, so that an analysis can rebuild the network and check it."""
    sizes = {"shape": envs.shape, "actions": envs.num_actions}
    atoms = (args.v_min, args.v_max, args.n_atoms)
    return {
        "network": sizes | {"encoder": args.encoder, "atoms": atoms},
        "build_network": [envs.shape, envs.num_actions],
        "tasks": [task | {"actions": envs.num_actions}],
        "probe": probe_pixels(network, envs.shape),
    }


def save_states(replay: Replay, rng: Generator, run: "Run") -> None:
    """Keep distinct states for analysis: repeats would leak across a classifier's folds."""
    distinct: dict[str, int] = {}
    for slot in rng.permutation(np.flatnonzero(replay.tree.priorities)):
        state = replay.observations(np.array([slot]))
        distinct.setdefault(sha256(state.tobytes()), slot)
        if len(distinct) == run.args.saved_states:
            break
    slots = np.array(list(distinct.values()))
    observations, actions = replay.observations(slots), replay.actions[slots]
    with atomic_write(run.dir / "states.npz") as file:
        np.savez_compressed(file, observations=observations, actions=actions)
    run.extra_state["distinct_states"] = len(slots)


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
