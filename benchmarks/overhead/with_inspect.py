"""The scenario under Inspect AI, with its log and a scorer. It sends what the graph sends.

python with_inspect.py URL CASES CONCURRENCY LOG_FOLDER
"""

import sys
import tomllib
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, get_model
from inspect_ai.scorer import match
from inspect_ai.solver import Generate, Solver, TaskState, solver

ROLES = tomllib.loads(Path(__file__).with_name("scenario.toml").read_text())["roles"]


@solver
def in_turn() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        reply = ""
        for role in ROLES:
            said = ChatMessageUser(content=f"{state.input_text}\n\n{reply}".strip())
            state.output = await get_model().generate(
                [ChatMessageSystem(content=role["prompt"]), said]
            )
            reply = state.output.completion
        return state

    return solve


if __name__ == "__main__":
    url, cases, concurrency, folder = sys.argv[1:]
    dataset = json_dataset(cases, FieldSpec(input="question", target="answer"))
    (log,) = inspect_ai.eval(
        inspect_ai.Task(dataset, solver=in_turn(), scorer=match(numeric=True)),
        model=get_model("openai/gpt-4o-mini", base_url=url, api_key="none", responses_api=False),
        max_connections=int(concurrency),
        log_dir=folder,
        display="none",
    )
    assert log.results and log.results.scores[0].metrics["accuracy"].value == 1
