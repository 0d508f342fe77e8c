"""Stream the inputs into one HDF5 store."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from pipeline.config.data import DataConfig
from pipeline.config.physics import PhysicsConfig
from pipeline.datasets.checksums import seal
from pipeline.datasets.chunks import Chunks, create_file, create_maps
from pipeline.datasets.inputs import StoreInputs, open_inputs
from pipeline.datasets.rules import check_names
from pipeline.datasets.source import Source, batches, provenance_of
from pipeline.datasets.splits import SPLITS, UNUSED, split_steps, whole_years, with_given, with_held_out
from pipeline.datasets.store import FORMAT, StoredSplit
from pipeline.datasets.succession import succession
from pipeline.datasets.transforms import Each, fit_transforms
from pipeline.datasets.years import match_years, span
from pipeline.errors import DataError
from pipeline.files import atomic


def stage(
    config: DataConfig,
    physics: PhysicsConfig,
    digests: Mapping[str, str],
    path: Path,
    datasets: Mapping[str, xr.Dataset] | None = None,
    each: Each = map,
) -> None:
    """Read the inputs, deal their steps out to the splits, fit the transforms, and write the store to `path`."""
    inputs = open_inputs(config, datasets)
    check_names(physics, inputs.schema.names)
    for domain, source in inputs.sources.items():
        if source.shape[0] < len(SPLITS):
            raise DataError(f"{inputs.files[domain]}: too few steps to train, validate and test on. Give more.")
    if config.labels and not any(labels is not None and any(labels) for labels in inputs.step_labels.values()):
        raise DataError(f"--labels: {config.labels} gives no step a label. Check its dates, files and domains.")
    with atomic(path) as aside, create_file(aside) as file:
        groups = {domain: file.create_group(domain) for domain in inputs.sources}
        empties = list(each(lambda d: _write_maps(groups[d], inputs.sources[d], inputs.fluxes.get(d)), groups))
        inputs, used = _in_common_years(inputs, dict(zip(groups, empties, strict=True)), config)
        for (domain, source), empty in zip(inputs.sources.items(), empties, strict=True):
            _write_steps(group := groups[domain], domain, inputs, config, used[domain])
            group["next"], group.attrs["time_step"] = succession(source.timeline.days, inputs.series[domain], empty)
        training = {domain: StoredSplit(file[domain], "train") for domain in inputs.sources}
        transforms = fit_transforms(inputs.schema, physics, training, inputs.files, each)
        _write_tree(file.create_group("transforms"), transforms.plain())
        notes = [*inputs.notes, *(f"{key}: {note}" for key, tally in inputs.tallies.items() for note in tally.notes())]
        about: dict[str, Any] = {"files": inputs.files, "notes": notes, "synthetic": inputs.synthetic}
        about |= config.model_dump(include={"by_place", "holdout_period", "holdout_fold"})
        _write_tree(file, {"about": json.dumps({"digests": dict(digests), **about})})
        file.attrs["format"] = FORMAT
        seal(file)


def _in_common_years(
    inputs: StoreInputs, empty: Mapping[str, np.ndarray], config: DataConfig
) -> tuple[StoreInputs, dict[str, np.ndarray]]:
    """The inputs, with a note of the years that are learned from, and a mask of their steps for each side."""
    sources, used = inputs.sources, {domain: np.ones(len(each), bool) for domain, each in empty.items()}
    are_records = all(provenance_of(each).is_fixed and each.timeline.is_dated for each in sources.values())
    if config.split_years == "all" or len(sources) < 2 or not are_records or any(each.all() for each in empty.values()):
        return inputs, used
    match = match_years({d: source.timeline.take(~empty[d]) for d, source in sources.items()}, inputs.files)
    if match.kind == "whole":
        return inputs, used
    sides, notes = dict(inputs.schema.sides), []
    why = {"common": "in the months that both sides have", "bridged": "since the sides have too few years in common"}
    for domain, source in sources.items():
        years = source.timeline.years()
        months = years * 12 + source.timeline.months()
        used[domain] = np.isin(months, months[~empty[domain]][match.steps[domain]])
        if (learned := used[domain] & ~inputs.held_out.get(domain, ~used[domain])).any():
            sides[domain] = sides[domain].model_copy(update={"period": span(years[learned])})
            notes.append(f"{domain}: the bias is measured in {sides[domain].period}, {why[match.kind]}")
    schema = inputs.schema.model_copy(update={"sides": sides})
    return replace(inputs, schema=schema, notes=(*inputs.notes, *notes)), used


def _write_steps(group: h5py.Group, domain: str, inputs: StoreInputs, config: DataConfig, used: np.ndarray) -> None:
    """Write each step's time, split and label. `used` is a mask of the steps that are dealt out to the splits."""
    source = inputs.sources[domain]
    steps, series = source.shape[0], inputs.series[domain]
    # Clips that lie one after the other are dealt out whole.
    units = series if series[-1] >= len(SPLITS) - 1 and (np.diff(series) >= 0).all() else np.arange(steps)
    dealing = config.split_blocks, config.validation_share, config.test_share, config.holdout_fold
    units, (block, split) = np.unique(units[used], return_inverse=True)[1], np.zeros((2, steps), int)
    block[used], split[used] = (each[units] for each in split_steps(units[-1] + 1, *dealing))
    provenance, may_have_places = provenance_of(source), config.by_place != "no"
    if provenance.is_fixed and may_have_places and (years := whole_years(source.timeline.take(used))) is not None:
        split[used] = split_steps(years.max() + 1, *dealing)[1][years]
        # Intervals resample blocks, so these stay shorter than the year or two that are held out.
        block[used] = np.unique(years * config.split_blocks + block[used], return_inverse=True)[1]
    # A single map that is split by region has several steps for each label.
    if (given := inputs.given_splits.get(domain)) is not None:
        split = with_given(split, np.resize(given, steps))
    if (held_out := inputs.held_out.get(domain)) is not None:
        if held_out.all() or held_out.sum() < 2 or len(held_out) != steps:
            raise DataError(
                f"{inputs.files[domain]}: {held_out.sum():,} of its {len(held_out):,} steps are in --holdout-period."
                " Leave some to learn from, and hold out at least two."
            )
        split = with_held_out(source.timeline, held_out, config.validation_share, config.test_share)
    split = np.where(used | (split > 0), split, UNUSED).astype("i1")
    if empty := [name for index, name in enumerate(SPLITS) if index not in split]:
        raise DataError(f"{inputs.files[domain]}: its own splits leave no {empty[0]} steps. Add some.")
    if (labels := inputs.step_labels.get(domain)) is not None:
        group["labels"] = np.char.encode(np.resize(labels, steps), "utf-8", "replace")
    group["block"], group["split"] = block, split
    group["days"], group["season"] = source.timeline.days, source.timeline.season
    group.attrs["periodic"] = source.periodic
    group.attrs["fixed"] = provenance.is_fixed
    if provenance.positions is not None:
        group["positions"] = provenance.positions


def _write_maps(group: h5py.Group, source: Source, fluxes: Source | None) -> np.ndarray:
    """Write a side's fields and fluxes. Returns a mask of the steps that have no value."""
    steps, variables = source.shape[:2]
    stored = Chunks(create_maps(group, "fields", source.shape))
    missing = np.zeros((steps, variables))
    for fields in batches(source):
        stored.write(fields.start, fields.values)
        if (is_missing := np.isnan(fields.values)).any():
            missing[fields.start : fields.start + len(fields.values)] = is_missing.mean(axis=(2, 3))
        if fields.latitude is not None and not (fields.start and provenance_of(source).is_fixed):
            _write_latitude(group, fields.latitude.astype("f4"), fields.start, steps)
    group["missing_share"] = missing.mean(axis=0)

    if fluxes is not None:
        stored = Chunks(create_maps(group, "fluxes", fluxes.shape))
        for fields in batches(fluxes):
            stored.write(fields.start, fields.values)
    return (missing == 1).all(axis=1)


def _write_latitude(group: h5py.Group, latitude: np.ndarray, start: int, steps: int) -> None:
    """Write one map of latitudes while the grid stays in place, and one for each step once it moves, as tiles do."""
    if "latitude" not in group:
        group["latitude"] = latitude[0]
    if group["latitude"].ndim == 2:
        fixed = group["latitude"][:]
        if np.array_equal(latitude, np.broadcast_to(fixed, latitude.shape), equal_nan=True):
            return
        del group["latitude"]
        moving = create_maps(group, "latitude", (steps, *fixed.shape))
        for step in range(start):
            moving[step] = fixed
    group["latitude"][start : start + len(latitude)] = latitude


def _write_tree(group: h5py.Group, tree: Mapping[str, Any]) -> None:
    for name, node in tree.items():
        if isinstance(node, Mapping):
            _write_tree(group.create_group(name), node)
        else:
            # Text of any length would lie in a heap, on which HDF5 can hang if it is damaged.
            group[name] = np.bytes_(node.encode()) if isinstance(node, str) else node
