"""What a trial's own process does: it runs one arm on one case, or probes a user's code.

It inherits the libraries that `load` has imported in the fork server.
"""

import asyncio
import faulthandler
import gc
import importlib
import itertools
import json
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

from twinrun.arms import function
from twinrun.arms.apps.app import App, find
from twinrun.arms.apps.running import check_app, run_app
from twinrun.arms.apps.stage import Supplies
from twinrun.config.environment import app_variables, clients, hold_to, set_environment, stand_in
from twinrun.config.settings import is_path
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import Json
from twinrun.core.trial import Ending, Stopped, StopReason, Trial
from twinrun.eval.workers.protocol import END, UNDER_MAIN, Assignment, Findings, Start, as_line
from twinrun.scenarios.loading import load_scenario
from twinrun.scenarios.user_code import enter_trial, located, without_folders
from twinrun.scenarios.workflows.trial_state import kept_state
from twinrun.scenarios.workflows.workflow import Workflow

OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""A short trial then needs no collection at all."""
EXTRAS = {
    "agents": "openai-agents",
    "agent_framework": "agent-framework",
    "autogen_agentchat": "agentchat",
    "autogen_core": "agentchat",
    "autogen_ext": "agentchat",
}
"""By a library's name, the extra that installs it."""
SHARED = {
    *EXTRAS,
    *("agent_framework_openai", "agent_framework_orchestrations", "anthropic", "autogen", "openai"),
    *("langchain", "langchain_anthropic", "langchain_core", "langchain_openai", "langgraph"),
    *("aiohttp", "anyio", "httpcore", "httpcore2", "httpx", "httpx2", "mcp", "requests"),
    *("numpy", "pandas", "pydantic", "pydantic_ai", "scipy", "sklearn", "sqlalchemy", "sympy"),
}
"""They make no client as they load, so trials can inherit them. All else loads in each trial."""


def load(modules: list[str]) -> dict[str, str]:
    """Imports modules for the forks to come. Returns the error of each that cannot be imported."""
    errors = {}
    gc.disable()  # the frameworks make many objects as they load, and free few
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            errors[module] = f"{type(error).__name__}: {error}"
    # By name, since it imports the frameworks, as only the arms may.
    with suppress(Exception):  # on a version that it does not fit, trials are only slower
        importlib.import_module("twinrun.arms.warm_up").warm_up()
    gc.freeze()  # or a fork's first collection would copy every page
    sys._clear_type_cache()  # or a fork would copy a page for each old entry that it replaces
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    return errors


def serve_trial(connection: int, errors: int) -> None:
    """Does what the first line on the connection asks, and sends the result as the last."""
    os.dup2(errors, 2)
    os.close(errors)
    os.set_inheritable(connection, False)
    faulthandler.enable()
    channel = Channel(connection)
    os.chdir(channel.start.working_folder)
    set_environment(channel.start.environment)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # or every trial would draw the same numbers
    result = _probe(channel) if channel.start.is_probe else _run(channel)
    channel.send(as_line(None, END, result))


class Channel:
    """This end of the connection. Any thread may ask, and waits for its own answer."""

    def __init__(self, connection: int) -> None:
        self._connection = socket.socket(fileno=connection)
        self._lines = self._connection.makefile("rb")
        self._sending, self._turn = threading.Lock(), threading.Condition()
        self._numbers, self._is_reading = itertools.count(), False
        self._answers: dict[int, tuple[str | None, Any]] = {}
        self.start = Start.model_validate(self._receive()[0])

    def ask(self, kind: str, fields: Json) -> Any:
        if kind == "state":
            return self.start.assignment.state
        number = None if self.start.assignment.is_report(kind) else next(self._numbers)
        try:
            line = as_line(number, kind, fields)
        except (TypeError, ValueError, RecursionError):
            # A step's odd keys or circular state are not the arm's fault.
            data = {str(name): repr(value) for name, value in fields["data"].items()}
            line = as_line(number, kind, fields | {"data": data})
        self.send(line)
        error, result = (None, None) if number is None else self._answer_to(number)
        if error is not None:
            raise RuntimeError(error)
        return result

    def send(self, line: bytes) -> None:
        with self._sending:
            self._connection.sendall(line)

    def _answer_to(self, number: int) -> tuple[str | None, Any]:
        """One of the threads that wait reads for all, which is cheaper than a thread to listen."""
        while True:
            with self._turn:
                self._turn.wait_for(lambda: number in self._answers or not self._is_reading)
                if number in self._answers:
                    return self._answers.pop(number)
                self._is_reading = True
            try:
                answered, error, result = self._receive()
                self._answers[answered] = (error, result)
            finally:
                with self._turn:
                    self._is_reading = False
                    self._turn.notify_all()

    def _receive(self) -> Any:
        line = b""
        with suppress(ConnectionError):
            line = self._lines.readline()
        if not line:
            os.killpg(0, signal.SIGKILL)  # the coordinator has let go, or is gone
        return json.loads(line)


def _run(channel: Channel) -> Ending:
    try:
        return Ending(_run_arm(channel.start.assignment, channel))
    except Stopped as stopped:
        return Ending(stopped.reason)
    except TwinrunError as error:
        return Ending("crash", str(error))
    except BaseException:
        return Ending("crash", without_folders(traceback.format_exc()))


def _run_arm(assignment: Assignment, channel: Channel) -> StopReason:
    trial = _begin(assignment, channel)
    if isinstance(app := assignment.program, App):
        return run_app(app, Supplies(trial, assignment.function_keys), assignment.opening)
    scenario = load_scenario(assignment.scenario)
    asyncio.set_event_loop(trial.loop)  # which an `asyncio.run` in its files would have unset
    trial = replace(trial, input=scenario.input_type(**assignment.input))
    arm = importlib.import_module(assignment.module)
    reason: StopReason = arm.run(scenario, trial, assignment.options)
    return reason


def _begin(assignment: Assignment, channel: Channel) -> Trial:
    """Points this process at the gateway and gives it its event loop, before any user's code."""
    enter_trial()
    ref = assignment.scenario
    trial = Trial(
        input=assignment.input,
        arm=assignment.arm,
        options=assignment.options_as_text,
        model=assignment.model,
        base_url=assignment.base_url,
        api_key=assignment.token,
        max_turns=assignment.max_turns,
        folder=channel.start.folder,
        ask_coordinator=channel.ask,
        scenario=str(Path(ref).resolve()) if is_path(ref) else ref,
    )
    os.environ.update(gateway := app_variables(trial.base_url, trial.api_key, trial.model))
    _catch_later_clients(gateway, urlsplit(trial.base_url).port)
    asyncio.set_event_loop(trial.loop)
    if isinstance(app := assignment.program, App) and not app.source:
        place = find(app.ref, app.env)
        beside = [place.source.parent] if isinstance(place.source, Path) else []
        _give_way_to([*beside, *place.import_path])
    elif assignment.module == function.__name__:
        _give_way_to([Path(ref) if Path(ref).is_dir() else Path(ref).parent])
    return trial


def _catch_later_clients(gateway: dict[str, str], gateway_port: int | None) -> None:
    """Points a client that a tool or a node makes, with an address of its own, at the gateway.

    Such a client shows itself only as it connects. That attempt is refused, so that nothing is
    spent unmetered, and the client's own retry then goes to the gateway.
    """
    refused: set[tuple[str, int]] = set()

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("socket.getaddrinfo", "socket.connect"):
            return
        address = arguments[1] if event == "socket.connect" else arguments
        if not isinstance(address, tuple) or address[:2] == ("127.0.0.1", gateway_port):
            return
        host, port = os.fsdecode(address[0] or ""), address[1]
        strays = [url for _, client in clients() if (url := client.base_url).port != gateway_port]
        if strays:
            refused.update((u.host, u.port or (443 if u.scheme == "https" else 80)) for u in strays)
            hold_to(gateway)
        proxies = (url for scheme, url in getproxies().items() if scheme != "no")
        if (host, port) in refused or (strays and any(host in proxy for proxy in proxies)):
            raise ConnectionRefusedError(f"A call to {host} would pass twinrun's gateway by.")

    sys.addaudithook(audit)


def _probe(channel: Channel) -> Findings:
    """Loads a user's app or scenario, to name its faults and the libraries that it imports."""
    inherited, problem = _shared_modules(), None
    with stand_in() as gateway:
        unpaid = {"base_url": gateway.base_url, "token": gateway.token}
        assignment = channel.start.assignment.model_copy(update=unpaid)
        app = assignment.program
        file = _file_of(app) if isinstance(app, App) else None
        try:
            trial = _begin(assignment, channel)
            if isinstance(app, App):
                check_app(app, trial)
            elif isinstance(scenario := load_scenario(assignment.scenario), Workflow):
                with kept_state(trial) if scenario.has_hooks or scenario.servers else nullcontext():
                    pass  # which tries its hooks and its servers
        except TwinrunError as error:
            problem = str(error)
        except BaseException as error:
            # Code that calls a model as it loads can be checked no further without paying.
            problem = None if gateway.was_called else _explained(error, file)
    return Findings(problem, sorted(_shared_modules() - inherited))


def _file_of(app: App) -> Path:
    place = find(app.ref, app.env)
    return place.project or place.folder / place.source


def _explained(error: BaseException, file: Path | None) -> str:
    cause = located(error, file)
    if isinstance(error, ModuleNotFoundError) and error.name in EXTRAS:
        extra = EXTRAS[str(error.name)]
        return f"{cause} It needs an extra. In twinrun's checkout: pip install '.[{extra}]'"
    if isinstance(error, ModuleNotFoundError):
        return f"{cause} Install what the app needs in the same environment as twinrun."
    if isinstance(error, EOFError | SystemExit):
        return f"{cause} {UNDER_MAIN}"
    return f"{cause} Mend it, and run the command again."


def _shared_modules() -> set[str]:
    """The modules in this process that other trials could inherit."""
    specs = (getattr(module, "__spec__", None) for module in list(sys.modules.values()))
    return {spec.name for spec in specs if spec and _is_shared(spec)}


def _give_way_to(folders: Iterable[Path]) -> None:
    """Forgets each inherited library whose name a user's module has, as agents.py does."""
    taken = {
        name
        for folder in set(folders)
        for name in SHARED & sys.modules.keys()
        if (folder / f"{name}.py").is_file() or (folder / name / "__init__.py").is_file()
    }
    for module in list(sys.modules) if taken else ():
        if module.partition(".")[0] in taken:
            del sys.modules[module]


def _is_shared(spec: ModuleSpec) -> bool:
    package = spec.name.partition(".")[0]
    if package not in SHARED:
        return package == "twinrun"
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(spec.origin or "").parts)
