"""Where code results come from: the run's own store, a recording, or a live sandbox."""

import asyncio
import os
import time
from dataclasses import replace
from functools import cached_property
from typing import Literal

from twinrun.gateway.replay import closest_first
from twinrun.sandbox import Job, Sandbox, choose_sandbox
from twinrun.store import CodeRun, Recording, Store, TrialId


class CodeRuns:
    def __init__(self, store: Store, recording: Recording | None, sandbox_kind: str) -> None:
        self._store, self._recording, self._kind = store, recording, sandbox_kind
        # More jobs than cores would make the time limit depend on the concurrency.
        self._cores = asyncio.Semaphore(os.cpu_count() or 1)

    @cached_property
    def sandbox(self) -> Sandbox:
        """Chosen at first use, so that a replay that misses nothing needs none."""
        return choose_sandbox(self._kind)

    async def run(
        self, trial: TrialId, job: Job, occurrence: int, purpose: Literal["arm", "score"]
    ) -> CodeRun:
        key = job.key
        if earlier := self._store.code_runs(trial, key, occurrence).get(trial.arm):
            return earlier
        if self._recording and (by_arm := self._recording.code_runs(trial, key, occurrence)):
            run = replace(by_arm[closest_first(trial.arm, list(by_arm))[0]], purpose=purpose)
        else:
            async with self._cores:
                sandbox, start = self.sandbox, time.monotonic()
                execution = await asyncio.to_thread(sandbox.run, job)
                run = CodeRun(key, occurrence, purpose, execution, time.monotonic() - start)
        self._store.add_code_run(trial, job, run)
        return run
