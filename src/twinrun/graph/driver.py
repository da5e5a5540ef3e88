"""Runs a graph for a trial: its step limit, checkpoints, interrupts and the trial's record."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from twinrun.trial import Trial

StateT = TypeVar("StateT", bound=BaseModel)
PARALLEL_NODES = 32  # the default depends on the machine's cores


def run_graph(
    builder: StateGraph[Any], start: StateT, trial: Trial, steps: int, *, interrupts: bool = False
) -> StateT | None:
    """Runs a graph and records each node's changes. None if it needs more than `steps` steps."""
    # LangGraph counts the input as a step, and its own default limit is over ten thousand.
    config: Any = {"recursion_limit": steps + 1, "max_concurrency": PARALLEL_NODES}
    config["configurable"] = {"thread_id": "trial"}
    state = start
    given: Any = start
    chunk: Any
    with _checkpointer(trial, needed=interrupts) as saver:
        graph = builder.compile(checkpointer=saver)
        try:
            while given is not None:
                stream, given = graph.stream(given, config, stream_mode=["updates", "values"]), None
                for mode, chunk in stream:
                    if paused := chunk.get("__interrupt__"):
                        if mode == "updates":
                            given = Command(resume={paused[0].id: trial.ask_human(paused[0].value)})
                    elif mode == "values":
                        # LangGraph validates a node's input, so never the last node's output.
                        state = type(start).model_validate(chunk)
                    else:
                        for node, changes in chunk.items():
                            trial.step(node, changes or {})
        except GraphRecursionError:
            return None
    return state


@contextmanager
def _checkpointer(trial: Trial, *, needed: bool) -> Iterator[BaseCheckpointSaver[Any] | None]:
    if trial.options["checkpoints"] == "off":
        yield InMemorySaver() if needed else None
        return
    with tempfile.TemporaryDirectory(prefix="twinrun-") as folder:
        with SqliteSaver.from_conn_string(str(file := Path(folder, "graph.sqlite"))) as saver:
            yield saver
            saved = len(list(saver.list(None)))
        trial.note("checkpoints", count=saved, bytes=file.stat().st_size)
