"""The report, and the results that are recorded with the kit."""

import re

import pytest
from matplotlib.figure import Figure

from reproduce.commands.record import record
from reproduce.measures import store
from reproduce.model.request import Request
from reproduce.output import report
from reproduce.output.effects import reading, rows_of
from reproduce.output.outcome import Outcome
from reproduce.output.pages import anchor, small_png
from reproduce.output.recorded import recorded_request
from reproduce.output.report import write_report
from reproduce.papers.catalogue import TARGETS, select
from reproduce.runner.cost import load_speeds
from tests.support import ROOT


@pytest.mark.slow
def test_the_report_shows_recorded_results_apart_and_needs_no_other_file(tmp_path):
    page = write_report(Request(), tmp_path, load_speeds(tmp_path, cuda=False)).read_text()
    assert all(f'<a id="{anchor(target)}">' in page for target in TARGETS)
    assert "<th>Recorded</th>" in page
    assert "Yours" not in page
    assert page.count('src="') == page.count('src="data:') > 0
    assert "Incomplete" not in page
    assert "may have changed" not in page
    assert '<b class="verdict supported">' in page
    papers, _, ours = page.partition("<h2>Our controls</h2>")
    assert "The student only relies on" in papers
    assert "The released feature loss raises" in ours


def test_a_recorded_picture_is_drawn_only_where_the_docs_lack_it(tmp_path, monkeypatch):
    shipped = (ROOT / "docs/results/effects.png").read_bytes()
    assert report.recorded_picture("effects.png", pytest.fail) == report.embedded(shipped)
    monkeypatch.setattr(report, "ROOT", tmp_path)
    assert report.recorded_picture("effects.png", Figure) == report.embedded(small_png(Figure()))


def test_an_effect_is_drawn_once_as_a_multiple_of_the_papers():
    (target,) = select("table2", "distill")
    outcome = Outcome(target, recorded_request(target), store.RECORDED)
    groups = rows_of([outcome, outcome])
    assert list(groups) == [
        "Distillation paper: Atari, small agents",
        "Distillation paper: Procgen, small agents",
    ]
    (row,) = groups["Distillation paper: Atari, small agents"].values()
    assert reading(row) == "the opposite"
    # Our students have 18.0% [14.0, 22.1] more pixels, and the paper's 55.7% fewer.
    assert row.ratios == [pytest.approx((-0.323, -0.397, -0.251), abs=0.002)]


def test_the_readme_is_short_and_soon_shows_a_picture():
    text = re.sub("\\|| -+ ", " ", (ROOT / "README.md").read_text())
    assert len(text.split()) < 1_000
    assert len(text.partition("![")[0].split()) < 350
    assert sum(file.stat().st_size for file in ROOT.glob("docs/results/*")) < 2.5e6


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
