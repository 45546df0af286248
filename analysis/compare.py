"""Two sets of runs side by side: curves, final scores and the interval of their difference.

python -m analysis.compare --baseline runs/old* --candidate runs/new* --output compare.png
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from analysis.evaluate import final_episodes
from analysis.files import InputError, stop
from analysis.output import cli
from analysis.runs.episodes import warn_of_one_step_levels
from analysis.scoring.figures import draw_curves
from analysis.scoring.runs import Agent, agents_of, tidy_runs, unlike_settings
from analysis.scoring.write_up import WriteUp


def require_apart(baseline: Sequence[Agent], candidate: Sequence[Agent]) -> None:
    """The same settings may give other episodes, as on another device: those are two agents."""
    earlier = {agent.identity: agent for agent in baseline}
    for new in candidate:
        if (old := earlier.get(new.identity)) and old.returns == new.returns:
            raise InputError(
                f"seed {old.seed} is the same agent in both sets: {old.run} and {new.run}"
            )


def compare(
    baseline: Sequence[Path],
    candidate: Sequence[Path],
    evaluate: Callable[[Path], pd.DataFrame] = final_episodes,
) -> WriteUp:
    """Its notes name the settings in which the two sets differ."""
    arms = {}
    for name, runs in {"baseline": baseline, "candidate": candidate}.items():
        if not runs:
            raise InputError(f"`{name}` needs at least one run")
        finals = [(Path(run).expanduser(), evaluate(run)) for run in runs]
        warn_of_one_step_levels(pd.concat(final for _, final in finals))
        arms[name] = agents_of(name, finals)
    old, new = ({agent.task: agent for agent in reversed(arm)} for arm in arms.values())
    if not (tasks := sorted(old.keys() & new.keys())):
        raise InputError(f"the two sets have no task in common among {', '.join(old | new)}")
    require_apart(arms["baseline"], arms["candidate"])
    unlike = dict.fromkeys(s for task in tasks for s in unlike_settings([old[task], new[task]]))
    return WriteUp(tidy_runs(arms), f"The sets differ in: {'; '.join(unlike) or 'no setting'}.")


def main(
    baseline: tuple[Path, ...],
    candidate: tuple[Path, ...],
    output: Path = Path("compare.png"),
    cuda: cli.Cuda = True,
    script: cli.Script = None,
    modules: cli.Modules = (),
) -> None:
    """Compare two sets of finished run folders, task by task.

    Args:
        baseline: run folders, one for each seed and game
        candidate: the run folders to compare with them
        output: where the curves go, as PNG, PDF or SVG
    """
    cli.check_figure_name(output)
    evaluate = partial(final_episodes, cuda=cuda, script=script, modules=modules)
    write_up = compare(baseline, candidate, evaluate)
    print(write_up.markdown, end="")
    if write_up.scores.groupby(["method", "task", "split"]).size().min() < 3:
        print("Fewer than 3 runs an arm are too few for a conclusion.")
    if figure := draw_curves(write_up.table):
        cli.write_figure(output, figure)
        print(f"Curves: {output}")
    if write_up.scores["score"].hasnans:
        stop("some runs have no score")


if __name__ == "__main__":
    cli.run_command(main)
