"""What a job will take, from measured speeds and the sizes of its arrays."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from analysis import evaluate
from analysis.files import read_config, read_file
from analysis.runs.play import is_atari
from reproduce.measures import logs
from reproduce.measures.store import RECORDED
from reproduce.model.jobs import Job, Measurement, Run
from reproduce.model.scripts import SCRIPTS
from reproduce.runner.tuning import Tuning, read_if_sound, require_amounts


class Speeds(NamedTuple):
    """Seconds per unit of work, as `make bench` writes them."""

    seconds: dict[str, float]
    source: str


def read_benchmark(file: Path) -> tuple[dict[str, float], str]:
    content = json.loads(file.read_bytes())
    require_amounts(content["seconds"].values())
    return content["seconds"], content["hardware"]


def load_speeds(results: Path, cuda: bool, tuning: Tuning | None = None) -> Speeds:
    """The doctor's; for the rest, the user's benchmark for this device, or else a CPU's."""
    seconds, hardware = read_file(RECORDED / "speed-cpu.json", read_benchmark)
    source = f"the recorded benchmark on {hardware}"
    own = results / f"speed-{'cuda' if cuda else 'cpu'}.json"
    if found := read_if_sound(own, read_benchmark, "make bench"):
        seconds, source = seconds | found[0], f"your benchmark on {found[1]}"
    if tuning and tuning.seconds:
        source = f"make doctor on {tuning.hardware}, and for what it does not time {source}"
        seconds |= tuning.seconds
    return Speeds(seconds, source)


class Cost(NamedTuple):
    seconds: float
    memory: float = 1.5 * 2**30  # Bytes. This much is Python, PyTorch, EnvPool and a batch.
    disk: float = 0  # Bytes that stay.
    checkpoint: float = 0  # Bytes that are on disk only while it runs.


IDLE = Cost(0).memory
EPISODE_STEPS = 300  # Assumed for evaluation; it differs between games and agents.
LOG_READERS = (logs.curves, logs.scores, logs.pooled_curves, logs.last_episodes)
NETWORK_BYTES = 2e7  # Of each expert that a student holds.
SMALL_ENCODERS = ("pooled", "small")


@cache
def with_experts(run: Run) -> Run:
    """A sweep's student has only its experts' folders. This reads what decides its cost."""
    if run.after or run.role != "student" or run.script.world == "gymnasium":
        return run
    script = SCRIPTS[run.script.teacher]
    flags = [read_config(folder)["args"] for folder in run.args.experts]
    experts = tuple(Run(SimpleNamespace(**script.defaults | own), copy=script) for own in flags)
    args = run.args.for_game(experts[0].env_id) if script.world == "pixels" else run.args
    return replace(run, args=args, after=experts)


def agent_count(run: Run) -> int:
    if run.script.world != "pendulum":
        return 1
    return len(run.seeds) * (len(run.levels) if run.role == "expert" else 1)


def tasks_each(run: Run) -> int:
    if run.script.world == "pendulum":
        return 1 if run.role == "expert" else len(run.levels)
    return len(run.after or run.args.experts) if run.role == "student" else 1


def total_steps(run: Run) -> int:
    """Agent steps, over all the run's tasks and agents."""
    run = with_experts(run)
    return int(run.args.total_timesteps * tasks_each(run) * agent_count(run))


def encoder_of(run: Run) -> str:
    """A student takes its experts'."""
    return str((run.after or [run])[0].args.encoder)


def speed_key(algorithm: str, env_id: str, encoder: str) -> str:
    suite = "atari" if is_atari(env_id) else "procgen"
    return f"{algorithm} {encoder if encoder in SMALL_ENCODERS else suite}"


def key_of(run: Run) -> str:
    return speed_key(run.script.original, str(run.env_id), encoder_of(run))


def step_key(run: Run) -> str:
    key = key_of(run)
    if encoder_of(run) == "small" and run.script.has_replay and run.args.num_envs >= 16:
        key += " batched"  # With many environments, the small agents update less often.
    return f"{key} bfloat16" if "full_bfloat16" in run.switches else key


def step_seconds(run: Run, seconds: dict[str, float]) -> float:
    return seconds.get(step_key(run)) or seconds[step_key(run).removesuffix(" bfloat16")]


def pendulum_cost(run: Run, seconds: dict[str, float]) -> Cost:
    # A step of a stack costs a fixed part and a part for each agent.
    steps, agents = total_steps(run), agent_count(run)
    alone, stacked = seconds["pendulum alone"], seconds["pendulum stacked"]
    time = steps * (stacked + (alone - stacked) / min(agents, run.args.stack_size))
    replay = steps * 120 if run.after else agents * 252 * min(run.args.buffer_size, steps / agents)
    return Cost(seconds["start"] + time, IDLE / 2 + replay, 2 * steps, replay)


def pixel_cost(run: Run, seconds: dict[str, float]) -> Cost:
    args, script, steps, tasks = run.args, run.script, total_steps(run), tasks_each(run)
    warm_up = min(steps, args.learning_starts * tasks) if script.has_replay else 0
    episodes = args.final_episodes * tasks
    if script.tests_itself:
        tests = steps // args.eval_frequency if args.eval_frequency else 0
        episodes += args.final_episodes + tests * args.eval_episodes
    time = seconds["start"] + (steps - warm_up) * step_seconds(run, seconds)
    time += (warm_up + episodes * EPISODE_STEPS) * seconds[f"{key_of(run)} forward"]
    frame = 84 * 84 if is_atari(str(run.env_id)) else 3 * 64 * 64
    if not script.has_replay:
        rollout = args.num_envs * args.num_steps
        activations = rollout / args.num_minibatches * 2**20
        return Cost(time, IDLE + rollout * frame + activations, 3e6 + steps, 8e6)
    kept = min(steps, args.buffer_size)
    memory = IDLE + frame * kept + NETWORK_BYTES * tasks
    if run.role == "student" and args.store_targets:
        memory += 11_300 * kept
    states = min(steps, args.saved_states) * frame / 4 if script.saves_states else 0
    return Cost(time, memory, NETWORK_BYTES + states + steps, frame * kept + 4 * NETWORK_BYTES)


def blind_cost(options: dict[str, Any], seconds: dict[str, float]) -> Cost:
    # Two policies are scored, after about 16 actions are tried on a quarter as many episodes.
    steps = 6 * options["episodes"] * len(options["tasks"]) * EPISODE_STEPS
    game = "atari" if is_atari(options["env_id"]) else "procgen"
    return Cost(seconds["start"] + steps * seconds[f"blind {game}"], disk=1e3)


def reads_log(job: Job) -> bool:
    """Such a measurement is made by the command itself, with no process of its own."""
    return isinstance(job, Measurement) and job.function in LOG_READERS


def measurement_cost(job: Measurement, seconds: dict[str, float]) -> Cost:
    if not job.after:
        return blind_cost(job.options, seconds)
    if reads_log(job):
        return Cost(0, 0, 1e4)
    run, options = with_experts(job.after[0]), job.options
    if not run.env_id:
        slow = job.kind in ("pendulum_separability", "pendulum_robustness")
        work = agent_count(run) * seconds["pendulum analysis"] if slow else 0
        return Cost(seconds["start"] + work, IDLE / 2, 1e5)
    states = options.get("states", 0)
    episodes = options.get("episodes", 1) * (len(options.get("levels", ())) or "among" in options)
    if job.function is logs.played_scores:
        episodes = evaluate.EPISODES * tasks_each(run)
    passes = states + episodes * EPISODE_STEPS
    forward = seconds[f"{key_of(run)} forward"]
    work = passes * forward
    if "stride" in options:
        centres = ((84 if is_atari(run.env_id) else 64) // options["stride"]) ** 2
        each = seconds.get(f"{key_of(run)} saliency", forward)  # Only experts have a faster way.
        work += options.get("maps", states) * centres * each
    if "stride" not in options or "maps" in options:  # A classifier or an embedding.
        work += states * seconds["separability"]
    return Cost(seconds["start"] + work * len(job.after), IDLE + states * 4e5, 1e5)


def estimate(job: Job, speeds: Speeds) -> Cost:
    if isinstance(job, Measurement):
        return measurement_cost(job, speeds.seconds)
    if job.script.world == "pixels":
        return pixel_cost(with_experts(job), speeds.seconds)
    if job.script.world == "pendulum":
        return pendulum_cost(with_experts(job), speeds.seconds)
    # A guess, from our only other small network.
    return Cost(speeds.seconds["start"] + total_steps(job) * speeds.seconds["pendulum alone"])


def duration(seconds: float) -> str:
    if seconds < 5_400:
        return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
    return f"{seconds / 3_600:,.1f} h" if seconds < 360_000 else f"{seconds / 3_600:,.0f} h"


def size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:.1f} GB" if n_bytes >= 1e8 else f"{n_bytes / 1e6:.1f} MB"


def summary(jobs: list[Job], speeds: Speeds) -> str:
    """The cost of `jobs` in one sentence."""
    if not jobs:
        return "Nothing is left to run."
    time, memory, disk, checkpoint = zip(*(estimate(job, speeds) for job in jobs), strict=True)
    runs = [job for job in jobs if isinstance(job, Run)]
    return (
        f"To do: {len(runs):,} runs ({sum(map(total_steps, runs)):,} agent steps) and "
        f"{len(jobs) - len(runs):,} measurements. "
        f"One at a time they take about {duration(sum(time))}. "
        f"A job needs up to {size(max(memory))} of memory and "
        f"{size(max(checkpoint))} for its checkpoint; "
        f"the results take {size(sum(disk))} of disk."
    )
