"""Stands beside one trial: serves the arm's requests, watches it for a hang, and scores it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from twinrun.arms.apps.app import App
from twinrun.core.chat import Message
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import Json
from twinrun.core.score import Score
from twinrun.core.state import edits_in
from twinrun.core.trial import (
    HUMAN,
    UNANSWERED,
    AnyCase,
    Ending,
    Event,
    Execution,
    Job,
    TrialId,
)
from twinrun.eval.planning.allowance import Allowance
from twinrun.eval.planning.lineup import opening_of, visible_input
from twinrun.eval.planning.plan import Plan
from twinrun.eval.trials.conduct import stored_transcript, user_opening
from twinrun.eval.trials.people import Customer, Human, Terminal
from twinrun.eval.trials.scoring import is_unanswered, score
from twinrun.eval.trials.side_calls import SideCalls, Unjudged, ask_judge
from twinrun.eval.trials.watching import Floor, ProgramWatcher
from twinrun.eval.workers.machines import Machines, NoMachines, Seat
from twinrun.eval.workers.protocol import Assignment, Declined
from twinrun.gateway.meter import Limits, Meter
from twinrun.gateway.replay import closest_first
from twinrun.gateway.source import Source
from twinrun.scenarios.loading import function_keys
from twinrun.scenarios.scorers.judge import Work
from twinrun.scenarios.workflows.workflow import Workflow
from twinrun.store import Answer, CodeRun, Outcome, Recording, Store
from twinrun.store.records import Purpose

GRACE_SECONDS = 10
"""Time beyond the timeout for an arm's own work, so that a slow machine changes no result."""


class CodeRuns:
    """Where the results of code come from: the run's own store, a recording, or a sandbox."""

    def __init__(self, store: Store, recording: Recording | None, machines: Machines) -> None:
        self._store, self._recording, self._machines = store, recording, machines

    async def run(self, trial: TrialId, job: Job, occurrence: int, purpose: Purpose) -> CodeRun:
        if known := self.known(trial, job, occurrence, purpose):
            return known
        run = CodeRun(job.key, occurrence, purpose, *await self._machines.execute(job))
        self._store.add_code_run(trial, job, run)
        return run

    def known(self, trial: TrialId, job: Job, occurrence: int, purpose: Purpose) -> CodeRun | None:
        key = job.key
        if earlier := self._store.code_runs(trial, key, occurrence).get(trial.arm):
            return earlier
        if not (self._recording and (by_arm := self._recording.code_runs(trial, key, occurrence))):
            return None
        run = replace(by_arm[closest_first(trial.arm, list(by_arm))[0]], purpose=purpose)
        self._store.add_code_run(trial, job, run)
        return run


@dataclass(frozen=True)
class Services:
    """What the referees of a run share."""

    source: Source
    code_runs: CodeRuns
    side_calls: SideCalls
    terminal: Terminal
    hide: Callable[[Any], Any]
    """Takes secrets out of what an arm says."""


class Referee:
    def __init__(self, plan: Plan, trial: TrialId, services: Services, *, is_new: bool) -> None:
        """`is_new` says that the store has nothing from an earlier attempt at this trial."""
        self._plan, self._trial, self._services = plan, trial, services
        self._scenario, arm = plan.scenarios[trial.scenario], plan.arm_of(trial)
        self._case: AnyCase = plan.cases[trial.scenario][trial.case]
        self._store, recording = services.source.store, services.source.recording
        self._can_recall = bool(recording) or not (is_new and plan.base_url)
        self._allowance = Allowance(plan, trial)
        self.meter = meter = _new_meter(plan, trial, services.source, self._allowance)
        self.events: list[Event] = []
        self.answers: list[Answer] = []
        self._has_firm_answer = False
        self._jobs, self._tool_calls = Counter[str](), Counter[str]()
        self._unnamed_calls_before: dict[str, int] = {}
        terminal = services.terminal if arm.asks_at_terminal else None
        self._human = Human(trial, self._case.input.human, terminal, recording)
        workflow = arm.workflow or self._scenario
        self._workflow = workflow if isinstance(workflow, Workflow) else None
        self._watcher: ProgramWatcher | None = None
        if arm.program:
            self._watcher = meter.watcher = ProgramWatcher(
                self._workflow if isinstance(arm.program, App) else None,
                self.events,
                turns=lambda: meter.turns,
                offer=self._hand_in,
                stops_loops=arm.stops_loops,
            )
        self._record = self._watcher.record if self._watcher else self.events.append
        self._customer: Customer | None = None
        if self._workflow and (user := self._workflow.user):
            calls = services.side_calls
            self._customer = Customer(self._workflow, user, plan, meter, calls, self._record)

    async def watch(self, seat: Seat, base_url: str, token: str) -> Ending:
        """Runs the arm in a new process, whose calls the gateway at `base_url` admits."""
        meter, self._floor = self.meter, Floor()
        meter.role_of = self._floor.role_of
        assignment = assignment_of(self._plan, self._trial, self.events)
        changes: Json = {"base_url": base_url, "token": token, "can_recall": self._can_recall}
        if assignment.opening and self._customer and self._customer.speaks_first:
            try:
                changes["opening"] = (Message("user", await self._customer.opening()),)
            except Declined as failure:  # of which the meter knows
                return Ending("provider_error", str(failure))
        running = asyncio.create_task(seat.run(assignment.model_copy(update=changes), self.serve))
        refused_for = 0
        try:
            while not (await asyncio.wait([running], timeout=1))[0]:
                # An arm that swallows the gateway's refusal and goes on is not waited for.
                if meter.is_refusing:
                    refused_for += 1
                if refused_for > GRACE_SECONDS and meter.own_seconds > GRACE_SECONDS:
                    break
                if meter.seconds_overdue > GRACE_SECONDS:
                    meter.use_up_time()
                    break
            else:
                return running.result()
            await seat.require_no_stall()
            if self._watcher and (tool := self._watcher.running_tool):
                return Ending("timeout", f"The tool {tool} was called, and did not return.")
            return Ending("timeout", "The arm neither finished nor called the model.")
        finally:
            if running.cancel():
                await asyncio.wait([running])

    def serve(self, kind: str, fields: Json) -> object:
        """Takes a request of the arm's. Returns its answer, or the work that will give one."""
        # A tool's result may quote a key, and goes on to a judge, a simulated user and the store.
        if kind not in ("run_code", "step"):  # code must run, and a state be scored, as it is
            fields = self._services.hide(fields)
        handlers: dict[str, Callable[..., object]] = {
            "step": self._step,
            "hand_in": self._hand_in,
            "run_code": self._run_code,
            "ask_human": self._ask_human,
            "ask_user": self._ask_user,
            "recall": self._recall,
            "remember": self._remember,
            "take_floor": self._floor.take,
            "leave_floor": self._floor.leave,
        }
        return handlers[kind](**fields)

    def note(self, name: str, **data: str) -> None:
        self.events.append(Event("note", name, self.meter.turns, data))

    async def outcome(self, ending: Ending, for_scorer: list[Event]) -> Outcome:
        """Scores the answers. `for_scorer` is what the scorer is told beside the trial's events."""
        self._withdraw_unheard_answers(ending)
        if self._scenario.scores_events and not self.answers:  # its tools may have done the work
            self.answers.append(Answer(self.meter.turns, "", None))
        if self.meter.is_scorable and self.answers:
            try:
                scores = await self._scores(for_scorer)
            except Unjudged as unjudged:
                self.meter.leave_unscored(unjudged.ending)
            except Declined:
                pass  # _run_job has recorded why
            else:
                self.answers = [answer.scored(scores.get(answer.text)) for answer in self.answers]
        return self.meter.outcome(ending, is_right=bool(self.answers and self.answers[-1].correct))

    def _withdraw_unheard_answers(self, ending: Ending) -> None:
        """A trial that is stopped while its user waits has no answer, whatever its roles wrote."""
        since = self._customer.waiting_since if self._customer else None
        if since is None or self.meter.outcome(ending, is_right=False).stop_reason == "finished":
            return
        heard = [answer for answer in self.answers if answer.turn <= since]
        self.answers = [*heard, Answer(self.meter.turns, "", None)]
        self.note(UNANSWERED)

    async def _scores(self, for_scorer: list[Event]) -> dict[str, Score]:
        scenario, case, trial, events = self._scenario, self._case, self._trial, self.events
        texts, verdict = [answer.text for answer in self.answers], None
        transcript = stored_transcript(scenario, case, self._store, trial, events, texts[-1])
        # Events are known only as they stood at the end, and a judge costs money.
        if scenario.scores_events or scenario.judge:
            texts = texts[-1:]
        if scenario.judge and is_unanswered(events):
            verdict = Score.of(0, "the judge was not asked")
        elif scenario.judge:
            work = Work(texts[-1], transcript, user_opening(events))
            verdict = await ask_judge(self._services.side_calls, scenario.judge, trial, case, work)
        run_job = partial(self._run_job, purpose="score")
        patience, events = self.meter.limits.seconds + GRACE_SECONDS, [*for_scorer, *events]
        return await score(scenario, case, texts, run_job, patience, verdict, events, transcript)

    def _step(self, name: object, data: Json) -> None:
        self._record(Event.named(str(name), self.meter.turns, data))

    def _hand_in(self, text: object, *, tentative: bool = False) -> None:
        is_new = not (self._watcher and self.answers and self.answers[-1].text == text)
        if is_new and not (tentative and self._has_firm_answer):
            self._has_firm_answer = not tentative
            self.answers.append(Answer(self.meter.turns, str(text), None))

    async def _run_code(self, **job: Any) -> Execution:
        return (await self.meter.time_code(self._run_job(Job(**job), "arm"))).execution

    async def _ask_human(self, shown: object) -> str:
        with self.meter.waiting():
            said = await self._human.answer(str(shown))
        self.note(HUMAN, said=said)
        if said:
            self._heard_from_person()
        return said

    async def _ask_user(self, said: object) -> str | None:
        message = await self._customer.reply_to(str(said)) if self._customer else None
        if message:
            self._heard_from_person()
        return message

    def _heard_from_person(self) -> None:
        self._allowance.note_message(self.meter.turns)
        self.meter.note_progress()

    def _recall(self, call: str, *, is_required: bool = True) -> Execution | None:
        """A tool's recorded result. A strict replay does not run one that `is_required`."""
        if not self._workflow:
            return None
        self._tool_calls[call] += 1
        if not is_required:
            self._unnamed_calls_before[call] = self.meter.unnamed_calls
        if not self._can_recall or (self._plan.settings.rerun_tools and not is_required):
            return None
        job, occurrence = Job(code=call), self._tool_calls[call] - 1
        known = self._services.code_runs.known(self._trial, job, occurrence, "tool")
        if is_required and not (known or self._plan.base_url):
            raise self._missed(f"The recording has no result for {call}.")
        return known.execution if known else None

    def _remember(self, call: str, **result: Any) -> None:
        """Keeps a tool's result, unless the tool called a model, which a replay must meter."""
        unnamed = self.meter.unnamed_calls
        if self._workflow and self._unnamed_calls_before.get(call, unnamed) == unnamed:
            job = Job(code=call)
            run = CodeRun(job.key, self._tool_calls[call] - 1, "tool", Execution(**result), 0)
            self._store.add_code_run(self._trial, job, run)

    async def _run_job(self, job: Job, purpose: Purpose) -> CodeRun:
        occurrence = self._jobs[job.key]
        self._jobs[job.key] += 1
        try:
            return await self._services.code_runs.run(self._trial, job, occurrence, purpose)
        except NoMachines:
            raise
        except TwinrunError as no_sandbox:
            raise self._missed(f"The recording has no result for this code. {no_sandbox}") from None

    def _missed(self, detail: str) -> Declined:
        self.meter.leave_unscored(Ending("replay_miss", detail))
        return Declined(detail)


def assignment_of(plan: Plan, trial: TrialId, events: Sequence[Event] = ()) -> Assignment:
    """`events` are those of a process that was killed, whose changes to the state stand."""
    arm, scenario = plan.arm_of(trial), plan.scenarios[trial.scenario]
    given, workflow = plan.cases[trial.scenario][trial.case].input, arm.workflow or scenario
    edits = [edit for event in events for edit in edits_in(event)]
    return Assignment(
        scenario=plan.sources[trial.scenario],
        module=arm.module,
        program=arm.program,
        arm=arm.label.name,
        options=arm.options,
        options_as_text=dict(arm.label.options),
        input=visible_input(scenario, given),
        model=plan.model_of(trial.arm),
        max_turns=Allowance(plan, trial).told_to_the_arm,
        opening=opening_of(scenario, given) if arm.takes_the_task else (),
        state=workflow.state_source(given, edits) if isinstance(workflow, Workflow) else "",
        function_keys=function_keys(plan.sources[trial.scenario], workflow),
    )


def _new_meter(plan: Plan, trial: TrialId, source: Source, allowance: Allowance) -> Meter:
    settings = plan.settings_of(trial.arm)
    limits = Limits(
        turns=allowance.turns,
        tokens=settings.max_tokens,
        cost=settings.max_cost,
        seconds=settings.patience,
        times_stalls=settings.timeout is None,
    )
    recorded = source.recording.calls(trial) if source.recording else []
    precedent = (recorded if plan.has_recorded_limits else []) + source.store.calls(trial)
    sampling, roles = plan.sampling(trial), plan.role_pricing[trial.arm]
    meter = Meter(trial, sampling, limits, source, roles, precedent, recorded)
    meter.allowance = allowance
    meter.is_held_to_the_runs_model = plan.arm_of(trial).is_held_to_the_runs_model
    return meter
