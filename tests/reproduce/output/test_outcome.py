"""What is said of a target beside its tables."""

import pytest

from reproduce.model.request import SCALES, Request
from reproduce.output.outcome import Outcome
from reproduce.papers.catalogue import TARGETS, select
from reproduce.runner.cost import load_speeds
from reproduce.runner.plan import describe_plan
from reproduce.runner.wanted import in_turn


@pytest.mark.parametrize("scale", SCALES)
def test_every_target_plans_and_shows_as_not_run(scale, tmp_path):
    assert "To do: " in describe_plan(
        in_turn(TARGETS, Request(scale)), tmp_path, load_speeds(tmp_path, cuda=False)
    )
    for target in TARGETS:
        outcome = Outcome(target, Request(scale), tmp_path)
        assert {verdict.word for verdict in outcome.verdicts} <= {"not tested"}
        assert ("Not run." in outcome.markdown()) == bool(
            outcome.needs
        ) and outcome.figure() is None


def test_the_scope_gives_each_suites_seeds(tmp_path):
    scope = Outcome(
        select("table2", "cssc")[0], Request.parse("paper", "heist", "2"), tmp_path
    ).scope()
    assert "Heist (easy), 2 seeds; Heist (hard), 2 of 3 seeds" in scope


def test_a_verdict_on_some_of_the_games_says_so(tmp_path):
    core, paper = (
        Outcome(select("table2", "distill")[0], Request(s), tmp_path) for s in ("core", "paper")
    )
    assert "some of the paper's games" in core.qualify("supported") and not paper.qualify(
        "supported"
    )
