"""What a job will take, from measured speeds and the sizes of its arrays."""

from pathlib import Path
from typing import Any, NamedTuple

from analysis.files import read_json
from analysis.play import is_atari
from reproduce.measures.store import RECORDED
from reproduce.model.jobs import Job, Measurement, Run
from reproduce.runner.tuning import Tuning


class Speeds(NamedTuple):
    """Seconds per unit of work, as `make bench` writes them."""

    seconds: dict[str, float]
    source: str


def load_speeds(results: Path, cuda: bool, tuning: Tuning | None = None) -> Speeds:
    """The doctor's; for the rest, the user's benchmark for this device, or else a CPU's."""
    own = results / f"speed-{'cuda' if cuda else 'cpu'}.json"
    recorded = read_json(RECORDED / "speed-cpu.json")
    content = read_json(own) if own.exists() else recorded
    whose = "your benchmark" if own.exists() else "the recorded benchmark"
    seconds, source = recorded["seconds"] | content["seconds"], f"{whose} on {content['hardware']}"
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


def is_pendulum_study(run: Run) -> bool:
    """Otherwise a run without a game is a sweep's, whose task and experts are not known here."""
    return not run.env_id and bool(run.after or hasattr(run.args, "joint"))


def agent_count(run: Run) -> int:
    if not is_pendulum_study(run):
        return 1
    if run.after:
        return sum({expert.args.seed: expert.args.repetitions for expert in run.after}.values())
    return int(run.args.repetitions * (1 if run.args.joint else len(run.args.levels)))


def tasks_each(run: Run) -> int:
    if run.env_id:
        return len(run.after) or 1
    if not is_pendulum_study(run):
        return len(getattr(run.args, "experts", ())) or 1
    return len(run.args.levels) if run.after or run.args.joint else 1


def total_steps(run: Run) -> int:
    """Agent steps, over all the run's tasks and agents."""
    return int(run.args.total_timesteps * tasks_each(run) * agent_count(run))


def speed_key(algorithm: str, env_id: str, encoder: str) -> str:
    suite = "atari" if is_atari(env_id) else "procgen"
    return f"{algorithm} {'small' if encoder == 'small' else suite}"


def key_of(run: Run) -> str:
    return speed_key(run.algorithm, str(run.env_id), (run.after or [run])[0].args.encoder)


def step_key(run: Run) -> str:
    key = key_of(run)
    if key.endswith("small") and "ppo" not in key and run.args.num_envs >= 16:
        key = f"{run.algorithm} mini"  # The small studies update less often.
    return f"{key} bfloat16" if run.args.full_bfloat16 else key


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
    args, steps, tasks = run.args, total_steps(run), tasks_each(run)
    warm_up = getattr(args, "learning_starts", 0) * tasks
    episodes = args.final_episodes * tasks
    if hasattr(args, "eval_frequency"):
        tests = steps // args.eval_frequency if args.eval_frequency else 0
        episodes += args.final_episodes + tests * args.eval_episodes
    time = seconds["start"] + (steps - warm_up) * step_seconds(run, seconds)
    time += (warm_up + episodes * EPISODE_STEPS) * seconds[f"{key_of(run)} forward"]
    frame = 84 * 84 if is_atari(str(run.env_id)) else 3 * 64 * 64
    if run.algorithm == "ppo_cssc":
        rollout = args.num_envs * args.num_steps
        activations = rollout / args.num_minibatches * 2**20
        return Cost(time, IDLE + rollout * frame + activations, 3e6 + steps, 8e6)
    replay = frame * min(steps, args.buffer_size)
    targets = 11_300 * min(steps, args.buffer_size) * getattr(args, "store_targets", False)
    states = min(steps, getattr(args, "saved_states", 0)) * frame / 4
    return Cost(time, IDLE + replay + targets + 2e7 * tasks, 2e7 + states + steps, replay + 8e7)


def blind_cost(options: dict[str, Any], seconds: dict[str, float]) -> Cost:
    # Two policies are scored, after about 16 actions are tried on a quarter as many episodes.
    steps = 6 * options["episodes"] * len(options["tasks"]) * EPISODE_STEPS
    game = "atari" if is_atari(options["env_id"]) else "procgen"
    return Cost(seconds["start"] + steps * seconds[f"blind {game}"], disk=1e3)


def measurement_cost(job: Measurement, seconds: dict[str, float]) -> Cost:
    if not job.after:
        return blind_cost(job.options, seconds)
    run, options = job.after[0], job.options
    if not run.env_id:
        slow = job.kind in ("pendulum_separability", "pendulum_robustness")
        work = agent_count(run) * seconds["pendulum analysis"] * slow
        return Cost(seconds["start"] + work, IDLE / 2, 1e5)
    states = options.get("states", 0)
    episodes = options.get("episodes", 1) * (len(options.get("levels", ())) or "among" in options)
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
    if job.env_id or is_pendulum_study(job):
        return (pixel_cost if job.env_id else pendulum_cost)(job, speeds.seconds)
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
