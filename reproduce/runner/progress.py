"""Shows how far a command's jobs are, from their logs and their status files."""

import os
import re
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from reproduce.runner.workflow import Plan


def last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2_000))
        return re.split(r"[\r\n]+", file.read().decode(errors="replace").strip())[-1]


def share_done(log: Path) -> float:
    """By a script's own bar. A measurement has none."""
    found = re.match(r" *(\d+)%\|", last_line(log))
    return int(found[1]) / 100 if found else 0


def say(line: str) -> None:
    """If nobody reads the output any more, treat that as the hang-up of a closed terminal."""
    try:
        tqdm.write(line, sys.stderr)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        signal.raise_signal(signal.SIGHUP)


def watch(plan: Plan, work: Path, is_over: Callable[[], bool]) -> None:
    """On a terminal, a bar of the estimated work. Elsewhere, a line for each job that ends."""
    ended: set[str] = set()
    shares: dict[str, float] = {}
    total = sum(job["seconds"] for job in plan.values())
    layout = "{percentage:3.0f}%|{bar:30}| {desc}, about {remaining} left"
    with tqdm(total=total, disable=None, leave=False, bar_format=layout, smoothing=0) as bar:
        over = False
        while not over:
            time.sleep(0.5)
            over = is_over()
            for file in work.glob("running/*"):
                share = share_done(Path(plan[file.name]["log"]))
                shares[file.name] = max(share, shares.get(file.name, 0))
            done = {file.stem: "done" for file in work.glob("done/[!.]*")}
            for name, status in (done | {f.name: "failed" for f in work.glob("failed/*")}).items():
                if name not in ended:
                    ended.add(name)
                    shares[name] = 1
                    if bar.disable or status == "failed":
                        say(f"[{len(ended)}/{len(plan)}] {status} {name}")
            bar.n = min(total, sum(share * plan[name]["seconds"] for name, share in shares.items()))
            bar.set_description_str(f"{len(ended)}/{len(plan)} jobs")
