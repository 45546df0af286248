"""Users' text, escaped so that it stays text in a spreadsheet and in Markdown."""

import re
from typing import Any

import pandas as pd

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# An underscore inside a word, and a bracket that starts no link, mean nothing in Markdown.
MARKUP = re.compile(r"[\\`*|]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]")
ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", "$": "&#36;", "~": "&#126;", "\n": " "})


def for_csv(cell: Any) -> Any:
    """An apostrophe goes before text that a spreadsheet would take for a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and not NUMBER.fullmatch(cell) else cell


def csv_text(frame: pd.DataFrame, missing: str = "") -> str:
    return str(frame.map(for_csv).rename(columns=for_csv).to_csv(index=False, na_rep=missing))


def for_markdown(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", text).translate(ENTITIES)


def markdown_table(cells: pd.DataFrame) -> str:
    escaped = cells.map(for_markdown).rename(columns=for_markdown)
    return str(escaped.to_markdown(index=False, tablefmt="github", disable_numparse=True))
