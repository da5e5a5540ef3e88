"""Runs the commands that the manual prints, on few cases. Every model is a scripted one."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import typer.main
from manual import PAGES, ROOT, blocks, commands
from openpyxl import Workbook
from provider import Provider

import twinrun
from twinrun.cli import app
from twinrun.eval.shipped import RECORDINGS

RUN_ELSEWHERE = {
    "tutorial": "test_own_code.py",
    "cluster": "test_cluster.py",
    "performance": "test_overhead.py",
}
OTHER_PROGRAMS_FLAGS = {"--twinrun-update", "--size", "--quick", "--inspect", "--help"}
FLAGS = {
    name: {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    for name, command in typer.main.get_command(app).commands.items()
}


def is_synopsis(line):
    return bool(re.search(r" \[|   ", re.sub(r"'.*?'| +--", " ", line)))


def runnable(page):
    lines = (line.removeprefix("OPENAI_API_KEY=... ") for line in commands(page))
    return [line for line in lines if line.startswith("twinrun ") and not is_synopsis(line)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    provider, out = Provider(), tmp_path_factory.mktemp("manual")
    provider.script = lambda request: "```python\nprint(1)\n```"
    settings = {"model": "gpt-4o-mini", "base_url": provider.url, "arms": ["single", "graph"]}
    twinrun.bench("math", **settings, limit=2, repeats=1, max_turns=2, out=out)
    provider.close()
    return out


def lay_out(page, run):
    """The files that a page speaks of."""
    for name in ("RUN", "NEW_RUN", "runs/first"):
        shutil.copytree(run, name)
    if page.parent.name == "decisions":
        shutil.copytree(page.parent, "docs/decisions")
    if page.stem == "agents":
        unwanted = shutil.ignore_patterns("twinrun.toml")
        shutil.copytree(ROOT / "examples/existing-agents", ".", ignore=unwanted, dirs_exist_ok=True)
    if page.stem == "stress":
        shutil.copytree(ROOT / "examples/orders", ".", dirs_exist_ok=True)
    if page.stem == "cases":
        Path("sums.csv").write_text(dict(blocks(page))["csv"])
        sheet = (book := Workbook()).create_sheet("March")
        sheet.append(["Prompt", "answer"])
        sheet.append(["What is 6 times 7?", 42])
        book.save("sums.xlsx")


def shortened(line, page, provider):
    line = re.sub(r"--base-url \S+", f"--base-url {provider.url}", line.removeprefix("twinrun "))
    if line.split()[0] in ("bench", "sweep", "stress"):
        line += " --limit 1 --repeats 1"
    if line.startswith("stress") and "--fault" not in line:
        line += " --fault stop-dropped"
    if line.startswith("bench") and page.parent.name == "decisions":
        line += f" --replay {shlex.quote(str(RECORDINGS / 'main'))}"  # to meet the real baseline
    return line


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if runnable(page) and page.stem not in RUN_ELSEWHERE],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_a_pages_commands_work_in_their_order(page, run, cli, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    lay_out(page, run)
    for line in runnable(page):
        status, output = cli(shortened(line, page, provider))
        assert status == 0 and "crashed" not in output, f"{line}\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_flag_and_script_that_a_page_names_exists(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    printed = [] if page.stem in RUN_ELSEWHERE else commands(page)
    assert all(re.match(r"(OPENAI_API_KEY=\S+ )?(twinrun|make) ", line) for line in printed)
    for span in [*printed, *re.findall(r"`([^`]+)`", " ".join(text.split()))]:
        known = set().union(*FLAGS.values())
        if command := re.search(r"(?:^| )twinrun ([a-z]+)", span):
            known = FLAGS[command[1]]
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", span)) <= known | OTHER_PROGRAMS_FLAGS
        if target := re.match(r"make ([\w-]+)", span):
            assert f"\n{target[1]}:" in (ROOT / "Makefile").read_text()
        if script := re.match(r"python ((?:benchmarks|scripts)/\S+)", span):
            assert (ROOT / script[1]).exists()
