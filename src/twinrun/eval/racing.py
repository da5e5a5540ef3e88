"""`--until-decided`: runs a race's stages, and keeps its course in the store.

Each stage is stored before it runs, so a run that is killed finishes that stage when it is
resumed, and then goes on as it would have.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from twinrun.analysis.decision import race
from twinrun.analysis.decision.deciding import Chooser
from twinrun.analysis.decision.rule import rule_of
from twinrun.analysis.rows import Results
from twinrun.analysis.sources.from_store import read_store
from twinrun.core.trial import TrialId
from twinrun.eval.planning.plan import Plan
from twinrun.store import Store
from twinrun.store.manifest import Winner

MOST_LOST = 0.25
"""The share of an arm's trials that may be unscored. A filter refuses the same cases at every
resume, so a race that waited for them would never end."""


@dataclass(frozen=True)
class _RaceState:
    """How far the race of one scenario has got."""

    taken: race.Taken
    winner: Winner | None = None
    """None until the race is over."""


def stages(plan: Plan, store: Store) -> Iterator[list[TrialId]]:
    """Each stage has every trial that is due so far. A run with no race has one stage."""
    if not plan.settings.until_decided:
        yield plan.trials
        return
    manifest, rule = store.manifest(), rule_of(plan.settings)
    places = {name: manifest.places(name, cases) for name, cases in plan.cases.items()}
    shuffled = sorted(plan.trials, key=lambda trial: places[trial.scenario][trial.case])
    states = _states_so_far(plan, store)
    while True:
        store.set_meta(
            settled={name: state.taken for name, state in states.items()},
            winners={name: own.winner.model_dump() for name, own in states.items() if own.winner},
        )
        manifest = store.manifest()
        yield [trial for trial in shuffled if manifest.is_due(trial, places[trial.scenario])]
        if all(state.winner for state in states.values()):
            return
        # Whether time may be compared differs between a run and its replay, so it plays no part.
        results = replace(read_store(store), no_time_verdict=None)
        if results.unfinished or _has_lost_too_many(results):
            return  # a resume tries them again
        for name, arms in results.grouped().items():
            if not states[name].winner:
                chooser = Chooser.of(arms, results, rule)
                states[name] = _advanced(states[name].taken, chooser, len(places[name]))


def _has_lost_too_many(results: Results) -> bool:
    return any(
        sum(row.success is None for row in rows) > MOST_LOST * len(rows)
        for arms in results.grouped().values()
        for rows in arms.values()
    )


def _advanced(taken: race.Taken, chooser: Chooser, cases: int) -> _RaceState:
    if stage := race.next_stage(chooser, taken, cases):
        return _RaceState(taken | stage)
    unseen = race.confirming_cases(taken, cases)
    winner = Winner(arm=chooser.pick.arm, cases=unseen) if chooser.pick else Winner()
    return _RaceState(taken, winner)


def _states_so_far(plan: Plan, store: Store) -> dict[str, _RaceState]:
    """A resume or a replay keeps its run's stops, whichever release's rule made them."""
    states = {
        name: _RaceState(dict.fromkeys(plan.settings.arms, race.looks(len(cases))[0]))
        for name, cases in plan.cases.items()
    }
    if plan.replay and _follows_its_recording(plan, store):
        with Store.reading(plan.replay) as recording:
            states = {name: _stored(recording, name, own) for name, own in states.items()}
    return {name: _stored(store, name, own) for name, own in states.items()}


def _follows_its_recording(plan: Plan, store: Store) -> bool:
    if not (plan.recorded and plan.recorded.settings.until_decided):
        return False
    manifest = store.manifest()
    cases = [{n: d.cases for n, d in run.digests.items()} for run in (manifest, plan.recorded)]
    # With a model to call, the results may differ, so the race is run again. Where they are the
    # same it stops as it did, unless an earlier release's rule made its stops.
    races_again = plan.base_url and (manifest.unlike_recording or plan.recorded.winners is not None)
    return cases[0].items() <= cases[1].items() and not races_again


def _stored(store: Store, scenario: str, otherwise: _RaceState) -> _RaceState:
    manifest = store.manifest()
    stops = manifest.settled.get(scenario, {})
    taken = {arm: stops.get(arm, count) for arm, count in otherwise.taken.items()}
    if manifest.winners is not None:
        if not stops:
            return otherwise
        winner = manifest.winners.get(scenario)
        return _RaceState(taken, Winner() if winner and winner.arm not in taken else winner)
    # An earlier release stored only the arms that had stopped, and held no cases back.
    places = manifest.places(scenario, (case[0] for case in store.cases(scenario)))
    begun = (trial.case for trial in store.outcomes() if trial.scenario == scenario)
    reached = max((places.get(case, 0) + 1 for case in begun), default=0)
    is_over = reached == len(places) or stops.keys() >= taken.keys()
    taken = {arm: stops.get(arm, max(reached, count)) for arm, count in taken.items()}
    return _RaceState(taken, Winner() if is_over else None)
