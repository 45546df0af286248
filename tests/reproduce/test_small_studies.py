"""The small studies' designs, their precision, and their verdicts on made-up measurements."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from reproduce._catalogue import covered, select
from reproduce._findings import what_was_found
from reproduce._jobs import Run, in_order, unfinished
from reproduce._outcome import Outcome
from reproduce._precision import without_bfloat16
from reproduce._request import Request
from reproduce._wanted import in_turn

MINI = Request("mini")
(CSSC,) = select("table2", "cssc")


def runs(targets, request, *results):
    return [job for job in in_order(in_turn(targets, request, *results)) if isinstance(job, Run)]


@pytest.mark.parametrize(("paper", "each"), [("distill", 8), ("cssc", 10)])
def test_no_level_is_in_two_seeds_or_among_the_unseen(paper, each):
    levels = {seed: set() for seed in range(1, 8)}
    for run in runs(select("table2", paper), Request.parse("mini", "fruitbot", seeds="7")):
        for options in (task["options"] for task in run.tasks):
            levels[run.args.seed] |= {
                options["start_level"] + n for n in range(options["num_levels"])
            }
    assert {len(own) for own in levels.values()} == {each}
    assert set().union(*levels.values()) == set(range(201, 201 + 7 * each))


def test_the_three_distillation_results_share_their_runs():
    names = [
        {run.name for run in runs(select(name, "distill"), MINI)}
        for name in ("table2", "table3", "figure8")
    ]
    assert names[0] == names[1] == names[2]


def test_the_arms_differ_in_their_loss_alone():
    base, bigram, shuffled = (run.args for run in runs([CSSC], replace(MINI, seed_count=1)))
    assert replace(base, cssc_coef=0.01) == bigram
    assert replace(bigram, shuffle_behaviours=True) == shuffled


def test_a_target_that_mini_does_not_cover_says_so():
    with pytest.raises(SystemExit, match="SCALE=mini covers only these targets: distill table2"):
        covered(select("table1", ""), MINI)


def finish(jobs, results):
    for job in jobs:
        job.mark(results).parent.mkdir(parents=True, exist_ok=True)
        job.mark(results).touch()


def precisions(request, results):
    """For each of two seeds, whether its arms are in bfloat16."""
    found = {1: set(), 2: set()}
    for run in runs([CSSC], replace(request, seed_count=2), results):
        found[run.args.seed].add(run.args.full_bfloat16)
    return [own.pop() if len(own) == 1 else "mixed" for own in found.values()]


def test_a_study_moves_between_machines_with_one_precision_for_each_seed(tmp_path):
    fast, slow = replace(MINI, bfloat16=True, seed_count=2), replace(MINI, seed_count=2)
    assert precisions(fast, tmp_path) == [True, True]
    assert precisions(slow, tmp_path) == [False, False]

    finish(runs([CSSC], slow)[:1], tmp_path / "began in float32")
    assert precisions(fast, tmp_path / "began in float32") == [False, True]

    finish(runs([CSSC], fast)[:3], tmp_path / "one seed in bfloat16")
    assert precisions(slow, tmp_path / "one seed in bfloat16") == [True, False]
    only_float32 = replace(slow, only_float32=True)
    assert precisions(only_float32, tmp_path / "one seed in bfloat16") == [True, False]


def test_a_seed_that_began_in_bfloat16_waits_for_it_or_starts_again_when_told(tmp_path):
    fast, slow = replace(MINI, bfloat16=True, seed_count=2), replace(MINI, seed_count=2)
    finish(runs([CSSC], fast)[:1], tmp_path)
    possible, messages = without_bfloat16(unfinished(in_turn([CSSC], slow, tmp_path), tmp_path))
    assert [job.args.seed for job in possible if isinstance(job, Run)] == [2, 2, 2]
    assert [message.partition(", which")[0] for message in messages] == [
        "seed 1 on Fruitbot began in bfloat16"
    ]
    assert precisions(replace(slow, only_float32=True), tmp_path) == [False, False]


def made_up(request, results, train, test):
    """The CSSC study, where blind play scores 1 and an arm `train[arm]` and `test[arm]`, ± 0.02."""
    for job in in_turn([CSSC], request):
        if job.kind == "blind_returns":
            row = {"task": next(iter(job.options["tasks"])), "random": -3, "constant": 1}
            rows = [row | {"bar": 1.5}]
        else:
            args = job.after[0].args
            arm = 2 if args.shuffle_behaviours else int(args.cssc_coef > 0)
            noise = 0.01 * (args.seed - 3) * (arm == 1)
            returns = {"train": train[arm] + noise, "test": test[arm] + noise}
            prefix = "final_" if job.kind == "scores" else ""
            rows = [
                {"task": args.env_id, "split": prefix + split, "step": 1, "return": value}
                for split, value in returns.items()
            ]
            if job.kind == "ranked_triplets":
                rows = [{"share": 0.5}]
        job.mark(results).parent.mkdir(exist_ok=True)
        pd.DataFrame(rows).to_csv(job.mark(results).with_suffix(".csv"), index=False)
        job.mark(results).write_text(
            json.dumps({"format_version": 1, "runs": {}, "cpu_seconds": 0})
        )
    return Outcome(CSSC, request, results)


def words(outcome):
    """The verdicts on training, test, the area, and training against the shuffled arm."""
    return [verdict.word for verdict in outcome.verdicts]


def test_a_gain_is_supported_as_small_scale_evidence(tmp_path):
    outcome = made_up(MINI, tmp_path, train=[4, 6, 6], test=[2, 3, 3])
    assert words(outcome) == ["supported", "supported", "supported", "inconclusive"]
    assert outcome.verdicts[0].qualifier == " (small-scale evidence)"
    assert "Rainbow scores 4.0, where blind play gets 1.0" in outcome.finding
    assert "CSSC changes that by +2.0 [+2.0, +2.0]" in outcome.finding


def test_a_loss_is_inconclusive_for_the_paper_and_says_which_way_it_points(tmp_path):
    outcome = made_up(MINI, tmp_path, train=[6, 4, 6], test=[3, 2, 3])
    assert set(words(outcome)) == {"inconclusive"}
    assert "points the other way" in outcome.verdicts[0].qualifier


def test_an_arm_that_is_not_above_blind_play_is_marked_and_gets_no_gain_or_verdict(tmp_path):
    outcome = made_up(MINI, tmp_path, train=[1.4, 6, 4], test=[2, 3, 3])
    assert words(outcome) == ["not tested", "not tested", "not tested", "supported"]
    rows = {row[1]: row[2:] for row in outcome.tables[0].cells() if row[0] == "this run"}
    assert "Rainbow (NOT above blind play)" in rows
    assert rows["bigram − Rainbow"] == ["n/a"] * 4
    assert outcome.finding == "There is no result (not above blind play: base)."


def test_test_scores_below_blind_play_mean_that_neither_generalises(tmp_path):
    outcome = made_up(MINI, tmp_path, train=[4, 6, 4], test=[-2, -1, -2])
    assert words(outcome) == ["supported", "not tested", "supported", "supported"]
    assert "Neither generalises." in outcome.finding


@pytest.mark.parametrize(
    ("request_", "reason"),
    [(replace(MINI, seed_count=4), "interim"), (Request("quick", seed_count=5), "learnt quickly")],
)
def test_only_the_whole_design_tests_a_claim(request_, reason, tmp_path):
    outcome = made_up(request_, tmp_path, train=[4, 6, 4], test=[2, 3, 2])
    assert set(words(outcome)) == {"not tested"}
    assert reason in outcome.verdicts[0].reasons[0]
    assert "cannot contradict either paper" in " ".join(what_was_found([outcome]).split())
