"""Fills a library's template from a workflow, and lays the source out as a person would."""

import ast
import re
import subprocess
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import NoReturn

from jinja2 import Environment, FileSystemLoader, StrictUndefined, meta
from ruff import find_ruff_bin

from twinrun.arms.options import Options
from twinrun.arms.registry import ArmKind
from twinrun.programs.blueprint import Blueprint
from twinrun.programs.folding import SINGLE, SUPERVISOR, fold
from twinrun.programs.spelling import string
from twinrun.scenarios.workflows.workflow import Workflow

FACTORY = "build"
ADAPTERS = "tool_adapters"
"""The module that a project gets if a tool is no plain function."""
LINE_LENGTH = 100
_FOLDERS = [
    Path(__file__).parents[1] / name / "templates"
    for name in ("programs", "conversational", "graph")
]
_PROSE = re.compile(r'\{#.*?#\}|\{%.*?%\}|\{\{.*?\}\}|""".*?"""|"[^"\n]*"|# [^\n]*', re.S)
_RUN_MODEL = 'os.environ["OPENAI_MODEL"]'


class Inexpressible(Exception):
    """A library could do this only through a loop of twinrun's. It says what, and the cure."""


def generate(workflow: Workflow, kind: ArmKind, options: Options, models: Mapping[str, str]) -> str:
    """The source of app.py. `models` has the roles that do not use the run's model."""
    assert kind.template
    blueprint = Blueprint(workflow, kind, options, _identifiers_in(kind.template))
    model_name = f"{dict(models)!r}.get(role, {_RUN_MODEL})" if models else _RUN_MODEL
    if kind.fold == SINGLE:
        own = models.get(blueprint.last_model.name)
        model_name = repr(own) if own else _RUN_MODEL
    draft = (
        _environment()
        .get_template(kind.template)
        .render(
            workflow=blueprint,
            steps=list(blueprint.steps.values()),
            options=options,
            model_name=model_name,
            build_call=f"{FACTORY}({blueprint.arguments})",
            refuse=_refuse,
        )
    )
    return _tidied(draft, (*workflow.modules, ADAPTERS))


def model_roles(workflow: Workflow, kind: ArmKind) -> tuple[str, ...]:
    """The names by which a program asks for its models."""
    if not kind.fold:
        return tuple(workflow.roles)
    folded = fold(workflow, kind.fold)
    own = [role.name for role in folded.flow.roles.values() if role.is_model]
    return (*own, *(each.role.name for each in folded.specialists if kind.fold == SUPERVISOR))


def libraries_in(source: str) -> list[str]:
    """The modules that a program takes names from, which leaves out the user's own files."""
    imports = (node for node in ast.parse(source).body if isinstance(node, ast.ImportFrom))
    return [node.module for node in imports if node.module]


def _refuse(reason: str) -> NoReturn:
    raise Inexpressible(reason)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_FOLDERS),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"repr": repr, "string": string, "compact": _compact}
    return environment


def _compact(source: str) -> str:
    """A bracketed expression on one line with no last comma, so that ruff chooses its layout."""
    return re.sub(r",\s*([\]})])$", r"\1", " ".join(map(str.strip, source.split("\n"))).strip())


@cache
def _identifiers_in(file: str) -> Collection[str]:
    """Those that a template uses, with the files that it draws on, which no role may hide."""
    environment = _environment()
    assert environment.loader
    source = environment.loader.get_source(environment, file)[0]
    used = filter(None, meta.find_referenced_templates(environment.parse(source)))
    inherited = (name for other in used for name in _identifiers_in(other))
    own = re.findall(r"(?<![.\w])[A-Za-z_]\w*", _PROSE.sub(" ", source))
    return {*own, *inherited, "model", "tools", "inputs"}


@cache
def _tidied(draft: str, own_modules: tuple[str, ...]) -> str:
    """Without what it does not use, with its imports in order, and formatted."""
    first_party = f"lint.isort.known-first-party={list(own_modules)!r}"
    fixes = (
        "--fix-only",
        "--unsafe-fixes",
        "--select",
        "F401,F841,I,RET504",
        "--config",
        first_party,
        "--config",
        "lint.isort.split-on-trailing-comma=false",
    )
    return _ruff("format", _ruff("check", _without_unused(draft), *fixes))


def _ruff(command: str, source: str, *options: str) -> str:
    settings = ("--isolated", "--no-cache", "--quiet", "--line-length", str(LINE_LENGTH))
    done = subprocess.run(
        [find_ruff_bin(), command, *settings, *options, "--stdin-filename", "app.py"],
        input=source.encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return done.stdout.decode()


def _without_unused(source: str) -> str:
    """Drops each top-level function, class and constant that nothing leads to, with its comment."""
    statements, lines = ast.parse(source).body, source.split("\n")
    defined = {name: node for node in statements if (name := _defined_by(node))}
    used, waiting = set[str](), [node for node in statements if not _defined_by(node)]
    while waiting:
        names = {node.id for node in ast.walk(waiting.pop()) if isinstance(node, ast.Name)}
        waiting += [defined[name] for name in names.intersection(defined) - used]
        used |= names
    for name, node in reversed(defined.items()):
        if name not in used:
            start = node.lineno - 1
            while lines[start - 1].startswith(("#", "@")):
                start -= 1
            del lines[start : node.end_lineno]
    return "\n".join(lines)


def _defined_by(node: ast.stmt) -> str | None:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return node.name
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
        return node.targets[0].id
    return None
