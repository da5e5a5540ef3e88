"""A solver and a checker talk until the checker agrees."""

import json
import os
import sys

from autogen import ConversableAgent, LLMConfig

question = json.load(sys.stdin)["question"]
config = LLMConfig({"model": os.environ["OPENAI_MODEL"], "price": [0, 0]})
solver = ConversableAgent(
    "solver",
    "Solve the problem briefly. End with 'Answer: <number>'.",
    is_termination_msg=lambda message: "CORRECT" in (message["content"] or "").split(),
    human_input_mode="NEVER",
    llm_config=config,
)
checker = ConversableAgent(
    "checker",
    "Check the solution. Reply CORRECT, or say what is wrong.",
    human_input_mode="NEVER",
    llm_config=config,
)

# autogen reports on standard output, which is for the answer.
answers, sys.stdout = sys.stdout, sys.stderr
chat = checker.initiate_chat(solver, message=question, max_turns=3, silent=True)
print([m["content"] for m in chat.chat_history if m["name"] == "solver"][-1], file=answers)
