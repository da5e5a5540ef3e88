"""`math` and `code-repair` as a chat. The model ends it, and each call is sent the whole thread."""

import sys
from typing import Any

from autogen import AssistantAgent, UserProxyAgent
from autogen.coding import CodeBlock, CodeResult

from twinrun.conversational.adapter import Message, as_message, chat, llm_config
from twinrun.conversational.guard import Guard
from twinrun.scenarios.code_loop import CodeLoop
from twinrun.trial import StopReason, Trial


class Executor:
    """An autogen code executor that uses the parser and the sandbox that all arms share."""

    def __init__(self, scenario: CodeLoop[Any, Any], trial: Trial, guard: Guard) -> None:
        self.scenario, self.trial, self.guard = scenario, trial, guard
        self.code_extractor = self

    def extract_code_blocks(self, message: object) -> list[CodeBlock]:
        return [CodeBlock(code=self.guard.code, language="python")] if self.guard.code else []

    def execute_code_blocks(self, code_blocks: list[CodeBlock]) -> CodeResult:
        check = self.scenario.try_code(self.trial, code_blocks[0].code)
        self.guard.passed = check.passed
        if not check.passed:
            return CodeResult(exit_code=1, output=check.feedback)
        return CodeResult(
            exit_code=0, output=f"{check.feedback}\n\n{self.scenario.prompts['stop']}"
        )

    def restart(self) -> None:
        """Each execution already starts afresh."""


def run(scenario: CodeLoop[Any, Any], trial: Trial) -> StopReason:
    prompts = scenario.prompts
    guard = Guard(model_decides=trial.options["stop"] != "check")

    def read(message: Message | str, **_: object) -> Message | str:
        reply = as_message(message)
        guard.heard(reply, scenario.read_reply(trial, reply.get("content")))
        return message

    def nudge(*_: object, **__: object) -> tuple[bool, str]:
        """Answers a reply without code, where autogen would send an empty message."""
        return True, prompts["stop" if guard.passed else "no_code"]

    coder = AssistantAgent(
        "coder",
        system_message=prompts["role"],
        llm_config=llm_config(trial, "coder"),
        max_consecutive_auto_reply=trial.max_turns,
        is_termination_msg=lambda message: message["name"] == "runner" and bool(guard.reason),
    )
    coder.register_hook("process_message_before_send", read)
    runner = UserProxyAgent(
        "runner",
        human_input_mode="NEVER",
        code_execution_config={"executor": Executor(scenario, trial, guard), "last_n_messages": 1},
        max_consecutive_auto_reply=trial.max_turns,
        is_termination_msg=lambda message: not guard.code and bool(guard.reason),
    )
    runner.register_reply(coder, nudge, position=sys.maxsize)

    # One round more than the cap, in which the last reply's code runs, as it does in the graph.
    chat(trial, runner, coder, scenario.task(trial.input), max_turns=trial.max_turns + 1)
    return guard.reason or "turn_limit"
