"""Orders cases for a reader: first those on which the arms disagree most."""

from collections import defaultdict
from statistics import fmean

from twinrun.analysis.rows import Row

CaseId = tuple[str, str]


def disagreement(rows: list[Row]) -> float:
    """The gap in success between the best and the worst arm on one case."""
    by_arm = defaultdict(list)
    for row in rows:
        if row.success is not None:
            by_arm[row.arm].append(row.success)
    rates = [fmean(outcomes) for outcomes in by_arm.values()]
    return max(rates, default=0) - min(rates, default=0)


def by_interest(rows: list[Row]) -> dict[CaseId, list[Row]]:
    cases: dict[CaseId, list[Row]] = defaultdict(list)
    for row in rows:
        cases[row.scenario, row.case].append(row)

    def interest(case: CaseId) -> tuple[float, bool]:
        return disagreement(cases[case]), any(row.diagnoses for row in cases[case])

    return {case: cases[case] for case in sorted(cases, key=interest, reverse=True)}
