"""What was found, in sentences that the README, the results page and the report share.

Each is written around recorded numbers, and says what it takes for granted. If that stops being
true, `reproduce record pages` and `make verify` stop until the sentence is written anew.
"""

from collections import Counter
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from analysis.files import InputError
from analysis.intervals import mean_interval
from reproduce.model.claims import FEWEST_UNITS, Comparison, Verdict
from reproduce.model.frames import present
from reproduce.model.pooling import over_games
from reproduce.model.request import Request, game_name
from reproduce.output.outcome import Outcome
from reproduce.output.scope import anchor, extent, wrapped
from reproduce.papers import blind_audit
from reproduce.papers.catalogue import TARGETS
from reproduce.papers.checks.released import RELEASED
from reproduce.papers.checks.sensitivity import BATCHES, endpoint
from reproduce.papers.cssc.claims import lead
from reproduce.papers.cssc.runs import EASY, PPO, Suite
from reproduce.papers.cssc.statistics import Arm, our_score, played
from reproduce.papers.distill.pendulum_runs import own_returns, unseen_returns
from reproduce.papers.distill.pendulum_tables import PUBLISHED
from reproduce.papers.distill.pixel_runs import NETWORKS, excuse
from reproduce.papers.distill.pixel_tables import by_network
from reproduce.papers.distill.scales import ATARI

Recorded = Mapping[str, Outcome]  # By key, such as distill/table1.


class Finding(NamedTuple):
    headline: str
    rest: str  # Of the sentence, which ends with a link to its source.
    source: Outcome | None  # None is the audit.


def require(outcome: Outcome, is_true: bool, what: str) -> None:
    if not is_true:
        raise InputError(
            f"a sentence in reproduce/output/summary.py needs {what} in {outcome.target.key}, "
            "which no longer holds: write the sentence anew"
        )


def verdict(outcome: Outcome, words: str, written_for: str) -> Verdict:
    """On the one claim that has these `words`."""
    found = [each for each in outcome.verdicts if words in each.claim.wording]
    is_true = [each.word for each in found] == [written_for]
    require(outcome, is_true, f"the claim {words!r} to be {written_for}")
    return found[0]


def link_to(outcome: Outcome, results_page: str) -> str:
    return f"[{outcome.seeds_in_words}]({results_page}#{anchor(outcome.target)})"


def with_interval(part: Comparison, spec: str, sign: int = 1) -> str:
    interval = part.interval()
    assert interval
    low, high = sorted([sign * interval.low, sign * interval.high])
    return interval._replace(mean=sign * interval.mean, low=low, high=high).text(spec)


# The distillation paper


def students_generalise(recorded: Recorded) -> Finding:
    outcome = recorded["distill/figure5"]
    verdict(outcome, "reaches the experts'", "supported")
    student, expert = (unseen_returns(outcome.data, size=size).mean() for size in (24, 1))
    return Finding(
        "On the pendulum, the student does generalise",
        f"after imitating 24 experts, its mean return on unseen levels is {student:,.0f}, against "
        f"an expert's {expert:,.0f} there and {own_returns(outcome.data, size=1).mean():,.0f} on "
        "its own level",
        outcome,
    )


def distillation_is_not_needed(recorded: Recorded) -> Finding:
    outcome = recorded["checks/sensitivity"]
    behind = verdict(outcome, "generalises better than one agent", "contradicted").parts[0]
    student = fmean(
        endpoint(outcome.data, "unseen levels", arm, 12).mean() for arm, _ in BATCHES.values()
    )
    return Finding(
        "But distillation is not needed for that",
        "in our added control, ordinary training on 12 levels, for as many steps, beats a student "
        f"of those 12 ({student:,.0f} on unseen levels) by "
        f"{with_interval(behind, '.0f', -1)}",
        outcome,
    )


def clusters_are_weaker(recorded: Recorded) -> Finding:
    outcome = recorded["distill/table1"]
    parts = verdict(outcome, "more separable than the experts", "inconclusive").parts
    (ahead,) = [part for part in parts if part.label == "24 levels minus experts, dim 32"]
    control = recorded["distill/controls-floors"]
    verdict(control, "On the same actions", "inconclusive")
    interval = ahead.interval()
    assert interval and ahead.paper
    require(outcome, 0.4 < interval.mean / ahead.paper < 0.6, "about half of the paper's lead")
    return Finding(
        "The student's extra clustering is about half that reported",
        f"a linear classifier of a network's own actions is {with_interval(ahead, '.1f')} points "
        "more accurate on the student's features than on an expert's, where the paper has "
        f"{ahead.paper:.1f}, though a {control.seeds}-seed control that gives both the same "
        "actions detects no lead",
        outcome,
    )


def released_settings(recorded: Recorded, results_page: str) -> str:
    outcome = recorded["checks/released"]
    verdict(outcome, "paper's separability in dim 32", "contradicted")
    verdict(outcome, "as robust", "contradicted")
    ours = mean_interval(endpoint(outcome.data, "dim 32", RELEASED, 24))
    return wrapped(
        "With the settings that its authors released, our pendulum student still misses the "
        f"distillation paper's Table 1: the classifier scores {ours.text('.1f')} percent, against "
        f"the paper's {PUBLISHED[24][-1].mean:.1f}. It also generalises worse than with our own "
        f"({link_to(outcome, results_page)})."
    )


def by_suite(outcome: Outcome, words: str, written_for: list[str]) -> list[Comparison]:
    """A claim's comparison pooled over Atari, and that over Procgen."""
    parts = [p for p in verdict(outcome, words, "inconclusive").parts if "pooled" in p.label]
    found = [(part.suite, part.verdict()) for part in parts]
    wanted = list(zip(("Atari", "Procgen"), written_for, strict=True))
    require(outcome, found == wanted, f"the verdicts {wanted}")
    return parts


def atari_games_learnt(outcome: Outcome) -> list[str]:
    return [game for game in map(game_name, ATARI) if not excuse(outcome.data, game, *NETWORKS)]


def pixels_go_the_other_way(recorded: Recorded) -> Finding:
    outcome = recorded["distill/table2"]
    atari, procgen = by_suite(outcome, "fewer important pixels", ["contradicted", "contradicted"])
    return Finding(
        "Small, possibly undertrained students show the opposite saliency",
        f"they have {with_interval(atari, '.0f', -1)} percent more salient pixels (whose blurring "
        f"changes the output) than their experts on the {len(atari_games_learnt(outcome))} Atari "
        f"games that both learn, and {with_interval(procgen, '.0f', -1)} percent more on Procgen, "
        "where the paper has fewer",
        outcome,
    )


def atari_clusters(recorded: Recorded, results_page: str) -> str:
    outcome = recorded["distill/table3"]
    atari, _ = by_suite(outcome, "linear classification", ["supported", "inconclusive"])
    rises = {}
    for game in atari_games_learnt(outcome):
        expert, student = by_network(outcome.data, game, "from_input")
        rises[game] = student - expert
    from_pixels = mean_interval(over_games(rises))
    require(outcome, from_pixels.low > 0, "students' actions that are easier to predict")
    return wrapped(
        f"On Atari ({', '.join(rises)}), the student's features are more separable than its "
        f"experts': the classifier gains {with_interval(atari, '.1f')} points, where the paper has "
        f"{atari.paper:.1f}. But given raw pixels instead, it gains {from_pixels.text('.1f')}, so "
        "the student's actions may just be easier to predict. On Procgen we detect no gain "
        f"({link_to(outcome, results_page)})."
    )


# The CSSC paper

CHANGES = {
    "supported": "a gain",
    "contradicted": "a loss",
    "inconclusive": "no clear change",
    "not tested": "no result",
}


def cssc_studies(recorded: Recorded) -> dict[Suite, Outcome]:
    """Those on the paper's own levels that have seeds enough for a verdict, Rainbow's first."""
    studies: dict[Suite, Outcome] = {}
    for suite, key in ((EASY, "cssc/table1"), (EASY, "cssc/table2"), (PPO, "cssc/table7")):
        if key in recorded and recorded[key].seeds >= FEWEST_UNITS:
            require(recorded[key], recorded[key].is_small, "small agents")
            studies.setdefault(suite, recorded[key])
    return studies


def change(studies: Mapping[Suite, Outcome]) -> str:
    """What every form of CSSC did on unseen levels."""
    words = {
        next(lead(suite, "test", method, outcome.data)).verdict()
        for suite, outcome in studies.items()
        for method in present("method", outcome.data)
        if method != "base"
    }
    tested = words - {"not tested"} or {"not tested"}
    return CHANGES[tested.pop()] if len(tested) == 1 else "mixed results"


def cssc_on_unseen_levels(recorded: Recorded) -> Finding:
    studies = cssc_studies(recorded)
    suite, outcome = next(iter(studies.items()))
    changes = {f"a small {each.agent}": change({each: own}) for each, own in studies.items()}
    headline = "With CSSC, " + " and ".join(f"{who} shows {what}" for who, what in changes.items())
    if len(changes) > 1 and len({*changes.values()}) == 1:
        headline = f"With CSSC, {' and '.join(changes)} show {change(studies)}"
    gain, games = next(lead(suite, "test", "bigram", outcome.data)), played(outcome.data, suite)
    require(outcome, gain.verdict() != "not tested", "agents that beat blind play")
    interval, expected = gain.interval(), gain.expected
    assert interval and expected is not None
    digits, score = (1, "score") if len(games) == 1 else (3, "normalised score")
    base = our_score(outcome.data, suite, Arm("test", "base"), games)
    needs = [need for need in outcome.needs if need.labels["suite"] == suite.name]
    return Finding(
        headline,
        f"after training on {extent(needs)['levels a game']} levels of "
        f"{' and '.join(games)}, the paper's main form of CSSC changes {suite.agent}'s {score} of "
        f"{base:.{digits}f} on unseen ones by {interval.text(f'+z.{digits}f')}, and the paper's "
        f"effect, scaled to our weaker agent, is {expected:+z.{digits}f}, "
        f"{'inside' if interval.low <= expected <= interval.high else 'outside'} that interval",
        recorded["cssc/table2"] if suite is EASY else outcome,  # Table 1 lacks this comparison.
    )


def scores_beside_blind_play(recorded: Recorded) -> Finding:
    count = blind_audit.count(list(blind_audit.rows()))
    return Finding(
        "Many of the CSSC paper's own scores can be matched without looking",
        f"{count.scores - count.above} of its {count.scores} Procgen scores are not clearly above "
        "what random actions or one held key get in that game and mode",
        None,
    )


# Together

FINDINGS = [  # At most six, in the order of the README.
    students_generalise,
    distillation_is_not_needed,
    clusters_are_weaker,
    pixels_go_the_other_way,
    cssc_on_unseen_levels,
    scores_beside_blind_play,
]


def answer(recorded: Recorded) -> str:
    """In three sentences, for a reader who has seen nothing else."""
    verdict(recorded["distill/controls-link"], "generalise better", "inconclusive")
    verdict(recorded["checks/sensitivity"], "more separable than one agent", "inconclusive")
    by_suite(recorded["distill/table3"], "linear classification", ["supported", "inconclusive"])
    with_cssc = change(cssc_studies(recorded))
    opening = "We could not show that clustering by action is what makes agents generalise."
    if with_cssc in ("a gain", "mixed results"):
        opening = "The evidence that clustering by action makes agents generalise is mixed."
    return wrapped(
        f"**{opening}** On a pendulum task at full scale, a *student* distilled from *experts*, "
        "each trained on one *level* (one mix of distracting inputs), generalises to new levels "
        "and, by the paper's measure, clusters a little more, but ordinary training on the same "
        "levels generalises better and clusters about as much. On video games we ran only "
        "small, possibly undertrained agents, which cannot refute either paper: our students "
        "cluster more than their experts on Atari, perhaps only because their actions are simpler, "
        "but not on Procgen, and the second paper's clustering loss, CSSC, "
        f"brings {with_cssc} on unseen levels."
    )


def tally(recorded: Recorded, paper: str) -> tuple[int, list[Verdict]]:
    """How many testable claims a paper makes, and the verdicts on those tested at its scale."""
    targets = [t for t in TARGETS if t.paper == paper and not t.is_small(Request("paper"))]
    claims = [claim for target in targets for claim in target.claims if not claim.is_ours]
    full_size = [each for each in recorded.values() if not each.is_small]
    verdicts = [v for each in full_size if each.target.paper == paper for v in each.verdicts]
    return len(claims), [v for v in verdicts if not v.claim.is_ours and v.word != "not tested"]


def count_of_claims(recorded: Recorded) -> str:
    for words in ("only relies on", "ignores even"):
        verdict(recorded["distill/figure2"], words, "contradicted")
    (claims, tested), (of_cssc, on_cssc) = (tally(recorded, name) for name in ("distill", "cssc"))
    found = Counter(each.word for each in tested)
    late = sum(each.word == "supported" for each in tested if each.hindsight)
    require(recorded["distill/figure2"], found["contradicted"] == 2, "all contradicted claims")
    return wrapped(
        f"Brackets are 95% intervals. At full scale we tested {len(on_cssc) or 'none'} of the CSSC "
        f"paper's {of_cssc} claims, and {len(tested)} of the distillation paper's {claims}: "
        f"{found['supported']} are supported ({late} by rules changed after seeing the data), "
        f"{found['inconclusive']} inconclusive, and 2 contradicted, because the student still uses "
        "distracting inputs."
    )


def findings(recorded: Recorded, results_page: str) -> str:
    """Each links to its section of `results_page`."""
    bullets = []
    for headline, rest, source in (finding(recorded) for finding in FINDINGS):
        link = link_to(source, results_page) if source else f"[audit]({results_page}#audit)"
        bullets.append(wrapped(f"- **{headline}:** {rest} ({link}).", "  "))
    after = [passage(recorded, results_page) for passage in (atari_clusters, released_settings)]
    return "\n\n".join(["\n".join(bullets), *after, count_of_claims(recorded)])
