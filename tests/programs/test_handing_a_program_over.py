"""A project holds what was measured and what it needs, and nothing of the user's is lost."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from obedient import calls

import twinrun
from twinrun import TwinrunError
from twinrun.core.trial import TrialId
from twinrun.store import Store

TASK = "-it's `$(touch broken)`\n```\n<b>"
SHOP = {
    "scenario.toml": """
format = 2
name = "shop"
cases = "cases.jsonl"
task = "{request}"
tools = "calendar.py"
state = "db"
[[roles]]
name = "clerk"
prompt = "Serve {customer}. </pre><script>"
tools = ["price"]
[scorer]
kind = "exact"
""",
    "cases.jsonl": "\n".join(
        json.dumps({"id": name, "request": TASK, "customer": name, "db": {"n": 1}, "answer": "7"})
        for name in ("Ann", "Bob")
    ),
    "calendar.py": """
from pathlib import Path
import yaml
from rates.table import RATE
NEVER = (".env", "cases.jsonl", "notes")
def price(state, item: str) -> str:
    '''Give a price.'''
    return str(RATE * yaml.safe_load((Path(__file__).parent / "data" / "pen.yml").read_text()))
""",
    "rates/__init__.py": "",
    "rates/table.py": "from .base import RATE\n",
    "rates/base.py": "RATE = 1\n",
    "data/pen.yml": "7\n",
    **dict.fromkeys([".env", "unused.py", "data/unused.yml", "notes/private.txt"], ""),
}


def write(files, folder="shop"):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


def clerk(request):
    last = request["messages"][-1]
    return last["content"] if last["role"] == "tool" else calls(("price", {"item": "pen"}))


def contents(request):
    return "\n".join(message.get("content") or "" for message in request["messages"])


def printed_commands(folder):
    blocks = re.findall(
        r"^(`{3,})sh\n(.*?)\n\1$", Path(folder, "README.md").read_text(), re.M | re.S
    )
    return [command for _, command in blocks]


def change_manifest(run, change):
    with Store.writing(Path(run)) as store:
        builds = store.manifest().builds
        changed = {
            arm: own.model_copy(update={"programs": change(own)}) for arm, own in builds.items()
        }
        store.set_manifest(store.manifest().model_copy(update={"builds": changed}))


@pytest.mark.slow
def test_a_runs_pick_is_handed_over_and_its_readme_runs_as_printed(provider, cli, monkeypatch):
    write(SHOP)
    provider.script = clerk
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    _, said = cli("bench shop --arm single --arm graph --model gpt-4o-mini --repeats 1 --out run")
    command = re.search(r"program: twinrun (.*)\nReport: ", said)[1]
    assert command == "generate run --arm single --out shop-app"
    page = Path("run/report.html").read_text()
    assert page.count("def build(") == 2 and "</pre><script>" not in page
    for report in (page, Path("run/report.md").read_text()):
        assert re.findall(r"twinrun (generate [^<\n]*)", report) == [command]

    assert cli(command)[0] == 0
    files = twinrun.generate("run", out="shop-app")  # the same again, which is no conflict
    assert {file.relative_to("shop-app").as_posix() for file in files} == {
        *("app.py", "README.md", "pyproject.toml", "state.json", "inputs.json", "own_calendar.py"),
        *("rates/__init__.py", "rates/table.py", "rates/base.py", "data/pen.yml"),
    }
    needs = tomllib.loads(Path("shop-app/pyproject.toml").read_text())["project"]["dependencies"]
    assert {f"{name}=={version(name)}" for name in ("openai", "pyyaml")} <= set(needs)
    assert not any("langgraph" in name or "twinrun" in name for name in needs)
    assert b"Give a price" in Path("shop-app/own_calendar.py").read_bytes()
    assert b"safe_load" not in Path("run/run.sqlite").read_bytes()

    _, running, measuring = printed_commands("shop-app")
    provider.requests.clear()
    done = subprocess.run(
        running.replace(".venv/bin/python", shlex.quote(sys.executable)),
        shell=True,
        cwd="shop-app",
        env=os.environ | {"OPENAI_MODEL": "gpt-4o-mini", "OPENAI_API_KEY": "none"},
        input="",
        capture_output=True,
        text=True,
    )
    assert done.stdout == "7\n", done.stderr
    assert provider.requests[0]["messages"][-1]["content"] == TASK

    def measure(out):
        line = measuring.removeprefix("twinrun ").replace("$OPENAI_MODEL", "gpt-4o-mini")
        assert cli(f"{line} --limit 1 --repeats 1 --out {out}")[0] == 0
        with Store.reading(Path(out)) as store:
            trials = (TrialId("shop", "Ann", arm, 1) for arm in ("single", "mine"))
            return [[contents(sent) for sent in store.requests(trial)] for trial in trials]

    monkeypatch.chdir("shop-app")
    generated, mine = measure("same")
    assert generated == mine and len(mine) == 2
    edit("app.py", "Serve", "Greet")
    edit("own_calendar.py", "str(RATE *", "str(100 + RATE *")
    unchanged, mine = measure("edited")
    assert unchanged == generated and "Greet" in mine[0] and "107" in mine[1]
    edit("rates/base.py", "1", "3")
    unchanged, mine = measure("neighbour")
    assert unchanged == generated and "121" in mine[1]


def test_only_the_programs_and_tools_that_were_measured_go_on(bench, provider):
    write(SHOP)
    provider.script = clerk
    for number in (1, 2):
        bench("shop", limit=2, shard=f"{number}/2", out=f"shard{number}")
    cure = "--replay shard1 --model gpt-4o-mini --out NEW"
    edit("shop/rates/base.py", "1", "2")
    with pytest.raises(TwinrunError, match=f"tool files of shop have changed.*{cure}"):
        twinrun.generate("shard1", out="app")
    with pytest.raises(TwinrunError, match=r"base\.py of the scenario shop has been edited"):
        bench("shop", limit=2, shard="1/2", out="shard1")
    with Store.writing(Path("shard1")) as store:  # as an earlier release left it
        store.set_meta(arm_code={})
    resumed = bench("shop", limit=2, shard="1/2", out="shard1")
    assert any("was edited during this run" in note for note in resumed.summary["caveats"])
    with pytest.raises(TwinrunError, match="differ in their tool files"):
        twinrun.merge("shard1", "shard2", out="merged")

    def older(build):
        kept = build.programs["shop"]
        return {"shop": kept.model_copy(update={"source": f"{kept.source}raise SystemExit\n"})}

    for change in (older, lambda build: {}):
        change_manifest("shard1", change)
        with pytest.raises(TwinrunError, match=r"program of single for shop.*--replay shard1"):
            bench("shop", limit=2, shard="1/2", out="shard1")
        with pytest.raises(TwinrunError, match=f"program of single for shop.*{cure}"):
            twinrun.merge("shard1", "shard2", out="merged")
        if change is older:
            twinrun.generate("shard1", out="app")
            assert Path("app/app.py").read_text().endswith("raise SystemExit\n")
            replayed = twinrun.bench(replay="shard1", out="replayed")
            assert replayed.trials().turns.all()  # which the stored program would never take
    with pytest.raises(TwinrunError, match=f"before runs kept their programs.*{cure}"):
        twinrun.generate("shard1", out="other")


def test_nothing_is_written_over_or_beside_a_users_file():
    write({"shop.py": "mine"}, "app")
    with pytest.raises(TwinrunError, match=r"shop\.py exists with other content"):
        twinrun.generate("support", "single", out="app")
    assert {file.name: file.read_text() for file in Path("app").iterdir()} == {"shop.py": "mine"}


def test_agent_framework_keeps_tools_on_one_thread_if_they_could_hold_a_connection_or_race():
    write(SHOP)
    for scenario, is_kept in {"shop": True, "triage": True, "support": False}.items():
        twinrun.generate(scenario, "graph:engine=agent-framework", out=(out := f"{scenario}-app"))
        assert ("in_order(" in Path(out, "app.py").read_text()) == is_kept
        assert ("worker thread" in Path(out, "README.md").read_text()) != is_kept


IN_PYTHON = """
from pathlib import Path
from twinrun import Role, Workflow
RATE = 7
PROMPT = Path(__file__).with_name("prompt.md").read_text()
def price(scenario: str) -> int:
    return RATE
scenario = Workflow(
    task="{request}", roles=[Role(name="clerk", prompt=PROMPT, tools=["price"])], tools=[price],
    scorer={"kind": "exact"},
)
@scenario.arm
def own(trial):
    return "7"
"""


def test_tools_in_a_python_scenario_come_without_twinrun():
    write({"scenario.py": IN_PYTHON, "prompt.md": "Serve."})
    twinrun.generate("shop", "single", out="app")
    kept = Path("app/scenario.py").read_text()
    assert kept == "RATE = 7\ndef price(scenario: str) -> int:\n    return RATE\n"
    with pytest.raises(TwinrunError, match="own is a Python arm"):
        twinrun.generate("shop", "own", out="other")
    edit("shop/scenario.py", "return RATE", "return Role")
    with pytest.raises(TwinrunError, match=r"scenario\.price needs twinrun"):
        twinrun.generate("shop", "single", out="other")
    write({"helper.py": "import twinrun\nKIND = twinrun.Role\n"})
    edit("shop/scenario.py", "return Role", "from helper import KIND")
    with pytest.raises(TwinrunError, match=r"helper\.KIND needs twinrun"):
        twinrun.generate("shop", "single", out="other")
    edit("shop/scenario.py", "from helper import KIND", "return RATE")
    edit("shop/scenario.py", '["price"])]', '["price"]), Role(name="end_it", run=lambda: "")]')
    with pytest.raises(TwinrunError, match="end_it is a lambda"):
        twinrun.generate("shop", "single", out="other")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("support", "with --arm. Choose from: conversation, graph, single"),
        ("math --arm graph", "hand-written twins"),
        ("{samples}/run-1 --scenario nothing", "Give --scenario one of"),
        ("{samples}/release-2/support --arm graph", "before runs kept their programs"),
    ],
)
def test_a_refusal_names_its_cure(cli, line, said):
    samples = Path(__file__).parents[1] / "samples"
    status, printed = cli(f"generate {line.format(samples=shlex.quote(str(samples)))} --out app")
    assert status == 2 and said in printed and not Path("app").exists()


def test_show_draws_the_generated_graph_with_no_key(cli):
    status, printed = cli("show triage")
    conversation, _, graph = printed.partition("graph:\n")
    assert status == 0 and '-. "escalate" .->' in conversation
    assert "classifier --> account" in graph and "classifier --> status" in graph
