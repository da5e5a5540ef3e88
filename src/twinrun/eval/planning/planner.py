"""Turns settings into a plan, and refuses what cannot work."""

from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from twinrun.arms.apps.app import find, own_variables
from twinrun.config.environment import other_providers_variables
from twinrun.config.settings import (
    CHOOSING,
    DEFAULT_BUDGET,
    DEFAULT_BUDGET_TOKENS,
    INHERITED,
    LIMITS,
    Settings,
)
from twinrun.core.errors import TwinrunError
from twinrun.core.trial import Label
from twinrun.eval.folders import manifest_in, new_folder
from twinrun.eval.planning.lineup import choose_arms, choose_cases, load_scenarios, require_columns
from twinrun.eval.planning.plan import Plan, Series, require_prices, unpriced_warnings
from twinrun.eval.planning.shipped import recording_path
from twinrun.gateway.credentials import (
    ANTHROPIC_URL,
    OPENAI_URL,
    Destination,
    Routes,
    choose_routes,
    is_loopback,
)
from twinrun.gateway.prices import Pricing
from twinrun.store import STORE_NAME, Manifest, Store


def plan_bench(settings: Settings) -> Series:
    replay = recording_path(settings)
    if settings.explain and replay and not settings.replay:
        # A shipped recording's other arms may need extras, so they replay only when named.
        settings = settings.changed(arms=settings.arms)
    plan = make_plan(settings, replay)
    require_another_folder(plan)
    return Series(plan.folder, [plan])


def require_another_folder(plan: Plan) -> None:
    own = (plan.folder.resolve(), (plan.folder / STORE_NAME).resolve())
    if plan.replay and plan.replay.resolve() in own:
        raise TwinrunError("--out is the recording in --replay. Choose another folder.")


def make_plan(given: Settings, replay: Path | None = None, *, needs_key: bool = True) -> Plan:
    with ExitStack() as stack:
        recording = stack.enter_context(Store.reading(replay)) if replay else None
        if recording and not recording.has_manifest():
            raise TwinrunError(
                "The run in --replay recorded nothing. Give another, or --model NAME."
            )
        recorded = recording.manifest() if recording else None
        if recorded:
            recorded.require_metered("replayed")
        before = recorded.settings if recorded else Settings()
        settings = _inheriting(given, before)
        resumed = manifest_in(settings.out)
        settings = keeping_limits(settings, given, resumed, "reseed", *CHOOSING)
        scenarios, sources = load_scenarios(settings, recorded)
        arms = choose_arms(settings, scenarios, before)
        labels = {text: arm.label for (_, text), arm in arms.items()}
        settings = settings.changed(arms=tuple(labels), scenarios=tuple(scenarios))
        _check_combination(settings, next(iter(sources.values())))
        routes = _routes(given, before, needs_key=needs_key) if given.has("model") else None
        chosen = {
            name: choose_cases(found, settings, recording) for name, found in scenarios.items()
        }
    for (name, _), arm in arms.items():
        if arm.app:
            require_columns(arm.app, scenarios[name], chosen[name].cases.values())
    assert settings.model
    base_url = routes.own.url if routes else None
    priced_at = base_url or before.base_url or OPENAI_URL
    pricing = Pricing(settings.model, priced_at, settings.price, settings.price_as)
    reprice = _differ(settings, before, ("model", "price", "price_as"))
    price = pricing.shown()
    plan = Plan(
        settings=settings,
        folder=settings.out or new_folder(),
        model=settings.model,
        scenarios=scenarios,
        cases={name: own.cases for name, own in chosen.items()},
        cases_listed={name: own.listed for name, own in chosen.items()},
        shard_of={name: own.shard_of for name, own in chosen.items() if own.shard_of},
        pricing=pricing,
        base_url=base_url,
        routes=routes,
        sources=sources,
        arms=arms,
        case_file=_portable(settings.cases) or (recorded.case_file if recorded else None),
        role_pricing={text: _role_pricing(own, pricing, priced_at) for text, own in labels.items()},
        arm_settings={
            text: settings.of_arm(own) for text, own in labels.items() if own.run_settings
        },
        price_label=recorded.price if recorded and not reprice else str(price) if price else None,
        budget=(settings.budget or DEFAULT_BUDGET) if base_url else None,
        budget_tokens=(settings.budget_tokens or DEFAULT_BUDGET_TOKENS) if base_url else None,
        replay=replay,
        recorded=recorded,
        reprice=reprice,
        has_recorded_limits=not (reprice and settings.max_cost)
        and not _differ(settings, before, LIMITS),
    )
    require_prices(plan)
    return replace(plan, warnings=(*unpriced_warnings(plan), *_unmetered(plan))) if routes else plan


def keeping_limits(
    settings: Settings, given: Settings, resumed: Manifest | None, *others: str
) -> Settings:
    """A run that is resumed keeps each limit, and each of the `others`, unless another is given."""
    if not resumed:
        return settings
    kept = (name for name in (*LIMITS, *others) if not given.has(name))
    return settings.changed(**{name: getattr(resumed.settings, name) for name in kept})


def _inheriting(given: Settings, recorded: Settings) -> Settings:
    dropped: set[str] = set()
    has_other_model = given.has("model") and given.model != recorded.model
    if has_other_model or given.has("price") or given.has("price_as"):
        dropped |= {"price", "price_as"}
    if has_other_model:
        dropped |= {"reasoning_effort", "prompt_cache"}
    if has_other_model or given.has("base_url"):
        dropped.add("api")
    if given.has("cases"):
        dropped.add("limit")
    return given.over(recorded, set(INHERITED) - dropped)


def _differ(settings: Settings, other: Settings, names: tuple[str, ...]) -> bool:
    return any(getattr(settings, name) != getattr(other, name) for name in names)


def _check_combination(settings: Settings, first_source: str) -> None:
    if settings.scheduler and not find_spec("distributed"):
        raise TwinrunError(
            "--scheduler needs an extra. In twinrun's checkout: pip install '.[dask]'"
        )
    if settings.until_decided and (settings.shard or len(settings.arms) < 2):
        raise TwinrunError(
            "--until-decided needs two arms or more, and all cases: drop it, or --shard."
        )
    if settings.cases and len(settings.scenarios) > 1:
        raise TwinrunError(
            f"--cases fits one scenario. Name it: twinrun bench {first_source} --cases FILE"
        )


def _unmetered(plan: Plan) -> list[str]:
    seen = {"Command arms": other_providers_variables() if plan.settings.arm_commands else []}
    for app in plan.apps:
        own = own_variables(find(app.ref, app.env))
        seen[f"The app {app.name}"] = other_providers_variables(own)
    return [
        f"{who} can see {', '.join(variables)}. A call made with such a key passes the "
        "gateway by, and is in no figure or limit. Unset it, unless a tool needs it."
        for who, variables in seen.items()
        if variables
    ]


def _portable(file: Path | None) -> str | None:
    """Its path from here, or its name alone where that path would tell of this machine."""
    if not file:
        return None
    if not file.is_absolute():
        return file.as_posix()
    full = file.resolve()
    return full.relative_to(Path.cwd()).as_posix() if full.is_relative_to(Path.cwd()) else file.name


def _role_pricing(label: Label, pricing: Pricing, base_url: str) -> dict[str, Pricing]:
    prices = label.per_role("price")
    own = label.run_settings.get("model", pricing.model)
    default = {} if own == pricing.model else {"default model": pricing.of(own) or pricing}
    return default | {
        role: Pricing(model, base_url, prices.get(role, "").replace("/", ","))
        for role, model in label.per_role("model").items()
        if model != own or role in prices
    }


def _routes(given: Settings, recorded: Settings, *, needs_key: bool) -> Routes:
    assert given.model
    routes = choose_routes(given.model, given.base_url, given.api)
    url = recorded.base_url if recorded.model == given.model else None
    is_open = not given.base_url and routes.own.url in (OPENAI_URL, ANTHROPIC_URL)
    if url and is_open and url != routes.own.url:
        # A recording may be someone else's, and must not choose where the user's key goes.
        if not is_loopback(url):
            raise TwinrunError(f"The recording was made at {url}. Confirm it with --base-url.")
        routes = Routes(Destination(url))
    routes.own.check(needs_key=needs_key)
    if routes.beside:
        routes.beside.check(needs_key=False, source="ANTHROPIC_BASE_URL or OPENAI_BASE_URL")
    return routes
