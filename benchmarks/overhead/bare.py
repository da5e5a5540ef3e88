"""The scenario on a framework alone: one connection pool, and no metering, store or scoring.

python bare.py graph|conversation URL CASES CONCURRENCY
"""

import json
import sys
import tomllib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import httpx

MODEL = "gpt-4o-mini"
ROLES = tomllib.loads(Path(__file__).with_name("scenario.toml").read_text())["roles"]


class SharedClient(httpx.Client):
    def __deepcopy__(self, memo: object) -> "SharedClient":
        return self


HTTP = SharedClient(trust_env=False, limits=httpx.Limits(max_connections=None))


def graph(url: str) -> Callable[[str], str]:
    import openai
    from langgraph.graph import END, START, StateGraph
    from pydantic import BaseModel

    class State(BaseModel):
        task: str
        reply: str = ""

    client = openai.OpenAI(base_url=url, api_key="none", http_client=HTTP, max_retries=0)

    def speak(prompt: str, state: State) -> dict[str, Any]:
        said = f"{state.task}\n\n{state.reply}".strip()
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": said}]
        completion = client.chat.completions.create(model=MODEL, messages=messages)
        return {"reply": completion.choices[0].message.content}

    builder = StateGraph(State)
    for role in ROLES:
        builder.add_node(role["name"], partial(speak, role["prompt"]))
    for before, after in pairwise([START, *(role["name"] for role in ROLES), END]):
        builder.add_edge(before, after)
    compiled = builder.compile()
    return lambda task: compiled.invoke(State(task=task))["reply"]


def conversation(url: str) -> Callable[[str], str]:
    from autogen import AssistantAgent, ConversableAgent, GroupChat, GroupChatManager, LLMConfig

    entry = {"model": MODEL, "base_url": url, "api_key": "none", "http_client": HTTP}
    config = LLMConfig(entry | {"max_retries": 0, "price": [0, 0]}, cache_seed=None)

    def run(task: str) -> str:
        # Agents hold the thread, so each trial needs its own.
        agents = [AssistantAgent(role["name"], role["prompt"], config) for role in ROLES]
        group = GroupChat(
            agents,
            messages=[],
            max_round=len(agents) + 1,
            speaker_selection_method=lambda last, group: agents[len(group.messages) - 1],
        )
        manager = GroupChatManager(group, llm_config=False, silent=True)
        user = ConversableAgent("user", human_input_mode="NEVER")
        user.initiate_chat(manager, message=task, silent=True, summary_method=None)
        return group.messages[-1]["content"]

    return run


if __name__ == "__main__":
    arm, url, cases, concurrency = sys.argv[1:]
    tasks = [json.loads(line)["question"] for line in Path(cases).read_text().splitlines()]
    trial = {"graph": graph, "conversation": conversation}[arm](url)
    with ThreadPoolExecutor(int(concurrency)) as threads:
        assert all(answer.endswith("42.") for answer in threads.map(trial, tasks))
