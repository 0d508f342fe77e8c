"""Data-parallel training. Each rank has a share of the batch, and all apply the same averaged gradient.

Gradients are averaged by hand, because DistributedDataParallel supports neither gradient penalties nor phases.
"""

import platform
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from pipeline.cluster.children import child, environment_with
from pipeline.cluster.launch import Launch, launched
from pipeline.cluster.stopping import Stopped
from pipeline.config.runtime import RuntimeConfig, allotted_cpus
from pipeline.errors import ConfigError, DivergedError, Sim2ObsError
from pipeline.training.device import MAX_DEFAULT_THREADS, select_device

T = TypeVar("T")

TIMEOUT = timedelta(minutes=20)  # for a rank that hangs; one that dies closes its sockets, which is noticed at once
_LOOPBACK = "lo0" if platform.system() == "Darwin" else "lo"


@dataclass(frozen=True)
class Ranks:
    """The processes of one training run, as one of them sees them."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the rank that reads checkpoints and writes files."""
        return self.rank == 0

    def average_gradients(self, parameters: Sequence[Tensor]) -> None:
        if self.size == 1:
            return
        # A parameter may have a gradient on some ranks only. Where none has one, the optimiser must still skip it.
        present = torch.tensor([parameter.grad is not None for parameter in parameters], dtype=torch.int32)
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        flat = torch.cat([gradient.reshape(-1) for gradient in gradients])
        self._sum(present, flat)
        means = (flat / self.size).split([gradient.numel() for gradient in gradients])
        for parameter, gradient, mean, count in zip(parameters, gradients, means, present.tolist(), strict=True):
            parameter.grad = gradient.copy_(mean.view(gradient.shape)) if count else None

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, in order."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with _rank_failures():
                distributed.all_gather_object(values, value)
        return values

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any rank has set it."""
        if self.size == 1:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.int32)
        self._sum(counts)
        return counts.bool().tolist()

    def _sum(self, *tensors: Tensor) -> None:
        with _rank_failures():
            for work in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
                work.wait()


def of_all_ranks(rows: Tensor) -> Tensor:
    """Every rank's `rows`, one after the other. For what a recipe changes outside of an update, on all ranks alike."""
    if not distributed.is_initialized():
        return rows
    parts = [torch.empty_like(rows.contiguous()) for _ in range(distributed.get_world_size())]
    with _rank_failures():
        distributed.all_gather(parts, rows.contiguous())
    return torch.cat(parts)


def join_ranks(runtime: RuntimeConfig, follow: Callable[[Ranks], None]) -> AbstractContextManager[Ranks]:
    """Make this process one of the ranks. Those that have to be started here call the picklable `follow`."""
    if launch := launched(runtime.processes):
        return _joined(runtime, launch)
    if (size := runtime.processes or 1) > 1:
        return _started_here(follow, runtime, size)
    return nullcontext(Ranks(select_device(runtime)))


@contextmanager
def _started_here(work: Callable[[Ranks], None], runtime: RuntimeConfig, size: int) -> Iterator[Ranks]:
    threads = runtime.threads or max(1, min(allotted_cpus() // size, MAX_DEFAULT_THREADS))
    runtime = runtime.model_copy(update={"threads": threads})
    _device(runtime, local_rank=size - 1)  # too few GPUs: say so once, before anything starts
    with ExitStack() as stack:
        # They meet through a file and talk over loopback. A TCP store would listen on every interface.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sim2obs-ranks-")))
        stack.enter_context(environment_with({"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK}))
        leader = Launch(size, 0, 0, f"file://{folder}/store")
        followers = [
            stack.enter_context(child(partial(_follow, work, runtime, replace(leader, rank=r, local_rank=r), folder)))
            for r in range(1, size)
        ]
        # torch would wait out its timeout for a rank that died while starting.
        while len(list(folder.glob("ready-*"))) < len(followers):
            if any(follower.poll() is not None for follower in followers):
                raise Sim2ObsError("A training process died while it started. Its message, if it left one, is above.")
            time.sleep(0.05)
        yield stack.enter_context(_joined(runtime, leader))


def _follow(work: Callable[[Ranks], None], runtime: RuntimeConfig, launch: Launch, folder: Path) -> None:
    (folder / f"ready-{launch.rank}").touch()
    # The leader meets the same errors, and tells the user.
    with suppress(Stopped, ConfigError, DivergedError, RankLost), _joined(runtime, launch) as ranks:
        work(ranks)


@contextmanager
def _joined(runtime: RuntimeConfig, launch: Launch) -> Iterator[Ranks]:
    # An optimiser imports this. Its default arguments would then keep the group's threads alive, to abort at the exit.
    import torch.distributed.nn

    device = _device(runtime, launch.local_rank)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with _rank_failures():
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", launch.url(), TIMEOUT, launch.size, launch.rank
        )
    try:
        yield Ranks(device, launch.rank, launch.size)
    finally:
        distributed.destroy_process_group()


def _device(runtime: RuntimeConfig, local_rank: int) -> torch.device:
    device, gpus = select_device(runtime), torch.cuda.device_count()
    if device.type != "cuda":
        return device
    if gpus == 1 and launched(runtime.processes):  # the launcher shows each process only its own
        return torch.device("cuda", 0)
    if (index := (device.index or 0) + local_rank) >= gpus:
        raise ConfigError(f"Each process needs its own GPU, and PyTorch sees {gpus}. Lower --processes.")
    return torch.device("cuda", index)


class RankLost(Sim2ObsError):
    """Another process of the same training died."""


@contextmanager
def _rank_failures() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankLost(
            f"Lost contact with another training process ({str(error).splitlines()[0][:200]}). "
            "Run the same command again to go on from the last checkpoint."
        ) from None
