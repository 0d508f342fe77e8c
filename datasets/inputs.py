"""Open the two domains that the data settings describe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pipeline.config.data import DataConfig, grid_degrees
from pipeline.config.quantities import CLOUD, FLUXES, KNOWN_UNITS
from pipeline.datasets import selection
from pipeline.datasets.identity import DOMAINS, domain_files
from pipeline.datasets.io import agreement, observed
from pipeline.datasets.io.files import FileSet
from pipeline.datasets.io.gate import admit_sides
from pipeline.datasets.io.grids import Grid
from pipeline.datasets.io.naming import same_name
from pipeline.datasets.io.record import files_of, grid_of, open_record, origins, take, times_of, within
from pipeline.datasets.io.resolution import common_resolution, extent, remap_to
from pipeline.datasets.io.source import RecordSource, converted, regridded
from pipeline.datasets.io.tally import MissingCounts
from pipeline.datasets.io.units import Conversion, conversion
from pipeline.datasets.labels import along_steps, series_numbers, step_labels
from pipeline.datasets.scenes import Scenes
from pipeline.datasets.schema import Resolution, Schema, Side, Variable
from pipeline.datasets.source import Source, batches
from pipeline.datasets.splits import is_a_climate
from pipeline.errors import ConfigError, DataError, nearest_hint

_OF_SPLITS = {"validation_share", "test_share", "split_blocks", "by_place"}
_FOR_SCENES = {"variables", "labels", "scene_steps", "scene_size", *_OF_SPLITS}
_FAMILY_DEFAULTS = {"image_folders", "split_years"}  # settings for files that some families give a value by default


@dataclass(frozen=True)
class StoreInputs:
    """Both sides, opened and ready to be written to a store."""

    schema: Schema
    sources: dict[str, Source]  # by domain; may hold only one
    files: dict[str, str]  # by domain, as messages name them
    series: dict[str, np.ndarray]  # by domain: for each step, the number of its ensemble member or clip
    fluxes: dict[str, Source] = field(default_factory=dict)  # the five FLUXES, for the domains that have them
    notes: tuple[str, ...] = ()  # what was converted, regridded or left out
    synthetic: bool = False
    step_labels: Mapping[str, np.ndarray | None] = field(default_factory=dict)  # by domain
    given_splits: Mapping[str, np.ndarray | None] = field(default_factory=dict)  # by domain: a name for each step
    held_out: Mapping[str, np.ndarray] = field(default_factory=dict)  # by domain: the steps in --holdout-period
    tallies: Mapping[str, MissingCounts] = field(default_factory=dict)  # by domain; complete once the sources are read


def open_inputs(config: DataConfig, datasets: Mapping[str, xr.Dataset] | None = None) -> StoreInputs:
    """Open the sides that `config` names, or else the built-in scenes. `datasets` take the place of files."""
    sides = open_sides(config, datasets or {})
    return _from_files(config, sides) if sides else _built_in(config)


def open_sides(config: DataConfig, datasets: Mapping[str, xr.Dataset]) -> dict[str, FileSet]:
    paths, sides = domain_files(config), {}
    for key in DOMAINS:
        if key in datasets:
            sides[key] = FileSet.of_dataset(datasets[key], key, config.reading(key))
        elif key in paths:
            sides[key] = FileSet.of_paths(paths[key], key, config.reading(key), config.variables)
    return sides


def _built_in(config: DataConfig) -> StoreInputs:
    allowed = _FOR_SCENES | _FAMILY_DEFAULTS | ({"grid"} if config.grid == "obs" else set())
    if for_files := config.model_dump(exclude_defaults=True).keys() - allowed:
        flag = min(for_files).replace("_", "-")
        raise ConfigError(f"--{flag} is for files, not for the built-in scenes. Give --sim and --obs.")
    names = tuple(dict.fromkeys(same_name(name, KNOWN_UNITS) or name for name in config.variables or CLOUD))
    for name in names:
        if name not in KNOWN_UNITS:
            raise DataError(f"The built-in scenes have no variable '{name}'. {nearest_hint(name, KNOWN_UNITS)}")
    size = config.scene_steps, config.scene_size
    sources: dict[str, Source] = {domain: Scenes(domain, names, *size) for domain in DOMAINS}
    return StoreInputs(
        Schema(variables=tuple(Variable(name=name, units=KNOWN_UNITS[name]) for name in names)),
        sources=sources,
        files=dict.fromkeys(DOMAINS, "the built-in scenes"),
        series=dict.fromkeys(DOMAINS, np.zeros(config.scene_steps, dtype=int)),
        fluxes={domain: Scenes(domain, tuple(FLUXES), *size) for domain in DOMAINS},
        synthetic=True,
        step_labels={domain: step_labels(config, domain, sources[domain].timeline, None) for domain in DOMAINS},
    )


def _from_files(config: DataConfig, sides: Mapping[str, FileSet]) -> StoreInputs:
    notes: list[str] = []
    # Under --grid obs nothing about the observations depends on the simulation, so one model serves many.
    deciding = ["obs"] if config.grid == "obs" and "obs" in sides else list(sides)
    names = agreement.choose_variables(config.variables, [sides[key] for key in deciding], notes)
    records = {key: selected(config, files, names) for key, files in sides.items()}
    admitted, working = admit_sides(records)
    records = {key: each.record for key, each in admitted.items()}
    if "obs" in records and _goes_to_observed_cells(config, grid_of(records["obs"])):
        resolution: Resolution | None = observed_cells(records["obs"])
    else:
        resolution = common_resolution([grid_of(records[key]) for key in deciding], config.grid)
        notes += _area_notes([grid_of(record) for record in records.values()])
    sources, fluxes, about = {}, {}, {}
    for key, files in sides.items():
        reading, summary = files.reading, description(records[key])
        records[key], (sources[key], *more) = _shaped(
            config, resolution, [records[key], *_fluxes(config, records[key])]
        )
        if more and more[0].shape[1] == len(FLUXES):
            fluxes[key] = more[0]
        notes += [f"{key}: {note}" for note in (summary, *dict.fromkeys(files.notes))]
        about[key] = Side(reading=reading, found=admitted[key].found, **_credits(records[key], config.holdout_period))
    variables = tuple(Variable(name=name, units=units) for name, units in working.items())
    return StoreInputs(
        Schema(variables=variables, sides=about, resolution=resolution),
        sources,
        {key: files.label for key, files in sides.items()},
        {key: series_numbers(record, sources[key].shape[0]) for key, record in records.items()},
        fluxes,
        tuple(notes),
        step_labels={key: step_labels(config, key, times_of(each).timeline(), each) for key, each in records.items()},
        given_splits={key: along_steps(record, "split") for key, record in records.items()},
        held_out={key: within(each, config.holdout_period) for key, each in records.items() if config.holdout_period},
        tallies={key: files.tally for key, files in sides.items()},
    )


def selected(config: DataConfig, files: FileSet, names: Sequence[str]) -> xr.Dataset:
    """The record of the variables `names`, within the region and the periods of `config`."""
    record = open_record(files, names, config.region)
    if not (period := config.period_of(files.domain)):
        return record
    periods = list(filter(None, [period, config.holdout_period]))
    chosen = np.any([within(record, each) for each in periods], axis=0)
    files.notes.append(f"kept the {chosen.sum():,} of {len(chosen):,} steps that are in {' or '.join(periods)}")
    return take(record, np.flatnonzero(chosen))


def _goes_to_observed_cells(config: DataConfig, grid: Grid) -> bool:
    if config.grid not in ("auto", "obs"):
        return False
    return bool(grid.stations) or (config.grid == "obs" and grid.located and grid.kind != "moving")


def observed_cells(record: xr.Dataset) -> Resolution:
    """The resolution that brings fields to this record's cells, with a mask of those that ever have a value."""
    grid, cells = grid_of(record), {"cells": observed.cells_as_text(record), "downscales": True}
    resolution = (common_resolution([grid], "obs") or Resolution(km=(0, 0))).model_copy(update=cells)
    source = RecordSource(regridded(record, observed.to_observed(resolution, grid, files_of(record).label)))
    is_observed = np.zeros(source.shape[2:], bool)
    for fields in batches(source):
        if (is_observed := is_observed | np.isfinite(fields.values).any(axis=(0, 1))).all():
            break
    # Maps of a short record are examples of a texture rather than of a place, so they serve for any area.
    continues = grid.kind == "regular" and not (source.timeline.is_dated and is_a_climate(source.timeline))
    bits = np.packbits(is_observed).tobytes().hex() if is_observed.any() else ""  # staging has the message for none
    return resolution.model_copy(update={"observed": bits, "continues": continues})


def _fluxes(config: DataConfig, record: xr.Dataset) -> list[xr.Dataset]:
    """A list with the record of a side's radiative fluxes, or an empty one. Only --daylight fails without them."""
    files = files_of(record)
    names = [name for name in FLUXES if files.terms_of(name)]
    if config.daylight and not any(name.startswith("rs") for name in names):
        raise DataError(f"{files.label}: --daylight needs a shortwave flux (rsdt, rsut or rsutcs), and there is none.")
    if not config.daylight and len(names) < len(FLUXES):
        return []
    try:
        fluxes = selected(config, files, names)
        conversions = {name: conversion(fluxes[name].attrs["units"] or FLUXES[name], FLUXES[name]) for name in names}
        same_steps = np.array_equal(fluxes["time"], record["time"], equal_nan=True)
        if not (same_steps and grid_of(fluxes).matches(grid_of(record)) and all(conversions.values())):
            raise DataError(f"{files.label}: the fluxes are not in W m-2 on the steps and grid of the variables.")
    except DataError as error:
        if config.daylight:
            raise
        files.notes.append(f"left out the fluxes: {error}")
        return []
    return [converted(fluxes, {name: convert or Conversion() for name, convert in conversions.items()})]


def _shaped(
    config: DataConfig, resolution: Resolution | None, records: Sequence[xr.Dataset]
) -> tuple[xr.Dataset, list[Source]]:
    """Regrid, filter and cut a side's variables and fluxes alike. Returns the first record, and a source for each."""
    files, grid, remap = files_of(records[0]), grid_of(records[0]), None
    if resolution and observed.has_observed_cells(resolution, grid):
        remap = observed.to_observed(
            resolution.model_copy(update={"observed": ""}) if files.domain == "obs" else resolution, grid, files.label
        )
    elif config.grid != "native" or grid.kind == "cells":
        remap = remap_to(resolution, grid, files.label, exactly=bool(grid_degrees(config.grid)))
    if remap:
        files.notes += [f"regridded to {remap.grid}, by {remap.method}", *observed.unreached(remap, grid)]
    files.notes += observed.identical_stations(regridded(records[0], remap))
    sources: list[Source] = [RecordSource(regridded(record, remap)) for record in records]
    if config.daylight:
        lit = selection.daylit_tiles(sources[1])
        if not (steps := np.flatnonzero(lit.any(axis=(1, 2)))).size:
            raise DataError(f"{files.label}: no tile is daylit. Leave out --daylight, or check the fluxes' signs.")
        files.notes.append(f"kept the {lit.sum():,} of {lit.size:,} tiles that are daylit")
        records = [take(record, steps) for record in records]
        sources = [selection.without_dark_tiles(RecordSource(regridded(each, remap)), lit[steps]) for each in records]
    if sources[0].shape[0] < selection.MIN_STEPS:
        parts = selection.strips(sources[0], files.label)
        files.notes.append(
            f"too few steps to split by time, so split by region, in {len(parts)} strips padded as missing"
        )
        sources = [selection.as_regions(source, parts) for source in sources]
    return records[0], sources


def description(record: xr.Dataset) -> str:
    files, grid, times = files_of(record), grid_of(record), times_of(record)
    members, used = len(np.unique(record["member label"])), record.encoding["used"]
    parts = [str(grid), f"{times.span()} ({times.calendar})" if times.known and not times.yearless else "no dates"]
    parts += [f"{members} members"] * (members > 1 and grid.kind != "moving")
    parts += [f"{files.preset} names"] * (files.preset != "none")
    if unused := [file for file in files.datasets if file not in used]:
        parts.append(f"and none of the variables in {len(unused)} of the files, such as {unused[0]}")
    return f"found {', '.join(parts)}"


def _credits(record: xr.Dataset, holdout: str | None) -> dict[str, Any]:
    """What an output says of the data that its model learned from."""
    times, attrs = times_of(record), origins(record)[0][0].dataset.attrs
    if holdout and (learned := ~within(record, holdout)).any():
        times = times.take(np.flatnonzero(learned))
    years = [date.year for date in times.first_and_last()] if times.known else []
    source = next((str(attrs[key]) for key in ("source_id", "source", "title") if attrs.get(key)), "")
    return {"files": Path(files_of(record).label).name, "source": source[:200], "period": "-".join(map(str, years))}


def _area_notes(grids: Sequence[Grid]) -> list[str]:
    if len(grids) < 2 or any(grid.kind == "moving" for grid in grids):
        return []
    if not all(grid.located for grid in grids):
        unsized = grids[0].shape != grids[1].shape and not all(grid.km for grid in grids)
        return ["the size of the cells is not known for both sides, and is taken to be the same"] if unsized else []
    extents = [extent(grid) for grid in grids]
    if all(grid.share_in(area) > 0.7 for area, grid in zip(extents[::-1], grids, strict=True)):
        return []
    areas = " and ".join(",".join(f"{edge:.4g}" for edge in area) for area in extents)
    return [f"the sides cover different areas ({areas}), whose climates may differ. Consider --region"]
