"""Folds a workflow's model roles into one agent. Code and people before and after them stay.

That agent plays all the roles itself (`single`), asks each as a tool (`supervisor`), or loads each
one's prompt and tools when it needs them (`skills`).
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from twinrun.core.score import shortened
from twinrun.programs.spelling import form_request
from twinrun.scenarios.description import END, ITEM, Output, Role, VerbatimRole
from twinrun.scenarios.workflows.flow import Flow
from twinrun.scenarios.workflows.tools import Tool
from twinrun.scenarios.workflows.workflow import Workflow

SINGLE, SUPERVISOR, SKILLS = "single", "supervisor", "skills"
ASK, LOAD_SKILL = "ask_{role}", "load_skill"
"""The tools by which a supervisor asks a role, and by which one agent loads a role as a skill."""
LINES = {
    "all_steps": "You do all of these steps yourself, and reply only with the outcome.\n\n{steps}",
    "each_item": "Do this for each item:\n{items}",
    SUPERVISOR: "To get work done, call a role's tool. A role sees only your request, so repeat "
    "the user's whole message in it, with every detail. Then reply with the outcome.",
    SKILLS: f"Call {LOAD_SKILL} to get a skill's instructions and tools. Then do the work by "
    "calling those tools, and reply when it is done. Your skills:\n{skills}",
    "start": "Start with {roles}.",
    "next": "After {role} comes {roles}.",
    "route": "If {role} says {labels}, {roles} comes next.",
    "route_ends": "If {role} says {labels}, the work is done.",
    "visits": "Use {role} at most {count} times.",
    "choose": "End with one of: {labels}.",
}
"""What these designs add to the user's prompts."""
SHORTEST_PASSAGE = 200
"""In characters. A shorter repeat, such as "Be brief.", may be meant for its own step."""
LONGEST_PURPOSE = 150


@dataclass(frozen=True)
class Specialist:
    """A role that the agent asks, or loads as a skill."""

    role: Role
    purpose: str


@dataclass(frozen=True)
class Fold:
    flow: Flow
    """It has one model."""
    steps_as_tools: list[Tool]
    """The code steps between two models, which that model gets as tools."""
    specialists: list[Specialist]


def fold(workflow: Workflow, design: str) -> Fold:
    flow, inner = workflow.flow, _inner(workflow.flow)
    models = [role for role in flow.roles.values() if role.is_model]
    exits = _exits(flow, inner, models[-1].name)
    before, after = _outer(flow, inner, [flow.first]), _outer(flow, inner, exits)
    between = [
        step
        for role, step in workflow.steps.items()
        if role not in {*before, *after} and not flow.roles[role].route
    ]
    folded = inner.union(step.role for step in between)
    unknown = {field for role in folded for field in flow.roles[role].output}
    heard = [name for name in after if workflow.user or inner & flow.reachable(name)]
    specialists: list[Specialist] = []
    if design == SINGLE:
        own = _playing_all(workflow, models, unknown)
    else:
        own, specialists = _leading(flow, models, unknown, design, between)
    agent = own.model_copy(
        update={
            "tools": (*own.tools, *(step.name for step in between)),
            "next": tuple(exits) or (END,),
            "reads": (*before, *heard),
            "output": _output(workflow, models, after),
            "max_visits": min((r.max_visits for r in models if r.max_visits), default=None),
        }
    )

    def kept(role: Role) -> Role:
        def moved(target: str) -> str:
            return target if target in (*before, *after, END) else agent.name

        route = {label: moved(target) for label, target in role.route.items()}
        following = () if route else tuple(dict.fromkeys(map(moved, flow.targets(role.name))))
        return role.model_copy(update={"route": route, "next": following, "reads": None})

    roles = [*(kept(flow.roles[n]) for n in before), agent]
    roles += [kept(flow.roles[n]) for n in after if n not in before]
    return Fold(Flow(roles), between, specialists)


def _playing_all(workflow: Workflow, models: list[Role], unknown: set[str]) -> Role:
    """One agent with all prompts and tools. It bears the name of the last role."""
    sources = [workflow.single_prompt] if workflow.single_prompt else models
    prompts = _without_repeats([_worded(role, unknown, models) for role in sources])
    steps = "\n".join(f"{number}. {prompt}" for number, prompt in enumerate(prompts, 1))
    prompt = LINES["all_steps"].format(steps=steps) if prompts[1:] else prompts[0]
    tools = tuple(dict.fromkeys(tool for role in models for tool in role.tools))
    return _role(models[-1].name, prompt, sources, tools)


def _leading(
    flow: Flow, models: list[Role], unknown: set[str], design: str, between: list[Tool]
) -> tuple[Role, list[Specialist]]:
    """An agent, and the roles that it calls on. If the first model routes, it is that agent."""
    router = models[0] if models[0].route and models[1:] else None
    others = [role for role in models if role is not router]
    specialists = [_specialist(role, flow, unknown, models, design) for role in others]
    skills = "\n".join(f"- {each.role.name}: {each.purpose}" for each in specialists)
    plan = _plan(flow, router, [*(r.name for r in others), *(step.role for step in between)])
    parts = [
        _worded(router, unknown, models) if router else "",
        LINES[design].format(skills=skills),
    ]
    prompt = "\n\n".join(filter(None, [*parts, " ".join(plan)]))
    name = "assistant" if design == SKILLS else router.name if router else SUPERVISOR
    while name in flow.roles and not (router and name == router.name):
        name += "_role"
    own = [router] if router else []
    return _role(name, prompt, [*own, *others], router.tools if router else ()), specialists


def _specialist(
    role: Role, flow: Flow, unknown: set[str], models: list[Role], design: str
) -> Specialist:
    """Its purpose is the labels that lead to it or, if none does, the start of its prompt."""
    routes = (other.route.items() for other in flow.roles.values())
    labels = dict.fromkeys(label for route in routes for label, to in route if to == role.name)
    is_first = role.name == flow.first or role is models[0]
    text = "".join(f"<{part}>" if n % 2 else part for n, part in enumerate(role.prompt_parts))
    opening = re.split(r"(?<=[.!?])\s|\n", text.lstrip("# "), maxsplit=1)[0]
    purpose = f"Handles {', '.join(labels)}." if labels and not is_first else opening
    parts = [_worded(role, unknown, models)]
    if design == SUPERVISOR:  # whose reply the supervisor reads. A skill's agent gives none.
        parts += [form_request(role.output, for_many=bool(role.each))]
        parts += [LINES["choose"].format(labels=", ".join(role.route)) if role.route else ""]
    own = _role(role.name, "\n\n".join(filter(None, parts)), [role], role.tools)
    return Specialist(own, shortened(purpose, LONGEST_PURPOSE))


def _plan(flow: Flow, router: Role | None, names: list[str]) -> Iterator[str]:
    """The order of the work in words, as far as a router's own choice does not settle it."""
    if not router and names[1:]:
        yield LINES["start"].format(roles=next(name for name in flow.roles if name in names))
    for name, role in flow.roles.items():
        if name not in names:
            continue
        for target in flow.targets(name) if role.route else ():
            labels = " or ".join(label for label, to in role.route.items() if to == target)
            line = LINES["route" if target in names else "route_ends"]
            yield line.format(role=name, labels=labels, roles=target)
        if not role.route and (following := [to for to in flow.targets(name) if to in names]):
            yield LINES["next"].format(role=name, roles=" and ".join(following))
        if role.max_visits:
            yield LINES["visits"].format(role=name, count=role.max_visits)


def _role(name: str, prompt: str, sources: list[Role], tools: tuple[str, ...]) -> Role:
    """A role in whose prompt the placeholders are those of the roles that it was made from."""
    filled = [name for role in sources for name in (*role.placeholders, role.each or "")]
    return VerbatimRole.model_construct(
        name=name, prompt=prompt, filled=tuple(filter(None, filled)), tools=tools
    )


def _inner(flow: Flow) -> set[str]:
    """The roles that the agent replaces: the models, and any that run in parallel with one."""
    models = {name for name, role in flow.roles.items() if role.is_model}
    return models.union(*(fork.roles for fork in flow.forks.values() if models & set(fork.roles)))


def _exits(flow: Flow, inner: set[str], last_model: str) -> list[str]:
    """The code or human that follows the agent. Several, only where they run in parallel."""
    start = flow.fork_around(last_model)
    targets = [flow.forks[start].join] if start else flow.targets(last_model)
    exits = [target for target in targets if target not in inner and target != END]
    return exits if last_model in flow.forks else exits[:1]


def _outer(flow: Flow, inner: set[str], starts: list[str]) -> list[str]:
    """The roles that are reached from these without passing a model, in the file's order."""
    found = {start for start in starts if start not in inner}
    found = found.union(*(flow.reachable(start, avoiding=list(inner)) for start in found))
    return [name for name in flow.roles if name in found]


def _worded(role: Role, own_fields: set[str], models: list[Role]) -> str:
    """What the agent would find out along the way cannot be filled in before it starts."""
    parts = role.prompt_parts
    parts[1::2] = [f"<{n}>" if n in (*own_fields, ITEM) else f"{{{n}}}" for n in parts[1::2]]
    prompt = "".join(parts)
    if not role.each:
        return prompt
    is_made = role.each in own_fields or any(role.each == other.name for other in models)
    listed = f"<{role.each}>" if is_made else f"{{{role.each}}}"
    return f"{prompt} {LINES['each_item'].format(items=listed)}"


def _without_repeats(prompts: list[str]) -> list[str]:
    """A passage that several roles are told, such as a policy, is told once."""
    kept: list[str] = []
    for prompt in prompts:
        lines = prompt.splitlines(keepends=True)
        for earlier in kept:
            lines = _without_passages_of(earlier.splitlines(), lines)
        if rest := "".join(lines).strip():
            kept.append(rest)
    return kept


def _without_passages_of(earlier: list[str], lines: list[str]) -> list[str]:
    bare = [line.rstrip("\n") for line in lines]
    blocks = SequenceMatcher(None, earlier, bare, autojunk=False).get_matching_blocks()
    for _, start, count in reversed(blocks):
        if len("".join(bare[start : start + count])) >= SHORTEST_PASSAGE:
            lines = lines[:start] + lines[start + count :]
    return lines


def _output(workflow: Workflow, models: list[Role], after: list[str]) -> Output:
    """That of the role which answers, and whatever the code after it needs."""
    answering = ([role for role in models if not role.route] or models)[-1]
    steps = (workflow.steps[name] for name in after if name in workflow.steps)
    needed = {name for step in steps for name in step.signature.parameters}
    later = [workflow.flow.roles[name] for name in after]
    needed |= {name for role in later for name in (*role.placeholders, role.each or "")}
    output: Output = {}
    for role in models:
        for name, kind in role.output.items():
            if role is answering or name in needed:
                output[name] = "list" if role.each else kind
    texts = [role.name for role in models if role.name in needed and not role.output]
    if output or texts != [models[-1].name]:
        output |= dict.fromkeys(texts, "text")
    return output
