"""The commands that make runs."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from twinrun.cli import console, flags
from twinrun.cli.flags import Config, Optimise, option, taking

if TYPE_CHECKING:
    from twinrun.api.run import Run
    from twinrun.config.settings import Settings

INCOMPLETE = 3
DryRun = Annotated[bool, option("Run", "", "Estimate the cost; call nothing.", "--dry-run")]


def new(
    name: Annotated[Path, typer.Argument(metavar="NAME", help="A new folder.")],
    python: Annotated[bool, typer.Option("--python", help="In Python, not TOML.")] = False,
    start: Annotated[
        str,
        typer.Option("--from", metavar="chain|support|triage|review", help="What to start from."),
    ] = "chain",
) -> None:
    """Write a working scenario, with cases, twinrun.toml and a test."""
    from twinrun.scenarios.loading import write_starter

    files = write_starter(name, python=python, start=start)
    console.say(f"Wrote {name}: {', '.join(files)}. Next:")
    console.say(f"  cd {shlex.quote(str(name))}\n  twinrun bench --model NAME --out runs/first")


@taking(flags.settings)
def bench(
    dry_run: DryRun = False,
    config: Config = None,
    **given: Any,
) -> None:
    """Run the arms on the same cases. With no --model, replay the shipped recording."""
    from twinrun.api.running import run_bench
    from twinrun.config.settings import with_config

    settings = with_config(given, config)
    if dry_run:
        from twinrun.api.forecast import forecast, sentences

        console.say("\n".join(sentences(forecast(settings))))
        return
    with _display() as shown:
        run = run_bench(settings, shown)
    _print_run(run, settings=settings)


# fmt: off
@taking(flags.settings, flags.requirements)
def sweep(
    vary: Annotated[list[str] | None, option(
        "Work", "NAME=VALUES", "Repeatable: max-turns=1..10, max-cost=0.01,0.05, model=A,B, "
        "model.ROLE=A,B or conversation:history=full,window. Default: every turn cap up to "
        "--max-turns.")] = None,
    dry_run: DryRun = False,
    optimise: Optimise = None,
    config: Config = None,
    **given: Any,
) -> None:
    """Find the cheapest set-up that is still good enough."""
    # fmt: on
    from twinrun.api.forecast import forecast, sentences
    from twinrun.api.running import run_sweep, settings_and_drivers
    from twinrun.cli.printing import print_sweep

    settings, drivers = settings_and_drivers(given | {"optimise": optimise}, config)
    if dry_run:
        console.say("\n".join(sentences(forecast(settings, vary or (), drivers))))
        return
    with _display() as shown:
        done = run_sweep(settings, vary or (), drivers, shown)
    if not isinstance(done, tuple):
        _print_run(done, settings=settings)
        return
    out, summary = done
    print_sweep(summary, out / "sweep.html")
    if summary.has_misses:
        _end_with_misses(settings)
    _require_complete(summary.complete, out)


# fmt: off
@taking(flags.settings)
def stress(
    faults: Annotated[list[str] | None, option(
        "Work", "NAME", "Repeatable; see `twinrun list`. Default: all.", "--fault")] = None,
    config: Config = None,
    **given: Any,
) -> None:
    """See how each arm ends and recovers under faults. With no --model, replies are scripted."""
    # fmt: on
    from twinrun.api.running import run_stress
    from twinrun.cli.printing import print_stress
    from twinrun.config.settings import with_config

    with _display() as shown:
        out, matrix = run_stress(with_config(given, config), faults or (), shown)
    print_stress(matrix, out / "stress.html")
    _require_complete(matrix.complete, out)


def merge(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="The shards' folders.")],
    out: Annotated[Path, option("Run", "DIR", "A new folder.")],
) -> None:
    """Join the shards of a run."""
    from twinrun.api.running import merge as merge_shards

    run = merge_shards(*runs, out=out)
    _print_run(run, "run the shards' command without --shard, and")


@contextmanager
def _display() -> Iterator[console.Display]:
    with console.Display() as display:
        try:
            yield display
        except KeyboardInterrupt:
            display.interrupted()
            raise typer.Exit(INCOMPLETE) from None


def _print_run(
    run: "Run", how: str = "repeat the command", settings: "Settings | None" = None
) -> None:
    from twinrun.api.run import typed_summary
    from twinrun.cli.printing import print_summary

    summary = typed_summary(run)
    print_summary(summary, run.path, run.path / "report.html")
    arms = (arm for scenario in summary.scenarios.values() for arm in scenario.arms.values())
    if settings and any("replay_miss" in arm.stop_reasons for arm in arms):
        _end_with_misses(settings)
    _require_complete(summary.complete, run.path, how)


def _end_with_misses(settings: "Settings") -> None:
    """Says how to record what is missing, since a resume would miss again."""
    from twinrun.eval.planning.shipped import recording_path
    from twinrun.gateway.replay import cure_for_miss

    console.say(f"Incomplete. {cure_for_miss(recording_path(settings))}")
    raise typer.Exit(INCOMPLETE)


def _require_complete(complete: bool, out: Path, how: str = "repeat the command") -> None:
    if not complete:
        console.say(f"Incomplete. To resume, {how} with --out {out}")
        raise typer.Exit(INCOMPLETE)



DISAGREEMENTS_SHOWN = 3


# fmt: off
def import_logs(
    files: Annotated[list[Path], typer.Argument(
        metavar="FILE...", help="OpenTelemetry spans, exports of Langfuse or LangSmith, Inspect "
        "logs, or JSON with lists of messages.")],
    arm: Annotated[str | None, option(
        "Run", "NAME", "A name for the set-up that made these logs.")] = None,
    out: Annotated[Path | None, option(
        "Run", "RUN", "A new folder, or an imported run to add to. Default: in runs/.")] = None,
    columns: Annotated[list[str] | None, option(
        "Run", "FIELD=KEY", "Repeatable. Where the logs have the case, the success or the "
        "messages, such as success=reward.", "--column")] = None,
    scenario: Annotated[str | None, option(
        "Scoring", "PATH", "Score each last answer with this scenario's scorer.")] = None,
    cases: Annotated[Path | None, option(
        "Scoring", "FILE", "The expected answers. Default: the scenario's own file.")] = None,
    sandbox: Annotated[str, option(
        "Scoring", "KIND", "For a scorer that runs code. Default: auto.")] = "auto",
) -> None:
    """Turn logs and traces from elsewhere into a run, with no model call."""
    # fmt: on
    from twinrun.api.run import Run, typed_summary
    from twinrun.cli.printing import print_summary
    from twinrun.config.settings import validate
    from twinrun.eval.folders import new_folder
    from twinrun.importing import importer
    from twinrun.report import words

    given, folder = validate({"columns": columns or [], "sandbox": sandbox}), out or new_folder()
    done = importer.import_logs(importer.ImportRequest(
        files=files, out=folder, arm=arm and arm.strip(), columns=given.columns,
        scenario=scenario, cases=cases, sandbox=given.sandbox,
    ))
    trials = words.counted(done.added + done.replaced, "trial")
    console.say(
        f"Imported {trials} of {words.listed(done.arms)} into {folder}, read as "
        f"{words.listed(done.formats)}: {done.added:,} added, {done.replaced:,} replaced."
    )
    for said in done.disagreements[:DISAGREEMENTS_SHOWN]:
        console.say(said)
    if (more := len(done.disagreements) - DISAGREEMENTS_SHOWN) > 0:
        console.say(f"{more:,} more totals disagree. `twinrun show` names each with its trial.")
    run = Run(folder)
    print_summary(typed_summary(run), run.path, run.write_report())
