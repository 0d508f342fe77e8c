"""The records that are compared by place, and the years in which each is scored."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pipeline.datasets.places import NoPlaces
from pipeline.evaluation.excerpts import spread_over
from pipeline.evaluation.statistics.record import PlaceRecord, Variables

MOST_VALUES = 2**25  # of one record. Records are held in memory, so a large grid is thinned.
FUTURE_YEARS = 30  # at the end of a scenario, whose change is measured
FEWEST_FUTURE_YEARS = 10  # after the observations, for a simulation to be its own scenario

# By the keys of evaluation.json: "identity" is the input, "reference" the aim, and the others are adjustments.
Series = Mapping[str, PlaceRecord]


@dataclass(frozen=True)
class Fold:
    """Years that are scored together."""

    series: Series
    other_years: PlaceRecord | None = None  # of the reference's side

    @property
    def reference(self) -> PlaceRecord:
        return self.series["reference"]

    @cached_property
    def floor(self) -> list[PlaceRecord]:
        """What shows the errors of chance: as many other years, or else the odd and the even ones of the reference."""
        years, other = self.reference.years, self.other_years
        if other and 2 * len(other.years) >= len(years):
            return [other.of_years(spread_over(other.years, len(years)))]
        if len(years) < 2:
            raise NoPlaces("one year of observations cannot show how much years differ by chance")
        return [self.reference.of_years(years[first::2]) for first in (0, 1)]


@dataclass(frozen=True)
class ComparedRecords:
    variables: Variables
    positions: np.ndarray | None  # (2, y, x): latitudes and longitudes
    stations: np.ndarray | None  # (y, x): their names
    stride: int  # in cells of the grid that was given
    folds: Sequence[Fold]  # two in cross-validation, and otherwise one
    whole: Series = field(default_factory=dict)  # in all years, as the final models adjust them
    training_years: tuple[np.ndarray, np.ndarray] | None = None  # of the input and of the reference
    future: Series = field(default_factory=dict)  # of a scenario

    @cached_property
    def scored(self) -> dict[str, PlaceRecord]:
        """Each series in the years of all folds."""
        return {key: PlaceRecord.joined([fold.series[key] for fold in self.folds]) for key in self.folds[0].series}

    @property
    def reference(self) -> PlaceRecord:
        return self.scored["reference"]

    def of_whole(self, own: np.ndarray, observed: np.ndarray) -> dict[str, PlaceRecord]:
        """The whole series in these years of the input and of the reference: in the shared ones, if there are two."""
        if len(shared := np.intersect1d(own, observed)) >= 2:
            own = observed = shared
        return {key: each.of_years(observed if key == "reference" else own) for key, each in self.whole.items()}

    @cached_property
    def scenario(self) -> dict[str, tuple[PlaceRecord, PlaceRecord]]:
        """By series, the training years and the last years of the scenario. Empty if there is no scenario."""
        future = self.future
        if not future and self.whole:
            unobserved = self.whole["identity"].years > self.whole["reference"].years[-1]
            future = self.whole if FEWEST_FUTURE_YEARS <= unobserved.sum() < len(unobserved) else {}
        if not future:
            return {}
        own, observed = self.training_years or (self.scored["identity"].years,) * 2
        shared = np.intersect1d(own, observed)
        before, years = shared if len(shared) >= 2 else own, future["identity"].years
        later = years[years > before[-1]]
        # A scenario that begins in the past was adjusted in one piece, and its user will compare within it.
        past = future if len(later) and np.isin(before, years).all() else self.whole
        after = (later if len(later) else years)[-FUTURE_YEARS:]
        return {key: (past[key].of_years(before), future[key].of_years(after)) for key in future if key != "reference"}

    def in_shared_months(self) -> "ComparedRecords":
        months = np.intersect1d(self.reference.month, self.scored["identity"].month)
        if not len(months):
            raise NoPlaces("the scored steps of the two sides share no month")

        def cut(record: PlaceRecord) -> PlaceRecord:
            return record.where(np.isin(record.month, months))

        def each_cut(series: Series) -> Series:
            return {key: cut(record) for key, record in series.items()}

        folds = [Fold(each_cut(fold.series), fold.other_years and cut(fold.other_years)) for fold in self.folds]
        return replace(self, folds=folds, whole=each_cut(self.whole), future=each_cut(self.future))


def stride_for(steps: int, variables: int, height: int, width: int) -> int:
    """The smallest stride at which a record has no more than MOST_VALUES, or else a single cell."""
    for stride in range(1, max(height, width)):
        if steps * variables * math.ceil(height / stride) * math.ceil(width / stride) <= MOST_VALUES:
            return stride
    return max(height, width)


def span_text(years: np.ndarray) -> str:
    """Years as in "4 years from 1991 to 1999"."""
    count = len(np.unique(years))
    return str(years[0]) if count == 1 else f"{count} years from {years.min()} to {years.max()}"


def years_text(years: np.ndarray) -> str:
    """Years as in "1991–1993, 1999"."""
    runs = np.split(years, np.flatnonzero(np.diff(years) > 1) + 1)
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
