"""Experiments that the paper did not run: what the loss does to features, and a stronger PPO."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import pandas as pd

from reproduce._claims import Claim, Comparison
from reproduce._cssc.runs import BIGRAM, EASY, OPENAI_PPO, PPO, Suite
from reproduce._cssc.statistics import compare
from reproduce._cssc.tables import by_game, lead, narrows_gap
from reproduce._frames import matrix
from reproduce._jobs import Measurement
from reproduce._measures.logs import scores
from reproduce._measures.pixels import feature_criteria
from reproduce._request import Request, game_name
from reproduce._tables import Table, ours
from reproduce._target import Need, Target

_AGENTS = {"Rainbow": EASY, "PPO": PPO}
_CRITERIA = {
    "SVM, all features (%)": "all_features",
    "SVM, dim 3 (%)": "dim3",
    "commonest action (%)": "majority",
    "salient pixels": "pixels",
}


def _feature_needs(request: Request) -> Iterator[Need]:
    states, maps, stride = request.pick(
        (24, 1, 16), (200, 4, 8), (4_900, 200, 1), (4_900, 1_000, 1)
    )
    for suite in _AGENTS.values():
        for seed in suite.seeds(request):
            for game in suite.games(request):
                options = {"states": states, "maps": maps, "stride": stride}
                measurement = Measurement(
                    feature_criteria, suite.pair(request, game, seed), options
                )
                yield Need(measurement, [seed], suite=suite.name, game=game_name(game))


def _feature_tables(request: Request, data: pd.DataFrame) -> list[Table]:
    rows = []
    for (agent, suite), method in product(_AGENTS.items(), BIGRAM):
        values = (matrix(c, data, suite=suite.name, method=method) for c in _CRITERIA.values())
        rows.append([agent, method, *(ours(each.mean(axis=1)) for each in values)])
    title = (
        "The distillation paper's criteria, on states that the baseline plays through: mean over "
        "games [95% interval over seeds]."
    )
    return [Table(title, ["agent", "method", *_CRITERIA], rows, digits=1)]


def _moves(
    suite: Suite, column: str, higher: str, lower: str, data: pd.DataFrame
) -> list[Comparison]:
    above, below = (matrix(column, data, suite=suite.name, method=m) for m in (higher, lower))
    return [compare(f"{higher} minus {lower}", above, below, suite.excuse(data, BIGRAM, above))]


TARGETS = [
    Target(
        "cssc",
        "controls-features",
        "does the loss do what it claims?",
        _feature_needs,
        _feature_tables,
        claims=[
            Claim(wording.format(agent), source, partial(_moves, suite, *test))
            for agent, suite in _AGENTS.items()
            for wording, source, test in [
                (
                    "With CSSC, {}'s features cluster more by action",
                    "section 5.6, by eye on Rainbow",
                    ("all_features", "bigram", "base"),
                ),
                (
                    "With CSSC, {} has fewer salient pixels",
                    "our question",
                    ("pixels", "base", "bigram"),
                ),
            ]
        ],
    ),
    Target(
        "cssc",
        "controls-ppo",
        "CSSC on PPO with OpenAI's reward scaling",
        partial(OPENAI_PPO.needs, scores, BIGRAM),
        partial(by_game, OPENAI_PPO, BIGRAM),
        claims=[
            Claim(
                "Bigram CSSC raises the test score of OpenAI's PPO",
                "our question",
                partial(lead, OPENAI_PPO, "test", "bigram"),
            ),
            Claim(
                "Bigram CSSC reduces its gap between training and test",
                "our question",
                partial(narrows_gap, OPENAI_PPO, "bigram"),
            ),
        ],
    ),
]
