"""The HTTP face of the gateway. It serves only holders of a live trial's token."""

import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from aiohttp import web

from twinrun.gateway.meter import Meter, Refused
from twinrun.gateway.stream import as_events
from twinrun.trial import ROLE_HEADER

LARGEST_REQUEST_BYTES = 64 * 1024**2


class Gateway:
    def __init__(self) -> None:
        self.base_url = ""
        self._meters: dict[str, Meter] = {}

    @asynccontextmanager
    async def serving(self) -> AsyncIterator["Gateway"]:
        app = web.Application(client_max_size=LARGEST_REQUEST_BYTES)
        app.router.add_post("/v1/chat/completions", self._chat)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
            self.base_url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
            yield self
        finally:
            await runner.cleanup()

    @contextmanager
    def admit(self, meter: Meter) -> Iterator[str]:
        """A token that is good until the trial ends."""
        token = f"trial-{secrets.token_hex(24)}"
        self._meters[token] = meter
        try:
            yield token
        finally:
            del self._meters[token]

    async def _chat(self, request: web.Request) -> web.Response:
        meter = self._meters.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if meter is None:
            return _error(401, "invalid_api_key", "This is not the token of a live trial.")
        try:
            body = await request.json()
            valid = body["messages"] and all(isinstance(m, dict) for m in body["messages"])
            include_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            valid = False
        if not valid:
            return _error(400, "invalid_request", "Send a JSON object with a list of `messages`.")
        try:
            completion = await meter.complete(body, request.headers.get(ROLE_HEADER, ""))
        except Refused as refusal:
            if refusal.code == "context_overflow":
                return _error(400, "context_length_exceeded", str(refusal))
            return _error(402, refusal.code, str(refusal))  # clients retry a 429, but not a 402
        except Exception as error:
            meter.fault = error
            return _error(402, "run_halted", "The gateway failed.")
        if body.get("stream"):
            events = as_events(completion, include_usage=include_usage)
            return web.Response(text=events, content_type="text/event-stream")
        return web.json_response(completion)


def _error(status: int, code: str, message: str) -> web.Response:
    error = {"message": message, "type": "twinrun", "code": code}
    return web.json_response({"error": error}, status=status)
