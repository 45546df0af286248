# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "envpool==1.2.5", "numpy>=2", "safetensors", "tensorboard", "torch>=2.11", "tqdm", "tyro>=1",
# ]
# ///
"""Actor-Mimic: distil pixel experts, of Procgen levels or of Atari games, into one student.

Algorithm 1 (line 18) of Guillet et al., "Neural Distillation as a State Representation Bottleneck
in Reinforcement Learning" (2022), after Parisotto et al. (2016). The student plays each expert's
task, and learns that expert's atom distributions and features on states from that task's buffer.

    python rainbow_expert.py --env-id coinrun --level 1 --run-dir level1
    python rainbow_expert.py --env-id coinrun --level 2 --run-dir level2
    python distill_amn.py --experts level1 level2
"""

import copy
import csv
import ctypes
import fcntl
import hashlib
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
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, NoReturn, Self

import numpy as np
import safetensors.torch
import torch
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
    _algorithm: ClassVar[str] = "distill_amn"

    experts: tuple[Path, ...]
    """run folders of rainbow_expert.py, one for each task"""
    seed: int = 1
    """seed of the whole run"""
    total_timesteps: _Int = _AUTO
    """agent steps on each task (Procgen 200,000, Atari 750,000)"""
    feature_coef: float = 0.01
    """weight of the squared error to the expert's last convolution"""
    adapter: bool = True
    """pass the student's features through a 1×1 convolution per task; the released code has none"""
    task_order: Literal["fewest-steps", "in-turn", "each-step"] = "fewest-steps"
    """who plays the next episode; in-turn lets tasks with long episodes run out of steps early.
    each-step changes task after every step, so that none is forgotten during another's turn"""
    learning_rate: float = 6.25e-5
    """Adam's step size"""
    buffer_size: int = 1_000_000
    """frames in all the replays together, split evenly between tasks"""
    batch_size: int = 32
    """states in an update"""
    learning_starts: _Int = _AUTO
    """agent steps on every task before the first update (Procgen 2,000, Atari 10,000)"""
    train_frequency: int = 4
    """agent steps between updates"""
    start_e: _Float = _AUTO
    """probability of a random action until learning starts (Procgen --end-e, Atari 1)"""
    end_e: float = 0.01
    """probability of a random action in the end; it is 0.001 in evaluation"""
    exploration_steps: int = 25_000
    """agent steps on a task over which that probability falls"""
    final_episodes: int = 10
    """evaluation episodes on each task after training"""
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
    num_envs: int | None = None
    """environments played side by side on the task in play; no ratio depends on it (1)"""
    store_targets: bool = False
    """keep the expert's outputs beside each frame, instead of asking it at every draw"""

    def __post_init__(self) -> None:
        if not self.experts:
            _stop("--experts needs at least one run folder")
        self.experts = tuple(Path(folder).expanduser() for folder in self.experts)
        if self.num_envs == 1:  # The default, stated or not, names one run.
            self.num_envs = None

    def _for_suite(self, atari: bool) -> Self:
        """A copy with the defaults that only the experts' games can decide."""
        args = copy.copy(self)
        _fill_defaults(  # Procgen, Atari.
            args,
            int(atari),
            total_timesteps=(200_000, 750_000),
            learning_starts=(2_000, 10_000),
            start_e=(args.end_e, 1.0),
        )
        _check_ranges(
            args,
            positive="total_timesteps learning_rate buffer_size batch_size train_frequency "
            "exploration_steps " + ("" if args.num_envs is None else "num_envs"),
            non_negative="seed feature_coef learning_starts final_episodes",
            fractions="start_e end_e",
        )
        return args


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


def _next_task(args: Args, steps: list[int], current: int) -> int:
    """Who plays next: tasks whose buffer isn't warm, or else those with steps left."""
    warm = min(args.learning_starts, args.total_timesteps)
    limit = warm if min(steps) < warm else args.total_timesteps
    order = [(current + 1 + offset) % len(steps) for offset in range(len(steps))]
    waiting = [task for task in order if steps[task] < limit] or [current]
    return waiting[0] if args.task_order == "in-turn" else min(waiting, key=steps.__getitem__)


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


class ExpertNetwork(nn.Module):
    """Dopamine's Rainbow network: a Nature CNN with "same" padding and 51 atoms an action."""

    support: Tensor

    def __init__(self, shape: Sequence[int], actions: int, encoder: str = "nature") -> None:
        super().__init__()
        *widths, hidden = {"nature": (32, 64, 64, 512), "small": (16, 32, 32, 256)}[encoder]
        channels, size, _ = shape
        self.convolutions = _Encoder()
        for width, kernel, stride in zip(widths, (8, 4, 3), (4, 2, 1), strict=True):
            padding = (math.ceil(size / stride) - 1) * stride + kernel - size
            if padding % 2:  # TensorFlow puts the odd row and column last.
                self.convolutions.append(nn.ZeroPad2d((0, 1, 0, 1)))
            self.convolutions.append(nn.Conv2d(channels, width, kernel, stride, padding // 2))
            self.convolutions.append(nn.ReLU(inplace=True))
            channels, size = width, math.ceil(size / stride)
        self.channels = channels
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(channels * size**2, hidden),
            nn.ReLU(),
            nn.Linear(hidden, actions * 51),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                limit = math.sqrt(math.sqrt(3) / layer.weight[0].numel())
                nn.init.uniform_(layer.weight, -limit, limit)
                nn.init.zeros_(layer.bias)
        self.register_buffer("support", torch.linspace(-10, 10, 51), persistent=False)

    def features(self, observations: Tensor) -> Tensor:
        """The last convolution's output. [B, C, H, W] -> [B, channels, h, w]."""
        return self.convolutions.encode(observations)

    def log_probs(self, features: Tensor) -> Tensor:
        """[B, channels, h, w] -> [B, actions, atoms]."""
        return self.head(features).float().unflatten(1, (-1, 51)).log_softmax(-1)

    def forward(self, observations: Tensor) -> Tensor:
        """Action values. [B, C, H, W] -> [B, actions]."""
        return self.log_probs(self.features(observations)).exp() @ self.support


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


def _epsilon(args: Args, step: int) -> float:
    """Dopamine's schedule: flat until learning starts, then a straight line down to --end-e."""
    progress = min(1, max(0, step - args.learning_starts) / args.exploration_steps)
    return float(args.start_e + progress * (args.end_e - args.start_e))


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


class _StoredTargets:
    """What a frozen expert makes of each state of `replay`, computed once. No checkpoint has it."""

    def __init__(
        self, expert: ExpertNetwork, replay: _Replay, device: torch.device, copies: int
    ) -> None:
        self.expert, self.replay, self.device = expert, replay, device
        probs, features = self._ask(np.arange(1))
        needed = copies * (replay.size * (probs.nbytes + features.nbytes) + replay.frames.nbytes)
        if needed > _memory_bytes():
            sizes = f"{needed / 2**30:.1f} GiB of memory, of {_memory_bytes() / 2**30:.1f}"
            _stop(f"with --store-targets the replay needs {sizes}: lower --buffer-size")
        self.probs = probs.new_empty(replay.size, *probs.shape[1:])
        self.features = features.new_empty(replay.size, *features.shape[1:])
        self.store(np.flatnonzero(replay.played))

    def _ask(self, slots: np.ndarray) -> list[Tensor]:
        (observations,) = _upload(self.device, self.replay.observations(slots))
        return [part.cpu() for part in _expert_targets(self.expert, observations)]

    def store(self, slots: np.ndarray) -> None:
        for first in range(0, len(slots), 256):
            part = slots[first : first + 256]
            self.probs[part], self.features[part] = self._ask(part)

    def fetch(self, slots: np.ndarray) -> list[Tensor]:
        rows = torch.from_numpy(slots)
        parts = self.probs.index_select(0, rows), self.features.index_select(0, rows)
        return [part.to(self.device, non_blocking=True) for part in parts]


# Loss


@torch.no_grad()
def _expert_targets(expert: ExpertNetwork, observations: Tensor) -> tuple[Tensor, Tensor]:
    """The expert's atom distributions [B, actions, atoms], and its features."""
    features = expert.features(observations)
    return expert.log_probs(features).exp(), features


def _actor_mimic_loss(
    student: ExpertNetwork,
    adapter: nn.Module,
    observations: Tensor,
    targets: Sequence[Tensor],
    feature_coef: float,
) -> Tensor:
    """Cross-entropy to the expert's atoms, summed over its actions, plus the feature error. [B]."""
    wanted, expert_features = targets
    features = student.features(observations)
    imitation = -(wanted * student.log_probs(features)[:, : wanted.shape[1]]).sum((1, 2))
    error = adapter(features).float() - expert_features.float()
    return imitation + feature_coef * error.square().sum((1, 2, 3))


def _actor_mimic_objective(
    networks: tuple[ExpertNetwork, nn.Module, ExpertNetwork],
    feature_coef: float,
    weights: Tensor,
    observations: Tensor,
    *stored_targets: Tensor,
) -> tuple[Tensor, dict[str, Tensor]]:
    student, adapter, expert = networks
    targets = stored_targets or _expert_targets(expert, observations)
    losses = _actor_mimic_loss(student, adapter, observations, targets, feature_coef)
    return (weights * losses).mean(), {"rows": losses}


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


def _read_weights(folder: Path, *algorithms: str) -> tuple[dict[str, Tensor], dict[str, Any], str]:
    """A finished run's weights, what rebuilds its network, and which of `algorithms` made it."""
    if not (folder / "config.json").is_file():
        _stop(f"{folder} is not a run folder: train one with {algorithms[0]}.py")
    if (found := _read_config(folder)["algorithm"]) not in algorithms:
        _stop(f"{folder} was trained by {found}.py, not by {' or '.join(algorithms)}.py")
    if not (folder / "result.json").exists():
        _stop(f"{folder} is not finished: run its command again to resume it")
    path = folder / "model.safetensors"
    with _read(path, partial(safetensors.safe_open, framework="pt")) as file:
        return safetensors.torch.load_file(path), json.loads(file.metadata()["about"]), found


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


def _load_experts(
    folders: Sequence[Path],
) -> tuple[list[ExpertNetwork], list[dict[str, Any]], dict[str, Any]]:
    """The experts, their tasks, and the layout of a student with room for the most actions."""
    experts, tasks, layouts = [], [], []
    for folder in folders:
        weights, about, _ = _read_weights(folder, "rainbow_expert")
        layouts.append(about["network"])
        for key, what in (("shape", "observations"), ("encoder", "encoder")):
            if (own := layouts[-1][key]) != (first := layouts[0][key]):
                _stop(f"experts differ in {what}: {folders[0]} has {first}, {folder} has {own}")
        tasks += about["tasks"]
        if (name := tasks[-1]["name"]) in [task["name"] for task in tasks[:-1]]:
            _stop(f"{folder} is a second expert for {name}")
        experts.append(ExpertNetwork(**layouts[-1]))
        experts[-1].load_state_dict(weights)
    return experts, tasks, max(layouts, key=lambda layout: layout["actions"])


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
    """Train, or resume, one student. Returns its run folder."""
    experts, tasks, layout = _load_experts(args.experts)
    args = args._for_suite(_is_atari(tasks[0]["env_id"]))
    envs = args.num_envs or 1
    run = _Run(args, math.ceil(args.total_timesteps / envs) * envs * len(tasks))
    with run:
        if not run.begin():
            return run.dir
        device = run.device
        games = [
            _Games(task["env_id"], task["options"], envs, [args.seed, run.step, i])
            for i, task in enumerate(tasks)
        ]
        torch.manual_seed(args.seed)
        student = ExpertNetwork(**layout)
        width = student.channels
        adapters = [nn.Conv2d(width, width, 1) if args.adapter else nn.Identity() for _ in tasks]
        trained = nn.ModuleList([student, *adapters])
        _prepare(args, nn.ModuleList([trained, *experts]), device, run)
        optimizer = torch.optim.Adam(
            trained.parameters(), args.learning_rate, eps=1.5e-4, fused=not args.plain
        )
        capacity = min(args.buffer_size // len(tasks), 2 * args.total_timesteps + 16 * envs)
        replays = [_Replay(capacity, game, len(tasks)) for game in games]
        rng = np.random.default_rng([args.seed, 1, 1])
        buffers = {f"replay{i}": replay for i, replay in enumerate(replays)}
        run.attach(trained=trained, optimizer=optimizer, rng=rng, **buffers)
        for replay, game in zip(replays, games, strict=True):
            replay.start(np.arange(envs), game.observations)
        steps = run.notes.setdefault("steps", [0] * len(tasks))
        turn = run.notes.setdefault("turn", 0)
        working = _working_copy(args, trained)
        experts = [_working_copy(args, expert) for expert in experts]
        stores = []
        for expert, replay in zip(experts, replays, strict=True) if args.store_targets else ():
            stores.append(_StoredTargets(expert, replay, device, len(tasks)))
        policy, updates = _Graphed(working[0], args.cuda_graphs), []
        for pair in zip(working[1:], experts, strict=True):
            objective = partial(_actor_mimic_objective, (working[0], *pair), args.feature_coef)
            updates.append(_Update(args, objective, optimizer, working))

        def act(
            task: int, epsilon: float, rng: np.random.Generator, seen: np.ndarray
        ) -> np.ndarray:
            # Evaluation's batches keep changing size, and each size would take a graph.
            network = policy if len(seen) == envs else working[0]
            return _act(network, device, games[task].actions, rng, epsilon, seen)

        def learn(task: int) -> float:
            slots, weights = replays[task].sample(args.batch_size, 0.5, rng)
            batch = _upload(device, weights, replays[task].observations(slots))
            losses = updates[task](*batch, *(stores[task].fetch(slots) if stores else ()))
            return _prioritise(run, replays[task], slots, losses["rows"], 0.5)

        while run.step < run.total_steps:
            run.tick()
            warm = min(steps) >= args.learning_starts
            actions = act(turn, _epsilon(args, steps[turn]), rng, games[turn].observations)
            step = games[turn].step(actions)
            if stores:
                stores[turn].store(replays[turn].heads)  # The states that were just acted on.
            replays[turn].add(actions, step, step.terminated, games[turn].observations)
            steps[turn] += envs
            run.step += envs
            _log_episodes(run, tasks[turn]["name"], "train", step.episodes)
            for _ in range(_times_due(run.step, envs, args.train_frequency) if warm else 0):
                loss = learn(turn)
                if _times_due(run.step, envs, 100 * args.train_frequency):
                    run.log({"losses/distillation_loss": loss})
            limits = args.learning_starts, args.total_timesteps
            at_limit = any(0 <= steps[turn] - limit < envs for limit in limits)
            if step.episodes or at_limit or args.task_order == "each-step":
                turn = run.notes["turn"] = _next_task(args, steps, turn)

        scores = run.notes.setdefault("scores", {})
        for i, task in enumerate(tasks):
            if task["name"] not in scores:
                scores[task["name"]] = _score_split(
                    run, task, "eval", args.final_episodes, partial(act, i, 0.001)
                )
        run.finish(student, {"network": layout, "tasks": tasks}, scores)
    return run.dir


def main() -> None:
    train(tyro.cli(Args, description=__doc__))


if __name__ == "__main__":
    main()
