"""A target as far as its measurements exist: tables, figure, verdicts, and how they were made."""

import hashlib
import textwrap
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import algos
from algos.rainbow_cssc import _write_atomically
from reproduce import _store
from reproduce._claims import judge
from reproduce._cost import duration
from reproduce._jobs import Run, in_order
from reproduce._request import SCALES, Request, game_name
from reproduce._target import Need, Target


@cache
def _script_digest(algorithm: str) -> str:
    script = Path(algos.__file__).with_name(f"{algorithm}.py")
    return hashlib.sha256(script.read_bytes()).hexdigest()


def _suite(run: Run) -> str:
    if not run.env_id:
        return "pendulum"
    return next((mode.lower() for mode in ("Easy", "Hard") if mode in run.env_id), "Atari")


def _role(run: Run) -> str:
    if run.after or getattr(run.args, "joint", False):
        return f"{'student' if run.after else 'joint agent'}, on each task"
    return "agent" if "cssc" in run.algorithm else "expert"


def _seed_counts(needs: list[Need]) -> dict[str, int]:
    seeds = defaultdict[str, set[int]](set)
    for need in needs:
        seeds[_suite(need.measurement.after[0])].update(need.seeds)
    return {suite: len(own) for suite, own in seeds.items()}


def _coverage(needs: list[Need]) -> set[tuple[object, ...]]:
    return {tuple(need.labels.get(key) for key in ("suite", "game", "size")) for need in needs}


class Outcome:
    def __init__(self, target: Target, request: Request, results: Path) -> None:
        self.target, self.request = target, request
        self.needs = list(target.needs(request))
        self.paper_needs = list(target.needs(Request("paper")))
        self.found = [need for need in self.needs if need.measurement.mark(results).exists()]
        self._about: dict[str, dict[str, Any]] = {}
        frames = []
        for need in self.found:
            frame, self._about[need.measurement.name] = _store.read(need.measurement.mark(results))
            # A pendulum run holds a block of seeds, of which fewer may be wanted.
            if "seed" not in frame:
                frame = frame.assign(seed=need.seeds[0])
            frame = frame[frame["seed"].isin(need.seeds)]
            frames.append(frame.assign(kind=need.measurement.kind, **need.labels))
        frames = [frame for frame in frames if len(frame)]
        self.data = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
        self.tables = target.tables(request, self.data)
        self.verdicts = [judge(claim, self.data, self._excuse()) for claim in target.claims]
        self.notes = self._notes() if self.found else ["Not run."] * bool(self.needs)

    def _too_short(self) -> str | None:
        if SCALES.index(self.request.scale) < SCALES.index(self.target.real_from):
            return f"SCALE={self.request.scale} cuts the runs short"
        return "BUDGET cuts the runs short" if self.request.budget < 1 else None

    def _retrained(self) -> list[str]:
        """Runs that were deleted and trained again, with measurements left from both times."""
        trainings = defaultdict(set)
        for about in self._about.values():
            for name, run in about["runs"].items():
                trainings[name].add(run["wall_seconds"])
        return [name for name, times in trainings.items() if len(times) > 1]

    def _excuse(self) -> str | None:
        if self._retrained():
            return "its measurements mix two trainings of a run"
        if len(self.found) < len(self.needs):
            # Judging the runs that happened to finish would drop the ones that failed.
            return "some of its runs are missing" if self.found else "not run"
        return self._too_short() if self.found else "not run"

    def qualify(self, word: str) -> str:
        """What to add to a verdict that rests on less than the paper's claim does."""
        if word == "not tested" or _coverage(self.needs) >= _coverage(self.paper_needs):
            return ""
        what = "games" if self.needs[0].measurement.after[0].env_id else "numbers of levels"
        return f" (on some of the paper's {what})"

    def scope(self) -> str:
        """The scale, games, seeds and steps."""
        runs = [
            job for job in in_order(need.measurement for need in self.needs) if isinstance(job, Run)
        ]
        games, steps = defaultdict(set), defaultdict(set)
        for run in runs:
            games[_suite(run)].add(game_name(run.env_id or ""))
            steps[_role(run)].add(run.args.total_timesteps)
        full, suites = _seed_counts(self.paper_needs), []
        for suite, count in _seed_counts(self.needs).items():
            names = ", ".join(sorted(games[suite]))
            seeds = f"{count} seed{'s' * (count > 1)}"
            if count < full[suite]:
                seeds = f"{count} of {full[suite]} seeds"
            suites.append(f"{names} ({suite}), {seeds}" if names else f"{suite}, {seeds}")
        levels = {run.args.level for run in runs if getattr(run.args, "level", None)}
        parts = [
            f"Scale: {self.request.scale}",
            "Games: " + "; ".join(suites),
            f"Procgen levels a game: {len(levels)}" * bool(levels),
            "Agent steps: "
            + "; ".join(
                f"{' or '.join(f'{n:,}' for n in sorted(counts))} per {role}"
                for role, counts in steps.items()
            ),
        ]
        return ". ".join(filter(None, parts)) + "."

    def _warnings(self) -> list[str]:
        warnings = []
        if missing := len(self.needs) - len(self.found):
            warnings.append(
                f"Incomplete: {missing} of {len(self.needs)} measurements are missing, and "
                "averages leave them out."
            )
        if retrained := self._retrained():
            warnings.append(
                f"Mixed: {', '.join(retrained)} was trained again between measurements. Delete "
                "the measurements whose JSON file names it, and run this again."
            )
        if reason := self._too_short():
            warnings.append(f"{reason}: a run this short checks the pipeline and tests no claim.")
        return warnings

    def _notes(self) -> list[str]:
        runs = {name: run for about in self._about.values() for name, run in about["runs"].items()}
        machines = {run["hardware"]["gpu"] or run["hardware"]["cpu"] for run in runs.values()}
        training = sum(
            run["wall_seconds" if run["hardware"]["gpu"] else "cpu_seconds"]
            for run in runs.values()
        )
        measuring = sum(about["cpu_seconds"] for about in self._about.values())
        notes = [*self._warnings(), self.scope()]
        if self._too_short() and self.target.real_from == "core":
            notes.insert(
                -1,
                "For evidence on a laptop, run make reproduce-table1 PAPER=distill. The cheapest "
                "real test of this target is SCALE=core.",
            )
        notes.append(
            f"Hardware: {', '.join(sorted(machines))}. Processor time, summed over jobs: "
            f"{duration(training)} of training and {duration(measuring)} of measuring."
        )
        edited = {
            run["algorithm"]
            for run in runs.values()
            if run["script_sha256"] != _script_digest(run["algorithm"])
        }
        return notes + [f"{name}.py has changed since these runs." for name in sorted(edited)]

    def figure(self) -> Figure | None:
        if not self.target.figure or self.data.empty:
            return None
        figure = self.target.figure(self.data)
        footer = textwrap.fill(
            " ".join([self.scope(), *self._warnings()]), int(figure.get_figwidth() * 17)
        )
        figure.supxlabel(footer, fontsize=7, color="0.25")
        return figure

    def markdown(self) -> str:
        parts = [f"## {self.target.heading}", *(table.markdown() for table in self.tables)]
        parts += [textwrap.fill(note, 100) for note in self.notes]
        for claim, word, reasons in self.verdicts:
            head = textwrap.fill(
                f"- **{word}**{self.qualify(word)}: {claim.wording} ({claim.source})",
                100,
                subsequent_indent="  ",
            )
            parts.append("\n".join([head, *(f"  - {reason}" for reason in reasons)]))
        return "\n\n".join([*parts, f"`{self.target.command(self.request)}`"]) + "\n"

    def write(self, results: Path) -> list[Path]:
        stem = results / self.request.folder() / self.target.paper / self.target.name
        texts = {".md": self.markdown()}
        for number, table in enumerate(self.tables, 1):
            texts[f"-{number}.csv".replace("-1.", ".")] = (
                table.frame().assign(notes=" ".join(self.notes)).to_csv(index=False)
            )
            texts[".tex"] = texts.get(".tex", "") + table.latex(" ".join(self.notes))
        writers: dict[str, Any] = {
            end: partial(Path.write_text, data=text, encoding="utf-8")
            for end, text in texts.items()
        }
        if figure := self.figure():
            writers |= {
                f".{kind}": partial(figure.savefig, format=kind, dpi=150) for kind in ("png", "pdf")
            }
        stem.parent.mkdir(parents=True, exist_ok=True)
        for ending, writer in writers.items():
            _write_atomically(Path(f"{stem}{ending}"), writer)
        return [Path(f"{stem}{ending}") for ending in writers]
