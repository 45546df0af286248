"""What the targets declare, checked against the papers without training anything."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pytest
import tyro

from algos import rainbow_cssc
from reproduce._audit import audit
from reproduce._catalogue import TARGETS, require_games, select
from reproduce._cost import load_speeds, total_steps
from reproduce._cssc import published
from reproduce._jobs import Run, in_order
from reproduce._outcome import Outcome
from reproduce._plan import describe_plan
from reproduce._request import SCALES, Request
from reproduce._tables import Published, Table, ours
from reproduce._wanted import in_turn


def runs(name, paper="", **request):
    return [
        job
        for job in in_order(in_turn(select(name, paper), Request.parse(**request)))
        if isinstance(job, Run)
    ]


def names(*arguments, **request):
    return {run.name for run in runs(*arguments, **request)}


@pytest.mark.parametrize(("paper", "tables", "figures"), [("distill", 5, 17), ("cssc", 8, 15)])
def test_targets_follow_the_papers_numbering(paper, tables, figures):
    expected = [f"table{n + 1}" for n in range(tables)] + [f"figure{n + 1}" for n in range(figures)]
    assert [
        target.name for target in select("all", paper) if "controls" not in target.name
    ] == expected


def test_the_papers_scale_is_the_papers_protocol():
    pixel = Counter(
        (run.algorithm, run.args.total_timesteps, len(run.after))
        for run in runs("all", scale="paper")
        if run.env_id
    )
    assert pixel == {
        ("rainbow_expert", 3_000_000, 0): 5 * 10,
        ("rainbow_expert", 750_000, 0): 3 * 50 * 5,
        ("distill_amn", 750_000, 5): 10,
        ("distill_amn", 200_000, 50): 3 * 5,
        ("rainbow_cssc", 25_000_000, 0): 12 * 3,
        ("rainbow_cssc", 30_000_000, 0): 8 * 2 * 3,
        ("rainbow_cssc", 50_000_000, 0): 38 * 2,
        ("ppo_cssc", 25_000_000, 0): 16 * (3 + 2) * 3,
    }
    assert sum(map(total_steps, runs("table5", "distill", scale="paper"))) == 20 * (
        24 * 50_000 + 51 * 25_000
    )
    # The 150 repetitions end within a block.
    assert sum(map(total_steps, runs("figure1", "distill", scale="paper"))) == 155 * 12 * 75_000


@pytest.mark.parametrize(
    ("paper", "name"), [("distill", "table4"), ("cssc", "table3"), ("cssc", "table4")]
)
def test_the_settings_that_run_at_the_papers_scale_are_those_it_prints(paper, name, tmp_path):
    (table,) = Outcome(select(name, paper)[0], Request("paper"), tmp_path).tables
    frame = table.frame().astype(str)
    assert (
        frame.filter(like="paper").to_numpy().tolist()
        == frame.filter(like="ours").to_numpy().tolist()
    )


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


def test_tables_share_their_runs():
    assert names("table2", "distill", scale="paper") == names("table3", "distill", scale="paper")
    assert names("table6", "cssc", scale="paper") < names("table2", "cssc", scale="paper")
    assert names("table1", "distill", scale="quick") < names("table5", "distill", scale="paper")


def test_more_seeds_add_runs_and_another_budget_shares_none():
    assert names("all", scale="core", seeds="1") < names("all", scale="core", seeds="6")
    assert not names("all", scale="core") & names("all", scale="core", budget="0.5")


def test_a_student_of_other_games_is_another_run_with_the_same_experts():
    few, more = (
        names("table2", "distill", scale="core", games=g) for g in ("pong", "pong,breakout")
    )
    assert {name.partition("-")[0] for name in few - more} == {"distill_amn"} and len(
        few & more
    ) == 3


def test_run_names_are_frozen():
    """Users' results folders hold these names."""
    frozen = {
        "c51_pendulum_madelon-seed1-51b4567822",
        "distill_pendulum_madelon-seed1-f67d11b9ff",
        "rainbow_expert-Breakout-v5-seed1-bb772dcf07",
        "distill_amn-Breakout-v5-seed1-9199df7195",
        "rainbow_cssc-StarpilotEasy-v0-seed1-aae5520710",
        "ppo_cssc-BigfishEasy-v0-seed1-6cc4240941",
    }
    assert frozen <= names("all", scale="paper")


@pytest.mark.parametrize(
    ("scale", "digest"), [("smoke", "006b76f553"), ("core", "83f3adbcea"), ("paper", "640f38a816")]
)
def test_every_released_run_keeps_its_name(scale, digest):
    """The digests are of the names at commit 4236387."""
    released = names("all", scale=scale) | names("all", "checks", scale=scale)
    assert hashlib.sha256(" ".join(sorted(released)).encode()).hexdigest()[:10] == digest


def test_a_name_ignores_logging_and_new_flags_but_not_settings():
    @dataclass
    class Later(rainbow_cssc.Args):
        new_flag: bool = False

    name = Run(rainbow_cssc.Args(cssc_coef=0)).name
    assert Run(Later(cssc_coef=0.0, cuda=False, track=True, run_dir=Path("x"))).name == name
    assert (
        Run(Later(cssc_coef=0, new_flag=True)).name
        != name
        != Run(rainbow_cssc.Args(cssc_coef=0, gamma=0.9)).name
    )


def test_flags_rebuild_the_declared_arguments():
    for run in {run.algorithm: run for run in runs("all", scale="smoke")}.values():
        place = {"experts": tuple(e.folder(Path("/r")) for e in run.after)} if run.after else {}
        expected = replace(run.args, run_dir=run.folder(Path("/r")), cuda=False, **place)
        assert tyro.cli(type(run.args), args=run.flags(Path("/r"), cuda=False)) == expected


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
    ("action", "message"),
    [
        (
            lambda: Request.parse("quik"),
            "SCALE must be one of smoke, quick, mini, core, paper, not 'quik'. Did you mean quick",
        ),
        (lambda: Request.parse("quick", games="pong,bigfsh"), "nearest names: BigfishEasy-v0"),
        (lambda: Request.parse("quick", seeds="0"), "SEEDS must be"),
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


def test_the_audit_finds_the_known_differences():
    distillation, one_pixel, cssc, ppo, bigfish = (table.cells() for table in audit())
    assert [row[1:3] for row in one_pixel] == [["465", "153"], ["245", "83"], ["129", "45"]]
    below_one_key = {(row[0], row[1]): row[-1] for row in bigfish}
    assert below_one_key["PPO, easy", "test"] == "base, unigram, bigram"
    assert below_one_key["Rainbow, hard", "test"] == "base"
    assert [row[2] for row in distillation if row[3] == "differs"] == [
        "93.6 at 3 levels, 93.43 at 4",
        "1443 (193) against 1497 (203)",
    ]
    means = [row[2] for row in cssc if row[1].startswith("0.")]
    assert (
        " ".join(means) == "0.2995 0.3956 0.4131 0.1161 0.1811 0.2006 0.0815 0.1234 0.0354 0.0860"
    )
    assert "25 of 38 higher, on one seed" in [row[2] for row in cssc]
    assert [row[2] for row in ppo] == ["0.053", "0.056", "0.048", "0.341"]


def test_the_papers_own_scores_reproduce_the_audit_through_table_2():
    """The path from measurements to a table and its verdicts, on data whose answer is known."""
    data = pd.DataFrame(
        {
            "kind": "scores",
            "suite": suite,
            "game": game,
            "split": f"final_{split}",
            "method": method,
            "seed": 1,
            "return": cell.mean,
        }
        for suite, scores in (("easy", published.EASY), ("hard", published.HARD))
        for (game, split, method), cell in scores.items()
    )
    (target,) = select("table2", "cssc")
    assert target.claims[1].test(data)[0].excuse == "blind play was not measured"
    standings = pd.DataFrame(
        {"kind": "standing", "agent": "Rainbow", "arm": method, "played": f"{game}Easy-v0"}
        for game, _, method in published.EASY
    )
    data = pd.concat([data, standings.assign(own=1, bar=0)], ignore_index=True)
    cells = target.tables(Request("paper"), data)[0].cells()
    assert (
        " ".join(row[4] for row in cells)
        == "0.2995 0.4131 0.1161 0.2006 0.0815 0.1234 0.0354 0.0860"
    )
    (comparison,) = target.claims[1].test(data)
    assert comparison.verdict() == "supported" and str(comparison).endswith("12 games")


def test_a_table_keeps_its_numbers_and_escapes_its_text():
    table = Table(
        "50% & more",
        ["a_b", "paper", "ours"],
        [["x", Published(1, 0.5), ours(pd.Series([1, 2, 3]))], ["y", Published(2), None]],
        1,
    )
    assert table.cells() == [["x", "1.0 (0.5)", "2.0 [-0.5, 4.5]"], ["y", "2.0", "not run"]]
    assert table.frame().iloc[0].tolist() == pytest.approx(
        ["x", 1, 0.5, 2, -0.484, 4.484, 3], abs=1e-3
    )
    assert r"50\% \& more" in table.latex("") and r"a\_b" in table.latex("")
