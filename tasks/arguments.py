"""A task's command line, for commands that pass one on to Luigi."""

from collections.abc import Sequence

from luigi.cmdline_parser import CmdlineParser
from luigi.task_register import TaskClassException

from pipeline.cluster.stopping import handlers_kept
from pipeline.errors import ConfigError
from pipeline.tasks.base import Task
from pipeline.tasks.command_line import check_command_line
from pipeline.tasks.parameters import cfg_section


def parse_task(arguments: Sequence[str]) -> Task:
    """The task that `luigi --module pipeline` would run for these arguments."""
    argv = ["luigi", "--module", "pipeline", *arguments]
    check_command_line(argv)
    try:
        with handlers_kept(), CmdlineParser.global_instance(argv[1:]) as parser:
            return parser.get_task_obj()
    except TaskClassException as error:
        raise ConfigError(str(error)) from None


def with_scheduler(arguments: Sequence[str]) -> list[str]:
    """Add --local-scheduler, unless the arguments or luigi.cfg name a scheduler."""
    named = any(argument.startswith(("--scheduler-", "--local-scheduler")) for argument in arguments)
    configured = any("scheduler" in option for option in cfg_section("core"))
    return [*arguments] if named or configured else [*arguments, "--local-scheduler"]
