"""`twinrun import`, and the commands that then take its run."""

import json
import shutil
from pathlib import Path

import logs
import pytest
from common import SAMPLES, write_lines

import twinrun
from twinrun.analysis.sources.from_store import read_results
from twinrun.importing import importer

COLUMNS = "--column case=ticket --column success=solved"
SAID = "Imported, not metered"


def log(name, make, solved):
    return write_lines(Path(name), logs.entries(make, solved))


def add(*files, arm="a", **columns):
    columns = columns or {"case": "ticket", "success": "solved"}
    files = list(map(Path, files))
    importer.import_logs(
        importer.ImportRequest(files=files, out=Path("run"), arm=arm, columns=columns)
    )
    return [(row.case, row.repeat, row.success) for row in read_results(Path("run")).rows]


@pytest.mark.slow
def test_two_arms_pair_by_case_and_every_output_says_that_they_are_imported(cli):
    log("old.jsonl", logs.langsmith, [False] * 12)
    log("new.jsonl", logs.inspect_sample, [True] * 12)
    assert cli(f"import old.jsonl --arm old --out run {COLUMNS}")[0] == 0
    status, output = cli("import new.jsonl --arm new --out run")
    assert status == 0 and "Imported 12 trials of new" in output and SAID in output
    assert "12 added, 0 replaced" in " ".join(output.split())
    summary = json.loads(Path("run/summary.json").read_text())
    scenario = summary["scenarios"]["logs"]
    assert (scenario["pick"]["arm"], scenario["comparisons"][0]["cases"]) == ("new", 12)
    assert summary["replies"]["source"] == "imported"
    assert f"twinrun import old.jsonl --arm old {COLUMNS}" in Path("run/report.md").read_text()
    for line in ("report run", "show run A2", "adr run", "baseline run --out b.json"):
        status, output = cli(line)
        assert status == 0, output
        assert SAID in output or not line.startswith(("report", "show"))
    for file in ("run/report.md", "run/report.html", next(Path().rglob("0001-*.md"))):
        assert SAID in Path(file).read_text()
    status, output = cli("compare b.json run")
    assert status == 0 and "not metered" in output


def test_what_the_log_lacks_is_shown_as_unknown(cli):
    log("chats.jsonl", logs.dialogue, [True])
    cli("import chats.jsonl --arm a --out run")
    output = cli("show run")[1]
    assert "Turn 2: model\n" in output and logs.RESULT in output
    assert "Not scored: 2 turns, tokens unknown, stop reason unknown" in output
    metrics = twinrun.Run("run").summary["scenarios"]["logs"]["arms"]["a"]["metrics"]
    assert {name: own["value"] for name, own in metrics.items() if own["value"] is not None} == {
        "turns": 2,
        "calls": 2,
        "tool_calls": 1,
    }


def test_without_ids_the_same_task_is_the_same_case(cli):
    log("a.jsonl", logs.dialogue, [True, True])
    log("b.jsonl", logs.genai, [True, True, True])
    add("a.jsonl", success="solved")
    assert len({case for case, *_ in add("b.jsonl", arm="b", success="solved")}) == 3
    assert "Only 2 of the 3 cases" in twinrun.Run("run").summary["warnings"][0]


@pytest.mark.parametrize("make", [logs.dialogue, logs.genai, logs.inspect_sample])
def test_a_log_that_comes_again_is_not_doubled(make):
    add(log("log", make, [True]), success="solved")
    assert add("log", "log", shutil.copy("log", "copy")) == [("A1", 1, 1)]
    is_right = make is logs.dialogue  # without an id, another verdict may be another trial's
    assert add(log("log", make, [is_right, True])) == [("A1", 1, is_right), ("A2", 1, 1)]
    assert len(add("log", arm="b")) == 4


def test_dialogues_that_went_alike_are_repeats():
    same = logs.dialogue("A", True)
    write_lines(Path("monday"), same * 2)
    write_lines(Path("tuesday"), same + logs.dialogue("B", True))
    add("monday")
    assert add("tuesday") == [("A", 1, 1), ("A", 2, 1), ("A", 3, 1), ("B", 1, 1)]


def chats(name, *dialogues):
    """Each is a case, a verdict and how many messages of the same chat it has."""
    thread = logs.chat("A1") * 2
    rows = [{"ticket": c, "solved": ok, "messages": thread[:n]} for c, ok, n in dialogues]
    return write_lines(Path(name), rows)


def test_files_with_the_same_dialogues_and_other_verdicts_are_other_trials():
    files = [chats(f"f{n}", ("A", True, 5), ("B", ok, 5)) for n, ok in enumerate([1, 0, 0.5])]
    add(files[0])
    assert add(*files[1:]) == add(*files)
    assert [success for *_, success in add(files[0])] == [1, 1, 1, 1, 0, 0]


def test_a_rotated_log_removes_no_trial():
    add(chats("log", ("A", True, 5), ("B", True, 5), ("C", True, 3)))
    shutil.copy("log", "log.1")
    chats("log", ("D", False, 5), ("B", False, 5))
    whole = [("A", 1, 1), ("B", 1, 1), ("B", 2, 0), ("C", 1, 1), ("D", 1, 0)]
    assert sorted(add("log")) == sorted(add("log.1", "log")) == whole


def test_without_case_ids_a_rotated_log_replaces_nothing():
    add(chats("log", ("A", True, 5), ("B", True, 3)), success="solved")
    assert len(add(chats("log", ("C", True, 5)), success="solved")) == 3


def test_a_dialogue_that_has_grown_is_one_trial():
    add(chats("log", ("A", False, 3), ("B", True, 5)))
    assert sorted(add(chats("log", ("A", False, 5), ("B", True, 5)))) == [("A", 1, 0), ("B", 1, 1)]
    assert sorted(add(chats("log", ("A", True, 10)))) == [("A", 1, 1), ("B", 1, 1)]


@pytest.mark.parametrize("commands", [["log log.1"], ["log", "log.1"], ["log.1", "log"]])
def test_a_log_that_grew_and_was_then_renamed_counts_once(commands, caplog):
    rows = [("A", True, 5), ("B", False, 3)]
    add(chats("log", *rows), success="solved")
    chats("log.1", *rows, ("C", True, 5))
    chats("log", ("D", False, 10))
    for files in commands:
        found = add(*files.split(), success="solved")
    assert sorted(success for *_, success in found) == [0, 0, 1, 1]
    assert "just as they are now (2) count once" in caplog.text


OLDER_LAST = [["new", "old"], ["new old"]]


def add_in_order(commands):
    for files in commands:
        found = add(*files.split())
    return sorted(found)


@pytest.mark.parametrize("commands", [*OLDER_LAST, ["old", "new", "old new"]])
@pytest.mark.parametrize(
    ("old", "new", "cases"),
    [("AB", "ABAC", "AABC"), ("BA", "CBA", "ABC"), ("ABC", "BCD", "ABCD"), ("AB", "BA", "AABB")],
)
def test_dialogues_that_two_exports_share_count_once(old, new, cases, commands):
    for name, own in (("old", old), ("new", new)):
        chats(name, *((case, True, 5) for case in own))
    assert "".join(case for case, *_ in add_in_order(commands)) == cases


@pytest.mark.parametrize("commands", OLDER_LAST)
def test_a_shorter_run_that_a_field_tells_apart_is_a_repeat(commands):
    for name, solved in (("old", [True]), ("new", [True, True])):
        write_lines(Path(name), [r | {"day": name} for r in logs.entries(logs.dialogue, solved)])
    assert add_in_order(commands) == [("A1", 1, 1), ("A1", 2, 1), ("A2", 1, 1)]


@pytest.mark.parametrize(("messages", "commands"), list(zip([3, 5], OLDER_LAST, strict=True)))
def test_a_copy_with_an_unfinished_dialogue_is_never_a_repeat(messages, commands):
    chats("old", ("A", True, 5), ("B", None, messages))
    chats("new", ("A", True, 5), ("B", True, 5), ("C", True, 5))
    with pytest.raises(twinrun.TwinrunError, match="import only its latest copy"):
        add_in_order(commands)


def test_a_copy_of_a_file_that_has_moved_needs_that_file():
    rows = [(case, True, 5) for case in "ABCD"]
    whole = add(chats("log", *rows[:3]))
    shutil.move("log", "moved")
    for part in (rows[1:], [rows[0], ("B", None, 3)], rows[:2]):
        with pytest.raises(twinrun.TwinrunError, match="Give that file in the same command"):
            add(chats("copy", *part))
    with pytest.raises(twinrun.TwinrunError, match="has changed since it was imported"):
        add(chats("log", *rows[:2]))
    assert add("copy", "moved") == whole
    Path("moved").unlink()
    again = [json.loads(row) | {"day": 2} for row in chats("x", *rows).read_text().splitlines()]
    assert len(add(write_lines(Path("again"), again))) == 7


def unfinished(make):
    """The log of A1 as it was exported during its second call, or before Inspect retried it."""
    entries = logs.entries(make, [False])
    if make is logs.inspect_sample:
        entries[0]["samples"][0]["error"] = {"message": "Cancelled."}
    elif make is logs.langsmith:
        entries[0] |= {"end_time": None, "prompt_tokens": 100, "completion_tokens": 10}
        entries[2] |= {"end_time": None, "prompt_tokens": 0, "completion_tokens": 0}
    elif make is logs.langfuse:
        entries[0] |= {"observations": entries[0]["observations"][:1], "totalCost": 0.001}
        entries[0]["scores"][0] |= {"id": "A1", "updatedAt": logs.moment(1)}
    else:
        del entries[0]["resourceSpans"][0]["scopeSpans"][0]["spans"][3:]
        entries[1] = logs.otlp([logs.span("A1", "root", "", (0, 2), {"ticket": "A1", "solved": 0})])
    return entries


@pytest.mark.parametrize("commands", [*OLDER_LAST, ["old", "new"]])
@pytest.mark.parametrize("make", [logs.genai, logs.langfuse, logs.langsmith, logs.inspect_sample])
def test_an_older_export_of_a_trace_never_replaces_the_later_one(make, commands):
    write_lines(Path("old"), unfinished(make))
    log("new", make, [True, True])
    assert add_in_order(commands) == [("A1", 1, 1), ("A2", 1, 1)]
    first, second = read_results(Path("run")).rows
    assert (first.tokens, first.seconds, first.cost_usd) == (280, 4, second.cost_usd)


@pytest.mark.parametrize(
    ("name", "dialogues", "cause"),
    [
        ("log", [("A", False, 3), ("B", True, 5)], "same trials or those of another run"),
        ("log", [("B", True, 5), ("A", True, 3)], "same trials or those of another run"),
        ("renamed", [("A", True, 5), ("B", True, 5)], "that log, renamed, or another run"),
    ],
)
def test_dialogues_that_may_be_the_same_trials_or_others_are_refused(name, dialogues, cause):
    add(chats("log", ("A", True, 3), ("B", True, 5)))
    before = read_results(Path("run"))
    with pytest.raises(twinrun.TwinrunError, match=f"has no id.*{cause}"):
        add(chats(name, *dialogues))
    assert read_results(Path("run")) == before
    is_another_run = name == "log"
    assert len(add(shutil.move(name, "new" if is_another_run else "log"))) == 2 + 2 * is_another_run


def test_a_verdict_that_is_added_to_a_log_doubles_nothing():
    add(chats("log", ("A", True, 5), ("B", None, 5)))
    assert add(chats("log", ("A", True, 5), ("B", False, 5))) == [("A", 1, 1), ("B", 1, 0)]


def test_two_tasks_of_inspect_stay_apart_though_their_ids_are_alike():
    other = logs.inspect_sample("A1", True) | {"input": "Something else."}
    add(log("desk.json", logs.inspect_sample, [True]))
    add(write_lines(Path("quiz.json"), [logs.inspect_log([other], "quiz")]))
    assert list(read_results(Path("run")).cases) == ["desk", "quiz"]


def test_an_import_that_fails_midway_loses_nothing(monkeypatch):
    add(log("log", logs.genai, [True, True]))
    before, write, written = read_results(Path("run")), importer.write_trial, []

    def interrupted(*arguments):
        if written:
            raise KeyboardInterrupt
        written.append(write(*arguments))

    monkeypatch.setattr(importer, "write_trial", interrupted)
    with pytest.raises(KeyboardInterrupt):
        add(log("log", logs.genai, [False] * 3))
    assert written and read_results(Path("run")) == before


def test_a_scenarios_scorer_gives_the_success(cli):
    write_lines(
        Path("cases.jsonl"),
        [
            {"id": "A1", "question": "?", "answer": logs.ANSWER, "tags": "sent"},
            {"id": "A2", "question": "?", "answer": "It is lost."},
        ],
    )
    Path("desk.toml").write_text(
        'format = 2\ncases = "cases.jsonl"\ntask = "{question}"\n'
        '[[roles]]\nname = "desk"\nprompt = "Help."\n[scorer]\nkind = "exact"\n'
    )
    line = "--arm a --out run --scenario desk.toml --column case=ticket"
    status, output = cli(f"import {log('log', logs.genai, [False, True])} {line}")
    assert status == 0, output
    rows = read_results(Path("run")).rows
    assert [(r.scenario, r.success, r.tags) for r in rows] == [
        ("desk", 1, ("sent",)),
        ("desk", 0, ()),
    ]
    assert "Expected\n  It is lost." in cli("show run A2")[1]
    assert "has no case 'A3'" in cli(f"import {log('log', logs.genai, [True] * 3)} {line}")[1]


@pytest.mark.parametrize(
    "line",
    [
        "bench math --out run",
        "bench --replay run",
        "report run --rescore",
        "merge run --out other",
        "export run --endpoint {url}",
    ],
)
def test_commands_that_need_a_metered_run_leave_an_imported_one_alone(cli, provider, line):
    before = add(log("log", logs.dialogue, [True]))
    status, output = cli(line.format(url=provider.url))
    assert status == 2 and "imported from logs" in output
    assert [(r.case, r.repeat, r.success) for r in read_results(Path("run")).rows] == before


def test_logs_are_not_added_to_a_metered_run(cli):
    shutil.copytree(SAMPLES / "run-2", "run")
    before = Path("run/run.sqlite").read_bytes()
    status, output = cli(f"import {log('log', logs.dialogue, [True])} --arm a --out run")
    assert status == 2 and "a run that twinrun metered" in output
    assert Path("run/run.sqlite").read_bytes() == before


@pytest.mark.parametrize("line", ["report x.json", "show x.json", "adr x.json", "baseline x.json"])
def test_a_log_in_place_of_a_run_points_to_import(cli, line):
    log("x.json", logs.dialogue, [True])
    status, output = cli(line)
    assert status == 2 and "twinrun import" in output


def test_a_format_3_run_opens():
    rows = read_results(SAMPLES / "run-3").rows
    assert [(row.arm, row.success, row.tokens) for row in rows] == [("a", 1, 280), ("b", 0, None)]


@pytest.mark.parametrize(
    ("name", "dialogues", "expected"),
    [
        ("b.json", [("A1", True, 10)], [("A1", 1, 1)]),
        ("b.json", [("A2", True, 5)], [("A1", 1, 0), ("A2", 1, 1)]),
        ("copy.json", [("A1", False, 5)], [("A1", 1, 0)]),
        ("other.json", [("A1", True, 5)], [("A1", 1, 0), ("A1", 2, 1)]),
    ],
)
def test_importing_into_a_format_3_run_loses_and_doubles_nothing(name, dialogues, expected):
    """Its arm a has a trace of A1, and its arm b the dialogue of A1, as a failure, from b.json."""
    shutil.copytree(SAMPLES / "run-3", "run")
    add(log("a.json", logs.langfuse, [True]))
    assert add(chats(name, *dialogues), arm="b") == [("A1", 1, 1), *expected]


def test_one_file_may_name_its_cases_and_another_not():
    files = log("named", logs.inspect_sample, [True]), log("nameless", logs.dialogue, [False])
    cases = [case for case, *_ in add(*files, success="solved")]
    assert cases[0] == "A1" and cases[1].startswith("where-is-order-a1-")
