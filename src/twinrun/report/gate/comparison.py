"""`twinrun compare`: judges a new run by a baseline, by fixed limits and by recorded decisions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinrun.analysis.behaviour.comparison import between_runs
from twinrun.analysis.decision.deciding import Chooser
from twinrun.analysis.decision.pick import LIKELY
from twinrun.analysis.decision.rule import Rule, check_requirements
from twinrun.analysis.metrics import SUCCESS
from twinrun.analysis.rows import Results, Row
from twinrun.analysis.sources import baseline
from twinrun.analysis.sources.from_store import read_results
from twinrun.analysis.summary import confirmed_checks
from twinrun.config.settings import section
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import as_json
from twinrun.report import words
from twinrun.report.adr.log import Stamp, baseline_of, is_in_force, read_stamp
from twinrun.report.gate import outputs
from twinrun.report.gate.changes import changed_facts, flipped, new_faults, rest_on_same_replies
from twinrun.report.gate.measures import all_measures, pooled_success
from twinrun.report.gate.outputs import ArmChanges, GateCheck, GateResult, Status, read_result
from twinrun.report.gate.regressions import Limit, Measured, Rules, regressions
from twinrun.report.pages import json_text, render
from twinrun.text.sheets import is_sheet, read_text

FORMAT = 1
EXIT_STATUS = {"passed": 0, "failed": 1, "incomplete": 3}


@dataclass(frozen=True)
class Comparison:
    """`summary` is what `compare --json` writes."""

    summary: dict[str, Any]

    @property
    def passed(self) -> bool:
        return bool(self.summary["status"] == "passed")

    def markdown(self) -> str:
        return render("compare.md", result=read_result(self.summary), outputs=outputs)

    def junit(self) -> str:
        return outputs.junit(read_result(self.summary))

    def json(self) -> str:
        return json_text(self.summary)


def compare(
    base: str | Path,
    new: str | Path,
    *,
    decisions: Iterable[str | Path] = (),
    exact: bool | None = None,
    fail_on_suspect: bool | None = None,
    config: str | Path | None = None,
) -> Comparison:
    """Each side is a baseline, a run's folder or a CSV file.

    By default they are compared exactly if they rest on the same replies.
    """
    rules, folder = section(Rules, "gate", Path(config) if config else None)
    if fail_on_suspect is not None:
        rules = rules.model_copy(update={"fail_on_suspect": fail_on_suspect})
    before, after = _read_side(Path(base)), _read_side(Path(new))
    given = [decisions] if isinstance(decisions, str | Path) else decisions
    files = dict.fromkeys([*(folder / file for file in rules.decisions), *map(Path, given)])
    checks = [check_decision(file, before, after) for file in files]
    return Comparison(as_json(judge(before, after, rules, checks, exact)))


def write_baseline(run: str | Path, out: str | Path = baseline.DEFAULT_NAME) -> Path:
    """Writes or updates a baseline from a complete run."""
    baseline.write_baseline(_read_side(Path(run)), Path(out))
    return Path(out)


def _read_side(path: Path) -> Results:
    if not path.exists():
        raise TwinrunError(
            f"{path} does not exist. Give a baseline, a run's folder or a trials.csv; "
            "`twinrun baseline RUN` writes a first baseline."
        )
    if path.is_file() and path.suffix != ".sqlite" and not is_sheet(path):
        return baseline.read_baseline(path)
    return read_results(path)


def judge(
    base: Results, new: Results, rules: Rules, decisions: list[GateCheck], exact: bool | None = None
) -> GateResult:
    """Compares a new run with a baseline. The checks of recorded `decisions` count too."""
    exact = rest_on_same_replies(base, new) if exact is None else exact
    before, after = base.grouped(), new.grouped()
    shared = {
        (name, arm): _twins(rows, after[name][arm]) if exact else (rows, after[name][arm])
        for name, arms in before.items()
        for arm, rows in arms.items()
        if arm in after.get(name, {})
    }
    items = [Measured(*key, each) for key, rows in shared.items() for each in all_measures(*rows)]
    for name in before:
        arms = [rows for (scenario, _), rows in shared.items() if scenario == name]
        if len(arms) > 1 and not exact:
            items.append(Measured(name, None, pooled_success(arms)))
    metrics = list(regressions(items, rules, exact=exact))
    checks = [
        *_coverage(base, new, items),
        *metrics,
        *(check for limit in rules.limits for check in _limits(limit, new)),
        *decisions,
    ]
    failing = {(c.scenario, c.arm) for c in checks if c.status in ("failed", "incomplete")}
    failing |= {(check.scenario, check.arm) for check in metrics if check.suspect}
    failing |= {(name, arm) for name, arm in shared if (name, None) in failing}
    return GateResult(
        format=FORMAT,
        status=_overall({check.status for check in checks}),
        exact=exact,
        replies={"base": base.facts.replies, "new": new.facts.replies},
        changes=[*changed_facts(base, new), *_unpaired(base, new)],
        checks=checks,
        arms=[
            ArmChanges(*key, flipped(*rows), new_faults(*rows) if key in failing else [])
            for key, rows in shared.items()
        ],
        suspected=[check.line for check in metrics if check.suspect],
        behaviour=between_runs(base, new),
    )


def _overall(statuses: set[Status]) -> Status:
    if "failed" in statuses:
        return "failed"
    return "incomplete" if "incomplete" in statuses else "passed"


def _twins(base: list[Row], new: list[Row]) -> tuple[list[Row], list[Row]]:
    both = {row.id for row in base} & {row.id for row in new}
    return [row for row in base if row.id in both], [row for row in new if row.id in both]


def _coverage(base: Results, new: Results, items: list[Measured]) -> Iterator[GateCheck]:
    def problem(scenario: str | None, arm: str | None, name: str, text: str) -> GateCheck:
        return GateCheck("coverage", scenario, arm, name, "incomplete", text)

    for side, results in (("baseline", base), ("new run", new)):
        lost = [row for row in results.rows if row.success is None]
        if count := len(lost) + results.unfinished:
            text = f"The {side} lacks a score for {words.counted(count, 'trial')}."
            if lost:
                text += f" The first ({lost[0].id}): {lost[0].stop_reason}\n{lost[0].detail}"
            yield problem(None, None, f"complete {side}", text.strip())
    for name, arms in base.arms.items():
        if name not in new.arms:
            yield problem(name, None, "scenario", f"The new run has no scenario {name}.")
        for arm in (arm for arm in arms if arm not in new.arms.get(name, arms)):
            yield problem(name, arm, "arm", f"The new run has no arm {arm} in {name}.")
    for item in items:
        if item.arm and item.measure.metric is SUCCESS and not item.measure.is_known:
            yield problem(item.scenario, item.arm, "cases", "No scored case is in both runs.")


def _unpaired(base: Results, new: Results) -> Iterator[str]:
    for side, results in (("baseline", base), ("new run", new)):
        if results.looks > 1:
            yield (
                f"The {side} ran with --until-decided, which tends to flatter its winner. Each "
                "arm is compared on the cases that it ran in both."
            )
    for name, arms in new.arms.items():
        if extra := [arm for arm in arms if arm not in base.arms.get(name, [])]:
            yield f"Not gated, since the baseline lacks it: {name} on {words.listed(extra)}."
        old, now = ({row.case for row in side.rows if row.scenario == name} for side in (base, new))
        if old and old != now:
            yield (
                f"{name} is compared on {words.counted(len(old & now), 'case')}. The baseline has "
                f"{len(old)}, and the new run {len(now)}."
            )


def _limits(limit: Limit, new: Results) -> Iterator[GateCheck]:
    """Holds a limit against the new run's figures, and not their intervals: it is absolute."""
    covered = [
        (name, arm, tagged)
        for name, arms in new.grouped().items()
        for arm, rows in arms.items()
        if limit.scenario in (None, name) and limit.arm in (None, arm)
        if (tagged := [row for row in rows if limit.tag in (None, *row.tags)]) or limit.tag is None
    ]
    if not covered:
        named = "a scenario or an arm"
        if limit.tag is not None:
            named = f"a scenario, an arm or a tag ({limit.tag})"
        text = f"A limit in twinrun.toml names {named} that the new run lacks."
        yield GateCheck("limit", limit.scenario, limit.arm, "limit", "incomplete", text)
    where = "" if limit.tag is None else f" for the tag {limit.tag}"
    for name, arm, rows in covered:
        for bar in check_requirements(limit, rows):
            status: Status = "passed" if bar.estimate_meets else "failed"
            if bar.found.value is None:
                status = "incomplete"
            text = f"Is {words.number(bar.unit, bar.found.value)}; the limit is {words.bar(bar)}."
            yield GateCheck("limit", name, arm, f"limit on {bar.name}{where}", status, text)


def check_decision(file: Path, base: Results, new: Results) -> GateCheck:
    """Checks a record against a new run. It falls only on evidence, not for a small sample."""
    text = read_text(file)
    stamp = read_stamp(text, file)
    name, arm = stamp.scenario, stamp.chosen

    def result(status: Status, why: str) -> GateCheck:
        return GateCheck("decision", name, arm, file.name, status, why)

    if not is_in_force(text):
        return result("skipped", "It is superseded, rejected or deprecated.")
    if missing := [option for option in stamp.options if option not in new.arms.get(name, [])]:
        return result("incomplete", f"The new run lacks {name} on {words.listed(missing)}.")
    chooser = _chooser(stamp, new)
    if arm is None:
        news = f" The new run picks {chooser.pick.arm}: write a new record." if chooser.pick else ""
        return result("skipped", f"It chose no option.{news}")
    checks = confirmed_checks(new.grouped()[name][arm], new, chooser.rule)
    if missed := [bar for bar in (*checks, *chooser.checks[arm]) if bar.status == "missed"]:
        return result("failed", f"It no longer holds: {words.checked(missed[0])}.")
    if not (outcomes := {row.success for row in chooser.arms[arm]} - {None}):
        return result("incomplete", f"The new run has no scored trial of {arm}.")
    if outcomes == {0}:
        return result("failed", f"It no longer holds: {arm} solved no case.")
    known = _known_leads(stamp, arm, file, base)
    rest = chooser.without(known)
    # Two arms can both be right, so a clear rival counts only if the chosen arm is likely wrong.
    if (pick := rest.pick) and pick.grade == "clear" and rest.contest.chances[arm] < 1 - LIKELY:
        why = f"its drivers now favour {pick.arm} ({words.sureness(pick)})"
        return result("failed", f"It no longer holds: {why}.")
    if unknown := [bar.name for bar in checks if bar.found.value is None]:
        return result("incomplete", f"The new run does not measure {words.listed(unknown)}.")
    notes = [f"Open: {words.checked(bar)}." for bar in checks if bar.status == "open"]
    if (pick := chooser.pick) and pick.arm != arm:
        why = "the record knew of that lead" if pick.arm in known else "that does not rule it out"
        notes.append(f"The new run picks {pick.arm} ({words.sureness(pick)}), but {why}.")
    return result("passed", " ".join(["Nothing overturns it.", *notes]))


def _chooser(stamp: Stamp, results: Results) -> Chooser:
    arms = results.grouped().get(stamp.scenario, {})
    options = {arm: arms[arm] for arm in stamp.options if arm in arms}
    rule = Rule(stamp.margin, stamp.drivers)
    return Chooser.of(options, results, rule)


def _known_leads(stamp: Stamp, chosen: str, file: Path, base: Results) -> list[str]:
    if stamp.ahead is not None:
        return [arm for arm in stamp.ahead if arm != chosen]
    # Format 1 was chosen by another rule, and does not say. What it knew is in its baseline.
    own = baseline_of(file)
    chooser = _chooser(stamp, baseline.read_baseline(own) if own.is_file() else base)
    return chooser.ahead_of(chosen) if chosen in chooser.arms else []
