"""Who computes the pieces of a job: threads of this process, or a dask cluster. Runs import this, so it is light."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pipeline.cluster.slurm import allotted_memory
from pipeline.config.runtime import RuntimeConfig, allotted_cpus
from pipeline.config.section import size_in_bytes
from pipeline.errors import ConfigError
from pipeline.parallel.allocator import keep_freed_memory
from pipeline.parallel.dask_cluster import Cluster, ClusterError
from pipeline.parallel.progress import progress

Shared = TypeVar("Shared")
Item = TypeVar("Item")
T = TypeVar("T")

MB = 2**20
PROGRAM_BYTES = 600 * MB  # Python, its libraries and the open files

_workers: ContextVar["Workers | None"] = ContextVar("workers", default=None)
_is_abandoned: ContextVar[threading.Event | None] = ContextVar("is_abandoned", default=None)


def default_budget() -> int:
    return (allotted_memory() or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")) // 2


@dataclass(frozen=True)
class Workers:
    """The threads or the cluster that compute pieces, and the memory that they may take."""

    threads: int
    budget: int = field(default_factory=default_budget)  # bytes
    folder: Path | None = None  # for pieces. A cluster's workers see it too
    cluster: Cluster | None = None
    work_folder: Path | None = None  # for what other runs can use too

    @property
    def local(self) -> "Workers":
        """These workers without their cluster, for work on what is in this process's memory."""
        return replace(self, cluster=None)

    def at_once(self, bytes_each: int) -> int:
        """How many pieces this process works on side by side."""
        if PROGRAM_BYTES + bytes_each > self.budget:
            raise ConfigError(
                f"The budget of {self.budget // MB:,} MB is too small for these fields. Give --limit-memory"
                f" {-(-(PROGRAM_BYTES + bytes_each) // MB)}M or more."
            )
        return min(self.threads, (self.budget - PROGRAM_BYTES) // max(bytes_each, 1))

    def map(
        self, title: str, work: Callable[[Shared, Item], T], shared: Shared, items: Sequence[Item], bytes_each: int
    ) -> list[T]:
        """`work(shared, item)` for each item, as one dask graph. `work` must give the same if it is run twice."""
        threads = min(self.at_once(bytes_each), len(items) or 1)
        with progress(title, len(items)) as one_done:
            if self.cluster and items:
                return self.cluster.map(partial(work, shared), items, one_done)
            # In partials, so that dask does not search them for keys.
            graph = {("piece", i): (partial(work, shared, item),) for i, item in enumerate(items)}
            return _in_threads(graph, one_done, threads, self.threads)


def side_by_side(title: str, work: Callable[[Item], T], items: Iterable[Item], bytes_each: int = 0) -> list[T]:
    """`work` of each item, in threads of this process."""
    return current_workers().local.map(title, lambda _, item: work(item), None, list(items), bytes_each)


def current_workers() -> Workers:
    """The workers of the step that is running. Outside of one, as many threads as torch has."""
    return _workers.get() or Workers(sys.modules["torch"].get_num_threads() if "torch" in sys.modules else 1)


@contextmanager
def workers_for(runtime: RuntimeConfig, folder: Path | None, kept: str | None = None) -> Iterator[None]:
    """Set the workers of a step. The subfolder `kept` of its `folder` outlasts a kill and the loss of the cluster."""
    budget = size_in_bytes(runtime.limit_memory) if runtime.limit_memory else default_budget()
    cluster = Cluster(runtime.dask_address, folder) if runtime.dask_address and folder else None
    _clear(folder, kept)
    keep_freed_memory()
    token = _workers.set(Workers(runtime.threads or allotted_cpus(), budget, folder, cluster, runtime.folder))
    try:
        yield
        kept = None
    except Exception as error:
        kept = kept if isinstance(error, ClusterError) else None
        raise
    finally:
        _workers.reset(token)
        if cluster:
            cluster.close()
        _clear(folder, kept)


def raise_if_abandoned() -> None:
    """End a piece that is no longer wanted. A thread cannot be interrupted, so long work calls this often."""
    if (event := _is_abandoned.get()) and event.is_set():
        raise InterruptedError


def _clear(folder: Path | None, kept: str | None) -> None:
    if folder and folder.is_dir():
        is_needed = kept and (folder / kept).is_dir()
        for path in [each for each in folder.iterdir() if each.name != kept] if is_needed else [folder]:
            shutil.rmtree(path, ignore_errors=True)


def _in_threads(graph: dict[Any, Any], one_done: Callable[[], None], count: int, cores: int) -> Any:
    from dask.local import get_async, get_sync

    keys, callbacks, abandoned = list(graph), [(None, None, None, lambda *_: one_done(), None)], threading.Event()
    if count == 1:
        return list(get_sync(graph, keys, callbacks=callbacks))
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        # The cores are dealt out here, so the libraries must not spread each piece over all of them again.
        stack.enter_context(threadpool_limits(1, "blas"))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(cores // count)
        pool = stack.enter_context(ThreadPoolExecutor(count, initializer=_is_abandoned.set, initargs=(abandoned,)))
        stack.callback(abandoned.set)
        return list(get_async(pool.submit, count, graph, keys, callbacks=callbacks, chunksize=1))
