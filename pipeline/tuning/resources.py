"""Share a cluster's CPUs and GPUs among trials."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.config.runtime import RuntimeConfig
from pipeline.config.sweep import SweepConfig
from pipeline.errors import ConfigError


@dataclass(frozen=True)
class Share:
    cpus: float
    gpus: float
    concurrent: int
    runtime: dict[str, Any]  # the settings that keep a trial within its share


def trial_share(config: SweepConfig, runtime: RuntimeConfig, nodes: Sequence[Mapping[str, float]]) -> Share:
    """`nodes` holds each node's resources, by Ray's names."""
    gpus = config.gpus_per_trial
    if gpus is None:
        has_gpus = runtime.device == "cuda" or (runtime.device == "auto" and any(node.get("GPU") for node in nodes))
        gpus = (runtime.processes or 1) if has_gpus else 0
    processes = int(gpus) if gpus > 1 else runtime.processes or 1
    cpus = config.cpus_per_trial or processes * (runtime.threads or 1)
    slots = sum(_slots(node, {"CPU": cpus, "GPU": gpus}) for node in nodes)
    if not slots:
        most_cpus, most_gpus = (max(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
        raise ConfigError(
            f"A trial needs {cpus:g} CPUs and {gpus:g} GPUs, and no node has more than {most_cpus:g} and "
            f"{most_gpus:g}. Lower --cpus-per-trial or --gpus-per-trial."
        )
    threads = runtime.threads or max(1, int(cpus / processes))
    settings = {"threads": threads, "processes": processes, "device": "cuda" if gpus else "cpu"}
    return Share(cpus, gpus, min(slots, config.max_concurrent_trials or slots), settings)


def _slots(node: Mapping[str, float], needs: Mapping[str, float]) -> int:
    cpu_slots = math.floor(node.get("CPU", 0) / needs["CPU"] + 1e-9)
    if not (gpus := needs["GPU"]):
        return cpu_slots
    # A share of a GPU cannot lie across two.
    gpu_slots = node.get("GPU", 0) // gpus if gpus >= 1 else node.get("GPU", 0) * math.floor(1 / gpus + 1e-9)
    return min(cpu_slots, int(gpu_slots))
