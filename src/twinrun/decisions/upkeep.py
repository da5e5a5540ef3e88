"""What a run cannot measure about an arm: its packages, their upkeep, and its amount of code."""

import ast
import io
import tokenize
from pathlib import Path

from twinrun.errors import TwinrunError
from twinrun.eval.arms import ARMS, parse_arm
from twinrun.scenarios import find_scenario

PACKAGES = {
    "conversation": ("autogen", "openai"),
    "graph": ("langgraph", "openai"),
    "single": ("openai",),
    "hybrid": ("autogen", "langgraph", "openai"),
    "agentchat": ("autogen-agentchat", "autogen-ext", "openai"),
}
CHECKED = "December 2026"
MAINTENANCE = {
    "autogen": "is in maintenance mode, with security and critical fixes only",
    "autogen-agentchat": "is no longer developed; Microsoft Agent Framework succeeds it",
}
"""As docs/arms.md records it."""
_SOURCE = Path(__file__).parents[2]
_NOT_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)


def packages(arm: str, versions: dict[str, str]) -> dict[str, str]:
    names = PACKAGES.get(arm.partition(":")[0], ())
    return {name: versions[name] for name in names if name in versions}


def orchestration_lines(arm: str, scenario: str) -> tuple[int, int] | None:
    """Lines of code in the arm's own module, and in the modules of arms that it imports."""
    try:
        own = parse_arm(arm).module(find_scenario(scenario))
    except TwinrunError:
        return None
    lines, waiting = {}, [own]
    while waiting:
        if (module := waiting.pop()) not in lines:
            source = _SOURCE.joinpath(*module.split(".")).with_suffix(".py").read_text("utf-8")
            lines[module] = _code_lines(source)
            waiting += _arm_imports(source)
    return lines[own], sum(lines.values()) - lines[own]


def _arm_imports(source: str) -> list[str]:
    folders = tuple(f"twinrun.{folder}." for folder, _ in ARMS.values())
    nodes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom))
    return [node.module for node in nodes if node.module and node.module.startswith(folders)]


def _code_lines(source: str) -> int:
    """Without blank lines, comments and docstrings."""
    docstrings = {
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    }
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return len({t.start[0] for t in tokens if t.type not in _NOT_CODE and t.string} - docstrings)
