"""Reads text files and delimited tables as people and spreadsheets save them."""

import codecs
import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from twinrun.errors import TwinrunError

DELIMITERS = ",;\t|"
ROWS_ABOVE_HEADER = 20
_GROUPED = re.compile(r"\s*-?[1-9]\d{0,2}[.,]\d{3}\s*")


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


def is_sheet(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")) and not path.is_dir()


def column_name(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", header).strip().lower())


def could_be_grouped(cell: str) -> bool:
    """Whether it is like 1,234 or 1.234, which means one thing in London and another in Paris."""
    return bool(_GROUPED.fullmatch(cell))


class Sheet:
    """A table whose header is the first row that has the `needed` columns, else its first row."""

    def __init__(self, path: Path, needed: Collection[str] = ()) -> None:
        self.path, self._text = path, read_text(path)
        self.header: list[str] = []
        self.delimiter, self._header_line = self._find_header(set(needed))

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row that is not blank, with its line number."""
        reader = csv.reader(self._lines(), delimiter=self.delimiter, strict=True)
        header: list[str] = []
        try:
            for cells in reader:
                if reader.line_num < self._header_line or not any(map(str.strip, cells)):
                    continue
                if not header:
                    self.header = header = list(map(column_name, cells))
                    if len(set(filter(None, header))) < len(list(filter(None, header))):
                        raise csv.Error("a column's name is used twice")
                elif any(map(str.strip, cells[len(header) :])):
                    raise csv.Error("more cells than the header has names")
                else:
                    yield reader.line_num, dict(zip(header, cells, strict=False))
        except csv.Error as error:
            raise TwinrunError(
                f"{self.path}, line {reader.line_num}: {error}. The first row must name the "
                f"columns, and a cell that holds {self.delimiter!r} must be in double quotes."
            ) from None

    def _lines(self) -> io.StringIO:
        return io.StringIO(self._text, newline="")

    def _find_header(self, needed: set[str]) -> tuple[str, int]:
        for delimiter in DELIMITERS if needed else "":
            reader = csv.reader(self._lines(), delimiter=delimiter)
            with suppress(csv.Error):  # `rows` reports it
                for cells in islice(reader, ROWS_ABOVE_HEADER):
                    if needed <= set(map(column_name, cells)):
                        return delimiter, reader.line_num
        return max(DELIMITERS, key=self._text.lstrip().partition("\n")[0].count), 0
