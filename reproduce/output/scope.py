"""A result's scale, games, seeds and steps in words, and how they fall short of the paper's."""

from collections import defaultdict

from reproduce.model.jobs import Run, in_order
from reproduce.model.request import game_name, spans
from reproduce.model.target import Need


def suite_of(env_id: str | None) -> str:
    if not env_id:
        return "pendulum"
    return next((mode.lower() for mode in ("Easy", "Hard") if mode in env_id), "Atari")


def role_of(run: Run) -> str:
    if run.after or getattr(run.args, "joint", False):
        return f"{'student' if run.after else 'joint agent'}, on each task"
    return "agent" if "cssc" in run.algorithm else "expert"


def seed_counts(needs: list[Need]) -> dict[str, int]:
    """By suite."""
    seeds = defaultdict[str, set[int]](set)
    for need in needs:
        seeds[suite_of(need.measurement.env_id)].update(need.seeds)
    return {suite: len(own) for suite, own in seeds.items()}


def precisions(runs: list[Run]) -> str:
    lower = defaultdict(set)
    for run in runs:
        if run.args.full_bfloat16:
            lower[str(run.env_id)].add(run.args.seed)
    if not lower or all(run.args.full_bfloat16 for run in runs):
        return "bfloat16" if lower else "float32"
    named = "; ".join(f"{game} seeds {spans(own)}" for game, own in lower.items())
    return f"bfloat16 for {named}, and otherwise float32"


def scope(scale: str, needs: list[Need], full_seeds: dict[str, int], small: bool) -> str:
    """`full_seeds` is each suite's number of seeds in the whole experiment."""
    runs = [job for job in in_order(need.measurement for need in needs) if isinstance(job, Run)]
    games, steps = defaultdict(set), defaultdict(set)
    for run in runs:
        games[suite_of(run.env_id)].add(game_name(run.env_id or ""))
        steps[role_of(run)].add(run.args.total_timesteps)
    suites = []
    for suite, count in seed_counts(needs).items():
        names = ", ".join(sorted(games[suite]))
        seeds = f"{count} seed{'s' * (count > 1)}"
        if count < full_seeds.get(suite, 0):
            seeds = f"{count} of {full_seeds[suite]} seeds"
        suites.append(f"{names} ({suite}), {seeds}" if names else f"{suite}, {seeds}")
    parts = [f"Scale: {scale}", "Games: " + "; ".join(suites)]
    if small:
        levels = set[int]()
        for options in (task["options"] for run in runs for task in run.tasks):
            levels.update(options["start_level"] + n for n in range(options["num_levels"]))
        parts.append(f"Levels: {spans(levels)}")
    elif levels := {run.args.level for run in runs if getattr(run.args, "level", None)}:
        parts.append(f"Procgen levels a game: {len(levels)}")
    if small or any(run.env_id and run.args.full_bfloat16 for run in runs):
        parts.append(f"Precision: {precisions([run for run in runs if run.env_id])}")
    amounts = [
        f"{' or '.join(f'{n:,}' for n in sorted(counts))} per {role}"
        for role, counts in steps.items()
    ]
    return ". ".join([*parts, "Agent steps: " + "; ".join(amounts)]) + "."


def extent(needs: list[Need]) -> dict[str, int]:
    """How much there is of each thing that a scale can reduce."""
    runs = [job for job in in_order(need.measurement for need in needs) if isinstance(job, Run)]
    options = [need.measurement.options for need in needs]
    amounts = {
        "games": len({run.env_id for run in runs}),
        "student sizes": len({need.labels.get("size", 1) for need in needs} - {1}),
        "levels a game": len({getattr(run.args, "level", None) for run in runs} - {None}),
        "test levels": max((len(own.get("levels", ())) for own in options), default=0),
        "states": max((own.get("states", 0) for own in options), default=0),
        "saliency maps": max((own.get("maps", 0) for own in options), default=0),
    }
    seeds = seed_counts(needs)
    return amounts | {f"{suite} seeds".replace("pendulum ", ""): n for suite, n in seeds.items()}


def reductions(needs: list[Need], whole: list[Need]) -> list[str]:
    """Such as '4 of 50 levels a game', for all that `needs` have less of than `whole`."""
    own, full = extent(needs), extent(whole)
    return [f"{n:,} of {full[what]:,} {what}" for what, n in own.items() if n < full.get(what, 0)]
