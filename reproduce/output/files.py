"""The files of one result: Markdown, each table as CSV and LaTeX, and the figure."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from analysis.files import write_atomically
from analysis.output.text import csv_text
from reproduce.model.table import Table
from reproduce.output.tables import as_csv, as_latex, values_behind


def write_result(
    stem: Path, markdown: str, tables: Sequence[Table], notes: str, figure: Figure | None
) -> list[Path]:
    texts = {".md": markdown}
    for number, table in enumerate(tables, 1):
        which = "" if number == 1 else f"-{number}"
        texts[f"{which}.csv"] = as_csv(table, notes)
        if len(values := values_behind(table)):
            texts[f"{which}.seeds.csv"] = csv_text(values)
        texts[".tex"] = texts.get(".tex", "") + as_latex(table, notes)
    writers: dict[str, Any] = {
        ending: partial(Path.write_text, data=text, encoding="utf-8")
        for ending, text in texts.items()
    }
    if figure:
        writers |= {f".{k}": partial(figure.savefig, format=k, dpi=150) for k in ("png", "pdf")}
    stem.parent.mkdir(parents=True, exist_ok=True)
    for ending, writer in writers.items():
        write_atomically(Path(f"{stem}{ending}"), writer)
    return [Path(f"{stem}{ending}") for ending in writers]
