"""What the report opens with: each paper's verdicts in a few sentences, and one picture of them."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from analysis import style
from reproduce.model.claims import Comparison, Verdict
from reproduce.model.target import Target
from reproduce.output.outcome import Outcome

HEADINGS = {
    "supported": "These hold",
    "contradicted": "These do not",
    "inconclusive": "These are undecided",
}


class Answer(NamedTuple):
    """Of one paper. `said` has the claims about its own experiments, by verdict."""

    tally: str
    said: dict[str, list[str]]
    small: list[str]  # What the small studies found.


def running_text(sentence: str) -> str:
    return sentence if sentence[:2].isupper() else sentence[0].lower() + sentence[1:]


def papers_verdicts(outcomes: Sequence[Outcome]) -> Iterator[Verdict]:
    for outcome in outcomes:
        for verdict in [] if outcome.study else outcome.verdicts:
            if not verdict.claim.is_ours and verdict.word != "not tested":
                yield verdict


def small_finding(outcome: Outcome) -> str:
    seeds = len({seed for need in outcome.needs for seed in need.seeds})
    interim = ", interim" if outcome.not_the_design() else ""
    return f"{outcome.target.label} ({seeds} seed{'s' * (seeds > 1)}{interim}). {outcome.finding}"


def answer(paper: str, targets: Sequence[Target], outcomes: Sequence[Outcome]) -> Answer:
    own = [outcome for outcome in outcomes if outcome.target.paper == paper]
    claims = [c for t in targets if t.paper == paper for c in t.claims if not c.is_ours]
    verdicts, said = list(papers_verdicts(own)), {}
    for word, heading in HEADINGS.items():
        if chosen := [verdict for verdict in verdicts if verdict.word == word]:
            said[heading] = [
                running_text(v.claim.wording) + v.qualifier + "†" * bool(v.hindsight)
                for v in chosen
            ]
    count = f"None of its {len(claims)} testable claims has been tested at its own scale."
    if verdicts:
        words = [verdict.word for verdict in verdicts]
        tally = ", ".join(f"{words.count(word)} {word}" for word in HEADINGS)
        on_pixels = any(o.verdicts and not o.study and o.needs[0].measurement.env_id for o in own)
        count = (
            f"Of its {len(claims)} testable claims, {len(verdicts)} were tested"
            f"{'' if on_pixels else ', all on the pendulum'}: {tally}. "
            f"The other {len(claims) - len(verdicts)} are untested."
        )
    return Answer(count, said, [small_finding(outcome) for outcome in own if outcome.finding])


def effects(outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Comparison, bool]]:
    """The deciding comparisons for which a paper gives a figure, and whether each is small."""
    for outcome in outcomes:
        for verdict in outcome.verdicts:
            for part in verdict.parts:
                if part.role == "decides" and part.paper and part.verdict() != "not tested":
                    small = bool(outcome.study)
                    name = verdict.claim.wording if small else f"separability, {part.label}"
                    if not small and outcome.needs[0].measurement.env_id:
                        name = f"{outcome.target.label}: {part.label}"
                    yield name, part, small


def draw_effects(outcomes: Sequence[Outcome]) -> Figure | None:
    rows = list(effects(outcomes))
    if not rows:
        return None
    figure = Figure((7, 1.5 + 0.42 * len(rows)), layout="constrained")
    axes = figure.add_subplot(
        xlabel="our effect as a multiple of the paper's, with its 95% interval"
    )
    axes.axvline(0, color="black", lw=0.8, label="no effect")
    axes.axvline(1, color=style.COLOURS[1], ls="--", label="the paper's effect")
    for height, (_, part, small) in enumerate(rows):
        interval = part.interval()
        assert interval and part.paper
        mean, low, high = (value / part.paper for value in interval[:3])
        colour = style.COLOURS[2 if small else 0]
        axes.plot([low, high], [height, height], color=colour)
        label = "ours, small agents" if small else "ours, the paper's agents"
        axes.plot(mean, height, "^" if small else "o", color=colour, label=label)
    axes.set_yticks(range(len(rows)), [textwrap.fill(name, 46) for name, _, _ in rows], fontsize=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.label.set_fontsize(9)
    axes.spines[["top", "right"]].set_visible(False)
    style.legend(figure, [axes])
    return figure
