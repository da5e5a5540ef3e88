"""Fills the templates. Users' and models' text is escaped for the format that it goes into."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from itertools import zip_longest
from pathlib import Path

import jinja2

from twinrun.report import arms, behaviour, command, explanation, outcomes, stress, tables, words
from twinrun.report.html import diagram, marks


def render(template: str, **values: object) -> str:
    return environment().get_template(template).render(values)


def pages(folder: Path, *names: str, **values: object) -> dict[Path, str]:
    """The text of each of these files, from the template that has its name."""
    return {folder / name: render(name, **values) for name in names}


def json_text(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


@cache
def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("twinrun.report"),
        autoescape=jinja2.select_autoescape(["html", "jinja"]),
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        optimized=False,  # folding constants takes longer than it saves in one rendering
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"md": words.markdown, "item": words.markdown_item}
    templates.filters |= {"fenced": words.fenced, "sha256": _sha256, "around": _around}
    modules = (arms, behaviour, command, explanation, marks, outcomes, stress, tables, words)
    templates.globals |= {module.__name__.rpartition(".")[2]: module for module in modules}
    templates.globals |= {"diagram": diagram.diagram, "asset": _asset}
    return templates


def _around(text: str, names: Iterable[str]) -> list[tuple[str, str]]:
    """Stretches of the text, each with the name of the arm that follows it, for a page to mark.

    A very short name is left alone, since "a" is more often a word.
    """
    marked = sorted((name for name in names if len(name) > 2), key=len, reverse=True)
    if not marked:
        return [(text, "")]
    parts = re.split(rf"(?<!\S)({'|'.join(map(re.escape, marked))})(?![\w-])", text)
    return list(zip_longest(parts[::2], parts[1::2], fillvalue=""))


def _asset(name: str) -> str:
    return files("twinrun.report").joinpath("templates", name).read_text(encoding="utf-8")


def _sha256(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
