"""Write the tutorial's three NetCDF files from the R package climate4R.datasets, without R.

    python iberia_data.py FOLDER

FOLDER holds the package, at any depth. The files go into the current folder. No value is changed.
"""

import argparse
from pathlib import Path

import pandas as pd
import rdata
import xarray as xr

RACMO = "KNMI RACMO22E driven by EC-EARTH, EURO-CORDEX EUR-44"
FILES = {  # the package's name for each variable, and the producer
    "historical.nc": ("CORDEX_Iberia_{}", f"{RACMO}, historical"),
    "future.nc": ("CORDEX_Iberia_{}.rcp85", f"{RACMO}, RCP8.5"),
    "observed.nc": ("EOBS_Iberia_{}", "E-OBS v14, by ECA&D and the ENSEMBLES project"),
}
ATTRIBUTES = {
    "tas": {"long_name": "daily mean temperature", "units": "degC"},
    "pr": {"long_name": "precipitation", "units": "mm day-1"},
}
LATITUDE = {"standard_name": "latitude", "units": "degrees_north"}
LONGITUDE = {"standard_name": "longitude", "units": "degrees_east"}


def read_grid(path: Path, attributes: dict[str, str]) -> xr.DataArray:
    """A climate4R grid, under the producer's name for the variable."""
    (grid,) = rdata.read_rda(path).values()
    cells = grid["xyCoords"]
    if "lat" in cells:  # a rotated grid
        dims = ("rlat", "rlon")
        coords = {
            "rlat": ("rlat", cells["y"], {"standard_name": "grid_latitude", "units": "degrees"}),
            "rlon": ("rlon", cells["x"], {"standard_name": "grid_longitude", "units": "degrees"}),
            "lat": (dims, cells["lat"], LATITUDE),
            "lon": (dims, cells["lon"], LONGITUDE),
        }
    else:
        dims = ("lat", "lon")
        coords = {"lat": ("lat", cells["y"], LATITUDE), "lon": ("lon", cells["x"], LONGITUDE)}
    days = pd.to_datetime([start[:10] for start in grid["Dates"]["start"]])
    name = str(grid["Variable"]["varName"][0])
    return xr.DataArray(grid["Data"].astype("float32"), {"time": days, **coords}, ("time", *dims), name, attributes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    packaged = {path.stem: path for path in folder.rglob("*_Iberia_*.rda")}
    if not packaged:
        parser.error(f"{folder} does not hold climate4R.datasets. The tutorial's first step installs it.")
    for file, (name, source) in FILES.items():
        fields = [read_grid(packaged[name.format(key)], attributes) for key, attributes in ATTRIBUTES.items()]
        about = {"source": source, "comment": "December to February, from the Santander group's climate4R.datasets"}
        xr.Dataset({field.name: field for field in fields}, attrs=about).to_netcdf(file)
        print(f"Wrote {file}: {source}")


if __name__ == "__main__":
    main()
