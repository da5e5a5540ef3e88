"""Finds a request's reply in a recording, and explains a miss."""

import difflib
import json
import re

from twinrun.digest import digest
from twinrun.store import Call, Recording, TrialId
from twinrun.store.records import Json

_TRANSPORT = ("stream", "stream_options")


def canonical(request: Json) -> Json:
    """A request without what cannot change its reply: nulls, and whether it is streamed."""
    kept = {n: value for n, value in request.items() if value is not None and n not in _TRANSPORT}
    messages = [{n: v for n, v in m.items() if v is not None} for m in request["messages"]]
    return kept | {"messages": messages}


def request_key(trial: TrialId, request: Json) -> str:
    """Leaves out the arm and the limits, so that set-ups with a common prefix share replies."""
    return digest([trial.scenario, trial.case, trial.repeat, request])


def closest_first(arm: str, candidates: list[str]) -> list[str]:
    """The arm itself, then the same arm by how many options differ, then the rest."""

    def distance(other: str) -> tuple[bool, bool, int, str]:
        (name, *options), (its_name, *its_options) = (re.split("[:,]", a) for a in (arm, other))
        return other != arm, name != its_name, len(set(options) ^ set(its_options)), other

    return sorted(candidates, key=distance)


def recorded_attempts(
    recording: Recording, trial: TrialId, key: str, occurrence: int
) -> list[Call]:
    """An arm gets back its own attempts, failures too. From another arm it takes only a reply."""
    by_arm = recording.attempts(key, occurrence)
    for arm in closest_first(trial.arm, list(by_arm)):
        if arm == trial.arm or by_arm[arm][-1].result in ("reply", "context_overflow"):
            return by_arm[arm]
    return []


def explain_miss(recording: Recording, trial: TrialId, request: Json) -> str:
    wanted = _lines(request)
    recorded = [
        _lines(sent)
        for arm in closest_first(trial.arm, recording.arms_of(trial))
        for sent in recording.requests(trial._replace(arm=arm))
    ]
    if not recorded:
        return "The recording has no request for this case and repeat."
    nearest = max(recorded, key=lambda lines: difflib.SequenceMatcher(None, lines, wanted).ratio())
    if nearest == wanted:
        return "The recording has this request, but no further reply to it."
    diff = difflib.unified_diff(
        nearest, wanted, "nearest recorded", "this request", n=1, lineterm=""
    )
    lines = [line[:200] for line in diff]
    return "\n".join(lines[:40] + ["[...]"] * (len(lines) > 40))


def _lines(request: Json) -> list[str]:
    lines = [f"{n}: {json.dumps(v)}" for n, v in sorted(request.items()) if n != "messages"]
    for message in request["messages"]:
        rest = {name: value for name, value in message.items() if name != "content"}
        lines += [json.dumps(rest, sort_keys=True), *str(message.get("content", "")).split("\n")]
    return lines
