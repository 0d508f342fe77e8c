"""Messages for a person at a terminal, or for a batch log. Only commands and tasks turn them on."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def show_messages() -> None:
    """Send progress and warnings to standard error, unless the program has set up logging of its own."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a batch job may have an ASCII locale
    ours = logging.getLogger("pipeline")
    if not ours.hasHandlers():
        ours.addHandler(_Console())
        ours.setLevel(logging.INFO)


@contextmanager
def silenced(logger: str) -> Iterator[None]:
    """Let only errors through `logger`. The messages of a baseline would be taken for the model's."""
    log = logging.getLogger(logger)
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def time_left(seconds: float) -> str:
    """A rounded estimate, such as "about 3 min left"."""
    if seconds < 55:
        return f"about {max(5, 5 * round(seconds / 5))} s left"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"about {hours} h {minutes} min left" if hours else f"about {minutes} min left"


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno <= logging.INFO else f"{record.levelname}: "
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)
