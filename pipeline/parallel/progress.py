"""Show how far long work has got, and the time that is left: as a bar on a terminal, and otherwise in the log."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from pipeline.console import time_left

log = logging.getLogger(__name__)

LONGEST_SILENCE = 30.0  # seconds, in a log that has no bar
READING, RANKING, NETWORK, ADJUSTING, WRITING = "Reading", "Ranking", "The network", "Adjusting", "Writing"
LAYOUT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"

_bar: ContextVar["_Bar | None"] = ContextVar("bar", default=None)


@contextmanager
def one_bar(title: str, costs: Mapping[str, float], total: float) -> Iterator[None]:
    """Show all stages of the block in one bar. `costs` are those of one run of each stage, and `total` of all runs."""
    is_silent = not log.isEnabledFor(logging.INFO)
    with tqdm(desc=title, total=1, bar_format=LAYOUT, disable=is_silent or None, leave=False, delay=1) as display:
        token = _bar.set(_Bar(title, display, {stage: cost / total for stage, cost in costs.items()}))
        try:
            yield
        finally:
            _bar.reset(token)


@contextmanager
def progress(stage: str, pieces: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each piece of a stage. Outside of `one_bar`, the stage gets a bar of its own."""
    with ExitStack() as stack:
        if not _bar.get():
            stack.enter_context(one_bar(stage, {stage: 1}, 1))
        bar = _bar.get()
        assert bar
        yield lambda: bar.advance(bar.shares.get(stage, 0) / pieces)


class _Bar:
    """The share of the work that is done. `shares` are those of one run of each stage."""

    def __init__(self, title: str, display: tqdm, shares: Mapping[str, float]) -> None:
        self._title, self._display, self.shares, self._done = title, display, shares, 0.0
        self._started = self._said_at = time.monotonic()

    def advance(self, share: float) -> None:
        self._done += share
        if not share or self._done > 0.999:
            return
        now = time.monotonic()
        left = time_left((now - self._started) * (1 / self._done - 1))
        self._display.set_postfix_str(left, refresh=False)
        self._display.update(share)
        if self._display.disable and now - self._said_at >= LONGEST_SILENCE:
            log.info("%s: %.0f%% (%s)", self._title, 100 * self._done, left)
            self._said_at = now
