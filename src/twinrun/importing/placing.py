"""Gives each trial its place in a run, and finds the stored trial that it replaces, if any.

A trace or a sample is known by its id. A list of messages has none, so it is known by its file.
Where that leaves open whether it is a stored trial or another, the import stops and says why.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

from twinrun.core.chat import Message
from twinrun.core.errors import TwinrunError
from twinrun.core.json_values import digest
from twinrun.core.trial import UNSTATED, TrialId
from twinrun.importing.copies import Dialogue, Progress, Stretch
from twinrun.importing.fields import labelled
from twinrun.importing.formats import read_logs
from twinrun.importing.formats.dialogues import ROWS
from twinrun.importing.logged import LoggedTrial
from twinrun.store import Store
from twinrun.store.manifest import Import, LogFile
from twinrun.store.records import LoggedFigures

DEFAULT_SCENARIO = "logs"
RECENT_FILES = 10
"""How many of an arm's latest files are searched for dialogues that went on under another name."""
Logs = Mapping[LogFile, Sequence[LoggedTrial]]
Key = tuple[str, str]
"""What the store knows a trial by: its arm, and a digest of its identity."""
_warn = logging.getLogger(__name__).warning
_TELL_APART = "give each dialogue a field that tells the runs apart, such as a date"


class _File(NamedTuple):
    """A file of dialogues, and the places in it of those that the run will hold."""

    path: str
    stretch: Stretch
    held: set[int]


class _Match(NamedTuple):
    """A stored dialogue, and the new one that repeats or continues it."""

    name: str
    place: TrialId
    successor: LoggedTrial
    has_grown: bool
    figures: list[tuple[object, object]]
    """Each as it is stored, and as it is now."""

    @property
    def loses_nothing(self) -> bool:
        return self.has_grown or all(before in (None, now) for before, now in self.figures)

    @property
    def adds_something(self) -> bool:
        return self.has_grown or any(before != now for before, now in self.figures)


class StoredTrials:
    """The trials of a run that an import may replace. Each is given out once."""

    def __init__(self, store: Store, imports: Sequence[Import], current: Import) -> None:
        self._store, self._stored, self._current = store, store.identities(), current
        self._outcomes = store.outcomes()
        own = [done for done in reversed(imports) if done.arm == current.arm]
        self._has_same_columns = all(
            (done.columns, done.scenario) == (current.columns, current.scenario) for done in own[:1]
        )
        self._earlier = [(log, done) for done in own for log in done.files if log.id]
        """Each file of dialogues, latest first."""
        self._replaced: list[TrialId] = []
        self._heirs: set[tuple[Path, str]] = set()
        """The file and the identity of each trial that replaces a stored one."""

    def merge(self, logs: Logs) -> tuple[dict[Key, LoggedTrial], list[TrialId]]:
        """The trials to store, and the stored ones that must go."""
        dialogues = {log: trials for log, trials in logs.items() if log.id}
        new = self._latest([own for log in logs if not log.id for own in logs[log]])
        self._take_dialogues(dialogues)
        for log, places in self._without_copies(dialogues).items():
            new |= {self._key(log.id, logs[log][n]): logs[log][n] for n in sorted(places)}
        return new, self._replaced

    def _key(self, source: str, trial: LoggedTrial, name: str = "") -> Key:
        """A trace needs no source."""
        name = name or trial.identity
        return self._current.arm or str(trial.arm), digest([source, name] if source else [name])

    def _take(self, source: str, trial: LoggedTrial, name: str = "") -> bool:
        if place := self._stored.pop(self._key(source, trial, name), None):
            self._replaced.append(place)
            self._heirs.add((trial.file, trial.identity))
        return place is not None

    def _take_all(self, source: str, trials: Iterable[LoggedTrial]) -> int:
        return sum(self._take(source, trial) for trial in trials)

    def _logged(self, place: TrialId) -> LoggedFigures:
        logged = self._store.logged(place)
        assert logged
        return logged

    def _latest(self, trials: Sequence[LoggedTrial]) -> dict[Key, LoggedTrial]:
        """The latest copy of each trace or sample, unless the run has a later one."""
        latest: dict[Key, LoggedTrial] = {}
        for trial in trials:
            other = latest.setdefault(key := self._key("", trial), trial)
            if not Progress.of(trial).is_behind(Progress.of(other), has_same_columns=True):
                latest[key] = trial
        older = [key for key, trial in latest.items() if self._is_behind_run(key, trial)]
        if older:
            _warn(
                f"{latest[older[0]]}: the run has a later or fuller copy of it, which stays. Such "
                f"trials are left out ({len(older):,}). If a trace is spread over several files, "
                "give them in one command."
            )
        for key in older:
            del latest[key]
        for trial in latest.values():
            for name in (trial.identity, *trial.joined):
                self._take("", trial, name)
        return latest

    def _is_behind_run(self, key: Key, trial: LoggedTrial) -> bool:
        if not (place := self._stored.get(key)):
            return False
        logged, outcome = self._logged(place), self._outcomes[place]
        stored = Progress(
            outcome.stop_reason if outcome and outcome.stop_reason != UNSTATED else None,
            logged.score is not None,
            logged.seconds or 0,
            [(call.started, call.seconds) for call in self._store.calls(place)],
        )
        return Progress.of(trial).is_behind(stored, has_same_columns=self._has_same_columns)

    def _take_dialogues(self, logs: Logs) -> None:
        found = {log: self._take_all(log.id, trials) for log, trials in logs.items()}
        imported = {log.id for log, _ in self._earlier}
        for log, trials in logs.items():
            found[log] = found[log] or self._take_beginning(trials, imported)
        if repeated := sum(found.values()):
            _warn(
                f"A dialogue has no id, so those that were imported before just as they are now "
                f"({repeated:,}) count once. If they are from another run, {_TELL_APART}, and give "
                "their file a new name."
            )
        for log, trials in logs.items():
            if not found[log]:
                self._take_rewritten(log, trials)

    def _take_beginning(self, trials: Sequence[LoggedTrial], imported: set[str]) -> int:
        """The dialogues of an earlier file, under any name, to which this one only adds others."""
        for end, last in reversed(list(enumerate(trials, 1))):
            ends = (self._key(last.source, trial) for trial in (trials[0], last))
            may_be_stored = last.source in imported or any(key in self._stored for key in ends)
            if may_be_stored and (taken := self._take_all(last.source, trials[:end])):
                return taken
        return 0

    def _take_rewritten(self, file: LogFile, trials: Sequence[LoggedTrial]) -> None:
        """The dialogues of an earlier file that this one holds in another form."""
        for age, (log, done) in enumerate(self._earlier):
            if not (log.path == file.path or log.id == file.digest or age < RECENT_FILES):
                continue
            by_case = done.columns.get("case") == self._current.columns.get("case")
            kept = self._matches(log, trials, by_case, is_lossless=True)
            if log.path == file.path:
                kept = self._in_place(log, trials, kept, by_case)
            elif not _are_all_of(log, kept):
                continue
            elif log.id != file.digest:
                if any(match.has_grown for match in kept):
                    raise _unclear_copy(file.path, log.path)
                continue
            for match in kept:
                self._take(log.id, match.successor, match.name)
            return

    def _without_copies(self, logs: Logs) -> dict[LogFile, set[int]]:
        """The places in each file of the dialogues that no other file holds, nor the run."""
        if not logs:
            return {}
        unread, held = dict(self._stored), {}
        with_task: dict[str, dict[int, _File]] = defaultdict(dict)

        def remember(file: _File) -> None:
            for task in file.stretch.places_of_task:
                with_task[task][id(file)] = file

        for log, earlier in self._read_again({t.source for own in logs.values() for t in own}):
            keys = [self._key(log.id, trial) for trial in earlier]
            stored = {n for n, key in enumerate(keys) if unread.pop(key, None)}
            remember(_File(log.path, _stretch_of(earlier, is_imported=True), stored))
        gone = self._stretch_in_run(unread)
        for log, trials in sorted(logs.items(), key=lambda item: -len(item[1])):
            file = _File(log.path, _stretch_of(trials), set(range(len(trials))))
            new = {n for n in file.held if (trials[n].file, trials[n].identity) not in self._heirs}
            others = {k: f for t in file.stretch.places_of_task for k, f in with_task[t].items()}
            for other in others.values():
                _leave_out_shared(file, other, new)
            if gone.dialogues and new & file.held:
                self._require_no_overlap(log, trials, new & file.held, gone)
            remember(file)
            held[log] = file.held
        return {log: held[log] for log in logs}

    def _read_again(self, known: set[str]) -> Iterator[tuple[LogFile, list[LoggedTrial]]]:
        """Each earlier file that still begins with all that it held. No known one is read."""
        for log, done in self._earlier:
            if log.id in known or not Path(log.path).is_file():
                continue
            with suppress(TwinrunError):
                [trials] = read_logs([Path(log.path)], done.columns.get("messages")).values()
                sources = [trial.source for trial in trials]
                if log.id in sources:
                    known.add(log.id)
                    yield log, labelled(trials[: sources.index(log.id) + 1], done.columns)

    def _stretch_in_run(self, stored: Mapping[Key, TrialId]) -> Stretch:
        """Those of the arm's trials that may be dialogues, in the order of their import."""
        found = []
        for (arm, _), place in stored.items():
            if arm == self._current.arm and not (logged := self._logged(place)).has_times:
                completions = [call.reply for call in self._store.calls(place) if call.reply]
                replies = [Message.parse(own["choices"][0]["message"]).text for own in completions]
                found.append(Dialogue.in_run(place.case, logged.task, replies, _figures(logged)))
        return Stretch(found, is_imported=True)

    def _require_no_overlap(
        self, file: LogFile, trials: Sequence[LoggedTrial], new: set[int], gone: Stretch
    ) -> None:
        """Stops at dialogues that look like stored ones, whose file is not there to compare."""
        own = [
            Dialogue.in_run(t.case, t.task, [c.reply.text for c in t.calls if c.reply], t.figures)
            for t in trials
        ]
        shared = sorted(new & Stretch(own).overlap(gone).keys())
        if not shared or (len(shared) == 1 and not trials[0].has_named_case):
            return  # one exchange of no named case may well have been another's
        if any(self._begins_like(log, trials) for log, _ in self._earlier):
            return  # its digest is not that file's, so some other field tells the two runs apart
        raise TwinrunError(
            f"{trials[shared[0]]}: the dialogues from here on ({len(shared):,}) look like some "
            "from an earlier file, which has since changed or moved. A dialogue has no id, so they "
            "may be the same trials or those of another run. Give that file in the same command, "
            f"or take them out of {file.path}."
        )

    def _begins_like(self, log: LogFile, trials: Sequence[LoggedTrial]) -> bool:
        """Whether the first trials have the cases, messages and figures of that whole file."""

        def is_stored(trial: LoggedTrial) -> bool:
            place = self._stored.get(self._key(log.id, trial))
            if not place or place.case != trial.case:
                return False
            return _figures(self._logged(place)) == trial.figures

        return digest(sorted(own.identity for own in takewhile(is_stored, trials))) == log.digest

    def _in_place(
        self, log: LogFile, trials: Sequence[LoggedTrial], kept: list[_Match], by_case: bool
    ) -> list[_Match]:
        """What a file that was saved over `log` replaces: only what it is shown to carry on."""
        if _are_all_of(log, kept):
            if not log.id.startswith(ROWS) or any(match.adds_something for match in kept):
                return kept
        elif not _are_all_of(log, self._matches(log, trials, by_case, is_lossless=False)):
            # It lacks some, as a rotated log does, so only a case's name can tie two dialogues.
            named = [m for m in kept if m.successor.has_named_case]
            named = [m for m in named if m.place.case == m.successor.case]
            if all(match.has_grown for match in named):
                return named
        raise TwinrunError(
            f"{log.path} has changed since it was imported, but some of its dialogues are just as "
            "they were. A dialogue has no id, so they may be the same trials or those of another "
            "run. If it is another run, give the file a new name. If it corrects the earlier "
            "file, import it with another --out."
        )

    def _matches(
        self, log: LogFile, trials: Sequence[LoggedTrial], by_case: bool, *, is_lossless: bool
    ) -> list[_Match]:
        """For each trial, the longest stored dialogue of that log with which it begins."""
        stored = defaultdict(list)
        for text in {text for trial in trials for text in trial.beginnings}:
            for name in (f"{text} {repeat}" for repeat in count(1)):
                if not (place := self._stored.get(self._key(log.id, trials[0], name))):
                    break
                stored[text, place.case if by_case else ""].append((name, place))
        found = []
        for trial in trials:
            case, whole = trial.case if by_case else "", trial.beginnings[-1]
            candidates = (
                (text, _Match(name, place, trial, text != whole, self._compared(log, place, trial)))
                for text in reversed(trial.beginnings)
                for name, place in stored.get((text, case), ())
            )
            for text, match in candidates:
                if match.loses_nothing or not is_lossless:
                    stored[text, case].remove((match.name, match.place))
                    found.append(match)
                    break
        return found

    def _compared(
        self, log: LogFile, place: TrialId, new: LoggedTrial
    ) -> list[tuple[object, object]]:
        pairs = list(zip(_figures(self._logged(place)), new.figures, strict=True))
        # The release that wrote format 3 could miscount tokens, and importing again corrects them.
        return pairs if log.id.startswith(ROWS) else pairs[:-1]


def _figures(logged: LoggedFigures) -> tuple[object, ...]:
    """In the order of `LoggedTrial.figures`."""
    return logged.score, logged.cost_usd, logged.seconds, logged.tokens or None


def _are_all_of(log: LogFile, matches: Iterable[_Match]) -> bool:
    return digest(sorted(match.name for match in matches)) == log.digest


def _stretch_of(trials: Sequence[LoggedTrial], *, is_imported: bool = False) -> Stretch:
    return Stretch([Dialogue.in_file(trial) for trial in trials], is_imported=is_imported)


def _leave_out_shared(file: _File, other: _File, new: set[int]) -> None:
    """Leaves to the other file what both hold. `new` are the places that replace no trial."""
    ours, theirs = file.stretch.dialogues, other.stretch.dialogues
    pairs = [(n, m) for n, m in file.stretch.overlap(other.stretch).items() if m in other.held]
    same = {n for n, m in pairs if ours[n].whole == theirs[m].whole} & file.held
    if any(ours[n].whole != theirs[m].whole and n in new for n, m in pairs):
        raise _unclear_copy(file.path, other.path)
    if same:
        file.held.difference_update(same)
        _warn(
            f"{file.path}: the dialogues that {other.path} holds too ({len(same):,}) count once, "
            f"since they have no ids. If it is another run, {_TELL_APART}."
        )


def _unclear_copy(path: str, other: str) -> TwinrunError:
    return TwinrunError(
        f"{path} and {other} hold the same dialogues, but one has more of some. A dialogue has no "
        "id, so this may be that log, renamed, or another run. If it is that log, import only its "
        f"latest copy, under its old name. If it is another run, {_TELL_APART}, and import both "
        "at once with another --out."
    )


def of_arm(trials: list[LoggedTrial], arm: str | None) -> list[LoggedTrial]:
    """The trials to import. Where a log names several arms, `--arm` chooses one of them."""
    named = list(dict.fromkeys(trial.arm for trial in trials if trial.arm))
    if arm is None and not all(trial.arm for trial in trials):
        raise TwinrunError("Name the set-up that made these logs with --arm NAME.")
    if arm is None or len(named) < 2:
        return trials
    if arm not in named:
        raise TwinrunError(
            f"The log holds several arms: {', '.join(named)}. Choose one with --arm, or leave "
            "--arm out to import them all."
        )
    return [trial for trial in trials if trial.arm in (arm, None)]


def scenario_names(
    store: Store, present: Sequence[str], trials: Sequence[LoggedTrial]
) -> dict[str | None, str]:
    """The run's name for each scenario of the logs.

    Two arms are often two tasks in Inspect, so one that asks the same joins the run's scenario.
    """
    tasks: dict[str | None, dict[str, str]] = defaultdict(dict)
    for own in trials:
        tasks[own.scenario][own.case] = own.task
    names: dict[str | None, str] = {}
    for name, asked in tasks.items():
        if name is None:
            names[name] = present[0] if present else DEFAULT_SCENARIO
        elif name in present:
            names[name] = name
        else:
            alike = (own for own in present if own not in tasks and _asks(store, own, asked))
            names[name] = next(alike, name)
    return names


def _asks(store: Store, scenario: str, asked: Mapping[str, str]) -> bool:
    shared = [case for case in store.cases(scenario) if case.name in asked]
    return bool(shared) and all(case.input["task"] == asked[case.name] for case in shared)


class Repeats:
    """Gives each new trial the lowest repeat that is free for its case and arm."""

    def __init__(self, store: Store) -> None:
        self._taken: dict[tuple[str, str, str], set[int]] = defaultdict(set)
        self._lowest_free: dict[tuple[str, str, str], int] = {}
        for trial in store.outcomes():
            self._taken[trial[:3]].add(trial.repeat)

    def next_free(self, scenario: str, case: str, arm: str) -> TrialId:
        key = (scenario, case, arm)
        repeat = next(n for n in count(self._lowest_free.get(key, 1)) if n not in self._taken[key])
        self._lowest_free[key] = repeat + 1
        return TrialId(*key, repeat)
