"""`make verify` passes on what is shipped, and names the cause when something has changed."""

import re
import shutil

import pytest

from algos import c51_pendulum_madelon, distill_pendulum_madelon
from analysis import saliency
from reproduce.commands import verify
from reproduce.output.outcome import recorded_outcomes
from tests.support import ROOT, make


@pytest.fixture
def root(tmp_path):
    for folder in ("docs", "reproduce/recorded"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "README.md", tmp_path)
    return tmp_path


def failure(step, root, capsys):
    assert not verify.verify(root, {"step": step})
    return " ".join(capsys.readouterr().out.split())


def test_shipped_runs_name_no_folder_of_the_machine_that_trained_them():
    configs = list(ROOT.glob("reproduce/recorded/runs/*/config.json"))
    assert configs
    for config in configs:
        assert '"/' not in config.read_text(), config


def test_shipped_runs_take_at_most_10_mb():
    assert 0 < sum(file.stat().st_size for file in ROOT.glob("reproduce/recorded/runs/*/*")) <= 10e6


@pytest.mark.slow
def test_it_passes():
    answer = make("verify")
    assert re.findall(r"^(\w+)  \d\.", answer.stdout, re.MULTILINE) == ["pass"] * 3, answer.stdout
    assert answer.returncode == 0


@pytest.mark.slow
def test_a_changed_measurement_is_named(root, capsys):
    file = min(root.glob("reproduce/recorded/measurements/salient_pixels-*.csv"))
    file.write_text(file.read_text().replace("1", "2", 1))
    assert f"{file.name} is damaged, or was edited" in failure(verify.recompute, root, capsys)


@pytest.mark.slow
def test_a_changed_figure_in_the_results_or_the_readme_is_named(root, capsys):
    page, readme = root / "docs/results/pendulum.md", root / "README.md"
    page.write_text(page.read_text().replace("79.60", "97.60"))
    readme.write_text(readme.read_text().replace("−277", "−278"))
    said = failure(verify.recompute, root, capsys)
    assert re.search(r"pendulum.md has .*?97.60.*? the measurements give .*?79.60", said)
    assert "README.md: '−278' is quoted from #distill-figure5, which has '-277 [" in said


@pytest.mark.slow
@pytest.mark.parametrize("script", ["rainbow_expert", "distill_pendulum_madelon"])
def test_changed_weights_are_named(script, root, capsys):
    file = min(root.glob(f"reproduce/recorded/runs/{script}-*/model.safetensors"))
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    assert f"{file.parent.name}/{file.name} is not" in failure(verify.remeasure, root, capsys)


@pytest.mark.slow
def test_a_changed_metric_is_noticed_on_atari(monkeypatch):
    count = saliency.salient_pixel_count
    monkeypatch.setattr(saliency, "salient_pixel_count", lambda maps: count(maps) + 100)
    (outcome,) = [own for key, own in recorded_outcomes().items() if key == "distill/table2"]
    atari = [job for job in verify.measurements({"": outcome}) if job.env_id == "Breakout-v5"]
    monkeypatch.setattr(verify, "changed_weights", lambda *given: [])
    monkeypatch.setattr(verify, "measurements", lambda outcomes: atari)
    assert re.match(r"salient_pixels-\w+: pixels is off by", next(verify.remeasure({}, ROOT, [])))


@pytest.mark.slow
def test_a_broken_loss_is_named(root, capsys, monkeypatch):
    """The experts learn their targets' atoms in reverse, and the students climb their loss."""
    target, loss = c51_pendulum_madelon.c51_target, distill_pendulum_madelon.distillation_loss
    monkeypatch.setattr(c51_pendulum_madelon, "c51_target", lambda *given: target(*given).flip(-1))
    monkeypatch.setattr(
        distill_pendulum_madelon, "distillation_loss", lambda *x: (-loss(*x)[0], {})
    )
    said = failure(verify.retrain, root, capsys)
    assert re.search("new pendulum experts .* no longer learns.* students .* no longer", said)
