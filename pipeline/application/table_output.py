"""Write what was predicted for whole fields, as CSV or NetCDF."""

from contextlib import suppress
from pathlib import Path

import xarray as xr

from pipeline.application.metadata import mended_attributes
from pipeline.application.netcdf_output import writing


def write_table(result: xr.Dataset, path: Path) -> None:
    with writing():
        if path.suffix.lower() == ".csv":
            _flat(result).to_dataframe().to_csv(path, lineterminator="\n")
            return
        for name, variable in result.variables.items():
            variable.attrs, variable.encoding = mended_attributes(str(name), result.variables), {}
        result.to_netcdf(
            path,
            encoding={name: {"_FillValue": None} for name in result.coords if "_FillValue" not in result[name].attrs},
        )


def _flat(result: xr.Dataset) -> xr.Dataset:
    """With dates, and a column for each class."""
    with suppress(ValueError, OverflowError):  # a time that cannot be decoded stays a number
        result = xr.decode_cf(result, decode_times=xr.coders.CFDatetimeCoder(use_cftime=True), decode_timedelta=False)
    if "class" in result.dims:
        columns = {
            f"probability_{name}": result["probability"].sel({"class": name}, drop=True)
            for name in result["class"].values
        }
        result = result.drop_dims("class").assign(columns)
    return result if result.dims else result.expand_dims("step")
