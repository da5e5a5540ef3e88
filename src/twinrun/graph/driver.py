from typing import Any, TypeVar

from langgraph.errors import GraphRecursionError
from langgraph.graph import StateGraph
from pydantic import BaseModel

from twinrun.trial import Trial

StateT = TypeVar("StateT", bound=BaseModel)


def run_graph(builder: StateGraph[Any], start: StateT, trial: Trial, steps: int) -> StateT | None:
    """Runs a graph and records each node's changes. None if it needs more than `steps` steps."""
    state = start
    chunk: Any
    try:
        # LangGraph counts the input as a step, and its own default limit is over ten thousand.
        for mode, chunk in builder.compile().stream(
            start, {"recursion_limit": steps + 1}, stream_mode=["updates", "values"]
        ):
            if mode == "values":
                # LangGraph validates a node's input, so never the last node's output.
                state = type(start).model_validate(chunk)
            else:
                for node, changes in chunk.items():
                    trial.step(node, changes or {})
    except GraphRecursionError:
        return None
    return state
