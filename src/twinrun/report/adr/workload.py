"""Describes what a decision was measured on: the task, the roles, the cases and the model."""

import re
from collections.abc import Iterator
from pathlib import Path

from twinrun.analysis.rows import Facts
from twinrun.analysis.summary import ScenarioSummary
from twinrun.core.errors import TwinrunError
from twinrun.report import words
from twinrun.report.arms import ALL_ROLES, is_one_agent
from twinrun.scenarios.description import DescriptionFile
from twinrun.store.manifest import Workload
from twinrun.text.sheets import PLACEHOLDER

EXAMPLES = 3


def workload(name: str, scenario: ScenarioSummary, facts: Facts, cases: list[str]) -> Iterator[str]:
    """Each fact as a sentence or two.

    `cases` are the ids. What a case holds stays out, since a record is committed.
    """
    known = facts.workloads.get(name, Workload())
    if task := _task(known, facts.sources.get(name, name)):
        yield f"Task: {task}"
    yield from _played_roles(scenario, facts)
    times = "once" if facts.repeats == 1 else f"{facts.repeats} times"
    repeats = f", each run {times}" if facts.repeats else ""
    most = "up to " if scenario.cases_by_arm else ""
    named = [case for case in cases if not case.isdecimal()][:EXAMPLES]
    examples = f", such as {words.listed(named)}" if named else ""
    yield f"Cases: {most}{scenario.cases:,} from {_origin(name, facts)}{examples}{repeats}."
    model, replies = facts.replies.model or "not given", facts.replies.text
    yield replies if model in replies else f"Model: {model}. {replies}"
    yield facts.price_note


def _task(known: Workload, source: str) -> str:
    """The scenario's summary, and what an arm is asked. A template of columns alone says little."""
    template = known.prompts.get("task", "")
    said = [f"{words.shortened(known.summary).rstrip('.')}."] if known.summary else []
    if re.search(r"\w", PLACEHOLDER.sub("", template)):
        said.append(f'Each case fills in the request "{words.shortened(template)}".')
    elif not said and (columns := [f'"{column}"' for column in PLACEHOLDER.findall(template)]):
        said.append(f"Answer the message that each case has under {words.listed(columns)}.")
    elif not said and Path(source).suffix:
        said.append(f"The one that {source} defines.")
    if known.prompts.get("user"):
        said.append("A simulated user takes part.")
    return " ".join(said)


def _played_roles(scenario: ScenarioSummary, facts: Facts) -> Iterator[str]:
    arms_by_roles: dict[str, list[str]] = {}
    for arm, figures in scenario.arms.items():
        if roles := [ALL_ROLES] if is_one_agent(arm, scenario, facts) else list(figures.roles):
            arms_by_roles.setdefault(words.listed(roles), []).append(arm)
    if casts := [f"{roles} in {words.listed(arms)}" for roles, arms in arms_by_roles.items()]:
        yield f"Roles that the model played: {'; '.join(casts)}."


def _origin(name: str, facts: Facts) -> str:
    """The file of cases. A run keeps its name only if it was a flag, so a description is read."""
    if given := facts.case_file or facts.file:
        return given
    source = Path(facts.sources.get(name, name))
    if not source.suffix:
        return f"those that come with {name}"
    try:
        if source.suffix.lower() == ".toml" and (own := DescriptionFile(source).table.get("cases")):
            return (source.parent / str(own)).as_posix()
    except TwinrunError:
        pass  # it has moved since the run
    return f"those that {source.as_posix()} gives"
