"""How far a round of pieces has got, and the time that is left."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from pipeline.console import time_left

log = logging.getLogger(__name__)

T = TypeVar("T")

LONGEST_SILENCE = 30.0  # seconds, in a log that has no bar


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and otherwise a line now and then. Quick work stays silent."""
    started = said_at = time.monotonic()
    done = 0

    def one_done() -> None:
        nonlocal done, said_at
        done += 1
        bar.update()
        if bar.disable and done < total and (now := time.monotonic()) - said_at >= LONGEST_SILENCE:
            log.info("%s: %d of %d pieces (%s)", title, done, total, time_left((now - started) * (total / done - 1)))
            said_at = now

    is_silent = not log.isEnabledFor(logging.INFO)
    with tqdm(desc=title, total=total, unit="piece", disable=is_silent or None, leave=False, delay=1) as bar:
        yield one_done


def with_progress(title: str, items: Sequence[T]) -> Iterator[T]:
    """From the second item on. The first may start long work of its own, which says nothing of the time left."""
    yield from items[:1]
    with progress(title, len(items[1:])) as one_done:
        for item in items[1:]:
            yield item
            one_done()
