"""The one path from a tidy table to the files that a paper needs."""

import hashlib
import io
import re
import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from analysis.files import InputError, write_atomically
from analysis.output.latex import latex_table
from analysis.output.text import csv_text, for_markdown, markdown_table
from analysis.scoring.estimates import suites
from analysis.scoring.figures import draw_aggregate, draw_curves, draw_profiles
from analysis.scoring.tables import Table, as_numbers, as_text, make_tables
from analysis.scoring.tidy import BLIND, BLIND_COLUMNS, NO_SCORES, final_scores

Files = Mapping[Path, bytes | None]  # None where these scores give no such file.


def as_markdown(tables: Sequence[Table], notes: str = "") -> str:
    paragraph = partial(textwrap.fill, width=100, break_on_hyphens=False, break_long_words=False)
    parts = []
    for table in tables:
        parts += [paragraph(for_markdown(table.caption)), markdown_table(as_text(table))]
    parts.append(paragraph(for_markdown(notes)))
    return "\n\n".join(filter(None, parts)) + "\n"


def as_latex(tables: Sequence[Table], notes: str, name: str) -> str:
    """The first caption has the notes."""
    parts, label = [], re.sub("[^A-Za-z0-9]+", "-", name).strip("-")
    for table in tables:
        caption = f"{table.caption} {notes}" if table is tables[0] else table.caption
        parts.append(latex_table(as_text(table), caption.strip(), f"tab:{label}-{table.name}"))
    return "\n".join(parts)


def as_image(figure: Figure | None, kind: str) -> bytes | None:
    """A PDF is left undated, so that the same scores give the same file."""
    if figure is None:
        return None
    metadata = {"CreationDate": None} if kind == "pdf" else None
    figure.savefig(image := io.BytesIO(), format=kind, dpi=150, metadata=metadata)
    return image.getvalue()


def keep_earlier(files: Files, name: str) -> str | None:
    """If writing `files` would change any, rename all that exist from `name` to NAME-DIGEST."""
    earlier = {path: path.read_bytes() for path in files if path.is_file()}
    if all(content == files[path] for path, content in earlier.items()):
        return None
    kept = f"{name}-{hashlib.sha256(b''.join(earlier.values())).hexdigest()[:10]}"
    for path in earlier:
        path.replace(path.with_name(kept + path.name.removeprefix(name)))
    return kept


def write_files(files: Files) -> list[Path]:
    for path, content in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error}") from error
        if content is None:  # An earlier one would pass for a figure of these scores.
            path.unlink(missing_ok=True)
        else:
            write_atomically(path, partial(Path.write_bytes, data=content))
    return [path for path, content in files.items() if content is not None]


class WriteUp:
    def __init__(
        self, table: pd.DataFrame, notes: str = "", published: pd.DataFrame = NO_SCORES
    ) -> None:
        self.table = table.replace({"method": {BLIND: f"{BLIND} (yours)"}})
        self.scores, self.notes = final_scores(self.table), notes
        self.tables = make_tables(self.scores, published)

    @property
    def markdown(self) -> str:
        return as_markdown(self.tables, self.notes)

    def scores_csv(self) -> str:
        """The final scores, as `analysis.scores` reads them."""
        unused = ["step"] if self.scores["blind"].count() else ["step", *BLIND_COLUMNS]
        return csv_text(self.scores.drop(columns=unused), missing="NaN")

    def files(self, stem: Path) -> dict[Path, bytes | None]:
        texts = {
            ".md": self.markdown,
            ".tex": as_latex(self.tables, self.notes, stem.name),
            ".tables.csv": csv_text(as_numbers(self.tables)),
            ".csv": self.scores_csv(),
        }
        by_suite = list(suites(self.scores))
        figures = {
            "": draw_curves(self.table),
            ".aggregate": draw_aggregate(self.table, by_suite),
            ".profiles": draw_profiles(self.table, by_suite),
        }
        contents: dict[str, bytes | None] = {end: text.encode() for end, text in texts.items()}
        for name, figure in figures.items():
            contents |= {f"{name}.{kind}": as_image(figure, kind) for kind in ("png", "pdf")}
        return {Path(f"{stem}{ending}"): content for ending, content in contents.items()}

    def write(self, stem: Path) -> list[Path]:
        return write_files(self.files(stem))
