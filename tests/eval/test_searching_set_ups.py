"""`twinrun sweep --until-decided`, and reports of many set-ups. The replies are scripted."""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
from common import write_lines
from provider import error

import twinrun
from twinrun.analysis.decision.rule import Drivers, Rule
from twinrun.analysis.rows import Results, Row
from twinrun.analysis.summary import summarise
from twinrun.report.explanation import explain

SCENARIO = """
cases = "cases.jsonl"
task = "{question}"
[[roles]]
name = "planner"
prompt = "Plan."
[[roles]]
name = "solver"
prompt = "Solve."
[scorer]
kind = "numeric"
"""
SMALL, LARGE = "gpt-4o-mini", "gpt-4o"


def only_the_large_solver_is_right(request):
    if "Plan." in request["messages"][0]["content"]:
        return "A plan."
    return f"Answer: {int(request['model'] == LARGE)}"


def questions(count):
    cases = [{"id": f"q{n}", "question": f"Q{n}", "answer": 1} for n in range(count)]
    return write_lines(Path("cases.jsonl"), cases)


@pytest.mark.slow
def test_a_search_finds_each_roles_model_and_is_a_run_like_any_other(cli, provider):
    provider.script = only_the_large_solver_is_right
    Path("scenario.toml").write_text(SCENARIO)
    questions(24)
    line = f"sweep scenario.toml --model {SMALL} --base-url {provider.url} --arm graph --repeats 1"
    line += f" --vary model.solver={SMALL},{LARGE} --vary max-turns=1,2 --until-decided --out run"
    status, output = cli(f"{line} --budget 0.002 --dry-run")
    output = " ".join(output.split())
    assert status == 0 and "96 trials" in output and "first stage is 64 trials" in output
    assert "which is more than the budget" in output and "likely to stop" not in output
    assert not provider.requests and not Path("run").exists()

    rule = "--min-success 60% --value-of-success 1"
    status, output = cli(f"{line} {rule} --budget 0.001 --concurrency 1")
    assert status == 3 and "budget" in output and "so they tend to flatter it" in output
    stopped, report = twinrun.Run("run"), Path("run/report.md").read_text()
    (next_step,) = re.findall(r"\*\*Next:.*", report)
    assert "Raise --budget" in next_step and "resume" in next_step and "cases" not in next_step
    most_cases = stopped.trials().groupby("arm").size().max()
    assert most_cases < 16 and re.search(rf"\(cases: (up to )?{most_cases}\)", output)
    (race,) = re.findall(r"\*\*Race:.*", report)
    (dollars,) = map(float, re.findall(r"\$(\d+\.\d+)", race))
    assert dollars == pytest.approx(stopped.summary["spent_usd"], rel=0.01)

    status, output = cli(line)
    assert status == 0 and "6 cases that had no part in choosing it" in output
    assert "| 6 held back, of 22 |" in Path("run/report.md").read_text()
    kept = twinrun.Run("run").summary["settings"]
    assert (kept["drivers"], kept["value_of_success"]) == ({"min_success": 0.6}, 1)
    assert "with 0 left to run" in cli(f"{line} --dry-run")[1]
    run, winner = twinrun.Run("run"), f"graph:model.solver={LARGE},run.max-turns=2"
    (found,) = run.summary["scenarios"].values()
    assert found["pick"]["arm"] == found["race"]["winner"] == found["frontier"][-1] == winner
    assert (found["race"]["trials"], found["race"]["full_trials"]) == (64, 96)
    # One plan and two solutions for each case of the race, and then the winner alone.
    assert len(provider.requests) == 16 * 3 + 6 * 2
    assert not run.summary["warnings"]
    assert twinrun.bench(replay="run").trials().equals(run.trials())
    (record,) = twinrun.write_adr("run", folder="adr")
    for file in (record, Path("run/report.md"), Path("run/report.html")):
        assert "no part in choosing it" in file.read_text()
        assert "--config run-drivers.toml" in file.read_text()
    (writing,) = re.findall(r"printf .*", record.read_text())
    subprocess.run(["sh", "-c", writing], check=True)
    assert tomllib.loads(Path("run-drivers.toml").read_text()) == {"drivers": kept["drivers"]}
    assert twinrun.compare(twinrun.write_baseline("run"), "run", decisions=record).passed
    assert cli("generate run --out app")[0] == 0 and LARGE in Path("app/app.py").read_text()


@pytest.mark.slow
def test_a_killed_search_resumes_to_the_same_pick_and_pays_for_nothing_twice(provider):
    def answer(request):
        number = int(request["messages"][1]["content"].partition("Q")[2][:2].strip())
        return f"Answer: {int(number % (3 if request['model'] == LARGE else 2) > 0)}"

    def answer_until_the_second_stage(request):
        if len(provider.requests) > 2 * 16 + 3:
            os.kill(search.pid, signal.SIGKILL)
        return answer(request)

    given = {"cases": questions(32), "base_url": provider.url, "arms": ["single"], "repeats": 1}
    given |= {"vary": [f"model={SMALL},{LARGE}"], "until_decided": True, "concurrency": 1}
    provider.script = answer_until_the_second_stage
    program = "import json, sys, twinrun; twinrun.sweep('math', **json.loads(sys.argv[1]))"
    arguments = json.dumps(given | {"out": "killed"}, default=str)
    with subprocess.Popen([sys.executable, "-c", program, arguments]) as search:
        assert search.wait() == -signal.SIGKILL
    provider.script, in_flight = answer, provider.requests.pop()
    resumed = twinrun.sweep("math", out="killed", **given)
    paid = provider.requests.copy()
    provider.requests.clear()
    whole = twinrun.sweep("math", out="whole", **given)
    assert paid == provider.requests and in_flight in paid
    ours, theirs = (run.summary["scenarios"]["math"] for run in (resumed, whole))
    assert (ours["pick"], ours["race"]) == (theirs["pick"], theirs["race"])

    trials, winner = whole.trials(), theirs["race"]["winner"]
    held_back = trials[~trials.case.duplicated(keep=False)]
    assert set(held_back.arm) == {winner} and len(held_back) == 8
    assert theirs["arms"][winner]["metrics"]["success"]["value"] == held_back.success.mean()
    assert held_back.success.mean() != trials[trials.arm == winner].success.mean()
    assert set(trials.model) == {SMALL, LARGE}


@pytest.mark.slow
def test_a_race_goes_on_past_a_case_that_a_filter_refuses_but_not_past_an_outage(provider):
    def refusing(is_refused):
        def answer(request):
            number = int(request["messages"][1]["content"].partition("Q")[2][:2].strip())
            if request["model"] == SMALL and is_refused(number):
                return error(400, "The prompt was filtered.", "content_filter")
            return f"Answer: {int(request['model'] == SMALL)}"

        return answer

    given = {"cases": questions(20), "base_url": provider.url, "arms": ["single"], "repeats": 1}
    given |= {"vary": {"model": f"{SMALL},{LARGE}"}, "until_decided": True, "out": "run"}
    provider.script = refusing(lambda number: number % 2)
    assert not twinrun.sweep("math", **given).summary["scenarios"]["math"]["race"]["winner"]
    lost = twinrun.Run("run").trials().query("stop_reason == 'provider_error'").case.iloc[0]
    provider.script = refusing(lambda number: f"q{number}" == lost)
    summary = twinrun.sweep("math", **given).summary
    assert summary["scenarios"]["math"]["race"]["winner"] == f"single:run.model={SMALL}"
    assert summary["trials"] == {"planned": 2 * 16 + 4, "scored": 2 * 16 + 3, "unfinished": 0}


@pytest.mark.parametrize(("solved", "grade"), [(9, "clear"), (3, "likely")])
def test_a_winner_is_held_to_its_drivers_on_the_cases_that_were_held_back(solved, grade):
    def rows(arm, outcomes):
        return [
            Row("s", str(n), arm, 1, won, cost_usd=Decimal(1)) for n, won in enumerate(outcomes)
        ]

    winner = rows("a", [1] * 36 + [1] * solved + [0] * (12 - solved))
    results = Results.of(
        winner + rows("b", [0] * 36),
        looks=5,
        raced_cases={"s": 48},
        confirming={row.id for row in winner[36:]},
    )
    summary = summarise(results, Rule(3, Drivers(min_success=0.78)))
    told = explain(summary, "s")
    assert f"success is {solved / 12:.0%} (" in told.warnings and "wrong side" in told.warnings
    assert summary.scenarios["s"].pick.grade == grade and "from 12 to 36" in told.race


def test_a_roles_model_varies_only_in_the_descriptions_that_have_the_role():
    Path("scenario.toml").write_text(SCENARIO)
    Path("plan.toml").write_text('format = 2\n[[roles]]\nname = "checker"\nprompt = "Check."')
    questions(1)
    vary = {"model.checker": [SMALL, LARGE], "graph:workflow": ["scenario.toml", "plan.toml"]}
    given = {"model": SMALL, "arms": ["graph"], "repeats": 1}
    assert twinrun.dry_run("scenario.toml", vary=vary | {"max_turns": 3}, **given)["trials"] == 3


def test_a_roles_model_varies_in_every_design_that_has_the_role():
    given = {"model": SMALL, "all_designs": True, "limit": 1, "repeats": 1}
    vary = [f"model.refunds={SMALL},{LARGE}"]
    for until_decided in (False, True):
        found = twinrun.dry_run("support", vary=vary, until_decided=until_decided, **given)
        assert found["trials"] == 3 * 2 + 2  # `single` and `skills` are one agent
    with pytest.raises(twinrun.TwinrunError, match="no arm has the role 'refund'"):
        twinrun.dry_run("support", vary=["model.refund=a,b"], **given)


def test_a_report_of_many_set_ups_leads_with_the_pick_and_the_frontier(cli):
    def results(arms):
        rows = [
            {"case": case, "arm": f"a{arm}", "success": int(case < arm % 9), "cost_usd": 1 + arm}
            for arm in range(arms)
            for case in range(10)
        ]
        pd.DataFrame(rows).to_csv("results.csv", index=False)
        return cli("report results.csv --out report")

    status, output = results(32)
    assert status == 0 and "The report has the other" in output
    (found,) = json.loads(Path("report/summary.json").read_text())["scenarios"].values()
    assert found["frontier"] == [f"a{n}" for n in range(1, 9)] and len(found["arms"]) == 32
    assert all(found["pick"]["arm"] in (pair["a"], pair["b"]) for pair in found["comparisons"])
    assert "All 32 arms" in Path("report/report.html").read_text()
    status, output = results(201)
    assert status == 2 and "a report holds 200" in output
