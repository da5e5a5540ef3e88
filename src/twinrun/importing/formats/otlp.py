"""OpenTelemetry spans: OTLP's JSON, or one object for each span as the SDKs write them.

Their attributes follow the GenAI conventions or OpenInference's. Both flatten a list into keys such
as `prompt.0.role`. Older keys that are still written are read.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, JsonValue, TypeAdapter

from twinrun.core.chat import Message
from twinrun.core.json_values import as_text
from twinrun.core.trial import StopReason
from twinrun.importing.logged import (
    OR_NO_ITEMS,
    Count,
    Dollars,
    Entry,
    Keyword,
    LoggedCall,
    LoggedTrial,
    Parsed,
    Text,
    Tokens,
    errors_at,
    keyword,
    lookup,
    nanoseconds,
    parsed,
    under,
)
from twinrun.importing.messages import plain_text, read_messages, read_reply, read_request
from twinrun.importing.spans import Kind, Span, by_trace, trial_of

Attributes = dict[str, JsonValue]
Events = Sequence[tuple[str, Attributes]]
OPENINFERENCE = "openinference.span.kind"
_BATCHES = ("resourceSpans", "resource_spans", "batches")
_TRACE_ID = ("traceId", "trace_id", "context/trace_id")
_OF_A_MODEL = ("gen_ai.", "llm.", "openinference.", "twinrun.")
_ERROR = ("2", "ERROR", "STATUS_CODE_ERROR")
_USUAL_KEYS = {name: [f"twinrun.{name}"] for name in ("case", "success", "cost_usd")}
_DATE = TypeAdapter(datetime)
_USAGE, _COUNT = "gen_ai.usage.", "llm.token_count."
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "completion", "text_completion", "generate_content", "llm"), "call"),
    **dict.fromkeys(("embedding", "embeddings"), "call"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent"), "agent"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    "evaluator": "scorer",
    "create_agent": "setup",
}
_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def _plain(value: object) -> object:
    """Unwraps a value from the object in which OTLP names its type."""
    if not isinstance(value, dict) or len(value) != 1:
        return None if value == {} else value
    [(kind, inner)] = value.items()
    if str(kind).startswith("array"):
        return [_plain(item) for item in _items(lookup(inner, "values"))]
    return _pairs(lookup(inner, "values")) if str(kind).startswith("kvlist") else inner


def _items(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _pairs(value: object) -> object:
    if not isinstance(value, list):
        return value or {}
    return {_key(lookup(pair, "key")): _plain(lookup(pair, "value")) for pair in value}


def _key(given: object) -> str:
    """The conventions' own keys are in lower case. A user's stay as they are."""
    plain = keyword(as_text(given))
    return plain if plain.startswith(_OF_A_MODEL) else as_text(given)


def _time(value: object) -> object:
    if isinstance(value, str) and value and not value.strip().isdecimal():
        return nanoseconds(_DATE.validate_python(value))
    return int(value) if isinstance(value, float) else value or None


_Attributes = Annotated[Attributes, BeforeValidator(_pairs)]
_Time = Annotated[Annotated[int, Field(ge=0, lt=2**64)] | None, BeforeValidator(_time)]


class _SpanEvent(BaseModel):
    name: Text = ""
    attributes: _Attributes = {}


class _Span(BaseModel):
    trace: Text = under(*_TRACE_ID, default=...)
    id: Text = under("spanId", "span_id", "context/span_id", default=...)
    parent: Text = under("parentSpanId", "parent_span_id", "parent_id", default="")
    name: Text = ""
    start: _Time = under("startTimeUnixNano", "start_time_unix_nano", "start_time")
    end: _Time = under("endTimeUnixNano", "end_time_unix_nano", "end_time")
    attributes: _Attributes = {}
    events: Annotated[list[_SpanEvent], OR_NO_ITEMS] = under("events", "span_events", default=[])
    status: Text = under("status/code", "status/status_code", "status_code", default="")
    message: Text = under("status/message", "status/description", "status_message", default="")
    span_kind: Text = ""
    """Phoenix moves OpenInference's kind here."""
    resource: _Attributes = under("resource/attributes", default={})
    scope: Text = under("scope/name", "instrumentation_scope/name", default="")


class _Scope(BaseModel):
    name: Text = under("scope/name", "instrumentationLibrary/name", default="")
    spans: Annotated[list[_Span], OR_NO_ITEMS] = []


class _Batch(BaseModel):
    resource: _Attributes = under("resource/attributes", default={})
    scopes: Annotated[list[_Scope], OR_NO_ITEMS] = under(
        "scopeSpans", "scope_spans", "instrumentationLibrarySpans", default=[]
    )


class _Export(BaseModel):
    batches: list[_Batch] = under(*_BATCHES, "trace/resourceSpans", default=[])


class _OwnTrial(BaseModel):
    """What `twinrun export` puts on a trial's first span."""

    scenario: Text = under("twinrun.scenario", default="")
    arm: Text = under("twinrun.arm", default="")
    stop_reason: StopReason | None = under("twinrun.stop_reason")
    replies: Text = under("twinrun.replies", default="")


def recognises(value: object) -> bool:
    return _is_export(value) or (
        any(lookup(value, key.replace("/", ".")) for key in _TRACE_ID)
        and lookup(value, "attributes") is not None
    )


def read(entries: Sequence[Entry]) -> list[LoggedTrial]:
    """A trace with nothing of a model in it, such as a health check, is no trial."""
    spans, wanted = [], set()
    for entry in entries:
        with errors_at(entry.file, entry.place):
            for given in _spans_in(entry.value):
                attributes = _flattened(given.attributes)
                spans.append(_span(entry, given, attributes))
                if any(key.startswith(_OF_A_MODEL) for key in attributes):
                    wanted.add(given.trace)
    return [_trial(trace) for trace in by_trace(spans) if trace[0].trace in wanted]


def _is_export(value: object) -> bool:
    return any(isinstance(lookup(value, key), list) for key in (*_BATCHES, "trace.resourceSpans"))


def _spans_in(value: object) -> Iterator[_Span]:
    if _is_export(value):
        for batch in _Export.model_validate(value).batches:
            for scope in batch.scopes:
                shared = {"resource": batch.resource, "scope": scope.name}
                yield from (span.model_copy(update=shared) for span in scope.spans)
    elif not (lookup(value, "resourceLogs") or lookup(value, "resourceMetrics")):
        yield _Span.model_validate(value)


def _span(entry: Entry, span: _Span, attributes: Attributes) -> Span:
    if span.span_kind and any(key.startswith(("llm.", "input.")) for key in attributes):
        attributes.setdefault(OPENINFERENCE, span.span_kind)
    events = [(event.name, event.attributes) for event in span.events]
    kind, work = _read_attributes(span.name, attributes, events)
    has_failed = span.status.upper() in _ERROR
    error = (span.message or "The span ended with an error.") if has_failed else ""
    return Span(
        entry=entry,
        trace=span.trace,
        id=span.id,
        parent=span.parent,
        kind=kind,
        work=replace(work, start=span.start or None, end=span.end or None, error=error),
        name=span.name,
        instrumentor=f"{span.scope} {OPENINFERENCE if OPENINFERENCE in attributes else 'gen_ai'}",
        sources=[attributes, attributes.get("metadata"), span.resource],
    )


def _trial(spans: list[Span]) -> LoggedTrial:
    trial = trial_of(spans)
    with errors_at(trial.file, trial.place):
        own = _OwnTrial.model_validate(trial.sources[0])
    return replace(
        trial,
        usual_keys=_USUAL_KEYS,
        scenario=own.scenario or None,
        arm=own.arm or None,
        stop_reason=own.stop_reason or trial.stop_reason,
        is_scripted=own.replies == "scripted",
    )


class _Conventions(BaseModel):
    """The attributes that are read, under their keys in either convention."""

    operation: Keyword = under(
        OPENINFERENCE, "gen_ai.operation.name", "llm.request.type", default=""
    )
    model: Text = under(
        "llm.model_name", "gen_ai.response.model", "gen_ai.request.model", default=""
    )
    agent: Text = under("agent.name", "graph.node.id", "gen_ai.agent.name", default="")
    response_id: Text = under("gen_ai.response.id", default="")
    input: Count = under(f"{_COUNT}prompt", f"{_USAGE}input_tokens", f"{_USAGE}prompt_tokens")
    output: Count = under(
        f"{_COUNT}completion", f"{_USAGE}output_tokens", f"{_USAGE}completion_tokens"
    )
    total: Count = under(f"{_COUNT}total", f"{_USAGE}total_tokens", "llm.usage.total_tokens")
    cached: Count = under(
        f"{_COUNT}prompt_details.cache_read",
        f"{_USAGE}cache_read.input_tokens",
        f"{_USAGE}cache_read_input_tokens",
    )
    cache_write: Count = under(
        f"{_COUNT}prompt_details.cache_write",
        f"{_USAGE}cache_write.input_tokens",
        f"{_USAGE}cache_write_input_tokens",
        f"{_USAGE}cache_creation.input_tokens",
        f"{_USAGE}cache_creation_input_tokens",
    )
    reasoning: Count = under(
        f"{_COUNT}completion_details.reasoning",
        f"{_USAGE}reasoning.output_tokens",
        "llm.usage.reasoning_tokens",
    )
    cost: Dollars = under("llm.cost.total", f"{_USAGE}cost")
    finish: Text = under(
        "llm.finish_reason",
        "gen_ai.response.finish_reasons",
        "gen_ai.completion.0.finish_reason",
        default="",
    )
    instructions: Parsed = under("gen_ai.system_instructions")
    sent: object = under("gen_ai.input.messages", "gen_ai.prompt")
    received: object = under("gen_ai.output.messages", "gen_ai.completion")


def _read_attributes(name: str, attributes: Attributes, events: Events) -> tuple[Kind, LoggedCall]:
    """What kind of span it is, and what it says of itself."""
    for event, own in events:  # some libraries put the messages in an event
        if event.startswith(("gen_ai.content.", "gen_ai.client.inference.")):
            attributes = own | attributes
    if "operation.cost" in attributes and any(key.startswith(_USAGE) for key in attributes):
        attributes = {f"{_USAGE}cost": attributes["operation.cost"]} | attributes  # Pydantic AI
    span = _Conventions.model_validate(attributes)
    kind = _KINDS.get(span.operation, "call" if span.model and not span.operation else "other")
    if OPENINFERENCE not in attributes:
        sent, reply = _genai_texts(span, attributes, events)
    else:
        sent, reply = ([], None) if kind == "tool" else _openinference_texts(attributes)
        span.agent = span.agent or (name if kind == "agent" else "")
        if kind == "call":
            span.response_id = span.response_id or _response_id(attributes.get("output.value"))
    is_embedding = span.operation.startswith("embedding")
    tokens = Tokens(span.input, 0 if is_embedding else span.output, span.cached, span.reasoning)
    cache = (span.cached or 0) + (span.cache_write or 0)
    return kind, LoggedCall(
        sent=sent,
        reply=reply,
        tokens=tokens.reconciled(span.total, cache, span.reasoning or 0),
        cost=span.cost,
        model=span.model,
        role=span.agent,
        response_id=span.response_id,
        truncated="length" in span.finish or "max_tokens" in span.finish.lower(),
        is_embedding=is_embedding,
    )


def _response_id(output: object) -> str:
    """OpenInference has no key for it, but keeps the provider's response, or LangChain's."""
    response = parsed(output)
    key = "id" if lookup(response, "usage") else "llm_output.id"
    return as_text(lookup(response, key))


def _genai_texts(
    span: _Conventions, attributes: Attributes, events: Events
) -> tuple[list[Message], Message | None]:
    system = [Message("system", plain_text(span.instructions))] if span.instructions else []
    sent = read_request(span.sent) or read_messages(
        _numbered(attributes, "gen_ai.prompt", "user") or _sent_as_events(events)
    )
    received = span.received or _numbered(attributes, "gen_ai.completion", "assistant")[:1]
    return [*system, *sent], read_reply(received or _reply_as_event(events))


def _numbered(attributes: Attributes, prefix: str, role: str) -> list[object]:
    return [
        {"role": role, **message, "tool_calls": _listed(message, "tool_calls")}
        for message in _listed(attributes, prefix)
    ]


def _sent_as_events(events: Events) -> list[object]:
    return [
        {**own, "role": _EVENTS[name], "content": parsed(own.get("content"))}
        for name, own in events
        if name in _EVENTS
    ]


def _reply_as_event(events: Events) -> object:
    choice = next((own for name, own in events if name == "gen_ai.choice"), {})
    if (message := parsed(choice.get("message"))) is None:
        message = choice.get("message.content")
    if isinstance(message, dict) and lookup(message, "content") is not None:
        return {"role": "assistant", **message}
    return message and {"role": "assistant", "content": message}


def _openinference_texts(attributes: Attributes) -> tuple[list[Message], Message | None]:
    sent = read_messages(_messages(attributes, "llm.input_messages"))
    # One reply of the Responses API is several messages here.
    parts = [{**m, "type": "message"} for m in _messages(attributes, "llm.output_messages")]
    reply = read_reply(parts or attributes.get("output.value"))
    return sent or read_request(attributes.get("input.value")), reply


def _messages(attributes: Attributes, prefix: str) -> list[Attributes]:
    return [
        {
            "role": message.get("message.role") or "assistant",
            "name": message.get("message.name"),
            "tool_call_id": message.get("message.tool_call_id"),
            "content": message.get("message.content")
            or [
                {
                    "type": p.get("message_content.type", "text"),
                    "text": p.get("message_content.text"),
                }
                for p in _listed(message, "message.contents")
            ],
            "tool_calls": [
                {
                    "id": call.get("tool_call.id"),
                    "name": call.get("tool_call.function.name"),
                    "arguments": call.get("tool_call.function.arguments"),
                }
                for call in _listed(message, "message.tool_calls")
            ],
        }
        for message in _listed(attributes, prefix)
    ]


def _listed(attributes: Attributes, prefix: str) -> list[Attributes]:
    items: dict[int, Attributes] = defaultdict(dict)
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            place, _, rest = key.removeprefix(f"{prefix}.").partition(".")
            if place.isdecimal():
                items[int(place)][rest] = value
    return [items[place] for place in sorted(items)]


def _flattened(attributes: Attributes, prefix: str = "") -> Attributes:
    """Gives dotted keys to attributes that a tool exported as nested objects."""
    flat: Attributes = {}
    for key, value in attributes.items():
        if isinstance(value, list) and value and key.endswith(("_messages", "calls", "contents")):
            value = {str(place): item for place, item in enumerate(value)}
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
