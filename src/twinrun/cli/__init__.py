"""Arguments in, progress and tables out. Heavy modules are imported by the command that runs."""

import io
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from twinrun.cli import console
from twinrun.errors import TwinrunError

BAD_INPUT, INCOMPLETE = 2, 3
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _option(group: str, metavar: str, text: str, *names: str) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=text, rich_help_panel=group, show_default=False
    )


Margin = Annotated[
    float | None, _option("Run", "POINTS", "A gap in success that does not matter. Default: 10.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"twinrun {version('twinrun')}")
        raise typer.Exit


@app.callback()
def twinrun(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Run one workflow as an AutoGen conversation and as a LangGraph graph, and compare them."""


# fmt: off
@app.command()
def bench(
    context: typer.Context,
    scenarios: Annotated[list[str] | None, typer.Argument(
        metavar="[SCENARIO]...", help="See `twinrun list`. Default: math, code-repair.")] = None,
    arms: Annotated[list[str] | None, _option(
        "Work", "NAME[:key=value,...]", "Repeatable. Default: conversation, graph, single.", "--arm"
    )] = None,
    cases: Annotated[Path | None, _option("Work", "FILE", "Your own cases.")] = None,
    limit: Annotated[int | None, _option(
        "Work", "N", "Cases per scenario. Default: 20, or all of a file.")] = None,
    repeats: Annotated[int | None, _option("Work", "K", "Trials per case. Default: 3.")] = None,
    seed: Annotated[int | None, _option("Work", "S", "For cases and sampling. Default: 0.")] = None,
    same_seed: Annotated[bool | None, _option(
        "Work", "", "One seed for all repeats, to measure the provider's own noise.",
        "--same-seed/--no-same-seed")] = None,
    model: Annotated[str | None, _option(
        "Model", "NAME", "Call this model, with the key in OPENAI_API_KEY.")] = None,
    base_url: Annotated[str | None, _option("Model", "URL", "Any OpenAI-compatible API.")] = None,
    replay: Annotated[Path | None, _option(
        "Model", "RUN", "Use this run's replies. With --model, call it for the rest.")] = None,
    temperature: Annotated[float | None, _option("Model", "T", "Default: the provider's.")] = None,
    max_reply_tokens: Annotated[int | None, _option("Model", "N", "Length of one reply.")] = None,
    price: Annotated[str | None, _option(
        "Model", "IN,OUT[,CACHED]", "Dollars per million tokens.")] = None,
    price_as: Annotated[str | None, _option(
        "Model", "MODEL", "Cost the tokens at another model's list price.")] = None,
    max_turns: Annotated[int | None, _option("Limits", "N", "Per trial. Default: 10.")] = None,
    max_tokens: Annotated[int | None, _option("Limits", "N", "Per trial.")] = None,
    max_cost: Annotated[str | None, _option("Limits", "USD", "Per trial.")] = None,
    timeout: Annotated[float | None, _option(
        "Limits", "SECONDS", "Per trial. Default: 300.")] = None,
    budget: Annotated[str | None, _option("Limits", "USD", "For the run. Default: 5.")] = None,
    out: Annotated[Path | None, _option(
        "Run", "DIR", "The run's folder; give it again to resume. Default: under runs/.")] = None,
    concurrency: Annotated[int | None, _option("Run", "C", "Trials at once. Default: 4.")] = None,
    retries: Annotated[int | None, _option("Run", "N", "Of a failed call. Default: 5.")] = None,
    sandbox: Annotated[str | None, _option(
        "Run", "KIND", "auto, bubblewrap, landlock, docker or none.")] = None,
    margin: Margin = None,
    config: Annotated[Path | None, _option("Run", "FILE", "Default: twinrun.toml.")] = None,
) -> None:
    """Run the arms on the same cases. With no --model, replay the shipped recording."""
    # fmt: on
    from twinrun.api import execute
    from twinrun.eval.settings import with_config

    given = {n: value for n, value in context.params.items() if n != "config" and value != ()}
    with console.Display() as display:
        try:
            run = execute(with_config(given, config), display.start, display.advance, display.ask)
        except KeyboardInterrupt:
            display.interrupted()
            raise typer.Exit(INCOMPLETE) from None
    console.print_summary(run.summary, run.path / "report.html")
    if not run.summary["complete"]:
        console.say(f"Incomplete. To resume, repeat the command with --out {run.path}")
        raise typer.Exit(INCOMPLETE)


# fmt: off
@app.command()
def report(
    run: Annotated[Path, typer.Argument(
        metavar="RUN|FILE.csv", help="A run's folder, or results with case, arm and success.")],
    out: Annotated[Path | None, _option(
        "Run", "DIR", "Default: the run's folder, or FILE-report.")] = None,
    margin: Margin = None,
    rescore: Annotated[bool, _option(
        "Run", "", "Score the stored answers again. With --out, in a copy of the run.", "--rescore"
    )] = False,
    sandbox: Annotated[str, _option("Run", "KIND", "For --rescore. Default: auto.")] = "auto",
) -> None:
    """Write a report from a run's store or from a CSV file, with no model call."""
    # fmt: on
    from twinrun.run import Run, rescored

    if rescore:
        run, changed = rescored(run, out, sandbox)
        console.say(f"Scored again. Trials whose success changed: {len(changed)}.")
        for trial in changed[:20]:
            console.say(f"  {trial}")
    opened = Run(run, margin=margin)
    console.print_summary(opened.summary, opened.write_report(out))


# fmt: off
@app.command()
def show(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")],
    case: Annotated[str | None, typer.Argument(metavar="[CASE]", help="A case's id.")] = None,
    arm: Annotated[str | None, _option("Trial", "NAME", "Default: the first.")] = None,
    repeat: Annotated[int | None, _option("Trial", "N", "Default: the first.")] = None,
    scenario: Annotated[str | None, _option("Trial", "NAME", "Default: the first.")] = None,
    sent: Annotated[bool, _option("Trial", "", "Print each request too.", "--sent")] = False,
) -> None:
    """Print one trial: its turns, code results, state changes and diagnosis."""
    # fmt: on
    from twinrun.cli.showing import show_trial

    show_trial(run, {"scenario": scenario, "case": case, "arm": arm, "repeat": repeat}, sent=sent)


@app.command("list")
def list_choices() -> None:
    """Show the scenarios, the arms and their options."""
    from twinrun.cli.listing import print_choices

    print_choices()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a reply may have letters that the locale lacks
    try:
        app(prog_name="twinrun")
    except TwinrunError as error:
        console.say(f"Error: {error}", stderr=True)
        sys.exit(BAD_INPUT)
