"""What a task costs as a command of its own, from starting Python to the exit."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# A process inherits the peak memory of the one that forks it, so a small go-between forks the task.
GO_BETWEEN = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_maxrss, used.ru_utime + used.ru_stime)
"""


class Cost(NamedTuple):
    peak_gb: float
    cpu_seconds: float
    seconds: float


def cost_of(task: str, flags: Sequence[str], folder: Path, threads: int) -> Cost:
    command = [sys.executable, "-m", "luigi", "--module", "pipeline", task, "--local-scheduler", f"--threads={threads}"]
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", GO_BETWEEN, *command, *flags],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": str(threads)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    kilobytes, cpu_seconds = map(float, done.stdout.split())
    return Cost(kilobytes * 1024 / 1e9, cpu_seconds, time.perf_counter() - started)
