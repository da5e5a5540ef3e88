"""The process from which each trial's is forked, and the handle by which twinrun reaches it.

It loads the libraries, which takes seconds, but never a user's code, and it is given no key. It
lives as long as the Python process that started it, and serves that one's later runs too.

Its standard input is a socket. Each request on it is one byte and some open files, the first of
which is a socket for that request alone, so any thread or event loop may ask.
"""

import atexit
import gc
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn

from twinrun.config.environment import HELD, NO_DOTENV, NO_TRACING, held_keys

LOAD, FORK = b"L", b"F"
FILES_PER_TRIAL = 16
KEPT_ERROR_BYTES = 2000


class ForkServer:
    """The handle. `fork_server` gives the one that is running."""

    def __init__(self) -> None:
        self._control, its_end = socket.socketpair()
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115  # which `_close` closes
        self.folder = tempfile.mkdtemp(prefix="twinrun-")
        """For the trials' folders. The server removes it, even if twinrun is killed."""
        with its_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self.folder],
                stdin=its_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self.errors,
                # A library may look for a .env file as it loads, and find a key there.
                env=child_environment() | NO_TRACING | NO_DOTENV,
                start_new_session=True,  # Ctrl-C is for the coordinator to handle
            )
        atexit.register(self._close)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None and Path(self.folder).is_dir()

    def load(self, modules: Sequence[str]) -> socket.socket:
        """Has it load modules. The socket then gives one line: the errors, by module."""
        with tempfile.TemporaryFile() as listed:
            listed.write(json.dumps(modules).encode())
            listed.seek(0)
            return self._ask(LOAD, listed.fileno())

    def fork(self, connection: socket.socket, errors: IO[bytes]) -> socket.socket:
        """Has it fork. The socket gives a line once it has, and one with the fork's exit status.

        To shut that socket down ends the fork, with all that it started.
        """
        return self._ask(FORK, connection.fileno(), errors.fileno())

    def _ask(self, request: bytes, *files: int) -> socket.socket:
        """If the server has ended, the socket gives nothing."""
        ours, theirs = socket.socketpair()
        with theirs, suppress(ConnectionError):
            socket.send_fds(self._control, [request], [theirs.fileno(), *files])
        return ours

    def _close(self) -> None:
        if self.is_running:  # which it is not in a fork of this process, whose child it is not
            self._process.terminate()
            self._process.wait()
            shutil.rmtree(self.folder, ignore_errors=True)  # if it was still starting
        self._control.close()
        self.errors.close()


_servers: dict[tuple[object, ...], ForkServer] = {}
_starting = threading.Lock()


def fork_server() -> ForkServer:
    """Starts one, unless this process has one that Python's variables would set up alike."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith("PYTHON"))
    folders = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    key = (os.getpid(), *variables, *(Path(folder).absolute() for folder in folders))
    with _starting:
        if key not in _servers or not _servers[key].is_running:
            _servers[key] = ForkServer()
        return _servers[key]


def child_environment() -> dict[str, str]:
    """Without the keys, and without tracing, which would send cases elsewhere even in a replay."""
    keys = held_keys()
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_"))
        and name not in HELD
        and not any(key in value for key in keys)
    }


def kill_group(leader: int) -> None:
    """Ends a process that leads its own session, with the children that it started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def last_words(errors: IO[bytes]) -> str:
    """The last line that a process wrote to its standard error."""
    errors.seek(max(errors.seek(0, os.SEEK_END) - KEPT_ERROR_BYTES, 0))
    return errors.read().decode(errors="replace").strip().rpartition("\n")[2]


def allow_open_files(trials: int) -> None:
    """Each trial in flight holds sockets, and running out would pass for the provider's failure."""
    import resource  # which Windows lacks, where a run is refused before this

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 256 + FILES_PER_TRIAL * trials
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))


class _Server:
    """The process itself. It has one thread, so that it can fork safely."""

    def __init__(self, folder: str) -> None:
        gc.disable()  # until the libraries are loaded, which make many objects and free few
        from twinrun.eval.workers.trial_process import load, serve_trial

        self._folder, self._load, self._serve_trial = folder, load, serve_trial
        self._control = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._forks: dict[int, int] = {}
        """By its process id, the socket of each fork's request."""
        self._signals, self._wake_up = os.pipe()
        self._watched = select.poll()

    def serve(self) -> None:
        if sys.platform == "linux":
            with suppress(OSError):  # busy trials then interrupt each other less
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        os.set_blocking(self._wake_up, False)
        signal.set_wakeup_fd(self._wake_up, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._end)
        for file in (self._control, self._signals):
            self._watched.register(file, select.POLLIN)
        while True:
            ready = {file for file, _ in self._watched.poll()}
            for pid in [pid for pid, asker in self._forks.items() if asker in ready]:
                self._watched.modify(self._forks[pid], 0)
                os.kill(pid, signal.SIGKILL)
            if self._signals in ready:
                os.read(self._signals, 4096)
                self._reap()
            if self._control.fileno() in ready:
                self._take_request()

    def _take_request(self) -> None:
        request, files, _, _ = socket.recv_fds(self._control, 1, 3)
        if not request:
            self._end()  # twinrun is gone
        asker, *others = files
        if request == LOAD:
            with os.fdopen(others[0], "rb") as listed:
                _tell(asker, self._load(json.load(listed)))
            os.close(asker)
        else:
            self._fork(asker, *others)

    def _fork(self, asker: int, connection: int, errors: int) -> None:
        allow_open_files(len(self._forks))
        try:
            if (pid := os.fork()) == 0:
                self._become_trial(asker, connection, errors)
        except OSError:
            os.close(asker)
        else:
            self._forks[pid] = asker
            self._watched.register(asker, select.POLLIN)
            _tell(asker, pid)
        os.close(connection)
        os.close(errors)

    def _become_trial(self, asker: int, connection: int, errors: int) -> NoReturn:
        try:
            os.setsid()  # so that its children can be ended with it
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            self._control.close()
            for file in (asker, self._signals, self._wake_up, *self._forks.values()):
                os.close(file)
            self._serve_trial(connection, errors)
        finally:
            os._exit(1)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if (asker := self._forks.pop(pid, None)) is not None:
                    kill_group(pid)
                    self._watched.unregister(asker)
                    _tell(asker, os.waitstatus_to_exitcode(status))
                    os.close(asker)

    def _end(self, *_: object) -> NoReturn:
        for pid in self._forks:
            os.kill(pid, signal.SIGKILL)  # which may not lead a group yet
            kill_group(pid)
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)


def _tell(asker: int, value: object) -> None:
    with suppress(ConnectionError):
        os.write(asker, json.dumps(value).encode() + b"\n")


if __name__ == "__main__":
    _Server(sys.argv[1]).serve()
