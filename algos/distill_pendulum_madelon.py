# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "safetensors", "tensorboard", "torch>=2.11", "tqdm", "tyro>=1"]
# ///
"""Distil pendulum experts into one student for each repetition, all the students at once.

Algorithm 1 (line 17) of Guillet et al., "Neural Distillation as a State Representation Bottleneck
in Reinforcement Learning" (2022). The student plays an episode of each level in turn, and learns
that level's expert's atom distributions on states from that level's buffer.

    python c51_pendulum_madelon.py --levels 1 2 3 --run-dir experts
    python distill_pendulum_madelon.py --experts experts
"""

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
from collections.abc import Callable, Sequence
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
    _algorithm: ClassVar[str] = "distill_pendulum_madelon"

    experts: tuple[Path, ...]
    """run folders of c51_pendulum_madelon.py; each repetition in them gets a student"""
    levels: tuple[int, ...] | None = None
    """level numbers to distil; by default all that the experts cover"""
    seed: int = 1
    """seed of the students' randomness, which also depends on their repetition"""
    total_timesteps: int = 25_000
    """agent steps that a student takes on each level"""
    learning_rate: float = 5e-3
    """Adam's step size"""
    buffer_size: int = 50_000
    """states in each level's buffer"""
    batch_size: int = 128
    """states in a student's update"""
    learning_starts: int = 500
    """agent steps on every level before the first update"""
    train_frequency: int = 4
    """agent steps between updates; the paper's Algorithm 1 shows 1, its released code uses 4"""
    end_e: float = 0.01
    """probability of a random action, constant throughout"""
    feature_coef: float = 0.0
    """weight of the squared error to the expert's features; 0.01 in the released settings"""
    eval_frequency: int = 1_000
    """agent steps on each level between evaluations; 0 evaluates only at the end"""
    stack_size: int = 20
    """students trained at the same time, which bounds memory; it can change rounding"""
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
            positive="total_timesteps learning_rate buffer_size batch_size "
            "train_frequency stack_size",
            non_negative="seed learning_starts feature_coef eval_frequency",
            fractions="end_e",
        )
        if self.total_timesteps % _EPISODE or self.eval_frequency % _EPISODE:
            _stop(
                f"--total-timesteps and --eval-frequency count whole episodes of {_EPISODE} steps"
            )
        if not self.experts:
            _stop("--experts needs at least one run folder")
        if self.levels is not None and not 0 < len(set(self.levels)) == len(self.levels):
            _stop(f"--levels takes distinct numbers, not {list(self.levels)}")
        self.experts = tuple(Path(folder).expanduser() for folder in self.experts)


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


# Loss


def _distillation_loss(
    student: StackedC51, expert: StackedC51, observations: Tensor, feature_coef: float
) -> Tensor:
    """Cross-entropy to the expert's atoms, summed over actions. [P, B, 30] -> batch means [P]."""
    with torch.no_grad():
        expert_features = expert.features(observations)
        odds = expert.odds(expert_features)
        wanted = odds.mul_(odds.sum(1, keepdim=True).reciprocal_())
    features = student.features(observations)
    loss = -(wanted * student.logits(features).log_softmax(1)).sum((1, 2, 3))
    if feature_coef:
        loss = loss + feature_coef * (features - expert_features).square().sum((1, 2))
    return loss / observations.shape[1]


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


def _load_pendulum_experts(folders: Sequence[Path]) -> dict[tuple[int, int], dict[str, Tensor]]:
    """Each expert's weights, by seed and level."""
    experts = {}
    for folder in folders:
        weights, about, _ = _read_weights(folder, "c51_pendulum_madelon")
        for index, agent in enumerate(about["agents"]):
            if len(agent["levels"]) > 1:
                _stop(f"{folder} was trained with --joint, but an expert has one level")
            if (key := (agent["seed"], agent["levels"][0])) in experts:
                _stop(f"{folder} holds a second expert for seed {key[0]} and level {key[1]}")
            experts[key] = {name: layer[index] for name, layer in weights.items()}
    return experts


def _stack_experts(experts: Sequence[dict[str, Tensor]]) -> StackedC51:
    network = StackedC51(len(experts))
    network.load_state_dict({name: torch.stack([e[name] for e in experts]) for name in experts[0]})
    return network


def train(args: Args) -> Path:
    """Train, or resume, the students. Returns their run folder."""
    experts = _load_pendulum_experts(args.experts)
    levels = tuple(args.levels or sorted({level for _, level in experts}))
    population = [_Agent(seed, levels) for seed in sorted({seed for seed, _ in experts})]
    for student, level in itertools.product(population, levels):
        if (student.seed, level) not in experts:
            _stop(f"--experts has no expert for level {level} with seed {student.seed}")
    steps = args.total_timesteps * len(levels)
    run = _Run(args, steps * len(population))

    def train_stack(agents: Sequence[_Agent], step: int) -> StackedC51:
        rngs = [np.random.default_rng([5, args.seed, a.seed, len(levels), *levels]) for a in agents]
        network = StackedC51(len(agents)).initialise(rngs).to(run.device)
        optimizer = torch.optim.Adam(
            network.parameters(), args.learning_rate, eps=3.125e-4, fused=True
        )
        capacity = min(args.buffer_size, args.total_timesteps)
        replays = [_StackedReplay(len(agents), capacity, 30, len(levels)) for _ in levels]
        parts: dict[str, Any] = {f"rng{i}": rng for i, rng in enumerate(rngs)}
        parts |= {f"replay{i}": replay for i, replay in enumerate(replays)}
        run.attach(network=network, optimizer=optimizer, **parts)
        teachers = [
            _stack_experts([experts[a.seed, level] for a in agents]).to(run.device)
            for level in levels
        ]
        matrices = [_matrices(agents, turn) for turn in range(len(levels))]
        draws_shape = (_EPISODE // args.train_frequency + 1, args.batch_size)

        while step < steps:
            run.tick()
            if step and args.eval_frequency and step % (args.eval_frequency * len(levels)) == 0:
                _score(run, step, agents, network)
            turn = step // _EPISODE % len(levels)
            replay = replays[turn]
            draws = iter(np.stack([rng.random(draws_shape) for rng in rngs], 1))
            episode = _Episode(matrices[turn], rngs, args.end_e)
            policy, loss = network.greedy_policy(), torch.zeros(())
            for _ in range(_EPISODE):
                replay.add(episode.step(policy)[0])
                step += 1
                # The last level's buffer is always the last to be warm.
                if replays[-1].count > args.learning_starts and step % args.train_frequency == 0:
                    batch = replay.read(replay.draw(next(draws))).to(run.device)
                    loss = _distillation_loss(network, teachers[turn], batch, args.feature_coef)
                    optimizer.zero_grad()
                    loss.sum().backward()  # A sum, so that each student gets its own gradient.
                    optimizer.step()
                    policy = network.greedy_policy()
            run.step += _EPISODE * len(agents)
            run.require_finite(float(loss.detach().sum()))
            _log_returns(run, step, agents, turn, "train", episode.returns)
            run.log(
                {
                    "charts/episodic_return": episode.returns.mean(),
                    "charts/episodic_length": _EPISODE,
                    "losses/loss": loss.detach().mean(),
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
