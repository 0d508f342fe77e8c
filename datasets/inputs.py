"""Open the two domains that the data settings describe."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from pipeline.config.data import DataConfig, grid_degrees
from pipeline.config.quantities import CLOUD, FLUXES, KNOWN_UNITS
from pipeline.datasets.identity import DOMAINS, domain_files
from pipeline.datasets.reading import agreement, selection
from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.datasets.reading.domain import Domain
from pipeline.datasets.reading.domain_source import DomainSource
from pipeline.datasets.reading.labels import along_steps, series_numbers, step_labels
from pipeline.datasets.reading.naming import same_name
from pipeline.datasets.reading.resolution import common_resolution, extent, remap_to
from pipeline.datasets.reading.units import Conversion, conversion, working_units
from pipeline.datasets.scenes import Scenes
from pipeline.datasets.schema import Found, Resolution, Schema, Side, Variable
from pipeline.datasets.source import Source
from pipeline.errors import ConfigError, DataError, nearest_hint

_FOR_SCENES = {
    "variables",
    "labels",
    "scene_steps",
    "scene_size",
    "validation_share",
    "test_share",
    "split_blocks",
    "by_place",
    "edition",
}


@dataclass(frozen=True)
class Inputs:
    schema: Schema
    sources: dict[str, Source]  # by domain; may hold only one
    files: dict[str, str]  # by domain, as messages name them
    series: dict[str, np.ndarray]  # by domain: for each step, the number of its ensemble member or clip
    fluxes: dict[str, Source] = field(default_factory=dict)  # the five FLUXES, for the domains that have them
    notes: tuple[str, ...] = ()  # what was converted, regridded or left out
    synthetic: bool = False
    step_labels: Mapping[str, np.ndarray | None] = field(default_factory=dict)  # by domain
    given_splits: Mapping[str, np.ndarray | None] = field(default_factory=dict)  # by domain: a name for each step


@contextmanager
def open_inputs(config: DataConfig, datasets: Mapping[str, xr.Dataset] | None = None) -> Iterator[Inputs]:
    """`datasets`, by domain, take the place of files."""
    with ExitStack() as stack:
        catalogues = {
            key: stack.enter_context(Catalogue.of_paths(paths, key, config.reading(key), config.variables))
            for key, paths in domain_files(config).items()
        }
        for key, dataset in (datasets or {}).items():
            catalogues[key] = stack.enter_context(Catalogue.of_dataset(dataset, key, config.reading(key)))
        catalogues = {key: catalogues[key] for key in DOMAINS if key in catalogues}
        yield _from_files(config, catalogues) if catalogues else _built_in(config)


def _built_in(config: DataConfig) -> Inputs:
    harmless = {"image_folders", *["grid"] * (config.grid == "obs")}  # some families have them as their defaults
    for key in config.model_dump(exclude_defaults=True).keys() - _FOR_SCENES - harmless:
        raise ConfigError(f"--{key.replace('_', '-')} is for files, not for the built-in scenes. Give --sim and --obs.")
    names = tuple(dict.fromkeys(same_name(name, KNOWN_UNITS) or name for name in config.variables or CLOUD))
    for name in names:
        if name not in KNOWN_UNITS:
            raise DataError(f"The built-in scenes have no variable '{name}'. {nearest_hint(name, KNOWN_UNITS)}")
    size = config.scene_steps, config.scene_size
    sources: dict[str, Source] = {domain: Scenes(domain, names, *size) for domain in DOMAINS}
    return Inputs(
        Schema(variables=tuple(Variable(name=name, units=KNOWN_UNITS[name]) for name in names)),
        sources=sources,
        files=dict.fromkeys(DOMAINS, "the built-in scenes"),
        series=dict.fromkeys(DOMAINS, np.zeros(config.scene_steps, dtype=int)),
        fluxes={domain: Scenes(domain, tuple(FLUXES), *size) for domain in DOMAINS},
        synthetic=True,
        step_labels={domain: step_labels(config, domain, sources[domain].timeline, None) for domain in DOMAINS},
    )


def _from_files(config: DataConfig, catalogues: Mapping[str, Catalogue]) -> Inputs:
    notes: list[str] = []
    # Under --grid obs nothing about the observations depends on the simulation, so one model serves many.
    deciding = ["obs"] if config.grid == "obs" and "obs" in catalogues else list(catalogues)
    names = agreement.choose_variables(config.variables, [catalogues[key] for key in deciding], notes)
    domains = {key: _selected(config, catalogue, names) for key, catalogue in catalogues.items()}
    found = _found(domains, names)
    reference = found.get("obs") or found["sim"]
    working = {name: working_units(name, one.units, one.standard_name) for name, one in reference.items()}
    resolution = common_resolution([domains[key].grid for key in deciding], config.grid)
    notes += _area_notes(list(domains.values()))
    sources, fluxes = {}, {}
    for key, domain in domains.items():
        where = domain.label, key
        conversions = {name: agreement.to_working(name, found[key][name], working[name], where) for name in names}
        views = [DomainSource(domain, conversions), *_flux_view(config, domain)]
        sources[key], *with_fluxes = _shaped(config, resolution, views)
        if with_fluxes and with_fluxes[0].shape[1] == len(FLUXES):
            fluxes[key] = with_fluxes[0]
        notes += [
            f"{key}: {note}" for note in (_description(domain), *domain.notes, *agreement.doubts(found[key], key))
        ]
    schema = Schema(
        variables=tuple(Variable(name=name, units=units) for name, units in working.items()),
        sides={key: Side(reading=domain.reading, found=found[key]) for key, domain in domains.items()},
        resolution=resolution,
    )
    return Inputs(
        schema,
        sources,
        {key: domain.label for key, domain in domains.items()},
        {key: series_numbers(domain, sources[key].shape[0]) for key, domain in domains.items()},
        fluxes,
        tuple(notes),
        step_labels={key: step_labels(config, key, domain.times.timeline(), domain) for key, domain in domains.items()},
        given_splits={key: along_steps(domain, "split") for key, domain in domains.items()},
    )


def _selected(config: DataConfig, catalogue: Catalogue, names: Sequence[str]) -> Domain:
    domain = Domain(catalogue, names)
    if period := config.period_of(catalogue.domain):
        domain.select_period(period)
    if config.region:
        domain.select_region(config.region)
    return domain


def _found(domains: Mapping[str, Domain], names: Sequence[str]) -> dict[str, dict[str, Found]]:
    declared = {key: domain.found() for key, domain in domains.items()}
    found: dict[str, dict[str, Found]] = {}
    for key, domain in domains.items():
        known = {*names, *domain.catalogue.holders, *FLUXES}
        for name in domain.catalogue.reading.units:
            if not same_name(name, known):
                raise ConfigError(
                    f"--{key}-units: {domain.label} has no variable '{name}'. {nearest_hint(name, known)}"
                )
        other = next((declared[side] for side in domains if side != key), {})
        found[key] = {
            name: agreement.complete_units(name, one, other.get(name), (domain.label, key), domain.notes)
            for name, one in declared[key].items()
        }
    return found


def _flux_view(config: DataConfig, domain: Domain) -> list[DomainSource]:
    """The fluxes are an extra, so a fault in them stops only the daylight filter, which needs them."""
    names = [name for name in FLUXES if domain.catalogue.recipe(name)]
    if config.daylight and not any(name.startswith("rs") for name in names):
        raise DataError(f"{domain.label}: --daylight needs a shortwave flux (rsdt, rsut or rsutcs), and there is none.")
    if not config.daylight and len(names) < len(FLUXES):
        return []
    try:
        fluxes = _selected(config, domain.catalogue, names)
        conversions = {name: conversion(fluxes.leading(name).units or FLUXES[name], FLUXES[name]) for name in names}
        same_steps = np.array_equal(fluxes.times.days, domain.times.days, equal_nan=True)
        if not (same_steps and fluxes.grid.matches(domain.grid) and all(conversions.values())):
            raise DataError(f"{domain.label}: the fluxes are not in W m-2 on the steps and grid of the variables.")
    except DataError as error:
        if config.daylight:
            raise
        domain.notes.append(f"left out the fluxes: {error}")
        return []
    return [DomainSource(fluxes, {name: convert or Conversion() for name, convert in conversions.items()})]


def _shaped(config: DataConfig, resolution: Resolution | None, views: Sequence[DomainSource]) -> list[Source]:
    """Regrid, filter and cut the variables of a side, and its fluxes in the same way."""
    domain = views[0].domain
    remap = None
    if config.grid != "native" or domain.grid.kind == "cells":
        remap = remap_to(resolution, domain.grid, domain.label, exactly=bool(grid_degrees(config.grid)))
    if remap:
        method = "linear interpolation" if remap.interpolates else "area-weighted means"
        domain.notes.append(f"regridded to {remap.grid}, by {method} of the cells that have values")

    sources: list[Source] = [replace(view, remap=remap) for view in views]
    if config.daylight:
        lit = selection.daylit_tiles(sources[1])
        if not (steps := np.flatnonzero(lit.any(axis=(1, 2)))).size:
            raise DataError(f"{domain.label}: no tile is daylit. Leave out --daylight, or check the fluxes' signs.")
        domain.notes.append(f"kept the {lit.sum():,} of {lit.size:,} tiles that are daylit")
        for view in views:
            view.domain.keep(steps)
        sources = [selection.Daylit(replace(view, remap=remap), lit[steps]) for view in views]
    if sources[0].shape[0] < selection.MIN_STEPS:
        parts = selection.strips(sources[0], domain.label)
        domain.notes.append(
            f"too few steps to split by time, so split by region, in {len(parts)} strips padded as missing"
        )
        sources = [selection.as_regions(source, parts) for source in sources]
    return sources


def _description(domain: Domain) -> str:
    times, members = domain.times, {member for piece in domain.first.pieces for member in piece.members}
    parts = [
        str(domain.grid),
        f"{times.span()} ({times.calendar})" if times.known and not times.yearless else "no dates",
    ]
    if len(members) > 1 and domain.grid.kind != "moving":
        parts.append(f"{len(members)} members")
    if domain.catalogue.preset != "none":
        parts.append(f"{domain.catalogue.preset} names")
    if domain.unused:
        parts.append(f"and none of the variables in {len(domain.unused)} of the files, such as {domain.unused[0]}")
    return f"found {', '.join(parts)}"


def _area_notes(domains: Sequence[Domain]) -> list[str]:
    grids = [domain.grid for domain in domains]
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
