"""Our control on whether the loss took effect, without which a null result says little."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from reproduce.measures.pixels import unseen_features
from reproduce.model.claims import Comparison
from reproduce.model.frames import matrix
from reproduce.model.jobs import Measurement, Run
from reproduce.model.request import Request
from reproduce.model.table import Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers.cssc import runs
from reproduce.papers.cssc.claims import unpaired
from reproduce.papers.cssc.runs import ALL, EASY, PPO, Suite
from reproduce.papers.cssc.scales import SCALES
from reproduce.papers.cssc.statistics import compare, played

COLUMNS = {
    "unigram triplets": "ranked_unigrams",
    "bigram triplets": "ranked_bigrams",
    "separability": "all_features",
    "commonest action": "majority",
}


def needs(suite: Suite, request: Request) -> Iterator[Need]:
    scale = SCALES[request.scale]

    def features_of(run: Run) -> Measurement:
        options = {"steps": scale.triplet_steps, "states": scale.feature_states}
        return Measurement(unseen_features, (run,), options)

    return suite.needs(features_of, ALL, request)


def tables(suite: Suite, request: Request, data: pd.DataFrame) -> list[Table]:
    rows = []
    for game in played(data, suite):
        for method in ALL:
            own = (matrix(column, data, game=game, method=method) for column in COLUMNS.values())
            label = suite.blind_label(data, "test", [method], [game])
            rows.append([game, method, *(ours(each.mean(axis=1)) for each in own), label])
    title = (
        f"{suite.agent}'s features in its own play on unseen levels, in percent: mean [95% "
        "interval over seeds]. A triplet is ranked correctly if a state's features are more like "
        "those of a state with the same next action (unigram) or two (bigram) than like those of "
        "one without; chance is 50. Separability is how often a linear classifier tells the "
        "agent's best action from the features; guessing the commonest action is its baseline."
    )
    return [Table(title, ["game", "method", *COLUMNS, "blind play"], rows, digits=1)]


def ranks_better(suite: Suite, method: str, data: pd.DataFrame) -> list[Comparison]:
    cssc, base = (matrix(f"ranked_{method}s", data, method=arm) for arm in (method, "base"))
    untested = suite.why_untested(data, ["base", method], cssc)
    return [compare(f"triplets ranked correctly (%), {method} minus base", cssc, base, untested)]


def control(suite: Suite) -> Target:
    return runs.target(
        f"controls-loss-{suite.agent.lower()}",
        f"did the loss change {suite.agent}'s features?",
        partial(needs, suite),
        partial(tables, suite),
        claims=[
            unpaired(
                f"With {method} CSSC, {suite.agent} ranks more of its triplets on unseen levels",
                "our control: did the loss take effect?",
                partial(ranks_better, suite, method),
            )
            for method in ALL[1:]
        ],
    )


TARGETS = [control(EASY), control(PPO)]
