"""Which variables of a vector observation an agent depends on.

python -m analysis.importance RUN [RUN ...] --output importance.png
"""

import csv
import sys
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from algos import confounders
from analysis.agents import GymAgent
from analysis.files import read_weights, stop
from analysis.networks.modules import as_inputs, measuring
from analysis.networks.rebuild import PIXELS, kind_of
from analysis.output import cli
from analysis.output.text import for_csv
from analysis.policy import Outputs, as_agent
from analysis.runs.play import task_attribute
from analysis.states import Subject, subjects

GROUPS = confounders.variable_groups(3)  # The pendulum's.


def gradient_importance(
    network: nn.Module, states: np.ndarray | Tensor, outputs: Outputs | None = None
) -> np.ndarray:
    """The mean over states of |∂ Σₐ Q(s, a) / ∂sⁱ|, or for a policy of Σₐ |∂π(a|s) / ∂sⁱ|.

    [N, ...] -> [...]. For a plain module, `outputs` must say which it gives.
    """
    agent = as_agent(network, outputs)
    with torch.inference_mode(False), measuring(agent), torch.enable_grad():
        inputs = as_inputs(agent, states).detach().clone().requires_grad_()
        # A policy's probabilities always sum to 1, so each action is differentiated apart.
        is_policy = agent.outputs != "values"
        totals = agent.probabilities(inputs).sum(0) if is_policy else [agent(inputs).sum()]
        gradients = [torch.autograd.grad(each, inputs, retain_graph=True)[0] for each in totals]
    return reduce(torch.add, map(torch.abs, gradients)).mean(0).float().cpu().numpy()


class Row(NamedTuple):
    names: dict[str, object]  # What tells the agent and its task from the others.
    label: str
    shares: np.ndarray  # Of each variable.
    groups: dict[str, slice]


def groups_of(task: dict[str, Any], size: int) -> dict[str, slice]:
    """Those of `Confounders`, if the task's observations are its own; else each variable alone."""
    groups = confounders.variable_groups(size - 27)
    if task_attribute(task, "groups") == groups:
        return groups
    return {f"v{index + 1}": slice(index, index + 1) for index in range(size)}


def measure(run: Path, subject: Subject, among_others: bool) -> Row:
    agent, task, observations = subject
    importance = gradient_importance(agent, observations)
    shares = importance / (importance.sum() or np.nan)
    if isinstance(agent, GymAgent):
        groups = groups_of(agent.task, len(shares))
        return Row({"run": run, "task": task}, f"{run.name}: {task}", shares, groups)
    names: dict[str, object] = {"seed": agent.seed, "level": task}
    label = f"{run.name}: seed {agent.seed}, level {task}"
    return Row({"run": run, **names} if among_others else names, label, shares, GROUPS)


def draw(rows: list[Row]) -> Figure:
    """A line for each row and a column for each variable, on one colour scale."""
    figure = Figure((10, min(12, 1.6 + 0.22 * len(rows))), layout="constrained")
    axes, shares = figure.add_subplot(), 100 * np.stack([row.shares for row in rows])
    image = axes.imshow(shares, aspect="auto", cmap="viridis", vmin=0, interpolation="nearest")
    figure.colorbar(image, label="importance (%)")
    every = -(-len(rows) // 50)
    labels = [row.label for row in rows[::every]]
    axes.set_yticks(range(0, len(rows), every), labels, fontsize=8, parse_math=False)
    axes.set_xlabel("variable")
    if len(groups := rows[0].groups) <= 20:
        middles = [(group.start + group.stop - 1) / 2 for group in groups.values()]
        axes.set_xticks(middles, list(groups), fontsize=8)
        for group in list(groups.values())[1:]:
            axes.axvline(group.start - 0.5, color="white")
    return figure


def main(
    runs: tuple[Path, ...],
    /,
    output: Path | None = None,
    states: cli.StatesFile = None,
    task: cli.Task = None,
    count: cli.Count = 2_000,
    script: cli.Script = None,
    modules: cli.Modules = (),
) -> None:
    """Print, as CSV, each group's share of the importance, for every agent and task.

    Args:
        runs: finished pendulum runs, or Gymnasium runs with the same variables
        output: where to draw the map of each variable's share, as PNG, PDF or SVG
    """
    if not runs:
        stop("give at least one run folder")
    if output:
        cli.check_figure_name(output)
    rows: list[Row] = []
    for run in runs:
        if kind_of(read_weights(run).about) is PIXELS:
            stop(f"{run} sees pixels: use python -m analysis.saliency")
        for subject in subjects(run, states, task, count, False, script, modules):
            rows.append(row := measure(run, subject, among_others=len(runs) > 1))
            if row.groups != rows[0].groups or row.names.keys() != rows[0].names.keys():
                stop(f"{runs[0]} and {run} are unlike in their variables or their kind of run")
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow([*rows[0].names, *rows[0].groups])
    for row in rows:
        totals = [f"{row.shares[group].sum():.3f}" for group in row.groups.values()]
        table.writerow([*(for_csv(str(name)) for name in row.names.values()), *totals])
    if output:
        cli.write_figure(output, draw(rows))


if __name__ == "__main__":
    cli.run_command(main)
