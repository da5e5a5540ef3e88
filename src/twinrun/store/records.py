from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from twinrun.sandbox import Execution
from twinrun.trial import StopReason

Json = dict[str, Any]
CallResult = Literal["reply", "embedding", "provider_error", "context_overflow", "timeout"]


class TrialId(NamedTuple):
    scenario: str
    case: str
    arm: str
    repeat: int

    def __str__(self) -> str:
        return f"{self.scenario}, case {self.case}, {self.arm}, repeat {self.repeat}"


@dataclass(frozen=True)
class Usage:
    """Cached tokens are part of input, and reasoning tokens part of output."""

    input: int = 0
    cached: int = 0
    output: int = 0
    reasoning: int = 0
    basis: Literal["reported", "reconciled", "estimated", "unknown"] = "reported"


@dataclass(frozen=True)
class Call:
    """One attempt sent to the provider. Attempts at one request share `key` and `occurrence`."""

    key: str
    occurrence: int
    role: str
    result: CallResult
    reply: Json | None
    error: str
    usage: Usage
    cost: Decimal | None
    spent: Decimal
    """What this run paid, which counts against its budget. Nothing for a replayed call."""
    started: float
    """Seconds on the trial's clock, which runs only while the model or the sandbox works."""
    seconds: float
    request_characters: int
    replayed: bool = False


@dataclass(frozen=True)
class CodeRun:
    key: str
    occurrence: int
    purpose: Literal["arm", "score"]
    execution: Execution
    seconds: float


@dataclass(frozen=True)
class Step:
    turn: int
    name: str
    data: Json


@dataclass(frozen=True)
class Answer:
    turn: int
    text: str
    correct: bool | None


@dataclass(frozen=True)
class Outcome:
    stop_reason: StopReason
    success: bool | None
    turns: int
    seconds: float
    detail: str
    """The traceback, provider's error or replay difference behind the stop reason."""
