"""Commands that are interrupted, doubled or short of time."""

import os
import signal
import subprocess
import sys
import time

import pytest

from reproduce.model.jobs import in_order
from reproduce.model.request import Request
from reproduce.papers.catalogue import select
from reproduce.runner import execute
from reproduce.runner.machine import Machine
from reproduce.runner.wanted import in_turn
from tests.checks.kills import TARGET, interrupt_make, training
from tests.support import ROOT, result, start_make


@pytest.mark.slow
def test_make_survives_ctrl_c_and_kill_9_and_two_commands_share_the_rest(tmp_path):
    for way in ("Ctrl-C", "kill -9 of everything"):
        begun = training(tmp_path)
        assert interrupt_make(tmp_path, way, lambda begun=begun: training(tmp_path) > begun)
        assert list(tmp_path.glob("runs/*/checkpoint.pt"))
    begun = training(tmp_path) - len(list(tmp_path.glob("runs/*/result.json")))
    both = [start_make(*TARGET, f"RESULTS={tmp_path}", stdout=subprocess.PIPE) for _ in range(2)]
    tables = [process.communicate()[0] for process in both]
    assert [process.returncode for process in both] == [0, 0]
    assert tables[0] == tables[1] and "Incomplete" not in tables[0]
    runs = sorted(tmp_path.glob("runs/*"))
    assert training(tmp_path) - begun == len(runs) == 3 and any(result(r)["resumes"] for r in runs)
    # Each of 60 experts played 5 episodes, and was evaluated on 50 after each.
    rows = [len((run / "episodes.csv").read_text().splitlines()) - 1 for run in runs]
    assert sum(rows[:2]) == 60 * 5 * 51


# The real runner, Snakemake and worker, around a job that is slow to save when it is told to.
COMMAND = """
import sys
from pathlib import Path
from reproduce.runner import execute, workflow
from reproduce.runner.machine import Machine
from tests.reproduce.support import runs

JOB = '''
import pathlib, signal, sys, time
folder = pathlib.Path(sys.argv[1])
def save(*_):
    time.sleep(1)
    (folder / "checkpoint.pt").touch()
    sys.exit(1)
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, save)
(folder / "begun").touch()
while not (folder / "go on").exists():
    time.sleep(0.1)
(folder / "result.json").touch()
'''
workflow.job_command = lambda job, where, *_: [sys.executable, "-c", JOB, str(job.folder(where))]
results = Path(sys.argv[1])
jobs = [run for run in runs("table1", "distill", scale="core") if not run.after][:2]
machine = Machine.parse(jobs="1", device="cpu")
sys.exit(len(execute.execute(jobs, results, machine, False)))
"""


def wait_for(results, pattern, count, process):
    while len(list(results.glob(pattern))) < count:
        assert process.poll() is None
        time.sleep(0.1)


def start_with_dead_output(results, *prefix):
    def hear_every_signal():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    process = subprocess.Popen(
        [*prefix, sys.executable, "-c", COMMAND, results],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=ROOT,
        process_group=0,
        preexec_fn=hear_every_signal,
    )
    wait_for(results, "runs/*/begun", 1, process)
    process.stdout.close()
    return process


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.killpg, signal.SIGHUP), (os.kill, signal.SIGTERM)],
    ids=["Ctrl-C", "closed terminal", "SIGTERM"],
)
def test_a_signal_makes_the_jobs_save_though_nothing_can_be_printed(send, number, tmp_path):
    process = start_with_dead_output(tmp_path)
    send(process.pid, number)
    assert process.wait() == 128 + number
    assert len(list(tmp_path.glob("runs/*/checkpoint.pt"))) == 1
    assert len(list(tmp_path.glob("runs/*/begun"))) == 1
    assert not list(tmp_path.glob(".work-*"))


@pytest.mark.slow
def test_output_that_nobody_reads_stops_the_command_as_a_hang_up_does(tmp_path):
    process = start_with_dead_output(tmp_path)
    (next(tmp_path.glob("runs/*/begun")).parent / "go on").touch()  # Its end is printed.
    assert process.wait() == 128 + signal.SIGHUP
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


@pytest.mark.slow
def test_under_nohup_it_goes_on(tmp_path):
    process = start_with_dead_output(tmp_path, "nohup")
    os.killpg(process.pid, signal.SIGHUP)
    for count in (1, 2):
        wait_for(tmp_path, "runs/*/begun", count, process)
        for begun in tmp_path.glob("runs/*/begun"):
            begun.with_name("go on").touch()
    assert process.wait() == 0
    assert not list(tmp_path.glob("runs/*/checkpoint.pt"))


@pytest.mark.parametrize(("ending", "messages"), [("finishes", 0), ("saves nothing", 1)])
def test_a_paused_run_is_submitted_again_while_it_saves(ending, messages, tmp_path, monkeypatch):
    expert, *_ = jobs = in_order(in_turn(select("table1", "distill"), Request("smoke")))
    expert.folder(tmp_path).mkdir(parents=True)
    checkpoint, calls = expert.folder(tmp_path) / "checkpoint.pt", []

    def run_snakemake(*_):
        calls.append(None)
        if len(calls) < 3:
            checkpoint.touch()
            os.utime(checkpoint, (len(calls), len(calls)))
        elif ending == "finishes":
            for job in jobs:
                job.done_file(tmp_path).parent.mkdir(parents=True, exist_ok=True)
                job.done_file(tmp_path).touch()

    monkeypatch.setattr(execute, "run_snakemake", run_snakemake)
    failures = execute.execute(jobs, tmp_path, Machine.parse(device="cpu"), False)
    assert len(calls) == 3
    assert ["MINUTES" in text for text in failures] == [True] * messages
