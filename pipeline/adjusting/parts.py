"""Adjust a part of a simulation exactly as it comes out within the whole, which --climate-from names."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.places import points
from pipeline.datasets.source import Fields, Source, batches, provenance_of
from pipeline.datasets.succession import members
from pipeline.datasets.views import Selection, alongside, pick_cells
from pipeline.errors import DataError
from pipeline.models.protocols import Translator
from pipeline.models.translation.local.regridding import AT_A_STATION
from pipeline.models.translation.local.translator import LocalTranslator
from pipeline.parallel.scratch import Scratch


@dataclass(frozen=True)
class PartOfWhole:
    """An input, and the whole simulation that it belongs to."""

    part: Source
    whole: Source
    names: tuple[str, str]  # of the two, for messages
    folder: Path  # that keeps what is measured of the whole

    def check(self) -> None:
        """Raise DataError unless each value of the part is in the whole, at its date and place."""
        within = Selection(self.whole, self._steps)
        for fields in batches(self.part):
            theirs = pick_cells(alongside(fields, within).values, self._cells)
            if not (np.isclose(fields.values, theirs, rtol=1e-4, atol=1e-6) | np.isnan(fields.values)).all():
                raise self._refusal("their values differ")

    def translation(
        self, translator: Translator, config: TranslationConfig, member: int, scratch: Scratch | None
    ) -> Source:
        if isinstance(translator, LocalTranslator):
            adjusted = translator.part(self.whole, self._steps, config, member, scratch or Scratch(), self.folder)
        else:
            adjusted = Selection(translator.translation(self.whole, config, member), self._steps)
        return _OnCellsOf(self.part, adjusted, self._cells)

    @cached_property
    def _steps(self) -> np.ndarray:
        if not (self.part.timeline.is_dated and self.whole.timeline.is_dated):
            raise self._refusal("one of them has no dates")
        ours, theirs = (
            zip(np.round(days * 86400).tolist(), members(days).tolist(), strict=True)
            for days in (self.part.timeline.days, self.whole.timeline.days)
        )
        step_of = {date: step for step, date in enumerate(theirs)}
        if ((steps := np.array([step_of.get(date, -1) for date in ours])) < 0).any():
            raise self._refusal(f"{(steps < 0).sum():,} of its steps are not there")
        return steps

    @cached_property
    def _cells(self) -> np.ndarray:
        """For each cell of the part, the flat index of the same one in the whole."""
        (ours, theirs), grid = (provenance_of(each).positions for each in (self.part, self.whole)), self.part.shape[2:]
        if grid == self.whole.shape[2:] and (
            ours is None or theirs is None or np.array_equal(ours, theirs, equal_nan=True)
        ):
            return np.arange(np.prod(grid)).reshape(grid)
        if ours is not None and theirs is not None:
            distance, cells = KDTree(points(theirs, grid).reshape(-1, 3)).query(points(ours, grid))
            if distance.max() <= AT_A_STATION:
                return cells
        raise self._refusal("it has other cells")

    def _refusal(self, reason: str) -> DataError:
        return DataError(
            f"{self.names[0]}: it is not a part of {self.names[1]}, because {reason}. Give --climate-from all files of"
            " the simulation that the input belongs to, the input's own included."
        )


class _OnCellsOf:
    """An adjusted source on the cells of `part`, and missing where that is."""

    def __init__(self, part: Source, adjusted: Source, cells: np.ndarray) -> None:
        self.shape, self.timeline, self.periodic = part.shape, part.timeline, part.periodic
        self._part, self._adjusted, self._cells = part, adjusted, cells

    def read(self, start: int, stop: int) -> Fields:
        values = pick_cells(self._adjusted.read(start, stop).values, self._cells)
        values[np.isnan(self._part.read(start, stop).values)] = np.nan
        return Fields(values, None, self.timeline.season[start:stop], start)


def content_of(source: Source) -> str:
    """A digest of a source's dates, places and values."""
    provenance = provenance_of(source)
    found = hashlib.sha256(source.timeline.days.tobytes() + provenance.simulation.encode())
    found.update(b"" if provenance.positions is None else provenance.positions.tobytes())
    for fields in batches(source):
        found.update(np.ascontiguousarray(fields.values).data)
    return found.hexdigest()[:16]
