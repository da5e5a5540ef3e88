"""Writes what a run is into its store, and checks that a resumed run is still the same one."""

import platform
import shlex
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from twinrun.analysis.decision.race import looks
from twinrun.analysis.decision.rule import rule_of
from twinrun.arms.apps.app import App
from twinrun.config.environment import OPENAI_KEY, key_in
from twinrun.config.settings import DEFINING, INHERITED, LIMITS, as_flags, flag
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import Json, digest
from twinrun.core.trial import TrialId
from twinrun.eval.planning.arm_code import code_digests, edits_between
from twinrun.eval.planning.lineup import StoredCases, as_stored
from twinrun.eval.planning.plan import Plan
from twinrun.gateway.credentials import Redactor, public_address
from twinrun.programs.folding import SINGLE
from twinrun.programs.project import keep
from twinrun.programs.tool_files import installed_version
from twinrun.scenarios.base import AnyScenario
from twinrun.scenarios.workflows.workflow import Workflow
from twinrun.store import Manifest, Store
from twinrun.store.manifest import ArmBuild, Digests, KeptProgram, Made, Workload

LIBRARIES = ("twinrun", "autogen", "langgraph", "openai", "genai-prices")
_STOP_REASONS = {
    "max_turns": "turn_limit",
    "max_tokens": "token_limit",
    "max_cost": "cost_limit",
    "timeout": "timeout",
}
_NO_PROGRAMS = "did not run in it, since an earlier release made it"


def write_manifest(store: Store, plan: Plan) -> None:
    store.clear_if_unused()
    cases = {name: as_stored(by_id.values()) for name, by_id in plan.cases.items()}
    manifest, reopened = _manifest(plan, cases), []
    if store.has_manifest():
        earlier = store.manifest()
        earlier.require_metered("resumed")
        _require_same_run(store, manifest, cases, plan)
        reopened = _reopened(store, earlier, manifest)
        manifest = _resumed(earlier, manifest)
    for name, listed in cases.items():
        store.add_cases(name, listed)
        store.set_tags(name, {case.id: case.tags for case in plan.cases[name].values()})
    store.reopen(reopened)
    store.set_manifest(manifest)


def _reopened(store: Store, earlier: Manifest, now: Manifest) -> list[TrialId]:
    """The trials that have another scorer now, and those that a limit cut which has been raised."""
    raised = [
        reason
        for name, reason in _STOP_REASONS.items()
        if getattr(earlier.settings, name) != getattr(now.settings, name)
    ]
    rescored = _with_new_scorer(earlier, now)
    return [
        trial
        for trial, outcome in store.outcomes().items()
        if outcome and (trial.scenario in rescored or outcome.stop_reason in raised)
    ]


def _with_new_scorer(earlier: Manifest, now: Manifest) -> list[str]:
    return [name for name, own in earlier.digests.items() if own.scorer != now.digests[name].scorer]


def _require_same_run(
    store: Store, now: Manifest, cases: dict[str, StoredCases], plan: Plan
) -> None:
    earlier, folder = store.manifest(), plan.folder
    changes = [*_changed_settings(earlier, now), *_lowered_limits(store, now)]
    # An earlier release also hashed its prompts otherwise, and no setting would mend that.
    if not changes and (earlier.has_programs or not now.has_programs):
        changes = _changed_work(store, now, cases)
    if changes:
        raise TwinrunError(
            f"{folder} holds a different run: {'; '.join(changes)}. "
            "Use its settings to resume it, or choose another --out."
        )
    if edits := list(edits_between(earlier.arm_code, now.arm_code)):
        cause = f"{', '.join(edits)} {'have' if edits[1:] else 'has'} been edited since it began"
    elif unlike := earlier.unlike_program(now):
        how = "is not the one that it ran" if earlier.has_programs else _NO_PROGRAMS
        cause = f"today's program of {unlike} {how}"
    else:
        return
    raise TwinrunError(
        f"{folder} cannot be resumed: {cause}. Make a new run, which pays only for requests that "
        f"differ: {_replay_command(plan, earlier, now)}"
    )


def _replay_command(plan: Plan, earlier: Manifest, now: Manifest) -> str:
    """With all that was given now, and that a replay would not take from its recording."""
    given = plan.settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    inherited = earlier.published_settings
    for name in ("scenarios", "model", "drivers", "replay", "out", "explain"):
        given.pop(name, None)
    for name in INHERITED:
        is_dropped = name == "api" or (name == "limit" and plan.settings.cases)
        if name in given and given[name] == inherited[name] and not is_dropped:
            del given[name]
    if not given.get("rerun_tools"):  # which has no flag that turns it off
        given.pop("rerun_tools", None)
    if "base_url" in given:
        given["base_url"] = now.settings.base_url  # which holds no key
    if "arm_commands" in given:
        given["arm_commands"] = now.settings.arm_commands
    folders = (Path(f"{plan.folder}-{number}") for number in count(2))
    out = next(folder for folder in folders if not folder.exists())
    live = {"model": plan.model} if plan.base_url else {}
    flags = as_flags({"replay": plan.folder, **live, **given, "out": out})
    return shlex.join(["twinrun", "bench", *flags])


def libraries_of(plan: Plan) -> list[str]:
    kinds = (arm.kind for arm in plan.arms.values() if arm.kind)
    return list(dict.fromkeys([*LIBRARIES, *(name for kind in kinds for name in kind.packages)]))


def _manifest(plan: Plan, cases: dict[str, StoredCases]) -> Manifest:
    versions = {name: installed_version(name) for name in libraries_of(plan)}
    manifest = Manifest(
        stored_settings=_stored_settings(plan),
        digests={name: _digests(plan.scenarios[name], listed) for name, listed in cases.items()},
        case_file=plan.case_file,
        shard_of=plan.shard_of,
        sources=plan.sources,
        shapes={name: scenario.shape for name, scenario in plan.scenarios.items()},
        parallel_roles={
            name: [fork.roles for fork in scenario.flow.forks.values()]
            for name, scenario in plan.scenarios.items()
            if isinstance(scenario, Workflow) and scenario.flow.forks
        },
        workloads={name: _workload(plan, name) for name in plan.scenarios},
        builds={
            label: ArmBuild(
                pattern=kind.pattern,
                engine=kind.engine,
                versions={name: versions[name] for name in kind.packages},
                programs=dict(_programs(plan, label)),
            )
            for (_, label), arm in plan.arms.items()
            if (kind := arm.kind)
        },
        functions=sorted({arm for scenario in plan.scenarios.values() for arm in scenario.arms}),
        arm_code=code_digests(plan),
        price=plan.price_label,
        role_models=list(_role_models(plan)),
        made=Made(
            date=datetime.now(UTC).date().isoformat(),
            versions=versions | {"python": platform.python_version()},
        ),
        recorded=None,
        refused_parameters=[],
        scripted=bool(plan.injection and plan.injection.scripted),
        fault=plan.injection.fault if plan.injection else None,
        rewrites=sorted(set(plan.settings.rewrite)),
        looks=len(looks(max(map(len, cases.values())))) if plan.settings.until_decided else 1,
        winners={} if plan.settings.until_decided else None,
        order_seed=plan.settings.seed if plan.settings.until_decided else None,
        halted=None,
    )
    if not (recorded := plan.recorded):
        return manifest
    before, now = recorded.settings, manifest.settings
    is_same_provider = (before.model, before.base_url) == (now.model, now.base_url)
    inherited = {
        "prices_used": [] if plan.reprice else recorded.prices_used,
        "recorded": recorded.recorded or recorded.made,
        "refused_parameters": recorded.refused_parameters,
        "api": recorded.api if is_same_provider else None,
        "notes": recorded.notes if is_same_provider else [],
        "scripted": recorded.scripted,
        "fault": recorded.fault,
        "rewrites": sorted({*recorded.rewrites, *manifest.rewrites}),
        "unlike_recording": _differences(recorded, manifest, INHERITED),
    }
    if before.until_decided and now.until_decided and before.seed == now.seed:
        inherited["order_seed"] = recorded.order_seed
        if not inherited["unlike_recording"]:
            inherited["looks"] = recorded.looks
    return manifest.model_copy(update=inherited)


def _role_models(plan: Plan) -> Iterator[str]:
    one_agents = {
        (label, role)
        for (_, label), arm in plan.arms.items()
        if arm.workflow and arm.kind and arm.kind.fold == SINGLE
        for role in arm.roles
    }
    for label, roles in plan.role_pricing.items():
        for role, pricing in roles.items():
            who = "its one agent" if (label, role) in one_agents else f"the {role}"
            price = pricing.shown() or "an unknown price"
            yield f"In {label}, {who} is {pricing.model}, at {price}."


def _programs(plan: Plan, label: str) -> Iterator[tuple[str, KeptProgram]]:
    for name in plan.scenarios:
        arm = plan.arms[name, label]
        if arm.kind and arm.workflow and isinstance(arm.program, App):
            yield name, keep(arm.program.source, arm.workflow, arm.kind.packages)


def _resumed(earlier: Manifest, now: Manifest) -> Manifest:
    """A resume may follow an edit to a scorer's file, since that is how a scorer is mended."""
    edited = [name for name, own in earlier.digests.items() if own.code != now.digests[name].code]
    builds = now.builds | earlier.builds
    for label, build in now.builds.items():
        before = builds[label].programs
        changed = {n: kept for n, kept in build.programs.items() if kept.tools != before[n].tools}
        builds[label] = builds[label].model_copy(update={"programs": before | changed})
        edited += changed
    kept = ["api", "notes", "made", "prices_used", "refused_parameters", "preflights", "rescored"]
    kept += ["shard_addresses", "fired", "order_seed", "looks"]
    # Another rule, limit or scorer reopens what --until-decided had settled.
    is_same_rule = rule_of(earlier.settings) == rule_of(now.settings)
    if is_same_rule and not (_differences(earlier, now, LIMITS) or _with_new_scorer(earlier, now)):
        kept += ["settled", "winners"]
    return now.model_copy(
        update={name: getattr(earlier, name) for name in kept}
        | {"builds": builds, "edited": sorted({*earlier.edited, *edited})}
        | {"rewrites": sorted({*earlier.rewrites, *now.settings.rewrite})}
    )


def _stored_settings(plan: Plan) -> Json:
    """Without the key, wherever it stands."""
    key = key_in(OPENAI_KEY)
    hide = Redactor(key, plan.base_url or "").error
    kept = {*INHERITED, "concurrency", "retries", "columns", "sheet"}
    kept |= {"arm_apps"} if plan.settings.arm_apps else set()
    kept |= set(filter(plan.settings.has, ("budget", "budget_tokens", "sandbox")))
    recorded_at = plan.recorded.settings.base_url if plan.recorded else None
    return plan.settings.model_dump(mode="json", include=kept) | {
        "arm_commands": {name: hide(line) for name, line in plan.settings.arm_commands.items()},
        "base_url": public_address(plan.base_url, key) if plan.base_url else recorded_at,
    }


def _workload(plan: Plan, name: str) -> Workload:
    scenario, settings = plan.scenarios[name], plan.settings
    recorded = plan.recorded.workloads.get(name) if plan.recorded else None
    in_file = recorded.cases_in_file if recorded else None
    if settings.cases or (scenario.case_file and not plan.case_file):
        in_file = plan.cases_listed[name]
    prompts = {name: str(text) for name, text in scenario.prompts.items()}
    return Workload(summary=scenario.summary, prompts=prompts, cases_in_file=in_file)


def _digests(scenario: AnyScenario, cases: StoredCases) -> Digests:
    file, scorer = scenario.file, scenario.scorer_identity
    is_code = file and file.suffix == ".py" and not scorer
    shared_state = scenario.state_digest if isinstance(scenario, Workflow) else None
    return Digests(
        state=shared_state,
        cases=digest([cases, shared_state] if shared_state else cases),
        prompts=digest(dict(scenario.prompts)),
        scorer=digest(scorer) if scorer else None,
        code=digest(file.read_text(errors="replace")) if file and is_code else None,
    )


def _differences(earlier: Manifest, later: Manifest, names: tuple[str, ...]) -> list[str]:
    before, now = earlier.published_settings, later.published_settings
    return [
        f"{flag(name)} was {_shown(before.get(name))} and is now {_shown(now.get(name))}"
        for name in names
        if before.get(name) != now.get(name)
    ]


def _changed_settings(earlier: Manifest, later: Manifest) -> list[str]:
    before, now = earlier.settings, later.settings
    fixed = (name for name in DEFINING if name not in LIMITS)
    changes = _differences(earlier, later, (*fixed, "base_url", "arm_commands", "arm_apps"))
    if now.repeats < before.repeats:
        changes.append(f"--repeats was {before.repeats} and can only grow")
    if before.until_decided:  # its level of significance depends on the size that was planned
        sizes = (n for n in ("limit", "repeats") if getattr(before, n) != getattr(now, n))
        changes += [f"{flag(name)} cannot change under --until-decided" for name in sizes]
    if dropped := set(before.ignore) - set(now.ignore):
        changes.append(f"--ignore {min(dropped)} is left out")
    return changes


def _lowered_limits(store: Store, later: Manifest) -> Iterator[str]:
    """A number may take a default's place if no finished trial would have met it."""
    earlier, ended = store.manifest().settings, list(filter(None, store.outcomes().values()))
    most_used = {
        "max_turns": max((outcome.turns for outcome in ended), default=0),
        "timeout": max((outcome.seconds for outcome in ended), default=0),
    }
    for name in LIMITS:
        before, now = getattr(earlier, name), getattr(later.settings, name)
        if now is None or now == before:
            continue
        if before is not None:
            if now < before:
                yield f"{flag(name)} was {before} and can only grow"
        elif name not in most_used:
            yield f"{flag(name)} was not set and is now {now}"
        elif now <= most_used[name]:
            yield f"{flag(name)} must be above {most_used[name]:g}, which a trial has reached"


def _changed_work(store: Store, later: Manifest, cases: dict[str, StoredCases]) -> list[str]:
    earlier, changes = store.manifest(), []
    for name, listed in cases.items():
        if later.digests[name].prompts != earlier.digests[name].prompts:
            changes.append(f"the prompts of {name} have changed")
        if later.digests[name].state != earlier.digests[name].state:
            changes.append(f"the state_file of {name} has changed")
        planned = {digest(case) for case in listed}
        if lost := [case[0] for case in store.cases(name) if digest(case) not in planned]:
            changes.append(f"case {lost[0]} of {name} has changed or is left out")
        elif (
            earlier.settings.until_decided
            and later.digests[name].cases != earlier.digests[name].cases
        ):
            changes.append(f"the cases of {name} cannot grow or move under --until-decided")
    return changes


def _shown(value: object) -> str:
    if isinstance(value, list):
        return " ".join(value)
    return "not set" if value is None else str(value)
