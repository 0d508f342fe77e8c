"""The real daily pairs, on one grid: sim.nc, obs.nc, sim_test.nc, obs_test.nc, and sim_future.nc where there is one.

Odd years train and even years test; a winter belongs to the year of its January. The simulation is interpolated
linearly to the observed cells, and gets their mask and units.
"""

import os
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.interpolate import LinearNDInterpolator, NearestNDInterpolator

CONVERSIONS = {"K": lambda x: x - 273.15, "kg m-2 s-1": lambda x: np.maximum(x, 0) * 86400}


def complete_cells(obs: xr.Dataset) -> xr.Dataset:
    return obs.where(obs.to_dataarray().notnull().all(["time", "variable"])).drop_encoding()


def on_cells_of(obs: xr.Dataset, sim: xr.Dataset) -> xr.Dataset:
    given, wanted = (np.stack([c.values.ravel() for c in xr.broadcast(d["lat"], d["lon"])], 1) for d in (sim, obs))
    fields = {}
    for name, observed in obs.data_vars.items():
        rows = CONVERSIONS.get(sim[name].units, lambda x: x)(sim[name].values).reshape(sim.sizes["time"], -1).T
        linear = LinearNDInterpolator(given, rows)(wanted)
        values = np.where(np.isnan(linear), NearestNDInterpolator(given, rows)(wanted), linear)
        values = np.where(observed[0].notnull(), values.T.reshape(-1, *observed.shape[1:]), np.nan)
        fields[name] = (observed.dims, values.astype("f4"), observed.attrs)
    return xr.Dataset(fields, coords={**obs.drop_vars("time").coords, "time": sim["time"].values})


def is_test_year(side: xr.Dataset) -> np.ndarray:
    return (side["time"].dt.year + (side["time"].dt.month == 12)).values % 2 == 0


def write(out: Path, obs: xr.Dataset, sim: xr.Dataset, future: xr.Dataset | None = None) -> None:
    out.mkdir(parents=True, exist_ok=True)
    obs = complete_cells(obs)
    for name, side in (("sim", on_cells_of(obs, sim)), ("obs", obs)):
        is_test = is_test_year(side)
        side.isel(time=~is_test).to_netcdf(out / f"{name}.nc")
        side.isel(time=is_test).to_netcdf(out / f"{name}_test.nc")
    if future is not None:
        on_cells_of(obs, future).to_netcdf(out / "sim_future.nc")


def iberia(name: str) -> xr.Dataset:
    return xr.load_dataset(_data() / "iberia_winters" / f"{name}.nc")


def whole_years(folder: str, *names: str) -> list[xr.Dataset]:
    return [xr.load_dataset(_data() / folder / f"{name}.nc").sel(time=slice("1991", "2010")) for name in names]


def germany(name: str) -> xr.Dataset:
    return xr.load_dataset(_data() / "daily_germany" / f"{name}.nc")[["tas", "pr", "hurs", "rsds", "sfcWind"]]


def in_common_units(data: xr.Dataset) -> xr.Dataset:
    units = {"K": "degC", "kg m-2 s-1": "mm day-1"}
    return data.assign(
        {
            name: CONVERSIONS[field.units](field).drop_attrs(deep=False).assign_attrs(units=units[field.units])
            for name, field in data.data_vars.items()
            if field.units in units
        }
    )


def _data() -> Path:
    if "SIM2OBS_SHARED" not in os.environ:
        raise SystemExit("Set SIM2OBS_SHARED to the folder that holds data/iberia_winters and the other real data.")
    return Path(os.environ["SIM2OBS_SHARED"], "data")


CASES = {
    "racmo": lambda: (iberia("eobs"), iberia("racmo_historical"), iberia("racmo_rcp85")),
    "ncep": lambda: (iberia("eobs"), iberia("ncep")),
    "stations": lambda: (iberia("stations"), iberia("racmo_historical"), iberia("racmo_rcp85")),
    "germany": lambda: (in_common_units(germany("obs")), germany("sim_historical"), germany("sim_future")),
    "years": lambda: whole_years("iberia_years", "eobs", "ncep"),
    "gauges": lambda: whole_years("spain_gauges", "aemet", "ncep"),
}


def case_folder(root: Path, name: str) -> Path:
    folder = root / "cases" / name
    if not (folder / "obs_test.nc").exists():
        write(folder, *CASES[name]())
    return folder
