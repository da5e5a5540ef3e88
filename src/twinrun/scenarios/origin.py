from dataclasses import dataclass
from pathlib import Path

from twinrun.scenarios.numbers import exact_number


@dataclass(frozen=True)
class Origin:
    """Where a row came from: its id if it has none, and the folder that its paths start from."""

    id: str = ""
    folder: Path = Path()

    def number(self, cell: str) -> str:
        """A cell's number in one spelling. Raises ValueError with the cause and the cure."""
        if (number := exact_number(cell)) is None:
            raise ValueError(f"{cell[:40]!r} is not a number; write it like 1234.5, -7 or 3/4")
        return number
