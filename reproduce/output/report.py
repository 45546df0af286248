"""`make report`: one self-contained page from the measurements that exist."""

import base64
import io
import re
from pathlib import Path
from typing import Any

import jinja2
from markdown import markdown

from analysis.files import write_atomically
from reproduce.measures.store import RECORDED
from reproduce.model.jobs import unfinished
from reproduce.model.request import SCALES, Request
from reproduce.model.target import PAPERS, Target
from reproduce.output.outcome import Outcome
from reproduce.output.record import recorded_request
from reproduce.output.tables import as_cells
from reproduce.papers.audit import audit
from reproduce.papers.catalogue import TARGETS
from reproduce.runner.cost import Speeds, summary
from reproduce.runner.wanted import wanted_by

HERE = Path(__file__).parent


def users_outcome(target: Target, request: Request, results: Path) -> Outcome:
    """The user's results as requested; if there are none, at the largest scale that is complete."""
    outcome = Outcome(target, request, results)
    for other in [] if outcome.found else [Request(scale) for scale in reversed(SCALES)]:
        marks = [need.measurement.mark(results) for need in wanted_by(target, other, results).needs]
        if marks and all(mark.exists() for mark in marks):
            return Outcome(target, other, results)
    return outcome


def image(outcome: Outcome) -> str | None:
    if not (figure := outcome.figure()):
        return None
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return base64.b64encode(content.getvalue()).decode()


def section(target: Target, request: Request, results: Path, speeds: Speeds) -> dict[str, Any]:
    own, kept = users_outcome(target, request, results), recorded_request(target)
    recorded = kept and Outcome(target, kept, RECORDED)
    full = wanted_by(target, Request("paper")).measurements
    claims = [*target.claims, *(target.study.claims if target.study else ())]
    return {
        "target": target,
        "claims": claims,
        "own": own,
        "recorded": recorded,
        "cost": summary(
            unfinished(wanted_by(target, own.request, results).measurements, results), speeds
        ),
        "full_cost": full and summary(unfinished(full, results), speeds),
    }


def write_report(request: Request, results: Path, speeds: Speeds) -> Path:
    sections = [section(target, request, results, speeds) for target in TARGETS]
    text = (HERE.parent / "papers" / "departures.md").read_text(encoding="utf-8").partition("\n")[2]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html").render(
        sections=sections,
        papers=PAPERS,
        image=image,
        cells=as_cells,
        audit=audit(),
        departures=markdown(re.sub("^#", "##", text, flags=re.MULTILINE), extensions=["tables"]),
        speeds=speeds,
    )
    path = results / request.folder() / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, lambda file: file.write_text(page, encoding="utf-8"))
    return path
