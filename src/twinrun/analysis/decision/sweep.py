"""sweep.json: the runs of a sweep as the set-ups of one comparison, with their Pareto frontier."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter

from twinrun.analysis.caveats import caveats
from twinrun.analysis.comparisons import evidence
from twinrun.analysis.decision.deciding import Chooser, Decision, complexity
from twinrun.analysis.decision.pick import Pick
from twinrun.analysis.decision.rule import (
    RequirementCheck,
    Requirements,
    Rule,
    check_requirements,
    rule_of,
)
from twinrun.analysis.figures import Means, means
from twinrun.analysis.metrics import COST, METRICS, SUCCESS, TOKENS, RowMetric
from twinrun.analysis.rows import Facts, Results, Row, total_spent
from twinrun.analysis.stats import Estimate
from twinrun.config.settings import Settings
from twinrun.core.json_values import INLINE, UNWRITTEN, written_if
from twinrun.core.trial import Label

FORMAT = 1
NO_TIME_VERDICT = "a sweep's set-ups share their recorded seconds"
_WITH_A_BAR = [m for m in METRICS if any(bar.statistic == "mean" for bar in m.requirements)]
_IF_COMPLETE = written_if(lambda set_up: set_up.complete)


@dataclass(frozen=True)
class SetUp:
    trials: int
    complete: bool
    metrics: Means = field(metadata=INLINE)
    cost_per_1000: Estimate
    on_frontier: bool = field(default=False, metadata=_IF_COMPLETE)
    meets: bool = field(default=False, metadata=_IF_COMPLETE)
    shown_to_meet: bool = field(default=False, metadata=_IF_COMPLETE)
    checks: list[RequirementCheck] = field(default_factory=list, metadata=_IF_COMPLETE)


@dataclass(frozen=True)
class Frontier:
    pick: Pick | None
    decision: Decision
    spare_cases: int | None
    basis: RowMetric
    """What says which set-up is cheaper."""
    best: str | None
    cheapest: str | None
    """The pick, if its estimates meet the bar."""
    cheapest_shown: str | None
    set_ups: dict[str, SetUp]


def assess(
    set_ups: dict[str, list[Row]],
    labels: dict[str, Label],
    planned: int,
    rule: Rule,
    spare_cases: int | None = None,
) -> Frontier:
    """Picks among the set-ups, and holds each against the bar.

    With no floor on success, the bar is the best other set-up's success less the margin.
    """
    found = {name: _set_up(rows, planned) for name, rows in set_ups.items()}
    whole = {name: set_up.metrics for name, set_up in found.items() if set_up.complete}
    basis = basis_of(whole)

    def place(name: str) -> tuple[float, float]:
        return whole[name][basis].value or 0, -(whole[name][SUCCESS].value or 0)

    cheapest_first = sorted(whole, key=place)
    chooser = Chooser(_distinct({n: set_ups[n] for n in whole}), labels, rule, NO_TIME_VERDICT)
    decision, frontier = chooser.decision(), on_frontier(whole, basis)
    checked = {n: check_requirements(rule.drivers, set_ups[n], NO_TIME_VERDICT) for n in whole}
    contenders = [n for n in cheapest_first if all(check.estimate_meets for check in checked[n])]
    for name in cheapest_first:
        rate, checks = whole[name][SUCCESS].value or 0, checked[name]
        rivals = [other for other in reversed(contenders) if other != name]
        if decision.goal and decision.goal.margin is not None and rivals:
            rival = min(rivals, key=lambda other: place(other)[1])
            gap = evidence(SUCCESS, set_ups[name], set_ups[rival]).seen.estimate
            title = f"success against {rival}"
            checks.append(RequirementCheck(title, "points", "points", True, -rule.margin, gap))
        found[name] = replace(
            found[name],
            on_frontier=name in frontier,
            meets=rate > 0 and all(check.estimate_meets for check in checks),
            shown_to_meet=rate > 0 and all(check.status == "met" for check in checks),
            checks=checks,
        )
    picked = [decision.pick.arm] if decision.pick else []
    shown = (name for name in [*picked, *cheapest_first] if found[name].shown_to_meet)
    return Frontier(
        pick=decision.pick,
        decision=decision,
        spare_cases=spare_cases,
        basis=basis,
        best=min(cheapest_first, key=lambda name: place(name)[1], default=None),
        cheapest=next((name for name in picked if found[name].meets), None),
        cheapest_shown=next(shown, None) if picked else None,
        set_ups={name: found[name] for name in dict.fromkeys([*cheapest_first, *found])},
    )


def basis_of(arms: Mapping[str, Means]) -> RowMetric:
    """What says which of them is cheaper."""
    costs = [metrics[COST].value for metrics in arms.values()]
    return COST if None not in costs and any(costs) else TOKENS


def on_frontier(arms: Mapping[str, Means], basis: RowMetric) -> list[str]:
    """Those that no other beats on both success and spend, the cheapest first."""
    points = {name: (own[basis].value or 0, own[SUCCESS].value or 0) for name, own in arms.items()}
    found, edge = [], (-1.0, 0.0)
    for name in sorted(points, key=lambda name: (points[name][0], -points[name][1])):
        if points[name][1] > edge[1]:
            edge = points[name]
        if points[name] == edge:
            found.append(name)
    return found


def _distinct(set_ups: dict[str, list[Row]]) -> dict[str, list[Row]]:
    """Drops set-ups that repeat another's results, as caps that no trial reached do."""
    read = attrgetter(
        "case", "success", "score", "turns", "tokens", "cost_usd", "runaway", "harmful"
    )
    first: dict[tuple[object, ...], str] = {}
    for name, rows in set_ups.items():
        first.setdefault(tuple((*read(row), *row.score_parts.items()) for row in rows), name)
    return {name: set_ups[name] for name in first.values()}


def _set_up(rows: list[Row], planned: int) -> SetUp:
    scored, metrics = sum(1 for row in rows if row.success is not None), means(rows, _WITH_A_BAR)
    return SetUp(scored, scored == planned, metrics, metrics[COST].times(1000))


@dataclass(frozen=True)
class SweptRun:
    varied: str
    """The values that it gave the varied settings, such as "max-turns=3"."""
    folder: str
    arms: tuple[str, ...]
    planned: int
    results: Results | None
    """None if the sweep ended before it."""

    def set_up(self, arm: str) -> str:
        return f"{arm} {self.varied}".strip()


@dataclass(frozen=True)
class SweepSummary:
    format: int
    complete: bool
    has_misses: bool = field(metadata=UNWRITTEN)
    """Whether a trial sent a request that the recording lacks."""
    replies: list[str]
    live_calls: int
    charged_calls: int
    spent_usd: float | None
    price_notes: list[str]
    caveats: list[str]
    bar: dict[str, float | dict[str, float]]
    margin: float
    arms: dict[str, str]
    """By set-up."""
    runs: dict[str, str]
    """By set-up, the folder of its run."""
    scenarios: dict[str, Frontier]


def summarise_sweep(runs: list[SweptRun], settings: Settings) -> SweepSummary:
    """`runs` are in the order in which they ran, with the loosest caps first."""
    # A tie in cost and success goes to the simpler arm, and then to the tighter cap.
    tightest_first = [(run.set_up(arm), arm) for run in reversed(runs) for arm in run.arms]
    arms = dict(sorted(tightest_first, key=lambda set_up: complexity(Label.parse(set_up[1]))))
    labels = {set_up: Label.parse(arm) for set_up, arm in arms.items()}
    begun, rule = [run.results for run in runs if run.results], rule_of(settings)
    rows, facts = rows_by_set_up(runs), [results.facts for results in begun]
    whole = Results(
        rows,
        arms={scenario: list(arms) for scenario in begun[0].arms},
        cases=begun[0].cases,
        facts=Facts(caveats=list(dict.fromkeys(note for own in facts for note in own.caveats))),
        unfinished=sum(run.planned for run in runs) - len(rows),
    )
    live_sources = [own.replies.text for own in facts if own.replies.source == "live"]
    judged_live = sum(own.judge.live for own in facts if own.judge)
    return SweepSummary(
        format=FORMAT,
        complete=whole.scored == whole.planned,
        has_misses=any(row.stop_reason == "replay_miss" for row in rows),
        replies=list(dict.fromkeys(live_sources or [facts[0].replies.text])),
        live_calls=sum(own.replies.live or 0 for own in facts) - judged_live,
        charged_calls=sum(row.calls or 0 for row in rows),
        spent_usd=total_spent(facts),
        price_notes=list(dict.fromkeys(own.price_note for own in facts)),
        caveats=caveats(whole),
        bar=rule.drivers.model_dump(include=set(Requirements.model_fields), exclude_none=True),
        margin=settings.margin,
        arms=arms,
        runs={run.set_up(arm): run.folder for run in runs if run.results for arm in run.arms},
        scenarios={
            name: assess(
                set_ups,
                labels,
                whole.cases[name] * settings.repeats,
                rule,
                begun[0].spare_cases(name),
            )
            for name, set_ups in whole.grouped().items()
        },
    )


def rows_by_set_up(runs: list[SweptRun]) -> list[Row]:
    """Every run's rows, with the set-up's name as the arm."""
    return [
        replace(row, arm=run.set_up(row.arm))
        for run in runs
        if run.results
        for row in run.results.rows
    ]
