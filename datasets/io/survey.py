"""What a record's files say of its variables, and a sample of their values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pipeline.config.quantities import Quantity
from pipeline.datasets.io import amounts, naming
from pipeline.datasets.io.blocks import ENOUGH_STEPS, spread_spans
from pipeline.datasets.io.grids import KM_PER_DEGREE, Grid, inside
from pipeline.datasets.io.record import fields_of, files_of, grid_of, times_of
from pipeline.datasets.io.resolution import extent
from pipeline.datasets.io.units import is_difference, known_quantity
from pipeline.datasets.schema import FileVariable, ValueSummary

BoundingBox = tuple[float, float, float, float]

MOST_KEPT = 2**15  # values of a variable, from one span of steps
MANY_CELLS = 10_000  # so many hold all kinds of weather in a few steps
YEAR = 300  # days that a record must span to be taken for a climate
DATES_SAMPLED = 500


@dataclass(frozen=True)
class SampledVariable:
    """One variable of one side, with a sample of its values."""

    name: str
    found: FileVariable
    values: np.ndarray  # a sample of those that are not missing
    attrs: dict[Any, Any]
    step: float  # days; 0 if unknown
    is_declared: bool  # whether the files or the user gave its units
    label: str
    flag: str  # that states its units
    is_unchecked: bool = False  # whether the user vouches for values that seem impossible

    @property
    def quantity(self) -> Quantity | None:
        quantity = known_quantity(self.name, self.found.units, self.found.standard_name)
        return None if quantity and quantity.kind == "temperature" and self.found.is_difference else quantity

    def having(self, **changes: Any) -> "SampledVariable":
        return replace(self, found=self.found.model_copy(update=changes))

    def in_units(self, units: str) -> "SampledVariable":
        """The same numbers under another label."""
        return self.having(units=units, period=self.step if amounts.is_amount(self.name, units, self.attrs) else 0.0)

    def summarised(self, values: np.ndarray) -> "SampledVariable":
        """The variable with the percentiles and magnitudes of `values`."""
        if not values.size:
            return self.having(typical=None)
        sizes = np.abs(values[values != 0])
        sample = {"size": float(np.abs(values).mean()), "peak": float(np.percentile(sizes, 99)) if sizes.size else 0.0}
        typical = tuple(np.percentile(values, [1, 50, 99]).tolist())
        return self.having(typical=typical, sample=self.found.sample.model_copy(update=sample))

    def __str__(self) -> str:
        return in_words(self.found)


def in_words(found: FileVariable) -> str:
    return f"{found.typical[0]:.3g} to {found.typical[2]:.3g} {found.units}".strip() if found.typical else "all missing"


def area_of(record: xr.Dataset) -> BoundingBox | None:
    grid = grid_of(record)
    is_placed = grid.located and grid.kind != "moving" and np.isfinite(sum(grid.positions)).any()
    return extent(grid) if is_placed else None


def survey(record: xr.Dataset, area: BoundingBox | None = None) -> dict[str, SampledVariable]:
    """Sample each variable at steps from all over the record, in the cells near `area` if there are any."""
    fields, files, times = fields_of(record), files_of(record), times_of(record)
    cells = _near(grid_of(record), area) if area and area_of(record) else None
    steps, pieces = 0, []
    for _, maps in spread_spans([variable.data for variable in fields.values()]):
        steps += len(maps[0])
        finite = (each[np.isfinite(each) & (True if cells is None else cells)] for each in maps)
        pieces.append([_thinned(values) for values in finite])
    count = int(np.prod(grid_of(record).shape) if cells is None else cells.sum())
    is_long = times.known and np.ptp(times.days) > YEAR and len(times.days) >= 12
    is_ample = steps >= min(ENOUGH_STEPS, len(times.days)) or count >= MANY_CELLS
    sample = ValueSummary(
        steps=steps, is_climate=bool(is_long and is_ample), area=None if cells is None else area, cells=count
    )
    if sample.is_climate:
        dates = times.take(np.random.default_rng(0).integers(len(times.days), size=DATES_SAMPLED)).dates()
        sample = sample.model_copy(update={"months": tuple(sorted({date.month for date in dates}))})
    surveyed = {}
    for (name, variable), *own in zip(fields.items(), *pieces, strict=True):
        attrs, terms = variable.attrs, variable.encoding["terms"]
        found = FileVariable(
            origin=naming.written(terms),
            units=attrs["units"],
            standard_name=str(attrs.get("standard_name", "")),
            is_difference=is_difference(name, attrs) or not sum(sign for sign, _ in terms),
            sample=sample,
        )
        about = attrs, variable.encoding["period"], bool(found.units), files.label, f"--{files.domain}-units"
        one = SampledVariable(name, found, np.concatenate(own), *about).in_units(found.units)
        surveyed[name] = one.summarised(one.values)
    return surveyed


def _near(grid: Grid, area: BoundingBox) -> np.ndarray | None:
    """The cells that reach into the area."""
    south, north, west, east = area
    margin = max(grid.km) / KM_PER_DEGREE if grid.km else 1.0
    west, east = (west - margin, east + margin) if east - west + 2 * margin < 360 else (0, 360)
    cells = np.broadcast_to(inside((south - margin, north + margin, west, east), *grid.positions), grid.shape)
    return cells if cells.any() else None


def _thinned(values: np.ndarray) -> np.ndarray:
    """Up to MOST_KEPT of the values. They are picked at random, since a stride may always meet the same cell."""
    chosen = np.random.default_rng(0).integers(len(values), size=MOST_KEPT) if len(values) > MOST_KEPT else slice(None)
    return values[chosen].astype("f8")
