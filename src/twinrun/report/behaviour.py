"""Words a comparison of behaviour, for the terminal, HTML, Markdown and `compare`."""

from collections.abc import Iterable, Iterator

from twinrun.analysis.behaviour.comparison import (
    AspectFigures,
    BehaviourComparison,
    LoneTool,
    SplitCase,
)
from twinrun.analysis.summary import ScenarioSummary
from twinrun.core.trial import TrialId
from twinrun.report import words
from twinrun.report.tables import Linked, Remark, Table

MOST_LEADING, MOST_TOOLS, MOST_CASES = 3, 3, 20
NOISE = (
    "A case is split if the repeats of each arm agree on a detail and the two arms do not. The "
    "shares count pairs of trials of one case that differ. Arguments are compared for the tools "
    "that every trial of a case calls. Handoffs and the order of calls do not count."
)
_TITLES = {"state": "Final state", "tools": "Tools called", "arguments": "Arguments"}
_CHANGES = {
    "state": "leaves another final state",
    "tools": "calls other tools",
    "arguments": "gives other arguments",
}
_VERDICTS = {"changed": "Changed", "unclear": "Unclear", "kept": "Kept"}


def leading(scenario: ScenarioSummary) -> list[Remark]:
    """What stands above the pick where the arms are the user's own. The pick's news comes first."""
    if not scenario.compares_own_arms:
        return []
    picked = scenario.pick.arm if scenario.pick else None
    changed = [own for own in _ranked(scenario.behaviour) if own.verdict != "kept"]
    changed.sort(key=lambda own: own.new != picked)
    found = [Remark(sentence(own), *_example(own)) for own in changed[:MOST_LEADING]]
    if rest := [own.new for own in changed[MOST_LEADING:]]:
        found.append(Remark(f"The report also shows differences for {words.listed(rest)}."))
    if kept := [own for own in scenario.behaviour if own.verdict == "kept"]:
        found.append(Remark(_kept(kept)))
    return found


def has_news(scenario: ScenarioSummary) -> bool:
    return any(own.verdict != "kept" for own in scenario.behaviour)


def caution(scenario: ScenarioSummary) -> str:
    """Says, beside the pick, that it never calls a tool which an arm that it may replace does."""
    picked = scenario.pick.arm if scenario.pick else None
    lacking = [
        tool.tool
        for own in scenario.behaviour
        for tool in own.tools
        if _sides(own, tool)[1] == picked
        if tool.beyond_noise or tool.is_offered is False
    ]
    if not (lacking and scenario.compares_own_arms):
        return ""
    tools = words.some(list(dict.fromkeys(lacking)), MOST_TOOLS)
    return f"{picked} never calls {tools}, so it is no safe replacement unless you meant that."


def sentence(found: BehaviourComparison) -> str:
    if found.verdict == "kept":
        return _kept([found])
    opening = f"{found.new} does not behave as {found.old} does."
    if found.verdict == "unclear":
        opening = f"It is unclear whether {found.new} behaves as {found.old} does."
    said = [*_lone_tools(found)] or [opening]
    shown = [own for own in found.aspects if own.beyond_noise]
    if found.verdict == "unclear" or not found.has_repeats:
        shown = [own for own in found.aspects if own.split_cases]
    if shown:
        changes = [_change(own, found.cases) for own in shown]
        said.append(f"{found.new} {words.listed(changes)}.")
    if not found.has_repeats and (shown or found.verdict == "unclear"):
        said.append(
            "With one repeat, a difference in a case cannot be told apart from the model's "
            "noise: use --repeats 3."
        )
    elif found.verdict == "unclear":
        said.append("The model's noise could explain that. More repeats would tell.")
    return " ".join(said)


def findings(scenario: ScenarioSummary) -> list[tuple[BehaviourComparison, Remark]]:
    """The weightiest first. Among many arms, those that kept the behaviour need only a row."""
    ranked = _ranked(scenario.behaviour)
    shown = [own for own in ranked if own.verdict != "kept" or len(ranked) == 1]
    return [(own, Remark(sentence(own), *_example(own))) for own in shown]


def overview(scenario: ScenarioSummary) -> Table:
    """A row for each arm, where there are several."""
    if len(scenario.behaviour) < 2:
        return []
    aspects = [a for a in _TITLES if any(_split(own, a) for own in scenario.behaviour)]
    rows = [["Arm", "Behaviour", "Lost tools", "New tools", *(_TITLES[a] for a in aspects)]]
    for own in _ranked(scenario.behaviour):
        tools = [
            words.some([tool.tool for tool in own.tools if tool.change == change], MOST_TOOLS)
            for change in ("lost", "new")
        ]
        cells = [*(names or "none" for names in tools), *(_split(own, a) for a in aspects)]
        rows.append([own.new, _VERDICTS[own.verdict], *cells])
    return rows


def noise_table(found: BehaviourComparison) -> Table:
    within = [f"Within {found.old}", f"Within {found.new}"] if found.has_repeats else []
    judged = ["Split by chance", "Beyond noise"] if found.has_repeats else []
    rows = [["What differs", "Between them", *within, "Split cases", *judged]]
    for own in found.aspects:
        shares = [own.between, own.within_old, own.within_new]
        row = [_TITLES[own.aspect], *(words.percent(s) for s in shares if s is not None)]
        row.append(f"{own.split_cases:,} of {found.cases:,}")
        if own.by_chance is not None:
            row += [f"{own.by_chance:.1f}", "yes" if own.beyond_noise else "no"]
        rows.append(row)
    return rows


def case_table(found: BehaviourComparison, most: int = MOST_CASES) -> Table:
    if not found.split:
        return []
    rows = [["Case", "What differs", found.old, found.new]]
    for case in found.split[:most]:
        for detail in case.details:
            what = {"state": "State: {}", "tools": "Tool: {}", "arguments": "Arguments of {}"}
            named = _to_trials(what[case.aspect].format(detail.name), found, case)
            rows.append([case.case, named, detail.old, detail.new])
    return rows


def case_caption(found: BehaviourComparison) -> str:
    caption = "The split cases, with those of another final state first"
    if len(found.split) > MOST_CASES:
        caption += f". These are {MOST_CASES} of {len(found.split):,}, and summary.json has all"
    return caption


def _ranked(comparisons: Iterable[BehaviourComparison]) -> list[BehaviourComparison]:
    def weight(own: BehaviourComparison) -> tuple[int, bool, bool]:
        has_tool = any(tool.beyond_noise for tool in own.tools)
        has_state = any(a.aspect == "state" and a.beyond_noise for a in own.aspects)
        return list(_VERDICTS).index(own.verdict), not has_tool, not has_state

    return sorted(comparisons, key=weight)


def _kept(kept: list[BehaviourComparison]) -> str:
    has_state = all(_split(own, "state") for own in kept)
    compared = "tools, arguments and final state" if has_state else "tools and arguments"
    cases = words.counted(min(own.cases for own in kept), "case")
    how = "are the same"
    if any(aspect.between for own in kept for aspect in own.aspects):
        how = "differ between the arms no more than the model's noise explains"
    names = words.listed([own.new for own in kept])
    return f"{names} kept the behaviour of {kept[0].old}: on {cases}, the {compared} {how}."


def _lone_tools(found: BehaviourComparison) -> Iterator[str]:
    tools = [tool for tool in found.tools if tool.beyond_noise or found.verdict == "unclear"]
    for tool in tools[:MOST_TOOLS]:
        caller, other = _sides(found, tool)
        trials = f"{tool.trials:,} of {words.counted(tool.out_of, 'trial')}"
        unoffered = " Its model was never offered that tool." if tool.is_offered is False else ""
        yield f"{other} never calls {tool.tool}, which {caller} calls in {trials}.{unoffered}"
    if rest := [tool.tool for tool in tools[MOST_TOOLS:]]:
        yield f"Only one of them calls {words.some(rest)}."


def _sides(found: BehaviourComparison, tool: LoneTool) -> tuple[str, str]:
    """The arm that calls it, and the one that never does."""
    return (found.old, found.new) if tool.change == "lost" else (found.new, found.old)


def _change(figures: AspectFigures, cases: int) -> str:
    if not figures.split_cases:
        return f"{_CHANGES[figures.aspect]} more often than its repeats do"
    return (
        f"{_CHANGES[figures.aspect]} in {figures.split_cases:,} of {words.counted(cases, 'case')}"
    )


def _split(found: BehaviourComparison, aspect: str) -> str:
    counts = (own.split_cases for own in found.aspects if own.aspect == aspect)
    return next((f"{count:,} of {found.cases:,}" for count in counts), "")


def _example(found: BehaviourComparison) -> tuple[TrialId | None, str | None]:
    if found.tools:
        tool = found.tools[0]
        caller, other = _sides(found, tool)
        return TrialId(found.scenario, tool.case, caller, tool.repeat), other
    if found.split:
        case = found.split[0]
        return TrialId(found.scenario, case.case, found.old, case.old_repeat), found.new
    return None, None


def _to_trials(text: str, found: BehaviourComparison, case: SplitCase) -> Linked:
    beside = {"beside": found.new, "beside-repeat": case.new_repeat}
    return Linked(text, "trial", case=case.case, arm=found.old, repeat=case.old_repeat, **beside)
