"""Masks text that changes from run to run, such as a timestamp, so that a replay ignores it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

from twinrun.digest import digest
from twinrun.store import Recording, Store, TrialId
from twinrun.store.records import Json

MASK = "[ignored]"
Slot = tuple[str, int]
"""A replay key, and how often the trial had sent that request before."""


def masked(request: Json, ignore: Sequence[str]) -> Json:
    if not ignore:
        return request
    return {n: value if n == "model" else _mask(value, ignore) for n, value in request.items()}


def request_key(trial: TrialId, request: Json, ignore: Sequence[str] = ()) -> str:
    """Leaves out the arm and the limits, so that set-ups with a common prefix share replies."""
    return digest([trial.scenario, trial.case, trial.repeat, masked(request, ignore)])


def moved_slots(run: Store | Recording, trial: TrialId, ignore: Sequence[str]) -> dict[Slot, Slot]:
    """For each request that was stored under other patterns, or none, its slot under these."""
    if not ignore:
        return {}
    sent = sorted(zip(run.calls(trial), run.requests(trial), strict=True), key=_as_sent)
    by_key: dict[str, dict[Slot, None]] = defaultdict(dict)
    for call, request in sent:
        by_key[request_key(trial, request, ignore)][call.key, call.occurrence] = None
    moved = {}
    for key, slots in by_key.items():
        free = (n for n in count() if (key, n) not in slots)
        for slot in slots:
            if slot[0] != key:
                moved[slot] = (key, next(free))
    return moved


def _as_sent(pair: tuple[Any, Json]) -> tuple[float, int]:
    """Calls are stored as they end, which for parallel ones is not the order of sending."""
    return pair[0].started, pair[0].occurrence


def _mask(value: Any, ignore: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {n: item if n == "role" else _mask(item, ignore) for n, item in value.items()}
    if isinstance(value, list):
        return [_mask(item, ignore) for item in value]
    if not isinstance(value, str):
        return value
    # Each pattern sees the real text, so that their order does not matter.
    spans = sorted(m.span() for pattern in ignore for m in re.finditer(pattern, value) if m[0])
    kept, end = [], 0
    for start, stop in spans:
        if start >= end:
            kept.append(value[end:start])
        end = max(end, stop)
    return MASK.join([*kept, value[end:]])
