"""Sorts a provider's failures by what to do about them."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Literal

LONGEST_WAIT_SECONDS = 60
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    r"|exceeds? (?:the )?(?:available |model's |maximum )*context|input token count.{0,40}exceeds",
    re.I,
)
_CURES = {
    401: "Set OPENAI_API_KEY to a key for this provider.",
    402: "Add credit with the provider.",
    403: "Check that the key in OPENAI_API_KEY may use this model.",
    404: "Check --model, and --base-url, which usually ends in /v1.",
}


@dataclass(frozen=True)
class Failure:
    kind: Literal["transient", "overflow", "rejected", "fatal"]
    """`rejected` loses one trial. `fatal` would lose them all, so it stops the run."""
    message: str
    retry_after: float | None = None


def classify(status: int, body: Mapping[str, object], headers: Mapping[str, str]) -> Failure:
    error = body.get("error", body)
    fields = error if isinstance(error, dict) else {}
    if status == 200 and re.fullmatch(r"[45][0-9][0-9]", code := str(fields.get("code"))):
        status = int(code)
    text = " ".join(str(fields.get("message") or error or "no message")[:2000].split())[:400]
    message = f"HTTP {status}: {text}"
    labels = f"{fields.get('code')} {fields.get('type')}"
    if "insufficient_quota" in labels:
        return Failure("fatal", f"{message} {_CURES[402]}")
    if status in _CURES:
        return Failure("fatal", f"{message} {_CURES[status]}")
    if 300 <= status < 400:
        return Failure("fatal", f"HTTP {status}: a redirect. Give its target as --base-url.")
    if status != 429 and _OVERFLOW.search(f"{labels} {text}"):
        return Failure("overflow", message)
    if 400 <= status < 500 and status not in (408, 409, 429):
        return Failure("rejected", message)
    return Failure("transient", message, _retry_after(headers))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    milliseconds, value = headers.get("retry-after-ms"), headers.get("retry-after", "")
    try:
        seconds = float(milliseconds) / 1000 if milliseconds else float(value)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return min(seconds, LONGEST_WAIT_SECONDS) if seconds > 0 else 0
