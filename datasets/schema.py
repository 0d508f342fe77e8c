"""What the channels of a store or a model mean, and how files are brought to them."""

from typing import Literal

import numpy as np

from pipeline.config.reading import Reading
from pipeline.config.section import Section

Granularity = Literal["field", "pixel"]
OF_STEPS = ("label", "domain")  # the targets that are not maps


class Variable(Section):
    name: str
    units: str  # working units, in which fields are stored, learned and scored; empty if unknown


class ValueSummary(Section):
    """How large a variable's values are, and of which steps and cells that is known."""

    size: float = 0  # the mean of their magnitudes
    peak: float = 0  # the 99th percentile of the magnitudes that are not zero
    steps: int = 0
    is_climate: bool = False  # whether it stands for a year or more
    months: tuple[int, ...] = ()  # those of the year that the record has
    area: tuple[float, float, float, float] | None = None  # south, north, west and east; None for the whole grid
    cells: int = 0


class FileVariable(Section):
    """A variable as the files of one side hold it."""

    origin: str  # such as "clwvi - clivi"
    units: str
    standard_name: str = ""
    typical: tuple[float, float, float] | None = None  # 1st, 50th and 99th percentile of a sample, in those units
    sample: ValueSummary = ValueSummary()
    period: float = 0  # the days over which each value has gathered, if it is an amount and not a rate
    is_difference: bool = False  # then its units take no offset


class Side(Section):
    """What was read of the simulation or of the observations."""

    reading: Reading = Reading()
    found: dict[str, FileVariable] = {}  # noqa: RUF012
    files: str = ""  # the name of the first, without its folder, and how many more
    source: str = ""  # what they call themselves
    period: str = ""  # the first and last year that were learned from, as 1981-2010


class Resolution(Section):
    """The size of the cells that a model learns from."""

    km: tuple[float, float]  # along y and x
    latitudes: tuple[float, ...] = ()  # the centres, if the grid is one of latitudes and longitudes
    longitudes: tuple[float, ...] = ()
    downscales: bool = False  # whether coarser fields are interpolated to it
    cells: str = ""  # the coordinates of the observed cells or stations, in JSON, if fields are brought to those
    observed: str = ""  # which of them ever have a value: a bit for each, in hexadecimal
    continues: bool = False  # whether a regular input is covered whole, by more cells of that size


class Schema(Section):
    """The variables of a store or a model, and what was read of each side. Both keep it as plain data."""

    variables: tuple[Variable, ...]
    sides: dict[str, Side] = {}  # by domain; empty if no files were read  # noqa: RUF012
    resolution: Resolution | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.variables)

    def found(self, domain: str, variable: Variable) -> FileVariable:
        """How the files of `domain` held a variable."""
        side = self.sides.get(domain, Side())
        return side.found.get(variable.name) or FileVariable(origin=variable.name, units=variable.units)


class ClipShape(Section):
    """The examples that a model of one domain learned from."""

    domain: str
    length: int  # frames
    size: tuple[int, int]  # cells along y and x
    time_step: float | None = None  # days, if the frames had dates
    classes: tuple[str, ...] = ()  # none unless the model is conditional


class Targets(Section):
    """What a supervised model predicts."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    granularity: Granularity
    classes: tuple[str, ...] = ()  # none for a regression; a classification has one target
    edges: tuple[float, ...] = ()  # the values of a variable at which one class ends and the next begins

    @property
    def width(self) -> int:
        """How many numbers a prediction has."""
        return len(self.classes or self.names)

    def at_granularity(self, maps: np.ndarray) -> np.ndarray:
        if self.granularity == "pixel":
            return maps
        counts = np.isfinite(maps).sum(axis=(2, 3), keepdims=True)
        return np.nansum(maps, axis=(2, 3), keepdims=True, dtype="f8") / np.where(counts, counts, np.nan)

    def truth(self, maps: np.ndarray) -> np.ndarray:
        """The values or class indices that the target channels of `Labelled` stand for. NaN is unknown."""
        maps = self.at_granularity(maps)
        if self.classes and self.names[0] not in OF_STEPS:
            maps = np.where(np.isnan(maps), np.nan, np.digitize(maps, self.edges))
        return maps.astype("f4")
