"""Sends one attempt to an OpenAI-compatible provider. Only this module holds the real key."""

import asyncio
import json
import re
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import aiohttp
from yarl import URL

from twinrun.gateway import embeddings
from twinrun.gateway.failures import Failure, classify
from twinrun.gateway.stream import assemble
from twinrun.gateway.usage import read_usage
from twinrun.store import Usage
from twinrun.store.records import Json

# What to send in place of a parameter that the provider refuses; None drops it.
FALLBACKS = {"max_tokens": "max_completion_tokens", "temperature": None, "seed": None}
_UNSUPPORTED = re.compile(r"unsupported|not support|unknown|unrecognized|not permitted", re.I)


@dataclass(frozen=True)
class Attempt:
    """With neither a reply nor a failure, the trial's time ran out."""

    seconds: float
    usage: Usage
    reply: Json | None = None
    failure: Failure | None = None


class Provider:
    def __init__(self, http: aiohttp.ClientSession, base_url: str, api_key: str) -> None:
        base = URL(base_url)
        self._http = http
        self._base = base
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key and not base.user else {}
        self._secrets = [s for s in (api_key, base.password, *base.query.values()) if s]
        direct = is_loopback(base_url) or urllib.request.proxy_bypass(base.host or "")
        self._proxy = None if direct else urllib.request.getproxies().get(base.scheme)
        self.refused: set[str] = set()
        """Parameters that the provider refused. From then on no arm sends them."""
        self.has_answered = False

    async def send(self, request: Json, *, stream: bool, seconds: float) -> Attempt:
        body = {name: value for name, value in request.items() if name not in self.refused}
        body |= {new: request[n] for n in self.refused & set(request) if (new := FALLBACKS[n])}
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        attempt = await self._post("chat/completions", body, request, seconds, _usable, read_usage)
        return replace(attempt, failure=attempt.failure and self._adapt(attempt.failure, body))

    async def embed(self, request: Json, *, seconds: float) -> Attempt:
        body = embeddings.as_sent(request)
        return await self._post(
            "embeddings", body, request, seconds, embeddings.usable, embeddings.read_usage
        )

    async def _post(
        self,
        path: str,
        body: Json,
        request: Json,
        seconds: float,
        usable: Callable[[Json, Json], Json | None],
        read_usage: Callable[[Json, Json], Usage],
    ) -> Attempt:
        url = self._base.with_path(f"{self._base.path.rstrip('/')}/{path}", keep_query=True)
        received, response = bytearray(), None
        start = time.monotonic()
        try:
            async with (
                asyncio.timeout(seconds),
                self._http.post(
                    url,
                    json=body,
                    headers=self._headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                ) as response,
            ):
                self.has_answered = True
                async for chunk in response.content.iter_any():
                    received += chunk
        except (aiohttp.ClientError, TimeoutError) as error:
            if not isinstance(error, aiohttp.ClientError):
                return Attempt(seconds, read_usage(self._decode(received), request))
            if response is None:
                failure = Failure("transient", self._redact(f"No answer: {error}."))
                return Attempt(time.monotonic() - start, Usage(), failure=failure)
        elapsed = time.monotonic() - start
        assert response is not None
        payload = self._decode(received)
        reply = usable(payload, request) if response.status == 200 else None
        billed = reply or payload.get("usage") or payload.get("choices")
        usage = read_usage(payload, request) if billed else Usage()
        if reply:
            return Attempt(elapsed, usage, reply)
        failure = classify(response.status, payload, response.headers)
        failure = replace(failure, message=self._redact(failure.message))
        return Attempt(elapsed, usage, failure=failure)

    def _adapt(self, failure: Failure, body: Json) -> Failure:
        if failure.kind == "rejected" and _UNSUPPORTED.search(failure.message):
            for name in FALLBACKS:
                if name in body and re.search(rf"\b{name}\b", failure.message):
                    self.refused.add(name)
                    return Failure("transient", failure.message, retry_after=0)
        return failure

    def _decode(self, received: bytearray) -> Json:
        text = self._redact(received.decode("utf-8-sig", errors="replace"), shortest=20)
        try:
            streamed = re.match(r"\s*(?:data|event|id|retry)?:", text)
            payload = assemble(text) if streamed else json.loads(text)
            # Half a surrogate pair would crash the arm's client when it sends the history back.
            payload = json.loads(json.dumps(payload, ensure_ascii=False).encode(errors="replace"))
        except (ValueError, RecursionError):
            return {"error": text}
        if isinstance(payload, list) and payload:
            payload = payload[0]
        return payload if isinstance(payload, dict) else {"error": text}

    def _redact(self, text: str, shortest: int = 8) -> str:
        """Replies keep shorter keys, which are placeholders such as "anything", and real words."""
        for secret in self._secrets:
            if len(secret) >= shortest:
                text = text.replace(secret, "[redacted]")
        return text


def is_loopback(url: str) -> bool:
    return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", URL(url).host or ""))


def _usable(payload: Json, request: Json) -> Json | None:
    """The completion, with the fields that clients rely on, unless it holds no reply."""
    choices = payload.get("choices")
    if payload.get("error") or not isinstance(choices, list) or not choices:
        return None
    whole = []
    for index, choice in enumerate(choices):
        if not isinstance(choice, dict) or not isinstance(message := choice.get("message"), dict):
            return None
        if choice.get("error") or choice.get("finish_reason") == "error":
            return None
        message = message | {"role": "assistant", "content": _as_text(message.get("content"))}
        reason = choice.get("finish_reason") or "stop"
        whole.append(choice | {"index": index, "message": message, "finish_reason": reason})
    defaults = {"id": "", "created": 0, "object": "chat.completion"}
    return (
        defaults | payload | {"model": payload.get("model") or request["model"], "choices": whole}
    )


def _as_text(content: Any) -> str | None:
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return None if content is None else str(content)
