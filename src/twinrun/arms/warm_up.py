"""Makes each library's first calls in the process that forks trials, so that no trial has to.

A first call imports modules and builds schemas, at several times the cost of a whole trial. These
go to a stand-in on loopback, and leave no client, thread or event loop for a trial to inherit.
"""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx
import openai
from pydantic import BaseModel

from twinrun.arms.clients import HTTP, TLS, GatewayTransport
from twinrun.config.environment import stand_in
from twinrun.core.json_values import Json
from twinrun.scenarios.builtin import WORKFLOWS
from twinrun.scenarios.description import DescriptionFile, Role
from twinrun.scenarios.workflows.workflow import Workflow

_CALL = {"id": "call", "type": "function", "function": {"name": "echo", "arguments": '{"text":""}'}}
_MESSAGE = {"role": "assistant", "content": '{"text": ""}', "tool_calls": [_CALL]}
_COMPLETION: Json = {
    **{"id": "reply", "object": "chat.completion", "created": 0, "model": "model"},
    "choices": [{"index": 0, "finish_reason": "stop", "message": _MESSAGE}],
    "usage": {
        **{"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        **{"prompt_tokens_details": {}, "completion_tokens_details": {}},
    },
}
_THREAD: Any = [
    *({"role": role, "content": "text"} for role in ("system", "user")),
    _MESSAGE,
    {"role": "tool", "tool_call_id": "call", "content": "text"},
]
_TOOLS: Any = [{"type": "function", "function": {"name": "echo", "parameters": {"type": "object"}}}]
CALLS_TO_SPECIALISE = 8
"""Python speeds a function up once it has run this often, which few do in one short trial."""
_done: set[str] = set()


class Form(BaseModel):
    text: str


async def echo(text: str) -> str:
    """Returns the text."""
    return text


def warm_up() -> None:
    """Warms those of the loaded libraries that are still cold."""
    for library in [name for name in _FIRST_CALLS if name in sys.modules and name not in _done]:
        _done.add(library)
        with stand_in({"/v1/chat/completions": _COMPLETION}) as gateway:
            _FIRST_CALLS[library]({"base_url": gateway.base_url, "api_key": gateway.token})


def _twinrun(address: Json) -> None:
    DescriptionFile(WORKFLOWS / "support" / "scenario.toml").checked()  # which loads chardet
    role = Role(name="role", prompt="Answer {question}.", tools=("echo",))
    Workflow(task="{question}", roles=[role], tools=[echo], scorer={"kind": "exact"})


def _openai(address: Json) -> None:
    with httpx.Client(trust_env=False, verify=TLS) as http:
        client = openai.OpenAI(**address, http_client=http)  # type: ignore[arg-type]
        client.chat.completions.create(model="model", messages=_THREAD, tools=_TOOLS)
        client.chat.completions.parse(model="model", messages=_THREAD, response_format=Form)

    async def call() -> None:
        as_an_app_would = openai.DefaultAsyncHttpxClient(trust_env=False, verify=TLS)
        for http in (_async_http(), as_an_app_would):
            async with openai.AsyncOpenAI(**address, http_client=http) as client:
                await client.chat.completions.create(model="model", messages=_THREAD, tools=_TOOLS)

    asyncio.run(call())


def _langgraph(address: Json) -> None:
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph

    builder = StateGraph(MessagesState).add_node("node", lambda state: {}).add_edge(START, "node")
    graph: Any = builder.compile(InMemorySaver())
    given = {"messages": _THREAD[1:2]}, {"configurable": {"thread_id": "1"}}

    async def stream() -> None:
        async for _ in graph.astream(*given, stream_mode=["updates", "values"]):
            pass

    graph.invoke(*given)
    asyncio.run(stream())


def _chat_model(address: Json) -> None:
    asyncio.run(_chat_openai(address).with_structured_output(Form).ainvoke(_THREAD))


def _langchain_agent(address: Json) -> None:
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolErrorMiddleware
    from langgraph.errors import GraphRecursionError

    async def call(model: Any) -> None:
        errors = ToolErrorMiddleware(lambda *_: "text")
        for _ in range(CALLS_TO_SPECIALISE):
            agent: Any = create_agent(model, [echo], system_prompt="text", middleware=[errors])
            with suppress(GraphRecursionError):  # since the stand-in always calls the tool again
                await agent.ainvoke({"messages": _THREAD[1:2]}, {"recursion_limit": 2})

    asyncio.run(call(_chat_openai(address)))


def _chat_openai(address: Json) -> Any:
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="model", **address, http_client=HTTP, http_async_client=_async_http())


def _async_http() -> openai.DefaultAsyncHttpxClient:
    return openai.DefaultAsyncHttpxClient(trust_env=False, transport=GatewayTransport())


_FIRST_CALLS: dict[str, Callable[[Json], None]] = {
    "twinrun": _twinrun,
    "openai": _openai,
    "langgraph.graph": _langgraph,
    "langchain_openai": _chat_model,
    "langchain.agents": _langchain_agent,
}
