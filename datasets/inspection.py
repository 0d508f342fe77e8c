"""What `sim2obs inspect` says about files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path

import numpy as np
import xarray as xr

from pipeline.config.quantities import KNOWN_UNITS
from pipeline.config.reading import Reading
from pipeline.datasets.io.files import FileSet, NotOneSeries
from pipeline.datasets.io.gate import why_impossible
from pipeline.datasets.io.record import files_of, grid_of, open_record, take, times_of
from pipeline.datasets.io.resolution import extent
from pipeline.datasets.io.source import RecordSource
from pipeline.datasets.io.survey import in_words, survey
from pipeline.datasets.io.times import day_text
from pipeline.datasets.source import batches
from pipeline.datasets.succession import SLACK, regular_step, step_text
from pipeline.errors import DataError

MOST_COUNTED = 2**26  # values of a variable; of more, missing ones are counted in a sample of the steps
MOST_RANKED = 2**20  # values from which the usual range is taken
_KINDS = {"regular": "regular", "curved": "rotated or curvilinear", "moving": "tiles", "plain": "without positions"}


def inspection(paths: Sequence[Path], reading: Reading, names: Sequence[str] = ()) -> Iterator[str]:
    """The lines that describe the files. Those that do not add up to one series are described one by one."""
    try:
        yield from list(_series(FileSet.of_paths(paths, "sim", reading, names), names))
    except NotOneSeries as reason:
        if len(paths) == 1:
            raise
        yield f"These files are not one series, so each is described by itself. {str(reason).split('. ')[0]}."
        for path in paths:
            yield from ("", *inspection([path], reading, names))


def _series(files: FileSet, asked: Sequence[str]) -> Iterator[str]:
    derived = [name for name in (*files.reading.names, *KNOWN_UNITS) if files.terms_of(name)]
    groups, problems = defaultdict[tuple[str, ...], list[str]](list), list[DataError]()
    for name in asked or dict.fromkeys([*files.holders, *derived]):
        try:
            record = open_record(files, [name])
            groups[_grid(record), *_time(record)] += _variable(record, name)
        except DataError as problem:
            if asked or (isinstance(problem, NotOneSeries) and len(files.datasets) > 1):
                raise
            problems.append(problem)
    if not groups:
        raise problems[0]
    yield files.label
    for shared, variables in groups.items():
        yield from (f"  {line}" for line in (*shared, *variables))
    yield from (f"  Note: {note}." for note in dict.fromkeys(files.notes))
    yield from (f"  Not read: {problem}" for problem in problems)


def _grid(record: xr.Dataset) -> str:
    grid = grid_of(record)
    parts = [str(grid), *filter(None, [_KINDS.get(grid.kind)])]
    if grid.located and grid.kind != "moving":
        edges = [f(each) for each in grid.positions for f in (np.nanmin, np.nanmax)] if grid.stations else extent(grid)
        parts.append("latitudes {:.4g} to {:.4g}, longitudes {:.4g} to {:.4g}".format(*edges))
    return f"Grid: {', '.join(parts)}"


def _time(record: xr.Dataset) -> list[str]:
    times, members = times_of(record), len(np.unique(record["member label"]))
    days, count = np.unique(times.days), _counted(record.sizes["time"], "step")
    count += f" in {members} members" * (members > 1)
    if not times.known or times.yearless:
        return [f"Time: {count}, {'by month of the year' if times.yearless else 'without dates that can be decoded'}"]
    step, gaps = regular_step(days), np.diff(days)
    lines = [
        f"Time: {count}{f', {step_text(step)} apart' if gaps.size else ''}, {times.span()}, {times.calendar} calendar"
    ]
    if not (skips := gaps > (1 + SLACK) * step).any():
        return [*lines, "Gaps: none"]
    last = times.take(np.flatnonzero(times.days == days[gaps.argmax()])).dates()[0]
    skipped = np.round(gaps[skips] / step - 1)
    longest = f"the longest, of {skipped.max():,.0f}, comes after {day_text(last)}"
    return [*lines, f"Gaps: {skips.sum():,}, skipping {_counted(skipped.sum(), 'step')}; {longest}"]


def _variable(record: xr.Dataset, name: str) -> list[str]:
    surveyed = survey(record)[name]
    found, every = surveyed.found, -(-record[name].size // MOST_COUNTED)
    source = RecordSource(take(record, np.arange(0, record.sizes["time"], every)))
    missing, sample, thin = np.zeros(source.shape[2:], int), [], 1 + prod(source.shape) // MOST_RANKED
    for fields in batches(source):
        missing += np.isnan(fields.values[:, 0]).sum(axis=0)
        sample.append(fields.values[np.isfinite(fields.values)][::thin].copy())
    if (values := np.concatenate(sample)).size:
        found = found.model_copy(update={"typical": tuple(np.percentile(values, [1, 50, 99]))})
    steps, place = source.shape[0], "station" if grid_of(record).stations else "cell"
    never, partly = missing == steps, missing[missing < steps]
    lacks = [f"no value ever in {never.sum():,} of {_counted(never.size, place)}"] if never.any() else []
    if partly.any():
        lacks.append(f"{_counted(partly.sum(), 'value')} missing in {_counted((partly > 0).sum(), place)}")
    title = name if found.origin == name else f"{name} = {found.origin}"
    usual = in_words(found).removesuffix(" 1" * (found.units == "1")) + " (no units)" * (not found.units)
    parts = [f"mostly {usual}"] if found.typical else []
    counted = f" (in {steps:,} of the steps)" * (every > 1)
    files_of(record).notes += [text.rstrip(".") for text in [why_impossible(surveyed)] if text]
    return [f"  {title}: {'; '.join([*parts, *(lacks or ['no missing values'])])}{counted}"]


def _counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * int(count != 1)}"
