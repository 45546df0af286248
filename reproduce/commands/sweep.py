"""`reproduce sweep`: trains some scripts on some tasks, and writes their tables and figures."""

import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path

import pandas as pd

from analysis.files import read_file, write_atomically
from analysis.output.text import for_csv
from analysis.scoring.write_up import WriteUp
from reproduce.commands.options import SweepOptions, make_writable, stop_for
from reproduce.measures import store
from reproduce.model.jobs import Job, Measurement, Run, short_digest, unfinished
from reproduce.model.request import parse_seeds
from reproduce.model.target import runs_of
from reproduce.output.gather import gather
from reproduce.output.sweep import needs_of, task_label, write_up_of
from reproduce.runner.complete import complete
from reproduce.runner.copies import helper_digests
from reproduce.runner.machine import Machine
from reproduce.runner.methods import Cells, Entry, cells_of, read_entries
from reproduce.runner.plan import describe_plan
from reproduce.runner.reuse import in_matching_precision


def stem_of(name: str, results: Path) -> Path:
    return results / "sweeps" / re.sub(r"[^\w-]+", "-", name)[:100]


def listed_runs(stem: Path) -> set[str]:
    """The runs of the sweep that was last written under this name."""
    return set(read_file(stem.with_suffix(".runs.csv"), lambda file: pd.read_csv(file)["run"]))


def keep_earlier(stem: Path, runs: set[str]) -> None:
    """Rename the files of another sweep of this name. One that is only extended is replaced."""
    files = sorted(stem.parent.glob(f"{stem.name}.*"))
    if not files or (stem.with_suffix(".runs.csv") in files and listed_runs(stem) <= runs):
        return
    kept = f"{stem.name}-{short_digest([file.read_bytes() for file in files])}"
    for file in files:
        file.rename(file.with_name(kept + file.name.removeprefix(stem.name)))
    print(f"The earlier sweep named {stem.name} is kept as {kept}")


def write_sweep(write_up: WriteUp, cells: Cells, stem: Path) -> None:
    rows = []
    for cell, runs in cells.items():
        rows += [[cell.method, task_label(cell, run), run.args.seed, run.name] for run in runs]
    folders = pd.DataFrame(rows, columns=["method", "task", "seed", "run"]).map(for_csv)
    print(f"\n{write_up.markdown}")
    keep_earlier(stem, set(folders["run"]))
    files = [*write_up.write(stem), stem.with_suffix(".runs.csv")]
    write_atomically(files[-1], partial(folders.to_csv, index=False))
    print(f"Written to {stem.parent}: {', '.join(file.name for file in files)}")


def is_of(job: Job, entries: Sequence[Entry]) -> bool:
    runs = [job] if isinstance(job, Run) else job.after
    return any(run.script is entry.script for run in runs for entry in entries)


def train(
    entries: Sequence[Entry], wanted: list[Measurement], results: Path, machine: Machine
) -> list[str]:
    """Returns a message for each job that failed."""
    # Jobs run frozen copies, which have to find what the originals import.
    with_helpers_first = sorted(entries, key=lambda entry: not entry.helpers)
    folders = [str(entry.script.file.parent) for entry in with_helpers_first]
    folders.append(os.environ.get("PYTHONPATH", ""))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, dict.fromkeys(folders)))
    to_do = unfinished(wanted, results)
    try:
        return complete(wanted, results, machine, install_qt=False)
    finally:
        edited = [e for e in entries if e.helpers and helper_digests(e.script) != e.helpers]
        store.set_aside_jobs([job for job in to_do if is_of(job, edited)], results)
        files = [entry.script.file.name for entry in edited]
        stop_for([f"a file that {file} imports was edited while the sweep ran" for file in files])


def main(words: list[str], only_plan: bool = False) -> None:
    """`words` are the scripts, and then their flags and the sweep's options in any order."""
    scripts = list(takewhile(lambda word: not word.startswith("-"), words))
    options, flags = SweepOptions.parse(words[len(scripts) :])
    results, scale, entries = options.results.resolve(), options.request(), read_entries(scripts)
    machine, recorded = options.where.machine(results), store.RECORDED if options.recorded else None
    cells = cells_of(entries, flags, parse_seeds(options.seeds), scale)
    if scale and not re.search("full.bfloat16", " ".join(words), re.IGNORECASE):
        cells = in_matching_precision(cells, results, recorded, machine.can_run_bfloat16)
    needs = needs_of(cells, scale, results, recorded)
    wanted = [need.measurement for need in needs.own]
    if count := len(runs_of(needs.recorded)):
        print(f"Recorded with the kit, and so not trained: {count} of the runs.", file=sys.stderr)
    if only_plan:
        print(describe_plan(wanted, results, machine))
        return
    make_writable(results)
    failures = train(entries, wanted, results, machine)
    with store.locked(results):
        own, theirs = gather(needs.own, results), gather(needs.recorded, store.RECORDED)
        if write_up := write_up_of(cells, scale, own, theirs, len(needs.own + needs.recorded)):
            write_sweep(
                write_up, cells, stem_of(options.name or entries[-1].script.file.stem, results)
            )
    stop_for(failures + own.faults + theirs.faults)
