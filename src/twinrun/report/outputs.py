"""Writes the output files of a run and of a stress test."""

import csv
import io
import json
import re
from decimal import Decimal
from operator import attrgetter
from pathlib import Path

from twinrun.analysis.rows import CSV_COLUMNS, Results, Row, part_names
from twinrun.analysis.stress import StressMatrix
from twinrun.analysis.summary import Summary
from twinrun.core.files import write_whole
from twinrun.core.json_values import as_json
from twinrun.core.score import PART
from twinrun.report.arms import ranked
from twinrun.report.explanation import explain
from twinrun.report.html import palette
from twinrun.report.html.explorer import embedded, explorer
from twinrun.report.pages import json_text, pages
from twinrun.report.stress import STRESS_FILE
from twinrun.store import Store

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r\n]")
_columns = attrgetter(*CSV_COLUMNS)


def write_report(results: Results, summary: Summary, store: Store | None, folder: Path) -> Path:
    """Writes a run's four files, and returns the path of report.html."""
    styles = palette.styles_for(results.labels)
    scenarios = {name: ranked(scenario) for name, scenario in summary.scenarios.items()}
    run = store.path if store else None
    values = {
        "summary": summary,
        "facts": summary.facts,
        "scenarios": scenarios,
        "explanations": {name: explain(summary, name, run) for name in scenarios},
        "styles": styles,
        "cases": explorer(results, summary, styles, store),
        "embedded": embedded,
    }
    data = {
        folder / "trials.csv": trials_text(results.rows),
        folder / "summary.json": json_text(summary.as_json()),
    }
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(data | pages(folder, "report.md", "report.html", **values))
    return folder / "report.html"


def write_stress(matrix: StressMatrix, rows: list[Row], folder: Path) -> None:
    data = {
        folder / "trials.csv": trials_text(rows),
        folder / STRESS_FILE: json_text(as_json(matrix)),
    }
    write_whole(data | pages(folder, "stress.md", "stress.html", matrix=matrix))


def trials_text(rows: list[Row]) -> str:
    """The text of trials.csv."""
    parts, text = part_names(rows), io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*CSV_COLUMNS, *(PART + name for name in parts)])
    for row in rows:
        values = (*_columns(row), *map(row.score_parts.get, parts))
        writer.writerow([v if v is None or type(v) is int else _as_cell(v) for v in values])
    return text.getvalue()


def _tags(tags: tuple[str, ...]) -> str:
    """Between commas or, where those would not read back the same, as a JSON list."""
    if any("," in tag or tag.startswith(("[", "{", "'")) for tag in tags):
        return json.dumps(tags, ensure_ascii=False)
    return ", ".join(tags)


def _as_cell(value: object) -> object:
    if isinstance(value, tuple):
        value = _tags(value)
    if isinstance(value, Decimal):
        return f"{value.normalize():f}"
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
