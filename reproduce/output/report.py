"""`make report`: one self-contained page from the measurements that exist."""

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jinja2
from markdown import markdown

from analysis.files import write_atomically
from analysis.output.text import for_markdown
from reproduce.model.jobs import unfinished
from reproduce.model.request import SCALES, Request
from reproduce.model.target import Target
from reproduce.output.document import CONTEXT, QUESTION, Drawing, document, folded, title_of
from reproduce.output.outcome import Outcome, recorded_outcomes
from reproduce.output.pages import small_png
from reproduce.output.scope import anchor
from reproduce.output.tables import as_markdown
from reproduce.papers.catalogue import TARGETS
from reproduce.runner.cost import Speeds, summary
from reproduce.runner.wanted import wanted_by

HERE = Path(__file__).parent


def begun_games(target: Target, request: Request, results: Path) -> Request:
    """`request`, without the games of which nothing is measured, if only some are."""
    jobs = [need.measurement for need in wanted_by(target, request, results).needs]
    begun = {str(job.env_id) for job in jobs if job.mark(results).exists()}
    if begun == {str(job.env_id) for job in jobs}:
        return request
    return replace(request, only_games=tuple(sorted(begun)))


def users_outcome(target: Target, request: Request, results: Path) -> Outcome:
    """The user's results as requested; if none, at the largest scale whose games are complete."""
    outcome = Outcome(target, request, results)
    if outcome.found or outcome.faults:
        return outcome
    for scale in reversed(SCALES):
        other = begun_games(target, Request(scale), results)
        marks = [need.measurement.mark(results) for need in wanted_by(target, other, results).needs]
        if marks and all(mark.exists() for mark in marks):
            return Outcome(target, other, results)
    return outcome


def embedded(name: str, draw: Drawing) -> str:
    return f"data:image/png;base64,{base64.b64encode(small_png(draw)).decode()}"


def without_runs(outcome: Outcome, results: Path, speeds: Speeds) -> str:
    """Folded away: what the paper claims and prints, and what it would cost to run."""
    target = outcome.target
    claims = [f"- {for_markdown(f'{c.wording} ({c.source})')}" for c in target.claims]
    blocks = ["\n".join(claims), *map(as_markdown, outcome.tables)]
    for request in dict.fromkeys([outcome.request, Request("paper")]):
        if jobs := wanted_by(target, request, results).measurements:
            cost = summary(unfinished(jobs, results), speeds)
            blocks.append(f"`{target.command(request)}` {cost}")
    return folded(f'<a id="{anchor(target)}"></a>{title_of(target)}', *blocks)


def as_html(text: str) -> str:
    html = markdown(text, extensions=["tables", "md_in_html"])
    verdicts = "supported|contradicted|inconclusive|not tested"
    return re.sub(f"<strong>({verdicts})</strong>", r'<b class="verdict \1">\1</b>', html)


def write_report(request: Request, results: Path, speeds: Speeds) -> Path:
    outcomes = {target.key: users_outcome(target, request, results) for target in TARGETS}
    own = {key: outcome for key, outcome in outcomes.items() if outcome.found or outcome.faults}

    def not_run(targets: Sequence[Target]) -> str:
        folds = (without_runs(outcomes[target.key], results, speeds) for target in targets)
        return "\n\n".join(["### Not run, or needing no runs", *folds])

    text = (HERE.parent / "papers" / "departures.md").read_text(encoding="utf-8")
    departures = re.sub("^#", "##", text, flags=re.MULTILINE)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE), autoescape=True)
    page = environment.get_template("report.html").render(
        context=CONTEXT,
        question=QUESTION,
        results=as_html(document(recorded_outcomes(), embedded, own, not_run)),
        departures=as_html(departures),
        speeds=speeds,
    )
    path = results / request.folder() / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, lambda file: file.write_text(page, encoding="utf-8"))
    return path
