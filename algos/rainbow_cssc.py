# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "envpool==1.2.5", "numpy>=2", "safetensors", "tensorboard", "torch>=2.11", "tqdm", "tyro>=1",
# ]
# ///
"""Rainbow with the cross-state self-constraint (CSSC), on Procgen or Atari.

Algorithm 1 and equations 1 and 3 to 6 of "Cross-State Self-Constraint for Feature Generalization in
Deep Reinforcement Learning" (ICLR 2021 submission), on the full Rainbow of Hessel et al. (2018).
Defaults are the paper's Table 3, chosen by the game. --cssc-coef 0 is its baseline.

    python rainbow_cssc.py --env-id bigfish
"""

import copy
import csv
import ctypes
import fcntl
import hashlib
import io
import itertools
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
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, NoReturn

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

# An argument whose default depends on the suite is None only until the game is known.
_AUTO: Any = None
if TYPE_CHECKING:
    _Int = int
    _Float = float
else:
    _Int, _Float = int | None, float | None


@dataclass
class Args:
    _algorithm: ClassVar[str] = "rainbow_cssc"

    env_id: str = "BigfishEasy-v0"
    """an EnvPool id, or a name such as coinrun, 'coinrun hard' or pong"""
    seed: int = 1
    """seed of the whole run"""
    total_timesteps: _Int = _AUTO
    """agent steps over all environments (Procgen easy 25M, hard 30M, Atari 50M)"""
    cssc_coef: float = 0.01
    """weight of the CSSC loss; 0 gives plain Rainbow"""
    cssc_ngram: int = 2
    """actions in a behaviour"""
    encoder: Literal["impala", "nature", "small"] | None = None
    """the convolutions (Procgen impala, Atari nature); small suits a laptop"""
    num_envs: _Int = _AUTO
    """environments played side by side; no ratio depends on it (Procgen 16, Atari 4)"""
    num_levels: _Int = _AUTO
    """Procgen training levels (easy 200, hard 500); 0 is all of them"""
    start_level: _Int = _AUTO
    """number of the first Procgen training level (123)"""
    max_episode_steps: _Int = _AUTO
    """agent steps after which an Atari game times out (100,000)"""
    learning_rate: _Float = _AUTO
    """Adam's step size (Procgen 2.5e-4, Atari 6.25e-5)"""
    buffer_size: _Int = _AUTO
    """frames in the replay (Procgen 500,000, Atari 1M)"""
    batch_size: _Int = _AUTO
    """transitions in an update (Procgen 128, Atari 32)"""
    learning_starts: _Int = _AUTO
    """agent steps before the first update (Procgen 20,000, Atari 80,000)"""
    train_frequency: _Int = _AUTO
    """agent steps between updates (Procgen 16, Atari 4)"""
    target_network_frequency: int = 8_000
    """agent steps between copies to the target network"""
    gamma: float = 0.99
    """discount per step"""
    n_step: int = 3
    """agent steps in a return"""
    prioritized_replay_alpha: float = 0.5
    """exponent that turns a loss into a priority"""
    prioritized_replay_beta: float = 0.4
    """exponent of the importance weights at first; it rises to 1"""
    eval_frequency: _Int = _AUTO
    """agent steps between evaluations on all levels, for curves (Procgen 250,000, Atari 0: none)"""
    eval_episodes: int = 64
    """episodes in each of those"""
    final_episodes: _Int = _AUTO
    """episodes on each split after training (Procgen 1,024, Atari 0)"""
    saved_states: int = 4_096
    """distinct states of the final replay to keep for analysis"""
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
    shuffle_behaviours: bool = False
    """a control: deal a batch's behaviours to its states at random, so that actions play no part"""

    def __post_init__(self) -> None:
        self.env_id = resolve_env_id(self.env_id)
        atari = _is_atari(self.env_id)
        for name in ["num_levels", "start_level"] if atari else ["max_episode_steps"]:
            if getattr(self, name) is not None:
                _stop(f"--{name.replace('_', '-')} does not apply to {self.env_id}")
        _fill_defaults(  # Procgen easy, Procgen hard, Atari.
            self,
            2 if atari else int("Hard" in self.env_id),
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
            final_episodes=(1_024, 1_024, 0),
        )
        _check_ranges(
            self,
            positive="total_timesteps cssc_ngram num_envs learning_rate buffer_size batch_size "
            "train_frequency target_network_frequency n_step eval_episodes saved_states "
            + ("max_episode_steps" if atari else ""),
            non_negative="seed cssc_coef learning_starts eval_frequency final_episodes "
            + ("" if atari else "num_levels start_level"),
            fractions="gamma prioritized_replay_alpha prioritized_replay_beta",
        )


def _fill_defaults(args: Args, column: int, **defaults: tuple[Any, ...]) -> None:
    for name, values in defaults.items():
        if getattr(args, name) is None:
            setattr(args, name, values[column])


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


def _rainbow_task(args: Args) -> dict[str, Any]:
    options = {"num_levels": args.num_levels, "start_level": args.start_level}
    if _is_atari(args.env_id):
        options = {
            "noop_max": 30,
            "use_fire_reset": False,
            "max_episode_steps": args.max_episode_steps,
        }
    return {"name": args.env_id, "env_id": args.env_id, "options": options}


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


class _NoisyLinear(nn.Module):
    """Factorised Gaussian noise (Fortunato et al., 2018), off in evaluation mode."""

    noise: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mean, self.scale = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs)
        for parameter in self.scale.parameters():
            nn.init.constant_(parameter, 0.5 / math.sqrt(inputs))
        self.register_buffer("noise", torch.zeros(inputs + outputs), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return self.mean(inputs)
        # The noise has rank one, so the noisy weight matrix is never built.
        noise = self.noise.to(inputs.dtype)
        before, after = noise.split([self.mean.in_features, self.mean.out_features])
        return self.mean(inputs) + self.scale(inputs * before) * after


class RainbowNetwork(nn.Module):
    """An encoder under duelling noisy heads, with 51 atoms an action."""

    support: Tensor

    def __init__(self, shape: Sequence[int], actions: int, encoder: str = "impala") -> None:
        super().__init__()
        self.encoder, size = _encoder(shape, encoder)
        hidden = 256 if encoder == "small" else 512
        self.value, self.advantage = (
            nn.Sequential(_NoisyLinear(size, hidden), nn.ReLU(), _NoisyLinear(hidden, outputs))
            for outputs in (51, actions * 51)
        )
        self.register_buffer("support", torch.linspace(-10, 10, 51), persistent=False)

    def resample_noise(self, rng: np.random.Generator) -> None:
        for layer in (*self.value, *self.advantage):
            if isinstance(layer, _NoisyLinear):
                normal = rng.standard_normal(len(layer.noise), np.float32)
                noise = np.sign(normal) * np.sqrt(np.abs(normal))
                layer.noise.copy_(_upload(layer.noise.device, noise)[0])

    def features(self, observations: Tensor) -> Tensor:
        """What CSSC acts on. [B, C, H, W] -> [B, D]."""
        return self.encoder.encode(observations)

    def log_probs(self, features: Tensor) -> Tensor:
        """[B, D] -> [B, actions, atoms]."""
        advantage = self.advantage(features).float().unflatten(1, (-1, 51))
        logits = self.value(features).float()[:, None] + advantage - advantage.mean(1, keepdim=True)
        return logits.log_softmax(-1)

    def forward(self, observations: Tensor) -> Tensor:
        """Action values. [B, C, H, W] -> [B, actions]."""
        return self.log_probs(self.features(observations)).exp() @ self.support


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


@torch.no_grad()
def _act(
    network: Callable[[Tensor], Tensor],
    device: torch.device,
    actions: int,
    rng: np.random.Generator,
    epsilon: float,
    observations: np.ndarray,
) -> np.ndarray:
    """ε-greedy among the network's first `actions` actions."""
    chosen = rng.integers(actions, size=len(observations))
    greedy = rng.random(len(observations)) >= epsilon
    if greedy.any():
        values = network(*_upload(device, observations))[:, :actions]
        chosen = np.where(greedy, values.argmax(1).cpu().numpy(), chosen)
    return chosen


# Replay


def _memory_bytes() -> int:
    """The machine's memory, or a container's limit if that is lower."""
    limits = [file.read_text().strip() for file in Path("/sys/fs/cgroup").glob("memory.max")]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit != "max")])


def _allocate_replay(shape: tuple[int, ...], dtype: type, copies: int = 1) -> np.ndarray:
    """Zeros that take memory only once written, if `copies` such arrays can fit when full."""
    needed = copies * math.prod(shape) * np.dtype(dtype).itemsize / 2**30
    if needed > (present := _memory_bytes() / 2**30):
        _stop(f"the replay needs {needed:.1f} GiB of memory, of {present:.1f}: lower --buffer-size")
    return np.zeros(shape, dtype)


def _to_chunks(array: np.ndarray) -> list[Tensor]:
    """Views of about 64 MiB, so that neither saving nor loading holds the array twice."""
    return [torch.from_numpy(part) for part in np.array_split(array, 1 + array.nbytes // 2**26)]


def _from_chunks(array: np.ndarray, chunks: list[Tensor]) -> None:
    """Fill the start of `array`, freeing each chunk once it is copied."""
    start = 0
    while chunks:
        chunk = chunks.pop(0).numpy()
        array[start : start + len(chunk)] = chunk
        start += len(chunk)


class _SumTree:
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

    def total(self) -> float:
        return float(self.levels[-1].sum())

    def find(self, targets: np.ndarray) -> np.ndarray:
        """The slots in which the running sum of priorities passes `targets`; never an empty one."""
        nodes = np.zeros(len(targets), np.int64)
        for level in reversed(self.levels):
            sums = level[nodes].cumsum(1)
            targets = np.minimum(targets, np.nextafter(sums[:, -1], 0))
            passed = sums <= targets[:, None]
            targets, nodes = targets - (sums * passed).max(1), nodes * 32 + passed.sum(1)
        return nodes


class _Replay:
    """Prioritised replay that holds each frame once, as bytes.

    Environment e owns slots e, e + envs, e + 2 × envs … A slot holds the newest frame of a state
    and, once `played`, what was done there. The slot after it holds the next state, so the last
    frame before a time-out and the state about to be acted on are slots that aren't played.
    """

    def __init__(self, capacity: int, games: _Games, copies: int = 1) -> None:
        self.envs, channels, *size = games.observations.shape
        self.stack, self.size = games.stack, capacity // self.envs * self.envs
        if self.size < 8 * self.envs:
            _stop(f"--buffer-size must be at least {8 * self.envs * copies}")
        frames = _allocate_replay((self.size, *size, channels // self.stack), np.uint8, copies)
        self.frames = frames.transpose(0, 3, 1, 2)
        self.actions, self.rewards = np.zeros(self.size, np.int64), np.zeros(self.size, np.float32)
        self.played, self.terminal = np.zeros(self.size, bool), np.zeros(self.size, bool)
        self.history = np.zeros(self.size, np.int64)  # Earlier frames of the game in its stack.
        self.tree, self.heads = _SumTree(self.size), np.arange(self.envs)
        self.filled, self.highest_priority = 0, 1.0

    def start(self, ids: np.ndarray, observations: np.ndarray) -> None:
        """Begin new games in environments `ids`, keeping a last frame that is bootstrapped from."""
        before = self.heads[ids] - self.envs
        self.heads[ids] += self.envs * (self.played[before] & ~self.terminal[before])
        self.heads %= self.size
        self._write(self.heads[ids], observations[ids], 0)

    def add(
        self, actions: np.ndarray, step: _Step, terminal: np.ndarray, observations: np.ndarray
    ) -> None:
        """Store a step of every environment, with rewards clipped; `observations` follow resets."""
        slots, self.heads = self.heads, (self.heads + self.envs) % self.size
        self.actions[slots], self.rewards[slots] = actions, step.rewards.clip(-1, 1)
        self.played[slots], self.terminal[slots] = True, terminal
        self.tree.set(slots, self.highest_priority)
        self._write(
            self.heads, step.observations, np.minimum(self.history[slots] + 1, self.stack - 1)
        )
        if len(step.ended):
            self.start(step.ended, observations)

    def _write(
        self, slots: np.ndarray, observations: np.ndarray, history: np.ndarray | int
    ) -> None:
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

    def sample(
        self, size: int, beta: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Stratified slots, and their importance weights over the batch's largest."""
        slots = self.tree.find((np.arange(size) + rng.random(size)) / size * self.tree.total())
        weights = self.tree.priorities[slots] ** -beta
        return slots, (weights / weights.max()).astype(np.float32)

    def prioritise(self, slots: np.ndarray, losses: np.ndarray, alpha: float) -> None:
        priorities = (losses.astype(np.float64).clip(0) + 1e-10) ** alpha
        self.tree.set(slots, priorities)
        self.highest_priority = max(self.highest_priority, float(priorities.max()))

    def _arrays(self) -> list[np.ndarray]:
        columns = self.frames, self.actions, self.rewards, self.played, self.terminal, self.history
        return [*(c[: self.filled] for c in columns), *self.tree.levels, self.heads]

    def state_dict(self) -> dict[str, Any]:
        arrays = [_to_chunks(array) for array in self._arrays()]
        return {"filled": self.filled, "highest_priority": self.highest_priority, "arrays": arrays}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.filled, self.highest_priority = state["filled"], state["highest_priority"]
        for array, chunks in zip(self._arrays(), state["arrays"], strict=True):
            _from_chunks(array, chunks)


def _window(replay: _Replay, slots: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The n slots from each on, and which are played steps of the same episode. Both [B, n]."""
    ahead = replay.ahead(slots, n)
    live = replay.played[ahead]
    live[:, 1:] &= ~replay.terminal[ahead[:, :-1]]
    return ahead, np.logical_and.accumulate(live, axis=1)


class _Transitions(NamedTuple):
    observations: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_observations: Tensor


def _n_step_transitions(
    replay: _Replay, slots: np.ndarray, n: int, gamma: float, device: torch.device
) -> _Transitions:
    """Returns over n steps, or over fewer where the episode or what is written ends sooner."""
    ahead, live = _window(replay, slots, n)
    steps = live.sum(1)
    rewards = (replay.rewards[ahead] * live) @ gamma ** np.arange(n)
    discounts = gamma**steps * ~(replay.terminal[ahead] & live).any(1)
    seen, following = map(replay.observations, (slots, (slots + replay.envs * steps) % replay.size))
    floats = rewards.astype(np.float32), discounts.astype(np.float32)
    return _Transitions(*_upload(device, seen, replay.actions[slots], *floats, following))


def _replay_behaviours(replay: _Replay, slots: np.ndarray, n: int) -> np.ndarray:
    """Code the n actions from each slot on; -1 past an episode's end or the write position."""
    ahead, live = _window(replay, slots, n)
    return _ngram_codes(replay.actions[ahead], live[:, -1])


# Losses


def project_distribution(
    next_probs: Tensor, rewards: Tensor, discounts: Tensor, support: Tensor
) -> Tensor:
    """C51's projection of reward + discount × Z onto an evenly spaced support.

    [..., B, atoms], [..., B], [..., B], [atoms] -> [..., B, atoms].
    A discount is γⁿ, or 0 after a terminal state.
    """
    last = len(support) - 1
    gap = (support[-1] - support[0]) / last
    position = (discounts / gap)[..., None] * support
    position.add_(((rewards - support[0]) / gap)[..., None]).clamp_(0, last)
    # Put all the mass on the atom below, then move its share up: an exact atom keeps all of it.
    below = position.long()
    share_above = position.frac_() * next_probs
    projected = torch.zeros_like(position).scatter_add_(-1, below, next_probs)
    moved = torch.zeros_like(position).scatter_add_(-1, below, share_above)
    projected.sub_(moved)[..., 1:].add_(moved[..., :-1])
    return projected


def _atoms_of(actions: Tensor, atoms: Tensor) -> Tensor:
    """[B], [B, actions, atoms] -> [B, atoms]."""
    return atoms.take_along_dim(actions[:, None, None], 1)[:, 0]


def _rainbow_loss(
    network: RainbowNetwork, target: RainbowNetwork, batch: _Transitions
) -> tuple[Tensor, Tensor]:
    """Equation 1, with double Q-learning: each row's KL divergence [B], and the features [B, D]."""
    with torch.no_grad():
        best = network(batch.next_observations).argmax(1)
        next_probs = _atoms_of(
            best, target.log_probs(target.features(batch.next_observations))
        ).exp()
        wanted = project_distribution(
            next_probs, batch.rewards, batch.discounts, network.support
        ).clamp_(min=0)
    features = network.features(batch.observations)
    log_probs = _atoms_of(batch.actions, network.log_probs(features))
    return F.kl_div(log_probs, wanted, reduction="none").sum(1), features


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


def _rainbow_objective(
    network: RainbowNetwork, target: RainbowNetwork, cssc_coef: float, *tensors: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    """Equation 6: the importance-weighted mean of both losses."""
    weights, behaviours, uniforms, *batch = tensors
    losses, features = _rainbow_loss(network, target, _Transitions(*batch))
    constraint, logs = _cssc_terms(features, behaviours, uniforms)
    return (weights * (losses + cssc_coef * constraint)).mean(), logs | {"rows": losses}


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


def _save_states(run: _Run, replay: _Replay, count: int, rng: np.random.Generator) -> int:
    """Write up to `count` distinct states, since repeats would leak across a classifier's folds."""
    distinct: dict[bytes, int] = {}
    for slot in rng.permutation(np.flatnonzero(replay.tree.priorities))[:, None]:
        distinct.setdefault(hashlib.sha256(replay.observations(slot).tobytes()).digest(), slot[0])
        if len(distinct) == count:
            break
    slots, content = np.array(list(distinct.values())), io.BytesIO()
    np.savez_compressed(
        content, observations=replay.observations(slots), actions=replay.actions[slots]
    )
    _write_atomically(run.dir / "states.npz", lambda file: file.write_bytes(content.getbuffer()))
    return len(slots)


def _times_due(step: int, envs: int, period: int) -> int:
    """How many multiples of `period` the last `envs` steps passed: ratios ignore --num-envs."""
    return step // period - (step - envs) // period


def _prioritise(
    run: _Run, replay: _Replay, slots: np.ndarray, losses: Tensor, alpha: float
) -> float:
    """Read back an update that the next action must wait for anyway. Returns its mean loss."""
    on_host = losses.numpy(force=True)
    run.require_finite(mean := float(on_host.mean()))
    replay.prioritise(slots, on_host, alpha)
    return mean


def train(args: Args) -> Path:
    """Train, or resume, one agent. Returns its run folder."""
    task, run = _rainbow_task(args), _Run(args, args.total_timesteps)
    with run:
        if not run.begin():
            return run.dir
        device = run.device
        games = _Games(args.env_id, task["options"], args.num_envs, [args.seed, run.step])
        layout = _layout(games, args.encoder)
        torch.manual_seed(args.seed)
        network = RainbowNetwork(**layout)
        _prepare(args, network, device, run)
        working = _working_copy(args, network)
        target = copy.deepcopy(working)
        optimizer = torch.optim.Adam(
            network.parameters(), args.learning_rate, eps=1.5e-4, fused=not args.plain
        )
        replay = _Replay(
            min(args.buffer_size, 2 * args.total_timesteps + 16 * args.num_envs), games
        )
        rng = np.random.default_rng([args.seed, 1, 1])
        run.attach(network=network, target=target, optimizer=optimizer, replay=replay, rng=rng)
        replay.start(np.arange(args.num_envs), games.observations)
        objective = partial(_rainbow_objective, working, target, args.cssc_coef)
        update = _Update(args, objective, optimizer, working)
        policy = _Graphed(working, args.cuda_graphs)

        def learn() -> dict[str, Any]:
            beta = np.interp(run.step, [0, args.total_timesteps], [args.prioritized_replay_beta, 1])
            slots, weights = replay.sample(args.batch_size, float(beta), rng)
            batch = _n_step_transitions(replay, slots, args.n_step, args.gamma, device)
            # The baseline draws triplets too, so both arms use the same random numbers.
            behaviours = _replay_behaviours(replay, slots, args.cssc_ngram)
            uniforms = rng.random((len(slots), 2))
            if args.shuffle_behaviours:  # On a stream of its own, for the same reason.
                np.random.default_rng([args.seed, run.step, 2]).shuffle(behaviours)
            working.resample_noise(rng)
            target.resample_noise(rng)
            logs = dict(update(*_upload(device, weights, behaviours, uniforms), *batch))
            loss = _prioritise(run, replay, slots, logs.pop("rows"), args.prioritized_replay_alpha)
            return logs | {"losses/td_loss": loss}

        def score(task: dict[str, Any], split: str, episodes: int) -> float | None:
            # With no noise an Atari agent can stall for ever, hence Rainbow's ε of 0.001 there.
            epsilon = 0.001 if _is_atari(args.env_id) else 0
            act = partial(_act, working.eval(), device, games.actions)
            mean = _score_split(run, task, split, episodes, lambda r, seen: act(r, epsilon, seen))
            working.train()
            return mean

        while run.step < args.total_timesteps:
            run.tick()
            if args.eval_frequency and run.step >= run.notes.get("next_test", 0):
                score(_all_levels(task), "test", args.eval_episodes)
                run.notes["next_test"] = (run.step // args.eval_frequency + 1) * args.eval_frequency
            working.resample_noise(rng)
            actions = _act(policy, device, games.actions, rng, 0, games.observations)
            step = games.step(actions)
            replay.add(actions, step, step.terminated | step.life_lost, games.observations)
            run.step += args.num_envs
            _log_episodes(run, task["name"], "train", step.episodes)
            if run.step > args.learning_starts:
                for _ in range(_times_due(run.step, args.num_envs, args.train_frequency)):
                    logs = learn()
                    if _times_due(run.step, args.num_envs, 100 * args.train_frequency):
                        run.log(logs)
            if _times_due(run.step, args.num_envs, args.target_network_frequency):
                target.load_state_dict(network.state_dict())

        scores = run.notes.setdefault("scores", {})
        for split, levels in (("train", task), ("test", _all_levels(task))):
            if split not in scores:
                scores[split] = score(levels, f"final_{split}", args.final_episodes)
        scores["distinct_states"] = _save_states(run, replay, args.saved_states, rng)
        run.finish(
            network, {"network": layout, "tasks": [task | {"actions": games.actions}]}, scores
        )
    return run.dir


def main() -> None:
    train(tyro.cli(Args, description=__doc__))


if __name__ == "__main__":
    main()
