"""Reads a user's case file: JSON Lines, a JSON list or CSV, gzipped or not."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from twinrun.errors import TwinrunError
from twinrun.scenarios.base import Case, ExpectedT, InputT, Scenario
from twinrun.scenarios.origin import Origin
from twinrun.sheets import Sheet, could_be_grouped, is_sheet, read_text

Rows = Iterator[tuple[str, object]]


def read_cases(
    scenario: Scenario[InputT, ExpectedT],
    path: Path,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
) -> list[Case[InputT, ExpectedT]]:
    cases: dict[str, Case[InputT, ExpectedT]] = {}
    for number, (place, row) in enumerate(_rows(path), 1):
        try:
            if not isinstance(row, dict):
                raise ValueError("a case must be an object with named fields")
            fields = {str(name).strip().lower(): value for name, value in row.items()}
            case = scenario.read_case(fields, Origin(str(number), path.parent))
            if human := list_field(fields, "human", required=False):
                case = replace(case, input=case.input.model_copy(update={"human": human}))
            if case.id in cases:
                raise ValueError(f"the id {case.id!r} is used twice; give each case its own")
        except ValueError as error:
            raise TwinrunError(f"{path}, {place}: {error}.") from None
        cases[case.id] = case
    if not cases:
        raise TwinrunError(f"{path} holds no cases. Add some, or leave out --cases.")
    return list(cases.values())


def text_field(row: Mapping[str, Any], *names: str, default: str | None = None) -> str:
    """The first of `names` that the row has, as text."""
    for name in names:
        value = row.get(name)
        if isinstance(value, bool | list | dict):
            raise ValueError(f"{name!r} must be text or a number")
        if value is not None and (text := str(value).strip()):
            return text.replace("\r\n", "\n").encode(errors="replace").decode()
    if default is None:
        raise ValueError(f"{names[0]!r} is missing or empty; the fields here are {list(row)}")
    return default


def list_field(row: Mapping[str, Any], name: str, *, required: bool = True) -> tuple[str, ...]:
    value = row.get(name) or []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{name!r} must be a JSON list of strings")
    if required and not value:
        raise ValueError(f"{name!r} is missing or empty; give at least one")
    return tuple(item.strip() for item in value)


def _rows(path: Path) -> Rows:
    if is_sheet(path):
        yield from _table_rows(Sheet(path))
        return
    text = read_text(path)
    if text.lstrip().startswith("["):
        yield from ((f"item {n}", row) for n, row in enumerate(_parse(path, text, 1), 1))
    else:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield f"line {number}", _parse(path, line, number)


def _parse(path: Path, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise TwinrunError(
            f"{path}, line {line}: not valid JSON ({getattr(error, 'msg', 'too large or deep')}). "
            "Give one JSON object per line, one JSON list, or a .csv file."
        ) from None


def _table_rows(sheet: Sheet) -> Rows:
    for line, row in sheet.rows():
        if sheet.delimiter == ";" and (odd := next(filter(could_be_grouped, row.values()), None)):
            raise TwinrunError(
                f"{sheet.path}, line {line}: {odd.strip()} could be a decimal or a thousands "
                "group. Write it without separators, or save the file with commas."
            )
        yield f"line {line}", row
