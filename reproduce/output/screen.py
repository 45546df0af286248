"""The last screen of a command: each table, what was found, how far to trust it, and its files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from reproduce.model.frames import present
from reproduce.model.table import Table
from reproduce.output.outcome import Outcome
from reproduce.output.scope import bullet, counted, extent, wrapped
from reproduce.output.tables import as_cells
from reproduce.papers.layouts import BLIND, LAYOUTS, Cells, Layout


def as_text(table: Table) -> str:
    body = tabulate(as_cells(table), table.columns, disable_numparse=True)
    return "\n".join(filter(None, [wrapped(table.title), body, wrapped(table.footnote)]))


def stacked(blocks: Mapping[str, Cells]) -> Iterator[str]:
    """Lines of several tables with the same columns, each under its own name."""
    rows = [row for cells in blocks.values() for row in cells.items()]
    columns = dict.fromkeys(column for _, row in rows for column in row)
    widths = {c: max(len(c), *(len(row.get(c, "")) for _, row in rows)) for c in columns}
    first = max(len(name) for name, _ in rows)

    def line(name: str, row: Mapping[str, str]) -> str:
        cells = (row.get(column, "-").rjust(width) for column, width in widths.items())
        return "  ".join(["", name.ljust(first), *cells])

    yield line("", {column: column for column in columns})
    for title, cells in blocks.items():
        yield title
        yield from (line(name, row) for name, row in cells.items())
    if any(BLIND in cell for _, row in rows for cell in row.values()):
        yield f"{BLIND} Not a result: no better than blind play (random or constant actions)."


def in_short(outcome: Outcome) -> str:
    if not (games := present("game", outcome.data)):
        return "not run"
    parts = [counted(len(games), "game") if games[3:] else ", ".join(games)]
    if levels := extent(outcome.needs)["levels a game"]:
        may_differ = games[1:] or present("suite", outcome.data)[1:]
        parts.append(("up to " if may_differ else "") + counted(levels, "training level"))
    return "; ".join([*parts, outcome.seeds_in_words])


def beside_the_paper(layout: Layout, outcome: Outcome) -> str:
    blocks = {"The paper": layout.paper}
    for name, own in (("Recorded", outcome.recorded), ("This run", outcome)):
        if own:
            blocks[f"{name} ({in_short(own)})"] = layout.ours(own.data)
    return "\n".join([wrapped(layout.caption), "", *stacked(blocks)])


def evidence(outcome: Outcome) -> str:
    """What a result rests on, and its verdicts."""
    text = outcome.seeds_in_words
    if reason := outcome.target.too_short(outcome.request):
        return f"{text} and tests no claim ({reason})"
    if outcome.is_small:
        text += " of small agents, which cannot contradict the paper"
    words = Counter(verdict.word for verdict in outcome.verdicts)
    counts = ", ".join(f"{count} {word}" for word, count in words.items())
    return f"{text}{outcome.shortfall()}" + (f" (verdicts: {counts})" if words else "")


def screen(outcome: Outcome, files: Sequence[Path]) -> str:
    parts = [f"{outcome.target.heading}\n{'=' * len(outcome.target.heading)}"]
    best = outcome.recorded or outcome  # A short run is too little to find anything.
    if layout := LAYOUTS.get(outcome.target.key):
        parts[0] += f"\n{beside_the_paper(layout, outcome)}"
    else:
        parts += map(as_text, outcome.tables)
        if outcome.recorded:
            parts += [f"Recorded, not from this run. {as_text(t)}" for t in best.tables[:1]]
        verdicts = (bullet(f"{each.word}: {each.claim.wording}") for each in best.verdicts)
        title = "Recorded verdicts:" if outcome.recorded else "Verdicts:"
        parts += ["\n".join([title, *verdicts])] if best.verdicts else []
    lines = [f"Warning: {warning}" for warning in outcome.warnings()]
    if outcome.recorded and not best.is_sound:
        lines.append("Warning: the recorded result is damaged or stale. `make verify` says why.")
    if best.finding:
        lines.append(f"Finding ({'recorded' if outcome.recorded else 'this run'}): {best.finding}")
    if outcome.found:
        also = f"; the recorded study has {evidence(best)}" if outcome.recorded else ""
        lines.append(f"Trust: this run has {evidence(outcome)}{also}.")
    else:
        lines += [note for note in outcome.notes if note.startswith("Not run")]
    names = ", ".join(file.name for file in files)
    lines.append(f"Files: {files[0].parent} has {names}. The first has every detail.")
    return "\n\n".join([*parts, "\n".join(wrapped(line, "  ") for line in lines)])
