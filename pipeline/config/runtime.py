"""Where and on what a task runs. None of it is hashed."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import field_validator

from pipeline.config.section import AbsolutePath, CommaList, Duration, Section, Size, setting


class RuntimeConfig(Section):
    folder: AbsolutePath = setting(None, "The work folder. Default: $SCR, else $SCRATCH, else ./runs.", hashed=False)
    device: str = setting(
        "auto",
        "auto, cpu, cuda or cuda:N. auto takes a GPU if there is one.",
        hashed=False,
        pattern=r"^(auto|cpu|cuda(:\d+)?)$",
    )
    threads: int | None = setting(
        None, "CPU threads. Default: the CPUs allotted; in training, up to 8.", hashed=False, ge=1
    )
    limit_memory: Size | None = setting(
        None,
        "Memory for fitting tables and adjusting, as in 8G. Default: half of the job's or the machine's.",
        hashed=False,
    )
    dask_address: str | None = setting(
        None, "A dask scheduler whose workers fit tables and adjust, as in tcp://node:8786.", hashed=False
    )
    processes: int | None = setting(
        None,
        "Processes that share each batch, one per GPU. Default: those of torchrun or srun, else 1.",
        hashed=False,
        ge=1,
    )
    compile: bool = setting(False, "Compile the networks with torch.compile. Never run on a GPU.", hashed=False)
    timelimit: Duration | None = setting(
        None, "Save and stop within this time, as in 90s or 2:00:00. Default: a SLURM job's limit.", hashed=False
    )
    checkpoint_every: Duration = setting("2m", "Longest time between checkpoints within an epoch.", hashed=False)
    loggers: Annotated[tuple[Literal["tensorboard", "wandb"], ...], CommaList] = setting(
        (), "Where to log training besides history.csv: tensorboard, wandb or both.", hashed=False
    )

    @field_validator("folder", mode="before")
    @classmethod
    def _default_folder(cls, folder: str | Path | None) -> str | Path:
        return folder or os.environ.get("SCR") or os.environ.get("SCRATCH") or "runs"


def allotted_cpus() -> int:
    """The CPUs that this process may use: its affinity, and no more than SLURM gave it."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or ""
    return min(cpus, int(granted)) if granted.isdigit() else cpus
