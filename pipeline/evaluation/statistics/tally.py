"""The pooled statistics of a series of any length: histograms, spectra and moments, summed by block of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from pipeline.evaluation.bootstrap import ORIGINAL, resampled_sum
from pipeline.evaluation.statistics.scale import Extent, UnitScale
from pipeline.metrics import histograms
from pipeline.metrics.areas import cell_areas
from pipeline.metrics.correlation import lag_moments, thinned, weather_moments
from pipeline.metrics.spectra import ring_power, with_gaps

Sums = dict[str, np.ndarray]
TotalAndParts = tuple[int, tuple[int, ...]]  # the channel of a total, and those of its parts


@dataclass(frozen=True)
class CommonBasis:
    """The scale, the spectral rings and the cells on which the fields of one side compare with those of the other."""

    scale: UnitScale
    side: int  # the shortest side of either grid, which sets the rings of the spectra
    gaps: np.ndarray  # masks of the other side
    cells: np.ndarray  # (variables, y, x): where means are taken
    sums: tuple[TotalAndParts, ...]
    device: Any = None  # a GPU to count pairs and take spectra on

    @classmethod
    def between(
        cls, own: Extent, other: Extent, sums: tuple[TotalAndParts, ...] = (), device: Any = None
    ) -> "CommonBasis":
        cells = own.seen & other.seen if own.seen.shape == other.seen.shape else own.seen
        side = min(*own.seen.shape[1:], *other.seen.shape[1:])
        return cls(UnitScale.covering(own, other), side, other.gaps, cells, sums, device)


class Tally:
    """Takes the batches of one series in order."""

    def __init__(self, basis: CommonBasis, blocks: np.ndarray, follows: np.ndarray) -> None:
        """For each step: its block, counted from zero, and whether it directly follows the step before."""
        self.basis = basis
        self.block_count = int(blocks[-1]) + 1
        self._blocks, self._follows = blocks, follows
        self._by_block: Sums = {}
        self._start = 0
        self._last: np.ndarray | None = None

    def add(self, values: np.ndarray, latitude: np.ndarray | None = None, original: np.ndarray | None = None) -> None:
        """`values` is (steps, variables, y, x). If they were adjusted, `original` is the input."""
        blocks = self._blocks[self._start : self._start + len(values)]
        for first, stop in pairwise([0, *np.flatnonzero(np.diff(blocks)) + 1, len(values)]):
            part = slice(first, stop)
            sums = self._sums(values[part], *(None if array is None else array[part] for array in (latitude, original)))
            for key, value in sums.items():
                if key not in self._by_block:
                    self._by_block[key] = np.zeros((self.block_count, *value.shape))
                self._by_block[key][blocks[first]] += value
            self._start += stop - first

    def total(self, resample: int = ORIGINAL) -> Sums:
        return {key: resampled_sum(sums, resample) for key, sums in self._by_block.items()}

    def _sums(self, values: np.ndarray, latitude: np.ndarray | None, original: np.ndarray | None) -> Sums:
        basis = self.basis
        position = basis.scale.position(values)
        unit = position.clip(0, 1)
        sums = histograms.all_counts(unit, basis.device) | {
            "fine": histograms.fine_histogram(position, values),
            "zeros": (values == 0).sum(axis=(0, 2, 3)),
            "area": area_sums(values, latitude, basis.cells),
            "residuals": residual_sums(values, basis.sums),
        }
        sums["power"], sums["maps"] = ring_power(with_gaps(unit, basis.gaps, self._start), basis.side, basis.device)
        sums["lag_places"], sums["lag_products"] = lag_moments(*self._consecutive(thinned(unit)))
        if original is not None:
            before = basis.scale.position(original).clip(0, 1)
            sums["kept_places"], sums["kept_products"] = weather_moments(before, unit, len(self._blocks) == 1)
        return sums

    def _consecutive(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        earlier = np.concatenate([maps[:1] if self._last is None else self._last, maps[:-1]])
        self._last = maps[-1:].copy()
        follows = self._follows[self._start : self._start + len(maps)]
        return earlier[follows], maps[follows]


def area_sums(values: np.ndarray, latitude: np.ndarray | None, cells: np.ndarray) -> np.ndarray:
    """(2, variables): the weighted sum over `cells`, and its weight."""
    counted = cells & ~np.isnan(values)
    by_row = [part.sum(axis=3, keepdims=True, dtype="f8") for part in (np.where(counted, values, 0), counted)]
    return (np.stack(by_row) * cell_areas(latitude)[:, None]).sum(axis=(1, 3, 4))


def residual_sums(values: np.ndarray, sums: Sequence[TotalAndParts]) -> np.ndarray:
    """(2, sums): the squared differences between each total and its parts, and how many there are."""
    residuals = [values[:, total] - values[:, list(parts)].sum(axis=1, dtype="f8") for total, parts in sums]
    return np.array([[np.nansum(r**2) for r in residuals], [np.isfinite(r).sum() for r in residuals]])
