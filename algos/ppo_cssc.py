# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "envpool==1.2.5", "numpy>=2", "safetensors", "tensorboard", "torch>=2.11", "tqdm", "tyro>=1",
# ]
# ///
"""PPO with the cross-state self-constraint (CSSC), on Procgen.

Algorithm 2 and equations 3 to 5 of "Cross-State Self-Constraint for Feature Generalization in Deep
Reinforcement Learning" (ICLR 2021 submission), on the PPO of Schulman et al. (2017). CSSC pulls
together the features of states that have the same behaviour, which is the next few actions. To try
another loss, rewrite `auxiliary_loss`. Defaults are the paper's Table 4. --cssc-coef 0 is PPO.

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
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import KW_ONLY, asdict, dataclass, fields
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
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

__all__ = ["Args", "PPONetwork", "cssc_loss", "main", "resolve_env_id", "sample_triplets", "train"]


@dataclass
class Args:
    algorithm: ClassVar[str] = "ppo_cssc"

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
    anneal_lr: bool = False
    """lower the step size in a straight line, to 0 at the end"""
    norm_adv: bool = True
    """normalise the advantages within each minibatch"""
    clip_vloss: bool = True
    """clip the value's change, as the probability ratio's is"""
    target_kl: float | None = None
    """make no more passes over a rollout once one ends with approx_kl above this"""

    def __post_init__(self) -> None:
        self.env_id = resolve_env_id(self.env_id)
        if is_atari(self.env_id):
            stop(f"{self.env_id} is an Atari game; this script plays Procgen")
        check_range(self, "positive", "total_timesteps", "num_minibatches", "learning_rate")
        check_range(self, "positive", "clip_coef", "target_kl", "max_grad_norm", cssc_ngram=1_000)
        check_range(self, "positive", num_envs=4_096, num_steps=100_000, update_epochs=1_000)
        check_range(self, "positive", eval_episodes=1_000_000)
        check_range(self, "0 or more", "seed", "cssc_coef", "ent_coef", "vf_coef", "num_levels")
        check_range(self, "0 or more", "start_level", "eval_frequency", final_episodes=1_000_000)
        check_range(self, "share", "gamma", "gae_lambda")
        if 2 * self.num_minibatches > self.num_envs * self.num_steps:
            stop("--num-minibatches must leave at least 2 steps in a minibatch")
        if self.anneal_lr and self.cuda_graphs:
            stop("--anneal-lr does not go with --cuda-graphs, which records one step size")


# Network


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


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        super().__init__(nn.ReLU(), first, nn.ReLU(inplace=True), second)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).add_(input)


def build_encoder(shape: Sequence[int], kind: str) -> tuple[Encoder, int]:
    """Convolutions that end flat, and how many features they give."""
    layers, channels = Encoder(), shape[0]
    if kind == "impala":
        layers.chunk_rows = 32
        for width in (16, 32, 32):
            layers.extend([nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, 2, 1)])
            layers.extend([Residual(width), Residual(width)])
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
        self.encoder, size = build_encoder(shape, encoder)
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

    def log_probs_and_value(self, observations: Tensor) -> Tensor:
        """Side by side, so that acting reads the device once. [B, C, H, W] -> [B, actions + 1]."""
        features = self.features(observations)
        logits, values = self.actor(features).float(), self.critic(features).float()
        return torch.cat([logits.log_softmax(1), values], 1)


# Losses


class Minibatch(NamedTuple):
    observations: Tensor  # Bytes, [B, 3, 64, 64].
    actions: Tensor
    log_probs: Tensor  # Of those actions, when they were played.
    values: Tensor  # As they were estimated then.
    advantages: Tensor
    behaviours: Tensor  # A code for the next --cssc-ngram actions; -1 if the episode ends first.
    uniforms: Tensor  # [B, 2], for drawing triplets.


class PPOLosses(NamedTuple):
    loss: Tensor  # What is minimised.
    policy_loss: Tensor
    value_loss: Tensor
    entropy: Tensor
    old_approx_kl: Tensor
    approx_kl: Tensor
    clipfrac: Tensor
    auxiliary: dict[str, Tensor]  # Only logged.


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
    positive += positive >= order.argsort()  # Skip the row itself.
    negative = incomplete + (uniforms[..., 1] * different).long()
    negative += (negative >= start) * (end - start)  # Skip its behaviour.
    valid = (behaviours >= 0) & (same > 0) & (different > 0)
    return order.gather(-1, positive * valid), order.gather(-1, negative * valid), valid


def cssc_loss(features: Tensor, positives: Tensor, negatives: Tensor, valid: Tensor) -> Tensor:
    """CSSC's equations 3 and 4: −ln σ(eₚ·e_q − eₚ·eᵣ), or 0 if invalid. [..., B, D] -> [..., B]."""
    features = features.float()
    same = features.gather(-2, positives[..., None].expand_as(features))
    different = features.gather(-2, negatives[..., None].expand_as(features))
    return torch.where(valid, -F.logsigmoid((features * (same - different)).sum(-1)), 0)


def auxiliary_loss(
    network: PPONetwork, features: Tensor, batch: Minibatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """The term added to PPO's loss, and figures to log under new names, as losses/NAME.

    `features` is `network.features(batch.observations)`, [B, 256]. That also takes floats, from 0
    to 255. Weights of its own belong in `PPONetwork`. With --cuda-graphs it must use only tensors.
    """
    positives, negatives, valid = sample_triplets(batch.behaviours, batch.uniforms)
    losses = cssc_loss(features, positives, negatives, valid)
    ranked = valid & (losses < math.log(2))  # Just when the positive is the more similar.
    figures = {
        "cssc_loss": losses.mean(),
        "cssc_valid_share": valid.float().mean(),
        "cssc_ranked_share": ranked.sum() / valid.sum().clamp(min=1),
    }
    return args.cssc_coef * losses.mean(), figures


def ppo_losses(network: PPONetwork, batch: Minibatch, args: Args) -> PPOLosses:
    """The clipped policy loss, half the squared value error, the entropy and the auxiliary loss."""
    features, clip = network.features(batch.observations), args.clip_coef
    logits, values = network.actor(features).float(), network.critic(features).float()[:, 0]
    log_probs = logits.log_softmax(1)
    log_ratio = log_probs.gather(1, batch.actions[:, None])[:, 0] - batch.log_probs
    ratio, advantages = log_ratio.exp(), batch.advantages
    if args.norm_adv:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    policy = -torch.minimum(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip)).mean()

    returns = batch.values + batch.advantages
    errors = (values - returns).square()
    if args.clip_vloss:
        clipped = batch.values + (values - batch.values).clamp(-clip, clip)
        errors = torch.maximum(errors, (clipped - returns).square())
    value = 0.5 * errors.mean()

    entropy = -(log_probs.exp() * log_probs).sum(1).mean()
    auxiliary, figures = auxiliary_loss(network, features, batch, args)
    return PPOLosses(
        loss=policy + args.vf_coef * value - args.ent_coef * entropy + auxiliary,
        policy_loss=policy,
        value_loss=value,
        entropy=entropy,
        old_approx_kl=-log_ratio.mean(),
        approx_kl=(ratio - 1 - log_ratio).mean(),
        clipfrac=((ratio - 1).abs() > clip).float().mean(),
        auxiliary=figures,
    )


# Training
#
# `run` is the run folder. `begin` is False if that is finished, `attach` restores what it is given
# from a checkpoint, and `tick` saves one when it is due. `run.step` and `run.notes` are in it too.
# `place`, `on_arrays` and `accelerate` change only where and how fast things run. `master` has
# the float32 weights, and is the network itself unless --full-bfloat16 makes a rounded copy.


def train(args: Args) -> Path:
    """Algorithm 2: train, or resume, one agent. Returns its run folder."""
    size = args.num_envs * args.num_steps
    with Run(args, math.ceil(args.total_timesteps / size) * size) as run:
        if not run.begin():
            return run.dir
        require_memory(2 * size * 64 * 64 * 3, "the rollout", "--num-envs or --num-steps")
        levels = {"num_levels": args.num_levels, "start_level": args.start_level}
        task = {"name": args.env_id, "env_id": args.env_id, "options": levels}
        test_task = task | {"options": {"num_levels": 0}}  # All of Procgen's levels.
        games = ProcgenGames(task, args.num_envs, [args.seed, run.step])
        rng = np.random.default_rng([args.seed, 1, 1])
        torch.manual_seed(args.seed)
        layout: dict[str, Any] = {"shape": games.observations.shape[1:], "actions": games.actions}
        layout["encoder"] = args.encoder
        master = place(PPONetwork(**layout), run)
        optimizer = torch.optim.Adam(
            master.parameters(), args.learning_rate, eps=1e-5, fused=not args.plain
        )
        network = working_copy(master, optimizer, args)
        scaler = RewardScaler(args.num_envs, args.gamma)
        first_rates = [group["lr"] for group in optimizer.param_groups]
        run.attach(network=master, optimizer=optimizer, scaler=scaler, rng=rng)

        def update(batch: Minibatch) -> PPOLosses:
            losses = ppo_losses(network, batch, args)
            optimizer.zero_grad()
            losses.loss.backward()
            nn.utils.clip_grad_norm_(master.parameters(), args.max_grad_norm)
            optimizer.step()
            return losses

        update = accelerate(update, optimizer, args)
        act = partial(sample_actions, on_arrays(network.log_probs_and_value, run, args.num_envs))
        while run.step < run.total_steps or "rollout" in run.notes:
            if "rollout" not in run.notes:  # A resumed run may have one that is partly learnt.
                if (every := args.eval_frequency) and run.step >= run.notes.get("next_test", 0):
                    evaluate_policy(run, test_task, "test", args.eval_episodes, act)
                    run.notes["next_test"] = (run.step // every + 1) * every
                if args.anneal_lr:
                    for group, rate in zip(optimizer.param_groups, first_rates, strict=True):
                        group["lr"] = (1 - run.step / run.total_steps) * rate
                rollout = collect(run, task, games, act, scaler, rng)
                run.notes |= {"rollout": rollout, "epochs": 0, "queue": []}

            clipfracs = []
            for batch in minibatches(run, rng):
                losses = update(batch)
                clipfracs.append(losses.clipfrac.clone())  # A CUDA graph overwrites it.
                if args.target_kl and not run.notes["queue"] and losses.approx_kl > args.target_kl:
                    break

            rollout = run.notes.pop("rollout")
            require_finite(losses.loss.item())
            logs = losses._replace(clipfrac=torch.stack(clipfracs))._asdict()
            returns = rollout["values"] + rollout["advantages"]
            explained = 1 - rollout["advantages"].var() / returns.var()
            run.log("losses", **logs.pop("auxiliary"), **logs, explained_variance=explained)
            run.log("charts", learning_rate=optimizer.param_groups[0]["lr"])

        scores, episodes = run.notes.setdefault("scores", {}), args.final_episodes
        for split, own in (("train", task), ("test", test_task)):
            if split not in scores:
                scores[split] = evaluate_policy(run, own, f"final_{split}", episodes, act)
        about = {"network": layout, "tasks": [task | {"actions": games.actions}]}
        run.finish(master, about, scores)
    return run.dir


# Rollouts


class Choice(NamedTuple):
    actions: np.ndarray
    log_probs: np.ndarray
    values: np.ndarray


@torch.no_grad()
def sample_actions(policy: Any, observations: np.ndarray, rng: np.random.Generator) -> Choice:
    """Draw from `policy`, which is the network's `log_probs_and_value`."""
    outputs = policy(observations).cpu().numpy()
    log_probs, values = outputs[:, :-1], outputs[:, -1]
    actions = (log_probs + rng.gumbel(size=log_probs.shape)).argmax(1)
    return Choice(actions, log_probs[np.arange(len(actions)), actions], values)


def collect(
    run: "Run", task: Any, games: "ProcgenGames", act: Any, scaler: Any, rng: np.random.Generator
) -> dict[str, Tensor]:
    """Play one rollout. Returns the columns of `Minibatch`, with a row for each step."""
    args, shape, episodes = run.args, (run.args.num_steps, run.args.num_envs), []
    channels, height, width = games.observations.shape[1:]
    observations = np.empty((*shape, height, width, channels), np.uint8).transpose(0, 1, 4, 2, 3)
    actions, ended = np.zeros(shape, np.int64), np.zeros(shape, bool)
    log_probs, rewards, last_values = np.zeros((3, *shape), np.float32)
    values = np.zeros((args.num_steps + 1, args.num_envs), np.float32)
    for t in range(args.num_steps):
        run.tick()
        observations[t] = games.observations
        actions[t], log_probs[t], values[t] = act(games.observations, rng)
        step = games.step(actions[t])
        rewards[t] = scaler(step) if args.norm_reward else step.rewards
        ended[t, step.ended] = True
        if (timed_out := ended[t] & ~step.terminated).any():
            last_values[t, timed_out] = act(step.observations, rng).values[timed_out]
        episodes.append(step.episodes)
    values[-1] = act(games.observations, rng).values
    # Steps count only now: a resumed run plays a cut rollout again.
    for those_ended in episodes:
        run.step += args.num_envs
        log_episodes(run, task, "train", those_ended)
    next_values = np.where(ended, last_values, values[1:])  # A time-out bootstraps.
    errors = rewards + args.gamma * next_values - values[:-1]
    columns: dict[str, np.ndarray] = {
        "observations": observations,
        "actions": actions,
        "log_probs": log_probs,
        "values": values[:-1],
        "advantages": generalised_advantages(errors, ended, args.gamma * args.gae_lambda),
        "behaviours": rollout_behaviours(actions, ended, args.cssc_ngram),
    }
    return {name: upload(column, run.device).flatten(0, 1) for name, column in columns.items()}


def minibatches(run: "Run", rng: np.random.Generator) -> Iterator[Minibatch]:
    """Shuffled passes over the rollout. The notes' `queue` has the rows that this pass has left."""
    args, notes = run.args, run.notes
    rollout = {name: column.to(run.device) for name, column in notes["rollout"].items()}
    while notes["queue"] or notes["epochs"] < args.update_epochs:
        run.tick()
        if not notes["queue"]:
            order = upload(rng.permutation(args.num_envs * args.num_steps), run.device)
            notes["queue"] = list(order.tensor_split(args.num_minibatches))
            notes["epochs"] += 1
        rows = notes["queue"].pop(0).to(run.device)
        # The baseline draws triplets too, so both arms use the same random numbers.
        uniforms = upload(rng.random((len(rows), 2)), run.device)
        yield Minibatch(**{name: each[rows] for name, each in rollout.items()}, uniforms=uniforms)


def generalised_advantages(errors: np.ndarray, ended: np.ndarray, decay: float) -> np.ndarray:
    """Sums of the TD errors from each step to its episode's end, decaying by γλ. [T, envs]."""
    advantages = errors.copy()
    for t in reversed(range(len(errors) - 1)):
        advantages[t] += decay * ~ended[t] * advantages[t + 1]
    return advantages


def ngram_codes(actions: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """One code per distinct run of actions, -1 where it is incomplete. [..., n], [...] -> [...]."""
    codes = np.zeros(complete.size, np.int64)
    for column in actions.reshape(complete.size, -1).T.astype(np.int64):
        # Renumbering after each action keeps the codes from overflowing, whatever n is.
        codes = np.unique(codes * (column.max() + 1) + column, return_inverse=True)[1]
    return np.where(complete, codes.reshape(complete.shape), -1)


def rollout_behaviours(actions: np.ndarray, ended: np.ndarray, n: int) -> np.ndarray:
    """Code the n actions from each step on; -1 past an episode's or the rollout's end."""
    ahead = np.arange(len(actions))[:, None] + np.arange(n)
    inside = ahead.clip(max=len(actions) - 1)
    complete = (ahead[:, -1:] < len(actions)) & ~ended[inside[:, :-1]].any(1)
    return ngram_codes(actions[inside].swapaxes(1, 2), complete)


# Environment


class ProcgenStep(NamedTuple):
    observations: np.ndarray  # Where an episode ended, its last frame.
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray  # The environments whose episode ended, by time-out too.
    episodes: list[tuple[float, int]]  # Their raw returns and lengths.


class ProcgenGames:
    """Copies of one game, each restarted as it ends, so that every step is a transition."""

    def __init__(self, task: dict[str, Any], count: int, seed: Sequence[int]) -> None:
        # Frames are indexed [B, C, H, W]. In memory, colour stays last, as convolutions want it.
        options = task["options"] | {"channel_first": False}
        self.pool = make_pool(task["env_id"], count, seed, options)
        self.actions = int(self.pool.action_space.n)
        self.observations: np.ndarray = self.pool.reset()[0].copy().transpose(0, 3, 1, 2)
        self.returns, self.lengths = np.zeros(count), np.zeros(count, int)

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> ProcgenStep:
        """Step the environments `ids`, by default all. Act next on `self.observations`."""
        ids = np.arange(len(self.returns)) if ids is None else ids
        frames, rewards, terminated, truncated, _ = self.pool.step(actions, ids)
        self.observations[ids] = frames = frames.transpose(0, 3, 1, 2)
        self.returns[ids] += rewards
        self.lengths[ids] += 1
        ended = ids[terminated | truncated]
        episodes = [(float(self.returns[i]), int(self.lengths[i])) for i in ended]
        if len(ended):
            # EnvPool spends the next step on the reset and ignores its action: take it here.
            first_frames = self.pool.step(np.zeros_like(ended), ended)[0]
            self.observations[ended] = first_frames.transpose(0, 3, 1, 2)
            self.returns[ended] = self.lengths[ended] = 0
        return ProcgenStep(frames, rewards, terminated, ended, episodes)


class RewardScaler:
    """Divides rewards by the running standard deviation of the discounted return."""

    def __init__(self, envs: int, gamma: float) -> None:
        self.returns, self.gamma = np.zeros(envs), gamma
        self.count, self.mean, self.variance = 1e-4, 0.0, 1.0

    def __call__(self, step: ProcgenStep) -> np.ndarray:
        self.returns = self.returns * self.gamma + step.rewards
        self.count += len(self.returns)
        share, shift = len(self.returns) / self.count, float(self.returns.mean()) - self.mean
        self.mean += share * shift
        variance = float(self.returns.var())
        self.variance += share * (variance - self.variance + (1 - share) * shift**2)
        self.returns[step.ended] = 0
        return (step.rewards / math.sqrt(self.variance + 1e-8)).clip(-10, 10)

    def state_dict(self) -> list[float]:
        return [self.count, self.mean, self.variance]

    def load_state_dict(self, state: list[float]) -> None:
        self.count, self.mean, self.variance = state


def evaluate_policy(run: "Run", task: dict[str, Any], split: str, episodes: int, act: Any) -> Any:
    """Log and return the mean score on fresh environments, apart from training's randomness."""
    if not episodes:
        return None
    seed = [run.args.seed, run.step, *split.encode()]
    # Each environment plays as many episodes as the others: the first to end would be the short.
    count = max(size for size in range(1, 65) if episodes % size == 0)
    games, rng = ProcgenGames(task, count, seed), np.random.default_rng(seed)
    played = play_episodes(run, task, split, episodes, games, lambda *a: act(*a).actions, rng)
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


def resolve_env_id(name: str) -> str:
    """EnvPool's id for a game as people type it: 'coinrun hard' -> 'CoinrunHard-v0'."""
    from envpool.registration import registry

    def letters(text: str) -> str:
        text = re.sub(r"^(ale/|procgen[:/-])+|(noframeskip)?-v\d$", "", text.strip().lower())
        return re.sub(r"[\W_]", "", text)

    known = {}
    for env_id, (family, _, _) in registry.specs.items():
        procgen = family == "envpool.procgen" and env_id.endswith(("Easy-v0", "Hard-v0"))
        if procgen or family == "envpool.atari":
            known[letters(env_id)] = known[letters(env_id).removesuffix("easy")] = env_id
    if letters(name) not in known:
        nearest = [known[key] for key in get_close_matches(letters(name), known, cutoff=0.4)]
        stop(f"unknown game {name!r}; nearest names: {', '.join(dict.fromkeys(nearest)) or 'none'}")
    return str(known[letters(name)])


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
