"""What each claim could show if a request were run. It looks at no result of ours."""

import math
import textwrap
from collections import defaultdict

from scipy import stats

from reproduce.model.claims import Claim, Expected
from reproduce.model.jobs import Run, in_order
from reproduce.model.request import Request
from reproduce.model.target import Need, Target
from reproduce.output.scope import reductions
from reproduce.runner.wanted import wanted_by

FEWEST_SEEDS = 3


def seeds_by_game(needs: list[Need]) -> dict[str | None, set[int]]:
    """The pendulum is None."""
    seeds = defaultdict[str | None, set[int]](set)
    for need in needs:
        for job in in_order([need.measurement]):
            if isinstance(job, Run):
                seeds[job.env_id].update(need.seeds)
    return seeds


def pooled_power(games: list[Expected], seeds: int) -> float:
    """Of a t test on the mean over games, taking the paper's deviations as those of seeds."""
    lead = sum(game.difference for game in games) / math.hypot(*(g.deviation for g in games))
    return float(stats.nct.sf(stats.t.ppf(0.975, seeds - 1), seeds - 1, lead * math.sqrt(seeds)))


def could_show(claim: Claim, seeds: dict[str | None, set[int]]) -> str:
    games = [game for game in seeds if game in claim.expected or not claim.expected]
    if not games:
        return "no verdict: none of its games is run"
    if (count := min(len(seeds[game]) for game in games)) < FEWEST_SEEDS:
        across = f", unless it is compared across its {len(games)} games" * (len(games) >= 3)
        return f"inconclusive with {count} seed{'s' * (count > 1)}{across}"
    expected = [each for game, each in claim.expected.items() if game in games]
    if expected and all(game.deviation for game in expected):
        chance = min(0.99, pooled_power(expected, count))
        return f"about a {chance:.0%} chance of support from {count} seeds, if the paper is right"
    size = (stats.t.ppf(0.975, count - 1) + stats.t.ppf(0.8, count - 1)) / math.sqrt(count)
    return f"{count} seeds would find a lead of {size:.1f} standard deviations 4 times in 5"


def forecast(target: Target, request: Request) -> str:
    study, needs = target.study_for(request), wanted_by(target, request).needs
    if not needs or not (claims := (study or target).claims):
        return ""
    head, lines = f"{target.heading}. ", []
    if reason := target.too_short(request) or target.not_the_design(request):
        head += f"No claim is tested: {reason}."
    else:
        reduced = [] if study else reductions(needs, list(target.needs(Request("paper"))))
        head += "Its small agents cannot contradict the paper." * bool(study)
        head += f"Its verdicts rest on {'; '.join(reduced)}." * bool(reduced)
        seeds = seeds_by_game(needs)
        lines = [f"- {claim.wording}: {could_show(claim, seeds)}." for claim in claims]
    return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in [head, *lines])


def describe_forecasts(targets: list[Target], request: Request) -> str:
    texts = [text for target in targets if (text := forecast(target, request))]
    return "\n\n".join(["What each claim could show:", *texts]) if texts else ""
