"""A user's tools and arms in a trial's own process. Scripted replies."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx2
import psutil
import pytest
from aiohttp import web
from common import write_lines
from provider import Provider, Reply

import twinrun
from twinrun.arms.clients import GatewayTransport
from twinrun.arms.warm_up import warm_up
from twinrun.gateway.server import listening

ARMS = ["conversation", "graph", "single"]
WORKFLOW = """
format = 2
cases = "cases.jsonl"
task = "{question}"
tools = "tools.py"

[[roles]]
name = "clerk"
prompt = "Use your tool."
tools = ["look_up"]

[scorer]
kind = "exact"
"""
PYTHON_ARMS = """
import twinrun
from tools import look_up


class Question(twinrun.Input):
    question: str


class Asked(twinrun.Scenario):
    input_type, case_file = Question, "cases.jsonl"

    def score(self, case, answer, run_code):
        return case.expected == answer


scenario = Asked()


@scenario.arm
def own(trial):
    return twinrun.ask(trial, "clerk", [{"role": "user", "content": look_up()}])
"""
KEY, SHOP_KEY, PASSWORD = "sk-real-0123456789", "shop/0123+456789", "pass0123456789"


def lay_out(tools, answer, *, cases=1):
    Path("scenario.toml").write_text(WORKFLOW)
    Path("arms.py").write_text(PYTHON_ARMS)
    Path("tools.py").write_text(tools)
    rows = [{"question": f"Order {n}?", "answer": answer} for n in range(cases)]
    write_lines(Path("cases.jsonl"), rows)


def clerk(calls=1):
    """Calls the tool so many times and then says its results. Without tools, it echoes."""

    def script(request):
        results = [m["content"] for m in request["messages"] if m["role"] == "tool"]
        if not request.get("tools"):
            return request["messages"][-1]["content"]
        if len(results) == calls:
            return " ".join(results)
        function = {"name": "look_up", "arguments": "{}"}
        call = {"id": f"call{len(results)}", "type": "function", "function": function}
        return Reply(None, {"tool_calls": [call]}, "tool_calls")

    return script


def everywhere(bench, **settings):
    """The workflow on the default arms, and the same tool in a Python arm."""
    return bench("scenario.toml", arms=ARMS, **settings), bench("arms.py", arms="own", out="own")


def test_every_trial_starts_afresh_in_a_folder_of_its_own(bench, provider):
    tools = """
import os
from pathlib import Path

DONE = set()
FOLDER = Path(os.environ.get("TWINRUN_TRIAL_DIR", "."))

def look_up() -> str:
    said = f"{len(DONE)} done, {len(list(FOLDER.glob('mark')))} marked"
    DONE.add(1)
    (FOLDER / "mark").touch()
    with open("folders", "a") as folders:
        print(FOLDER, file=folders)
    return said
"""
    lay_out(tools, "0 done, 0 marked", cases=2)
    provider.script = clerk()
    for run in everywhere(bench, limit=2):
        assert set(run.trials().answer) == {"0 done, 0 marked"}
    folders = set(Path("folders").read_text().splitlines())
    assert len(folders) == 7 and not any(map(os.path.exists, folders))


def test_a_connection_made_at_import_and_one_event_loop_serve_every_call(bench, provider):
    with_sqlite = """
import sqlite3

DB = sqlite3.connect(":memory:")

def look_up() -> str:
    DB.execute("create table if not exists calls (n)")
    DB.execute("insert into calls values (1)")
    return f"row{DB.execute('select count(*) from calls').fetchone()[0]}"
"""
    with_session = """
import asyncio

session = []

async def serve(questions):
    for number in range(1, 9):
        (await questions.get()).set_result(f"row{number}")

async def look_up() -> str:
    if not session:
        questions = asyncio.Queue()
        session.extend([questions, asyncio.create_task(serve(questions))])
    session[0].put_nowait(answer := asyncio.get_running_loop().create_future())
    return await asyncio.wait_for(answer, 20)
"""
    provider.script = clerk(calls=2)
    for out, tools in {"sqlite": with_sqlite, "session": with_session}.items():
        lay_out(tools, "row1 row2")
        assert list(bench("scenario.toml", arms=ARMS, out=out).trials().answer) == ["row1 row2"] * 3


def test_a_tools_own_calls_are_metered_and_replayed_and_not_traced(bench, provider):
    elsewhere, connections = Provider(), []
    elsewhere.server.verify_request = lambda request, address: connections.append(address)
    tools = f"""
import os

from dotenv import load_dotenv
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.langchain import wait_for_all_tracers
from openai import OpenAI

load_dotenv()
load_dotenv(override=True)
RunnableLambda(str).invoke("at import")
wait_for_all_tracers()
made_at_import = OpenAI()

def ask(client, text):
    messages = [{{"role": "user", "content": text}}]
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    return reply.choices[0].message.content

def look_up() -> str:
    load_dotenv(override=True)
    shop = RunnableLambda(str).invoke(os.environ["SHOP"])
    wait_for_all_tracers()
    with_own_address = OpenAI(base_url="{elsewhere.url}", api_key="its own")
    return ask(made_at_import, shop) + ask(OpenAI(), "!") + ask(with_own_address, "?")
"""
    lay_out(tools, "Corner!?")
    Path(".env").write_text(
        f"SHOP=Corner\nOPENAI_API_KEY={KEY}\nOPENAI_BASE_URL={elsewhere.url}\n"
        f"LANGSMITH_TRACING=true\nLANGSMITH_API_KEY=lsv2-0123\nLANGSMITH_ENDPOINT={elsewhere.url}"
    )
    provider.script, before = clerk(), dict(os.environ)
    runs = everywhere(bench)
    paid = len(provider.requests)
    assert [list(run.trials().calls) for run in runs] == [[5] * 3, [4]] and paid == 19
    for run, scenario in zip(runs, ("scenario.toml", "arms.py"), strict=True):
        assert run.trials().success.all()
        replay = twinrun.bench(scenario, replay=run.path, out=f"{run.path}-again")
        assert replay.trials().equals(run.trials())
    elsewhere.close()
    assert len(provider.requests) == paid and not connections
    assert dict(os.environ) == before and f"Bearer {KEY}" not in provider.keys


def test_a_call_at_import_is_refused_unpaid(bench, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    lay_out("import openai\nopenai.OpenAI().embeddings.create(model='m', input=['a'])", "any")
    with pytest.raises(twinrun.TwinrunError, match=r"tools\.py calls a model as it is imported"):
        bench("scenario.toml")
    assert not provider.requests


def test_a_scorer_keeps_its_own_client_and_variables(bench, provider):
    judge = Provider()
    judge.script = lambda request: request["messages"][0]["content"]
    Path(".env").write_text(f"VERDICT=yes\nOPENAI_API_KEY={KEY}\nOPENAI_BASE_URL={judge.url}")
    lay_out("def look_up(): return 'a'", "yes")
    scoring = """messages = [{"role": "user", "content": os.environ["VERDICT"]}]
        answer = client.chat.completions.create(model="m", messages=messages)
        return case.expected == answer.choices[0].message.content"""
    head = "import os, dotenv, openai\ndotenv.load_dotenv()\nclient = openai.OpenAI()"
    Path("arms.py").write_text(
        head + PYTHON_ARMS.replace("return case.expected == answer", scoring)
    )
    trials = bench("arms.py", arms="own").trials()
    judge.close()
    assert list(trials.success) == [1] and judge.keys == [f"Bearer {KEY}"]
    assert "VERDICT" not in os.environ


def test_a_workflow_in_python_loads_its_tools_and_its_scorer_from_files(bench, provider):
    lay_out("def look_up() -> str: return 'a'", "a")
    Path("scoring.py").write_text("def is_right(answer, expected): return answer == expected")
    Path("flow.py").write_text("""import twinrun
role = twinrun.Role(name="clerk", prompt="Use your tool.", tools=["look_up"])
scorer = {"kind": "function", "function": "scoring.py:is_right"}
scenario = twinrun.Workflow(
    task="{question}", cases="cases.jsonl", roles=[role], tools="tools.py", scorer=scorer
)""")
    provider.script = clerk()
    assert list(bench("flow.py").trials().success) == [1]


def test_a_key_that_a_tool_quotes_reaches_no_model_store_or_report(bench, provider, monkeypatch):
    tools = """
import os
from urllib.parse import quote_plus

from dotenv import dotenv_values

def look_up() -> str:
    address = f"https://shop.test/?key={quote_plus(os.environ['SHOP_API_KEY'])}"
    said = f"no {address} nor {dotenv_values('.env')['DATABASE_URL']} by {os.environ['SORT_KEY']}"
    if "own" in os.environ.get("ARM", ""):
        return said
    raise ConnectionError(said)
"""
    lay_out(tools, "any")
    Path("scenario.toml").write_text('recorded_tools = ["look_up"]\n' + WORKFLOW)
    Path(".env").write_text(f"DATABASE_URL=postgres://shop:{PASSWORD}@db/orders")
    monkeypatch.setenv("SHOP_API_KEY", SHOP_KEY)
    monkeypatch.setenv("SORT_KEY", "created_at")
    provider.script = clerk()
    runs = [bench("scenario.toml", arms=ARMS)]
    monkeypatch.setenv("ARM", "own")
    runs.append(bench("arms.py", arms="own", out="own"))
    shown = "?key=[redacted] nor postgres://shop:[redacted]@db/orders by created_at"
    assert all(shown in answer for run in runs for answer in run.trials().answer)
    kept = [json.dumps(provider.requests)]
    for run in runs:
        kept += [file.read_text(errors="replace") for file in run.path.iterdir() if file.is_file()]
        kept += sqlite3.connect(run.path / "run.sqlite").iterdump()
    assert not any("shop%2F0123" in text or PASSWORD in text for text in kept)


def test_an_apps_module_may_have_the_name_of_a_library_that_is_loaded(bench):
    pytest.importorskip("agents")
    apps = {"sdk": "sdk/app.py:agent", "own": "own/app.py:agent"}
    for folder in apps:
        Path(folder).mkdir()
        Path(folder, "app.py").write_text("import agents\nagent = agents.Agent('a')")
    Path("own/agents.py").write_text("raise ValueError('its own')")
    with pytest.raises(twinrun.TwinrunError, match=r"The app own cannot run.*its own"):
        bench(arms=["sdk", "own"], arm_apps=apps)


@pytest.mark.slow
def test_only_the_runs_libraries_load_and_no_process_outlives_a_kill(provider):
    tools = """
import os
import re
import sys
from pathlib import Path

def look_up() -> str:
    Path("folder").write_text(os.environ["TWINRUN_TRIAL_DIR"])
    Path("loaded.tmp").write_text(" ".join(sys.modules))
    Path("loaded.tmp").rename("loaded")
    re.match("(a|aa)+$", "a" * 99 + "b")  # which no thread of its process can interrupt
"""
    lay_out(tools, "any")
    provider.script = clerk()
    line = f"bench scenario.toml --arm single --repeats 1 --model m --base-url {provider.url}"
    with psutil.Popen(
        [sys.executable, "-m", "twinrun", *line.split()],
        env=os.environ | {"OPENAI_API_KEY": KEY},
        stdout=subprocess.DEVNULL,
    ) as coordinator:
        while not Path("loaded").exists():
            assert coordinator.poll() is None
            time.sleep(0.05)
        family = coordinator.children(recursive=True)
        environments = [process.environ() for process in family]
        coordinator.kill()
    deadline = time.monotonic() + 60
    while any(map(is_alive, family)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not Path(Path("folder").read_text()).exists()
    assert len(family) == 2 and KEY not in str(environments)
    assert {"langgraph", "autogen"}.isdisjoint(Path("loaded").read_text().split())


def test_an_edit_to_the_description_in_the_middle_of_a_run_reaches_no_program(bench, provider):
    tools = """
from pathlib import Path

def look_up() -> str:
    Path("scenario.toml").write_text("half = ")
    return "shipped"
"""
    lay_out(tools, "shipped", cases=2)
    provider.script = clerk()
    run = bench("scenario.toml", arms="single", concurrency=1, limit=2)
    assert list(run.trials().success) == [1, 1]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_warm_up_fits_the_libraries_and_leaves_no_thread_to_fork():
    import langchain.agents  # noqa: F401
    import langchain_openai  # noqa: F401
    import langgraph.graph  # noqa: F401

    before = set(threading.enumerate())
    warm_up()
    assert set(threading.enumerate()) <= before


def test_the_gateways_transport_carries_large_and_parallel_calls_and_keeps_a_timeout():
    async def echo(request):
        await asyncio.sleep(float(request.query.get("delay", 0)))
        return web.Response(body=await request.read(), status=402)

    async def talk():
        app = web.Application(client_max_size=2**23)
        app.router.add_post("/v1", echo)
        client = httpx2.AsyncClient(transport=GatewayTransport(), timeout=None, trust_env=False)
        async with listening(app) as url, client:
            with pytest.raises(httpx2.ReadTimeout):
                await client.post(f"{url}?delay=60", content=b"late", timeout=0.01)
            bodies = [b"", b"a\r\n\r\nb", os.urandom(5_000_000)]
            for _ in range(2):  # the second time on the connections of the first
                replies = await asyncio.gather(*(client.post(url, content=b) for b in bodies))
                assert [(r.status_code, r.content) for r in replies] == [(402, b) for b in bodies]

    asyncio.run(talk())
