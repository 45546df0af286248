"""The last screen of a short run of Table 2, which answers a reviewer's two questions."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from analysis.intervals import Interval
from reproduce.measures import store
from reproduce.model.request import Request
from reproduce.model.table import Table
from reproduce.output import verdicts
from reproduce.output.outcome import Outcome
from reproduce.output.recorded import recorded_request
from reproduce.output.screen import as_text, beside_the_paper, files_line, underlined, wrapped
from reproduce.papers.checks import agreement
from reproduce.papers.layouts import BLIND, BLIND_NOTE, LAYOUTS


def is_reviewed(outcome: Outcome) -> bool:
    return outcome.target.key in LAYOUTS and outcome.recorded is not None


def what_it_is(recorded: Outcome) -> str:
    lines = [recorded.target.heading, beside_the_paper(recorded)]
    for verdict in recorded.verdicts:
        lines.append(wrapped(f"- {verdict.claim.wording}: {verdicts.word(verdict)}.", "  "))
    return "\n".join(lines)


def predicted_for(request: Request) -> dict[str, Interval]:
    """The recorded seeds predict only runs of their own scale and length."""
    recorded = recorded_request(agreement.AGREEMENT)
    if not recorded or (recorded.scale, recorded.budget) != (request.scale, request.budget):
        return {}
    return agreement.ranges(Outcome(agreement.AGREEMENT, recorded, store.RECORDED).data)


def compared(outcome: Outcome, ranges: Mapping[str, Interval]) -> Iterator[list[str]]:
    for name, by_seed, label in agreement.values(outcome.data):
        spec = ".0f" if name.endswith("pixels") else "z.2f"
        for seed, value in by_seed.items():
            row = [name, str(seed), f"{value:{spec}}{'' if label == 'above' else BLIND}"]
            if own := ranges.get(name):
                inside = "yes" if own.low <= value <= own.high else "NO"
                yield [*row, f"{own.mean:{spec}}", f"{own.low:{spec}} to {own.high:{spec}}", inside]
            else:
                yield [*row, "-", "-", "-"]


def answer(rows: Sequence[Sequence[str]], incomplete: bool) -> str:
    inside = [row[-1] for row in rows if row[-1] != "-"]
    if "NO" in inside:
        return f"No. Outside their ranges: {inside.count('NO')} of {len(inside)} values."
    if incomplete:
        return "Cannot tell: some of its measurements are missing or damaged."
    if not inside:
        return "Cannot tell: ranges are recorded only for the default SCALE, GAMES and BUDGET."
    agreed = f"Yes. All {len(inside)} values are inside their ranges."
    if any(row[2].endswith(BLIND) for row in rows):
        return f"{agreed}\nBut those marked {BLIND} do not show that their agent learns: add SEEDS."
    return agreed


def did_it_agree(outcomes: Sequence[Outcome]) -> str:
    ranges = predicted_for(request := outcomes[0].request)
    rows = [row for outcome in outcomes for row in compared(outcome, ranges)]
    caption = (
        f"Your run ({request}) is too short to test a claim. A range is what {agreement.SEEDS} "
        "other seeds of the default run predict for a new one. About 1 sound seed in "
        f"{1 / agreement.FALSE_ALARMS:.0f} has a value outside. Rainbow's ranges are wide, since "
        "so short a run often fails to beat blind play."
    )
    columns = ["", "seed", "yours", "our mean", "range", "inside"]
    flagged = any(row[2].endswith(BLIND) for row in rows)
    table = Table(caption, columns, rows, footnote=BLIND_NOTE if flagged else "")
    return f"{as_text(table)}\n{answer(rows, any(outcome.flaw for outcome in outcomes))}"


def review(written: Mapping[Outcome, Sequence[Path]]) -> str:
    studies = "\n\n".join(what_it_is(each.recorded) for each in written if each.recorded)
    notes = [f"Warning. {warning}" for outcome in written for warning in outcome.warnings()]
    notes += map(files_line, written.values())
    return "\n\n".join(
        [
            f"{underlined('1. What is Table 2?')}\n{studies}",
            f"{underlined('2. Did my run agree with yours?')}\n{did_it_agree(list(written))}",
            "\n".join(wrapped(note, "  ") for note in notes),
        ]
    )
