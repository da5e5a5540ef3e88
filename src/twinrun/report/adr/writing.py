"""Writes decision records, each with its baseline, as `twinrun adr` does."""

import errno
import os
import re
from datetime import date
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2.sandbox

from twinrun.analysis.decision.deciding import Chooser
from twinrun.analysis.decision.rule import override_from_config, override_requirements, rule_of_run
from twinrun.analysis.rows import Results, by_case
from twinrun.analysis.sources import baseline
from twinrun.analysis.sources.from_store import read_results
from twinrun.analysis.summary import summarise
from twinrun.core.errors import TwinrunError
from twinrun.core.files import write_whole
from twinrun.report.adr import log
from twinrun.report.adr.log import Stamp
from twinrun.report.adr.record import DecisionRecord, TeamChoice
from twinrun.report.command import from_here
from twinrun.report.stress import find_matrix
from twinrun.report.words import markdown
from twinrun.text.sheets import read_text

FORMATS = ("madr", "nygard")


def write_adr(
    run: str | Path,
    *,
    folder: str | Path | None = None,
    scenario: str | None = None,
    template: str | Path = "madr",
    title: str | None = None,
    supersedes: str | int | None = None,
    choose: str | None = None,
    because: str | None = None,
    margin: float | None = None,
    stress: str | Path | None = None,
    config: str | Path | None = None,
    **drivers: Any,
) -> list[Path]:
    """Writes a record and a baseline for each scenario. Drivers are named as in twinrun.toml."""
    results, layout = read_results(Path(run)), _template(template)
    if results.facts.replies.source == "scripted":
        raise TwinrunError(f"{run} has scripted replies, which decide nothing. Give a model's run.")
    if results.unfinished:
        raise TwinrunError(
            f"{results.unfinished} trials of {run} are unfinished. Resume the run first."
        )
    names = _scenarios(results, scenario, only_one=bool(title) or supersedes is not None)
    rule = override_from_config(rule_of_run(results, margin), Path(config) if config else None)
    rule = override_requirements(rule, **drivers)
    team = _team_choice(choose, because, {name: results.arms[name] for name in names})
    summary, written = summarise(results, rule, find_matrix(Path(run), stress)), []
    place = Path(folder) if folder else log.find_folder()
    earlier = None if supersedes is None else log.Earlier.find(place, str(supersedes))
    for name in names:
        arms = results.grouped()[name]
        pick = summary.scenarios[name].pick
        picked = pick.arm if pick else None
        chosen = team.arm if team else picked
        heading = f"Use {chosen} for {name}" if chosen else f"Choose an architecture for {name}"
        heading, number = title or heading, log.next_number(place)
        file = place / log.file_name(number, heading)
        evidence = log.baseline_of(file)
        scored = [r for r in results.rows if r.scenario == name and r.success is not None]
        cases, paths = list(by_case(scored)), map(from_here, (file, evidence))
        values = DecisionRecord(name, summary, chosen, team, cases, *paths).sections()
        values |= {"number": str(number), "title": markdown(heading), "status": "proposed"}
        values |= {"date": date.today().isoformat(), "supersedes": earlier.link if earlier else ""}
        text = _filled(layout, values, template)
        if values["supersedes"] not in text:
            text += f"\n\nSupersedes {values['supersedes']}"
        chooser = Chooser.of(arms, results, rule)
        stamp = Stamp(
            scenario=name,
            options=list(arms),
            chosen=chosen,
            margin=rule.margin_points,
            drivers=rule.drivers,
            ahead=chooser.ahead_of(team.arm) if team else [],
        )
        kept = Results.of(scored, facts=results.facts, looks=results.looks)
        try:
            evidence.parent.mkdir(parents=True, exist_ok=True)
            _create({evidence: baseline.as_text(kept), file: f"{text}\n\n{stamp.comment()}\n"})
            if earlier:
                prefix = f"{number}. " if template == "nygard" else ""
                earlier.supersede(number, log.link(prefix + values["title"], file.name))
        except OSError as error:
            raise TwinrunError(
                f"Cannot write {error.filename or place}: {error.strerror}. Move what is in the "
                "way, or choose another --dir."
            ) from None
        written.append(file)
    return written


def _team_choice(
    arm: str | None, because: str | None, arms: dict[str, list[str]]
) -> TeamChoice | None:
    if arm is None and because is None:
        return None
    if not (arm and because and because.strip()):
        raise TwinrunError("--choose ARM and --because TEXT go together. Give both.")
    for name, options in arms.items():
        if arm not in options:
            raise TwinrunError(f"{name} has no arm {arm!r}. Choose from: {', '.join(options)}.")
    return TeamChoice(arm, re.sub(r"(?i)^because\s+", "", because.strip()))


def _scenarios(results: Results, wanted: str | None, *, only_one: bool) -> list[str]:
    scored = list(dict.fromkeys(row.scenario for row in results.rows if row.success is not None))
    if not scored:
        raise TwinrunError("The run has no scored trial. Resume it first.")
    if wanted in scored:
        return [wanted]
    if wanted:
        raise TwinrunError(f"The run has no scenario {wanted!r}. Choose from: {', '.join(scored)}.")
    if only_one and len(scored) > 1:
        raise TwinrunError(
            f"--title and --supersedes are for one record. Add --scenario: {', '.join(scored)}."
        )
    return scored


def _template(name: str | Path) -> str:
    if name in FORMATS:
        return files("twinrun.report.adr").joinpath("templates", f"{name}.md").read_text("utf-8")
    if not Path(name).is_file():
        raise TwinrunError(f"There is no template {str(name)!r}. Give madr, nygard or a file.")
    return read_text(Path(name))


def _filled(layout: str, values: dict[str, str], name: str | Path) -> str:
    cure = f"A template places these, as in {{{{ decision }}}}: {', '.join(values)}."
    # The placeholders of adr-tools' templates work too.
    layout = re.sub(
        r"\b(NUMBER|TITLE|DATE|STATUS)\b", lambda m: f"{{{{ {m[1].lower()} }}}}", layout
    )
    templates = jinja2.sandbox.SandboxedEnvironment(
        undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    try:
        text = templates.from_string(layout).render(values).rstrip()
    except Exception as error:  # the template is the user's program
        raise TwinrunError(f"The template {name} does not work: {error}. {cure}") from None
    if not re.search(r"\{\{-?\s*decision\b", layout):
        raise TwinrunError(f"The template {name} leaves out the decision. {cure}")
    return text


def _create(texts: dict[Path, str]) -> None:
    for file in filter(os.path.lexists, texts):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(file))
    write_whole(texts)
