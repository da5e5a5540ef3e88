"""Scores a run's stored answers again with today's scorers. No arm runs and no model is called."""

import asyncio
from datetime import UTC, datetime
from typing import Any

from twinrun.eval.code_runs import CodeRuns
from twinrun.sandbox import Execution, Job
from twinrun.scenarios import find_scenario
from twinrun.scenarios.base import Case
from twinrun.store import Store, TrialId


def rescore(store: Store, sandbox_kind: str) -> list[TrialId]:
    """Changes every score or, if it fails, none. Returns the trials whose success changed."""
    meta, code_runs = store.meta(), CodeRuns(store, None, sandbox_kind)
    cases = {
        (name, case): Case(case, find_scenario(name).input_type(**given), expected)
        for name in meta["settings"]["scenarios"]
        for case, given, expected in store.cases(name)
    }
    scores, changed = {}, []
    for trial, outcome in store.outcomes().items():
        if outcome and outcome.success is not None:
            answers = [answer.text for answer in store.answers(trial)]
            correct = _score(trial, cases[trial.scenario, trial.case], answers, code_runs)
            success = outcome.turns > 0 and correct[-1:] == [True]
            scores[trial] = (success, correct)
            changed += [trial] * (success != outcome.success)
    store.set_scores(scores)
    if changed:
        done = {"date": datetime.now(UTC).date().isoformat(), "changed": len(changed)}
        store.set_meta(rescored=[*meta.get("rescored", []), done])
    return changed


def _score(
    trial: TrialId, case: Case[Any, Any], answers: list[str], code_runs: CodeRuns
) -> list[bool]:
    def run_code(job: Job) -> Execution:
        return asyncio.run(code_runs.run(trial, job, 0, "score")).execution

    scenario = find_scenario(trial.scenario)
    correct = {text: scenario.score(case, text, run_code) for text in dict.fromkeys(answers)}
    return [correct[text] for text in answers]
