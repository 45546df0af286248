"""The results: an index, and a page for each study. `reproduce record pages` writes them."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from analysis.output.text import csv_text
from reproduce.model.request import Request
from reproduce.model.table import Table
from reproduce.model.target import PAPERS, Target
from reproduce.output.outcome import Outcome
from reproduce.output.render import TEMPLATE_FOLDER, render
from reproduce.output.tables import values_behind
from reproduce.papers.audit import audit
from reproduce.papers.catalogue import TARGETS
from reproduce.runner.wanted import NOWHERE

Outcomes = Mapping[str, Outcome]  # By key, such as distill/table1.
INDEX, FOLDER = Path("docs/results.md"), Path("docs/results")
STUDIES = (  # Each is written in templates/studies/.
    "intervention",
    "pendulum",
    "pendulum-controls",
    "pixel-students",
    "pixel-figures",
    "cssc-rainbow",
    "cssc-ppo",
    "cssc-shuffled",
    "baselines",
    "audit",
    "settings",
    "checks",
)
OURS = {"controls": "Our controls", "intervention": "Our intervention"}  # By a name's first word.
GENERATED = (
    "<!-- `reproduce record pages` writes this page from reproduce/recorded/ and\n"
    "reproduce/output/templates/{}. Edit that file, and not this one. -->\n\n"
)


def anchor(target: Target) -> str:
    return target.key.replace("/", "-")


@cache
def placed() -> dict[str, str]:
    """By a target's key, the study whose page shows it."""
    texts = {name: (TEMPLATE_FOLDER / f"studies/{name}.md").read_text("utf-8") for name in STUDIES}
    return {key: name for name in STUDIES for key in re.findall(r'result\("(.+?)"\)', texts[name])}


def needs_runs(target: Target) -> bool:
    return any(target.needs(Request("paper", only_seeds=(1,))))


class Section(NamedTuple):
    target: Target
    outcomes: dict[str, Outcome]  # By source: recorded, or the user's.

    @property
    def anchor(self) -> str:
        return anchor(self.target)

    @property
    def link(self) -> str:
        """From the index. The last page takes the targets that no page names."""
        return f"{FOLDER.name}/{placed().get(self.target.key, STUDIES[-1])}.md#{self.anchor}"

    @property
    def title(self) -> str:
        if self.target.name.startswith(("table", "figure")):
            return f"{self.target.label}: {self.target.title}"
        return self.target.title[0].upper() + self.target.title[1:]

    @property
    def needs_runs(self) -> bool:
        return needs_runs(self.target)

    def tally(self, source: str) -> str:
        if not (outcome := self.outcomes.get(source)):
            return "not run" if self.needs_runs else "needs no runs"
        words = Counter(verdict.word for verdict in outcome.verdicts)
        counts = ", ".join(f"{count} {word}" for word, count in words.most_common()) or "no claim"
        return f"small agents: {counts}" if outcome.is_small else counts


def tally(outcomes: Outcomes) -> Table:
    words, counts = ["supported", "inconclusive", "contradicted", "not tested"], defaultdict(list)
    for outcome in outcomes.values():
        row = PAPERS[outcome.target.paper], "small" if outcome.is_small else "the paper's size"
        for verdict in outcome.verdicts:
            if not verdict.claim.is_ours:
                counts[row].append(verdict.word)
    rows = [[*row, *map(found.count, words)] for row, found in counts.items()]
    return Table("", ["claims of", "agents", *words], rows)


@dataclass
class Pages:
    """What the docs and the report each put on the same pages."""

    sources: Mapping[str, Outcomes]
    unrun: Outcomes  # Their tables are shown where no source has the target.
    picture: Callable[[Outcome], str]  # A figure's URL.
    seeds: Callable[[Outcome], str]  # That of the values behind the tables, if there are any.
    costs: Callable[[Target], Mapping[str, str]] = lambda target: {}  # By command.

    def section(self, target: Target) -> Section:
        key = target.key
        return Section(target, {name: own[key] for name, own in self.sources.items() if key in own})

    def index(self) -> str:
        chapters = defaultdict[str, list[Section]](list)
        for target in sorted(TARGETS, key=lambda each: each.name.startswith("controls")):
            title = OURS.get(target.name.split("-")[0], PAPERS[target.paper])
            chapters[title].append(self.section(target))
        order = [PAPERS["distill"], PAPERS["cssc"], *OURS.values(), PAPERS["checks"]]
        values = {"sources": self.sources, "tally": tally(self.sources["Recorded"])}
        return render("results.md", chapters={title: chapters[title] for title in order}, **values)

    def study(self, name: str) -> str:
        targets = {target.key: target for target in TARGETS}

        def result(key: str) -> str:
            return render("section.md", section=self.section(targets[key]), pages=self)

        others = [key for key in targets if key not in placed()]
        return render(f"studies/{name}.md", result=result, audit=audit, others=others)


def picture_name(outcome: Outcome) -> str:
    return f"{anchor(outcome.target)}.png"


def seeds_csv(outcome: Outcome) -> str:
    """The values behind all of its tables, which count from 1. Empty if there are none."""
    tables = {number: values_behind(table) for number, table in enumerate(outcome.tables, 1)}
    if not (tables := {number: values for number, values in tables.items() if len(values)}):
        return ""
    values = pd.concat(tables, names=["table"]).reset_index("table")
    return csv_text(values.assign(value=values["value"].map("{:.6g}".format)))


def results_texts(recorded: Outcomes) -> dict[Path, str]:
    """The pages and their tables of seeds, by path."""
    texts = {}

    def seeds(outcome: Outcome) -> str:
        name = f"seeds/{anchor(outcome.target)}.csv"
        if text := seeds_csv(outcome):
            texts[FOLDER / name] = text
        return name if text else ""

    unrun = {t.key: Outcome(t, Request("paper"), NOWHERE) for t in TARGETS if not needs_runs(t)}
    pages = Pages({"Recorded": recorded}, unrun, picture_name, seeds)
    texts[INDEX] = GENERATED.format("results.md") + pages.index()
    for name in STUDIES:
        texts[FOLDER / f"{name}.md"] = GENERATED.format(f"studies/{name}.md") + pages.study(name)
    return texts


def small_png(figure: Figure | None) -> bytes:
    """With a palette, which takes a third of the space."""
    assert figure
    figure.savefig(full := io.BytesIO(), format="png", dpi=110)
    image = Image.open(full).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    image.save(small := io.BytesIO(), format="png", optimize=True)
    return small.getvalue()


def results_pictures(recorded: Outcomes) -> dict[Path, bytes]:
    drawn = (outcome for outcome in recorded.values() if outcome.has_figure)
    return {FOLDER / picture_name(outcome): small_png(outcome.figure()) for outcome in drawn}
