"""`sim2obs submit`, `job` and `node`: tasks as SLURM jobs, and the nodes of a Ray cluster."""

import argparse
import os
from functools import partial

from pipeline.cli.command import Command, Parser
from pipeline.cluster import slurm
from pipeline.cluster.job import JobTask, run_job
from pipeline.cluster.submit import job_script, submit
from pipeline.config.job import JobConfig
from pipeline.config.layers import Layer, merge
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import flag_of
from pipeline.config.sweep import SweepConfig
from pipeline.errors import ConfigError
from pipeline.tasks.command_line import parse_step, with_scheduler
from pipeline.tasks.parameters import cfg_layer
from pipeline.tuning.guard import LOOPBACK, new_credentials
from pipeline.tuning.node import serve_node
from pipeline.workflow.batch import BatchStep
from pipeline.workflow.runner import saved_work
from pipeline.workflow.sweep import SweepStep


def _add_task(parser: Parser) -> None:
    parser.add_argument("task", help="A task such as TuneSweep, followed by its flags.")


def _add_job_flags(parser: Parser) -> None:
    _add_task(parser)
    for name, field in JobConfig.model_fields.items():
        default = f" Default: {field.default}." if field.default is not None else ""
        parser.add_argument(flag_of(name), action="store", help=f"{field.description}{default}")
    parser.add_argument(
        "--sbatch", action="append", default=[], metavar="OPTION", help="A further option, as in --sbatch=--qos=long."
    )
    parser.add_argument("--print", action="store_true", help="Print the script, and submit nothing.")


def _add_node_flags(parser: Parser) -> None:
    parser.add_argument("--address", help="This node's IP address. Default: SLURM's for it, else loopback.")
    parser.add_argument("--join", metavar="HOST:PORT", help="The head's address. Default: be the head.")
    parser.add_argument("--until-eof", action="store_true", help="End with standard input, not on a signal.")


def _submit(options: argparse.Namespace) -> None:
    flags = {name: value for name in JobConfig.model_fields if (value := getattr(options, name)) is not None}
    job = merge([cfg_layer("slurm"), Layer("submit", flags)], JobConfig.model_fields).section(JobConfig)
    arguments = [options.task, *options.task_flags]
    step, is_dry = parse_step(arguments)  # so that a mistake shows now, not after hours in the queue
    runtime, is_sweep = step.settings(RuntimeConfig), isinstance(step, SweepStep)
    if is_sweep and step.settings(SweepConfig).ray_address:
        raise ConfigError("A job starts its own Ray. Leave out --ray-address.")
    if isinstance(step, BatchStep) and job.nodes > 1:
        raise ConfigError("A batch runs on one node. Leave out --nodes, or submit a job for each part of the tree.")
    if not is_sweep and runtime.processes is None:
        parse_step([*arguments, "--processes", str(job.nodes * max(job.gpus, 1))])  # can they share a batch?
    logs = runtime.folder / "jobs"
    script = job_script(job, arguments, is_sweep, logs, options.sbatch)
    if options.print or is_dry:
        print(script, end="")
    else:
        job_id = submit(script, logs)
        print(f"Submitted job {job_id}. Its log: {logs / job_id}.log")


def _job(options: argparse.Namespace) -> int:
    arguments = [options.task, *options.task_flags]
    step, _ = parse_step(arguments)
    credentials = new_credentials() if isinstance(step, SweepStep) else None
    takes_all_gpus = step.settings(RuntimeConfig).processes is None
    return run_job(JobTask(with_scheduler(arguments), partial(saved_work, step), credentials, takes_all_gpus))


def _node(options: argparse.Namespace) -> None:
    in_slurm = os.environ.get("SLURMD_NODENAME")
    address = options.address or (slurm.node_address(in_slurm) if in_slurm else LOOPBACK)
    serve_node(address, options.join, options.until_eof)


SUBMIT = Command(
    "submit",
    "Submit a Luigi task to SLURM. The job requeues itself until the task is complete.",
    "sim2obs submit --time 8:00:00 TuneSweep --sim historical.nc --obs observed.nc",
    _add_job_flags,
    _submit,
    "[flags] TASK [its flags]",
)
JOB = Command(
    "job",
    "Run a task inside a SLURM job, as `submit` has it do. It requeues the job if time runs out.",
    "sim2obs job TuneSweep --sim historical.nc --obs observed.nc",
    _add_task,
    _job,
    "TASK [its flags]",
)
NODE = Command(
    "node",
    "Run a node of a Ray cluster. Sweeps join it with --ray-address.",
    "sim2obs node",
    _add_node_flags,
    _node,
)
