"""The commands that make a run again, and that hand over its pick."""

import json
import math
import shlex
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from twinrun.analysis.decision.rule import Drivers
from twinrun.analysis.metrics import COST, TOKENS
from twinrun.analysis.summary import Summary
from twinrun.config.settings import (
    DEFAULT_BUDGET,
    DEFAULT_BUDGET_TOKENS,
    INHERITED,
    Settings,
    as_flags,
)
from twinrun.report import words

_LOCAL = (
    *("base_url", "budget", "budget_tokens", "cases", "columns", "sheet"),
    *("concurrency", "retries", "sandbox", "out"),
)
DEFAULT_BUDGETS = {"budget": int(DEFAULT_BUDGET), "budget_tokens": DEFAULT_BUDGET_TOKENS}
DRIVERS_FILE = "run-drivers.toml"
_HEADROOM = 1.5
"""A budget for a new run is this many times what the old one's trials cost."""


def bench_command(
    summary: Summary,
    scenario: str | None = None,
    *,
    cases: int | None = None,
    out: str = "",
    address: str | None = None,
    needs_pick: bool = True,
) -> str:
    """Makes the run again with the live model: all of it, or one scenario on so many cases.

    Settings at their default are left out, unless twinrun.toml often has others. So are the
    drivers, where the new run neither races nor `needs_pick`.
    """
    facts, defaults = summary.facts, Settings().model_dump(mode="json")
    names = [scenario] if scenario else facts.settings["scenarios"]
    rule = next(iter(summary.scenarios.values())).decision.rule
    given: dict[str, Any] = facts.settings | {
        "cases": facts.case_file,
        "limit": cases or _limit(summary, names),
        **_budgets(summary, names, cases),
        "until_decided": facts.settings.get("until_decided", False) and not cases,
        "margin": summary.margins.success_points,
        "value_of_success": rule.drivers.value_of_success,
        "out": out or None,
        "base_url": address or facts.settings.get("base_url"),
    }
    parts = ["twinrun", "bench", *(facts.sources.get(name, name) for name in names)]
    defaults |= {"arms": None, "repeats": None, "reseed": True}
    for name in ("arm_commands", "arm_apps", *INHERITED[1:], *_LOCAL):
        value = given.get(name)
        if value is None or value == defaults[name] or name == "drivers":
            continue
        parts += as_flags({name: value})
    if needs_pick or given["until_decided"]:
        return _with_drivers(parts, rule.drivers)
    return shlex.join(parts)


def _with_drivers(command: list[str], drivers: Drivers) -> str:
    """`bench` and `report` read drivers only from a file, so a line before them writes one."""
    stated = drivers.model_dump(
        exclude_defaults=True, exclude={"value_of_success", "monthly_volume"}
    )
    if not stated:
        return shlex.join(command)
    if bars := stated.get("min_score"):
        stated["min_score"] = ",".join(f"{part}={share}" for part, share in bars.items())
    lines = [f"{name} = {json.dumps(own, ensure_ascii=False)}" for name, own in stated.items()]
    writing = shlex.join(["printf", r"%s\n", "[drivers]", *lines])
    return f"{writing} > {DRIVERS_FILE}\n{shlex.join([*command, '--config', DRIVERS_FILE])}"


def _limit(summary: Summary, scenarios: list[str]) -> int | None:
    """The run's own, but no more than the cases that there are."""
    limit: int | None = summary.facts.settings.get("limit")
    known = (summary.facts.workloads.get(name) for name in scenarios)
    sizes = [workload.cases_in_file if workload else None for workload in known]
    if limit and all(sizes):
        return min(limit, max(filter(None, sizes)))
    return limit


def _budgets(summary: Summary, scenarios: list[str], cases: int | None) -> dict[str, object]:
    """The run's own where they cover the new run, or else ones that do.

    A replay had none, and a run on more cases may outgrow them.
    """
    expected = _expected_spend(summary, scenarios, cases)
    budgets: dict[str, object] = {}
    for name, default in DEFAULT_BUDGETS.items():
        own, needed = summary.facts.settings.get(name), math.ceil(_HEADROOM * expected[name])
        if own and expected[name] <= float(own):
            budgets[name] = own
        elif own or needed > default:
            budgets[name] = needed
    if "budget" in budgets and expected["budget_tokens"]:
        # Alone, --budget refuses a model that has no price.
        budgets.setdefault("budget_tokens", DEFAULT_BUDGETS["budget_tokens"])
    return budgets


def _expected_spend(summary: Summary, scenarios: list[str], cases: int | None) -> dict[str, float]:
    """By budget: dollars where the cost is known, and tokens where it is not."""
    facts, expected = summary.facts, dict.fromkeys(DEFAULT_BUDGETS, 0.0)

    def add(times: float, dollars: float | None, tokens: float | None) -> None:
        if dollars is None:
            expected["budget_tokens"] += times * (tokens or 0)
        else:
            expected["budget"] += times * dollars

    ran = sum(arm.trials for own in summary.scenarios.values() for arm in own.arms.values())
    for scenario in (summary.scenarios[name] for name in scenarios if name in summary.scenarios):
        trials = (cases or scenario.planned_cases) * (facts.repeats or 1)
        for arm in scenario.arms.values():
            add(trials, arm.metrics[COST].value, arm.metrics[TOKENS].value)
            for side in filter(None, (facts.judge, facts.user)):
                add(trials / max(ran, 1), side.cost_usd, side.tokens)
    return expected


def generate_command(
    summary: Summary, scenario: str, run: Path | None = None, arm: str | None = None
) -> str:
    """Writes the program of an arm, by default the pick. Empty unless that is a generated one.

    It starts from `run` if a relative path leads there, and otherwise from the scenario.
    """
    facts, pick = summary.facts, summary.scenarios[scenario].pick
    arm = arm or (pick.arm if pick else "")
    if arm not in facts.programs.get(scenario, {}):
        return ""
    source = [facts.sources.get(scenario, scenario)]
    if run and not (folder := from_here(run)).is_absolute():
        which = ["--scenario", scenario] if len(facts.settings["scenarios"]) > 1 else []
        source = [folder.as_posix(), *which]
    return shlex.join(["twinrun", "generate", *source, "--arm", arm, "--out", f"{scenario}-app"])


def from_here(path: Path) -> Path:
    """Reports and records are passed on, so their commands should not name the author's folders."""
    full = path.resolve()
    return full.relative_to(Path.cwd()) if full.is_relative_to(Path.cwd()) else path


def reproduce(summary: Summary) -> dict[str, str]:
    """Each command, by a sentence that says what a reader who has only the report needs for it."""
    facts, rule = summary.facts, next(iter(summary.scenarios.values())).decision.rule
    drivers, choosing = rule.drivers, ["--margin", f"{rule.margin_points:g}"]
    if value := drivers.value_of_success:
        choosing += ["--value-of-success", str(value)]
    if facts.imports:
        lines = [*facts.imports, _with_drivers(["twinrun", "report", "RUN", *choosing], drivers)]
        return {"This needs the author's logs. RUN stands for a new folder": "\n".join(lines)}
    if facts.file:
        columns = as_flags({"columns": facts.columns})
        line = _with_drivers(["twinrun", "report", f"./{facts.file}", *choosing, *columns], drivers)
        return {f"This needs the author's file {facts.file}": line}
    needs, address = [f"access to {facts.replies.model}"], None
    if _is_private(facts.settings.get("base_url")):
        address = "URL"
        needs = [f"a server for {facts.replies.model}, whose address goes in place of URL"]
    files = [source for name, source in facts.sources.items() if source != name]
    files += filter(None, [facts.case_file, *facts.arm_apps.values(), *facts.arm_commands.values()])
    if files:
        needs.append(f"the author's {words.listed(files)}")
    programs = as_flags({"arm_commands": facts.arm_commands, "arm_apps": facts.arm_apps})
    return {
        f"To run it anew, you need {', and '.join(needs)}": bench_command(summary, address=address),
        "To replay it at no cost, ask its author for the run's folder, and give that as RUN": (
            shlex.join(["twinrun", "bench", "--replay", "RUN", *programs])
        ),
    }


def _is_private(url: str | None) -> bool:
    """Whether an address means nothing outside the machine or the network of the run's author."""
    host = urlsplit(url or "").hostname
    if not host:
        return False
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal"))
