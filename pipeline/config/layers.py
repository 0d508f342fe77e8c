"""Merge the places where settings are given. The last layer wins."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pipeline.config import stored
from pipeline.config.section import Section, absolute_path
from pipeline.config.study_keys import renamed
from pipeline.config.yaml_text import parse_yaml, read_yaml
from pipeline.errors import ConfigError, nearest_hint

PRESETS = Path(__file__).parent / "presets"
S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Layer:
    """The settings that were given in one place, such as a file or the command line."""

    origin: str
    values: Mapping[str, Any]


@dataclass
class Merged:
    """The settings that the user gave, and where each came from."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)

    def section(self, section: type[S]) -> S:
        return section.among(self.values, self.origins)

    def plain(self, *sections: type[Section]) -> dict[str, Any]:
        """Every setting of `sections`, with the defaults of those that were not given."""
        return {name: value for section in sections for name, value in self.section(section).plain().items()}


def merge(layers: Iterable[Layer], known: Collection[str]) -> Merged:
    """Lay each layer over those before it. Mappings merge key by key, and anything else is replaced."""
    merged = Merged()
    for layer in layers:
        for dotted, value in layer.values.items():
            first, *inner = dotted.split(".")
            key, value = renamed(first.replace("-", "_"), value)
            if key not in known:
                raise ConfigError(f"{layer.origin}: there is no setting '{first}'. {nearest_hint(key, known)}")
            for name in reversed(inner):
                value = {name: value}
            merged.values[key] = _overlay(merged.values.get(key), _structured(value, layer.origin))
            merged.origins[key] = layer.origin
    return merged


def _structured(value: Any, origin: str) -> Any:
    """Parse a mapping that a flag or luigi.cfg gave as text, so that it can be merged."""
    return parse_yaml(value, origin) if isinstance(value, str) and value.lstrip().startswith("{") else value


def _overlay(below: Any, above: Any) -> Any:
    if isinstance(below, Mapping) and isinstance(above, Mapping):
        return {**below, **{key: _overlay(below.get(key), value) for key, value in above.items()}}
    return above


def file_layers(config: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[Layer]:
    """The layers of `--config a.yaml,b.yaml`. A bare name is a packaged preset."""
    if isinstance(config, str | os.PathLike):
        config = [config] if os.path.isfile(config) else os.fspath(config).split(",")
    names = [os.fspath(name).strip() for name in config]
    return [Layer(name, stored.known(read_yaml(_locate(name)))) for name in names if name]


def _locate(name: str) -> Path:
    presets = {path.stem: path for path in PRESETS.glob("*.yaml")}
    if name in presets:
        return presets[name]
    if re.fullmatch(r"[\w-]+", name) and not os.path.isfile(name):
        raise ConfigError(f"--config: '{name}' is neither a file nor a preset ({', '.join(sorted(presets))}).")
    return absolute_path(name)


def assignment_layer(assignments: str | Mapping[str, Any]) -> Layer:
    """The layer of `--set 'a=1 b.c=[0, 1]'`."""
    if not isinstance(assignments, str):
        return Layer("--set", assignments)
    values = {}
    for assignment in filter(None, re.split(r",?\s+(?=[\w.-]+\s*=)", assignments.strip())):
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise ConfigError(f"--set: '{assignment}' is not of the form name=value.")
        is_yaml = text[0] in "[{'\"" or text == "null"
        values[key] = parse_yaml(text, origin=f"--set {key}") if is_yaml else text
    return Layer("--set", values)
