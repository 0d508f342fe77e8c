"""The `sim2obs` command: what is done around tasks. The tasks themselves run under `luigi`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pipeline.cluster import slurm
from pipeline.cluster.job import Work, run_job
from pipeline.cluster.submit import job_script, submit
from pipeline.config.job import JobConfig
from pipeline.config.layers import Layer, merge
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.sweep import SweepConfig
from pipeline.errors import ConfigError, Sim2ObsError
from pipeline.tasks.arguments import parse_task, with_scheduler
from pipeline.tasks.parameters import cfg_layers, cfg_section
from pipeline.tasks.sweep import TuneSweep
from pipeline.tuning import cleanup
from pipeline.tuning.guard import LOOPBACK, new_credentials
from pipeline.tuning.node import serve_node
from pipeline.tuning.status import status


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, task_flags = parser.parse_known_args(argv)
    if "task" in options:
        options.arguments = [options.task, *task_flags]
    elif task_flags:
        parser.error(f"unrecognized arguments: {' '.join(task_flags)}")
    try:
        return options.command(options) or 0
    except Sim2ObsError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1


def _submit(options: argparse.Namespace) -> None:
    """Submit a task to SLURM, as a job that requeues itself until the task is complete."""
    flags = {name: value for name in JobConfig.model_fields if (value := getattr(options, name)) is not None}
    job = merge([*cfg_layers(["slurm"]), Layer("submit", flags)], JobConfig.model_fields).section(JobConfig)
    task = parse_task(options.arguments)  # so that a mistake shows now, not after hours in the queue
    runtime, is_sweep = task.settings(RuntimeConfig), isinstance(task, TuneSweep)
    if is_sweep and task.settings(SweepConfig).ray_address:
        raise ConfigError("A job starts its own Ray. Leave out --ray-address.")
    if not is_sweep and runtime.processes is None:
        parse_task([*options.arguments, "--processes", str(job.nodes * max(job.gpus, 1))])  # can they share a batch?
    logs = runtime.folder / "jobs"
    script = job_script(job, options.arguments, is_sweep, logs, options.sbatch)
    if options.print or task.dry_run:
        print(script, end="")
    else:
        job_id = submit(script, logs)
        print(f"Submitted job {job_id}. Its log: {logs / job_id}.log")


def _job(options: argparse.Namespace) -> int:
    """Run a task inside a SLURM job, and requeue the job if time runs out. The script of `submit` calls this."""
    task = parse_task(options.arguments)
    credentials = new_credentials() if isinstance(task, TuneSweep) else None
    takes_all_gpus = task.settings(RuntimeConfig).processes is None
    return run_job(Work(with_scheduler(options.arguments), task.saved_work, credentials, takes_all_gpus))


def _node(options: argparse.Namespace) -> None:
    """Run a node of a Ray cluster, for sweeps to join with --ray-address."""
    in_slurm = os.environ.get("SLURMD_NODENAME")
    address = options.address or (slurm.node_address(in_slurm) if in_slurm else LOOPBACK)
    serve_node(address, options.join, options.until_eof)


def _status(options: argparse.Namespace) -> None:
    """Show each sweep and run of a work folder, its progress and its best score."""
    print(status(_folder(options)))


def _clean(options: argparse.Namespace) -> None:
    """List the checkpoints of stopped and failed trials, and with --delete free them."""
    files = cleanup.spent_checkpoints(_folder(options))
    megabytes = [file.stat().st_size / 1e6 for file in files]
    for file, size in zip(files, megabytes, strict=True):
        print(f"{size:9.1f} MB  {file}")
    total = f"{len(files)} files, {sum(megabytes):.1f} MB"
    if options.delete:
        cleanup.delete(files)
        print(f"Deleted {total}.")
    else:
        print(f"{total}. To free them, add --delete." if files else "There is nothing to free.")


def _folder(options: argparse.Namespace) -> Path:
    return RuntimeConfig.parse({"folder": options.folder or cfg_section("sim2obs").get("folder")}).folder


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sim2obs", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers = {}
    for command in (_submit, _status, _clean, _node, _job):
        name, about = command.__name__.lstrip("_"), command.__doc__
        parsers[name] = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        parsers[name].set_defaults(command=command)

    for name in ("submit", "job"):
        parsers[name].add_argument("task", help="A task such as TuneSweep, followed by its flags.")
    for name, field in JobConfig.model_fields.items():
        default = f" Default: {field.default}." if field.default is not None else ""
        parsers["submit"].add_argument(f"--{name.replace('_', '-')}", help=f"{field.description}{default}")
    parsers["submit"].add_argument(
        "--sbatch", action="append", default=[], metavar="OPTION", help="A further option, as in --sbatch=--qos=long."
    )
    parsers["submit"].add_argument("--print", action="store_true", help="Print the script, and submit nothing.")
    for name in ("status", "clean"):
        parsers[name].add_argument("--folder", help=RuntimeConfig.model_fields["folder"].description)
    parsers["clean"].add_argument("--delete", action="store_true", help="Delete the files after listing them.")
    parsers["node"].add_argument("--address", help="This node's IP address. Default: SLURM's for it, else loopback.")
    parsers["node"].add_argument("--join", metavar="HOST:PORT", help="The head's address. Default: be the head.")
    parsers["node"].add_argument("--until-eof", action="store_true", help="End with standard input, not on a signal.")
    return parser


if __name__ == "__main__":
    sys.exit(main())
