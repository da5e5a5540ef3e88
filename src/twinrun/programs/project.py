"""Writes a program as a project that a team can install, run and edit without twinrun."""

import ast
import json
import os
import platform
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from twinrun.core.errors import TwinrunError
from twinrun.core.files import write_whole
from twinrun.core.trial import Label
from twinrun.programs.generator import FACTORY, LINE_LENGTH
from twinrun.programs.tool_files import ToolFiles, imports_in, requirements
from twinrun.scenarios.described import Fields
from twinrun.scenarios.workflows.workflow import Workflow
from twinrun.store.manifest import KeptProgram

APP = "app.py"
_WITH_EXTRAS = {"autogen-ext": "autogen-ext[openai]"}
"""A library whose client for OpenAI imports more than the library itself declares."""


def keep(source: str, workflow: Workflow, packages: Collection[str]) -> KeptProgram:
    """What a run stores of a program. `packages` are those of its engine."""
    files = ToolFiles(workflow)
    own = (
        name
        for name in imports_in(ast.parse(source))
        if name.partition(".")[0] not in files.modules
    )
    libraries = requirements([*own, *files.imports], packages)
    return KeptProgram(source=source, tools=files.digest, libraries=libraries)


@dataclass(frozen=True, kw_only=True)
class Project:
    """Its files follow from the program's own text, which may be that of an earlier run."""

    workflow: Workflow
    label: Label
    engine: str | None
    program: KeptProgram
    folder: Path
    example: Fields | None
    """The input of the first case."""
    scenario_ref: str
    """The scenario's name, or its path from the current folder."""
    case_file: Path | None = None
    """That of `--cases`."""
    python: str = platform.python_version()

    def write(self) -> list[Path]:
        """Writes all of its files or, if the folder has one of them with other content, none."""
        try:
            files = {self.folder / path: content for path, content in self._files().items()}
            for file, content in files.items():
                if os.path.lexists(file) and not (file.is_file() and file.read_bytes() == content):
                    raise TwinrunError(
                        f"{file} exists with other content, so nothing was written. Choose "
                        "another --out, or move that file away."
                    )
            for file in files:
                file.parent.mkdir(parents=True, exist_ok=True)
            write_whole({file: content for file, content in files.items() if not file.exists()})
        except OSError as error:
            raise TwinrunError(
                f"Cannot write the project: {error.filename or self.folder}: {error.strerror}. "
                "Check that path, or choose another --out."
            ) from None
        return list(files)

    def _files(self) -> dict[str, bytes]:
        workflow, tools = self.workflow, self._tool_files
        if tools.faults:
            raise TwinrunError(f"{workflow.name} cannot be handed over: {tools.faults[0]}.")
        own = {APP: self.program.source}
        own |= {name: self._render(name) for name in ("README.md", "pyproject.toml")}
        if workflow.has_state:
            own["state.json"] = _json(workflow.first_state(self.example or Fields()) or {})
        if self._needs_inputs_file or (self._columns and self._server):
            given = self.example.model_dump(mode="json") if self.example else {}
            own["inputs.json"] = _json({name: given.get(name, "") for name in self._columns})
        if self._server:
            graphs = {workflow.name: f"./{self._server}:graph"}
            own["langgraph.json"] = _json({"dependencies": ["."], "graphs": graphs})
            own[self._server] = self._render("server.py")
        files = {path: text.encode(errors="backslashreplace") for path, text in own.items()}
        cases = workflow.folder / workflow.case_file if workflow.case_file else None
        withheld = [file for file in (cases, self.case_file, workflow.file) if file]
        users = tools.code | tools.data(withheld)
        if taken := sorted(files.keys() & users.keys()):
            raise TwinrunError(
                f"The tools of {workflow.name} use a file named {taken[0]}, and a project has one "
                "of its own. Rename theirs."
            )
        return files | users

    def _render(self, name: str) -> str:
        folder = Path(__file__).with_name("templates") / "project"
        environment = Environment(
            loader=FileSystemLoader(folder),
            undefined=StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        environment.filters |= {"toml": _toml, "shell": _shell_block, "code": _code_span}
        libraries, source = self.program.libraries.items(), self.program.source
        return environment.get_template(f"{name}.jinja").render(
            workflow=self.workflow,
            arm=str(self.label),
            name=re.sub(r"[^a-z0-9]+", "-", self.workflow.name.lower()).strip("-") or "app",
            python=".".join(self.python.split(".")[:2]),
            requirements=[f"{_WITH_EXTRAS.get(own, own)}=={number}" for own, number in libraries],
            line_length=LINE_LENGTH,
            asks_for=self._asks_for,
            needs_inputs_file=self._needs_inputs_file,
            loads_tools_async="async def load_tools" in source,
            uses_threads="tool_agent(" in source and "in_order(" not in source,
            server=self._server,
            run_command=self._run_command,
            bench_command=self._bench_command,
        )

    @cached_property
    def _tool_files(self) -> ToolFiles:
        return ToolFiles(self.workflow)

    @cached_property
    def _tree(self) -> ast.Module:
        return ast.parse(self.program.source)

    @cached_property
    def _functions(self) -> Mapping[str, ast.FunctionDef]:
        return {node.name: node for node in self._tree.body if isinstance(node, ast.FunctionDef)}

    @property
    def _asks_for(self) -> list[str]:
        return [parameter.arg for parameter in self._functions[FACTORY].args.args]

    @cached_property
    def _columns(self) -> list[str]:
        """Those of a case that the program reads."""
        reads = (node for node in ast.walk(self._tree) if isinstance(node, ast.Subscript))
        keys = (node.slice for node in reads if ast.unparse(node.value) == "inputs")
        return sorted({str(key.value) for key in keys if isinstance(key, ast.Constant)})

    @property
    def _needs_inputs_file(self) -> bool:
        """Whether the program cannot read its columns from the task."""
        return "inputs" in self._asks_for and "read_inputs" not in self._functions

    @property
    def _server(self) -> str | None:
        """The file that builds the graph for LangGraph's server."""
        if self.engine != "langgraph":
            return None
        name, taken = "server", {Path(path).parts[0] for path in self._tool_files.code}
        while taken & {name, f"{name}.py"}:
            name += "_graph"
        return f"{name}.py"

    @property
    def _run_command(self) -> str:
        has_task = self.example is not None and self.workflow.prompts["task"].strip()
        task = self.workflow.opening(self.example).task if self.example and has_task else "Hello."
        flags = ["--inputs", "inputs.json"] if self._needs_inputs_file else []
        words = [*flags, "--", task] if task.startswith("-") else [task, *flags]
        return shlex.join([".venv/bin/python", APP, *words]).replace("\0", "")

    @property
    def _bench_command(self) -> str:
        """For the project's folder, with the arm that it came from beside it."""
        scenario = self.scenario_ref
        if scenario != self.workflow.name or Path(scenario).exists():
            scenario = self._from_folder(self.workflow.file or Path(scenario))
        words = ["twinrun", "bench", scenario, "--arm", str(self.label)]
        options = self.label.options.items()
        if per_role := {key: text for key, text in options if key.startswith(("model.", "price."))}:
            words += ["--arm", str(Label("mine", per_role))]
        words += ["--arm-app", f"mine={APP}:{FACTORY}"]
        words += ["--cases", self._from_folder(self.case_file)] if self.case_file else []
        return f'{shlex.join(words)} --model "$OPENAI_MODEL"'

    def _from_folder(self, file: Path) -> str:
        path = Path(os.path.relpath(file.resolve(), self.folder.resolve())).as_posix()
        return f"./{path}" if path.startswith("-") else path


def _json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _backticks_around(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _shell_block(command: str) -> str:
    fence = _backticks_around(command, 3)
    return f"{fence}sh\n{command}\n{fence}"


def _code_span(text: str) -> str:
    fence, text = _backticks_around(text, 1), " ".join(text.split())
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
