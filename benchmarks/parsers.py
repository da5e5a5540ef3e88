"""Measures how each parser's time grows with hostile input. Exits 1 if one is not linear.

python benchmarks/parsers.py
"""

import gc
import json
import math
import sys
import time
from collections.abc import Callable

from twinrun.core.score import Submission
from twinrun.core.trial import Case, Input
from twinrun.gateway.credentials import Redactor
from twinrun.gateway.failures import classify
from twinrun.gateway.protocols.chat import decode, usable
from twinrun.gateway.protocols.usage import read_usage
from twinrun.scenarios.scorers.judge import WHOLE, read_verdicts
from twinrun.scenarios.scorers.panel import KINDS
from twinrun.text import numbers, replies

SMALL, LARGE = 5_000, 80_000
WORST_EXPONENT = 1.5
"""Halfway between linear and quadratic."""
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
REDACTOR = Redactor("sk-aaaaaaaaaaaa/aaaaaaaaaaaa1")


def event(delta: object) -> str:
    return f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n"


def answer(text: str) -> None:
    payload = decode(text.encode())
    read_usage(payload, REQUEST)
    if not usable(payload, REQUEST):
        classify(400, REDACTOR.error(payload), {})


# Each input is a start, a piece that is repeated, and an end.
SENT = [
    *[("", piece, "x") for piece in (" ", "[", "\\", "data:\n", "data: x\n\n", "sk-aaaaaaaa")],
    ("", event({"content": "a"}), ""),
    ("", event({"tool_calls": [{"function": {"arguments": "a"}}]}), ""),
    ('{"error": {"message": "', "exceeds the maximum ", '"}}'),
    ('{"usage": {"prompt_tokens": ', "9", "}}"),
    ('{"choices": [', '{"message": {}},', "{}]}"),
]
PIECES = [
    *(
        " ",
        "\t",
        "\n",
        " \n",
        "a",
        "a ",
        ".",
        ". ",
        "`",
        "```",
        "```\n",
        "~~~a",
        '"',
        "\u201c",
        "*",
    ),
    *("<think>", "<think>\n", "</think>", "TERMINATE ", "approved ", "not ", "not approved if "),
    *("1", "1 ", "1,", "1,000", "1.", "-", "answer ", "answer is ", "####", "\\boxed{", ":\n"),
    *("\\frac{1}", "def ", "=", "is "),
]
SAID = [
    (start, piece, "x") for start in ("x", "```\nx", "answer:\n", "approved") for piece in PIECES
]
SCORED = [
    (start, piece, end)
    for start, end in (("", "x"), ("$(", ")$"), ("```python\n", "\n```"))
    for piece in (
        *("(", "{", "}", "[", "$", "_", "^", "1^", "1 1/", "1e999 ", "9^99 ", "\u00b2", "\u00bd"),
        *("\\sqrt{", "\\text{", "\\frac", "\\boxed{1}", "#### 1\n", "Q: ?\n", "\u221a", ">>> "),
        *("PASS ", "PASS\n", "says: ", "tone: ", "tone\n", "final ", " and ", ", ", '{"a":'),
    )
]


def verdict(text: str) -> None:
    read_verdicts(text, [WHOLE], answer=text[len(text) // 2 :])


def criteria(text: str) -> None:
    read_verdicts(text, ["tone", "facts"], answer="a")


def scorer(kind: str, expected: object) -> Callable[[str], object]:
    found, case = KINDS[kind](kind=kind), Case("1", Input(), expected)
    return lambda text: found.score(case, Submission(text, run_code=None))


PARSERS: dict[str, tuple[Callable[[str], object], list[tuple[str, str, str]]]] = {
    "stream, usage and error": (answer, SENT),
    **{
        parser.__name__: (parser, SAID)
        for parser in (
            *(replies.python_blocks, replies.says_stop, replies.approves, replies.fingerprint),
            *(numbers.all_numbers, numbers.exact_number),
        )
    },
    **{
        parser.__name__: (parser, SAID + SCORED)
        for parser in (numbers.final_number, replies.solution, verdict, criteria)
    },
    **{
        f"{kind} scorer": (scorer(kind, expected), SAID + SCORED)
        for kind, expected in (("exact", "a"), ("set", "a, b"), ("json", {"a": 1}))
    },
}


def seconds(parser: Callable[[str], object], shape: tuple[str, str, str], size: int) -> float:
    start, piece, end = shape
    text = start + piece * (size // len(piece)) + end
    began = time.process_time()
    parser(text)
    return time.process_time() - began


def growth(parser: Callable[[str], object], shape: tuple[str, str, str]) -> tuple[float, float]:
    """The exponent, and the seconds for the large input. Under 0.1 ms a time is mostly noise."""
    small, large = (max(seconds(parser, shape, size), 1e-4) for size in (SMALL, LARGE))
    return math.log(large / small, LARGE / SMALL), large


def main() -> int:
    gc.freeze()  # or one collection of all that is imported would count as a parser's time
    print(
        f"| Parser | Inputs | Worst exponent | Slowest at {LARGE:,} characters |\n|---|---|---|---|"
    )
    steep = []
    for name, (parser, shapes) in PARSERS.items():
        found = {shape: growth(parser, shape) for shape in shapes}
        steep += [(name, shape) for shape in shapes if found[shape][0] > WORST_EXPONENT]
        exponent, slowest = map(max, zip(*found.values(), strict=True))
        print(f"| {name} | {len(shapes)} | {exponent:.2f} | {slowest * 1000:.0f} ms |", flush=True)
    for name, shape in steep:
        print(f"Not linear: {name} on {shape!r}")
    return bool(steep)


if __name__ == "__main__":
    sys.exit(main())
