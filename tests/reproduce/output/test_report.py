"""The report, and the results that are recorded with the kit."""

import re

import pandas as pd
import pytest
from matplotlib.figure import Figure

from reproduce.commands.record import record
from reproduce.measures import store
from reproduce.model.request import Request
from reproduce.output import report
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
    assert "The student generalises" in page
    anchors, links = set(re.findall(' id="(.+?)"', page)), re.findall(' href="(.+?)"', page)
    within = {link for link in links if not link.startswith(("https:", "data:"))}
    assert {"#pendulum", "#distill-figure5", "#departures"} <= within <= {f"#{a}" for a in anchors}


def test_a_recorded_picture_is_drawn_only_where_the_docs_lack_it(tmp_path, monkeypatch):
    (target,) = select("figure3", "cssc")
    outcome = Outcome(target, recorded_request(target), store.RECORDED)
    monkeypatch.setattr(outcome, "figure", Figure)
    shipped = (ROOT / "docs/results/cssc-figure3.png").read_bytes()
    assert report.picture(outcome) == report.embedded(shipped)
    monkeypatch.setattr(report, "ROOT", tmp_path)
    assert report.picture(outcome) == report.embedded(small_png(Figure()))


def test_each_seeds_values_give_the_tables_mean():
    values = pd.read_csv(ROOT / "docs/results/seeds/distill-figure5.csv")
    student = values[values["label"] == "student, 24 levels"]
    assert list(student["which"]) == list(range(1, 21))
    page = (ROOT / "docs/results/pendulum.md").read_text()
    assert re.search(rf"student, 24 levels +\| {student['value'].mean():.0f} \[", page)


def test_the_readme_and_the_pages_of_results_stay_short():
    text = re.sub(r"(?m)^\[.+\]: .*|\|| -+ ", " ", (ROOT / "README.md").read_text())
    assert len(text.split()) < 800
    assert all(len(page.read_text().split()) < 8_000 for page in ROOT.glob("docs/results/*.md"))
    assert sum(file.stat().st_size for file in ROOT.glob("docs/results/**/*")) < 4e6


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
