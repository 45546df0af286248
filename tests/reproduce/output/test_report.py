"""The report, and the results that are recorded with the kit."""

import shutil

import pytest

from analysis.agents import load_pixel_agent
from analysis.states import load_states
from reproduce.measures import store
from reproduce.measures.pixels import count_salient
from reproduce.model.request import Request
from reproduce.output.outcome import Outcome
from reproduce.output.record import record, recorded_request
from reproduce.output.report import write_report
from reproduce.papers.catalogue import TARGETS, select
from reproduce.runner.cost import load_speeds


def test_the_report_shows_recorded_results_apart_and_needs_no_other_file(tmp_path):
    page = write_report(Request(), tmp_path, load_speeds(tmp_path, cuda=False)).read_text()
    assert (
        page.count("<h3 id=") == len(TARGETS)
        and "<h4>Recorded</h4>" in page
        and "<h4>Yours</h4>" not in page
    )
    assert page.count('src="') == page.count('src="data:') > 0 and 'href="http' not in page
    assert "Incomplete" not in page


def test_recording_copies_exactly_a_targets_measurements(tmp_path):
    (target,) = select("table1", "distill")
    request = recorded_request(target)
    (tmp_path / "index.json").write_text("{}")
    with pytest.raises(SystemExit, match="nothing complete to record"):
        record([target], request, tmp_path, tmp_path)
    record([target], request, store.RECORDED, tmp_path)
    assert recorded_request(target, tmp_path) == request
    assert (
        Outcome(target, request, tmp_path).markdown()
        == Outcome(target, request, store.RECORDED).markdown()
    )


def test_measurements_of_two_trainings_of_one_run_give_no_verdict(tmp_path):
    (target,) = select("controls", "distill")
    request, results = recorded_request(target), shutil.copytree(store.RECORDED, tmp_path / "copy")
    assert "Mixed" not in Outcome(target, request, results).markdown()
    mark = next(iter(target.needs(request))).measurement.mark(results)
    mark.write_text(mark.read_text().replace('"wall_seconds": ', '"wall_seconds": 1'))
    mixed = Outcome(target, request, results)
    assert "Mixed: c51_pendulum" in mixed.markdown()
    assert {verdict.word for verdict in mixed.verdicts} == {"not tested"}


def test_the_shipped_expert_and_student_give_their_recorded_saliency():
    (expert,), (student,) = (
        store.RECORDED.glob(f"runs/{s}-*") for s in ("rainbow_expert", "distill_amn")
    )
    (target,) = select("table2", "distill")
    recorded = Outcome(target, recorded_request(target), store.RECORDED).data
    rows = recorded.query("kind == 'level_saliency' and level == 201").set_index("network")
    states = load_states(expert).observations
    for name, run in (("expert", expert), ("student", student)):
        again = count_salient(load_pixel_agent(run, cuda=False), states, stride=2)
        assert again["pixels"].item() == pytest.approx(rows.loc[name, "pixels"], rel=1e-3)
