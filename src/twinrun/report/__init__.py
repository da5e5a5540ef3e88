"""Writes a run's four output files."""

import base64
import csv
import json
import re
from dataclasses import fields
from decimal import Decimal
from pathlib import Path

import jinja2

from twinrun.eval.rows import Row
from twinrun.report import charts, tables
from twinrun.store.records import Json

CSV_COLUMNS = [field.name for field in fields(Row) if field.name not in ("answer", "detail")]


def write_report(rows: list[Row], summary: Json, folder: Path) -> Path:
    (folder / "charts").mkdir(parents=True, exist_ok=True)
    _write_csv(rows, folder / "trials.csv")
    (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    pictures = {name: charts.draw(scenario) for name, scenario in summary["scenarios"].items()}
    for name, picture in pictures.items():
        (folder / "charts" / f"{name}.png").write_bytes(picture)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("twinrun.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"md": _as_markdown_text, "base64": lambda b: base64.b64encode(b).decode()}
    for name in ("report.md", "report.html"):
        page = templates.get_template(name).render(
            summary=summary, pictures=pictures, tables=tables
        )
        (folder / name).write_text(page, encoding="utf-8", errors="replace")
    return folder / "report.html"


def _write_csv(rows: list[Row], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(CSV_COLUMNS)
        writer.writerows([_as_cell(getattr(row, name)) for name in CSV_COLUMNS] for row in rows)


def _as_cell(value: object) -> object:
    if isinstance(value, Decimal):
        return f"{value.normalize():f}"
    runs_as_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if runs_as_formula else value


def _as_markdown_text(value: object) -> str:
    return re.sub(r"([\\`*\[\]<>|&$~#@]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))
