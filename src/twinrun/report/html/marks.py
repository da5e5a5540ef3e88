"""Places the marks of the page's charts in percentages, so that their text keeps its size."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

from twinrun.analysis.comparisons import ArmComparison
from twinrun.analysis.metrics import COST, SUCCESS, RowMetric
from twinrun.analysis.stats import Estimate
from twinrun.analysis.summary import ScenarioSummary, VerdictMargins
from twinrun.report import arms, tables, words

MOST_ARMS_PAIRED = 4


class Whisker(NamedTuple):
    comparison: ArmComparison
    low: float
    centre: float
    high: float


@dataclass(frozen=True)
class Forest:
    """Every pair's interval for one metric, on one scale, with no difference in the middle."""

    title: str
    unit: str
    is_minor: bool
    """Whether a page may fold it away."""
    band: float
    rows: list[Whisker]


@dataclass(frozen=True)
class Segment:
    name: str
    fill: int
    width: float


Stacks = dict[str, list[Segment]]


def forests(scenario: ScenarioSummary, margins: VerdictMargins) -> list[Forest]:
    """Among many arms, only the pairs with the pick or, if there is none, the first arm."""
    found, drawn = [], scenario.comparisons
    if len(scenario.arms) > MOST_ARMS_PAIRED:
        centre = scenario.pick.arm if scenario.pick else next(iter(scenario.arms))
        drawn = [c for c in drawn if centre in (c.a, c.b)]
    for metric in scenario.compared:
        known = [c for c in drawn if c.metric is metric and c.estimate.value is not None]
        if not known:
            continue
        margin = margins.success if metric.is_share else math.log1p(margins.ratio)
        marks = [_scaled(comparison) for comparison in known]
        reach = 1.08 * max([2 * margin, *(abs(mark) for row in marks for mark in row)])
        rows = [
            Whisker(comparison, *(round(50 + 50 * mark / reach, 1) for mark in row))
            for comparison, row in zip(known, marks, strict=True)
        ]
        unit = "first minus second" if metric.is_share else "first over second, log scale"
        is_minor = metric not in (SUCCESS, arms.spend(scenario)[0])
        found.append(Forest(metric.title, unit, is_minor, round(50 * margin / reach, 1), rows))
    return found


def token_stacks(scenario: ScenarioSummary) -> tuple[list[str], Stacks]:
    order = list(words.PARTS.values())
    amounts = {
        name: {words.PARTS[part]: tokens for part, tokens in (arm.token_split or {}).items()}
        for name, arm in scenario.arms.items()
    }
    return order, _stacks(amounts, order)


def stop_stacks(scenario: ScenarioSummary) -> tuple[list[str], Stacks]:
    amounts = {
        name: {words.plain(reason): trials for reason, trials in arm.stop_reasons.items()}
        for name, arm in scenario.arms.items()
    }
    order = [words.plain(reason) for reason in tables.stop_reasons_in(scenario)]
    return order, _stacks(amounts, order)


def _stacks(amounts: Mapping[str, Mapping[str, float]], order: list[str]) -> Stacks:
    """For each arm, its segments on a scale that all arms share."""
    known = {arm: parts for arm, parts in amounts.items() if parts}
    longest = max((sum(parts.values()) for parts in known.values()), default=0)
    return {
        arm: [
            Segment(name, n % 6, round(100 * parts[name] / longest, 2))
            for n, name in enumerate(order)
            if parts.get(name)
        ]
        for arm, parts in known.items()
    }


def _scaled(comparison: ArmComparison) -> list[float]:
    """The low end, the estimate and the high end."""
    found = comparison.estimate
    centre = found.value or 0
    figures = [centre if end is None else end for end in (found.low, centre, found.high)]
    if comparison.metric.is_share:
        return figures
    return [math.log(min(max(figure, 0.01), 100)) for figure in figures]


MOST_NAMED, MOST_TICKS = 5, 4
LONGEST_NAME = 16
LINE, LETTER = 9, 3
"""Roughly how high a name is, and how wide one of its letters, on a phone."""
PLACES = ((2, 1.1 * LINE), (6, 2.1 * LINE), (6, 3.1 * LINE))
"""How far a name may stand beside its point, and above or below it. The nearest comes first."""


@dataclass(frozen=True)
class Point:
    """From the left and from the top."""

    arm: str
    x: float
    y: float
    across: tuple[float, float]
    up: tuple[float, float]
    passes_the_edge: bool


@dataclass(frozen=True)
class Name:
    point: Point
    text: str
    x: float
    y: float
    runs_left: bool
    is_far: bool
    """Whether it needs a line to its point."""

    @property
    def span(self) -> tuple[float, float]:
        width = LETTER * len(self.text)
        return (self.x - width, self.x) if self.runs_left else (self.x, self.x + width)

    def covers(self, left: float, right: float, y: float) -> bool:
        return left < self.span[1] and self.span[0] < right and round(abs(self.y - y), 1) < LINE

    def runs_past(self, points: list[Point]) -> bool:
        """Whether it stands over or under another point, and so could be taken for that one's."""
        left, right = self.span
        return any(left + 2 < p.x < right - 2 and abs(p.y - self.point.y) < LINE for p in points)

    @property
    def fits(self) -> bool:
        return self.span[0] >= 0 and self.span[1] <= 100 and -LINE <= self.y <= 100 - LINE / 2


@dataclass(frozen=True)
class Scatter:
    title: str
    ticks: dict[float, str]
    points: list[Point]
    faint: list[Point]
    """Among many arms, those that do not lead."""
    names: list[Name]
    """Among many arms, only the pick's. Only these have their intervals drawn."""
    frontier: list[tuple[Point, Point]]
    pick: str | None


def scatter(scenario: ScenarioSummary) -> Scatter | None:
    """Leaves out an arm whose success is unknown, which would seem to solve nothing."""
    metric, amounts = arms.spend(scenario)
    success = {name: arm.success for name, arm in scenario.arms.items() if arm.trials}
    spend = {name: amount for name, amount in amounts.items() if name in success}
    pick, foremost = scenario.pick.arm if scenario.pick else None, arms.foremost(scenario).arms
    return success_against_spend(metric, spend, success, pick, scenario.frontier, foremost)


def success_against_spend(
    metric: RowMetric,
    spend: Mapping[str, Estimate],
    success: Mapping[str, Estimate],
    pick: str | None,
    frontier: list[str],
    foremost: Collection[str],
) -> Scatter | None:
    """`spend` has the arms to draw, each above 0. Those that are not `foremost` are faint."""
    if not spend:
        return None
    # A name among many points would be taken for another's.
    named = [arm for arm in spend if len(spend) <= MOST_NAMED or arm == pick]
    dearest = max(amount.value or 0 for amount in spend.values())
    reach = 1.1 * max([dearest, *(min(spend[arm].high or 0, 1.4 * dearest) for arm in named)])
    ticks = _ticks(reach)

    def across(amount: float | None, otherwise: float = 0) -> float:
        return round(min(100, 100 * (otherwise if amount is None else amount) / reach), 1)

    def up(share: float | None) -> float:
        return round(100 - 100 * (share or 0), 1)

    points = {}
    for arm, amount in spend.items():
        value, solved = amount.value or 0, success[arm]
        ends = (across(amount.low, value), across(amount.high, value))
        heights, passes = (up(solved.low), up(solved.high)), (amount.high or 0) > reach
        points[arm] = Point(arm, across(value), up(solved.value), ends, heights, passes)
    plain = [point for arm, point in points.items() if arm in foremost]
    sign, decimals = "$" if metric is COST else "", 0
    if ticks[1] < 1:
        decimals = max(2, -math.floor(math.log10(ticks[1])))
    return Scatter(
        arms.SPEND_TITLES[metric],
        {across(tick): f"{sign}{tick:,.{decimals if tick else 0}f}" for tick in ticks},
        plain,
        [point for arm, point in points.items() if arm not in foremost],
        _names({points[arm]: _shortened(arm, pick) for arm in named}, plain),
        list(pairwise(points[arm] for arm in frontier if arm in points)),
        pick,
    )


def _ticks(reach: float) -> list[float]:
    """Round numbers from 0 up to `reach`."""
    power = 10.0 ** math.floor(math.log10(reach / MOST_TICKS))
    step = next(step * power for step in (1, 2, 5, 10) if step * power * MOST_TICKS >= reach)
    return [n * step for n in range(math.floor(reach / step) + 1)]


def _shortened(arm: str, pick: str | None) -> str:
    if len(arm) <= LONGEST_NAME:
        return arm
    return "the pick" if arm == pick else f"{arm[:LONGEST_NAME]}…"


def _names(named: dict[Point, str], points: list[Point]) -> list[Name]:
    """Each takes the nearest place where it covers no other name and no point."""
    names: list[Name] = []
    for point, text in sorted(named.items(), key=lambda item: item[0].x):
        choices = [
            Name(point, text, round(point.x + dx, 1), round(point.y + dy, 1), dx < 0, place > 0)
            for place, (beside, away) in enumerate(PLACES)
            for dy, dx in product((-away, away), (beside, -beside))
        ]
        taken = [(*name.span, name.y) for name in names]
        taken += [(other.x - 2, other.x + 2, other.y) for other in points if other is not point]
        ranks = {
            name: (not name.fits, sum(name.covers(*at) for at in taken), name.runs_past(points))
            for name in choices
        }
        names.append(min(choices, key=ranks.__getitem__))
    return names
