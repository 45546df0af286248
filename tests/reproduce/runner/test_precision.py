"""A study goes on between machines with and without bfloat16."""

from dataclasses import replace

import pytest

from reproduce.model.request import SCALES, Request
from reproduce.papers.catalogue import TARGETS, select
from tests.reproduce.support import runs_of

MINI = Request("mini")
(CSSC,) = select("controls-shuffled", "cssc")


def finish(jobs, results):
    for job in jobs:
        job.done_file(results).parent.mkdir(parents=True, exist_ok=True)
        job.done_file(results).touch()


def precisions(request, results):
    """For each of two seeds, whether its arms are in bfloat16."""
    found = {1: set(), 2: set()}
    for run in runs_of([CSSC], replace(request, only_seeds=(1, 2)), results):
        found[run.args.seed].add(run.args.full_bfloat16)
    return [own.pop() if len(own) == 1 else "mixed" for own in found.values()]


def test_a_study_moves_between_machines_with_one_precision_for_each_seed(tmp_path):
    fast, slow = (
        replace(MINI, has_bfloat16=True, only_seeds=(1, 2)),
        replace(MINI, only_seeds=(1, 2)),
    )
    assert precisions(fast, tmp_path) == [True, True]
    assert precisions(slow, tmp_path) == [False, False]

    finish(runs_of([CSSC], slow)[:1], tmp_path / "began in float32")
    assert precisions(fast, tmp_path / "began in float32") == [False, True]

    finish(runs_of([CSSC], fast)[:3], tmp_path / "one seed in bfloat16")
    assert precisions(slow, tmp_path / "one seed in bfloat16") == [True, False]
    only_float32 = replace(slow, precision="float32")
    assert precisions(only_float32, tmp_path / "one seed in bfloat16") == [True, False]


@pytest.mark.parametrize("file", ["checkpoint.pt", "result.json"])
def test_a_seed_that_began_in_bfloat16_keeps_it_unless_told_otherwise(file, tmp_path):
    folder = runs_of([CSSC], replace(MINI, has_bfloat16=True))[0].folder(tmp_path)
    folder.mkdir(parents=True)
    (folder / file).touch()
    assert precisions(MINI, tmp_path) == [True, False]
    assert precisions(replace(MINI, precision="float32"), tmp_path) == [False, False]


@pytest.mark.parametrize(
    ("precision", "lower"),
    [("auto", {"shuffled"}), ("bfloat16", {"shuffled", "table2"}), ("float32", set())],
)
def test_precision_overrides_the_scales_row(precision, lower, tmp_path):
    request = Request("quick", precision=precision, has_bfloat16=True)
    for name, targets in {"shuffled": [CSSC], "table2": select("table2", "")}.items():
        trained = runs_of(targets, request, tmp_path)
        assert {run.args.full_bfloat16 for run in trained} == {name in lower}


@pytest.mark.parametrize("scale", SCALES)
def test_the_rows_state_bfloat16_for_two_small_encoders_alone(scale):
    declared = runs_of(TARGETS, Request(scale, only_seeds=(1,)))
    stated = {(run.args.encoder, run.precision) for run in declared if run.script.task}
    lower = {encoder for encoder, precision in stated if precision == "bfloat16"}
    assert lower - {"averaged"} == {"small"}
