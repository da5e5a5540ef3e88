"""One row for each finished trial, computed from the store."""

from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from twinrun.eval.human import HUMAN_STEP
from twinrun.scenarios import find_scenario
from twinrun.store import Call, Outcome, Store, TrialId
from twinrun.trial import NOTE, StopReason

APPROVAL_STEP = f"{NOTE}approved"
IMPLAUSIBLE_CHARACTERS_PER_TOKEN = 16


@dataclass(frozen=True)
class Row:
    """The columns of trials.csv, in order, then two that stay out of it."""

    scenario: str
    case: str
    arm: str
    repeat: int
    success: int | None
    turns: int
    calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    cost_usd: Decimal | None
    seconds: float
    stop_reason: StopReason
    steps: int
    model: str
    estimated_calls: int
    reconciled_calls: int
    truncated_replies: int
    truncated_prompts: int
    interventions: int
    false_approval: int | None
    answer: str | None
    detail: str


def read_rows(store: Store) -> list[Row]:
    """Ordered by scenario, case, arm and repeat, whatever order the trials ran in."""
    meta, outcomes = store.meta(), store.outcomes()
    settings = meta["settings"]
    model, priced = settings["model"], bool(meta["price"])
    planned = (
        (TrialId(scenario, case, arm, repeat), expected)
        for scenario in settings["scenarios"]
        for case, _, expected in store.cases(scenario)
        for arm in settings["arms"]
        for repeat in range(1, settings["repeats"] + 1)
    )
    return [
        _row(store, trial, outcome, expected, model, priced=priced)
        for trial, expected in planned
        if (outcome := outcomes.get(trial))
    ]


def _row(
    store: Store, trial: TrialId, outcome: Outcome, expected: object, model: str, *, priced: bool
) -> Row:
    calls, answers, steps = store.calls(trial), store.answers(trial), store.steps(trial)
    answer = answers[-1].text if answers else None
    approved = any(step.name == APPROVAL_STEP for step in steps)
    false_approval = find_scenario(trial.scenario).falsely_approved(
        expected, answer, correct=bool(outcome.success), approved=approved
    )
    costs = [call.cost for call in calls if call.usage.input]
    known = [cost for cost in costs if cost is not None]
    choices = [call.reply["choices"][0] for call in calls if call.reply]
    return Row(
        *trial,
        success=None if outcome.success is None else int(outcome.success),
        turns=outcome.turns,
        calls=len(calls),
        input_tokens=sum(call.usage.input for call in calls),
        cached_tokens=sum(call.usage.cached for call in calls),
        output_tokens=sum(call.usage.output for call in calls),
        reasoning_tokens=sum(call.usage.reasoning for call in calls),
        cost_usd=sum(known, Decimal(0)) if known == costs and (known or priced) else None,
        seconds=round(outcome.seconds, 3),
        stop_reason=outcome.stop_reason,
        steps=sum(not step.name.startswith(NOTE) for step in steps),
        model=model,
        estimated_calls=sum(call.usage.basis == "estimated" for call in calls),
        reconciled_calls=sum(call.usage.basis == "reconciled" for call in calls),
        truncated_replies=sum(choice["finish_reason"] == "length" for choice in choices),
        truncated_prompts=_truncated_prompts(store, trial, calls),
        interventions=sum(step.name == HUMAN_STEP for step in steps),
        false_approval=None
        if None in (false_approval, outcome.success)
        else int(bool(false_approval)),
        answer=answer,
        detail=outcome.detail,
    )


def _truncated_prompts(store: Store, trial: TrialId, calls: list[Call]) -> int:
    """Calls whose provider counted too few input tokens to have read all that it was sent."""
    counted = [n for n, call in enumerate(calls) if call.reply and call.usage.basis != "estimated"]
    suspect = {
        n
        for n in counted
        if calls[n].request_characters
        > 1000 + IMPLAUSIBLE_CHARACTERS_PER_TOKEN * calls[n].usage.input
    }
    stalls = [
        (before, after)
        for before, after in pairwise(counted)
        if calls[after].request_characters > calls[before].request_characters
        and calls[after].usage.input <= calls[before].usage.input
    ]
    histories = [request["messages"] for request in store.requests(trial)] if stalls else []
    for before, after in stalls:
        if histories[after][: len(histories[before])] == histories[before]:
            suspect.add(after)
    return len(suspect)
