"""Two sets of runs side by side: curves, final scores and the interval of their difference.

python -m analysis.compare --baseline runs/old* --candidate runs/new* --output compare.png
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import tyro
from matplotlib.figure import Figure

from analysis import style
from analysis.episodes import final_returns, mean_curves, read_episodes
from analysis.files import read_config, stop
from analysis.intervals import difference_interval

__all__ = ["compare"]


def read_arm(runs: Sequence[Path], arm: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Curves and final scores, with `unit` telling independent agents apart."""
    curves, finals, seen = [], [], dict[str, Path]()
    for run in runs:
        episodes, config = read_episodes(run), read_config(run)
        # Two copies of one run are one unit, and would narrow the interval for nothing.
        if (identity := f"{config['settings']}{config['script_sha256']}") in seen:
            stop(f"{run} and {seen[identity]} are the same run")
        seen[identity] = run
        for seed, own in episodes.groupby("agent"):
            labels = {"arm": arm, "unit": f"{run}:{seed}"}
            curves.append(mean_curves(own, own["step"].max(), 50).assign(**labels))
            finals.append(final_returns(own).reset_index().assign(**labels))
    if not finals:
        stop(f"--{arm} needs at least one run that finished an episode")
    return pd.concat(curves), pd.concat(finals)


def draw(curves: pd.DataFrame) -> Figure:
    groups = curves[curves["split"].isin(["train", "test"])].groupby("task")
    figure, axes = style.panels(max(1, len(groups)), 3)
    for panel, (task, rows) in zip(axes, groups, strict=False):
        for (arm, split), own in rows.groupby(["arm", "split"]):
            runs = own.pivot(index="step", columns="unit", values="return").ffill().dropna()
            colour, dash = arm == "candidate", split == "test"
            style.band(panel, runs.index, runs.to_numpy(), f"{arm}, {split}", colour, dash)
        panel.set(title=task, xlabel="agent steps", ylabel="return (mean ± sd)")
    style.legend(figure, axes)
    return figure


def compare(baseline: Sequence[Path], candidate: Sequence[Path]) -> tuple[pd.DataFrame, Figure]:
    """For each task and split that both sets have: their means and Welch's 95% interval."""
    arms = read_arm(baseline, "baseline"), read_arm(candidate, "candidate")
    curves, finals = (pd.concat(parts) for parts in zip(*arms, strict=True))
    rows = []
    for (task, split), scores in finals.groupby(["task", "split"]):
        old, new = (scores.loc[scores["arm"] == arm, "return"] for arm in ("baseline", "candidate"))
        if len(old) and len(new):
            rows.append([task, split, old.mean(), new.mean(), *difference_interval(new, old)])
    if not rows:
        stop(f"the two sets have no task in common among {', '.join(finals['task'].unique())}")
    columns = ["task", "split", "baseline", "candidate", "difference", "low", "high", "runs"]
    return pd.DataFrame(rows, columns=columns), draw(curves)


def main(
    baseline: tuple[Path, ...], candidate: tuple[Path, ...], output: Path = Path("compare.png")
) -> None:
    """Compare two sets of finished run folders.

    Args:
        baseline: run folders, one for each seed and game
        candidate: the run folders to compare with them
        output: where the curves go, as PNG, PDF or SVG
    """
    if output.suffix.lower() not in (".png", ".pdf", ".svg"):
        stop(f"--output must end in .png, .pdf or .svg, unlike {output}")
    table, figure = compare(*([run.expanduser() for run in arm] for arm in (baseline, candidate)))
    output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(output, dpi=150)
    print(table.to_string(index=False, float_format="{:.3f}".format, na_rep="n/a"))
    print(f"low to high: the 95% interval of the difference. Curves: {output}")
    if table["runs"].min() < 3:
        print("Fewer than 3 runs an arm are too few for a conclusion.")


if __name__ == "__main__":
    tyro.cli(main)
