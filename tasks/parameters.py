"""Luigi parameters that come from the typed settings, and the layers that Luigi contributes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import luigi
import luigi.configuration

from pipeline.config.layers import Layer
from pipeline.config.section import Section
from pipeline.models.families import FAMILIES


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


def parameter_for(name: str, sections: Sequence[type[Section]], default_family: str | None = None) -> Setting:
    """Where the families of a task differ in a setting, its help has each one's meaning and default."""
    families: dict[type[Section], str] = {family.config: family.name for family in FAMILIES.values()}
    meanings: dict[str, dict[str | None, Any]] = {}
    for section in sections:
        if field := section.model_fields.get(name):
            default = default_family if name == "family" and default_family else field.default
            meanings.setdefault(str(field.description), {})[families.get(section)] = default
            is_switch = field.annotation in (bool, bool | None)
    names_families = len(families.keys() & set(sections)) > 1
    description = " ".join(_described(text, defaults, names_families) for text, defaults in meanings.items())
    return Switch(description) if is_switch else Setting(description)


def _described(text: str, defaults: Mapping[str | None, Any], names_families: bool) -> str:
    shown = {family: _plain(value) for family, value in defaults.items() if value not in (None, (), {}, "")}
    if len(set(shown.values())) > 1:
        text += f" Default: {', '.join(f'{value} for {family}' for family, value in shown.items())}."
    elif shown:
        text += f" Default: {next(iter(shown.values()))}."
    return f"[{', '.join(map(str, defaults))}] {text}" if names_families and None not in defaults else text


def _plain(default: Any) -> str:
    return ",".join(map(str, default)) if isinstance(default, tuple) else str(default)


def cfg_layers(sections: Iterable[str]) -> list[Layer]:
    return [Layer(f"luigi.cfg, [{name}]", cfg_section(name)) for name in sections]


def cfg_section(name: str) -> Mapping[str, Any]:
    config = luigi.configuration.get_config()
    if name not in config.sections():
        return {}
    return {key: config.get(name, key) for key in config[name] if key not in config.defaults()}
