"""The arms as a reader meets them: in what order, and what each is in a few plain words."""

from dataclasses import replace

from twinrun.analysis.metrics import COST, TOKENS, RowMetric
from twinrun.analysis.rows import Facts
from twinrun.analysis.stats import Estimate
from twinrun.analysis.summary import MANY_ARMS, ScenarioSummary
from twinrun.arms.options import WORKFLOW
from twinrun.arms.registry import ARMS, ENGINE, kind_of
from twinrun.core.trial import Label
from twinrun.report import words
from twinrun.store.manifest import Workload

SPEND_TITLES = {COST: "Cost of 1,000 tasks", TOKENS: "Tokens per task"}
_KINDS = {
    "conversation": "Agents share one thread, and the model decides what comes next",
    "graph": "Code picks the next step, and what that step is sent",
    "single": "One model call, with no second try",
    "supervisor": "One agent asks each role as a tool, and answers with what they return",
    "skills": "One agent loads a role's instructions and tools when it needs them",
    "hybrid": "A graph outside, with a conversation inside",
    "agentchat": "As conversation, but on agentchat",
}
_ONE_AGENT = "One agent has all the instructions and all the tools"
_OPTIONS = {
    ("control", "code"): "code decides what comes next",
    ("control", "model"): "the model decides what comes next",
    ("history", "full"): "set to send the whole thread on each call",
    ("history", "state"): "each call is sent only what it needs",
    ("no_progress", "off"): "it is not stopped for repeating itself",
    ("stop", "check"): "code decides when to stop",
}
NEARLY_ALL = 0.8
ALL_ROLES = "all as one agent"
ROLE = "role."
"""Starts the key of a role's prompt, among a workload's prompts."""


def pattern_of(label: Label) -> str:
    """An arm of the user's is a pattern of its own."""
    return ARMS[label.name].pattern if label.name in ARMS else label.name


def ranked(scenario: ScenarioSummary) -> ScenarioSummary:
    """The same figures, with the pick first and then the most successful arms."""
    pick = scenario.pick.arm if scenario.pick else None
    order = sorted(
        scenario.arms.items(), key=lambda arm: (arm[0] != pick, -(arm[1].success.value or 0))
    )
    return replace(scenario, arms=dict(order))


def leading(scenario: ScenarioSummary) -> list[str]:
    """The pick, and the plainest arm of each design. Only those that have results."""
    scored = {name: scenario.labels[name] for name, arm in scenario.arms.items() if arm.trials}
    plainest: dict[str, str] = {}
    for arm in sorted(scored, key=lambda a: (a != pattern_of(scored[a]), bool(scored[a].options))):
        plainest.setdefault(pattern_of(scored[arm]), arm)
    chosen = {*plainest.values(), scenario.pick.arm if scenario.pick else None}
    return [arm for arm in scored if arm in chosen]


def foremost(scenario: ScenarioSummary) -> ScenarioSummary:
    """Among many arms, only the pick, its rival, the frontier and then the likeliest others."""
    if len(scenario.arms) <= MANY_ARMS:
        return scenario
    decision = scenario.decision
    named = [own.arm for own in (decision.pick, decision.rival) if own]
    likely = sorted(scenario.arms, key=lambda arm: -decision.chances.get(arm, 0))
    likely = [arm for arm in likely if decision.chances.get(arm)] or likely
    shown = list(dict.fromkeys([*named, *reversed(scenario.frontier), *likely]))[:MANY_ARMS]
    return replace(scenario, arms={a: own for a, own in scenario.arms.items() if a in shown})


def is_one_agent(arm: str, scenario: ScenarioSummary, facts: Facts) -> bool:
    """Such an arm plays a whole workflow, and its spend is stored under the last role's name."""
    label = scenario.labels[arm]
    return label.name == "single" and scenario.shape == WORKFLOW and is_ready_made(label, facts)


def sameness(arm: str, other: str, scenario: ScenarioSummary) -> str:
    """A further sentence, if an arm nearly always sent what another did in spite of its options."""
    own, theirs = (
        {(r.case, r.repeat, r.trace.requests) for r in rows if r.trace and r.trace.requests}
        for rows in (scenario.rows[arm], scenario.rows.get(other, []))
    )
    if arm == other or (same := len(own & theirs)) <= NEARLY_ALL * len(own):
        return ""
    return f". Here it sent the same text as {other} in {same:,} of {len(own):,} trials"


def description(arm: str, scenario: ScenarioSummary, facts: Facts) -> str:
    """What the arm is, and its library. Empty for results from elsewhere, whose names are free."""
    label = scenario.labels[arm]
    if facts.is_imported:
        return ""
    if label.name in facts.own_arms or label.name not in ARMS:
        return "The team's own program"
    what = _KINDS.get(label.name) or ARMS[label.name].summary.rstrip(".")
    if is_folded := is_one_agent(arm, scenario, facts):
        what = _ONE_AGENT
    if label.options:
        changes = [_change(*option, is_folded=is_folded) for option in label.options.items()]
        what = f"As {label.name}, but {words.listed(changes)}"
    main = list(packages(label, facts).items())[:1]
    what += "".join(f" ({name} {version})" for name, version in main)
    return what + sameness(arm, label.name, scenario)


def packages(arm: Label, facts: Facts) -> dict[str, str]:
    """The versions of those that it ran on, its main library first. None are known of a user's."""
    names = (kind_of(arm) or ARMS[arm.name]).packages if is_ready_made(arm, facts) else ()
    return {name: facts.versions[name] for name in names if name in facts.versions}


def is_ready_made(arm: Label, facts: Facts) -> bool:
    return not facts.is_imported and arm.name not in facts.own_arms


def workflow(name: str, facts: Facts) -> str:
    """What a scenario's arms all do, as far as the run knows."""
    known = facts.workloads.get(name, Workload())
    if known.summary:
        return f"{words.shortened(known.summary).rstrip('.')}."
    roles = [key.removeprefix(ROLE) for key in known.prompts if key.startswith(ROLE)]
    return f"A workflow with these roles: {words.some(roles)}." if roles else ""


def _change(option: str, value: str, *, is_folded: bool) -> str:
    if option == ENGINE:
        return f"on {value}"
    if option.startswith("model."):
        return f"{'its one agent' if is_folded else option.removeprefix('model.')} uses {value}"
    return _OPTIONS.get((option, value), f"{option.removeprefix('run.')} is {value}")


def spend(scenario: ScenarioSummary) -> tuple[RowMetric, dict[str, Estimate]]:
    """Cost or, if more arms have those, tokens: in the units of SPEND_TITLES, where known."""
    arms = scenario.arms.items()
    choices = {
        COST: {name: arm.cost_per_1000 for name, arm in arms if arm.cost_per_1000.value},
        TOKENS: {name: arm.metrics[TOKENS] for name, arm in arms if arm.metrics[TOKENS].value},
    }
    return max(choices.items(), key=lambda choice: len(choice[1]))
