"""Fills the written templates, which hold every sentence of a page, with tables and pictures."""

import re
from pathlib import Path
from typing import Any

import jinja2

from analysis.output.text import for_markdown
from reproduce.output import verdicts
from reproduce.output.tables import as_markdown

TEMPLATE_FOLDER = Path(__file__).with_name("templates")
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATE_FOLDER),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "text": for_markdown,
    "table": as_markdown,
    "claims": verdicts.claims_table,
    "comparisons": verdicts.comparisons_table,
    "hindsight": verdicts.hindsight_table,
}


def render(template: str, **values: Any) -> str:
    text = TEMPLATES.get_template(template).render(values)
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"
