"""A workflow's tools and code steps: how they are found and checked, and what a model is told."""

import inspect
import keyword
import logging
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NoReturn,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from twinrun.config.validation import Keys
from twinrun.core.errors import TwinrunError
from twinrun.scenarios.description import Description
from twinrun.scenarios.user_code import current_module, is_in_trial, run_file
from twinrun.scenarios.workflows.tool_adapters import Function, as_function, is_tool_object
from twinrun.text.sheets import read_text

STATE_PARAMETER = "state"
_TAKEN_MODULES = {
    *sys.stdlib_module_names,
    *("app", "agents", "agent_framework", "autogen", "langchain", "langgraph", "openai"),
    *("httpx", "mcp", "pydantic", "tool_adapters", "twinrun"),
}
"""Names that a file of the user's cannot have beside a program, since it would hide another."""


class _WithoutTitles(GenerateJsonSchema):
    """Titles repeat the names, and every call would pay for them."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def sendable_name(name: str) -> str:
    """As providers demand a tool's name, and as autogen respells one in a thread."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]


@dataclass(frozen=True)
class Tool:
    """One of the user's functions: a model's tool, or the code of a role that has `run`."""

    name: str
    """Its key in the `tools` that a program is given."""
    function: Function
    is_recorded: bool = False
    """It reaches outside, so a replay takes its result from the recording."""
    role: str = ""
    """For a code step, the role that it plays."""
    module: str = ""
    """The name under which a program imports its file."""
    attribute: str = ""
    """Its name in that file. A lambda has none, nor has a function inside another."""
    file: str = ""
    is_adapted: bool = False
    """Whether `function` was made from another kind of callable, or from a library's tool."""
    is_served: bool = False
    """Whether an MCP server has it. Until a trial has started that, `function` only stands in."""

    @cached_property
    def takes_state(self) -> bool:
        names = list(inspect.signature(self.function).parameters)
        return self.names_the_state and STATE_PARAMETER in (names if self.role else names[:1])

    @property
    def names_the_state(self) -> bool:
        """Whether it has a parameter `state` that is no plain argument, as `state: str` is."""
        if self.is_served or STATE_PARAMETER not in inspect.signature(self.function).parameters:
            return False
        with suppress(NameError):  # a type that is imported only for a type checker
            return not is_scalar(get_type_hints(self.function).get(STATE_PARAMETER))
        return True

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    @cached_property
    def signature(self) -> inspect.Signature:
        """As its caller sees it, without the state."""
        whole = inspect.signature(self.function)
        hidden = [STATE_PARAMETER] if self.takes_state else []
        return whole.replace(parameters=[p for n, p in whole.parameters.items() if n not in hidden])

    @cached_property
    def parameters(self) -> type[BaseModel]:
        hints = get_type_hints(self.function, include_extras=True)
        fields: Any = {
            p.name: (hints.get(p.name, Any), ... if p.default is p.empty else p.default)
            for p in self.signature.parameters.values()
        }
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        model: type[BaseModel] = create_model(self.name, __config__=config, **fields)
        return model

    @property
    def untyped_parameters(self) -> list[str]:
        return [name for name, p in self.signature.parameters.items() if p.annotation is p.empty]

    @property
    def parameter_notes(self) -> dict[str, str]:
        """By parameter, the text that describes it, as in `Annotated[str, "The room's number"]`."""
        fields = self.parameters.model_fields.items()
        return {n: text for n, field in fields for text in field.metadata if isinstance(text, str)}

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @cached_property
    def schema(self) -> dict[str, JsonValue]:
        parameters = self.parameters.model_json_schema(schema_generator=_WithoutTitles)
        parameters.pop("title")
        for name, text in self.parameter_notes.items():
            parameters["properties"][name]["description"] = text
        function: JsonValue = {
            "name": self.name,
            "description": self.description,
            "parameters": parameters,
        }
        return {"type": "function", "function": function}


def complaints(errors: ValidationError) -> str:
    return " ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in errors.errors()[:5])


def is_scalar(hint: object) -> bool:
    """Whether a type is that of a text, a number or a choice, and so cannot be a database's."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return is_scalar(arguments[0])
    if origin in (Union, UnionType):
        return all(is_scalar(member) for member in arguments if member is not NoneType)
    return origin is Literal or (
        inspect.isclass(hint) and issubclass(hint, str | int | float | Enum)
    )


@dataclass(frozen=True)
class _Found:
    """Something of the user's that could be a tool."""

    name: str
    value: Any
    module: ModuleType | None = None
    attribute: str = ""

    @property
    def is_own(self) -> bool:
        """As against a function that its file only imports, as it may `load_dotenv`."""
        if is_tool_object(self.value):
            return self.name == str(self.value.name)
        home = getattr(getattr(self.value, "func", self.value), "__module__", None)
        return not self.module or home == self.module.__name__


class Functions(NamedTuple):
    """All the code of the user's that a workflow's programs are given."""

    tools: dict[str, Tool]
    steps: dict[str, Tool]
    """By role."""
    modules: dict[str, ModuleType]
    """Those that hold the functions, by the name under which a program imports each."""


class FunctionLoader:
    """Finds the functions and files that a workflow names, and checks that they can serve."""

    def __init__(
        self, description: Description, folder: Path, named: Callable[[Keys], str]
    ) -> None:
        self._description, self._folder, self._named = description, folder, named
        self._files: dict[Path, ModuleType] = {}
        self._modules: dict[str, ModuleType] = {}

    def functions(self) -> Functions:
        return Functions(self._tools(), self._steps(), self._modules)

    def refuse(self, keys: Keys, cure: str) -> NoReturn:
        raise TwinrunError(f"{self._named(keys)} {cure}.")

    def _tools(self) -> dict[str, Tool]:
        description, tools = self._description, dict[str, Tool]()
        if isinstance(description.tools, str):
            offered = self._functions_in(description.tools, ["tools"])
        else:
            offered = {found.name: found for found in map(self._given, description.tools)}
        cure = f"choose from: {', '.join(offered)}" if offered else 'add tools = "FILE.py" above'
        wanted: dict[str, Keys] = {}
        for place, role in enumerate(description.roles):
            for name in role.tools:
                wanted.setdefault(name, ["roles", place, "tools"])
        if not description.roles:  # an app may ask for any of them
            wanted = {name: ["tools"] for name, found in offered.items() if found.is_own}
        elif offered and not (wanted or is_in_trial() or any(r.run for r in description.roles)):
            logging.getLogger(__name__).warning(
                'No role has a tool. To give it one, add tools = ["%s"] to the role.', min(offered)
            )
        for name, keys in wanted.items():
            if name not in offered and not description.mcp:
                self.refuse(keys, f"names {name!r}, which is no tool; {cure}")
            tool = self._as_tool(offered[name], keys) if name in offered else _served(name)
            tools[name] = replace(tool, is_recorded=name in description.recorded_tools)
            if not is_in_trial():  # whose coordinator has checked them all
                self._check_tool(tools[name], keys)
        if stray := [name for name in description.recorded_tools if name not in tools]:
            self.refuse(["recorded_tools"], f"names {stray[0]!r}, which no role has; delete it")
        return tools

    def _steps(self) -> dict[str, Tool]:
        """A program finds each under its role's name, unless a tool has that name."""
        roles, steps = self._description.roles, {}
        taken = {name for role in roles for name in role.tools}
        for place, role in enumerate(roles):
            keys: Keys = ["roles", place, "run"]
            if not role.run:
                continue
            found = (
                self._step(role.run, keys) if isinstance(role.run, str) else self._given(role.run)
            )
            step = replace(self._as_tool(found, keys), role=role.name)
            self._check_parameters(step, keys)
            name = role.name
            while name in taken:
                name += "_step"
            taken.add(name)
            steps[role.name] = replace(step, name=name)
        return steps

    def hook(self, key: str) -> str | None:
        """`FILE:FUNCTION`. Only a trial imports that file, since it may import the app."""
        if not (ref := getattr(self._description, key)):
            return None
        file, _, name = ref.rpartition(":")
        if not (file and name.isidentifier()):
            self.refuse([key], 'names no function; write it like "hooks.py:load"')
        return f"{os.path.relpath(self._file(file, [key]), self._folder)}:{name}"

    def text(self, name: str, keys: Keys) -> str:
        """That of a file beside the description."""
        if not (file := self._folder / name.replace("\\", "/")).is_file():
            self.refuse(keys, f"names {name}, which is not in its folder; check the name")
        if not (text := re.sub(r"\r\n?", "\n", read_text(file)).strip()):
            self.refuse(keys, f"names {name}, which is empty; fill it in")
        return text

    def _file(self, name: str, keys: Keys) -> Path:
        file = self._folder / f"{name.removesuffix('.py')}.py"
        if not file.is_file():
            self.refuse(keys, f"names {file.name}, which is not in its folder; check the name")
        return file

    def _step(self, ref: str, keys: Keys) -> _Found:
        file, _, name = ref.rpartition(":")
        if not file:
            self.refuse(keys, 'names no function; write it like "steps.py:decide"')
        if name not in (offered := self._functions_in(file, keys)):
            known = ", ".join(offered) or "none"
            self.refuse(keys, f"names {name!r}, which is no function; {file} has: {known}")
        return offered[name]

    def _functions_in(self, name: str, keys: Keys) -> dict[str, _Found]:
        file = self._file(name, keys)
        if file not in self._files:  # once, so that tools and steps share its variables
            self._files[file] = run_file(file)
        module = self._files[file]
        members = [(name, value) for name, value in vars(module).items() if _is_callable(value)]
        found = [_Found(name, value, module, name) for name, value in members]
        # A library's tool may go by another name than its variable's.
        renamed = [replace(one, name=one.value.name) for one in found if is_tool_object(one.value)]
        return {one.name: one for one in (*renamed, *found) if not one.name.startswith("_")}

    def _given(self, value: Any) -> _Found:
        """What a workflow in Python was given."""
        if not _is_callable(value):
            self.refuse(["tools"], f"holds {value!r:.40}, which is no function or tool; delete it")
        inner = getattr(value, "func", value)
        name = value.name if is_tool_object(value) else getattr(inner, "__name__", "tool")
        home = sys.modules.get(getattr(inner, "__module__", ""))
        for module in filter(None, [home, current_module()]):
            names = [n for n, held in vars(module).items() if held is value]
            if names and hasattr(module, "__file__"):
                return _Found(name, value, module, name if name in names else names[0])
        return _Found(name, value)

    def _as_tool(self, found: _Found, keys: Keys) -> Tool:
        is_plain = inspect.isfunction(found.value) and found.value.__name__ == found.name
        try:
            function = found.value if is_plain else as_function(found.value, found.name)
        except Exception as error:  # its signature and its type hints are the user's code
            cure = "write a plain function that calls it"
            self.refuse(keys, f"has {found.name}, whose parameters are unclear ({error}); {cure}")
        return Tool(
            found.name,
            function,
            module=self._import_name(found.module) if found.module else "",
            attribute=found.attribute,
            file=(found.module.__file__ or "") if found.module else "",
            is_adapted=not is_plain,
        )

    def _import_name(self, module: ModuleType) -> str:
        """Its file's name, unless Python could not import that beside a program."""
        file = Path(module.__file__ or "")
        stem = file.parent.name if file.stem == "__init__" else file.stem
        name = re.sub(r"\W", "_", stem, flags=re.ASCII)
        if name in _TAKEN_MODULES or keyword.iskeyword(name) or not name.isidentifier():
            name = f"own_{name}"
        while self._modules.setdefault(name, module) is not module:
            name += "_"
        return name

    def _check_tool(self, tool: Tool, keys: Keys) -> None:
        if tool.name != sendable_name(tool.name):
            cure = "name it with at most 64 ASCII letters, digits and underscores"
            self.refuse(keys, f"has {tool.name}, which no model could call; {cure}")
        self._check_parameters(tool, keys)
        if tool.names_the_state and not tool.takes_state:
            self.refuse(keys, f"has {tool.name}, whose `state` must be its first parameter")
        if tool.is_recorded and tool.takes_state:
            cure = "a recorded result cannot change it, so split the tool in two"
            self.refuse(["recorded_tools"], f"names {tool.name}, which takes the state; {cure}")
        try:
            _ = tool.schema
        except Exception as error:  # its type hints are the user's code
            cause = str(error).partition("\n")[0][:200]
            cure = "use types that JSON can hold, such as str, int and list[str]"
            self.refuse(keys, f"has {tool.name}, whose type hints give no schema ({cause}); {cure}")

    def _check_parameters(self, tool: Tool, keys: Keys) -> None:
        function, parameters = tool.function, tool.signature.parameters
        if any(
            p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters.values()
        ):
            self.refuse(keys, f"has {function.__name__}, which must name each of its parameters")
        if tool.takes_state and not self._description.has_state:
            cure = 'add state = "COLUMN" or state_file = "FILE.json" above'
            cure += "; if it is an argument for the model, give it a type such as `state: str`"
            self.refuse(keys, f"has {function.__name__}, which takes a state; {cure}")


def _is_callable(value: object) -> bool:
    is_type = inspect.isclass(value) or type(value).__module__ in ("typing", "types")
    return is_tool_object(value) or (callable(value) and not is_type)


def _served(name: str) -> Tool:
    async def stand_in(arguments: dict[str, Any]) -> str:
        """A tool of an MCP server, which gives its description and parameters when it starts."""
        raise TwinrunError(f"{name} is a tool of an MCP server, which only a trial starts.")

    stand_in.__name__ = name
    return Tool(name, stand_in, is_served=True)
