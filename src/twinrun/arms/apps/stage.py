"""One trial as an app meets it: what its factory is given, who is speaking, and what comes out."""

import importlib
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, get_origin, get_type_hints

from pydantic import (
    BaseModel,
    ConfigDict,
    JsonValue,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
)

from twinrun.arms.apps.app import COLUMN, App
from twinrun.arms.apps.drivers import DRIVERS, PLAIN_DRIVER
from twinrun.core.chat import Message
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import parsed
from twinrun.core.trial import OTHER_WORKFLOW, TOOL_RESULT, Trial
from twinrun.scenarios.description import Description
from twinrun.scenarios.loading import load_functions
from twinrun.scenarios.workflows import tool_adapters
from twinrun.scenarios.workflows.tool_adapters import Function
from twinrun.scenarios.workflows.toolbox import Toolbox, as_json
from twinrun.scenarios.workflows.tools import Functions, Tool
from twinrun.scenarios.workflows.trial_state import TrialState
from twinrun.text.replies import spoken
from twinrun.text.sheets import column_name

NAMES = ("model", "tools", "inputs")
_IMPORT = re.compile(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)
_SCALARS = (str, int, float, bool)
_OR_RETURN = "or name a function that returns the agent and its context"


class Supplies:
    """What an app's factory may ask for by name: `model`, `tools` and `inputs`."""

    def __init__(self, trial: Trial, function_keys: Description | None = None) -> None:
        self.trial, self._function_keys = trial, function_keys
        self.given: set[str] = set()
        """The names that the factory asked for."""

    async def give(self, name: str, factory: Callable[..., object]) -> object:
        self.given.add(name)
        home = sys.modules[factory.__module__]
        if name == "model":
            return self._model(home)
        if name == "tools":
            return await self._tools(home)
        given = self.trial.input
        return given.model_dump(mode="json") if isinstance(given, BaseModel) else dict(given)

    def lend_tool_files(self) -> None:
        """Lets a generated program import the scenario's files, which its project would hold."""
        if self._functions:
            sys.modules.update(self._functions.modules, tool_adapters=tool_adapters)

    @cached_property
    def _functions(self) -> Functions | None:
        other_roles = self.trial.options.get(OTHER_WORKFLOW)
        return load_functions(self.trial.scenario, other_roles, self._function_keys)

    def _model(self, home: ModuleType) -> Callable[[str], object]:
        """The client is that of the library which the factory's file imports."""
        source = Path(home.__file__ or "").read_text(encoding="utf-8", errors="replace")
        imported = set(_IMPORT.findall(source))
        for driver in DRIVERS:
            if imported.intersection(driver.packages):
                return partial(importlib.import_module(driver.module).connect, self.trial)
        connect = importlib.import_module(PLAIN_DRIVER).connect
        return partial(connect, self.trial, is_async="async def" in source)

    async def _tools(self, home: ModuleType) -> dict[str, Function]:
        own_copies = _modules_beside(home)  # before the scenario's own files are imported
        if not (loaded := self._functions):
            raise TwinrunError(
                "Its factory asks for `tools`, which only a workflow has. Drop that parameter, or "
                "describe the tools in the scenario."
            )
        await TrialState.of(self.trial).start_servers()
        functions = (*loaded.tools.values(), *loaded.steps.values())
        tools = {tool.name: _as_edited(tool, own_copies) for tool in functions}
        return Toolbox(tools, self.trial).for_program()


def _modules_beside(home: ModuleType) -> dict[str, ModuleType]:
    """By name, the modules that an app has imported from its own folder."""
    folder = Path(home.__file__ or "").parent
    values: list[Any] = list(vars(home).values())
    modules = (value for value in values if isinstance(value, ModuleType))
    files = ((module, Path(getattr(module, "__file__", None) or "")) for module in modules)
    return {module.__name__: module for module, file in files if file.parent == folder}


def _as_edited(tool: Tool, own_copies: dict[str, ModuleType]) -> Tool:
    """A project has its own copy of a tools file. That is what it ships, so that is what runs."""
    module = own_copies.get(tool.module)
    if not (module and tool.attribute and hasattr(module, tool.attribute)):
        return tool
    found = getattr(module, tool.attribute)
    function = (
        found
        if inspect.isfunction(found) and not tool.is_adapted
        else tool_adapters.as_function(found, tool.name)
    )
    return replace(tool, function=function, file=module.__file__ or "")


@dataclass
class Stage:
    trial: Trial
    app: App
    opening: tuple[Message, ...]
    """The task is the last of these."""
    supplies: Supplies
    is_project: bool = False
    """Whether a langgraph.json names the app."""
    names_its_people: bool = True
    """Whether the driver records a step for a role that a person plays."""
    is_dismissed: bool = False
    """Whether a person has typed `exit`."""
    _answer: str | None = None
    _reply: str = ""
    """The answer to the user's latest message."""
    _has_author: bool = False
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def task(self) -> str:
        return self.opening[-1].content

    @property
    def fields(self) -> dict[str, JsonValue]:
        """The fields of the app's input that its options fill."""
        task: dict[str, JsonValue] = {self.app.input: self.task} if self.app.input else {}
        return task | self.filled(self.app.fields)

    def filled(self, given: Mapping[str, str]) -> dict[str, JsonValue]:
        return {name: self._value(text) for name, text in given.items()}

    def next_message(self) -> str | None:
        """Gives the answer to the user, and returns the reply. None if the dialogue is over."""
        if not self.app.cast.has_user:
            return None
        if self.app.cast.has_hooks:
            TrialState.of(self.trial).record()  # so that a transcript shows when it changed
        reply, self._reply, self._has_author = self._reply, "", False
        return self.trial.ask_user(reply)

    def ask_person(self, question: str) -> str:
        """What the trial's person says. `exit` ends the trial."""
        said = self.trial.ask_human(question)
        if said == "exit":
            self.is_dismissed = True
            self.trial.stop("human_stop")
        if not self.names_its_people and (people := self.app.cast.people):
            self.trial.step(people[0] if len(people) == 1 else "person", {})
        return said

    def step(self, name: str, data: Mapping[str, object]) -> None:
        """Records a message or a node. The workflow's own code records its steps itself."""
        if not ("tools" in self.supplies.given and name in self.app.cast.code_steps):
            self.trial.step(name, data)

    @property
    def needs_floor(self) -> bool:
        """Whether calls must be told apart by who is at work. Those of `model` name their role."""
        return "model" not in self.supplies.given

    def take_floor(self, role: str, cues: Iterable[str] = ()) -> int:
        """Calls are this role's until it leaves. `cues` are texts that its requests will hold."""
        number = next(self._numbers)
        if self.needs_floor:
            fields = {"number": number, "role": str(role), "cues": [str(cue) for cue in cues]}
            self.trial.ask_coordinator("take_floor", fields)
        return number

    def leave_floor(self, number: int) -> None:
        if self.needs_floor:
            self.trial.ask_coordinator("leave_floor", {"number": number})

    @contextmanager
    def speaking(self, role: str, cues: Iterable[str] = ()) -> Iterator[None]:
        number = self.take_floor(role, cues)
        try:
            yield
        finally:
            self.leave_floor(number)

    def tool_result(self, tool: str, result: object) -> None:
        """Records what one of the app's own tools returned. A workflow's record themselves."""
        if "tools" not in self.supplies.given:
            self.trial.note(TOOL_RESULT, tool=tool, result=as_text(result))

    def offer(self, role: str, said: object) -> None:
        """A message or a result, which is the answer unless a later one follows."""
        cast = self.app.cast
        only_decides = role in cast.routers and not self.app.speaker
        if self.app.speaker not in (None, role) or role in cast.people:
            return
        if only_decides and self._has_author:
            return
        if self.app.output:
            said = _field_of(said, self.app.output)
        if said is not None and (answer := spoken(as_text(said))):
            self._has_author = not only_decides
            if answer != self._reply:
                self.trial.hand_in(answer)
            self._answer = self._reply = answer

    def require_answer(self) -> None:
        """A slip in these options must not pass for an app that has nothing to say."""
        if self._answer is None and (self.app.output or self.app.speaker):
            asked = {"output": self.app.output, "speaker": self.app.speaker}
            options = ",".join(f"{key}={value}" for key, value in asked.items() if value)
            raise TwinrunError(f"The app ended with no answer where {options} says to look.")

    def _value(self, text: str) -> JsonValue:
        column = COLUMN.fullmatch(text)
        value: JsonValue = (
            self.trial.input[column_name(column[1])] if column else parsed(text, otherwise=text)
        )
        return value


def as_text(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)


def require_among(option: str, name: str | None, names: Iterable[str], what: str) -> None:
    if name is not None and name not in (choices := list(names)):
        raise TwinrunError(
            f"It has no {what} {name!r}, which the option {option} names. "
            f"Choose from: {', '.join(choices)}."
        )


def require_no_fields(
    app: App, kind: str, *, takes_input: bool = False, takes_context: bool = False
) -> None:
    if app.context and not takes_context:
        raise TwinrunError(f"It is {kind}, which takes no context. Drop the option context.FIELD.")
    if (app.input or app.fields) and not takes_input:
        raise TwinrunError(f"It is {kind}, which takes messages alone. Drop the option input.")


def _field_of(result: object, path: str) -> object:
    """None if there is none. A dot leads into a field, and text is read as JSON."""
    for name in path.split("."):
        if isinstance(result, str):
            result = parsed(spoken(result))
        result = result.get(name) if isinstance(result, Mapping) else getattr(result, name, None)
    return result


def agent_of(built: Any) -> Any:
    """A factory may return an agent together with the context, or `deps`, that its tools share."""
    return built[0] if isinstance(built, tuple) else built


def check_context(built: object, declared: Any, app: App) -> None:
    """Raises TwinrunError if the options cannot make the `declared` type."""
    if isinstance(built, tuple):
        if app.context:
            raise TwinrunError("Its factory returns a context, so drop the options context.FIELD.")
        return
    kind = _class_of(declared)
    if kind in _SCALARS and len(app.context) != 1:
        raise TwinrunError(
            f"Its context is one {kind.__name__}. Give context.value=VALUE, {_OR_RETURN}."
        )
    if kind in (None, dict, *_SCALARS):
        return
    parameters = inspect.signature(kind).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if len(named) == len(parameters):
        for name in app.context:
            require_among(f"context.{name}", name, (p.name for p in named), "field of its context")
    if missing := [p.name for p in named if p.default is p.empty and p.name not in app.context]:
        options = ",".join(f"context.{name}=VALUE" for name in missing)
        raise TwinrunError(
            f"Its context, a {kind.__name__}, needs {', '.join(missing)}. Give the options "
            f"{options}, {_OR_RETURN}."
        )


def context_of(built: object, declared: Any, stage: Stage) -> object:
    """The `declared` type or else a plain object, filled from the options `context.FIELD`."""
    if isinstance(built, tuple):
        return built[1]
    fields, kind = stage.filled(stage.app.context), _class_of(declared)
    if kind is None:
        return SimpleNamespace(**fields) if fields else None
    if kind in _SCALARS:
        return _as(kind, "value", *fields.values())
    hints = {}
    with suppress(NameError):  # a type that is imported only for checkers
        hints = get_type_hints(get_origin(declared) or declared)
    return kind(**{name: _as(hints.get(name, Any), name, value) for name, value in fields.items()})


def _class_of(declared: Any) -> Any:
    kind = get_origin(declared) or declared
    if inspect.isclass(kind) and issubclass(kind, dict):  # a TypedDict too
        return dict
    is_open = kind in (Any, object, type(None)) or not inspect.isclass(kind)
    return None if is_open or kind.__module__ in ("types", "typing") else kind


def _as(hint: Any, name: str, value: object) -> object:
    """An id such as 42 stays text where the field is text."""
    adapter: TypeAdapter[object]
    try:
        config = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)
        adapter = TypeAdapter(hint, config=config)
    except PydanticUserError:  # the type has a configuration of its own
        adapter = TypeAdapter(hint)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise TwinrunError(
            f"The option context.{name} gives {value!r}. {error.errors()[0]['msg']}. Give another "
            f"value, {_OR_RETURN}."
        ) from None
