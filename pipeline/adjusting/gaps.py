"""A user's series with missing steps, on its way through a filler."""

import logging
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import xarray as xr

from pipeline.adjusting.advice import advise_on_filling
from pipeline.adjusting.holes import survey
from pipeline.adjusting.metadata import variable_attributes
from pipeline.adjusting.model_input import ModelInput, from_working
from pipeline.config.generation import FillingConfig, GapConfig
from pipeline.config.section import seconds
from pipeline.datasets.io.axes import referenced
from pipeline.datasets.io.blocks import Blocks
from pipeline.datasets.io.files import FileSet
from pipeline.datasets.io.layout import laid_out
from pipeline.datasets.io.record import fields_of, grid_of, origins, take, times_of
from pipeline.datasets.io.times import SECONDS, day_text
from pipeline.datasets.source import ArraySource, Timeline
from pipeline.datasets.succession import SLACK, usual_gap
from pipeline.errors import ConfigError, DataError
from pipeline.models.protocols import Filler

log = logging.getLogger(__name__)

FLAG = "filled"
FLAGS = ("given", "filled", "left_missing", "holes_filled")
MOST_STEPS = 10_000_000


class Gaps:
    """A series and its gaps. A step is missing if the time axis skips it, or if it has no value at all."""

    def __init__(self, filler: Filler, files: FileSet, filling: FillingConfig, config: GapConfig) -> None:
        if config.members > 1 and filling.decoding != "top_k":
            raise ConfigError("Members would all be the same. Give --decoding top_k, or leave out --members.")
        self.given = given = ModelInput(filler.schema, files, keep_grid=True)
        self.filler, self.filling, self.members, self.source = (
            filler.on(given.source),
            filling,
            config.members,
            given.source,
        )
        if grid_of(given.record).kind in ("cells", "moving") or len(origins(given.record)[0][0].members) > 1:
            raise DataError(f"{files.label}: gaps are filled in one series on one grid. Give one member, as maps.")
        self._stored = Blocks([variable.data for variable in fields_of(given.record).values()])
        self.positions = self._positions(config)  # of the input's steps in the output
        longest = config.longest_gap or filler.clips.length - 2
        self._reach = longest + 1
        has_values, has_holes = survey(self.source, self.positions, self._reach)
        self.holed = np.flatnonzero(has_holes & config.holes & bool(filler.fills_holes or filling.instead))
        self.gaps = [
            pair for pair in pairwise(np.flatnonzero(has_values).tolist()) if 0 < self._missing(*pair) <= longest
        ]
        self.flags = np.full(self.positions[-1] + 1, FLAGS.index("left_missing"), dtype="i1")
        self.flags[self.positions[has_values]] = FLAGS.index("given")
        self.flags[self.positions[self.holed]] = FLAGS.index("holes_filled")
        for before, after in self.gaps:
            self.flags[self.positions[before] + 1 : self.positions[after]] = FLAGS.index("filled")
        self._report(longest)
        advise_on_filling(self.filler, filling)

    def filled(self) -> xr.Dataset:
        record, steps = self.given.record, np.arange(len(self.flags))
        attrs = {name: variable_attributes(name, each, record[name].attrs) for name, each in self.given.found.items()}
        results = self.given.results(lambda at: partial(self._read, at), attrs, self.members, len(steps), "f8")
        results = {name: result.astype(record[name].dtype) for name, result in results.items()}
        # Each new step starts as a copy of the one before its gap.
        repeated = take(record, self.positions.searchsorted(steps, "right") - 1)
        output = laid_out(repeated, results, steps, in_order=True)
        if not (dim := output.encoding["time"]):
            raise DataError(f"{self.given.files.label}: it has no time dimension, and so no gaps. Give a series.")
        if len(steps) > len(self.positions):
            output = self._with_new_times(output, dim)
        about = {"long_name": "origin of the time step", "flag_values": np.arange(len(FLAGS), dtype="i1")}
        output[FLAG] = xr.Variable(dim, self.flags, about | {"flag_meanings": " ".join(FLAGS)})
        for variable in (output.variables[name] for name in results):
            kept = " ".join(name for name in variable.attrs.pop("coordinates", "").split() if name in output.variables)
            variable.attrs |= {"ancillary_variables": FLAG} | ({"coordinates": kept} if kept else {})
        return output

    def _read(self, member: int, start: int, stop: int) -> np.ndarray:
        """Some steps of the output. Given steps stay exactly as they are, and go through no other units."""
        values = np.full((stop - start, *self.source.shape[1:]), np.nan)
        first, last = self.positions.searchsorted([start, stop])
        if first < last:
            values[self.positions[first:last] - start] = np.stack(self._stored.rows(first, last), axis=1)
        for before, after in (gap for gap in self.gaps if gap[0] < last and gap[1] >= first):
            between = np.arange(self.positions[before] + 1, self.positions[after])
            if (inside := (start <= between) & (between < stop)).any():
                values[between[inside] - start] = self._filled(between, self._reach + 1, member)[inside]
        for position in self.positions[self.holed[(first <= self.holed) & (self.holed < last)]]:
            given = values[position - start]
            np.copyto(given, self._filled(np.array([position]), self._reach, member)[0], where=np.isnan(given))
        return values

    def _filled(self, wanted: np.ndarray, reach: int, member: int) -> np.ndarray:
        """The frames at these positions, from those that are given within `reach` of them."""
        around = np.arange(max(wanted[0] - reach, 0), min(wanted[-1] + reach + 1, len(self.flags)))
        first, last = self.positions.searchsorted([around[0], around[-1] + 1])
        frames = np.full((len(around), *self.source.shape[1:]), np.nan, dtype="f4")
        frames[self.positions[first:last] - around[0]] = self.source.read(first, last).values
        series = ArraySource(frames, self._timeline.take(around), periodic=self.source.periodic)
        own = range(wanted[0] - around[0], wanted[-1] - around[0] + 1)
        filled = self.filler.fill(series, own, self.filling, (member, int(wanted[0])))
        return from_working(self.given.schema, self.given.found, filled)

    @cached_property
    def _timeline(self) -> Timeline:
        """The times of the output's steps."""
        given, steps = self.source.timeline, np.arange(len(self.flags))
        days, years = (np.interp(steps, self.positions, x) for x in (given.days, np.unwrap(given.season, period=1)))
        return Timeline(days, years % 1)

    def _with_new_times(self, output: xr.Dataset, dim: str) -> xr.Dataset:
        """The output with interpolated times and bounds. Other coordinates of the steps are unknown, and dropped."""
        place = np.interp(np.arange(len(self.flags)), self.positions, np.arange(len(self.positions)))
        times = times_of(self.given.record)
        times = replace(times, days=_between(times.days, place))
        old = {k: v for k, v in output.variables.items() if dim in v.dims and k not in output.encoding["fields"]}
        bounds = [name for each in old.values() if _is_time(each) for name in referenced(each, ["bounds"])]
        new = {}
        for name, variable in old.items():
            if " as %Y" in str(variable.attrs.get("units")):  # dates as digits cannot be interpolated
                new[name] = xr.Variable(dim, times.seconds(), {"units": SECONDS, "calendar": times.calendar})
            elif _is_time(variable) or name in bounds:
                given = variable.transpose(dim, ...)[self.positions]
                new[name] = xr.Variable(given.dims, _between(given.values, place), variable.attrs)
        return output.drop_vars(old).assign(new)

    def _missing(self, before: int, after: int) -> int:
        return int(self.positions[after] - self.positions[before] - 1)

    def _positions(self, config: GapConfig) -> np.ndarray:
        times, learned, label = times_of(self.given.record), self.filler.clips.time_step, self.given.files.label
        if not times.known and config.time_step:
            raise DataError(f"{label}: it has no dates that can be decoded. Leave out --time-step.")
        if not times.known or len(times.days) == 1:
            return np.arange(len(times.days))
        gaps = np.diff(times.days)
        step = seconds(config.time_step) / 86400 if config.time_step else learned or usual_gap(gaps)
        if learned and abs(step - learned) > SLACK * learned:
            log.warning("The model learned steps of %g h, and is used for steps of %g h.", 24 * learned, 24 * step)
        counts = np.round(gaps / step)
        if (odd := (counts < 1) | ~(np.abs(gaps - counts * step) < SLACK * step)).any() or counts.sum() > MOST_STEPS:
            first = int(odd.argmax())
            raise DataError(
                f"{label}: after {day_text(times.dates()[first])} comes a step of {24 * gaps[first]:g} h, which"
                f" steps of {24 * step:g} h do not fit. Give a --time-step that fits, or train on data like these."
            )
        return np.r_[0, np.cumsum(counts)].astype(int)

    def _report(self, longest: int) -> None:
        given, filled, left, holed = np.bincount(self.flags, minlength=len(FLAGS))
        log.info("Filling %d steps in %d gaps, between %d given steps.", filled, len(self.gaps), given + holed)
        if holed:
            log.info("Filling the holes of %d given steps. --holes false leaves them.", holed)
        if left:
            log.warning(
                "%d steps stay missing: at an end, or in gaps of over %d steps. For longer ones, train with a larger"
                " --clip-length, or raise --longest-gap.",
                left,
                longest,
            )
        if any(self._missing(*gap) > self.filler.clips.length - 2 for gap in self.gaps):
            log.warning("Some gaps are longer than the %d steps that the model learned.", self.filler.clips.length - 2)


def _is_time(variable: xr.Variable) -> bool:
    is_decoded = variable.dtype.kind == "M" or (
        variable.dtype.kind == "O" and hasattr(variable.values.flat[0], "calendar")
    )
    return is_decoded or " since " in str(variable.attrs.get("units"))


def _between(values: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Numbers or dates at fractional indices. Those at whole ones stay exactly as they are."""
    below = place.astype(int)
    span = values[np.minimum(below + 1, len(values) - 1)] - values[below]
    # As a ratio of small whole numbers, so that a third of three hours is one hour to the nanosecond.
    counts = np.bincount(below)[below].reshape(-1, *[1] * (values.ndim - 1))
    result = values[below] + span * np.round((place - below).reshape(counts.shape) * counts).astype(int) / counts
    return result.astype(values.dtype) if values.dtype.kind in "iu" and not (result % 1).any() else result
