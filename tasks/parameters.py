"""Luigi parameters that come from the typed settings, and what Luigi's configuration holds for us."""

import json
from collections.abc import Mapping
from typing import Any

import luigi
import luigi.configuration
from luigi.cmdline_parser import CmdlineParser

from pipeline.config.layers import Layer
from pipeline.workflow.settings import KNOWN_SETTINGS

LUIGI_DEFAULTS = {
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


class Setting(luigi.Parameter[Any]):
    """Holds a value as it was given, or None. The setting's own type converts and checks it."""

    def __init__(self, description: str) -> None:
        super().__init__(default=None, description=description.replace("%", "%%"), positional=False)

    def serialize(self, x: Any) -> str:
        return x if isinstance(x, str) else json.dumps(x, sort_keys=True, default=str)

    def task_value(self, task_name: str, param_name: str) -> Any:
        # Luigi would rank a value from luigi.cfg with the flags; it is read again as a lower layer.
        value = super().task_value(task_name, param_name)
        return None if value == cfg_section(task_name).get(param_name) else value


class Switch(Setting):
    """Both `--name` and `--name false` work."""

    @classmethod
    def _parser_kwargs(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {**super()._parser_kwargs(*args, **kwargs), "nargs": "?", "const": "true"}


def set_luigi_defaults() -> None:
    """Make Luigi fail loudly and talk quietly, wherever the user's luigi.cfg does not say otherwise."""
    config = luigi.configuration.get_config()
    for section, options in LUIGI_DEFAULTS.items():
        for option, value in options.items():
            if not config.has_option(section, option):
                config.set(section, option, value)


def cfg_layer(section: str) -> Layer:
    """A section of luigi.cfg. For a task's, flags such as --Evaluate-resamples are Luigi's way to add to it."""
    parsed = vars(parser.known_args) if (parser := CmdlineParser.get_instance()) else {}
    flags = {name: value for name in KNOWN_SETTINGS if (value := parsed.get(f"{section}_{name}"))}
    return Layer(section if flags else f"luigi.cfg, [{section}]", {**cfg_section(section), **flags})


def cfg_section(name: str) -> Mapping[str, Any]:
    config = luigi.configuration.get_config()
    if name not in config.sections():
        return {}
    return {key: config.get(name, key) for key in config[name] if key not in config.defaults()}
