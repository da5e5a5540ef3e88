"""summary.json: a pure function of a run's rows and of the facts about it."""

from dataclasses import dataclass, field, replace

from twinrun.analysis.behaviour.comparison import BehaviourComparison, between_arms
from twinrun.analysis.caveats import caveats
from twinrun.analysis.comparisons import (
    RATIO_MARGIN,
    ArmComparison,
    TagSummary,
    compare_arms,
    split_by_tag,
)
from twinrun.analysis.decision.deciding import Advice, Chooser, Decision, advise
from twinrun.analysis.decision.pick import Pick
from twinrun.analysis.decision.rule import RequirementCheck, Rule, check_requirements
from twinrun.analysis.decision.sweep import basis_of, on_frontier
from twinrun.analysis.determinism import SameRequests, same_requests
from twinrun.analysis.failures import FailureGroup, group_failures
from twinrun.analysis.figures import ArmFigures, Means, arm_figures, estimate
from twinrun.analysis.libraries import LibraryComparison, compare_libraries
from twinrun.analysis.matching import GapSplit, MatchedGap, matched_gaps, split_gap
from twinrun.analysis.metrics import COST, SUCCESS, RowMetric, compared_in, summarised_in
from twinrun.analysis.rows import Arms, Facts, Results, Row, by_case, every_row, scored_by_case
from twinrun.analysis.stress import StressMatrix
from twinrun.core.json_values import IF_SET, INLINE, UNWRITTEN, Json, as_json, written_if
from twinrun.core.trial import CHAT, GRAPH, Label

FORMAT = 1
MANY_ARMS = 12
"""With more, a report leads with the pick and the frontier."""


@dataclass(frozen=True)
class TrialCounts:
    planned: int
    scored: int
    unfinished: int


@dataclass(frozen=True)
class VerdictMargins:
    """The differences that do not matter, as shares."""

    success: float
    ratio: float

    @property
    def success_points(self) -> float:
        return round(self.success * 100, 6)


@dataclass(frozen=True)
class RaceSummary:
    """What `--until-decided` took, beside a full run. Each trial is charged as if it ran alone."""

    trials: int
    full_trials: int
    cost_usd: float | None
    full_cost_usd: float | None
    """An estimate, from each arm's mean."""
    winner: str | None
    """The arm that was then measured on cases that were held back, if one was."""
    confirming_cases: int
    confirming_trials: int = field(metadata=UNWRITTEN)
    confirming_cost_usd: float | None


@dataclass(frozen=True)
class ScenarioSummary:
    cases: int
    """Those that ran or, with `cases_by_arm`, the most that one arm ran."""
    planned_cases: int = field(metadata=UNWRITTEN)
    pick: Pick | None
    decision: Decision
    spare_cases: int | None
    """How many more cases the scenario has, if that is known."""
    advice: Advice
    arms: dict[str, ArmFigures]
    rows: Arms = field(metadata=UNWRITTEN, repr=False)
    failures: list[FailureGroup]
    """Each arm's failed trials by their cause, the largest group first."""
    comparisons: list[ArmComparison]
    same_requests: list[SameRequests] = field(metadata=UNWRITTEN)
    matched: list[MatchedGap]
    gap: GapSplit | None = field(metadata=IF_SET)
    libraries: LibraryComparison | None = field(metadata=IF_SET)
    behaviour: list[BehaviourComparison] = field(metadata=written_if(lambda own: own.behaviour))
    compares_own_arms: bool = field(metadata=UNWRITTEN)
    """Whether `behaviour` holds the arms against a program of the user's, or a log of one."""
    shape: str | None = field(metadata=UNWRITTEN)
    has_ready_made_twins: bool = field(metadata=UNWRITTEN)
    by_tag: dict[str, TagSummary]
    compared: list[RowMetric] = field(metadata=UNWRITTEN)
    cases_by_arm: dict[str, int] | None = field(metadata=IF_SET)
    """Only where some arms stopped earlier than others."""
    labels: dict[str, Label] = field(metadata=UNWRITTEN)
    race: RaceSummary | None = field(metadata=IF_SET)
    frontier: list[str] = field(metadata=written_if(lambda own: own.frontier))
    """Only after a race, or among many arms."""


@dataclass(frozen=True)
class Summary:
    format: int
    complete: bool
    trials: TrialCounts
    facts: Facts = field(metadata=INLINE)
    """With the caveats that the rows give rise to, too."""
    margins: VerdictMargins
    scenarios: dict[str, ScenarioSummary]
    stress: StressMatrix | None

    def as_json(self) -> Json:
        written = as_json(self)
        for scenario in written["scenarios"].values():
            for group in scenario["failures"]:
                group["trials"] = len(group["trials"])  # a count, as everywhere in this file
        return written


def summarise(results: Results, rule: Rule, stress: StressMatrix | None = None) -> Summary:
    grouped = results.grouped()
    decisions = {name: Chooser.of(rows, results, rule).decision() for name, rows in grouped.items()}
    picks = {name: decision.pick.arm for name, decision in decisions.items() if decision.pick}
    comparisons = compare_arms(results, rule.margin, picks)
    facts, tags, scenarios = results.facts, split_by_tag(results, picks), {}
    for name, rows in grouped.items():
        metrics = summarised_in(every_row(rows))
        arms = {arm: arm_figures(arm_rows, metrics) for arm, arm_rows in rows.items()}
        decision, race = decisions[name], None
        if name in results.raced_cases:
            confirming = [row for row in every_row(rows) if row.id in results.confirming]
            race = _race(results.choosing(rows), confirming, results, name)
            if race.winner:
                arms[race.winner] = _confirmed(arms[race.winner], arm_figures(confirming, metrics))
                checks = confirmed_checks(rows[race.winner], results, rule)
                decision = _with_checks(decision, race.winner, checks)
        means = {arm: own.metrics for arm, own in arms.items()}
        ran = {arm: len(by_case(arm_rows)) for arm, arm_rows in rows.items()}
        is_uneven = (results.looks > 1 or race) and len(set(ran.values())) > 1
        shape = facts.shapes.get(name)
        own_arms = [a for a in rows if facts.imports or results.labels[a].name in facts.own_arms]
        behaviour = between_arms(name, rows, own_arms)
        scenarios[name] = ScenarioSummary(
            cases=max(ran.values()) if is_uneven else len(by_case(every_row(rows))),
            planned_cases=results.cases[name],
            pick=decision.pick,
            decision=decision,
            spare_cases=results.spare_cases(name),
            advice=advise(decision, means, comparisons[name]),
            arms=arms,
            rows=rows,
            failures=group_failures(every_row(rows)),
            comparisons=comparisons[name],
            same_requests=same_requests(rows),
            matched=matched_gaps(rows),
            gap=split_gap(rows),
            libraries=compare_libraries(rows, results),
            behaviour=behaviour,
            compares_own_arms=any(found.old in own_arms for found in behaviour),
            shape=shape,
            has_ready_made_twins=bool(shape) and {CHAT, GRAPH}.isdisjoint(facts.own_arms),
            by_tag=tags[name],
            compared=compared_in(every_row(rows)),
            cases_by_arm=ran if is_uneven else None,
            labels=results.labels,
            race=race,
            frontier=_frontier(means) if race or len(arms) > MANY_ARMS else [],
        )
    return Summary(
        format=FORMAT,
        complete=results.scored == results.planned,
        trials=TrialCounts(results.planned, results.scored, results.unfinished),
        facts=replace(facts, caveats=caveats(results)),
        margins=VerdictMargins(rule.margin, RATIO_MARGIN),
        scenarios=scenarios,
        stress=stress,
    )


def _race(raced: Arms, confirming: list[Row], results: Results, scenario: str) -> RaceSummary:
    def cost(rows: list[Row], trials: int) -> float | None:
        mean = estimate(list(scored_by_case(rows).values()), COST).value
        return None if mean is None else mean * trials

    def total(costs: list[float | None]) -> float | None:
        return None if None in costs else sum(filter(None, costs))

    for_each_arm = results.raced_cases[scenario] * (results.facts.repeats or 1)
    confirmed = scored_by_case(confirming)
    return RaceSummary(
        trials=len(every_row(raced)),
        full_trials=for_each_arm * len(raced),
        cost_usd=total([cost(rows, len(rows)) for rows in raced.values()]),
        full_cost_usd=total([cost(rows, for_each_arm) for rows in raced.values()]),
        winner=confirming[0].arm if confirmed else None,
        confirming_cases=len(confirmed),
        confirming_trials=sum(map(len, confirmed.values())),
        confirming_cost_usd=cost(confirming, len(confirming)),
    )


def _confirmed(of_all: ArmFigures, held_back: ArmFigures) -> ArmFigures:
    """With the means of the cases that were held back. Harm and runaways in any trial count."""
    mishaps = {m: own for m, own in of_all.metrics.items() if m.is_share and not m.higher_is_better}
    return replace(
        of_all,
        metrics=held_back.metrics | mishaps,
        per_success=held_back.per_success,
        cost_per_1000=held_back.cost_per_1000,
        tails=held_back.tails,
        determinism=replace(
            of_all.determinism,
            pass_hat_k=held_back.determinism.pass_hat_k,
            pass_hat_k_intervals=held_back.determinism.pass_hat_k_intervals,
        ),
        token_split=held_back.token_split,
        roles=held_back.roles,
    )


def confirmed_checks(rows: list[Row], results: Results, rule: Rule) -> list[RequirementCheck]:
    """Holds an arm's published figures against the drivers. A race's winner has held-back ones."""
    held_back = [row for row in rows if row.id in results.confirming]
    of_all, confirmed = (
        check_requirements(rule.drivers, own, results.no_time_verdict)
        for own in (rows, held_back if scored_by_case(held_back) else rows)
    )
    return [
        whole if whole.unit == "share" and not whole.is_floor else own
        for whole, own in zip(of_all, confirmed, strict=True)
    ]


def _with_checks(decision: Decision, winner: str, checks: list[RequirementCheck]) -> Decision:
    """The cases that were held back choose nothing, but a pick that they refute is not clear."""
    decision, pick = replace(decision, checks=decision.checks | {winner: checks}), decision.pick
    if not (pick and pick.arm == winner and any(check.status == "missed" for check in checks)):
        return decision
    return replace(
        decision,
        pick=replace(pick, grade="likely") if pick.grade == "clear" else pick,
        doubts=[*decision.doubts, "it missed a driver once the race was over"],
        to_clear=None,
    )


def _frontier(arms: dict[str, Means]) -> list[str]:
    """Among the arms whose cost is known or, if none is, whose tokens are."""
    scored = {name: means for name, means in arms.items() if means[SUCCESS].value is not None}
    known = {name: means for name, means in scored.items() if means[COST].value} or scored
    basis = basis_of(known)
    return on_frontier({a: own for a, own in known.items() if own[basis].value is not None}, basis)
