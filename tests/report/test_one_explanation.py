"""The explanation that all outputs share, on made-up rows and on the shipped recordings."""

import html
import json
import re
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import get_args

import pytest
from common import SAMPLES
from made_up import csv_of, explanation_of, row, scenario_of, summary_of

import twinrun
from twinrun.analysis.rows import Facts, Replies, Trace
from twinrun.api.run import typed_summary
from twinrun.core.trial import StopReason
from twinrun.eval.planning.shipped import RECORDINGS
from twinrun.report import arms, command, outcomes, words
from twinrun.report.explanation import explain
from twinrun.report.html import marks, palette

READY_MADE = Facts(Replies("live"), shapes={"math": "workflow"})
CASES = range(30)


def arm(name, tokens, solved=24, **changes):
    """It pays a dollar for 1,000 tokens, and its cases differ a little in size."""

    def trial(case):
        sent = tokens + case
        spend = {"input_tokens": sent, "output_tokens": 0, "cost_usd": Decimal(sent) / 1000}
        return row(case, name, case < solved, **(spend | changes))

    return list(map(trial, CASES))


def why(rows, **changes):
    return explanation_of(rows, facts=READY_MADE, **changes).reason


def ladder(under_code, with_thread):
    return [
        *arm("conversation", 1100),
        *arm("conversation:control=code", under_code),
        *arm("graph:history=full", with_thread),
        *arm("graph", 100),
    ]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ((800, 710), "Most of the extra tokens go to sending the whole thread on every call."),
        ((300, 200), "Most of the extra tokens go to letting the model decide what comes next."),
        (
            (1100, 200),
            "Most of the extra tokens remain when both have the same control and history.",
        ),
        ((800, 500), "About 40% of the extra tokens go to sending the whole thread on every call."),
    ],
)
def test_matched_arms_give_the_cause_and_a_trial(steps, cause):
    reason = why(ladder(*steps))
    assert reason.text == f"conversation used 9.7 times the tokens of graph. {cause}"
    assert (reason.trial.arm, reason.beside) == ("conversation", "graph")


def test_the_split_does_not_stand_in_for_the_reason_to_pick_a_third_arm():
    reason = why(ladder(800, 710) + arm("single", 20))
    assert "for single" in reason.text and reason.beside == "single"


def test_without_matched_arms_it_says_where_the_tokens_went():
    graph = arm("graph", 300, turns=2, history_tokens=0, task_tokens=50)
    reason = why(graph + arm("conversation", 900, turns=5, history_tokens=420, task_tokens=90))
    assert reason.text == (
        "conversation used 914 tokens a trial against 314 for graph, in 5.0 turns against 2.0. "
        "The largest part of the extra goes to sending the history again."
    )
    assert int(reason.trial.case) < 24  # both solved it
    dearer = why(graph + arm("conversation", 300, cost_usd=Decimal(5)))
    assert dearer.text.endswith("but paid more for each.")


def test_one_runaway_is_not_passed_off_as_a_habit():
    chat = arm("conversation", 100)
    chat[3] = replace(chat[3], input_tokens=9000, cost_usd=Decimal(9))
    reason = why(chat + arm("graph", 100, solved=25))
    assert reason.text.endswith("That gap may be chance.") and reason.trial.case == "3"


def test_a_rival_that_fails_more_is_explained_by_the_cause_that_most_of_those_trials_have():
    weak = arm("single", 100, solved=6)
    weak[7] = replace(weak[7], stop_reason="crash")
    start = "single failed 18 trials that graph solved, and none went the other way."
    assert why(weak + arm("graph", 300)).text == start
    weak[10:] = [replace(own, stop_reason="timeout") for own in weak[10:]]
    reason = why(weak + arm("graph", 300))
    assert reason.text == f"{start} In 14 of the 18, it ran out of time."
    assert (reason.trial.arm, reason.trial.case, reason.beside) == ("single", "10", "graph")


def test_the_result_speaks_of_the_rival():
    rows = arm("conversation", 900) + arm("graph", 300) + arm("single", 100, solved=6)
    assert explanation_of(rows).result == (
        "graph solved 80% of its trials, against 80% for conversation, at 34% of the cost."
    )


def test_arms_that_ran_other_cases_are_compared_on_those_that_they_share():
    told = explanation_of(arm("a", 100)[:24] + arm("b", 300), looks=2)
    assert told.result.startswith("Of the cases that both ran, a solved as many as b, at 36%")
    assert "means are over different cases, from 24 to 30" in told.brief()["Race"][0].text


def test_the_rule_is_whole_in_one_sentence():
    rows = arm("a", 100, harmful=0) + arm("b", 300, harmful=1)
    assert explanation_of(rows, drivers={"max_mean_turns": 2}).rule == (
        "The rule: take the arm with the least cost for each success, among those with turns per "
        "task at most 2, success within 10 points of the best and no clearly higher rate of harm "
        "than another of them, or the simplest if several nearly tie."
    )
    assert "rate of harm" not in explanation_of(rows, drivers={"max_harm": 0.5}).rule


def test_equals_a_driver_and_another_objective_each_stand_in_the_result():
    assert "simpler design" in explanation_of(arm("graph", 300) + arm("conversation", 300)).equals
    rows = arm("graph", 300, solved=30, turns=4) + arm("conversation", 900, solved=30, turns=1)
    (missed,) = explanation_of(rows, drivers={"max_mean_turns": 2}).ruled_out
    assert missed.startswith("graph misses a driver: turns per task is 4")
    by_turns = explanation_of(rows, drivers={"optimise": "turns"})
    assert by_turns.result.endswith("with 25% of the turns.") and not by_turns.reason


def test_the_risk_names_the_rival_harm_and_what_the_pick_mostly_fails():
    def risk(solved, **changes):
        rows = arm("graph", 300, solved, **changes) + arm("conversation", 900, solved, **changes)
        tagged = [replace(own, tags=("hard" if int(own.case) >= 20 else "easy",)) for own in rows]
        return explanation_of(tagged).risk

    assert risk(solved=21).endswith("The pick solved 10% of the cases tagged hard.")
    assert risk(solved=27).endswith("fewer than conversation.")
    assert risk(solved=9).endswith("The pick failed most of its trials.")
    assert "or approval) in 100% of its trials, and conversation in 100%" in risk(27, harmful=1)


def test_no_pick_and_one_arm_claim_nothing():
    none = explanation_of(arm("graph", 300, solved=0) + arm("single", 100, solved=0))
    assert none.headline == "No pick: no arm solved a case." and list(none.points()) == ["Next"]
    alone = explanation_of(arm("graph", 300))
    assert alone.result.endswith("It is the only arm with results.") and not alone.reason


def test_a_toss_up_says_why_a_likelier_arm_is_passed_over_and_blames_the_library_once(cli):
    status, terminal = cli(f"report {SAMPLES / 'close-arms'} --out out")
    scenario = json.loads(Path("out/summary.json").read_text())["scenarios"]["support"]
    assert status == 0 and scenario["libraries"]["tokens"]["larger"] == "library"
    page, markdown = (Path("out", name).read_text() for name in ("report.html", "report.md"))
    for text in (terminal, markdown, re.sub(r"</?(b|wbr)>", "", page)):
        assert "Not settled: take graph for now" in text and "Use graph" not in text
        assert "conversation has a higher chance of proving right (43%). It is not the pick" in text
        assert "because so far graph has solved at least as many cases, for less." in text
    assert 'class="unsettled"' in page and "no_progress" not in markdown
    assert markdown.count("a change of library moved tokens more") == 1
    assert "of the extra tokens" not in markdown and "| Who decides" in markdown
    assert markdown.count("Here it sent the same text as graph in 18 of 18 trials") == 2
    assert markdown.count("Here it sent") == 2  # in its description, and in its step of the split
    assert "change a shop's orders" in markdown and "(autogen 0.14" in markdown
    assert all(re.search(rf"^{arm} +\d+%", terminal, re.M) for arm in scenario["arms"])


def test_every_output_has_the_same_sentences_and_the_terminal_few_words(cli):
    run = RECORDINGS / "support"
    terminal, (record,) = cli(f"report {run} --out out")[1], twinrun.write_adr(run)
    told = explain(typed_summary(twinrun.Run(run)), "support")
    assert list(told.points()) == ["Result", "Why", "How sure", "Risk", "Fix first", "Next"]
    page = html.unescape(re.sub(r"</?(b|wbr)>", "", Path("out/report.html").read_text()))
    files = [file.read_text().replace("\\", "") for file in (Path("out/report.md"), record)]
    for text in (page, *files):
        assert all(said.text in text for own in told.points().values() for said in own)
        assert told.command == "twinrun generate support --arm graph --out support-app" in text
    assert told.command in terminal and str(run) not in page
    assert "It trails single by more than the rule allows" in told.chance
    assert "must pass a stricter test than its interval" in files[0] and "by luck" in files[1]
    assert "Its one agent plays every role." in page
    assert told.headline in terminal and told.result in terminal
    assert all(fix.text in terminal for fix in told.fixes)
    assert len(terminal[terminal.index(told.headline) :].split()) < 150


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ({"stop_reason": "crash"}, "it crashed"),
        ({"stop_reason": "turn_limit"}, "it ran out of turns"),
        ({"stop_reason": "no_progress"}, "it kept repeating itself"),
        ({"tool_calls": 1, "tool_errors": 1}, "a tool call failed"),
        ({"truncated_replies": 1}, "a reply was too long, and was cut off"),
        ({"unreadable": 1}, "no answer could be read in its reply"),
    ],
)
def test_the_terminal_names_the_first_group_though_the_pick_has_another(cli, ending, cause):
    picked = arm("good", 100, solved=29)
    picked[-1] = replace(picked[-1], stop_reason="timeout")
    broken = [own if own.success else replace(own, **ending) for own in arm("bad", 100, solved=9)]
    terminal = cli(f"report {csv_of(picked + broken)} --out out")[1]
    assert "Fix first: good failed 1 trial: it ran out of time." in terminal
    assert f"bad failed 21 trials. In all of them, {cause}. No other arm failed" in terminal
    first, _ = json.loads(Path("out/summary.json").read_text())["scenarios"]["math"]["failures"]
    assert (first["arm"], first["cause"], first["trials"]) == ("bad", cause, 21)


def test_runaways_are_counted_as_a_part_of_the_trials_that_had_to_be_stopped():
    endings = ["no_progress"] * 20 + ["turn_limit"] * 3 + ["finished"] * 7
    rows = [row(n, "a", 1, stop_reason=end, gave_up=int(n == 20)) for n, end in enumerate(endings)]
    scenario = scenario_of(rows)
    assert outcomes.stop_reasons(scenario)[0][2:] == [
        "Stopped for repeating itself",
        "Out of turns",
    ]
    _, stopped, runaways = outcomes.endings(scenario)[1]
    assert stopped == "22 of 30" and runaways.startswith("2\n")


def test_every_stop_reason_has_a_plain_name():
    assert set(get_args(StopReason)) <= words.PLAIN_NAMES.keys()


@pytest.mark.parametrize(
    ("url", "is_kept"),
    [
        ("http://127.0.0.1:8080/v1", False),
        ("http://10.1.2.3/v1", False),
        ("http://gpu-box:8000/v1", False),
        ("https://models.example.com/v1", True),
    ],
)
def test_a_mailed_reader_is_given_no_address_that_only_the_author_has(url, is_kept):
    settings = {"scenarios": ["math"], "model": "m", "base_url": url}
    facts = Facts(Replies("live", "m"), settings=settings, case_file="mine.csv")
    (needs, line), _ = command.reproduce(summary_of(arm("a", 100), facts=facts)).items()
    assert (url in line) == is_kept != ("in place of URL" in needs) and "mine.csv" in needs


def test_arms_are_ranked_and_coloured_by_design_and_described_only_if_known():
    names = ["graph:history=full", "conversation", "mine", "graph", "agentchat"]
    solved = dict(zip(names, (3, 25, 20, 24, 10), strict=True))
    rows = [r for name in names for r in arm(name, 100 if name == "graph" else 900, solved[name])]
    scenario = arms.ranked(scenario_of(rows))
    assert list(scenario.arms) == ["graph", "conversation", "mine", "agentchat", names[0]]
    styles = palette.styles_for(names)
    assert len({s.colour for s in styles.values()}) == 3
    assert len({s.glyph for s in styles.values()}) == 5
    live = Facts(Replies("live"), own_arms=["graph"])
    assert arms.description("graph", scenario, live) == "The team's own program"
    for imported in (Facts(), Facts(Replies("scripted"), file="traces.json")):
        assert arms.description("conversation", scenario, imported) == ""


def test_an_arm_of_unknown_success_is_not_drawn_as_solving_nothing():
    unknown = [replace(r, success=None) for r in arm("logged", 100)]
    plot = marks.scatter(scenario_of(arm("graph", 300) + unknown))
    assert [point.arm for point in plot.points] == ["graph"]
    assert marks.scatter(scenario_of(unknown)) is None


def test_names_in_the_picture_stay_apart_where_points_coincide():
    names = ("conversation", "graph", "single")
    plot = marks.scatter(scenario_of([r for name in names for r in arm(name, 100, solved=30)]))
    assert len(plot.names) == 3 and all(name.fits for name in plot.names)
    for name in plot.names:
        assert [other for other in plot.names if name.covers(*other.span, other.y)] == [name]


def test_a_name_in_the_picture_keeps_away_from_a_neighbours_point():
    plot = marks.scatter(scenario_of(arm("conversation", 750) + arm("single", 1000)))
    assert plot.names[0].text == "conversation" and plot.names[0].runs_left


def test_a_name_that_stands_far_from_its_point_has_a_line_to_it(cli):
    rows = [r for name in "abcde" for r in arm(f"{name}-long-name", 100)]
    far = [name for name in marks.scatter(scenario_of(rows)).names if name.is_far]
    assert far and all(abs(name.y - name.point.y) > 2 * marks.LINE for name in far)
    cli(f"report {csv_of(rows)} --out out")
    assert Path("out/report.html").read_text().count('<line class="leader"') == len(far)


def test_an_interval_of_cost_ends_short_of_the_edge_or_in_an_arrow(cli):
    steady, wild = arm("steady", 1000), arm("wild", 100)
    wild[3] = replace(wild[3], cost_usd=Decimal(30))
    assert marks.scatter(scenario_of(steady)).points[0].across[1] < 95
    points = marks.scatter(scenario_of(steady + wild)).points
    assert [point.passes_the_edge for point in points] == [False, True]
    cli(f"report {csv_of(steady + wild)} --out out")
    page = Path("out/report.html").read_text()
    assert page.count('<svg x="100%"') == 1 and "an arrow goes on past the edge" in page


def test_one_agent_is_not_taken_for_its_last_role_nor_a_users_program_for_one_agent():
    folded, graph = "single:model.orders=small", "graph:model.orders=small"
    scenario = scenario_of(arm(folded, 100) + arm(graph, 100), facts=READY_MADE)
    assert arms.description(folded, scenario, READY_MADE).endswith("its one agent uses small")
    assert arms.description(graph, scenario, READY_MADE).endswith("orders uses small")
    assert not arms.is_one_agent(folded, scenario, replace(READY_MADE, own_arms=["single"]))


def twice(name, wavering):
    """It fails the second repeat of so many cases."""
    return [row(n, name, r == 1 or n >= wavering, repeat=r) for n in CASES for r in (1, 2)]


def test_an_arm_is_called_steadier_only_where_that_is_shown():
    shown = scenario_of(twice("a", 20) + twice("b", 2) + arm("once", 100))
    assert outcomes.steadiness(shown).startswith("b is steadier than a: its repeats have the same")
    assert outcomes.steadiness(shown).endswith("No case has two repeats in once.")
    header, of_a, _ = outcomes.agreement(shown)
    assert of_a[header.index("Same outcome")] == "33%\n(17% to 53%)"
    assert outcomes.steadiness(scenario_of(twice("a", 4) + twice("b", 2))).startswith("Any gap")


def test_one_repeat_gets_a_sentence_and_no_table():
    scenario = scenario_of(arm("a", 100))
    assert outcomes.steadiness(scenario).startswith("Not measured")
    assert not outcomes.agreement(scenario)


def test_only_a_different_reply_to_the_same_request_is_chance():
    def trial(case, name, request, reply):
        return row(case, name, reply == "x", trace=Trace((), (reply,), (), {}, requests=(request,)))

    rows = {
        "a": [trial(case, "a", case, "x") for case in (1, 2, 3)],
        "b": [trial(1, "b", 1, "x"), trial(2, "b", 2, "y"), trial(3, "b", 9, "y")],
    }
    found, _ = outcomes.parted_by_chance(scenario_of(rows["a"] + rows["b"]))
    assert found.text.startswith("In 1 of 2 pairs") and found.trial.case == "2"
    twins = [replace(own, arm="b") for own in rows["a"]]
    assert outcomes.parted_by_chance(scenario_of(rows["a"] + twins)) == (None, [])
