"""Deadlines and signals. They stop work at once, unless it has asked for time to save."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

EXIT_STOPPED = 75  # EX_TEMPFAIL: try again later
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
TIME_LIMIT, CTRL_C = "the time limit", "Ctrl-C"
SHARE_TO_SAVE = 0.1  # of a time limit
MOST_SECONDS_TO_SAVE = 180

Condition = Callable[[], str | None]  # gives the reason to stop, once there is one

_conditions: list[Condition] = []
_received: list[str] = []
_deferring: list[None] = []


class Stopped(SystemExit, KeyboardInterrupt):
    """Work ended early and can go on later.

    Luigi lets only a KeyboardInterrupt pass, and Python takes the exit code of a SystemExit.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(EXIT_STOPPED)
        self.reason = reason

    def __str__(self) -> str:
        return f"Stopped by {self.reason}. Run the same command again to go on."


def deadline_before(started: float, *ends: float | None) -> float | None:
    """When to stop, so that there is time to save before the first of `ends`. All are on the monotonic clock."""
    end = min((end for end in ends if end is not None), default=None)
    return None if end is None else end - min(SHARE_TO_SAVE * (end - started), MOST_SECONDS_TO_SAVE)


def stop_reason() -> str | None:
    """Why work should stop now, if it should."""
    return next(filter(None, [*_received, *(condition() for condition in _conditions)]), None)


def raise_if_stopping() -> None:
    if reason := stop_reason():
        raise Stopped(reason)


@contextmanager
def deferred() -> Iterator[None]:
    """Hold back signals and the deadline in a block that polls `stop_reason` itself. A second Ctrl-C still ends it."""
    _deferring.append(None)
    try:
        yield
    finally:
        _deferring.pop()


@contextmanager
def stop_when(condition: Condition) -> Iterator[None]:
    """Add a reason to stop, for the length of the block."""
    _conditions.append(condition)
    try:
        yield
    finally:
        _conditions.remove(condition)


@contextmanager
def watch(deadline: float | None) -> Iterator[None]:
    """Raise `Stopped` in the block on a signal, or at the time `deadline` of the monotonic clock."""
    with ExitStack() as stack:
        if deadline is not None:
            stack.enter_context(stop_when(lambda: TIME_LIMIT if time.monotonic() >= deadline else None))
        raise_if_stopping()
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(handlers_kept())
            handle_signals()
            if deadline is not None:
                alarm = threading.Timer(deadline - time.monotonic(), _interrupt_main_thread)
                alarm.daemon = True
                alarm.start()
                stack.callback(alarm.join)  # its signal must not arrive after the handlers have gone
                stack.callback(alarm.cancel)
        yield


def handle_signals() -> None:
    for number in SIGNALS:
        signal.signal(number, _on_signal)


@contextmanager
def handlers_kept() -> Iterator[None]:
    """Restore the signal handlers after the block."""
    handlers = {number: signal.getsignal(number) for number in SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if handlers[signal.SIGTERM] is not _on_signal:
            _received.clear()  # a notebook goes on after Ctrl-C


def _interrupt_main_thread() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)


def _on_signal(number: int, frame: FrameType | None) -> None:
    name = CTRL_C if number == signal.SIGINT else signal.Signals(number).name
    impatient = name == CTRL_C and name in _received
    _received.append(stop_reason() or name)
    if impatient or not _deferring:
        raise Stopped(_received[0])
