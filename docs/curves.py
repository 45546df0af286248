"""Draws the manual's learning curves of experts and students, with a panel for each script.

python docs/curves.py docs/distillation.png runs/level1 runs/student
python docs/curves.py docs/your-task-curves.png runs/expert? runs/student
"""

import sys
from pathlib import Path

import pandas as pd

from analysis.files import read_json
from analysis.output import style

POINTS = 20


def curves(run: Path) -> pd.DataFrame:
    """The mean training return in each twentieth of the run, with a column for each task."""
    episodes = pd.read_csv(run / "episodes.csv").query("split == 'train'")
    width = episodes["step"].max() / POINTS
    middle = ((episodes["step"] - 1) // width + 0.5) * width
    return episodes.pivot_table("return", middle, "task").ffill()


def main(output: str, *folders: str) -> None:
    scripts: dict[str, list[Path]] = {}
    for run in map(Path, folders):
        scripts.setdefault(read_json(run / "config.json")["algorithm"], []).append(run)
    figure, panels = style.panels(len(scripts), len(scripts), width=3.8, height=2.2)
    for axes, (script, runs) in zip(panels, scripts.items(), strict=True):
        tasks = pd.concat(map(curves, runs), axis=1).sort_index().interpolate("index")
        axes.plot(tasks, color=style.COLOURS[0], lw=0.6, alpha=0.4)
        axes.plot(tasks.mean(axis=1, skipna=False), color=style.COLOURS[0], lw=2)
        axes.set(title=f"{script}.py", xlabel="agent steps", ylabel="training return")
        axes.ticklabel_format(axis="x", scilimits=(-3, 4))
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
