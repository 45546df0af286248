"""`make report`: one self-contained page from the measurements that exist."""

import base64
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from markdown import markdown

from analysis.files import read_file, write_atomically
from reproduce.model.jobs import unfinished
from reproduce.model.request import SCALES, Request
from reproduce.model.target import Target
from reproduce.output.outcome import Outcome, recorded_outcomes
from reproduce.output.pages import FOLDER, STUDIES, Pages, picture_name, seeds_csv, small_png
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


def embedded(content: bytes, kind: str = "image/png") -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def picture(outcome: Outcome) -> str:
    """A recorded one is the docs'. An installed package has no docs, and draws it again."""
    file = ROOT / FOLDER / picture_name(outcome)
    is_drawn = outcome.request.recorded and file.exists()
    return embedded(file.read_bytes() if is_drawn else small_png(outcome.figure()))


def seeds(outcome: Outcome) -> str:
    text = seeds_csv(outcome)
    return embedded(text.encode(), "text/csv") if text else ""


def as_html(text: str) -> str:
    html = markdown(text, extensions=["tables", "fenced_code", "md_in_html"])
    verdict = "<td>(supported|contradicted|inconclusive|not tested)(?!,)"
    html = re.sub(verdict, r'<td><b class="verdict \1">\1</b>', html)
    return re.sub(r"(\[[-+]?[\d,.]+,) ", r"\1&nbsp;", html)  # No line breaks inside an interval.


def as_one_page(pages: Mapping[str, str]) -> str:
    """Links between these pages then stay within it, and links to other files become text."""
    html = "".join(
        f'<article id="{name}">{as_html(text)}</article>' for name, text in pages.items()
    )
    anchors = set(re.findall(r' id="(.+?)"', html))

    def relinked(link: re.Match[str]) -> str:
        address, title, text = link.groups()
        if address.startswith("data:"):
            return f'<a href="{address}" download="seeds.csv">{text}</a>'
        file, _, anchor = address.partition("#")
        anchor = anchor or Path(file).stem
        return f'<a href="#{anchor}"{title}>{text}</a>' if anchor in anchors else text

    return re.sub(r'<a href="(?!https:)([^"]+)"([^>]*)>(.*?)</a>', relinked, html, flags=re.DOTALL)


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

    pages = Pages(sources, requested, picture, seeds, costs)
    texts = {"results": pages.index()} | {name: pages.study(name) for name in STUDIES}
    texts["departures"] = (ROOT / "reproduce/papers/departures.md").read_text(encoding="utf-8")
    if sweeps := sweeps_in(results):
        texts["sweeps"] = render("sweeps.md", sweeps=sweeps)
    html = render("report.html", body=as_one_page(texts), speeds=speeds, has_sweeps=bool(sweeps))
    path = results / request.folder() / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, lambda file: file.write_text(html, encoding="utf-8"))
    return path
