"""Inside a SLURM job: run a task on the allocation, and requeue the job until the task is complete."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from pipeline.cluster import slurm
from pipeline.cluster.stopping import EXIT_STOPPED, SIGNALS
from pipeline.errors import Sim2ObsError

log = logging.getLogger(__name__)

NODE_IS_READY = "Ray is ready at "
LUIGI = (sys.executable, "-m", "luigi", "--module", "pipeline")
NODE = (sys.executable, "-m", "pipeline", "node", "--until-eof")


@dataclass(frozen=True)
class JobTask:
    """The Luigi task that a job runs."""

    arguments: Sequence[str]  # the task's name and flags
    progress: Callable[[], Set[object]]  # gains a member whenever work is saved
    ray_credentials: Mapping[str, str] | None  # for a task that can use a Ray cluster
    takes_all_gpus: bool  # False if the user has said how many processes to train with


def run_job(task: JobTask) -> int:
    """Run the task, requeue the job if the task was stopped, and return the exit code."""
    if not (job_id := slurm.job_id()):
        raise Sim2ObsError("This command runs inside a SLURM job. Start one with: sim2obs submit")
    log.info("Job %s, part %d", job_id, int(os.environ.get("SLURM_RESTART_COUNT", 0)) + 1)
    before = task.progress()
    with ExitStack() as stack:
        code, received = _run(_command(task, stack))
    # SIGTERM comes from scancel, which must stay final, or from pre-emption, after which SLURM requeues by itself.
    if code == 0 or received & {signal.SIGTERM, signal.SIGINT}:
        return code
    # In a grace time only the job's steps get the signal, which may have ended them before they could save.
    if not slurm.is_preempted(job_id):
        if code != EXIT_STOPPED:
            return code
        if not task.progress() - before:
            raise Sim2ObsError(f"Job {job_id} saved no work, so it is not requeued. Submit again with a longer --time.")
    log.info("Requeueing job %s", job_id)
    slurm.call("scontrol", "requeue", job_id)
    return code


def _command(task: JobTask, stack: ExitStack) -> list[str]:
    """The command line that runs the task on this allocation. A Ray cluster that it needs lasts as long as `stack`."""
    command, nodes = [*LUIGI, *task.arguments], int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
    if task.ray_credentials is not None:
        if nodes == 1:
            return command
        os.environ.update(task.ray_credentials)  # srun passes them on, and no command line shows them
        return [*command, "--ray-address", stack.enter_context(_ray_cluster(nodes))]
    if nodes > 1:
        return [*_srun(), "--wait=120", *command]  # ends the ranks that still wait for one which has failed
    gpus = int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
    return [*command, "--processes", str(gpus)] if gpus > 1 and task.takes_all_gpus else command


def _run(command: Sequence[str]) -> tuple[int, set[int]]:
    """Pass signals on to `command`. Return its exit code, and the signals."""
    received: set[int] = set()
    process = _start(command)

    def forward(number: int, _: object) -> None:
        received.add(number)
        process.send_signal(signal.SIGUSR2)  # srun passes this one on, whereas on SIGTERM it kills its tasks

    for number in SIGNALS:
        signal.signal(number, forward)
    code = process.wait()
    return (code if code >= 0 else 128 - code), received


@contextmanager
def _ray_cluster(nodes: int) -> Iterator[str]:
    """Start a node of Ray on each node of the job, and yield the address of the head, which is here."""
    with _ray_nodes(NODE, count=1) as head:
        others = nodes - 1
        placement = [f"--nodes={others}", f"--ntasks={others}", f"--exclude={os.environ['SLURMD_NODENAME']}"]
        with _ray_nodes([*_srun(), *placement, "--kill-on-bad-exit=0", "--wait=0", *NODE, "--join", head], others):
            log.info("Ray runs on %d nodes, with its head at %s", nodes, head)
            yield head


@contextmanager
def _ray_nodes(command: Sequence[str], count: int) -> Iterator[str]:
    """Start `count` Ray nodes, and yield the head's address.

    They end when their input closes. They ignore SLURM's signals, since the sweep's trials still have to save.
    """
    with _start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        lines = [process.stdout.readline() for _ in range(count)]
        if not all(line.startswith(NODE_IS_READY) for line in lines):
            raise Sim2ObsError("Ray did not start on every node of the job. The cause is above.")
        yield lines[0].removeprefix(NODE_IS_READY).strip()


def _start(command: Sequence[str], **pipes: Any) -> subprocess.Popen[str]:
    # `scancel --full` signals the script's process group, and srun would answer SIGTERM by killing its tasks.
    return subprocess.Popen(command, text=True, start_new_session=command[0] == "srun", **pipes)


def _srun() -> list[str]:
    cpus = os.environ.get("SLURM_CPUS_PER_TASK")  # which srun does not inherit in SLURM 22.05
    return ["srun", "--export=ALL", *([f"--cpus-per-task={cpus}"] if cpus else [])]
