"""Reads text files and delimited tables as people and spreadsheets save them."""

import csv
import gzip
import io
import logging
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import chardet

from twinrun.core.errors import TwinrunError

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50
MOST_BYTES = 200_000_000
MOST_COLUMNS = 16_384
MOST_IN_CELL = 10_000_000
TOO_LONG = f"a text has over {MOST_IN_CELL:,} characters; shorten it"
PLACEHOLDER = re.compile(r"\{([^\W\d][\w -]{0,59})\}")
"""A column's name in braces. Other braces are text, so JSON in a prompt needs no escapes."""
_MARKDOWN_RULE = re.compile(r"(?=.*\|)(?=.*-)[-:| \t]+\s*")
_MARKDOWN_BAR = re.compile(r"(?<!\\)\|")
# 1,234 is one thing in London, and another in Paris.
_FORMS = {  # each form of a number without a sign, and which mark is its decimal one
    re.compile(r"(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,3})?", re.I): ".",
    re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?"): ".",
    re.compile(r"\d+,\d+(e[+-]?\d{1,3})?", re.I): ",",
    re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?"): ",",
}


def read_text(path: Path) -> str:
    return decode(path, read_bytes(path))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
            data = stream.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise TwinrunError(f"Cannot read {path}: {cause}. Check its path.") from None
    check_size(path, len(data))
    return data


def check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise TwinrunError(f"{path} holds over {MOST_BYTES // 10**6} MB once unpacked. Split it.")


def decode(path: Path, data: bytes) -> str:
    """A file's text, with a warning if its encoding had to be guessed."""
    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) or 1,
        prefer_superset=True,
        compat_names=False,
        no_match_encoding=None,
    )
    encoding = found["encoding"] or "utf-8"  # text with control characters looks binary
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TwinrunError(
            f"{path}, line {line}: not UTF-8 text. Save it as UTF-8 JSON or CSV."
        ) from None
    if not encoding.startswith("utf-8") and text.encode(errors="replace") != data:
        sample = re.search(r".{0,20}[^\x00-\x7f].{0,30}", text) or re.search(r".{0,50}", text)
        logging.getLogger(__name__).warning(
            "%s is not UTF-8, and was read as %s: %r. If that is garbled, save it as UTF-8.",
            *(path, encoding, sample[0].strip() if sample else ""),
        )
    return text


def refuse_code_fence(path: Path, text: str) -> None:
    if text.lstrip().startswith("```"):
        raise TwinrunError(f"{path} starts with a Markdown code fence. Delete the ``` lines.")


def is_sheet(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")) and not path.is_dir()


def column_name(header: str) -> str:
    """A header in lower case, with underscores for its spaces and hyphens."""
    visible = re.sub("[\ufeff\u200b]", "", unicodedata.normalize("NFKC", header))
    return re.sub(r"[\s_-]+", "_", visible.strip().lower())


def header_rank(cells: Iterable[str], needed: Collection[str]) -> tuple[int, int]:
    """How much a row looks like the header, which is the first row of the highest rank.

    Without a needed name to go by, that is the first row of several cells: a wider one may be data.
    """
    names = {column_name(cell[:200]) for cell in islice(cells, MOST_COLUMNS)} - {""}
    found = len(names.intersection(needed))
    return found, len(names) if found else min(len(names), 2)


def header_names(cells: Sequence[str]) -> list[str]:
    if len(cells) > MOST_COLUMNS:
        raise ValueError(f"over {MOST_COLUMNS:,} columns; delete those that are not needed")
    names, seen = list(map(column_name, cells)), set[str]()
    for name in filter(None, names):
        if name in seen:
            raise ValueError(f"the name {name!r} is used twice; rename or delete one")
        seen.add(name)
    while names and not names[-1]:
        names.pop()
    return names


class Sheet:
    """A delimited table, whose header may have a title above it."""

    def __init__(self, path: Path, needed: Collection[str], text: str) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MOST_IN_CELL))
        self.path = path
        self._text = io.StringIO(text, newline="")
        self.delimiter, self._header_line, cells = max(
            self._first_rows(),
            key=lambda row: (header_rank(row[2], needed), -row[1], len(row[2])),
            default=(",", 0, []),
        )
        try:
            self.header = header_names(cells)
        except ValueError as error:
            raise TwinrunError(f"{path}, line {self._header_line}: {error}.") from None
        rule = _MARKDOWN_RULE.fullmatch(next(self._body(), ""))
        self._is_markdown = self.delimiter == "|" and bool(rule)

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row that is not blank, with the line that it starts on."""
        line = self._header_line + 1
        records = self._markdown_rows() if self._is_markdown else self._records()
        try:
            for cells, lines_read in records:
                if any(map(str.strip, cells[len(self.header) :])):
                    raise csv.Error("more cells than the header has names")
                if any(map(self._swallows_rows, cells)):
                    raise csv.Error("a cell opens a quote, which takes in the rows after it")
                if any(map(str.strip, cells)):
                    yield line, dict(zip(self.header, cells, strict=False))
                line = self._header_line + lines_read + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise TwinrunError(f"{self.path}, line {line}: {TOO_LONG}.") from None
            cure = (
                f"A cell that holds {self.delimiter!r} or a quote must be in double quotes, with "
                "its own quotes doubled"
            )
            if self._is_markdown:
                cure = "Write a bar within a cell as \\|, and nothing after a row's last bar"
            raise TwinrunError(
                f"{self.path}, line {line}: {error}. Name every column in the header. {cure}."
            ) from None

    def _body(self) -> Iterator[str]:
        self._text.seek(0)
        return islice(self._text, self._header_line, None)

    def _records(self) -> Iterator[tuple[list[str], int]]:
        reader = csv.reader(
            self._body(), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        return ((cells, reader.line_num) for cells in reader)

    def _markdown_rows(self) -> Iterator[tuple[list[str], int]]:
        """The rows of a Markdown table, which has no quoting. Its rule and other text are none."""
        for number, line in enumerate(self._body(), 1):
            is_row = "|" in line and not _MARKDOWN_RULE.fullmatch(line)
            cells = _MARKDOWN_BAR.split(line) if is_row else []
            yield [cell.strip().replace("\\|", "|") for cell in cells], number

    def _swallows_rows(self, cell: str) -> bool:
        """Whether a later row's quote closed this cell, as when tabs are written unquoted."""
        if self.delimiter != "\t" or "\t" not in cell or len(lines := cell.splitlines()) < 2:
            return False
        # The rest of the first row and the start of the last one make up a row's tabs.
        tabs, between = len(self.header) - 1, filter(None, lines[1:-1])
        ends = lines[0].count("\t") + lines[-1].count("\t")
        return ends == tabs and all(line.count("\t") == tabs for line in between)

    def _first_rows(self) -> Iterator[tuple[str, int, list[str]]]:
        for delimiter in DELIMITERS:
            self._text.seek(0)
            reader = csv.reader(self._text, delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error):  # `rows` reports it
                for cells in islice(reader, HEADER_WITHIN):
                    yield delimiter, reader.line_num, cells


def possible_marks(digits: str) -> set[str]:
    """The decimal marks under which this is a number."""
    return {mark for form, mark in _FORMS.items() if form.fullmatch(digits)}


def marks_in_use(numbers: Iterable[str]) -> set[str]:
    """The decimal marks of those numbers that have a mark and only one reading."""
    readings = (possible_marks(n) for n in set(numbers) if "." in n or "," in n)
    return {marks.pop() for marks in readings if len(marks) == 1}


def with_point(digits: str, mark: str) -> str:
    return digits.replace("," if mark == "." else ".", "").replace(",", ".")
