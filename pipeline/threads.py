"""How torch's threads wait, and spreading numpy's work over the same number of threads."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import prod

FEWEST_VALUES = 2**17  # for less, starting threads costs more than they save


def let_waiting_threads_sleep() -> None:
    """Keep OpenMP's idle threads from spinning. It takes effect only before torch is imported.

    Threads that spin make training many times slower once another program takes a core.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def for_each_channel(work: Callable[[int], None], shape: tuple[int, ...]) -> None:
    """Call `work` for each channel, in threads if that pays. `shape` has the channels on axis 1."""
    threads = min(shape[1], sys.modules["torch"].get_num_threads()) if "torch" in sys.modules else 1
    if threads < 2 or prod(shape) < FEWEST_VALUES:
        for channel in range(shape[1]):
            work(channel)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(shape[1])))
