"""Langfuse's traces, observations and scores, from its API, its pages or its blob storage."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Annotated

from pydantic import BaseModel

from twinrun.core.json_values import as_text
from twinrun.importing.logged import (
    OR_EMPTY,
    OR_NO_ITEMS,
    Count,
    Dollars,
    Entry,
    Keyword,
    LoggedCall,
    LoggedTrial,
    Moment,
    Parsed,
    Seconds,
    Text,
    Tokens,
    errors_at,
    lookup,
    nanoseconds,
    total,
    under,
)
from twinrun.importing.messages import read_reply, read_request
from twinrun.importing.spans import Kind, Span, by_trace, trial_of

_KINDS: dict[str, Kind] = {
    "generation": "call",
    "embedding": "call",
    "tool": "tool",
    "agent": "agent",
    "evaluator": "scorer",
}
_TRACE_ID = ("traceId", "trace_id")
_INPUT, _OUTPUT = "input|prompt|cache", "output|completion|candidates|reasoning|thoughts"
_MAIN_COUNT = "(input|prompt|output|completion|candidates)(_?tokens|_?token_?count)?"
_OF_A_TRACE = ("observations", "htmlPath", "projectId", "project_id", "sessionId", "bookmarked")


class _Observation(BaseModel):
    id: Text
    trace: Text = under(*_TRACE_ID, default="")
    parent: Text = under("parentObservationId", "parent_observation_id", default="")
    type: Keyword
    name: Text = ""
    start: Moment = under("startTime", "start_time")
    end: Moment = under("endTime", "end_time")
    model: Text = under("model", "providedModelName", "provided_model_name", default="")
    input: object = None
    output: object = None
    metadata: Parsed = None
    level: Keyword = ""
    message: Text = under("statusMessage", "status_message", default="")
    usage: Annotated[dict[str, Count], OR_EMPTY] = under(
        "usageDetails", "usage_details", default={}
    )
    older_input: Count = under("usage/input", "inputUsage", "promptTokens")
    older_output: Count = under("usage/output", "outputUsage", "completionTokens")
    older_total: Count = under("usage/total", "totalUsage", "totalTokens")
    unit: Text = under("usage/unit", "unit", default="")
    costs: Annotated[dict[str, Dollars], OR_EMPTY] = under(
        "costDetails", "cost_details", default={}
    )
    cost: Dollars = under("calculatedTotalCost", "calculated_total_cost", "totalCost", "total_cost")


class _Score(BaseModel):
    id: Text = ""
    trace: Text = under(*_TRACE_ID, "subject/traceId", "subject/trace_id", default="")
    subject_kind: Keyword = under("subject/kind", default="")
    subject: Text = under("subject/id", default="")
    """Version 3 of the API names the trace, observation or session that was scored here."""
    name: Text
    value: object = None
    label: Text = under("stringValue", "string_value", default="")
    type: Text = under("dataType", "data_type", default="")
    updated: Moment = under("updatedAt", "updated_at")


class _Trace(BaseModel):
    id: Text
    input: object = None
    output: object = None
    metadata: Parsed = None
    latency: Seconds = None
    cost: Dollars = under("totalCost", "total_cost")
    observations: Annotated[list[object], OR_NO_ITEMS] = []
    scores: Annotated[list[object], OR_NO_ITEMS] = []


def recognises(value: object) -> bool:
    is_trace = any(lookup(value, key) is not None for key in ("timestamp", "trace.timestamp"))
    has_trace_keys = isinstance(value, dict) and any(key in value for key in _OF_A_TRACE)
    is_dialogue = lookup(value, "messages") is not None
    return (
        _is_observation(value)
        or _is_score(value)
        or (is_trace and has_trace_keys and not is_dialogue)
    )


def read(entries: Sequence[Entry]) -> list[LoggedTrial]:
    spans, latencies, scores = list[Span](), dict[str, float](), list[_Score]()
    for entry in entries:
        with errors_at(entry.file, entry.place):
            for trace_id, part in _parts(entry.value):
                if _is_score(part) or (trace_id and lookup(part, "type") is None):
                    score = _Score.model_validate(part)
                    score.trace = score.trace or trace_id
                    scores.append(score)
                elif lookup(part, "type") is not None:
                    spans.append(_observation(entry, part, trace_id))
                else:
                    trace = _Trace.model_validate(part)
                    latencies[trace.id] = max(trace.latency or 0, latencies.get(trace.id, 0))
                    spans.append(_root(entry, part, trace))
    trace_of = {("observation", span.id): span.trace for span in spans}
    trace_of |= {("trace", span.trace): span.trace for span in spans}
    scores_of = defaultdict(list)
    scores.sort(key=lambda score: nanoseconds(score.updated) or 0)
    for score in {(own.trace, own.id or id(own)): own for own in scores}.values():
        scores_of[score.trace or trace_of.get((score.subject_kind, score.subject))].append(score)
    return [
        replace(
            trial,
            sources=[*_by_name(scores_of[trial.identity]), *trial.sources],
            seconds=trial.seconds or latencies.get(trial.identity) or None,
        )
        for trial in map(trial_of, by_trace(spans))
    ]


def _is_observation(value: object) -> bool:
    has_start = lookup(value, "startTime") or lookup(value, "start_time")
    return bool(has_start and lookup(value, "type") and any(lookup(value, k) for k in _TRACE_ID))


def _is_score(value: object) -> bool:
    return bool(lookup(value, "dataType") or lookup(value, "data_type"))


def _parts(value: object) -> Iterator[tuple[str, object]]:
    """A trace may hold its observations and scores, or only their ids. Those have its id here."""
    if _is_observation(value) or _is_score(value):
        yield "", value
        return
    own = lookup(value, "trace") or value
    trace, beside = _Trace.model_validate(own), lookup(value, "observations")
    yield "", own
    for part in (*trace.observations, *trace.scores, *(beside if isinstance(beside, list) else [])):
        if isinstance(part, dict):
            yield trace.id, part


def _root(entry: Entry, given: object, trace: _Trace) -> Span:
    work = LoggedCall(
        sent=read_request(trace.input), reply=read_reply(trace.output), cost=trace.cost or None
    )
    sources = [given, trace.metadata]
    return Span(entry=entry, trace=trace.id, id=f"trace {trace.id}", work=work, sources=sources)


def _observation(entry: Entry, given: object, trace_id: str) -> Span:
    seen = _Observation.model_validate(given)
    kind, trace = _KINDS.get(seen.type, "other"), seen.trace or trace_id
    node = lookup(seen.metadata, "langgraph_node")
    has_failed = seen.level == "error"
    parts = [cost for name, cost in seen.costs.items() if name != "total"]
    work = LoggedCall(
        sent=[] if kind == "tool" else read_request(seen.input),
        reply=None if kind == "tool" else read_reply(seen.output),
        tokens=_tokens(seen),
        cost=seen.costs.get("total") or seen.cost or total(parts) or None,
        start=nanoseconds(seen.start),
        end=nanoseconds(seen.end),
        model=seen.model,
        role=str(node or (seen.name if kind == "agent" else "")),
        error=(seen.message or "It ended with an error.") if has_failed else "",
        response_id=as_text(lookup(seen.metadata, "attributes.gen_ai.response.id")),
        is_embedding=seen.type == "embedding",
    )
    return Span(
        entry=entry,
        trace=trace,
        id=seen.id,
        parent=seen.parent or f"trace {trace}",
        kind="setup" if seen.name.startswith("create_agent ") else kind,
        work=work,
        name=seen.name,
        instrumentor=as_text(lookup(seen.metadata, "scope.name")),
        sources=[given, seen.metadata],
    )


def _tokens(seen: _Observation) -> Tokens:
    """Langfuse adds up the counts under all keys, but some tools leave them in the main one."""
    usage = {key.lower(): n for key, n in seen.usage.items() if n is not None}

    def under_keys(words: str) -> int | None:
        return total(n for key, n in usage.items() if re.search(words, key))

    def details(words: str) -> int:
        main = under_keys(f"^(?={words}){_MAIN_COUNT}$")
        return 0 if main is None else (under_keys(words) or 0) - main

    if seen.unit.upper() not in ("", "TOKENS"):
        return Tokens()
    if not usage:
        return Tokens(seen.older_input, seen.older_output).reconciled(seen.older_total, 0, 0)
    received = 0 if seen.type == "embedding" else under_keys(_OUTPUT)
    cached, reasoning = under_keys("cache_read|cached"), under_keys("reasoning|thoughts")
    stated = usage.get("total") or under_keys("^total")
    tokens = Tokens(under_keys(_INPUT), received, cached, reasoning)
    return tokens.reconciled(stated, -details(_INPUT), -details(_OUTPUT))


def _by_name(scores: list[_Score]) -> list[object]:
    """Several scores of one name, as from several reviewers, give their mean."""
    values: dict[str, list[object]] = defaultdict(list)
    for score in scores:
        is_label = score.type.upper() == "CATEGORICAL" or score.value is None
        values[score.name].append(score.label or score.value if is_label else score.value)
    named = {}
    for name, own in values.items():
        numbers = [value for value in own if isinstance(value, int | float)]
        named[name] = fmean(numbers) if numbers else own[-1]
    return [named, {"scores": named}]
