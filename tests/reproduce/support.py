"""What a command would train, its jobs without the scheduler, and made-up measurements."""

import json
from dataclasses import replace

import pandas as pd

from reproduce.measures import store
from reproduce.measures.versions import version
from reproduce.model.jobs import Run, in_order, unfinished
from reproduce.model.request import Request
from reproduce.papers.catalogue import select
from reproduce.runner.wanted import in_turn
from reproduce.runner.workflow import make_plan
from tests.support import SCRIPTS


def runs_of(targets, request, *results):
    return [job for job in in_order(in_turn(targets, request, *results)) if isinstance(job, Run)]


def runs(name, paper="", **request):
    return runs_of(select(name, paper), Request.parse(**request))


def names(*arguments, **request):
    return {run.name for run in runs(*arguments, **request)}


def plan_of(name, paper, machine, results, **request):
    """A target's jobs, and what the runner would hand to Snakemake."""
    jobs = in_order(in_turn(select(name, paper), Request.parse(**request)))
    return jobs, make_plan(jobs, results, machine)


def as_released(mark):
    """Strip a measurement's JSON file of all that commit 4236387 did not write."""
    about = json.loads(mark.read_text())
    for part in (about, *about["runs"].values()):
        for name in ("sha256", "code", "episodes_cut_at"):
            part.pop(name, None)
    mark.write_text(json.dumps(about))


def run_here(targets, request, results, **at_most):
    """Run the targets' jobs in this process, with some of the measurements' options cut down."""
    for job in unfinished(in_turn(targets, request), results):
        folders = [run.folder(results) for run in job.after]
        if isinstance(job, Run):
            place = {"experts": tuple(folders)} if folders else {}
            args = replace(job.args, run_dir=job.folder(results), cuda=False, **place)
            if hasattr(module := job.script.module, "train"):
                module.train(args)
            else:
                SCRIPTS[job.algorithm].train(args, auxiliary_loss=module.auxiliary_loss)
        else:
            options = job.options | {name: at_most[name] for name in at_most.keys() & job.options}
            store.measure(job.function, folders, options, job.done_file(results), cuda=False)


def store_rows(job, rows, results):
    """A sound measurement that holds these rows."""
    text = store.as_text(pd.DataFrame(rows))
    about = {"format_version": 1, "runs": {}, "cpu_seconds": 0, "code": version(job.function)}
    store.write(job.done_file(results), text, about | {"sha256": store.text_digest(text)})
