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


def seed_counts(needs: list[Need]) -> dict[str | None, int]:
    """By EnvPool id, where None is the pendulum."""
    seeds = defaultdict[str | None, set[int]](set)
    for need in needs:
        for env_id in {run.env_id for run in runs_of([need])} or {need.measurement.env_id}:
            seeds[env_id].update(need.seeds)
    return {env_id: len(own) for env_id, own in seeds.items()}


def games_and_seeds(needs: list[Need], whole: list[Need]) -> str:
    """Such as 'Bigfish, Fruitbot (easy), 5 seeds; Pong (Atari), 1 of 3 seeds'."""
    groups, full = defaultdict[tuple[str, str], list[str]](list), seed_counts(whole)
    for env_id, count in seed_counts(needs).items():
        most = full.get(env_id, 0)
        seeds = f"{count} of {most} seeds" if count < most else counted(count, "seed")
        groups[suite_of(env_id), seeds].append(game_name(env_id or ""))
    return "; ".join(
        f"{', '.join(sorted(names))} ({suite}), {seeds}" if any(names) else f"{suite}, {seeds}"
        for (suite, seeds), names in groups.items()
    )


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
    steps = defaultdict(set)
    for run in (runs := runs_of(needs)):
        each = ", on each task" if run.role in ("student", "joint agent") else ""
        steps[run.role + each].add(run.args.total_timesteps)
    facts = {"Scale": scale, "Games": games_and_seeds(needs, whole)}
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
    for env_id, count in seed_counts(needs).items():
        name = f"{suite_of(env_id)} seeds" if env_id else "seeds"
        amounts[name] = max(count, amounts.get(name, 0))
    return amounts


def reductions(needs: list[Need], whole: list[Need]) -> list[str]:
    """Such as '4 of 50 levels a game', for all that `needs` have less of than `whole`."""
    own, full = extent(needs), extent(whole)
    return [
        f"{n:,} of {full[what]:,} {what}" for what, n in own.items() if 0 < n < full.get(what, 0)
    ]
