"""One role as a program has it: where its work goes, what it is sent, and what it comes to.

Whatever a property here gives as "source" is a piece of Python. Such pieces rely on these names:
`state` is a mapping of what the roles have found, `inputs` has the case's columns, `tools` has the
user's functions, `item` is the item in hand, and `result` is what a role has just come to.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from twinrun.programs.folding import ASK, Specialist
from twinrun.programs.spelling import FormField, ReplyForm, annotation, attribute, form_request
from twinrun.scenarios.description import END, ITEM, TASK, Output, Role
from twinrun.scenarios.workflows.flow import Fork
from twinrun.scenarios.workflows.tools import Tool
from twinrun.text.sheets import column_name

if TYPE_CHECKING:
    from twinrun.programs.blueprint import Blueprint

ROUTE, MESSAGE = "route", "message"
SHARED_PROMPT = "SHARED_PROMPT"
LINES = {
    "handoff": "Hand over to {role}, for: {labels}.",
    "hand_off": "To hand over, call a {tool} tool.",
    "or_reply": "For {labels}, reply yourself.",
    "choose": "Type one of: {labels}.",
}
"""What a design adds to the user's prompts, in the same words on every library."""


@dataclass(frozen=True)
class Way:
    """A place where the work can go from a role, and the labels of its route that lead there."""

    target: "Step | None"
    """None is the end."""
    labels: list[str]

    @property
    def description(self) -> str:
        """For the tool that hands over."""
        role = self.target.name if self.target else END
        return LINES["handoff"].format(role=role, labels=", ".join(self.labels))


class Step:
    """One role, as a program has it."""

    def __init__(self, role: Role, blueprint: "Blueprint") -> None:
        self.role, self._blueprint, self._flow = role, blueprint, blueprint.flow
        self.name, self.is_model, self.is_human = role.name, role.is_model, role.human
        self.code: Tool | None = blueprint.code.get(role.name)
        self.tools = [blueprint.tools[name] for name in role.tools]
        self.variable = blueprint.names.of("role", role.name)

    def named(self, pattern: str) -> str:
        """An identifier for something of this role's, as in `named("{}_agent")`."""
        wanted = pattern.format(self.name)
        return self._blueprint.names.of("own", wanted, owner=f"{pattern} {self.name}")

    # Where the work goes

    @cached_property
    def ways(self) -> list[Way]:
        """One for each role that may follow. A role that starts parallel branches has several."""
        steps, route = self._blueprint.steps, self.role.route
        return [
            Way(steps.get(target), [label for label, to in route.items() if to == target])
            for target in self._flow.targets(self.name)
        ]

    @property
    def fork(self) -> Fork | None:
        """The parallel branches that it starts."""
        return self._flow.forks.get(self.name)

    @property
    def branches(self) -> list[list["Step"]]:
        branches = self.fork.branches if self.fork else ()
        return [[self._blueprint.steps[name] for name in branch] for branch in branches]

    @property
    def after_branches(self) -> Way:
        """Where the parallel branches that it starts join again."""
        assert self.fork
        return Way(self._blueprint.steps.get(self.fork.join), [])

    @property
    def has_several_sources(self) -> bool:
        """Whether the work can come to it from more than one place. Branches count as one."""
        sources = {self._flow.fork_around(name) or name for name in self._flow.sources(self.name)}
        return len(sources) + (self is self._blueprint.first) > 1

    @property
    def is_final(self) -> bool:
        """Whether its text is always the answer, since nothing but the end follows it."""
        is_last = self._flow.targets(self.name) == [END]
        return is_last and self.is_author and not self.is_in_branch

    @property
    def is_in_branch(self) -> bool:
        return bool(self._flow.fork_around(self.name))

    @property
    def is_in_loop(self) -> bool:
        return self.name in self._flow.reachable(self.name)

    @property
    def bound(self) -> int | None:
        """Its `max_visits`, where a loop could exceed that."""
        return self.role.max_visits if self.is_in_loop else None

    @property
    def hands_off(self) -> bool:
        """Whether it chooses its route by calling a tool. Typed output carries its route itself."""
        has_targets = any(way.target for way in self.ways)
        is_choosing = self.is_model and bool(self.role.route) and not self.role.output
        return self._blueprint.by_handoff and is_choosing and has_targets

    @property
    def chooses_label(self) -> bool:
        """Whether its result names a label of its route."""
        if self.is_model and self._blueprint.by_handoff and not self.role.output:
            return False
        return bool(self.role.route)

    @property
    def handoffs(self) -> list[Way]:
        return [way for way in self.ways if way.target] if self.hands_off else []

    def gives_feedback_to(self, target: "Step") -> bool:
        """Whether it sends the work back, so that its handoff must say what to change."""
        return self.name in self._flow.reachable(target.name) and self in target.reads

    # Whose text is the answer

    @property
    def is_author(self) -> bool:
        """Whether its text can be the workflow's answer, as that of a router or a person is not."""
        return not (self.role.route or self.is_human)

    @cached_property
    def can_be_last(self) -> bool:
        """Whether the work can end after it with no later author."""
        waiting, met = [self], set[str]()
        while waiting:
            for way in waiting.pop().ways:
                if not way.target or way.target.bound:
                    return True
                is_passed = not way.target.is_author or way.target.is_in_branch
                if is_passed and way.target.name not in met:
                    met.add(way.target.name)
                    waiting.append(way.target)
        return False

    @property
    def can_answer(self) -> bool:
        """Whether its own text can end up as the answer. A router's can, if no author spoke."""
        if self.is_in_branch or self.fork or not self.can_be_last:
            return False
        if self.is_author:
            return True
        authors = [step.name for step in self._blueprint.steps.values() if step.is_author]
        has_text = self.is_model or bool(self.role.output)
        return has_text and self._flow.can_reach(self.name, avoiding=authors)

    @property
    def takes_up_replies(self) -> bool:
        """Whether the user's reply to its answer comes straight back to it."""
        is_one_model = self.is_model and self.is_author and not self.role.each
        return self._blueprint.has_user and is_one_model and self.can_answer

    # What it is sent

    @cached_property
    def reads(self) -> list["Step"]:
        """Those whose text it is sent, where a program chooses what to send."""
        steps = [self._blueprint.steps[name] for name in self._flow.reads(self.name)]
        return [step for step in steps if not (step.code and step.role.route) or step.role.output]

    @property
    def feedback(self) -> list["Step"]:
        """Those of `reads` that speak between two of its visits, if it then revises its work."""
        if not (self.is_model and self.is_in_loop) or self.role.route or self.role.each:
            return []
        return [step for step in self.reads if step.name in self._flow.reachable(self.name)]

    @property
    def first_reads(self) -> list["Step"]:
        """Those of `reads` that can have spoken before its first visit."""
        if self._blueprint.has_user:  # whose reply can enter a loop anywhere
            return self.reads
        can_reach = self._flow.can_reach
        early = [step for step in self.feedback if can_reach(step.name, avoiding=[self.name])]
        return [step for step in self.reads if step in early or step not in self.feedback]

    def notes(self, sources: Sequence["Step"]) -> list[str]:
        """Source for those roles' texts. Where work comes from several sides, it says which."""
        texts = {source.name: self._known(source.text_key, [source.name]) for source in sources}
        if self._flow.is_line or not texts:
            return list(texts.values())
        pairs = ", ".join(f"{name!r}: {text}" for name, text in texts.items())
        return [f"quote({{{pairs}}})"]

    @property
    def prompt_constant(self) -> str:
        return self._blueprint.names.of("prompt", self._title.upper(), owner=self.name)

    @property
    def _title(self) -> str:
        """One agent bears the name of the last role that it plays, which would mislead here."""
        is_all = self._blueprint.folded_roles and not self._blueprint.specialists
        return "assistant" if is_all and self.is_model else self.name

    @cached_property
    def prompt_text(self) -> str:
        """The value of that constant: the user's prompt, and the lines that its design needs."""
        added = "".join(f"\n\n{line}" for line in self._added_lines if line)
        return self._blueprint.prompt_text(self.role, added).strip()

    @property
    def prompt(self) -> str:
        """Source for its instructions, filled in, after those that all models share."""
        own = self.filled(self.prompt_constant, self.role)
        return self.after_shared_prompt(own) if self.is_model else own

    def after_shared_prompt(self, own: str) -> str:
        shared = self._blueprint.workflow.shared_prompt
        return f"{self.filled(SHARED_PROMPT, shared)} + {own}" if shared else own

    def filled(self, constant: str, role: Role) -> str:
        """Source for a role's prompt, with the values that are known where this one works."""
        placeholder = self._blueprint.placeholder
        values = {placeholder(name): self.value(name) for name in role.placeholders}
        arguments = ", ".join(f"{name}={value}" for name, value in values.items())
        return f"fill({constant}, {arguments})" if values else constant

    @property
    def prompt_changes(self) -> bool:
        """Whether its prompt names anything that is only known once the work has begun."""
        return any(not self._blueprint.is_column(name) for name in self.role.placeholders)

    @property
    def items(self) -> str:
        """Source for the list that it works through."""
        return f"as_list({self.value(self.role.each or '', may_be_role=True)})"

    @property
    def takes_all_items(self) -> bool:
        """Whether one reply covers its whole list."""
        return bool(self.role.each) and self.is_model and self._blueprint.all_at_once

    @property
    def fans_out(self) -> bool:
        """Whether each item of its list gets a call of its own."""
        return bool(self.role.each) and self.is_model and not self._blueprint.all_at_once

    @property
    def code_result(self) -> str:
        """Source that runs its code, which asks for what it needs by its parameters' names."""
        assert self.code
        names = self.code.signature.parameters
        call = call_of(self.code, {name: self.value(name, may_be_role=True) for name in names})
        if self.form:
            call = f"{self.form.name}.model_validate({call}, from_attributes=True)"
        return f"[{call} for item in {self.items}]" if self.role.each else call

    def value(self, name: str, *, may_be_role: bool = False) -> str:
        """Source for what a name stands for: the item, a field, a role's text or a column."""
        blueprint = self._blueprint
        if name == ITEM and self.role.each:
            return self.items if self.takes_all_items and self.role.each != ITEM else "item"
        if makers := blueprint.makers.get(name):
            return self._known(blueprint.field_key(name), makers)
        if may_be_role and name in blueprint.steps:
            return self._known(blueprint.steps[name].text_key, [name])
        if may_be_role and name in blueprint.folded_roles:
            return self._known(blueprint.last_model.text_key, [])
        if may_be_role and name == TASK:
            return f"state[{TASK!r}]"
        if blueprint.is_column(name):
            return f"inputs[{column_name(name)!r}]"
        return "None"

    def _known(self, key: str, makers: Sequence[str]) -> str:
        others = [maker for maker in makers if maker != self.name]
        is_sure = others and not self._flow.can_reach(self.name, avoiding=others)
        return f"state[{key!r}]" if is_sure else f"state.get({key!r})"

    @property
    def _added_lines(self) -> list[str]:
        labels = ", ".join(self.role.route)
        if self.is_human:
            return [LINES["choose"].format(labels=labels) if labels else ""]
        if not self.hands_off:
            return [form_request(self._form_fields, for_many=self.takes_all_items)]
        line = LINES["hand_off"].format(tool=self._blueprint.handoff_word)
        if ending := next((way.labels for way in self.ways if not way.target), None):
            line += " " + LINES["or_reply"].format(labels=", ".join(ending))
        return [line]

    # What it comes to

    @cached_property
    def _form_fields(self) -> Output:
        if not self.chooses_label or not (self.is_model or self.role.output):
            return self.role.output
        is_heard = self.can_answer or self._blueprint.is_heard(self)
        # The message comes first, so that a model can reason before it chooses.
        fields: Output = self.role.output or ({MESSAGE: "text"} if is_heard else {})
        return fields | {ROUTE: tuple(self.role.route)}

    @cached_property
    def form(self) -> ReplyForm | None:
        if not self._form_fields:
            return None
        title = "".join(word.capitalize() for word in self._title.split("_"))
        name = title + ("Output" if self.role.output else "Choice")
        names = self._blueprint.names
        fields = [
            FormField(field, attribute(field), annotation(kind))
            for field, kind in self._form_fields.items()
        ]
        for_many = names.of("forms", f"{name}s", self.name) if self.takes_all_items else None
        return ReplyForm(names.of("form", name, self.name), fields, for_many)

    @property
    def text_key(self) -> str:
        return self._blueprint.keys.of("text", f"{self.name}_said")

    @property
    def visits_key(self) -> str:
        return self._blueprint.keys.of("count", f"{self.name}_visits")

    @property
    def counts_visits(self) -> bool:
        return bool(self.bound or (self.feedback and self._blueprint.sends_state))

    @property
    def may_visit(self) -> str:
        """Source for whether it has visits left. Empty if it has no bound."""
        return f"state.get({self.visits_key!r}, 0) < {self.bound}" if self.bound else ""

    @property
    def text(self) -> str:
        """Source for `result` as text.

        `result` is an instance of its form if it has one, and else text or what its code returned.
        Under `each`, it is a list of those, except for the one text of a reply about all items.
        """
        if self.role.output and self.role.each:
            return "as_text([entry.model_dump() for entry in result])"
        if self.role.output:
            unsaid = f"exclude={{{ROUTE!r}}}" if self.role.route else ""
            return f"as_text(result.model_dump({unsaid}))"
        if self.form:
            return f"result.{MESSAGE}" if MESSAGE in self._form_fields else "''"
        if self.role.each and not self.takes_all_items:
            return "'\\n'.join(map(as_text, result))"
        return "as_text(result)" if self.code else "result"

    @property
    def label(self) -> str:
        """Source for the label of its route that `result` names."""
        if self.form:
            return f"result.{ROUTE}"
        return f"read_choice(result, {list(self.role.route)!r})" if self.is_human else "result"

    @property
    def updates(self) -> dict[str, str]:
        """By key, source for what `result` adds to the state: fields, its text and its visit."""
        updates = {}
        for field in self.form.fields if self.form else ():
            if field.name in self.role.output:
                many = f"[entry.{field.attribute} for entry in result]"
                key = self._blueprint.field_key(field.name)
                updates[key] = many if self.role.each else f"result.{field.attribute}"
        if self._blueprint.keeps_text(self):
            updates[self.text_key] = self.text
        if self.counts_visits:
            updates[self.visits_key] = f"state.get({self.visits_key!r}, 0) + 1"
        return updates


class Subagent:
    """A role that a supervisor asks, or that one agent loads as a skill."""

    def __init__(self, specialist: Specialist, blueprint: "Blueprint") -> None:
        self.role, self.purpose, self._blueprint = specialist.role, specialist.purpose, blueprint
        self.name, self.tool_name = self.role.name, ASK.format(role=self.role.name)
        self.tools = [blueprint.tools[name] for name in self.role.tools]
        self.variable = blueprint.names.of("subagent", self.name)
        self.prompt_constant = blueprint.names.of("prompt", self.name.upper(), f"{self.name} alone")

    @property
    def prompt_text(self) -> str:
        return self._blueprint.prompt_text(self.role, "")

    @property
    def own_prompt(self) -> str:
        """Source for its instructions, without those that all models share."""
        return self._blueprint.last_model.filled(self.prompt_constant, self.role)

    @property
    def prompt(self) -> str:
        return self._blueprint.last_model.after_shared_prompt(self.own_prompt)

    @property
    def prompt_changes(self) -> bool:
        return any(not self._blueprint.is_column(name) for name in self.role.placeholders)


def call_of(function: Tool, values: dict[str, str]) -> str:
    """Source that calls one of the user's functions. `values` has source for each argument."""
    arguments = ", ".join(f"{name}={value}" for name, value in values.items())
    return f"{'await ' if function.is_async else ''}tools[{function.name!r}]({arguments})"
