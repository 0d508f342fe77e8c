"""What a process can learn about the SLURM job that it runs in."""

import functools
import os
import re
import socket
import subprocess
import time

from pipeline.config.section import seconds
from pipeline.errors import Sim2ObsError


def job_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def call(*command: str, stdin: str | None = None) -> str:
    """Run one of SLURM's commands, and return what it printed."""
    try:
        done = subprocess.run(command, input=stdin or "", capture_output=True, text=True, timeout=120, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Sim2ObsError(f"Cannot run {command[0]}: {error}. Is SLURM available on this machine?") from None
    if done.returncode:
        raise Sim2ObsError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


@functools.cache
def job_end() -> float | None:
    """When the job reaches its time limit, on the monotonic clock."""
    if not (job := job_id()):
        return None
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdigit():  # from SLURM 23.02
        return time.monotonic() + int(end) - time.time()
    try:
        return time.monotonic() + seconds(call("squeue", "--noheader", "--jobs", job, "--format", "%L"))
    except (Sim2ObsError, ValueError):  # UNLIMITED, or a container without SLURM's commands
        return None


def is_preempted(job: str) -> bool:
    """Whether the job is in the grace time before it must make room for another."""
    try:
        return bool(re.search(r"\bPreemptTime=\d", call("scontrol", "show", "job", job)))
    except Sim2ObsError:
        return False


def allotted_memory() -> int | None:
    """The bytes that the job has on this node, if it has a limit."""
    per_node, per_cpu, cpus = (
        int(os.environ.get(f"SLURM_{name}") or 0) for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return (per_node or per_cpu * cpus) * 2**20 or None


def node_address(name: str) -> str:
    """The address at which a job's other nodes reach the node `name`."""
    found = re.search(r"NodeAddr=(\S+)", call("scontrol", "show", "node", name))
    return socket.gethostbyname(found[1] if found else name)
