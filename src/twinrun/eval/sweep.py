"""Plans a sweep from --vary: a series of runs, each of which replays those before it, or a race."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from twinrun.analysis.decision.rule import Requirements, override_requirements, rule_of
from twinrun.config.settings import CAPS, VARIABLE, Settings, validate
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import Json, digest
from twinrun.core.trial import MOST_ARMS, Label
from twinrun.eval.planning.lineup import names_a_program
from twinrun.eval.planning.plan import Plan, Series
from twinrun.eval.planning.planner import make_plan, require_another_folder
from twinrun.eval.planning.shipped import recording_path
from twinrun.store import STORE_NAME

Vary = Sequence[str] | Mapping[str, object]
DRIVERS = (*Requirements.model_fields, "optimise")
"""Those of a sweep's arguments that are not settings."""
ROLES_MODEL = "model."
Axes = dict[str, list[str]]
Roles = Mapping[str, Collection[str]]
"""By arm, the roles that can have a model of their own."""


@dataclass(frozen=True)
class Pass:
    """One run of the sweep."""

    point: dict[str, str]
    arms: tuple[str, ...]

    @property
    def label(self) -> str:
        return " ".join(f"{name.replace('_', '-')}={value}" for name, value in self.point.items())

    def caps(self) -> list[float]:
        return [float(value) for name, value in self.point.items() if name in CAPS]

    @property
    def folder(self) -> str:
        name = re.sub(r"[^\w.]+", "-", self.label)[:80] or "arms"
        return f"{name}-{digest([self.point, self.arms])[:6]}"


def read_axes(vary: Vary) -> Axes:
    if isinstance(vary, Mapping):
        vary = [f"{name}={_as_typed(values)}" for name, values in vary.items()]
    axes: Axes = {}
    for text in [vary] if isinstance(vary, str) else vary:
        name, _, listed = (part.strip() for part in text.partition("="))
        if "=" in listed:
            raise TwinrunError(f"--vary {text} names several things. Give one --vary for each.")
        name = name if _is_option(name) else name.removeprefix("--").replace("-", "_")
        values = [value for item in listed.split(",") for value in _expanded(item.strip())]
        if not values or name.endswith(":") or not (_is_option(name) or name in VARIABLE):
            names = ", ".join(name.replace("_", "-") for name in VARIABLE)
            raise TwinrunError(
                f"--vary {text} is not understood. Write it like max-turns=1..10, model=A,B, "
                "model.ROLE=A,B or conversation:history=full,window. "
                f"The settings that can vary: {names}."
            )
        axes[name] = list(dict.fromkeys([*axes.get(name, []), *values]))
    if math.prod(map(len, axes.values())) > MOST_ARMS:
        raise TwinrunError(f"--vary gives over {MOST_ARMS} combinations. Give fewer values.")
    return axes


def _as_typed(values: object) -> str:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return ",".join(map(str, values))
    return str(values)


def passes(axes: Axes, arms: Roles) -> list[Pass]:
    """The loosest caps come first. So does one set-up of each arm, before its variants."""
    varied = {name: values for name, values in axes.items() if not _is_option(name)}
    for name, values in varied.items():
        typed = {getattr(validate({name: value}), name): value for value in values}
        varied[name] = [typed[v] for v in (sorted(typed, reverse=True) if name in CAPS else typed)]
    rounds: dict[int, list[str]] = {}
    seen: Counter[str] = Counter()
    for label in _labels(axes, arms):
        seen[label.name] += 1
        rounds.setdefault(seen[label.name], []).append(str(label))
    return [
        Pass(dict(zip(varied, values, strict=True)), tuple(arms))
        for values in product(*varied.values())
        for arms in rounds.values()
    ]


def _with_options(arms: Sequence[str], options: Axes) -> tuple[str, ...]:
    """The arms at each value of their `options`, with any arm that only those name."""
    names = {Label.parse(arm).name for arm in arms}
    named = (axis.partition(":")[0].strip() for axis in options)
    every = [*arms, *(name for name in named if name not in names)]
    return tuple(map(str, _labels(options, dict.fromkeys(every, ()))))


def _is_option(axis: str) -> bool:
    return ":" in axis or axis.startswith(ROLES_MODEL)


def _labels(axes: Axes, arms: Roles) -> list[Label]:
    labels = [(Label.parse(arm), roles) for arm, roles in arms.items()]
    for axis in filter(_is_option, axes):
        name, _, option = (part.strip() for part in axis.partition(":"))
        role = None if option else axis.removeprefix(ROLES_MODEL)
        if role is not None and not any(role in roles for roles in arms.values()):
            known = ", ".join(sorted({role for roles in arms.values() for role in roles})) or "none"
            raise TwinrunError(
                f"--vary {axis}: no arm has the role {role!r}. Their roles: {known}. For a "
                f"selector, a compactor or a role in your own app, write --vary ARM:{axis}=A,B."
            )
        varied = []
        for label, roles in labels:
            if role in roles if role else label.name == name:
                options = ({**label.options, option or axis: value} for value in axes[axis])
                varied += [(Label(label.name, own), roles) for own in options]
            else:
                varied.append((label, roles))
        labels = varied
    return list({str(label): label for label, _ in labels}.values())


def _expanded(item: str) -> list[str]:
    if span := re.fullmatch(r"(\d{1,6})(?:\.\.|-)(\d{1,6})", item):
        return list(map(str, range(int(span[1]), int(span[2]) + 1)))
    return [item] if item else []


def plan_search(given: Settings, vary: Vary, drivers: Json, *, needs_key: bool = True) -> Series:
    """One run in which each set-up is an arm, so that they can race."""
    given, whole, planned = _set_ups(given, vary, drivers, needs_key=needs_key)
    if (whole.folder / "sweep.json").exists():
        raise TwinrunError(f"{whole.folder} holds a full sweep. Give this one another --out.")
    # Of set-ups with the same results the first is named, so the tightest limits come first.
    tightest_first = sorted(planned, key=Pass.caps)
    arms = [_as_arm(arm, each, whole) for each in tightest_first for arm in each.arms]
    if len(arms) > MOST_ARMS:
        raise TwinrunError(
            f"That makes {len(arms)} set-ups, and a race takes {MOST_ARMS}. Give fewer values."
        )
    settings = given.changed(arms=arms, until_decided=True, out=whole.folder)
    plan = make_plan(settings, whole.replay, needs_key=needs_key)
    require_another_folder(plan)
    return Series(plan.folder, [replace(plan, shares_replies=True)])


def plan_sweep(
    given: Settings, vary: Vary, drivers: Json, *, needs_key: bool = True
) -> tuple[Series, list[Pass]]:
    given, whole, planned = _set_ups(given, vary, drivers, needs_key=needs_key)
    out, replay = whole.folder, whole.replay
    if (out / STORE_NAME).exists():
        raise TwinrunError(f"{out} holds a run. Give the sweep another --out.")
    first, *later = (
        make_plan(
            _at(each, given).changed(
                arms=each.arms,
                arm_commands=_among(each, given.arm_commands),
                arm_apps=_among(each, given.arm_apps),
                out=out / each.folder,
            ),
            replay,
            needs_key=needs_key,
        )
        for each in planned
    )
    # A later run replays others besides the recording, and their limits are not its own.
    warnings = dict.fromkeys(text for plan in (first, *later) for text in plan.warnings)
    plans = [replace(first, warnings=tuple(warnings))]
    for plan in later:
        is_new = all(plan.model != earlier.model for earlier in plans)
        plans.append(replace(plan, has_recorded_limits=False, checks_provider=is_new))
    return Series(out, plans, shares_replies=True), planned


def _set_ups(
    given: Settings, vary: Vary, drivers: Json, *, needs_key: bool
) -> tuple[Settings, Plan, list[Pass]]:
    """The settings that all set-ups share, a plan of the arms with their options, and the grid."""
    given.refuse("shard", "explain")
    axes = read_axes(vary)
    if "model" in axes:
        priced = given.model or axes["model"][0]
        given = given.changed(model=priced if given.price else axes["model"][0])
    given, replay = given.changed(until_decided=False), recording_path(given)
    whole = make_plan(given, replay, needs_key=needs_key)
    given = given.changed(all_designs=False)
    if stated := _drivers_to_store(drivers, whole.settings):
        given = given.changed(drivers=whole.settings.drivers | stated)
    axes = axes or read_axes(f"max_turns=1..{whole.settings.attempts}")
    # These vary first, since an option such as workflow= decides which roles an arm has.
    if options := {axis: axes.pop(axis) for axis in list(axes) if ":" in axis}:
        varied = given.changed(arms=_with_options(whole.settings.arms, options), out=whole.folder)
        whole = make_plan(varied, replay, needs_key=needs_key)
    roles = {
        arm: set.intersection(*(set(whole.arms[name, arm].roles) for name in whole.scenarios))
        for arm in whole.settings.arms
    }
    return given, whole, passes(axes, roles)


def _drivers_to_store(drivers: Json, settings: Settings) -> Json:
    """Checks those that were given, and spells them as twinrun.toml does."""
    checked = override_requirements(rule_of(settings), **drivers).drivers
    stated = {name: getattr(checked, name) for name, own in drivers.items() if own is not None}
    for name, value in stated.items():
        if isinstance(value, dict):
            stated[name] = ",".join(f"{part}={share}" for part, share in value.items())
    return stated


def _as_arm(arm: str, each: Pass, whole: Plan) -> str:
    label = Label.parse(arm)
    own = {f"run.{name.replace('_', '-')}": value for name, value in each.point.items()}
    text = str(Label(label.name, {**label.options, **own}))
    was, is_now = (
        names_a_program(t, whole.settings, whole.scenarios.values()) for t in (arm, text)
    )
    # A program that bears a ready-made arm's name is told from it by an option of programs.
    return f"{text},model=own" if was and not is_now else text


def _among(each: Pass, programs: Mapping[str, str]) -> dict[str, str]:
    names = {Label.parse(arm).name for arm in each.arms}
    return {name: program for name, program in programs.items() if name in names}


def _at(each: Pass, given: Settings) -> Settings:
    """`--price` is that of one model. On another it would hide what is really spent."""
    is_other = given.price and each.point.get("model", given.model) != given.model
    return given.changed(**each.point, **({"price": None} if is_other else {}))
