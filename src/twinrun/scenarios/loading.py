"""Finds a scenario by its name, its path or a package's entry point, and writes a new one."""

import os
import re
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

from twinrun.config.settings import SUFFIXES, is_path
from twinrun.config.validation import dotted
from twinrun.core.errors import TwinrunError
from twinrun.core.trial import Input
from twinrun.scenarios.base import AnyScenario, Scenario
from twinrun.scenarios.builtin import BUILT_IN_WORKFLOWS, SCENARIOS, WORKFLOWS
from twinrun.scenarios.described import Described, DescribedLoop, DescribedReview
from twinrun.scenarios.description import Description, DescriptionFile
from twinrun.scenarios.user_code import located, run_file
from twinrun.scenarios.workflows.tools import FunctionLoader, Functions
from twinrun.scenarios.workflows.workflow import LoadedWorkflow, Workflow

ENTRY_POINTS = "twinrun.scenarios"
NAME = re.compile(r"\w[\w.-]{0,59}")
CHAIN = "chain"
STARTS = (CHAIN, "support", "triage", "review")
"""What `twinrun new --from` can start from."""


def load_scenario(ref: str | Path) -> AnyScenario:
    """A scenario by its name, or from a TOML file, a Python file, or a folder that holds one."""
    if ref in SCENARIOS:
        return SCENARIOS[str(ref)]
    if isinstance(ref, str) and not is_path(ref) and ref in installed():
        return _from_package(ref)
    if isinstance(ref, Path) or is_path(ref) or _is_users_folder(ref):
        return _from_file(Path(ref))
    if ref in BUILT_IN_WORKFLOWS:
        return built_in_workflow(ref)
    known = ", ".join(names())
    raise TwinrunError(
        f"There is no scenario {ref!r}. Choose from: {known}; or give a .toml or .py file."
    )


def with_other_roles(workflow: Workflow, file: str | None) -> Workflow:
    """The workflow with the roles of another description, as `--arm ARM:workflow=FILE` asks.

    `file` is looked for from the current folder, and then beside the scenario.
    """
    if not file:
        return workflow
    places = [Path(file), workflow.folder / file]
    places += [place / "scenario.toml" for place in places]
    if not (found := next((place for place in places if place.is_file()), None)):
        raise TwinrunError(f"There is no file {file}. Give workflow= a description in TOML.")
    read = DescriptionFile(found)
    if not (read.is_chain and read.table.get("roles")):
        raise TwinrunError(f"{found} describes no workflow. Give it [[roles]], and no `flow`.")
    other = read.checked()
    if read.format == 1 and not read.workflow_key:
        other = other.chain_as_workflow()
    return workflow.with_roles_of(other, found, read.named)


def function_keys(ref: str, scenario: AnyScenario) -> Description | None:
    """What spares each trial reading a description, which takes a tenth of a short one's memory.

    None if a trial could not find the files from `ref` alone, as with a package's scenario.
    """
    if not isinstance(scenario, LoadedWorkflow) or scenario.roles_file:
        return None
    return scenario.function_keys if is_path(ref) or scenario.folder == WORKFLOWS / ref else None


def load_functions(ref: str, other_roles: str | None, keys: Description | None) -> Functions | None:
    """A workflow's tools and steps, for one trial. None if the scenario is no workflow."""
    if keys:
        folder = Path(ref).parent if is_path(ref) else WORKFLOWS / ref
        return FunctionLoader(keys, folder, dotted).functions()
    if not isinstance(scenario := load_scenario(ref), Workflow):
        return None
    workflow = with_other_roles(scenario, other_roles)
    return Functions(workflow.tools, workflow.steps, workflow.modules)


def built_in_workflow(name: str) -> AnyScenario:
    return _from_file(WORKFLOWS / name)


def names() -> list[str]:
    return list(dict.fromkeys([*SCENARIOS, *BUILT_IN_WORKFLOWS, *installed()]))


def installed() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINTS).names - SCENARIOS.keys())


def portable_ref(ref: str, scenario: AnyScenario) -> str:
    """What a run keeps, so that a replay finds the scenario on another machine."""
    if ref == scenario.name and not _is_users_folder(ref):
        return ref
    return Path(os.path.relpath(scenario.file)).as_posix() if scenario.file else ref


def _is_users_folder(ref: str) -> bool:
    """Whether it names a folder. One without a scenario does not hide a built-in workflow."""
    if ref in BUILT_IN_WORKFLOWS:
        return any(Path(ref, f"scenario{suffix}").is_file() for suffix in SUFFIXES)
    return Path(ref).is_dir()


def _from_package(name: str) -> AnyScenario:
    point = entry_points(group=ENTRY_POINTS)[name]
    try:
        found = point.load()
    except Exception as error:
        raise TwinrunError(f"The scenario {name} does not load. {located(error, None)}") from None
    if isinstance(found, Path):
        return _from_file(found, name)
    if not isinstance(found, Scenario):
        raise TwinrunError(f"{point.value} must be a twinrun.Scenario, or the Path of its file.")
    found.file = Path(import_module(point.module).__file__ or "")
    return _completed(found, name)


def _from_file(path: Path, name: str = "") -> AnyScenario:
    choices = [path / f"scenario{suffix}" for suffix in SUFFIXES] if path.is_dir() else [path]
    file = next((choice for choice in choices if choice.is_file()), None)
    if not path.exists():
        raise TwinrunError(f"{path} does not exist. Check the path, and your current folder.")
    if not file or file.suffix.lower() not in SUFFIXES:
        raise TwinrunError(
            f"{path} is no scenario. Give a .toml or .py file, or a folder with scenario.toml or "
            "scenario.py; `twinrun new NAME` writes one."
        )
    scenario = _from_python(file) if file.suffix.lower() == ".py" else _from_toml(file)
    scenario.file = file
    stem = file.resolve().parent.name if file.stem == "scenario" else file.stem
    return _completed(scenario, name or scenario.name or re.sub(r"[^\w.-]+", "-", stem))


def _from_toml(file: Path) -> AnyScenario:
    read = DescriptionFile(file)
    if read.format > 1 and read.is_chain and (read.table.get("roles") or read.workflow_key):
        return LoadedWorkflow(read.checked(), file.parent, read.named)
    if keys := read.workflow_key:
        cure = "Delete `flow`" if read.format > 1 else "Start with format = 2"
        raise TwinrunError(f"{read.named(keys)} is for a workflow. {cure}.")
    description = read.checked()
    if fault := next(description.faults(), None):
        raise TwinrunError(f"{read.named(fault[0])} {fault[1]}.")
    if read.is_chain and description.roles:
        return LoadedWorkflow(description.chain_as_workflow(), file.parent, read.named)
    if read.is_chain:
        return Described(description, file.parent)
    kind = DescribedReview if len(description.roles) > 1 else DescribedLoop
    return kind(description, file.parent)


def _from_python(file: Path) -> AnyScenario:
    names = vars(run_file(file))
    found = {id(value): value for value in names.values() if isinstance(value, Scenario)}
    if isinstance(named := names.get("scenario"), Scenario):
        return named
    if len(found) != 1:
        raise TwinrunError(
            f"{file} makes {len(found)} scenarios. Add a line like `scenario = MyScenario()`."
        )
    return found.popitem()[1]


def _completed(scenario: AnyScenario, name: str) -> AnyScenario:
    """Checks a user's scenario, and gives it its name and columns."""
    if not NAME.fullmatch(name) or name in SCENARIOS:
        raise TwinrunError(
            f"{scenario.file}: a scenario cannot be named {name!r}. Set `name` to letters, digits "
            "and hyphens that no built-in scenario has."
        )
    kind = getattr(scenario, "input_type", None)
    if not (isinstance(kind, type) and issubclass(kind, Input)):
        raise TwinrunError(f"{scenario.file}: set `input_type` to a subclass of twinrun.Input.")
    if not (isinstance(scenario.pass_at, int | float) and 0 < scenario.pass_at <= 1):
        raise TwinrunError(f"{scenario.file}: set `pass_at` to a number above 0 and up to 1.")
    scenario.name = name
    if type(scenario).read_case is Scenario.read_case and not scenario.columns:
        scenario.columns = tuple(n for n, field in kind.model_fields.items() if field.is_required())
    return scenario


def write_starter(folder: Path, *, python: bool, start: str = CHAIN) -> list[str]:
    """Writes the files of a new scenario, as `twinrun new` does, and returns their names."""
    name = folder.resolve().name
    if not NAME.fullmatch(name) or name in SCENARIOS:
        raise TwinrunError(
            f"A scenario cannot be named {name!r}. Use letters, digits and hyphens, and no name "
            "that `twinrun list` shows."
        )
    if start not in STARTS:
        raise TwinrunError(f"--from cannot be {start!r}. Choose from: {', '.join(STARTS)}.")
    if python and start != CHAIN:
        raise TwinrunError(f"--from {start} is written in TOML. Leave out --python.")
    scenario = "scenario.py" if python else "scenario.toml"
    if start == CHAIN:
        texts = {file: _starter(file) for file in (scenario, "cases.csv", "test_scenario.py")}
    else:
        found = sorted(file for file in (WORKFLOWS / start).iterdir() if file.is_file())
        texts = {file.name: file.read_text("utf-8") for file in found}
        texts[scenario] = texts[scenario].replace(f'name = "{start}"', 'name = "$NAME"', 1)
        texts["test_scenario.py"] = _starter("test_workflow.py")
    texts["twinrun.toml"] = _starter("twinrun.toml")
    if taken := [file for file in texts if (folder / file).exists()]:
        raise TwinrunError(f"{folder / taken[0]} exists. Choose another name.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            filled = text.replace("$NAME", name).replace("$SCENARIO", scenario)
            (folder / file).write_text(filled, encoding="utf-8")
    except OSError as error:
        raise TwinrunError(
            f"Cannot write {folder}: {error.strerror}. Choose another name."
        ) from None
    return list(texts)


def _starter(name: str) -> str:
    return Path(__file__).with_name("starter").joinpath(f"{name}.txt").read_text("utf-8")
