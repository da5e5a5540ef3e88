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


def complete(
    trial: Trial, role: str, messages: list[dict[str, Any]], **parameters: Any
) -> dict[str, Any]:
    """One chat completion's message. The gateway adds the run's sampling settings."""
    client = openai.OpenAI(
        base_url=trial.base_url,
        api_key=trial.api_key,
        http_client=HTTP,  # type: ignore[arg-type]
        max_retries=0,
        timeout=None,
    )
    completion = client.chat.completions.create(
        model=trial.model,
        messages=messages,  # type: ignore[arg-type]
        extra_headers={ROLE_HEADER: role},
        **parameters,
    )
    wanted = {"role", "content", "tool_calls"}
    return dict(completion.choices[0].message.model_dump(include=wanted, exclude_none=True))


def ask(trial: Trial, role: str, messages: list[dict[str, Any]]) -> str:
    return str(complete(trial, role, messages).get("content", ""))


def opening(instructions: str, *task: str) -> list[dict[str, Any]]:
    said = "\n\n".join(filter(None, task))
    return [{"role": "system", "content": instructions}, {"role": "user", "content": said}]
