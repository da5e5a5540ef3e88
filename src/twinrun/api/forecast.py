"""What `--dry-run` does: it counts the trials that are left, and estimates their cost."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from twinrun.analysis.decision.race import looks
from twinrun.api.running import settings_and_drivers
from twinrun.config.settings import Settings, with_config
from twinrun.core.chat import Usage
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import Json
from twinrun.core.trial import TrialId
from twinrun.eval.planning.allowance import Allowance
from twinrun.eval.planning.lineup import visible_input
from twinrun.eval.planning.manifest import write_manifest
from twinrun.eval.planning.plan import JUDGE, USER, Plan, side_pricings
from twinrun.eval.planning.planner import make_plan
from twinrun.eval.planning.shipped import recording_path
from twinrun.eval.sweep import Vary, plan_search, plan_sweep
from twinrun.eval.trials.side_calls import JUDGE_TRIES
from twinrun.gateway.prices import Price, Pricing
from twinrun.report import words
from twinrun.scenarios.scorers.judge import Work
from twinrun.scenarios.workflows.flow import Flow
from twinrun.scenarios.workflows.workflow import Workflow
from twinrun.store import STORE_NAME, Store

MOST_CASES, MOST_TRIALS = 10_000, 500_000
"""A forecast makes each case and lists each trial, so it would take minutes beyond these."""
LIKELY_REPLY_TOKENS, LONGEST_REPLY_TOKENS = 100, 4096
LIKELY_THREAD_TURNS = 10
"""A trial that is likely to take more turns works through a list, so its prompts grow no longer."""
BYTES_PER_TOKEN = 3
"""Code, numbers and most scripts but Latin take more tokens than the usual four characters."""


@dataclass
class Forecast:
    """What is left to do of one run, or of all those of a sweep."""

    plan: Plan
    """The first, if there are several."""
    trials: int = 0
    trials_left: int = 0
    likely_turns: int = 0
    most_turns: int = 0
    likely_cost: Decimal = Decimal(0)
    cost_at_limits: Decimal = Decimal(0)
    """If every trial ran to its limits, and there were no budget."""
    spent: Decimal = Decimal(0)
    unpriced: set[str] = field(default_factory=set)
    own_arms: set[str] = field(default_factory=set)
    """Those whose prompts and models are in a user's code, and so are not counted."""

    def add(self, plan: Plan) -> None:
        due, spent = _left(plan)
        self.trials += len(plan.trials)
        self.trials_left += len(due)
        self.spent += spent
        live = Counter(trial._replace(repeat=1) for trial in due if plan.base_url)
        for trial, repeats in live.items():
            estimate = _TrialEstimate(plan, trial)
            self.likely_turns += repeats * estimate.likely_turns
            self.most_turns += repeats * estimate.most_turns
            self.likely_cost += repeats * estimate.likely_cost()
            self.cost_at_limits += repeats * estimate.cost_at_limits()
            self.unpriced |= estimate.unpriced
            if not plan.arm_of(trial).kind:
                self.own_arms.add(trial.arm)

    @property
    def worst_cost(self) -> Decimal:
        """The budget ends a run, whatever its trials' limits allow."""
        return min(self.cost_at_limits, max((self.plan.budget or 0) - self.spent, Decimal(0)))


def dry_run(
    *scenarios: str, vary: Vary | None = None, config: str | Path | None = None, **settings: Any
) -> Json:
    """Estimates a run's cost, from the arguments of `bench` or, with `vary`, those of `sweep`.

    It calls nothing, changes nothing, and needs no key.
    """
    given = {"scenarios": scenarios} | settings
    if vary is None:
        found = forecast(with_config(given, config))
    else:
        read, drivers = settings_and_drivers(given, config)
        found = forecast(read, vary, drivers)
    return {
        "trials": found.trials,
        "trials_left": found.trials_left,
        "likely_turns": found.likely_turns,
        "most_turns": found.most_turns,
        "likely_cost_usd": None if found.unpriced else float(found.likely_cost),
        "worst_cost_usd": None if found.unpriced else float(found.worst_cost),
        "budget_usd": found.plan.budget and float(found.plan.budget),
        "budget_tokens": found.plan.budget_tokens,
        "spent_usd": float(found.spent),
        "reply_tokens": found.plan.settings.max_reply_tokens,
        "unpriced": sorted(found.unpriced),
        "notes": list(_notes(found)) if found.most_turns else [],
    }


def forecast(settings: Settings, vary: Vary | None = None, drivers: Json | None = None) -> Forecast:
    """Looks ahead to a run or, with `vary`, to a sweep."""
    is_capped = bool(settings.limit and settings.limit > MOST_CASES)
    # A limit beyond a file's rows or a scenario's own cases is harmless, so it is tried first.
    capped = settings.changed(limit=MOST_CASES + 1, shard=None) if is_capped else settings
    plans = _plans(capped, vary, drivers or {})
    sizes = [len(cases) for cases in plans[0].cases.values()]
    trials = sum(sizes) * sum(len(plan.settings.arms) * plan.settings.repeats for plan in plans)
    if (is_capped and max(sizes) > MOST_CASES) or trials > MOST_TRIALS:
        raise TwinrunError(
            f"--dry-run takes a --limit of up to {MOST_CASES:,} cases, and up to {MOST_TRIALS:,} "
            "trials. Give a smaller --limit or --repeats: the cost grows in step with both."
        )
    plans = _plans(settings, vary, drivers or {}) if is_capped else plans
    found = Forecast(plans[0])
    for plan in plans:
        found.add(plan)
    return found


def _plans(settings: Settings, vary: Vary | None, drivers: Json) -> list[Plan]:
    if vary is None:
        return [make_plan(settings, recording_path(settings), needs_key=False)]
    if settings.until_decided:
        return plan_search(settings, vary, drivers, needs_key=False).plans
    return plan_sweep(settings, vary, drivers, needs_key=False)[0].plans


def _left(plan: Plan) -> tuple[list[TrialId], Decimal]:
    """The trials that are still to run, and the dollars spent so far."""
    if not ((out := plan.settings.out) and (out / STORE_NAME).exists()):
        return plan.trials, Decimal(0)
    # Resuming a copy refuses what the run would refuse, and reopens what it would score again.
    with tempfile.TemporaryDirectory() as folder, Store.writing(Path(folder)) as copy:
        with Store.reading(out) as store:
            store.copy_into(copy)
        write_manifest(copy, plan)
        outcomes, spent, manifest = copy.outcomes(), copy.spent(), copy.manifest()
    done = {trial for trial, end in outcomes.items() if end and end.success is not None}
    places = {name: manifest.places(name, cases) for name, cases in plan.cases.items()}

    def may_run(trial: TrialId) -> bool:
        is_racing = manifest.winners is not None and trial.scenario not in manifest.winners
        return is_racing or manifest.is_due(trial, places[trial.scenario])

    return [trial for trial in plan.trials if trial not in done and may_run(trial)], spent


class _TrialEstimate:
    """One trial's turns and cost. Each call is sent all before it, at the arm's dearest price."""

    def __init__(self, plan: Plan, trial: TrialId) -> None:
        self._settings, self._scenario = plan.settings_of(trial.arm), plan.scenarios[trial.scenario]
        self._case, self._allowance = plan.cases[trial.scenario][trial.case], Allowance(plan, trial)
        workflow = self._scenario if isinstance(self._scenario, Workflow) else None
        kind = plan.arm_of(trial).kind
        is_single = bool(kind and kind.pattern == "single")
        is_one_call = is_single and not workflow  # whose one agent loops
        self.most_turns = 1 if is_one_call else self._allowance.most_turns
        self.likely_turns = min(self._allowance.likely_turns, self.most_turns)
        flow = workflow.flow if workflow and not is_single else Flow(())
        self._is_parallel = bool(flow.forks) or any(role.each for role in flow.roles.values())
        self._pricings = [plan.pricing, *plan.role_pricing[trial.arm].values()]
        self._side = side_pricings(plan, self._scenario)
        self.unpriced = {p.model for p in (*self._pricings, *self._side.values()) if not p.paid()}
        schemas = [tool.schema for tool in workflow.tools.values()] if workflow else []
        task = visible_input(self._scenario, self._case.input)
        self._first_prompt = _tokens([task, dict(self._scenario.prompts), schemas])
        self._longest_reply = self._settings.max_reply_tokens or LONGEST_REPLY_TOKENS

    def likely_cost(self) -> Decimal:
        turns, reply = self.likely_turns, min(LIKELY_REPLY_TOKENS, self._longest_reply)
        own = turns * self._mean_call(self._pricings, min(turns, LIKELY_THREAD_TURNS), reply)
        user = self._user(self._allowance.likely_messages, reply)
        return min(own + user + self._judge(turns, reply, reply), self.cost_at_limits())

    def cost_at_limits(self) -> Decimal:
        settings, turns, reply = self._settings, self.most_turns, self._longest_reply
        user = self._user(self._allowance.most_messages, reply)
        side = user + JUDGE_TRIES * self._judge(turns, reply, LONGEST_REPLY_TOKENS)
        bounds = [turns * self._mean_call(self._pricings, turns, reply)]
        if self._is_parallel:  # all of whose calls may be sent before any is billed
            return bounds[0] + side
        # A limit is checked before a call, so a trial just under it makes one more.
        last = _dearest(self._pricings, self._prompt(turns, reply), reply)
        if most := settings.max_tokens:
            splits = (0, min(most, reply * (turns - 1)))
            bounds.append(max(_dearest(self._pricings, most - n, n) for n in splits) + last)
        if settings.max_cost and not settings.price_as:  # under which it is not in real dollars
            bounds.append(settings.max_cost + last)
        return min(bounds) + side

    def _prompt(self, turn: int, reply: int) -> int:
        """In tokens, if each earlier reply had an answer of its own length."""
        return self._first_prompt + 2 * reply * (turn - 1)

    def _mean_call(self, pricings: list[Pricing], turns: int, reply: int) -> Decimal:
        first, last = (_dearest(pricings, self._prompt(n, reply), reply) for n in (1, turns))
        return (first + last) / 2

    def _user(self, messages: int, reply: int) -> Decimal:
        if USER not in self._side:
            return Decimal(0)
        return messages * self._mean_call([self._side[USER]], messages, reply)

    def _judge(self, turns: int, reply: int, verdict: int) -> Decimal:
        if not (judge := self._scenario.judge):
            return Decimal(0)
        asked = [message.as_sent() for message in judge.messages(self._case, Work(""))]
        shown = 2 * turns if judge.scorer.transcript else 1
        return _dearest([self._side[JUDGE]], _tokens(asked) + reply * shown, verdict)


def _tokens(sent: object) -> int:
    return len(json.dumps(sent, ensure_ascii=False).encode(errors="replace")) // BYTES_PER_TOKEN


def _dearest(pricings: list[Pricing], sent: int, received: int) -> Decimal:
    return max(_cost(pricing.paid(), Usage(sent, 0, received)) for pricing in pricings)


@lru_cache(maxsize=2**14)  # pricing is slow, and cases of one length cost the same
def _cost(price: Price | None, usage: Usage) -> Decimal:
    return price.cost(usage) if price else Decimal(0)


def sentences(found: Forecast) -> list[str]:
    said = [f"{words.counted(found.trials, 'trial')}, with {found.trials_left:,} left to run."]
    if not found.most_turns:
        return [*said, "No model would be called."]
    turns = words.counted(found.likely_turns, "turn")
    said.append(f"Likely about {turns}, and at most {found.most_turns:,}.")
    return [*said, *([] if found.unpriced else _costs(found)), *_notes(found)]


def _costs(found: Forecast) -> Iterator[str]:
    likely, worst, spent = (
        words.number("usd", float(n)) for n in (found.likely_cost, found.worst_cost, found.spent)
    )
    longest = found.plan.settings.max_reply_tokens or LONGEST_REPLY_TOKENS
    yield (
        f"Likely cost: about {likely}, with replies of {min(LIKELY_REPLY_TOKENS, longest)} tokens. "
        "A model that reasons at length costs several times as much."
    )
    budget = words.demanded("usd", float(found.plan.budget or 0))
    stop = f"stops at its budget of {budget}{f', of which {spent} is spent' if found.spent else ''}"
    if found.worst_cost < found.cost_at_limits:
        yield f"Worst case: {worst}, since the run {stop}."
    else:
        yield (
            f"Worst case: about {worst}, if every trial runs to its limit with replies of "
            f"{longest:,} tokens, and no call is retried. The run {stop}."
        )
    if found.likely_cost > found.worst_cost and not found.plan.settings.until_decided:
        yield "It is likely to stop before its end. Raise --budget, or give a smaller --limit."


def _notes(found: Forecast) -> Iterator[str]:
    plan = found.plan
    for model in sorted(found.unpriced):
        cure = (
            "Give --price."
            if model == plan.model
            else "For a role, add price.ROLE=INPUT/OUTPUT to its arm. A judge needs a list price."
        )
        yield (
            f"The cost of {model} is unknown, so its calls count against a budget of "
            f"{plan.budget_tokens:,} tokens. {cure}"
        )
    if found.own_arms:
        yield (
            "Not counted: prompts, models and reply limits that your code sets in "
            f"{words.listed(sorted(found.own_arms))}. These can cost more; --max-cost limits each "
            "trial."
        )
    if plan.settings.replay:
        yield "Replies that the recording has are free, and are not taken off these figures."
    if plan.settings.explain:
        yield "A matched arm pays nothing for a request that another arm sent, so it costs less."
    if plan.shares_replies or found.trials > len(plan.trials):
        yield "A set-up pays nothing for a request that another sent, so it may cost far less."
    if plan.settings.until_decided:
        yield _first_stage(found)


def _first_stage(found: Forecast) -> str:
    """The least that a race takes."""
    settings = found.plan.settings
    cases = sum(looks(len(own))[0] for own in found.plan.cases.values())
    trials = cases * len(settings.arms) * settings.repeats
    said = (
        "These figures are for every arm on every case, but --until-decided may stop sooner: its "
        f"first stage is {trials:,} trials of {len(settings.arms)} arms"
    )
    if found.unpriced or found.trials_left < found.trials:
        return f"{said}."
    cost = found.likely_cost * trials / found.trials
    beyond = ", which is more than the budget" if cost > (found.plan.budget or 0) else ""
    return f"{said}, for about {words.number('usd', float(cost))}{beyond}."
