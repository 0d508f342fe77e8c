"""Fit the tables of both sides, tile by tile, in the years that both have in each cell."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from pipeline.config.local import LocalConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.places import Places, points
from pipeline.datasets.source import SHORTEST_MONTH, Timeline
from pipeline.datasets.splits import SPLITS, years_of_data
from pipeline.datasets.store import Split, Store
from pipeline.datasets.tiling import Window, sides_of, tiles_of, with_rim
from pipeline.datasets.views import Selection
from pipeline.datasets.years import LONGEST_BRIDGE, match_years
from pipeline.errors import DataError
from pipeline.models.translation.local.bias import fit_pair
from pipeline.models.translation.local.climate import FEWEST_VALUES, Climate, Periods, overshoot_of, without_wild_values
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.ranges import Ranges
from pipeline.models.translation.local.seasons import MONTHS, NO_SMOOTHING, TINY, Smoothing, summed
from pipeline.models.translation.local.shapes import RIM
from pipeline.models.translation.local.tables import LocalTables, arrays_of, table_times
from pipeline.models.translation.local.trend import Trend
from pipeline.parallel.pieces import written
from pipeline.parallel.scratch import Scratch, bytes_for_tile
from pipeline.parallel.workers import raise_if_abandoned
from pipeline.training.shared_stages import shared_stage
from pipeline.training.stored_arrays import StoredArrays, write_arrays

NARROW_DAYS, WIDE_DAYS, SHAPE_DAYS, CELLS = 15, 45, 45, 2
FEWEST_DAYS, FEWEST_YEARS = 10, 3  # with values, for a month to be learned in a cell
SPARSE = 1 / 3  # of a cell's usual values in a month; a month with fewer does not stand for its year
TREND_YEARS = TranslationConfig().signal_years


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
    fit = _Fit(store, places, split, steps, times, years, match.kind, ranges, _smoothing(config, places))

    shape, scratch = (max(map(len, steps.values())), len(ranges.quantities), *places.grid), Scratch()
    jobs = [(tile, scratch.folder / str(i)) for i, tile in enumerate(tiles_of(shape))]
    needed = bytes_for_tile(shape, [with_rim(tile, fit.rim, places.grid)[0] for tile, _ in jobs], places.hours)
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
    """From another split, with the same channels and cells for a network."""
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
        if any(np.isnan(each).all() for each in channels.values()):
            return learned[..., *own], years
        seen = {domain: self.ranges.without_clear(each, domain) for domain, each in channels.items()}
        cells = None if places.positions is None else points(places.positions[:, *wide], sides_of(wide))
        arrays: dict[str, dict[str, np.ndarray]] = {domain: {} for domain in channels}
        for c, quantity in enumerate(self.ranges.quantities):
            raise_if_abandoned()
            used, counts = self._compared({domain: np.isfinite(each[:, c]) for domain, each in channels.items()})
            learned[:, c], references = np.all([self._has_enough(*each) for each in counts.items()], axis=0), None
            if self.match == "bridged":
                references, is_near = self._meeting_years(counts)
                learned[:, c] &= is_near
            for domain, each in counts.items():
                years[domain] |= set(np.array(self.years)[(each * learned[:, c]).any(axis=(1, 2, 3))])
            values = {domain: np.where(used[domain], each[:, c], np.float32("nan")) for domain, each in seen.items()}
            for domain, climate in self._climates(values, quantity, references, cells).items():
                arrays[domain] |= {key: table[:, :, *own] for key, table in arrays_of(c, climate).items()}
        for domain, tables in arrays.items():
            with written(path.with_suffix(f".{domain}")) as file:
                write_arrays(file, tables)
        return learned[..., *own], years

    def _compared(self, has_value: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Which values lie in a month that both sides have in their cell, and their counts as (years, MONTHS, y, x)."""
        rows = {domain: self._months(domain) for domain in has_value}
        counts = {d: summed(each, rows[d], len(self.years), MONTHS) for d, each in has_value.items()}
        if self.match != "common":
            return dict(has_value), counts
        usual = {d: each.sum(axis=(0, 1)) / (np.count_nonzero(each, axis=(0, 1)) + TINY) for d, each in counts.items()}
        is_common = np.all([each > SPARSE * usual[domain] for domain, each in counts.items()], axis=0)
        by_row = np.concatenate(is_common)
        return {d: by_row[rows[d]] for d in rows}, {d: each * is_common for d, each in counts.items()}

    def _months(self, domain: str) -> np.ndarray:
        return (self.times[domain].years() - self.years.start) * MONTHS + self.times[domain].months() - 1

    def _has_enough(self, domain: str, counts: np.ndarray) -> np.ndarray:
        """(MONTHS, y, x). Of a short record, half of what it could have is enough."""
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

    def _climates(
        self, values: Mapping[str, np.ndarray], quantity: Quantity, meeting: np.ndarray | None, cells: np.ndarray | None
    ) -> dict[str, Climate]:
        how, hours, trends, detrended = self.smoothing, self.places.hours, {}, {}
        for domain, times in self.times.items():
            usual = without_wild_values(values[domain], times, quantity)
            trends[domain] = Trend.none(quantity, usual.shape[1:])
            # The trend of an amount is mostly chance, and taking it out would move the means of its months.
            if quantity.signal and (quantity.kind != "amount" or meeting is not None):
                trend = Trend.fit(usual, times, quantity, self.years, TREND_YEARS)
                trends[domain] = trend if meeting is None else trend.about(meeting)
            detrended[domain] = trends[domain].removed(usual, times)
        fitted = fit_pair(list(detrended.values()), list(self.times.values()), quantity, hours, how, cells)
        return {
            domain: Climate(
                Periods.single(),
                [distribution],
                trends[domain],
                overshoot_of(values[domain], quantity),
            )
            for domain, distribution in zip(values, fitted, strict=True)
        }
