"""What `make plan` says of claims, and what it proposes for a number of hours."""

import re
import shlex

import numpy as np
import pytest
from scipy import stats

from reproduce.cli import main
from reproduce.model.claims import Expected
from reproduce.output.forecast import pooled_power, suite_powers


def plan(capsys, results, **options):
    words = [f"--{name}={value}" for name, value in options.items()]
    main(["plan", "table2", f"--results={results}", "--device=cpu", *words])
    return capsys.readouterr().out


def wall_hours(text):
    return float(
        re.search(r"wall time is about ([\d,.]+) h", " ".join(text.split()))[1].replace(",", "")
    )


@pytest.mark.slow
def test_a_proposal_fits_and_its_commands_are_the_ones_that_were_costed(tmp_path, capsys):
    printed = re.findall(r"^    make (.*)", plan(capsys, tmp_path, hours="6000 h"), re.MULTILINE)
    hours = []
    for line in printed:
        variables = dict(word.split("=", 1) for word in shlex.split(line)[1:])
        assert int(variables["SEEDS"]) >= 3 and variables.pop("RESULTS") == str(tmp_path)
        assert variables.pop("DEVICE") == "cpu"
        hours.append(
            wall_hours(plan(capsys, tmp_path, **{k.lower(): v for k, v in variables.items()}))
        )
    assert len(hours) == 2 and 3_000 < sum(hours) <= 6_001


@pytest.mark.parametrize(
    ("hours", "message"),
    [("0", "HOURS must be"), ("1,000", "HOURS must be"), ("nan", "HOURS must be")],
)
def test_hours_that_will_not_do(hours, message, tmp_path, capsys):
    with pytest.raises(SystemExit, match=message):
        plan(capsys, tmp_path, hours=hours, paper="distill")


def test_too_few_hours_propose_no_command(tmp_path, capsys):
    text = plan(capsys, tmp_path, hours="0.1", paper="distill")
    assert "no test of a claim fits in 0.1 h" in " ".join(text.split())
    assert "make reproduce" not in text


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"scale": "smoke"}, "No claim is tested: SCALE=smoke cuts the runs short"),
        ({"scale": "core", "seeds": "2"}, "inconclusive with 2 seeds"),
        ({"scale": "core"}, "chance of support from 3 seeds"),
    ],
)
def test_the_plan_says_what_each_claim_could_show(options, said, tmp_path, capsys):
    assert said in " ".join(plan(capsys, tmp_path, **options).split())


def test_each_suite_has_its_own_power_from_its_own_seeds():
    pong, bigfish = Expected(1.0, 2.0), Expected(2.0, 1.0)
    seeds = {"Pong-v5": set(range(10)), "BigfishEasy-v0": set(range(5))}
    found = suite_powers({"Pong-v5": pong, "BigfishEasy-v0": bigfish}, seeds, 1)
    assert set(found) == {pooled_power([pong], 10), pooled_power([bigfish], 5)}


def test_the_power_is_that_of_simulated_studies():
    games = [Expected(1.0, 2.0), Expected(2.0, 1.0)]
    seeds = np.random.default_rng(0).normal([1, 2], [2, 1], (20_000, 4, 2)).mean(2)
    supported = stats.ttest_1samp(seeds, 0, axis=1).confidence_interval().low > 0
    assert pooled_power(games, 4) == pytest.approx(supported.mean(), abs=0.015)
