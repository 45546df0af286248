"""EXECUTOR=slurm on a one-node cluster of its own, on loopback: python -m tests.checks.slurm

Needs Debian's slurm-wlm and munge. The node declares two GPUs that are not there, so the jobs ask
for GPUs and then train on the CPU.
"""

import contextlib
import getpass
import os
import platform
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.checks.kills import WAYS, training
from tests.support import make, result, start_make

_CONFIG = """\
ClusterName=check
SlurmctldHost={node}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
GresTypes=gpu
MinJobAge=7200
NodeName={node} NodeAddr=127.0.0.1 CPUs=4 RealMemory=10000 Gres=gpu:2
PartitionName=main Nodes={node} Default=YES State=UP
PartitionName=cards Nodes={node} State=UP
"""
_PROFILE = """\
slurm-no-account: true
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 5
set-resources: {gpu: {slurm_partition: cards}}
"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def _cluster(folder):
    """Yields the environment in which Slurm's commands reach it."""
    for name in ("state", "spool", "bin"):
        (folder / name).mkdir()
    node, ports = platform.node().partition(".")[0], (_free_port(), _free_port())
    config = folder / "slurm.conf"
    config.write_text(_CONFIG.format(node=node, ports=ports, user=getpass.getuser(), folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    # Snakemake drops SLURM_CONF inside a job, where a real cluster has its file under /etc.
    for name in ("srun", "squeue"):
        (wrapper := folder / "bin" / name).write_text(
            f'#!/bin/sh\nSLURM_CONF={shlex.quote(str(config))} exec {shutil.which(name)} "$@"\n'
        )
        wrapper.chmod(0o755)
    environment = {"SLURM_CONF": str(config), "PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
    subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munge = [f"--{flag}={folder}/munge.{ending}" for flag, ending in files.items()]
    with contextlib.ExitStack() as stack:
        for daemon in (
            ["munged", "--foreground", "--force", *munge],
            ["slurmctld", "-D"],
            ["slurmd", "-D"],
        ):
            log = stack.enter_context((folder / f"{daemon[0]}.log").open("w"))
            process = stack.enter_context(
                subprocess.Popen(daemon, env=environment, stdout=log, stderr=log)
            )
            stack.callback(process.terminate)
            time.sleep(3)
            assert process.poll() is None, Path(log.name).read_text()
        stack.callback(subprocess.run, ["scancel", f"--user={getpass.getuser()}"], env=environment)
        yield environment


def _submit(folder, environment, *words):
    """Run make. Returns what Slurm knows of each job that it submitted."""

    def jobs():
        lines = subprocess.check_output(
            ["scontrol", "-o", "show", "job"], env=environment, text=True
        )
        return [
            dict(re.findall(r"(\S+?)=(\S*)", line))
            for line in lines.splitlines()
            if "JobId" in line
        ]

    earlier = {job["JobId"] for job in jobs()}
    answer = make(*words, "EXECUTOR=slurm", "JOBS=2", f"PROFILE={folder}", environment=environment)
    assert answer.returncode == 0 and "Incomplete" not in answer.stdout, answer.stderr
    own = [job for job in jobs() if job["JobId"] not in earlier]
    for job in own:
        keys = (
            "JobState",
            "Partition",
            "NumCPUs",
            "MinMemoryNode",
            "TresPerJob",
            "TimeLimit",
            "RunTime",
        )
        print(*(f"{key}={job.get(key)}" for key in keys), flush=True)
    return own


# The declared GPUs are not there. This answers the workers' probe, and keeps jobs on the CPU.
_ON_THE_CPU = """
import os, sys
if "torch.cuda.init()" in sys.orig_argv[-1]:
    print('[["a stand-in", 16000, false]]', flush=True)
    os._exit(0)
sys.argv = [word.replace(", true]", ", false]") for word in sys.argv]
"""


def _fail_without_a_gpu(folder, environment):
    words = ["reproduce-table2", "PAPER=distill", "SCALE=smoke", "GAMES=pong, breakout"]
    words += ["DEVICE=cuda", "EXECUTOR=slurm", f"PROFILE={folder}", f"RESULTS={folder / 'none'}"]
    answer = make(*words, environment=environment)
    assert answer.returncode and answer.stderr.count("planned for a GPU") == 2, answer.stderr
    print("both jobs that were planned for a GPU failed without one", flush=True)


def _interrupt(folder, environment, results):
    """After Ctrl-C, the running job has saved and the queued one is cancelled."""
    words = ["reproduce-table2", "PAPER=cssc", "GAMES=starpilot easy", "DEVICE=cuda", "JOBS=2"]
    words += ["EXECUTOR=slurm", f"PROFILE={folder}", f"RESULTS={results}"]
    process = start_make(*words, environment=environment)
    while process.poll() is None and not training(results):
        time.sleep(0.5)
    time.sleep(2)
    WAYS["Ctrl-C"](process)
    assert process.wait() and len(list(results.glob("runs/*/checkpoint.pt"))) == 1
    time.sleep(5)
    assert not subprocess.check_output(["squeue", "--noheader"], env=environment)
    print("Ctrl-C: one job saved, and none is left in the queue", flush=True)


def _outlast_the_limit(folder, environment, results):
    short = ["reproduce-figure1", "PAPER=distill", "SEEDS=1", "BUDGET=0.4", "MINUTES=1"]
    jobs = _submit(folder, environment, *short, f"RESULTS={results}")
    resumes = [step for run in results.glob("runs/*") for step in result(run)["resumes"]]
    assert resumes and all(resume["step"] > 0 for resume in resumes)
    assert not any(job["JobState"] == "TIMEOUT" or "TresPerJob" in job for job in jobs)
    print(f"passed: {len(resumes)} times, a run saved before its limit and resumed in a new job")


def main():
    folder = Path(tempfile.mkdtemp())
    print(f"working in {folder}, which is removed if all goes well", flush=True)
    (folder / "config.yaml").write_text(_PROFILE)
    results = folder / "my résults (new)"
    with _cluster(folder) as environment:
        _fail_without_a_gpu(folder, environment)
        (folder / "sitecustomize.py").write_text(_ON_THE_CPU)
        environment["PYTHONPATH"] = str(folder)
        _interrupt(folder, environment, folder / "interrupted")
        smoke = ["reproduce-table2", "SCALE=smoke", "GAMES=pong, breakout, starpilot easy"]
        smoke.append("DEVICE=cuda")
        jobs = _submit(folder, environment, *smoke, f"RESULTS={results}")
        assert {job["JobState"] for job in jobs} == {"COMPLETED"}
        on_gpus = [job for job in jobs if job.get("TresPerJob") == "gres:gpu:1"]
        assert on_gpus == [job for job in jobs if job["Partition"] == "cards"]
        assert {job["NumCPUs"] for job in on_gpus} == {"1"}
        assert {job["MinMemoryNode"][:-4] for job in on_gpus} == {"4"}
        assert all(job["TimeLimit"].startswith("00:3") for job in jobs)
        _outlast_the_limit(folder, environment, results)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
