"""Each domain's distributions by place, season and hour: how they are fitted, tile by tile, and what they cover."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.datasets.source import Source, batches
from pipeline.datasets.tiling import Tile, Window, tiles_of
from pipeline.errors import DataError
from pipeline.models.translation.local.atlas import Atlas, as_sheet
from pipeline.models.translation.local.borrowing import Borrowing
from pipeline.models.translation.local.distribution import Distribution
from pipeline.models.translation.local.moments import collect_sums
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import DAYS, rows_of
from pipeline.models.translation.local.shapes import Sampled
from pipeline.models.translation.local.tables import Interpolation, bytes_for_tile, cut_to, grids_of, second_pass
from pipeline.parallel.pieces import written
from pipeline.parallel.scratch import Scratch, abandonable
from pipeline.training.stored_arrays import StoredArrays, write_arrays

log = logging.getLogger(__name__)

FEWEST_VALUES = 20  # on each side, for a cell to have tables of its own
MOST_HELD_BYTES = 2**29  # of a tile's record, between its passes


@dataclass(frozen=True)
class Fitting:
    """All that the fit of a tile needs."""

    source_of: Callable[[str, Window], Source]  # by domain, as `described` gives it
    grid: tuple[int, ...]
    positions: np.ndarray | None
    quantities: Sequence[Quantity]
    borrowing: Sequence[Borrowing]
    hours: int
    time_step: float


@dataclass(frozen=True)
class LocalScores:
    atlases: Mapping[str, Atlas]  # by domain
    borrowing: Sequence[Borrowing]
    known: np.ndarray  # (variables, y, x): the cells that have tables
    covered: np.ndarray  # (DAYS,): the parts of the year that both domains have data for
    positions: np.ndarray | None
    time_step: float

    @classmethod
    def fit(cls, fitting: Fitting, known: np.ndarray | None = None) -> "LocalScores":
        """`known` fixes the cells that have tables."""
        scratch, tiles, domains = Scratch(), tiles_of(fitting.grid), ("sim", "obs")
        jobs = [(d, tile, scratch.folder / f"{d}-{i}") for d, (i, tile) in product(domains, enumerate(tiles))]
        needed = bytes_for_tile(tiles, len(fitting.quantities), fitting.hours)
        spare = min(scratch.workers.spare(needed), MOST_HELD_BYTES)
        found = scratch.workers.map("Fitting tables", _fit_tile, (fitting, spare), jobs, needed)
        counts = {d: np.zeros((len(fitting.quantities), *fitting.grid), dtype="i4") for d in domains}
        seasons, like = {d: np.zeros(DAYS, dtype=bool) for d in domains}, list[Distribution]()
        for (domain, tile, _), (by_cell, by_season, example) in zip(jobs, found, strict=True):
            counts[domain][:, *tile.own], like = by_cell, example or like
            seasons[domain] |= by_season
        known = _known(np.minimum(*counts.values()), fitting.quantities) if known is None else known
        sheets = {d: [(tile.own, StoredArrays(path, scratch)) for own, tile, path in jobs if own == d] for d in domains}
        atlases = {domain: Atlas.of(sheets[domain], like, known) for domain in domains}
        covered = seasons["sim"] & seasons["obs"]
        return cls(atlases, fitting.borrowing, known, covered, fitting.positions, fitting.time_step)

    @property
    def hours(self) -> int:
        return self.atlases["sim"].regional[0].mean.shape[1]

    @property
    def quantities(self) -> list[Quantity]:
        return [each.quantity for each in self.atlases["sim"].regional]

    def plain(self) -> dict[str, Any]:
        return {
            "atlases": {domain: atlas.plain() for domain, atlas in self.atlases.items()},
            "borrowing": [asdict(each) for each in self.borrowing],
            "known": self.known,
            "covered": self.covered,
            "positions": self.positions,
            "time_step": self.time_step,
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "LocalScores":
        return cls(
            {domain: Atlas.from_plain(each, plain["known"].shape[1:]) for domain, each in plain["atlases"].items()},
            [Borrowing.from_plain(each) for each in plain["borrowing"]],
            np.asarray(plain["known"]),
            np.asarray(plain["covered"]),
            None if plain["positions"] is None else np.asarray(plain["positions"]),
            plain["time_step"],
        )

    def interpolations(self, source: Source) -> list[Interpolation] | None:
        """For each variable, to the cells of `source`."""
        if not (grids := grids_of(self.positions, self.known.shape[1:], source)):
            return None
        masks = {known.tobytes(): known for known in self.known}  # most often one serves all
        ways = {key: Interpolation.between(grids[0], known, grids[1]) for key, known in masks.items()}
        return [ways[known.tobytes()] for known in self.known]

    def warn_of_the_unseen(self, given: Source, ways: Sequence[Interpolation]) -> None:
        has_values = np.isfinite(next(batches(given)).values).any(axis=0)
        is_reached = np.stack([way.is_reached for way in ways[: len(has_values)]])
        if outside := int((has_values & ~is_reached).any(axis=0).sum()):
            log.warning(
                "%s of the input's %s cells have no observed cell nearby. They are adjusted by the tables of the whole"
                " region, pooled.",
                f"{outside:,}",
                f"{has_values.any(axis=0).sum():,}",
            )
        nearly = self.covered | np.roll(self.covered, 1) | np.roll(self.covered, -1)
        if self.time_step < 10 and (unseen := int((~nearly[rows_of(given.timeline, DAYS, 1)]).sum())):
            log.warning(
                "%s of the input's steps are in seasons that the model was not trained on. They get the correction of"
                " the seasons that it knows.",
                f"{unseen:,}",
            )


def _fit_tile(
    shared: tuple[Fitting, int], job: tuple[str, Tile, Path]
) -> tuple[np.ndarray, np.ndarray, list[Distribution]]:
    """Write its tables. Returns its values by cell, the seasons that have some, and the tables of one cell."""
    (fitting, spare), (domain, tile, path) = shared, job
    source = Sampled(abandonable(fitting.source_of(domain, tile.wide)).hold(spare // 4))
    sums = collect_sums(source, fitting.quantities, fitting.hours)
    counts = np.stack([cut_to(tile.within_wide, each["count"]).sum(axis=1) for each in sums])
    found = []
    if counts.any():
        samples = zip(second_pass(source, sums, fitting.quantities, fitting.borrowing), fitting.borrowing, strict=True)
        found = [
            sample.distribution(reach.shape).mapped(partial(cut_to, tile.within_wide)) for sample, reach in samples
        ]
        with written(path) as file:
            write_arrays(file, as_sheet(found))
    example = [each.mapped(partial(cut_to, (slice(1), slice(1)))) for each in found]
    return counts.sum(axis=1, dtype="i4"), np.asarray(counts.any(axis=(0, 2, 3))), example


def _known(counts: np.ndarray, quantities: Sequence[Quantity]) -> np.ndarray:
    known = counts >= np.clip(counts.max(axis=(1, 2), keepdims=True), 1, FEWEST_VALUES)
    for quantity in (quantity for quantity, mask in zip(quantities, known, strict=True) if not mask.any()):
        raise DataError(f"No cell has '{quantity.name}' in both sim and obs. Check the masks, or give --by-place no.")
    return known
