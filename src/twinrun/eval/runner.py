"""The coordinator: it owns the store, the gateway and the budget, and feeds trials to workers."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from decimal import Decimal

import aiohttp

from twinrun.eval.code_runs import CodeRuns
from twinrun.eval.commands import Command
from twinrun.eval.human import AskPerson, Human, Terminal
from twinrun.eval.judging import Judging
from twinrun.eval.plan import Plan
from twinrun.eval.pool import Pool, Worker, WorkerDied
from twinrun.eval.referee import Referee
from twinrun.eval.scoring import ScorerFailed
from twinrun.gateway.meter import Limits, Meter
from twinrun.gateway.provider import Provider
from twinrun.gateway.server import Gateway
from twinrun.gateway.source import Halted, Source
from twinrun.store import Recording, Store, TrialId
from twinrun.trial import UNSCORED, StopReason

OnProgress = Callable[[int, int, Decimal], None]
"""Takes the trials done, the trials planned, and the dollars spent."""


@asynccontextmanager
async def workers_for(*plans: Plan) -> AsyncIterator[Pool]:
    modules = {
        arm.module(scenario)
        for plan in plans
        for arm in plan.arms.values()
        for scenario in plan.scenarios.values()
        if not arm.command
    }
    pool = Pool(sorted(modules))
    try:
        yield pool
    finally:
        await pool.close()


async def run_plan(
    plan: Plan,
    pool: Pool,
    store: Store,
    recording: Recording | None,
    on_progress: OnProgress,
    ask_person: AskPerson,
) -> None:
    settings = plan.settings
    done = {t for t, end in store.outcomes().items() if end and end.stop_reason not in UNSCORED}
    async with AsyncExitStack() as stack:
        provider = None
        if plan.base_url:
            http = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(sock_connect=15),
            )
            key = os.environ.get("OPENAI_API_KEY", "").strip()
            provider = Provider(await stack.enter_async_context(http), plan.base_url, key)
            provider.refused.update(store.meta()["refused_parameters"])
            stack.callback(lambda: store.set_meta(refused_parameters=sorted(provider.refused)))
        source = Source(
            store=store,
            recording=recording,
            provider=provider,
            pricing=plan.pricing,
            reprice=plan.reprice,
            budget=plan.budget,
            retries=settings.retries,
            ignore=settings.ignore,
            spent=store.spent() + plan.spent_elsewhere,
            prices_used=set(store.meta()["prices_used"]),
        )
        gateway = await stack.enter_async_context(Gateway().serving())
        scoring = ThreadPoolExecutor(settings.concurrency)
        stack.callback(scoring.shutdown, wait=False, cancel_futures=True)
        code_runs = CodeRuns(store, recording, settings.sandbox)
        coordinator = _Coordinator(
            plan,
            store,
            source,
            gateway,
            pool,
            code_runs,
            scoring,
            Judging(plan, source),
            Terminal(ask_person),
        )

        async def take_trials(waiting: Iterator[TrialId]) -> None:
            for trial in waiting:
                if not source.halted and await coordinator.run(trial):
                    done.add(trial)
                on_progress(len(done), len(plan.trials), source.spent)

        on_progress(len(done), len(plan.trials), source.spent)
        waiting = iter([trial for trial in plan.trials if trial not in done])
        lanes = [asyncio.create_task(take_trials(waiting)) for _ in range(settings.concurrency)]
        try:
            await asyncio.gather(*lanes)
        finally:
            for lane in lanes:
                lane.cancel()
            await asyncio.gather(*lanes, return_exceptions=True)
        store.set_meta(halted=source.halted)


@dataclass
class _Coordinator:
    plan: Plan
    store: Store
    source: Source
    gateway: Gateway
    pool: Pool
    code_runs: CodeRuns
    scoring: ThreadPoolExecutor
    judging: Judging
    terminal: Terminal

    async def run(self, trial: TrialId, *, alone: bool = False) -> bool:
        """Whether the trial finished. One that the run cut short keeps its calls for a resume."""
        plan, settings = self.plan, self.plan.settings
        case, arm = plan.cases[trial.scenario][trial.case], plan.arms[trial.arm]
        limits = Limits(
            settings.max_turns, settings.max_tokens, settings.max_cost, settings.timeout
        )
        self.store.begin(trial)
        ending: tuple[StopReason, str] | None
        scenario, ref = plan.scenarios[trial.scenario], plan.sources[trial.scenario]
        place: AbstractAsyncContextManager[Worker | Command] = (
            nullcontext(Command(arm.command))
            if arm.command
            else self.pool.worker(ref if scenario.file else "", alone=alone)
        )
        async with place as worker:
            recorded = self.source.recording.calls(trial) if self.source.recording else []
            precedent = recorded * plan.has_recorded_limits + self.store.calls(trial)
            sampling, roles = plan.sampling(trial), plan.role_pricing[trial.arm]
            meter = Meter(trial, sampling, limits, self.source, roles, precedent, recorded)
            terminal = self.terminal if arm.options["person"] == "terminal" else None
            human = Human(trial, case.input.human, terminal, self.source.recording)
            referee = Referee(scenario, case, meter, self.code_runs, human)
            with self.gateway.admit(meter) as token:
                spec = {
                    "scenario": ref,
                    "arm": arm.name,
                    "module": arm.command or arm.module(scenario),
                    "input": case.input.model_dump(mode="json"),
                    "options": arm.given if arm.name in scenario.arms else arm.options,
                    "model": plan.model,
                    "base_url": self.gateway.base_url,
                    "api_key": token,
                    "max_turns": settings.max_turns,
                }
                try:
                    ending = await referee.watch(worker, spec)
                except WorkerDied as death:
                    ending = ("crash", str(death)) if alone else None
        await meter.settled()
        if meter.fault:
            raise meter.fault
        if ending is None:
            # Another trial may have killed the worker. Stored replies make the second try free.
            return await self.run(trial, alone=True)
        if meter.halted:
            return False
        try:
            outcome = await referee.judge(ending, self.scoring, self.judging)
        except ScorerFailed as failure:
            # Halting lets the calls in flight end, so that no paid reply is lost.
            self.source.halted = self.source.halted or f"{failure} Mend it; its replies are kept."
            return False
        except Halted:
            return False
        self.store.finish(trial, outcome, referee.steps, referee.answers)
        return True
