"""`math` and `code-repair` as a graph. Code ends it, and a retry is sent only the last attempt."""

import operator
from typing import Annotated, Any

from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel

from twinrun.clients import ask, opening
from twinrun.graph.driver import run_graph
from twinrun.replies import fingerprint, no_progress, spoken
from twinrun.scenarios.code_loop import CodeLoop
from twinrun.trial import StopReason, Trial


class State(BaseModel, extra="forbid"):
    task: str
    attempts: Annotated[list[str], operator.add] = []  # a fingerprint of each reply
    reply: str = ""
    code: str | None = None
    feedback: str = ""
    passed: bool = False


def run(scenario: CodeLoop[Any, Any], trial: Trial) -> StopReason:
    def coder(state: State) -> dict[str, Any]:
        messages = opening(scenario.prompts["role"], state.task)
        if state.attempts:
            last = f"```python\n{state.code}\n```" if state.code else spoken(state.reply)
            messages.append({"role": "assistant", "content": last})
            messages.append({"role": "user", "content": state.feedback})
        reply = ask(trial, "coder", messages)
        code = scenario.read_reply(trial, reply)
        return {"reply": reply, "code": code, "attempts": [fingerprint(reply)]}

    def runner(state: State) -> dict[str, Any]:
        if state.code is None:
            return {"feedback": scenario.prompts["no_code"]}
        check = scenario.try_code(trial, state.code)
        return {"passed": check.passed, "feedback": check.feedback}

    def stop_reason(state: State) -> StopReason | None:
        if state.passed:
            return "finished"
        if no_progress(state.attempts):
            return "no_progress"
        return "turn_limit" if len(state.attempts) >= trial.max_turns else None

    builder = StateGraph(State)
    builder.add_node(coder)
    builder.add_node(runner)
    builder.add_edge(START, "coder")
    builder.add_edge("coder", "runner")
    builder.add_conditional_edges(
        "runner", lambda state: END if stop_reason(state) else "coder", ["coder", END]
    )

    start = State(task=scenario.task(trial.input))
    final = run_graph(builder, start, trial, steps=2 * trial.max_turns)
    return (final and stop_reason(final)) or "turn_limit"
