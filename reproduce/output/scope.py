"""A result's scale, games, seeds and steps, and how they fall short of the paper's."""

from collections import defaultdict

from reproduce.model.jobs import Run
from reproduce.model.request import game_name, spans
from reproduce.model.target import Need, runs_of


def counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count} {thing}s"


def suite_of(env_id: str | None) -> str:
    if not env_id:
        return "pendulum"
    return next((mode.lower() for mode in ("Easy", "Hard") if mode in env_id), "Atari")


def seed_counts(needs: list[Need]) -> dict[str, int]:
    """By suite."""
    seeds = defaultdict[str, set[int]](set)
    for need in needs:
        seeds[suite_of(need.measurement.env_id)].update(need.seeds)
    return {suite: len(own) for suite, own in seeds.items()}


def precisions(runs: list[Run]) -> str:
    lower = [run for run in runs if "full_bfloat16" in run.switches]
    if len(lower) in (0, len(runs)):
        return "bfloat16" if lower else "float32"
    seeds, games = defaultdict(set), defaultdict(list)
    for run in lower:
        seeds[str(run.env_id)].add(run.args.seed)
    for game, own in seeds.items():
        games[f"{'seeds' if len(own) > 1 else 'seed'} {spans(own)}"].append(game)
    named = "; ".join(f"{', '.join(own)} {which}" for which, own in games.items())
    return f"bfloat16 for {named}, and otherwise float32"


def scope(scale: str, needs: list[Need], whole: list[Need]) -> dict[str, str]:
    """`whole` is the experiment of which `needs` may be a part."""
    games, steps, full_seeds = defaultdict(set), defaultdict(set), seed_counts(whole)
    for run in (runs := runs_of(needs)):
        games[suite_of(run.env_id)].add(game_name(run.env_id or ""))
        each = ", on each task" if run.role in ("student", "joint agent") else ""
        steps[run.role + each].add(run.args.total_timesteps)
    suites = []
    for suite, count in seed_counts(needs).items():
        names, seeds = ", ".join(sorted(games[suite])), counted(count, "seed")
        if count < full_seeds.get(suite, 0):
            seeds = f"{count} of {full_seeds[suite]} seeds"
        suites.append(f"{names} ({suite}), {seeds}" if names else f"{suite}, {seeds}")
    facts = {"Scale": scale, "Games": "; ".join(suites)}
    if on_pixels := [run for run in runs if run.env_id]:
        if levels := {level for run in on_pixels for level in run.levels}:
            facts["Levels"] = spans(levels)
        facts["Precision"] = precisions(on_pixels)
    amounts = [
        f"{' or '.join(f'{n:,}' for n in sorted(counts))} per {role}"
        for role, counts in steps.items()
    ]
    return facts | {"Agent steps": "; ".join(amounts)}


def extent(needs: list[Need]) -> dict[str, int]:
    """How much there is of each thing that a scale can reduce."""
    runs, options = runs_of(needs), [need.measurement.options for need in needs]
    amounts = {
        "games": len({run.env_id for run in runs}),
        "student sizes": len({need.labels.get("size", 1) for need in needs} - {1}),
        "levels a game": max((len(run.levels) for run in runs if run.env_id), default=0),
        "test levels": max((len(own.get("levels", ())) for own in options), default=0),
        "states": max((own.get("states", 0) for own in options), default=0),
        "saliency maps": max((own.get("maps", 0) for own in options), default=0),
    }
    seeds = seed_counts(needs)
    return amounts | {f"{suite} seeds".replace("pendulum ", ""): n for suite, n in seeds.items()}


def reductions(needs: list[Need], whole: list[Need]) -> list[str]:
    """Such as '4 of 50 levels a game', for all that `needs` have less of than `whole`."""
    own, full = extent(needs), extent(whole)
    return [
        f"{n:,} of {full[what]:,} {what}" for what, n in own.items() if 0 < n < full.get(what, 0)
    ]
