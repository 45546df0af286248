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

import ast
import copy
import csv
import ctypes
import errno
import fcntl
import hashlib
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
from difflib import get_close_matches
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn

if __name__ == "__main__":  # Threads that spin for long crawl when another program takes a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # PyTorch reads this as it loads.

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
import tyro
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from tqdm import tqdm


@dataclass
class Args:
    algorithm: ClassVar[str] = "ppo_cssc"

    # The task
    env_id: str = "BigfishEasy-v0"
    """an EnvPool id of Procgen, or a name such as coinrun or 'coinrun hard'"""
    seed: int = 1
    """seed of the whole run"""
    total_timesteps: int = 25_000_000
    """agent steps over all environments, rounded up to whole rollouts"""
    num_levels: int = 200
    """training levels; 0 is all of them"""
    start_level: int = 0
    """number of the first training level"""

    # CSSC
    cssc_coef: float = 0.01
    """weight of the CSSC loss; 0 gives plain PPO"""
    cssc_ngram: int = 2
    """actions in a behaviour"""

    # Rollouts
    num_envs: int = 64
    """environments played side by side"""
    num_steps: int = 256
    """agent steps of each environment in a rollout"""
    gamma: float = 0.999
    """discount per step"""
    gae_lambda: float = 0.95
    """λ of generalised advantage estimation"""
    norm_reward: bool = False
    """scale rewards as OpenAI's baseline does; the paper does not, and scores far lower"""

    # Learning
    encoder: Literal["impala", "nature", "pooled", "small"] = "impala"
    """the convolutions; pooled suits a laptop"""
    learning_rate: float = 5e-4
    """Adam's step size"""
    anneal_lr: bool = False
    """lower the step size in a straight line, to 0 at the end"""
    num_minibatches: int = 8
    """minibatches that a rollout is cut into"""
    update_epochs: int = 3
    """passes over each rollout"""
    target_kl: float | None = None
    """make no more passes over a rollout once one ends with approx_kl above this"""
    norm_adv: bool = True
    """normalise the advantages within each minibatch"""
    clip_coef: float = 0.2
    """clipping range of the probability ratio and of the value"""
    clip_vloss: bool = True
    """clip the value's change, as the probability ratio's is"""
    ent_coef: float = 0.01
    """weight of the entropy bonus"""
    vf_coef: float = 0.5
    """weight of half the squared value error, which is the paper's 0.25 on the whole"""
    max_grad_norm: float = 0.5
    """largest norm of a gradient"""

    # Evaluation
    eval_frequency: int = 250_000
    """agent steps between evaluations on all levels, for curves; 0 for none"""
    eval_episodes: int = 64
    """episodes in each of those"""
    final_episodes: int = 1_024
    """episodes on each split after training"""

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
        if self.keep_checkpoint and self.anneal_lr:
            stop("--keep-checkpoint needs --no-anneal-lr: the step size depends on the total steps")
        if 2 * self.num_minibatches > self.num_envs * self.num_steps:
            stop("--num-minibatches must leave at least 2 steps in a minibatch")


# Network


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
    elif kind == "pooled":
        layers.extend(pooled_layers(channels))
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
        convolutions = [] if encoder == "pooled" else self.encoder.modules()  # It sets its own.
        for layer in (*convolutions, self.hidden, self.actor, self.critic):  # As OpenAI's baseline.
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
        task = procgen_task(args.env_id, num_levels=args.num_levels, start_level=args.start_level)
        all_levels = procgen_task(args.env_id, num_levels=0)
        games, master, network, optimizer, first_rates, scaler, rng = set_up_ppo(run, task)
        act = partial(sample_actions, on_arrays(network.log_probs_and_value, run, args.num_envs))
        losses_of = accelerate(ppo_losses, args.compile, args.cuda_graphs)

        while run.step < run.total_steps or "rollout" in run.notes:
            if "rollout" not in run.notes:  # A resumed run may have one that is partly learnt.
                if (every := args.eval_frequency) and run.step >= run.notes.get("next_test", 0):
                    evaluate_policy(run, all_levels, "test", args.eval_episodes, act)
                    run.notes["next_test"] = (run.step // every + 1) * every
                if args.anneal_lr:
                    for group, rate in zip(optimizer.param_groups, first_rates, strict=True):
                        group["lr"] = (1 - run.step / run.total_steps) * rate
                rollout = collect(run, task, games, act, scaler, rng)
                run.notes |= {"rollout": rollout, "epochs": 0, "queue": []}

            clipfracs = []
            for batch in minibatches(run, rng):
                losses = losses_of(network, batch, args)
                optimizer.zero_grad()
                losses.loss.backward()
                nn.utils.clip_grad_norm_(master.parameters(), args.max_grad_norm)
                optimizer.step()
                clipfracs.append(losses.clipfrac)
                if args.target_kl and not run.notes["queue"] and losses.approx_kl > args.target_kl:
                    break

            rollout = run.notes.pop("rollout")
            require_finite(losses.loss.item())
            logs = losses._replace(clipfrac=torch.stack(clipfracs))._asdict()
            returns = rollout["values"] + rollout["advantages"]
            explained = 1 - rollout["advantages"].var() / returns.var()
            run.log("losses", **logs.pop("auxiliary"), **logs, explained_variance=explained)
            run.log("charts", learning_rate=optimizer.param_groups[0]["lr"])

        run.save_weights(master)
        scores, episodes = run.notes.setdefault("scores", {}), args.final_episodes
        for split, levels in (("train", task), ("test", all_levels)):
            if split not in scores:
                scores[split] = evaluate_policy(run, levels, f"final_{split}", episodes, act)
        run.finish(scores)
    return run.dir


def set_up_ppo(run: "Run", task: dict[str, Any]) -> tuple[Any, ...]:
    args, frames = run.args, run.args.num_envs * run.args.num_steps
    require_memory(2 * frames * 64 * 64 * 3, "the rollout", "--num-envs or --num-steps")
    tune_device(run, args.encoder)
    games = ProcgenGames(task, args.num_envs, [args.seed, run.step])
    rng = np.random.default_rng([args.seed, 1, 1])
    torch.manual_seed(args.seed)
    layout: dict[str, Any] = {"shape": games.observations.shape[1:], "actions": games.actions}
    layout["encoder"] = args.encoder
    run.about = {"network": layout, "tasks": [task | {"actions": games.actions}]}
    master = place(PPONetwork(**layout), run.device)
    optimizer = torch.optim.Adam(master.parameters(), args.learning_rate, eps=1e-5, fused=True)
    network = working_copy(master, optimizer, args)
    first_rates = [group["lr"] for group in optimizer.param_groups]
    scaler = RewardScaler(args.num_envs, args.gamma)
    run.attach(network=master, optimizer=optimizer, scaler=scaler, rng=rng)
    return games, master, network, optimizer, first_rates, scaler, rng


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


# A laptop's encoder


def pooled_layers(channels: int) -> list[nn.Module]:
    """Pools as IMPALA does, and so generalises across levels, at a fraction of the cost."""
    patches = nn.Conv2d(channels, 16, kernel_size=4, stride=4)
    second, third = nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)
    for layer in (patches, second, third):
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.get_parameter("bias"))
    # A centred filter ignores a flat background, and answers to edges and small objects.
    patches.weight.data.sub_(patches.weight.data.mean((2, 3), keepdim=True)).mul_(4)
    relu, pool = nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return [patches, relu, second, pool, relu, third, pool, relu]


# Environment


def procgen_task(env_id: str, **levels: int) -> dict[str, Any]:
    """The name that episodes are logged under, the game, and EnvPool's options for it."""
    return {"name": env_id, "env_id": env_id, "options": levels}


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
        frames, rewards, terminated, truncated, info = self.pool.step(actions, ids)
        if truncated.any():  # EnvPool calls it a time-out even if the level was won on that step.
            terminated = terminated | truncated & (info.get("prev_level_complete", 0) == 1)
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
    """Log and return the mean score on fresh environments, apart from training's draws.

    After a stop it starts again from its seed: the episodes that had ended would be the short ones.
    """
    if not episodes:
        return None
    seed = [run.args.seed, run.step, *split.encode()]
    count = max(size for size in range(1, 65) if episodes % size == 0)
    games, rng = ProcgenGames(task, count, seed), np.random.default_rng(seed)
    left, played = np.full(count, episodes // count), list[Any]()  # An equal share for each.
    while len(ids := np.flatnonzero(left)):
        run.tick(f"{split}: {len(played)} of {episodes} episodes")
        step = games.step(act(games.observations[ids], rng).actions, ids)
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


def resolve_env_id(name: str, sticky: bool | None = None) -> str:
    """EnvPool's id for a game as people type it: 'coinrun hard' -> 'CoinrunHard-v0'.

    `sticky` is whether the caller's Atari games repeat actions, which Gymnasium's ids also say.
    """
    from envpool.registration import registry

    def letters(text: str) -> str:
        text = re.sub(r"^(ale/|procgen[:/-])+|(noframeskip)?-v\d$", "", text.strip().lower())
        return re.sub(r"[\W_]", "", text)

    known: dict[str, str] = {}
    for env_id, (family, _, _) in registry.specs.items():
        procgen = family == "envpool.procgen" and env_id.endswith(("Easy-v0", "Hard-v0"))
        if procgen or family == "envpool.atari":
            known[letters(env_id)] = known[letters(env_id).removesuffix("easy")] = env_id
    if not (found := known.get(letters(name))):
        nearest = [known[key] for key in get_close_matches(letters(name), known, cutoff=0.4)]
        stop(f"unknown game {name!r}; nearest names: {', '.join(dict.fromkeys(nearest)) or 'none'}")
    if found in ("Adventure-v5", "KingKong-v5", "SpaceWar-v5"):
        stop(f"EnvPool shows only the top 210 rows of {found}, and its player goes below them")
    other = r"-v4$" if sticky else r"-v0$|^ale/.*-v5$"
    if sticky is not None and is_atari(found) and re.search(other, name.strip().lower()):
        theirs, ours = ("off", "on") if sticky else ("on", "off")
        stop(f"{name} has sticky actions {theirs}, but this script has them {ours}: pass {found}")
    return found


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


def require_memory(needed: int, what: str = "the replay", flags: str = "--buffer-size") -> None:
    if needed > (limit := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        stop(f"{what} needs {needed / 1e9:.1f} GB, of {limit / 1e9:.1f}: lower {flags}")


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
