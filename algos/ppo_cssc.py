# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "envpool==1.2.5", "numpy>=2", "safetensors", "tensorboard", "torch>=2.11", "tqdm", "tyro>=1",
# ]
# ///
"""PPO with the cross-state self-constraint (CSSC), on Procgen.

Algorithm 2 and equations 3 to 5 of "Cross-State Self-Constraint for Feature Generalization in Deep
Reinforcement Learning" (ICLR 2021 submission), on the PPO of Schulman et al. (2017). Defaults are
the paper's Table 4. --cssc-coef 0 is its baseline.

    python ppo_cssc.py --env-id bigfish
"""

import copy
import csv
import ctypes
import fcntl
import hashlib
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
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm


@dataclass
class Args:
    _algorithm: ClassVar[str] = "ppo_cssc"

    env_id: str = "BigfishEasy-v0"
    """an EnvPool id of Procgen, or a name such as coinrun or 'coinrun hard'"""
    seed: int = 1
    """seed of the whole run"""
    total_timesteps: int = 25_000_000
    """agent steps over all environments, rounded up to whole rollouts"""
    cssc_coef: float = 0.01
    """weight of the CSSC loss; 0 gives plain PPO"""
    cssc_ngram: int = 2
    """actions in a behaviour"""
    encoder: Literal["impala", "nature", "small"] = "impala"
    """the convolutions; small suits a laptop"""
    num_levels: int = 200
    """training levels; 0 is all of them"""
    start_level: int = 0
    """number of the first training level"""
    num_envs: int = 64
    """environments played side by side"""
    num_steps: int = 256
    """agent steps of each environment in a rollout"""
    num_minibatches: int = 8
    """minibatches that a rollout is cut into"""
    update_epochs: int = 3
    """passes over each rollout"""
    learning_rate: float = 5e-4
    """Adam's step size"""
    gamma: float = 0.999
    """discount per step"""
    gae_lambda: float = 0.95
    """λ of generalised advantage estimation"""
    clip_coef: float = 0.2
    """clipping range of the probability ratio and of the value"""
    ent_coef: float = 0.01
    """weight of the entropy bonus"""
    vf_coef: float = 0.5
    """weight of half the squared value error, which is the paper's 0.25 on the whole"""
    max_grad_norm: float = 0.5
    """largest norm of a gradient"""
    norm_reward: bool = False
    """scale rewards as OpenAI's baseline does; the paper does not, and scores far lower"""
    eval_frequency: int = 250_000
    """agent steps between evaluations on all levels, for curves; 0 for none"""
    eval_episodes: int = 64
    """episodes in each of those"""
    final_episodes: int = 1_024
    """episodes on each split after training"""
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
    """compile the loss with torch.compile, which takes a minute or more"""
    cuda_graphs: bool = False
    """record acting and updating as CUDA graphs, and replay them"""
    plain: bool = False
    """turn off the fast paths that are on by default, to compare with them"""
    full_bfloat16: bool = False
    """run the whole network in bfloat16, with losses and Adam in float32; needs hardware for it"""

    def __post_init__(self) -> None:
        self.env_id = resolve_env_id(self.env_id)
        if _is_atari(self.env_id):
            _stop(f"{self.env_id} is an Atari game; this script plays Procgen")
        _check_ranges(
            self,
            positive="total_timesteps cssc_ngram num_envs num_steps num_minibatches update_epochs "
            "learning_rate clip_coef max_grad_norm eval_episodes",
            non_negative="seed cssc_coef num_levels start_level ent_coef vf_coef eval_frequency "
            "final_episodes",
            fractions="gamma gae_lambda",
        )
        if 2 * self.num_minibatches > self.num_envs * self.num_steps:
            _stop("--num-minibatches must leave at least 2 steps in a minibatch")


def _stop(message: str) -> NoReturn:
    raise SystemExit(f"error: {message}")


def _check_ranges(args: Args, positive: str, non_negative: str, fractions: str) -> None:
    """Stop on the first argument out of range. Each string lists the names that it covers."""
    rules: list[tuple[str, str, Callable[[float], bool]]] = [
        (positive, "above 0 and below 2³¹", lambda value: 0 < value < 2**31),
        (non_negative + " checkpoint_seconds", "from 0 to 2³¹", lambda value: 0 <= value < 2**31),
        (fractions, "between 0 and 1", lambda value: 0 <= value <= 1),
    ]
    for names, wording, holds in rules:
        for name in names.split():
            if not holds(value := getattr(args, name)):
                _stop(f"--{name.replace('_', '-')} must be {wording}, not {value}")


# Environment


def resolve_env_id(name: str) -> str:
    """EnvPool's id for a game as people type it: 'coinrun hard' -> 'CoinrunHard-v0'."""
    from envpool.registration import registry

    def letters(text: str) -> str:
        text = re.sub(r"^(ale/|procgen[:/-])+|(noframeskip)?-v\d$", "", text.strip().lower())
        return re.sub(r"[\W_]", "", text)

    known = {}
    for env_id, (family, _, _) in registry.specs.items():
        if family == "envpool.atari" or (
            family == "envpool.procgen" and env_id.endswith(("Easy-v0", "Hard-v0"))
        ):
            known[letters(env_id)] = known[letters(env_id).removesuffix("easy")] = env_id
    if letters(name) not in known:
        nearest = dict.fromkeys(
            known[key] for key in get_close_matches(letters(name), known, cutoff=0.4)
        )
        _stop(f"unknown game {name!r}; nearest names: {', '.join(nearest) or 'none'}")
    return str(known[letters(name)])


def _is_atari(env_id: str) -> bool:
    return env_id.endswith("-v5")


def _require_qt() -> None:
    try:
        from envpool.procgen import ProcgenEnvSpec  # noqa: F401
    except ImportError:
        _stop("Procgen needs Qt 5. On Debian or Ubuntu: sudo apt-get install libqt5gui5")


def _make_pool(env_id: str, seeds: list[int], options: dict[str, Any]) -> Any:
    import envpool

    if not _is_atari(env_id):
        _require_qt()
        options = options | {"channel_first": False}
    threads = min(len(seeds), torch.get_num_threads())
    return envpool.make_gymnasium(
        env_id, num_envs=len(seeds), num_threads=threads, env_seed=seeds, **options
    )


class _Step(NamedTuple):
    observations: np.ndarray  # Where an episode ended, its last frame.
    rewards: np.ndarray
    terminated: np.ndarray
    life_lost: np.ndarray
    ended: np.ndarray  # The environments whose episode ended, by time-out too.
    episodes: list[tuple[float, int]]  # Their raw returns and lengths.


class _Games:
    """Copies of one game, each restarted as it ends, so that every step is a transition."""

    def __init__(
        self, env_id: str, options: dict[str, Any], count: int, seed: Sequence[int]
    ) -> None:
        # EnvPool's own seed + i would make neighbouring runs share their streams.
        seeds = np.random.SeedSequence(seed).generate_state(count) >> 1
        self.pool = _make_pool(env_id, seeds.tolist(), options)
        self.actions, self.stack = int(self.pool.action_space.n), 4 if _is_atari(env_id) else 1
        # Frames are indexed [B, C, H, W]. In memory, colour stays last, as convolutions want it.
        self.axes = (0, 1, 2, 3) if _is_atari(env_id) else (0, 3, 1, 2)
        observations, info = self.pool.reset()
        self.observations: np.ndarray = observations.copy().transpose(self.axes)
        self.lives = np.array(info.get("lives", np.zeros(count)))
        self.returns, self.lengths = np.zeros(count), np.zeros(count, int)

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> _Step:
        """Step the environments `ids`, by default all. Act next on `self.observations`."""
        ids = np.arange(len(self.returns)) if ids is None else ids
        observations, rewards, terminated, truncated, info = self.pool.step(actions, ids)
        observations, lives = observations.transpose(self.axes), info.get("lives", 0)
        life_lost = lives < self.lives[ids]
        self.observations[ids], self.lives[ids] = observations, lives
        self.returns[ids] += rewards
        self.lengths[ids] += 1
        ended = ids[terminated | truncated]
        episodes = list(
            zip(self.returns[ended].tolist(), self.lengths[ended].tolist(), strict=True)
        )
        if len(ended):
            # EnvPool spends the next step on the reset and ignores its action: take it here.
            first, *_, info = self.pool.step(np.zeros_like(ended), ended)
            self.observations[ended] = first.transpose(self.axes)
            self.lives[ended], self.returns[ended], self.lengths[ended] = info.get("lives", 0), 0, 0
        return _Step(observations, rewards, terminated, life_lost, ended, episodes)


def _evaluate(
    make_games: Callable[[int], _Games],
    policy: Callable[[np.ndarray], np.ndarray],
    episodes: int,
    tick: Callable[[], object],
    count_ended: Callable[[int], object] = lambda ended: None,
) -> list[tuple[float, int]]:
    """Play the same number of episodes in each environment: the first to end would be the short."""
    count = max(size for size in range(1, 65) if episodes % size == 0)
    games, left, played = make_games(count), np.full(count, episodes // count), []
    while len(ids := np.flatnonzero(left)):
        tick()
        step = games.step(policy(games.observations[ids]), ids)
        left[step.ended] -= 1
        played += step.episodes
        count_ended(len(step.ended))
    return played


def _all_levels(task: dict[str, Any]) -> dict[str, Any]:
    """The same game on Procgen's whole distribution of levels; Atari has no other levels."""
    return task if _is_atari(task["env_id"]) else task | {"options": {"num_levels": 0}}


class _RewardScaler:
    """Divides rewards by the running standard deviation of the discounted return."""

    def __init__(self, envs: int, gamma: float) -> None:
        self.returns, self.gamma = np.zeros(envs), gamma
        self.count, self.mean, self.variance = 1e-4, 0.0, 1.0

    def __call__(self, step: _Step) -> np.ndarray:
        self.returns = self.returns * self.gamma + step.rewards
        self.count += len(self.returns)
        share, shift = len(self.returns) / self.count, float(self.returns.mean()) - self.mean
        self.mean += share * shift
        self.variance += share * (
            float(self.returns.var()) - self.variance + (1 - share) * shift**2
        )
        self.returns[step.ended] = 0
        return (step.rewards / math.sqrt(self.variance + 1e-8)).clip(-10, 10)

    def state_dict(self) -> list[float]:
        return [self.count, self.mean, self.variance]

    def load_state_dict(self, state: list[float]) -> None:
        self.count, self.mean, self.variance = state


# Networks


class _Encoder(nn.Sequential):
    """The layers that see pixels. `_place` chooses how they run."""

    layout, in_bfloat16 = torch.channels_last, False
    cached_rows: int | None = 128  # So many rows' activations stay in a CPU's cache.

    def encode(self, observations: Tensor) -> Tensor:
        """From values of 0 to 255, bytes or floats, to features in the weights' precision."""
        dtype = next(self.parameters()).dtype
        parts: Sequence[Tensor] = [observations]
        if self.cached_rows and observations.is_cpu and not torch.compiler.is_compiling():
            parts = observations.split(self.cached_rows)
        device = observations.device.type
        lower = partial(torch.autocast, device, torch.bfloat16, cache_enabled=False)
        with lower() if self.in_bfloat16 else nullcontext():
            parts = [part.contiguous(memory_format=self.layout) for part in parts]
            parts = [self(part.to(dtype) / 255) for part in parts]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).to(dtype)


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        super().__init__(nn.ReLU(), first, nn.ReLU(inplace=True), second)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).add_(input)


def _encoder(shape: Sequence[int], kind: str) -> tuple[_Encoder, int]:
    """Convolutions that end flat, and how many features they give."""
    layers, channels = _Encoder(), shape[0]
    if kind == "impala":
        layers.cached_rows = 32
        for width in (16, 32, 32):
            layers.extend([nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, 2, 1)])
            layers.extend([_Residual(width), _Residual(width)])
            channels = width
        layers.append(nn.ReLU())
    else:
        widths = {"nature": (32, 64, 64), "small": (16, 32, 32)}[kind]
        for width, kernel, stride in zip(widths, (8, 4, 3), (4, 2, 1), strict=True):
            layers.extend([nn.Conv2d(channels, width, kernel, stride), nn.ReLU(inplace=True)])
            channels = width
    layers.append(nn.Flatten())
    return layers, layers(torch.zeros(1, *shape)).shape[1]


class PPONetwork(nn.Module):
    """An encoder and a layer of 256, shared by the policy and the value."""

    def __init__(self, shape: Sequence[int], actions: int, encoder: str = "impala") -> None:
        super().__init__()
        self.encoder, size = _encoder(shape, encoder)
        self.hidden = nn.Linear(size, 256)
        self.actor, self.critic = nn.Linear(256, actions), nn.Linear(256, 1)
        for layer in self.modules():  # As OpenAI's baseline initialises them.
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        nn.init.orthogonal_(self.actor.weight, 0.01)
        nn.init.orthogonal_(self.critic.weight)

    def features(self, observations: Tensor) -> Tensor:
        """What CSSC acts on. [B, C, H, W] -> [B, 256]."""
        return self.hidden(self.encoder.encode(observations)).relu()

    def forward(self, observations: Tensor) -> Tensor:
        """The policy's logits. [B, C, H, W] -> [B, actions]."""
        return self.actor(self.features(observations))


def _layout(games: _Games, encoder: str | None) -> dict[str, Any]:
    """The arguments that build a network for `games`."""
    return {"shape": games.observations.shape[1:], "actions": games.actions, "encoder": encoder}


def _place(
    module: nn.Module, device: torch.device, plain: bool = False, bfloat16: bool = False
) -> None:
    layout = torch.contiguous_format if plain else torch.channels_last
    module.to(device, memory_format=layout)  # type: ignore[call-overload]
    for encoder in module.modules():
        if isinstance(encoder, _Encoder):
            encoder.layout, encoder.in_bfloat16 = layout, bfloat16
            encoder.cached_rows = None if plain else encoder.cached_rows


def _upload(device: torch.device, *arrays: np.ndarray) -> list[Tensor]:
    """Queue copies without waiting for the device. Frames travel as bytes."""
    tensors = [torch.from_numpy(array) for array in arrays]
    return [
        t.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else t
        for t in tensors
    ]


def _log_probs_and_value(network: PPONetwork, observations: Tensor) -> Tensor:
    """Side by side, so that acting reads the device once. [B, C, H, W] -> [B, actions + 1]."""
    features = network.features(observations)
    logits, values = network.actor(features).float(), network.critic(features).float()
    return torch.cat([logits.log_softmax(1), values], 1)


@torch.no_grad()
def _sample_actions(
    policy: Callable[[Tensor], Tensor],
    device: torch.device,
    rng: np.random.Generator,
    observations: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Actions drawn from the policy, their log-probabilities, and the states' values. Each [B]."""
    outputs = policy(*_upload(device, observations)).cpu().numpy()
    log_probs, values = outputs[:, :-1], outputs[:, -1]
    actions = (log_probs + rng.gumbel(size=log_probs.shape)).argmax(1)
    return actions, log_probs[np.arange(len(actions)), actions], values


# Rollouts


def _advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    ended: np.ndarray,
    last_values: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Generalised advantage estimates. `values` is [T + 1, envs] and the rest [T, envs].

    Where an episode ended, `last_values` is its last frame's value: 0 unless it timed out.
    """
    advantages = rewards + gamma * np.where(ended, last_values, values[1:]) - values[:-1]
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += gamma * gae_lambda * ~ended[t] * advantages[t + 1]
    return advantages


def _rollout_behaviours(actions: np.ndarray, ended: np.ndarray, n: int) -> np.ndarray:
    """Code the n actions from each step on; -1 past an episode's or the rollout's end."""
    ahead = np.arange(len(actions))[:, None] + np.arange(n)
    inside = ahead.clip(max=len(actions) - 1)
    complete = (ahead[:, -1:] < len(actions)) & ~ended[inside[:, :-1]].any(1)
    return _ngram_codes(actions[inside].swapaxes(1, 2), complete)


class _Rollout(NamedTuple):
    observations: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    behaviours: Tensor


def _collect(
    args: Args,
    act: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]],
    games: _Games,
    scaler: _RewardScaler,
    device: torch.device,
    tick: Callable[[], object],
) -> tuple[_Rollout, list[list[tuple[float, int]]]]:
    """Play one rollout. Returns it flattened, and the episodes that ended at each of its steps."""
    shape, episodes = (args.num_steps, args.num_envs), []
    channels, height, width = games.observations.shape[1:]
    observations = np.empty((*shape, height, width, channels), np.uint8).transpose(0, 1, 4, 2, 3)
    actions, ended = np.zeros(shape, np.int64), np.zeros(shape, bool)
    log_probs, rewards, last_values = np.zeros((3, *shape), np.float32)
    values = np.zeros((args.num_steps + 1, args.num_envs), np.float32)
    for t in range(args.num_steps):
        tick()
        observations[t] = games.observations
        actions[t], log_probs[t], values[t] = act(games.observations)
        step = games.step(actions[t])
        rewards[t], ended[t, step.ended] = scaler(step) if args.norm_reward else step.rewards, True
        if (timed_out := ended[t] & ~step.terminated).any():
            last_values[t, timed_out] = act(step.observations)[2][timed_out]
        episodes.append(step.episodes)
    values[-1] = act(games.observations)[2]
    advantages = _advantages(rewards, values, ended, last_values, args.gamma, args.gae_lambda)
    behaviours = _rollout_behaviours(actions, ended, args.cssc_ngram)
    floats = log_probs, values[:-1], advantages.astype(np.float32)
    tensors = _upload(device, observations, actions, *floats, behaviours)
    return _Rollout(*(tensor.flatten(0, 1) for tensor in tensors)), episodes


# Losses


def _ppo_losses(
    logits: Tensor, values: Tensor, batch: _Rollout, clip: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The clipped policy loss, half the clipped squared value error, and the entropy."""
    log_probs = logits.log_softmax(1)
    ratio = (log_probs.gather(1, batch.actions[:, None])[:, 0] - batch.log_probs).exp()
    advantages = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
    policy = -torch.minimum(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip))
    returns = batch.values + batch.advantages
    clipped = batch.values + (values - batch.values).clamp(-clip, clip)
    value = 0.5 * torch.maximum((values - returns).square(), (clipped - returns).square())
    return policy.mean(), value.mean(), -(log_probs.exp() * log_probs).sum(1).mean()


def _ngram_codes(actions: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """One code per distinct run of actions, -1 where it is incomplete. [..., n], [...] -> [...]."""
    codes = np.zeros(complete.size, np.int64)
    for column in actions.reshape(complete.size, -1).T.astype(np.int64):
        # Renumbering after each action keeps the codes from overflowing, whatever n is.
        codes = np.unique(codes * (column.max() + 1) + column, return_inverse=True)[1]
    return np.where(complete, codes.reshape(complete.shape), -1)


def sample_triplets(
    behaviours: Tensor, uniforms: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """For each row, draw another row with the same behaviour and one with a different behaviour.

    [..., B] -> positives, negatives, valid, each [..., B]. A row with a negative code is neither
    anchor nor partner. `uniforms` [..., B, 2], in [0, 1), replaces PyTorch's global generator.
    """
    size = behaviours.shape[-1]
    if uniforms is None:
        uniforms = torch.rand(*behaviours.shape, 2, device=behaviours.device)
    # Once sorted, the incomplete rows come first and each behaviour is one range [start, end).
    codes, order = behaviours.sort(stable=True)
    start = torch.searchsorted(codes, behaviours)
    end = torch.searchsorted(codes, behaviours, right=True)
    incomplete = (behaviours < 0).sum(-1, keepdim=True)
    same, different = end - start - 1, size - incomplete - (end - start)
    positive = start + (uniforms[..., 0] * same).long()
    positive += positive >= order.argsort()
    negative = incomplete + (uniforms[..., 1] * different).long()
    negative += (negative >= start) * (end - start)
    valid = (behaviours >= 0) & (same > 0) & (different > 0)
    return order.gather(-1, positive * valid), order.gather(-1, negative * valid), valid


def _triplet_margins(features: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """Equation 3 of the CSSC paper, eₚ·e_q − eₚ·eᵣ. [..., B, D], [..., B], [..., B] -> [..., B]."""
    features = features.float()
    same = features.gather(-2, positives[..., None].expand_as(features))
    different = features.gather(-2, negatives[..., None].expand_as(features))
    return (features * (same - different)).sum(-1)


def cssc_loss(features: Tensor, positives: Tensor, negatives: Tensor, valid: Tensor) -> Tensor:
    """Equation 4 before its mean: −ln σ(margin), 0 where not valid. [..., B, D] -> [..., B]."""
    return torch.where(valid, -F.logsigmoid(_triplet_margins(features, positives, negatives)), 0)


def _cssc_terms(
    features: Tensor, behaviours: Tensor, uniforms: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """Each row's CSSC loss, and what to log of it."""
    positives, negatives, valid = sample_triplets(behaviours, uniforms)
    losses = cssc_loss(features, positives, negatives, valid)
    # The loss is below ln 2 just when the margin is above 0.
    ranked = valid & (losses < math.log(2))
    return losses, {
        "losses/cssc_loss": losses.mean(),
        "losses/cssc_valid_share": valid.float().mean(),
        "losses/cssc_ranked_share": ranked.sum() / valid.sum().clamp(min=1),
    }


def _ppo_objective(
    network: PPONetwork, args: Args, uniforms: Tensor, *columns: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """Algorithm 2's loss on one minibatch."""
    batch = _Rollout(*columns)
    features = network.features(batch.observations)
    logits, values = network.actor(features).float(), network.critic(features).float()[:, 0]
    policy, value, entropy = _ppo_losses(logits, values, batch, args.clip_coef)
    constraint, logs = _cssc_terms(features, batch.behaviours, uniforms)
    loss = policy + args.vf_coef * value - args.ent_coef * entropy
    logs |= {"losses/policy_loss": policy, "losses/value_loss": value, "losses/entropy": entropy}
    return loss + args.cssc_coef * constraint.mean(), logs


# Speed


def _tune_cpu(scope: ExitStack) -> None:
    """Two settings of the process. The first lasts for `scope`, the second for good."""
    # Tiny probabilities and Adam moments otherwise slow a CPU down severalfold.
    scope.callback(torch.set_flush_denormal, False)
    torch.set_flush_denormal(True)
    # glibc otherwise hands freed activations back, and every update faults them in again.
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


class _Graphed:
    """`function` of tensors. If `enabled`, a CUDA graph of it is replayed for each set of shapes.

    A replay runs no Python, and overwrites the outputs of the one before.
    """

    def __init__(self, function: Callable[..., Any], enabled: bool) -> None:
        self.function, self.stream = function, torch.cuda.Stream() if enabled else None
        self.calls: Counter[object] = Counter()
        self.graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], Any]] = {}

    def __call__(self, *inputs: Tensor) -> Any:
        if self.stream is None:
            return self.function(*inputs)
        shapes = tuple(tensor.shape for tensor in inputs)
        self.calls[shapes] += 1
        if self.calls[shapes] <= 3:  # Lazy set-up, such as Adam's moments, must not be recorded.
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                outputs = self.function(*inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
            return outputs
        if shapes not in self.graphs:
            graph, slots = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(graph, stream=self.stream):
                self.graphs[shapes] = graph, slots, self.function(*slots)
        graph, slots, outputs = self.graphs[shapes]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return outputs


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _working_copy(args: Args, module: Any) -> Any:
    """What acts and takes gradients: `module` itself, or with --full-bfloat16 a rounded copy.

    Adam's steps are too small for bfloat16, so `module` keeps the weights that learn and are saved.
    """
    if not args.full_bfloat16:
        return module
    working = copy.deepcopy(module)
    for weight in working.parameters():
        weight.data = weight.data.bfloat16()
    return working


class _Update(_Graphed):
    """A gradient step on `objective`, which gives a loss and named tensors. Returns the latter.

    `objective` computes with `working`, the `_working_copy` of the module that `optimizer` trains.
    No shape depends on the data and nothing is read back, so the host never waits for the device.
    """

    def __init__(
        self,
        args: Args,
        objective: Callable[..., tuple[Tensor, dict[str, Tensor]]],
        optimizer: torch.optim.Optimizer,
        working: nn.Module,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(self._step, args.cuda_graphs)
        self.objective = torch.compile(objective, dynamic=False) if args.compile else objective
        self.optimizer, self.max_grad_norm = optimizer, max_grad_norm
        pairs = zip(optimizer.param_groups[0]["params"], working.parameters(), strict=True)
        self.copies = [(weight, rounded) for weight, rounded in pairs if rounded is not weight]
        self._round(self.copies)  # A checkpoint may have been loaded since the copy was made.

    @torch.no_grad()
    def _round(self, copies: list[tuple[Tensor, nn.Parameter]]) -> None:
        for weight, rounded in copies:
            rounded.copy_(weight)

    def _step(self, *inputs: Tensor) -> dict[str, Tensor]:
        (group,) = self.optimizer.param_groups
        group["capturable"] = self.stream is not None and torch.cuda.is_current_stream_capturing()
        self.optimizer.zero_grad()
        loss, outputs = self.objective(*inputs)
        loss.backward()
        for weight, rounded in self.copies:
            if rounded.grad is not None:
                weight.grad, rounded.grad = rounded.grad.float(), None
        if self.max_grad_norm:
            nn.utils.clip_grad_norm_(group["params"], self.max_grad_norm)
        self.optimizer.step()
        self._round([pair for pair in self.copies if pair[0].grad is not None])
        return {name: tensor.detach() for name, tensor in outputs.items()}


def _prepare(args: Args, module: nn.Module, device: torch.device, scope: ExitStack) -> None:
    """Put `module` on the device, with the fast paths that `args` ask for."""
    if args.cuda_graphs and (args.plain or device.type != "cuda"):
        _stop("--cuda-graphs needs a GPU, and does not go with --plain or --no-cuda")
    if args.full_bfloat16 and (args.plain or args.bfloat16):
        _stop("--full-bfloat16 does not go with --plain or --bfloat16")
    if args.full_bfloat16 and not _has_bfloat16(device):
        _stop(f"--full-bfloat16 needs bfloat16 in hardware, which this {device.type} device lacks")
    if not args.plain:
        _tune_cpu(scope)
    _place(module, device, args.plain, args.bfloat16)


# Run folder: settings, logs, checkpoints. Nothing from here to `train` affects what is learnt.

_FORMAT_VERSION = 1
_NOT_SETTINGS = """run_dir checkpoint_seconds allow_edited_script cuda compile cuda_graphs track
    wandb_project_name"""


def _settings(args: Args) -> dict[str, Any]:
    """What affects the result. None and False are left out, so a new flag changes no old run."""
    settings = {
        name: value
        for name, value in asdict(args).items()
        if name not in _NOT_SETTINGS.split() and value is not None and value is not False
    }
    if "experts" in settings:
        weights = [Path(folder, "model.safetensors") for folder in settings["experts"]]
        settings["experts"] = [hashlib.sha256(file.read_bytes()).hexdigest() for file in weights]
    return dict(json.loads(json.dumps(settings)))


def _provenance(device: torch.device) -> dict[str, Any]:
    git = ["git", "-C", str(Path(__file__).parent), "rev-parse", "HEAD"]
    commit = shutil.which("git") and subprocess.run(git, capture_output=True, text=True).stdout
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = [name for name in ("torch", "numpy", "envpool") if name in sys.modules]
    return {
        "git_commit": commit.strip() if commit else None,
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in packages},
        "hardware": {
            "cpu": cpu[1] if cpu else platform.machine(),
            "threads": torch.get_num_threads(),
            "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        },
    }


def _write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    unfinished = path.with_name(f".{path.name}.tmp")
    try:
        write(unfinished)
        with unfinished.open("rb") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        unfinished.unlink(missing_ok=True)
        _stop(f"cannot write {path} (is the disk full?); any earlier one is kept: {error}")


def _write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps(content, indent=1, default=str)
    _write_atomically(path, lambda file: file.write_text(text))


def _read(path: Path, reader: Callable[[Path], Any]) -> Any:
    try:
        return reader(path)
    except Exception as error:  # Each reader has its own errors for a damaged file.
        _stop(f"cannot read {path}, which is left as it is: {str(error).partition(chr(10))[0]}")


def _read_config(folder: Path) -> dict[str, Any]:
    config = dict(_read(folder / "config.json", lambda file: dict(json.loads(file.read_bytes()))))
    if (found := config.get("format_version")) != _FORMAT_VERSION:
        _stop(f"{folder} has format version {found}; this script reads version {_FORMAT_VERSION}")
    return config


class _Run(ExitStack):
    """A locked run folder. `step`, `notes` and whatever is attached survive an interruption."""

    def __init__(self, args: Args, total_steps: int) -> None:
        super().__init__()
        self.args, self.total_steps, self.settings = args, total_steps, _settings(args)
        self.device = torch.device("cuda" if args.cuda and torch.cuda.is_available() else "cpu")
        self.sha256 = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
        digest = hashlib.sha256(f"{self.settings}{self.sha256}".encode()).hexdigest()[:10]
        name = f"{self.settings.get('env_id', '')}__{Args._algorithm}__{args.seed}__{digest}"
        self.dir = Path(args.run_dir or Path("runs", name.lstrip("_"))).expanduser()

    def begin(self) -> bool:
        """Lock the folder and take up its checkpoint. False if the run is already finished."""
        try:
            self.dir.mkdir(parents=True, exist_ok=True)
            lock = self.enter_context((self.dir / ".lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _stop(f"another process is training in {self.dir}")
        except OSError as error:
            _stop(f"cannot use {self.dir} as a run folder: {error.strerror}")
        self._refuse_other_runs()
        self._remove(".*.tmp")
        if (self.dir / "result.json").exists():
            for weights in self.dir.glob("model.safetensors"):
                _read(weights, partial(safetensors.safe_open, framework="pt"))
            self._remove("checkpoint.pt")
            print(f"{self.dir} is finished")
            return False
        self.saved = self._starting_point()
        self.step: int = self.saved["step"]
        self.notes: dict[str, Any] = self.saved["notes"]
        self.callback(self._clear_false_start)
        self._open_logs()
        self.last_saved = time.monotonic()
        self.zero = np.array([self.last_saved, time.process_time()]) - self.saved["seconds"]
        self.signal: int = 0
        for number in (signal.SIGINT, signal.SIGTERM):
            self.callback(signal.signal, number, signal.signal(number, self._note_signal))
        if getattr(self.args, "learning_starts", 0) >= self.args.total_timesteps:
            self.bar.write("warning: --learning-starts is not below --total-timesteps", sys.stderr)
        return True

    def __exit__(self, *failure: Any) -> None:
        try:
            super().__exit__(*failure)
            error = failure[1]
        except OSError as closing:
            error = closing
        if isinstance(error, OSError):
            _stop(f"{error}; any checkpoint in {self.dir} is kept, and the same command resumes")

    def _note_signal(self, number: int, _frame: object) -> None:
        self.signal = number
        if number == signal.SIGINT:  # A second Ctrl-C does not wait for the checkpoint.
            signal.signal(number, signal.SIG_DFL)

    def _remove(self, *patterns: str) -> None:
        for file in [file for pattern in patterns for file in self.dir.glob(pattern)]:
            file.unlink()

    def _clear_false_start(self) -> None:
        """A run refused before its first step leaves the folder free for corrected settings."""
        if not self.step and not (self.dir / "checkpoint.pt").exists():
            self._remove("events.out.tfevents.*", "episodes.csv", "config.json")

    def _refuse_other_runs(self) -> None:
        if (self.dir / "config.json").exists():
            config = _read_config(self.dir)
            old = config["settings"] | {"algorithm": config["algorithm"]}
            new = self.settings | {"algorithm": Args._algorithm}
            if names := [name for name in old | new if old.get(name) != new.get(name)]:
                changes = "; ".join(f"{n} was {old.get(n)}, is now {new.get(n)}" for n in names)
                _stop(f"{self.dir} holds another run ({changes}): choose a new --run-dir")
        elif any(not file.name.startswith(".") for file in self.dir.iterdir()):
            _stop(f"{self.dir} is neither empty nor a run folder")

    def _starting_point(self) -> dict[str, Any]:
        load = partial(torch.load, map_location="cpu", weights_only=True)
        if (checkpoint := self.dir / "checkpoint.pt").exists():
            saved: dict[str, Any] = _read(checkpoint, load)
            if saved["script_sha256"] != self.sha256 and not self.args.allow_edited_script:
                _stop(f"this script changed since {checkpoint}: pass --allow-edited-script")
            resume = {"step": saved["step"], "script_sha256": self.sha256}
            saved["resumes"].append(resume | _provenance(self.device))
            return saved
        config = {"format_version": _FORMAT_VERSION, "algorithm": Args._algorithm}
        config |= {"args": asdict(self.args), "settings": self.settings}
        config |= {"script_sha256": self.sha256} | _provenance(self.device)
        _write_json(self.dir / "config.json", config)
        return {"step": 0, "notes": {}, "parts": {}, "resumes": [], "seconds": 0, "csv_bytes": 0}

    def _open_logs(self) -> None:
        self.csv = self.enter_context((self.dir / "episodes.csv").open("a", newline=""))
        if self.csv.tell() < self.saved["csv_bytes"]:
            _stop(f"{self.csv.name} is shorter than when the checkpoint was saved")
        self.csv.truncate(self.saved["csv_bytes"])  # Rows after the checkpoint are played again.
        self.episodes = csv.writer(self.csv, lineterminator="\n")
        if not self.saved["csv_bytes"]:
            self.episodes.writerow(["step", "agent", "task", "split", "return", "length"])
        if self.args.track:
            try:
                import wandb
            except ImportError:
                _stop("--track needs Weights & Biases: pip install wandb")
            start = partial(wandb.init, project=self.args.wandb_project_name, sync_tensorboard=True)
            self.callback(start(name=self.dir.name, config=self.settings).finish)
        self.board = self.enter_context(SummaryWriter(str(self.dir), purge_step=self.step + 1))
        print(f"{'resuming' if self.step else 'training'} in {self.dir}", flush=True)
        self.bar = self.enter_context(tqdm(total=self.total_steps, initial=self.step, unit="step"))

    def attach(self, **parts: Any) -> None:
        """Name the modules, optimisers, replays and generators to save, and restore them."""
        self.parts = parts
        for name, state in self.saved.pop("parts", {}).items():
            if isinstance(parts[name], np.random.Generator):
                parts[name].bit_generator.state = state
            else:
                parts[name].load_state_dict(state)

    def seconds(self) -> list[float]:
        """Wall and CPU time spent training, over all the attempts."""
        return list((np.array([time.monotonic(), time.process_time()]) - self.zero).tolist())

    def log(self, scalars: dict[str, Any]) -> None:
        for tag, value in (scalars | {"charts/SPS": self.step / self.seconds()[0]}).items():
            self.board.add_scalar(tag, float(value), self.step)

    def require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            _stop(f"the loss is {loss} at step {self.step}: try a lower --learning-rate")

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
        _write_atomically(self.dir / "checkpoint.pt", partial(torch.save, state))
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
        content = safetensors.torch.save(weights, {"about": json.dumps(about)})
        _write_atomically(self.dir / "model.safetensors", lambda file: file.write_bytes(content))
        wall, cpu = self.seconds()
        result = {"scores": scores, "steps": self.step, "wall_seconds": wall, "cpu_seconds": cpu}
        _write_json(self.dir / "result.json", result | {"resumes": self.saved["resumes"]})
        self._remove("checkpoint.pt")
        self.bar.write(f"finished {self.dir}: {json.dumps(scores)}")


def _log_episodes(
    run: _Run, task: str, split: str, episodes: list[tuple[float, int]]
) -> float | None:
    """Record raw returns and lengths. Returns the mean return, if there is one."""
    if not episodes:
        return None
    run.episodes.writerows([run.step, run.args.seed, task, split, *episode] for episode in episodes)
    score, length = np.mean(episodes, 0).tolist()
    prefix = "charts/episodic" if split == "train" else f"charts/{split}"
    run.log({f"{prefix}_return": score, f"{prefix}_length": length})
    return float(score)


def _score_split(
    run: _Run,
    task: dict[str, Any],
    split: str,
    episodes: int,
    policy: Callable[[np.random.Generator, np.ndarray], np.ndarray],
) -> float | None:
    """Evaluate on fresh environments, with randomness that training never draws on."""
    if not episodes:
        return None
    seed = [run.args.seed, run.step, *split.encode()]
    make_games = partial(_Games, task["env_id"], task["options"], seed=seed)
    act = partial(policy, np.random.default_rng(seed))
    with tqdm(total=episodes, desc=split, unit="episode", position=0, leave=False) as bar:
        played = _evaluate(make_games, act, episodes, run.tick, bar.update)
    return _log_episodes(run, task["name"], split, played)


def train(args: Args) -> Path:
    """Train, or resume, one agent. Returns its run folder."""
    options = {"num_levels": args.num_levels, "start_level": args.start_level}
    task: dict[str, Any] = {"name": args.env_id, "env_id": args.env_id, "options": options}
    size = args.num_envs * args.num_steps
    run = _Run(args, math.ceil(args.total_timesteps / size) * size)
    with run:
        if not run.begin():
            return run.dir
        device = run.device
        games = _Games(args.env_id, options, args.num_envs, [args.seed, run.step])
        layout = _layout(games, args.encoder)
        torch.manual_seed(args.seed)
        network = PPONetwork(**layout)
        _prepare(args, network, device, run)
        optimizer = torch.optim.Adam(
            network.parameters(), args.learning_rate, eps=1e-5, fused=not args.plain
        )
        scaler = _RewardScaler(args.num_envs, args.gamma)
        rng = np.random.default_rng([args.seed, 1, 1])
        run.attach(network=network, optimizer=optimizer, scaler=scaler, rng=rng)
        working = _working_copy(args, network)
        objective = partial(_ppo_objective, working, args)
        update = _Update(args, objective, optimizer, working, args.max_grad_norm)
        policy = partial(_log_probs_and_value, working)
        act = partial(_sample_actions, _Graphed(policy, args.cuda_graphs), device, rng)

        def score(task: dict[str, Any], split: str, episodes: int) -> float | None:
            sample = partial(_sample_actions, policy, device)
            return _score_split(run, task, split, episodes, lambda rng, seen: sample(rng, seen)[0])

        while run.step < run.total_steps:
            if args.eval_frequency and run.step >= run.notes.get("next_test", 0):
                score(_all_levels(task), "test", args.eval_episodes)
                run.notes["next_test"] = (run.step // args.eval_frequency + 1) * args.eval_frequency
            rollout, episodes = _collect(args, act, games, scaler, device, run.tick)
            # Steps count only now: a resumed run plays a cut rollout again, but not a cut update.
            for ended in episodes:
                run.step += args.num_envs
                _log_episodes(run, task["name"], "train", ended)
            for _ in range(args.update_epochs):
                (order,) = _upload(device, rng.permutation(size))
                for rows in order.tensor_split(args.num_minibatches):
                    run.tick()
                    # The baseline draws triplets too, so both arms use the same random numbers.
                    (uniforms,) = _upload(device, rng.random((len(rows), 2)))
                    logs = update(uniforms, *(column[rows] for column in rollout))
            run.require_finite(float(sum(logs.values())))
            run.log(logs)

        # A run that was cut during its last update has not had that update checked.
        run.require_finite(sum(weight.sum().item() for weight in network.parameters()))
        scores = run.notes.setdefault("scores", {})
        for split, levels in (("train", task), ("test", _all_levels(task))):
            if split not in scores:
                scores[split] = score(levels, f"final_{split}", args.final_episodes)
        run.finish(
            network, {"network": layout, "tasks": [task | {"actions": games.actions}]}, scores
        )
    return run.dir


def main() -> None:
    train(tyro.cli(Args, description=__doc__))


if __name__ == "__main__":
    main()
