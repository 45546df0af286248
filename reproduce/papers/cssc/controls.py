"""Experiments that the paper did not run: what the loss does to features, and a stronger PPO."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import pandas as pd

from reproduce.measures.logs import scores_of
from reproduce.measures.pixels import feature_criteria
from reproduce.model.claims import Comparison
from reproduce.model.frames import matrix
from reproduce.model.jobs import Measurement
from reproduce.model.request import Request, game_name
from reproduce.model.table import Table, ours
from reproduce.model.target import Need
from reproduce.papers.cssc.claims import lead, narrows_gap, unpaired
from reproduce.papers.cssc.runs import BIGRAM, EASY, OPENAI_PPO, PPO, Suite, target
from reproduce.papers.cssc.scales import SCALES
from reproduce.papers.cssc.statistics import compare
from reproduce.papers.cssc.tables import by_game

AGENTS = {"Rainbow": EASY, "PPO": PPO}
CRITERIA = {
    "SVM, all features (%)": "all_features",
    "SVM, dim 3 (%)": "dim3",
    "commonest action (%)": "majority",
    "salient pixels": "pixels",
}


def feature_needs(request: Request) -> Iterator[Need]:
    scale = SCALES[request.scale]
    options = {
        "states": scale.feature_states,
        "maps": scale.saliency_maps,
        "stride": scale.saliency_stride,
    }
    for suite in AGENTS.values():
        for seed in suite.seeds(request):
            for game in suite.games(request):
                measurement = Measurement(
                    feature_criteria, suite.pair(request, game, seed), options
                )
                yield Need(measurement, [seed], suite=suite.name, game=game_name(game))


def feature_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = []
    for (agent, suite), method in product(AGENTS.items(), BIGRAM):
        values = (matrix(c, data, suite=suite.name, method=method) for c in CRITERIA.values())
        rows.append([agent, method, *(ours(each.mean(axis=1)) for each in values)])
    title = (
        "The distillation paper's criteria, on states that the baseline plays through: mean over "
        "games [95% interval over seeds]."
    )
    return [Table(title, ["agent", "method", *CRITERIA], rows, digits=1)]


def moves(
    suite: Suite, column: str, higher: str, lower: str, data: pd.DataFrame
) -> list[Comparison]:
    above, below = (matrix(column, data, suite=suite.name, method=m) for m in (higher, lower))
    return [
        compare(f"{higher} minus {lower}", above, below, suite.why_untested(data, BIGRAM, above))
    ]


FEATURE_CLAIMS = [
    unpaired(wording.format(agent), source, partial(moves, suite, *test))
    for agent, suite in AGENTS.items()
    for wording, source, test in [
        (
            "With CSSC, {}'s features cluster more by action",
            "section 5.6, by eye on Rainbow",
            ("all_features", "bigram", "base"),
        ),
        ("With CSSC, {} has fewer salient pixels", "our question", ("pixels", "base", "bigram")),
    ]
]
TARGETS = [
    target(
        "controls-features",
        "does the loss do what it claims?",
        feature_needs,
        feature_tables,
        claims=FEATURE_CLAIMS,
    ),
    target(
        "controls-ppo",
        "CSSC on PPO with OpenAI's reward scaling",
        partial(OPENAI_PPO.needs, scores_of, BIGRAM),
        partial(by_game, OPENAI_PPO, BIGRAM),
        claims=[
            unpaired(
                "Bigram CSSC raises the test score of OpenAI's PPO",
                "our question",
                partial(lead, OPENAI_PPO, "test", "bigram"),
            ),
            unpaired(
                "Bigram CSSC reduces its gap between training and test",
                "our question",
                partial(narrows_gap, OPENAI_PPO, "bigram"),
            ),
        ],
    ),
]
