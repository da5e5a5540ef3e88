"""A worker process. It runs trials on threads, and talks to the coordinator in JSON lines."""

import importlib
import json
import os
import queue
import sys
import threading
import traceback
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from twinrun.scenarios import find_scenario
from twinrun.trial import Trial


class Channel:
    def __init__(self, output: TextIO) -> None:
        self._output, self._lock = output, threading.Lock()
        self._answers: dict[int, queue.SimpleQueue[dict[str, Any]]] = {}

    def send(self, message: dict[str, Any]) -> None:
        line = json.dumps(message, default=repr)
        with self._lock:
            print(line, file=self._output, flush=True)

    def ask(self, job: int, method: str, arguments: dict[str, Any]) -> Any:
        answers = self._answers[threading.get_ident()] = queue.SimpleQueue()
        self.send(
            {"job": job, "ask": method, "arguments": arguments, "thread": threading.get_ident()}
        )
        answer = answers.get()
        if "refused" in answer:
            raise RuntimeError(answer["refused"])
        return answer["value"]

    def deliver(self, answer: dict[str, Any]) -> None:
        self._answers.pop(answer["thread"]).put(answer)


def run_trial(channel: Channel, job: int, spec: dict[str, Any]) -> None:
    try:
        scenario = find_scenario(spec.pop("scenario"))
        arm = importlib.import_module(spec.pop("module"))
        spec["input"] = scenario.input_type(**spec["input"])
        reason = arm.run(scenario, Trial(**spec, ask_coordinator=partial(channel.ask, job)))
        channel.send({"job": job, "stop_reason": reason, "detail": ""})
    except BaseException:
        channel.send({"job": job, "stop_reason": "crash", "detail": _portable_traceback()})


def _portable_traceback() -> str:
    """Runs get shared, and should not carry their author's folders."""
    text = traceback.format_exc()
    for folder in sorted(filter(None, sys.path), key=len, reverse=True):
        text = text.replace(f'File "{Path(folder)}{os.sep}', 'File "')
    return text.encode(errors="replace").decode()


def main(modules: list[str]) -> None:
    # The pipes are moved aside, so that an arm's print or input cannot disturb them.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    channel = Channel(os.fdopen(os.dup(1), "w", encoding="utf-8"))
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    for module in modules:
        importlib.import_module(module)
    channel.send({"ready": True})
    for line in requests:
        message = json.loads(line)
        if "spec" in message:
            threading.Thread(
                target=run_trial, args=(channel, message["job"], message["spec"])
            ).start()
        else:
            channel.deliver(message)
    os._exit(0)  # the coordinator is gone; do not wait for its trials


if __name__ == "__main__":
    main(sys.argv[1:])
