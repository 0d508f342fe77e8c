"""A dask cluster that the user has started. Its scheduler places the pieces, and repeats those of a lost worker."""

import logging
import os
import pickle
import threading
import uuid
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.errors import ConfigError, Sim2ObsError
from pipeline.version import VERSION

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10
AGAIN = "Run the same command again to go on."


class ClusterError(Sim2ObsError):
    """A fault of the cluster. The pieces that it has finished are good."""


class Cluster:
    """A user's dask cluster, which is connected to when it is first needed."""

    def __init__(self, address: str, folder: Path) -> None:
        self._address, self._folder = address, folder
        self._client: Any = None
        self._heard: set[str] = set()

    def map(self, work: Callable[[Any], Any], items: Sequence[Any], one_done: Callable[[], None]) -> list[Any]:
        self._client = self._client or self._connect()
        import cloudpickle
        from distributed import KilledWorker, as_completed
        from distributed.comm.core import CommClosedError

        self._folder.mkdir(parents=True, exist_ok=True)
        # As bytes, so that the scheduler opens no files, and each piece has a copy of its own.
        name = f"sim2obs-{uuid.uuid4().hex}"
        tasks = {(name, i): (partial(_on_worker, self._folder, item), f"work-{name}") for i, item in enumerate(items)}
        graph: dict[Any, Any] = {f"work-{name}": (bytes, cloudpickle.dumps(work))}
        keys, results = list(tasks), {}
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")  # it holds the model, once
                futures = self._client.get(graph | tasks, keys, sync=False)
            for future in as_completed(futures, loop=self._client.loop):
                results[future.key], messages = future.result()
                for message in (each for each in messages if each not in self._heard):
                    self._heard.add(message)
                    log.warning(message)
                one_done()
        except KilledWorker:
            raise ClusterError(
                f"--dask-address: several workers of {self._address} died on one piece. Give them more memory or fewer"
                f" threads. {AGAIN}"
            ) from None
        except (CancelledError, OSError) as error:
            is_lost = isinstance(error, CancelledError | ConnectionError | CommClosedError)
            if not is_lost and self._client.status == "running":
                raise  # of a disk, on a worker
            raise ClusterError(f"--dask-address: lost contact with {self._address}. {AGAIN}") from None
        return [results[key] for key in keys]

    def close(self) -> None:
        if self._client:
            self._client.close()
        logging.getLogger("distributed.client").removeFilter(_has_no_traceback)

    def _connect(self) -> Any:
        try:
            from distributed import Client
        except ImportError:
            raise ConfigError("--dask-address needs dask's distributed. Run: pip install distributed") from None
        logging.getLogger("distributed.client").addFilter(_has_no_traceback)
        try:
            client = Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise ClusterError(
                f"--dask-address: no dask scheduler answers at {self._address} ({error}). Check the address."
            ) from None
        versions: Any = client.get_versions(packages=["sim2obs"])
        everyone = versions["client"], versions["scheduler"], *versions["workers"].values()
        if len({each["packages"]["sim2obs"] for each in everyone}) > 1:
            client.close()
            raise ClusterError(
                f"--dask-address: the cluster at {self._address} lacks sim2obs {VERSION}. Start its scheduler and its"
                " workers in the environment of this command."
            )
        count = len(versions["workers"])
        log.info(
            "The dask cluster has %s.", f"{count} worker{'s' * (count > 1)}" if count else "no worker yet. Waiting"
        )
        return client


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """A log filter against the tracebacks of a client that has lost its scheduler. We give an error of our own."""
    return not record.exc_info


def _on_worker(folder: Path, item: Any, work: bytes) -> tuple[Any, list[str]]:
    """The result, and the warnings about the user's files, which nobody would read in a worker's log."""
    import torch
    from threadpoolctl import threadpool_limits

    if not os.path.isdir(folder):
        raise ClusterError(f"--dask-address: a worker cannot see {folder}. Use a file system that all nodes share.")
    torch.set_num_threads(1)  # a worker's cores are its threads
    threadpool_limits(1, "blas")
    logging.getLogger("pipeline").addHandler(listener := _Listener())
    try:
        return pickle.loads(work)(item), listener.messages
    finally:
        logging.getLogger("pipeline").removeHandler(listener)


class _Listener(logging.Handler):
    """Keeps the warnings of the thread that made it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages, self._thread = list[str](), threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.messages.append(record.getMessage())
