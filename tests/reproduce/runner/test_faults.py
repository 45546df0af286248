"""Commands that are interrupted, doubled or short of time, and how they share a machine."""

import json
import subprocess
import sys
import time

import pytest

from reproduce.model.jobs import in_order
from reproduce.model.request import Request
from reproduce.papers.catalogue import select
from reproduce.runner import execute
from reproduce.runner.cost import load_speeds
from reproduce.runner.machine import Machine
from reproduce.runner.wanted import in_turn
from reproduce.runner.worker import slurm_seconds
from tests.checks.kills import TARGET, interrupt_make, training
from tests.support import ROOT, result, start_make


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


def workers(folder, code, places, packs=(), **plan):
    """`places` has each job's on a GPU. Starts the packs, or else the jobs."""
    for state in ("started", "done", "failed", "paused"):
        (folder / state).mkdir()
    job = {"mark": "none", "resumes": True, "threads": 1, "folder": None}
    jobs = {
        name: job | {"command": [sys.executable, "-c", code, name], "log": f"{name}.log"}
        for name in places
    }
    plan = {"slurm": False, "slots": 9, "gpus": ["3", "7"], "jobs_a_gpu": 2} | plan
    plan["jobs"] = {name: own | {"places": places[name]} for name, own in jobs.items()}
    plan["packs"] = {name: {"members": list(name)} for name in packs}
    (folder / "plan.json").write_text(json.dumps(plan))
    script = ROOT / "reproduce" / "runner" / "worker.py"
    return [
        subprocess.Popen([sys.executable, script, name], cwd=folder) for name in packs or places
    ]


@pytest.mark.parametrize(
    ("places", "slots", "expected"),
    [([1] * 5, 9, "3377"), ([1] * 5, 2, "37"), ([2] * 3, 9, "37"), ([1, 1, 1, 1, 0], 9, "-3377")],
)
def test_jobs_keep_to_the_slots_and_spread_over_the_gpus(
    places, slots, expected, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-")
    code = "import os, time; print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); time.sleep(99)"
    processes, gpus = (
        workers(tmp_path, code, dict(zip("abcde", places, strict=False)), slots=slots),
        [],
    )
    while len(gpus) < len(expected):
        time.sleep(0.1)
        gpus = [line for log in tmp_path.glob("*.log") for line in log.read_text().splitlines()[1:]]
    time.sleep(1)
    assert "".join(sorted(gpus)) == expected
    assert len(list(tmp_path.glob("started/*"))) == len(expected)
    (tmp_path / "stop").touch()
    assert [process.wait() for process in processes] == [1] * len(places)
    assert not list(tmp_path.glob("failed/*"))


def test_a_pack_runs_its_members_together_and_outlives_one_that_fails(tmp_path):
    code = (
        "import os, sys, time; open(sys.argv[1], 'w')\n"
        "while not all(map(os.path.exists, 'abc')): time.sleep(0.1)\n"
        "sys.exit(sys.argv[1] == 'b')"
    )
    (pack,) = workers(tmp_path, code, dict.fromkeys("abc", 0), ["abc"])
    assert pack.wait() == 0
    assert {file.name for file in tmp_path.glob("done/*")} == {"a", "c", "abc"}
    assert (tmp_path / "failed" / "b").exists()


def test_a_job_is_told_to_save_before_slurms_limit(tmp_path, monkeypatch):
    (tmp_path / "squeue").write_text("#!/bin/sh\necho 0:03")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    (process,) = workers(tmp_path, "import time; time.sleep(99)", {"a": 0}, slurm=True)
    assert process.wait() == 1 and (tmp_path / "paused" / "a").exists()


def test_a_path_that_a_slurm_jobs_shell_would_read_is_refused(tmp_path):
    with pytest.raises(SystemExit, match=r"with '\$' in the path"):
        execute.require_slurm(tmp_path / "my $(résults)")


def test_slurms_times():
    assert [*map(slurm_seconds, ["0:07\n", "2-01:00:30", "UNLIMITED"])] == [
        7,
        176_430,
        float("inf"),
    ]


@pytest.mark.parametrize(("steps", "failed"), [([1, 2, None], False), ([1, 2, 2], True)])
def test_a_paused_run_is_submitted_again_while_it_gets_further(
    steps, failed, tmp_path, monkeypatch
):
    wanted = in_turn(select("table1", "distill"), Request("smoke"))
    expert, *later = jobs = in_order(wanted)
    rounds = iter(steps)

    def one_round(plan, results, machine):
        assert list(plan["jobs"]) == [job.name for job in jobs]
        (results / "logs" / f"{expert.name}.log").write_text(
            f"saved at step {(step := next(rounds))}"
        )
        for job in [] if step else jobs:
            job.mark(results).parent.mkdir(parents=True, exist_ok=True)
            job.mark(results).touch()
        return {"failed": set(), "paused": {expert.name}}

    monkeypatch.setattr(execute, "run_round", one_round)
    messages = execute.execute(
        jobs, tmp_path, Machine.parse(), load_speeds(tmp_path, False), False, False
    )
    assert (
        later
        and not list(rounds)
        and ["raise MINUTES" in text for text in messages] == [True] * failed
    )
