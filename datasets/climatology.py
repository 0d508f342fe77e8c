"""The training period's means by month and latitude, against which an input's climate signal is measured."""

from dataclasses import dataclass

import numpy as np

from pipeline.datasets.source import Fields

MONTHS, BANDS = 12, 18  # one more of each stands for "unknown"


@dataclass(frozen=True)
class Climatology:
    means: np.ndarray  # (MONTHS + 1, BANDS + 1, variables); what training never saw holds a broader mean
    spread: np.ndarray  # (variables,) standard deviation of whole-map means from step to step

    def compare(self, fields: Fields, values: np.ndarray, channels: list[int]) -> np.ndarray:
        """(3, steps, channels): the sum of the valid `values`, the sum expected of those cells, and their count."""
        sums, counts = _by_band(fields, values[:, channels])
        expected = counts * self.means[..., channels][_months(fields)]
        return np.stack([sums.sum(axis=1), expected.sum(axis=1), counts.sum(axis=1)])


class ClimatologyFit:
    def __init__(self, variables: int) -> None:
        self.sums, self.counts = np.zeros((2, MONTHS + 1, BANDS + 1, variables))
        self.map_means: list[np.ndarray] = []

    def add(self, fields: Fields, values: np.ndarray) -> None:
        sums, counts = _by_band(fields, values)
        np.add.at(self.sums, _months(fields), sums)
        np.add.at(self.counts, _months(fields), counts)
        self.map_means.append(_ratio(sums.sum(axis=1), counts.sum(axis=1), np.nan))

    def result(self) -> Climatology:
        overall = _ratio(self.sums.sum(axis=(0, 1)), self.counts.sum(axis=(0, 1)), 0.0)
        all_year = _ratio(self.sums.sum(axis=0), self.counts.sum(axis=0), overall)
        spread = np.ma.masked_invalid(np.concatenate(self.map_means)).std(axis=0).filled(0.0)
        return Climatology(_ratio(self.sums, self.counts, all_year), spread)


def _months(fields: Fields) -> np.ndarray:
    return np.nan_to_num(fields.season * MONTHS, nan=MONTHS).astype(int)


def _by_band(fields: Fields, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sums and counts of valid cells, each (steps, BANDS + 1, variables)."""
    steps, variables = values.shape[:2]
    latitude = np.full(values[:, 0].shape, np.nan) if fields.latitude is None else fields.latitude
    band = np.nan_to_num(((latitude + 90) * (BANDS / 180)).clip(0, BANDS - 1), nan=BANDS).astype(np.intp)
    bins = (band + np.arange(steps)[:, None, None] * (BANDS + 1)).ravel()

    # Cells of one band come in runs, so most of the adding needs no binning.
    runs = np.flatnonzero(np.diff(bins, prepend=-1))

    def total(weights: np.ndarray) -> np.ndarray:
        by_run = (np.add.reduceat(weights[:, c].ravel(), runs, dtype="f8") for c in range(variables))
        sums = [np.bincount(bins[runs], each, steps * (BANDS + 1)) for each in by_run]
        return np.stack(sums, axis=1).reshape(steps, BANDS + 1, variables)

    valid = ~np.isnan(values)
    return total(values if valid.all() else np.where(valid, values, 0)), total(valid)


def _ratio(sums: np.ndarray, counts: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
    return np.where(counts > 0, sums / np.maximum(counts, 1), fallback)
