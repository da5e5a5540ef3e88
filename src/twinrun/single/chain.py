from typing import Any

from twinrun.clients import ask, opening
from twinrun.scenarios.chain import Chain
from twinrun.trial import StopReason, Trial


def run(scenario: Chain[Any, Any], trial: Trial) -> StopReason:
    role = scenario.roles[-1]
    reply = ask(trial, role, opening(scenario.all_instructions(), scenario.task(trial.input)))
    trial.step(role, {"content": reply})
    scenario.hear(trial, role, reply)
    return "finished"
