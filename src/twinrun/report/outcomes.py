"""The tables of what trials did: why they failed, their paths, their endings and their repeats."""

from collections import Counter
from collections.abc import Iterator

from twinrun.analysis.behaviour.routes import Traffic, traffic
from twinrun.analysis.comparisons import FEWEST_TAGGED
from twinrun.analysis.determinism import Divergence, steadier
from twinrun.analysis.figures import ArmFigures
from twinrun.analysis.metrics import COST, RUNAWAY, TOKENS, TOKENS_AFTER_ANSWER
from twinrun.analysis.rows import Row, every_row
from twinrun.analysis.stats import Estimate
from twinrun.analysis.summary import ScenarioSummary
from twinrun.core.score import shortened
from twinrun.core.trial import CHAT, GRAPH
from twinrun.report import arms, tables, words
from twinrun.report.reasons import known_causes
from twinrun.report.tables import (
    UNKNOWN,
    Linked,
    Remark,
    Table,
    by_arm,
    count,
    without_unknown_columns,
)

MOST_CAUSES, MOST_CAUSES_FOLDED = 10, 200
MOST_HARMFUL_TRIALS = 50
MOST_TAGS = 30
MOST_ARMS_DRAWN, MOST_PATHS = 4, 5
MOST_PAIRS = 10


def causes(scenario: ScenarioSummary) -> tuple[Table, Table]:
    """The groups of failures to show at once, and the rest. The pick's largest come first."""
    groups, pick = known_causes(scenario), scenario.pick.arm if scenario.pick else None
    first = [group for group in groups if group.arm == pick][: MOST_CAUSES // 2]
    lines = [
        [
            group.arm,
            group.cause + ("\n(no other arm failed mainly for this)" if group.is_peculiar else ""),
            Linked(f"{group.count:,} of {group.failures:,}", "cases", **group.filters),
        ]
        for group in (first + [group for group in groups if group not in first])
    ]
    header = ["Arm", tables.CAUSE, "Of its failures"]
    shown, rest = lines[:MOST_CAUSES], lines[MOST_CAUSES:MOST_CAUSES_FOLDED]
    return [header, *shown] if shown else [], [header, *rest] if rest else []


def by_outcome(scenario: ScenarioSummary) -> Table:
    """The later columns appear where they have a trial to count."""
    has_unreadable = any(arm.unreadable for arm in scenario.arms.values())
    has_unscored = any(arm.unscored for arm in scenario.arms.values())

    def cells(name: str, arm: ArmFigures) -> Iterator[str]:
        solved = sum(row.success or 0 for row in scenario.rows[name])
        yield count(solved, arm=name, outcome="solved")
        yield count(arm.trials - solved, arm=name, outcome="failed")
        yield count(arm.unreadable if has_unreadable else None, arm=name, outcome="unreadable")
        yield count(arm.unscored if has_unscored else None, arm=name, outcome="unscored")

    titles = ["Solved", "Failed", "Failed with no answer that the scorer could read", "Not scored"]
    return by_arm(scenario, titles, cells)


def harmful_trials(scenario: ScenarioSummary) -> tuple[Table, str]:
    """With its caption. Empty where no trial says what its harm was, as in a CSV file."""
    harmful = sorted((row for row in every_row(scenario.rows) if row.harm), key=lambda row: row.id)
    listed = [
        [row.case, row.arm, str(row.repeat), tables.to_trial(shortened(row.harm), row.id)]
        for row in harmful[:MOST_HARMFUL_TRIALS]
    ]
    caption = "Each harmful trial"
    if len(harmful) > len(listed):
        caption = f"The first {len(listed)} of {len(harmful):,} harmful trials"
    return [["Case", "Arm", "Repeat", "What it did"], *listed] if listed else [], caption


def _shown_tags(scenario: ScenarioSummary) -> list[str]:
    """Tags on which arms differ come first, and then the largest."""
    return sorted(scenario.by_tag, key=lambda tag: not scenario.by_tag[tag].differences)[:MOST_TAGS]


def failures_by_tag(scenario: ScenarioSummary) -> Table:
    table = [["Tag", *scenario.arms]]
    for tag in _shown_tags(scenario):
        cells = []
        for arm in scenario.arms:
            failed = sum(1 for row in scenario.rows[arm] if row.success == 0 and tag in row.tags)
            text = f"{failed:,} of {scenario.by_tag[tag].arms[arm].trials:,}"
            linked = Linked(text, "cases", arm=arm, tag=tag, outcome="failed")
            cells.append(linked if failed else text)
        table.append([tag, *cells])
    if len(scenario.arms) > len(table) - 1:  # the longer side goes down the page
        table = [list(line) for line in zip(*table, strict=True)]
        table[0][0] = "Arm"
    return table


def figures_by_tag(scenario: ScenarioSummary) -> Table:
    shown = [m for m in scenario.compared if m.is_share or m in (TOKENS, COST)]
    table = [["Tag", "Arm", "Trials", *(metric.title for metric in shown)]]
    for tag in _shown_tags(scenario):
        for name in scenario.arms:
            arm = scenario.by_tag[tag].arms[name]
            cells = [
                "not scored"
                if metric.may_not_apply and arm.metrics[metric].value is None
                else words.with_span(metric.unit, arm.metrics[metric], "\n")
                for metric in shown
            ]
            trials = count(arm.trials, arm=name, tag=tag, outcome="scored")
            table.append([tag, name, trials, *cells])
    return without_unknown_columns(table)


def tag_differences(scenario: ScenarioSummary) -> Table:
    table = [["Tag", "Better", "Than", "On", "By", "Cases"]]
    for tag, own in scenario.by_tag.items():
        for c in own.differences:
            better, worse = (c.a, c.b) if c.verdict == "a" else (c.b, c.a)
            lead = words.contrast(c, flipped=c.verdict == "b")
            table.append([tag, better, worse, c.metric.title.lower(), lead, f"{c.cases:,}"])
    return table if table[1:] else []


def tag_note(scenario: ScenarioSummary) -> str:
    tags, notes = scenario.by_tag.values(), []
    if len(scenario.arms) > 1:
        if not any(tag.differences for tag in tags):
            notes.append("No tag has enough cases to rule out chance for a gap between arms.")
        notes.append("Among many tags, a few show a gap by luck, so only proven gaps are listed.")
        if few := sum(1 for tag in tags if tag.cases < FEWEST_TAGGED):
            small = words.counted(few, "tag")
            notes.append(f"A verdict needs {FEWEST_TAGGED} cases, which rules out {small}.")
    if len(tags) > MOST_TAGS:
        notes.append(f"The table has {MOST_TAGS} of {len(tags):,} tags, and summary.json has all.")
    return " ".join(notes)


def traffic_by_arm(scenario: ScenarioSummary) -> dict[str, Traffic]:
    """Of the leading arms that pass work on. Empty where no trial had more than one stage."""
    chosen = [arm for arm in arms.leading(scenario) if scenario.labels[arm].name != "single"]
    found = {arm: traffic(scenario.rows[arm]) for arm in chosen[:MOST_ARMS_DRAWN]}
    has_ways = any(len(route) > 1 for own in found.values() for route in own.routes)
    return {arm: own for arm, own in found.items() if own.routes and has_ways}


def paths(own: Traffic, arm: str) -> Table:
    counts = Counter[str]()
    for route, trials in own.routes.items():
        counts[words.path(route)] += trials
    common = counts.most_common(MOST_PATHS)
    rows = [[path, count(trials, arm=arm, path=path)] for path, trials in common]
    if rest := counts.total() - sum(trials for _, trials in common):
        others = {"not-path": "\n".join(path for path, _ in common)}
        rows.append(["Other paths", count(rest, arm=arm, **others)])
    return [["Path", "Trials"], *rows]


def stop_reasons(scenario: ScenarioSummary) -> Table:
    seen = tables.stop_reasons_in(scenario)
    return by_arm(
        scenario,
        [words.plain(reason).capitalize() for reason in seen],
        lambda name, arm: [count(arm.stop_reasons.get(r, 0), arm=name, stop=r) for r in seen],
    )


def diagnoses(scenario: ScenarioSummary) -> Table:
    seen = sorted({found for arm in scenario.arms.values() for found in arm.diagnoses or ()})

    def cells(name: str, arm: ArmFigures) -> Iterator[str]:
        for found in seen:
            trials = None if arm.diagnoses is None else arm.diagnoses.get(found, 0)
            yield count(trials, arm=name, outcome="scored", diagnosis=found)

    return by_arm(scenario, map(words.plain, seen), cells)


def count_stopped(rows: list[Row]) -> int:
    """The trials that a limit or the guard against repetition had to end."""
    return sum(1 for row in rows if row.runaway or row.stop_reason == "no_progress")


def endings(scenario: ScenarioSummary) -> Table:
    """A runaway is only one kind of trial that had to be stopped, so it stands under the total."""
    was_asked = any(arm.interventions for arm in scenario.arms.values())

    def cells(name: str, arm: ArmFigures) -> Iterator[str]:
        rows, rate = scenario.rows[name], arm.metrics[RUNAWAY]
        if rate.value is None:
            yield from (UNKNOWN, UNKNOWN)
        else:
            yield f"{count_stopped(rows):,} of {len(rows):,}"
            runaways = sum(1 for row in rows if row.runaway)
            text = f"{runaways:,}\n(true rate at most {words.number('share', rate.high)})"
            yield Linked(text, "cases", arm=name, show="runaway") if runaways else text
        yield words.number("tokens", arm.metrics[TOKENS_AFTER_ANSWER].value)
        yield count(arm.false_approvals, arm=name, show="false-approval")
        yield str(arm.interventions) if was_asked and arm.interventions is not None else UNKNOWN

    titles = ["Had to be stopped", "Of those, by a limit (runaways)", TOKENS_AFTER_ANSWER.title]
    return by_arm(scenario, [*titles, "False approvals", "Human asked"], cells)


def steadiness(scenario: ScenarioSummary) -> str:
    found = {name: arm.determinism for name, arm in scenario.arms.items()}
    unmeasured = [name for name, arm in found.items() if arm.agreement["success"] is None]
    if len(unmeasured) == len(found):
        return "Not measured: no case has two scored repeats. Use --repeats 3 to see it."
    rest = f"No case has two repeats in {words.some(unmeasured, 3)}." if unmeasured else ""
    if not (shown := steadier(found)):
        has_pair = len(found) - len(unmeasured) > 1
        return words.joined("Any gap in steadiness may be chance." if has_pair else "", rest)
    best = max(shown, key=lambda one: (one.respect == "success", one.lead.value))
    return words.joined(
        f"{best.arm} is steadier than {best.than}: its repeats have the same",
        "outcome" if best.respect == "success" else "answer",
        f"more often, by {words.difference(best.lead)}.",
        rest,
    )


def agreement(scenario: ScenarioSummary) -> Table:
    """Of the arms that have repeats to compare, and empty if none has."""
    found = {name: arm.determinism for name, arm in scenario.arms.items()}
    found = {name: arm for name, arm in found.items() if arm.agreement["success"] is not None}
    k = max((len(arm.pass_hat_k) for arm in found.values()), default=2)
    table = [["Arm", f"All {k} solve it", "Same outcome", "Same answer", "Same speakers"]]
    table[0] += ["Same text", "Spread of tokens", "Spread of cost", "First turn that differs"]
    for name, arm in found.items():
        shares = [arm.pass_hat_k_intervals.get(k, Estimate()), *arm.agreement_intervals.values()]
        cells = [words.with_span("share", share, "\n") for share in shares]
        spreads = [words.number("share", spread) for spread in arm.spread.values()]
        table.append([name, *cells, *spreads, _divergence(arm.parting)])
    return without_unknown_columns(table)


def _divergence(found: Divergence | None) -> str:
    if not found:
        return UNKNOWN
    parted = f"{sum(found.by_turn.values())} of {words.counted(found.pairs, 'pair')} differ"
    return f"turn {found.median_turn}\n{parted}" if found.median_turn else "never"


def parted_by_chance(scenario: ScenarioSummary) -> tuple[Remark | None, Table]:
    """Where two arms sent one request and got two replies: the main pair, and a table if more."""
    pairs = sorted(
        (pair for pair in scenario.same_requests if pair.parted),
        key=lambda pair: ({pair.a, pair.b} != {CHAT, GRAPH}, -len(pair.parted)),
    )
    if not pairs:
        return None, []
    first = pairs[0]
    said = (
        f"In {len(first.parted):,} of {words.counted(first.pairs, 'pair')} of trials, {first.a} "
        f"and {first.b} sent the same request, apart from any speakers' names, and got different "
        "replies. That difference is chance, not design. "
    )
    if first.other_outcome:
        said += f"In {len(first.other_outcome):,} of those, only one arm solved the case."
    else:
        said += "Each of those pairs still had one outcome."
    table = [["Arms", "Pairs with a request in common", "Different replies", "Different outcome"]]
    for pair in pairs[:MOST_PAIRS]:
        filters = {"arm": pair.a, "parted-from": pair.b}
        parted = count(len(pair.parted), **filters)
        split = count(len(pair.other_outcome), **filters, **{"outcome-unlike": pair.b})
        table.append([f"{pair.a} and {pair.b}", f"{pair.pairs:,}", parted, split])
    example = (first.other_outcome or first.parted)[0]
    return Remark(said, example, first.b), table if len(pairs) > 1 else []
