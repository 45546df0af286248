"""The cases in which a plain rule would give an unfair verdict."""

import shutil

import pandas as pd
import pytest

from reproduce.measures import store
from reproduce.model.claims import Comparison, decide
from reproduce.model.pooling import pooled
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome
from reproduce.output.recorded import recorded_request
from reproduce.papers.catalogue import TARGETS, select
from reproduce.papers.distill import pixel_figures, trends
from reproduce.runner.wanted import wanted_by
from tests.reproduce.support import store_rows


def seeds(*values):
    return pd.Series(values, dtype=float).rename_axis("seed")


def test_students_that_are_stuck_on_one_action_are_named_and_get_no_verdict(tmp_path):
    (target,) = select("table1", "distill")
    shutil.copytree(store.RECORDED / "measurements", tmp_path / "measurements")
    for need in target.needs(request := recorded_request(target)):
        if need.labels["size"] > 1:
            rows, _ = store.read(need.measurement.done_file(tmp_path))
            store_rows(
                need.measurement, rows.assign(dim3=100, all_features=100, majority=100), tmp_path
            )
    outcome = Outcome(target, request, tmp_path)
    assert {verdict.word for verdict in outcome.verdicts} == {"not tested"}
    assert "Stuck on one action: 160" in outcome.notes[0]


def test_ties_are_left_out_of_a_count_of_games():
    def verdict(*leads):
        return Comparison("", pd.Series(leads).rename_axis("game"), 0.5, wins=True).verdict()

    assert verdict(*[0] * 12) == "not tested"
    assert verdict(*[1] * 6, *[0] * 6) == "supported"
    assert verdict(*[-1] * 6, *[0] * 6) == "contradicted"


@pytest.mark.parametrize(("student", "word"), [(10, "supported"), (1, "contradicted")])
def test_only_a_student_that_falls_short_contradicts_parity(student, word, monkeypatch):
    returns = {"expert": seeds(6, 6.1, 5.9), "student": seeds(*[student] * 3)}
    monkeypatch.setattr(pixel_figures, "games_in", lambda data: ["Coinrun"])
    monkeypatch.setattr(pixel_figures, "experts_lead", lambda data, game: 5)
    monkeypatch.setattr(pixel_figures.runs, "score", lambda data, game, name: returns[name])
    monkeypatch.setattr(pixel_figures.runs, "why_untested", lambda *_: None)
    assert decide(list(pixel_figures.matches_experts(["Coinrun"], pd.DataFrame()))) == word


def test_a_level_that_ends_at_once_is_counted_and_left_out_of_the_means(tmp_path):
    (target,) = select("table2", "distill")
    request = Request.parse("core", "jumper")
    for need in wanted_by(target, request).needs:
        ends_at_once = need.measurement.after[0].args.level == 2
        row = {"pixels": 4_000 if ends_at_once else 100, "maps": 1 if ends_at_once else 200}
        store_rows(
            need.measurement, [row | {"network": n} for n in ("expert", "student")], tmp_path
        )
    outcome = Outcome(target, request, tmp_path)
    assert outcome.tables[0].rows[0][2].mean == 100
    assert "left out: 1 (JumperEasy-v0:2)" in " ".join(outcome.notes)


def test_games_are_pooled_but_any_one_can_refute():
    def verdict(*games):
        parts = {str(n): Comparison(str(n), seeds(*game), 0) for n, game in enumerate(games)}
        return decide(list(pooled("lead", parts)))

    assert verdict((0, 2, 1), (2, 0, 1.1)) == "supported"
    assert verdict((9, 9.1, 8.9), (-1, -1.1, -0.9)) == "contradicted"


def test_a_trend_needs_no_clear_rise_at_every_step_but_allows_no_clear_fall():
    rising = {2: seeds(0, 0, 0), 4: seeds(3, 3.1, 2.9)}
    assert decide(list(trends.trend(rising | {8: seeds(3.1, 3, 3)}))) == "supported"
    assert decide(list(trends.trend(rising | {8: seeds(2, 2.11, 1.89)}))) == "contradicted"


def test_no_sentence_is_judged_twice():
    wordings = [claim.wording for target in TARGETS for claim in target.claims]
    assert len(wordings) == len(set(wordings))
