"""`twinrun sweep`, with scripted replies."""

from pathlib import Path

import pandas as pd
import pytest
from common import code, write_lines
from made_up import row
from provider import Reply, in_thread
from suite import first_case, player, role_of

import twinrun
from twinrun.analysis.decision.rule import Drivers, Rule
from twinrun.analysis.decision.sweep import assess
from twinrun.core.trial import Label
from twinrun.report.sweep import explain_sweep


def solves_at(request):
    """A case's question says at which try its code works. A try builds on the last one's error."""
    wanted, last = int(request["messages"][1]["content"][0]), request["messages"][-1]["content"]
    if "TERMINATE" in last:
        return "TERMINATE"
    attempt = 1 + int(last.partition("'try")[2][:1] or 0)
    return code("print(42)" if attempt == wanted else f"print(try{attempt})")


@pytest.fixture
def live(provider):
    provider.script = solves_at
    cases = [{"id": n, "question": n, "answer": 42} for n in "129"]
    settings = {"model": "gpt-4o-mini", "base_url": provider.url, "repeats": 1}
    return settings | {"cases": write_lines(Path("cases.jsonl"), cases)}


def rows(folder, label=""):
    table = pd.read_csv(Path(folder, "trials.csv"))
    table = table[table.arm.str.endswith(label)].reset_index(drop=True)
    return table.assign(arm=table.arm.str.removesuffix(label))


@pytest.mark.slow
def test_its_rows_equal_separate_runs_and_cost_one_run_at_the_highest_cap(live, provider):
    live["arms"] = ["conversation", "graph"]
    done = twinrun.sweep("math", vary=["max-turns=1..3"], min_success=0.6, out="sweep", **live)
    paid, provider.ledger = provider.ledger, []
    for cap in (3, 2, 1):
        alone = twinrun.bench("math", max_turns=cap, **live)
        if cap == 3:
            assert sorted(map(str, paid)) == sorted(map(str, provider.ledger))
            assert done.summary["spent_usd"] == alone.summary["spent_usd"]
        swept = rows("sweep", f" max-turns={cap}")
        assert swept.drop(columns="seconds").equals(rows(alone.path).drop(columns="seconds"))
    assert done.summary["charged_calls"] == len(provider.ledger)
    found = done.summary["scenarios"]["math"]
    assert found["pick"]["arm"] == found["cheapest"] == "graph max-turns=2"
    assert "<svg" in Path("sweep/sweep.html").read_text()


@pytest.mark.slow
def test_options_share_a_prefix_and_models_do_not(live, provider):
    vary = {"conversation:stop": ["sturdy", "check"], "model": ["gpt-4o-mini", "gpt-4o"]}
    done = twinrun.sweep("math", vary=vary, arms=["conversation"], max_turns=4, **live)
    set_ups = done.summary["scenarios"]["math"]["set_ups"]
    assert next(iter(set_ups)) == "conversation:stop=check model=gpt-4o-mini" and len(set_ups) == 4
    assert len(provider.requests) == 2 * (2 + 3 + 4)
    dear, cheap = (set_ups[f"conversation:stop=check model={m}"] for m in ("gpt-4o", "gpt-4o-mini"))
    assert dear["cost_usd"]["value"] == pytest.approx(cheap["cost_usd"]["value"] * 2.5 / 0.15)


def test_a_lower_cap_charges_parallel_calls_as_a_live_run_would(provider):
    right = player("contract-review", first_case("contract-review"))
    provider.script = lambda r: Reply(right(r), delay=0.3 * (role_of(r) == "author"))
    live = {"model": "gpt-4o-mini", "base_url": provider.url, "arms": ["graph"], "limit": 1}
    first = twinrun.bench("contract-review", repeats=1, out="run", **live).calls().iloc[0]
    cap = first.input_tokens + first.output_tokens + 1
    twinrun.sweep(replay="run", vary={"max_tokens": [cap]}, out="sweep")
    (swept,) = rows("sweep").itertuples()
    assert (swept.turns, swept.sequential_calls, swept.stop_reason) == (3, 2, "token_limit")


@pytest.mark.slow
def test_one_budget_holds_for_the_sweep_and_it_resumes(cli, provider):
    provider.script = in_thread("Answer: 1")
    line = f"sweep math --model m --base-url {provider.url} --price 1000,0 --arm single --limit 2"
    line += " --repeats 1 --concurrency 1 --vary temperature=0,0.5,1 --out sweep"
    status, output = cli(f"{line} --budget 0.25")
    assert status == 3 and "budget of $0.25 is spent" in output and "incomplete" in output
    spent = sum(usage["prompt_tokens"] for usage in provider.ledger) / 1000
    assert spent < 0.25 and len(provider.ledger) == 2
    assert cli(line)[0] == 0 and len(provider.ledger) == 6


@pytest.mark.slow
def test_it_sweeps_a_shipped_recording_with_no_model(cli):
    status, output = cli("sweep math --arm graph --limit 3 --repeats 1 --value-of-success 2")
    assert status == 0 and "graph max-turns=4" in output and "Calls sent: 0." in output
    (page,) = Path("runs").glob("*/sweep.html")
    assert "a success is worth $2" in page.read_text()


def test_it_does_not_offer_to_resume_what_the_recording_lacks(cli):
    status, output = cli("sweep math --arm single --limit 1 --repeats 1 --vary temperature=0.1")
    assert status == 3 and "Incomplete. `--replay" in output and "To resume" not in output


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--vary seed=1,2", "The settings that can vary"),
        ("--vary max-turns=", "is not understood"),
        ("--vary graph:=1", "is not understood"),
        ("--vary model.coder=a,b,model.critic=a,b", "Give one --vary for each"),
        ("--min-success most --dry-run", "--min-success"),
        ("--vary max-turns=0..2", "--max-turns cannot be '0'"),
        ("--vary max-turns=1..999", "Give fewer values"),
        ("--vary graph:history=some", "has no option"),
        ("--vary model=gpt-4o,gpt-4o-mini", "OPENAI_API_KEY is not set"),
    ],
)
def test_bad_input_writes_nothing(cli, flags, words):
    status, output = cli(f"sweep {flags}")
    assert status == 2 and words in output and not list(Path().iterdir())


def test_the_frontier_and_the_cheapest_set_up_that_meets_the_bar():
    made = {"poor": (1, 5), "near": (2, 8), "wasteful": (3, 7), "sure": (4, 10), "free": (0.5, 0)}
    set_ups = {
        name: [row(n, name, n % 10 < rate, cost_usd=cost) for n in range(40)]
        for name, (cost, rate) in made.items()
    }

    def assessed(margin=10, **drivers):
        labels = {name: Label("graph") for name in set_ups}
        return assess(set_ups, labels, 40, Rule(margin, Drivers(**drivers)))

    found = assessed(min_success=0.75)
    on_frontier = [name for name, set_up in found.set_ups.items() if set_up.on_frontier]
    assert on_frontier == ["poor", "near", "sure"]
    assert (found.pick.arm, found.cheapest, found.cheapest_shown) == ("near", "near", "sure")
    warnings = explain_sweep(found).warnings
    assert "not shown to meet every driver: success is 80% (64% to 91%)" in warnings
    assert "If no risk is acceptable, sure is shown to meet the bar" in warnings
    assert assessed().cheapest == assessed(value_of_success=100).cheapest == "sure"
    assert assessed(25).cheapest == assessed(value_of_success=5).cheapest == "near"
    set_ups["near again"] = set_ups["near"]  # a cap that no trial reached
    assert assessed(min_success=0.75).pick == found.pick
