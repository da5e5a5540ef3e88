"""Fewer paid trials, and a run split into shards. The replies are scripted."""

from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from common import benchmark, code, write_lines
from provider import Reply, turn

import twinrun
from twinrun import TwinrunError
from twinrun.analysis.decision import race
from twinrun.analysis.decision.deciding import Chooser
from twinrun.analysis.decision.rule import Drivers, Rule
from twinrun.analysis.rows import Results, Row
from twinrun.analysis.sources import baseline
from twinrun.analysis.summary import summarise
from twinrun.eval.planning.shipped import RECORDINGS
from twinrun.report.adr.log import Stamp
from twinrun.report.gate.comparison import check_decision
from twinrun.store import Store

ARMS = ["single", "single:model.coder=gpt-4o"]
RACED = 2 * 16 + 15
"""Both arms on the first stage, and then the winner on the quarter of 60 that was held back."""
GREETING = 'cases = "cases.csv"\ntask = "{text}"\n[[roles]]\nname = "a"\nprompt = "Greet."\n'


def judged(rubric="Kind.", model="gpt-4o"):
    scorer = f'[scorer]\nkind = "judge"\nrubric = "{rubric}"\nmodel = "{model}"'
    Path("scenario.toml").write_text(GREETING + scorer)
    return "scenario.toml"


def rows(arm, solved, cost=1, seconds=None):
    return [
        Row("s", str(n), arm, 1, int(won), 1, 1, 100, 0, 100, 0, Decimal(cost), seconds)
        for n, won in enumerate(solved)
    ]


@pytest.mark.slow
def test_until_decided_stops_once_settled_and_a_resume_or_replay_stops_there_too(bench, provider):
    provider.script = lambda request: "Answer: 0" if request["model"] == "gpt-4o" else "Answer: 1"
    cases = write_lines(
        Path("cases.jsonl"), [{"question": f"Q{n}", "answer": 1} for n in range(60)]
    )
    settings = {"cases": cases, "limit": None, "arms": ARMS, "until_decided": True}
    run = bench(**settings)
    assert run.summary["complete"] and len(provider.requests) == len(run.trials()) == RACED
    assert run.summary["scenarios"]["math"]["advice"]["recommended"] == ["single"]
    assert any("allow for 6 looks" in caveat for caveat in run.summary["caveats"])
    assert bench(**settings).trials().equals(run.trials()) and len(provider.requests) == RACED
    assert twinrun.bench(replay="run").trials().equals(run.trials())
    with pytest.raises(TwinrunError, match="--repeats cannot change"):
        bench(**settings, repeats=2)
    write_lines(cases, [{"question": f"Q{n}", "answer": 1} for n in range(70)])
    with pytest.raises(TwinrunError, match="cases of math cannot grow"):
        bench(**settings)


@pytest.mark.slow
def test_a_replay_or_a_resume_keeps_the_stops_that_another_releases_rule_made(
    bench, provider, monkeypatch
):
    provider.script = lambda request: "Answer: 0" if request["model"] == "gpt-4o" else "Answer: 1"
    cases = write_lines(Path("c.jsonl"), [{"question": f"Q{n}", "answer": 1} for n in range(30)])
    settings = {"cases": cases, "limit": None, "arms": ARMS, "until_decided": True}

    def slower_rule(chooser, taken, cases):
        return {arm: 20 for arm in taken if taken[arm] < 20}

    with monkeypatch.context() as patch:
        patch.setattr(race, "next_stage", slower_rule)
        recorded = bench(**settings).trials()
    assert len(recorded) == 2 * 20 + 7
    assert twinrun.bench(replay="run").trials().equals(recorded)
    assert bench(**settings).trials().equals(recorded)


@pytest.mark.slow
def test_until_decided_is_not_misled_by_a_file_with_the_easy_cases_first(bench, provider):
    def script(request):
        is_hard = "Hard" in request["messages"][1]["content"]
        return "Answer: 0" if is_hard and request["model"] != "gpt-4o" else "Answer: 1"

    provider.script = script
    cases = [{"question": f"{'Easy' if n < 40 else 'Hard'} {n}", "answer": 1} for n in range(100)]
    file = write_lines(Path("cases.jsonl"), cases)
    run = bench(cases=file, limit=None, arms=ARMS, until_decided=True, margin=10)
    pick = run.summary["scenarios"]["math"]["pick"]
    assert (pick["arm"], pick["grade"]) == (ARMS[1], "clear") and len(run.trials()) <= 2 * 24 + 25
    resumed = bench(cases=file, limit=None, arms=ARMS, until_decided=True)
    assert resumed.summary["margins"]["success"] == 0.1


def next_stage(trials, cases=400, **drivers):
    seen = Results.of(trials, looks=6)
    arms = seen.grouped()["s"]
    taken = {arm: len(own) for arm, own in arms.items()}
    return race.next_stage(Chooser.of(arms, seen, Rule(10, Drivers(**drivers))), taken, cases)


def solving(share):
    return [n % 27 < share * 27 for n in range(54)]


def test_it_stops_at_a_clear_pick_without_telling_the_losers_apart():
    losers = rows("b", [1, 0] * 8, cost=2) + rows("c", [0, 1] * 8, cost=2)
    assert not next_stage(rows("a", [1] * 16) + losers)
    assert not next_stage(losers, min_success=0.95)
    assert next_stage(losers, min_success=0.5)


def test_the_next_stage_goes_to_the_arms_that_settle_most_for_a_dollar():
    close = rows("a", solving(0.74)) + rows("b", solving(0.8), cost=2)
    assert next_stage(close + rows("c", solving(0.4), cost=2)) == {"a": 61, "b": 61}
    assert "c" in next_stage(close + rows("c", solving(0.8), cost=2))
    assert "c" not in next_stage(close + rows("c", solving(0.8), cost=20))


def test_an_arm_that_is_too_dear_for_what_it_could_settle_does_not_run_on():
    close = rows("a", solving(0.74)) + rows("b", solving(0.8), cost=2)
    losers = [own for arm in "cdefghijkl" for own in rows(arm, solving(0.1), cost=1)]
    assert "b" in next_stage(close + losers)
    dear = rows("a", solving(0.74)) + rows("b", solving(0.8), cost=200)
    assert "b" not in next_stage(dear + losers)


def test_arms_that_stopped_early_do_not_tip_the_pick_to_a_dearer_arm():
    rng = np.random.default_rng(34)  # a world in which the forecast alone would stop too soon
    shares = {"cheap": 0.755, "dear": 0.77} | {f"other{n}": 0.72 for n in range(4)}
    difficulty, trials = rng.random(300), {}
    for arm, share in shares.items():
        ranks = (difficulty + rng.normal(0, 0.15, 300)).argsort().argsort()
        trials[arm] = rows(arm, ranks < share * 300, cost=1 if arm == "cheap" else 5)
    taken, stage = {}, dict.fromkeys(shares, 16)
    while stage:
        taken |= stage
        seen = Results.of([row for arm in taken for row in trials[arm][: taken[arm]]], looks=14)
        chooser = Chooser.of(seen.grouped()["s"], seen, Rule(3))
        stage = race.next_stage(chooser, taken, 300)
    assert chooser.pick.arm == "cheap" and min(taken.values()) < max(taken.values())


def test_the_winner_is_measured_on_cases_that_no_arm_has_run():
    for cases, early, at_the_last in [(16, 0, 0), (60, 15, 15), (500, 50, 30)]:
        assert race.confirming_cases({"a": 16, "b": 16}, cases) == early
        assert race.confirming_cases({"a": 16, "b": race.looks(cases)[-1]}, cases) == at_the_last


def test_a_race_does_not_end_without_a_pick_for_want_of_shared_cases():
    elsewhere = [replace(own, case=f"x{own.case}") for own in rows("b", [0, 0, 0, 1] * 4, cost=2)]
    assert next_stage(rows("a", [1] * 16) + elsewhere) == {"a": 20, "b": 20}


def test_a_cheap_arm_that_may_do_more_harm_does_not_end_the_race():
    cheap, safe = rows("cheap", [1] * 54), rows("safe", [1] * 54, cost=3)
    assert not next_stage(cheap + safe)
    cheap = [replace(row, harmful=int(row.case == "0")) for row in cheap]
    assert next_stage(cheap + [replace(row, harmful=0) for row in safe]).keys() == {"cheap", "safe"}


@pytest.mark.slow
def test_arms_that_stop_at_different_counts_are_judged_on_the_cases_they_share(
    bench, dry_run, provider
):
    def script(request):
        number = int(request["messages"][1]["content"].partition("Q")[2][:2])
        missed = {"gpt-4o-mini": [1, 3], "gpt-4.1-mini": [2]}.get(
            request["model"], range(number + 1)
        )
        return f"Answer: {int(number not in missed or number == 0)}"

    provider.script = script
    cases = [{"question": f"Q{n:02}", "answer": 1} for n in range(32)]
    arms = [*ARMS, "single:model.coder=gpt-4.1-mini"]
    settings = {"cases": write_lines(Path("cases.jsonl"), cases), "limit": None, "arms": arms}
    settings["until_decided"] = True
    run = bench(**settings)
    assert list(run.summary["scenarios"]["math"]["cases_by_arm"].values()) == [24, 16, 16]
    assert dry_run(**settings)["trials_left"] == 0 and len(provider.checks) == 1
    (record,) = twinrun.write_adr("run", folder="adr", min_success=0.5)
    for file in (record, Path("run/report.md"), Path("run/report.html")):
        assert "means are over different cases" in file.read_text()
    kept = twinrun.write_baseline("run")
    assert baseline.read_baseline(kept).looks == 3
    found = twinrun.compare(kept, "run", decisions=record)
    assert found.passed and "ran with --until-decided" in found.markdown()


def test_a_decision_falls_to_a_rival_that_was_settled_early():
    stamp = Stamp(
        scenario="s", options=["a", "b"], chosen="a", margin=10, drivers=Drivers(), ahead=[]
    )
    (file := Path("record.md")).write_text(stamp.comment())
    new = Results.of(rows("a", [1] + [0] * 15) + rows("b", [1] * 16 + [0, 1] * 42), looks=6)
    assert check_decision(file, new, new).status == "failed"


def test_harder_cases_after_an_arm_has_stopped_do_not_reopen_its_pair():
    both = rows("dear", [1] * 80, cost=2) + rows("cheap", [1] * 80 + [0] * 120)
    scenario = summarise(Results.of(both, looks=7), Rule(10)).scenarios["s"]
    assert scenario.advice.recommended == [scenario.pick.arm] == ["cheap"]


@pytest.mark.slow
def test_until_decided_meets_its_targets_in_simulation(capsys):
    assert not benchmark("until_decided")(quick=True, draws=20)
    assert "of 100" in capsys.readouterr().out


def test_a_dry_run_calls_nothing_and_bounds_a_run_of_full_replies(bench, dry_run, provider, cli):
    status, output = cli("bench --model gpt-4o-mini --dry-run")
    assert status == 0 and "360 trials" in output and "at most 2,520." in output
    assert not list(Path().iterdir())
    settings = {"limit": 2, "repeats": 1, "max_reply_tokens": 100, "arms": ARMS, "out": "run"}
    worst = twinrun.dry_run("math", model="gpt-4o-mini", **settings)["worst_cost_usd"]
    provider.script = lambda request: Reply("x" * 285)
    assert worst / 2 < bench(**settings).trials().cost_usd.sum() <= worst
    assert dry_run(**settings)["trials_left"] == 0
    line = f"bench math --model gpt-4o-mini --base-url {provider.url} --max-reply-tokens 100"
    line += f" --arm {' --arm '.join(ARMS)} --repeats 1 --limit 3 --out run --dry-run"
    assert "is spent" in cli(line)[1]
    with pytest.raises(TwinrunError, match="holds a different run: --model"):
        dry_run(**settings, model="gpt-4o")


def test_a_dry_run_gives_a_likely_cost_and_a_bound_within_the_budget(cli):
    with Store.reading(RECORDINGS / "support") as store:
        trials = [trial for trial in store.outcomes() if trial.arm == "graph"][:20]
        recorded = sum(call.usage.tokens for trial in trials for call in store.calls(trial))
    given = {"model": "mine", "price": "100,100", "arms": "graph", "limit": 20, "repeats": 1}
    found = twinrun.dry_run("support", **given, budget=20)
    likely = found["likely_cost_usd"] / 100 * 10**6
    assert recorded / 2 < likely < recorded * 10 and found["worst_cost_usd"] == 20
    output = " ".join(cli("bench support --model gpt-4o --budget 0.1 --dry-run")[1].split())
    assert "since the run stops at its budget of $0.1" in output and "likely to stop" in output


def test_a_dry_run_bounds_a_cost_limit_that_is_at_a_cheaper_price(bench, dry_run, provider):
    settings = {"model": "gpt-4o", "price_as": "gpt-4o-mini", "max_cost": 0.001}
    settings |= {"arms": "conversation:stop=none", "max_reply_tokens": 100}
    worst = dry_run(**settings)["worst_cost_usd"]
    provider.script = lambda request: "x" * 285
    assert worst / 3 < bench(**settings).summary["spent_usd"] <= worst


def test_a_dry_run_counts_a_token_for_each_chinese_character(dry_run):
    cases = write_lines(Path("cases.jsonl"), [{"question": "\u6570" * 10_000, "answer": 1}])
    assert dry_run(cases=cases, price="1,0")["worst_cost_usd"] >= 0.01


def test_a_dry_run_says_what_it_cannot_count(dry_run):
    said = dry_run(arms="single:model.coder=unheard-of")["notes"][-1]
    assert "cost of unheard-of is unknown" in said and "price.ROLE" in said
    assert "your code sets in mine" in dry_run(arm_commands="mine=true")["notes"][0]


def test_a_dry_run_counts_the_judge(bench, dry_run, provider):
    Path("cases.csv").write_text("text\nHello")

    def worst(judge):
        return dry_run(judged(model=judge), max_turns=1)["worst_cost_usd"]

    assert worst("gpt-4o") > 5 * worst("gpt-4o-mini") and worst("unheard-of") is None
    provider.script = lambda request: "PASS"
    bench(judged())
    assert dry_run(judged("Brief."))["trials_left"] == 1
    assert dry_run(judged())["trials_left"] == 0


@pytest.mark.slow
def test_a_changed_arm_pays_only_for_the_calls_that_changed(bench, provider):
    bench(limit=3)
    run = bench(limit=3, arms=ARMS, replay="run", out="more")
    assert [request["model"] for request in provider.requests[3:]] == ["gpt-4o"] * 3
    assert (run.summary["replies"]["live"], run.summary["replies"]["replayed"]) == (3, 3)


@pytest.mark.slow
def test_live_shards_give_the_rows_of_one_live_run(bench, provider):
    def script(request):
        size = len(request["messages"][1]["content"])
        return code("1 / 0" if (size + request["seed"] + turn(request)) % 2 else f"print({size})")

    provider.script = script
    settings = {"arms": ["conversation", "graph", "single"], "limit": 5, "repeats": 2}
    whole = bench(**settings)
    shards = [bench(**settings, shard=f"{n}/2", out=f"s{n}") for n in (1, 2)]
    merged = twinrun.merge("s1", "s2", out="merged")
    assert merged.trials().drop(columns="seconds").equals(whole.trials().drop(columns="seconds"))
    assert merged.summary["spent_usd"] == pytest.approx(sum(s.summary["spent_usd"] for s in shards))
    calls = len(provider.requests)
    assert bench(**settings, out="merged").summary["complete"] and len(provider.requests) == calls


@pytest.mark.slow
def test_a_merge_keeps_the_judge_and_refuses_what_does_not_belong(bench, provider):
    provider.script = lambda request: "PASS"

    def shard(n, out, cases="abcd", **settings):
        Path("cases.csv").write_text("id,text\n" + "".join(f"{c},Hi {c}\n" for c in cases))
        return bench(judged(), limit=None, shard=f"{n}/2", out=out, **settings).summary

    first = shard(1, "s1", concurrency=1)
    second = shard(2, "s2", base_url=provider.url.replace("v1", "v2"), ignore="Hi")
    merged = twinrun.merge("s1", "s2", out="merged")
    summary = merged.summary
    assert summary["judge"]["calls"] == 4 and summary["replies"]["live"] == 8
    assert summary["spent_usd"] == pytest.approx(first["spent_usd"] + second["spent_usd"])
    assert summary["settings"]["concurrency"] == 4
    assert any("different addresses" in caveat for caveat in summary["caveats"])
    assert twinrun.bench(replay="merged").trials().equals(merged.trials())
    assert twinrun.compare("merged", "merged").passed
    shard(2, "longer", "abcdefgh")
    shard(2, "seeded", seed=1)
    for others, problem in (
        (["longer"], "not parts of one list"),
        (["seeded"], "differ in --seed"),
        (["s2", "longer"], "second copy of shard 2/2"),
        (["nowhere"], "is not a run"),
    ):
        with pytest.raises(TwinrunError, match=problem):
            twinrun.merge("s1", *others, out="refused")
    assert not Path("refused").exists()


def test_a_shards_recording_does_not_pass_for_another_shard(bench):
    rows = [{"question": f"Q{n}", "answer": 1} for n in range(2)]
    bench(cases=write_lines(Path("cases.jsonl"), rows), limit=2, shard="2/2")
    with pytest.raises(TwinrunError, match="cases of shard 2/2 only"):
        twinrun.bench(replay="run", shard="1/2")


@pytest.mark.slow
def test_shards_that_were_scored_differently_are_not_merged(bench):
    Path("cases.csv").write_text("text,answer\na,1\nb,2")
    head = 'cases = "cases.csv"\ntask = "{text}"\n[[roles]]\nname = "a"\nprompt = "Count."\n'
    for n, kind in enumerate(("exact", "numeric"), 1):
        Path("scenario.toml").write_text(f'{head}[scorer]\nkind = "{kind}"')
        bench("scenario.toml", limit=2, shard=f"{n}/2", out=f"s{n}")
    with pytest.raises(TwinrunError, match="differ in their scorer"):
        twinrun.merge("s1", "s2", out="merged")


@pytest.mark.slow
def test_merged_shards_give_the_rows_of_one_run(cli):
    line = "bench math code-repair --arm single --limit 5"
    for shard in ("1/2", "2/2"):
        assert cli(f"{line} --shard {shard} --out s{shard[0]}")[0] == 0
    assert "Shard 2/2 is missing" in cli("merge s1 --out merged")[1]
    assert cli("merge s2 s1 --out merged")[0] == cli(f"{line} --out whole")[0] == 0
    assert Path("merged/trials.csv").read_bytes() == Path("whole/trials.csv").read_bytes()
    assert twinrun.Run("merged").summary["digests"] == twinrun.Run("whole").summary["digests"]
    assert [case[:6] for case in twinrun.Run("s2").trials().case[:4]] == ["s0-002"] * 2 + [
        "s0-004"
    ] * 2
    assert twinrun.bench(replay="s2").trials().equals(twinrun.Run("s2").trials())
    assert "is not a shard" in cli("merge s1 whole --out other")[1]
    assert "already holds a run" in cli("merge s1 s2 --out merged")[1]
