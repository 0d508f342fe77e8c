"""Run a function in a new Python process that cannot outlive this one.

Unlike multiprocessing, this neither imports the user's script again nor forks a process that has threads.
"""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from pipeline.cluster.stopping import SIGNALS


@contextlib.contextmanager
def child(
    function: Callable[[], object],
    environment: Mapping[str, str] | None = None,
    log: IO[Any] | None = None,
    scratch: Path | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Call the picklable `function`. The child, what it starts and the folder `scratch` end with the block."""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    # SLURM signals every process of a job. The child and all that it starts inherit this mask, so that they live on
    # until this process has had them save.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as child; child.main()"],
            env={**os.environ, "PYTHONPATH": search_path, **(environment or {})},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            bufsize=0,
            start_new_session=True,  # a group of its own, which one call ends
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    assert process.stdin
    try:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(pickle.dumps((function, scratch)))
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdin.close()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def environment_with(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables` for this process and its children, during the block."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def main() -> None:
    parent = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    function, scratch = pickle.load(parent)
    threading.Thread(target=_end_with_parent, args=(parent.fileno(), scratch), daemon=True).start()
    function()


def _end_with_parent(pipe: int, scratch: Path | None) -> None:
    os.read(pipe, 1)  # returns when the parent is gone, even after kill -9
    if scratch:  # afterwards, and so from outside this group, whose processes are still writing to it
        subprocess.Popen(["sh", "-c", 'sleep 1; rm -rf -- "$0"', scratch], start_new_session=True)
    os.killpg(0, signal.SIGKILL)
