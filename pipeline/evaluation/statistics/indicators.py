"""The indicators of xclim that --indices asks for, as a value for each year and cell."""

import logging
import re
import warnings
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from pipeline.config.indices import parsed_index
from pipeline.datasets.io.times import EPOCH, Times
from pipeline.errors import ConfigError, DataError, nearest_hint
from pipeline.evaluation.statistics.indices import by_day, by_year_and_day, daily_values, has_enough_days
from pipeline.evaluation.statistics.record import PlaceRecord, ScoredCells

_SELECTIONS = ("season", "month", "doy_bounds", "date_bounds")  # of the days of a year, for those that take one
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")


@dataclass(frozen=True)
class XclimIndicator:
    text: str  # as the user gave it
    function: Any
    arguments: dict[str, Any]

    @property
    def key(self) -> str:
        return "indicator/" + re.sub(r"\W+", "_", self.text.replace("-", "minus")).strip("_")

    def yearly(self, record: PlaceRecord, cells: ScoredCells, observed: PlaceRecord) -> tuple[np.ndarray, str]:
        """The indicator as (years, cells), and its units. A threshold that is a percentile is taken from `observed`."""
        daily, given = self._inputs(record, cells), dict(self.arguments)
        # A winter belongs to the year of its January, so its year starts with the first month after the gap.
        first_month = int(record.month[record.year > _calendar_years(record)].min(initial=13)) % 13 or 1
        given |= {"freq": f"YS-{_MONTHS[first_month - 1]}"}
        options = {"check_missing": "skip", "cf_compliance": "log", "run_length_ufunc": False}
        with warnings.catch_warnings(action="ignore"), _xclim().set_options(**options):
            try:
                for name in (name for name in given if name.endswith("_per")):
                    base = _as_series(observed, cells, self._inputs(observed, cells))[name.removesuffix("_per")]
                    given[name] = _xclim().core.calendar.percentile_doy(base, per=given[name]).squeeze("percentiles")
                taken = {name: value for name, value in given.items() if name != "freq" or self._takes("freq")}
                found = self.function(ds=_as_series(record, cells, daily), **taken)
                found = found[0] if isinstance(found, tuple) else found
                by_year = found.resample(time=given["freq"]).mean().transpose("time", "cell")
            except Exception as error:  # xclim and pint have many kinds
                raise DataError(f"--indices: xclim cannot compute {self.text}: {error}. Check its arguments.") from None
        values = pd.DataFrame(by_year.to_numpy(), by_year["time"].dt.year + (first_month > 1)).reindex(record.years)
        is_whole = [has_enough_days(by_year_and_day(record, days), cells) for days in daily.values()]
        return np.where(np.all(is_whole, axis=0), values, np.nan), str(found.attrs.get("units", ""))

    def _takes(self, name: str) -> bool:
        return name in self.function.parameters

    def _inputs(self, record: PlaceRecord, cells: ScoredCells) -> dict[str, pd.DataFrame]:
        if cells.reference.time_step > 1.5:
            raise DataError(f"--indices: {self.text} needs daily or shorter steps. Leave it out.")
        daily = daily_values(record, cells)
        others = (name for name in cells.variables.names if name not in daily and self._takes(name))
        daily |= {name: by_day(record, cells.values(record, name)) for name in others}
        for name, parameter in self.function.parameters.items():
            if parameter.kind.name == "VARIABLE" and name not in (*daily, *self.arguments):
                raise DataError(
                    f"--indices: {self.text} needs {name}, and the data have {', '.join(cells.variables.names)}."
                    " Add that variable, or leave this index out."
                )
        return {name: days for name, days in daily.items() if self._takes(name)}


@cache
def indicator_for(text: str) -> XclimIndicator:
    """The indicator that an entry of --indices names. Raises ConfigError if xclim lacks it or an argument."""
    if not find_spec("xclim"):
        raise ConfigError("--indices needs xclim: pip install 'xclim>=0.58'.")
    name, arguments = parsed_index(text)
    realms = [vars(getattr(_xclim().indicators, realm)) for realm in ("seaIce", "land", "atmos")]
    known = {key: each for realm in realms for key, each in realm.items() if hasattr(each, "parameters")}
    if name not in known:
        raise ConfigError(f"--indices: xclim has no indicator '{name}'. {nearest_hint(name, known)}")
    parameters = known[name].parameters
    percentiles = [key for key in parameters if key.endswith("_per")]
    taken = [key for key, each in parameters.items() if "VARIABLE" not in each.kind.name or key in percentiles]
    taken = [key for key in (*taken, *_SELECTIONS * ("indexer" in parameters)) if key not in ("freq", "ds", "indexer")]
    if unknown := arguments.keys() - set(taken):
        hint = f"It takes {', '.join(taken)}." if taken else "It takes none."
        raise ConfigError(f"--indices: {name} has no argument '{min(unknown)}' that you can set. {hint}")
    if missing := set(percentiles) - arguments.keys():
        key = min(missing)
        raise ConfigError(f"--indices: {name} needs a percentile of the observations, as in '{name}({key}=90)'.")
    return XclimIndicator(text, known[name], arguments)


def _calendar_years(record: PlaceRecord) -> np.ndarray:
    return Times(record.days, record.calendar).day_numbers() // 10000


def _as_series(record: PlaceRecord, cells: ScoredCells, daily: dict[str, pd.DataFrame]) -> xr.Dataset:
    """Daily values on an unbroken axis of days, as xclim wants them."""
    days = np.arange(np.floor(record.days[0]), np.floor(record.days[-1]) + 1)
    units = {**cells.variables.units, "pr": "mm/d"} | dict.fromkeys(("tas", "tasmin", "tasmax"), "degC")
    fields = {name: (("time", "cell"), each.reindex(days), {"units": units[name]}) for name, each in daily.items()}
    series = xr.Dataset(fields, {"time": cftime.num2date(days, EPOCH, record.calendar)})
    if cells.latitudes is None:
        return series
    about = {"standard_name": "latitude", "units": "degrees_north"}
    return series.assign_coords(lat=("cell", cells.latitudes[cells.mask], about))


def _xclim() -> ModuleType:
    # Its import logs to the root logger, which would give that a handler and print all our messages twice.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        return import_module("xclim")
    finally:
        logging.root.removeHandler(placeholder)
