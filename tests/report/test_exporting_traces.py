"""`twinrun export`, against a loopback OTLP receiver."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from other_apis import call
from provider import Reply

import twinrun
from twinrun.eval.planning.shipped import RECORDINGS

RUN = RECORDINGS / "contract-review"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = ExportTraceServiceRequest.FromString(
            self.rfile.read(int(self.headers["Content-Length"]))
        )
        self.server.spans += [
            s for r in sent.resource_spans for c in r.scope_spans for s in c.spans
        ]
        self.send_response(200 if self.path == "/v1/traces" else 404)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


@pytest.mark.parametrize("content", [False, True])
def test_each_trial_is_a_trace_with_a_span_for_each_call(receiver, cli, content):
    status, output = cli(f"export {RUN} --endpoint {receiver.url}" + " --content" * content)
    trials = twinrun.Run(RUN).trials()
    roots = {span.span_id: span for span in receiver.spans if not span.parent_span_id}
    calls = [span for span in receiver.spans if span.parent_span_id]
    assert status == 0 and f"Sent {len(receiver.spans)} spans" in output
    assert (len(roots), len(calls)) == (len(trials), trials.calls.sum())
    assert (
        sum(attributes(s)["gen_ai.usage.input_tokens"] for s in calls) == trials.input_tokens.sum()
    )
    for span in calls:
        root = roots[span.parent_span_id]
        assert span.name == "chat smollm2-1.7b-instruct" and span.trace_id == root.trace_id
        assert root.start_time_unix_nano <= span.start_time_unix_nano < span.end_time_unix_nano
        assert ("Clause" in str(span) or "clause" in str(span) or "risk" in str(span)) == content
    used = {
        name for span in receiver.spans for name in attributes(span) if name.startswith("gen_ai")
    }
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


@pytest.mark.slow
def test_an_export_imports_with_the_same_figures(receiver, cli):
    cli(f"export {RUN} --endpoint {receiver.url} --content")
    batch = {"scopeSpans": [{"spans": list(map(MessageToDict, receiver.spans))}]}
    Path("spans.json").write_text(json.dumps({"resourceSpans": [batch]}))
    assert "holds several arms" in cli("import spans.json --arm mine --out run")[1]
    assert cli("import spans.json --out run")[0] == 0
    same = ["scenario", "case", "arm", "repeat", "success", "turns", "calls", "stop_reason"]
    same += ["input_tokens", "output_tokens", "cost_usd", "sequential_calls"]
    sent, imported = (twinrun.Run(run).trials()[same].to_csv() for run in (RUN, "run"))
    assert imported == sent


def test_one_agent_is_not_named_after_its_last_role(receiver, bench):
    run = bench(scenarios=["support"], arms=["single"], limit=1)
    twinrun.export_traces(run.path, receiver.url)
    calls = [attributes(span) for span in receiver.spans if span.parent_span_id]
    assert {own["gen_ai.agent.name"] for own in calls} == {"agent"}


def test_a_collector_that_refuses_is_named(receiver, cli):
    status, output = cli(f"export {RUN} --endpoint {receiver.url}/elsewhere")
    assert status == 2 and "Check --endpoint" in output


def test_tool_calls_and_reasoning_have_the_conventions_parts(receiver, provider, bench):
    def script(request):
        if request["messages"][-1]["role"] == "tool":
            return "Total: 1"
        made = call("c1", request["tools"][0]["function"]["name"], '{"a": 1}')
        return Reply(None, {"tool_calls": [made], "reasoning_content": "Look."}, "tool_calls")

    provider.script = script
    run = bench("spend-report", arms=["graph:tools=on"], max_turns=2)
    twinrun.export_traces(run.path, receiver.url, content=True)
    first, second = (attributes(span) for span in receiver.spans if span.parent_span_id)
    name = provider.requests[0]["tools"][0]["function"]["name"]
    made = {"type": "tool_call", "id": "c1", "name": name, "arguments": {"a": 1}}
    parts = [{"type": "reasoning", "content": "Look."}, made]
    said = {"role": "assistant", "parts": parts, "finish_reason": "tool_call"}
    assert json.loads(first["gen_ai.output.messages"]) == [said]
    (result,) = json.loads(second["gen_ai.input.messages"])[-1]["parts"]
    assert (result["type"], result["id"]) == ("tool_call_response", "c1") and result["response"]
    assert first[gen_ai_attributes.GEN_AI_USAGE_REASONING_OUTPUT_TOKENS] == 2


def test_a_write_to_the_cache_has_the_conventions_name(receiver, cli, provider, bench):
    written = {"prompt_tokens_details": {"cache_write_tokens": 6}}
    usage = {"prompt_tokens": 9, "completion_tokens": 1} | written
    provider.script = lambda request: Reply("42", changes={"usage": usage})
    cli(f"export {bench(max_turns=1).path} --endpoint {receiver.url}")
    (span,) = [span for span in receiver.spans if span.parent_span_id]
    assert attributes(span)["gen_ai.usage.cache_write.input_tokens"] == 6
