# /// script
# requires-python = ">=3.11"
# dependencies = ["envpool==1.2.5", "numpy>=2", "pydantic>=2", "safetensors", "tensorboard",
#                 "torch>=2.11", "tqdm", "tyro>=1.0.17"]
# ///
"""PPO with the cross-state self-constraint (CSSC), on Procgen.

Algorithm 2 and equations 3 to 5 of "Cross-State Self-Constraint for Feature Generalization in Deep
Reinforcement Learning" (ICLR 2021 submission), on the PPO of Schulman et al. (2017). CSSC pulls
together the features of states that have the same behaviour, which is the next few actions. To try
another loss, replace `auxiliary_loss`. Defaults are the paper's Table 4. --cssc-coef 0 is PPO.

    python ppo_cssc.py --env-id bigfish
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
from typing import Annotated, Any, BinaryIO, ClassVar, Literal, NamedTuple, Self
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


@dataclass(config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Args:
    algorithm: ClassVar[str] = "ppo_cssc"

    # The task
    env_id: str = "BigfishEasy-v0"  # EnvPool's id, or a name such as coinrun or 'coinrun hard'
    seed: NonNegativeInt = 1  # seed of the whole run
    total_timesteps: PositiveInt = 25_000_000  # agent steps in all, rounded up to whole rollouts
    num_levels: NonNegativeInt = 200  # training levels; 0 is all of them
    start_level: NonNegativeInt = 0  # number of the first training level

    # CSSC
    cssc_coef: NonNegativeFloat = 0.01  # weight of the CSSC loss; 0 gives plain PPO
    cssc_ngram: Annotated[int, Field(gt=0, le=1_000)] = 2  # actions in a behaviour

    # Rollouts
    num_envs: Annotated[int, Field(gt=0, le=4_096)] = 64  # environments played side by side
    num_steps: Annotated[int, Field(gt=0, le=100_000)] = 256  # agent steps of each in a rollout
    gamma: Fraction = 0.999  # discount per step
    gae_lambda: Fraction = 0.95  # λ of generalised advantage estimation
    norm_reward: bool = False  # scale rewards as OpenAI does; the paper doesn't, and scores lower

    # Learning
    encoder: Literal["impala", "nature", "averaged", "pooled", "small"] = "impala"
    """the convolutions; averaged learns the most in a laptop's time"""
    learning_rate: PositiveFloat = 5e-4  # Adam's step size
    anneal_lr: bool = False  # lower the step size in a straight line, to 0 at the end
    num_minibatches: PositiveInt = 8  # minibatches that a rollout is cut into
    update_epochs: Annotated[int, Field(gt=0, le=1_000)] = 3  # passes over each rollout
    target_kl: PositiveFloat | None = None  # make no more passes once approx_kl is above this
    norm_adv: bool = True  # normalise the advantages within each minibatch
    clip_coef: PositiveFloat = 0.2  # clipping range of the probability ratio and of the value
    clip_vloss: bool = True  # clip the value's change, as the probability ratio's is
    ent_coef: NonNegativeFloat = 0.01  # weight of the entropy bonus
    vf_coef: NonNegativeFloat = 0.5  # weight of half the squared value error: the paper's 0.25
    max_grad_norm: PositiveFloat = 0.5  # largest norm of a gradient

    # Evaluation
    eval_frequency: NonNegativeInt = 250_000  # agent steps between tests on all levels; 0 for none
    eval_episodes: Annotated[int, Field(gt=0, le=10**6)] = 64  # episodes in each test
    final_episodes: Annotated[int, Field(ge=0, le=10**6)] = 1_024  # on each split, after training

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
        self.env_id = procgen_id(self.env_id)
        if 2 * self.num_minibatches > self.num_envs * self.num_steps:
            sys.exit("error: --num-minibatches must leave at least 2 steps in a minibatch")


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


class PPONetwork(nn.Module):
    """An encoder and a layer of 256, shared by the policy and the value."""

    def __init__(self, shape: Sequence[int], actions: int, encoder: str = "impala") -> None:
        super().__init__()
        self.encoder = build_encoder(encoder, shape[0])
        self.hidden = nn.Linear(self.encoder(torch.zeros(1, *shape)).shape[1], 256)
        self.actor = nn.Linear(256, actions)
        self.critic = nn.Linear(256, 1)

        # As OpenAI's baseline, except that two encoders set their own weights.
        encoder_layers = [] if encoder in ("averaged", "pooled") else self.encoder.modules()
        for layer in (*encoder_layers, self.hidden, self.actor, self.critic):
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        nn.init.orthogonal_(self.actor.weight, gain=0.01)
        nn.init.orthogonal_(self.critic.weight)

    def features(self, observations: Tensor) -> Tensor:
        """What CSSC acts on. Pixels from 0 to 255, [B, C, H, W] -> [B, 256]."""
        return self.hidden(self.encoder.encode(observations)).relu()

    def forward(self, observations: Tensor) -> Tensor:
        """The policy's logits. [B, C, H, W] -> [B, actions]."""
        return self.actor(self.features(observations))

    def log_probs_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """[B, C, H, W] -> [B, actions], [B]."""
        features = self.features(observations)
        logits, values = self.actor(features).float(), self.critic(features).float()
        return logits.log_softmax(1), values.squeeze(1)


def build_network(args: Args, shape: Sequence[int], actions: int) -> PPONetwork:
    return PPONetwork(shape, actions, args.encoder)


# Losses -------------------------------------------------------------------------------------------
class Minibatch(NamedTuple):
    observations: Tensor
    actions: Tensor
    log_probs: Tensor  # Of those actions, when they were played.
    values: Tensor  # As they were estimated then.
    advantages: Tensor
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
    network: PPONetwork, features: Tensor, batch: Minibatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """The term added to PPO's loss, and metrics to log as losses/NAME.

    `features` is `network.features(batch.observations)`. Weights of its own belong in the network.
    """
    positives, negatives, valid = sample_triplets(batch.behaviours, batch.uniforms)
    losses = cssc_loss(features, positives, negatives, valid)
    ranked = valid & (losses < math.log(2))  # Just when the positive is the more similar.
    return args.cssc_coef * losses.mean(), {
        "cssc_loss": losses.mean(),
        "cssc_valid_share": valid.float().mean(),
        "cssc_ranked_share": ranked.sum() / valid.sum().clamp(min=1),
    }


def ppo_losses(
    network: PPONetwork, batch: Minibatch, args: Args, auxiliary_loss: Callable = auxiliary_loss
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss to minimise, and metrics to log."""
    features = network.features(batch.observations)
    logits, values = network.actor(features).float(), network.critic(features).float().squeeze(1)
    log_probs = logits.log_softmax(1)
    log_ratio = log_probs.gather(1, batch.actions[:, None]).squeeze(1) - batch.log_probs
    ratio = log_ratio.exp()

    advantages = batch.advantages
    if args.norm_adv:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    clipped_ratio = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)
    policy_loss = -torch.minimum(advantages * ratio, advantages * clipped_ratio).mean()

    returns = batch.values + batch.advantages
    value_errors = (values - returns).square()
    if args.clip_vloss:
        clipped = batch.values + (values - batch.values).clamp(-args.clip_coef, args.clip_coef)
        value_errors = torch.maximum(value_errors, (clipped - returns).square())
    value_loss = 0.5 * value_errors.mean()

    entropy = -(log_probs.exp() * log_probs).sum(1).mean()
    auxiliary, metrics = auxiliary_loss(network, features, batch, args)
    loss = policy_loss + args.vf_coef * value_loss - args.ent_coef * entropy + auxiliary
    return loss, metrics | {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "old_approx_kl": -log_ratio.mean(),
        "approx_kl": (ratio - 1 - log_ratio).mean(),
        "clipfrac": ((ratio - 1).abs() > args.clip_coef).float().mean(),
    }


# Training -----------------------------------------------------------------------------------------
def train(
    args: Args, auxiliary_loss: Callable = auxiliary_loss, build_network: Callable = build_network
) -> Path:
    """Algorithm 2: train, or resume, one agent. Returns its run folder."""
    batch_size = args.num_envs * args.num_steps
    total_steps = math.ceil(args.total_timesteps / batch_size) * batch_size
    require_memory(2 * batch_size * 64 * 64 * 3, "a rollout", "--num-envs or --num-steps")
    with Run(args, total_steps, schedule="--anneal-lr" if args.anneal_lr else "") as run:
        if run.finished:
            return run.dir
        flush_to_zero(run)
        if args.encoder in ("averaged", "pooled", "small"):
            use_one_thread(run)
        # EnvPool can't save its state, so a resumed run starts new episodes, from new seeds.
        envs = ProcgenEnvs(args, args.num_envs, seed=[args.seed, run.step])
        rng = np.random.default_rng([args.seed, 1, 1])
        torch.manual_seed(args.seed)
        master = to_device(build_network(args, envs.shape, envs.num_actions), run.device)
        optimizer = Adam(master.parameters(), args.learning_rate, eps=1e-5, fused=True)
        network = maybe_bfloat16(master, optimizer, run)
        scaler = RewardScaler(args.num_envs, args.gamma)
        run.start(network=master, optimizer=optimizer, scaler=scaler, rng=rng)
        policy = maybe_compile(network.log_probs_and_values, run)
        loss_fn = maybe_compile(ppo_losses, run)

        while run.step < total_steps:
            if args.eval_frequency and run.step % args.eval_frequency < batch_size:
                evaluate_policy(network, "test", args.eval_episodes, run)
            if args.anneal_lr:
                anneal(optimizer, 1 - run.step / total_steps)
            rollout = collect_rollout(policy, envs, scaler, rng, run)

            clipfracs = []
            for _ in range(args.update_epochs):
                for batch in minibatches(rollout, args.num_minibatches, rng):
                    optimizer.zero_grad()
                    loss, metrics = loss_fn(network, batch, args, auxiliary_loss)
                    loss.backward()
                    grad_norm = nn.utils.clip_grad_norm_(master.parameters(), args.max_grad_norm)
                    require_finite(loss, grad_norm)
                    optimizer.step()
                    clipfracs.append(metrics["clipfrac"].item())
                if args.target_kl and metrics["approx_kl"] > args.target_kl:
                    break

            returns = rollout["values"] + rollout["advantages"]
            metrics["explained_variance"] = 1 - rollout["advantages"].var() / returns.var()
            run.log("losses", loss=loss, **metrics | {"clipfrac": np.mean(clipfracs)})
            run.log("charts", learning_rate=optimizer.param_groups[0]["lr"])
            run.end_iteration()

        scores = {
            "train": evaluate_policy(network, "final_train", args.final_episodes, run),
            "test": evaluate_policy(network, "final_test", args.final_episodes, run),
        }
        run.finish(master, describe_ppo(master, envs, args), scores)
    return run.dir


def anneal(optimizer: Adam, share_left: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = share_left * group.setdefault("initial_lr", group["lr"])


@torch.no_grad()
def act(
    policy: Callable, observations: np.ndarray, rng: Generator, device: torch.device
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample actions. Returns them, their log-probabilities and the states' values."""
    log_probs, values = policy(torch.from_numpy(observations).to(device))
    log_probs, values = log_probs.cpu().numpy(), values.cpu().numpy()
    actions = (log_probs + rng.gumbel(size=log_probs.shape)).argmax(1)  # The Gumbel-max trick.
    return actions, log_probs[np.arange(len(actions)), actions], values


def collect_rollout(
    policy: Callable, envs: "ProcgenEnvs", scaler: "RewardScaler", rng: Generator, run: "Run"
) -> dict[str, Tensor]:
    """Play one rollout. Returns the columns of `Minibatch`, with a row for each step."""
    args, device = run.args, run.device
    size = (args.num_steps, args.num_envs)
    channels, height, width = envs.shape
    observations = np.empty((*size, height, width, channels), np.uint8).transpose(0, 1, 4, 2, 3)
    actions, dones = np.zeros(size, np.int64), np.zeros(size, bool)
    log_probs, values, rewards, timeout_values = np.zeros((4, *size), np.float32)
    for t in range(args.num_steps):
        observations[t] = envs.observations
        actions[t], log_probs[t], values[t] = act(policy, envs.observations, rng, device)
        step = envs.step(actions[t])
        rewards[t] = scaler(step.rewards, step.dones) if args.norm_reward else step.rewards
        dones[t] = step.dones
        if step.timeouts.any():  # The game would have gone on, so its last frame has a value.
            _, _, final_values = act(policy, step.observations, rng, device)
            timeout_values[t, step.timeouts] = final_values[step.timeouts]
        run.step += args.num_envs
        log_episodes(run, args.env_id, "train", step.episodes)

    _, _, last_values = act(policy, envs.observations, rng, device)
    next_values = np.where(dones, timeout_values, np.vstack([values[1:], last_values]))
    td_errors = rewards + args.gamma * next_values - values
    rollout: dict[str, np.ndarray] = {
        "observations": observations,
        "actions": actions,
        "log_probs": log_probs,
        "values": values,
        "advantages": generalised_advantages(td_errors, dones, args.gamma * args.gae_lambda),
        "behaviours": rollout_behaviours(actions, dones, args.cssc_ngram),
    }
    return {name: torch.from_numpy(x).to(device).flatten(0, 1) for name, x in rollout.items()}


def generalised_advantages(td_errors: np.ndarray, dones: np.ndarray, decay: float) -> np.ndarray:
    """Sums of the TD errors from each step to its episode's end, decaying by γλ. [T, envs]."""
    advantages = td_errors.copy()
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += decay * ~dones[t] * advantages[t + 1]
    return advantages


def rollout_behaviours(actions: np.ndarray, dones: np.ndarray, n: int) -> np.ndarray:
    """Code the n actions from each step on; -1 if the episode or rollout ends first. [T, envs]."""
    windows = np.arange(len(actions))[:, None] + np.arange(n)  # [T, n]
    rollout_ends = windows[:, -1:] >= len(actions)
    windows = windows.clip(max=len(actions) - 1)
    episode_ends = dones[windows[:, :-1]].any(1)
    return ngram_codes(actions[windows].swapaxes(1, 2), complete=~(rollout_ends | episode_ends))


def ngram_codes(actions: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """A code for each distinct run of actions, -1 if it is incomplete. [..., n], [...] -> [...]."""
    codes = np.zeros(complete.size, np.int64)
    for column in actions.reshape(complete.size, -1).T.astype(np.int64):
        # Renumbering after each action keeps the codes from overflowing, whatever n is.
        _, codes = np.unique(codes * (column.max() + 1) + column, return_inverse=True)
    return np.where(complete, codes.reshape(complete.shape), -1)


def minibatches(rollout: dict[str, Tensor], count: int, rng: Generator) -> Iterator[Minibatch]:
    """One shuffled pass over the rollout."""
    device = rollout["actions"].device
    order = torch.from_numpy(rng.permutation(len(rollout["actions"]))).to(device)
    for rows in order.tensor_split(count):
        # Plain PPO draws these too, so that it and CSSC use the same random numbers.
        uniforms = torch.from_numpy(rng.random((len(rows), 2))).to(device)
        yield Minibatch(**{name: x[rows] for name, x in rollout.items()}, uniforms=uniforms)


def evaluate_policy(network: PPONetwork, split: str, num_episodes: int, run: "Run") -> float | None:
    """Log and return the mean score, with environments and random numbers of its own."""
    if num_episodes == 0:
        return None
    # Each environment plays an equal share: taking the first to end would favour short episodes.
    num_envs = max(n for n in range(1, 65) if num_episodes % n == 0)
    remaining = np.full(num_envs, num_episodes // num_envs)
    seed = [run.args.seed, run.step, *split.encode()]
    envs = ProcgenEnvs(run.args, num_envs, seed, all_levels=split.endswith("test"))
    rng, episodes = np.random.default_rng(seed), []
    while remaining.any():
        ids = np.flatnonzero(remaining)
        actions, _, _ = act(network.log_probs_and_values, envs.observations[ids], rng, run.device)
        step = envs.step(actions, ids)
        remaining[ids] -= step.dones
        episodes += step.episodes
    log_episodes(run, run.args.env_id, split, episodes)
    return float(np.mean([score for score, _ in episodes]))


# Environment --------------------------------------------------------------------------------------
def procgen_id(name: str) -> str:
    """EnvPool's id for a game as people type it: 'coinrun hard' -> 'CoinrunHard-v0'."""
    from envpool.registration import registry

    wanted = re.sub(r"^procgen[:/-](procgen-)?|-v\d$|[\W_]", "", name.strip().lower())
    for env_id, (family, _, _) in registry.specs.items():
        playable = family == "envpool.procgen" and env_id.endswith(("Easy-v0", "Hard-v0"))
        if playable and env_id.lower() in (f"{wanted}-v0", f"{wanted}easy-v0"):
            return str(env_id)
    sys.exit(f"error: unknown game {name!r}: this script plays Procgen, such as 'coinrun hard'")


class ProcgenStep(NamedTuple):
    observations: np.ndarray  # Where an episode ended, its last frame.
    rewards: np.ndarray
    dones: np.ndarray
    timeouts: np.ndarray  # Those that are done only because of the time limit.
    episodes: list[tuple[float, int]]  # The raw returns and lengths of those that are done.


class ProcgenEnvs:
    """Copies of one game, each reset as it ends, so that every step is a transition."""

    def __init__(self, args: Args, count: int, seed: list[int], all_levels: bool = False) -> None:
        self.levels = {"num_levels": args.num_levels, "start_level": args.start_level}
        if all_levels:
            self.levels = {"num_levels": 0}
        # Frames are indexed [B, C, H, W], but convolutions want colour last in memory.
        self.pool = make_pool(args.env_id, count, seed, self.levels | {"channel_first": False})
        self.observations = self.pool.reset()[0].copy().transpose(0, 3, 1, 2)
        self.shape, self.num_actions = self.observations.shape[1:], int(self.pool.action_space.n)
        self.returns, self.lengths = np.zeros(count), np.zeros(count, int)

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> ProcgenStep:
        """Step the environments `ids`, by default all. Act next on `self.observations`."""
        ids = np.arange(len(self.returns)) if ids is None else ids
        frames, rewards, terminated, truncated, info = self.pool.step(actions, ids)
        frames, dones = frames.transpose(0, 3, 1, 2), terminated | truncated
        # EnvPool calls it a time-out even if the level was won on that step.
        timeouts = truncated & ~terminated & (info.get("prev_level_complete", 0) != 1)
        self.observations[ids] = frames
        self.returns[ids] += rewards
        self.lengths[ids] += 1
        ended = ids[dones]
        episodes = [(float(self.returns[i]), int(self.lengths[i])) for i in ended]
        if episodes:
            # EnvPool spends the next step on the reset and ignores its action: take it here.
            first_frames = self.pool.step(np.zeros_like(ended), ended)[0]
            self.observations[ended] = first_frames.transpose(0, 3, 1, 2)
            self.returns[ended] = self.lengths[ended] = 0
        return ProcgenStep(frames, rewards, dones, timeouts, episodes)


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


class RewardScaler:
    """Divides rewards by the running standard deviation of the discounted return."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.returns, self.gamma = np.zeros(num_envs), gamma
        self.count, self.mean, self.var = 1e-4, 0.0, 1.0

    def __call__(self, rewards: np.ndarray, dones: np.ndarray) -> np.ndarray:
        self.returns = self.returns * self.gamma + rewards
        self.count += len(rewards)
        weight = len(rewards) / self.count
        delta = float(self.returns.mean()) - self.mean
        self.mean += weight * delta
        self.var += weight * (float(self.returns.var()) - self.var + (1 - weight) * delta**2)
        self.returns[dones] = 0
        return (rewards / math.sqrt(self.var + 1e-8)).clip(-10, 10)

    def state_dict(self) -> list[float]:
        return [self.count, self.mean, self.var]

    def load_state_dict(self, state: list[float]) -> None:
        self.count, self.mean, self.var = state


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


def describe_ppo(network: nn.Module, envs: ProcgenEnvs, args: Args) -> dict[str, Any]:
    """What is saved with the weights, so that an analysis can rebuild the network and check it."""
    task = {"name": args.env_id, "env_id": args.env_id, "options": envs.levels}
    return {
        "network": {"shape": envs.shape, "actions": envs.num_actions, "encoder": args.encoder},
        "build_network": [envs.shape, envs.num_actions],
        "tasks": [task | {"actions": envs.num_actions}],
        "probe": probe_pixels(network, envs.shape),
    }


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
