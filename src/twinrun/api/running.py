"""What `bench`, `merge`, `sweep`, `stress` and `report --rescore` do."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from twinrun.analysis.decision.rule import rule_of
from twinrun.analysis.decision.sweep import SweepSummary, SweptRun, rows_by_set_up, summarise_sweep
from twinrun.analysis.sources.from_store import read_results
from twinrun.analysis.stress import StressMatrix, rows_by_fault, summarise_stress
from twinrun.api.run import Run
from twinrun.config.settings import Settings, with_config
from twinrun.core.json_values import Json, as_json
from twinrun.eval.event_loop import off_the_loop
from twinrun.eval.folders import store_errors
from twinrun.eval.merging import merge_shards
from twinrun.eval.planning.plan import Series
from twinrun.eval.planning.planner import plan_bench
from twinrun.eval.rescore import plan_rescore
from twinrun.eval.runner import Done, Silent, Watcher, run_series, start_early
from twinrun.eval.stress.faults import FAULTS
from twinrun.eval.stress.planning import plan_stress
from twinrun.eval.sweep import DRIVERS, Vary, plan_search, plan_sweep
from twinrun.report.outputs import write_stress
from twinrun.report.sweep import sweep_json, write_sweep


def bench(*scenarios: str | Path, config: str | Path | None = None, **settings: Any) -> Run:
    """Does what `twinrun bench` does. Settings are named as in twinrun.toml."""
    given = with_config({"scenarios": tuple(map(str, scenarios))} | settings, config)
    return off_the_loop(lambda: run_bench(given, Silent()))


def run_bench(settings: Settings, watcher: Watcher) -> Run:
    start_early(settings)
    return run_and_report(plan_bench(settings), watcher)


def run_and_report(series: Series, watcher: Watcher) -> Run:
    rule_of(series.plans[0].settings)  # refuse bad drivers before a call is paid
    run_series(series, watcher)
    return _reported(series.folder)


def merge(*runs: str | Path, out: str | Path) -> Run:
    """Joins every shard of a run into the run that they are parts of. They are left as they are."""
    merge_shards([Path(run) for run in runs], Path(out))
    return _reported(Path(out))


def _reported(folder: Path) -> Run:
    run = Run(folder)
    run.write_report()
    return run


@dataclass(frozen=True)
class Sweep:
    """A sweep's folder. `summary` is the content of its sweep.json."""

    path: Path
    summary: dict[str, Any]


def sweep(
    *scenarios: str, vary: Vary = (), config: str | Path | None = None, **settings: Any
) -> Sweep | Run:
    """Does what `twinrun sweep` does, with the settings of `bench` and bars like min_success.

    With `until_decided`, the set-ups race, and the result is a `Run`.
    """
    given, drivers = settings_and_drivers({"scenarios": scenarios} | settings, config)
    done = off_the_loop(lambda: run_sweep(given, vary, drivers, Silent()))
    return done if isinstance(done, Run) else Sweep(done[0], sweep_json(done[1]))


def settings_and_drivers(given: Json, config: str | Path | None) -> tuple[Settings, Json]:
    """Sorts a sweep's arguments into the two."""
    settings = {name: own for name, own in given.items() if name not in DRIVERS}
    return with_config(settings, config), {name: given.get(name) for name in DRIVERS}


def run_sweep(
    settings: Settings, vary: Vary, drivers: Json, watcher: Watcher
) -> Run | tuple[Path, SweepSummary]:
    if settings.until_decided:
        return run_and_report(plan_search(settings, vary, drivers), watcher)
    series, passes = plan_sweep(settings, vary, drivers)
    begun = map(read_results, run_series(series, watcher).folders)
    runs = [
        SweptRun(each.label, each.folder, each.arms, len(plan.trials), results)
        for each, plan, results in zip_longest(passes, series.plans, begun)
    ]
    summary = summarise_sweep(runs, series.plans[0].settings)
    with store_errors(series.folder):
        write_sweep(summary, rows_by_set_up(runs), series.folder)
    return series.folder, summary


@dataclass(frozen=True)
class Stress:
    """A stress test's folder. `summary` is the content of its stress.json."""

    path: Path
    summary: dict[str, Any]


def stress(
    *scenarios: str, faults: Sequence[str] = (), config: str | Path | None = None, **settings: Any
) -> Stress:
    """Does what `twinrun stress` does, with the settings of `bench`."""
    given = with_config({"scenarios": scenarios} | settings, config)
    out, matrix = off_the_loop(lambda: run_stress(given, faults, Silent()))
    return Stress(out, as_json(matrix))


def run_stress(
    settings: Settings, faults: Sequence[str], watcher: Watcher
) -> tuple[Path, StressMatrix]:
    series = plan_stress(settings, faults)
    runs = {folder.name: read_results(folder) for folder in run_series(series, watcher).folders}
    names = (plan.folder.name for plan in series.plans[1:])
    matrix = summarise_stress(runs, {name: FAULTS[name] for name in names})
    with store_errors(series.folder):
        write_stress(matrix, rows_by_fault(runs), series.folder)
    return series.folder, matrix


def run_rescore(
    run: Path, out: Path | None, sandbox: str, scenarios: list[str], *, cases: Path | None = None
) -> Done:
    """`cases` holds the expected answers, if the run's own file has moved or been replaced."""
    return run_series(plan_rescore(run, out, sandbox, scenarios, cases), Silent())
