"""The variables of one side, brought to common steps and offered as a source."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from pipeline.config.data import period_limits
from pipeline.config.reading import Reading
from pipeline.datasets.reading import naming
from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.datasets.reading.grids import inside
from pipeline.datasets.reading.pieces import NotOneSeries, require_same_grid, scan
from pipeline.datasets.reading.series import Series
from pipeline.datasets.reading.steps import arrange, shared
from pipeline.datasets.reading.times import Times
from pipeline.datasets.reading.units import conversion, spelled
from pipeline.datasets.schema import Found
from pipeline.datasets.source import BATCH_VALUES
from pipeline.errors import DataError

READ_AHEAD_VALUES = 2**25  # for all variables of a side together
SAMPLE_STEPS, SAMPLE_VALUES = 6, 50_000


class Domain:
    def __init__(self, catalogue: Catalogue, names: Sequence[str]) -> None:
        self.catalogue, self.label, self.notes = catalogue, catalogue.label, list[str]()
        self.recipes = {name: catalogue.require(name) for name in names}
        terms = {term: name for name, recipe in self.recipes.items() for _, term in recipe}
        scanned = scan(catalogue, terms)
        self.grid, (first, *_) = scanned[next(iter(terms))]
        # Several tiles may well be of the same time.
        duplicates = "all" if self.grid.kind == "moving" else catalogue.reading.duplicate_times
        self.series: dict[str, Series] = {}
        self.corrected: dict[str, str] = {}  # the declared units that the user overruled
        for term, name in terms.items():
            grid, pieces = scanned[term]
            require_same_grid(first, self.grid, pieces[0], grid)
            steps = arrange(pieces, duplicates, self.notes)
            stated = self._stated_units(term) or self._stated_units(name)
            if stated and pieces[0].units not in ("", catalogue.reading.corrected.get(term, pieces[0].units)):
                stated = ""  # what was said of the training files does not overrule files that declare something else
            elif stated:
                self.corrected[term] = pieces[0].units
            self.series[term] = Series(catalogue, pieces, steps, stated, READ_AHEAD_VALUES // len(terms))
        self.steps_left_out = self._keep_shared_steps()
        used = {piece.file for series in self.series.values() for piece in series.pieces}
        self.unused = [file for file in catalogue.files if file not in used]
        self.outside: np.ndarray | None = None  # cells of the grid that a region leaves out

    @property
    def first(self) -> Series:
        return next(iter(self.series.values()))

    @property
    def times(self) -> Times:
        return self.first.steps.times

    @property
    def reading(self) -> Reading:
        return self.catalogue.reading.model_copy(update={"corrected": self.corrected})

    def leading(self, name: str) -> Series:
        """The first term of a variable, which gives it its units."""
        return self.series[self.recipes[name][0][1]]

    def found(self) -> dict[str, Found]:
        """Each variable's units, and its values in a few steps spread over the period."""
        samples: dict[str, list[np.ndarray]] = {name: [] for name in self.recipes}
        for steps in self.portions(np.unique(np.linspace(0, len(self.times.days) - 1, SAMPLE_STEPS).astype(int))):
            for name, sample in samples.items():
                values = self.read(name, steps)
                values = values[np.isfinite(values)]
                sample.append(values[:: 1 + len(values) // SAMPLE_VALUES].astype("f8"))
        self.release()
        return {name: self._described(name, np.concatenate(sample)) for name, sample in samples.items()}

    def _described(self, name: str, sample: np.ndarray) -> Found:
        leading, origin = self.leading(name), naming.written(self.recipes[name])
        standard_name = leading.pieces[0].standard_name if origin == leading.name else ""
        typical = tuple(np.percentile(sample, [1, 50, 99])) if sample.size else None
        return Found(origin=origin, units=leading.units, standard_name=standard_name, typical=typical)

    def portions(self, steps: np.ndarray) -> Iterator[np.ndarray]:
        """`steps` in groups of bounded size, each from one file, so that all variables are read while it is open."""
        holders, size = self.first.steps.piece[steps], max(1, BATCH_VALUES // prod(self.grid.shape))
        for holder in dict.fromkeys(holders):
            own = steps[holders == holder]
            yield from (own[first : first + size] for first in range(0, len(own), size))

    def read(self, name: str, steps: np.ndarray) -> np.ndarray:
        """(steps, y, x), in the units of the first term."""
        (sign, _), *others = self.recipes[name]
        leading = self.leading(name)
        total = leading.read(steps) if sign > 0 else -leading.read(steps)
        for sign, term in others:
            series = self.series[term]
            if not (convert := conversion(series.units, leading.units)):
                raise DataError(
                    f"{self.label}: '{name}' adds '{term}' in '{series.units}' to '{leading.name}' in"
                    f" '{leading.units}'. Check the names, or state the units with --{self.catalogue.domain}-units."
                )
            total = total + sign * convert(series.read(steps)).astype("f8")
        return total if self.outside is None else np.where(self.outside, np.nan, total)

    def release(self) -> None:
        for series in self.series.values():
            series.release()

    def keep(self, steps: np.ndarray) -> None:
        for series in self.series.values():
            series.steps = series.steps.take(steps)

    def select_period(self, period: str) -> None:
        if not self.times.known or self.times.yearless:
            raise DataError(
                f"{self.label}: it has no dates that can be decoded, so no period can be selected. To select on the"
                " other side alone, give --sim-period or --obs-period."
            )
        (first, last), days = period_limits(period), self.times.day_numbers()
        if not (chosen := (first <= days) & (days <= last)).any():
            raise DataError(f"{self.label}: no step is in the period {period}. It covers {self.times.span()}.")
        self.keep(np.flatnonzero(chosen))
        self.notes.append(f"kept the {chosen.sum():,} of {len(chosen):,} steps that are in {period}")

    def select_region(self, region: Sequence[float]) -> None:
        if not self.grid.located:
            raise DataError(f"{self.label}: it has no latitudes and longitudes, so --region cannot apply to it.")
        moving = self.grid.kind == "moving"
        latitude, longitude = self._tile_centres() if moving else self.grid.positions
        chosen = inside(region, latitude, longitude)
        if not chosen.any():
            raise DataError(f"{self.label}: none of it is in the region {region}. The order is south,north,west,east.")
        self.notes.append(
            f"kept the {chosen.sum():,} of {chosen.size:,} {'tiles' if moving else 'cells'} in the region"
        )
        if moving:
            self.keep(np.flatnonzero(chosen))
            return
        rows, columns = (np.flatnonzero(chosen.any(axis)) for axis in (1, 0))
        if self.grid.kind == "curved":
            rows, columns = (np.arange(index[0], index[-1] + 1) for index in (rows, columns))
            self.outside = ~chosen[np.ix_(rows, columns)]
        elif self.grid.kind == "regular" and (gaps := np.flatnonzero(np.diff(columns) > 1)).size:
            columns = np.roll(columns, -gaps[0] - 1)  # the region crosses the date line
        self.grid = self.grid.window(rows, columns)
        for series in self.series.values():
            series.window = rows, columns
            series.release()

    def _tile_centres(self) -> np.ndarray:
        centres, (height, width) = np.empty((2, len(self.times.days))), self.grid.shape
        for steps in self.portions(np.arange(centres.shape[1])):
            for degrees, position in zip(centres, ("latitude", "longitude"), strict=True):
                degrees[steps] = self.first.read(steps, position)[:, height // 2, width // 2]
        return centres

    def _stated_units(self, name: str) -> str:
        stated = self.catalogue.reading.units
        return spelled(stated.get(naming.same_name(name, stated) or ""))

    def _keep_shared_steps(self) -> int:
        everything = list(self.series.values())
        counts = ", ".join(
            f"'{series.name}' has {len(series.steps):,}"
            + (f" ({series.steps.times.span()})" if series.steps.times.known else "")
            for series in everything
        )
        if (kept := shared([series.steps for series in everything])) is None:
            raise NotOneSeries(f"{self.label}: the variables share no steps: {counts}. Check that no file is missing.")
        left_out = max(len(series.steps) for series in everything) - len(kept[0])
        if left_out:
            self.notes.append(f"only {len(kept[0]):,} steps have all variables: {counts}")
        for series, steps in zip(everything, kept, strict=True):
            series.steps = series.steps.take(steps)
        return left_out
