"""Search spaces as plain data.

Searchers see only a position from 0 to 1 for a range and an index for a choice. So steps, logarithms, integers and
list values mean the same under each of them.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self, get_args, get_origin

from pydantic import model_validator

from pipeline.config.section import Section, setting
from pipeline.errors import ConfigError, nearest_hint


@dataclass(frozen=True)
class Choice:
    """A setting that takes one of a list of values."""

    options: tuple[Any, ...]

    def value(self, position: float) -> Any:
        return self.options[int(position)]

    def position(self, value: Any) -> float | None:
        return self.options.index(value) if value in self.options else None

    def extremes(self) -> tuple[Any, ...]:
        return self.options

    def plain(self) -> list[Any]:
        return list(self.options)


@dataclass(frozen=True)
class Range:
    """A setting that takes any number between two ends, or every `step`th."""

    low: float
    high: float
    log: bool = False
    step: float | None = None
    integer: bool = False

    def value(self, position: float) -> float:
        low, high = self._ends()
        value = math.exp(low + position * (high - low)) if self.log else low + position * (high - low)
        if self.step:
            last = math.floor((self.high - self.low) / self.step + 1e-9)
            value = self.low + self.step * min(max(round((value - self.low) / self.step), 0), last)
        # Short numbers read well in a table, and 0.1 + 0.2 is 0.3.
        value = float(f"{value:.{12 if self.step else 4}g}")
        return min(max(round(value) if self.integer else value, self.low), self.high)

    def position(self, value: Any) -> float | None:
        if not isinstance(value, int | float) or not self.low <= value <= self.high:
            return None
        low, high = self._ends()
        return ((math.log(value) if self.log else value) - low) / (high - low)

    def extremes(self) -> tuple[float, ...]:
        return self.low, self.high

    def plain(self) -> dict[str, Any]:
        return {"low": self.low, "high": self.high, "log": self.log, "step": self.step}

    def _ends(self) -> tuple[float, float]:
        if self.log:
            return math.log(self.low), math.log(self.high)
        margin = (self.step or 0) / 2  # so that the ends are drawn as often as the values between
        return self.low - margin, self.high + margin


Space = dict[str, Choice | Range]


class _RangeText(Section):
    """A range as the user wrote it."""

    low: float = setting(..., "The lowest value.")
    high: float = setting(..., "The highest value.")
    log: bool = setting(False, "Draw evenly in the logarithm.")
    step: float | None = setting(None, "The distance between values.", gt=0)

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be above zero")
        if self.step and self.step > self.high - self.low:
            raise ValueError("step must fit between low and high")
        if not math.isfinite(2 * (self.high - self.low) / min(self.step or 1, 1)):
            raise ValueError("the range holds too many values. Narrow it, or take a longer step")
        if self.log and math.log(self.low) == math.log(self.high):
            raise ValueError("with log, low must be further below high")
        return self


def choose_space(
    given: Mapping[str, Any] | None, default: Mapping[str, Any], base: Section, fixed: Collection[str]
) -> Space:
    """The user's space, or else the family's without the settings that the user has `fixed`."""
    return parse_space({k: v for k, v in default.items() if k not in fixed} if given is None else given, base)


def parse_space(given: Mapping[str, Any], base: Section) -> Space:
    """Check `given` against the settings `base`. An entry that is null is left out."""
    searchable = base.shaping() - {"epochs"}
    space = {}
    for name, entry in sorted(given.items()):
        if name not in searchable:
            known = name in type(base).model_fields
            hint = "Give it one value, outside the space." if known else nearest_hint(name, searchable)
            raise ConfigError(f"space: '{name}' is not a setting that can be searched. {hint}")
        if entry is not None:
            try:
                space[name] = _dimension(name, entry, base)
            except ConfigError as error:
                raise ConfigError(f"space.{name}: {error}") from None
    return space


def plain_space(space: Space) -> dict[str, Any]:
    """The space as a user would write it."""
    return {name: dimension.plain() for name, dimension in space.items()}


def _dimension(name: str, entry: Any, base: Section) -> Choice | Range:
    def checked(value: Any) -> Any:
        return base.parse(base.plain() | {name: value}).plain()[name]

    if isinstance(entry, list | tuple) and entry:
        options = [checked(option) for option in entry]
        return Choice(tuple(option for index, option in enumerate(options) if option not in options[:index]))
    if not isinstance(entry, Mapping) or not {"low", "high"} <= entry.keys() <= _RangeText.model_fields.keys():
        raise ConfigError(
            f"{entry!r} is neither a list of choices nor a range. Write [1, 2, 3] or {{low: 1, high: 3}}; "
            "a range may also have log and step."
        )
    annotation = type(base).model_fields[name].annotation
    types = {annotation, *get_args(annotation)}
    if not types & {int, float} or get_origin(annotation) is tuple:
        raise ConfigError("only numbers have ranges. Give a list of choices.")
    text, integer = _RangeText.parse(entry), float not in types
    if integer and (text.step or 1) % 1:
        raise ConfigError(f"{name} is a whole number, so its step must be one too.")
    return Range(checked(text.low), checked(text.high), text.log, text.step or (1 if integer else None), integer)
