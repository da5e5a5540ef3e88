"""A workflow as a scenario, from a file of format 2 or from Python."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import JsonValue, ValidationError

from twinrun.config.validation import Keys, checked, dotted
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import Json, digest
from twinrun.core.score import Score, Submission
from twinrun.core.state import EDITS, IS_START, Edit, merge_patch
from twinrun.core.trial import STATE, Case, Event, Trial
from twinrun.scenarios.described import Described, Fields
from twinrun.scenarios.description import (
    ITEM,
    TASK,
    Description,
    Role,
    User,
    VerbatimRole,
)
from twinrun.scenarios.readers.fields import Origin, json_field, list_field
from twinrun.scenarios.scorers.actions import (
    ACTIONS,
    FORBID,
    REQUIRE,
    CallsScorer,
    StateScorer,
    slips_in,
)
from twinrun.scenarios.user_code import current_folder, is_in_trial
from twinrun.scenarios.workflows.flow import Flow, first_fault
from twinrun.scenarios.workflows.toolbox import Toolbox
from twinrun.scenarios.workflows.tools import FunctionLoader, Tool, complaints
from twinrun.scenarios.workflows.trial_state import StateSource
from twinrun.text.sheets import column_name

_OF_FUNCTIONS = ("roles", "tools", "mcp", "recorded_tools", "state", "state_file")
_OF_ROLES = ("tools", "mcp", "recorded_tools", "shared_prompt_file")


class Workflow(Described):
    """Roles, their tools and how work moves between them. Keys are named as in a TOML file."""

    shape = "workflow"
    roles_file: Path | None = None
    """The other description that its roles come from, if they do."""
    shared_prompt: Role | None = None
    single_prompt: Role | None = None

    def __init__(
        self,
        *,
        task: str = "",
        roles: Sequence[Role] = (),
        tools: str | Sequence[object] = (),
        user: User | None = None,
        **keys: Any,
    ) -> None:
        def named(place: Keys) -> str:
            return f"Workflow's {dotted(place)}"

        given = {"task": task, "roles": roles, "tools": tools, "user": user} | keys
        self._set_up(checked(Description, given, named), current_folder(), named)

    def toolbox(self, trial: Trial) -> Toolbox:
        """The tools, over this trial's state."""
        return Toolbox(self.tools, trial)

    def read_case(self, row: Mapping[str, Any], origin: Origin) -> Case[Fields, Any]:
        case, parsed = super().read_case(row, origin), dict[str, JsonValue]()
        if self._state_column:
            parsed[self._state_column] = self._read_state(row, self._state_column, origin)
        if self.user and isinstance(self.user.lines, str):
            name = column_name(self.user.lines)
            speaks_first = not self.prompts["task"].strip()
            parsed[name] = [*list_field(row, name, required=speaks_first)]
        for action in self.actions_of(case):
            self._check_action(action)
        for expected in self._scorer.expected_by_kind(CallsScorer, case):
            if slip := self._slip_in([*expected[REQUIRE], *expected[FORBID]]):
                raise ValueError(f"the case {slip}")
        return replace(case, input=Fields.model_validate(case.input.model_dump() | parsed))

    def detailed_score(self, case: Case[Fields, Any], submission: Submission) -> Score:
        whole: Edit = [[], self.first_state(case.input)]
        first = Event("note", STATE, 0, {EDITS: [whole], IS_START: True})
        return super().detailed_score(case, replace(submission, events=(first, *submission.events)))

    @property
    def is_chain(self) -> bool:
        """Whether it is only prompts, each of which is answered once and in the order given."""
        keys = {"name", "prompt", "reads", "filled"}
        used = (role.model_dump(exclude_defaults=True).keys() for role in self.flow.roles.values())
        return not self.user and all(own <= keys for own in used)

    @property
    def has_hooks(self) -> bool:
        return bool(self.setup or self.final_state)

    def with_roles_of(
        self, other: Description, file: Path, named: Callable[[Keys], str]
    ) -> "Workflow":
        """This scenario's cases, state, user and scorer, with another description's roles.

        Tools, servers and a shared prompt are the other's if it names any, and else this one's.
        """
        if other.task.strip() not in ("", self._given.task.strip()):
            raise TwinrunError(
                f"{named(['task'])} is not that of {self.name}, which every arm is given. Delete "
                "it, or move what it adds into a role's prompt."
            )
        own = other.with_files_in(file.parent.resolve())
        taken = {"roles", "single"} | {key for key in _OF_ROLES if key in other.model_fields_set}
        merged = self._given.model_copy(update={key: getattr(own, key) for key in taken})
        if "recorded_tools" not in taken:
            used = {tool for role in own.roles for tool in role.tools}
            kept = tuple(tool for tool in merged.recorded_tools if tool in used)
            merged = merged.model_copy(update={"recorded_tools": kept})
        variant = LoadedWorkflow(merged, self.folder, named)
        if unknown := [name for name in variant.columns if name not in self.columns]:
            raise TwinrunError(
                f"{file} uses the column {unknown[0]!r}, which the arms of {self.name} do not see. "
                "Add it to that scenario's `inputs`."
            )
        variant.name, variant.file, variant.roles_file = self.name, self.file, file
        return variant

    def first_state(self, given: Fields) -> Any:
        own = self._own_state(given)
        if not self._state_file:
            return own
        return self._shared_state if own is None else merge_patch(self._shared_state, own)

    def state_source(self, given: Fields, edits: Sequence[Edit] = ()) -> str:
        """What a trial's process makes its state from."""
        source = StateSource(
            patch=self._own_state(given),
            edits=list(edits),
            setup=self.setup,
            final_state=self.final_state,
            servers=self.servers,
            served={name: tool.is_recorded for name, tool in self.tools.items() if tool.is_served},
            folder=str(self.folder.resolve()),
            shared_digest=self.state_digest,
        )
        return source.as_text(self._shared_state_text)

    def actions_of(self, case: Case[Fields, Any]) -> list[Json]:
        """The calls that lead to the state which a case expects, if it is given in that way."""
        expected = self._scorer.expected_by_kind(StateScorer, case)
        return list(expected[0].get(ACTIONS, ())) if expected else []

    def _own_state(self, given: Fields) -> JsonValue:
        return (given.model_extra or {}).get(self._state_column or "")

    @cached_property
    def _shared_state(self) -> JsonValue:
        """What `state_file` holds. Only the coordinator reads it, and hands it to each trial."""
        assert self._state_file
        text = self._loader.text(self._state_file, ["state_file"])
        try:
            state: JsonValue = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise TwinrunError(f"{self._state_file} is not valid JSON: {error}. Mend it.") from None
        if not isinstance(state, dict | list):
            raise TwinrunError(f'{self._state_file} must hold JSON like {{"orders": {{}}}}.')
        return state

    @cached_property
    def _shared_state_text(self) -> str:
        return json.dumps(self._shared_state, separators=(",", ":")) if self._state_file else ""

    @cached_property
    def state_digest(self) -> str | None:
        """A digest of `state_file`, which is a part of every case."""
        return digest(self._shared_state_text) if self._state_file else None

    def _read_state(self, row: Mapping[str, Any], column: str, origin: Origin) -> JsonValue:
        state: JsonValue = json_field(row, column)
        if self._state_file and state is None and column in (origin.columns or row):
            return None  # this case starts from the shared state as it is
        if not isinstance(state, dict | list):
            fault = "must be JSON" if column in row else "is missing; add it as JSON"
            raise ValueError(f'{column!r} {fault}, like {{"orders": {{}}}}')
        return state

    def _slip_in(self, calls: Sequence[Json]) -> str | None:
        """A call that none of its tools could match. With no roles, apps bring their own tools."""
        if not (calls and self.flow.roles and self.tools):
            return None
        schemas: Json = {name: tool.schema["function"] for name, tool in self.tools.items()}
        known = {name: own["parameters"].get("properties", ()) for name, own in schemas.items()}
        served = {name for name, tool in self.tools.items() if tool.is_served}
        return next(slips_in([call for call in calls if call["name"] not in served], known), None)

    def _check_calls(self, description: Description) -> None:
        for place, scorer in enumerate(description.all_scorers):
            table: Keys = ["scorer"] if description.scorer else ["scorers", place]
            for key, calls in scorer.listed.items() if isinstance(scorer, CallsScorer) else ():
                if slip := self._slip_in(calls):
                    self._loader.refuse([*table, key], slip)

    def _check_action(self, action: Json) -> None:
        """Refuses an action that fits no tool, and would quietly expect that nothing changes."""
        tool = self.tools.get(action["name"])
        if tool.is_served if tool else self.servers and not self.roles:
            return  # only its server can tell, when the action is carried out
        if not tool:
            cure = (
                f"choose from: {', '.join(self.tools)}" if self.tools else 'add tools = "FILE.py"'
            )
            raise ValueError(f"{ACTIONS!r} names {action['name']!r}, which is no tool; {cure}")
        try:
            tool.parameters.model_validate_json(json.dumps(action["arguments"]))
        except ValidationError as errors:
            raise ValueError(f"an action does not fit {tool.name}: {complaints(errors)}") from None

    def _set_up(self, description: Description, folder: Path, named: Callable[[Keys], str]) -> None:
        self._given = description
        self._loader = loader = FunctionLoader(description, folder, named)
        description = self._read_prompt_files(description)
        if fault := first_fault(description):
            loader.refuse(*fault)
        self.flow, self.user = Flow(description.roles), description.user
        self.tools, self.steps, self.modules = loader.functions()
        self._check_calls(description)
        self.setup, self.final_state = loader.hook("setup"), loader.hook("final_state")
        self._state_column, self._state_file = description.state, description.state_file
        self.has_state = description.has_state
        self.servers = [server.command or server.url or "" for server in description.mcp]
        inputs = (*description.inputs, *_columns_used(description, self.steps, self.single_prompt))
        visible = description.model_copy(update={"roles": (), "inputs": inputs})
        if fault := next(visible.faults(), None):
            loader.refuse(*fault)
        own_state = [] if self._state_file else list(filter(None, [description.state]))
        hidden = [*own_state, *description.user_columns]
        self.hidden_columns = {*hidden, *filter(None, [description.state])} - set(visible.fields)
        Described.__init__(self, visible.model_copy(update={"inputs": (*inputs, *hidden)}), folder)
        self.scores_state = description.has_scorer("state")
        self.scores_events = self.scores_events or self.scores_state
        self.roles = tuple(role.name for role in description.roles if role.is_model)
        beside = {own.name: own.prompt for own in (self.shared_prompt, self.single_prompt) if own}
        described = {} if is_in_trial() else self.tools  # a schema is slow to make
        self.prompts = {**self.prompts, **_texts(description, described), **beside}
        if not description.roles:
            self.shape = ""  # so that only apps and Python arms run it

    def _read_prompt_files(self, description: Description) -> Description:
        """Sets the shared and the single prompt, and returns the description with its roles'."""
        columns = description.fields
        fields = tuple(name for role in description.roles for name in role.output)

        def read(role: Role, keys: Keys, filled: tuple[str, ...]) -> Role:
            if not role.prompt_file:
                return role
            text = self._loader.text(role.prompt_file, keys)
            return VerbatimRole(**dict(role) | {"prompt": text, "prompt_file": None}, filled=filled)

        roles = []
        for place, role in enumerate(description.roles):
            item = (ITEM,) if role.each else ()
            roles.append(read(role, ["roles", place, "prompt_file"], (*columns, *fields, *item)))
        if description.shared_prompt_file:
            role = Role(name="shared", prompt_file=description.shared_prompt_file)
            self.shared_prompt = read(role, ["shared_prompt_file"], columns)
        if description.single:
            role = Role(name="single", **description.single.model_dump(exclude_none=True))
            self.single_prompt = read(role, ["single", "prompt_file"], columns)
        return description.model_copy(update={"roles": tuple(roles)})


class LoadedWorkflow(Workflow):
    """One from a file, whose faults name that file's lines."""

    def __init__(
        self, description: Description, folder: Path, named: Callable[[Keys], str]
    ) -> None:
        self._set_up(description, folder, named)

    @cached_property
    def function_keys(self) -> Description:
        """The keys from which a trial can load the tools and steps, without reading the file."""
        return Description(**{key: getattr(self._given, key) for key in _OF_FUNCTIONS})


def _columns_used(
    description: Description, steps: Mapping[str, Tool], single: Role | None
) -> list[str]:
    """The names in prompts and steps to which the workflow gives no value itself."""
    roles = description.roles
    own = {ITEM, *(name for role in roles for name in role.output)}
    in_prompts = [name for role in (*roles, single) if role for name in role.placeholders]
    in_code = [name for step in steps.values() for name in step.signature.parameters]
    given = {TASK, description.state, *(role.name for role in roles)}
    others = [n for n in (*in_code, *(role.each for role in roles if role.each)) if n not in given]
    return [column_name(name) for name in (*in_prompts, *others) if name not in own]


def _texts(description: Description, tools: Mapping[str, Tool]) -> dict[str, str]:
    """All of it that decides what is sent, so that a run can tell when that has changed."""
    roles, user = description.roles, description.user
    ways = [role.model_dump(exclude={"prompt", "run"}, exclude_defaults=True) for role in roles]
    return {
        **{f"role.{role.name}": role.prompt for role in roles},
        **{
            f"tool.{name}": json.dumps(tool.schema)
            for name, tool in tools.items()
            if not tool.is_served
        },
        "roles": json.dumps(ways),
        "user": user.model_dump_json() if user else "",
    }
