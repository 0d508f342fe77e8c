"""Make Luigi fail loudly and talk quietly, wherever the user's luigi.cfg does not say otherwise."""

import io
import logging
import sys

import luigi.configuration

from pipeline.errors import Sim2ObsError
from pipeline.tasks.command_line import check_command_line

DEFAULTS = {
    # Luigi exits with 0 in all these cases.
    "retcode": {
        "task_failed": "1",
        "missing_data": "1",
        "scheduling_error": "1",
        "not_run": "1",
        "already_running": "3",
        "unhandled_exception": "2",
    },
    # Luigi would take SIGUSR1 to mean "finish this task", and would refuse to run beside the same command.
    "worker": {"check_complete_on_run": "true", "no_install_shutdown_handler": "true"},
    "core": {"log_level": "WARNING", "no_lock": "true"},
}


def configure() -> None:
    check_command_line(sys.argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a batch job may have an ASCII locale
    config = luigi.configuration.get_config()
    for section, options in DEFAULTS.items():
        for option, value in options.items():
            if not config.has_option(section, option):
                config.set(section, option, value)
    logging.getLogger("luigi-interface").addFilter(_without_traceback)
    ours = logging.getLogger("pipeline")
    if not ours.handlers and not logging.getLogger().handlers:
        ours.addHandler(_Console())
        ours.setLevel(logging.INFO)


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(error := record.exc_info[1], Sim2ObsError):
        record.msg, record.args, record.exc_info = str(error), (), None
    return True


class _Console(logging.Handler):
    """Progress and warnings go to standard error, which leaves standard output to the results."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno <= logging.INFO else f"{record.levelname}: "
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)
