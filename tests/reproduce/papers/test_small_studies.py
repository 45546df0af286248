"""The small studies' designs, and their verdicts on made-up measurements."""

from dataclasses import replace

import numpy as np
import pytest

from analysis.play import task_returns
from reproduce.cli import command
from reproduce.model.request import Request
from reproduce.output.findings import what_was_found
from reproduce.output.outcome import Outcome
from reproduce.output.tables import as_cells
from reproduce.papers.catalogue import covered, select
from reproduce.papers.distill.small_runs import BIGFISH
from reproduce.runner.wanted import in_turn
from tests.reproduce.support import runs_of, store_rows

MINI = Request("mini")
(CSSC,) = select("table2", "cssc")


@pytest.mark.parametrize(("paper", "each"), [("distill", 8), ("cssc", 10)])
def test_no_level_is_in_two_seeds_or_among_the_unseen(paper, each):
    levels = {seed: set() for seed in range(1, 8)}
    for run in runs_of(select("table2", paper), Request.parse("mini", "fruitbot", seeds="7")):
        for options in (task["options"] for task in run.tasks):
            levels[run.args.seed] |= {
                options["start_level"] + n for n in range(options["num_levels"])
            }
    assert {len(own) for own in levels.values()} == {each}
    assert set().union(*levels.values()) == set(range(201, 201 + 7 * each))


def test_bigfish_takes_in_order_the_levels_that_one_key_does_not_win():
    def one_key(level):
        task = {"env_id": BIGFISH, "options": {"start_level": level, "num_levels": 1}}
        policies = [lambda seen, held=held: np.full(len(seen), held) for held in range(15)]
        return max(task_returns(policy, task, 1, [0]).item() for policy in policies)

    runs = runs_of(select("table2", "distill"), Request.parse("mini", "bigfish", seeds="2"))
    levels = sorted(run.args.level for run in runs if not run.after)
    assert levels == [level for level in range(201, 211) if one_key(level) <= 10]
    with pytest.raises(SystemExit, match="BigFish levels for 8 seeds"):
        runs_of(select("table2", "distill"), Request.parse("mini", seeds="9"))


def test_the_three_distillation_results_share_their_runs():
    names = [
        {run.name for run in runs_of(select(name, "distill"), MINI)}
        for name in ("table2", "table3", "figure8")
    ]
    assert names[0] == names[1] == names[2]


def test_the_arms_differ_in_their_loss_alone():
    base, bigram, shuffled = (run.args for run in runs_of([CSSC], replace(MINI, only_seeds=(1,))))
    assert replace(base, cssc_coef=0.01) == bigram
    assert replace(bigram, shuffle_behaviours=True) == shuffled


def test_a_target_that_mini_does_not_cover_says_so():
    with pytest.raises(SystemExit, match="SCALE=mini covers only these targets: distill table2"):
        covered(select("table1", ""), MINI)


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
        store_rows(job, rows, results)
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
    rows = {row[1]: row[2:] for row in as_cells(outcome.tables[0]) if row[0] == "this run"}
    assert "Rainbow (NOT above blind play)" in rows
    assert rows["bigram − Rainbow"] == ["n/a"] * 4
    assert outcome.finding == "There is no result (not above blind play: base)."


def test_test_scores_below_blind_play_mean_that_neither_generalises(tmp_path):
    outcome = made_up(MINI, tmp_path, train=[4, 6, 4], test=[-2, -1, -2])
    assert words(outcome) == ["supported", "not tested", "supported", "supported"]
    assert "Neither generalises." in outcome.finding


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (replace(MINI, only_seeds=(1, 2, 3, 4)), "interim"),
        (Request("quick", only_seeds=(1, 2, 3, 4, 5)), "learnt quickly"),
    ],
)
def test_only_the_whole_design_tests_a_claim(request_, reason, tmp_path):
    outcome = made_up(request_, tmp_path, train=[4, 6, 4], test=[2, 3, 2])
    assert set(words(outcome)) == {"not tested"}
    assert reason in outcome.verdicts[0].reasons[0]
    assert "cannot contradict either paper" in " ".join(what_was_found([outcome]).split())


def test_mini_can_be_asked_for_bigfish_alone(tmp_path, capsys):
    command(("plan", "all"), "mini", "distill", games="bigfish", results=tmp_path)
    plan = capsys.readouterr().out
    assert "BigfishEasy-v0" in plan and "FruitbotEasy-v0" not in plan


@pytest.mark.parametrize(
    ("score", "said"),
    [
        (6.2, "That is 80% of its lead."),
        (5.2, "That is 61% of its lead, which is well short."),
        (2.1, "There is no result (not above blind play: base)."),
    ],
)
def test_the_outside_check_compares_leads_over_blind_play(score, said, tmp_path):
    (target,) = select("baselines", "checks")
    for job in in_turn([target], MINI):
        row = {"task": "StarpilotEasy-v0", "split": "train", "step": 1_000_000, "return": score}
        rows = [row, row | {"step": 900_000, "return": 0}] if job.kind == "curves" else [row]
        if job.kind == "blind_returns":
            rows = [{"task": row["task"], "random": 2, "constant": 1, "bar": 2.5}]
        store_rows(job, rows, tmp_path)
    outcome = Outcome(target, MINI, tmp_path)
    assert outcome.finding.endswith(said)
    assert "small networks" not in what_was_found([outcome])
