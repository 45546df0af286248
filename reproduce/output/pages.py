"""The results page, which `reproduce record pages` writes and `make verify` checks."""

import io
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from PIL import Image

from reproduce.model.target import PAPERS, Target
from reproduce.output.effects import draw_effects
from reproduce.output.outcome import Outcome
from reproduce.output.render import render
from reproduce.papers.audit import audit
from reproduce.papers.catalogue import TARGETS

Outcomes = Mapping[str, Outcome]  # By key, such as distill/table1.
RESULTS_PAGE, PICTURES = Path("docs/results.md"), Path("docs/results")
EFFECTS, CONTROLS = "effects.png", "Our controls"


def anchor(target: Target) -> str:
    return target.key.replace("/", "-")


class Section(NamedTuple):
    target: Target
    outcomes: dict[str, Outcome]  # By source: recorded, or the user's.

    @property
    def anchor(self) -> str:
        return anchor(self.target)

    @property
    def title(self) -> str:
        if self.target.name.startswith(("table", "figure")):
            return f"{self.target.label}: {self.target.title}"
        return self.target.title[0].upper() + self.target.title[1:]

    def tally(self, source: str) -> str:
        if not (outcome := self.outcomes.get(source)):
            return ""
        words = Counter(verdict.word for verdict in outcome.verdicts)
        counts = ", ".join(f"{count} {word}" for word, count in words.most_common()) or "no claim"
        return f"small agents: {counts}" if outcome.is_small else counts


class Chapter(NamedTuple):
    title: str
    sections: list[Section]
    others: list[Section]  # Those with no results.


def chapters(sources: Mapping[str, Outcomes]) -> list[Chapter]:
    titles = [PAPERS["distill"], PAPERS["cssc"], CONTROLS, PAPERS["checks"]]
    found = {title: Chapter(title, [], []) for title in titles}
    for target in TARGETS:
        chapter = found[CONTROLS if target.name.startswith("controls") else PAPERS[target.paper]]
        outcomes = {name: own[target.key] for name, own in sources.items() if target.key in own}
        (chapter.sections if outcomes else chapter.others).append(Section(target, outcomes))
    return list(found.values())


def page(
    template: str,
    sources: Mapping[str, Outcomes],
    effects: str,
    picture: Callable[[Outcome], str],
    **more: Any,
) -> str:
    """`effects` is a URL, and `picture` gives that of an outcome's figure."""
    values = {"chapters": chapters(sources), "sources": sources, "audit": audit()}
    return render(template, effects=effects, picture=picture, **values, **more)


def picture_name(outcome: Outcome) -> str:
    return f"{anchor(outcome.target)}.png"


def results_page(recorded: Outcomes) -> str:
    def url(outcome: Outcome) -> str:
        return f"{PICTURES.name}/{picture_name(outcome)}"

    return page("results.md", {"Recorded": recorded}, f"{PICTURES.name}/{EFFECTS}", url)


def small_png(figure: Figure | None) -> bytes:
    """With a palette, which takes a third of the space."""
    assert figure
    figure.savefig(full := io.BytesIO(), format="png", dpi=110)
    image = Image.open(full).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    image.save(small := io.BytesIO(), format="png", optimize=True)
    return small.getvalue()


def results_pictures(recorded: Outcomes) -> dict[str, bytes]:
    """By file name."""
    pictures = {EFFECTS: small_png(draw_effects(recorded.values()))}
    for outcome in recorded.values():
        if outcome.has_figure:
            pictures[picture_name(outcome)] = small_png(outcome.figure())
    return pictures
