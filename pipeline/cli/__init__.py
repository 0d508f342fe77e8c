"""The `sim2obs` command. A module of this package defines a `Command`, and has a place in COMMANDS."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence

from pipeline.cli import batch, evaluate, example, fit, inspect, jobs, settings, tune, use, work_folder
from pipeline.cli.command import Parser
from pipeline.cluster.stopping import Stopped
from pipeline.console import show_messages
from pipeline.errors import ConfigError, Sim2ObsError, nearest_hint
from pipeline.version import VERSION

COMMANDS = (
    example.COMMAND,
    fit.COMMAND,
    use.ADJUST,
    batch.COMMAND,
    tune.COMMAND,
    evaluate.COMMAND,
    use.FILL,
    use.SAMPLE,
    use.PREDICT,
    inspect.COMMAND,
    settings.COMMAND,
    work_folder.STATUS,
    work_folder.CLEAN,
    jobs.SUBMIT,
    jobs.NODE,
    jobs.JOB,
)
EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 130, 141  # as a shell reports those signals


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit code: 2 for a mistake in the command, 1 for another failure, 75 if the work can go on later."""
    show_messages()
    _collect_garbage_less_often()
    name, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    commands = {command.name: command for command in COMMANDS}
    if name in ("", "-h", "--help", "--version"):
        print(f"sim2obs {VERSION}" if name == "--version" else _overview(), file=sys.stdout if name else sys.stderr)
        return 0 if name else 2
    try:
        if name not in commands:
            raise ConfigError(f"sim2obs has no command '{name}'. {nearest_hint(name, commands)}")
        code = commands[name].run(Parser(commands[name]).read(arguments))
        sys.stdout.flush()
        return code or 0
    except BrokenPipeError:  # as in `sim2obs settings | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        return EXIT_BROKEN_PIPE
    except Sim2ObsError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except Stopped as stopped:
        logging.getLogger(__name__).info(str(stopped))
        return int(stopped.code or 1)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED


def _collect_garbage_less_often() -> None:
    """Searching all objects of the large libraries for cycles, as they load and again at the exit, takes a second."""
    gc.set_threshold(2000, 10, 1000)
    atexit.register(gc.freeze)


def _overview() -> str:
    lines = [f"  {command.name:<10}{command.about.partition('. ')[0].rstrip('.')}." for command in COMMANDS]
    return "\n".join(
        [
            "usage: sim2obs COMMAND [flags]\n",
            "Make climate-model fields look like observations. Each command has a --help.\n",
            *lines,
            "\nExample:",
            *(f"  {command.example}" for command in (fit.COMMAND, use.ADJUST)),
        ]
    )
