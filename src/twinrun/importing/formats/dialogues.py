"""JSON in which each trial has a list of messages. Each of the assistant's is one call."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from pydantic import BaseModel

from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import digest
from twinrun.importing.logged import (
    Dollars,
    Entry,
    LoggedCall,
    LoggedTrial,
    Text,
    errors_at,
    lookup,
    parsed,
    read_usage,
)
from twinrun.importing.messages import calls_in, is_dialogue, read_messages
from twinrun.importing.spans import Span, trial_of

ROWS = "rows "
"""Starts a `source`. In a run of format 3 or 4, that is a bare digest of its dialogues' texts."""
_USUAL_KEYS = {
    "case": ["case", "case_id", "task_id", "id"],
    **{key: [key] for key in ("success", "input_tokens", "output_tokens", "cost_usd", "seconds")},
}


class _Dialogue(BaseModel):
    model: Text = ""
    usage: object = None
    agent_cost: Dollars = None
    """As tau2-bench states it, without the cost of its simulated user."""


def recognises(value: object, key: str | None = None) -> bool:
    if key is not None:
        return is_dialogue(parsed(lookup(value, key)))
    return is_dialogue(value) or bool(_keys_of_messages(value))


def read(entries: Sequence[Entry], key: str | None = None) -> list[LoggedTrial]:
    trials = []
    for _, of_file in groupby(entries, key=lambda entry: entry.file):
        own, seen = list(of_file), Counter[str]()
        own_key = key or _usual_key(own)
        for entry, so_far in zip(own, running_digests(e.value for e in own), strict=True):
            with errors_at(entry.file, entry.place):
                trial = _trial(entry, _messages_of(entry.value, own_key))
            seen[text := trial.beginnings[-1]] += 1  # two repeats may have gone just alike
            trials.append(replace(trial, identity=f"{text} {seen[text]}", source=ROWS + so_far))
    return trials


def other_fields(value: object) -> dict[str, object]:
    """What a row holds beside its messages."""
    keys = _keys_of_messages(value)
    return {k: v for k, v in value.items() if k not in keys} if isinstance(value, dict) else {}


def _keys_of_messages(value: object) -> list[str]:
    if not isinstance(value, dict):
        return []
    return [key for key, inner in value.items() if is_dialogue(parsed(inner))]


def _usual_key(entries: list[Entry]) -> str:
    for entry in entries:
        if keys := _keys_of_messages(entry.value):
            if len(keys) > 1 and "messages" not in keys:
                raise TwinrunError(
                    f"{entry.file}, {entry.place}: {keys[0]!r} and {keys[1]!r} both hold messages; "
                    "choose with --column messages=KEY."
                )
            return "messages" if "messages" in keys else keys[0]
    return "messages"


def _messages_of(value: object, key: str) -> list[object]:
    """A trial that failed before it began may have none."""
    items = value if isinstance(value, list) else parsed(lookup(value, key))
    if isinstance(items, list):
        return items
    if items or not (isinstance(value, dict) and key.partition(".")[0] in value):
        raise ValueError(f"it has no list of messages under {key!r}; mend it, or delete it")
    return []


def _trial(entry: Entry, items: list[object]) -> LoggedTrial:
    given = _Dialogue.model_validate(entry.value if isinstance(entry.value, dict) else {})
    messages = read_messages(items)
    whole = LoggedCall(sent=messages, tokens=read_usage(given.usage), cost=given.agent_cost)
    calls = [
        Span(entry=entry, id=str(n), parent="all", kind="call", work=replace(c, model=given.model))
        for n, c in enumerate(calls_in(items))
    ]
    return replace(
        trial_of([Span(entry=entry, id="all", work=whole), *calls]),
        place=entry.place,
        beginnings=running_digests([m.role, m.text] for m in messages) or [digest([])],
        sources=[entry.value, lookup(entry.value, "metadata")],
        usual_keys=_USUAL_KEYS,
    )


def running_digests(values: Iterable[object]) -> list[str]:
    """The `digest` of the list up to each of its values, in one pass."""
    so_far, found = hashlib.sha256(), list[str]()
    for value in values:
        text = json.dumps(value, sort_keys=True, separators=(",", ":"))
        so_far.update(f"{',' if found else '['}{text}".encode())
        closed = so_far.copy()
        closed.update(b"]")
        found.append(closed.hexdigest()[:32])
    return found
