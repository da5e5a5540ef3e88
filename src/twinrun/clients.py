"""Connects arms to the gateway."""

import httpx
import openai

from twinrun.trial import ROLE_HEADER, Trial


class SharedClient(httpx.Client):
    """One pool per process: each new client builds an SSL context, tripling a short trial's CPU."""

    def __deepcopy__(self, memo: object) -> "SharedClient":
        return self  # autogen copies its configuration


# No timeout, since the gateway owns it. No proxy, since the gateway is on loopback.
HTTP = SharedClient(timeout=None, trust_env=False, limits=httpx.Limits(max_connections=None))


def ask(trial: Trial, role: str, messages: list[dict[str, str]]) -> str:
    """One chat completion. The gateway adds the run's sampling settings."""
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
    )
    return completion.choices[0].message.content or ""


def opening(instructions: str, task: str) -> list[dict[str, str]]:
    return [{"role": "system", "content": instructions}, {"role": "user", "content": task}]
