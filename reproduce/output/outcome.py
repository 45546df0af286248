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
from analysis.files import write_atomically
from reproduce.measures import store
from reproduce.model.claims import Claim, Verdict, judge
from reproduce.model.frames import where
from reproduce.model.request import SCALES, Request
from reproduce.model.table import Table
from reproduce.model.target import Need, Target
from reproduce.output.record import recorded_request
from reproduce.output.scope import scope, seed_counts
from reproduce.output.tables import as_frame, as_latex, as_markdown
from reproduce.papers import blind_check
from reproduce.runner.cost import duration
from reproduce.runner.wanted import wanted_by


@cache
def script_digest(algorithm: str) -> str:
    script = Path(algos.__file__).with_name(f"{algorithm}.py")
    return hashlib.sha256(script.read_bytes()).hexdigest()


def coverage(needs: list[Need]) -> set[tuple[object, ...]]:
    return {tuple(need.labels.get(key) for key in ("suite", "game", "size")) for need in needs}


class Outcome:
    def __init__(self, target: Target, request: Request, results: Path) -> None:
        self.target, self.request = target, request
        self.study = target.study_for(request)
        self.needs, checks = wanted_by(target, request, results)
        self.paper_needs = list(target.needs(Request("paper")))
        self.found = [need for need in self.needs if need.measurement.mark(results).exists()]
        self._about: dict[str, dict[str, Any]] = {}
        self.data = self._read(self.found, results)
        checked = [need for need in checks if need.measurement.mark(results).exists()]
        self._unchecked = len(checks) - len(checked)
        standings = blind_check.standings(self._read(checked, results)) if self.found else ()
        if len(standings):
            self.data = pd.concat([self.data, standings], ignore_index=True)
        self.recorded = self._recorded_study()
        self.tables = self._tables(results == store.RECORDED)
        self.verdicts = [self._judge(claim) for claim in (self.study or target).claims]
        complete = self.found and len(self.found) == len(self.needs)
        self.finding = self.study.finding(self.data) if self.study and complete else ""
        self.notes = self._notes() if self.found else ["Not run."] * bool(self.needs)
        if not target.covers(request):
            self.notes = [f"SCALE={request.scale} does not cover this target."]

    def _read(self, needs: list[Need], results: Path) -> pd.DataFrame:
        frames = []
        for need in needs:
            frame, self._about[need.measurement.name] = store.read(need.measurement.mark(results))
            # A pendulum run holds a block of seeds, of which fewer may be wanted.
            if "seed" not in frame:
                frame = frame.assign(seed=need.seeds[0])
            frame = frame[frame["seed"].isin(need.seeds)]
            frames.append(frame.assign(kind=need.measurement.kind, **need.labels))
        frames = [frame for frame in frames if len(frame)]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def _recorded_study(self) -> "Outcome | None":
        """What a small study at the default scale is shown beside."""
        if not self.study or self.request.scale == "mini":
            return None
        kept = recorded_request(self.target)
        return Outcome(self.target, kept, store.RECORDED) if kept and kept.scale == "mini" else None

    def _tables(self, is_recorded: bool) -> list[Table]:
        if self.study:
            sources = [self.data.assign(source="recorded" if is_recorded else "this run")]
            if self.recorded:
                sources.append(self.recorded.data.assign(source="recorded"))
            return list(self.study.tables(self.request, pd.concat(sources, ignore_index=True)))
        tables = list[Table]()
        if self.target.tables and self.target.covers(self.request):
            tables += self.target.tables(self.request, self.data)
        if len(where(self.data, kind="standing")):
            tables.append(blind_check.table(self.data))
        return tables

    def _judge(self, claim: Claim) -> Verdict:
        verdict = judge(claim, self.data, self._excuse())
        if self.study and verdict.word == "contradicted":
            # These are not the paper's agents, so they cannot contradict it.
            against = " (small-scale evidence points the other way)"
            return verdict._replace(word="inconclusive", qualifier=against)
        return verdict._replace(qualifier=self.qualify(verdict.word))

    def _too_short(self) -> str | None:
        if self.request.budget < 1:
            return "BUDGET cuts the runs short"
        if self.study:
            return None
        if SCALES.index(self.request.scale) < SCALES.index(self.target.real_from):
            return f"SCALE={self.request.scale} cuts the runs short"
        return None

    def _not_the_design(self) -> str | None:
        """Why a small study, though its agents learn, tests no claim."""
        if not self.study:
            return None
        if self.request.scale != "mini":
            return "its levels were chosen because they are learnt quickly"
        if (self.request.seed_count or self.study.seeds) < self.study.seeds:
            return f"the design takes {self.study.seeds} seeds, so these figures are interim"
        return None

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
        return (self._too_short() or self._not_the_design()) if self.found else "not run"

    def qualify(self, word: str) -> str:
        """What to add to a verdict that rests on less than the paper's claim does."""
        if self.study and word != "not tested":
            return " (small-scale evidence)"
        if word == "not tested" or coverage(self.needs) >= coverage(self.paper_needs):
            return ""
        what = "games" if self.needs[0].measurement.env_id else "numbers of levels"
        return f" (on some of the paper's {what})"

    def scope(self) -> str:
        full = seed_counts(self.paper_needs)
        if self.study:
            full = {"easy": self.study.seeds} if self.request.scale == "mini" else {}
        return scope(self.request.scale, self.needs, full, small=bool(self.study))

    def warnings(self) -> list[str]:
        warnings = []
        if missing := len(self.needs) - len(self.found):
            warnings.append(
                f"Incomplete: {missing} of {len(self.needs)} measurements are missing, and "
                "averages leave them out."
            )
        if self._unchecked and not missing:
            warnings.append("Blind play has not been measured: run the command below.")
        if retrained := self._retrained():
            warnings.append(
                f"Mixed: {', '.join(retrained)} was trained again between measurements. Delete "
                "the measurements whose JSON file names it, and run this again."
            )
        if reason := self._too_short():
            warnings.append(f"{reason}: a run this short checks the pipeline and tests no claim.")
        elif reason := self._not_the_design():
            warnings.append(f"This tests no claim: {reason}.")
        return warnings

    def _notes(self) -> list[str]:
        runs = {name: run for about in self._about.values() for name, run in about["runs"].items()}
        machines = {run["hardware"]["gpu"] or run["hardware"]["cpu"] for run in runs.values()}
        training = sum(
            run["wall_seconds" if run["hardware"]["gpu"] else "cpu_seconds"]
            for run in runs.values()
        )
        measuring = sum(about["cpu_seconds"] for about in self._about.values())
        notes = [*self.warnings(), self.scope()]
        if self._too_short() and self.target.real_from == "core" and not self.study:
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
            if run["script_sha256"] != script_digest(run["algorithm"])
        }
        return notes + [f"{name}.py has changed since these runs." for name in sorted(edited)]

    def _recorded_notes(self) -> list[str]:
        return ["The recorded result:", *self.recorded.notes] if self.recorded else []

    def figure(self) -> Figure | None:
        draw = (self.study or self.target).figure
        if not draw or self.data.empty:
            return None
        figure = draw(self.data)
        footer = textwrap.fill(
            " ".join([self.scope(), *self.warnings()]), int(figure.get_figwidth() * 17)
        )
        figure.supxlabel(footer, fontsize=7, color="0.25")
        return figure

    def markdown(self) -> str:
        parts = [f"## {self.target.heading}", *map(as_markdown, self.tables)]
        parts += [textwrap.fill(note, 100) for note in self.notes]
        if self.recorded:
            parts.append(textwrap.fill(" ".join(self._recorded_notes()), 100))
        judged = self.recorded or self
        # The notes have already said why a small study that is not the design tests no claim.
        verdicts = [] if judged._not_the_design() else judged.verdicts
        for claim, word, reasons, qualifier in verdicts:
            head = textwrap.fill(
                f"- **{word}**{qualifier}: {claim.wording} ({claim.source})",
                100,
                subsequent_indent="  ",
            )
            parts.append("\n".join([head, *(f"  - {reason}" for reason in reasons)]))
        return "\n\n".join([*parts, f"`{self.target.command(self.request)}`"]) + "\n"

    def write(self, results: Path) -> list[Path]:
        stem = results / self.request.folder() / self.target.paper / self.target.name
        texts, notes = {".md": self.markdown()}, " ".join(self.notes + self._recorded_notes())
        for number, table in enumerate(self.tables, 1):
            texts[f"-{number}.csv".replace("-1.", ".")] = (
                as_frame(table).assign(notes=notes).to_csv(index=False)
            )
            texts[".tex"] = texts.get(".tex", "") + as_latex(table, notes)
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
            write_atomically(Path(f"{stem}{ending}"), writer)
        return [Path(f"{stem}{ending}") for ending in writers]
