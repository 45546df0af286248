# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "safetensors", "tensorboard", "torch>=2.11", "tqdm", "tyro>=1"]
# ///
"""C51 experts on a pendulum seen through 30 variables, a whole population at once.

Section 3.2 of Guillet et al., "Neural Distillation as a State Representation Bottleneck in
Reinforcement Learning" (2022), with the C51 loss of Bellemare et al. (2017). There is one agent for
each level and repetition, with its own weights, optimiser state, replay and randomness.

    python c51_pendulum_madelon.py --levels 1 2 3 --repetitions 5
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
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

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
    _algorithm: ClassVar[str] = "c51_pendulum_madelon"

    levels: tuple[int, ...] = tuple(range(1, 13))
    """level numbers; each gets its own expert"""
    joint: bool = False
    """train one agent on all the levels instead, an episode of each in turn"""
    seed: int = 1
    """seed of the first repetition; the others count up from it"""
    repetitions: int = 1
    """independent agents for each level"""
    total_timesteps: int = 50_000
    """agent steps that an agent takes on each of its levels"""
    learning_rate: float = 5e-3
    """Adam's step size"""
    buffer_size: int = 50_000
    """transitions in each agent's replay"""
    batch_size: int = 128
    """transitions in an agent's update"""
    gamma: float = 0.99
    """discount per step"""
    learning_starts: int = 500
    """agent steps before the first update"""
    train_frequency: int = 4
    """agent steps between updates"""
    target_network_frequency: int = 100
    """agent steps between copies to the target network"""
    end_e: float = 0.01
    """probability of a random action, constant throughout"""
    bootstrap_timeouts: bool = True
    """bootstrap past the time limit; the authors' released agents treat it as terminal"""
    cssc_coef: float = 0.0
    """weight of the CSSC loss on the second hidden layer (0.01 in the CSSC paper)"""
    cssc_ngram: int = 2
    """actions in a CSSC behaviour"""
    eval_frequency: int = 1_000
    """agent steps on each level between evaluations; 0 evaluates only at the end"""
    stack_size: int = 60
    """agents trained at the same time, which bounds memory; it can change rounding"""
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

    def __post_init__(self) -> None:
        _check_ranges(
            self,
            positive="repetitions total_timesteps learning_rate buffer_size batch_size "
            "train_frequency target_network_frequency cssc_ngram stack_size",
            non_negative="seed learning_starts cssc_coef eval_frequency",
            fractions="gamma end_e",
        )
        if self.total_timesteps % _EPISODE or self.eval_frequency % _EPISODE:
            _stop(
                f"--total-timesteps and --eval-frequency count whole episodes of {_EPISODE} steps"
            )
        if not self.levels or min(self.levels) < 0 or len(set(self.levels)) < len(self.levels):
            _stop(f"--levels takes distinct numbers from 0 up, not {list(self.levels)}")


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


# Environment: Pendulum-v1 seen through 30 variables, for many agents at once.

_EPISODE = 200
_TORQUES = np.array([-2.0, 0.0, 2.0])
_Policy = Callable[[np.ndarray], np.ndarray]


def level_matrix(level: int) -> np.ndarray:
    """Maps cos θ, sin θ, θ̇/8 and 14 standard normal draws to a level's 30 variables. [17, 30]."""
    own, shared = np.random.default_rng([1, level]), np.random.default_rng([0])
    matrix = np.zeros((17, 30), np.float32)
    matrix[:3, :3] = np.eye(3)
    matrix[:3, 3:13] = own.uniform(-1, 1, (3, 10))
    matrix[:3, 13:23] = shared.uniform(-1, 1, (3, 10))
    matrix[3:13, 13:23] = 0.05 * np.eye(10)
    matrix[:, 23:26] = matrix[:, own.choice(23, 3, replace=False)]
    matrix[13:, 26:] = np.eye(4)
    return matrix


def observe(
    angle: np.ndarray, speed: np.ndarray, noise: np.ndarray, matrices: np.ndarray
) -> np.ndarray:
    """[P, B], [P, B], [P or 1, B, 14], [P, 17, 30] -> [P, B, 30]."""
    sources = np.empty((*angle.shape, 17), np.float32)
    sources[..., 0], sources[..., 1], sources[..., 2] = np.cos(angle), np.sin(angle), speed / 8
    sources[..., 3:] = noise
    return np.asarray(sources @ matrices)


def _swing(
    angle: np.ndarray, speed: np.ndarray, actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One step of Pendulum-v1: the next angle, the next speed and the raw reward."""
    torque = _TORQUES[actions]
    cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = (speed + 0.05 * (15 * np.sin(angle) + 3 * torque)).clip(-8, 8)
    return angle + 0.05 * speed, speed, -cost


class _Episode:
    """One ε-greedy episode for each of P agents, with each agent's randomness drawn up front."""

    def __init__(
        self, matrices: np.ndarray, rngs: Sequence[np.random.Generator], epsilon: float
    ) -> None:
        start = np.stack([rng.uniform([-np.pi, -1], [np.pi, 1]) for rng in rngs])
        self.noise = np.stack([rng.standard_normal((_EPISODE + 1, 1, 14)) for rng in rngs], 1)
        self.explores = np.stack([rng.random((_EPISODE, 1)) < epsilon for rng in rngs], 1)
        self.random_actions = np.stack([rng.integers(3, size=(_EPISODE, 1)) for rng in rngs], 1)
        self.matrices, self.t, self.returns = matrices, 0, np.zeros((len(rngs), 1))
        self.angle, self.speed = start[:, :1], start[:, 1:]
        self.seen = observe(self.angle, self.speed, self.noise[0], matrices)

    def step(self, policy: _Policy) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Observations [P, 30], actions [P, 1], raw rewards [P, 1], next observations [P, 30]."""
        before = self.seen
        actions = np.where(self.explores[self.t], self.random_actions[self.t], policy(before))
        self.angle, self.speed, rewards = _swing(self.angle, self.speed, actions)
        self.t += 1
        self.returns += rewards
        self.seen = observe(self.angle, self.speed, self.noise[self.t], self.matrices)
        return before[:, 0], actions, rewards, self.seen[:, 0]


def evaluate_pendulum(policy: _Policy, matrices: np.ndarray) -> np.ndarray:
    """Raw returns from 10 angles × 5 speeds. `policy`: [P, B, 30] -> [P, B]. Returns [P, 50]."""
    grid = np.meshgrid(np.linspace(-np.pi, np.pi, 10), np.linspace(-8, 8, 5))
    angle, speed = (np.tile(axis.ravel(), (len(matrices), 1)) for axis in grid)
    returns = np.zeros_like(angle)
    # Every evaluation meets the same noise, and none draws on an agent's own randomness.
    for noise in np.random.default_rng([2]).standard_normal((_EPISODE, 1, 50, 14), np.float32):
        angle, speed, rewards = _swing(angle, speed, policy(observe(angle, speed, noise, matrices)))
        returns += rewards
    return returns


# Networks

_MASS_AND_MEAN = np.stack([np.ones(51), np.linspace(-10, 10, 51)], dtype=np.float32)


class StackedC51(nn.Module):
    """P independent 30-32-32 networks with 51 atoms for each of 3 actions.

    Activations keep the batch last, where sums and softmaxes over so few atoms vectorise best.
    """

    support: Tensor

    def __init__(self, agents: int) -> None:
        super().__init__()
        self.w1, self.w2, self.w3, self.b1, self.b2, self.b3 = (
            nn.Parameter(torch.zeros(agents, *shape))
            for shape in [(32, 30), (32, 32), (51 * 3, 32), (32, 1), (32, 1), (51 * 3, 1)]
        )
        self.register_buffer("support", torch.linspace(-10, 10, 51), persistent=False)

    @torch.no_grad()
    def initialise(self, rngs: Sequence[np.random.Generator]) -> Self:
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
        return torch.baddbmm(self.b3, self.w3, features).view(len(features), 51, 3, -1)

    def forward(self, observations: Tensor) -> Tensor:
        """Action values. [P, B, 30] -> [P, B, actions]."""
        probs = self.logits(self.features(observations)).softmax(1)
        return (probs * self.support[:, None, None]).sum(1).mT

    def odds(self, features: Tensor) -> Tensor:
        """The atoms' softmax before its division, at half the cost; not for gradients."""
        logits = self.logits(features)
        return logits.sub_(logits.amax(1, keepdim=True)).mul_(math.log2(math.e)).exp2_()

    def greedy_policy(self) -> _Policy:
        """Greedy actions, [P, B, 30] -> [P, B], valid until the next update.

        Acting is bound by the cost of a call, which is several times lower in NumPy.
        """
        w1, w2, w3, b1, b2, b3 = (
            p.numpy(force=True) for p in (self.w1, self.w2, self.w3, self.b1, self.b2, self.b3)
        )

        def policy(observations: np.ndarray) -> np.ndarray:
            hidden = np.maximum(w1 @ observations.mT + b1, 0)
            logits = (w3 @ np.maximum(w2 @ hidden + b2, 0) + b3).reshape(len(w1), 51, -1)
            sums = _MASS_AND_MEAN @ np.exp(logits - logits.max(1, keepdims=True))
            return (sums[:, 1] / sums[:, 0]).reshape(len(w1), 3, -1).argmax(1)

        return policy


# Replay


class _StackedReplay:
    """A ring of rows for each of P agents. Rows are addressed by their number since the start."""

    def __init__(self, agents: int, capacity: int, width: int, copies: int = 1) -> None:
        self.rows = _allocate_replay((capacity, agents, width), np.float32, copies)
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
        return {"count": self.count, "rows": _to_chunks(self.rows[: self.count])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        _from_chunks(self.rows, state["rows"])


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


# A row of the replay is: observation, next observation, action, clipped reward, discount.
_ACTION, _REWARD, _DISCOUNT = 60, 61, 62


def _stacked_behaviours(replay: _StackedReplay, numbers: np.ndarray, n: int) -> np.ndarray:
    """Code the n actions from each row on, within its episode and what is written. [P, B]."""
    capacity, agents, _ = replay.rows.shape
    ahead = (numbers[..., None] + np.arange(n)) % capacity
    actions = replay.rows[ahead, np.arange(agents)[:, None, None], _ACTION]
    return _ngram_codes(
        actions, (numbers % _EPISODE + n <= _EPISODE) & (numbers + n <= replay.count)
    )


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


def _one_hot_columns(actions: Tensor) -> Tensor:
    """[P, B] -> [P, actions, B]."""
    return (actions[:, None] == torch.arange(3, device=actions.device)[:, None]).float()


def _c51_loss(network: StackedC51, target: StackedC51, rows: Tensor) -> tuple[Tensor, Tensor]:
    """[P, B, 63] -> each agent's mean cross-entropy [P], and the features [P, 32, B]."""
    with torch.no_grad():
        odds = target.odds(target.features(rows[..., 30:60]))
        sums = odds.sum(1)
        values = (network.support.expand(len(odds), 1, 51) @ odds.flatten(2)).view_as(sums) / sums
        # Masks pick the greedy action's atoms several times faster than `gather` does.
        mask = (_one_hot_columns(values.max(1).indices) / sums)[:, None]
        best = odds[:, :, 0] * mask[:, :, 0]
        best.addcmul_(odds[:, :, 1], mask[:, :, 1]).addcmul_(odds[:, :, 2], mask[:, :, 2])
        wanted = project_distribution(
            best.mT.contiguous(), rows[..., _REWARD], rows[..., _DISCOUNT], network.support
        ).mT.contiguous()
    features = network.features(rows[..., :30])
    # With the features placed in the played action's block, the head yields only its logits.
    played = _one_hot_columns(rows[..., _ACTION].contiguous())
    placed = (played[:, :, None] * features[:, None]).flatten(1, 2)
    biases = torch.bmm(network.b3.view(-1, 51, 3), played)
    logits = biases.baddbmm_(network.w3.view(-1, 51, 3 * 32), placed)
    return (wanted * logits.log_softmax(1)).sum((1, 2)) / -rows.shape[1], features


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


class _Agent(NamedTuple):
    seed: int
    levels: tuple[int, ...]


def _matrices(agents: Sequence[_Agent], turn: int) -> np.ndarray:
    return np.stack([level_matrix(agent.levels[turn]) for agent in agents])


def _log_returns(
    run: _Run, step: int, agents: Sequence[_Agent], turn: int, split: str, returns: np.ndarray
) -> None:
    """One row for each of `returns` [P, episodes]. An agent is logged by its seed."""
    for agent, own in zip(agents, returns.round(3).tolist(), strict=True):
        run.episodes.writerows(
            [step, agent.seed, agent.levels[turn], split, r, _EPISODE] for r in own
        )


def _score(run: _Run, step: int, agents: Sequence[_Agent], network: StackedC51) -> list[float]:
    """Evaluate each agent on each of its levels. Returns its mean."""
    means = []
    for turn in range(len(agents[0].levels)):
        returns = evaluate_pendulum(network.greedy_policy(), _matrices(agents, turn))
        _log_returns(run, step, agents, turn, "eval", returns)
        means.append(returns.mean(1))
    run.log({"charts/eval_return": np.mean(means)})
    return list(np.mean(means, 0).tolist())


def _train_in_stacks(
    run: _Run, agents: Sequence[_Agent], train_stack: Callable[[Sequence[_Agent], int], StackedC51]
) -> None:
    """Train --stack-size agents at a time, so memory is bounded, and save them as one network."""
    size, steps = run.args.stack_size, run.args.total_timesteps * len(agents[0].levels)
    stacks, scores = run.notes.setdefault("stacks", []), run.notes.setdefault("scores", [])
    for first in range(len(scores), len(agents), size):
        stack = agents[first : first + size]
        network = train_stack(stack, (run.step - first * steps) // len(stack))
        scores += _score(run, steps, stack, network)
        stacks.append(network.state_dict())
    network = StackedC51(len(agents))
    network.load_state_dict(
        {name: torch.cat([s[name].cpu() for s in stacks]) for name in stacks[0]}
    )
    about = {"agents": [agent._asdict() for agent in agents]}
    run.finish(network, about, {"eval": float(np.mean(scores))})


def train(args: Args) -> Path:
    """Train, or resume, the population. Returns its run folder."""
    tasks = [tuple(args.levels)] if args.joint else [(level,) for level in args.levels]
    seeds = range(args.seed, args.seed + args.repetitions)
    population = [_Agent(seed, levels) for seed in seeds for levels in tasks]
    turns = len(tasks[0])
    steps = args.total_timesteps * turns
    run = _Run(args, steps * len(population))

    def train_stack(agents: Sequence[_Agent], step: int) -> StackedC51:
        rngs = [np.random.default_rng([3, a.seed, turns, *a.levels]) for a in agents]
        network = StackedC51(len(agents)).initialise(rngs).to(run.device)
        target = copy.deepcopy(network)
        optimizer = torch.optim.Adam(
            network.parameters(), args.learning_rate, eps=3.125e-4, fused=True
        )
        replay = _StackedReplay(len(agents), min(args.buffer_size, steps), 63)
        generators = {f"rng{i}": rng for i, rng in enumerate(rngs)}
        run.attach(network=network, target=target, optimizer=optimizer, replay=replay, **generators)
        matrices = [_matrices(agents, turn) for turn in range(turns)]
        draws_shape = (_EPISODE // args.train_frequency + 1, args.batch_size)

        def update(batch_draws: np.ndarray, triplet_draws: np.ndarray | None) -> Tensor:
            numbers = replay.draw(batch_draws)
            loss, features = _c51_loss(network, target, replay.read(numbers).to(run.device))
            if triplet_draws is not None:
                behaviours = torch.from_numpy(_stacked_behaviours(replay, numbers, args.cssc_ngram))
                triplets = sample_triplets(
                    behaviours.to(run.device), torch.from_numpy(triplet_draws).to(run.device)
                )
                loss = loss + args.cssc_coef * cssc_loss(features.mT, *triplets).mean(1)
            optimizer.zero_grad()
            loss.sum().backward()  # A sum, so that each agent gets exactly its own gradient.
            optimizer.step()
            return loss.detach()

        while step < steps:
            run.tick()
            if step and args.eval_frequency and step % (args.eval_frequency * turns) == 0:
                _score(run, step, agents, network)
            turn = step // _EPISODE % turns
            batch_draws = np.stack([rng.random(draws_shape) for rng in rngs], 1)
            triplet_draws: Iterable[np.ndarray | None] = itertools.repeat(None)
            if args.cssc_coef:  # A stream apart, so that the baseline's other draws are the same.
                apart = [np.random.default_rng([4, step, a.seed, *a.levels]) for a in agents]
                triplet_draws = np.stack([rng.random((*draws_shape, 2)) for rng in apart], 1)
            draws = zip(batch_draws, triplet_draws, strict=False)
            episode = _Episode(matrices[turn], rngs, args.end_e)
            policy, loss = network.greedy_policy(), torch.zeros(())
            for _ in range(_EPISODE):
                seen, actions, rewards, following = episode.step(policy)
                step += 1
                terminal = step % _EPISODE == 0 and not args.bootstrap_timeouts
                discounts = np.full_like(rewards, 0 if terminal else args.gamma)
                replay.add(
                    np.concatenate([seen, following, actions, rewards.clip(-1, 1), discounts], 1)
                )
                if step > args.learning_starts and step % args.train_frequency == 0:
                    loss = update(*next(draws))
                    policy = network.greedy_policy()
                if step % args.target_network_frequency == 0:
                    target.load_state_dict(network.state_dict())
            run.step += _EPISODE * len(agents)
            run.require_finite(float(loss.sum()))
            _log_returns(run, step, agents, turn, "train", episode.returns)
            run.log(
                {
                    "charts/episodic_return": episode.returns.mean(),
                    "charts/episodic_length": _EPISODE,
                    "losses/loss": loss.mean(),
                }
            )
        return network

    with run:
        if run.begin():
            _tune_cpu(run)
            _train_in_stacks(run, population, train_stack)
    return run.dir


def main() -> None:
    train(tyro.cli(Args, description=__doc__))


if __name__ == "__main__":
    main()
