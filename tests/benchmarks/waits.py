"""The seconds from typing each command to its end, on a small input and a large one, on one thread.

python -m tests.benchmarks.waits
python -m tests.benchmarks.waits --only saliency video
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from tabulate import tabulate

from analysis.scoring.games import RANGES
from reproduce.measures.store import RECORDED
from tests.benchmarks.timing import seconds

ON_PIXELS = (
    "saliency",
    "separability",
    "robustness",
    "embeddings",
    "triplets",
    "blind",
    "evaluate",
)
COMMANDS = {
    "a script's --help": ["-m algos.ppo_cssc --help", None],
    "list": ["-m reproduce list", None],
    "plan": ["-m reproduce plan table2", "-m reproduce plan all --scale paper"],
    "a finished target": [
        "-m reproduce table1 --paper cssc --scale mini",
        "-m reproduce table2 --scale mini",
    ],
    "report": ["-m reproduce report --results empty", "-m reproduce report --scale mini"],
    "export": [None, "-m reproduce export again.json.gz"],
    "import": [None, "-m reproduce import all.json.gz --results imported"],
    "audit": ["-m reproduce audit", None],
    "verify": ["-m reproduce verify", None],
    **{name: [f"-m analysis.{name} small", f"-m analysis.{name} large"] for name in ON_PIXELS},
    "states": [f"-m analysis.states {run} {run}.npz" for run in ("small", "large")],
    "video": [f"-m analysis.video {run} --saliency" for run in ("small", "large")],
    "importance": [f"-m analysis.importance {run} --output {run}.png" for run in ("one", "many")],
    "compare": [
        f"-m analysis.compare --baseline {run} --candidate {run}2" for run in ("one", "many")
    ],
    "scores": [f"-m analysis.scores {name}.csv" for name in ("small", "large")],
    "intervals": ["-m analysis.intervals 1.2 1.5 1.1", None],
}


def python(words, folder):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, *shlex.split(words)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"error: python {words} failed:\n{done.stderr}")


def write_scores(path, methods, games, seeds, steps):
    rows = product(range(methods), list(RANGES)[:games], range(seeds), range(1, steps + 1))
    table = pd.DataFrame(rows, columns=["method", "game", "seed", "step"])
    table["method"] = "method " + table["method"].astype(str)
    table["score"] = np.random.default_rng(0).uniform(0, 10, len(table)).round(2)
    table.to_csv(path, index=False)


def prepare(folder):
    """The agents train only briefly, so their episodes are short."""
    shutil.copytree(RECORDED / "measurements", folder / "results" / "measurements")
    python("-m reproduce export all.json.gz", folder)
    write_scores(folder / "small.csv", methods=2, games=2, seeds=3, steps=1)
    write_scores(folder / "large.csv", methods=8, games=16, seeds=10, steps=50)
    ppo = "-m algos.ppo_cssc --env-id starpilot --total-timesteps 128 --num-steps 2 --no-cuda"
    for run, encoder in (("small", "pooled"), ("large", "impala")):
        python(f"{ppo} --final-episodes 0 --encoder {encoder} --run-dir {run}", folder)
    pendulum = "-m algos.c51_pendulum_madelon --total-timesteps 1000"
    for run, size in (("one", "--levels 1 --repetitions 3"), ("many", "--repetitions 20")):
        python(f"{pendulum} {size} --run-dir {run}", folder)
        python(f"{pendulum} {size} --cssc-coef 0.01 --run-dir {run}2", folder)


def main(only: tuple[str, ...] = ()):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        for name in only or COMMANDS:
            waits = [words and seconds(partial(python, words, folder)) for words in COMMANDS[name]]
            rows.append([name, *waits])
            print(*rows[-1], file=sys.stderr)
    print(tabulate(rows, ["command", "small", "large"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    tyro.cli(main)
