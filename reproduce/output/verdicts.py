"""Verdicts as tables: each claim beside the paper's figures, and every comparison in full."""

import math
from collections.abc import Sequence

from reproduce.model.claims import Comparison, Verdict
from reproduce.model.power import power
from reproduce.model.table import Table
from reproduce.output.scope import counted

ROLES = {"decides": "decides", "refutes": "can refute", "beside": "shown only"}


def number_format(part: Comparison) -> str:
    """Three figures of the largest number in our interval."""
    interval = part.interval()
    sizes = [abs(value) for value in interval[:3] if math.isfinite(value)] if interval else []
    digits = 2 - math.floor(math.log10(max(sizes, default=1) + 0.01))
    return f"+z,.{min(max(digits, 0), 3)}f"


def level(part: Comparison) -> str:
    return f"{100 - 5 / part.family:.3g}%"


def ours(part: Comparison) -> str:
    if not (interval := part.interval()):
        return "all ties" if part.wins and part.higher.count() else "not run"
    widened = f" at {level(part)}" if part.family > 1 and interval.n > 1 else ""
    return part.untested or interval.text(number_format(part)) + widened


def papers(part: Comparison) -> str:
    """The paper's difference, or for a claim of sameness its margin."""
    spec, texts = number_format(part), []
    if part.paper is not None:
        texts.append(f"{part.paper:{spec}}")
        if part.strength != 1 and not part.untested:
            texts.append(f"scaled {part.expected:{spec}}")
    if part.margin is not None:
        texts.append(f"margin {'-' if part.one_sided else '±'}{part.margin:.3g}")
    return ", ".join(texts)


def word(verdict: Verdict) -> str:
    hindsight = " †" if verdict.claim.hindsight and verdict.parts else ""
    qualifier = f" ({verdict.qualifier})" if verdict.qualifier else ""
    return verdict.word + hindsight + qualifier


def decisive(verdict: Verdict) -> list[Comparison]:
    """The comparisons that a verdict rests on."""
    return [
        part
        for part in verdict.parts
        if part.role == "decides" or (part.role == "refutes" and part.verdict() == "contradicted")
    ]


def claims_table(verdicts: Sequence[Verdict]) -> Table:
    """A row for each claim, and under it one for each comparison that it rests on."""
    rows = []
    for number, verdict in enumerate(verdicts, 1):
        claim = verdict.claim
        rows.append([f"{number}. {claim.wording} ({claim.source})", "", "", word(verdict)])
        rows += [[f"· {part.label}", papers(part), ours(part), ""] for part in decisive(verdict)]
    return Table("", ["claim", "paper", "ours", "verdict"], rows)


def details(part: Comparison) -> list[str]:
    """Its units, whether its interval holds the paper's figure, and its power."""
    if not (interval := part.interval()) or part.untested:
        return [""] * 3
    inside, chance = "", ""
    if part.expected is not None and interval.n > 1 and not interval.no_spread:
        inside = "yes" if interval.low <= part.expected <= interval.high else "no"
    if part.role == "decides" and (found := power(part)):
        chance = f"{found.chance:.0%} at {found.difference:{number_format(part)}}"
    return [counted(interval.n, str(part.higher.index.name)), inside, chance]


def comparisons_table(verdicts: Sequence[Verdict]) -> Table:
    rows = [
        [number, part.label, ROLES[part.role], papers(part), ours(part), *details(part)]
        for number, verdict in enumerate(verdicts, 1)
        for part in verdict.parts
    ]
    columns = ["claim", "comparison", "role", "paper", "ours"]
    return Table("", [*columns, "units", "paper inside it", "power"], rows)


def hindsight_table(verdicts: Sequence[Verdict]) -> Table:
    rows = []
    for number, verdict in enumerate(verdicts, 1):
        if verdict.claim.hindsight and verdict.parts:
            earlier = ", ".join(f"{said} {rule}".strip() for rule, said in verdict.earlier)
            rows.append([number, verdict.claim.hindsight, earlier or "no earlier rule"])
    return Table("", ["claim", "† chosen after seeing the data", "by the earlier rule"], rows)
