"""`make report`: one self-contained page from the measurements that exist."""

import base64
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from markdown import markdown
from matplotlib.figure import Figure

from analysis.files import read_file, write_atomically
from reproduce.model.jobs import unfinished
from reproduce.model.request import SCALES, Request
from reproduce.model.target import Target
from reproduce.output.effects import draw_effects
from reproduce.output.outcome import Outcome, recorded_outcomes
from reproduce.output.pages import EFFECTS, PICTURES, page, picture_name, small_png
from reproduce.output.render import render
from reproduce.papers.catalogue import TARGETS
from reproduce.runner.cost import Speeds, summary
from reproduce.runner.wanted import wanted_by

ROOT = Path(__file__).parents[2]


def begun_games(target: Target, request: Request, results: Path) -> Request:
    """`request`, without the games of which nothing is measured, if only some are."""
    jobs = [need.measurement for need in wanted_by(target, request, results).needs]
    begun = {str(job.env_id) for job in jobs if job.done_file(results).exists()}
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
        files = [
            need.measurement.done_file(results) for need in wanted_by(target, other, results).needs
        ]
        if files and all(file.exists() for file in files):
            return Outcome(target, other, results)
    return outcome


def embedded(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def recorded_picture(name: str, draw: Callable[[], Figure | None]) -> str:
    """The results page's. An installed package has no docs, and draws it again."""
    file = ROOT / PICTURES / name
    return embedded(file.read_bytes() if file.exists() else small_png(draw()))


def picture(outcome: Outcome) -> str:
    if outcome.request.recorded:
        return recorded_picture(picture_name(outcome), outcome.figure)
    return embedded(small_png(outcome.figure()))


def as_html(text: str) -> str:
    html = markdown(text, extensions=["tables", "md_in_html"])
    verdict = "<td>(supported|contradicted|inconclusive|not tested)(?!,)"
    html = re.sub(verdict, r'<td><b class="verdict \1">\1</b>', html)
    return re.sub(r"(\[[-+]?[\d,.]+,) ", r"\1&nbsp;", html)  # No line breaks inside an interval.


def sweeps_in(results: Path) -> dict[str, tuple[str, list[str]]]:
    """By name, each sweep's tables as Markdown, and its pictures. Not those that were replaced."""
    found = {}
    for listing in sorted(results.glob("sweeps/*.runs.csv")):
        name = listing.name.removesuffix(".runs.csv")
        tables = listing.with_name(f"{name}.md")
        if tables.exists() and not re.search(r"-[0-9a-f]{10}$", name):
            pictures = [listing.with_name(name + end) for end in (".png", ".aggregate.png")]
            text = read_file(tables, lambda file: file.read_text("utf-8"))
            found[name] = text, [embedded(file.read_bytes()) for file in pictures if file.exists()]
    return found


def write_report(request: Request, results: Path, speeds: Speeds) -> Path:
    requested = {target.key: users_outcome(target, request, results) for target in TARGETS}
    recorded = recorded_outcomes()
    sources = {"Recorded": recorded}
    if own := {key: each for key, each in requested.items() if each.found or each.faults}:
        sources["Yours"] = own

    def costs(target: Target) -> dict[str, str]:
        """By command: as requested, and at the paper's scale."""
        return {
            target.command(each): summary(unfinished(jobs, results), speeds)
            for each in (request, Request("paper"))
            if (jobs := wanted_by(target, each, results).measurements)
        }

    effects = recorded_picture(EFFECTS, lambda: draw_effects(recorded.values()))
    more = {"requested": requested, "costs": costs, "sweeps": sweeps_in(results)}
    text = page("report.md", sources, effects, picture, **more)
    departures = (ROOT / "reproduce/papers/departures.md").read_text(encoding="utf-8")
    text += "\n" + re.sub("^#", "##", departures, flags=re.MULTILINE)
    html = render("report.html", body=as_html(text), speeds=speeds)
    path = results / request.folder() / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, lambda file: file.write_text(html, encoding="utf-8"))
    return path
