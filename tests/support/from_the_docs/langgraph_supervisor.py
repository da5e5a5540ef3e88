"""The support desk, after LangChain's guide to subagents, with a tool for each."""

from langchain.agents import create_agent
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_graph import handle_tool_errors
from support_prompts import DESK_WITH_SUBAGENTS, ORDERS, PURPOSES, REFUNDS


def build(model, tools):
    def subagent(role, prompt, *names):
        own = [tools[name] for name in names]
        agent = create_agent(
            model(role), own, system_prompt=prompt, middleware=[handle_tool_errors]
        )

        @tool(f"ask_{role}", description=PURPOSES[role])
        async def ask(request: str):
            done = await agent.ainvoke({"messages": [("user", request)]})
            return done["messages"][-1].content

        return ask

    subagents = [
        subagent("refunds", REFUNDS, "get_order", "refund"),
        subagent("orders", ORDERS, "get_order", "cancel", "set_address"),
    ]
    return create_agent(
        model("desk"), subagents, system_prompt=DESK_WITH_SUBAGENTS, checkpointer=InMemorySaver()
    )
