"""Connects autogen to the gateway and to the trial's record."""

from typing import Any

from autogen import ConversableAgent, LLMConfig
from autogen.io import IOStream

from twinrun.clients import HTTP
from twinrun.trial import ROLE_HEADER, Trial

Message = dict[str, Any]


def llm_config(trial: Trial, role: str) -> LLMConfig:
    # Retries and prices are the gateway's. A cache would answer one repeat with another's reply.
    entry = {
        "model": trial.model,
        "base_url": trial.base_url,
        "api_key": trial.api_key,
        "http_client": HTTP,
        "default_headers": {ROLE_HEADER: role},
        "max_retries": 0,
        "price": [0, 0],
    }
    return LLMConfig(entry, cache_seed=None)


def as_message(message: Message | str) -> Message:
    return {"content": message} if isinstance(message, str) else message


def chat(
    trial: Trial, first: ConversableAgent, second: ConversableAgent, task: str, max_turns: int
) -> None:
    """Runs a two-agent chat in silence, recording each message as a step."""

    def record(sender: ConversableAgent, message: Message | str, **_: object) -> Message | str:
        said = as_message(message)
        trial.step(sender.name, {n: said[n] for n in ("content", "tool_calls") if said.get(n)})
        return message

    for agent in (first, second):
        agent.register_hook("process_message_before_send", record)
    with IOStream.set_default(_NoConsole()):  # `silent` alone still prints
        first.initiate_chat(
            second, message=task, max_turns=max_turns, silent=True, summary_method=None
        )


class _NoConsole:
    def print(self, *objects: object, **options: object) -> None: ...

    def send(self, message: object) -> None: ...

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        return ""
