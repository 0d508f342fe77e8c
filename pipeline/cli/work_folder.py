"""`sim2obs status` and `sim2obs clean`: what a work folder holds, and what can be freed."""

import argparse
from pathlib import Path

from pipeline.cli.command import Command, Parser
from pipeline.config.runtime import RuntimeConfig
from pipeline.tasks.parameters import cfg_section
from pipeline.workflow.status import delete_checkpoints, spent_checkpoints, status


def _add_folder(parser: Parser) -> None:
    parser.add_argument("--folder", help=RuntimeConfig.model_fields["folder"].description)


def _add_folder_and_delete(parser: Parser) -> None:
    _add_folder(parser)
    parser.add_argument("--delete", action="store_true", help="Delete the files after listing them.")


def _status(options: argparse.Namespace) -> None:
    print(status(_folder(options)))


def _clean(options: argparse.Namespace) -> None:
    files = spent_checkpoints(_folder(options))
    megabytes = [file.stat().st_size / 1e6 for file in files]
    for file, size in zip(files, megabytes, strict=True):
        print(f"{size:9.1f} MB  {file}")
    total = f"{len(files)} files, {sum(megabytes):.1f} MB"
    if options.delete:
        delete_checkpoints(files)
        print(f"Deleted {total}.")
    else:
        print(f"{total}. To free them, add --delete." if files else "There is nothing to free.")


def _folder(options: argparse.Namespace) -> Path:
    return RuntimeConfig.parse({"folder": options.folder or cfg_section("sim2obs").get("folder")}).folder


STATUS = Command(
    "status",
    "Show each sweep and run of a work folder. It gives the progress and the best score of each.",
    "sim2obs status --folder runs",
    _add_folder,
    _status,
)
CLEAN = Command(
    "clean",
    "List the checkpoints of stopped and failed trials. With --delete, free them.",
    "sim2obs clean --folder runs --delete",
    _add_folder_and_delete,
    _clean,
)
