"""The support desk, after LangChain's guide to skills, with tools that a loaded skill adds."""

from operator import add
from typing import Annotated, Literal

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.messages import SystemMessage, ToolMessage
from langchain.tools import ToolRuntime, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from langgraph_graph import handle_tool_errors
from support_prompts import DESK_WITH_SKILLS, ORDERS, PURPOSES, REFUNDS

PROMPTS = {"refunds": REFUNDS, "orders": ORDERS}
TOOLS = {"refunds": {"get_order", "refund"}, "orders": {"get_order", "cancel", "set_address"}}


class State(AgentState):
    loaded: Annotated[list[str], add]


@tool
def load_skill(name: Literal["refunds", "orders"], runtime: ToolRuntime) -> Command:
    """Get a skill's instructions and its tools."""
    result = ToolMessage(PROMPTS[name], tool_call_id=runtime.tool_call_id)
    return Command(update={"messages": [result], "loaded": [name]})


class Skills(AgentMiddleware):
    state_schema = State
    tools = (load_skill,)

    async def awrap_model_call(self, request, handler):
        listed = [f"- {name}: {purpose}" for name, purpose in PURPOSES.items()]
        prompt = SystemMessage("\n".join([request.system_message.text, *listed]))
        allowed = {"load_skill"}.union(*(TOOLS[name] for name in request.state["loaded"]))
        offered = [each for each in request.tools if each.name in allowed]
        return await handler(request.override(system_message=prompt, tools=offered))


def build(model, tools):
    return create_agent(
        model("assistant"),
        list(tools.values()),
        system_prompt=DESK_WITH_SKILLS,
        middleware=[Skills(), handle_tool_errors],
        checkpointer=InMemorySaver(),
    )
