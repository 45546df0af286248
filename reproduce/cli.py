"""The `reproduce` command. The Makefile only fronts it."""

import sys
from dataclasses import replace
from pathlib import Path
from textwrap import fill

import tyro
from tabulate import tabulate

from analysis.files import stop
from reproduce.measures import logs, store
from reproduce.model.jobs import Job, Measurement, unfinished
from reproduce.model.request import Request, choose
from reproduce.model.target import Target
from reproduce.output.findings import what_was_found
from reproduce.output.outcome import Outcome
from reproduce.output.record import record
from reproduce.output.report import write_report
from reproduce.output.tables import as_markdown
from reproduce.papers.audit import audit, record_blind_play
from reproduce.papers.catalogue import TARGETS, covered, require_games, select
from reproduce.runner.cost import Speeds, duration, estimate, load_speeds, summary
from reproduce.runner.execute import execute
from reproduce.runner.machine import PRECISIONS, Machine
from reproduce.runner.plan import describe_plan
from reproduce.runner.precision import without_bfloat16
from reproduce.runner.wanted import NOWHERE, in_turn


def reads_log(job: Job) -> bool:
    return isinstance(job, Measurement) and job.function.__module__ == logs.__name__


def read_logs(wanted: list[Measurement], results: Path) -> None:
    """Make these measurements here: it takes less time than starting a process for each."""
    for job in filter(reads_log, wanted):
        if not job.mark(results).exists() and all(run.mark(results).exists() for run in job.after):
            folders = [run.folder(results) for run in job.after]
            store.measure(job.function, folders, job.options, job.mark(results), cuda=False)


def list_targets(request: Request, speeds: Speeds) -> str:
    rows = []
    for target in TARGETS:
        jobs = unfinished(in_turn([target], request), NOWHERE)
        time = duration(sum(estimate(job, speeds).seconds for job in jobs))
        rows.append(
            [
                target.paper,
                target.name,
                target.title,
                time if target.covers(request) else "not covered",
            ]
        )
    table = tabulate(
        rows, ["PAPER", "target", "shows", f"one job at a time, SCALE={request.scale}"], "github"
    )
    return f"{table}\n\nTimes come from {speeds.source}. Targets share their runs."


def reproduce(
    targets: list[Target],
    request: Request,
    results: Path,
    machine: Machine,
    install_qt: bool,
    edited: bool,
) -> None:
    speeds, wanted = load_speeds(results, machine.cuda), in_turn(targets, request, results)
    jobs, waiting = [job for job in unfinished(wanted, results) if not reads_log(job)], list[str]()
    if not machine.bfloat16:
        jobs, waiting = without_bfloat16(jobs)
    if jobs:
        cost = f"{summary(jobs, speeds)} Times come from {speeds.source}. Logs: {results / 'logs'}"
        print(fill(cost, 100, break_long_words=False, break_on_hyphens=False), file=sys.stderr)
    failures = execute(jobs, results, machine, speeds, install_qt, edited) + waiting
    with store.locked(results):
        read_logs(wanted, results)
        outcomes = [Outcome(target, request, results) for target in targets]
        for outcome in outcomes:
            files = outcome.write(results)
            names = ", ".join(file.name for file in files)
            print(f"\n{outcome.markdown()}\nWritten to {files[0].parent}: {names}")
    if findings := what_was_found(outcomes):
        print(f"\n{findings}")
    if failures:
        stop("\n".join(failures))


def command(
    words: tuple[str, ...],
    /,
    scale: str = "quick",
    paper: str = "",
    games: str = "",
    seeds: str = "",
    budget: str = "",
    jobs: str = "",
    device: str = "auto",
    executor: str = "local",
    profile: str = "",
    results: Path = Path("results"),
    install_qt: bool = False,
    minutes: str = "1440",
    edited: str = "refuse",
    precision: str = "auto",
) -> None:
    """Train what is missing, measure, and print a table or figure beside the paper's.

    Args:
        words: a target (table2, figure5, controls, learning, all); or plan TARGET, record TARGET,
            report, audit or list
        scale: smoke, quick, mini, core or paper
        paper: only the targets of distill or of cssc
        games: only these games, separated by commas
        seeds: how many seeds, instead of the scale's
        budget: the fraction of the scale's steps to train for
        jobs: how many jobs run at once; by default one for each core, or four for each GPU
        device: auto, cpu or cuda
        executor: local or slurm
        profile: the folder of a Snakemake profile
        results: the folder for runs, measurements, logs, tables and figures
        install_qt: as root, install Qt 5 with apt-get if Procgen needs it
        minutes: the longest time that a Slurm job asks for; a longer run is submitted again
        edited: refuse or resume a checkpoint whose script has changed since
        precision: auto, bfloat16 or float32, for the small studies; auto takes a CPU's bfloat16
    """
    request, results = Request.parse(scale, games, seeds, budget), results.expanduser().resolve()
    machine = Machine.parse(jobs, device, executor, profile, minutes, precision)
    only_float32 = choose("PRECISION", precision, PRECISIONS) == "float32"
    request = replace(request, bfloat16=machine.bfloat16, only_float32=only_float32)
    resume_edited = choose("EDITED", edited, ("refuse", "resume")) == "resume"
    verb, speeds = "".join(words[:1]).lower(), load_speeds(results, machine.cuda)
    if verb in ("report", "audit", "list") and words[1:]:
        stop(f"{verb} takes no target")
    if verb == "audit":
        print(*map(as_markdown, audit()), sep="\n\n")
    elif verb == "record" and words[1:] == ("audit",):
        record_blind_play()
    elif verb == "list":
        print(list_targets(request, speeds))
    elif verb == "report":
        with store.locked(results):
            read_logs(in_turn(TARGETS, request, results), results)
            print(write_report(request, results, speeds))
    else:
        name = "".join(words[1:]) or "all" if verb in ("plan", "record") else "".join(words)
        targets = covered(select(name, paper), request)
        require_games(targets, request)
        if verb == "plan":
            print(describe_plan(in_turn(targets, request, results), results, speeds))
        elif verb == "record":
            with store.locked(results):
                read_logs(in_turn(targets, request, results), results)
            record(targets, request, results)
        else:
            results.mkdir(parents=True, exist_ok=True)
            reproduce(targets, request, results, machine, install_qt, resume_edited)


def main() -> None:
    try:
        tyro.cli(command, prog="reproduce")
    except OSError as error:
        stop(str(error))
