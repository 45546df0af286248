"""The doctor trains for real, notices a wrong update, and needs no Snakemake."""

import pytest
import torch
from torch import nn

from reproduce.cli import main
from reproduce.commands.doctor import examine, trial
from reproduce.model.scripts import SCRIPTS
from reproduce.runner.machine import Machine


def test_it_has_a_trial_for_every_script():
    assert trial.CASES.keys() == SCRIPTS.keys()


@pytest.mark.parametrize("name", [name for name in SCRIPTS if SCRIPTS[name].domain == "pixels"])
def test_a_wrong_fast_path_is_noticed_in_each_pixel_script(name, tmp_path, monkeypatch):
    def doubling(function, run):
        def losses(*inputs):
            loss, metrics = function(*inputs)
            return 2 * loss - loss.detach(), metrics

        return losses if getattr(function, "__name__", "").endswith("_losses") else function

    monkeypatch.setattr(SCRIPTS[name].module, "maybe_compile", doubling)
    with pytest.raises(SystemExit, match="its gradient is 100% off the CPU's in float32"):
        trial.trial(name, tmp_path, [])


def test_a_loss_that_is_not_a_number_fails():
    def losses(network, batch):
        return network(batch).sum(), {}

    def broken(*inputs):
        return losses(*inputs)[0] * torch.nan, {}

    inputs = nn.Linear(2, 1), torch.ones(3, 2)
    trial.check_update(losses, losses, inputs, bfloat16=False)
    with pytest.raises(SystemExit, match="its loss is nan% off"):
        trial.check_update(broken, losses, inputs, bfloat16=False)


def test_a_fast_path_that_has_no_time_left_is_not_a_failure(tmp_path):
    case = "ppo_cssc", "float32 --compile"
    line = examine.run_trial(case, Machine.parse(device="cpu"), str(tmp_path), deadline=0)
    assert (
        " ".join(line.split()) == "note ppo_cssc CPU float32 --compile out of time: raise MINUTES"
    )


@pytest.mark.slow
def test_it_prints_speeds_without_snakemake_and_writes_nothing(tmp_path, monkeypatch, capsys):
    (tmp_path / "snakemake.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(trial, "CASES", {"rainbow_expert": None})
    monkeypatch.setattr(examine, "VARIANTS", {"float32": []})
    main(["doctor", "--device", "cpu", "--results", str(tmp_path / "results")])
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "rainbow_expert" in line]
    assert line.startswith("ok")
    assert line.endswith("steps a second")
    assert not list(tmp_path.glob("results/*"))
