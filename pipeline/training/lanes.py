"""Two independent halves of a step, side by side on a CPU.

The operations of a small network are too short to share among threads, but whole passes are not.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import torch

T = TypeVar("T")


class InTurn:
    """Runs jobs one after the other."""

    def run(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return [job() for job in jobs]


class SideBySide(InTurn):
    """Runs two jobs at once, each on half of torch's threads. Neither may draw random numbers or rely on autocast.

    The result does not depend on which is quicker: two gradients have the same sum in either order.
    """

    def __init__(self) -> None:
        threads = torch.get_num_threads()
        # Autograd orders its work by a counter of each thread's own, so a job must always get the same thread.
        self._lanes = [ThreadPoolExecutor(1) for _ in range(2)]
        for lane in self._lanes:
            lane.submit(torch.get_num_threads).result()  # a thread's first call would undo an earlier setting
            lane.submit(torch.set_num_threads, max(1, threads // 2)).result()
        torch.set_num_threads(threads)  # for threads that start later

    def run(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        learns = torch.is_grad_enabled()

        def work(job: Callable[[], T]) -> T:
            with torch.set_grad_enabled(learns):
                return job()

        running = [lane.submit(work, job) for lane, job in zip(self._lanes, jobs, strict=True)]
        wait(running)  # so that neither outlives an error in the other
        return [each.result() for each in running]
