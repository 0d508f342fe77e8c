"""How far each variable borrows from nearby days and cells: as far as predicts years that were held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter

from pipeline.config.local import LocalConfig
from pipeline.datasets.source import Source
from pipeline.datasets.splits import year_numbers
from pipeline.datasets.tiling import Window
from pipeline.datasets.views import Selection
from pipeline.models.translation.local.moments import Sums, collect_sums, mean_cycle, without_shape
from pipeline.models.translation.local.quantity import Quantity
from pipeline.models.translation.local.seasons import MONTHS, Reach
from pipeline.models.translation.local.shapes import Sampled, collect_histograms, cumulative
from pipeline.parallel.scratch import abandonable
from pipeline.parallel.workers import side_by_side

FOLDS = 4
MOST_TABLES = 600  # cells × hours on which the choice is made
HELD_VALUES, WORKING_BYTES = 2**24, 2**26  # of each domain
CELLS = (0, 1, 3)
OF_CYCLES = [Reach(*each) for each in product((15, 25, 40, 70), CELLS)]
OF_SHAPES = [Reach(*each) for each in product((20, 45, 120), CELLS)]


@dataclass(frozen=True)
class Borrowing:
    cycle: Reach
    shape: Reach

    @property
    def spread(self) -> Reach:
        """A spread is harder to measure than a mean."""
        return Reach(max(self.cycle.days, 25), self.cycle.cells)

    def as_given(self, config: LocalConfig) -> "Borrowing":
        """With what the user has set in place of what was chosen."""

        def of(chosen: Reach, days: float | None) -> Reach:
            return Reach(days or chosen.days, chosen.cells if config.smooth_cells is None else config.smooth_cells)

        return Borrowing(of(self.cycle, config.smooth_days), of(self.shape, config.smooth_shape_days))

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Borrowing":
        return cls(Reach(**plain["cycle"]), Reach(**plain["shape"]))

    def __str__(self) -> str:
        parts = {"the annual cycle": self.cycle, "the shape": self.shape}
        return ", ".join(
            f"{reach.days:g} days and {reach.cells:g} cell{'s' * (reach.cells != 1)} for {what}"
            for what, reach in parts.items()
        )


def choose_borrowing(sources: Sequence[Source], quantities: Sequence[Quantity], hours: int) -> list[Borrowing]:
    """One choice serves both domains, so that what smoothing blurs in the one it blurs in the other too.

    `sources` are the domains in their `busiest_window`.
    """
    each_domain = partial(side_by_side, "Choosing how far to borrow", bytes_each=WORKING_BYTES + 4 * HELD_VALUES)
    by_domain = each_domain(partial(_folds, quantities, hours), sources)
    if not all(by_domain):  # a few days, under --by-place yes
        return [Borrowing(OF_CYCLES[-1], OF_SHAPES[-1])] * len(quantities)
    cycles = _best(OF_CYCLES, each_domain(lambda folds: [fold.cycle_errors(quantities) for fold in folds], by_domain))
    errors = each_domain(lambda folds: [fold.shape_errors(quantities, cycles) for fold in folds], by_domain)
    return [Borrowing(*each) for each in zip(cycles, _best(OF_SHAPES, errors), strict=True)]


@dataclass(frozen=True)
class _Fold:
    """Errors are (variables, candidates), of the held-out values under what the others give."""

    held_out: Source
    others: Sampled
    held_out_sums: list[Sums]
    other_sums: list[Sums]

    def cycle_errors(self, quantities: Sequence[Quantity]) -> np.ndarray:
        """Squared errors."""
        errors = np.empty((len(quantities), len(OF_CYCLES)))
        for c, (own, others) in enumerate(zip(self.held_out_sums, self.other_sums, strict=True)):
            for i, reach in enumerate(OF_CYCLES):
                mean = mean_cycle(others, quantities[c], reach)
                squared = own["squares"] - 2 * mean * own["total"] + own["count"] * mean**2
                errors[c, i] = (squared * others["count"].any(axis=(0, 1))).sum()
        return errors

    def shape_errors(self, quantities: Sequence[Quantity], cycles: Sequence[Reach]) -> np.ndarray:
        """Ranked probability scores."""
        rough = [
            without_shape(sums, quantity, cycle, Borrowing(cycle, cycle).spread)
            for sums, quantity, cycle in zip(self.other_sums, quantities, cycles, strict=True)
        ]
        edges, errors = self.others.edges(rough), np.empty((len(quantities), len(OF_SHAPES)))
        histograms = (collect_histograms(source, rough, edges, MONTHS) for source in (self.held_out, self.others))
        for c, (own, others) in enumerate(zip(*histograms, strict=True)):
            below = np.cumsum(own, axis=-1)
            for i, reach in enumerate(OF_SHAPES):
                levels = cumulative(others, reach)[..., 1:]
                errors[c, i] = (below * (1 - levels) ** 2 + (below[..., -1:] - below) * levels**2).sum(dtype="f8")
        return errors


def busiest_window(sources: Sequence[Source], hours: int) -> Window:
    """The square that has the most cells with values."""
    grid, side = sources[0].shape[2:], int((MOST_TABLES / hours) ** 0.5)
    samples = (Selection(source, np.linspace(0, source.shape[0] - 1, 8).astype(int)).read(0, 8) for source in sources)
    filled = np.min([np.isfinite(sample.values).any(axis=(0, 1)) for sample in samples], axis=0)
    middle = np.unravel_index(uniform_filter(filled.astype("f4"), side, mode="constant").argmax(), grid)
    top, left = (max(min(at - side // 2, size - side), 0) for at, size in zip(middle, grid, strict=True))
    return slice(top, top + side), slice(left, left + side)


def _folds(quantities: Sequence[Quantity], hours: int, source: Source) -> list[_Fold]:
    """Of whole years. Under three years, of fortnights."""
    source = abandonable(source).hold(HELD_VALUES)
    units = np.unique(year_numbers(source.timeline), return_inverse=True)[1]
    if units.max() < 2:
        units = np.unique(source.timeline.days // 14, return_inverse=True)[1]
    folds = []
    for fold in range(min(FOLDS, units.max() + 1) if units.any() else 0):
        own = Selection(source, np.flatnonzero(units % FOLDS == fold))
        others = Sampled(Selection(source, np.flatnonzero(units % FOLDS != fold)))
        folds.append(_Fold(own, others, *(collect_sums(each, quantities, hours) for each in (own, others))))
    return folds


def _best(candidates: Sequence[Reach], by_domain: Sequence[list[np.ndarray]]) -> list[Reach]:
    errors = np.array([np.sum(by_fold, axis=0) for by_fold in by_domain])
    relative = errors / (errors.min(axis=2, keepdims=True) + 1e-20)
    return [candidates[i] for i in relative.sum(axis=0).argmin(axis=1)]
