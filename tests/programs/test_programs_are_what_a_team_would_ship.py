"""Each engine's project runs on its own, and sends what was measured. Replies are scripted."""

import json
import os
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from common import ROOT
from firm import ON_EACH_ENGINE
from help_desk import help_desk
from obedient import calls, instructions, text_of, tools_of
from ruff import find_ruff_bin
from triager import reviewer, triager

import twinrun
from twinrun.arms.registry import KINDS
from twinrun.core.trial import TrialId
from twinrun.gateway.replay import canonical
from twinrun.scenarios.builtin import WORKFLOWS
from twinrun.store import Store

pytestmark = pytest.mark.slow
ARMS = [*ON_EACH_ENGINE, "single"]
LED_BY_ONE_AGENT = [
    f"{kind.pattern}:engine={kind.engine}" for kind in KINDS if kind.fold and kind.engine
]

SCENARIOS = {
    # The case that it runs, what is then typed, and the last reply.
    "support": (1, None, "That is done."),
    "triage": (0, [""], '"priority": "high"'),
    "review": (0, [], "It comes on Thursday."),
}
ON_ITS_OWN = """
import io, json, os, runpy, sys

sys.modules["twinrun"] = None  # which makes any import of it fail
for folder, arguments, typed in json.loads(sys.argv[1]):
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.argv, sys.stdin = ["app.py", *arguments], io.StringIO(typed)
    try:
        runpy.run_path("app.py", run_name="__main__")
    except SystemExit as ending:
        print(ending)
    print("(the end)")
"""


def model(request):
    said = text_of(request)
    if "What we know" in said:
        return reviewer(request)
    return triager(request) if "Ticket from" in said else help_desk(request)


def with_reviewers_model(arm):
    return f"{arm}{',' if ':' in arm else ':'}model.reviewer=gpt-4o"


def comparable(requests):
    """Without the ids of tool calls, the gateway's seed, or the order of parallel calls."""
    kept = ({k: v for k, v in canonical(request).items() if k != "seed"} for request in requests)
    return sorted(re.sub(r"call_\w+", "ID", json.dumps(sent, sort_keys=True)) for sent in kept)


def test_each_project_passes_ruff_and_sends_on_its_own_what_was_measured(bench, provider):
    provider.script = model
    measured, starts, replies, unanswered, mixed = [], [], [], [], []
    for name, (place, typed, reply) in SCENARIOS.items():
        arms = [*ARMS, *LED_BY_ONE_AGENT] if name == "support" else ARMS
        scenario = twinrun.load_scenario(WORKFLOWS / name)
        case = scenario.cases(2, 0)[place]
        only_that_case = {"limit": place + 1, "shard": f"{place + 1}/{place + 1}"}
        run = bench(str(WORKFLOWS / name), arms=arms, out=f"run-{name}", **only_that_case)
        with Store.reading(run.path) as store:
            measured += [request for trial in store.outcomes() for request in store.requests(trial)]
        arguments = [scenario.task(case.input)]
        if state := scenario.first_state(case.input):
            Path(f"{name}.json").write_text(json.dumps(state))
            arguments += ["--state", f"../{name}.json"]
        lines = "".join(f"{line}\n" for line in (case.input.replies if typed is None else typed))
        for number, arm in enumerate(arms):
            starts.append([project(name, arm, f"{name}-{number}"), arguments, lines])
            replies.append(reply)
            if name == "triage":  # a ticket whose lead never answers
                unanswered.append([starts[-1][0], arguments, ""])
            if name == "review":
                own = project(name, with_reviewers_model(arm), f"mixed-{number}")
                mixed.append([own, arguments, ""])
    provider.requests.clear()

    settings = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none", "NO_PROXY": "127.0.0.1"}
    # AgentChat warns that this provider, unlike OpenAI, puts no date in a model's name.
    settings["PYTHONWARNINGS"] = "ignore:Resolved model mismatch"
    done = subprocess.run(
        [sys.executable, "-c", ON_ITS_OWN, json.dumps(starts + unanswered + mixed)],
        env=os.environ | settings | {"OPENAI_MODEL": "gpt-4o-mini"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert comparable(provider.requests[: len(measured)]) == comparable(measured)
    outputs = iter(done.stdout.split("(the end)"))
    for reply in replies:
        assert reply.replace(" ", "") in next(outputs).strip().splitlines()[-1].replace(" ", "")
    for _, (ticket, *_), _ in unanswered:
        printed = next(outputs)
        assert "The input ended before the question was answered." in printed and ticket in printed
    for request in provider.requests[len(measured) :]:
        is_reviewer = "Approve" in instructions(request)
        assert request["model"] == ("gpt-4o" if is_reviewer else "gpt-4o-mini")
    programs = [f"{folder}/app.py" for folder, _, _ in starts]
    for check in (["check"], ["format", "--check"]):
        subprocess.run([find_ruff_bin(), *check, "--no-cache", *programs], check=True)
    lengths = [len(file.read_text().splitlines()) for file in Path().glob("support-*/app.py")]
    assert max(lengths) <= 120


def project(scenario, arm, folder):
    twinrun.generate(WORKFLOWS / scenario, arm=arm, out=folder)
    return str(Path(folder).resolve())


def stumbling_desk(request):
    """It first looks up an order that does not exist, so that a tool's error is compared too."""
    sent = json.dumps(request["messages"])
    if "get_order" in tools_of(request) and "cancel orders" in sent and "Z9" not in sent:
        return calls(("get_order", {"order_id": "Z9"}))
    return help_desk(request)


def test_each_sends_what_a_program_from_its_librarys_docs_sends(bench, provider):
    folder, docs = ROOT / "tests" / "support" / "from_the_docs", {}
    for arm in [*ARMS, *LED_BY_ONE_AGENT]:
        design, _, engine = arm.partition(":engine=")
        docs[arm] = "_".join(filter(None, [engine.replace("-", "_"), design]))
    apps = {f"docs-{name}": f"{folder / name}.py:build" for name in docs.values()}
    provider.script = stumbling_desk
    run = bench("support", arms=list(docs), arm_apps=apps, limit=2)
    rows = run.trials()
    assert set(rows.stop_reason) == {"finished"}, list(rows.detail)
    assert rows.groupby("arm").tool_errors.any().all()
    with Store.reading(run.path) as store:
        for case, arm in product(set(rows.case), docs):
            ours, theirs = (
                comparable(store.requests(TrialId("support", case, own, 1)))
                for own in (arm, f"docs-{docs[arm]}")
            )
            assert ours == theirs, arm
