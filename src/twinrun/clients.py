"""Connects arms to the gateway."""

from typing import Any

import httpx
import openai

from twinrun.trial import ROLE_HEADER, Trial


class SharedClient(httpx.Client):
    """One pool per process: each new client builds an SSL context, tripling a short trial's CPU."""

    def __deepcopy__(self, memo: object) -> "SharedClient":
        return self  # autogen copies its configuration


# No timeout, since the gateway owns it. No proxy, since the gateway is on loopback.
HTTP = SharedClient(timeout=None, trust_env=False, limits=httpx.Limits(max_connections=None))


def openai_client(trial: Trial, role: str = "") -> openai.OpenAI:
    """Its calls are metered for this trial, under this role."""
    return openai.OpenAI(**_connection(trial, role), http_client=HTTP)  # type: ignore[arg-type]


def async_openai_client(trial: Trial, role: str = "") -> openai.AsyncOpenAI:
    direct = openai.DefaultAsyncHttpxClient(trust_env=False)
    return openai.AsyncOpenAI(**_connection(trial, role), http_client=direct)


def complete(
    trial: Trial, role: str, messages: list[dict[str, Any]], **parameters: Any
) -> dict[str, Any]:
    """One chat completion's message. The gateway adds the run's sampling settings."""
    completion = openai_client(trial, role).chat.completions.create(
        model=trial.model,
        messages=messages,  # type: ignore[arg-type]
        **parameters,
    )
    wanted = {"role", "content", "tool_calls"}
    return dict(completion.choices[0].message.model_dump(include=wanted, exclude_none=True))


def ask(trial: Trial, role: str, messages: list[dict[str, Any]]) -> str:
    """The text of the model's reply."""
    return str(complete(trial, role, messages).get("content", ""))


def _connection(trial: Trial, role: str) -> dict[str, Any]:
    address = {"base_url": trial.base_url, "api_key": trial.api_key}
    return address | {"default_headers": {ROLE_HEADER: role}, "max_retries": 0, "timeout": None}


def opening(instructions: str, *task: str) -> list[dict[str, Any]]:
    said = "\n\n".join(filter(None, task))
    return [{"role": "system", "content": instructions}, {"role": "user", "content": said}]
