"""Station records, from a CSV table or a CF time series, with the dimensions time and station."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from pipeline.config.quantities import RAIN_UNITS
from pipeline.datasets.io.axes import referenced
from pipeline.datasets.io.naming import named_after, station_key
from pipeline.datasets.io.positions import is_series
from pipeline.datasets.io.tables import NO_VALUE, parse_times, plain_numbers, read_table
from pipeline.datasets.io.units import conversion, is_understood, known_quantity, spelled, unscaled
from pipeline.errors import DataError

_UNITS = r"\s*[\[(](.*)[\])]"
_NUMBER = r"[-+−.,\d\s]*\d[.,]?([eE][-+]?\d+)?"
COLUMNS = {
    "time": r"(date_?)?time(stamp)?|dates?",
    "station": r"(station|site|location|gauge|stn)([ _]?(id|code|number))?|sta?id|id",
    "name": r"((station|site)[ _]?)?name",
    "lat": rf"lat(itude)?({_UNITS})?",
    "lon": rf"lon(g|gitude)?({_UNITS})?",
}
_OF_A_STATION = rf"(elev(ation)?|alt(itude)?|height|z)({_UNITS})?"
_ABOUT = {"lat": {"standard_name": "latitude", "units": "degrees_north"}, "station_name": {"cf_role": "timeseries_id"}}
_ABOUT["lon"] = {"standard_name": "longitude", "units": "degrees_east"}
MOST_VALUES = 2**28
TRACE = ("t", "tr", "trace", "ip")


def read_stations(path: Path, names: Sequence[str]) -> xr.Dataset:
    """Open a CSV table that has a row for each station and time, or a column for each station."""
    table = read_table(path, COLUMNS, "time")
    table.columns = table.columns.str.normalize("NFKC")
    starts_undated = len(table) > 1 and not re.search(r"\d{4}", table["time"].iloc[0])
    if starts_undated and not table.iloc[0].str.fullmatch(_NUMBER).any():  # the header has a second row, of units
        units, table = table.iloc[0].str.strip("[]()"), table.iloc[1:]
        table.columns = [_with_units(path, str(name), text) for name, text in units.items()]
    times, keys = parse_times(path, table["time"]), [key for key in COLUMNS if key in table]
    if keys == ["time"]:
        return _pivoted(path, _stacked(path, table, times, names), pd.DataFrame())
    station = _station(path, table)
    columns = [name for name in table if name not in keys and not re.fullmatch(_OF_A_STATION, name, re.I)]
    numeric = [name for name in columns if _holds_values(name, table[name])]
    rows = pd.DataFrame({name: _numbers(path, table, name, name) for name in numeric}, table.index)
    return _pivoted(path, rows.set_index([times, station]), _places(path, table, station))


def _stacked(path: Path, table: pd.DataFrame, times: pd.Series, names: Sequence[str]) -> pd.DataFrame:
    """A table with a column for each station, as one with a row for each station and time."""
    variable = named_after(path, names) or (names[0] if len(names) == 1 else re.split("[_ -]", path.stem)[0])
    columns = [name for name in table.columns.drop("time") if not _holds_remarks(table[name])]
    stations, units = zip(*map(_split_units, columns), strict=True) if columns else ((), ())
    # Brackets may also be part of a name, as in "Madrid (Retiro)".
    if not all(is_understood(unscaled(spelled(each))[1]) for each in units):
        stations, units = tuple(columns), ()
    if len({spelled(each) for each in units}) > 1:
        raise DataError(
            f"{path}: its columns differ in their units ({', '.join(dict.fromkeys(units))}). If they are variables, add"
            " the columns 'station', 'lat' and 'lon'. If they are stations, give all the same units."
        )
    variable = f"{variable} ({units[0]})" if units else variable
    values = np.column_stack([_numbers(path, table, column, variable) for column in columns] or [times])
    labels = pd.MultiIndex.from_product([times, _one_spelling(pd.Series(stations, name="station"))])
    return pd.DataFrame({variable: values.ravel()[: len(labels)]}, labels)


def _with_units(path: Path, column: str, units: str) -> str:
    """A column's name, with the units from the row below it."""
    own = _split_units(column)[1]
    if not spelled(units) or column in COLUMNS or spelled(own) == spelled(units):
        return column
    if is_understood(spelled(own)):
        raise DataError(f"{path}: the column '{column}' has the units '{units}' in the row below. Keep the right ones.")
    return f"{column} ({units})"


def _holds_values(column: str, cells: pd.Series) -> bool:
    """Whether a column holds measurements, unlike remarks and flags. A quantity's name or units speak for it."""
    name, units = _split_units(column)
    is_quantity = is_understood(spelled(units)) or known_quantity(name, "")
    return bool(cells.str.fullmatch(r"[-+−.]*\d.*|" * bool(is_quantity) + _NUMBER).any())


def _holds_remarks(cells: pd.Series) -> bool:
    """Whether a column has words and no numbers. One without any entry is a station that has no values."""
    return not cells.str.fullmatch(_NUMBER).any() and not cells.str.lower().isin({*NO_VALUE, *TRACE}).all()


def _split_units(column: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+?)\s*(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))", column)
    return (match[1], match[2] or match[3] or "") if match else (column, "")


def _one_spelling(names: pd.Series, places: Sequence[pd.Series] = ()) -> pd.Series:
    """One spelling for names that differ only in case, accents or spacing, unless their `places` differ."""
    keys = names.map({name: station_key(name) for name in names.unique()})
    merged = names.groupby(keys).transform("first")
    for degrees in places:
        by_key = degrees.groupby(keys)
        merged = merged.mask(by_key.transform("max") - by_key.transform("min") > 0.1, names)
    return merged


def read_station_places(path: Path, stations: Iterable[str]) -> pd.DataFrame:
    """The `lat` and `lon` of each of these stations, from a table of stations."""
    table = read_table(path, COLUMNS, "lat")
    places = _places(path, table, _station(path, table))
    spellings = {station_key(name): name for name in places.index}
    return places.reindex([name if name in places.index else spellings.get(station_key(name)) for name in stations])


def as_station_columns(label: str, dataset: xr.Dataset) -> xr.Dataset:
    """The dataset with a dimension for its stations, if it is a single one. Stations must share their times."""
    variables = dataset.variables
    if not is_series(dataset):
        # One place that was picked out of stations or of a grid, as by .sel(location="Amos").
        is_one_place = {dim for field in dataset.data_vars.values() for dim in field.dims} - {"bnds", "nv"} == {"time"}
        if not is_one_place:
            return dataset
        dataset = dataset.assign_attrs(featureType="timeSeries")
    has_own_times = any(v.ndim > 1 and v.attrs.get("standard_name") == "time" for v in variables.values())
    if has_own_times or any(v.attrs.keys() & {"sample_dimension", "instance_dimension"} for v in variables.values()):
        raise DataError(f"{label}: each station has times of its own. Save it as (time, station), or as a CSV table.")
    bounds = [name for variable in variables.values() for name in referenced(variable, ("bounds", "climatology"))]
    dims = {dim for name, variable in variables.items() if name not in bounds for dim in variable.dims}
    if len(dims) > 1 or not any("time" in f"{dim} {dataset[dim].attrs.get('standard_name')}".lower() for dim in dims):
        return dataset
    own = {name: v.set_dims((*v.dims, "station")) for name, v in variables.items() if name not in (*bounds, *dims)}
    return dataset.reset_coords().assign(own).set_coords(list(dataset.coords))


def _station(path: Path, table: pd.DataFrame) -> pd.Series:
    """Each row's station: its code, or its name, or its position."""
    keys = [key for key in ("station", "name") if key in table][:1] or ["lat", "lon"]
    if not set(keys) <= set(table):
        raise DataError(f"{path}: it has no column 'station', and no 'lat' and 'lon'. Add them.")
    if (is_blank := (table[keys] == "").any(axis=1)).any():
        raise DataError(f"{path}, line {is_blank.idxmax()}: it does not say which station it is of. Fill that in.")
    names = table[keys[0]] if len(keys) == 1 else table["lat"] + " " + table["lon"]
    positions = [_numbers(path, table, key) for key in ("lat", "lon") if key in table]
    return _one_spelling(names, positions).rename("station")


def _places(path: Path, table: pd.DataFrame, station: pd.Series) -> pd.DataFrame:
    if not {"lat", "lon"} <= set(table):
        return pd.DataFrame()
    by_station = pd.DataFrame({key: _numbers(path, table, key) for key in ("lat", "lon")}).groupby(station, sort=False)
    places = by_station.first()
    is_wrong = ((by_station.max() - by_station.min()) > 0.1).any(axis=1) | (places["lat"].abs() > 90)
    if is_wrong.any():
        name = is_wrong.idxmax()
        raise DataError(f"{path}: station '{name}' has several positions, or an impossible one. Give one, in degrees.")
    return places


def _pivoted(path: Path, rows: pd.DataFrame, places: pd.DataFrame) -> xr.Dataset:
    """Rows by time and station, as a CF time series."""
    if rows.index.has_duplicates:
        time, station = rows.index[rows.index.duplicated()][0]
        raise DataError(f"{path}: station '{station}' has two rows for {time}. Keep one.")
    times, stations = (rows.index.unique(level) for level in (0, 1))
    if len(times) * len(stations) > MOST_VALUES:
        raise DataError(
            f"{path}: its stations share too few of their {len(times):,} times. Round them to a common step."
        )
    full = rows.reindex(pd.MultiIndex.from_product([times.sort_values(), stations]))
    dataset = xr.Dataset(coords={"time": times.sort_values().to_numpy()}, attrs={"featureType": "timeSeries"})
    for column, values in full.items():
        name, units = _split_units(str(column))
        dataset[name] = ("time", "station"), values.to_numpy("f4").reshape(len(times), -1), {"units": units}
    about = {"station_name": stations.to_numpy(str), **places.reindex(stations).to_dict("series")}
    return dataset.assign_coords({key: ("station", np.asarray(values), _ABOUT[key]) for key, values in about.items()})


def _numbers(path: Path, table: pd.DataFrame, name: str, variable: str = "") -> pd.Series:
    """The column `name` as numbers. `variable` is what it measures, with its units, as in `pr (mm)`."""
    texts = plain_numbers(table[name], table.attrs["separator"])
    if _is_precipitation(*_split_units(variable)):  # a trace is too little to measure
        texts = texts.mask(texts.str.lower().isin(TRACE), "0")
    numbers = pd.to_numeric(texts, errors="coerce")
    if (is_text := numbers.isna() & ~texts.str.lower().isin(NO_VALUE)).any():
        line = is_text.idxmax()
        raise DataError(
            f"{path}, line {line}: '{table[name][line]}' under '{name}' is no number. Mend it, or leave it empty."
        )
    return numbers


def _is_precipitation(name: str, units: str) -> bool:
    if quantity := known_quantity(name, spelled(units)):
        return quantity.kind == "precipitation"
    return any(conversion(spelled(units), depth) for depth in RAIN_UNITS)
