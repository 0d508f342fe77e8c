"""The training period's means by month and latitude, against which an input's climate signal is measured."""

from dataclasses import dataclass, replace
from functools import partial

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
    latitude = np.broadcast_to(np.nan, values[:, 0].shape) if fields.latitude is None else fields.latitude
    if latitude.strides[0] and steps > 1:  # tiles that move
        of_steps = (_by_band(replace(fields, latitude=latitude[[i]]), values[[i]]) for i in range(steps))
        sums, counts = map(np.concatenate, zip(*of_steps, strict=True))
        return sums, counts
    band = np.nan_to_num(((latitude[0] + 90) * (BANDS / 180)).clip(0, BANDS - 1), nan=BANDS).astype(np.intp).ravel()
    # Cells of one band come in runs, so most of the adding needs no binning.
    runs = np.flatnonzero(np.diff(band, prepend=-1))

    def total(by_run: np.ndarray) -> np.ndarray:
        sums = np.zeros((BANDS + 1, steps, variables))
        np.add.at(sums, band[runs], np.moveaxis(by_run, -1, 0))
        return sums.swapaxes(0, 1)

    add = partial(np.add.reduceat, indices=runs, axis=2, dtype="f8")
    values = values.reshape(steps, variables, -1)
    if (missing := np.isnan(values)).any():
        return total(add(np.where(missing, 0, values))), total(add(~missing))
    return total(add(values)), total(np.broadcast_to(np.diff(runs, append=band.size), (steps, variables, len(runs))))


def _ratio(sums: np.ndarray, counts: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
    return np.where(counts > 0, sums / np.maximum(counts, 1), fallback)
