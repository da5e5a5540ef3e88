"""Reads a user's case file, and the fields of its rows."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from twinrun.errors import TwinrunError
from twinrun.scenarios.base import Case, ExpectedT, InputT, Scenario
from twinrun.scenarios.origin import Origin, cell_marks, column_marks
from twinrun.scenarios.readers import read_rows
from twinrun.scenarios.readers.json_file import DECODER
from twinrun.scenarios.readers.rows import MOST_CASES, TOO_DEEP, Row, check_limits
from twinrun.scenarios.readers.tables import check_header
from twinrun.sheets import column_name, header_names

Cells = dict[str, Any]


def read_cases(
    scenario: Scenario[InputT, ExpectedT],
    path: Path,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
) -> list[Case[InputT, ExpectedT]]:
    """`columns` gives, for a field of the scenario, the file's name for it."""
    headers = {column_name(field): column_name(name) for field, name in (columns or {}).items()}
    needed = [headers.get(field, field) for field in map(column_name, scenario.columns)]
    source = read_rows(path, [*needed, *headers.values()], sheet)
    rows = _named(path, source.rows, headers)
    marks = _marks(cells for _, cells in rows)
    has_ids = any(_filled(cells.get("id")) for _, cells in rows)
    cases, places = [], dict[str, str]()
    for number, (place, cells) in enumerate(rows, 1):
        with _errors_at(path, place):
            origin = Origin(str(number), path.parent, source.usual_marks, cell_marks(cells, marks))
            case = scenario.read_case(row := Row(cells), origin)
            if human := list_field(row, "human", required=False):
                case = replace(case, input=case.input.model_copy(update={"human": human}))
            if has_ids and not _filled(cells.get("id")):
                raise ValueError("'id' is missing or empty; give every case an id, or none")
            if first := places.get(case.id):
                raise ValueError(
                    f"the id {case.id!r} is used twice, first at {first}; give each case its own"
                )
        places[case.id] = place
        cases.append(case)
    return cases


def text_field(row: Mapping[str, Any], *names: str, default: str | None = None) -> str:
    """The first of `names` that the row has, as text."""
    for name in names:
        value = row.get(name)
        if isinstance(value, list | dict):
            raise ValueError(f"{name!r} must be text or a number; put it in quotes")
        if _filled(value):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            return unicodedata.normalize("NFC", _tidy(text)).replace("\u00a0", " ")
    if default is None:
        raise _missing(row, names[0])
    return default


def json_field(row: Mapping[str, Any], name: str) -> Any:
    """A field's list or object, which a table holds as JSON in a cell. Other values as they are."""
    value = row.get(name)
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            value = DECODER.decode(value)
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else TOO_DEEP
            raise ValueError(
                f'{name!r} is not valid JSON ({cause}); write it like ["one", "two"], with '
                "straight double quotes"
            ) from None
        check_limits(value)
    return value if _filled(value) else None


def list_field(row: Mapping[str, Any], name: str, *, required: bool = True) -> tuple[str, ...]:
    value = [] if (found := json_field(row, name)) is None else found
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f'{name!r} must be a JSON list of strings, like ["one", "2"]')
    if required and not value:
        raise _missing(row, name)
    return tuple(map(_tidy, value))


def numbers_field(row: Mapping[str, Any], name: str, origin: Origin) -> list[str]:
    """A list of numbers, which may be empty, or one number."""
    if (value := json_field(row, name)) is None:
        raise _missing(row, name)
    if isinstance(value, list):
        quoted = Origin(usual_marks=column_marks(value) or origin.usual_marks)
        return [(quoted if isinstance(n, str) else Origin()).number(str(n)) for n in value]
    return [origin.number(str(value))]


def _named(
    path: Path, rows: Iterable[tuple[str, object]], headers: Mapping[str, str]
) -> list[tuple[str, Cells]]:
    found = list(islice(rows, MOST_CASES + 1))
    if not found:
        raise TwinrunError(f"{path} holds no cases. Add some, or leave out --cases.")
    if len(found) > MOST_CASES:
        raise TwinrunError(f"{path} holds over {MOST_CASES:,} cases. Split it.")
    named, seen = [], dict[str, object]()
    for place, row in found:
        with _errors_at(path, place):
            if not isinstance(row, dict):
                raise ValueError("a case must be an object with named fields")
            check_limits(row)
            cells = dict(zip(header_names(list(row)), row.values(), strict=False))
        seen |= cells
        named.append((place, cells | {field: cells.get(name) for field, name in headers.items()}))
    check_header(str(path), seen, headers.values())
    return named


def _marks(rows: Iterable[Cells]) -> dict[str, Set[str]]:
    """By column, since a version such as 1.2 says nothing of how the answers are written."""
    columns = defaultdict[str, list[object]](list)
    for cells in rows:
        for name, cell in cells.items():
            columns[name].append(cell)
    return {name: column_marks(cells) for name, cells in columns.items()}


@contextmanager
def _errors_at(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TwinrunError) as error:
        raise TwinrunError(f"{path}, {place}: {str(error).rstrip('.')}.") from None


def _filled(value: object) -> bool:
    return bool(value.strip()) if isinstance(value, str) else value is not None


def _tidy(text: str) -> str:
    return text.strip().replace("\r\n", "\n").replace("\r", "\n").encode(errors="replace").decode()


def _missing(row: Mapping[str, Any], name: str) -> ValueError:
    if name in row:
        return ValueError(f"{name!r} is empty; fill it in, or delete the case")
    return ValueError(
        f"{name!r} is missing, and the fields here are {list(row)[:30]}; add it, or say which "
        f"one holds it with --column {name}=HEADER"
    )
