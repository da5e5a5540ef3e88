"""Known calls come back from any layers of instrumentation, and a log's own totals check them."""

import json
import random
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import logs
import pytest
from common import write_lines

from twinrun.importing.formats import read_logs


class Logged(NamedTuple):
    """A span, before it is written in some format. Times are in milliseconds."""

    id: str
    parent: str
    kind: str
    start: int
    end: int
    name: str = "chat"
    usage: tuple[int, int, int, int] | None = None
    """Input, output, and the cached and reasoning tokens that those hold."""
    reply: str = ""
    is_apart: bool = False
    """Whether it counts the cache and the reasoning apart from the input and the output."""

    def counts(self):
        """Input, output, cached, reasoning and total, as this span writes them."""
        sent, received, cached, reasoning = self.usage
        if self.is_apart:
            return sent - cached, received - reasoning, cached, reasoning, sent + received
        return *self.usage, sent + received

    def named(self, *keys):
        return dict(zip(keys, self.counts(), strict=True)) if self.usage else {}


def as_otlp(spans, kind_key, kinds, usage_keys, reply_key):
    written = []
    for own in spans:
        attributes = {kind_key: kinds[own.kind]} if own.kind in kinds else {}
        attributes |= own.named(*usage_keys) | ({reply_key: own.reply} if own.reply else {})
        times = (own.start / 1000, own.end / 1000)
        written.append(logs.span("t", own.id, own.parent, times, attributes) | {"name": own.name})
    return [logs.otlp(written)]


def genai(spans):
    kinds = {"call": "chat", "agent": "invoke_agent", "tool": "execute_tool"}
    names = ("input", "output", "cache_read.input", "reasoning.output", "total")
    keys = [f"gen_ai.usage.{name}_tokens" for name in names]
    return as_otlp(spans, "gen_ai.operation.name", kinds, keys, "gen_ai.completion")


def openinference(spans):
    kinds = {"call": "LLM", "agent": "AGENT", "tool": "TOOL", "other": "CHAIN"}
    details = ("prompt_details.cache_read", "completion_details.reasoning")
    keys = [f"llm.token_count.{name}" for name in ("prompt", "completion", *details, "total")]
    return as_otlp(spans, "openinference.span.kind", kinds, keys, "output.value")


def langfuse(spans):
    kinds = {"call": "GENERATION", "agent": "AGENT", "tool": "TOOL", "other": "SPAN"}
    keys = ("input", "output", "input_cached_tokens", "completion_details.reasoning", "total")
    return [
        {"id": own.id, "traceId": "t", "parentObservationId": own.parent, "name": own.name}
        | {"startTime": logs.moment(own.start / 1000), "endTime": logs.moment(own.end / 1000)}
        | {"type": kinds[own.kind], "output": own.reply, "usageDetails": own.named(*keys)}
        for own in spans
    ]


def langsmith(spans):
    runs = []
    for own in spans:
        usage = own.named("prompt_tokens", "completion_tokens", "cache", "thought", "total_tokens")
        usage["prompt_token_details"] = {"raw": {"cache_read": usage.pop("cache", None)}}
        usage["completion_token_details"] = {"reasoning": usage.pop("thought", None)}
        kind = {"call": "llm", "tool": "tool"}.get(own.kind, "chain")
        runs.append(
            {"id": own.id, "trace_id": "t", "parent_run_ids": [own.parent] if own.parent else []}
            | {"start_time": logs.moment(own.start / 1000), "end_time": logs.moment(own.end / 1000)}
            | {"name": own.name, "run_type": kind, "outputs": own.reply, **usage}
        )
    return runs


def plain_usage(own):
    names = ("input_tokens", "output_tokens", "input_tokens_cache_read", "reasoning_tokens")
    return own.named(*names, "total_tokens")


def inspect(spans):
    root, *others = sorted(spans, key=lambda own: (own.id != "root", own.start))
    events = [
        {"event": "model", "span_id": own.parent, "output": {"usage": plain_usage(own)}}
        if own.kind == "call"
        else {"event": "span_begin", "id": own.id, "parent_id": own.parent, "type": own.kind}
        for own in others
    ]
    usage = {"m": plain_usage(root)} if root.usage else {}
    return [logs.inspect_log([{"id": "a", "events": events, "model_usage": usage}])]


def dialogue(spans):
    messages = [{"role": "user", "content": "Hello?"}]
    for own in sorted(spans, key=lambda own: own.start):
        if own.kind == "call":
            messages.append({"role": "assistant", "content": own.reply, "usage": plain_usage(own)})
    root = next(own for own in spans if own.id == "root")
    return [{"messages": messages, "usage": plain_usage(root)}]


TRACES = [genai, openinference, langfuse, langsmith]


def trial_in(entries):
    [[trial]] = read_logs([write_lines(Path("log.jsonl"), entries)], None).values()
    return trial


def instrumented(rng, *, has_layers):
    """The usage of some calls, and the spans of a program that made them."""
    calls, spans = [], []
    for step in range(rng.randint(1, 4)):
        parent, start = "root", 1000 + 5000 * step
        for depth in range(rng.randint(0, 2)):
            kind = rng.choice(["agent", "tool", "other"])
            spans.append(Logged(f"{step}-{depth}", parent, kind, start - 100, start + 2000))
            parent = spans[-1].id
        sent, received = rng.randint(500, 900), rng.randint(50, 90)
        usage = (sent, received, rng.choice([0, 100, 400]), rng.choice([0, 30]))
        has_twin = has_layers and parent != "root" and rng.random() < 0.5
        has_twin = has_twin and spans[-1].kind == "other" and spans[-1].parent == "root"
        layers = rng.randint(0, 3) if has_layers and not has_twin else 0
        for sample in range(rng.choice([1, 1, 3])):  # equal calls at once, as for a vote
            calls.append(usage)
            name, above = f"call {step} {sample}", parent
            call = Logged(name, above, "call", start, start + 1000, "chat", usage, f"Step {step}.")
            for layer in range(layers, 0, -1):
                claimed = rng.choice([None, usage, (14, 4, 0, 0)])
                outer = call._replace(id=f"{name} {layer}", parent=above, usage=claimed)
                outer = outer._replace(start=start - layer, end=call.end + layer)
                spans.append(outer._replace(reply=rng.choice(["", call.reply])))
                above = outer.id
                if rng.random() < 0.3:
                    spans.append(Logged(f"http {above}", above, "other", start, call.end))
                    above = spans[-1].id
            spans.append(call._replace(parent=above, is_apart=rng.random() < 0.5))
            if has_twin:
                twin = call._replace(id=f"twin {name}", parent="root", name="ChatOpenAI")
                spans.append(twin._replace(start=start + 2, end=call.end + 2))
    every_layer = [own.usage for own in spans if own.usage]
    summed = rng.choice([[], calls, every_layer])
    stated = tuple(map(sum, zip(*summed, strict=True))) or None
    spans.append(Logged("root", "", "agent", 0, 30_000, "agent", stated))
    rng.shuffle(spans)
    return calls, spans


@pytest.mark.parametrize("write", [*TRACES, inspect, dialogue])
def test_known_calls_come_back_through_any_layers(write):
    """Inspect and a list of messages log a call once, so only their totals and spellings vary."""
    for seed in range(40):
        calls, spans = instrumented(random.Random(seed), has_layers=write in TRACES)
        trial = trial_in(write(spans))
        found = [call.tokens for call in trial.calls]
        assert [(t.input, t.output, t.cached, t.reasoning) for t in found] == calls, seed
        assert trial.tokens.sum == sum(sent + received for sent, received, *_ in calls), seed
        assert not trial.disagreements, seed


CALL = Logged("call", "root", "call", 1000, 2000, usage=(60, 8, 0, 0), reply="Yes.")
ROOT = Logged("root", "", "agent", 0, 9000)


@pytest.mark.parametrize(
    ("write", "usage", "expected"),
    [(inspect, (1000, 10, 800, 0), (1000, 10)), (langfuse, (5, 100, 0, 60), (5, 100))],
)
def test_a_calls_total_shows_what_its_counts_hold(write, usage, expected):
    tokens = trial_in(write([ROOT, CALL._replace(usage=usage)])).tokens
    assert (tokens.input, tokens.output) == expected


@pytest.mark.parametrize(
    ("stated", "expected", "said"),
    [(50, (None, None), "tokens are unknown"), (90, (60, 30), "rest is taken as output")],
)
def test_a_calls_total_that_no_reading_gives_is_named(stated, expected, said):
    root, call = langfuse([ROOT, CALL])
    call["usageDetails"]["total"] = stated
    trial = trial_in([root, call])
    assert (trial.tokens.input, trial.tokens.output) == expected
    assert said in trial.disagreements[0]


@pytest.mark.parametrize("write", [*TRACES, inspect, dialogue])
def test_a_sum_that_the_trace_contradicts_is_unknown(write):
    trial = trial_in(write([ROOT._replace(usage=(100, 20, 0, 0)), CALL]))
    assert not trial.tokens
    assert "states 120 tokens, but its calls add up to 68" in trial.disagreements[0]


def test_a_dialogue_whose_only_usage_contradicts_itself_says_so():
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 5}
    trial = trial_in([{"messages": logs.chat("A"), "usage": usage}])
    assert not trial.tokens and "a total of 5 tokens" in trial.disagreements[0]


def test_the_import_and_the_trial_say_what_disagrees(cli):
    [trace] = logs.langfuse("A1", True)
    run = logs.inspect_log([{"id": 1, "model_usage": {"m": plain_usage(CALL)}}])
    run["stats"] = {"model_usage": {"m": {"input_tokens": 90, "output_tokens": 9}}}
    Path("trace").write_text(json.dumps(trace | {"totalCost": 0.009}))
    Path("eval").write_text(json.dumps(run))
    output = " ".join(cli("import trace eval --arm a --out run")[1].split())
    assert "states 0.009 dollars, but its calls add up to 0.003" in output
    assert "states 99 tokens for the run, but its samples have 68" in output
    assert "states 99 tokens" in cli("show run 1")[1]


@pytest.mark.parametrize(
    ("other", "turns", "tokens"),
    [
        ({"id": "root", "parent": "", "start": 0, "end": 9000}, 1, 68),  # the same reply
        ({"id": "root", "parent": "", "start": 0, "end": 9000, "reply": "No."}, 2, 86),
        ({"id": "root", "parent": "", "start": 100, "end": 900}, 2, 86),  # over before it began
        ({"kind": "agent", "start": 3000, "end": 4000}, 1, 86),  # whose calls were not logged
    ],
)
def test_a_span_with_other_counts_is_the_same_call_only_if_something_shows_it(other, turns, tokens):
    own = CALL._replace(id="other", usage=(14, 4, 0, 0))._replace(**other)
    trial = trial_in(langfuse([CALL, own] if own.id == ROOT.id else [ROOT, CALL, own]))
    assert (len(trial.calls), trial.tokens.sum) == (turns, tokens)


def test_the_cost_of_an_outer_layers_estimate_is_not_taken():
    outer = CALL._replace(id="root", parent="", usage=(14, 4, 0, 0))
    rows = langfuse([outer, CALL])
    rows[0]["totalCost"] = 0.5
    assert trial_in(rows).cost is None
    rows[0]["usageDetails"] = rows[1]["usageDetails"]
    assert trial_in(rows).cost == Decimal("0.5")


@pytest.mark.parametrize(
    ("ids", "writers", "calls"),
    [
        ("", (genai, openinference), 1),
        ("", (genai, genai), 2),
        ("aa", (genai, genai), 1),
        ("ab", (genai, openinference), 2),
    ],
)
def test_two_spans_at_once_are_one_call_if_two_instrumentors_logged_it(ids, writers, calls):
    twin = CALL._replace(id="twin", parent="step", start=1002, end=2002)
    batches = [*writers[0]([CALL]), *writers[1]([twin])]
    for batch, own in zip(batches, ids, strict=False):
        [span] = batch["resourceSpans"][0]["scopeSpans"][0]["spans"]
        span["attributes"].append({"key": "gen_ai.response.id", "value": {"stringValue": own}})
    assert len(trial_in(batches).calls) == calls


@pytest.mark.parametrize(("ids", "trials"), [("aa", [1]), ("ab", [1, 1])])
def test_a_call_that_the_client_logged_as_a_trace_of_its_own_is_no_trial(ids, trials):
    """As OpenInference's instrumentors for LangChain and OpenAI write one call."""
    outer = CALL._replace(name="ChatOpenAI", reply=json.dumps({"llm_output": {"id": ids[0]}}))
    response = json.dumps({"id": ids[1], "usage": {"total_tokens": 68}})
    [stray] = openinference([Logged("own", "", "call", 1040, 1995, "Chat", CALL.usage, response)])
    stray["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"] = "another"
    file = write_lines(Path("log"), [stray, *openinference([ROOT, outer])])
    [found] = read_logs([file], None).values()
    assert [len(trial.calls) for trial in found] == trials
    assert {trial.tokens.sum for trial in found} == {68}


@pytest.mark.parametrize(("tools", "calls"), [("aa", 1), ("ab", 2)])
def test_two_spans_at_once_that_call_other_tools_are_two_calls(tools, calls):
    rows = langfuse([CALL, CALL._replace(id="twin", parent="step", name="ChatOpenAI")])
    for row, tool in zip(rows, tools, strict=True):
        row["output"] = {"role": "assistant", "tool_calls": [{"name": tool}]}
    assert len(trial_in(rows).calls) == calls


def test_a_trace_that_sets_an_agent_up_and_then_answers_is_a_trial():
    created = Logged("setup", "root", "other", 0, 1, "create_agent desk")
    assert trial_in(langfuse([ROOT._replace(kind="other", reply="Yes."), created])).answer == "Yes."
