"""What is said of a target beside its tables."""

import pytest

from reproduce.model.request import SCALES, Request
from reproduce.output.outcome import Outcome
from reproduce.papers.catalogue import TARGETS, select
from reproduce.runner.machine import Machine
from reproduce.runner.plan import describe_plan
from reproduce.runner.wanted import in_turn


@pytest.mark.slow
@pytest.mark.parametrize("scale", SCALES)
def test_every_target_plans_and_shows_as_not_run(scale, tmp_path):
    assert "To do: " in describe_plan(
        in_turn(TARGETS, Request(scale)),
        tmp_path,
        Machine.parse(device="cpu"),
    )
    for target in TARGETS:
        outcome = Outcome(target, Request(scale), tmp_path)
        assert {verdict.word for verdict in outcome.verdicts} <= {"not tested"}
        assert (outcome.notes == ["Not run."]) == bool(outcome.needs)
        assert outcome.figure() is None


def test_the_scope_gives_each_suites_seeds(tmp_path):
    scope = Outcome(
        select("table2", "cssc")[0], Request.parse("paper", "heist", "2"), tmp_path
    ).scope()
    assert "Heist (easy), 2 seeds; Heist (hard), 2 of 3 seeds" in scope["Games"]


def test_the_scope_gives_each_games_seeds(tmp_path):
    request = Request.parse("mini", "bigfish, coinrun, fruitbot, pong")
    games = Outcome(select("table2", "distill")[0], request, tmp_path).scope()["Games"]
    assert set(games.split("; ")) == {
        "Pong (Atari), 3 seeds",
        "Bigfish, Fruitbot (easy), 5 seeds",
        "Coinrun (easy), 3 seeds",
    }


@pytest.mark.parametrize(
    ("name", "games", "reduced"),
    [("table2", "", "4 of 8 games"), ("figure8", "coinrun, bigfish, jumper", "4 of 50 levels")],
)
def test_a_result_names_whatever_was_reduced(name, games, reduced, tmp_path):
    (target,) = select(name, "distill")
    core, paper = (Outcome(target, Request.parse(s, games), tmp_path) for s in ("core", "paper"))
    assert reduced in core.limits()["Reduced to"]
    assert not paper.limits()
