"""The process that supervises a job: its lock, its GPU, its deadline, and what it records."""

import json
import os
import subprocess
import sys
import time

import pytest

from reproduce.measures.runs import ATTEMPTS
from reproduce.runner import attempts, execute, hardware, slurm
from tests.support import ROOT


def worker(folder, code, work="work", **changes):
    """Of the job `a`, which runs `code` in `folder`."""
    job = {"command": [sys.executable, "-c", code], "folder": str(folder), "threads": 3}
    job |= {"environment": {"OMP_NUM_THREADS": "3"}, "cuda": False, "slurm": False}
    job |= {"log": str(folder / "a.log"), "result": str(folder / "result.json"), "done": "done/a"}
    job["attempts"] = str(folder / ATTEMPTS)
    (folder / work).mkdir()
    execute.prepare(folder / work, {"a": job | changes})
    words = [sys.executable, "-m", "reproduce.runner.worker", "a"]
    return subprocess.Popen(words, cwd=folder / work, env=os.environ | {"PYTHONPATH": str(ROOT)})


def test_a_job_that_outlives_its_command_is_not_run_twice(tmp_path):
    code = (
        "import os, time; print('began', file=open('starts', 'a'), flush=True)\n"
        "while not os.path.exists('go on'): time.sleep(0.05)\n"
        "open('result.json', 'w')"
    )
    first = worker(tmp_path, code)
    while not (tmp_path / "starts").exists():
        assert first.poll() is None
        time.sleep(0.05)
    first.kill()
    first.wait()
    second = worker(tmp_path, code, work="again")
    time.sleep(1)
    (tmp_path / "go on").touch()
    assert second.wait() == 0
    assert (tmp_path / "starts").read_text() == "began\n"


def test_a_job_that_was_planned_for_a_gpu_fails_without_one(tmp_path):
    hidden = {"cuda": True, "environment": {"CUDA_VISIBLE_DEVICES": ""}}
    assert worker(tmp_path, "open('result.json', 'w')", **hidden).wait() == 1
    assert "planned for a GPU, but PyTorch cannot use" in (tmp_path / "a.log").read_text()
    assert (tmp_path / "work/failed/a").exists()
    assert not (tmp_path / "result.json").exists()


def test_a_job_that_is_killed_fails_with_a_hint(tmp_path):
    assert worker(tmp_path, "import os; os.kill(os.getpid(), 9)").wait() == 1
    assert (tmp_path / "a.log").read_text().endswith("ended by SIGKILL; is memory short?\n")


def test_a_job_is_told_to_save_before_slurms_limit(tmp_path, monkeypatch, programs):
    programs(squeue="echo 0:02")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert worker(tmp_path, "import time; time.sleep(99)", slurm=True).wait() == 1
    assert not list(tmp_path.glob("work/*/a"))  # It is neither done nor failed.


@pytest.mark.parametrize(
    ("left", "seconds"), [("3:00", 120), ("2-01:00:30", 175_830), ("UNLIMITED", float("inf"))]
)
def test_slurms_times(left, seconds, monkeypatch, programs):
    programs(squeue=f"echo {left}")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    assert slurm.time_to_save() == seconds


def attempts_in(run):
    return json.loads((run / ATTEMPTS).read_text())["attempts"]


def test_a_job_gets_its_threads_and_its_run_records_them(tmp_path):
    code = "import os; open('result.json', 'w').write(os.environ['OMP_NUM_THREADS'])"
    assert worker(tmp_path, code).wait() == 0
    assert (tmp_path / "result.json").read_text() == "3"
    (attempt,) = attempts_in(tmp_path)
    assert attempt["hardware"] == {"cpu": hardware.cpu_name(), "gpu": None, "threads": 3}


def test_only_the_attempts_that_a_result_rests_on_are_kept(tmp_path):
    def attempt(threads, saves):
        with attempts.recorded(tmp_path / ATTEMPTS, threads, gpu=None):
            if saves:
                (tmp_path / saves).touch()
                os.utime(tmp_path / saves, (threads, threads))

    attempt(1, saves=None)
    assert not list(tmp_path.iterdir())
    attempt(2, saves="checkpoint.pt")
    attempt(3, saves=None)
    attempt(4, saves="checkpoint.pt")
    assert [each["hardware"]["threads"] for each in attempts_in(tmp_path)] == [2, 4]
    (tmp_path / "checkpoint.pt").unlink()
    attempt(5, saves="result.json")
    assert [each["hardware"]["threads"] for each in attempts_in(tmp_path)] == [5]


def test_the_commit_is_the_checkouts_or_the_images_and_never_an_enclosing_repositorys(
    tmp_path, monkeypatch, programs
):
    programs(git="echo checkout")
    monkeypatch.setattr(attempts, "ROOT", tmp_path)
    monkeypatch.setenv("GIT_COMMIT", "image")
    assert attempts.git_commit() == "image"
    (tmp_path / ".git").mkdir()
    assert attempts.git_commit() == "checkout"
