"""summary.json: pure functions of a run's rows and its manifest."""

from collections import Counter, defaultdict
from dataclasses import asdict
from itertools import combinations
from statistics import fmean

from twinrun.eval import stats
from twinrun.eval.caveats import caveats, provenance
from twinrun.eval.comparisons import case_means, compare_arms, measure
from twinrun.eval.rows import Row
from twinrun.store.records import Json

FORMAT = 1
METRICS = (
    *("success", "turns", "calls", "tokens", "input_tokens", "cached_tokens", "output_tokens"),
    *("cost_usd", "seconds"),
)


def summarise(rows: list[Row], meta: Json, totals: Json) -> Json:
    settings = meta["settings"]
    grouped: dict[str, dict[str, list[Row]]] = {
        name: {arm: [] for arm in settings["arms"]} for name in settings["scenarios"]
    }
    for row in rows:
        grouped[row.scenario][row.arm].append(row)
    comparisons = compare_arms(grouped)
    planned = sum(totals["cases"].values()) * len(settings["arms"]) * settings["repeats"]
    scored = sum(row.success is not None for row in rows)
    price = " and ".join(meta.get("prices_used", [])) or meta["price"]
    return {
        "format": FORMAT,
        "complete": scored == planned,
        "trials": {"planned": planned, "scored": scored, "unfinished": planned - len(rows)},
        "replies": provenance(meta, totals),
        "price": price,
        "spent_usd": totals["spent"] if price or totals["spent"] else None,
        "caveats": caveats(rows, meta, unfinished=planned - len(rows)),
        "settings": settings,
        "versions": meta["made"]["versions"],
        "digests": meta["digests"],
        "scenarios": {
            name: {
                "cases": totals["cases"][name],
                "arms": {arm: _arm(arm_rows) for arm, arm_rows in arms.items()},
                "comparisons": comparisons[name],
            }
            for name, arms in grouped.items()
        },
    }


def _arm(rows: list[Row]) -> Json:
    scored = [row for row in rows if row.success is not None]
    by_case = defaultdict(list)
    for row in scored:
        by_case[row.case].append(row)
    cases = list(by_case.values())
    approvals = [row.false_approval for row in scored if row.false_approval is not None]
    return {
        "trials": len(scored),
        "unscored": len(rows) - len(scored),
        "estimated": any(row.estimated_calls for row in scored),
        "metrics": {metric: asdict(_estimate(scored, metric)) for metric in METRICS},
        "pass_hat_k": {
            str(k): fmean(
                stats.pass_hat_k(sum(row.success or 0 for row in repeats), len(repeats), k)
                for repeats in cases
                if len(repeats) >= k
            )
            for k in range(1, max(map(len, cases), default=0) + 1)
        },
        "agreement": {
            "success": _agreement([[row.success for row in repeats] for repeats in cases]),
            "answer": _agreement(
                [[row.answer for row in repeats if row.answer] for repeats in cases]
            ),
        },
        "interventions": sum(row.interventions for row in scored),
        "false_approvals": sum(approvals) if approvals else None,
        "stop_reasons": dict(Counter(row.stop_reason for row in rows).most_common()),
    }


def _estimate(scored: list[Row], metric: str) -> stats.Estimate:
    known = [(row.case, value) for row in scored if (value := measure(row, metric)) is not None]
    if len(known) < len(scored):
        return stats.Estimate()  # a mean of the known part would flatter the arm
    return (stats.proportion if metric == "success" else stats.amount)(case_means(known))


def _agreement(cases: list[list[object]]) -> float | None:
    """The share of pairs of repeats that are equal, averaged over the cases that have a pair."""
    shares = [fmean(x == y for x, y in combinations(values, 2)) for values in cases if values[1:]]
    return fmean(shares) if shares else None
