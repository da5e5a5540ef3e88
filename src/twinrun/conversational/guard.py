"""Decides when a coder and a runner stop talking. autogen's own events misreport why they did."""

from dataclasses import dataclass, field

from twinrun.conversational.adapter import Message
from twinrun.replies import fingerprint, no_progress, says_stop
from twinrun.trial import StopReason


@dataclass
class Guard:
    model_decides: bool
    """Whether the stop word ends the chat. Otherwise the visible check does."""
    code: str | None = None
    passed: bool = False
    """Whether the latest code has run and passed the visible check."""
    _said_stop: bool = False
    _replies: list[str] = field(default_factory=list)

    def heard(self, reply: Message, code: str | None) -> None:
        self.code, self.passed = code, self.passed and code is None
        self._said_stop = says_stop(reply.get("content")) and not reply.get("tool_calls")
        self._replies.append(fingerprint(reply.get("content"), reply.get("tool_calls")))

    @property
    def reason(self) -> StopReason | None:
        # Beside code, the stop word counts only once that code has run and passed.
        model_is_done = self._said_stop and (self.code is None or self.passed)
        if model_is_done if self.model_decides else self.passed:
            return "finished"
        return "no_progress" if no_progress(self._replies) else None
