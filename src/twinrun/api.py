"""What the commands do."""

import asyncio
import sqlite3
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from twinrun.errors import TwinrunError
from twinrun.eval.human import AskPerson
from twinrun.eval.manifest import write_manifest
from twinrun.eval.plan import Plan, make_plan
from twinrun.eval.runner import OnProgress, run_plan
from twinrun.eval.settings import with_config
from twinrun.eval.shipped import recording_path
from twinrun.run import Run
from twinrun.sandbox import choose_sandbox
from twinrun.store import STORE_NAME, Store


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
