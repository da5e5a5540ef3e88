"""Fewer paid trials, and a run split into shards. The replies are scripted."""

import subprocess
import sys
from pathlib import Path

import pytest
from conftest import code, write_lines
from provider import Reply, turn

import twinrun
from twinrun import TwinrunError

ARMS = ["single", "single:model.coder=gpt-4o"]


def test_until_decided_stops_once_settled_and_a_resume_or_replay_stops_there_too(bench, provider):
    provider.script = lambda request: "Answer: 0" if request["model"] == "gpt-4o" else "Answer: 1"
    cases = write_lines(
        Path("cases.jsonl"), [{"question": f"Q{n}", "answer": 1} for n in range(60)]
    )
    settings = {"cases": cases, "limit": None, "arms": ARMS, "until_decided": True}
    run = bench(**settings)
    assert run.summary["complete"] and len(provider.requests) == len(run.trials()) == 2 * 16
    assert run.summary["scenarios"]["math"]["advice"]["recommended"] == ["single"]
    assert any("allow for 5 looks" in caveat for caveat in run.summary["caveats"])
    assert bench(**settings).trials().equals(run.trials()) and len(provider.requests) == 2 * 16
    assert twinrun.bench(replay="run").trials().equals(run.trials())
    with pytest.raises(TwinrunError, match="--repeats cannot change"):
        bench(**settings, repeats=2)


def test_until_decided_meets_its_targets_in_simulation():
    script = Path(__file__).parents[1] / "benchmarks" / "until_decided.py"
    done = subprocess.run([sys.executable, script, "--quick"], capture_output=True, text=True)
    assert done.returncode == 0 and "of 100" in done.stdout, done.stdout + done.stderr


def test_a_dry_run_calls_nothing_and_bounds_a_run_of_full_replies(bench, provider, cli):
    status, output = cli("bench --model gpt-4o-mini --dry-run")
    assert status == 0 and "360 trials" in output and "At most 2,520 turns" in output
    assert not list(Path().iterdir())
    settings = {"limit": 2, "repeats": 1, "max_reply_tokens": 100, "arms": ARMS, "out": "run"}
    worst = twinrun.dry_run("math", model="gpt-4o-mini", **settings)["worst_cost_usd"]
    provider.script = lambda request: Reply("x" * 285)
    assert worst / 2 < bench(**settings).trials().cost_usd.sum() <= worst
    assert twinrun.dry_run("math", model="gpt-4o-mini", **settings)["trials_left"] == 0


def test_a_dry_run_counts_the_judge():
    Path("cases.csv").write_text("text\nHello")
    head = 'cases = "cases.csv"\ntask = "{text}"\n[[roles]]\nname = "a"\nprompt = "Greet."\n'

    def worst(judge):
        scorer = f'[scorer]\nkind = "judge"\nrubric = "Kind."\nmodel = "{judge}"'
        Path("scenario.toml").write_text(head + scorer)
        return twinrun.dry_run("scenario.toml", model="gpt-4o-mini", arms="single")[
            "worst_cost_usd"
        ]

    assert worst("gpt-4o") > 5 * worst("gpt-4o-mini") and worst("unheard-of") is None


def test_a_changed_arm_pays_only_for_the_calls_that_changed(bench, provider):
    bench(limit=3)
    run = bench(limit=3, arms=ARMS, replay="run", out="more")
    assert [request["model"] for request in provider.requests[3:]] == ["gpt-4o"] * 3
    assert (run.summary["replies"]["live"], run.summary["replies"]["replayed"]) == (3, 3)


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


def test_shards_that_were_scored_differently_are_not_merged(bench):
    Path("cases.csv").write_text("text,answer\na,1\nb,2")
    head = 'cases = "cases.csv"\ntask = "{text}"\n[[roles]]\nname = "a"\nprompt = "Count."\n'
    for n, kind in enumerate(("exact", "numeric"), 1):
        Path("scenario.toml").write_text(f'{head}[scorer]\nkind = "{kind}"')
        bench("scenario.toml", limit=2, shard=f"{n}/2", out=f"s{n}")
    with pytest.raises(TwinrunError, match="differ in their scorer"):
        twinrun.merge("s1", "s2", out="merged")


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
