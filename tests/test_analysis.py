"""Figures and verdicts, on made-up rows."""

import random
from dataclasses import fields, replace
from decimal import Decimal

import pytest

from twinrun.eval import stats
from twinrun.eval.rows import Row
from twinrun.eval.summary import summarise
from twinrun.report import tables, write_report

TEMPLATE = replace(
    Row(*[0] * len(fields(Row))),
    **{"scenario": "math", "repeat": 1, "turns": 1, "input_tokens": 90, "output_tokens": 10},
    **{"cost_usd": Decimal(1), "stop_reason": "finished", "false_approval": None},
)


def row(case, arm, success, **changes):
    return replace(TEMPLATE, case=str(case), arm=arm, success=success, **changes)


def summary_of(rows, model="m"):
    arms, repeats = list(dict.fromkeys(r.arm for r in rows)), max(r.repeat for r in rows)
    unset = ("seed", "temperature", "max_reply_tokens", "max_turns", "max_tokens", "max_cost")
    settings = dict.fromkeys((*unset, "timeout", "concurrency", "price_as", "base_url"))
    settings |= {"scenarios": ["math"], "arms": arms, "repeats": repeats, "model": model}
    meta = {"settings": settings, "price": "a price", "made": {"versions": {}}, "digests": {}}
    meta |= {"recorded": None, "halted": None, "refused_parameters": []}
    totals = {"cases": {"math": len({r.case for r in rows})}, "live": 1, "replayed": 0, "spent": 0}
    return summarise(rows, meta, totals)


def comparison(rows, metric):
    found = summary_of(rows)["scenarios"]["math"]["comparisons"]
    return next(entry for entry in found if entry["metric"] == metric)


def test_an_arms_figures():
    outcomes = {(1, 1): (1, "7"), (1, 2): (1, "7"), (2, 1): (1, "3"), (2, 2): (0, None)}
    rows = [row(case, "a", ok, repeat=n, answer=said) for (case, n), (ok, said) in outcomes.items()]
    arm = summary_of(rows)["scenarios"]["math"]["arms"]["a"]
    assert arm["pass_hat_k"] == {"1": 0.75, "2": 0.5}
    assert arm["agreement"] == {"success": 0.5, "answer": 1}
    assert (arm["metrics"]["success"]["value"], arm["metrics"]["tokens"]["value"]) == (0.75, 100)


def test_wilsons_interval_matches_its_textbook_value():
    estimate = stats.proportion([1] * 8 + [0] * 2)
    assert (estimate.low, estimate.high) == pytest.approx((0.4902, 0.9433), abs=1e-4)


def test_verdicts_name_the_better_arm():
    rows = [row(n, "a", 1, input_tokens=290) for n in range(30)] + [
        row(n, "b", n % 3 == 0) for n in range(30)
    ]
    assert comparison(rows, "success").items() >= {"value": 2 / 3, "verdict": "a"}.items()
    assert comparison(rows, "tokens").items() >= {"value": 3, "verdict": "b"}.items()
    assert comparison(rows, "turns")["verdict"] == "equivalent"
    (finding,) = tables.findings(summary_of(rows)["scenarios"]["math"])
    assert finding == "a succeeds more often than b, but b uses fewer tokens than a."


def test_a_few_cases_decide_nothing_however_often_they_are_repeated():
    rows = [
        row(case, arm, int(arm == "a"), repeat=n, turns=1 + (arm == "a"))
        for case in range(3)
        for arm in "ab"
        for n in range(1, 51)
    ]
    assert {c["verdict"] for c in summary_of(rows)["scenarios"]["math"]["comparisons"]} == {
        "undecided"
    }


def test_a_verdict_that_lost_trials_could_reverse_is_withheld():
    rows = [row(n, arm, int(arm == "a")) for n in range(15) for arm in "ab"]

    def with_lost(count):
        lost = [row(99 + n, "a", None, stop_reason="provider_error") for n in range(count)]
        return comparison(rows + lost + [row(99 + n, "b", 1) for n in range(count)], "success")

    assert (with_lost(1)["verdict"], with_lost(1)["value"]) == ("a", 1)
    assert with_lost(15)["verdict"] == "undecided" and "withheld" in with_lost(15)


def test_equal_arms_rarely_get_a_winner_and_the_interval_covers_zero():
    rng, winners, covered = random.Random(1), 0, 0
    for _ in range(200):
        rows = [
            row(n, arm, int(rng.random() < 0.7), input_tokens=int(100 * rng.lognormvariate(0, 0.7)))
            for n in range(16)
            for arm in "ab"
        ]
        found = summary_of(rows)["scenarios"]["math"]["comparisons"]
        winners += any(entry["verdict"] in ("a", "b") for entry in found)
        covered += found[0]["low"] <= 0 <= found[0]["high"]
    assert winners <= 10 and covered >= 186


def test_users_and_models_text_stays_text(tmp_path):
    markup = "<script>alert(1)</script> | [x](y) ![](z) $a$"
    rows = [row("=1+1", "a", 1), row("x", "a", None, stop_reason="provider_error", detail=markup)]
    write_report(rows, summary_of(rows, model=markup), tmp_path)
    html, markdown = ((tmp_path / name).read_text() for name in ("report.html", "report.md"))
    assert "<script" not in html and "&lt;script&gt;" in html
    assert "<script>" not in markdown and "[x](y)" not in markdown and r"\<script\>" in markdown
    assert "math,'=1+1,a" in (tmp_path / "trials.csv").read_text()
