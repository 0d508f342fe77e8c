"""Write the sbatch script of a task."""

import math
import shlex
import sys
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template

from pipeline.cluster import slurm
from pipeline.config.job import JobConfig
from pipeline.config.section import seconds
from pipeline.errors import ConfigError
from pipeline.files import write_text

CPUS_PER_GPU = 4
# The task stops by its own deadline. The signal is a backstop, which SLURM may send a minute early.
SHORTEST_JOB_WITH_SIGNAL = 15  # minutes


def job_script(job: JobConfig, arguments: Sequence[str], is_sweep: bool, logs: Path, extra: Sequence[str] = ()) -> str:
    """The sbatch script. `arguments` are the task's name and flags, and `extra` holds further options of sbatch."""
    minutes = math.ceil(seconds(job.time) / 60)
    # Training across nodes has a process for each GPU. Anything else deals out a node's GPUs itself.
    tasks = max(job.gpus, 1) if job.nodes > 1 and not is_sweep else 1
    options = {
        "job-name": f"sim2obs-{arguments[0]}",
        "account": job.account,
        "partition": job.partition,
        "time": minutes,
        "nodes": job.nodes,
        "ntasks-per-node": tasks,
        "cpus-per-task": (job.cpus or CPUS_PER_GPU * max(job.gpus, 1)) // tasks,
        "gres": ":".join(filter(None, ["gpu", job.gpu_type, str(job.gpus)])) if job.gpus else None,
        "mem": job.memory,
        "chdir": Path.cwd(),
        "output": str(logs).replace("%", "%%") + "/%j.log",
        "open-mode": "append",
        "signal": "B:USR2@60" if minutes >= SHORTEST_JOB_WITH_SIGNAL else None,
    }
    given = [f"--{name}={value}" for name, value in options.items() if value is not None]
    template = Template(resources.files(__package__).joinpath("job.sbatch").read_text(encoding="utf-8"))
    return template.substitute(
        directives="\n".join(map(_directive, [*given, "--requeue", *extra])),
        command=shlex.join([sys.executable, "-m", "pipeline", "job", *arguments]),
    )


def submit(script: str, logs: Path) -> str:
    """Submit `script`, keep it beside its log, and return the job's id."""
    write_text(logs / "latest.sbatch", script)  # first, since SLURM fails without a word if the folder is missing
    job_id = slurm.call("sbatch", "--parsable", stdin=script).partition(";")[0]
    write_text(logs / f"{job_id}.sbatch", script)
    return job_id


def _directive(option: str) -> str:
    if not option.startswith("-") or not option.isprintable() or "\\" in option:
        raise ConfigError(
            f"sbatch cannot take {option!r}. An option starts with a dash, and has no line break or backslash."
        )
    name, equals, value = option.partition("=")
    return f"#SBATCH {name}{equals}{shlex.quote(value) if equals else ''}"
