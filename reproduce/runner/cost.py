"""What a job will take: a measured rate for its script and encoder, times its steps."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from analysis import evaluate
from analysis.files import read_config, read_file
from analysis.runs.play import is_atari
from reproduce.measures import logs
from reproduce.measures.store import RECORDED
from reproduce.model.jobs import Job, Measurement, Run
from reproduce.model.scripts import SCRIPTS

SMALL_ENCODERS = ("averaged", "pooled", "small")
EPISODE_STEPS = 300  # Assumed for evaluation; it differs between games and agents.
LOG_READERS = (logs.curves, logs.scores, logs.pooled_curves, logs.last_episodes)
PROCESS_BYTES = 1.5 * 2**30  # Python, PyTorch, EnvPool and a batch.
NETWORK_BYTES = 2e7


class Benchmark(BaseModel):
    """A file that `make bench` writes: the seconds that a unit of each kind of work takes."""

    hardware: str
    seconds: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]]


class Speeds(NamedTuple):
    seconds: dict[str, float]
    devices: dict[str, str]  # CPU or GPU: what each of those was timed on.
    source: str


def load_speeds(results: Path, cuda: bool) -> Speeds:
    """The recorded CPU's rates, and over them those of the user's own `make bench`."""
    seconds, devices, sources = dict[str, float](), dict[str, str](), list[str]()
    files = [("CPU", RECORDED / "speed-cpu.json"), ("CPU", results / "speed-cpu.json")]
    for device, file in files + ([("GPU", results / "speed-cuda.json")] if cuda else []):
        if file.exists():
            found = read_file(file, lambda file: Benchmark.model_validate_json(file.read_bytes()))
            seconds |= found.seconds
            devices |= dict.fromkeys(found.seconds, device)
            sources.insert(0, f"a benchmark on {found.hardware}")
    return Speeds(seconds, devices, ", or else ".join(sources))


@cache
def with_experts(run: Run) -> Run:
    """A sweep's student has only its experts' folders. This reads what decides its cost."""
    if run.after or run.role != "student" or run.script.domain == "gymnasium":
        return run
    script = SCRIPTS[run.script.teacher]
    flags = [read_config(folder)["args"] for folder in run.args.experts]
    experts = tuple(Run(SimpleNamespace(**script.defaults | own), copy=script) for own in flags)
    args = run.args.for_game(experts[0].env_id) if script.domain == "pixels" else run.args
    return replace(run, args=args, after=experts)


def pixel_run(job: Job) -> Run | None:
    """The run on pixels that a job trains or measures. Blind play has none."""
    runs = [job] if isinstance(job, Run) else job.after
    return next((with_experts(run) for run in runs if run.script.domain == "pixels"), None)


def agent_count(run: Run) -> int:
    return len(run.seeds) * (len(run.levels) if run.role == "expert" and not run.env_id else 1)


def task_count(run: Run) -> int:
    """Of each agent."""
    if run.script.domain == "pendulum":
        return 1 if run.role == "expert" else vars(run.args).get("own_levels") or len(run.levels)
    return len(run.after or run.args.experts) if run.role == "student" else 1


def total_steps(run: Run) -> int:
    """Agent steps, over all the run's tasks and agents."""
    run = with_experts(run)
    return int(run.args.total_timesteps * task_count(run) * agent_count(run))


def encoder_of(run: Run) -> str:
    """A student takes its experts'."""
    return str((run.after or [run])[0].args.encoder)


def network_key(run: Run) -> str:
    """Its script and encoder. Each suite has its own size of the papers' encoders."""
    suite = "atari" if is_atari(str(run.env_id)) else "procgen"
    encoder = encoder_of(run)
    return f"{run.script.original} {encoder if encoder in SMALL_ENCODERS else suite}"


def step_key(run: Run) -> str:
    if run.script.domain == "gymnasium":
        return run.script.original
    # With many environments, the small agents update less often.
    batched = encoder_of(run) == "small" and run.script.has_replay and run.args.num_envs >= 16
    return f"{network_key(run)} batched" if batched else network_key(run)


def training_work(run: Run) -> dict[str, float]:
    steps = total_steps(run)
    if pixel_run(run) and is_atari(str(run.env_id)) and encoder_of(run) in SMALL_ENCODERS:
        # The small encoders are timed on Procgen, whose steps cost far less than the emulator's.
        return {step_key(run): steps, "blind atari": steps}
    if run.script.domain != "pendulum":
        return {step_key(run): steps}
    # The first agent of a stack bears the cost of each call.
    alone = steps / min(agent_count(run), run.args.stack_size)
    return {"pendulum alone": alone, "pendulum stacked": steps - alone}


def measuring_work(job: Measurement) -> dict[str, float]:
    options = job.options
    if not job.after:
        # Two policies are scored, after about 16 actions are tried on a quarter as many episodes.
        steps = 6 * options["episodes"] * len(options["tasks"]) * EPISODE_STEPS
        return {"blind atari" if is_atari(options["env_id"]) else "blind procgen": steps}
    if not (run := pixel_run(job)):
        slow = job.kind in ("pendulum_separability", "pendulum_robustness", "pendulum_clustering")
        return {"pendulum analysis": agent_count(job.after[0]) if slow else 0}
    episodes = options.get("episodes", 1) * len(options.get("levels", ()))
    if job.kind == "pixel_clustering":
        episodes = 2 * options["episodes"]
    if job.function is logs.played_scores:
        episodes = evaluate.EPISODES * task_count(run)
    frames = options.get("states", 0) + episodes * EPISODE_STEPS
    if "stride" in options:  # A saliency map takes at most one pass for each of its points.
        points = ((84 if is_atari(str(run.env_id)) else 64) // options["stride"]) ** 2
        frames += options.get("maps", options.get("states", 0)) * points
    return {f"{network_key(run)} forward": frames * len(job.after)}


def experience_bytes(run: Run) -> float:
    """Of its replay, or of PPO's rollout with the activations of a minibatch."""
    args, steps = run.args, total_steps(run)
    if run.script.domain == "gymnasium":
        return 0
    if run.script.domain == "pendulum":
        return 120 * steps if run.after else 252 * min(steps, agent_count(run) * args.buffer_size)
    frame = 84 * 84 if is_atari(str(run.env_id)) else 3 * 64 * 64
    if not run.script.has_replay:
        return args.num_envs * args.num_steps * (frame + 2**20 / args.num_minibatches)
    targets = 11_300 if run.role == "student" and args.store_targets else 0
    return min(steps, args.buffer_size) * (frame + targets) + NETWORK_BYTES * task_count(run)


def reads_log(job: Job) -> bool:
    """Such a measurement is made by the command itself, with no process of its own."""
    return isinstance(job, Measurement) and job.function in LOG_READERS


class Cost(NamedTuple):
    seconds: float
    device: str  # What its rate was timed on.
    memory: float  # Bytes.
    disk: float  # Bytes that stay.
    checkpoint: float = 0  # Bytes of disk, until its run ends.


def estimate(job: Job, speeds: Speeds) -> Cost:
    if reads_log(job):
        return Cost(0, "CPU", 0, 1e4)
    if isinstance(job, Run):
        job = run = with_experts(job)
        work, memory = training_work(run), experience_bytes(run)
        states = 3_000 * run.args.saved_states if run.script.saves_states else 0
        disk = (NETWORK_BYTES if run.env_id else 0) + states + 2 * total_steps(run)
        # The weights, Adam's two moments and any replay. A rollout is not saved.
        checkpoint = 3 * NETWORK_BYTES + (memory if run.script.has_replay else 0)
    else:
        work, memory, disk = measuring_work(job), 4e5 * job.options.get("states", 0), 1e5
        checkpoint = 0
    seconds = sum(speeds.seconds[key] * amount for key, amount in (work | {"start": 1}).items())
    memory += PROCESS_BYTES if job.env_id else PROCESS_BYTES / 2
    return Cost(seconds, speeds.devices[next(iter(work))], memory, disk, checkpoint)


def duration(seconds: float) -> str:
    if seconds < 5_400:
        return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
    return f"{seconds / 3_600:,.1f} h" if seconds < 360_000 else f"{seconds / 3_600:,.0f} h"


def time_by_device(costs: list[Cost]) -> str:
    """Such as '3 min on a CPU and 2.0 h on a GPU'."""
    totals = {d: sum(cost.seconds for cost in costs if cost.device == d) for d in ("CPU", "GPU")}
    parts = [f"{duration(total)} on a {device}" for device, total in totals.items() if total]
    return " and ".join(parts) or "0 s"


def summary(jobs: list[Job], speeds: Speeds) -> str:
    if not jobs:
        return "Nothing is left to run."
    costs = [estimate(job, speeds) for job in jobs]
    runs = [job for job in jobs if isinstance(job, Run)]
    return (
        f"To do: {len(runs):,} runs ({sum(map(total_steps, runs)):,} agent steps) and "
        f"{len(jobs) - len(runs):,} measurements. "
        f"One at a time they take about {time_by_device(costs)}. "
        f"A job needs up to {max(cost.memory for cost in costs) / 1e9:.1f} GB of memory, and "
        f"{max(cost.checkpoint for cost in costs) / 1e9:.2f} GB of disk for its checkpoint; "
        f"the results take {sum(cost.disk for cost in costs) / 1e9:.2f} GB."
    )
