"""One Microsoft Agent Framework agent with a tool. Its client speaks the Responses API."""

import asyncio
import json
import sys

from agent_framework import Agent
from agent_framework.openai import OpenAIChatClient


def multiply(a: float, b: float) -> float:
    """The product of two numbers."""
    return a * b


agent = Agent(
    client=OpenAIChatClient(),
    instructions="Solve the problem briefly. End with 'Answer: <number>'.",
    tools=[multiply],
)
print(asyncio.run(agent.run(json.load(sys.stdin)["question"])).text)
