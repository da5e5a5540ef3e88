import re
from pathlib import Path

import pytest

from twinrun.eval.options import OPTIONS
from twinrun.eval.settings import Settings, flag, validate, with_config
from twinrun.scenarios import SCENARIOS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUNNING = (ROOT / "docs" / "running.md").read_text()


def example(language):
    return re.findall(rf"```{language}\n(.*?)```", RUNNING, re.S)[0]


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
    exec(example("python"))
    assert "'value':" in capsys.readouterr().out
    Path("twinrun.toml").write_text(example("toml"))
    assert validate(with_config({}, None)).max_turns == 6
