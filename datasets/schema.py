"""What the channels of a store or a model mean, and how files are brought to them."""

from pipeline.config.reading import Reading
from pipeline.config.section import Section


class Variable(Section):
    name: str
    units: str  # working units, in which fields are stored, learned and scored; empty if unknown


class Found(Section):
    """A variable as the files of one side hold it."""

    origin: str  # such as "clwvi - clivi"
    units: str
    standard_name: str = ""
    typical: tuple[float, float, float] | None = None  # 1st, 50th and 99th percentile of a sample, in those units


class Side(Section):
    reading: Reading = Reading()
    found: dict[str, Found] = {}  # noqa: RUF012


class Resolution(Section):
    """The size of the cells that a model learns from."""

    km: tuple[float, float]  # along y and x
    latitudes: tuple[float, ...] = ()  # the centres, if the grid is one of latitudes and longitudes
    longitudes: tuple[float, ...] = ()
    downscales: bool = False  # whether coarser fields are interpolated to it


class Schema(Section):
    """Stored as plain data in the store and in every model file."""

    variables: tuple[Variable, ...]
    sides: dict[str, Side] = {}  # by domain; empty if no files were read  # noqa: RUF012
    resolution: Resolution | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.variables)

    def found(self, domain: str, variable: Variable) -> Found:
        side = self.sides.get(domain, Side())
        return side.found.get(variable.name) or Found(origin=variable.name, units=variable.units)


class ClipShape(Section):
    """The examples that a model of one domain learned from."""

    domain: str
    length: int  # frames
    size: tuple[int, int]  # cells along y and x
    time_step: float | None = None  # days, if the frames had dates
    classes: tuple[str, ...] = ()  # none unless the model is conditional
