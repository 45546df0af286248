"""Our control on a few FruitBot levels: does CSSC's gain, if any, come from the actions?"""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from analysis.output import style
from reproduce.measures.logs import scores_of
from reproduce.measures.pixels import ranked_triplets
from reproduce.model.claims import Claim, Comparison
from reproduce.model.frames import per, where
from reproduce.model.jobs import Measurement, Run
from reproduce.model.request import Request
from reproduce.model.table import Table, ours
from reproduce.model.target import Need, Target
from reproduce.papers import blind_check, plots
from reproduce.papers.cssc.runs import BIGRAM, SHUFFLED, SPLITS, curves_of
from reproduce.papers.cssc.scales import SCALES
from reproduce.papers.cssc.statistics import Arm, difference, played, raw

NAMES = {"base": "Rainbow", "bigram": "with bigram CSSC", "shuffled": "with shuffled CSSC"}


def needs(request: Request) -> Iterator[Need]:
    def triplets_of(run: Run) -> Measurement:
        return Measurement(ranked_triplets, (run,), {"steps": SCALES[request.scale].triplet_steps})

    for measure in (scores_of, curves_of, triplets_of):
        for need in SHUFFLED.needs(measure, list(NAMES), request):
            if need.labels["game"] in (SHUFFLED.row(request).games or ()):
                yield need


def endpoints(data: pd.DataFrame, method: str) -> pd.DataFrame:
    """A row for each seed: its two scores, their gap, and its training curve's mean height."""
    arms = [Arm(split, method) for split in (*SPLITS, "gap")] + [Arm("train", method, curve=True)]
    return pd.concat([raw(data, SHUFFLED, arm).mean(axis=1) for arm in arms], axis=1)


def tables(request: Request, data: pd.DataFrame) -> list[Table]:
    (game,) = SHUFFLED.row(request).games or ()
    rows: list[list[object]] = []
    own = {method: endpoints(data, method) for method in NAMES}
    for method, name in NAMES.items():
        reason = SHUFFLED.why_untested(data, [method], [game])
        labelled = f"{name} ({reason})" if reason else name
        triplets = ours(100 * per("seed", "share", data, method=method))
        rows.append([labelled, *(ours(own[method][column]) for column in own[method]), triplets])
    train, test = (blind_check.better(data, split) for split in SPLITS)
    rows.append(["blind play", *map(ours, [train, test, train - test, train]), ""])
    for method, name in (("base", "Rainbow"), ("shuffled", "shuffled")):
        gains = own["bigram"] - own[method]
        untested = SHUFFLED.why_untested(data, [method, "bigram"], [game])
        rows.append(
            [f"bigram − {name}", *("n/a" if untested else ours(gains[c]) for c in gains), ""]
        )
    for method in BIGRAM:
        train, test = (SHUFFLED.paper[game, split, method].mean for split in SPLITS)
        rows.append([f"paper: {NAMES[method]}", train, test, train - test, "", ""])
    title = (
        f"Return on {game}, easy mode: on the training levels, on all levels (test), their gap, "
        "and the training curve's mean height. Ours: mean [95% interval over seeds]. The paper: "
        "its Table 5, with IMPALA on 200 levels for 25M steps."
    )
    footnote = (
        "Shuffled CSSC deals a batch's behaviours to its states at random. The last column is the "
        f"share of triplets ranked correctly on unseen levels. {SHUFFLED.row(request).note}"
    ).strip()
    columns = ["arm", "training", "test", "gap", "area under curve", "triplets (%)"]
    return [Table(title, columns, rows, [0, 1, 1, 1, 1, 0], footnote)]


def draw(data: pd.DataFrame) -> Figure:
    figure, axes = style.panels(2, 2, 4, 3.4)
    for panel, split, levels in zip(axes, SPLITS, ("training", "test"), strict=True):
        for index, (method, name) in enumerate(NAMES.items()):
            rows = where(data, kind="curves", split=split, method=method)
            plots.curve(panel, rows, name, index, index, 0.7 if split == "train" else 0)
        blind = blind_check.better(data, split).mean()
        panel.axhline(blind, color="0.4", ls=":", label="blind play")
        panel.set(title=f"{played(data, SHUFFLED)[0]}, {levels} levels")
        panel.set(xlabel="agent steps", ylabel="return (mean ± sd over seeds)")
    style.legend(figure, axes)
    return figure


def beats(lower: Arm, data: pd.DataFrame) -> list[Comparison]:
    label, bigram = f"bigram minus {lower.method}", lower._replace(method="bigram")
    return [difference(label, data, SHUFFLED, bigram, lower, played(data, SHUFFLED))]


CLAIMS = [
    Claim(
        "On 10 FruitBot levels, bigram CSSC raises a small Rainbow's training score",
        "section 5.2",
        partial(beats, Arm("train", "base")),
    ),
    Claim("There, it raises the test score", "section 5.2", partial(beats, Arm("test", "base"))),
    Claim(
        "There, it raises the area under the training curve",
        "section 1, as 'data efficiency'",
        partial(beats, Arm("train", "base", curve=True)),
    ),
    Claim(
        "There, its training score beats that of CSSC on shuffled behaviours",
        "our control: do the actions matter?",
        partial(beats, Arm("train", "shuffled")),
    ),
]
TARGETS = [
    Target(
        "cssc",
        "controls-shuffled",
        "small agents on a few levels, with a shuffled loss",
        needs,
        tables,
        draw,
        CLAIMS,
        small_at=["mini", "core", "paper"],
    )
]
