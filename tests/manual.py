"""The manual's pages, and what they print."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    ROOT / "reports" / "README.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)


def commands(page):
    """The lines of its shell blocks, without comments."""
    texts = (text.replace("\\\n", "") for kind, text in blocks(page) if kind in ("", "sh"))
    return [re.sub(r" +# .*", "", line) for text in texts for line in text.splitlines()]
