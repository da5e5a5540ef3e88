"""Compares arms, paired by case and repeat."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from itertools import combinations
from statistics import fmean

from twinrun.eval import stats
from twinrun.eval.rows import Row
from twinrun.store.records import Json

COMPARED = ("success", "turns", "tokens", "cost_usd", "seconds")
TIME_WITHHELD = "trials share the provider's cache and load, so time gets no verdict"
DROPPED_WITHHELD = "the trials that were not scored could reverse it"
Cells = dict[tuple[str, int], float | None]
"""One arm's value for each case and repeat; None where the trial was not scored."""


def measure(row: Row, metric: str) -> float | None:
    if row.success is None:
        return None
    value = row.input_tokens + row.output_tokens if metric == "tokens" else getattr(row, metric)
    return None if value is None else float(value)


def case_means(values: Iterable[tuple[str, float]]) -> list[float]:
    by_case = defaultdict(list)
    for case, value in values:
        by_case[case].append(value)
    return [fmean(repeats) for repeats in by_case.values()]


def compare_arms(scenarios: dict[str, dict[str, list[Row]]]) -> dict[str, list[Json]]:
    """Every pair of arms in every scenario, with verdicts corrected over the whole report."""
    found: dict[str, list[Json]] = {name: [] for name in scenarios}
    tests: list[tuple[Json, stats.Contrast, Cells, Cells]] = []
    for name, arms in scenarios.items():
        for a, b in combinations(arms, 2):
            for metric in COMPARED:
                cells = [{(r.case, r.repeat): measure(r, metric) for r in arms[x]} for x in (a, b)]
                contrast = _contrast(metric, *cells)
                entry = {"a": a, "b": b, "metric": metric, **asdict(contrast.estimate)}
                entry["verdict"] = "undecided"
                found[name].append(entry)
                if metric == "seconds":
                    entry["withheld"] = TIME_WITHHELD
                elif contrast.estimate.value is not None:
                    tests.append((entry, contrast, cells[0], cells[1]))
    different = stats.holm([test[1].p_different for test in tests])
    equivalent = stats.holm([test[1].p_equivalent for test in tests])
    for (entry, _, a_cells, b_cells), differs, matches in zip(
        tests, different, equivalent, strict=True
    ):
        if differs or matches:
            entry |= _verdict(entry, a_cells, b_cells, differs=differs)
    return found


def _verdict(entry: Json, a: Cells, b: Cells, *, differs: bool) -> Json:
    metric = entry["metric"]
    a_is_higher = entry["value"] > (0 if metric == "success" else 1)
    if a.keys() != b.keys() or None in (*a.values(), *b.values()):
        for push_a_up in [not a_is_higher] if differs else [True, False]:
            worst = _contrast(metric, *_filled(metric, a, b, a_high=push_a_up))
            still_higher = (worst.estimate.value or 0) > (0 if metric == "success" else 1)
            stands = worst.p_different <= stats.ALPHA and still_higher == a_is_higher
            if not (stands if differs else worst.p_equivalent <= stats.ALPHA):
                return {"withheld": DROPPED_WITHHELD}
    if not differs:
        return {"verdict": "equivalent"}
    return {"verdict": "a" if a_is_higher == (metric == "success") else "b"}


def _filled(metric: str, a: Cells, b: Cells, *, a_high: bool) -> tuple[Cells, Cells]:
    """Both arms with every gap set to an extreme: for amounts, the most extreme one seen."""
    seen = [value for value in (*a.values(), *b.values()) if value is not None]
    low, high = (0, 1) if metric == "success" else (min(seen), max(seen))

    def fill(cells: Cells, extreme: float) -> Cells:
        return {key: extreme if cells.get(key) is None else cells[key] for key in a | b}

    return fill(a, high if a_high else low), fill(b, low if a_high else high)


def _contrast(metric: str, a: Cells, b: Cells) -> stats.Contrast:
    pairs = [
        (key[0], x, y) for key, x in a.items() if x is not None and (y := b.get(key)) is not None
    ]
    means_a = case_means((case, x) for case, x, _ in pairs)
    means_b = case_means((case, y) for case, _, y in pairs)
    return (stats.difference if metric == "success" else stats.ratio)(means_a, means_b)
