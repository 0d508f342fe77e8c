"""Check the flags before Luigi does.

Luigi answers a mistyped flag with a page of usage, and of a repeated one it silently keeps the last.
"""

import sys
from collections.abc import Sequence
from itertools import pairwise

from luigi.task_register import Register

from pipeline.errors import nearest_hint
from pipeline.tasks.base import Task


def check_command_line(arguments: Sequence[str]) -> None:
    """Exit with a message if this process is `luigi --module pipeline` and a flag of ours is wrong."""
    if ("--module", "pipeline") not in pairwise(arguments) and "--module=pipeline" not in arguments:
        return
    tasks = Register.task_names()
    name = next((argument for argument in arguments if argument in tasks), None)
    if name and issubclass(Register.get_task_cls(name), Task) and (problem := _problem(name, arguments)):
        print(f"ERROR: {problem}", file=sys.stderr)
        raise SystemExit(2)


def _problem(task: str, arguments: Sequence[str]) -> str | None:
    own = [_flag(name) for name, _ in Register.get_task_cls(task).get_params()]
    luigis = [_flag(name if bare else f"{owner}_{name}") for owner, bare, name, _ in Register.get_all_params()]
    given = [argument.partition("=")[0] for argument in arguments if argument.startswith("--")]
    for flag in given:
        if not any(known.startswith(flag) for known in (*own, *luigis)):
            return f"{task} has no flag {flag}. {nearest_hint(flag, [*own, '--local-scheduler'])}"
        if given.count(flag) > 1:
            return f"{flag} is given twice, and only the last would count. Give it once, with all its values."
    return None


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
