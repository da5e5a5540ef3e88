"""Reads a user's case file: JSON Lines, a JSON list or CSV, gzipped or not."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from twinrun.errors import TwinrunError
from twinrun.scenarios.base import Case, ExpectedT, InputT, Origin, Scenario

_GROUPED = re.compile(r"\s*-?[1-9]\d{0,2}[.,]\d{3}\s*")
Rows = Iterator[tuple[str, object]]


def read_cases(scenario: Scenario[InputT, ExpectedT], path: Path) -> list[Case[InputT, ExpectedT]]:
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
    text = read_text(path)
    if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
        yield from _table_rows(path, text)
    elif text.lstrip().startswith("["):
        yield from ((f"item {n}", row) for n, row in enumerate(_parse(path, text, 1), 1))
    else:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield f"line {number}", _parse(path, line, number)


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise TwinrunError(f"{path} is not UTF-8 text. Save it as UTF-8 JSON or CSV.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise TwinrunError(f"Cannot read {path}: {cause}. Check its path.") from None


def _parse(path: Path, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise TwinrunError(
            f"{path}, line {line}: not valid JSON ({getattr(error, 'msg', 'too large or deep')}). "
            "Give one JSON object per line, one JSON list, or a .csv file."
        ) from None


def _table_rows(path: Path, text: str) -> Rows:
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    header: list[str] = []
    try:
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                continue
            if not header:
                header = cells
                names = [name.strip().lower() for name in header if name.strip()]
                if len(set(names)) < len(names):
                    raise csv.Error("a column's name is used twice")
            elif delimiter == ";" and (odd := next(filter(_GROUPED.fullmatch, cells), None)):
                raise TwinrunError(
                    f"{path}, line {reader.line_num}: {odd.strip()} could be a decimal or a "
                    "thousands group. Write it without separators, or save the file with commas."
                )
            elif any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error("more cells than the header has names")
            else:
                yield f"line {reader.line_num}", dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise TwinrunError(
            f"{path}, line {reader.line_num}: {error}. The first row must name the columns, and a "
            f"cell that holds {delimiter!r} must be in double quotes."
        ) from None
