from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from twinrun.sandbox import RunCode

InputT = TypeVar("InputT", bound=BaseModel)
ExpectedT = TypeVar("ExpectedT")


@dataclass(frozen=True)
class Case(Generic[InputT, ExpectedT]):
    id: str
    input: InputT
    expected: ExpectedT


class Scenario(ABC, Generic[InputT, ExpectedT]):
    """A task family. `expected` must be plain JSON, since runs store their cases."""

    name: str
    summary: str
    input_type: type[InputT]
    shape: str
    """The module in `conversational/`, `graph/` and `single/` that holds this scenario's arms."""
    prompts: Mapping[str, str]
    """Every fixed text that an arm sends. Runs record their digest."""

    @abstractmethod
    def cases(self, count: int, seed: int) -> list[Case[InputT, ExpectedT]]:
        """Up to `count` built-in cases. A smaller count gives a prefix of a larger one."""

    @abstractmethod
    def read_case(self, row: Mapping[str, Any], default_id: str) -> Case[InputT, ExpectedT]:
        """One row of a user's file. Raises ValueError with the cause and the cure."""

    @abstractmethod
    def score(self, case: Case[InputT, ExpectedT], answer: str, run_code: RunCode) -> bool:
        """Whether an answer is right, by the hidden check."""
