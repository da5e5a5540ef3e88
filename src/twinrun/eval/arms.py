"""Reads --arm, checks that it fits a scenario, and names the arm's module. Imports no arm."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from twinrun.errors import TwinrunError
from twinrun.eval.options import OPTIONS, PER_ROLE, REVIEW, TOOLS, UNGUARDED, Option, options_of
from twinrun.scenarios import SCENARIOS
from twinrun.scenarios.base import Scenario
from twinrun.trial import COMPACTOR, SELECTOR

ARMS = {
    "conversation": ("conversational", "Agents that talk in a thread, on autogen."),
    "graph": ("graph", "A graph over typed state, on LangGraph."),
    "single": ("single", "One model call, whose code, if any, is run once."),
    "hybrid": ("hybrid", "A graph outside, with a conversation inside."),
    "agentchat": ("agentchat", "The conversation on autogen-agentchat (an extra)."),
}
"""Each arm's package and summary."""
ONLY_FOR = {
    "hybrid": ("code-review", "contract-review"),
    "agentchat": tuple(name for name in SCENARIOS if name != "contract-review"),
}


@dataclass(frozen=True)
class Arm:
    label: str
    name: str
    given: dict[str, str]

    @property
    def options(self) -> dict[str, str]:
        """Every option's value. Those of other arms are there too, since arms share code."""
        defaults = {o.name: o.values[0] for o in (*OPTIONS, *options_of(self.name).values())}
        return defaults | (UNGUARDED if self.given.get("stop") == "none" else {}) | self.given

    def per_role(self, kind: str) -> dict[str, str]:
        named = (key.partition(".") for key in self.given)
        return {role: self.given[f"{kind}.{role}"] for head, _, role in named if head == kind}

    def module(self, scenario: Scenario[Any, Any]) -> str:
        shape = TOOLS if self.options["tools"] == "on" else scenario.shape
        if self.name == "single" and shape == REVIEW:
            shape = "code_loop"  # one call has no reviewer
        return f"twinrun.{ARMS[self.name][0]}.{shape}"


def parse_arm(text: str) -> Arm:
    """Reads NAME[:key=value,...]."""
    name, _, listed = (part.strip() for part in text.partition(":"))
    if name not in ARMS:
        raise TwinrunError(f"There is no arm {name!r}. Choose from: {', '.join(ARMS)}.")
    valid = options_of(name)
    given: dict[str, str] = {}
    for option in filter(str.strip, listed.split(",")):
        key, _, value = (part.strip() for part in option.partition("="))
        per_role = key.startswith(("model.", "price.")) and value
        if not (per_role or (key in valid and valid[key].accepts(value))):
            choices = "\n  ".join([*(o.usage for o in valid.values()), *PER_ROLE])
            raise TwinrunError(
                f"The arm {name} has no option {option.strip()!r}. Choose from:\n  {choices}"
            )
        if given.setdefault(key, value) != value:
            raise TwinrunError(f"--arm {text} sets {key} twice. Give one --arm for each value.")
    label = ",".join(f"{key}={value}" for key, value in given.items())
    return Arm(f"{name}:{label}" if label else name, name, given)


def fitting_scenarios(option: Option) -> list[str]:
    return [name for name, scenario in SCENARIOS.items() if _shapes(scenario) & set(option.shapes)]


def check_fit(arm: Arm, scenario: Scenario[Any, Any]) -> None:
    if problem := _misfit(arm, scenario):
        raise TwinrunError(f"--arm {arm.label} does not apply to {scenario.name}: {problem}.")
    if arm.name == "agentchat" and not all(map(find_spec, ["autogen_agentchat", "autogen_ext"])):
        raise TwinrunError(
            "The agentchat arm needs an extra. In twinrun's checkout: pip install '.[agentchat]'"
        )


def _misfit(arm: Arm, scenario: Scenario[Any, Any]) -> str | None:
    options, valid = arm.options, options_of(arm.name)
    if scenario.name not in ONLY_FOR.get(arm.name, SCENARIOS):
        return f"that arm is for {', '.join(ONLY_FOR[arm.name])}"
    for option in (valid[key] for key in arm.given if key in valid):
        if scenario.name not in (fitting := fitting_scenarios(option)):
            return f"{option.name} is for {', '.join(fitting)}"
        if options["tools"] == "on" and TOOLS not in option.shapes:
            return f"{option.name} cannot be combined with tools=on"
    if options["stop"] == "check" and scenario.shape == REVIEW:
        return "its graph ends on the reviewer's approval, as the default conversation does"
    if "window" in arm.given and options["history"] == "full":
        return "window needs history=window or history=summary"
    roles = [*scenario.roles, SELECTOR, COMPACTOR]
    if unknown := arm.per_role("model").keys() - roles:
        return f"it has no role {min(unknown)!r}; choose from {', '.join(roles)}"
    if stray := arm.per_role("price").keys() - arm.per_role("model").keys():
        return f"price.{min(stray)} needs model.{min(stray)}"
    return None


def _shapes(scenario: Scenario[Any, Any]) -> set[str]:
    return {scenario.shape, TOOLS} if "tool_role" in scenario.prompts else {scenario.shape}
