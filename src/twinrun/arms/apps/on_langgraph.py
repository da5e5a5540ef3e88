"""Runs a LangGraph graph. Its nodes are its steps and its roles."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Interrupt, Overwrite
from pydantic import SecretStr

from twinrun.arms.apps.app import App
from twinrun.arms.apps.stage import Stage, as_text, require_among
from twinrun.arms.clients import HTTP, async_http_client
from twinrun.core.errors import TwinrunError
from twinrun.core.trial import ROLE_HEADER, StopReason, Trial

Graph = Pregel[Any, Any, Any, Any]
Built = Graph | StateGraph[Any, Any, Any, Any]
MESSAGES, INTERRUPT = "messages", "__interrupt__"


def connect(trial: Trial, role: str) -> ChatOpenAI:
    """The roles' models are copies of one, since each new one would build two clients."""
    model = _chat_model(trial.model, trial.base_url, trial.api_key)
    return model.model_copy(update={"model_kwargs": {"extra_headers": {ROLE_HEADER: role}}})


@cache
def _chat_model(name: str, base_url: str, token: str) -> ChatOpenAI:
    return ChatOpenAI(
        model=name,
        base_url=base_url,
        api_key=SecretStr(token),
        max_retries=0,
        http_client=HTTP,
        http_async_client=async_http_client(),
        http_socket_options=(),  # which are for clients that it makes itself
    )


def check(built: Built, app: App) -> None:
    graph = _compiled(built)
    require_among("speaker", app.speaker, (name for name in graph.nodes if name != START), "node")
    if not isinstance(graph, CompiledStateGraph):
        return  # an entrypoint, which declares no fields
    inputs = list(graph.builder.schemas[graph.builder.input_schema])
    state = list(graph.builder.channels)
    for name in (app.input, *app.fields):
        require_among("input", name, inputs, "input field")
    require_among("output", app.output and app.output.partition(".")[0], state, "field")
    lacking = {
        "input=FIELD": not (MESSAGES in inputs or app.input or app.fields),
        "output=FIELD": not (MESSAGES in state or app.output),
    }
    if wanted := ",".join(option for option, is_lacking in lacking.items() if is_lacking):
        raise TwinrunError(
            f"It has no field `{MESSAGES}`, so say which to use: --arm {app.name}:{wanted}. "
            f"Its fields: {', '.join(state)}."
        )


async def run(built: Built, stage: Stage) -> StopReason:
    config: RunnableConfig = {
        "callbacks": [_Roles(stage)] if stage.needs_floor else [],
        "configurable": {"thread_id": "trial", **stage.filled(stage.app.context)},
    }
    async with _checkpointer(graph := _compiled(built), stage) as saver:
        graph = graph.copy({"checkpointer": saver, "store": graph.store or InMemoryStore()})
        # With no input, a graph whose process was killed goes on from its last checkpoint.
        is_resumed = saver and await saver.aget_tuple(config)
        try:
            await _answer(graph, None if is_resumed else _start(graph, stage), config, stage)
            while (message := stage.next_message()) is not None:
                await _answer(graph, _following(message, stage), config, stage)
        except GraphRecursionError:
            return "turn_limit"
        except Exception as error:  # a task's random id would make a replay's traceback differ
            notes = getattr(error, "__notes__", [])
            notes[:] = [re.sub(r" and id '[\w-]+'", "", note) for note in notes]
            raise
    return "finished"


async def _answer(graph: Graph, given: object, config: RunnableConfig, stage: Stage) -> None:
    """Runs the graph to its end, through any interrupts."""
    inputs: list[Any] = [given]
    speaker, state = "", None
    chunk: Any
    while inputs:
        paused: list[Interrupt] | None = None
        async for mode, chunk in graph.astream(
            inputs.pop(),
            config,
            context=stage.filled(stage.app.context) if graph.context_schema else None,
            stream_mode=["updates", "values"],
            # By default a step is saved while the next one runs, so a kill can lose it.
            durability="sync" if isinstance(graph.checkpointer, AsyncSqliteSaver) else None,
            output_keys=graph.stream_channels_asis,  # also those that its output leaves out
        ):
            if mode == "values":
                before, state = _answer_in(state, stage), chunk
                if speaker and not stage.app.speaker and _answer_in(state, stage) != before:
                    stage.offer(speaker, _answer_in(state, stage))
            elif INTERRUPT in chunk:
                paused = [*(paused or []), *chunk[INTERRUPT]]
            else:
                speaker = _record(chunk, stage) or speaker
        if paused is not None:
            inputs.append(_resumption(paused, stage))
    if not stage.app.speaker:
        stage.offer(speaker, _answer_in(state, stage, is_final=True))


@cache
def _compiled(built: Built) -> Graph:
    return built.compile() if isinstance(built, StateGraph) else built


@asynccontextmanager
async def _checkpointer(
    graph: Graph, stage: Stage
) -> AsyncIterator[BaseCheckpointSaver[Any] | None]:
    """Nothing goes to the app's own checkpoints. A served graph counts on being given some."""
    if stage.trial.options.get("checkpoints") != "sqlite":
        cast = stage.app.cast
        needs_memory = graph.checkpointer or stage.is_project or cast.has_user or cast.people
        yield InMemorySaver() if needs_memory else None
        return
    file = Path(stage.trial.folder, "graph.sqlite")
    async with AsyncSqliteSaver.from_conn_string(str(file)) as saver:
        yield saver
        saved = len([checkpoint async for checkpoint in saver.alist(None)])
    stage.trial.note("checkpoints", count=saved, bytes=file.stat().st_size)


def _start(graph: Graph, stage: Stage) -> object:
    takes_messages = MESSAGES in graph.channels or not stage.app.fields
    if stage.app.input or not takes_messages:
        return stage.fields
    messages = convert_to_messages([dict(message.as_sent()) for message in stage.opening])
    return {MESSAGES: messages, **stage.fields}


def _following(message: str, stage: Stage) -> object:
    """The input for a later message of the user's, on the same thread."""
    return {stage.app.input: message} if stage.app.input else {MESSAGES: [HumanMessage(message)]}


def _record(updates: Mapping[str, object], stage: Stage) -> str | None:
    """Returns the last node's name."""
    nodes = [name for name in updates if not name.startswith("__")]
    for node in nodes:
        update = updates[node]
        for changes in update if isinstance(update, list) else [update]:
            named = changes if isinstance(changes, dict) else {"value": changes}
            shown = {str(name): _shown(value) for name, value in named.items()}
            stage.step(node, {} if changes is None else shown)
            if stage.app.speaker:
                stage.offer(node, _answer_in(changes, stage))
    return nodes[-1] if nodes else None


def _answer_in(state: object, stage: Stage, *, is_final: bool = False) -> object:
    """In the whole state, or in one node's changes."""
    if not isinstance(state, dict):
        return state.text if isinstance(state, BaseMessage) else state
    if stage.app.output:
        return {name: _last_said(value) or value for name, value in state.items()}
    held = state.get(MESSAGES)
    last = held[-1] if isinstance(held, list) and held else held
    try:
        (message,) = convert_to_messages([last])  # type: ignore[list-item]
    except (NotImplementedError, ValueError):
        return None
    if isinstance(message, AIMessage):
        return None if message.tool_calls else message.text
    # A graph may end on a message of any kind, but the task itself is no answer.
    is_chosen = is_final or stage.app.speaker
    return message.text if is_chosen and message.text != stage.task else None


def _last_said(value: object) -> str | None:
    last = value[-1] if isinstance(value, list) and value else value
    return last.text if isinstance(last, BaseMessage) else None


def _shown(value: object) -> object:
    """Messages as their text, without the random ids that would make a replay differ."""
    if isinstance(value, Overwrite):
        return _shown(value.value)
    if isinstance(value, list):
        shown = [_shown(item) for item in value]
        return shown[0] if len(value) == 1 and isinstance(value[0], BaseMessage) else shown
    if isinstance(value, AIMessage) and not value.text:
        return ", ".join(f"{call['name']}({as_text(call['args'])})" for call in value.tool_calls)
    return value.text if isinstance(value, BaseMessage) else value


def _resumption(paused: list[Interrupt], stage: Stage) -> Command[Any] | None:
    """An interrupt is put to the trial's human. After a breakpoint the graph just goes on."""
    replies = {pause.id: stage.ask_person(as_text(pause.value)) for pause in paused}
    return Command(resume=replies) if replies else None


class _Roles(BaseCallbackHandler):
    """A call belongs to the outermost node that it is made in."""

    run_inline = True

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._floors: dict[UUID, int] = {}

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **about: Any) -> None:
        node = _node(about["metadata"])
        if node and node == about.get("name"):  # for calls that do not go through LangChain
            self._floors[run_id] = self._stage.take_floor(node)

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **about: Any
    ) -> None:
        cues = [message.content for message in messages[0] if isinstance(message.content, str)]
        self._floors[run_id] = self._stage.take_floor(_node(about["metadata"]), cues)

    def _leave(self, outcome: Any, *, run_id: UUID, **about: Any) -> None:
        if run_id in self._floors:
            self._stage.leave_floor(self._floors.pop(run_id))

    on_chain_end = on_chain_error = on_llm_end = on_llm_error = _leave  # type: ignore[assignment]


def _node(metadata: Mapping[str, str] | None) -> str:
    return (metadata or {}).get("langgraph_checkpoint_ns", "").partition(":")[0]
