"""The one explanation of a run: what to use, why, at what risk, what to fix, and what to do next.

The terminal, HTML, Markdown, a sweep and a decision record each show as much of it as suits them.
None of them words the pick itself.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from twinrun.analysis.comparisons import FEWEST_TAGGED
from twinrun.analysis.decision.deciding import Decision, Rival
from twinrun.analysis.decision.pick import Pick
from twinrun.analysis.decision.rule import SLACK, Goal
from twinrun.analysis.figures import Means
from twinrun.analysis.metrics import COST, HARM, SUCCESS, RowMetric
from twinrun.analysis.summary import ScenarioSummary, Summary
from twinrun.report import behaviour, command, reasons, words
from twinrun.report.tables import Remark

MOST_NAMED = 3
MANY_MORE_FAILURES = 1.5
WORTH_SAYING = 0.05
ROUNDING = 0.005
TO_GET_THE_PROGRAM = "To get the pick's program"
_NO_PICK = {
    "nothing_scored": ("no trial was scored", ""),
    "none_succeeds": ("no arm solved a case", "Read the failed trials, or try a stronger model."),
    "none_meets_drivers": (
        "no arm can meet the drivers",
        "Relax a driver, or try other models and limits with twinrun sweep.",
    ),
    "few_shared_cases": ("the arms share too few cases", "Run them on the same cases."),
}
"""Why there is none, and the next step."""
_PREFERRED_AS = {
    "simpler": "it is the simpler design",
    "likelier": "it is slightly ahead",
    "first": "it is listed first",
}


@dataclass(frozen=True)
class Explanation:
    """Whole sentences in plain text. A field with nothing to say is empty."""

    title: str
    grade: str = ""
    """Such as "likely, 93%"."""
    is_settled: bool = False
    """Whether there is a pick, and it is more than a toss-up."""
    result: str = ""
    """The pick's figures beside those of its main rival."""
    equals: str = ""
    ruled_out: list[str] = field(default_factory=list)
    """The arms that lose on harm or on a driver."""
    reason: Remark | None = None
    chance: str = ""
    doubts: str = ""
    rule: str = ""
    warnings: str = ""
    """The risks that no output may leave out: a lost tool, a crash, a driver in doubt."""
    risk: str = ""
    fixes: list[Remark] = field(default_factory=list)
    """The pick's main cause of failure, and the run's if that is another."""
    next_step: str = ""
    command: str = ""
    """Writes the pick's program, if it is a generated one."""
    race: str = ""
    conditions: str = ""
    """What the pick rests on, and what would change it."""

    @property
    def headline(self) -> str:
        return f"{self.title} ({self.grade})." if self.grade else f"{self.title}."

    def points(self) -> dict[str, list[Remark]]:
        """All that stands under the headline, by heading."""
        return _headed(
            {
                "Result": [self._outcome()],
                "Why": [self.reason],
                "How sure": [words.joined(self.chance, self.doubts), self.rule],
                "Risk": [words.joined(self.risk, self.warnings)],
                "Fix first": [*self.fixes],
                "Race": [self.race],
                "Next": [self.next_step],
            }
        )

    def brief(self) -> dict[str, list[Remark]]:
        """As much of that as suits a terminal."""
        return _headed(
            {
                "Result": [self._outcome()],
                "How sure": [self.doubts],
                "Risk": [self.warnings],
                "Fix first": [*self.fixes],
                "Race": [self.race],
                "Next": [] if self.is_settled else [self.next_step],
            }
        )

    def _outcome(self) -> str:
        return words.joined(self.result, *self.ruled_out[:MOST_NAMED], self.equals)


def _headed(points: Mapping[str, list[Remark | str | None]]) -> dict[str, list[Remark]]:
    return {
        heading: [Remark(one) if isinstance(one, str) else one for one in said if one]
        for heading, said in points.items()
        if any(said)
    }


def explain(summary: Summary, name: str, run: Path | None = None) -> Explanation:
    """Explains one scenario. `run` is the run's folder, for a reader who has it."""
    scenario = summary.scenarios[name]
    means = {arm: figures.metrics for arm, figures in scenario.arms.items()}
    told = explain_decision(scenario.decision, means, scenario.spare_cases)
    return replace(
        told,
        reason=reasons.main_reason(scenario),
        warnings=words.joined(behaviour.caution(scenario), told.warnings, *_crashes(scenario)),
        risk=words.joined(told.risk, *_weak_spots(scenario)),
        fixes=reasons.fixes(scenario),
        command=command.generate_command(summary, name, run),
        next_step=_next_step(summary, scenario, told.next_step),
        race=words.joined(*_race(scenario, summary.facts.spent_usd), _uneven(scenario)),
    )


def explain_decision(
    decision: Decision, means: Mapping[str, Means], spare_cases: int | None
) -> Explanation:
    """The part that needs only the decision and each arm's means, which is all that a sweep has."""
    if decision.no_pick:
        why, next_step = _NO_PICK[decision.no_pick]
        ruled_out = list(_ruled_out(decision))
        return Explanation(f"No pick: {why}", ruled_out=ruled_out, next_step=next_step)
    pick, goal = decision.pick, decision.goal
    assert pick and goal
    is_settled = pick.grade != "toss-up"
    return Explanation(
        title=f"Use {pick.arm}" if is_settled else f"Not settled: take {pick.arm} for now",
        grade=words.sureness(pick),
        is_settled=is_settled,
        result=_result(pick, decision.rival, goal, means),
        equals=_equals(decision, pick),
        ruled_out=list(_ruled_out(decision)),
        chance=_chance(decision, pick, goal),
        doubts=words.joined(*_doubts(decision, pick, means)),
        rule=_rule(decision, goal, means),
        warnings=words.joined(*_open_drivers(decision, pick)),
        risk=words.joined(*_risks(decision, pick, means)),
        next_step=words.joined(*_way_to_clear(decision, pick, spare_cases)),
        conditions=words.joined(*_conditions(decision, goal)),
    )


def _result(pick: Pick, rival: Rival | None, goal: Goal, means: Mapping[str, Means]) -> str:
    own = means[pick.arm]
    if not rival:
        solved = words.with_span("share", own[SUCCESS])
        return f"{pick.arm} solved {solved} of its trials. It is the only arm with results."
    if (gap := rival.success_gap.value) is None:
        return f"{pick.arm} shares no scored case with {rival.arm}."
    theirs = means[rival.arm]
    rates = own[SUCCESS].value or 0, theirs[SUCCESS].value or 0
    if abs(rates[0] - rates[1] - gap) < ROUNDING:
        solved, other = map(words.percent, rates)
        said = f"{pick.arm} solved {solved} of its trials, against {other} for {rival.arm}"
    else:  # the arms' own means are over different cases
        more = f"{abs(gap) * 100:.0f} {'more' if gap > 0 else 'fewer'} in 100 than"
        lead = more if round(gap * 100) else "as many as"
        said = f"Of the cases that both ran, {pick.arm} solved {lead} {rival.arm}"
    metric = goal.metric
    if metric and metric.is_share and metric is not SUCCESS and metric in own:
        figures = (words.number("share", side[metric].value) for side in (own, theirs))
        return f"{said}. Its {_objective(metric)} is {', against '.join(figures)}."
    if not metric or rival.ratio is None:
        return f"{said}."
    share = f"{words.percent(rival.ratio)} of" if rival.ratio < 1 else words.times(rival.ratio)
    share = "the same" if round(rival.ratio, 2) == 1 else f"{share} the"
    return f"{said}, {'at' if metric is COST else 'with'} {share} {_objective(metric)}."


def _equals(decision: Decision, pick: Pick) -> str:
    if not (decision.equals and decision.preferred_as):
        return ""
    which = "either" if len(decision.equals) == 1 else "any of them"
    return (
        f"By the rule, {pick.arm} is level with {words.some(decision.equals, MOST_NAMED)}, so "
        f"{which} will do. {pick.arm} is named because {_PREFERRED_AS[decision.preferred_as]}."
    )


def _ruled_out(decision: Decision) -> Iterator[str]:
    pick = decision.pick.arm if decision.pick else None
    if arms := words.some(decision.more_harmful, MOST_NAMED):
        yield f"{pick} did less harm than {arms}, and the rule puts that before cost."
    for arm, checks in decision.checks.items():
        missed = [check for check in checks if not check.estimate_meets]
        if missed and arm != pick:
            verb = "seems to miss"
            if any(check.status == "missed" for check in missed):
                verb = "misses"
            elif all(check.found.value is None for check in missed):
                verb = "is not shown to meet"
            yield f"{arm} {verb} a driver: {'; '.join(map(words.checked, missed))}."


def _chance(decision: Decision, pick: Pick, goal: Goal) -> str:
    """A pick that trails by more than the margin would otherwise seem to break the rule."""
    said = f"The chance that it is the right choice is {words.chance(pick.chance)}."
    if (rival := decision.rival) and goal.margin is not None:
        is_behind = (rival.success_gap.value or 0) < -goal.margin - SLACK
        if is_behind and all(check.estimate_meets for check in decision.checks[rival.arm]):
            said += f" It trails {rival.arm} by more than the rule allows, but that may be luck."
    return said


def _doubts(decision: Decision, pick: Pick, means: Mapping[str, Means]) -> Iterator[str]:
    likeliest, chance = max(decision.chances.items(), key=lambda item: item[1])
    if words.chance(chance) != words.chance(pick.chance):
        why = _why_passed_over(likeliest, decision, pick, means)
        yield f"{likeliest} has a higher chance of proving right ({words.chance(chance)})."
        yield f"It is not the pick because {why}."
    if decision.doubts:
        yield f"It cannot be clear, because {words.listed(decision.doubts)}."


def _why_passed_over(arm: str, decision: Decision, pick: Pick, means: Mapping[str, Means]) -> str:
    """The ways in which the likeliest arm is not the pick."""
    if arm in decision.equals:
        return "so far the two are level"
    if any(check.status == "missed" for check in decision.checks[arm]):
        return "it misses a driver"
    if not (solved := means[arm][SUCCESS].value):
        return "it solved no case"
    assert decision.goal
    winner, metric = "another arm", decision.goal.metric or COST
    own, theirs = means[pick.arm], means[arm]
    is_cheaper = metric in own and (own[metric].value or 0) < (theirs[metric].value or 0)
    if is_cheaper and (own[SUCCESS].value or 0) >= solved - SLACK:
        winner = pick.arm
    return f"so far {winner} has solved at least as many cases, for less"


def _rule(decision: Decision, goal: Goal, means: Mapping[str, Means]) -> str:
    checks = next(iter(decision.checks.values()))
    limits = [f"{check.name} {words.bar(check)}" for check in checks]
    if goal.margin is not None:
        limits.append(f"success within {words.demanded('points', goal.margin)} of the best")
    has_harm = any(HARM in own and own[HARM].value for own in means.values())
    is_harm_ruled = any(check.metric == HARM.name for check in checks)
    if has_harm and not (is_harm_ruled or (goal.metric and goal.metric.is_share)):
        limits.append("no clearly higher rate of harm than another of them")
    among = f", among those with {words.listed(limits)}" if limits else ""
    if goal.value_of_success:
        worth = words.demanded("usd", goal.value_of_success)
        aim = f"the most value less cost, where a success is worth {worth}"
    elif not goal.metric:
        return f"The rule, as no cost or tokens are known: take the simplest arm{among}."
    elif goal.metric.higher_is_better:
        aim = f"the {'most' if goal.metric is SUCCESS else 'highest'} {_objective(goal.metric)}"
    else:
        least = "fewest" if goal.metric.unit in ("tokens", "count") else "least"
        each = " for each success" if goal.is_per_success else ""
        aim = f"the {least} {_objective(goal.metric)}{each}"
    return f"The rule: take the arm with {aim}{among}, or the simplest if several nearly tie."


def _objective(metric: RowMetric) -> str:
    assert metric.compared
    return metric.compared.objective


def _open_drivers(decision: Decision, pick: Pick) -> Iterator[str]:
    if unsure := [check for check in decision.checks[pick.arm] if check.status != "met"]:
        figures = "; ".join(map(words.checked, unsure))
        yield f"{pick.arm} is not shown to meet every driver: {figures}."
    if short := [c.name for c in unsure if c.found.value is not None and not c.estimate_meets]:
        yield f"As measured, it is on the wrong side of the bar on {words.listed(short)}."
    if decision.chance_of_none >= WORTH_SAYING:
        none = words.percent(decision.chance_of_none)
        yield f"The chance that no arm meets the drivers is {none}."


def _risks(decision: Decision, pick: Pick, means: Mapping[str, Means]) -> Iterator[str]:
    own, rival = means[pick.arm], decision.rival
    if rival and (low := rival.success_gap.low) is not None:
        if (fewer := -round(low * 100)) > 0:
            yield f"Out of 100 tasks, {pick.arm} may solve up to {fewer} fewer than {rival.arm}."
        elif (rival.ratio or 0) > 1 and pick.grade != "clear":
            yield f"{rival.arm} may be good enough."
        else:
            yield f"{pick.arm} is unlikely to solve fewer than {rival.arm}, on tasks like these."
    if HARM in own and (harm := own[HARM].value):
        rate = words.percent(harm)
        said = f"{pick.arm} did harm (a wrong change, call or approval) in {rate} of its trials"
        if rival and (theirs := means[rival.arm][HARM].value) is not None:
            said += f", and {rival.arm} in {words.percent(theirs)}"
        yield f"{said}."
    if rival and (own[SUCCESS].value or 0) < 0.5:
        yield "The pick failed most of its trials."
    if loss := decision.stakes.loss_if_wrong:
        yield f"If the pick is wrong, expect it to lose {words.number('usd', loss)} on each task."


def _crashes(scenario: ScenarioSummary) -> Iterator[str]:
    """Those of the pick, and those of any arm that its success would hide."""
    pick = scenario.pick.arm if scenario.pick else None
    for name, arm in scenario.arms.items():
        count, hidden = arm.stop_reasons.get("crash"), arm.crashed_successes
        if hidden or (count and name == pick):
            yield f"{name} crashed in {count} of {words.counted(arm.trials, 'trial')}."
        if hidden:
            yield f"In {hidden} it had handed in a right answer, which counts as a success."


def _weak_spots(scenario: ScenarioSummary) -> Iterator[str]:
    """What the pick's success and cost hide: a cache, a lower score, or a kind of case."""
    if not scenario.pick:
        return
    pick = scenario.pick.arm
    if any(pair.may_rest_on_cache and pair.favours == pick for pair in scenario.advice.pairs):
        yield "The pick's saving may rest on discounts for cached input."
    lower_scores = {
        c.metric: f"{c.winner} {c.metric.compared.better} than {pick}."
        for c in scenario.comparisons
        if c.metric.compared and c.metric.is_share and c.metric is not SUCCESS
        if pick in (c.a, c.b) and c.winner not in (None, pick)
    }
    yield from list(lower_scores.values())[:MOST_NAMED]
    if beaten_on := [
        tag
        for tag, own in scenario.by_tag.items()
        if any(pick in (c.a, c.b) and c.winner != pick for c in own.differences)
    ]:
        yield f"Another arm does better on cases tagged {words.some(beaten_on, MOST_NAMED)}."
    solved = {
        tag: share
        for tag, own in scenario.by_tag.items()
        if own.cases >= FEWEST_TAGGED
        if (share := own.arms[pick].metrics[SUCCESS].value) is not None
    }
    hardest = min(solved, key=solved.__getitem__, default=None)
    if hardest and solved[hardest] < 0.5 <= (scenario.arms[pick].success.value or 0):
        yield f"The pick solved {words.percent(solved[hardest])} of the cases tagged {hardest}."


def _way_to_clear(decision: Decision, pick: Pick, spare_cases: int | None) -> Iterator[str]:
    if more := decision.to_clear:
        price = f", for {words.number('usd', more.cost_usd)}," if more.cost_usd else ""
        yield f"About {more.cases:,} more cases{price} would probably make the pick clear."
        if spare_cases is not None and spare_cases < more.cases:
            left = f"only {spare_cases:,} more" if spare_cases else "no more"
            yield f"This scenario has {left}, so add some."
    elif pick.grade != "clear" and not decision.doubts:
        yield "If the leading arms are truly this close, more cases would hardly settle it."


def _next_step(summary: Summary, scenario: ScenarioSummary, if_finished: str) -> str:
    """A run that stopped early needs a resume before more cases, and a race takes no more."""
    race = scenario.race
    has_lost_trials = any("provider_error" in arm.stop_reasons for arm in scenario.arms.values())
    if summary.trials.unfinished or (race and not race.winner and has_lost_trials):
        cause = summary.facts.halted or "The run is unfinished."
        return f"{cause} To resume it, repeat its command with its folder as --out."
    if race and scenario.decision.to_clear:
        return (
            f"{if_finished} A race cannot grow, so run them in a new folder, with "
            "twinrun bench --replay RUN --model NAME --all-cases."
        )
    return if_finished


def _conditions(decision: Decision, goal: Goal) -> Iterator[str]:
    if decision.unmeasured and goal.metric:
        name, arms = _objective(goal.metric), words.some(decision.unmeasured, MOST_NAMED)
        yield f"An arm cannot win on {name} where that is unknown, as it is for {arms}."
    if decision.left_out and goal.metric:
        trials = words.counted(sum(decision.left_out.values()), "trial")
        arms = words.some(list(decision.left_out), MOST_NAMED)
        yield f"The mean {_objective(goal.metric)} of {arms} leaves out {trials} with no figure."
    if (rival := decision.rival) and goal.margin and (rival.success_gap.value or 0) < -SLACK:
        failing, allowed = 1 - rival.success, 1 - rival.success + goal.margin
        if allowed >= MANY_MORE_FAILURES * failing:
            yield (
                f"The margin decides this, and lets failures rise from {words.percent(failing)} "
                f"to {words.percent(allowed)}. If that is too many, lower --margin."
            )
    stakes = decision.stakes
    if turns := [
        f"to {point.arm} if a success were worth {side} than "
        + words.number("usd", point.value_of_success)
        for point, side in ((stakes.tips_above, "more"), (stakes.tips_below, "less"))
        if point
    ]:
        yield f"With --value-of-success, the pick would change {', and '.join(turns)}."


def _uneven(scenario: ScenarioSummary) -> str:
    if not scenario.cases_by_arm:
        return ""
    cases = scenario.cases_by_arm
    if (race := scenario.race) and race.winner:
        cases = cases | {race.winner: race.confirming_cases}
    fewest, *_, most = sorted(cases.values())
    return (
        f"The arms' means are over different cases, from {fewest:,} to {most:,} of them, so do not "
        "compare the means."
    )


def _race(scenario: ScenarioSummary, paid: float | None) -> Iterator[str]:
    """What `--until-decided` saved, and whether the pick's means are from new cases.

    Set-ups share replies, so their costs add up to more than was paid, and only a share is given.
    """
    if not (race := scenario.race):
        return
    said = f"The race ran {race.trials:,} of a full run's {race.full_trials:,} trials"
    if race.cost_usd is not None and race.full_cost_usd:
        said += f", for about {words.percent(race.cost_usd / race.full_cost_usd)} of its cost"
    yield f"{said}."
    if paid:
        yield f"In all, this run paid {words.number('usd', paid)}."
    if race.winner:
        cases = words.counted(race.confirming_cases, "case")
        yield f"The means of {race.winner} are from {cases} that had no part in choosing it."
    if scenario.pick and (pick := scenario.pick.arm) != race.winner:
        yield f"The means of {pick} are from the cases that chose it, so they tend to flatter it."
