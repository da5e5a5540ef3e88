"""The sections of a decision record, each as Markdown, for a template to place."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from twinrun.analysis.metrics import COST, HARM, SUCCESS, TOKENS
from twinrun.analysis.summary import ScenarioSummary, Summary
from twinrun.report import arms, outcomes, tables, words
from twinrun.report.adr.workload import workload
from twinrun.report.command import bench_command, generate_command
from twinrun.report.explanation import Explanation, explain
from twinrun.report.pages import render
from twinrun.report.words import markdown as md

NEW_RUN = "runs/check"
UPKEEP_CHECKED = "December 2026"
_STABLE = "is in active development, and has a stable release"
UPKEEP = {
    "autogen": "is in maintenance mode, with security and critical fixes only",
    "autogen-agentchat": "is in maintenance mode, and Microsoft Agent Framework succeeds it",
    "langgraph": _STABLE,
    "agent-framework-core": _STABLE,
    "openai-agents": "is in active development, but before 1.0, so a minor release may break code",
}
"""What a run cannot measure about a library. docs/gate.md gives the source of each."""
_KINDS = ("Good", "Neutral", "Bad")
Argument = tuple[str, str]
"""Its kind, and its reason."""


@dataclass(frozen=True)
class TeamChoice:
    arm: str
    because: str


@dataclass(frozen=True)
class DecisionRecord:
    name: str
    summary: Summary
    chosen: str | None
    team: TeamChoice | None
    cases: list[str]
    file: Path
    baseline: Path

    def sections(self) -> dict[str, str]:
        return {
            "context": self._context(),
            "drivers": self._drivers(),
            "options": _bullets(map(self._option, self._scenario.arms)),
            "decision": self._decision(),
            "consequences": self._consequences(),
            "confirmation": self._confirmation(),
            "pros_and_cons": self._pros_and_cons(),
            "more": self._more(),
        }

    @property
    def _scenario(self) -> ScenarioSummary:
        return self.summary.scenarios[self.name]

    @cached_property
    def _told(self) -> Explanation:
        return explain(self.summary, self.name)

    def _context(self) -> str:
        question = md(f"Which architecture should the {self.name} workflow have?")
        return _paragraphs(
            f"{question} The options were measured on this workload. Brackets hold 95% intervals.",
            _bullets(workload(self.name, self._scenario, self.summary.facts, self.cases)),
        )

    def _drivers(self) -> str:
        """The rule names every driver. Without a pick there is no rule, and they are listed."""
        decision = self._scenario.decision
        drivers, checks = decision.rule.drivers, next(iter(decision.checks.values()))
        lines = [self._told.rule]
        if not self._told.rule:
            lines = [f"Required: {check.name} {words.bar(check)}." for check in checks]
            lines.append(f"Optimise {drivers.optimise}.")
        if drivers.monthly_volume:
            lines.append(f"Volume: {drivers.monthly_volume:,} tasks a month.")
        return _bullets(lines)

    def _option(self, arm: str) -> str:
        facts = self.summary.facts
        if program := (facts.arm_apps | facts.arm_commands).get(self._scenario.labels[arm].name):
            return f"{arm}: The team's own program, {program}."
        what = arms.description(arm, self._scenario, facts)
        return f"{arm}: {what}." if what else arm

    def _decision(self) -> str:
        """The verdict, and the explanation less what other sections say."""
        told = replace(self._told, rule="")
        points = [
            f"* **{heading}:** {md(' '.join(remark.text for remark in remarks))}"
            for heading, remarks in told.points().items()
        ]
        verdict = md(" ".join(self._verdict()))
        return _paragraphs(verdict, "\n".join(points), md(told.conditions), self._larger_run())

    def _verdict(self) -> Iterator[str]:
        decision, told = self._scenario.decision, self._told
        if not self.team:
            why = f"the evidence favours it{'' if told.is_settled else ' for now'} ({told.grade})"
            if not decision.rival:
                why = "it is the only option that was measured"
            yield (
                f'Chosen option: "{self.chosen}", because {why}.' if self.chosen else told.headline
            )
            return
        arm = self.team.arm
        yield f'Chosen option: "{arm}", because {self.team.because.rstrip(". ")}.'
        yield "That is the team's own choice."
        if any(check.status == "missed" for check in decision.checks[arm]):
            yield "It misses a driver, so the gate fails until it meets it or the driver changes."
        elif self._scenario.arms[arm].success.value == 0:
            yield "It solved no case, so the gate fails until it does."
        if not (pick := decision.pick):
            yield "The evidence favours no option."
        elif pick.arm == arm:
            yield f"The evidence favours it too ({told.grade})."
        else:
            chance = words.chance(decision.chances.get(arm, 0))
            yield f"On the figures alone, its chance of being the right one is {chance}."
            yield f"The evidence favours {pick.arm} ({told.grade}), as follows."

    def _larger_run(self) -> str:
        scenario, more = self._scenario, self._scenario.decision.to_clear
        if self.summary.facts.file or not more or self.team:
            return ""
        if scenario.spare_cases is not None and scenario.spare_cases < more.cases:
            return ""  # the explanation says to add cases first
        command = bench_command(self.summary, self.name, cases=scenario.planned_cases + more.cases)
        return _paragraphs("To make the pick clear, run:", words.fenced(command))

    def _consequences(self) -> str:
        if not self.chosen:
            return "* Bad, because the question stays open."
        success = words.with_span("share", self._scenario.arms[self.chosen].success)
        said = [self._arguments(self.chosen, ("Neutral", f"it succeeds in {success} of trials"))]
        if command := generate_command(self.summary, self.name, arm=self.chosen):
            said.append("This writes its program, as a project that does not need twinrun:")
            said.append(words.fenced(command))
        return _paragraphs(*said)

    def _confirmation(self) -> str:
        facts = self.summary.facts
        new = "new-results.csv" if facts.file and not facts.imports else NEW_RUN
        paths = [self.baseline.as_posix(), new, "--decision", self.file.as_posix()]
        commands = [shlex.join(["twinrun", "compare", *paths])]
        if facts.imports:
            start = f"Import new logs into {new}, and run this."
        elif facts.file:
            start = f"Save new results as {new}, and run this."
        else:
            start = "Run these in CI, with a new folder each time."
            commands.insert(0, bench_command(self.summary, self.name, out=new, needs_pick=False))
        lapse = ", or when this decision no longer holds" if self.chosen else ""
        return _paragraphs(
            f"{start} The comparison fails on a regression{lapse}.",
            words.fenced("\n".join(commands)),
        )

    def _pros_and_cons(self) -> str:
        """The chosen option's are its consequences."""
        alike = "* Neutral, because no difference from another option is shown."
        others = [arm for arm in self._scenario.arms if arm != self.chosen]
        parts = [f"### {md(arm)}\n\n{self._arguments(arm) or alike}" for arm in others]
        return _paragraphs(*parts) or "No other option was measured."

    def _arguments(self, arm: str, *first: Argument) -> str:
        """Each is a measured figure or a fact of upkeep."""
        found = [*first, *self._against_the_chosen(arm), *self._own_figures(arm)]
        for package in arms.packages(self._scenario.labels[arm], self.summary.facts):
            if upkeep := UPKEEP.get(package):
                kind = "Bad" if "maintenance" in upkeep else "Neutral"
                found.append((kind, f"{package} {upkeep} (as of {UPKEEP_CHECKED})"))
        found.sort(key=lambda argument: _KINDS.index(argument[0]))
        return _bullets(f"{kind}, because {reason}." for kind, reason in found)

    def _against_the_chosen(self, arm: str) -> Iterator[Argument]:
        """Or against the first option, if none is chosen."""
        other = self.chosen or next(iter(self._scenario.arms))
        pair = {c.metric: c for c in self._scenario.comparisons if {c.a, c.b} == {arm, other}}
        uses = {metric: metric.compared for metric in pair if metric.compared}
        for metric, use in sorted(uses.items(), key=lambda item: item[1].place):
            comparison = pair[metric]
            gap = words.contrast(comparison, flipped=comparison.a != arm)
            if metric is TOKENS and comparison.winner == pair[COST].winner:
                continue  # its cost makes that point
            if comparison.winner == arm:
                yield "Good", f"it {use.better} than {other}, at {gap}"
            elif comparison.winner:
                yield "Bad", f"it {use.worse} than {other}, at {gap}"
            elif metric in (SUCCESS, COST) and comparison.value is not None:
                why = f", since {comparison.withheld}" if comparison.withheld else ""
                figure = f"its {metric.title.lower()} against {other} is {gap}"
                yield "Neutral", f"{figure}: {words.verdict(comparison)}{why}"

    def _own_figures(self, arm: str) -> Iterator[Argument]:
        scenario, figures = self._scenario, self._scenario.arms[arm]
        for check in scenario.decision.checks[arm]:
            kind = {"met": "Good", "open": "Neutral", "missed": "Bad"}[check.status]
            yield kind, f"its {words.checked(check)}"
        volume, cost = scenario.decision.rule.drivers.monthly_volume, figures.metrics[COST]
        if volume and cost.value is not None:
            dollars = words.with_span("usd", cost.times(volume))
            yield "Neutral", f"{volume:,} tasks a month would cost {dollars}"
        if figures.success.value == 0:
            yield "Bad", "it solved no case"
        mishaps = {
            "had to be stopped": outcomes.count_stopped(scenario.rows[arm]),
            "approved wrong work": figures.false_approvals,
            "crashed": figures.stop_reasons.get("crash"),
        }
        for mishap, count in mishaps.items():
            if count:
                yield "Bad", f"it {mishap} in {count:,} of {len(scenario.rows[arm]):,} trials"
        if (harm := figures.metrics.get(HARM)) and harm.value:
            yield "Bad", f"{words.with_span('share', harm)} of its trials did harm"
        if (k := len(figures.determinism.pass_hat_k)) > 1:
            share = words.percent(figures.determinism.pass_hat_k[k])
            yield "Neutral", f"its pass^{k}, the chance of {k} successes in a row, is {share}"

    def _more(self) -> str:
        scenario, facts = self._scenario, self.summary.facts
        shown = [
            tables.figures(scenario),
            tables.score_parts(scenario),
            tables.cost_of_success(scenario),
            tables.split_by_matched_arms(scenario),
        ]
        notes = []
        if found := scenario.libraries:
            shown += [tables.design_or_library(found), tables.libraries(found)]
            notes = tables.library_notes(found)
        notes.append(
            "The case is the unit, and options are paired on it. Among many comparisons, a few "
            "show a gap by luck alone, so a verdict must pass a stricter test than its interval. "
            f"{facts.sampling.text}"
        )
        return _paragraphs(
            "Means per trial:",
            *map(words.markdown_table, shown),
            *map(md, notes),
            self._under_faults(),
            "\n".join(f"* {words.markdown_item(note)}" for note in facts.caveats),
        )

    def _under_faults(self) -> str:
        """This scenario's matrix or, if the stress test lacks it, those that it has."""
        if not (matrix := self.summary.stress):
            return ""
        own = {name: found for name, found in matrix.scenarios.items() if name == self.name}
        shown = replace(matrix, scenarios=own or matrix.scenarios)
        return f"Under injected faults. {render('matrix.md', matrix=shown).strip()}"


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"* {md(line)}" for line in lines if line)


def _paragraphs(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))
