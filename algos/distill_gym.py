# /// script
# requires-python = ">=3.11"
# dependencies = ["envpool==1.2.5", "gymnasium>=1.1", "numpy>=2", "pydantic>=2", "safetensors",
#                 "tensorboard", "torch>=2.11", "tqdm", "tyro>=1.0.17"]
# ///
"""Distil agents of ppo_cssc_gym.py, each with its own task or variant of a task, into one student.

Algorithm 1 of Guillet et al., "Neural Distillation as a State Representation Bottleneck in
Reinforcement Learning" (2022), for policies. The student plays all K tasks side by side, and learns
each expert's action probabilities on the states that it meets in that expert's task.

    python ppo_cssc_gym.py --env-kwargs max_episode_steps=200 --run-dir short
    python ppo_cssc_gym.py --env-kwargs max_episode_steps=500 --run-dir long
    python distill_gym.py --experts short long
"""

import ast
import csv
import fcntl
import hashlib
import json
import math
import os
import random
import re
import shutil
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, BinaryIO, ClassVar, NamedTuple, Self
from unittest.mock import patch

import gymnasium as gym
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


@dataclass(config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Args:
    algorithm: ClassVar[str] = "distill_gym"

    # The tasks
    experts: tuple[Path, ...]  # run folders of ppo_cssc_gym.py, one a task, with the same spaces
    modules: tuple[str, ...] = ()  # what may be imported, where an --env-id was module:Task-v0
    seed: NonNegativeInt = 1  # seed of the whole run
    total_timesteps: PositiveInt = 25_000  # agent steps that the student takes on each task
    final_episodes: Annotated[int, Field(ge=0, le=10**6)] = 100  # on each task, after training

    # Learning
    learning_rate: PositiveFloat = 1e-3  # Adam's step size
    buffer_size: PositiveInt = 50_000  # states in each task's buffer
    batch_size: Annotated[int, Field(gt=0, le=16_384)] = 128  # states from each task in an update
    learning_starts: NonNegativeInt = 500  # agent steps on each task before the first update
    train_frequency: PositiveInt = 4  # agent steps on each task between updates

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
        if not 1 <= len(self.experts) <= 256:
            sys.exit(f"error: --experts takes from 1 to 256 run folders, not {len(self.experts)}")
        self.experts = tuple(folder.expanduser() for folder in self.experts)
        require_an_update(self.total_timesteps, self)


# Network ------------------------------------------------------------------------------------------
class MLPNetwork(nn.Module):
    """Two tanh layers of 64 and a linear head, whose weights start at the scale `head_gain`."""

    def __init__(self, inputs: int, outputs: int, head_gain: float = 0.01) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())
        self.head = nn.Linear(64, outputs)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.orthogonal_(layer.weight, head_gain if layer is self.head else math.sqrt(2))
                nn.init.zeros_(layer.bias)

    def features(self, observations: Tensor) -> Tensor:
        """The last hidden layer. [B, inputs] -> [B, 64]."""
        return self.body(observations)

    def forward(self, observations: Tensor) -> Tensor:
        """A policy's logits, or a critic's value. [B, inputs] -> [B, outputs]."""
        return self.head(self.features(observations))


def build_network(args: Args, inputs: int, actions: int) -> MLPNetwork:
    """The policy."""
    return MLPNetwork(inputs, actions)


# Losses -------------------------------------------------------------------------------------------
class ImitationBatch(NamedTuple):
    observations: Tensor  # [K × B, inputs], task by task.
    expert_log_probs: Tensor  # [K × B, actions].


def auxiliary_loss(
    network: MLPNetwork, features: Tensor, batch: ImitationBatch, args: Args
) -> tuple[Tensor, dict[str, Tensor]]:
    """A term to add to the student's loss, and metrics to log. The paper has none.

    `features` is `network.features(batch.observations)`.
    """
    return features.new_zeros(()), {}


def imitation_loss(
    student: MLPNetwork,
    batch: ImitationBatch,
    args: Args,
    auxiliary_loss: Callable = auxiliary_loss,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The mean of KL(expert ‖ student), and metrics to log."""
    features = student.features(batch.observations)
    log_probs = student.head(features).log_softmax(1)
    divergences = (batch.expert_log_probs.exp() * (batch.expert_log_probs - log_probs)).sum(1)
    auxiliary, metrics = auxiliary_loss(student, features, batch, args)
    return divergences.mean() + auxiliary, metrics


@torch.no_grad()
def ask_experts(experts: Sequence[nn.Module], states: Tensor) -> ImitationBatch:
    """Expert k labels task k's states. [K, B, inputs]."""
    logits = torch.cat([expert(own) for expert, own in zip(experts, states, strict=True)])
    return ImitationBatch(states.flatten(0, 1), logits.log_softmax(1))


# Training -----------------------------------------------------------------------------------------
def train(
    args: Args, auxiliary_loss: Callable = auxiliary_loss, build_network: Callable = build_network
) -> Path:
    """Train, or resume, the student. Returns its run folder."""
    experts, tasks, checksums = load_gym_experts(args.experts)
    for task in tasks:
        import_task(task, args.modules)
    with Run(args, args.total_timesteps * len(tasks), experts=checksums, modules=None) as run:
        if run.finished:
            return run.dir
        use_one_thread(run)
        envs = open_tasks(tasks, run)
        rng = np.random.default_rng([args.seed, 1, 1])
        torch.manual_seed(args.seed)
        student = build_network(args, envs[0].inputs, envs[0].num_actions).to(run.device)
        experts = [expert.to(run.device) for expert in experts]
        optimizer = Adam(student.parameters(), args.learning_rate, fused=True)
        capacity = min(args.buffer_size, args.total_timesteps)
        require_memory(4 * capacity * len(tasks) * envs[0].inputs, "the replay", "--buffer-size")
        replay = StackedReplay(len(tasks), capacity, envs[0].inputs)  # A buffer for each task.
        run.start(student=student, optimizer=optimizer, replay=replay, rng=rng)

        while run.step < run.total_steps:
            observations = np.concatenate([env.observations for env in envs])
            replay.add(observations)
            run.step += len(tasks)
            for env, action in zip(envs, sample_actions(student, observations, rng), strict=True):
                log_episodes(run, env.task["name"], "train", env.step(action[None]).episodes)

            if replay.count > args.learning_starts and replay.count % args.train_frequency == 0:
                states = replay.read(replay.draw(rng.random((len(tasks), args.batch_size))))
                batch = ask_experts(experts, states.to(run.device))
                optimizer.zero_grad()
                loss, metrics = imitation_loss(student, batch, args, auxiliary_loss)
                loss.backward()
                require_finite(loss)
                optimizer.step()
                if replay.count % (100 * args.train_frequency) == 0:
                    run.log("losses", loss=loss, **metrics)
            run.end_iteration()

        scores = {env.task["name"]: evaluate_flat(student, env, run) for env in envs}
        run.finish(student, describe_policy(student, envs), scores)
    return run.dir


@torch.no_grad()
def sample_actions(policy: nn.Module, observations: np.ndarray, rng: Generator) -> np.ndarray:
    """By the Gumbel-max trick. [B, inputs] -> [B]."""
    logits = policy(torch.from_numpy(observations).to(next(policy.parameters()).device))
    return np.argmax(logits.cpu().numpy() + rng.gumbel(size=logits.shape), axis=1)


def evaluate_flat(policy: nn.Module, trained_on: "FlatEnvs", run: "Run") -> float | None:
    """Log and return the mean score of --final-episodes, on new environments."""
    args, task = run.args, trained_on.task
    if args.final_episodes == 0:
        return None
    trained_on.close()  # The task may allow no more copies than those.
    # Each environment plays its share: taking the first to end would favour short episodes.
    remaining = np.bincount(np.arange(args.final_episodes) % len(trained_on.returns))
    seed = [args.seed, 0, 2]
    rng, episodes = np.random.default_rng(seed), []
    with closing(FlatEnvs(task, len(remaining), seed, args.modules)) as envs:
        envs.max_length = envs.time_limit or LONGEST_EPISODE
        while remaining.any():
            ids = np.flatnonzero(remaining)
            step = envs.step(sample_actions(policy, envs.observations[ids], rng), ids)
            remaining[ids] -= step.dones
            episodes += step.episodes
    if not envs.time_limit and any(length == LONGEST_EPISODE for _, length in episodes):
        print(f"{task['name']} has no max_episode_steps: episodes cut at {LONGEST_EPISODE:,}")
    log_episodes(run, task["name"], "eval", episodes)
    return float(np.mean([score for score, _ in episodes]))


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


# Environment --------------------------------------------------------------------------------------
def open_tasks(tasks: Sequence[dict[str, Any]], run: "Run") -> list["FlatEnvs"]:
    """One environment for each task. One network plays them all, so their spaces must match."""
    envs: list[FlatEnvs] = []
    for index, task in enumerate(tasks):
        # A task's state can't be saved, so a resumed run starts new episodes, from new seeds.
        envs.append(FlatEnvs(task, 1, [run.args.seed, run.step, 3, index], run.args.modules))
        run.callback(envs[-1].close)
        if envs[-1].spaces != envs[0].spaces:
            both = f"{tasks[0]['name']} has {envs[0].spaces}; {task['name']} has {envs[-1].spaces}"
            sys.exit(f"error: the experts' spaces differ: {both}")
    return envs


LONGEST_EPISODE = 50_000  # Steps, in the final score of a task that declares no time limit.


class FlatStep(NamedTuple):
    observations: np.ndarray  # Where an episode ended, its last.
    rewards: np.ndarray
    terminated: np.ndarray  # A time-out is not terminal, so its value is bootstrapped.
    dones: np.ndarray  # Terminated or timed out.
    episodes: list[tuple[float, int]]  # The returns and lengths of those that are done.


class FlatEnvs:
    """Copies of a task, each reset as it ends, with observations flattened to [B, inputs].

    `task` may come from a stranger's run folder, so it can import nothing but `modules`.
    """

    def __init__(
        self, task: dict[str, Any], count: int, seed: Sequence[int], modules: Sequence[str] = ()
    ) -> None:
        # With seed + i for copy i, neighbouring runs would share their streams.
        seeds = (np.random.SeedSequence(seed).generate_state(count) // 2).tolist()
        self.pool = FlatEnvPool(task, seeds) if task["envpool"] else FlatGym(task, seeds, modules)
        observations, actions = self.pool.observation_space, self.pool.action_space
        if not isinstance(actions, gym.spaces.Discrete):
            kind = "continuous" if isinstance(actions, gym.spaces.Box) else type(actions).__name__
            sys.exit(f"error: {task['name']} has {kind} actions; this script needs a Discrete one")
        with exit_on((NotImplementedError, ValueError), "the observations cannot be flattened"):
            self.inputs, self.num_actions = int(gym.spaces.flatdim(observations)), int(actions.n)
        self.spaces = describe_spaces(observations, actions)
        if not self.spaces.startswith(task.get("spaces", "")):
            sys.exit(f"error: {task['name']} now has {self.spaces}; its agent had {task['spaces']}")
        self.task: Any = task | {"actions": self.num_actions, "spaces": self.spaces}
        self.first_action, self.time_limit = int(actions.start), self.pool.time_limit
        self.max_length = math.inf  # Set it to cut episodes after that many steps.
        self.observations = self.finite("an observation", self.pool.reset(np.arange(count)))
        self.returns, self.lengths = np.zeros(count), np.zeros(count, int)

    def step(self, actions: np.ndarray, ids: np.ndarray | None = None) -> FlatStep:
        """Step the copies `ids`, by default all. Act next on `self.observations`."""
        ids = np.arange(len(self.returns)) if ids is None else ids
        seen, rewards, terminated, truncated = self.pool.step(actions + self.first_action, ids)
        self.observations[ids] = self.finite("an observation", seen)
        self.returns[ids] += self.finite("a reward", rewards)
        self.lengths[ids] += 1
        dones = terminated | truncated | (self.lengths[ids] >= self.max_length)
        ended = ids[dones]
        episodes = [(float(self.returns[i]), int(self.lengths[i])) for i in ended]
        if episodes:
            self.observations[ended] = self.finite("an observation", self.pool.reset(ended))
            self.returns[ended] = self.lengths[ended] = 0
        return FlatStep(seen, rewards, terminated, dones, episodes)

    def finite(self, what: str, values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            culprit = values[~np.isfinite(values)][0]
            sys.exit(f"error: {self.task['name']} gave {what} with {culprit} in it")
        return values

    def close(self) -> None:
        self.pool.close()


def describe_spaces(observations: gym.Space, actions: gym.spaces.Discrete) -> str:
    """All that two tasks must share, for one network to play both."""

    def sizes(space: gym.Space) -> Any:
        if isinstance(space, gym.spaces.Dict):
            return {key: sizes(part) for key, part in space.items()}
        if isinstance(space, gym.spaces.Tuple):
            return [sizes(part) for part in space]
        if isinstance(space, gym.spaces.MultiDiscrete):
            return space.nvec.tolist()
        return int(gym.spaces.flatdim(space))

    shape = list(observations.shape or [int(gym.spaces.flatdim(observations))])
    text = f"{type(observations).__name__}{shape} observations, {actions.n} actions"
    if not isinstance(parts := sizes(observations), int):
        text += f", inputs in the order {parts}"
    starts = re.findall(r"start=[^)]+", repr(observations))  # Shown only where one is not 0.
    return f"{text} (actions from {', '.join([str(actions.start), *starts])})"


class FlatGym:
    """Gymnasium environments, stepped one after another."""

    def __init__(self, task: dict[str, Any], seeds: list[int], modules: Sequence[str]) -> None:
        self.name, spec = task["name"], find_task(task, modules)
        self.seeds = dict(enumerate(seeds))  # Each is used once, by the first reset.
        seed_globals(seeds[0])
        # Gymnasium's checker sees only the first step. We check every one.
        unchecked = {"disable_env_checker": True}
        with calling_task(f"cannot make the task {self.name}"):
            self.envs = [gym.make(spec, **unchecked | task_options(task)) for _ in seeds]
            self.observation_space = self.envs[0].observation_space
            self.action_space = self.envs[0].action_space
        self.time_limit = getattr(self.envs[0].spec, "max_episode_steps", None)
        for env, seed in zip(self.envs, seeds, strict=True):
            self.prepare(env, seed)

    def prepare(self, layer: gym.Env, seed: int) -> None:
        """Seed the spaces of each wrapper and of the task itself, which may sample them."""
        if getattr(layer, "update_running_mean", False):
            wrapper = f"{type(layer).__name__}, whose running statistics no agent saves"
            sys.exit(f"error: {self.name} has {wrapper}: scale by fixed numbers instead")
        for offset, name in enumerate(("observation_space", "action_space")):
            if hasattr(layer, name):
                getattr(layer, name).seed(2 * seed + offset)
        if isinstance(layer, gym.Wrapper):
            self.prepare(layer.env, seed)

    def flatten(self, observation: Any) -> np.ndarray:
        misfit = f"{self.name} gave an observation that does not fit its space"
        with exit_on((LookupError, TypeError, ValueError), misfit):
            row = np.asarray(gym.spaces.flatten(self.observation_space, observation), np.float32)
            if len(row) != (size := gym.spaces.flatdim(self.observation_space)):
                raise ValueError(f"{len(row)} values, where the space has {size}")
        return row

    def reset(self, ids: np.ndarray) -> np.ndarray:
        rows = []
        with calling_task(f"{self.name}: reset must take a seed, and return observation, info"):
            for i in ids:
                observation, info = self.envs[i].reset(seed=self.seeds.pop(i, None))
                if not isinstance(info, dict):  # An observation of two values unpacks too.
                    raise TypeError("its second value is no dict")
                rows.append(self.flatten(observation))
        return np.array(rows)

    def step(self, actions: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, ...]:
        rows, values = [], "observation, one reward, terminated, truncated, info"
        with calling_task(f"{self.name}: step must return {values}"):
            for i, action in zip(ids, actions, strict=True):
                observation, reward, terminated, truncated, _ = self.envs[i].step(action)
                reward = np.asarray(reward, float).item()
                rows.append((self.flatten(observation), reward, bool(terminated), bool(truncated)))
        return tuple(np.array(column) for column in zip(*rows, strict=True))

    def close(self) -> None:
        while self.envs:
            self.envs.pop().close()


class FlatEnvPool:
    """The same, in EnvPool, which is given none of the task's keywords."""

    def __init__(self, task: dict[str, Any], seeds: list[int]) -> None:
        import envpool

        sizes = {"num_envs": len(seeds), "num_threads": min(len(seeds), torch.get_num_threads())}
        with exit_on(Exception, f"cannot make the task {task['name']}"):
            self.pool = envpool.make_gymnasium(task["env_id"], env_seed=seeds, **sizes)
        if self.pool.config["max_num_players"] > 1:
            sys.exit(f"error: {task['name']} has several players; this script trains one")
        with warnings.catch_warnings(action="ignore"):  # That its bounds are rounded to float32.
            self.observation_space = self.pool.observation_space
            self.batch_space = gym.vector.utils.batch_space(self.observation_space)
        self.action_space, self.scale_mission = self.pool.action_space, task.get("scale_mission")
        limit = self.pool.config["max_episode_steps"]
        self.time_limit = limit if 0 < limit < 2**31 - 1 else None

    def flatten(self, batch: Any) -> np.ndarray:
        if isinstance(self.observation_space, gym.spaces.Box):
            return np.array(batch, np.float32).reshape(len(batch), -1)
        parts = gym.vector.utils.iterate(self.batch_space, batch)
        rows = np.array([gym.spaces.flatten(self.observation_space, x) for x in parts], np.float32)
        if self.scale_mission:  # The raw bytes of MiniGrid's text would saturate the network.
            rows[:, -batch["mission"].shape[1] :] /= 255
        return rows

    def reset(self, ids: np.ndarray) -> np.ndarray:
        return self.flatten(self.pool.reset(ids)[0])

    def step(self, actions: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, ...]:
        observations, rewards, terminated, truncated, _ = self.pool.step(actions, ids)
        return self.flatten(observations), rewards, terminated, truncated

    def close(self) -> None:
        self.pool.close()


def find_task(task: dict[str, Any], modules: Sequence[str]) -> gym.envs.registration.EnvSpec:
    """How Gymnasium makes a task, once the module before the colon in its id is imported."""
    module, _, name = task["env_id"].rpartition(":")
    options = task_options(task)
    advice = f"(the task {task['env_id']!r}, given {options}): if you trust it, pass --modules"
    if module and module not in modules:
        sys.exit(f"error: this run needs the module {module!r} {advice} {module}")
    with calling_task(f"cannot make the task {task['name']}"):
        if module and module not in sys.modules:
            sys.path.insert(0, os.getcwd())  # Python looks only beside the script that it runs.
            seed_globals(0)
            import_module(module)
        versions = [spec for spec in gym.registry.values() if spec.id == f"{name}-v{spec.version}"]
        spec = max(versions, key=lambda spec: spec.version or 0) if versions else gym.spec(name)
    library = str(spec.entry_point).partition(".")[0]
    if library in {"gymnasium", "shimmy"} - {*modules} and options.keys() & {"xml_file", "env_id"}:
        sys.exit(f"error: a keyword has {library} load a file or module {advice} {library}")
    return spec


def import_task(task: dict[str, Any], modules: Sequence[str]) -> None:
    """Import all that makes a task, so that it counts as part of the run's code."""
    if not task["envpool"]:
        spec = find_task(task, modules)
        with calling_task(f"cannot make the task {task['name']}"):
            for maker in (spec.entry_point, *(x.entry_point for x in spec.additional_wrappers)):
                if isinstance(maker, str):
                    import_module(maker.partition(":")[0])


def task_options(task: dict[str, Any]) -> dict[str, Any]:
    """The keywords of gymnasium.make. They are stored as typed, since JSON would change them."""
    return dict(parse_keywords(task.get("keywords", ())) | task["options"])


def parse_keywords(words: Sequence[str]) -> dict[str, Any]:
    """('level=3', 'slip=false', 'map=4x4') -> {'level': 3, 'map': '4x4', 'slip': False}."""
    options: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or not name.isidentifier() or name in options:
            sys.exit(f"error: --env-kwargs takes NAME=VALUE words, each name once, not {word!r}")
        try:
            options[name] = ast.literal_eval(text)
        except (SyntaxError, TypeError, ValueError):  # What is no Python literal is text.
            if text.startswith(("(", "[", "{")):
                sys.exit(f"error: --env-kwargs {word} is no Python literal; put text in quotes")
            options[name] = {"true": True, "false": False}.get(text.lower(), text)
    return dict(sorted(options.items()))


def seed_globals(seed: int) -> None:
    """Seed the generators that a task may draw from, besides its own."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@contextmanager
def calling_task(message: str) -> Iterator[None]:
    """An error in the task's own code keeps its traceback. Any other becomes one line."""
    try:
        yield
    except Exception as error:
        tracebacks = error.__traceback__, getattr(error.__cause__, "__traceback__", None)
        frames = [frame for each in tracebacks for frame, _ in traceback.walk_tb(each)]
        modules = {frame.f_globals.get("__name__", "") for frame in frames} - {__name__}
        if {name.partition(".")[0] for name in modules} - {"gymnasium", "importlib"}:
            raise
        sys.exit(f"error: {message} ({type(error).__name__}: {error})")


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


@torch.no_grad()
def probe_flat(policy: Any, inputs: int) -> list[float]:
    """Outputs for a fixed input. A network rebuilt from the saved weights must give close ones."""
    policy, observations = policy.cpu().eval(), torch.arange(1.0, inputs + 1).sin()[None]
    return [*policy.features(observations)[0].tolist(), *policy(observations)[0].tolist()]


def describe_policy(policy: nn.Module, envs: Sequence[FlatEnvs]) -> dict[str, Any]:
    """What is saved with the weights, so that an analysis can rebuild the network and check it."""
    inputs, actions = envs[0].inputs, envs[0].num_actions
    return {
        "network": {"inputs": inputs, "outputs": actions},
        "build_network": [inputs, actions],
        "tasks": [each.task for each in envs],
        "probe": probe_flat(policy, inputs),
    }


def load_gym_experts(folders: Sequence[Path]) -> tuple[list[Any], list[Any], list[str]]:
    """The experts, their tasks, and the checksums of their weights."""
    experts, checksums = [], []
    tasks: list[dict[str, Any]] = []
    for folder in folders:
        weights, about, checksum = read_expert(folder, "ppo_cssc_gym")
        (task,) = about["tasks"]
        if task["name"] in [earlier["name"] for earlier in tasks]:
            sys.exit(f"error: {folder} is a second expert for {task['name']}")
        edited = f"{folder} has an edited network: make the same edit to MLPNetwork in this file"
        with exit_on((RuntimeError, TypeError, ValueError), edited):
            expert = MLPNetwork(**about["network"])
            expert.load_state_dict(weights)
            require_same_outputs(about, probe_flat(expert, about["network"]["inputs"]))
        experts.append(expert)
        tasks.append(task)
        checksums.append(checksum)
    return experts, tasks, checksums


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
