"""`bench --dry-run`: how many trials a run has left, and the most that they should cost."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from decimal import Decimal
from math import inf
from pathlib import Path
from typing import Any

from twinrun.eval.judging import TRIES
from twinrun.eval.plan import Plan, make_plan
from twinrun.eval.settings import with_config
from twinrun.eval.shipped import recording_path
from twinrun.gateway.usage import CHARACTERS_PER_TOKEN
from twinrun.report import words
from twinrun.store import STORE_NAME, Recording, Store, TrialId, Usage
from twinrun.store.records import Json

ASSUMED_REPLY_TOKENS = 4096


def dry_run(*scenarios: str, config: str | Path | None = None, **settings: Any) -> Json:
    """Takes the arguments of `bench`. It calls nothing, writes nothing, and needs no key."""
    given = {"scenarios": scenarios or None} | settings
    return forecast(with_config(given, Path(config) if config else None))


def forecast(given: Mapping[str, Any]) -> Json:
    with ExitStack() as stack:
        replay = recording_path(given)
        recording = Recording(stack.enter_context(Store.reading(replay))) if replay else None
        plan, done = make_plan(given, recording, needs_key=False), set()
        if (out := plan.settings.out) and (out / STORE_NAME).exists():
            outcomes = stack.enter_context(Store.reading(out)).outcomes()
            done = {trial for trial, end in outcomes.items() if end and end.success is not None}
    left = Counter(trial._replace(repeat=1) for trial in plan.trials if trial not in done)
    worst = [(count, *_worst_case(plan, trial)) for trial, count in left.items() if plan.base_url]
    costs = [None if cost is None else count * cost for count, _, cost in worst]
    return {
        "trials": len(plan.trials),
        "trials_left": left.total(),
        "most_turns": sum(count * turns for count, turns, _ in worst),
        "worst_cost_usd": None if None in costs else float(sum(filter(None, costs))),
        "budget_usd": plan.budget and float(plan.budget),
        "reply_tokens": plan.settings.max_reply_tokens,
    }


def sentences(found: Json) -> list[str]:
    said = [
        f"{words.counted(found['trials'], 'trial')}, with {found['trials_left']:,} left to run."
    ]
    if not found["most_turns"]:
        return [*said, "No model would be called."]
    cost, reply = found["worst_cost_usd"], found["reply_tokens"]
    said.append(f"At most {words.counted(found['most_turns'], 'turn')}.")
    if cost is None:
        return [*said, "The cost is unknown, so the budget cannot hold it. Give --price."]
    length = (
        f"{reply:,} tokens"
        if reply
        else f"{ASSUMED_REPLY_TOKENS:,} tokens (set --max-reply-tokens)"
    )
    return [
        *said,
        f"Worst case: about {words.number('cost_usd', cost)}, if every trial runs to its limit, "
        f"sends its whole history, and each reply and its answer have {length}. A judge "
        "is counted, and retries are not.",
        f"The run stops at its budget of {words.demanded('cost_usd', found['budget_usd'])}.",
    ]


def _worst_case(plan: Plan, trial: TrialId) -> tuple[int, Decimal | None]:
    settings, scenario, arm = plan.settings, plan.scenarios[trial.scenario], plan.arms[trial.arm]
    prices = [pricing.paid() for pricing in (plan.pricing, *plan.role_pricing[trial.arm].values())]
    given = plan.cases[trial.scenario][trial.case].input.model_dump_json()
    sent = len(given + json.dumps(dict(scenario.prompts))) // CHARACTERS_PER_TOKEN
    reply = settings.max_reply_tokens or ASSUMED_REPLY_TOKENS
    is_one_call = arm.name == "single" and not arm.command and arm.name not in scenario.arms
    most_turns, tokens, cost = 1 if is_one_call else settings.max_turns, 0, Decimal(0)
    for turn in range(most_turns):
        # Shorter replies could stay just under a limit, and so be followed by one more.
        is_last = tokens >= (settings.max_tokens or inf) or cost >= (settings.max_cost or inf)
        usage = Usage(sent + 2 * reply * turn, 0, reply)
        tokens += usage.input + usage.output
        cost += max((price.cost(usage) for price in prices if price), default=0)
        if is_last:
            break
    if scenario.judge:
        price = (plan.pricing.of(scenario.judge.model or plan.model) or plan.pricing).paid()
        case = plan.cases[trial.scenario][trial.case]
        asked = len(json.dumps(scenario.judge.messages(case, ""))) // CHARACTERS_PER_TOKEN
        cost += TRIES * price.cost(Usage(asked + reply, 0, ASSUMED_REPLY_TOKENS)) if price else 0
        prices.append(price)
    return most_turns, None if None in prices else cost
