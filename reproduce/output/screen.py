"""The last screen of a command: its tables, its verdicts, what they rest on, and its files."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tabulate import tabulate

from reproduce.model.claims import Verdict
from reproduce.model.frames import present
from reproduce.model.table import Table
from reproduce.output import verdicts
from reproduce.output.outcome import Outcome, labelled
from reproduce.output.scope import counted, extent, seed_counts
from reproduce.output.tables import as_cells
from reproduce.papers.layouts import LAYOUTS

Cells = Mapping[str, Mapping[str, str]]  # By row, and then by column.


def wrapped(text: str, hanging: str = "") -> str:
    """Paths stay whole."""
    return textwrap.fill(
        text, 100, subsequent_indent=hanging, break_on_hyphens=False, break_long_words=False
    )


def underlined(heading: str) -> str:
    return f"{heading}\n{'=' * len(heading)}"


def files_line(files: Sequence[Path]) -> str:
    return f"Files in {files[0].parent}: {', '.join(file.name for file in files)}"


def as_text(table: Table) -> str:
    body = tabulate(as_cells(table), table.columns, disable_numparse=True)
    return "\n".join(filter(None, [wrapped(table.title), body, wrapped(table.footnote)]))


def stacked(blocks: Mapping[str, Cells]) -> Iterator[str]:
    """Lines of several tables with the same columns, each under its own name."""
    rows = [row for cells in blocks.values() for row in cells.items()]
    columns = dict.fromkeys(column for _, row in rows for column in row)
    widths = {c: max(len(c), *(len(row.get(c, "")) for _, row in rows)) for c in columns}
    first = max((len(name) for name, _ in rows), default=0)

    def line(name: str, row: Mapping[str, str]) -> str:
        cells = (row.get(column, "-").rjust(width) for column, width in widths.items())
        return "  ".join(["", name.ljust(first), *cells])

    if columns:
        yield line("", {column: column for column in columns})
    for title, cells in blocks.items():
        yield wrapped(title, "    ")
        yield from (line(name, row) for name, row in cells.items())


def in_short(outcome: Outcome) -> str:
    if not (games := present("game", outcome.data)):
        return "not run"
    parts = [counted(len(games), "game") if games[3:] else ", ".join(games)]
    if levels := extent(outcome.needs)["levels a game"]:
        may_differ = games[1:] or present("suite", outcome.data)[1:]
        parts.append(("up to " if may_differ else "") + counted(levels, "training level"))
    seeds = seed_counts(outcome.needs).values()  # Games may differ.
    fewest = f"{min(seeds)} to " if min(seeds) < max(seeds) else ""
    return "; ".join([*parts, fewest + counted(max(seeds), "seed")])


def beside_the_paper(outcome: Outcome) -> str:
    table = LAYOUTS[outcome.target.key](outcome.data)
    whose = "recorded" if outcome.request.recorded else "this run"
    agents = ", with small agents" if outcome.is_small else ""
    ours = f"Ours: {whose} at SCALE={outcome.request.scale}{agents} ({in_short(outcome)})."
    return as_text(replace(table, title=f"{table.title} {ours} Brackets are 95% intervals."))


def verdict_lines(judged: Sequence[Verdict]) -> Iterator[str]:
    """Each claim, over its tested comparisons; if it has none, over those that say why."""
    blocks = {}
    for verdict in judged:
        made = [part for part in verdict.parts if part.role == "decides" and part.interval()]
        shown = [part for part in made if not part.untested] or made
        blocks[f"{verdict.claim.wording}: {verdicts.word(verdict)}"] = {
            part.label: {"paper": verdicts.papers(part) or "-", "ours": verdicts.ours(part)}
            for part in shown
        }
    return stacked(blocks)


def screen(outcome: Outcome, files: Sequence[Path]) -> str:
    parts = [underlined(outcome.target.heading)]
    recorded = outcome.recorded
    if outcome.target.key in LAYOUTS:
        parts[0] += f"\n{beside_the_paper(outcome)}"
    else:
        parts += map(as_text, outcome.tables)
        if recorded:
            parts.append(f"Recorded, not from this run. {as_text(recorded.tables[0])}")
    if judged := (recorded or outcome).verdicts:  # A short run tests nothing.
        title = "Recorded verdicts, not from this run:" if recorded else "Verdicts:"
        parts.append("\n".join([title, *verdict_lines(judged)]))
    lines = [f"Warning. {warning}" for warning in outcome.warnings()]
    if outcome.found:
        lines.append(" ".join(["This run.", *labelled(outcome.scope() | outcome.limits())]))
    elif not outcome.faults:
        lines += outcome.notes
    lines.append(files_line(files))
    return "\n\n".join([*parts, "\n".join(wrapped(line, "  ") for line in lines)])
