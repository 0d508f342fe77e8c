"""A section is a frozen group of settings. Flags, YAML keys and help texts all come from its fields."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from pipeline.config.yaml_text import parse_yaml
from pipeline.errors import ConfigError

_SLURM_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class UnsetVariableError(ConfigError, ValueError):
    """A path names an environment variable that is not set. As a ValueError, validation adds the setting to it."""


def setting(default: Any, help: str, *, hashed: bool | Literal["if changed"] = True, **bounds: Any) -> Any:
    """Define a setting. Pass `hashed=False` for one that cannot change a result.

    A new one whose default changes no result is hashed "if changed", so that existing runs keep their names.
    """
    return Field(default, description=help, json_schema_extra={"hashed": hashed}, **bounds)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], origins: Mapping[str, str] | None = None) -> Self:
        """Validate `values`. `origins` says where each key was given, for the message."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise ConfigError(_explain(cls, error, origins or {})) from None

    @classmethod
    def among(cls, values: Mapping[str, Any], origins: Mapping[str, str] | None = None) -> Self:
        """Validate those of `values` that belong to this section, and ignore the rest."""
        own = cls.model_fields  # a slow property
        return cls.parse({key: value for key, value in values.items() if key in own}, origins)

    def plain(self) -> dict[str, Any]:
        """Every setting as JSON-like data, which parses back to an equal section."""
        return self.model_dump(mode="json")

    def refuse_changed(self, names: Iterable[str], circumstance: str) -> None:
        """Raise in a validator if one of `names` was changed although it has no effect."""
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} has no effect {circumstance}. Leave it out")

    def hashed(self) -> dict[str, Any]:
        """The settings and values that go into the name of a result."""
        return {key: value for key, value in self.plain().items() if self._is_hashed(key)}

    @classmethod
    def shaping(cls) -> set[str]:
        """The names of the settings that can change a result, whatever their values are."""
        return {name for name, field in cls.model_fields.items() if field.json_schema_extra != {"hashed": False}}

    def _is_hashed(self, name: str) -> bool:
        field = type(self).model_fields[name]
        if field.json_schema_extra == {"hashed": "if changed"}:
            return bool(getattr(self, name) != field.default)
        return field.json_schema_extra != {"hashed": False}


Sections = tuple[type[Section], ...]


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def redefault(section: type[Section], name: str, default: Any) -> Any:
    """A setting of `section` with another default, for a subclass."""
    field = copy(section.model_fields[name])
    field.default = default
    return field


def _explain(section: type[Section], error: ValidationError, origins: Mapping[str, str]) -> str:
    problem = error.errors()[0]
    cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if not problem["loc"]:
        return f"{cause}."
    key = str(problem["loc"][0])
    dotted = ".".join(part for part in problem["loc"] if isinstance(part, str) and "[" not in part)
    origin = f"{origins[key]}: " if key in origins else ""
    meaning = f" ({key}: {section.model_fields[key].description})" if key in section.model_fields else ""
    return f"{origin}{dotted} cannot be {problem['input']!r}: {cause[0].lower()}{cause[1:]}.{meaning}"


def _split_list(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return [value]
    if isinstance(value, int | float):
        return [value]
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("[") and value.rstrip().endswith("]"):
        return parse_yaml(value, origin=repr(value))
    return [item.strip() for item in value.split(",") if item.strip()]


def _as_text(value: Any) -> Any:
    """Turn numbers into text. Python callers give numbers where flags and YAML give text."""
    if isinstance(value, int | float):
        return str(value)
    return [_as_text(item) for item in value] if isinstance(value, list | tuple) else value


def _as_literals(value: Any) -> Any:
    """Turn text into numbers and booleans, in values that have no declared type, such as an optimiser's arguments."""
    if isinstance(value, Mapping):
        return {key: _as_literals(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_literals(item) for item in value]
    for convert in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return convert(value)
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


def _with_ranges(items: Any) -> Any:
    """Expand an item such as 5-7 to 5, 6, 7."""
    if not isinstance(items, list | tuple):
        return items
    spans = [(re.fullmatch(r"(\d{1,4})-(\d{1,4})", str(item)), item) for item in items]
    return [n for span, item in spans for n in (span and range(int(span[1]), int(span[2]) + 1)) or [item]]


def _split_paths(value: Any) -> Any:
    return [value] if isinstance(value, str) and os.path.exists(value) else _split_list(value)


def _parse_mapping(value: Any) -> Any:
    return parse_yaml(value, origin=repr(value)) if isinstance(value, str) else value


def absolute_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~` and `$VAR`, and anchor the path, because trials run in another directory."""
    if (literal := re.match(r"/.*\$[^/]*", os.fspath(path))) and os.path.exists(literal[0]):
        return Path(os.path.abspath(path))  # a folder with a dollar in its name, such as the current one
    expanded = os.path.expanduser(os.path.expandvars(path))
    unset = re.search(r"\$\{?([A-Za-z_]\w*)", expanded)
    if unset and not os.path.exists(expanded):
        raise UnsetVariableError(f"{path}: the variable {unset[1]} is not set. Set it, or write the path out.")
    return Path(os.path.abspath(expanded))


def seconds(duration: str) -> float:
    """Read `90s`, `5m`, `1.5h` or `2d`, or a SLURM time: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if with_unit := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smhd])", duration):
        return float(with_unit[1]) * _SECONDS[with_unit[2]]
    if not (slurm := _SLURM_TIME.fullmatch(duration)):
        raise ValueError("write a duration as 90s, 5m, 2h, or as SLURM does: minutes, H:MM:SS or D-HH:MM:SS")
    days, *clock = slurm.groups()
    units = "hms" if days or clock[2] else "ms"
    return int(days or 0) * 86400 + sum(int(n or 0) * _SECONDS[unit] for n, unit in zip(clock, units, strict=False))


def size_in_bytes(size: str) -> int:
    """Read `8G`, `500 MB` or `1.5GiB`. As in SLURM, each unit is 1,024 of the one before."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([MGT])(?:I?B)?", size.upper())):
        raise ValueError("write a size with its unit, as in 8G or 1500M")
    return int(float(found[1]) * 1024 ** (2 + "MGT".index(found[2])))


def _check_size(value: Any) -> str:
    size_in_bytes(text := str(value).strip())
    return text


def _check_duration(value: Any) -> str:
    text = str(value).strip()
    if seconds(text) <= 0:
        raise ValueError("a duration must be longer than zero")
    return text


CommaList = BeforeValidator(_split_list)
YamlText = BeforeValidator(_parse_mapping)
AsText = BeforeValidator(_as_text)
Arguments = Annotated[dict[str, Any], AfterValidator(_as_literals), YamlText]
Integers = Annotated[tuple[PositiveInt, ...], BeforeValidator(_with_ranges), CommaList]
Names = Annotated[tuple[str, ...], CommaList]
AbsolutePath = Annotated[Path, AfterValidator(absolute_path)]
Paths = Annotated[tuple[AbsolutePath, ...], BeforeValidator(_split_paths)]
Duration = Annotated[str, BeforeValidator(_check_duration)]
Size = Annotated[str, BeforeValidator(_check_size)]
