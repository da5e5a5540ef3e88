"""What every template needs to know of a workflow, worked out once and free of any library."""

import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from twinrun.arms.options import GraphOptions, NoOptions, Options
from twinrun.arms.registry import ArmKind
from twinrun.config.environment import TRIAL_FOLDER
from twinrun.programs.folding import fold
from twinrun.programs.spelling import Names, annotation, hook_module
from twinrun.programs.step import ROUTE, Step, Subagent, call_of
from twinrun.scenarios.description import ITEM, TASK, Role
from twinrun.scenarios.workflows.tools import Tool
from twinrun.scenarios.workflows.workflow import Workflow
from twinrun.text.sheets import PLACEHOLDER, column_name


class Blueprint:
    """A workflow, or its fold into one agent, as one design has it."""

    def __init__(
        self, workflow: Workflow, kind: ArmKind, options: Options, reserved: Collection[str] = ()
    ) -> None:
        """`reserved` are the identifiers that the template uses itself."""
        folded = fold(workflow, kind.fold) if kind.fold else None
        self.workflow, self.flow = workflow, folded.flow if folded else workflow.flow
        self.by_handoff = not isinstance(options, NoOptions) and options.control == "model"
        """Whether a model passes the work on with a tool, and not by naming a label."""
        self.all_at_once = not (isinstance(options, GraphOptions) and options.fan_out)
        """Whether one reply covers every item of a list."""
        self.sends_state = not isinstance(options, NoOptions) and options.history == "state"
        """Whether each role is sent the texts that it reads, and not a shared thread."""
        self.handoff_word = kind.library.handoff_word
        self.name, self.has_user = workflow.name, bool(workflow.user)
        self.has_state = workflow.has_state
        self.task = workflow.prompts["task"].strip()
        self.steps_as_tools = folded.steps_as_tools if folded else []
        self.tools = workflow.tools | {tool.name: tool for tool in self.steps_as_tools}
        self.code = {name: step for name, step in workflow.steps.items() if name in self.flow.roles}
        self.names = Names(reserved)
        self.keys = Names(("messages", "answer", "remark", "speaker", ROUTE, TASK, ITEM))
        self._placeholders = Names(())
        self.modules = {name: self.names.of("module", name) for name in workflow.modules}
        """For each file of the user's, the identifier that its import gets."""
        self.steps = {name: Step(role, self) for name, role in self.flow.roles.items()}
        self.specialists = [Subagent(each, self) for each in folded.specialists] if folded else []
        self.first = self.steps[self.flow.first]
        self.last_model = [step for step in self.steps.values() if step.is_model][-1]
        self.folded_roles = workflow.flow.roles.keys() - self.flow.roles.keys()

    @cached_property
    def makers(self) -> dict[str, list[str]]:
        """By field, the roles that give it."""
        makers: dict[str, list[str]] = {}
        for role in self.flow.roles.values():
            for name in role.output:
                makers.setdefault(name, []).append(role.name)
        return makers

    def field_key(self, name: str) -> str:
        return self.keys.of("field", name)

    def placeholder(self, name: str) -> str:
        return self._placeholders.of("value", name if name in self.makers else column_name(name))

    def prompt_text(self, role: Role, added: str) -> str:
        """A prompt as its constant holds it, which `str.format` fills if it has placeholders."""
        parts = list(role.prompt_parts)
        parts[-1] += added
        if role.placeholders:
            parts[0::2] = [text.replace("{", "{{").replace("}", "}}") for text in parts[0::2]]
            parts[1::2] = [f"{{{self.placeholder(name)}}}" for name in parts[1::2]]
        return "".join(parts)

    @property
    def shared_prompt_text(self) -> str:
        shared = self.workflow.shared_prompt
        return self.prompt_text(shared, "\n\n") if shared else ""

    def is_column(self, name: str) -> bool:
        return name not in (*self.makers, ITEM) and column_name(name) in self.workflow.columns

    @cached_property
    def _asked_for(self) -> set[str]:
        """The names that code steps and `each` use."""
        parameters = (name for step in self.code.values() for name in step.signature.parameters)
        listed = (step.role.each for step in self.steps.values() if step.role.each)
        return {*parameters, *listed} - self.makers.keys()

    @property
    def needs_task(self) -> bool:
        as_tools = (name for tool in self.steps_as_tools for name in tool.signature.parameters)
        return TASK in {*self._asked_for, *as_tools} and TASK not in self.steps

    def is_heard(self, step: Step) -> bool:
        """Whether a later role is meant to know what this one said."""
        if step.name in self._asked_for:
            return True
        return any(step in other.reads for other in self.steps.values() if not other.code)

    def keeps_text(self, step: Step) -> bool:
        """Whether the state must hold what a role said."""
        asked = self._asked_for
        if step.name in asked or (step is self.last_model and asked & self.folded_roles):
            return True
        readers = [
            s for s in self.steps.values() if s.is_human or (self.sends_state and s.is_model)
        ]
        is_in_view = step.is_model and not self.sends_state  # as the thread's last message
        is_read = any(step in reader.reads for reader in readers) and not is_in_view
        is_revised = self.sends_state and bool(step.feedback)
        return is_read or is_revised or any(step in ends for ends in self.answering_forks.values())

    @cached_property
    def answering_forks(self) -> dict[str, list[Step]]:
        """By the role that starts them, the ends of branches whose texts can make the answer."""
        return {
            start: [self.steps[branch[-1]] for branch in fork.branches]
            for start, fork in self.flow.forks.items()
            if self.steps[start].can_be_last
        }

    @property
    def state_types(self) -> dict[str, str]:
        """By key, the annotation of all that the roles' `updates` write."""
        types: dict[str, str] = {}
        for step in self.steps.values():
            for name, kind in step.role.output.items():
                own = _annotation(step.role, kind)
                key = self.field_key(name)
                types[key] = own if types.get(key, own) == own else f"{types[key]} | {own}"
        types |= {step.text_key: "str" for step in self.steps.values() if self.keeps_text(step)}
        types |= {step.visits_key: "int" for step in self.steps.values() if step.counts_visits}
        return types | ({TASK: "str"} if self.needs_task else {})

    @property
    def resets(self) -> dict[str, str]:
        """By key, source for what starts afresh each time that the user has been answered."""
        if not self.has_user:
            return {}
        looping = [step for step in self.steps.values() if step.is_in_loop]
        resets = {step.visits_key: "0" for step in looping if step.counts_visits}
        return resets | {step.text_key: "''" for step in looping if self.keeps_text(step)}

    @cached_property
    def columns(self) -> list[str]:
        """Those of the case that the program itself needs, beside the task."""
        as_tools = [name for tool in self.steps_as_tools for name in tool.signature.parameters]
        asked = (each.role for each in self.specialists)
        roles = filter(None, [*self.flow.roles.values(), *asked, self.workflow.shared_prompt])
        in_prompts = [name for role in roles for name in role.placeholders]
        in_code = sorted({*self._asked_for, *as_tools} - self.workflow.flow.roles.keys() - {TASK})
        used = (column_name(name) for name in (*in_prompts, *in_code) if self.is_column(name))
        return list(dict.fromkeys(used))

    @property
    def task_pattern(self) -> str | None:
        """A regular expression that finds `columns` in a task, if the task holds them all."""
        parts, named = PLACEHOLDER.split(self.task), set[str]()
        parts[0::2] = [re.sub(r"\\ ", " ", re.escape(text)) for text in parts[0::2]]
        for place in range(1, len(parts), 2):
            column = column_name(parts[place])
            is_wanted = column in self.columns and column not in named and column.isidentifier()
            parts[place] = f"(?P<{column}>.*?)" if is_wanted else ".*?"
            named |= {column} if is_wanted else set()
        return "".join(parts) if named == set(self.columns) else None

    @property
    def may_open_with_dialogue(self) -> bool:
        """Whether its task is one column, which may hold earlier messages."""
        return bool(PLACEHOLDER.fullmatch(self.task))

    @property
    def functions(self) -> list[Tool]:
        """All that the program is given as `tools`."""
        return [*self.tools.values(), *self.code.values()]

    @property
    def binds_all_alike(self) -> bool:
        """Whether each function is a tool that takes the state, and goes by its own name."""
        return all(
            tool.takes_state and not tool.role and tool.name == tool.function.__name__
            for tool in self.functions
        )

    def imported(self, tool: Tool) -> str:
        """Source for a function in the user's file."""
        found = f"{self.modules[tool.module]}.{tool.attribute}"
        return f"tool_adapters.as_function({found}, {tool.name!r})" if tool.is_adapted else found

    @property
    def setup(self) -> tuple[str, str] | None:
        """The module and the function of the `setup` hook, as a project has them."""
        file, _, function = (self.workflow.setup or "").rpartition(":")
        return (hook_module(file), function) if file else None

    @property
    def has_async_setup(self) -> bool:
        file, _, function = (self.workflow.setup or "").rpartition(":")
        source = (self.workflow.folder / file).read_bytes() if file else b""
        return bool(re.search(rb"async\s+def\s+%b\b" % function.encode(), source))

    @property
    def loads_tools_async(self) -> bool:
        return bool(self.workflow.servers) or self.has_async_setup

    @property
    def uses_trial_folder(self) -> bool:
        """Whether the user's code may look for the folder that each trial is given."""
        return self._tools_may_use(TRIAL_FOLDER)

    @cached_property
    def needs_one_thread(self) -> bool:
        """Whether tools could race, or hold a connection, as a file with no import cannot."""
        is_parallel = self.flow.forks or any(step.fans_out for step in self.steps.values())
        return bool(is_parallel) or self._tools_may_use("import")

    def _tools_may_use(self, word: str) -> bool:
        files = {Path(tool.file) for tool in self.functions if tool.file}
        is_named = any(word.encode() in file.read_bytes() for file in files)
        return bool(is_named or self.workflow.setup or self.workflow.servers)

    def asked_of_model(self, step: Tool) -> list[str]:
        """The parameters of a code step that one agent has as a tool, and must fill itself."""
        fields = {name for role in self.workflow.flow.roles.values() for name in role.output}
        given = {TASK, *self.columns} - fields
        return [name for name in step.signature.parameters if column_name(name) not in given]

    def parameters_as_tool(self, step: Tool) -> str:
        """Source for those parameters. One that stands for no field is a text."""
        roles = self.workflow.flow.roles.values()
        kinds = {name: _annotation(r, kind) for r in roles for name, kind in r.output.items()}
        return ", ".join(f"{name}: {kinds.get(name, 'str')}" for name in self.asked_of_model(step))

    def function(self, tool: Tool) -> str:
        """Source for a function that a model may call."""
        return self.names.of("step", tool.name) if tool.role else f"tools[{tool.name!r}]"

    def in_order(self, tool: Tool) -> str:
        """Source for that function, made async so that no library moves it to another thread."""
        return self.function(tool) if tool.is_async else f"in_order({self.function(tool)})"

    def call_as_tool(self, step: Tool) -> str:
        """Source that runs such a step."""
        asked, names = self.asked_of_model(step), step.signature.parameters
        known = {n: self.last_model.value(n, may_be_role=True) for n in names if n not in asked}
        return call_of(step, known | {name: name for name in asked})

    @property
    def parameters(self) -> str:
        """Source for what `build` asks for."""
        wanted = {"model": True, "tools": self.functions, "inputs": self.columns}
        return ", ".join(name for name, is_needed in wanted.items() if is_needed)

    @property
    def loaded_tools(self) -> str:
        """Source by which `main` loads the user's functions."""
        call = f"load_tools({'args.state' if self.has_state else ''})"
        return f"await {call}" if self.loads_tools_async else call

    @property
    def arguments(self) -> str:
        """Source for what `main` gives `build`. Without a user, it builds anew for each task."""
        given = self.parameters.replace("model", "connect")
        return given.replace("tools", self.loaded_tools) if self.has_user else given


def _annotation(role: Role, kind: str | tuple[str, ...]) -> str:
    """Of a field in the state, which has a value for each item if its role works through a list."""
    return f"list[{annotation(kind)}]" if role.each else annotation(kind)
