"""One made-up trial, as each kind of log would hold it. No model said any of this.

A desk is asked about an order, looks it up and answers: two calls, of 100 + 10 and 150 + 20 tokens,
of which 40 were cached, in 4 seconds and for $0.003.
"""

import json
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 1, 12, tzinfo=UTC)
RULES, RESULT, ANSWER = "You run a help desk.", '{"sent": true}', "It has left Malmö."
ARGUMENTS = {"order": 7}
USAGES = [(100, 0, 10), (150, 40, 20)]
"""Each call's input, cached and output tokens."""
TIMES, COSTS = [(0, 1), (2, 4)], [0.001, 0.002]


def task(case):
    return f"Where is order {case}?"


def moment(second):
    return (START + timedelta(seconds=second)).isoformat()


def nanoseconds(second):
    return int(START.timestamp()) * 10**9 + round(second * 10**9)


def chat(case):
    function = {"name": "find", "arguments": json.dumps(ARGUMENTS)}
    return [
        {"role": "system", "content": RULES},
        {"role": "user", "content": task(case)},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": function}]},
        {"role": "tool", "tool_call_id": "c", "content": RESULT},
        {"role": "assistant", "content": ANSWER},
    ]


def exchanges(thread):
    """Each call's number, request and reply."""
    return [(0, thread[:2], thread[2]), (1, thread[:4], thread[4])]


def dialogue(case, solved):
    return [{"ticket": case, "solved": solved, "messages": chat(case)}]


def span(trace, name, parent, times, attributes, **more):
    def typed(value):
        kind = {bool: "bool", int: "int", float: "double", str: "string"}[type(value)]
        return {f"{kind}Value": str(value) if kind == "int" else value}

    return {
        "traceId": f"trace-{trace}",
        "spanId": name,
        "parentSpanId": parent,
        "name": name,
        "startTimeUnixNano": str(nanoseconds(times[0])),
        "endTimeUnixNano": str(nanoseconds(times[1])),
        "attributes": [{"key": key, "value": typed(value)} for key, value in attributes.items()],
        **more,
    }


def otlp(spans):
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": spans}]}]}


def genai_usage(sent, received):
    counts = {"gen_ai.usage.input_tokens": sent, "gen_ai.usage.output_tokens": received}
    return {"gen_ai.operation.name": "chat", **counts}


def genai(case, solved):
    """As a collector writes it: a batch to a line, and the root last. Usage is there thrice."""
    thread = [
        {"role": "system", "parts": [{"type": "text", "content": RULES}]},
        {"role": "user", "parts": [{"type": "text", "content": task(case)}]},
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "name": "find", "arguments": ARGUMENTS}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "response": RESULT}]},
        {"role": "assistant", "parts": [{"type": "text", "content": ANSWER}]},
    ]
    spans = [span(case, "find", "root", (1, 2), {"gen_ai.operation.name": "execute_tool"})]
    for n, sent, reply in exchanges(thread):
        usage = genai_usage(USAGES[n][0], USAGES[n][2])
        own = {
            "gen_ai.usage.cache_read.input_tokens": USAGES[n][1],
            "gen_ai.input.messages": json.dumps(sent),
            "gen_ai.output.messages": json.dumps([reply]),
        }
        spans.append(span(case, f"client{n}", f"framework{n}", TIMES[n], usage | own))
        spans.append(span(case, f"framework{n}", "root", TIMES[n], usage))
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "desk"}
    own = genai_usage(250, 30) | agent | {"ticket": case, "solved": solved}
    return [otlp(spans), otlp([span(case, "root", "", (0, 4), own)])]


def openinference(case, solved):
    def flat(prefix, messages):
        found = {}
        for n, message in enumerate(messages):
            start = f"{prefix}.{n}.message"
            found |= {f"{start}.{k}": message[k] for k in ("role", "content") if message[k]}
            for call in message.get("tool_calls", []):
                function = f"{start}.tool_calls.0.tool_call.function"
                found |= {f"{function}.{key}": value for key, value in call["function"].items()}
        return found

    kind, metadata = "openinference.span.kind", json.dumps({"ticket": case, "solved": solved})
    spans = [span(case, "desk", "", (0, 4), {kind: "AGENT", "metadata": metadata})]
    for n, sent, reply in exchanges(chat(case)):
        names = ("prompt", "prompt_details.cache_read", "completion")
        own = {f"llm.token_count.{name}": c for name, c in zip(names, USAGES[n], strict=True)}
        own |= flat("llm.input_messages", sent) | flat("llm.output_messages", [reply])
        own |= {kind: "LLM", "llm.cost.total": COSTS[n]}
        spans.append(span(case, f"llm{n}", "desk", TIMES[n], own))
    spans.append(span(case, "grade", "desk", (4, 9), {kind: "EVALUATOR"}))
    spans.append(span(case, "judge", "grade", (4, 9), genai_usage(900, 9)))
    return [otlp(spans)]


def langfuse(case, solved):
    """As its API gives a trace."""
    observations = [
        {
            "id": f"{case}-{n}",
            "traceId": f"trace-{case}",
            "type": "GENERATION",
            "startTime": moment(TIMES[n][0]),
            "endTime": moment(TIMES[n][1]),
            "input": sent,
            "output": reply,
            "usageDetails": {
                "input": USAGES[n][0] - USAGES[n][1],
                "input_cached_tokens": USAGES[n][1],
                "output": USAGES[n][2],
                "total": USAGES[n][0] + USAGES[n][2],
            },
            "costDetails": {"total": COSTS[n]},
        }
        for n, sent, reply in exchanges(chat(case))
    ]
    score = {"traceId": f"trace-{case}", "name": "solved", "dataType": "BOOLEAN"}
    trace = {"id": f"trace-{case}", "timestamp": moment(0), "metadata": {"ticket": case}}
    scores = [score | {"id": case, "value": int(solved), "updatedAt": moment(9)}]
    return [trace | {"totalCost": 0.003, "observations": observations, "scores": scores}]


def langfuse_blobs(case, solved):
    """As its blob storage holds observations and scores: flat, and with JSON in texts."""
    [trace] = langfuse(case, solved)
    rows = [
        {
            "id": seen["id"],
            "trace_id": trace["id"],
            "parent_observation_id": "",
            "type": "GENERATION",
            "start_time": seen["startTime"][:19].replace("T", " ") + ".000000",
            "end_time": seen["endTime"][:19].replace("T", " ") + ".000000",
            "input": json.dumps(seen["input"]),
            "output": json.dumps(seen["output"]),
            "metadata": trace["metadata"],
            "usage_details": seen["usageDetails"],
            "cost_details": seen["costDetails"],
        }
        for seen in trace["observations"]
    ]
    score = {"id": f"score-{case}", "trace_id": trace["id"], "name": "solved"}
    return [*rows, score | {"data_type": "NUMERIC", "value": float(solved)}]


def langsmith(case, solved):
    def message(kind, content, **more):
        path = ["langchain", "schema", "messages", kind]
        return {"lc": 1, "type": "constructor", "id": path, "kwargs": {"content": content, **more}}

    def run(name, kind, times, usage, cost, **more):
        return {
            "id": f"{case}-{name}",
            "trace_id": f"{case}-root",
            "run_type": kind,
            "start_time": moment(times[0])[:19],
            "end_time": moment(times[1])[:19],
            "prompt_tokens": usage[0],
            "prompt_token_details": {"cache_read": usage[1]},
            "completion_tokens": usage[2],
            "total_cost": str(cost),
            **more,
        }

    thread = [
        message("SystemMessage", RULES),
        message("HumanMessage", task(case)),
        message("AIMessage", "", tool_calls=[{"name": "find", "args": ARGUMENTS, "id": "c"}]),
        message("ToolMessage", RESULT, tool_call_id="c"),
        message("AIMessage", ANSWER),
    ]
    calls = [
        run(n, "llm", TIMES[n], USAGES[n], COSTS[n], parent_run_id=f"{case}-root")
        | {"inputs": {"messages": [sent]}, "outputs": {"generations": [[{"message": reply}]]}}
        for n, sent, reply in exchanges(thread)
    ]
    root = run("root", "chain", (0, 4), (250, 40, 30), 0.003, inputs={"question": task(case)})
    root |= {"outputs": {"messages": thread}, "extra": {"metadata": {"ticket": case}}}
    return [root | {"feedback_stats": {"solved": {"n": 1, "avg": float(solved)}}}, *calls]


def inspect_sample(case, solved):
    def model(sent, reply, usage, times, span_id):
        counts = {"input_tokens": usage[0] - usage[1], "input_tokens_cache_read": usage[1]}
        return {
            "event": "model",
            "span_id": span_id,
            "model": "made/up",
            "timestamp": moment(times[0]),
            "completed": moment(times[1]),
            "input": [],
            "input_refs": [[0, len(sent)]],
            "output": {
                "choices": [{"message": reply}],
                "usage": counts | {"output_tokens": usage[2]},
            },
        }

    thread = chat(case)
    thread[2]["tool_calls"] = [{"id": "c", "function": "find", "arguments": ARGUMENTS}]
    thread[4]["content"] = [{"type": "text", "text": "attachment://a1"}]
    events = [
        {"event": "span_begin", "id": "work", "type": "solvers"},
        *(model(sent, reply, USAGES[n], TIMES[n], "work") for n, sent, reply in exchanges(thread)),
        {"event": "span_begin", "id": "grading", "type": "scorers"},
        model(thread, {"role": "assistant", "content": "C"}, (900, 0, 9), (4, 9), "grading"),
    ]
    return {
        "id": case,
        "epoch": 1,
        "input": task(case),
        "target": "sent",
        "metadata": {"ticket": case},
        "scores": {"solved": {"value": "C" if solved else "I"}},
        "events": events,
        "events_data": {"messages": thread},
        "attachments": {"a1": ANSWER},
    }


def inspect_log(samples, name="desk"):
    return {"version": 2, "eval": {"task": name, "task_id": name, "model": "m"}, "samples": samples}


def entries(make, solved):
    """The lines of a log with a case for each item of `solved`."""
    cases = [(f"A{n}", own) for n, own in enumerate(solved, 1)]
    if make is inspect_sample:
        return [inspect_log([inspect_sample(*case) for case in cases])]
    return [entry for case in cases for entry in make(*case)]


FORMATS = [dialogue, genai, openinference, langfuse, langfuse_blobs, langsmith, inspect_sample]
