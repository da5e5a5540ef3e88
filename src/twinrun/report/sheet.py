"""Writes trials.csv."""

import csv
import re
from decimal import Decimal
from pathlib import Path

from twinrun.analysis.rows import CSV_COLUMNS, Row

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r\n]")


def write_trials(rows: list[Row], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(CSV_COLUMNS)
        writer.writerows([_as_cell(getattr(row, name)) for name in CSV_COLUMNS] for row in rows)


def _as_cell(value: object) -> object:
    if isinstance(value, Decimal):
        return f"{value.normalize():f}"
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
