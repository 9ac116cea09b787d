"""Runs the command in a fork of a process that has already imported it, which saves a second a call."""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from functools import cache
from importlib import import_module
from pathlib import Path

# What nearly every command imports, in the order in which it would.
_LOADED = [
    "erstwhile.cli",
    "erstwhile.memory",
    "erstwhile.backends.local",
    "erstwhile.operations.maintenance",
    "erstwhile.operations.memory",
    "erstwhile.operations.profile",
    "erstwhile.integrations.projects",
    "erstwhile.store.sqlite.engine",
    "erstwhile.store.postgres.engine",
    "sqlalchemy.dialects.postgresql.psycopg",
    "alembic.command",
    "yaml",
]
_lock = threading.Lock()


def _startup_variables(env):
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LC_", "LANG", "TZ"))}


@cache
def parent():
    """The process that forks, and its environment. Call this before any test has changed that."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-P", __file__], text=True, **pipes)
    atexit.register(process.communicate)
    return process, dict(os.environ)


def run(arguments, env, cwd, seconds):
    """Returns the completed process, or None if the command needs a new interpreter."""
    process, parent_env = parent()
    if (
        sys.platform != "linux"
        or process.poll() is not None
        or _startup_variables(env) != _startup_variables(parent_env)
    ):
        return None
    # Calls from several threads are meant to overlap, so they must not queue here.
    if not _lock.acquire(blocking=False):
        return None
    try:
        with tempfile.TemporaryDirectory() as folder:
            outputs = [Path(folder, name) for name in ("stdout", "stderr")]
            request = [arguments, env, Path(cwd or ".").resolve(), outputs, seconds]
            print(json.dumps(request, default=os.fspath), file=process.stdin, flush=True)
            code = int(process.stdout.readline())
            return subprocess.CompletedProcess(arguments, code, *(path.read_text("utf-8") for path in outputs))
    except BaseException:
        # The next call would read the answer to this one.
        process.kill()
        process.wait()
        raise
    finally:
        _lock.release()


def _serve():
    """Returns in each child, with its request."""
    with os.fdopen(os.dup(0), "rb") as requests:
        for line in requests:
            # Only the first request pays for these.
            for name in _LOADED:
                import_module(name)
            import_module("erstwhile.operations").declared()
            gc.freeze()
            if not (child := os.fork()):
                return json.loads(line)
            os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    sys.exit()


def _run_command(arguments, env, cwd, outputs, seconds):
    for number, path in enumerate([os.devnull, *outputs]):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT)
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    signal.alarm(seconds)
    sys.argv[1:] = arguments
    runpy.run_module("erstwhile", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run_command(*_serve())
