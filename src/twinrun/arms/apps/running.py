"""Runs a user's app or a generated program for one trial, in the trial's own process.

It imports the app, makes its object, and finds the driver that can run it.
"""

import asyncio
import importlib
import importlib.util
import inspect
import io
import os
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, TypeVar, cast

from twinrun.arms.apps.app import App, Place, find, own_variables
from twinrun.arms.apps.drivers import DRIVERS, PLAIN_DRIVER
from twinrun.arms.apps.stage import NAMES, Stage, Supplies
from twinrun.config.environment import app_variables, hold_to, load_in_place_of_dotenv
from twinrun.core.chat import Message
from twinrun.core.errors import TwinrunError
from twinrun.core.files import import_root
from twinrun.core.json_values import digest
from twinrun.core.trial import StopReason, Trial
from twinrun.scenarios.workflows.trial_state import TrialState, awaited

T = TypeVar("T")
GENERATED_FILE, GENERATED_FACTORY = "app.py", "build"
_waiting: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
"""The calls for which the event loop has been paused."""
KINDS = (
    "a LangGraph graph, an autogen pattern, an Agents SDK agent, an AgentChat team or agent, an "
    "Agent Framework agent or workflow, a Pydantic AI agent, a function that answers a message, or "
    "a function that makes one of these from `model`, `tools` and `inputs`, or from nothing"
)


class Driver(Protocol):
    """A module of this package, which runs one library's programs."""

    def connect(self, trial: Trial, role: str) -> object:
        """The library's own client, whose calls are metered for this trial under this role."""

    def check(self, built: Any, app: App) -> None:
        """Raises TwinrunError if the options do not fit the object."""

    async def run(self, built: Any, stage: Stage) -> StopReason:
        """Gives it the opening, and then each of `stage.next_message()`."""


def check_app(app: App, trial: Trial) -> None:
    """Imports and builds an app, and raises if it could not run. It is sent no message."""
    supplies = Supplies(trial)
    place, found = _imported(app, trial, supplies)

    async def check() -> None:
        async with _built(found, app, place, supplies):
            pass

    trial.loop.run_until_complete(check())
    if app.cast.needs_its_tools and "tools" not in supplies.given:
        raise TwinrunError(
            "The scenario scores a state that this app cannot change. Let its factory ask for "
            "`tools`, or give the scenario the hooks `setup` and `final_state`, which reach the "
            "app's own database."
        )


def run_app(app: App, supplies: Supplies, opening: Sequence[Message]) -> StopReason:
    """Imports and builds an app, and gives it the task."""
    trial = supplies.trial
    place, found = _imported(app, trial, supplies)
    stage = Stage(trial, app, tuple(opening), supplies, is_project=bool(place.project))

    async def run() -> StopReason:
        async with _built(found, app, place, supplies) as (built, driver):
            sys.stdin = sys.stdout = _Terminal(stage)
            return await driver.run(built, stage)

    try:
        reason = _run_with_pauses(trial.loop, run())
    except Exception:
        if not stage.is_dismissed:  # a library may wrap what stopped it in an error of its own
            raise
    if stage.is_dismissed:
        return "human_stop"
    if reason == "finished":
        stage.require_answer()
    return reason


def _imported(app: App, trial: Trial, supplies: Supplies) -> tuple[Place, object]:
    """Imports it before the event loop starts, since an app may run one of its own as it loads."""
    place = _written(app.source, Path(trial.folder)) if app.source else find(app.ref, app.env)
    # This process becomes one that the app could have been started in.
    os.chdir(place.folder)
    own = [import_root(place.source)] if isinstance(place.source, Path) else []
    sys.path[:0] = [str(path) for path in (*own, *place.import_path) if path.is_dir()]
    sys.argv = [str(place.source)]
    load_in_place_of_dotenv(own_variables(place))
    if app.cast.has_hooks:
        TrialState.of(trial).set_up()
    if "def load_tools(" in app.source:
        supplies.lend_tool_files()
    return place, _import_object(place)


def _written(source: str, trial_folder: Path) -> Place:
    """A generated program lies beside the trials' folders, so that only the first compiles it."""
    file = trial_folder.with_name(f"program-{digest(source)}") / GENERATED_FILE
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        (draft := trial_folder / GENERATED_FILE).write_text(source, encoding="utf-8")
        draft.replace(file)
    return Place(source=file, attribute=GENERATED_FACTORY, folder=Path.cwd())


@asynccontextmanager
async def _built(
    found: Any, app: App, place: Place, supplies: Supplies
) -> AsyncIterator[tuple[Any, Driver]]:
    """The object itself or, if it is a factory, what that makes, with its driver."""
    trial = supplies.trial
    gateway = app_variables(trial.base_url, trial.api_key, trial.model)
    hold_to(gateway)  # which undoes what the app did as it was imported
    async with AsyncExitStack() as stack:
        if inspect.isfunction(inspect.unwrap(found)) and not _answers_a_message(found):
            found = await _entered(await _call(found, supplies), stack)
            hold_to(gateway)
        if not (name := _driver_name(found) or (_answers_a_message(found) and PLAIN_DRIVER)):
            raise TwinrunError(
                f"{place.attribute} in {place.shown} gives an object of the class "
                f"{type(found).__name__}. Name {KINDS}. Any other program runs with --arm-command."
            )
        driver = cast(Driver, importlib.import_module(name))
        driver.check(found, app)
        if app.cast.has_hooks:
            await TrialState.of(trial).start()
            stack.push_async_callback(TrialState.of(trial).finish)
        yield found, driver


async def _entered(made: object, stack: AsyncExitStack) -> object:
    """What a factory gives, if it is async or a context manager. An agent may be one too."""
    if isinstance(made, AbstractAsyncContextManager) and not _driver_name(made):
        return await stack.enter_async_context(made)
    if isinstance(made, AbstractContextManager) and not _driver_name(made):
        return stack.enter_context(made)
    return await awaited(made)


def _import_object(place: Place) -> object:
    source = place.source
    module = _import_file(source) if isinstance(source, Path) else importlib.import_module(source)
    if not hasattr(module, place.attribute):
        fitting = [name for name, value in vars(module).items() if _driver_name(value)]
        cure = f"Choose from: {', '.join(fitting)}" if fitting else f"Name {KINDS}"
        raise TwinrunError(f"{place.shown} has no object {place.attribute!r}. {cure}.")
    return getattr(module, place.attribute)


def _driver_name(found: object) -> str | None:
    """By a base class's library and name, so that telling a kind imports no framework."""
    has_context = type(found) is tuple and len(found) == 2
    for base in type(cast(Any, found)[0] if has_context else found).__mro__:
        library = base.__module__.partition(".")[0]
        for driver in DRIVERS:
            if library == driver.packages[0] and base.__name__ in driver.classes:
                return driver.module if driver.takes_context or not has_context else None
    return None


def _answers_a_message(found: Any) -> bool:
    if inspect.isclass(found) or not callable(found):
        return False
    required = _required(found)
    return len(required) == 1 and required[0] not in (*NAMES, "config")


def _required(function: Any) -> list[str]:
    return [
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


async def _call(factory: Any, supplies: Supplies) -> object:
    """A parameter with a default keeps it, since `model="NAME"` asks for nothing of twinrun."""
    required = _required(factory)
    if required == ["config"]:  # as LangGraph's server calls it
        return factory({"configurable": {}})
    if unknown := [name for name in required if name not in NAMES]:
        raise TwinrunError(
            f"The function {factory.__name__} needs {', '.join(unknown)}. Name {KINDS}. Any "
            "other program runs with --arm-command."
        )
    return factory(**{name: await supplies.give(name, factory) for name in required})


def _import_file(file: Path) -> ModuleType:
    if (root := import_root(file)) != file.parent:
        sys.path.append(str(file.parent))  # a script in a package may import its neighbours bare
        parts = file.relative_to(root).with_suffix("").parts
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    if getattr(loaded := sys.modules.get(file.stem), "__file__", None) == str(file):
        return cast(ModuleType, loaded)  # by a hook, which has put the state into it
    name = f"app_{file.stem}" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Terminal(io.TextIOBase):
    """Stands in for standard input and output, so that `input` asks the trial's person."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._prompt = stage, ""

    def write(self, text: str, /) -> int:
        self._prompt = text.strip() or self._prompt
        return len(text)

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return self._stage.ask_person(self._prompt) + "\n"


def _run_with_pauses(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Runs the trial's event loop, and lets code that is not async take turns on the same thread.

    Such code may call `asyncio.run`, or use a SQLite connection that it opened as it was imported.
    So it can run neither inside the loop nor on another thread.
    """
    task = loop.create_task(work)
    task.add_done_callback(lambda _: loop.stop())
    while not task.done():
        asyncio.set_event_loop(loop)  # which an `asyncio.run` would have unset
        loop.run_forever()
        while _waiting:
            call, result = _waiting.pop()
            try:
                result.set_result(call())
            except Exception as error:
                result.set_exception(error)
    return task.result()


async def outside_the_loop(call: Callable[[], T]) -> T:
    """Pauses the trial's event loop for a call."""
    loop = asyncio.get_running_loop()
    result: asyncio.Future[T] = loop.create_future()
    _waiting.append((call, result))
    loop.stop()
    return await result
