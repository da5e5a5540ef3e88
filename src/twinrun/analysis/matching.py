"""Splits the gap between conversation and graph by the arms that lie between the two."""

from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from twinrun.analysis.comparisons import evidence
from twinrun.analysis.metrics import SUCCESS, TOKENS, TOKENS_AFTER_ANSWER, RowMetric
from twinrun.analysis.rows import Arms
from twinrun.analysis.stats import Estimate
from twinrun.arms.registry import ARMS, ENGINE
from twinrun.core.json_values import INLINE
from twinrun.core.trial import CHAT, CHAT_UNDER_CODE, GRAPH, GRAPH_WITH_THREAD, Label

CHAT_WITH_CHECK = f"{CHAT}:stop=check"
"""Where the only thing to decide is the stop, this is the conversation under code's control."""
MATCHES = {
    "stop rule": (CHAT_WITH_CHECK, GRAPH),
    "history": (CHAT, GRAPH_WITH_THREAD),
    "stop rule and history": (CHAT_WITH_CHECK, GRAPH_WITH_THREAD),
}


@dataclass(frozen=True)
class MatchedGap:
    matched: str
    a: str
    b: str
    token_ratio: Estimate = field(metadata=INLINE)
    share_left: float | None
    """This pair's gap as a share of the default arms' gap, if those are shown to have one."""


@dataclass(frozen=True)
class GapPart:
    cause: str
    a: str
    b: str
    token_ratio: Estimate
    token_share: float | None
    """Of the default arms' gap in mean tokens, if they are shown to have one."""
    success: Estimate


@dataclass(frozen=True)
class GapSplit:
    token_ratio: Estimate
    success: Estimate
    share_after_answer: float | None
    """How much of the gap in tokens is spent once the final answer is in."""
    parts: list[GapPart]
    """Their ratios multiply, and their differences add, to the whole. Matched arms give them."""


def split_gap(arms: Arms) -> GapSplit | None:
    """On the default engines only, since a step must not change the library too."""
    names = _names(arms)
    if not (CHAT in names and GRAPH in names):
        return None
    chat, graph, with_thread = names[CHAT], names[GRAPH], names.get(GRAPH_WITH_THREAD)
    under_code = names.get(CHAT_UNDER_CODE) or names.get(CHAT_WITH_CHECK)
    between = [arm for arm in (under_code, with_thread) if arm]
    ladder = on_shared_trials({arm: arms[arm] for arm in (chat, *between, graph)})
    whole = _contrast(TOKENS, ladder, chat, graph)

    def share(metric: RowMetric, a: str, b: str) -> float | None:
        gap, of = _gap(metric, ladder, a, b), _gap(TOKENS, ladder, chat, graph)
        return gap / of if gap is not None and of and whole.excludes(1) else None

    def part(a: str, b: str) -> GapPart:
        cause = "what is sent" if a == with_thread else "the rest"
        return GapPart(
            cause="who decides" if b == under_code else cause,
            a=a,
            b=b,
            token_ratio=_contrast(TOKENS, ladder, a, b),
            token_share=share(TOKENS, a, b),
            success=_contrast(SUCCESS, ladder, a, b),
        )

    return GapSplit(
        token_ratio=whole,
        success=_contrast(SUCCESS, ladder, chat, graph),
        share_after_answer=share(TOKENS_AFTER_ANSWER, chat, graph),
        parts=[part(a, b) for a, b in pairwise(ladder)] if between else [],
    )


def matched_gaps(arms: Arms) -> list[MatchedGap]:
    names = _names(arms)
    ends = [names[end] for end in (CHAT, GRAPH) if end in names]

    def share_left(a: str, b: str) -> float | None:
        shared = on_shared_trials({arm: arms[arm] for arm in (a, b, *ends)})
        if len(ends) < 2 or not _contrast(TOKENS, shared, *ends).excludes(1):
            return None
        left, whole = _gap(TOKENS, shared, a, b), _gap(TOKENS, shared, *ends)
        return left / whole if left is not None and whole else None

    pairs = {name: (names[a], names[b]) for name, (a, b) in MATCHES.items() if {a, b} <= set(names)}
    return [
        MatchedGap(name, a, b, _contrast(TOKENS, arms, a, b), share_left(a, b))
        for name, (a, b) in pairs.items()
        if _gap(TOKENS, arms, a, b) is not None
    ]


def _names(arms: Arms) -> dict[str, str]:
    """The arms that have a score, by their labels less any engine that is the default anyway."""
    scored = [arm for arm, rows in arms.items() if any(row.success is not None for row in rows)]
    return {_shortest_label(arm): arm for arm in scored} | {arm: arm for arm in scored}


def _shortest_label(arm: str) -> str:
    label = Label.parse(arm)
    default = (ENGINE, ARMS[label.name].engine) if label.name in ARMS else None
    options = dict(option for option in label.options.items() if option != default)
    return str(Label(label.name, options))


def on_shared_trials(arms: Arms) -> Arms:
    """The parts add up only if each is measured on the same cases and repeats."""
    scored = [
        {(row.case, row.repeat) for row in rows if row.success is not None}
        for rows in arms.values()
    ]
    shared = set.intersection(*scored)
    return {
        arm: [row for row in rows if (row.case, row.repeat) in shared] for arm, rows in arms.items()
    }


def _contrast(metric: RowMetric, arms: Arms, a: str, b: str) -> Estimate:
    return evidence(metric, arms[a], arms[b]).seen.estimate


def _gap(metric: RowMetric, arms: Arms, a: str, b: str) -> float | None:
    theirs = {(row.case, row.repeat): metric.of(row) for row in arms[b]}
    pairs = ((metric.of(row), theirs.get((row.case, row.repeat))) for row in arms[a])
    gaps = [x - y for x, y in pairs if x is not None and y is not None]
    return fmean(gaps) if gaps else None
