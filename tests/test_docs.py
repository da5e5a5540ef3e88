import re
from pathlib import Path

import pytest

from twinrun.analysis.choice import Drivers
from twinrun.eval.options import OPTIONS
from twinrun.eval.settings import Settings, flag, section, validate, with_config
from twinrun.gate.rules import Margins, Rules
from twinrun.scenarios import SCENARIOS

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    ROOT / "reports" / "README.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]
RUNNING = (ROOT / "docs" / "running.md").read_text()


def example(page, language):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)[0]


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
