"""What each claim could show if a request were run. It looks at no result of ours."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator

from reproduce.model.claims import FEWEST_UNITS, Claim, Expected
from reproduce.model.power import TTest
from reproduce.model.request import Request
from reproduce.model.target import Need, Target, runs_of
from reproduce.output.scope import counted, reductions, suite_of
from reproduce.runner.wanted import wanted_by


def seeds_by_game(needs: list[Need]) -> dict[str | None, set[int]]:
    """The pendulum is None."""
    seeds = defaultdict[str | None, set[int]](set)
    for need in needs:
        for run in runs_of([need]):
            seeds[run.env_id].update(need.seeds)
    return seeds


def pooled_power(games: list[Expected], seeds: int, arms: int = 1) -> float:
    """Of a t test on the mean over games, taking the paper's deviations as those of seeds."""
    deviation = math.hypot(*(game.deviation for game in games)) / math.sqrt(arms)
    test = TTest([deviation] * arms, [seeds] * arms)
    return test.chance(sum(game.difference for game in games))


def suite_powers(
    expected: dict[str, Expected], seeds: dict[str | None, set[int]], arms: int
) -> Iterator[float]:
    """Each suite's games are pooled apart, and a claim needs them all."""
    for suite in {suite_of(game) for game in expected}:
        games = [game for game in expected if suite_of(game) == suite]
        count = min(len(seeds[game]) for game in games)
        yield pooled_power([expected[game] for game in games], count, arms)


def could_show(claim: Claim, seeds: dict[str | None, set[int]], small: bool) -> str:
    """The paper's effects and deviations say nothing of `small` agents."""
    games = [game for game in seeds if game in claim.expected or not claim.expected]
    if not games:
        return "no verdict: none of its games is run"
    if (count := min(len(seeds[game]) for game in games)) < FEWEST_UNITS:
        text = f"inconclusive with {counted(count, 'seed')}"
        if len(games) >= FEWEST_UNITS:
            text += f", unless it is compared across its {len(games)} games"
        return text
    arms = 1 if claim.paired else 2
    expected = {game: each for game, each in claim.expected.items() if game in games}
    if expected and all(each.deviation for each in expected.values()) and not small:
        chance = min(0.99, *suite_powers(expected, seeds, arms))
        return f"about a {chance:.0%} chance of support from {count} seeds, if the paper is right"
    size = TTest([1] * arms, [count] * arms).smallest_detected()
    return f"{count} seeds would find a lead of {size:.1f} standard deviations 4 times in 5"


def forecast(target: Target, request: Request) -> str:
    if not target.claims or not (needs := wanted_by(target, request).needs):
        return ""
    head = target.heading if target.heading.endswith("?") else f"{target.heading}."
    lines, small = [], target.is_small(request)
    if reason := target.too_short(request):
        head += f" No claim is tested: {reason}."
    else:
        if small:
            head += " Its small agents cannot contradict the paper."
        elif reduced := reductions(needs, list(target.needs(Request("paper")))):
            head += f" Its verdicts rest on {'; '.join(reduced)}."
        seeds = seeds_by_game(needs)
        lines = [
            f"- {claim.wording}: {could_show(claim, seeds, small)}." for claim in target.claims
        ]
    return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in [head, *lines])


def describe_forecasts(targets: list[Target], request: Request) -> str:
    texts = [text for target in targets if (text := forecast(target, request))]
    return "\n\n".join(["What each claim could show:", *texts]) if texts else ""
