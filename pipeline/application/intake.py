"""One series of a user's fields, read as a model's training data were, and its results put back on their cells."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.datasets.reading.agreement import complete_units, doubts, to_working
from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.datasets.reading.domain import Domain
from pipeline.datasets.reading.domain_source import DomainSource
from pipeline.datasets.reading.grids import Grid
from pipeline.datasets.reading.pieces import NotOneSeries
from pipeline.datasets.reading.regrid import nearest_cells
from pipeline.datasets.reading.resolution import fineness, remap_to
from pipeline.datasets.schema import Found, Schema
from pipeline.datasets.source import BATCH_VALUES, Fields, Source

log = logging.getLogger(__name__)

NOTABLE_RATIO = 1.5  # of the input's cell size to the model's


@dataclass(frozen=True)
class Result:
    member: int
    steps: np.ndarray  # of the domain
    maps: dict[str, np.ndarray]  # (steps, y, x) in the output's units, in our order of cells


class FromWorking:
    """From an array in working units, with its variables third from the end, to maps in the units of `goals`."""

    def __init__(self, schema: Schema, goals: Mapping[str, Found]) -> None:
        self._conversions = {
            v.name: to_working(v.name, Found(origin=v.name, units=v.units), goals[v.name].units, ("the model", "obs"))
            for v in schema.variables
        }

    def __call__(self, values: np.ndarray) -> dict[str, np.ndarray]:
        conversions = enumerate(self._conversions.items())
        return {name: convert(values[..., c, :, :]).astype("f4") for c, (name, convert) in conversions}


class Intake(ABC):
    members = 1
    goals: dict[str, Found]  # the variables that are written

    def __init__(self, schema: Schema, catalogue: Catalogue, keep_grid: bool | None) -> None:
        self.schema, origin = schema, catalogue.domain
        _prefer_our_names(catalogue)
        self.domain = domain = Domain(catalogue, schema.names)
        if domain.steps_left_out:
            raise NotOneSeries(
                f"{domain.label}: {domain.notes[-1]}. The model needs all. Check that no file is missing."
            )
        conversions, self.found = {}, dict[str, Found]()
        for variable, (name, declared) in zip(schema.variables, domain.found().items(), strict=True):
            self.found[name] = found = self._checked(name, declared, schema.found(origin, variable))
            conversions[name] = to_working(name, found, variable.units, (domain.label, origin))
        self._native = DomainSource(domain, conversions)
        self.source: Source = self._native
        self.new_grid: Grid | None = None  # of the output, if it is not the input's
        self._cell_of: np.ndarray | None = None  # for each unstructured cell, the regular one that it takes after
        downscales = schema.resolution and schema.resolution.downscales
        self._choose_grid(not downscales if keep_grid is None else keep_grid)
        for note in domain.notes:
            log.warning("%s: %s.", domain.label, note)
        for file in domain.unused:
            log.warning("%s: it has none of the variables that are read from the other files, and is left out.", file)

    @abstractmethod
    def __iter__(self) -> Iterator[Result]: ...

    def takes_after(self, goal: str) -> str:
        """The input variable whose dimensions and coordinates an output gets."""
        return goal if goal in self.schema.names else self.schema.names[0]

    def attributes(self, goal: str) -> Mapping[str, Any]:
        """Beyond those that every output has."""
        return {}

    def on_output_cells(self, fields: Fields, maps: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The steps of `maps`, and their values, in pieces of bounded size."""
        size = max(1, BATCH_VALUES // self._native.grid.shape[1]) if self._cell_of is not None else len(maps)
        for first in range(0, len(maps), size):
            values = maps[first : first + size]
            steps = fields.start + first + np.arange(len(values))
            if self._cell_of is not None:
                missing = np.isnan(self._native.read(steps[0], steps[-1] + 1).values)
                missing = missing if tuple(self.goals) == self.schema.names else missing.any(axis=1, keepdims=True)
                values = np.where(missing, np.nan, values.reshape(*values.shape[:2], 1, -1)[..., self._cell_of])
            yield steps, values

    def _checked(self, name: str, found: Found, trained: Found) -> Found:
        """The input's units. If it or the training data have none, their values must be alike."""
        domain = self.domain
        if not trained.units and domain.leading(name).name not in domain.corrected:
            found = found.model_copy(update={"units": ""})
        found = complete_units(name, found, trained, (domain.label, domain.catalogue.domain), domain.notes)
        domain.notes += doubts({name: found}, domain.catalogue.domain)
        return found

    def _choose_grid(self, keep_grid: bool) -> None:
        grid, resolution = self.domain.grid, self.schema.resolution
        if keep_grid and grid.kind != "cells":
            ratio = float(np.sqrt(np.prod(fineness(grid, resolution))))
            if ratio > NOTABLE_RATIO:
                self.domain.notes.append(
                    f"its cells are {ratio:.1f} times finer than those that the model learned and was scored on."
                    " --keep-grid false coarsens them first"
                )
            elif ratio < 1 / NOTABLE_RATIO:
                self.domain.notes.append(
                    f"its cells are {1 / ratio:.1f} times coarser than those that the model learned"
                )
        elif remap := remap_to(resolution, grid, self.domain.label):
            # Every unstructured cell that has a value needs a regular one to take after.
            self.source = replace(self._native, remap=remap.with_any_cover() if keep_grid else remap)
            if keep_grid:
                self._cell_of = nearest_cells(grid, remap.grid)
            else:
                self.new_grid = remap.grid


def _prefer_our_names(catalogue: Catalogue) -> None:
    """An input need not use the training files' names if it uses the model's own, as an adapted file does."""
    names = catalogue.reading.names
    kept = {name: text for name, text in names.items() if catalogue.recipe(name) or name not in catalogue.holders}
    for name in names.keys() - kept.keys():
        log.warning("%s: there is no '%s', so '%s' is read in its place.", catalogue.label, names[name], name)
    catalogue.reading = catalogue.reading.model_copy(update={"names": kept})
