"""Someone's Procgen scores beside the published ones, on the games that both have."""

from collections.abc import Iterator, Sequence

import pandas as pd

from analysis.intervals import probability_of_improvement
from analysis.scoring.estimates import Estimate, Suite, arms_of, averages, matrices_of, normalised
from analysis.scoring.games import title_of
from analysis.scoring.procgen_tables import EASY, HARD, OPENAI_PPO, PPO
from analysis.scoring.tables import BY_SUITE, Table, explained
from analysis.scoring.tidy import LEVELS, tidy

# Each source's mode, and the scores in it of each kind of agent.
SOURCES = {
    "Table 5": ("Easy", {"Rainbow": EASY}),
    "Table 6": ("Hard", {"Rainbow": HARD}),
    "Table 7 and OpenAI": ("Easy", {"PPO": PPO, "OpenAI's PPO": OPENAI_PPO}),
}
BY_GAME = "Mean normalised score on each game, beside the CSSC paper's and OpenAI's."
OVERALL = (
    "The same over the games that both have. A published mean counts as one run, so the 95% "
    "intervals are over your seeds alone."
)


def published_scores() -> pd.DataFrame:
    """A tidy table, with each row's source."""
    parts = {}
    for source, (mode, agents) in SOURCES.items():
        rows = []
        for agent, printed in agents.items():
            for (game, split, variant), (mean, *_) in printed.items():
                method = f"{agent} {variant}".removesuffix(" base") + ", published"
                rows.append([method, f"{game}{mode}-v0", split, mean])
        parts[source] = tidy(pd.DataFrame(rows, columns=["method", "task", "split", "score"]))
    return pd.concat([part.assign(source=name) for name, part in parts.items()], ignore_index=True)


def suites_beside_paper(scores: pd.DataFrame) -> Iterator[Suite]:
    scores = normalised(scores)
    for (source, split), theirs in normalised(published_scores()).groupby(["source", "split"]):
        ours = scores[(scores["split"] == split) & scores["task"].isin(theirs["task"])]
        if matrices := matrices_of(ours):
            theirs = theirs[theirs["task"].isin(ours["task"])]
            title = f"{source}, {LEVELS[split]}: {ours['task'].nunique()} of your games"
            yield Suite(title, split, arms_of(ours), matrices, matrices_of(theirs))


def tables_beside_paper(suites: Sequence[Suite]) -> list[Table]:
    by_game, overall = {}, list[Estimate]()
    for suite in suites:
        for method, matrix in (suite.matrices | suite.references).items():
            for task, mean in matrix.mean().items():
                by_game[title_of(task), LEVELS[suite.split], method] = mean
        overall += averages(suite)
        for name, published in suite.references.items():
            # Twice the same mean: resampling leaves it fixed, and our runs give the interval.
            fixed = pd.concat([published, published])
            for method, matrix in suite.matrices.items():
                chance = probability_of_improvement(matrix, fixed)
                overall.append(Estimate(suite.title, f"P({method} beats it)", name, chance))
    games = [Estimate(*labels, mean) for labels, mean in by_game.items()]
    tables = [
        Table("published games", BY_GAME, ("game", "levels"), games),
        Table("published aggregates", OVERALL, BY_SUITE, overall),
    ]
    return [explained(table) for table in tables if table.estimates]
