"""`make verify`: three checks of the recorded results, which take minutes instead of hours."""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from textwrap import TextWrapper

import pandas as pd
import torch
from scipy import stats

from algos import c51_pendulum_madelon, distill_pendulum_madelon
from analysis.agents import load_pixel_agent
from analysis.files import InputError, read_file, read_json, stop
from analysis.runs.play import is_atari
from analysis.states import load_states
from reproduce.commands.record import ROOT, verdict_words
from reproduce.measures import store
from reproduce.measures.integrity import has_its_runs
from reproduce.measures.logs import curves
from reproduce.measures.pixels import count_salient
from reproduce.measures.runs import file_digests
from reproduce.model.frames import per, where
from reproduce.model.jobs import Measurement
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome, recorded_outcomes
from reproduce.output.pages import FOLDER, results_texts
from reproduce.output.quotes import misquoted, quotable, quotes
from reproduce.papers import blind_audit
from reproduce.papers.distill import pendulum_runs

Outcomes = Mapping[str, Outcome]
# A step yields what is wrong, and adds to its last argument what it has checked.
Step = Callable[[Outcomes, Path, list[str]], Iterator[str]]


def measurements(outcomes: Outcomes) -> list[Measurement]:
    jobs = (need.measurement for outcome in outcomes.values() for need in outcome.needs)
    return list({job.name: job for job in jobs}.values())


# Step 1


def text_of(page: Path) -> str:
    return read_file(page, lambda file: file.read_text("utf-8"))


def changed_figures(page: Path, expected: str) -> Iterator[str]:
    lines = zip_longest(text_of(page).splitlines(), expected.splitlines(), fillvalue="")
    for shown, computed in [(a, b) for a, b in lines if a.split() != b.split()][:1]:
        yield f"{page.name} has {shown.strip()!r}, but the measurements give {computed!r}"


def recompute(outcomes: Outcomes, root: Path, checked: list[str]) -> Iterator[str]:
    faults = [f"{name}: {fault}" for name, own in outcomes.items() for fault in own.faults]
    for name, own in outcomes.items():
        if own.flaw and not own.faults:
            faults.append(f"{name}: {own.notes[0]}")
    faults += [f"audit: {fault}" for fault in blind_audit.faults(root / "reproduce/recorded")]
    if faults:  # Every figure that rests on them would differ too.
        yield from faults
        return
    then, now = read_json(root / "reproduce/recorded/verdicts.json"), verdict_words(outcomes)
    for claim in then | now:
        if then.get(claim) != now.get(claim):
            yield f"{claim}: recorded as {then.get(claim)}, but now {now.get(claim)}"
    for path, text in results_texts(outcomes).items():
        yield from changed_figures(root / path, text)
    checked.append(
        f"{len(measurements(outcomes))} measurements match their digests, and give all {len(now)} "
        f"verdicts and the pages in {FOLDER}"
    )
    tables, pages = quotable(outcomes), [root / "README.md", *sorted(root.glob("docs/**/*.md"))]
    quoted = [(page, quote) for page in pages for quote in quotes(text_of(page))]
    for page, quote in quoted:
        yield from (f"{page.relative_to(root)}: {fault}" for fault in misquoted(quote, tables))
    checked.append(f"the {len(quoted)} figures that the docs quote are those of their tables")


# Step 2

# Each kind, and the networks that it is repeated on. The experts' 60 SVMs would take half a minute.
ON_THE_PENDULUM = {
    "pendulum_importance": ("expert", "student"),
    "pendulum_separability": ("student",),
}
TOLERANCE = 0.01  # Of a column's largest value. Processors round differently.


def changed_weights(jobs: list[Measurement], recorded: Path) -> Iterator[str]:
    runs = {k: run for job in jobs for k, run in read_json(job.done_file(recorded))["runs"].items()}
    for folder in sorted(recorded.glob("runs/*")):
        expected = runs.get(folder.name, {}).get("sha256", {})
        found = {"model.safetensors": None} | file_digests(folder)
        for name, digest in found.items():
            if not digest or digest != expected.get(name):
                yield f"{folder.name}/{name} is not the file that was measured"


Repeat = tuple[str, Measurement, pd.DataFrame, pd.DataFrame]  # Suite, job, recorded rows, new rows.


def pendulum_repeats(jobs: list[Measurement], recorded: Path) -> Iterator[Repeat]:
    for job in jobs:
        roles = ON_THE_PENDULUM.get(job.kind)
        if roles and job.after[0].role in roles and has_its_runs(job, recorded):
            folders = [run.folder(recorded) for run in job.after]
            now = job.function(*folders, cuda=False, **job.options)
            yield "pendulum", job, store.read(job.done_file(recorded))[0], now


def pixel_repeats(jobs: list[Measurement], recorded: Path) -> Iterator[Repeat]:
    """An expert's row of Table 2. There is no room to ship its student too."""
    by_expert = {job.after[0].name: job for job in jobs if job.kind == "salient_pixels"}
    for job in by_expert.values():
        if (folder := job.after[0].folder(recorded)).exists():
            states = load_states(folder, job.options["states"]).observations
            now = count_salient(load_pixel_agent(folder, cuda=False), states, job.options["stride"])
            then = where(store.read(job.done_file(recorded))[0], network="expert")[now.columns]
            yield "Atari" if is_atari(str(job.env_id)) else "Procgen", job, then, now


def remeasure(outcomes: Outcomes, root: Path, checked: list[str]) -> Iterator[str]:
    recorded, jobs = root / "reproduce/recorded", measurements(outcomes)
    if changed := list(changed_weights(jobs, recorded)):
        yield from changed
        return
    numbers, largest = {"pendulum": 0, "Atari": 0, "Procgen": 0}, 0.0
    for suite, job, then, now in [
        *pendulum_repeats(jobs, recorded),
        *pixel_repeats(jobs, recorded),
    ]:
        then = then.select_dtypes("number").reset_index(drop=True)
        now = now[then.columns].reset_index(drop=True)
        errors = (now - then).abs().max(skipna=False) / then.abs().max()
        if not errors.max(skipna=False) <= TOLERANCE:
            yield f"{job.name}: {errors.fillna(1).idxmax()} is off by {errors.max():.1%}"
        numbers[suite] += now.size
        largest = max(largest, errors.max())
    yield from (f"no {kind} weights are shipped" for kind, count in numbers.items() if not count)
    counts = ", ".join(f"{count:,} {suite}" for suite, count in numbers.items())
    checked.append(
        f"the numbers that they give ({counts}) are within {largest:.3%} of the recorded; "
        f"{TOLERANCE:.0%} is allowed"
    )


# Step 3

FALSE_ALARMS = 0.001  # Of the step, which makes two tests.
LEVELS, EXPERT_STEPS, STUDENT_STEPS = 12, 7_000, 2_000


def fresh_experts(recorded: pd.DataFrame, _: Path, work: Path) -> tuple[pd.Series, pd.Series]:
    """Returns part of the way through training: of a new seed, and of the recorded experts."""
    usual = pendulum_runs.c51(Request("paper"), 1, range(1, LEVELS + 1)).args
    args = replace(usual, seed=1_001, repetitions=1, total_timesteps=EXPERT_STEPS)
    c51_pendulum_madelon.train(replace(args, eval_frequency=0, run_dir=work, cuda=False))
    then = where(recorded, size=1, step=EXPERT_STEPS)
    return curves(work, cuda=False, split="eval")["return"], then["return"]


def fresh_students(recorded: pd.DataFrame, kept: Path, work: Path) -> tuple[pd.Series, pd.Series]:
    """The same for new students of the shipped experts, and the students of all other experts."""
    usual = pendulum_runs.student(Request("paper"), 1, LEVELS).as_recorded
    changes = {"seed": 1_001, "total_timesteps": STUDENT_STEPS, "eval_frequency": 0}
    experts = tuple(expert.folder(kept) for expert in usual.after)
    args = replace(usual.args, **changes, experts=experts, run_dir=work, cuda=False)
    distill_pendulum_madelon.train(args)
    now = per("seed", "return", curves(work, cuda=False, split="eval"))
    then = per("seed", "return", recorded, size=LEVELS, step=STUDENT_STEPS * LEVELS)
    return now, then.drop(now.index)


SAMPLES = {"experts": fresh_experts, "students": fresh_students}


def retrain(outcomes: Outcomes, root: Path, checked: list[str]) -> Iterator[str]:
    for name, sample in SAMPLES.items():
        with (
            tempfile.TemporaryDirectory() as work,
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            now, then = sample(
                outcomes["distill/figure1"].data, root / "reproduce/recorded", Path(work)
            )
        # Stuck agents tie, and the approximation that SciPy then takes could never fail 5 students.
        p = stats.mannwhitneyu(now, then, method="exact").pvalue
        found = (
            f"{len(now)} new pendulum {name} have a median return of {now.median():.0f}, where "
            f"{len(then)} recorded ones had {then.median():.0f} at that step (p = {p:.2g})"
        )
        checked.append(found)
        if not p >= FALSE_ALARMS / len(SAMPLES):
            yield f"{found}: their script no longer learns as it did"
    checked.append(f"by chance this step fails at most {FALSE_ALARMS:.1%} of the time")


STEPS: dict[str, Step] = {
    "recompute the figures and verdicts": recompute,
    "remeasure the shipped weights": remeasure,
    "train a fresh sample": retrain,
}
BULLET = TextWrapper(100, "      - ", " " * 8, break_on_hyphens=False, break_long_words=False)


def verify(root: Path = ROOT, steps: Mapping[str, Step] = STEPS) -> bool:
    """Print a line of pass or fail for each step. True if all pass."""
    torch.set_num_threads(1)  # These networks are too small to gain from more.
    outcomes, passed = recorded_outcomes(root / "reproduce/recorded"), True
    for number, (title, step) in enumerate(steps.items(), 1):
        started, checked, faults = time.monotonic(), list[str](), list[str]()
        try:
            faults += step(outcomes, root, checked)
        except (InputError, SystemExit) as error:  # An unreadable file fails this step alone.
            faults.append(str(error).removeprefix("error: "))
        word, seconds = "FAIL" if faults else "pass", time.monotonic() - started
        print(f"{word}  {number}. {title} ({seconds:.0f} s)", flush=True)
        more = [f"and {len(faults) - 5} more"] if faults[5:] else []
        for line in [*faults[:5], *more] or checked:
            print(BULLET.fill(line), flush=True)
        passed &= not faults
    return passed


def main() -> None:
    """Check the recorded results against the shipped weights and a fresh short training."""
    if not verify():
        stop("the recorded results did not pass")
