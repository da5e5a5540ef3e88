"""Scenarios in TOML: their scorers, faults and arms. The replies are scripted."""

import json
from pathlib import Path

import pytest
from common import ROOT, code, write_lines
from provider import Provider, Reply, error
from suite import text_of

import twinrun
from twinrun import Origin, TwinrunError
from twinrun.core.trial import TrialId
from twinrun.sandbox import choose_sandbox
from twinrun.store import Store

ONE_ROLE = '[[roles]]\nname = "writer"\nprompt = "Write."\n'


def described(scorer='kind = "exact"', body=ONE_ROLE, file="mine.toml", head='task = "Q: {q}"'):
    Path(file).write_text(f'cases = "cases.jsonl"\n{head}\n{body}\n[scorer]\n{scorer}\n')
    return str(file)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scorer", "expected", "right", "wrong"),
    [
        ('kind = "exact"', "New York", ['**"new  york".**'], ["Not New York", ""]),
        ('kind = "exact"\ncase_sensitive = true', "OK", ["OK."], ["ok"]),
        ('kind = "exact"', "007", ["007"], ["7"]),
        ('kind = "exact"\nextract = "Team: (\\\\w+)"', "b", ["Team: a? No. Team: b"], ["b"]),
        ('kind = "numeric"', "1234.5", ["So 2 * 617.25 = $1,234.50"], ["1234.51", "None"]),
        ('kind = "numeric"\ntolerance = 0.5', "10", ["10.5"], ["10.6"]),
        ('kind = "numeric"\ntolerance = 0.1\nrelative = true', "-200", ["\u2013219"], ["-221"]),
        (
            'kind = "set"',
            "a, b c",
            ["B c, A.", '```json\n["a", "b c"]\n```', "- a\n- b c", '["b c", "a"]'],
            ["a", "a, b c, d"],
        ),
        ('kind = "set"\nseparator = ";"', ["x, y", "z"], ["z; x, y"], ["x; y; z"]),
        ('kind = "regex"', r"^\d{3}-x", ["123-X!"], ["a123-x"]),
        ('kind = "regex"\npattern = "yes"', "unused", ["Yes"], ["unused"]),
        (
            'kind = "json"',
            '{"n": 2, "tags": ["a"], "ok": true}',
            ['{no} Here: ```{"ok": true, "n": "2.0", "tags": ["A"], "more": 1}```'],
            ['{"n": 2, "tags": ["a"]}', '{"n": 2, "tags": ["a"], "ok": 1}', "{" * 9999],
        ),
        (
            'kind = "json"\nfields = ["n"]',
            {"n": 2, "why": "x"},
            ['{"n": 2}'],
            ['{"n": 3}', '{"w": {"n": 2}, "x": "cu'],
        ),
        ('kind = "tests"', "assert f() == 1", [code("def f(): return 1")], ["def f(): return 2"]),
        ('kind = "function"\nfunction = "eval.py:has"', "b", ["abc?"], ["abc", "ac?"]),
    ],
)
def test_scorer(scorer, expected, right, wrong):
    Path("eval.py").write_text(
        "has = lambda answer, truth, given: {truth, given['q']} <= set(answer)"
    )
    scenario, run_code = twinrun.load_scenario(described(scorer)), choose_sandbox("auto").run
    case = scenario.read_case({"q": "?", "answer": expected}, Origin("1"))
    scores = [scenario.score(case, answer, run_code) for answer in [*right, *wrong]]
    assert scores == [True] * len(right) + [False] * len(wrong)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"head": "task = "}, "not valid TOML.*line 2"),
        ({"head": 'task =\u00a0"{q}"'}, "not valid TOML.*no-break spaces"),
        ({"head": 'tsak = "{q}"'}, "line 2: tsak is not a setting. Choose from: name"),
        ({"head": 'task = "{q} is {Answer}"'}, "line 2: task would show the arms the expected"),
        ({"head": 'task = "{q}"\nflow = "review"'}, "line 3: flow needs 2 to 3"),
        ({"head": 'task = "{q}"\ncolumns = {answer = "Q"}'}, "would show the arms the expected"),
        ({"head": "format = 3"}, "Upgrade twinrun"),
        ({"body": ONE_ROLE + '[[roles]]\nname = "a b"\nprompt = "x"'}, "line 7: roles.name cannot"),
        ({"body": ONE_ROLE + '[[roles]]\nname = "b"'}, "line 6: roles: b needs a `prompt`"),
        ({"body": ONE_ROLE + 'reads = ["later"]'}, "line 6: roles.reads must name earlier"),
        ({"scorer": 'kind = "fuzzy"'}, "line 8: scorer.kind cannot be 'fuzzy'"),
        ({"scorer": 'kind = "exact"\ntolerance = 1'}, "line 7: scorer: tolerance is not for exact"),
        ({"scorer": 'kind = "judge"'}, "needs `rubric`"),
        ({"scorer": 'kind = "function"\nfunction = "none.py:f"'}, "Write it like function ="),
        ({"scorer": 'kind = "function"\nfunction = "bad.py:f"'}, "bad.py, line 2: NameError"),
        ({"scorer": 'kind = "numeric"'}, "cases.jsonl, line 1: .*not a number"),
        ({"scorer": 'kind = "tests"'}, "no `assert`"),
        ({"head": 'task = "{other}"'}, "'other'"),
        ({"file": "math.toml"}, "cannot be named 'math'"),
    ],
)
def test_a_fault_is_named_before_any_call(bench, provider, changes, words):
    Path("bad.py").write_text("\nf = missing")
    write_lines(Path("cases.jsonl"), [{"q": "?", "answer": "x"}])
    with pytest.raises(TwinrunError, match=words):
        bench(described(**changes))
    assert not provider.requests and not Path("run").exists()


def roles(*names, last=""):
    return "".join(f'[[roles]]\nname = "{n}"\nprompt = "Be {n}."\n' for n in names) + last


@pytest.fixture(scope="module")
def flows(tmp_path_factory):
    """The example's review loop, a chain, and code with and without a reviewer, in one run."""
    folder, provider = tmp_path_factory.mktemp("flows"), Provider()
    write_lines(
        folder / "cases.jsonl", [{"id": "plain", "q": "Sum it.", "answer": 5, "why": "SECRET"}]
    )
    (folder / "data.txt").write_text("2 3")
    runs = 'task = "{q}"\nflow = "code"\nfiles = ["data.txt"]'
    files = [
        described(
            'kind = "numeric"', roles("a", "b", "c", last='reads = ["a"]'), folder / "chain.toml"
        ),
        described('kind = "numeric"', roles("dev"), folder / "pair.toml", runs),
        described('kind = "numeric"', roles("lead", "dev", "qa"), folder / "team.toml", runs),
    ]

    def script(request):
        system, sent = request["messages"][0]["content"], text_of(request)
        if "APPROVED" in system:
            return (
                "Use the singular."
                if '"staplers"' in request["messages"][-1]["content"]
                else "APPROVED"
            )
        if system.startswith("Turn the email"):
            return json.dumps(
                {"item": "stapler" if "Use the" in sent else "staplers", "quantity": 12}
            )
        if system.startswith("Be dev"):
            program = "print(sum(map(int, open('data.txt').read().split())))"
            return "TERMINATE" if "TERMINATE" in sent else code(program if "Error" in sent else "x")
        return "5" if "Be c." in system else f"From {system[3:]}"

    provider.script = script
    settings = {"model": "scripted", "base_url": provider.url, "limit": 1, "repeats": 1}
    yield twinrun.bench(*files, str(ROOT / "examples" / "orders"), out=folder / "run", **settings)
    provider.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "conversation", "graph", "single"),
    [
        ("chain", "a b c", "a b c", ("agent", 1)),
        ("pair", "dev dev dev", "dev dev", ("dev", 0)),
        ("team", "lead dev dev qa", "lead dev dev qa", ("dev", 0)),
        ("orders", "clerk checker clerk checker", "clerk checker clerk checker", ("clerk", 0)),
    ],
)
def test_each_flow_runs_on_every_arm(flows, scenario, conversation, graph, single):
    spoke = flows.calls().query("scenario == @scenario").groupby("arm").role.agg(" ".join)
    trials = flows.trials().query("scenario == @scenario").set_index("arm")
    assert dict(spoke) == {"conversation": conversation, "graph": graph, "single": single[0]}
    assert list(trials.success) == [1, 1, single[1]] and set(trials.stop_reason) == {"finished"}


@pytest.mark.slow
def test_a_chains_arms_differ_only_in_what_each_call_is_sent(flows):
    with Store.reading(flows.path) as store:
        chat, graph, single = (
            text_of(store.requests(TrialId("chain", "plain", arm, 1))[-1])
            for arm in ("conversation", "graph", "single")
        )
    assert chat == "Be c.\nQ: Sum it.\nFrom a.\nFrom b."
    assert graph == "Be c.\nQ: Sum it.\n\nFrom a."
    assert "1. Be a.\n2. Be b.\n3. Be c." in single
    assert "SECRET" not in str(list(flows.calls().messages)) and not flows.summary["warnings"]


@pytest.mark.slow
def test_its_run_opens_without_its_files_and_gives_a_record(flows):
    for file in flows.path.parent.glob("*.toml"):
        file.rename(file.with_suffix(".moved"))
    (record,) = twinrun.write_adr(flows.path, scenario="chain")
    assert "langgraph" in record.read_text() and 'request "Q: {q}"' in record.read_text()
    with pytest.raises(TwinrunError, match="Say where it is"):
        twinrun.bench(replay=flows.path)


@pytest.fixture
def judged(bench, provider):
    write_lines(Path("cases.jsonl"), [{"q": "good"}, {"q": "bad"}])
    file = described('kind = "judge"\nrubric = "It must be good."\nmodel = "gpt-4o"')

    def run(judge, **settings):
        provider.script = lambda r: (
            judge(r) if r["model"] == "gpt-4o" else r["messages"][1]["content"]
        )
        return bench(file, arms=["single", "single:model.writer=gpt-4.1-mini"], limit=2, **settings)

    return run


def fair(request):
    return "It does not fail.\n**PASS**" if "good" in request["messages"][1]["content"] else "FAIL."


@pytest.mark.slow
def test_a_judge_is_blind_metered_apart_and_replayed(judged, provider):
    run = judged(fair)
    asked = [request for request in provider.requests if request["model"] == "gpt-4o"]
    assert list(run.trials().success) == [1, 1, 0, 0] and list(run.trials().calls) == [1] * 4
    assert len(asked) == run.summary["judge"]["calls"] == 2  # one for each distinct answer
    assert "single" not in json.dumps(asked) and "writer" not in json.dumps(asked)
    assert any("its one agent is gpt-4.1-mini" in note for note in run.summary["caveats"])
    apart = (
        run.summary["spent_usd"]
        - run.trials().cost_usd.sum()
        - run.summary["preflight"]["cost_usd"]
    )
    assert run.summary["judge"]["cost_usd"] == pytest.approx(apart)
    assert twinrun.bench(replay="run").trials().equals(run.trials()) and len(provider.requests) == 6


@pytest.mark.slow
def test_a_judge_that_fails_scores_nothing_and_costs_no_reply(judged, provider):
    run = judged(lambda request: error(422))
    assert run.trials().success.isna().all() and not run.summary["complete"]
    assert "neither PASS nor FAIL" in judged(lambda request: "Hm.", out="vague").trials().detail[0]
    provider.requests.clear()
    assert judged(fair).summary["complete"] and len(provider.requests) == 2


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        *[(said, True) for said in ("**Verdict:** PASS", "It is correct - PASS", "Good.\npass")],
        *[(said, False) for said in ("FAIL: it says the build is passed.", "Not a PASS.\nFAIL")],
        *[(said, None) for said in ("PASS or FAIL?", "It does not pass", "I would not PASS it")],
    ],
)
def test_a_judges_verdict(reply, verdict):
    judge = twinrun.load_scenario(described('kind = "judge"\nrubric = "Good."')).judge
    score = judge.score(reply)
    assert (score and score.passed) is verdict


@pytest.mark.slow
def test_a_resume_asks_a_slow_judge_again_and_applies_a_changed_scorer_to_all(
    judged, bench, provider
):
    assert not judged(lambda request: Reply("PASS", delay=2), timeout=1).summary["complete"]
    assert list(judged(fair, timeout=1).trials().success) == [1, 1, 0, 0]
    described('kind = "judge"\nrubric = "Be kind."\nmodel = "gpt-4o"')
    provider.requests.clear()
    assert list(judged(lambda request: "PASS", timeout=1).trials().success) == [1] * 4
    assert len(provider.requests) == 2


def test_rescoring_reads_a_corrected_answer(bench, provider, cli):
    provider.script = lambda request: "<think>b</think>a"
    bench(described(), cases=write_lines(Path("own.jsonl"), [{"q": "?", "answer": "b"}]))
    write_lines(Path("own.jsonl"), [{"q": "?", "answer": "a"}])
    assert "changed: 1" in cli("report run --rescore")[1]


def test_a_format_2_scenario_opens():
    scenario = twinrun.load_scenario(ROOT / "tests" / "samples" / "scenario-2.toml")
    case = scenario.read_case({"request": "Add 40 and 2.", "answer": '{"total": 42}'}, Origin("1"))
    assert scenario.roles == ("desk", "clerk") and scenario.score(case, '{"total": 42}', None)


def test_a_scenario_opens_with_any_line_ends_and_a_code_fence_is_named():
    text = Path(described()).read_text()
    Path("mine.toml").write_text(text, newline="\r")
    assert twinrun.load_scenario("mine.toml").roles == ("writer",)
    Path("mine.toml").write_text(f"```toml\n{text}```")
    with pytest.raises(TwinrunError, match="code fence"):
        twinrun.load_scenario("mine.toml")


def test_a_format_1_scenario_opens():
    scenario = twinrun.load_scenario(ROOT / "tests" / "samples" / "scenario-1.toml")
    case = scenario.read_case({"question": "6 * 7?", "truth": "42"}, Origin("1"))
    assert scenario.roles == ("solver", "checker") and scenario.score(case, "42.1", None)
