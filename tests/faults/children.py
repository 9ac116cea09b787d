"""Child processes to kill, starve and confine. They are forked from one that has the library loaded."""

import multiprocessing
import os
import traceback
from contextlib import contextmanager

import pytest

from erstwhile import Memory
from tests.support import WordEmbedder

PATIENCE_SECONDS = 120

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs a system that can fork")


def opened(address, config=None, **arguments):
    """As the `open_memory` fixture, which a child doesn't have."""
    return Memory(address, config={"background": False} | (config or {}), **{"embedder": WordEmbedder()} | arguments)


@contextmanager
def child(function, *arguments):
    """A process that runs `function(pipe, *arguments)`, and this end of the pipe."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.faults.warm"])
    ours, theirs = context.Pipe()
    process = context.Process(target=function, args=(theirs, *arguments))
    process.start()
    theirs.close()
    try:
        yield process, ours
    finally:
        process.kill()
        process.join()
        ours.close()


def in_child(function, *arguments):
    """The function's result. What it raises, or the way that it died, fails the test."""
    with child(_report, function, arguments) as (process, pipe):
        assert pipe.poll(PATIENCE_SECONDS), "the child hangs"
        try:
            outcome, value = pipe.recv()
        except EOFError:
            process.join()
            pytest.fail(f"the child died with the code {process.exitcode}")
    return value if outcome == "result" else (pytest.skip if outcome == "skipped" else pytest.fail)(value)


def _report(pipe, function, arguments):
    try:
        pipe.send(("result", function(*arguments)))
    except pytest.skip.Exception as reason:
        pipe.send(("skipped", str(reason)))
    except BaseException:  # noqa: BLE001 - pytest's own failures are no Exception
        pipe.send(("failed", traceback.format_exc()))
