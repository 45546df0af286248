"""Cells and numbers, as people type them and spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from analysis.files import InputError, read_file
from analysis.output.text import NUMBER

MOST_BYTES = 5_000_000
MARKS = {"point": (".", ","), "comma": (",", ".")}  # Of decimals, and of thousands.
NOT_FINITE = {"nan", "inf", "-inf", "failed", "diverged"}

Rows = dict[int, list[str]]  # The cells of each line that has any.


def split_rows(path: Path) -> Iterator[tuple[str, Rows]]:
    """The file as each separator would divide it."""
    if read_file(path, Path.stat).st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_BYTES:,} bytes")
    text = read_file(path, lambda file: file.read_text("utf-8-sig", errors="replace"))
    text = unicodedata.normalize("NFC", text)
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = {}
        try:
            for row in reader:
                rows[reader.line_num] = [" ".join(cell.split()) for cell in row]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from error
        yield separator, {line: cells for line, cells in rows.items() if any(cells)}


def cells_below(rows: Rows, header_line: int) -> pd.DataFrame:
    """By line and position. Files that were joined repeat the header, which is left out."""
    header = rows[header_line]
    width = max(position for position, heading in enumerate(header) if heading) + 1
    body = {}
    for line, cells in rows.items():
        if line > header_line and cells != header:
            if any(cells[width:]):
                raise InputError(f"line {line}: more cells than the header: quote a decimal comma")
            body[line] = (cells + [""] * width)[:width]
    return pd.DataFrame(list(body.values()), list(body), range(width), dtype=object)


def parse_number(text: str, decimal: str) -> float | None:
    """None if `text` is no number with that decimal mark. Of '12.5 ± 0.3', the mean."""
    if text.lower() in NOT_FINITE:
        return math.nan
    mark, thousands = MARKS[decimal]
    number = re.split(r" ?(?:±|\+/?-|\()", text)[0].replace("−", "-")
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{thousands} '’]\d{{3}})+([{mark}]\d+)?", number):
        number = re.sub(f"[{thousands} '’]", "", number)
    if thousands in number or not NUMBER.fullmatch(number := number.replace(mark, ".")):
        return None
    return float(number) if math.isfinite(float(number)) else math.nan


def parse_numbers(texts: pd.Series, separator: str, decimal: str | None) -> dict[str, float]:
    """The value of each of `texts`, which are indexed by line. A file has one decimal mark."""
    lines = {text: line for line, text in texts.sort_index().drop_duplicates().items()}
    if not decimal and separator == "," and not any("," in text for text in lines):
        decimal = "point"
    readings, faults = [], []
    for mark in [decimal] if decimal else list(MARKS):
        values = {}
        for text, line in lines.items():
            if (value := parse_number(text, mark)) is None:
                faults.append(f"line {line}: {text!r} is not a number with a decimal {mark}")
                break
            values[text] = value
        else:
            readings.append(values)
    if not readings:
        raise InputError(", and ".join(faults))
    for text, line in lines.items():
        if abs(readings[0][text] - readings[-1][text]) > 0:
            raise InputError(
                f"line {line}: the mark in {text} may be of thousands or of decimals: "
                "pass `decimal` point or `decimal` comma"
            )
    return readings[0]
