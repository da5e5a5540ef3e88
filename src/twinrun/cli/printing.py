"""Prints summaries, sweeps, stress tests and comparisons."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from rich.cells import cell_len

from twinrun.analysis.decision.sweep import SweepSummary
from twinrun.analysis.stats import Estimate
from twinrun.analysis.stress import StressMatrix
from twinrun.analysis.summary import Summary
from twinrun.analysis.trials.agreement import Agreement
from twinrun.cli.console import print_table, say
from twinrun.report import arms, behaviour, stress, sweep, tables, words
from twinrun.report.explanation import TO_GET_THE_PROGRAM, Explanation, explain
from twinrun.report.gate import outputs as gate
from twinrun.report.gate.outputs import GateResult

MOST_PARTS = 4
"""As many as fit a terminal. The report has all."""
MOST_SPLIT_CASES = 5
MOST_DISAGREEMENTS = 20
COLUMN_GAP = 3


def print_summary(summary: Summary, run: Path, report: Path) -> None:
    explanations = {name: explain(summary, name, run) for name in summary.scenarios}
    for name, scenario in summary.scenarios.items():
        for remark in behaviour.leading(scenario):
            say(f"\n{remark.text}", style="yellow" if behaviour.has_news(scenario) else "bold")
        most = "up to " if scenario.cases_by_arm else ""
        say(f"\n{name}: means per trial (cases: {most}{scenario.cases})", style="bold")
        _print_arms(tables.brief(shown := arms.foremost(arms.ranked(scenario))))
        if rest := len(scenario.arms) - len(shown.arms):
            say(f"The report has the other {rest} arms.")
        if parts := tables.score_parts(shown):
            print_table([row[: 1 + MOST_PARTS] for row in parts])
        _print_explanation(explanations[name])
    facts = summary.facts
    say(f"\n{facts.replies.text}\n{facts.price_note}")
    if facts.preflight and facts.preflight.tokens:
        say(facts.preflight.text)
    for caveat in facts.caveats:
        say(caveat, style="yellow")
    for told in explanations.values():
        if told.command:
            say(f"{TO_GET_THE_PROGRAM}: {told.command}")
    say(f"Report: {report}")


def print_sweep(summary: SweepSummary, report: Path) -> None:
    for name, frontier in summary.scenarios.items():
        say(f"\n{name}", style="bold")
        _print_arms(sweep.table(frontier, intervals=False))
        _print_explanation(sweep.explain_sweep(frontier))
    sent, alone = summary.live_calls, summary.charged_calls
    calls = f"Calls sent: {sent:,}. Each alone, the set-ups would have sent {alone:,}."
    say("\n".join(["", *summary.replies, *summary.price_notes, calls]))
    for caveat in summary.caveats:
        say(caveat, style="yellow")
    say(f"Report: {report}")


def _print_explanation(told: Explanation) -> None:
    say(f"\n{told.headline}", style="bold")
    for heading, remarks in told.brief().items():
        say(f"{heading}: {' '.join(remark.text for remark in remarks)}")


def _print_arms(table: tables.Table) -> None:
    """Leaves out columns that matter less, where a long name would otherwise be broken."""
    columns = {column[0]: column for column in zip(*table, strict=True)}
    spare = ["Turns", tables.FINISHED, "Frontier"]
    if any(cell.lstrip("~").startswith("$") for row in table for cell in row):
        spare.append("Tokens")
    for title in spare:
        width = sum(max(map(cell_len, column)) + COLUMN_GAP for column in columns.values())
        if width - COLUMN_GAP > shutil.get_terminal_size().columns:
            columns.pop(title, None)
    print_table([list(row) for row in zip(*columns.values(), strict=True)])


def print_stress(matrix: StressMatrix, report: Path) -> None:
    for name, by_fault in matrix.scenarios.items():
        for fault, effects in by_fault.items():
            say(f"\n{name}, {fault}", style="bold")
            for arm, effect in effects.items():
                say(f"  {arm:26} {stress.outcome(effect)}")
    notes = ["", stress.LEGEND, matrix.replies.text, *filter(None, [matrix.halted])]
    say("\n".join([*notes, f"Report: {report}"]))


def print_comparison(result: GateResult) -> None:
    for found in result.behaviour:
        style = "bold" if found.verdict == "kept" else "yellow"
        say(f"{found.scenario}: {behaviour.sentence(found)}", style=style)
        if found.verdict != "kept":
            print_table(behaviour.noise_table(found))
            if cases := behaviour.case_table(found, MOST_SPLIT_CASES):
                print_table(cases)
        say("")
    for arm in result.arms:
        say(f"{arm.scenario}, {arm.arm}", style="bold")
        print_table(gate.table(result, arm))
        say("".join(f"{line}\n" for line in gate.flips(arm)))
    say("\n".join([gate.method(result), *gate.notes(result)]))
    for finding in gate.findings(result):
        say(finding, style="red")
    say(gate.headline(result), style="bold")


def agreement_lines(found: Agreement) -> Iterator[str]:
    """How far a run's verdicts agree with a user's own labels."""
    share = words.with_span("share", Estimate(found.share.value, found.share.low, found.share.high))
    size = f"{words.counted(found.trials, 'trial')} of {words.counted(found.cases, 'case')}"
    yield f"The scorer agrees with your labels in {share} of trials, over {size}."
    if kappa := found.kappa:
        yield (
            f"Cohen's kappa is {kappa.value:.2f} ({kappa.low:.2f} to {kappa.high:.2f}), where 1 is "
            "full agreement and 0 that of chance. Brackets hold 95% intervals."
        )
    else:
        yield "Cohen's kappa needs both passes and failures. Label some of each."
    for title, trials in (
        ("Passed by the scorer, and failed by you", found.false_passes),
        ("Failed by the scorer, and passed by you", found.false_failures),
        ("Labelled, but with no score in the run", found.unmatched),
    ):
        if trials:
            yield f"{title}: {len(trials):,}."
            yield from (f"  {trial}" for trial in trials[:MOST_DISAGREEMENTS])
        if len(trials) > MOST_DISAGREEMENTS:
            yield f"  and {len(trials) - MOST_DISAGREEMENTS:,} more"
