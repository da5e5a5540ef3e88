"""The shape of a scenario in which the model writes code and a visible check answers it."""

from abc import abstractmethod
from dataclasses import dataclass

from twinrun.sandbox import RunCode
from twinrun.scenarios.base import ExpectedT, InputT, Scenario
from twinrun.trial import Trial


@dataclass(frozen=True)
class Check:
    passed: bool
    feedback: str
    answer: str | None


class CodeLoop(Scenario[InputT, ExpectedT]):
    """`prompts` has `role` and `no_code` for every arm, and `stop` for a conversation."""

    shape = "code_loop"

    @abstractmethod
    def task(self, given: InputT) -> str:
        """The first user message."""

    @abstractmethod
    def read_reply(self, trial: Trial, reply: str | None) -> str | None:
        """Hands in any answer that a reply states in words, and returns its code, if any."""

    @abstractmethod
    def check(self, given: InputT, code: str, run_code: RunCode) -> Check:
        """The visible check: all the feedback that an arm gets."""

    def try_code(self, trial: Trial, code: str) -> Check:
        """Runs the visible check and hands in the answer that it yields."""
        check = self.check(trial.input, code, trial.run_code)
        if check.answer is not None:
            trial.hand_in(check.answer)
        return check
