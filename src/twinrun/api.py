"""What the commands do."""

import asyncio
import sqlite3
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import fields
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinrun.errors import TwinrunError
from twinrun.eval.human import AskPerson
from twinrun.eval.manifest import write_manifest
from twinrun.eval.plan import Plan, make_plan
from twinrun.eval.rows import Row, read_rows
from twinrun.eval.runner import OnProgress, run_plan
from twinrun.eval.settings import with_config
from twinrun.eval.shipped import recording_path
from twinrun.eval.summary import summarise
from twinrun.sandbox import choose_sandbox
from twinrun.store import STORE_NAME, Store

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """A run folder, read once. `summary` is the content of its summary.json."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with Store.reading(self.path) as store:
            if not (meta := store.meta()):
                raise TwinrunError(f"{path} ended before it began. Run its command again.")
            self._rows = read_rows(store)
            totals = {
                "cases": {name: len(store.cases(name)) for name in meta["settings"]["scenarios"]},
                "live": store.count_calls(replayed=False),
                "replayed": store.count_calls(replayed=True),
                "spent": float(store.spent()),
            }
        self.summary: dict[str, Any] = summarise(self._rows, meta, totals)

    def trials(self) -> "pd.DataFrame":
        """The rows of trials.csv, with each trial's `answer` and the `detail` of why it stopped."""
        import pandas as pd

        table = pd.DataFrame(map(vars, self._rows), columns=[field.name for field in fields(Row)])
        return table.astype({"success": "Int64", "false_approval": "Int64", "cost_usd": "float64"})

    def write_report(self, out: str | Path | None = None) -> Path:
        """Writes the four output files, by default into the run, and returns report.html's path."""
        from twinrun.report import write_report

        folder = Path(out) if out else self.path if self.path.is_dir() else self.path.parent
        try:
            return write_report(self._rows, self.summary, folder)
        except OSError as error:
            raise TwinrunError(
                f"Cannot write {error.filename or folder}: {error.strerror}. The run is kept; "
                f"`twinrun report {self.path} --out DIR` writes its report elsewhere."
            ) from None


def bench(*scenarios: str, config: str | Path | None = None, **settings: Any) -> Run:
    """Does what `twinrun bench` does. Settings are named as in twinrun.toml."""
    given = {"scenarios": scenarios or None} | settings
    given = with_config(given, Path(config) if config else None)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # a notebook already runs an event loop on this thread
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(execute, given).result()
    return execute(given)


def execute(
    given: Mapping[str, Any],
    on_start: Callable[[Plan, Path], None] = lambda *_: None,
    on_progress: OnProgress = lambda *_: None,
    ask_person: AskPerson = input,
) -> Run:
    with ExitStack() as stack:
        replay = recording_path(given)
        recording = stack.enter_context(Store.reading(replay)) if replay else None
        plan = make_plan(given, recording)
        if plan.base_url:
            choose_sandbox(plan.settings.sandbox)  # refuse now, before a call is paid
        out = plan.settings.out or _new_folder()
        if replay and replay.resolve() in (out.resolve(), (out / STORE_NAME).resolve()):
            raise TwinrunError("--out is the recording in --replay. Choose another folder.")
        try:
            store = stack.enter_context(Store.writing(out))
            write_manifest(store, plan, recording)
            on_start(plan, out)
            asyncio.run(run_plan(plan, store, recording, on_progress, ask_person))
        except sqlite3.OperationalError as error:
            raise TwinrunError(
                f"Cannot write the store in {out}: {error}. Make room or mend its permissions, "
                f"then resume with --out {out}."
            ) from None
    run = Run(out)
    run.write_report()
    return run


def _new_folder() -> Path:
    stamp = datetime.now().strftime("%Y-%m-%d-%H%M%S")
    folders = (Path("runs", f"{stamp}-{n}" if n > 1 else stamp) for n in count(1))
    return next(folder for folder in folders if not folder.exists())
