"""An intervention's levels, and the rules that turn its measurements into an answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from algos.methods import pendulum_lasso
from analysis.runs.play import open_games, procgen_task
from reproduce.model.claims import judge
from reproduce.model.imports import our_method
from reproduce.model.request import MOST_SEEDS, Request
from reproduce.papers.intervention import pendulum, procgen, study

DESIGN = study.Design(primary="clustered", shuffled=study.PLAIN, more_levels="more")


def test_each_seed_has_levels_of_its_own_and_none_is_unseen():
    levels = [level for seed in range(1, MOST_SEEDS + 1) for level in pendulum.levels_of(seed)]
    assert len(set(levels)) == len(levels)
    assert not set(levels) & set(range(100, 200))


def test_the_arms_of_a_seed_share_their_experts_and_levels():
    needs = list(pendulum.needs(Request("mini", only_seeds=(7,))))
    runs = {need.labels["arm"]: need.measurement.after[0] for need in needs}
    design = pendulum.DESIGN
    assert len({run.name for run in runs.values()}) == len(pendulum.ARMS)
    assert {tuple(need.seeds) for need in needs} == {(7,)}
    assert len({tuple(each.name for each in run.after) for run in runs.values()}) == 1
    assert runs[design.primary].after[6].levels == list(range(1_072, 1_084))
    assert runs.pop(design.more_levels).args.own_levels == 12
    assert {run.args.own_levels for run in runs.values()} == {4}
    primary, shuffled = (runs[arm].args for arm in (design.primary, design.shuffled))
    assert replace(primary, shuffle_actions=True) == shuffled != primary


@pytest.mark.parametrize(
    ("needs", "design", "few"),
    [
        (procgen.STARPILOT_STUDENTS.needs, procgen.STARPILOT_STUDENTS.design, 2),
        (procgen.COINRUN_STUDENTS.needs, procgen.COINRUN_STUDENTS.design, 4),
        (procgen.ppo_needs, procgen.PPO_DESIGN, 8),
    ],
)
def test_on_procgen_a_seeds_arms_share_levels_that_are_its_own_and_never_unseen(needs, design, few):
    taken = set()
    for seed in (1, 2, MOST_SEEDS):
        own = [x for x in needs(Request("mini", only_seeds=(seed,))) if x.measurement.after]
        runs = {need.labels["arm"]: need.measurement.after[0] for need in own}
        assert len({run.name for run in runs.values()}) == len(runs) == 6
        assert runs[design.primary].args.clustering_coef > 0
        many = runs.pop(design.more_levels).levels
        assert len(many) == 200
        assert {tuple(run.levels) for run in runs.values()} == {tuple(many[:few])}
        assert not taken & set(many)
        assert all(max(many) < need.measurement.options["first_unseen"] for need in own)
        taken |= set(many)


@pytest.mark.parametrize(("game", "same"), procgen.SAME_ACTIONS.items())
def test_the_actions_that_count_as_one_are_just_those_with_one_effect(game, same):
    rng, films = np.random.default_rng(10_001), [b""] * 15
    with open_games(procgen_task(game, [procgen.FIRST_LEVEL + 1]), 15, [0]) as games:
        for step in range(200):  # Mostly to the right, so that CoinRun's player meets obstacles.
            games.step(np.arange(15) if step % 4 == 3 else np.full(15, rng.choice([7, 7, 8, 4])))
            films = [
                x + frame.tobytes() for x, frame in zip(films, games.observations, strict=True)
            ]
    repeated = [action for action, film in enumerate(films) if films.count(film) > 1]
    assert tuple(repeated) == same and len(set(films)) == 16 - len(same)


def test_an_edited_method_names_other_runs_but_still_finds_the_recorded_ones():
    run = pendulum.students(Request("mini"), range(1, 2), pendulum.ARMS[pendulum.LASSO])
    script = our_method(pendulum_lasso)
    commented, edited = (
        replace(run, copy=replace(script, source=script.source + line))
        for line in (b"# A comment.\n", b"ROTATION = -ROTATION\n")
    )
    assert commented.name == run.name == edited.as_recorded.name != edited.name


def measured(effect=0, rise=0.4, control=300, training=-200, unseen=0):
    """30 seeds, whose own levels matter far more than any arm does."""
    rng, rows = np.random.default_rng(0), []
    arms = {study.PLAIN: (0, 0), "clustered": (rise, effect), "more": (0, control)}
    for seed in range(1, 31):
        luck = rng.normal(0, 1_000)
        for arm, (share, gain) in arms.items():
            noise = 20 * (-1) ** seed * len(arm)
            own = training if arm == "clustered" else -200
            for split, score in {"train": own, "test": unseen + luck + gain + noise}.items():
                rows.append([arm, seed, split, 0.1 + share + noise / 10_000, score, -1_000])
    columns = ["arm", "seed", "split", "share", "return", "bar"]
    return pd.DataFrame(rows, columns=columns).assign(whitened=0.5, commonest=0.4)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"effect": 200}, ["supported", "contradicted", "supported", "supported"]),
        ({"effect": -200}, ["contradicted", "contradicted", "supported", "supported"]),
        ({"effect": 0}, ["inconclusive", "supported", "supported", "supported"]),
        ({"effect": 200, "rise": 0.1}, ["not tested", "not tested", "contradicted", "supported"]),
        ({"effect": 200, "control": 0}, ["not tested", "not tested", "supported", "inconclusive"]),
        ({"training": -1_100}, ["not tested", "not tested", "not tested", "supported"]),
        # On unseen levels, first only the control beats blind play, and then clustering does too.
        ({"unseen": -1_000}, ["not tested", "not tested", "supported", "supported"]),
        ({"unseen": -1_000, "effect": 290}, ["supported", "contradicted", *["supported"] * 2]),
    ],
)
def test_the_primary_question_is_answered_only_when_both_checks_pass(settings, words):
    data = measured(**settings)
    assert [judge(claim, data, None).word for claim in study.claims(DESIGN)] == words


def test_an_arm_that_learnt_nothing_has_no_change_in_the_tables_and_no_point_in_the_picture():
    data = measured(training=-1_100)
    assert study.picture({"": data}).axes[0].get_legend_handles_labels()[1] == [study.PLAIN, "more"]
    for table in study.tables(DESIGN, Request("mini"), data):
        assert table.rows[1][0] == "clustered" and table.rows[1][3:5] == ["", ""]
        assert table.rows[2][4].n == 30


def test_an_arm_that_beats_blind_play_only_on_its_own_levels_is_marked_so():
    data = measured(unseen=-1_000)
    returns, _ = study.tables(DESIGN, Request("mini"), data)
    assert [row[-1] for row in returns.rows[:3]] == [*["NOT above on unseen levels"] * 2, "above"]
    for each, is_drawn in ((data, True), (measured(), False)):
        labels = study.picture({"": each}).axes[0].get_legend_handles_labels()[1]
        assert ("needed to beat blind play" in labels) == is_drawn
