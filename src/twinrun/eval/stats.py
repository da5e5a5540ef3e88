"""Intervals and tests. Each takes one value per case: the mean of that case's repeats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.special import stdtr, stdtrit

ALPHA = 0.05
SUCCESS_MARGIN = 0.10
RATIO_MARGIN = 1.10
Values = Sequence[float]


@dataclass(frozen=True)
class Estimate:
    value: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Contrast:
    estimate: Estimate
    p_different: float = 1
    p_equivalent: float = 1


def proportion(values: Values) -> Estimate:
    """Wilson's interval with n the number of cases, which is safe however alike repeats are."""
    if not values:
        return Estimate()
    n, p, z = len(values), fmean(values), 1.959964
    centre, half = p + z * z / (2 * n), z * math.sqrt(p * (1 - p) / n + z * z / (4 * n * n))
    low, high = ((centre + sign * half) / (1 + z * z / n) for sign in (-1, 1))
    return Estimate(p, max(0, min(p, low)), min(1, max(p, high)))


def amount(values: Values) -> Estimate:
    """A t interval on the log of the mean (delta method), since amounts are positive and skewed."""
    if len(values) < 2 or not fmean(values):
        return Estimate(fmean(values) if values else None)
    mean = fmean(values)
    half = _t(len(values)) * _standard_error(values) / mean
    return Estimate(mean, mean * math.exp(-half), mean * math.exp(half))


def difference(a: Values, b: Values) -> Contrast:
    """Paired t on a - b, with half a pseudo-case each way so that agreement is not certainty."""
    gaps = [x - y for x, y in zip(a, b, strict=True)]
    if len(gaps) < 2:
        return Contrast(Estimate(fmean(gaps), -1, 1) if gaps else Estimate())
    value, weight = fmean(gaps), len(gaps) + 1
    centre = sum(gaps) / weight
    error = math.sqrt((sum(g * g for g in gaps) + 1 - weight * centre**2) / (weight - 1) / weight)
    half = _t(len(gaps)) * error
    estimate = Estimate(value, max(-1, centre - half), min(1, centre + half))
    return _tested(estimate, centre, error, SUCCESS_MARGIN, gaps)


def ratio(a: Values, b: Values) -> Contrast:
    """Paired t on the log of mean(a) / mean(b), by the delta method."""
    if not a or not fmean(b):
        return Contrast(Estimate())
    mean_a, mean_b = fmean(a), fmean(b)
    value = mean_a / mean_b
    if len(a) < 2 or not value:
        return Contrast(Estimate(value))
    error = _standard_error([x / mean_a - y / mean_b for x, y in zip(a, b, strict=True)])
    half = _t(len(a)) * error
    estimate = Estimate(value, value * math.exp(-half), value * math.exp(half))
    gaps = [x - y for x, y in zip(a, b, strict=True)]
    return _tested(estimate, math.log(value), error, math.log(RATIO_MARGIN), gaps)


def holm(p_values: Values) -> list[bool]:
    """Which tests reject, with a 5% chance of any false rejection among them."""
    rejected = [False] * len(p_values)
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > ALPHA / (len(p_values) - rank):
            break
        rejected[index] = True
    return rejected


def pass_hat_k(successes: int, repeats: int, k: int) -> float:
    """The unbiased estimate of the chance that k repeats of one case all succeed."""
    return math.comb(successes, k) / math.comb(repeats, k)


def _tested(
    estimate: Estimate, centre: float, error: float, margin: float, gaps: Values
) -> Contrast:
    n, error = len(gaps), max(error, 1e-12)
    different = 2 * float(stdtr(n - 1, -abs(centre) / error))
    equivalent = float(stdtr(n - 1, (abs(centre) - margin) / error))
    # t is overconfident on a few equal values, so no p falls below what a sign test could give.
    differing = sum(not math.isclose(gap, 0, abs_tol=1e-15) for gap in gaps)
    return Contrast(estimate, min(1, max(different, 2 ** (1 - differing))), max(equivalent, 2**-n))


def _t(cases: int) -> float:
    return float(stdtrit(cases - 1, 1 - ALPHA / 2))


def _standard_error(values: Values) -> float:
    return stdev(values) / math.sqrt(len(values))
