"""`make audit`: each paper's summary figures, recomputed from its own detailed tables."""

from collections.abc import Iterator
from itertools import pairwise

from reproduce._cssc import published
from reproduce._cssc.runs import ALL, EASY, HARD, OPENAI_PPO, PPO
from reproduce._cssc.statistics import paper_mean
from reproduce._distill.pendulum_tables import DIMENSIONS, PUBLISHED
from reproduce._distill.pixel_tables import ACCURACY, SALIENT_PIXELS
from reproduce._tables import Table

_COLUMNS = ["what", "printed", "recomputed", "finding"]


def _row(what: str, printed: object, recomputed: object, agrees: bool) -> list[str]:
    return [what, str(printed), str(recomputed), "agrees" if agrees else "differs"]


def _distillation() -> Iterator[list[str]]:
    for index, name in enumerate(DIMENSIONS):
        experts, *students = ((size, cells[index].mean) for size, cells in PUBLISHED.items())
        falls = [
            f"{a} at {few} levels, {b} at {many}"
            for (few, a), (many, b) in pairwise(students)
            if b <= a
        ]
        what, found = f"Table 5, {name}, as levels are added", "; ".join(falls) or "rises"
        yield _row(what, "rises monotonically", found, not falls)
        behind = [size for size, mean in students if mean <= experts[1]]
        what = f"Table 5, {name}, student behind experts"
        found = f"at {behind[0]} levels" if behind else "never"
        yield _row(what, "at most at 2 levels", found, set(behind) <= {2})
    for game, (expert, expert_sd, student, student_sd) in SALIENT_PIXELS.items():
        text = f"{student} ({student_sd}) against {expert} ({expert_sd})"
        far = expert - student > min(expert_sd, student_sd)
        yield _row(f"Table 2, {game}, student's pixels", "far fewer", text, far)
    for game, parts in (("Carnival", 7), ("Pong", 2)):
        share = SALIENT_PIXELS[game][2] / SALIENT_PIXELS[game][0]
        what = f"Table 2, {game}, share of the expert's"
        yield _row(what, f"under 1/{parts}", f"{share:.3f}", share < 1 / parts)
    ahead = sum(student > expert for expert, _, student, _ in ACCURACY.values())
    yield _row(
        "Table 3, games with the student ahead", len(ACCURACY), ahead, ahead == len(ACCURACY)
    )


def _cssc() -> Iterator[list[str]]:
    for suite, tables in ((EASY, "Tables 1 and 2"), (HARD, "Table 2")):
        for split in ("train", "test"):
            printed = published.NORMALISED[suite.name, split]
            means = {method: paper_mean(suite, split, method) for method in printed}
            for method, mean in means.items():
                place = "Table 1" if method == "unigram" else tables
                what = f"{place}, {suite.name} {split}, {method}"
                # The per-game scores have two decimals, which moves a mean by less than 0.001.
                close = abs(mean - printed[method]) < 0.001
                yield _row(what, f"{printed[method]:.4f}", f"{mean:.4f}", close)
                if method != "base":
                    stated = published.IMPROVEMENT[suite.name, split][method]
                    gain = 100 * (mean / means["base"] - 1)
                    yield _row(f"{what}, gain (%)", stated, f"{gain:.2f}", abs(gain - stated) < 0.5)
    games = published.games(published.ATARI)
    wins = sum(
        published.ATARI[g, "train", "bigram"].mean > published.ATARI[g, "train", "base"].mean
        for g in games
    )
    stated = published.ATARI_GAMES_IMPROVED
    yield _row(
        "Atari games improved",
        f'{stated} of 38, "significant"',
        f"{wins} of {len(games)} higher, on one seed",
        wins == stated,
    )
    yield _row("Atari games, in section 5's opening", 32, len(games), len(games) == 32)
    jump = (
        published.HARD["Bigfish", "train", "bigram"].mean
        / published.HARD["Bigfish", "train", "base"].mean
    )
    yield _row("Table 6, BigFish's jump", "nearly 4x", f"{jump:.2f}x", 3.5 <= jump <= 4)


def _ppo() -> Iterator[list[object]]:
    for name, suite, method in [
        *((f"paper's, {m}", PPO, m) for m in ALL),
        ("OpenAI's, base", OPENAI_PPO, "base"),
    ]:
        train, test = (paper_mean(suite, split, method) for split in ("train", "test"))
        yield [name, train, test, train - test]


def audit() -> list[Table]:
    return [
        Table(
            'Distillation paper: its statements against its tables. "Far fewer" agrees where the '
            "difference exceeds the smaller of the two printed deviations.",
            _COLUMNS,
            list(_distillation()),
        ),
        Table(
            "CSSC paper: its summaries against its Tables 5, 6 and 8. We do not know the cause "
            "of the differences; smoothed curves or other normalisation ranges could explain "
            "some.",
            _COLUMNS,
            list(_cssc()),
        ),
        Table(
            "CSSC paper: PPO's mean normalised scores from Table 7, where CSSC \"helps reduce "
            "the gap\", beside OpenAI's logs at the same budget.",
            ["PPO", "train", "test", "gap"],
            list(_ppo()),
            digits=3,
        ),
    ]
