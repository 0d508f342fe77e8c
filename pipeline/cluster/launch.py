"""Recognise a process as one of several that torchrun or srun started."""

import os
from dataclasses import dataclass

from pipeline.cluster import slurm
from pipeline.errors import ConfigError

# The names of the number of processes, of a process's rank, and of its rank on its node.
TORCHRUN = ("WORLD_SIZE", "RANK", "LOCAL_RANK")
SRUN = ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID")


@dataclass(frozen=True)
class Launch:
    """This process's place among those that train one model together."""

    size: int
    rank: int
    local_rank: int
    meeting_point: str | None = None  # a URL for torch.distributed; None for the launcher's

    def url(self) -> str:
        if self.meeting_point or "MASTER_ADDR" in os.environ:
            return self.meeting_point or "env://"
        first_node = slurm.call("scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]).split()[0]
        port = 20000 + (100 * int(os.environ["SLURM_JOB_ID"]) + int(os.environ["SLURM_STEP_ID"])) % 10000
        return f"tcp://{slurm.node_address(first_node)}:{port}"


def launched(processes: int | None) -> Launch | None:
    """The place that torchrun or srun gave this process. None if it is on its own, or if `processes` is 1."""
    for names in (TORCHRUN, SRUN):
        if all(name in os.environ for name in names):
            size, rank, local_rank = (int(os.environ[name]) for name in names)
            if size == 1 or processes == 1 or (names is SRUN and _is_in_interactive_shell()):
                return None
            if processes not in (None, size):
                raise ConfigError(f"processes is {processes}, but {size} were launched. Leave out --processes.")
            return Launch(size, rank, local_rank)
    return None


def _is_in_interactive_shell() -> bool:
    """Whether the task is the shell of `srun --pty`, whose commands inherit its variables but have no other ranks."""
    task = os.environ.get("SLURM_TASK_PID", "")
    if "SLURM_PTY_PORT" not in os.environ or task == str(os.getpid()):
        return False
    # The tasks of an srun that is called from that shell inherit SLURM_PTY_PORT too, but not the terminal.
    stdin = f"/proc/{task}/fd/0"
    return not (task and os.path.lexists(stdin)) or os.readlink(stdin).startswith("/dev/pts/")


def forget_launcher() -> None:
    """Make this process count as one on its own, although it inherited a launcher's variables."""
    for size, *_ in (TORCHRUN, SRUN):
        os.environ.pop(size, None)
