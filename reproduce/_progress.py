"""Shows how far a command's jobs are, from their logs and the tokens that their workers leave."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from tqdm import tqdm


def last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2_000))
        return re.split(r"[\r\n]+", file.read().decode(errors="replace").strip())[-1]


def watch(process: subprocess.Popen[bytes], logs: dict[str, Path], work: Path) -> None:
    """A line for each job that ends. Between them, a bar on a terminal or a line a minute."""
    ended = set[str]()
    last_written = time.monotonic()
    layout = "{n}/{total} jobs, {elapsed}{postfix}"
    with tqdm(total=len(logs), disable=None, leave=False, bar_format=layout) as bar:
        while True:
            over = process.poll() is not None
            for state in ("done", "failed"):
                for name in sorted(set(os.listdir(work / state)) - ended):
                    ended.add(name)
                    bar.update()
                    bar.write(f"[{len(ended)}/{len(logs)}] {state} {name}", sys.stderr)
                    last_written = time.monotonic()
            if over:
                return
            running = "; ".join(
                " ".join([name.rpartition("-")[0], *re.findall(r"\d+%", last_line(logs[name]))])
                for name in sorted(set(os.listdir(work / "started")) - ended)
            )
            bar.set_postfix_str(running)
            if bar.disable and time.monotonic() - last_written > 60:
                bar.write(f"running: {running or 'none yet'}", sys.stderr)
                last_written = time.monotonic()
            time.sleep(0.5)
