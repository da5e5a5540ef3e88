"""The manual's links, names and examples. test_manual.py runs its commands."""

import re
import runpy
import tomllib
from pathlib import Path

import pytest
from manual import PAGES, ROOT, blocks

import twinrun
from twinrun.analysis.choice import Drivers
from twinrun.custom.loading import ENTRY_POINTS
from twinrun.eval.options import OPTIONS
from twinrun.eval.settings import Settings, flag, section, validate, with_config
from twinrun.gate.rules import Margins, Rules
from twinrun.scenarios import SCENARIOS
from twinrun.scenarios.files import read_cases

RUNNING = (ROOT / "docs" / "running.md").read_text()
TESTED = {
    *(("running", "python"), ("report", "python"), ("own-scenarios", "python"), ("gate", "python")),
    *(("running", "toml"), ("adr", "toml"), ("gate", "toml"), ("own-scenarios", "toml")),
    *(("cases", "csv"), ("spend-report", "json")),
}


def example(page, language):
    (found,) = (text for kind, text in blocks(ROOT / "docs" / f"{page}.md") if kind == language)
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_option_and_scenario_is_described():
    assert all(f"`{flag(name)}" in RUNNING for name in Settings.model_fields)
    assert all(f"`{option.name}=" in (ROOT / "docs" / "arms.md").read_text() for option in OPTIONS)
    for name in SCENARIOS:
        assert (ROOT / "docs" / "scenarios" / f"{name}.md").read_text().count("```mermaid") == 2


def test_the_examples_work(capsys):
    for page, printed in (("running", "'value':"), ("report", "undecided")):
        exec(example(page, "python"))
        assert printed in capsys.readouterr().out
    Path("twinrun.toml").write_text(
        "".join(example(page, "toml") for page in ("running", "adr", "gate"))
    )
    assert validate(with_config({}, None)).max_turns == 6
    assert section(Drivers, "drivers", None)[0].min_success == 0.8
    assert section(Rules, "gate", None)[0].margins == Margins()


def test_the_scenario_in_the_manual_runs(bench, provider):
    Path("capitals.py").write_text(example("own-scenarios", "python"))
    Path("cases.csv").write_text("question,answer\nCapital of Peru?,Lima")
    provider.script = lambda request: "It is Lima."
    assert list(bench("capitals.py").trials().success) == [1]


def test_the_gate_in_the_manual_runs(bench, twinrun_gate):
    bench(out="recordings/main")
    twinrun.write_baseline("recordings/main")
    exec(example("gate", "python"), names := {})
    names["test_no_regression"](twinrun_gate)


def test_the_case_and_the_entry_point_in_the_manual_are_read():
    Path("cases.jsonl").write_text(example("scenarios/spend-report", "json"))
    Path("payments.csv").write_text("Supplier,Amount\nA,4\nB,3\nC,2\nD,1")
    (case,) = read_cases(SCENARIOS["spend-report"], Path("cases.jsonl"))
    assert case.expected == {"total": "10", "cancel": ["a", "b", "c"]}
    project = tomllib.loads(example("own-scenarios", "toml"))["project"]
    assert list(project["entry-points"]) == [ENTRY_POINTS]


def test_no_example_lacks_a_test():
    found = {(page.stem, kind) for page in PAGES for kind, _ in blocks(page)}
    assert {block for block in found if block[1] not in ("", "sh", "mermaid", "text")} == TESTED


def test_the_studys_findings_are_those_of_the_recordings(tmp_path):
    study = runpy.run_path(ROOT / "reports" / "build.py")
    assert study["page"](tmp_path) == (ROOT / "reports" / "README.md").read_text()
