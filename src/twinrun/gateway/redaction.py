"""Keeps the key, and secrets in the provider's address, out of all that is stored or shown."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from yarl import URL

REDACTED = "[redacted]"
SHORTEST_SECRET = 8
_TOKEN = re.compile(r"^sk-|(?=[a-zA-Z]{0,19}\d)[a-zA-Z0-9]{20}|(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Redactor:
    def __init__(self, api_key: str, *addresses: str) -> None:
        found = {api_key, *(secret for url in addresses for secret in _secrets_in(URL(url)))}
        secrets = sorted((s for s in found if len(s) >= SHORTEST_SECRET), key=len, reverse=True)
        self._in_errors = _any_of(secrets)
        self._in_replies = _any_of([secret for secret in secrets if not _could_be_said(secret)])

    def error(self, value: Any) -> Any:
        return _redacted(value, self._in_errors)

    def reply(self, value: Any) -> Any:
        """Spares placeholder keys such as "anything", since cutting a word changes an answer."""
        return _redacted(value, self._in_replies)


def public_address(base_url: str, api_key: str) -> str:
    """The provider's address as a run may store and show it."""
    bare = URL(base_url).with_user(None).with_query(None).with_fragment(None)
    path = Redactor(api_key, base_url).error(bare.raw_path)
    return f"{bare.origin()}{path}".rstrip("/")


def _secrets_in(url: URL) -> Iterator[str]:
    if url.user or url.password:
        login = f"{url.user or ''}:{url.password or ''}"
        yield from (url.user or "", url.password or "", base64.b64encode(login.encode()).decode())
    for name, value in url.query.items():
        if name != "api-version":
            yield value or name
    yield from (part for part in url.parts if _TOKEN.search(part))


def _could_be_said(secret: str) -> bool:
    return len(secret) < 20 and not (re.search(r"\d", secret) and re.search("[a-zA-Z]", secret))


def _any_of(secrets: list[str]) -> re.Pattern[str] | None:
    spelt = ("".join(map(_spellings, secret)) for secret in secrets)
    return re.compile("|".join(spelt)) if secrets else None


def _spellings(character: str) -> str:
    """As it is, or escaped for an address or for JSON, which may itself be inside JSON."""
    in_url = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    plain = r"\\{0,7}" * (character in "/\"'\\") + re.escape(character)
    plain = "[ +]" if character == " " else plain
    return rf"(?:{plain}|\\{{1,4}}u(?i:{ord(character):04x})|(?i:{in_url}))"


def _redacted(value: Any, pattern: re.Pattern[str] | None) -> Any:
    if pattern is None:
        return value
    if isinstance(value, dict):
        return {_redacted(n, pattern): _redacted(item, pattern) for n, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, pattern) for item in value]
    return pattern.sub(REDACTED, value) if isinstance(value, str) else value
