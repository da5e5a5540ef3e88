"""What the coordinator and a trial's process say to each other, as a JSON list on each line.

The coordinator sends `[Start]`. The arm then sends `[number, kind, fields]` as often as it likes,
and gets `[number, error, result]` for each. A report has no number, and gets no answer. The last
line is `[null, "end", Ending]` or `[null, "end", Findings]`. `Referee.serve` has all the kinds.
"""

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field

from twinrun.arms.apps.app import Program
from twinrun.arms.options import Options
from twinrun.core.chat import Message
from twinrun.core.json_values import Json
from twinrun.scenarios.description import Description

END = "end"
REPORTS = ("step", "hand_in", "remember", "take_floor", "leave_floor")
Serve = Callable[[str, Json], Awaitable[Any] | Any]
"""Takes a kind of request and its fields. It is done with a report by the time that it returns, so
a call to the gateway never overtakes what the arm reported before it."""
UNDER_MAIN = 'Put what starts it under `if __name__ == "__main__":`.'


class Assignment(BaseModel, frozen=True):
    """One trial, as its process needs it. It holds no key and no expected result."""

    scenario: str
    """Its name or its path."""
    module: str
    """Whose `run` is the arm, unless that is a program."""
    program: Program | None
    arm: str
    options: Annotated[Options, Field(discriminator="pattern")]
    options_as_text: dict[str, str]
    input: Json
    model: str
    max_turns: int
    base_url: str = ""
    token: str = ""
    opening: tuple[Message, ...] = ()
    """The task, for an app or for a command that takes text."""
    state: str = ""
    """What a workflow's state is made from."""
    function_keys: Description | None = None
    """Of a workflow's description, those that name its tools and steps."""
    can_recall: bool = False
    """Whether a recording or an earlier attempt may hold the results of its tools."""

    def is_report(self, kind: str) -> bool:
        """Whether the arm goes on without waiting for an answer."""
        return kind in REPORTS or (kind == "recall" and not self.can_recall)


class Start(BaseModel, frozen=True):
    """The fork server may be older than the run, so each process is told where it stands."""

    assignment: Assignment
    is_probe: bool
    """Whether it only loads the trial's app or, if it has none, its scenario."""
    folder: str
    working_folder: str
    environment: dict[str, str]


class Findings(NamedTuple):
    """What a probe found."""

    problem: str | None
    modules: Sequence[str] = ()
    """Those that it imported, and that trials could inherit."""


class Declined(Exception):
    """A request of an arm's that the coordinator will not serve."""


class MachineLost(Exception):
    """What ran there can run again on another."""


def as_line(*values: object) -> bytes:
    return json.dumps(values, default=_plain).encode() + b"\n"


def _plain(value: object) -> object:
    """Also for what a user's graph keeps in its state, such as LangChain's messages."""
    if isinstance(value, Start | Assignment):
        return value.model_dump()
    return value.model_dump(exclude_defaults=True) if isinstance(value, BaseModel) else repr(value)
