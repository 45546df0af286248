"""The distillation paper's pixel targets: their rows of settings, and verdicts on made-up data."""

import re

import numpy as np
import pandas as pd
import pytest

from analysis.runs.play import task_returns
from reproduce.measures import store
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome
from reproduce.output.recorded import recorded_request
from reproduce.output.report import users_outcome
from reproduce.output.review import review
from reproduce.output.screen import screen
from reproduce.output.tables import as_cells
from reproduce.output.verdicts import claims_table, comparisons_table, word
from reproduce.papers.catalogue import require_games, select
from reproduce.papers.distill.pixel_figures import mean_over_levels
from reproduce.papers.distill.scales import ATARI, BIGFISH
from reproduce.runner.wanted import in_turn
from tests.reproduce.support import names, runs, runs_of, store_rows

MINI = Request("mini")


def test_no_fruitbot_level_is_in_two_seeds_or_among_the_unseen():
    trained = runs("table2", "distill", scale="mini", games="fruitbot", seeds="7")
    students = [run for run in trained if run.after]
    assert [len(run.levels) for run in students] == [8] * 7
    assert [level for run in students for level in run.levels] == list(range(201, 257))


@pytest.mark.slow
def test_bigfish_takes_in_order_the_levels_that_one_key_does_not_win():
    def one_key(level):
        task = {"env_id": BIGFISH, "options": {"start_level": level, "num_levels": 1}}
        policies = [lambda seen, held=held: np.full(len(seen), held) for held in range(15)]
        return max(task_returns(policy, task, 1, [0]).item() for policy in policies)

    trained = runs("table2", "distill", scale="mini", games="bigfish", seeds="2")
    levels = sorted(run.args.level for run in trained if not run.after)
    assert levels == [level for level in range(201, 211) if one_key(level) <= 10]
    with pytest.raises(SystemExit, match="BigFish levels for 8 seeds"):
        runs_of(select("table2", "distill"), Request.parse("mini", seeds="9"))


@pytest.mark.parametrize("scale", ["quick", "mini"])
def test_the_results_on_a_scales_own_games_share_their_runs(scale):
    own = names("table2", "distill", scale=scale)
    for name in ("table3", "figure6", "figure9"):
        assert names(name, "distill", scale=scale) == own
    assert names("figure8", "distill", scale=scale) == {name for name in own if "Easy" in name}


def test_mini_has_one_student_a_seed_for_the_papers_five_atari_games():
    trained = runs("table2", "distill", scale="mini")
    students = [run for run in trained if run.after and run.env_id in ATARI]
    assert [run.args.seed for run in students] == [1, 2, 3]
    assert {tuple(expert.env_id for expert in run.after) for run in students} == {ATARI}
    for number in (7, 11, 12, 13, 14):
        assert runs(f"figure{number}", "distill", scale="mini")[-1].name == students[0].name


def test_mini_has_runs_for_every_pixel_table_and_figure():
    for name in ["table2", "table3", *(f"figure{number}" for number in range(6, 18))]:
        experts = [run for run in runs(name, "distill", scale="mini") if not run.after]
        assert {run.args.encoder for run in experts} == {"small"}, name


def test_a_figure_of_one_seed_takes_the_first_that_was_asked_for():
    for name in ("figure10", "figure16"):
        assert {run.args.seed for run in runs(name, "distill", scale="mini", seeds="6-7")} == {6}


def test_games_picks_among_those_that_a_row_has_settings_for():
    table2 = select("table2", "distill")
    assert {run.env_id for run in runs_of(table2, Request.parse("mini", "bigfish"))} == {BIGFISH}
    require_games(table2, Request.parse("quick", "fruitbot, pong"))
    with pytest.raises(
        SystemExit, match=r"names Fruitbot, but at SCALE=core .* covers BigfishEasy"
    ):
        require_games(table2, Request.parse("core", "fruitbot"))


def made_up(name, request, results, blind, **measured):
    """A target in which each kind of measurement has `measured[kind][network][seed - 1]`."""
    (target,) = select(name, "distill")
    for job in in_turn([target], request):
        if job.kind == "blind_returns":
            row = {"random": blind, "constant": blind - 0.3, "bar": blind + 0.1}
            rows = [row | {"task": task} for task in job.options["tasks"]]
        elif job.kind == "salient_pixels":
            seed = job.after[0].args.seed
            counts = {network: own[seed - 1] for network, own in measured[job.kind].items()}
            rows = [{"network": k, "pixels": n, "scaled_sum": n} for k, n in counts.items()]
        else:
            (run,) = job.after
            value = measured.get(job.kind, measured["scores"])[run.role][run.args.seed - 1]
            row = {"split": "eval", "step": 1, "return": value}
            rows = [row | {"task": task["name"]} for task in run.tasks]
        store_rows(job, rows, results)
    return Outcome(target, request, results)


def verdict_on(words, outcome):
    (verdict,) = [verdict for verdict in outcome.verdicts if words in verdict.claim.wording]
    return verdict


@pytest.mark.parametrize(
    ("experts", "students", "word", "lost"),
    [
        ([-17, -17.5, -16.5], [-19.5, -19.9, -19.1], "contradicted", 2.5 / 3.7),
        ([-17, -17.5, -16.5], [-20.7, -20.8, -20.6], "contradicted", 1),
        ([0.5, -0.5, 0], [0.3, -0.6, -0.3], "supported", 0.2 / 20.7),
    ],
)
def test_a_students_loss_on_pong_is_a_share_of_the_lead_over_blind_play(
    experts, students, word, lost, tmp_path
):
    scores = {"expert": experts, "student": students}
    outcome = made_up("figure6", Request.parse("core", "pong"), tmp_path, -20.7, scores=scores)
    verdict = verdict_on("On Carnival and Pong", outcome)
    assert verdict.word == word
    assert verdict.parts[0].interval().mean == pytest.approx(-lost)


def test_on_procgen_too_weak_experts_do_not_hide_a_weaker_student(tmp_path):
    """The student loses 2 points of FruitBot's range of 34, which is half of its experts' lead."""
    scores = {"expert": [5, 5.1, 4.9], "student": [3, 3.2, 2.8]}
    outcome = made_up("figure6", Request.parse("mini", "fruitbot", "3"), tmp_path, 1, scores=scores)
    assert verdict_on("Students reproduce", outcome).parts[0].interval().mean == pytest.approx(-0.5)


@pytest.mark.parametrize(
    ("unseen", "word"), [([6, 6.1, 5.9], "contradicted"), ([9, 9.1, 8.9], "supported")]
)
def test_the_coinrun_student_has_to_solve_more_than_blind_play(unseen, word, tmp_path):
    scores = {"expert": [10] * 3, "student": [10] * 3}
    request, returns = Request.parse("core", "coinrun"), {"student": unseen}
    outcome = made_up("figure8", request, tmp_path, 6.9, scores=scores, level_returns=returns)
    assert verdict_on("CoinRun", outcome).word == word


LEARNT = {"expert": [6] * 5, "student": [6] * 5}
FEWER = {"expert": [100] * 5, "student": [50, 52, 48, 51, 49]}
MORE = {"expert": FEWER["student"], "student": FEWER["expert"]}


@pytest.mark.parametrize(
    ("request_", "pixels", "said"),
    [
        (MINI, FEWER, "supported (small-scale evidence)"),
        (MINI, MORE, "inconclusive (small-scale evidence points the other way)"),
        (Request.parse("mini", seeds="3"), FEWER, "supported (small-scale evidence) (with 3 of 5"),
        (Request.parse("core", "bigfish"), MORE, "contradicted (with 1 of 8 games"),
        (Request.parse("quick", seeds="5"), FEWER, "not tested"),
    ],
)
def test_small_agents_can_support_a_claim_but_not_contradict_it(request_, pixels, said, tmp_path):
    outcome = made_up("table2", request_, tmp_path, 1, scores=LEARNT, salient_pixels=pixels)
    verdict = verdict_on("fewer important pixels", outcome)
    said, _, reduced = said.partition(" (with ")
    assert word(verdict).startswith(said)
    assert reduced in outcome.limits().get("Reduced to", "")


def test_atari_and_procgen_are_pooled_apart_and_each_keeps_its_seeds(tmp_path):
    outcome = made_up("table2", MINI, tmp_path, 1, scores=LEARNT, salient_pixels=FEWER)
    parts = verdict_on("fewer important pixels", outcome).parts
    assert [(part.label, part.interval().n) for part in parts if part.role == "decides"] == [
        ("Atari, fall in salient pixels (%), pooled over 5 games", 3),
        ("Procgen, fall in salient pixels (%), pooled over 2 games", 5),
    ]
    shown = " ".join(screen(outcome, [tmp_path]).split())
    assert "(7 games; up to 8 training levels; 3 to 5 seeds)" in shown


def test_a_student_that_is_not_above_blind_play_gets_no_difference_or_verdict(tmp_path):
    request, scores = Request.parse("mini", "fruitbot"), LEARNT | {"student": [1.05] * 5}
    outcome = made_up("table2", request, tmp_path, 1, scores=scores, salient_pixels=FEWER)
    assert {verdict.word for verdict in outcome.verdicts} == {"not tested"}
    assert as_cells(outcome.tables[0])[0][-1] == "NOT above: student"
    assert "student − expert" not in outcome.markdown()
    assert claims_table(outcome.verdicts).rows[1][2] == "not above blind play: student"
    assert re.search(r"not played +50 \[.*\]\*\n\* Not a result", screen(outcome, [tmp_path]))


def test_a_figure_marks_the_network_that_is_not_above_blind_play(tmp_path):
    (target,), request = select("figure13", "distill"), Request("mini")
    made_up("figure9", request, tmp_path, 1, scores=LEARNT | {"student": [1.05] * 5})
    point = dict.fromkeys(["tsne_x", "tsne_y", "pls_x", "pls_y", "action"], 0)
    (need,) = target.needs(request)
    store_rows(need.measurement, [point | {"network": name} for name in LEARNT], tmp_path)
    titles = [axes.get_title().split() for axes in Outcome(target, request, tmp_path).figure().axes]
    assert [" ".join(title) for title in titles[:2]] == [
        "Pong: expert",
        "Pong: student (not above blind play: student)",
    ]


def test_a_level_whose_episodes_seldom_end_counts_at_every_point_of_a_curve():
    solved = pd.DataFrame({"task": "solved", "step": [1, 2, 3, 4, 5], "return": 10})
    failed = pd.DataFrame({"task": "failed", "step": [2, 5], "return": [0, 2]})
    curve = mean_over_levels(pd.concat([solved, failed]).assign(seed=1))
    assert dict(zip(curve["step"], curve["return"], strict=True)) == {2: 5, 3: 5, 4: 5, 5: 6}


def test_the_report_finds_a_study_of_only_some_of_a_scales_games(tmp_path):
    procgen = Request.parse("mini", "fruitbot easy, bigfish easy")
    target = made_up("table2", procgen, tmp_path, 1, scores=LEARNT, salient_pixels=FEWER).target
    outcome = users_outcome(target, Request(), tmp_path)
    assert outcome.request == procgen
    assert outcome.verdicts[0].word == "supported"
    assert "2 of 7 games" in outcome.limits()["Reduced to"]


def test_training_episodes_are_never_taken_for_a_score(tmp_path):
    request = Request.parse("mini", "fruitbot")
    target = made_up("table2", request, tmp_path, 1, scores=LEARNT, salient_pixels=FEWER).target
    for job in in_turn([target], request):
        if job.kind == "scores":
            store_rows(job, store.read(job.done_file(tmp_path))[0].assign(split="train"), tmp_path)
    assert "blind play was not measured" in Outcome(target, request, tmp_path).markdown()


def test_the_default_scale_is_shown_beside_the_recorded_result(tmp_path):
    outcome = made_up("table2", Request(), tmp_path, 1, scores=LEARNT, salient_pixels=FEWER)
    own, recorded = outcome.markdown().split("### Recorded, not from this run")
    assert "1873 [1654, 2093]" in recorded
    assert "1873" not in own
    shown = " ".join(review({outcome: [tmp_path]}).split())
    assert "Breakout 239 3162 [2738, 3586] 70 4309 [3990, 4628]" in shown
    assert "Carnival 616 4238 [4021, 4456] 84 4369 [4273, 4465]*" in shown
    assert "inconclusive (small-scale evidence points the other way)" in shown
    assert "Fruitbot, expert: salient pixels 1 100 " in shown.partition("Did my run agree")[2]


def recorded(name):
    (target,) = select(name, "distill")
    return Outcome(target, recorded_request(target), store.RECORDED)


def test_the_recorded_bigfish_student_agrees_with_the_paper_that_it_does_not_generalise():
    outcome = recorded("figure8")
    assert verdict_on("On BigFish, the student does not generalise", outcome).word == "supported"
    assert verdict_on("better than their experts", outcome).claim.is_ours


def test_recorded_verdicts_say_when_the_papers_size_is_outside_our_interval():
    rows = comparisons_table(recorded("table3").verdicts).rows
    bigfish = next(row for row in rows if "Bigfish" in row[1])
    assert bigfish[3:7] == ["+2.47", "+0.72 [-0.46, +1.89]", "5 seeds", "no"]
    trend = comparisons_table([verdict_on("has a rising trend", recorded("table1"))]).rows[0]
    assert trend[3:7] == ["+4.40", "+2.38 [+1.66, +3.10]", "20 seeds", "no"]


def test_the_smallest_budget_still_leaves_every_run_an_update():
    for run in runs("table2", "distill", scale="smoke", budget="1e-9"):
        assert run.args.total_timesteps >= run.args.learning_starts + run.args.train_frequency
