"""A student that imitates one PPO teacher, on frames of the teacher's play on a few levels.

python algos/ppo_cssc.py --env-id starpilot --encoder pooled --num-levels 0 --run-dir teacher
python algos/methods/pixel_student.py --env-id starpilot --experts teacher --clustering-coef 0.3
"""

import itertools
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
import torch.nn.functional as F
import tyro
from numpy.random import Generator
from pydantic import Field
from pydantic.dataclasses import dataclass
from torch import Tensor
from torch.optim import Adam
from tyro.conf import Suppress

from algos import ppo_cssc as ppo
from algos.distill_amn import read_expert, require_same_outputs


@dataclass
class Args(ppo.Args):
    experts: tuple[Path, ...] = ()  # the teacher: one run folder of ppo_cssc.py, on the same game
    clustering_coef: ppo.NonNegativeFloat = 0.0  # weight of clustering by the teacher's action
    same_actions: tuple[Annotated[int, Field(ge=0, le=14)], ...] = ()  # these count as one action
    shuffle_actions: bool = False  # a control: cluster each frame by the action of another
    overlay: ppo.Fraction = 0.0  # blend a random picture into each frame, by up to this share

    # By default, one rollout of 40,960 frames, and 3,200 updates on 128 of them.
    total_timesteps: ppo.PositiveInt = 40_960  # the teacher's steps, rounded up to whole rollouts
    num_levels: ppo.NonNegativeInt = 4  # training levels; 0 is all of them
    num_steps: Annotated[int, Field(gt=0, le=100_000)] = 640  # steps of each game in a rollout
    num_minibatches: ppo.PositiveInt = 320  # minibatches that a rollout is cut into
    update_epochs: Annotated[int, Field(gt=0, le=1_000)] = 10  # passes over each rollout
    encoder: Literal["impala", "nature", "averaged", "pooled", "small"] = "pooled"  # the student's
    learning_rate: ppo.PositiveFloat = 1e-3  # Adam's step size
    exp_name: str = "pixel_student"  # goes into the default run folder's name

    # A student has no use for these flags.
    cssc_coef: Suppress[float] = 0.0
    cssc_ngram: Suppress[int] = 1
    gamma: Suppress[float] = 0.0
    gae_lambda: Suppress[float] = 0.0
    norm_reward: Suppress[bool] = False
    anneal_lr: Suppress[bool] = False
    target_kl: Suppress[None] = None
    norm_adv: Suppress[bool] = False
    clip_coef: Suppress[float] = 1.0
    clip_vloss: Suppress[bool] = False
    ent_coef: Suppress[float] = 0.0
    vf_coef: Suppress[float] = 0.0
    max_grad_norm: Suppress[float] = 1.0
    eval_frequency: Suppress[int] = 0
    eval_episodes: Suppress[int] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.experts) != 1:
            sys.exit("error: --experts takes one run folder, the teacher's")
        self.experts = (self.experts[0].expanduser(),)


def likeliest_actions(logits: Tensor, same_actions: tuple[int, ...]) -> Tensor:
    """`same_actions` count as one, with their probabilities added. [B, actions] -> [B]."""
    probs = logits.detach().float().softmax(1)
    for action, next_action in itertools.pairwise(sorted(set(same_actions))):
        probs[:, next_action] += probs[:, action]
        probs[:, action] = 0
    return probs.argmax(1)


def clustering_share(features: Tensor, actions: Tensor, num_actions: int) -> Tensor:
    """The part of the features' variance that lies between the actions' means: R², from 0 to 1.

    Scaling the features does not change it. [..., B, D], [..., B] -> [...].
    """
    centred = features.float() - features.float().mean(-2, keepdim=True)
    members = F.one_hot(actions, num_actions).float()  # [..., B, actions]
    counts, sums = members.sum(-2), members.mT @ centred
    between = (sums.square().sum(-1) / counts.clamp(min=1)).sum(-1)
    return between / centred.square().sum((-2, -1)).clamp(min=1e-12)


def random_overlay(observations: Tensor, most: float = 0.5) -> Tensor:
    """Blend a smooth random picture into each frame, by a share of up to `most`. [B, C, H, W]."""
    count, channels, height, width = observations.shape
    coarse = 255 * torch.rand(count, channels, 4, 4, device=observations.device)
    coarse = coarse.contiguous(memory_format=torch.channels_last)  # As the frames are.
    pictures = F.interpolate(coarse, (height, width), mode="bilinear")
    shares = most * torch.rand(count, 1, 1, 1, device=observations.device)
    return observations.float().lerp(pictures, shares)


def student_losses(
    student: ppo.PPONetwork, frames: Tensor, teacher_log_probs: Tensor, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss to minimise, and metrics to log. The teacher saw the frames without an overlay."""
    features = student.features(random_overlay(frames, args.overlay) if args.overlay else frames)
    log_probs = student.actor(features).float().log_softmax(1)
    divergence = F.kl_div(log_probs, teacher_log_probs, reduction="batchmean", log_target=True)
    actions = likeliest_actions(teacher_log_probs, args.same_actions)
    if args.shuffle_actions:
        actions = actions.roll(1)  # A minibatch is in random order.
    share = clustering_share(features, actions, log_probs.shape[1])
    loss = divergence + args.clustering_coef * (1 - share)
    return loss, {"divergence": divergence, "clustering_share": share}


def train(args: Args, build_network: Callable = ppo.build_network) -> Path:
    """Train, or resume, one student. Returns its run folder."""
    teacher, checksum = load_teacher(args.experts[0], args.env_id)
    batch_size = args.num_envs * args.num_steps
    total_steps = math.ceil(args.total_timesteps / batch_size) * batch_size
    ppo.require_memory(batch_size * 64 * 64 * 3, "a rollout", "--num-envs or --num-steps")
    with ppo.Run(args, total_steps, experts=[checksum]) as run:
        if run.finished:
            return run.dir
        ppo.flush_to_zero(run)
        if args.encoder in ("averaged", "pooled", "small"):
            ppo.use_one_thread(run)
        envs = ppo.ProcgenEnvs(args, args.num_envs, seed=[args.seed, run.step])
        rng = np.random.default_rng([args.seed, 1, 1])
        torch.manual_seed(args.seed)
        master = ppo.to_device(build_network(args, envs.shape, envs.num_actions), run.device)
        optimizer = Adam(master.parameters(), args.learning_rate, eps=1e-5, fused=True)
        student = ppo.maybe_bfloat16(master, optimizer, run)
        run.start(network=master, optimizer=optimizer, rng=rng)
        teacher, loss_fn = (
            ppo.to_device(teacher, run.device),
            ppo.maybe_compile(student_losses, run),
        )

        while run.step < total_steps:
            frames, teacher_log_probs = watch_teacher(teacher, envs, rng, run)
            for _ in range(args.update_epochs):
                order = torch.from_numpy(rng.permutation(batch_size)).to(run.device)
                for rows in order.tensor_split(args.num_minibatches):
                    optimizer.zero_grad()
                    loss, metrics = loss_fn(student, frames[rows], teacher_log_probs[rows], args)
                    ppo.require_finite(loss)
                    loss.backward()
                    optimizer.step()
            run.log("losses", loss=loss, **metrics)
            run.end_iteration()

        scores = {
            "train": ppo.evaluate_policy(student, "final_train", args.final_episodes, run),
            "test": ppo.evaluate_policy(student, "final_test", args.final_episodes, run),
        }
        run.finish(master, ppo.describe_ppo(master, envs, args), scores)
    return run.dir


@torch.no_grad()
def watch_teacher(
    teacher: ppo.PPONetwork, envs: ppo.ProcgenEnvs, rng: Generator, run: ppo.Run
) -> tuple[Tensor, Tensor]:
    """One rollout of its play: the frames [N, C, H, W], and its policy on them [N, actions]."""
    size, (channels, height, width) = (run.args.num_steps, run.args.num_envs), envs.shape
    frames = torch.empty(*size, height, width, channels, dtype=torch.uint8, device=run.device)
    frames = frames.permute(0, 1, 4, 2, 3)  # Channels last.
    log_probs = torch.empty(*size, envs.num_actions, device=run.device)
    for t in range(run.args.num_steps):
        frames[t] = torch.from_numpy(envs.observations)
        log_probs[t], _ = teacher.log_probs_and_values(frames[t])
        policy = log_probs[t].cpu().numpy()
        envs.step((policy + rng.gumbel(size=policy.shape)).argmax(1))  # The Gumbel-max trick.
        run.step += run.args.num_envs
    return frames.flatten(0, 1), log_probs.flatten(0, 1)


def load_teacher(folder: Path, env_id: str) -> tuple[ppo.PPONetwork, str]:
    """Its network, and the checksum of its weights' file."""
    weights, about, checksum = read_expert(folder, "ppo_cssc")
    if (played := about["tasks"][0]["env_id"]) != env_id:
        sys.exit(f"error: the teacher {folder} plays {played}, but --env-id is {env_id}")
    with ppo.exit_on((RuntimeError, TypeError, ValueError), f"{folder} has an edited network"):
        teacher = ppo.PPONetwork(**about["network"])
        teacher.load_state_dict(weights)
        require_same_outputs(about, ppo.probe_pixels(teacher, about["network"]["shape"]))
    return teacher, checksum


if __name__ == "__main__":
    train(tyro.cli(Args, description=__doc__))
