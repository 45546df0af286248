"""The CSSC paper's rows of settings, and its verdicts on recorded and made-up measurements."""

import json
from dataclasses import replace

import pytest

from algos import rainbow_cssc
from reproduce.measures import logs, store
from reproduce.model.power import power
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome
from reproduce.output.recorded import recorded_request
from reproduce.output.tables import as_cells
from reproduce.papers.catalogue import select
from reproduce.papers.cssc import runs
from reproduce.runner.wanted import in_turn
from tests.reproduce.support import runs_of, store_rows

MINI = Request("mini")
(CONTROL,), (TABLE2,) = select("controls-shuffled", "cssc"), select("table2", "cssc")


def test_no_level_of_the_control_is_in_two_seeds_and_its_arms_differ_in_their_loss_alone():
    declared = runs_of([CONTROL], MINI)
    assert {(run.args.seed, level) for run in declared for level in run.levels} == {
        (1 + n // 10, 201 + n) for n in range(50)
    }
    base, bigram, shuffled = (run.args for run in declared if run.args.seed == 1)
    assert replace(base, cssc_coef=0.01) == bigram
    assert replace(bigram, shuffle_behaviours=True) == shuffled


def test_the_control_at_quick_keeps_the_runs_that_table_2_had_in_9acde12():
    assert {run.name for run in runs_of([CONTROL], Request("quick"))} >= {
        "rainbow_cssc-FruitbotEasy-v0-seed1-c228481d0e",
        "rainbow_cssc-FruitbotEasy-v0-seed1-b0f3a432d6",
    }


def test_table_2_at_quick_is_the_small_study_cut_short():
    study = runs_of([TABLE2], Request.parse("mini", "starpilot easy", "1"))
    short = {"total_timesteps": 300_032, "eval_frequency": 50_005}
    assert [run.args for run in runs_of([TABLE2], Request())] == [
        replace(run.args, **short) for run in study
    ]


@pytest.mark.parametrize(("seeds", "has_gain"), [("1", False), ("2", False), ("3", True)])
def test_a_gain_on_one_game_needs_three_seeds(seeds, has_gain, tmp_path):
    request = Request.parse("quick", seeds=seeds)
    gain = made_up(TABLE2, request, tmp_path, train=[4, 5.5], test=[3, 4]).tables[0].rows[1][-2]
    if has_gain:  # StarPilot's range starts at 2.5, so the score has doubled.
        assert gain.low < 100 < gain.high < 105
    else:
        assert gain == "n/a"


@pytest.mark.slow
def test_table_2_writes_the_files_that_the_manual_names(tmp_path):
    files = made_up(TABLE2, Request(), tmp_path, train=[4, 6], test=[2, 3]).write(tmp_path)
    names = {str(file.relative_to(tmp_path)) for file in files}
    assert names >= {f"quick/cssc/table2{end}" for end in (".md", ".csv", ".tex", "-2.csv")}
    assert ",with bigram CSSC,0.403," in (tmp_path / "quick/cssc/table2.csv").read_text()


@pytest.mark.parametrize(
    ("test", "labels", "has_gain"),
    [
        ([0.5, 0.8], ["NOT above: base", "NOT above: bigram"], False),
        ([0.5, 3], ["NOT above: base", "above"], True),
    ],
)
def test_a_test_score_is_labelled_by_blind_play_on_unseen_levels(test, labels, has_gain, tmp_path):
    request = Request.parse("quick", "fruitbot", "3")
    rows = made_up(TABLE2, request, tmp_path, train=[4, 6], test=test).tables[0].rows
    assert [row[-1] for row in rows[:4]] == ["above", "above", *labels]
    assert (rows[3][-2] != "n/a") == has_gain


def test_mini_trains_small_agents_on_the_papers_levels():
    easy, hard, atari = ("pooled", 200), ("pooled", 500), ("pooled", 0)
    for target in select("all", "cssc"):
        declared = runs_of([target], MINI)
        if target.name != "controls-shuffled":
            assert bool(declared) == bool(runs_of([target], Request("smoke"))), target.name
            assert {(run.args.encoder, len(run.levels)) for run in declared} <= {
                easy,
                hard,
                atari,
                ("pooled", 10),
            }


def made_up(target, request, results, train, test):
    """Blind play scores 1, and an arm `train[arm]` and `test[arm]`; CSSC's varies by ± 0.02."""
    for job in in_turn([target], request):
        if job.kind == "blind_returns":
            row = {"task": next(iter(job.options["tasks"])), "random": -3, "constant": 1}
            rows = [row | {"bar": 1.5}]
        elif job.kind == "unseen_features":
            (run,) = job.after
            ranked = 50 + run.args.seed / 10 + 20 * (run.arm == "bigram")
            rows = [{"all_features": 60, "majority": 20, "ranked_bigrams": ranked}]
            rows[0]["ranked_unigrams"] = 50 + run.args.seed / 10
        elif job.kind == "ranked_triplets":
            rows = [{"share": 0.5}]
        else:
            (run,) = job.after
            arm = {"base": 0, "bigram": 1, "shuffled": 2, "unigram": 2}[run.arm]
            noise = 0.01 * (run.args.seed - 3) * (run.arm in ("bigram", "unigram"))
            rows = [
                {"task": run.env_id, "split": prefix + split, "step": 1, "return": own[arm] + noise}
                for split, own in (("train", train), ("test", test))
                for prefix in (["", "final_"] if job.kind == "curves" else ["final_"])
            ]
        store_rows(job, rows, results)
    return Outcome(target, request, results)


def words(outcome):
    """The control's are on training, test, the area, and training against the shuffled arm."""
    return [verdict.word for verdict in outcome.verdicts]


def test_a_gain_is_supported_as_small_scale_evidence(tmp_path):
    outcome = made_up(CONTROL, MINI, tmp_path, train=[4, 6, 6], test=[2, 3, 3])
    assert words(outcome) == ["supported", "supported", "supported", "inconclusive"]
    assert outcome.verdicts[0].qualifier == "small-scale evidence"
    assert outcome.verdicts[1].parts[0].interval().mean == pytest.approx(1)


def test_an_arm_that_is_not_above_blind_play_is_labelled_and_gets_no_gain_or_verdict(tmp_path):
    outcome = made_up(CONTROL, MINI, tmp_path, train=[1.4, 6, 4], test=[2, 3, 3])
    assert words(outcome) == ["not tested", "not tested", "not tested", "supported"]
    rows = {row[0]: row[1:5] for row in as_cells(outcome.tables[0])}
    assert "Rainbow (not above blind play: base)" in rows
    assert rows["bigram − Rainbow"] == ["n/a"] * 4
    assert outcome.verdicts[0].parts[0].untested == "not above blind play: base"


def test_test_scores_below_blind_play_mean_that_neither_generalises(tmp_path):
    outcome = made_up(CONTROL, MINI, tmp_path, train=[4, 6, 4], test=[-2, -1, -2])
    assert words(outcome) == ["supported", "not tested", "supported", "supported"]
    assert outcome.verdicts[1].parts[0].untested.endswith("so neither generalises")
    assert outcome.verdicts[0].parts[0].interval().mean == pytest.approx(2)


def test_the_recorded_control_has_little_power_in_proportion():
    (part,) = Outcome(CONTROL, MINI, store.RECORDED).verdicts[0].parts
    assert part.paper == pytest.approx(3.43)
    assert part.expected == pytest.approx(3.43 * (4.47 + 0.66) / (26.2 + 0.66), abs=0.01)
    assert power(part).chance == pytest.approx(0.09, abs=0.005)


@pytest.mark.slow
def test_a_request_without_hard_mode_says_so_and_judges_the_rest(tmp_path):
    easy = Request.parse("mini", "starpilot easy")
    outcome = made_up(TABLE2, easy, tmp_path, train=[6, 4], test=[2, 3])
    assert words(outcome) == ["inconclusive", "supported", "not tested", "not tested"]
    assert "points the other way" in outcome.verdicts[0].qualifier
    assert {row[4] for row in as_cells(outcome.tables[0]) if row[0] == "hard"} == {"not run"}
    (gain,) = outcome.verdicts[1].parts
    base, bigram = (runs.EASY.paper["Starpilot", "test", method].mean for method in runs.BIGRAM)
    assert gain.expected == pytest.approx((bigram - base) * (2 - 1) / (base - 1))
    figure = made_up(*select("figure2", "cssc"), easy, tmp_path, [6, 4], [2, 3]).figure()
    assert [[text.get_text() for text in axes.texts] for axes in figure.axes] == [[], ["not run"]]
    assert {run.env_id for run in runs_of(select("figure10", "cssc"), MINI)} == {"StarpilotEasy-v0"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "games", "expected"),
    [
        ("table1", "", ["supported", "supported", "supported"]),
        ("table5", "", ["supported", "supported", "inconclusive"]),
        ("table5", "bigfish,starpilot,chaser,coinrun,fruitbot,dodgeball", ["supported"] * 2),
        ("table6", "starpilot hard", ["supported", "not tested"]),
        ("table7", "", ["inconclusive", "supported"]),
        ("table8", "pong", ["supported"]),
    ],
)
def test_the_papers_claims_are_judged_at_mini(name, games, expected, tmp_path):
    request = Request.parse("mini", games, "3")
    outcome = made_up(*select(name, "cssc"), request, tmp_path, [6, 9, 9], [4, 6, 6])
    assert words(outcome)[: len(expected)] == expected


def test_the_control_tells_which_form_of_the_loss_took_effect(tmp_path):
    outcome = made_up(*select("controls-loss-ppo", "cssc"), MINI, tmp_path, [6, 6, 6], [4, 4, 4])
    assert words(outcome) == ["inconclusive", "supported"]
    assert outcome.verdicts[1].parts[0].interval().mean == pytest.approx(20)


def test_a_gap_is_set_against_the_papers_in_proportion_to_the_training_lead(tmp_path):
    request = Request.parse("mini", "starpilot")
    outcome = made_up(*select("table7", "cssc"), request, tmp_path, [6, 7, 7], [4, 6, 6])
    unigram, _ = outcome.verdicts[0].parts
    assert unigram.interval().mean == pytest.approx((6 - 4) - (7 - 6))
    assert unigram.paper == pytest.approx((27.19 - 19.82) - (26.19 - 22.12))
    assert unigram.strength == pytest.approx((6 - 1) / (27.19 - 1))


@pytest.mark.slow
def test_an_atari_score_is_played_by_the_weights_and_not_read_from_training(tmp_path):
    (target,) = select("table8", "cssc")
    job = next(iter(target.needs(Request("smoke")))).measurement
    rainbow_cssc.train(replace(job.after[0].args, run_dir=tmp_path, cuda=False))
    assert logs.scores(tmp_path, cuda=False).empty
    scores = job.function(tmp_path, cuda=False)
    assert scores.to_dict("records") == [{"task": "Pong-v5", "split": "final_train", "return": 0}]


def test_a_game_that_table_8_lacks_is_played_at_mini_with_no_published_figure(tmp_path):
    (target,) = select("table8", "cssc")
    assert "SpaceInvaders-v5" not in {run.env_id for run in runs_of([target], Request("paper"))}
    games, across = made_up(target, MINI, tmp_path, train=[200, 300], test=[0, 0]).tables[:2]
    papers = {row[0]: row[2] and row[2].mean for row in games.rows}
    assert papers == {"Breakout": 417.9, "Pong": 20.7, "SpaceInvaders": ""}
    assert [row[2] for row in across.rows] == ["", ""]


@pytest.mark.parametrize(("base", "bars"), [(1, []), (2, [100 * 3 / (30.5 - 1.7)])])
def test_figure_5_draws_a_gain_only_if_both_arms_are_above_blind_play(base, bars, tmp_path):
    (target,) = select("figure5", "cssc")
    outcome = made_up(target, Request.parse("mini", "breakout"), tmp_path, [base, 5], [0, 0])
    panel = target.figure(outcome.data).axes[1]
    assert [bar.get_width() for bar in panel.patches] == pytest.approx(bars, rel=0.02)
    assert ("not above blind play" in panel.get_yticklabels()[0].get_text()) == (not bars)


def as_if_stopped(target, results):
    """A recorded target, had each of its runs been resumed once."""
    request = recorded_request(target)
    for job in in_turn([target], request, store.RECORDED):
        mark = job.done_file(store.RECORDED)
        about = json.loads(mark.read_text())
        for run in about["runs"].values():
            run["resumes"] = [{"step": 32, "script_sha256": run["script_sha256"]}]
        store.write(job.done_file(results), store.csv_text(mark), about)
    return Outcome(target, request, results)


@pytest.mark.slow
def test_a_stopped_runs_training_curve_is_in_no_table_or_verdict(tmp_path):
    control = as_if_stopped(CONTROL, tmp_path)
    assert as_cells(control.tables[0])[0][1:5:3] == ["4.5 [4.1, 4.8]", "not run"]
    assert words(control) == ["inconclusive", "not tested", "not tested", "inconclusive"]
    assert control.notes[0].startswith("Stopped in training")
    assert control.figure().axes[0].lines
    baselines = as_if_stopped(*select("baselines", "checks"), tmp_path)
    assert {row[3] for row in baselines.tables[0].rows} == {None}


@pytest.mark.slow
def test_the_learning_check_uses_training_episodes_only_of_runs_that_were_never_stopped(tmp_path):
    (target,) = select("learning", "checks")
    outcome = Outcome(target, recorded_request(target), store.RECORDED)
    assert as_cells(outcome.tables[0])[0][1:3] == ["3.6", "4.0"]
    assert as_cells(as_if_stopped(target, tmp_path).tables[0])[0][1:3] == ["n/a", "4.0"]


def test_the_learning_check_sets_each_arm_beside_blind_play_on_its_own_levels():
    (target,) = select("learning", "checks")
    outcome = Outcome(target, recorded_request(target), store.RECORDED)
    arms = {row[1]: row[2:] for row in as_cells(outcome.tables[-1])}
    assert arms["PPO, base"] == ["3.91", "2.00", "5.00", "0 of 1", "NOT above"]
    # The mean of each expert's 8.8, 19.7 and 21.6 on its own level.
    assert arms["expert"] == ["16.70", "-3.17", "1.33", "3 of 3", "above"]
    assert outcome.verdicts[0].parts[1].untested == "not above blind play: base"


@pytest.mark.parametrize(
    ("score", "share"), [(6.2, "80"), (5.2, "61"), (2.1, "NOT above blind play")]
)
def test_the_outside_check_compares_leads_over_blind_play(score, share, tmp_path):
    (target,) = select("baselines", "checks")
    for job in in_turn([target], MINI):
        row = {"task": "StarpilotEasy-v0", "split": "train", "step": 1_000_000, "return": score}
        rows = [row, row | {"step": 900_000, "return": 0}]
        if job.kind == "played_scores":
            rows = [row | {"split": "final_train"}]
        if job.kind == "blind_returns":
            rows = [{"task": row["task"], "random": 2, "constant": 1, "bar": 2.5}]
        store_rows(job, rows, tmp_path)
    assert as_cells(Outcome(target, MINI, tmp_path).tables[0])[-1][-1] == share
