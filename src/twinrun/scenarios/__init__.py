"""What is asked, and how it is scored. No scenario imports an agent framework."""

from typing import Any

from twinrun.scenarios.base import Scenario
from twinrun.scenarios.code_repair import CodeRepair
from twinrun.scenarios.code_review import CodeReview
from twinrun.scenarios.contract_review import ContractReview
from twinrun.scenarios.math import Math
from twinrun.scenarios.sales_analysis import SalesAnalysis
from twinrun.scenarios.spend_report import SpendReport
from twinrun.scenarios.test_design import TestDesign
from twinrun.scenarios.tutoring import Tutoring

_ALL: list[Scenario[Any, Any]] = [
    *(Math(), CodeRepair(), CodeReview(), SpendReport()),
    *(ContractReview(), SalesAnalysis(), TestDesign(), Tutoring()),
]
SCENARIOS = {scenario.name: scenario for scenario in _ALL}
