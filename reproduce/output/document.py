"""All results as one Markdown document: the results page, and with the user's own, the report."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from matplotlib.figure import Figure

from analysis.output.text import for_markdown
from reproduce.model.claims import Comparison, Verdict
from reproduce.model.power import power
from reproduce.model.target import PAPERS, Target
from reproduce.output import summary
from reproduce.output.effects import draw_effects
from reproduce.output.outcome import Outcome
from reproduce.output.scope import anchor, wrapped
from reproduce.output.tables import as_markdown
from reproduce.output.terms import Glossary
from reproduce.papers.audit import audit
from reproduce.papers.catalogue import TARGETS

Outcomes = Mapping[str, Outcome]  # By key, such as distill/table1.
Drawing = Callable[[], Figure | None]
Picture = Callable[[str, Drawing], str]  # From a name and a drawing, its URL.

QUESTION = "Do agents generalise when their features cluster by action?"
PREMISE = """\
The **distillation paper** is Guillet et al., [*Neural Distillation as
a State Representation Bottleneck in Reinforcement
Learning*](https://proceedings.mlr.press/v199/guillet22a.html) (2022). The **CSSC paper** is
[*Cross-State Self-Constraint for Feature Generalization in Deep Reinforcement
Learning*](https://openreview.net/forum?id=JiNvAGORcMW), an ICLR 2021 submission."""
CONTEXT = (
    "Two reinforcement-learning papers credit generalisation to clustering by action: states that "
    "get the same action have similar hidden features. The first gets it by distillation, and the "
    "second by a loss, the cross-state self-constraint (CSSC). We reran some of their experiments, "
    "and the command “make verify” checks our numbers."
)
CONTROLS, AUDIT = "Our controls", "Audit of the papers' own numbers"
CHAPTERS = [PAPERS["distill"], PAPERS["cssc"], CONTROLS, PAPERS["checks"]]
MOST_COMPARISONS = 6  # Beside a claim. All are listed in a fold below.
INSIDE_AN_INTERVAL = re.compile(r"(\[[-+]?[\d,.]+,) (?=[-+]?\d)")  # No line may break there.


def chapter_of(target: Target) -> str:
    return CONTROLS if target.name.startswith("controls") else PAPERS[target.paper]


def title_of(target: Target) -> str:
    if target.name.startswith(("table", "figure")):
        return f"{target.label}: {target.title}"
    return target.title[0].upper() + target.title[1:]


def folded(title: str, *blocks: str) -> str:
    return "\n\n".join([f'<details markdown="1"><summary>{title}</summary>', *blocks, "</details>"])


def text_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])


# One result


def in_brief(part: Comparison) -> str:
    """To three figures, and beside the paper's."""
    if not (interval := part.interval()) or part.excuse or not math.isfinite(interval.mean):
        return str(part)
    size = max(abs(value) for value in interval[:3] if math.isfinite(value))
    digits = max(0, 2 - math.floor(math.log10(size + 0.01)))
    spec = f"+z,.{min(digits, 3)}f"
    text = f"{part.label}: {interval.text(spec)}"
    if part.family > 1:
        text += ", widened"
    if part.margin is not None:
        text += f", margin {'-' if part.one_sided else '±'}{part.margin:g}"
    if part.paper is not None:
        text += f"; the paper has {part.paper:{spec}}"
    if part.strength != 1 and part.expected is not None:
        text += f", or {part.expected:{spec}} in proportion"
    return text


def claim_item(verdict: Verdict) -> str:
    """An item of a list, since a phone has no room for a table of sentences."""
    deciding = [part for part in verdict.parts if part.role == "decides"]
    # Those that keep a claim from being supported are never the ones left out.
    places = sorted(range(len(deciding)), key=lambda i: deciding[i].verdict() == "supported")
    ours = [in_brief(deciding[i]) for i in sorted(places[:MOST_COMPARISONS])] or verdict.reasons
    if deciding[MOST_COMPARISONS:]:
        ours.append(f"and {len(deciding) - MOST_COMPARISONS} more")
    source = f" ({verdict.claim.source})".removeprefix(" (our question)")
    word = f"**{verdict.word}**{' †' if verdict.hindsight else ''}{verdict.qualifier}"
    first = f"- {for_markdown(verdict.claim.wording + source)}: {word}"
    return "\n".join([first, *(f"    - {for_markdown(line)}" for line in ours)])


def claims(verdicts: Sequence[Verdict]) -> Iterator[str]:
    for whose, is_ours in (("The paper's claims", False), ("Our own hypotheses", True)):
        if items := [claim_item(each) for each in verdicts if each.claim.is_ours == is_ours]:
            yield f"{whose}, with our verdict and what we measured:"
            yield "\n".join(items)


def reasons(verdicts: Sequence[Verdict]) -> str:
    lines = []
    for each in verdicts:
        lines.append(f"- {for_markdown(each.claim.wording)}")
        details = filter(None, [*each.reasons, power(each.parts), each.hindsight])
        lines += [f"    - {for_markdown(detail)}" for detail in details]
    return "\n".join(lines)


def result(outcome: Outcome, name: str, picture: Picture) -> list[str]:
    blocks = [wrapped(for_markdown(outcome.finding)), *claims(outcome.verdicts)]
    if outcome.target.figure and not outcome.data.empty:
        blocks.append(f"![{outcome.target.title}]({picture(name, outcome.figure)})")
    blocks += [as_markdown(table) for table in outcome.tables if table is not outcome.blind_table]
    if outcome.blind_table:
        blocks.append(folded("Did the agents beat blind play?", as_markdown(outcome.blind_table)))
    if outcome.verdicts:
        blocks.append(folded("Every comparison, and its power", reasons(outcome.verdicts)))
    command = outcome.target.command(outcome.request)
    return [*blocks, f"<small>{for_markdown(' '.join(outcome.notes))}</small>", f"`{command}`"]


# The whole


def opening(recorded: Outcomes, picture: Picture) -> list[str]:
    if not all(outcome.is_sound for outcome in recorded.values()):
        return ["Some recorded results are damaged or stale. `make verify` says which.", PREMISE]
    effects = picture("effects", lambda: draw_effects(recorded.values()))
    return [
        summary.answer(recorded),
        f"![Our effects as multiples of the papers', with 95% intervals]({effects})",
        PREMISE,
        summary.findings(recorded, results_page=""),
        "`make verify` checks these numbers, and each section has the command that reruns it.",
    ]


def standing(outcome: Outcome | None) -> str:
    if not outcome:
        return ""
    words = Counter(verdict.word for verdict in outcome.verdicts)
    counts = ", ".join(f"{count} {word}" for word, count in words.most_common()) or "no claim"
    return f"small agents: {counts}" if outcome.is_small else counts


def contents(targets: Sequence[Target], sources: Mapping[str, Outcomes]) -> Iterator[str]:
    for chapter in CHAPTERS:
        rows = [
            [f"[{title_of(t)}](#{anchor(t)})", *(standing(s.get(t.key)) for s in sources.values())]
            for t in targets
            if chapter_of(t) == chapter
        ]
        if rows:
            yield text_table([chapter, *sources], rows)


def document(
    recorded: Outcomes, picture: Picture, own: Outcomes, not_run: Callable[[Sequence[Target]], str]
) -> str:
    """All but the title. `not_run` says what is to be said of a chapter's other targets."""
    sources = {name: each for name, each in (("Recorded", recorded), ("Yours", own)) if each}
    shown = [target for target in TARGETS if target.key in {*recorded, *own}]
    glossary, page = Glossary(), opening(recorded, picture)

    def add(heading: str, blocks: Sequence[str]) -> None:
        terms = glossary.new_in("\n".join([heading, *blocks]))
        listed = "\n".join(wrapped(f"- {term}", "  ") for term in terms)
        page.extend([heading, textwrap.indent(listed, "> "), *blocks])

    add("## Contents", [*contents(shown, sources), f"Then comes the [{AUDIT.lower()}](#audit)."])
    for chapter in CHAPTERS:
        page.append(f"## {chapter}")
        targets = [target for target in TARGETS if chapter_of(target) == chapter]
        for target in (target for target in targets if target in shown):
            blocks = []
            for name, outcomes in sources.items():
                if outcome := outcomes.get(target.key):
                    blocks.append(f"#### {name}" if own else "")
                    blocks += result(outcome, anchor(target), picture)
            add(f'<a id="{anchor(target)}"></a>\n\n### {title_of(target)}', blocks)
        if others := [target for target in targets if target not in shown]:
            page.append(not_run(others))
    add(f'<a id="audit"></a>\n\n## {AUDIT}', [*map(as_markdown, audit()), "`make audit`"])
    return INSIDE_AN_INTERVAL.sub("\\1\N{NO-BREAK SPACE}", "\n\n".join(filter(None, page))) + "\n"
