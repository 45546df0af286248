"""Tables of text that pdfLaTeX compiles, and that fit the page of a plain article."""

import re
import textwrap
import unicodedata

import pandas as pd
from tabulate import LATEX_ESCAPE_RULES

PAGE_WIDTH, PAGE_HEIGHT = 74, 40  # In digits and lines of \small type.
NARROWEST_COLUMN = 10

GREEK = {
    "αβγδεζηθ": ["alpha", "beta", "gamma", "delta", "varepsilon", "zeta", "eta", "theta"],
    "ικλμνξπρ": ["iota", "kappa", "lambda", "mu", "nu", "xi", "pi", "rho"],
    "στυφχψω": ["sigma", "tau", "upsilon", "phi", "chi", "psi", "omega"],
    "ΓΔΘΛΞΠΣΦΨΩ": ["Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"],
}
SIGNS = {
    "±×·≤≥≠≈": ["pm", "times", "cdot", "leq", "geq", "neq", "approx"],
    "∞→←∂∇√µϵ": ["infty", "rightarrow", "leftarrow", "partial", "nabla", "surd", "mu", "epsilon"],
}
# After a row's \\, LaTeX would take [ or * for an argument of it.
ESCAPES = LATEX_ESCAPE_RULES | {"|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
ESCAPES |= {"−": "$-$", "†": r"$^\dagger$"}
for characters, commands in (GREEK | SIGNS).items():
    ESCAPES |= {c: f"$\\{command}$" for c, command in zip(characters, commands, strict=True)}
ALSO_IN_FONT = set("ßæÆœŒøØłŁ–—‘’“”…§°²³")
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308", "`'^~=u.\"", strict=True))
ACCENTS |= dict(zip("\u030a\u030b\u030c\u0327", "rHvc", strict=True))


def escape(character: str) -> str:
    """A character that LaTeX's standard fonts lack is shown as its code point."""
    if character in ESCAPES:
        return str(ESCAPES[character])
    if " " <= character <= "~" or character in ALSO_IN_FONT:
        return character
    letter, *accents = list(unicodedata.normalize("NFKD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in ACCENTS:
        return f"\\{ACCENTS[accents[0]]}{{{letter}}}"
    return " " if character.isspace() else f"{{[}}U+{ord(character):04X}]"


def for_latex(text: str) -> str:
    text = re.sub(r"(?<![^\s\[(])-(?=\d)", "−", text)
    return re.sub("-(?=-)", "-{}", "".join(map(escape, text)))  # Two hyphens would make a dash.


def wrap(text: str, width: int) -> list[str]:
    """An interval that does not fit beside its estimate goes below it. No number is broken."""
    parts = re.split(r" (?=\[)", text) if len(text) > width else [text]
    has_words = bool(re.search(r"[^\W\de]", text))
    wrapper = textwrap.TextWrapper(width, break_long_words=has_words, break_on_hyphens=has_words)
    return [line for part in parts for line in wrapper.wrap(part)] or [""]


def printed_width(line: str) -> float:
    """Roughly, in digits. A code point takes eight."""
    narrow = len(re.findall(r"[ .,\[\]()fijlrt]", line))
    wide = len(re.findall(r"[^a-ln-vx-z0-9 .,\[\]()_]", line))
    return len(line) - 0.35 * narrow + 0.7 * wide + 7 * for_latex(line).count("{[}U+")


def column_width(rows: list[list[str]]) -> int:
    """The most characters that a line of a cell may have for the table to fit the page."""
    columns = [set(column) for column in zip(*rows, strict=True)]
    for width in range(50, NARROWEST_COLUMN, -1):
        lines = [[line for cell in column for line in wrap(cell, width)] for column in columns]
        if sum(max(map(printed_width, own)) + 1.75 for own in lines) <= PAGE_WIDTH:
            return width
    return NARROWEST_COLUMN


def stacked(lines: list[str]) -> str:
    text = r" \\ ".join(map(for_latex, lines))
    return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{text}\end{{tabular}}" if lines[1:] else text


def latex_table(cells: pd.DataFrame, caption: str, label: str | None = None) -> str:
    """A float; or if that would be taller than a page, a longtable."""
    rows = [list(cells.columns), *cells.to_numpy().tolist()]
    width = column_width(rows)
    wrapped = [[wrap(cell, width) for cell in row] for row in rows]
    height = sum(max(map(len, row)) for row in wrapped) + len(caption) / PAGE_WIDTH
    is_long = height > PAGE_HEIGHT
    header, *body = ([stacked(cell) for cell in row] for row in wrapped)
    styler = pd.DataFrame(body, columns=header).style.hide(axis="index")
    table = styler.to_latex(
        column_format="l" * len(header),
        caption=for_latex(caption),
        label=label,
        hrules=True,
        environment="longtable" if is_long else "table",
        position_float=None if is_long else "centering",
    )
    size = r"\small\setlength{\tabcolsep}{4pt}"
    if width == NARROWEST_COLUMN:  # Wrapping alone may not have been enough.
        size = r"\scriptsize\setlength{\tabcolsep}{3pt}"
    if is_long:
        return f"% Needs \\usepackage{{booktabs,longtable}}.\n{{{size}\n{table}}}\n"
    table = table.replace(r"\centering", rf"\centering{size}\setlength{{\belowcaptionskip}}{{6pt}}")
    return f"% Needs \\usepackage{{booktabs}}.\n{table}"
