"""GPUs, through stand-ins for nvidia-smi and for what PyTorch says of them."""

import json
import os
import sys
from collections import Counter

import pytest

from reproduce.cli import main
from reproduce.model.jobs import Run
from reproduce.runner import execute, gpus, workflow
from reproduce.runner.machine import Machine
from reproduce.runner.placement import resources
from tests.reproduce.support import plan_of, runs

CORE = {"scale": "core", "games": "bigfish"}


@pytest.mark.parametrize("command", ["table2", "doctor"])
def test_a_gpu_that_pytorch_cannot_use_stops_the_command_with_the_cause(
    command, cards, monkeypatch, tmp_path
):
    cards()
    monkeypatch.setattr(gpus, "PROBE", "raise RuntimeError('the driver is too old')")
    with pytest.raises(SystemExit, match=r"the driver is too old.*set DEVICE=cpu"):
        main([command, "--results", str(tmp_path / "results")])
    assert not list(tmp_path.glob("results/[!.]*"))
    assert not Machine.parse(device="cpu").gpu_trouble
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not Machine.parse().gpu_trouble


@pytest.mark.cuda
def test_the_probe_finds_a_real_gpu():
    assert gpus.probe(os.environ)[0].memory_mb > 1_000


def test_cuda_numbers_the_cards_as_nvidia_smi_does(cards, monkeypatch, tmp_path):
    cards()
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    card = "[os.environ['CUDA_DEVICE_ORDER'], 9000, True]"
    monkeypatch.setattr(gpus, "PROBE", f"import json, os; print(json.dumps([{card}]))")
    machine = Machine.parse()
    assert machine.gpus[0].name == "PCI_BUS_ID"
    _, plan = plan_of("table2", "distill", machine, tmp_path, **CORE)
    assert {job["environment"]["CUDA_DEVICE_ORDER"] for job in plan.values()} == {"PCI_BUS_ID"}


def test_runs_on_pixels_spread_over_the_visible_gpus_and_the_pendulum_stays_off_them(
    cards, monkeypatch, tmp_path
):
    cards(2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 2")
    jobs, plan = plan_of("table2", "distill", Machine.parse(), tmp_path, **CORE)
    experts = [plan[job.name] for job in jobs if isinstance(job, Run) and not job.after]
    counts = Counter(job["environment"]["CUDA_VISIBLE_DEVICES"] for job in experts)
    assert counts.keys() == {"5", "2"}
    assert min(counts.values()) >= 5  # Of 12. Students and measurements weigh in too.
    _, plan = plan_of("table1", "distill", Machine.parse(), tmp_path, scale="quick")
    assert not any(job["cuda"] for job in plan.values())


def test_on_a_gpu_rainbow_reserves_one_core_and_ppo_four(cards):
    cards()
    rainbow, ppo = (runs(name, "cssc", **CORE)[0] for name in ("table2", "table7"))
    for machine in (Machine.parse(), Machine.parse(device="cuda", executor="slurm")):
        assert resources(rainbow, machine).threads == 1
        assert resources(ppo, machine).threads == 4


@pytest.mark.parametrize(
    ("mode", "jobs", "gb", "at_once"),
    [
        ("Default", "", 80, 16),
        ("Default", "", 8, 4),
        ("Exclusive_Process", "", 80, 1),
        ("Exclusive_Process", "8", 80, 8),
    ],
)
def test_how_many_jobs_share_a_gpu(mode, jobs, gb, at_once, cards, tmp_path):
    cards(gb=gb, mode=mode)
    machine = Machine.parse(jobs)
    (first, *_), plan = plan_of("table2", "distill", machine, tmp_path, **CORE)
    assert f"gpu0={gb * 1_024}" in workflow.snakemake_command(machine)
    assert gb * 1_024 // plan[first.name]["resources"]["gpu0"] == at_once


def test_a_job_that_no_gpu_can_hold_is_refused(cards, tmp_path):
    cards(gb=4)
    with pytest.raises(SystemExit, match="4,500 MB of a GPU, of 4,096"):
        plan_of("table7", "cssc", Machine.parse(), tmp_path, **CORE)


@pytest.mark.slow
def test_snakemake_keeps_to_each_gpus_room(cards, monkeypatch, tmp_path):
    """Each job holds its GPU for a second, and fails if another has it."""
    cards(2, mode="Exclusive_Process")
    job = (
        "import os, sys, time; gpu = f\"{sys.argv[1]}/{os.environ['CUDA_VISIBLE_DEVICES']}\";"
        "os.mkdir(gpu); time.sleep(1); os.rmdir(gpu); open(sys.argv[2], 'w')"
    )
    monkeypatch.setattr(
        workflow,
        "job_command",
        lambda run, *_: [sys.executable, "-c", job, str(tmp_path), str(run.done_file(tmp_path))],
    )
    # The workers' own probe imports this in place of PyTorch.
    (tmp_path / "torch.py").write_text("print('[[\"A100\", 40960, true]]'); raise SystemExit")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    experts = runs("table2", "distill", **CORE)[:4]
    assert execute.execute(experts, tmp_path, Machine.parse(), False) == []
    for record in tmp_path.glob("runs/*/.attempts.json"):
        assert json.loads(record.read_text())["attempts"][0]["hardware"]["gpu"] == "A100"
    assert len(list(tmp_path.glob("runs/*/.attempts.json"))) == 4
