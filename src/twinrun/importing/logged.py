"""What every format is read into, and single values as tracing tools spell them.

None stands for what the log does not say.
"""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
)

from twinrun.core.chat import Message
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import as_text
from twinrun.core.score import Score
from twinrun.core.trial import StopReason
from twinrun.scenarios.readers.rows import TOO_DEEP

Amount = TypeVar("Amount", int, Decimal)
LARGEST = 10**15
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Entry(NamedTuple):
    """A JSON value, and where it is in its file."""

    file: Path
    place: str
    value: object


@contextmanager
def errors_at(file: Path, place: str) -> Iterator[None]:
    """Turns a fault in a log into an error that names its place."""
    try:
        yield
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(map(str, error["loc"])) or "a value"
        cause = "is missing" if error["type"] == "missing" else f"cannot be {error['input']!r:.80}"
        raise TwinrunError(
            f"{file}, {place}: {key} {cause} ({error['msg']}). Mend it, or export the log again."
        ) from None
    except RecursionError:
        raise TwinrunError(f"{file}, {place}: {TOO_DEEP}.") from None
    except ValueError as error:
        raise TwinrunError(f"{file}, {place}: {error}.") from None


@dataclass(frozen=True)
class Tokens:
    """Cached tokens are part of input, and reasoning tokens part of output."""

    input: int | None = None
    output: int | None = None
    cached: int | None = None
    reasoning: int | None = None
    disagreement: str = ""
    """How the log's own total contradicts its counts, if it does."""

    def __bool__(self) -> bool:
        """Whether there is a count. Tracing tools write zeros where they have none."""
        return bool(self.sum)

    @property
    def sum(self) -> int:
        return (self.input or 0) + (self.output or 0)

    def reconciled(self, stated: int | None, other_input: int, other_output: int) -> "Tokens":
        """The reading of one call's counts that gives the total which the log states.

        Logs differ on whether the input holds the cache, and the output the reasoning. This is the
        format's usual reading, and `other_input` and `other_output` turn it into the other one.
        """
        if not self:
            return self
        readings = [
            replace(self, input=sent, output=received)
            for sent, received in product(
                (self.input, (self.input or 0) + other_input),
                (self.output, (self.output or 0) + other_output),
            )
            if sent is None or sent >= (self.cached or 0)
        ] or [self]
        usual = readings[0]
        if not stated:
            return usual
        if fitting := [own for own in readings if own.sum == stated]:
            return fitting[0]
        said = f"It states a total of {stated:,} tokens beside counts that add up to {usual.sum:,}"
        if stated < usual.sum or not usual.input:
            return Tokens(disagreement=f"{said}, so the tokens are unknown.")
        # As in a metered run: some providers count the model's reasoning only in the total.
        return replace(
            usual, output=stated - usual.input, disagreement=f"{said}. The rest is taken as output."
        )

    @classmethod
    def total(cls, parts: Iterable["Tokens"]) -> "Tokens":
        listed = list(parts)
        known = [part or cls() for part in listed]
        return cls(
            total(part.input for part in known),
            total(part.output for part in known),
            total(part.cached for part in known),
            total(part.reasoning for part in known),
            next(filter(None, (part.disagreement for part in listed)), ""),
        )


@dataclass(frozen=True, kw_only=True)
class LoggedCall:
    sent: Sequence[Message] = ()
    reply: Message | None = None
    tokens: Tokens = Tokens()
    cost: Decimal | None = None
    start: int | None = None
    """In nanoseconds, as is `end`."""
    end: int | None = None
    model: str = ""
    role: str = ""
    response_id: str = ""
    error: str = ""
    truncated: bool = False
    is_embedding: bool = False

    @property
    def is_turn(self) -> bool:
        return not (self.error or self.is_embedding)


@dataclass(frozen=True, kw_only=True)
class LoggedTrial:
    file: Path
    place: str
    """Where it is in its file, for a message."""
    identity: str
    """The same each time that this trial is imported."""
    joined: Sequence[str] = ()
    """The ids of other traces, which only logged its calls again."""
    source: str = ""
    """Of a list of messages, which has no id of its own: a digest of its file up to its end."""
    beginnings: Sequence[str] = ()
    """Of a list of messages: a digest of its text up to each message."""
    sources: Sequence[object]
    """The JSON in which `--column` looks for a key, in this order."""
    usual_keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Where its format keeps a field, unless `--column` says otherwise."""
    calls: Sequence[LoggedCall] = ()
    task: str = ""
    answer: str | None = None
    expected: object = None
    tokens: Tokens = Tokens()
    cost: Decimal | None = None
    seconds: float | None = None
    stop_reason: StopReason | None = None
    detail: str = ""
    tool_calls: int | None = None
    tool_errors: int | None = None
    scenario: str | None = None
    arm: str | None = None
    is_scripted: bool = False
    disagreements: Sequence[str] = ()
    """A sentence for each of the log's own totals that its parts do not give."""
    case: str = ""
    """This and the fields after it come from `--column` and `--scenario`, and not from a format."""
    has_named_case: bool = False
    score: Score | None = None
    tags: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.file}, {self.place}"

    @property
    def figures(self) -> tuple[object, ...]:
        """Its score, cost, seconds and tokens."""
        score = self.score.value if self.score else None
        return score, self.cost, self.seconds, self.tokens.sum or None

    @property
    def has_times(self) -> bool:
        return bool(self.calls) and all(c.start and c.end and c.end > c.start for c in self.calls)

    @property
    def times(self) -> list[tuple[float, float]]:
        """Each call's start and length in seconds, or else a tick for each, to keep their order."""
        if not self.has_times:
            return [(tick, 1) for tick in range(len(self.calls))]
        spans = [(call.start or 0, call.end or 0) for call in self.calls]
        first = min(start for start, _ in spans)
        rounded = [[round((moment - first) / 1e9, 6) for moment in span] for span in spans]
        return [(start, end - start) for start, end in rounded]


def total(amounts: Iterable[Amount | None]) -> Amount | None:
    """The sum, which is unknown if a part is, since that of the others would flatter the arm."""
    listed = list(amounts)
    known = [amount for amount in listed if amount is not None]
    return sum(known[1:], known[0]) if known and len(known) == len(listed) else None


def task_in(messages: Iterable[Message]) -> str:
    return next((message.content for message in messages if message.role == "user"), "")


def last_words(replies: Sequence[Message | None]) -> str | None:
    return next((r.content for r in reversed(replies) if r and r.content.strip()), None)


def parsed(value: object) -> object:
    """Reads a list or an object that an export holds as JSON in a text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(value)
    return value


def keyword(text: str) -> str:
    """A role or a type, however it was typed."""
    return unicodedata.normalize("NFKC", text).strip().rstrip(".").lower()


def lookup(source: object, key: str) -> object:
    """The value under a key, in which a dot may be part of a name, or lead into an object."""
    if not isinstance(found := parsed(source), dict):
        return None
    if found.get(key) is not None or "." not in key:
        return found.get(key)
    for dot in (place for place, mark in enumerate(key) if mark == "."):
        if (inner := lookup(found.get(key[:dot]), key[dot + 1 :])) is not None:
            return inner
    return None


def under(*keys: str, default: object = None) -> Any:
    """A model's field that any of these keys may hold. A slash leads into an object."""
    return Field(default, validation_alias=AliasChoices(*map(_path, keys)))


def _path(key: str) -> AliasPath:
    first, *steps = key.split("/")
    return AliasPath(first, *(int(step) if step.isdecimal() else step for step in steps))


def nanoseconds(moment: datetime | None) -> int | None:
    if moment is None:
        return None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return since // timedelta(microseconds=1) * 1000


def _blank_as_none(value: object) -> object:
    return None if value == "" else value


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()  # JSON can hold half a surrogate pair


_BLANK = BeforeValidator(_blank_as_none)
Text = Annotated[str, BeforeValidator(as_text), AfterValidator(_printable)]
Keyword = Annotated[Text, AfterValidator(keyword)]
Parsed = Annotated[object, BeforeValidator(parsed)]
Count = Annotated[Annotated[int, Field(ge=0, lt=LARGEST)] | None, _BLANK]
Dollars = Annotated[Annotated[Decimal, Field(ge=0, lt=LARGEST)] | None, _BLANK]
Seconds = Annotated[Annotated[float, Field(ge=0, lt=LARGEST)] | None, _BLANK]
Moment = Annotated[datetime | None, _BLANK]
OR_EMPTY = BeforeValidator(lambda value: parsed(value) or {})
OR_NO_ITEMS = BeforeValidator(lambda value: parsed(value) or [])


class _Usage(BaseModel):
    prompt_tokens: Count = None
    input_tokens: Count = None
    output: Count = under("completion_tokens", "output_tokens")
    total: Count = under("total_tokens")
    cached: Count = under(
        "prompt_tokens_details/cached_tokens",
        "input_tokens_details/cached_tokens",
        "input_token_details/cache_read",
        "prompt_token_details/cache_read",
        "prompt_token_details/raw/cache_read",
    )
    reasoning: Count = under(
        "completion_tokens_details/reasoning_tokens",
        "output_tokens_details/reasoning_tokens",
        "output_token_details/reasoning",
        "completion_token_details/reasoning",
        "completion_token_details/raw/reasoning",
        "reasoning_tokens",
    )
    cache_read: Count = under("cache_read_input_tokens", "input_tokens_cache_read")
    cache_write: Count = under("cache_creation_input_tokens", "input_tokens_cache_write")


def read_usage(value: object) -> Tokens:
    """Reads token counts as OpenAI, Anthropic, LangChain or Inspect writes them."""
    usage = _Usage.model_validate(parsed(value) or {})
    cached = usage.cache_read if usage.cached is None else usage.cached
    apart = (usage.cache_read or 0) + (usage.cache_write or 0)
    sent, other_input = usage.prompt_tokens, apart or cached or 0
    if sent is None and usage.input_tokens is not None:
        # Anthropic and newer versions of Inspect count the cache's tokens apart from the input.
        sent, other_input = usage.input_tokens + apart, -apart or other_input
    tokens = Tokens(sent, usage.output, cached, usage.reasoning)
    return tokens.reconciled(usage.total, other_input, usage.reasoning or 0)
