"""How well students imitate, the student of one game, and a game that no expert learns."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from algos import distill_amn
from analysis.agents import load_pixel_agent
from analysis.states import load_states
from reproduce.measures import store
from reproduce.model.request import Request, game_name
from reproduce.output.outcome import Outcome
from reproduce.output.recorded import recorded_request
from reproduce.output.tables import as_cells
from reproduce.papers.catalogue import select
from reproduce.papers.distill import single_game
from reproduce.runner.wanted import in_turn
from tests.reproduce.support import names, run_here, runs, store_rows

CORE = Request.parse("core", "breakout, pong, video pinball")  # Three seeds.
BLIND = {"Breakout": 2, "Pong": -20, "VideoPinball": 5_000}
# For each seed: the expert's, the student of all three games', and the single-game student's.
SCORES = {
    "Breakout": ([10, 12, 14], [6, 7, 8], [11, 11, 11]),
    "Pong": ([-10, -10, -10], [-11, -12, -13], None),
    "VideoPinball": ([4_000, 4_000, 4_000], [9_000, 9_000, 9_000], None),
}
PIXELS = ([300, 300, 300], [102, 100, 98], [199, 200, 201])
ACCURACY = ([80, 80, 80], [72, 70, 68], [89, 90, 91])
AGREEMENT = ([100, 100, 100], [60, 60, 60], [75, 75, 75])


def made_up(name, results, scores=SCORES):
    (target,) = select(name, "distill")

    def value(values, run):
        return values[0 if not run.after else 1 if len(run.after) > 1 else 2][run.args.seed - 1]

    for job in in_turn([target], CORE):
        if job.kind == "blind_returns":
            blind = BLIND[game_name(job.env_id)]
            rows = [{"task": job.env_id, "random": blind, "constant": blind - 1, "bar": blind + 1}]
        elif job.kind == "scores":
            (run,) = job.after
            own = {task["name"]: value(scores[game_name(task["name"])], run) for task in run.tasks}
            rows = [{"task": task, "split": "eval", "return": x} for task, x in own.items()]
        else:
            columns = {"pixels": PIXELS, "scaled_sum": PIXELS}
            if job.kind == "pixel_separability":
                columns = {"all_features": ACCURACY}
            columns["agreement"] = AGREEMENT
            rows = [
                {"network": run.role} | {c: value(own, run) for c, own in columns.items()}
                for run in job.after
            ]
        store_rows(job, rows, results)
    return Outcome(target, CORE, results)


def by_name(table):
    return {row[0]: row for row in as_cells(table)}


@pytest.mark.parametrize("name", ["table2", "table3"])
def test_each_result_has_the_students_imitation_beside_it(name, tmp_path):
    rows = by_name(made_up(name, tmp_path).tables[0])
    # On Breakout every seed keeps half, though the leads differ. On Pong: 80 ± 4.30 × 10 / √3.
    assert rows["Breakout"][-3:] == ["60 (no spread)", "50 (no spread)", "above"]
    assert rows["Pong"][-2] == "80 [55, 105]"


def test_a_game_that_its_experts_did_not_learn_is_marked_and_has_no_verdict(tmp_path):
    outcome = made_up("table2", tmp_path)
    assert by_name(outcome.tables[0])["VideoPinball"][-2:] == ["no lead", "NOT above: expert"]
    differences = [row[0] for row in as_cells(outcome.tables[1]) if row[1] == "student − expert"]
    assert differences == ["Breakout", "Pong"]
    pooled, *games = outcome.verdicts[0].parts
    assert "pooled over 2 games" in pooled.label
    assert [part.verdict() for part in games] == ["supported", "supported", "not tested"]


def test_the_recorded_procgen_results_stand_without_the_agreement_that_they_lack():
    (target,) = select("table2", "distill")
    outcome = Outcome(target, recorded_request(target), store.RECORDED)
    fruitbot = by_name(outcome.tables[0])["Fruitbot"]
    assert not outcome.flaw
    assert fruitbot[2] == "1873 [1654, 2093]"
    assert fruitbot[-3] == "not measured"
    assert "[" in fruitbot[-2]


def test_the_control_tells_imitating_from_having_many_games(tmp_path):
    outcome = made_up("controls-single", tmp_path)
    rows = by_name(outcome.tables[0])
    assert [row[1].split()[0] for row in rows.values()] == ["300", "200", "100"]
    assert [cell.split()[0] for cell in rows[single_game.ALONE][-3:]] == ["75", "90", "above"]
    assert [cell.split()[0] for cell in rows[single_game.MANY][-3:]] == ["60", "50", "above"]
    assert [verdict.word for verdict in outcome.verdicts] == [*["supported"] * 3, "contradicted"]


def test_a_student_that_learnt_nothing_loses_only_its_own_verdicts(tmp_path):
    scores = SCORES | {"Breakout": ([10, 12, 14], [2, 2, 2], [11, 11, 11])}
    outcome = made_up("controls-single", tmp_path, scores)
    assert by_name(outcome.tables[0])[single_game.MANY][-1] == "NOT above: multi-game student"
    assert [verdict.word for verdict in outcome.verdicts] == ["supported", "not tested"] * 2


def test_the_control_adds_one_student_a_seed_with_the_same_share_of_the_replay():
    shared = names("table2", "distill", scale="paper")
    new = [run for run in runs("controls-single", scale="paper") if run.name not in shared]
    assert [(run.args.seed, len(run.after)) for run in new] == [(n, 1) for n in range(1, 11)]
    assert {run.args.buffer_size for run in new} == {200_000}
    assert not runs("controls-single", scale="paper", games="breakout")


@pytest.mark.slow
def test_real_students_have_as_many_updates_on_the_game_and_their_agreement_is_counted(
    tmp_path, monkeypatch
):
    request, targets = Request("smoke"), select("controls-single", "")
    run_here(targets, request, tmp_path)
    saliency = [job for job in in_turn(targets, request) if job.kind == "salient_pixels"]
    updates, losses = Counter(), distill_amn.actor_mimic_losses
    for job in saliency:
        expert, student = (run.folder(tmp_path) for run in job.after)
        states = torch.as_tensor(load_states(expert).observations)
        agents = load_pixel_agent(expert, cuda=False), load_pixel_agent(student, job.env_id, False)
        theirs, own = (agent(states).argmax(1).numpy() for agent in agents)
        found = store.read(job.done_file(tmp_path))[0].set_index("network")["agreement"]
        assert found["expert"] == 100
        assert found["student"] == pytest.approx(100 * np.mean(theirs == own), abs=1e-3)

        def counted(student, adapter, batch, *rest, run=job.after[1]):
            is_breakout = batch.expert_probs.shape[1] == 4  # Pong has 6 actions.
            updates[len(run.after)] += is_breakout
            return losses(student, adapter, batch, *rest)

        monkeypatch.setattr(distill_amn, "actor_mimic_losses", counted)
        folders = tuple(run.folder(tmp_path) for run in job.after[1].after)
        again = {"experts": folders, "run_dir": tmp_path / job.name, "final_episodes": 0}
        distill_amn.train(replace(job.after[1].args, **again, task_order="each-step", cuda=False))
    assert updates[1] == updates[2] > 0
