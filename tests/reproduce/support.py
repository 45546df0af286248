"""What a command would train, without training it."""

from reproduce.model.jobs import Run, in_order
from reproduce.model.request import Request
from reproduce.papers.catalogue import select
from reproduce.runner.wanted import in_turn


def runs_of(targets, request, *results):
    return [job for job in in_order(in_turn(targets, request, *results)) if isinstance(job, Run)]


def runs(name, paper="", **request):
    return runs_of(select(name, paper), Request.parse(**request))


def names(*arguments, **request):
    return {run.name for run in runs(*arguments, **request)}
