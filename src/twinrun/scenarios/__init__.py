"""What is asked, and how it is scored. No scenario imports an agent framework."""

from typing import Any

from twinrun.errors import TwinrunError
from twinrun.scenarios.base import Scenario
from twinrun.scenarios.code_repair import CodeRepair
from twinrun.scenarios.math import Math

SCENARIOS: dict[str, Scenario[Any, Any]] = {s.name: s for s in (Math(), CodeRepair())}


def find_scenario(name: str) -> Scenario[Any, Any]:
    if name not in SCENARIOS:
        raise TwinrunError(f"There is no scenario {name!r}. Choose from: {', '.join(SCENARIOS)}.")
    return SCENARIOS[name]
