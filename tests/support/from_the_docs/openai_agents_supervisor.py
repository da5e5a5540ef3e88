"""The support desk, after the OpenAI Agents SDK's guide to agents as tools."""

from agents import Agent, function_tool
from openai_agents_conversation import tell_the_model
from support_prompts import DESK_WITH_SUBAGENTS, ORDERS, PURPOSES, REFUNDS


def build(model, tools):
    def subagent(role, prompt, *names):
        own = [function_tool(tools[name], failure_error_function=tell_the_model) for name in names]
        agent = Agent(name=role, instructions=prompt, model=model(role), tools=own)
        return agent.as_tool(tool_name=f"ask_{role}", tool_description=PURPOSES[role])

    subagents = [
        subagent("refunds", REFUNDS, "get_order", "refund"),
        subagent("orders", ORDERS, "get_order", "cancel", "set_address"),
    ]
    return Agent(
        name="desk", instructions=DESK_WITH_SUBAGENTS, model=model("desk"), tools=subagents
    )
