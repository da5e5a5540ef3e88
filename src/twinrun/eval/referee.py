"""Stands beside one trial: serves the arm's requests, watches its time, and scores its answers."""

import asyncio
from collections import Counter
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, Literal

from twinrun.errors import TwinrunError
from twinrun.eval.code_runs import CodeRuns
from twinrun.eval.human import HUMAN_STEP, Human
from twinrun.eval.pool import Declined, Worker
from twinrun.gateway.meter import Meter
from twinrun.sandbox import Execution, Job
from twinrun.scenarios import find_scenario
from twinrun.scenarios.base import Case
from twinrun.store import Answer, CodeRun, Outcome, Step
from twinrun.trial import UNSCORED, StopReason

GRACE_SECONDS = 10
"""Time beyond the timeout for an arm's own work, so that a slow machine changes no result."""


class Referee:
    def __init__(
        self, case: Case[Any, Any], meter: Meter, code_runs: CodeRuns, human: Human
    ) -> None:
        self.steps: list[Step] = []
        self.answers: list[Answer] = []
        self._case, self._meter, self._code_runs = case, meter, code_runs
        self._human = human
        self._jobs: Counter[str] = Counter()
        self._has_firm_answer = False

    async def watch(self, worker: Worker, spec: dict[str, Any]) -> tuple[StopReason, str]:
        meter = self._meter
        running = asyncio.create_task(worker.run(spec, self._serve))
        try:
            while not (await asyncio.wait([running], timeout=1))[0]:
                if meter.own_seconds > max(meter.limits.seconds - meter.clock, 0) + GRACE_SECONDS:
                    worker.retired = True
                    meter.clock = max(meter.clock, meter.limits.seconds)
                    return "timeout", "The arm neither finished nor called the model."
        finally:
            running.cancel()
        return running.result()["stop_reason"], running.result()["detail"]

    async def judge(self, ending: tuple[StopReason, str], scoring: Executor) -> Outcome:
        meter = self._meter
        if not (meter.stop and meter.stop[0] in UNSCORED):
            with suppress(Declined):  # _run has recorded why
                await self._score(scoring)
        reason, detail = meter.stop or ending
        solved = meter.turns > 0 and bool(self.answers and self.answers[-1].correct)
        return Outcome(
            reason, None if reason in UNSCORED else solved, meter.turns, meter.clock, detail
        )

    async def _score(self, scoring: Executor) -> None:
        loop, scenario = asyncio.get_running_loop(), find_scenario(self._meter.trial.scenario)

        def run_code(job: Job) -> Execution:
            return (
                asyncio.run_coroutine_threadsafe(self._run(job, "score"), loop).result().execution
            )

        correct = {
            text: await loop.run_in_executor(scoring, scenario.score, self._case, text, run_code)
            for text in dict.fromkeys(answer.text for answer in self.answers)
        }
        self.answers = [Answer(a.turn, a.text, correct[a.text]) for a in self.answers]

    async def _serve(self, method: str, arguments: dict[str, Any]) -> object:
        meter = self._meter
        if method == "run_code":
            started = meter.clock
            with meter.waiting():
                run = await self._run(Job(**arguments), "arm")
            meter.clock = max(meter.clock, started + run.seconds)
            return run.execution.model_dump()
        if method == "ask_human":
            with meter.waiting():
                said = await self._human.answer(arguments["shown"])
            self.steps.append(Step(meter.turns, HUMAN_STEP, {"said": said}))
            return said
        if method == "step":
            self.steps.append(Step(meter.turns, **arguments))
        elif not (arguments["tentative"] and self._has_firm_answer):
            self._has_firm_answer = not arguments["tentative"]
            self.answers.append(Answer(meter.turns, arguments["text"], None))
        return None

    async def _run(self, job: Job, purpose: Literal["arm", "score"]) -> CodeRun:
        occurrence = self._jobs[job.key]
        self._jobs[job.key] += 1
        try:
            return await self._code_runs.run(self._meter.trial, job, occurrence, purpose)
        except TwinrunError as no_sandbox:
            detail = f"The recording has no result for this code. {no_sandbox}"
            self._meter.stop = ("replay_miss", detail)
            raise Declined(detail) from None
