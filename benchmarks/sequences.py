"""Real series for gap filling and generation. Each is split by time, and no model ever sees its test steps."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.local_cases import complete_cells, iberia, is_test_year

ERA5 = "sequences/era5-2mt-2019-03-uk.grib"
# The steps that are held out. It rains in those of the radars, and those of ERA5 are the days 8 to 11 and 24 to 27.
TEST_BLOCKS = {
    "brisbane": [(24, 36), (48, 60)],
    "netherlands": [(12, 24), (60, 72)],
    "era5": [(168, 264), (552, 648)],
}


@dataclass(frozen=True)
class Sequence:
    path: Path

    @classmethod
    def named(cls, root: Path, name: str) -> "Sequence":
        case = cls(root / "sequences" / name)
        if not case.test.exists():
            whole = _whole(name).drop_encoding()
            is_test = _is_test(name, whole)
            case.path.mkdir(parents=True, exist_ok=True)
            whole.isel(time=~is_test).to_netcdf(case.train)
            whole.isel(time=is_test).to_netcdf(case.test)
        return case

    @property
    def train(self) -> Path:
        """The product deals it out to training and validation."""
        return self.path / "train.nc"

    @property
    def test(self) -> Path:
        return self.path / "test.nc"


def stretches(series: xr.DataArray) -> list[xr.DataArray]:
    """Without a gap in time."""
    gaps = np.diff(series["time"])
    return [
        series.isel(time=steps) for steps in np.split(np.arange(len(gaps) + 1), np.flatnonzero(gaps > gaps.min()) + 1)
    ]


def _whole(name: str) -> xr.Dataset:
    if "SIM2OBS_SHARED" not in os.environ:
        raise SystemExit("Set SIM2OBS_SHARED to the folder that holds data/sequences and data/iberia_winters.")
    data = Path(os.environ["SIM2OBS_SHARED"], "data")
    if name == "era5":
        found = xr.load_dataset(data / ERA5, backend_kwargs={"indexpath": ""})["t2m"].reset_coords(drop=True)
        return found.drop_attrs(deep=False).assign_attrs(units="K").sortby("latitude").to_dataset(name="tas")
    if name == "eobs":
        return complete_cells(iberia("eobs"))
    return xr.load_dataset(data / f"sequences/radar_{name}.nc").clip(min=0).astype("f4")


def _is_test(name: str, whole: xr.Dataset) -> np.ndarray:
    if name == "eobs":
        return is_test_year(whole)
    return np.isin(np.arange(whole.sizes["time"]), np.concatenate([np.arange(*block) for block in TEST_BLOCKS[name]]))
