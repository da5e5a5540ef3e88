"""The command line that starts the harness inside each kind of sandbox."""

import errno
import json
import shutil
import sys
from functools import cache
from importlib.resources import files
from pathlib import Path

MEMORY_BYTES = 1024**3
FOLDER_BYTES = 64 * 1024**2
DOCKER_IMAGE = "python:3.12-slim"
ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "MALLOC_ARENA_MAX": "1"}
PYTHON_FLAGS = ["-S", "-s", "-P", "-B", "-u", "-W", "ignore"]


def bubblewrap(seconds: float) -> list[str]:
    command = [_program("bwrap"), "--unshare-all", "--die-with-parent"]
    command += ["--new-session", "--cap-drop", "ALL", "--dev", "/dev"]
    for path in _python_paths():
        command += ["--ro-bind", path, path]
    command += ["--size", str(FOLDER_BYTES), "--tmpfs", "/sandbox", "--chdir", "/sandbox"]
    command += ["--remount-ro", "/dev", "--remount-ro", "/"]
    return command + _confined_python(seconds, landlock=[])


def landlock(seconds: float) -> list[str]:
    return _confined_python(seconds, landlock=_python_paths())


def docker(seconds: float) -> list[str]:
    command = [_program("docker"), "run", "--rm", "--interactive", "--pull=never"]
    command += ["--network=none", "--read-only", "--cap-drop=ALL", "--user=65534:65534"]
    command += ["--security-opt=no-new-privileges", f"--memory={MEMORY_BYTES}", "--pids-limit=32"]
    command += [f"--tmpfs=/sandbox:size={FOLDER_BYTES},mode=1777", "--workdir=/sandbox"]
    command += [f"--env={name}={value}" for name, value in ENVIRONMENT.items()]
    # Killing the docker client leaves its container running, so the container ends itself.
    command += [DOCKER_IMAGE, "timeout", "--signal=KILL", str(seconds)]
    return [*command, "python", *PYTHON_FLAGS, "-c", _guest("harness")]


def unconfined(seconds: float) -> list[str]:
    return [_python(), *PYTHON_FLAGS, "-c", _guest("harness")]


def _confined_python(seconds: float, landlock: list[str]) -> list[str]:
    limits = {
        "RLIMIT_AS": MEMORY_BYTES,
        "RLIMIT_CPU": int(seconds) + 2,
        "RLIMIT_FSIZE": FOLDER_BYTES,
        "RLIMIT_NOFILE": 64,
        "RLIMIT_CORE": 0,
    }
    rules = json.dumps({"limits": limits, "landlock": landlock})
    return [_python(), *PYTHON_FLAGS, "-c", _guest("confine") + _guest("harness"), rules]


def _program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise FileNotFoundError(errno.ENOENT, f"{name} is not installed")
    return path


def _python() -> str:
    """The interpreter behind any virtual environment, whose folder may be the user's project."""
    return str(Path(getattr(sys, "_base_executable", sys.executable)).resolve())


@cache
def _python_paths() -> list[str]:
    system = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/usr/share/zoneinfo"]
    prefixes = {sys.base_prefix, str(Path(_python()).parents[1])}
    own = [f"{prefix}/{folder}" for prefix in sorted(prefixes) for folder in ("lib", "lib64")]
    return [path for path in dict.fromkeys([*system, *own, _python()]) if Path(path).exists()]


@cache
def _guest(name: str) -> str:
    return files("twinrun.sandbox.guest").joinpath(f"{name}.py").read_text(encoding="utf-8")
