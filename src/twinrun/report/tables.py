"""The tables of the arms' figures, and the types that all of a report's tables and remarks share.

A table's first row is its header, and a cell's second line is its small print.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, Self
from urllib.parse import quote, urlencode

from twinrun.analysis.comparisons import pairs_of
from twinrun.analysis.figures import ArmFigures, Tail
from twinrun.analysis.libraries import Gap, LibraryComparison
from twinrun.analysis.metrics import (
    COMPARED,
    COST,
    HANDOFFS,
    HARM,
    RUNAWAY,
    SEQUENTIAL_CALLS,
    SUCCESS,
    TOKENS,
    TOOL_COUNTS,
    RowMetric,
)
from twinrun.analysis.rows import Facts
from twinrun.analysis.stats import Estimate
from twinrun.analysis.summary import ScenarioSummary
from twinrun.config.settings import flag
from twinrun.core.trial import TrialId
from twinrun.report import arms, words
from twinrun.report.words import PARTS, number, with_span

Table = list[list[str]]
UNKNOWN = "unknown"
WHAT, CAUSE = "What it is", "Cause"
"""The titles of the columns that hold prose."""
FINISHED = words.plain("finished").capitalize()
_LARGER = {"pattern": "the design", "library": "the library", "undecided": "not shown"}


class Linked(str):
    """Text that HTML links to a list of trials, or to one trial. Elsewhere it is plain."""

    page: str
    query: Mapping[str, object]

    def __new__(cls, text: str, page: Literal["cases", "trial"], **query: object) -> Self:
        linked = super().__new__(cls, text)
        linked.page, linked.query = page, query
        return linked

    def address(self, scenario: str) -> str:
        """Within report.html, whose script opens it."""
        query = {"scenario": scenario, **self.query}
        return f"#{self.page}?{urlencode(query, quote_via=quote, errors='replace')}"


@dataclass(frozen=True)
class Remark:
    """A few sentences, with the evidence that a page can link to."""

    text: str
    trial: TrialId | None = None
    beside: str | None = None
    """The arm to read that trial against."""
    filters: Mapping[str, str] | None = None
    """Those that list its trials, where it speaks of several."""


def count(trials: int | None, **filters: str) -> str:
    if not trials:
        return UNKNOWN if trials is None else "0"
    return Linked(f"{trials:,}", "cases", **filters)


def to_trial(text: str, trial: TrialId, beside: str | None = None) -> Linked:
    other = {"beside": beside, "beside-repeat": trial.repeat} if beside else {}
    return Linked(text, "trial", case=trial.case, arm=trial.arm, repeat=trial.repeat, **other)


def overview(scenario: ScenarioSummary, facts: Facts) -> Table:
    """The arms as the top of a report has them."""
    metric, spend = arms.spend(scenario)
    table = [["Arm", WHAT, "Solved", "Did harm", arms.SPEND_TITLES[metric], "Trials", "Frontier"]]
    for name, arm in scenario.arms.items():
        harm = arm.metrics[HARM].value if HARM in scenario.compared else None
        harmed = number("share", harm)
        on_frontier = "yes" if name in scenario.frontier else ""
        table.append(
            [
                name,
                arms.description(name, scenario, facts) or UNKNOWN,
                number("share", arm.success.value),
                Linked(harmed, "cases", arm=name, show="harmful") if harm else harmed,
                _about(arm, metric)
                + number(metric.unit, spend.get(name, arm.metrics[metric]).value),
                _trials_behind_means(name, scenario),
                on_frontier if scenario.frontier else UNKNOWN,
            ]
        )
    return without_unknown_columns(table)


def brief(scenario: ScenarioSummary) -> Table:
    """The arms as the terminal has them."""
    shown = [m for m in _but_parts(scenario) if m.compared and m.compared.in_brief]

    def cells(_: str, arm: ArmFigures) -> Iterator[str]:
        yield from (_about(arm, m) + number(m.unit, arm.metrics[m].value) for m in shown)
        finished = f"{arm.stop_reasons.get('finished', 0)}/{sum(arm.stop_reasons.values())}"
        yield UNKNOWN if arm.metrics[RUNAWAY].value is None else finished

    table = by_arm(scenario, [*(metric.title for metric in shown), FINISHED], cells)
    return table or [["Arm"], *([name] for name in scenario.arms)]


def by_arm(
    scenario: ScenarioSummary,
    titles: Iterable[str],
    cells: Callable[[str, ArmFigures], Iterable[str]],
) -> Table:
    """A row for each arm, without the columns that are unknown for all of them."""
    rows = [[name, *cells(name, arm)] for name, arm in scenario.arms.items()]
    return without_unknown_columns([["Arm", *titles], *rows])


def figures(scenario: ScenarioSummary) -> Table:
    shown = _but_parts(scenario)

    def cells(name: str, arm: ArmFigures) -> Iterator[str]:
        yield _trials_behind_means(name, scenario)
        yield from (_cell(arm, metric, arm.metrics[metric]) for metric in shown)

    return by_arm(scenario, ["Trials", *(metric.title for metric in shown)], cells)


def score_parts(scenario: ScenarioSummary) -> Table:
    return _means(scenario, [metric for metric in scenario.compared if metric.may_not_apply])


def workflow_counts(scenario: ScenarioSummary) -> Table:
    """Empty where no trial called a tool or handed off."""
    measured = next(iter(scenario.arms.values())).metrics
    return _means(scenario, [metric for metric in (*TOOL_COUNTS, HANDOFFS) if metric in measured])


def _means(scenario: ScenarioSummary, metrics: list[RowMetric]) -> Table:
    titles = [metric.title for metric in metrics]
    return by_arm(scenario, titles, lambda _, arm: [_cell(arm, m, arm.metrics[m]) for m in metrics])


def cost_of_success(scenario: ScenarioSummary) -> Table:
    def cells(_: str, arm: ArmFigures) -> Iterator[str]:
        yield _cell(arm, COST, arm.cost_per_1000)
        for metric in (COST, TOKENS):
            is_wasted = arm.success.value == 0 and arm.metrics[metric].value is not None
            yield "no success" if is_wasted else _cell(arm, metric, arm.per_success[metric])

    titles = ["Cost of 1,000 tasks", "Cost per success", "Tokens per success"]
    return by_arm(scenario, titles, cells)


def tails(scenario: ScenarioSummary) -> Table:
    titles = [metric.title for metric in COMPARED if not metric.is_share]
    return by_arm(
        scenario, titles, lambda name, arm: [_tail(name, m, tail) for m, tail in arm.tails.items()]
    )


def comparisons(scenario: ScenarioSummary) -> Table:
    table = [["Pair", *(metric.title for metric in scenario.compared)]]
    for pair in pairs_of(scenario.comparisons):
        cells = [
            UNKNOWN if c.value is None else f"{words.contrast(c)}\n{words.verdict(c)}"
            for c in pair.values()
        ]
        table.append([f"{pair[SUCCESS].a} against {pair[SUCCESS].b}", *cells])
    return without_unknown_columns(table)


def withheld(scenario: ScenarioSummary) -> list[str]:
    reasons = dict.fromkeys((c.metric, c.withheld) for c in scenario.comparisons if c.withheld)
    return [
        f"No verdict on {metric.name if metric.may_not_apply else metric.title.lower()}: {reason}."
        for metric, reason in reasons
    ]


def token_split(scenario: ScenarioSummary) -> Table:
    table = [["Arm", *PARTS.values(), "Total"]]
    for name, arm in scenario.arms.items():
        parts = [(arm.token_split or {}).get(part) for part in PARTS]
        amounts = [*parts, arm.metrics[TOKENS].value if arm.token_split else None]
        table.append([name, *(number("tokens", amount) for amount in amounts)])
    return without_unknown_columns(table)


def roles(scenario: ScenarioSummary, facts: Facts) -> Table:
    table = [["Arm", "Role or node", "Calls", "Tokens", "Cost"]]
    for name, arm in scenario.arms.items():
        for role, spend in arm.roles.items():
            calls, tokens = number("count", spend.calls), number("tokens", spend.tokens)
            shown = arms.ALL_ROLES if arms.is_one_agent(name, scenario, facts) else role
            table.append([name, shown, calls, tokens, number("usd", spend.cost_usd)])
    return without_unknown_columns(table)


def growth(scenario: ScenarioSummary) -> Table:
    table = [["Arm", "First prompt", "Largest prompt", SEQUENTIAL_CALLS.title, "Cacheable input"]]
    for name, arm in scenario.arms.items():
        sizes = [turn.input_tokens for turn in arm.prompt_by_turn]
        largest = UNKNOWN
        if sizes:
            turn = sizes.index(max(sizes))
            reached = words.counted(arm.prompt_by_turn[turn].trials, "trial")
            largest = f"{number('tokens', sizes[turn])}\nturn {turn + 1}, {reached}"
        chain = number("count", arm.metrics[SEQUENTIAL_CALLS].value)
        first = number("tokens", sizes[0] if sizes else None)
        table.append([name, first, largest, chain, number("share", arm.cacheable_share)])
    return without_unknown_columns(table)


def stop_reasons_in(scenario: ScenarioSummary) -> list[str]:
    seen = {reason for arm in scenario.arms.values() for reason in arm.stop_reasons}
    return sorted(seen, key=lambda reason: (reason != "finished", reason))


def split_by_matched_arms(scenario: ScenarioSummary) -> Table:
    """The steps from conversation to graph. Empty without matched arms."""
    table = [["Step", "Share of the gap in tokens", "Tokens", "Success"]]
    for part in scenario.gap.parts if scenario.gap else ():
        share = "no gap is shown" if part.token_share is None else f"{part.token_share:z.0%}"
        step = f"{part.cause.capitalize()}\n{part.a} against {part.b}"
        step += arms.sameness(part.a, part.b, scenario)
        table.append([step, share, words.ratio(part.token_ratio), words.difference(part.success)])
    return table if table[1:] else []


def design_or_library(found: LibraryComparison) -> Table:
    """Empty unless both designs ran, and one of them on two libraries."""

    def cell(gap: Gap, metric: RowMetric) -> str:
        a, b = gap.a, gap.b
        size = words.difference(gap.contrast)
        if not metric.is_share:
            size = f"{gap.difference:+,.0f} a trial, {words.ratio(gap.contrast)}"
        if a.pattern == b.pattern:
            return f"{size}\n{a.pattern} on {a.engine} against {b.engine}"
        if a.engine == b.engine:
            return f"{size}\n{a.pattern} against {b.pattern}, on {a.engine}"
        return f"{size}\n{a.arm} against {b.arm}, the closest two"

    table = [["Gap in", "From the design", "From the library, at its widest", "Which is larger"]]
    for metric, gaps in ((SUCCESS, found.success), (TOKENS, found.tokens)):
        if gaps:
            cells = cell(gaps.pattern, metric), cell(gaps.library, metric)
            table.append([metric.title, *cells, _LARGER[gaps.larger]])
    return table if table[1:] else []


def libraries(found: LibraryComparison) -> Table:
    """A row for each library that ran each design."""

    def added(characters: float) -> str:
        return f"+{characters:,.0f}" if round(characters) else "none"

    table = [["Library", "Success", "Tokens", "Added prompt", "Added tool schemas", "Extra calls"]]
    for arm in found.arms:
        text = schemas = calls = UNKNOWN
        if adds := arm.adds:
            text, schemas = added(adds.prompt_characters), added(adds.schema_characters)
        if extra := arm.extra_calls:
            calls = f"{extra.count:+,.1f}\n{words.ratio(extra.ratio)} against {extra.than}"
            calls = calls if round(extra.count, 1) else "none"
        spans = with_span("share", arm.success, "\n"), with_span("tokens", arm.tokens, "\n")
        table.append([f"{arm.on.pattern} on {arm.on.engine}", *spans, text, schemas, calls])
    return without_unknown_columns(table)


def library_notes(found: LibraryComparison) -> list[str]:
    """How to read the table of libraries, and the text and tools that only some of them send."""
    notes = [
        f"Figures are means over the {words.counted(found.trials, 'trial')} that all these arms "
        "share. Additions are what one library sends and another does not, for the same design "
        "and role, in characters for each call. Extra calls are for each trial."
    ]
    for arm in found.arms:
        named = f"The {arm.on.pattern} on {arm.on.engine}"
        if arm.adds and arm.adds.sentences:
            quoted = ", ".join(f"\u201c{sentence}\u201d" for sentence in arm.adds.sentences)
            notes.append(f"{named} adds text such as {quoted}")
        if arm.adds and arm.adds.tools:
            notes.append(f"{named} offers extra tools: {words.some(arm.adds.tools)}.")
    return notes


def settings(facts: Facts) -> Table:
    shown = ("model", "seed", "repeats", "temperature", "max_reply_tokens", "max_turns")
    limits = ("max_tokens", "max_cost", "timeout", "concurrency")
    if not (given := facts.settings):
        return []
    unset = dict.fromkeys(("max_turns", "timeout"), "the default")
    rows = [
        [flag(name), unset.get(name, "not set") if given[name] is None else str(given[name])]
        for name in shown + limits
    ]
    versions = ", ".join(f"{name} {version}" for name, version in facts.versions.items())
    return [["Setting", "Value"], *rows, ["Versions", versions]]


def without_unknown_columns(table: Table) -> Table:
    """Empty if nothing but the names is left."""
    columns = [column for column in zip(*table, strict=True) if set(column[1:]) - {UNKNOWN}]
    return [list(row) for row in zip(*columns, strict=True)] if columns[1:] else []


def _but_parts(scenario: ScenarioSummary) -> list[RowMetric]:
    """The score's parts can be many, and have a table of their own."""
    return [metric for metric in scenario.compared if not metric.may_not_apply]


def _trials_behind_means(arm: str, scenario: ScenarioSummary) -> str:
    race, trials = scenario.race, scenario.arms[arm].trials
    if not (race and race.winner == arm):
        return count(trials, arm=arm, outcome="scored")
    text = f"{race.confirming_trials:,}\nheld back, of {trials:,}"
    return Linked(text, "cases", arm=arm, outcome="scored")


def _about(arm: ArmFigures, metric: RowMetric) -> str:
    is_estimated = arm.estimated and metric.unit in ("tokens", "usd")
    return "~" if is_estimated and arm.metrics[metric].value is not None else ""


def _cell(arm: ArmFigures, metric: RowMetric, estimate: Estimate) -> str:
    return _about(arm, metric) + with_span(metric.unit, estimate, "\n")


def _tail(arm: str, metric: RowMetric, tail: Tail | None) -> str:
    if not tail:
        return UNKNOWN
    values = [
        f"{value:,.0f}" if metric.unit == "count" else number(metric.unit, value)
        for value in (tail.p50, tail.p95, tail.worst)
    ]
    text = f"{' / '.join(values)}\n{tail.worst_case[:30]} #{tail.worst_repeat}"
    return Linked(text, "trial", case=tail.worst_case, arm=arm, repeat=tail.worst_repeat)
