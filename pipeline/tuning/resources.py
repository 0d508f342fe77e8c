"""Divide a cluster's CPUs and GPUs among trials."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.config.runtime import RuntimeConfig
from pipeline.config.sweep import SweepConfig
from pipeline.errors import ConfigError

# How a node of `ray start` shows that its "GPU" is Apple's or Intel's. NVIDIA's M60 has two digits.
_NOT_CUDA = re.compile(r"accelerator_type:(M\d(-\w+)?|Intel.*)")


@dataclass(frozen=True)
class TrialShare:
    cpus: float
    gpus: float
    concurrent: int
    runtime: dict[str, Any]  # the settings that keep a trial within its share


def trial_share(config: SweepConfig, runtime: RuntimeConfig, nodes: Sequence[Mapping[str, float]]) -> TrialShare:
    """The resources of each trial, and how many trials fit. `nodes` holds each node's resources, by Ray's names."""
    nodes = [{**node, "GPU": 0} if any(map(_NOT_CUDA.fullmatch, node)) else node for node in nodes]
    gpus = config.gpus_per_trial
    if gpus is None:
        has_gpus = runtime.device == "cuda" or (runtime.device == "auto" and any(node.get("GPU") for node in nodes))
        gpus = (runtime.processes or _gpu_share(config.max_concurrent_trials, nodes)) if has_gpus else 0
    processes = int(gpus) if gpus > 1 else runtime.processes or 1
    cpus = config.cpus_per_trial or processes * (
        runtime.threads or _threads(config.max_concurrent_trials, processes, nodes)
    )
    slots = sum(_slots(node, {"CPU": cpus, "GPU": gpus}) for node in nodes)
    if not slots:
        most_cpus, most_gpus = (max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
        fix = "Use --device cpu or auto, and no" if gpus and not most_gpus else "Lower --cpus-per-trial or"
        raise ConfigError(
            f"A trial needs {cpus:g} CPUs and {gpus:g} CUDA GPUs, and no node has more than {most_cpus:g} and "
            f"{most_gpus:g}. {fix} --gpus-per-trial."
        )
    threads = runtime.threads or max(1, int(cpus / processes))
    settings = {"threads": threads, "processes": processes, "device": "cuda" if gpus else "cpu"}
    return TrialShare(cpus, gpus, min(slots, config.max_concurrent_trials or slots), settings)


def _threads(limit: int | None, processes: int, nodes: Sequence[Mapping[str, float]]) -> int:
    """The most threads for each process with which `limit` trials still fit. Without a limit, one."""
    most = int(max(node.get("CPU", 0) for node in nodes))
    fitting = (
        n for n in range(most, 0, -1) if sum(node.get("CPU", 0) // (n * processes) for node in nodes) >= (limit or 0)
    )
    return next(fitting, 1) if limit else 1


def _gpu_share(limit: int | None, nodes: Sequence[Mapping[str, float]]) -> float:
    """The GPUs of a trial: one, or a fraction if there are fewer than `limit`. Ray counts in ten-thousandths."""
    sharing = math.ceil((limit or 1) / max(1, sum(node.get("GPU", 0) for node in nodes)))
    return 10_000 // sharing / 10_000


def _slots(node: Mapping[str, float], needs: Mapping[str, float]) -> int:
    cpu_slots = math.floor(node.get("CPU", 0) / needs["CPU"] + 1e-9)
    if not (gpus := needs["GPU"]):
        return cpu_slots
    # A share of a GPU cannot lie across two.
    gpu_slots = node.get("GPU", 0) // gpus if gpus >= 1 else node.get("GPU", 0) * math.floor(1 / gpus + 1e-9)
    return min(cpu_slots, int(gpu_slots))
