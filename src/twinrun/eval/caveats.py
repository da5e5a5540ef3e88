"""What a reader must know before trusting a run's figures, in plain sentences."""

from collections import Counter

from twinrun.eval.rows import Row
from twinrun.gateway.prices import HOW_TO_PRICE
from twinrun.store.records import Json

_COUNTED = {
    "truncated_prompts": "Silent truncation is likely in {}: the provider counted fewer input "
    "tokens than the history needs, so it may have dropped messages. That flatters the longer "
    "history. Raise the server's context length.",
    "truncated_replies": "A reply was cut off at its length limit in {}. See --max-reply-tokens.",
    "estimated_calls": "The provider gave no token counts for a call in {}. Those are estimated "
    "at four characters a token, and figures that include them are marked ~.",
    "reconciled_calls": "The provider's token counts did not add up in {}. They were reconciled "
    "so that every billed token counts.",
}
_STOPS = {
    "provider_error": "The provider failed in {}. These are not scored, and resuming the "
    "run tries them again.",
    "replay_miss": "The recording lacks a reply or a code result in {}. These are not scored; "
    "add --model to get what is missing.",
    "timeout": "Time ran out in {}. That counts against the arm, so if the provider was slow or "
    "hung, run again with a higher --timeout.",
    "crash": "The arm crashed in {}.",
}


def provenance(meta: Json, totals: Json) -> Json:
    model, live, replayed = meta["settings"]["model"], totals["live"], totals["replayed"]
    recorded = meta["recorded"]["date"] if meta["recorded"] else None
    if live and replayed:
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


def price_note(settings: Json, price: str | None) -> str:
    if not price:
        return f"Cost is unknown, since {settings['model']} has no known price. {HOW_TO_PRICE}"
    if settings["price_as"]:
        return (
            f"Cost is what these tokens would cost at {price}, not what {settings['model']} cost."
        )
    return f"Cost is at {price}."


def caveats(rows: list[Row], meta: Json, unfinished: int) -> list[str]:
    notes = []
    if unfinished:
        notes.append(f"Partial run: {unfinished} trials are unfinished.")
    if meta["halted"]:
        notes.append(meta["halted"])
    for reason, note in _STOPS.items():
        if stopped := [row for row in rows if row.stop_reason == reason]:
            first = stopped[0]
            detail = first.detail.strip().rpartition("\n")[2] if reason == "crash" else first.detail
            where = f"{first.scenario}, case {first.case}, {first.arm}"
            notes.append(f"{note.format(_tally(stopped))} The first ({where}):\n{detail}")
    for column, note in _COUNTED.items():
        if affected := [row for row in rows if getattr(row, column)]:
            notes.append(note.format(_tally(affected)))
    notes += meta.get("role_models", [])
    for name in meta["refused_parameters"]:
        instead = (
            "it was sent as max_completion_tokens" if name == "max_tokens" else "no arm sent it"
        )
        notes.append(f"The provider refused `{name}`, so from then on {instead}.")
    if any(row.cached_tokens and row.cost_usd for row in rows):
        notes.append(
            "Cost includes discounts for cached input, which other trials may have warmed."
        )
    return notes


def _tally(rows: list[Row]) -> str:
    arms = ", ".join(f"{arm} {count}" for arm, count in Counter(row.arm for row in rows).items())
    return f"{len(rows)} trial{'s' * (len(rows) > 1)} ({arms})"
