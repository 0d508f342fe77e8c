"""Convert a variable between units, where these may be amounts in a time step, by calendar month, or differences."""

from dataclasses import dataclass

import numpy as np

from pipeline.datasets.io.amounts import is_by_month
from pipeline.datasets.io.times import Times
from pipeline.datasets.io.units import MONTH, Conversion, Values, conversion
from pipeline.datasets.schema import FileVariable


@dataclass(frozen=True)
class Rescaling:
    conversion: Conversion  # for a month of mean length
    by_month: int = 0  # 1 from a month's total to a rate, and -1 back

    def __call__(self, values: Values, times: Times | None = None) -> Values:
        """The converted values. `times` are those of the third axis from the end."""
        if not (self.by_month and times and times.known):
            return self.conversion(values)
        lengths = np.array([date.daysinmonth for date in times.dates()])
        return self.conversion(values) * ((MONTH / lengths) ** self.by_month)[:, None, None]


def rescaling(given: FileVariable, wanted: FileVariable) -> Rescaling | None:
    """The conversion from the units of `given` to those of `wanted`, or None if they are incompatible."""
    for start, end in ((_rate(given), _rate(wanted)), (given.units, wanted.units)):
        if convert := conversion(start, end):
            convert = Conversion(convert.scale) if given.is_difference or wanted.is_difference else convert
            return Rescaling(convert, is_by_month(start) - is_by_month(end))
    return None


def _rate(variable: FileVariable) -> str:
    period = "month" if variable.period == MONTH else f"({round(variable.period * 86400)} s)"
    return f"({variable.units})/{period}" if variable.period else variable.units
