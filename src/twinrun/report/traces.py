"""Exports a run as OpenTelemetry traces in the GenAI conventions: one trace for each trial."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinrun.analysis.metrics import COST
from twinrun.analysis.rows import Row
from twinrun.analysis.sources.from_store import open_run, read_store
from twinrun.analysis.trials.exchanges import Exchange
from twinrun.analysis.trials.record import Record
from twinrun.core.chat import ChatMessage, ChatToolCall, Message, ReplyMessage
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import parsed
from twinrun.gateway.protocols.chat import EMBEDDINGS_ROLE
from twinrun.gateway.protocols.usage import read_billing

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer
    from opentelemetry.util.types import AttributeValue

SPANS_PER_REQUEST = 500
_SETTINGS = ("model", "temperature", "seed", "max_tokens", "top_p")
_FINISH_REASONS = {"tool_calls": "tool_call"}


def export_traces(run: str | Path, endpoint: str | None = None, *, content: bool = False) -> int:
    """Sends OTLP over HTTP, and returns the number of spans. `content` adds prompts and replies."""
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from opentelemetry.sdk.trace.sampling import ALWAYS_ON
    except ImportError:
        raise TwinrunError(
            "Traces need an extra. In twinrun's checkout: pip install '.[otel]'"
        ) from None
    if endpoint and not endpoint.startswith(("http://", "https://")):
        raise TwinrunError("--endpoint is not an address. Write it like http://127.0.0.1:4318")
    address = endpoint and endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
    exporter, waiting, sent = OTLPSpanExporter(address), InMemorySpanExporter(), 0
    provider = TracerProvider(ALWAYS_ON, Resource.create({"service.name": "twinrun"}))
    provider.add_span_processor(SimpleSpanProcessor(waiting))
    with open_run(Path(run)) as store:
        manifest, outcomes = store.manifest(), store.outcomes()
        manifest.require_metered("exported")
        results = read_store(store)
        # A store keeps each trial's own clock, so all trials start together and end by now.
        start = time.time_ns() - _nanoseconds(
            max((r.seconds or 0 for r in results.rows), default=0)
        )
        for row in results.rows:
            outcome, source = outcomes[row.id], results.facts.replies.source
            exchanges = Record.read(store, row.id, outcome, manifest).exchanges if outcome else []
            _trace(provider.get_tracer("twinrun"), row, exchanges, start, source, content=content)
            spans = waiting.get_finished_spans()
            if len(spans) >= SPANS_PER_REQUEST or row is results.rows[-1]:
                if exporter.export(spans) != SpanExportResult.SUCCESS:
                    raise TwinrunError(
                        f"The collector took {sent} spans, and then failed. Check --endpoint, "
                        "which must speak OTLP over HTTP, and OTEL_EXPORTER_OTLP_HEADERS."
                    )
                sent += len(spans)
                waiting.clear()
    return sent


def _trace(
    tracer: "Tracer", row: Row, exchanges: list[Exchange], start: int, source: str, *, content: bool
) -> None:
    from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

    own = ("scenario", "case", "arm", "repeat", "success", "stop_reason", "diagnoses")
    attributes = {f"twinrun.{name}": getattr(row, name) for name in own}
    attributes |= {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": row.arm}
    attributes |= {"twinrun.replies": source, "twinrun.cost_usd": COST.of(row)}
    root = tracer.start_span(
        f"invoke_workflow {row.arm}", attributes=_known(attributes), start_time=start
    )
    if row.stop_reason == "crash":
        root.set_status(StatusCode.ERROR)
    for exchange in exchanges:
        found = _attributes(exchange, content=content)
        span = tracer.start_span(
            f"{_operation(exchange)} {exchange.request.get('model')}",
            set_span_in_context(root),
            SpanKind.CLIENT,
            found,
            start_time=start + _nanoseconds(exchange.call.started),
        )
        if "error.type" in found:
            span.set_status(StatusCode.ERROR, exchange.call.error)
        span.end(start + _nanoseconds(exchange.ended))
    root.end(start + _nanoseconds(row.seconds or 0))


def _attributes(exchange: Exchange, *, content: bool) -> dict[str, "AttributeValue"]:
    call, reply, usage = exchange.call, exchange.call.reply or {}, exchange.call.usage
    api = reply["native"]["api"] if "native" in reply else None
    reasons = [choice["finish_reason"] for choice in reply.get("choices", [])]
    found = {
        "gen_ai.operation.name": _operation(exchange),
        "gen_ai.provider.name": "anthropic" if api == "messages" else "openai",  # not the host
        "gen_ai.agent.name": call.role or None,
        "gen_ai.response.model": reply.get("model"),
        "gen_ai.response.id": reply.get("id") or None,
        "gen_ai.response.finish_reasons": reasons or None,
        "error.type": None if reply else call.result,
    } | {f"gen_ai.request.{name}": exchange.request.get(name) for name in _SETTINGS}
    if usage.input:
        found |= {
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.output_tokens": usage.output,
        }
        found |= {
            "gen_ai.usage.cache_read.input_tokens": usage.cached,
            "gen_ai.usage.cache_write.input_tokens": read_billing(call.reply).cache_write or None,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
            "twinrun.usage": usage.basis,
        }
    if content:
        sent = [_message(message) for message in exchange.request["messages"]]
        said = [
            _message(choice["message"], finish_reason=_FINISH_REASONS.get(reason, reason))
            for choice, reason in zip(reply.get("choices", []), reasons, strict=True)
        ]
        found["gen_ai.input.messages"] = json.dumps(sent)
        found["gen_ai.output.messages"] = json.dumps(said)
    return _known(found)


def _operation(exchange: Exchange) -> str:
    return "embeddings" if exchange.call.role == EMBEDDINGS_ROLE else "chat"


def _message(fields: ChatMessage | ReplyMessage, **more: str) -> object:
    message, parts = Message.parse(fields), list[object]()
    if thought := fields.get("reasoning_content") or fields.get("reasoning"):
        parts.append({"type": "reasoning", "content": str(thought)})
    if message.role == "tool":
        call = fields.get("tool_call_id")
        parts.append({"type": "tool_call_response", "id": call, "response": message.content})
    elif message.content or not message.tool_calls:
        parts.append({"type": "text", "content": message.content})
    parts += map(_tool_call, fields.get("tool_calls") or [])
    return {"role": message.role, "parts": parts, **more}


def _tool_call(call: ChatToolCall) -> object:
    function = call.get("function") or {}
    arguments: object = function.get("arguments")
    if isinstance(arguments, str):
        arguments = parsed(arguments, otherwise=arguments)
    named = {"type": "tool_call", "id": call.get("id"), "name": function.get("name")}
    return named | {"arguments": arguments}


def _known(attributes: dict[str, Any]) -> dict[str, "AttributeValue"]:
    return {name: value for name, value in attributes.items() if value is not None}


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
