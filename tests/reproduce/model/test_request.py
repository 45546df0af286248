"""Requests as people type them."""

import pytest

from reproduce.model.request import Request
from reproduce.papers.catalogue import require_games, select
from tests.reproduce.support import runs


def test_requests_as_people_type_them():
    assert Request.parse(" Quick ", "Pong, big fish,", " 3", "10%") == Request.parse(
        "quick", "bigfish,ALE/Pong-v5", "3", "0.1"
    )
    assert (
        Request.parse("core", "bigfish,pong", "3", "1/10").folder()
        == "core_games-bigfish+pong_seeds-3_budget-0.1"
    )
    assert {run.env_id for run in runs("table2", "cssc", scale="quick", games="heist hard")} == {
        "HeistHard-v0"
    }
    assert select("Fig. 5", "CSSC") == select("figure5", "cssc")


@pytest.mark.parametrize(
    ("typed", "seeds"),
    [("3", (1, 2, 3)), ("4-5", (4, 5)), (" 5, 4 ", (4, 5)), ("4 – 5", (4, 5)), ("4-4", (4,))],
)
def test_seeds_are_counted_or_named(typed, seeds):
    request = Request.parse("core", seeds=typed)
    assert request.only_seeds == seeds
    assert Request.parse("core", seeds=request.variables()["SEEDS"]) == request


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (
            lambda: Request.parse("quik"),
            "SCALE must be one of smoke, quick, mini, core, paper, not 'quik'. Did you mean quick",
        ),
        (lambda: Request.parse("quick", games="pong,bigfsh"), "unknown game .bigfsh."),
        (lambda: Request.parse("quick", seeds="0"), "SEEDS must be"),
        (lambda: Request.parse("quick", seeds="100000"), "SEEDS must be .* from 1 to 1,000"),
        (lambda: Request.parse("quick", seeds="9" * 20), "SEEDS must be .* from 1 to 1,000"),
        (lambda: Request.parse("quick", seeds="5-4"), "runs backwards"),
        (lambda: select("figure 1 2", ""), "no target"),
        (lambda: Request.parse("quick", budget="2"), "BUDGET must be"),
        (lambda: select("figure1-5", ""), "no target"),
        (lambda: select("table8", "distill"), "no target 'table8' in PAPER=distill"),
        (
            lambda: require_games(select("table2", ""), Request.parse("quick", "ninja")),
            "GAMES names Ninja",
        ),
    ],
)
def test_bad_requests_name_their_cause(action, message):
    with pytest.raises(SystemExit, match=message):
        action()
