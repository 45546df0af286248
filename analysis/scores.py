"""Tables, aggregates and figures that compare methods, from run folders or from a file of scores.

python -m analysis.scores RUN [RUN ...]
python -m analysis.scores my.csv
"""

import math
from pathlib import Path
from typing import Literal

from analysis.files import stop
from analysis.output import cli


def main(
    runs: tuple[Path, ...],
    /,
    mode: Literal["easy", "hard"] | None = None,
    split: Literal["test", "train"] | None = None,
    score: tuple[str, ...] = (),
    decimal: Literal["point", "comma"] | None = None,
    output: Path = Path("scores.png"),
    blind_episodes: int = 64,
    cuda: cli.Cuda = True,
    script: cli.Script = None,
    modules: cli.Modules = (),
) -> None:
    """Compare methods across tasks, and write the tables, the LaTeX and the figures.

    Args:
        runs: run folders, or one CSV file with the columns game, seed and score
        mode: the mode of a file's Procgen scores; easy unless this or a column says hard
        split: the levels of a file's Procgen scores; test unless this or a column says train
        score: the file's columns that hold scores, if their headings do not say
        decimal: the file's decimal mark, if its numbers do not say
        output: NAME.png, .pdf or .svg gets a file's profiles beside the paper's, and NAME-report.*
            gets all the rest
        blind_episodes: episodes of blind play on the runs' levels; 0 plays none
    """
    paths, output = [Path(path).expanduser() for path in runs], output.expanduser()
    files = [path for path in paths if path.is_file() or path.suffix.lower() == ".csv"]
    cli.check_figure_name(output)
    cli.check_blind_episodes(blind_episodes)
    if not paths:
        stop("give run folders, or a CSV file with the columns game, seed and score")
    if files and len(paths) > 1:
        stop(f"give {files[0]} alone; a method column lets one file hold several agents")
    if not files and (mode or split or score or decimal):
        stop("--mode, --split, --score and --decimal are for a CSV file; a run knows its own")

    # Imported here so that --help loads no pandas, and a file no PyTorch.
    from analysis.scoring.report import print_runs, report_file, report_runs

    if files:
        from analysis.scoring.score_file import read_scores

        report_file(read_scores(files[0], mode, split, score, decimal), output)
    else:
        from analysis.evaluate import final_episodes
        from analysis.scoring.runs import read_runs

        finals = {run: final_episodes(run, cuda, script, modules) for run in paths}
        print_runs(finals)
        if len(finals) > 1:
            report_runs(read_runs(finals, blind_episodes), output)
        if not all(math.isfinite(final["return"].sum(skipna=False)) for final in finals.values()):
            stop("some runs have no score")


if __name__ == "__main__":
    cli.run_command(main)
