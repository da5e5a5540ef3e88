"""The race behind `--until-decided`: which arms should run more cases, and when to stop.

After each stage it forecasts the figures that a full run would end with, and applies the pick's
rule to each forecast. The arms that could still unseat the leader run on, those first that are
likeliest to for each dollar, for as long as that is worth the money.
docs/method.md states the method.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from twinrun.analysis.decision.bootstrap import Sample
from twinrun.analysis.decision.deciding import Chooser
from twinrun.analysis.decision.rule import SLACK, Draws, Figures, Flags, Grid, right_arms
from twinrun.analysis.rows import Row

FIRST_LOOK, GROWTH = 16, 1.25
MOST_HELD_BACK, MOST_CONFIRMING = 30, 50
BEARABLE_RISK = 0.02
"""The race ends once a full run is this unlikely to find the leader wrong."""
LEAST_WORTH = 0.6
"""An arm runs on only while its threat is this large, for each full run of an average arm that it
would cost to halve the variance of its forecast."""
MODEST_SPENDING = 0.2
"""Below this share of a full run's dollars, the race asks less of a threat, in proportion."""
NEARLY_AS_USEFUL = 0.1
"""An arm runs in a stage if it settles this share of what the best arm does for a dollar."""
FORECASTS = 1000
SPREAD_OF_ARMS, TAIL_FREEDOM = 0.05, 2
"""The scale and degrees of freedom of Student's t, as the prior of a share among the arms.

Most arms are close to each other, and a few are far ahead or behind.
"""
SPREAD_OF_AMOUNTS = 10
"""The scale for an amount, relative to the arm's own mean. It is so wide as to say nothing."""
Taken = dict[str, int]
"""By arm, how many of the shuffled cases it has run."""


def looks(cases: int) -> list[int]:
    """The numbers of cases at which an arm can stop. The last are held back for the winner."""
    sizes, last = [FIRST_LOOK], cases - min(_spare(cases), MOST_HELD_BACK)
    while sizes[-1] < last:
        sizes.append(round(sizes[-1] * GROWTH))
    return [*sizes[:-1], last]


def confirming_cases(taken: Taken, cases: int) -> int:
    """How many cases measure a race's winner. They are the last, and no arm has run them."""
    return min(_spare(cases), MOST_CONFIRMING, cases - max(taken.values()))


def _spare(cases: int) -> int:
    return max(0, min(cases // 4, cases - FIRST_LOOK))


def next_stage(chooser: Chooser, taken: Taken, cases: int) -> Taken:
    """The arms that should run on, each with its new number of cases. Empty once it is decided.

    It depends on the results alone, so a race that is resumed takes the same course.
    """
    sizes = looks(cases)
    steps = {arm: next((size for size in sizes if size > n), n) for arm, n in taken.items()}
    unfinished = {arm: size for arm, size in steps.items() if size > taken[arm]}
    if not any(row.success for rows in chooser.arms.values() for row in rows):
        return unfinished
    forecast, prices = FullRunForecast(chooser.sample, cases), _prices(chooser.arms)
    # The variance of an arm's forecast is in proportion to 1 / n - 1 / cases.
    to_halve = {arm: n * (cases - n) / (cases + n) / cases for arm, n in taken.items()}
    spent = fmean(prices[arm] * n / cases for arm, n in taken.items())
    least_worth = LEAST_WORTH * min(1, spent / MODEST_SPENDING)

    def against(leader: str | None, threats: dict[str, float]) -> Taken:
        worth = {
            arm: threat / (prices[arm] * to_halve[arm])
            for arm, threat in threats.items()
            if arm in unfinished
        }
        least = max(least_worth, NEARLY_AS_USEFUL * max(worth.values(), default=0))
        stage = {arm: unfinished[arm] for arm in worth if worth[arm] >= least}
        # Arms are compared on the cases that they share, so the leader keeps up with its rivals.
        if leader and (furthest := max(stage.values(), default=0)) > taken[leader]:
            stage[leader] = furthest
        return stage

    if stage := against(forecast.leader, forecast.threats(forecast.leader)):
        return stage
    if not (pick := chooser.favoured):
        # If an arm is likely right all the same, the arms share too few cases to name it.
        behind = min(unfinished.values(), default=0) if forecast.leader else 0
        return {arm: size for arm, size in unfinished.items() if size == behind}
    contest = chooser.contest
    threats = forecast.threats(pick.arm) | dict.fromkeys(contest.perhaps_safer(pick.arm), 1.0)
    if (stage := against(pick.arm, threats)) or forecast.leader in (None, pick.arm):
        return stage
    # The pick compares arms only on the cases that they share, so one that stopped early can cast
    # doubt on the leader, and tip the pick to a dearer arm.
    doubts = _threats(forecast.leader, contest.sample, contest.draws, contest.right)
    return against(forecast.leader, doubts)


@dataclass(frozen=True)
class FullRunForecast:
    """Ways that a run of every arm on all `cases` might end, given the sample so far."""

    sample: Sample
    cases: int

    @property
    def leader(self) -> str | None:
        """The arm that is right most often. None if it is likelier that no arm is."""
        chances = self._right.mean(axis=1)
        if chances.max() < (~self._right.any(axis=0)).mean():
            return None
        return self.sample.arms[int(chances.argmax())]

    def threats(self, leader: str | None) -> dict[str, float]:
        return _threats(leader, self.sample, self._draws, self._right)

    @cached_property
    def _right(self) -> Flags:
        return right_arms(self._draws, self.sample.goal, self.sample.harm)

    @cached_property
    def _draws(self) -> Draws:
        sample, metric = self.sample, self.sample.goal.metric
        success = self._means(sample.success, is_share=True)
        optimised = self._means(sample.optimised, is_share=bool(metric and metric.is_share))
        meets = np.ones(success.shape, dtype=bool)
        for bar in sample.bars:
            meets &= bar.is_met_by(self._means(bar.values, is_share=bar.is_share))
        figures = Figures(np.arange(len(sample.arms)), success, optimised)
        return Draws([(figures, figures)], meets)

    def _means(self, values: Grid, *, is_share: bool) -> Grid:
        """Each arm's mean over all the cases, in each forecast. NaN where it has no value."""
        means = np.full((len(values), FORECASTS), np.nan)
        if not (has := ~np.isnan(values).all(axis=1)).any():
            return means
        values = values[has][:, ~np.isnan(values).all(axis=0)]
        counts = (~np.isnan(values)).sum(axis=1, keepdims=True)
        seen = np.nanmean(values, axis=1, keepdims=True)
        if is_share:
            effects, errors = _arm_effects(values - seen.mean(), SPREAD_OF_ARMS)
            expected = seen.mean() + effects
        else:
            relative = values / np.maximum(seen, SLACK) - 1
            effects, errors = _arm_effects(relative, SPREAD_OF_AMOUNTS)
            expected = seen * np.exp(effects)
        # The cases that an arm has run are part of the full run, and are no longer in doubt.
        left = np.maximum(0, 1 - counts / self.cases)
        expected, errors = seen + left * (expected - seen), errors * np.sqrt(left)
        means[has] = np.clip(expected + errors, 0, 1) if is_share else expected * np.exp(errors)
        return means


def _threats(leader: str | None, sample: Sample, draws: Draws, right: Flags) -> dict[str, float]:
    """By arm, the chance that it has a part in the leader's defeat. Empty if that is unlikely."""
    blamed, is_wrong = right.astype(float), right.any(axis=0)
    if leader:
        place = sample.arms.index(leader)
        is_wrong = ~right[place]
        if (margin := sample.goal.margin) is not None:
            own, others = draws.beside(place)
            blamed[draws.meets & (others.success > own.success + margin)] = 1
        blamed[place] = 0.5  # it runs with any rival, and settles less alone
    if is_wrong.mean() <= BEARABLE_RISK:
        return {}
    return dict(zip(sample.arms, (blamed * is_wrong).mean(axis=1).tolist(), strict=True))


def _arm_effects(values: Grid, spread: float) -> tuple[Grid, Grid]:
    """The posterior mean of each arm's effect, and draws of its error.

    The model has crossed random effects: a value is its arm's effect, plus its case's, plus
    noise. So an arm gets no credit for having run only the easier cases.
    """
    known = ~np.isnan(values)
    counts, arms_on_case = known.sum(axis=1), known.sum(axis=0)
    centred = np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True))
    squares, pairs = (centred**2).sum(), (arms_on_case * (arms_on_case - 1)).sum()
    of_cases = max(0, ((centred.sum(axis=0) ** 2).sum() - squares) / max(1, pairs))
    # As if each arm had a quarter of a case that went the other way: a few alike show no spread.
    noise = max(0, squares / counts.sum() - of_cases) + 0.25 / counts.mean()
    shared, filled = known * of_cases / (noise + arms_on_case * of_cases), np.nan_to_num(values)
    precision = (np.diag(counts) - shared @ known.T) / noise
    evidence = (filled.sum(axis=1) - shared @ filled.sum(axis=0)) / noise
    # Student's t is a normal whose precision differs by arm, which a few rounds of EM estimate.
    pulls = np.full(len(values), 1 / spread**2)
    for _ in range(4):
        from_centre = np.eye(len(values)) - pulls / pulls.sum()
        covariance = np.linalg.inv(precision + pulls[:, None] * from_centre)
        effects = covariance @ evidence
        distances = (from_centre @ effects) ** 2 + np.diag(from_centre @ covariance @ from_centre.T)
        pulls = (TAIL_FREEDOM + 1) / (TAIL_FREEDOM * spread**2 + distances)
    normals = np.random.default_rng([0, int(spread)]).normal(size=(len(values), FORECASTS))
    return effects[:, None], np.linalg.cholesky(covariance) @ normals


def _prices(arms: dict[str, list[Row]]) -> dict[str, float]:
    """What a trial of each arm costs, against the average arm. Alike if any is free or unknown."""
    costs = [[float(r.cost_usd) for r in rows if r.cost_usd is not None] for rows in arms.values()]
    if not all(map(any, costs)):
        return dict.fromkeys(arms, 1)
    means = list(map(fmean, costs))
    return {arm: mean / fmean(means) for arm, mean in zip(arms, means, strict=True)}
