"""Tells whether two logs hold the same trials, and which of them is the older copy.

A trace or a sample has an id, so only its progress is in question. A list of messages has none,
and two runs may go just alike, so it is known by its neighbours in its file.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from twinrun.core.json_values import digest
from twinrun.importing.formats.dialogues import other_fields, running_digests
from twinrun.importing.logged import LoggedTrial


class Progress(NamedTuple):
    """How much of a trace or a sample a log holds."""

    stop_reason: str | None
    has_score: bool
    seconds: float
    calls: Sequence[tuple[float, float]]
    """Each one's start and length."""

    @classmethod
    def of(cls, trial: LoggedTrial) -> "Progress":
        return cls(trial.stop_reason, trial.score is not None, trial.seconds or 0, trial.times)

    def is_behind(self, other: "Progress", *, has_same_columns: bool) -> bool:
        """Whether it is an earlier state of the other. Other columns would give other figures."""
        endings = {self.stop_reason, other.stop_reason}
        if None not in endings and "crash" in endings and len(endings) > 1:
            return self.stop_reason == "crash"  # Inspect retries a sample under the same id
        if len(self.calls) > len(other.calls) or (self.stop_reason and not other.stop_reason):
            return False
        if has_same_columns and other.has_score and not self.has_score:
            return True
        if self.stop_reason:
            return False
        # Fewer calls alone prove nothing, since an earlier release could count one twice.
        end = max((start + length for start, length in self.calls), default=0)
        if len(self.calls) < len(other.calls) and any(start >= end for start, _ in other.calls):
            return True
        return has_same_columns and self.seconds < other.seconds


class Dialogue(NamedTuple):
    """What two dialogues are compared by."""

    case: str
    task: str
    beginnings: Sequence[str]
    figures: Sequence[object]
    whole: Hashable
    """Equal for two that are alike in all that is known of them."""
    fields: Hashable
    """The same, of all but their messages."""

    @classmethod
    def in_file(cls, trial: LoggedTrial) -> "Dialogue":
        row = trial.sources[0]
        whole, fields = digest(row), digest(other_fields(row))
        return cls(trial.case, trial.task, trial.beginnings, trial.figures, whole, fields)

    @classmethod
    def in_run(
        cls, case: str, task: str, replies: Sequence[str], figures: Sequence[object]
    ) -> "Dialogue":
        """By what a run keeps, which lacks the fields that may tell two runs apart."""
        beginnings = running_digests([task, *replies])
        whole = (case, beginnings[-1], *figures)
        return cls(case, task, beginnings, figures, whole, whole)

    def went_on_as(self, later: "Dialogue") -> bool:
        """Whether the other only adds messages to it, or figures that it lacks."""
        if self.case != later.case or self.beginnings[-1] not in later.beginnings:
            return False
        if len(self.beginnings) < len(later.beginnings):
            return True
        pairs = zip(self.figures, later.figures, strict=True)
        return self.figures != later.figures and all(own in (None, now) for own, now in pairs)


class Stretch:
    """Dialogues in their order, as a file holds a stretch of a log."""

    def __init__(self, dialogues: Sequence[Dialogue], *, is_imported: bool = False) -> None:
        self.dialogues, self.is_imported = dialogues, is_imported
        self.places_of_task: dict[str, list[int]] = defaultdict(list)
        for place, dialogue in enumerate(dialogues):
            self.places_of_task[dialogue.task].append(place)

    def overlap(self, other: "Stretch") -> dict[int, int]:
        """For each place here that the two share, its place in the other.

        One must begin within the other, and agree with it until either ends.
        """
        ours, theirs = self.dialogues, other.dialogues
        shifts = {*self.places_of_task.get(theirs[0].task, ())}
        shifts |= {-place for place in other.places_of_task.get(ours[0].task, ())}
        for shift in sorted(shifts, key=abs):
            places = range(max(shift, 0), min(len(ours), len(theirs) + shift))
            if not all(_may_be_one(ours[n], theirs[n - shift]) for n in places):
                continue
            if any(ours[n].whole == theirs[n - shift].whole for n in places):
                is_one_within = len(places) == min(len(ours), len(theirs))
                is_one_log = is_one_within or not self._recurs(other, places, shift)
            else:
                has_same_fields = any(ours[n].fields == theirs[n - shift].fields for n in places)
                has_grown = shift == 0 and (self._grew_into(other) or other._grew_into(self))
                is_one_log = has_grown and (other.is_imported or has_same_fields)
            if is_one_log:
                return {n: n - shift for n in places}
        return {}

    def _grew_into(self, later: "Stretch") -> bool:
        pairs = zip(self.dialogues, later.dialogues, strict=False)
        return len(self.dialogues) <= len(later.dialogues) and all(
            a.went_on_as(b) for a, b in pairs
        )

    def _recurs(self, other: "Stretch", places: range, shift: int) -> bool:
        """Whether they go alike outside these places too, as two runs of the same cases may."""
        outside = [own for n, own in enumerate(self.dialogues) if n not in places]
        outside += [own for n, own in enumerate(other.dialogues) if n + shift not in places]
        in_both = {own.whole for own in self.dialogues} & {own.whole for own in other.dialogues}
        return any(own.whole in in_both for own in outside)


def _may_be_one(a: Dialogue, b: Dialogue) -> bool:
    return a.whole == b.whole or a.went_on_as(b) or b.went_on_as(a)
