"""Adds logs to a run: all of their trials or, if anything is wrong, none."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from importlib.metadata import version
from pathlib import Path

from twinrun.core.chat import (
    ChatMessage,
    ChatRequest,
    Choice,
    Completion,
    Message,
    ReplyMessage,
    Usage,
)
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import Json, digest
from twinrun.core.score import Score
from twinrun.core.trial import MOST_ARMS, UNSCORED, UNSTATED, AnyCase, Job, Label, TrialId
from twinrun.eval.event_loop import run_to_end
from twinrun.eval.folders import require_no_foreign_results, store_errors
from twinrun.eval.trials.conduct import ModelTurn, logged_transcript
from twinrun.eval.trials.scoring import score
from twinrun.importing.fields import check_columns, labelled
from twinrun.importing.formats import read_logs
from twinrun.importing.logged import LoggedCall, LoggedTrial, Tokens
from twinrun.importing.placing import Repeats, StoredTrials, of_arm, scenario_names
from twinrun.sandbox import choose_sandbox
from twinrun.scenarios.base import AnyScenario
from twinrun.scenarios.loading import load_scenario
from twinrun.scenarios.readers.cases import read_cases
from twinrun.scenarios.workflows.workflow import Workflow
from twinrun.store import STORE_NAME, Answer, Call, CodeRun, Manifest, Outcome, Store
from twinrun.store.manifest import Import, LogFile, Made
from twinrun.store.records import CallResult, LoggedFigures

SECONDS_FOR_A_SCORE = 300


@dataclass(frozen=True, kw_only=True)
class ImportRequest:
    files: Sequence[Path]
    out: Path
    arm: str | None
    columns: Mapping[str, str] = field(default_factory=dict)
    scenario: str | None = None
    """The one whose scorer gives each trial's success."""
    cases: Path | None = None
    sandbox: str = "auto"


@dataclass(frozen=True)
class Imported:
    added: int
    replaced: int
    arms: list[str]
    formats: list[str]
    disagreements: list[str]
    """Where a log contradicts its own totals."""


def import_logs(request: ImportRequest) -> Imported:
    _check(request)
    files = list({file.resolve(): file for file in request.files}.values())
    by_format = read_logs(files, request.columns.get("messages"))
    if not (logged := [trial for own in by_format.values() for trial in own]):
        raise TwinrunError(
            f"{files[0]} holds no trace of a model or an agent. Check that the program writes "
            "spans in the GenAI or OpenInference conventions, and that they were exported."
        )
    trials = labelled(of_arm(logged, request.arm), request.columns)
    if request.scenario:
        trials = scored(trials, request.scenario, request.cases, request.sandbox)
    _require_no_metered_run(request.out)
    with store_errors(request.out), Store.writing(request.out) as run, run.drafting() as store:
        earlier = store.manifest() if store.has_manifest() else _first_manifest()
        logs = _logs(files, trials)
        done = Import(
            files=list(logs),
            formats=list(by_format),
            arm=request.arm,
            columns=dict(request.columns),
            scenario=request.scenario,
            cases=request.cases and _relative(request.cases),
            has_named_cases=all(own.has_named_case for own in trials),
            is_scripted=any(own.is_scripted for own in trials),
        )
        new, replaced = StoredTrials(store, earlier.imports, done).merge(logs)
        _add(store, earlier, new, replaced)
        store.set_manifest(_with_import(earlier, done, store))
    added = max(len(new) - len(replaced), 0)
    return Imported(
        added=added,
        replaced=len(new) - added,
        arms=list(dict.fromkeys(request.arm or str(own.arm) for own in trials)),
        formats=list(by_format),
        disagreements=[f"{own}: {said}" for own in new.values() for said in own.disagreements],
    )


def _check(request: ImportRequest) -> None:
    check_columns(request.columns)
    require_no_foreign_results(request.out)
    if request.arm is not None and not Label.parse(request.arm).name:
        raise TwinrunError("--arm has no name. Give one, such as --arm production.")
    if request.scenario and "success" in request.columns:
        raise TwinrunError("--scenario and --column success= both give the success. Keep one.")
    if request.cases and not request.scenario:
        raise TwinrunError("--cases gives the expected answers for a scorer. Add --scenario.")


def _require_no_metered_run(out: Path) -> None:
    if not (out / STORE_NAME).exists():
        return
    with Store.reading(out) as store:
        if store.has_manifest() and not store.manifest().imports:
            raise TwinrunError(
                f"{out} holds a run that twinrun metered, and imported figures stay apart from "
                "those. Choose another --out."
            )


def _logs(files: Sequence[Path], trials: Sequence[LoggedTrial]) -> dict[LogFile, list[LoggedTrial]]:
    """Each file, with its trials."""
    by_file: dict[Path, list[LoggedTrial]] = {file: [] for file in files}
    for trial in trials:
        by_file[trial.file].append(trial)
    logs = {}
    for file, held in by_file.items():
        names, source = (
            digest(sorted(own.identity for own in held)),
            held[-1].source if held else "",
        )
        logs[LogFile(path=_relative(file), digest=names, id=source)] = held
    return logs


def _add(
    store: Store,
    earlier: Manifest,
    new: Mapping[tuple[str, str], LoggedTrial],
    replaced: list[TrialId],
) -> None:
    present = earlier.settings.scenarios if earlier.imports else ()
    names = scenario_names(store, present, list(new.values()))
    store.forget_trials(replaced)
    repeats = Repeats(store)
    for (own_arm, identity), own in new.items():
        scenario = names[own.scenario]
        store.add_cases(scenario, [(own.case, {"task": own.task}, own.expected)])
        if own.expected is not None:
            store.set_scores({}, {(scenario, own.case): own.expected})
        if own.tags:
            store.set_tags(scenario, {own.case: own.tags})
        write_trial(store, repeats.next_free(scenario, own.case, own_arm), identity, own)


def _first_manifest() -> Manifest:
    return Manifest(
        stored_settings={},
        digests={},
        case_file=None,
        price=None,
        made=Made(
            date=datetime.now(UTC).date().isoformat(), versions={"twinrun": version("twinrun")}
        ),
        recorded=None,
        refused_parameters=[],
        halted=None,
    )


def _with_import(earlier: Manifest, done: Import, store: Store) -> Manifest:
    trials = store.outcomes()
    scenarios = list(dict.fromkeys(trial.scenario for trial in trials))
    arms_before = earlier.settings.arms if earlier.imports else ()
    arms = list(dict.fromkeys([*arms_before, *(trial.arm for trial in trials)]))
    if len(arms) > MOST_ARMS:
        raise TwinrunError(f"A report holds {MOST_ARMS} arms. Choose another --out.")
    paths = {log.path for log in done.files}
    kept = [
        own
        for own in earlier.imports
        if own.arm != done.arm or not {log.path for log in own.files} <= paths
    ]
    changes = {
        "stored_settings": {"scenarios": scenarios, "arms": arms},
        "shapes": dict.fromkeys(scenarios, ""),
        "functions": [Label.parse(arm).name for arm in arms],
        "imports": [*kept, done],
    }
    return earlier.model_copy(update=changes)


def _relative(file: Path) -> str:
    return Path(os.path.relpath(file)).as_posix()


def scored(
    trials: Sequence[LoggedTrial], ref: str, file: Path | None, sandbox: str
) -> list[LoggedTrial]:
    """Scores the answers with a scenario's scorer, against its cases of the same ids."""
    scenario = load_scenario(ref)
    if scenario.judge or (isinstance(scenario, Workflow) and scenario.scores_state):
        needs = "a model" if scenario.judge else "the state that its tools left"
        raise TwinrunError(
            f"The scorer of {scenario.name} needs {needs}, which an import does not have. "
            "Give the log's own verdict with --column success=KEY."
        )
    cases = _cases(scenario, file)
    if stray := next((own for own in trials if own.case not in cases), None):
        raise TwinrunError(
            f"{stray}: {scenario.name} has no case {stray.case!r}. Its ids are like "
            f"{next(iter(cases))!r}. Say where the log has them with --column case=KEY."
        )
    return run_to_end(_scored(trials, scenario, cases, sandbox))


def _cases(scenario: AnyScenario, file: Path | None) -> dict[str, AnyCase]:
    if file:
        return {case.id: case for case in read_cases(scenario, file)}
    if not scenario.case_file:
        raise TwinrunError(f"{scenario.name} has no file of cases. Add --cases FILE.")
    own = read_cases(scenario, scenario.folder / scenario.case_file, scenario.headers)
    return {case.id: case for case in own}


async def _scored(
    trials: Sequence[LoggedTrial], scenario: AnyScenario, cases: dict[str, AnyCase], kind: str
) -> list[LoggedTrial]:
    sandbox = cache(lambda: choose_sandbox(kind))  # most scorers run no code

    async def run_job(job: Job) -> CodeRun:
        return CodeRun(job.key, 0, "score", await asyncio.to_thread(sandbox().run, job), 0)

    done = []
    for trial in trials:
        case, found = cases[trial.case], None
        if scenario.reads_transcript:
            if transcript := _transcript(trial):
                answer, patience = trial.answer or "", SECONDS_FOR_A_SCORE
                scores = await score(
                    scenario, case, [answer], run_job, patience, None, (), transcript
                )
                found = scores[answer]
        elif trial.answer is not None:
            scores = await score(scenario, case, [trial.answer], run_job, SECONDS_FOR_A_SCORE)
            found = scores[trial.answer]
        elif trial.stop_reason == "crash" or any(call.reply for call in trial.calls):
            found = Score.not_read("it gave no answer")  # else the log only lacks the texts
        found = None if trial.stop_reason in UNSCORED else found
        trial = replace(trial, expected=case.expected, scenario=scenario.name)
        done.append(replace(trial, score=found, tags=case.tags))
    return done


def _transcript(trial: LoggedTrial) -> list[Json]:
    """What a scorer reads. It is empty if the log lacks a part, which might hold a tool call."""
    calls = [call for call in trial.calls if call.is_turn]
    turns = [ModelTurn(call.sent, call.reply) for call in calls if call.reply]
    asked = sum(len(turn.reply.tool_calls) for turn in turns)
    if not turns or len(turns) < len(calls) or asked < (trial.tool_calls or 0):
        return []
    return logged_transcript(trial.task, turns, trial.answer or "")


def write_trial(store: Store, place: TrialId, identity: str, trial: LoggedTrial) -> None:
    """Stores a trial as calls, an answer and the figures that its log gives."""
    score = trial.score
    turns = [call for call in trial.calls if call.is_turn]
    store.begin(place)
    for call, (started, seconds) in zip(trial.calls, trial.times, strict=True):
        store.add_calls(place, _request(call), [_call(call, started, seconds)])
    success = score.passed if score else None
    detail = "\n".join(filter(None, [trial.detail, *trial.disagreements]))
    outcome = Outcome(
        trial.stop_reason or UNSTATED, success, len(turns), trial.seconds or 0, detail
    )
    is_worth_keeping = trial.answer or (score and score.harmful is not None)
    answers = [Answer(len(turns), trial.answer or "", success, score)] if is_worth_keeping else []
    store.finish(place, outcome, [], answers)
    figures = LoggedFigures(
        turns=len(turns) if trial.calls else None,
        input_tokens=trial.tokens.input,
        cached_tokens=trial.tokens.cached,
        output_tokens=trial.tokens.output,
        reasoning_tokens=trial.tokens.reasoning,
        cost_usd=trial.cost,
        seconds=trial.seconds,
        tool_calls=trial.tool_calls,
        tool_errors=trial.tool_errors,
        score=score.value if score else None,
        has_texts=any(turn.reply for turn in turns) and all(turn.sent for turn in turns),
        has_times=trial.has_times,
        task=trial.task,
    )
    store.set_logged(place, identity, figures)


def _request(call: LoggedCall) -> ChatRequest:
    return {"model": call.model, "messages": list(map(_as_sent, call.sent))}


def _as_sent(message: Message) -> ChatMessage:
    sent = message.as_sent()
    if message.name:
        sent["name"] = message.name
    return sent


def _call(call: LoggedCall, started: float, seconds: float) -> Call:
    result: CallResult = (
        "reply" if call.is_turn else "provider_error" if call.error else "embedding"
    )
    return Call(
        key="",
        occurrence=0,
        role=call.role,
        result=result,
        reply=_completion(call) if call.is_turn else None,
        error=call.error,
        usage=_usage(call.tokens),
        cost=call.cost,
        spent=Decimal(0),
        started=started,
        seconds=seconds,
        request_characters=sum(len(message.content) for message in call.sent),
    )


def _completion(call: LoggedCall) -> Completion:
    reply = call.reply or Message("assistant")
    message: ReplyMessage = {"role": "assistant", "content": reply.content}
    if reply.tool_calls:
        message["tool_calls"] = [own.as_sent() for own in reply.tool_calls]
    choice: Choice = {"message": message}
    if call.truncated:
        choice["finish_reason"] = "length"
    return {"model": call.model, "choices": [choice]}


def _usage(tokens: Tokens) -> Usage:
    if not tokens or tokens.input is None or tokens.output is None:
        return Usage(basis="unknown")
    return Usage(tokens.input, tokens.cached or 0, tokens.output, tokens.reasoning or 0)
