"""The last screen of a command: what its small studies found, and how far to trust that."""

import textwrap
from collections import Counter

from reproduce.output.outcome import Outcome

CAVEAT = (
    "These are small networks on a few levels. That is evidence about small agents, and it "
    "cannot contradict either paper: the cheapest test of their own settings is SCALE=core."
)


def trust(outcome: Outcome) -> str:
    seeds = len({seed for need in outcome.needs for seed in need.seeds})
    counted = f"{seeds} seed{'s' * (seeds > 1)}"
    if outcome.request.scale != "mini":
        return f"{counted}, on levels that are learnt quickly; it tests no claim"
    if outcome.study and seeds < outcome.study.seeds:
        return f"{seeds} of {outcome.study.seeds} seeds, with 95% intervals; no verdict yet"
    words = Counter(verdict.word for verdict in outcome.verdicts)
    verdicts = ", ".join(f"{count} {word}" for word, count in words.items())
    return f"{counted}, 95% intervals; claims: {verdicts}" if words else counted


def what_was_found(outcomes: list[Outcome]) -> str:
    """Empty unless one of them is a small study that is complete."""
    lines = []
    for outcome in outcomes:
        if not outcome.finding:
            continue
        lines.append(f"\n{outcome.target.heading}")
        for name, own in (("This run", outcome), ("Recorded", outcome.recorded)):
            if own:
                text = f"{name} ({trust(own)}). {own.finding}"
                lines.append(textwrap.fill(text, 100, initial_indent="- ", subsequent_indent="  "))
        if outcome.request.scale != "mini" and not outcome.recorded:
            lines.append("- Recorded: nothing yet. SCALE=mini runs the study that tests it.")
    if any(outcome.finding and outcome.target.paper != "checks" for outcome in outcomes):
        lines += ["", textwrap.fill(CAVEAT, 100)]
    return "\n".join(["## What was found", *lines]) if lines else ""
