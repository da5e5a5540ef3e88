"""Reads a run's rows, and the facts that a reader needs beside them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from twinrun.analysis.fairness import warnings, without_free_rides
from twinrun.analysis.record import Record
from twinrun.analysis.rows import Results
from twinrun.errors import TwinrunError
from twinrun.eval.options import REVIEW
from twinrun.eval.settings import recorded_settings
from twinrun.gateway.prices import HOW_TO_PRICE
from twinrun.gateway.provider import is_loopback
from twinrun.scenarios import SCENARIOS
from twinrun.store import Call, Store, TrialId
from twinrun.store.records import Json
from twinrun.trial import JUDGE_ARM

_INSTEAD = {
    "max_tokens": "it was sent as max_completion_tokens",
    "max_completion_tokens": "it was sent as max_tokens",
    "stream_options": "replies were asked for whole",
}
IN_FLIGHT = (
    "Calls in flight when the run was stopped: {}. The provider may have billed them. Their cost "
    "is unknown, and is in no figure here."
)


@contextmanager
def open_run(path: Path) -> Iterator[Store]:
    with Store.reading(path) as store:
        if not store.meta():
            raise TwinrunError(f"{path} ended before it began. Run its command again.")
        yield store


def read_store(store: Store) -> Results:
    """Rows are ordered by scenario, case, arm and repeat, whatever order the trials ran in."""
    meta, outcomes = store.meta(), store.outcomes()
    settings = recorded_settings(meta)
    cases = {name: store.cases(name) for name in settings["scenarios"]}
    planned = [
        (TrialId(scenario, case, arm, repeat), expected)
        for scenario, listed in cases.items()
        for case, _, expected in listed
        for arm in settings["arms"]
        for repeat in range(1, settings["repeats"] + 1)
    ]
    users_own, shapes = own_arms(meta), _shapes(meta)
    rows = without_free_rides(
        [
            Record.read(store, trial, end, users_own).row(
                expected,
                settings["model"],
                priced=bool(meta["price"]),
                reviewed=shapes[trial.scenario] == REVIEW,
            )
            for trial, expected in planned
            if (end := outcomes.get(trial))
        ]
    )
    judge = _judge(
        [call for trial in outcomes if trial.arm == JUDGE_ARM for call in store.calls(trial)]
    )
    unknown = store.count_unknown_calls()
    price, spent = " and ".join(meta.get("prices_used", [])) or meta["price"], float(store.spent())
    replies = _provenance(meta, store.count_calls(replayed=False), store.count_calls(replayed=True))
    return Results(
        rows,
        arms=dict.fromkeys(cases, settings["arms"]),
        cases={name: len(listed) for name, listed in cases.items()},
        unfinished=len(planned) - len(rows),
        no_time_verdict=_no_time_verdict(settings, replies),
        facts={
            "replies": replies,
            "price": price,
            "price_note": _price_note(settings, price),
            "spent_usd": spent if price or spent else None,
            "sampling": _sampling(settings, meta["refused_parameters"]),
            "warnings": warnings(rows),
            "preflight": _preflight(meta),
            "unknown_calls": unknown,
            "caveats": [
                *_notes(meta),
                *[IN_FLIGHT.format(unknown)] * bool(unknown),
                *[judge["text"]] * bool(judge["calls"]),
            ],
            "judge": judge if judge["calls"] else None,
            "date": meta["made"]["date"],
            "case_file": meta["case_file"],
            "sources": meta.get("sources", {}),
            "shapes": shapes,
            "own_arms": users_own,
            "settings": settings,
            "versions": meta["made"]["versions"],
            "digests": meta["digests"],
        },
    )


def own_arms(meta: Json) -> list[str]:
    """The names of the arms that are a user's functions or commands."""
    return [*meta.get("functions", []), *meta["settings"].get("arm_commands", {})]


def _shapes(meta: Json) -> dict[str, str]:
    names = meta["settings"]["scenarios"]
    return meta.get("shapes") or {name: SCENARIOS[name].shape for name in names}


def _preflight(meta: Json) -> Json | None:
    if not (checks := meta.get("preflights")):
        return None
    tokens, costs = sum(used for used, _ in checks), [cost for _, cost in checks]
    cost = None if None in costs else sum(map(float, costs))
    price = "" if cost is None else f" and ${cost:.6f}"
    text = f"Checking the provider took {tokens:,} tokens{price}, apart from the arms' figures."
    return {"calls": len(checks), "tokens": tokens, "cost_usd": cost, "text": text}


def _judge(calls: list[Call]) -> Json:
    tokens = sum(call.usage.input + call.usage.output for call in calls)
    costs = [call.cost for call in calls if call.usage.input]
    cost = None if None in costs else float(sum(filter(None, costs)))
    models = sorted({str(call.reply["model"]) for call in calls if call.reply})
    price = "an unknown cost" if cost is None else f"${cost:.4f}"
    text = (
        f"Success is the verdict of a model judge ({', '.join(models)}), which can be wrong. Its "
        f"{len(calls)} calls and {tokens:,} tokens, at {price}, are not in the arms' figures."
    )
    return {"models": models, "calls": len(calls), "tokens": tokens, "cost_usd": cost, "text": text}


def _provenance(meta: Json, live: int, replayed: int) -> Json:
    model = meta["settings"]["model"]
    recorded = meta["recorded"]["date"] if meta["recorded"] else None
    if meta.get("scripted"):
        source, text = (
            "scripted",
            "Scripted replies: they test mechanisms, and say nothing about a model.",
        )
    elif live and replayed:
        source = "mixed"
        text = (
            f"{live} live calls to {model}, and {replayed} replayed from a recording of {recorded}."
        )
    elif recorded and not live:
        source = "replayed"
        text = f"Replayed: replies recorded from {model} on {recorded}. No model was called."
    else:
        source, text = "live", f"Live: replies from {model} at {meta['settings']['base_url']}."
    return {"source": source, "model": model, "live": live, "replayed": replayed, "text": text}


def _no_time_verdict(settings: Json, replies: Json) -> str | None:
    if replies["source"] != "live":
        return "the seconds were recorded under another run's load"
    if is_loopback(settings["base_url"]) and settings["concurrency"] > 1:
        return "trials shared a server on this machine; use --concurrency 1 to compare time"
    return None


def _price_note(settings: Json, price: str | None) -> str:
    if not price:
        return f"Cost is unknown, since {settings['model']} has no known price. {HOW_TO_PRICE}"
    if settings["price_as"]:
        return (
            f"Cost is what these tokens would cost at {price}, not what {settings['model']} cost."
        )
    return f"Cost is at {price}."


def _sampling(settings: Json, refused: list[str]) -> Json:
    temperature = None if "temperature" in refused else settings["temperature"]
    seeds = "refused" if "seed" in refused else "same" if settings["same_seed"] else "different"
    if "temperature" in refused:
        heat = "The provider refused the temperature, so its default held."
    elif temperature is None:
        heat = "No temperature was sent, so the provider's default held."
    else:
        heat = f"Temperature {temperature:g} was sent."
    seeding = {
        "refused": "The provider refused the seed.",
        "same": "All repeats of a case were sent the same seed, so what differs between them is "
        "the provider's own noise.",
        "different": "Each repeat was sent its own seed; --same-seed measures the provider's own "
        "noise.",
    }
    return {"temperature": temperature, "seeds": seeds, "text": f"{heat} {seeding[seeds]}"}


def _notes(meta: Json) -> list[str]:
    notes = [*filter(None, [meta["halted"]]), *meta.get("role_models", [])]
    for name in meta["refused_parameters"]:
        instead = _INSTEAD.get(name, "no arm sent it")
        notes.append(f"The provider refused `{name}`, so from then on {instead}.")
    for name in meta.get("rewrites", []):
        notes.append(
            f"With --rewrite {name}, the model did not get histories as the arms sent them."
        )
    if meta["settings"].get("same_seed") and meta["settings"]["repeats"] > 1:
        notes.append("Repeats shared a seed, so pass^k and agreement are higher than in real use.")
    if fault := meta.get("fault"):
        notes.append(f"The fault {fault} was injected into these calls.")
    for name in meta.get("edited", []):
        notes.append(
            f"The file of {name} was edited during this run, so trials may differ in code."
        )
    if patterns := meta["settings"].get("ignore"):
        notes.append(f"A replay ignores text that matches: {', '.join(patterns)}")
    for done in meta.get("rescored", []):
        notes.append(f"Scored again on {done['date']}; trials changed: {done['changed']}.")
    return notes
