from pathlib import Path

import pytest
from conftest import write_lines
from provider import Provider

import twinrun
from twinrun.eval import referee
from twinrun.eval.arms import Arm

KEY = "sk-real-0123456789"
ENDINGS = {
    "hangs": (1, 1, "timeout"),
    "sound": (1, 2, "finished"),
    "no call": (0, 0, "finished"),
    "never stops": (1, 4, "turn_limit"),
    "circles": (1, 4, "turn_limit"),
    "collides": (1, 3, "crash"),
    "bad state": (1, 1, "crash"),
    "reads key": (0, 2, "finished"),
}


def run_faults(folder, faults):
    provider, rows = Provider(), [{"id": f, "question": f, "answer": 42} for f in faults]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent))
        patch.setenv("OPENAI_API_KEY", KEY)
        patch.setenv("LANGSMITH_PROJECT", "mine")
        patch.setenv("COPY_OF_KEY", f"Bearer {KEY}")
        patch.setattr(Arm, "module", lambda *_: "faulty_arms")
        patch.setattr(referee, "GRACE_SECONDS", 5)
        run = twinrun.bench(
            "math",
            cases=write_lines(folder / "cases.jsonl", rows),
            model="scripted",
            base_url=provider.url,
            arms="single",
            repeats=1,
            max_turns=4,
            timeout=5,
            concurrency=2,
            out=folder / "run",
        )
    provider.close()
    return run.trials().set_index("case"), provider


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    return run_faults(tmp_path_factory.mktemp("faults"), ENDINGS)[0]


@pytest.mark.parametrize("fault", ENDINGS)
def test_the_last_answer_is_scored_whatever_ended_the_trial(trials, fault):
    row = trials.loc[fault]
    assert (row.success, row.calls, row.stop_reason) == ENDINGS[fault], row.detail


def test_a_crash_keeps_the_frameworks_message_and_no_local_path(trials):
    assert "InvalidUpdateError" in trials.detail["collides"]
    assert "ValidationError" in trials.detail["bad state"]
    assert 'File "/' not in trials.detail["collides"]


def test_no_worker_is_given_the_key(trials):
    assert "PYTHONPATH" in trials.answer["reads key"] and KEY not in trials.answer["reads key"]
    assert "LANGSMITH" not in trials.answer["reads key"]


def test_a_trial_that_kills_its_worker_takes_no_other_with_it(tmp_path):
    trials, provider = run_faults(tmp_path, ["exits", "sound"])
    assert dict(trials.stop_reason) == {"exits": "crash", "sound": "finished"}
    assert "status 9" in trials.detail["exits"]
    assert len(provider.requests) == trials.calls.sum() == 3
