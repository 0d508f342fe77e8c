"""Fit the tables of both sides, tile by tile, in the years that both have in each cell."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from pipeline.config.local import LocalConfig
from pipeline.datasets.places import Places, points
from pipeline.datasets.source import SHORTEST_MONTH, Timeline
from pipeline.datasets.splits import SPLITS, years_of_data
from pipeline.datasets.store import Split, Store
from pipeline.datasets.tiling import Window, sides_of, tiles_of, with_rim
from pipeline.datasets.views import Selection
from pipeline.datasets.years import LONGEST_BRIDGE, match_years
from pipeline.errors import DataError
from pipeline.models.translation.local.bias import TrainingSeries, fit_pair
from pipeline.models.translation.local.climate import FEWEST_VALUES
from pipeline.models.translation.local.compression import compressed
from pipeline.models.translation.local.ranges import Ranges
from pipeline.models.translation.local.seasons import MONTHS, NO_SMOOTHING, TINY, Smoothing, sums_and_counts
from pipeline.models.translation.local.shapes import RIM
from pipeline.models.translation.local.tables import LocalTables, table_times
from pipeline.parallel.cache import Arrays, cached
from pipeline.parallel.pieces import written
from pipeline.parallel.scratch import FITTING_COPIES, Scratch, bytes_for_tile
from pipeline.parallel.workers import raise_if_abandoned
from pipeline.training.shared_stages import shared_stage
from pipeline.training.stored_arrays import StoredArrays, write_arrays

NARROW_DAYS, WIDE_DAYS, SHAPE_DAYS, CELLS = 15, 45, 45, 2
FEWEST_DAYS, FEWEST_YEARS = 10, 3  # with values, for a month to be learned in a cell
SPARSE = 1 / 3  # of a cell's usual values in a month; a month with fewer does not stand for its year


def shared_tables(store: Store, places: Places, config: LocalConfig, split: Split = "train") -> LocalTables:
    """The tables of a split, fitted once for all runs on this store that have these settings."""
    settings = LocalConfig.among(config.plain()).plain() | {"split": split}
    plain = shared_stage(store.path, "tables", settings, lambda: fit_tables(store, places, config, split).plain())
    return LocalTables.from_plain(plain, store.transforms.physics)


def fit_tables(
    store: Store, places: Places, config: LocalConfig, split: Split = "train", ranges: Ranges | None = None
) -> LocalTables:
    dealt = {domain: store.source(domain, SPLITS) for domain in store.domains}
    match = match_years({domain: each.timeline for domain, each in dealt.items()}, store.files)
    steps = {d: np.flatnonzero(np.isin(store.source(d, split).steps, dealt[d].steps[match.steps[d]])) for d in dealt}
    by_month = places.time_step > SHORTEST_MONTH
    times = {d: table_times(store.source(d, split).timeline, by_month).take(own) for d, own in steps.items()}
    every_year = np.concatenate([each.years() for each in times.values()])
    years = range(every_year.min(), every_year.max() + 1)
    ranges = ranges or Ranges.fit({d: places.source(store, d, split) for d in store.domains}, store.transforms.physics)
    shape, scratch = (len(steps["obs"]), len(ranges.quantities), *places.grid), Scratch()
    kept = scratch.workers.work_folder and scratch.workers.work_folder / "observed"
    fit = _Fit(store, places, split, steps, times, years, match.kind, ranges, _smoothing(config, places), kept)

    jobs = [(tile, scratch.folder / str(i)) for i, tile in enumerate(tiles_of(shape))]
    wide = [with_rim(tile, fit.rim, places.grid)[0] for tile, _ in jobs]
    needed = bytes_for_tile((max(map(len, steps.values())), *shape[1:]), wide, places.hours, FITTING_COPIES)
    learned = np.zeros((MONTHS, *shape[1:]), bool)
    found = scratch.workers.map("Fitting tables", _Fit.tile, fit, jobs, needed)
    for (tile, _), (own, _) in zip(jobs, found, strict=True):
        learned[..., *tile] = own
    known = np.asarray(learned.any(axis=0))
    if lacking := [each.name for each, cells in zip(ranges.quantities, known, strict=True) if not cells.any()]:
        raise DataError(
            f"{' and '.join(store.files.values())}: no cell has '{lacking[0]}' on both sides in the same years and"
            " months. Check the masks, the seasons and --period, or give --by-place no."
        )
    jobs = [(tile, path) for tile, path in jobs if known[:, *tile].any()]
    return LocalTables(
        ranges,
        [tile for tile, _ in jobs],
        {d: [StoredArrays(path.with_suffix(f".{d}"), scratch) for _, path in jobs] for d in store.domains},
        learned,
        known,
        places.positions,
        places.time_step,
        by_month,
        {d: [int(end([year for _, used in found for year in used[d]])) for end in (min, max)] for d in store.domains},
        min(map(years_of_data, times.values())),
        years.start,
    )


def refitted(tables: LocalTables, store: Store, places: Places, config: LocalConfig, split: Split) -> LocalTables:
    """Tables that are fitted to another split, with the same channels and cells for a network."""
    return replace(fit_tables(store, places, config, split, tables.ranges), known=tables.known)


def _smoothing(config: LocalConfig, places: Places) -> Smoothing:
    days = config.smooth_days or (NO_SMOOTHING if places.time_step > SHORTEST_MONTH else None)
    cells = CELLS if config.smooth_cells is None else config.smooth_cells
    return Smoothing(
        days or NARROW_DAYS,
        days or WIDE_DAYS,
        config.smooth_shape_days or SHAPE_DAYS,
        cells=0 if 1 in places.grid else cells,  # stations have no neighbours
        pareto_tail=config.pareto_tails,
    )


@dataclass(frozen=True)
class _Fit:
    """All that the fit of a tile needs. Mappings are by domain, and values are (steps, y, x)."""

    store: Store
    places: Places
    split: Split
    steps: Mapping[str, np.ndarray]  # of the split, those that are learned from
    times: Mapping[str, Timeline]
    years: range
    match: str
    ranges: Ranges
    smoothing: Smoothing
    kept: Path | None  # the folder for what is measured of the observations, which other simulations then find

    @property
    def rim(self) -> int:
        return RIM if self.smoothing.cells else 0

    def tile(self, job: tuple[Window, Path]) -> tuple[np.ndarray, dict[str, set[int]]]:
        """Write each side's tables. Returns a mask (MONTHS, channels, y, x) of what was learned, and its years."""
        (tile, path), channels, places = job, {}, self.places
        wide, own = with_rim(tile, self.rim, places.grid)
        for domain, steps in self.steps.items():
            source = Selection(places.source(self.store, domain, self.split, wide), steps)
            channels[domain] = self.ranges.added(source.read(0, len(steps)).values)
        learned = np.zeros((MONTHS, len(self.ranges.quantities), *sides_of(wide)), bool)
        years = {domain: set[int]() for domain in channels}
        if any(np.isnan(each[0]).all() and np.isnan(each).all() for each in channels.values()):
            return learned[..., *own], years
        seen = {domain: self.ranges.without_clear(each, domain) for domain, each in channels.items()}
        cells = None if places.positions is None else points(places.positions[:, *wide], sides_of(wide))
        tables: dict[str, Arrays] = {domain: {} for domain in channels}
        for c, quantity in enumerate(self.ranges.quantities):
            counts = {
                d: sums_and_counts(x[:, c], self._months(d), len(self.years), MONTHS)[1] for d, x in channels.items()
            }
            is_used = self._common_months(counts)
            compared = {domain: each * is_used for domain, each in counts.items()}
            learned[:, c], meeting, sides = np.all([self._has_enough(*each) for each in compared.items()], 0), None, {}
            if self.match == "bridged":
                meeting, is_near = self._meeting_years(compared)
                learned[:, c] &= is_near
            for domain, times in self.times.items():
                raise_if_abandoned()
                years[domain] |= set(np.array(self.years)[(compared[domain] * learned[:, c]).any(axis=(1, 2, 3))])
                values = np.ascontiguousarray(seen[domain][:, c])
                if (compared[domain] < counts[domain]).any():
                    values = np.where(np.concatenate(is_used)[self._months(domain)], values, np.float32("nan"))
                sample = TrainingSeries(
                    values, times, quantity, places.hours, self.smoothing, cells, own, self.years, meeting
                )
                kept = self.kept / f"{sample.digest()}.npz" if self.kept and domain == "obs" else None
                sides[domain] = cached(kept, sample.measure)
            for domain, fitted in fit_pair(sides, quantity, self.smoothing).items():
                tables[domain] |= {f"{c} {name}": compressed(each, name, quantity) for name, each in fitted.items()}
        for domain, each in tables.items():
            with written(path.with_suffix(f".{domain}")) as file:
                write_arrays(file, each)
        return learned[..., *own], years

    def _common_months(self, counts: Mapping[str, np.ndarray]) -> np.ndarray:
        """A mask (years, MONTHS, y, x) of the months in which the sides are compared, from their `counts` of values."""
        if self.match != "common":
            return np.ones(counts["obs"].shape, bool)
        usual = {d: each.sum(axis=(0, 1)) / (np.count_nonzero(each, axis=(0, 1)) + TINY) for d, each in counts.items()}
        return np.all([each > SPARSE * usual[domain] for domain, each in counts.items()], axis=0)

    def _months(self, domain: str) -> np.ndarray:
        return (self.times[domain].years() - self.years.start) * MONTHS + self.times[domain].months() - 1

    def _has_enough(self, domain: str, counts: np.ndarray) -> np.ndarray:
        """A mask (MONTHS, y, x) of what can be learned. Of a short record, half of what it could have is enough."""
        possible = np.bincount(self._months(domain), minlength=prod(counts.shape[:2])).reshape(counts.shape[:2])
        fewest_values = min(FEWEST_DAYS / self.places.time_step, possible.sum(axis=0).max() / 2)
        fewest_years = min(FEWEST_YEARS, np.count_nonzero(possible, axis=0).max() / 2)
        has_month = (counts.sum(axis=0) >= fewest_values) & (np.count_nonzero(counts, axis=0) >= fewest_years)
        return has_month & (counts.sum(axis=(0, 1)) >= min(FEWEST_VALUES, possible.sum() / 2))

    def _meeting_years(self, counts: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """For each cell, the observed year in which the trends are compared, and whether sim is near that."""
        sim, obs = (counts[domain].any(axis=1) for domain in ("sim", "obs"))
        years = np.array(self.years)[:, None, None]
        ends = [
            (np.where(x, years, years.max()).min(axis=0), np.where(x, years, years.min()).max(axis=0))
            for x in (sim, obs)
        ]
        meeting = ((years * obs).sum(axis=0) // obs.sum(axis=0).clip(min=1)).clip(*ends[0]).clip(*ends[1])
        # Years that are held out may widen the gap.
        return meeting, np.abs(meeting - meeting.clip(*ends[0])) <= 1.5 * LONGEST_BRIDGE
