"""Luigi parameters that come from the typed settings, and the layers that Luigi contributes."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import luigi
import luigi.configuration
from pydantic.fields import FieldInfo

from pipeline.config.layers import Layer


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


def parameter_for(field: FieldInfo) -> Setting:
    shown = field.default not in (None, (), {}, "") and not field.is_required()
    description = f"{field.description} Default: {field.default}." if shown else str(field.description)
    return Switch(description) if field.annotation is bool else Setting(description)


def cfg_layers(sections: Iterable[str]) -> list[Layer]:
    return [Layer(f"luigi.cfg, [{name}]", cfg_section(name)) for name in sections]


def cfg_section(name: str) -> Mapping[str, Any]:
    config = luigi.configuration.get_config()
    if name not in config.sections():
        return {}
    return {key: config.get(name, key) for key in config[name] if key not in config.defaults()}
