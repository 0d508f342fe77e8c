"""The cases that quality is measured on. Each writes sim.nc, obs.nc, sim_test.nc and obs_test.nc into a folder."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter1d

from benchmarks import exam_scenes
from benchmarks.exam_scenes import Fields, model_view, satellite_view


def _disturbed_view(state: Fields, rng: np.random.Generator, streak: float) -> Fields:
    """A biased model that is rougher than the satellite: by grid-scale noise, or by streaks along x."""

    def noise() -> np.ndarray:
        white = rng.standard_normal(state["low"].shape)
        rough = gaussian_filter1d(white, streak, axis=2) if streak else white
        return rough / rough.std()

    disturbed = {
        "low": state["low"] - 0.4 + 0.35 * noise(),
        "high": state["high"] + 0.4 + 0.3 * noise(),
        "aerosol": state["aerosol"] + 1.5,
        "tsurf": state["tsurf"] - 2 + 0.8 * noise(),
    }
    return satellite_view(state | disturbed, rng)


def _rain(pattern: str) -> xr.DataArray:
    if "SIM2OBS_SHARED" not in os.environ:
        raise SystemExit("Set SIM2OBS_SHARED to the folder that holds data/precip_climate and data/precip_forecast.")
    path = next(Path(os.environ["SIM2OBS_SHARED"], "data").glob(pattern))
    return xr.load_dataset(path, decode_times=False)["pr"].drop_encoding()


def _write_rain(out: Path, sim: xr.DataArray, obs: xr.DataArray, is_test: np.ndarray, units: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name, field in (("sim", sim), ("obs", obs)):
        field = field.clip(min=0).astype("f4").drop_attrs(deep=False).assign_attrs(units=units)
        field[~is_test].to_netcdf(out / f"{name}.nc")
        field[is_test].to_netcdf(out / f"{name}_test.nc")


def _forecast(out: Path) -> None:
    forecast, analysis = _rain("precip_forecast/*forecast.nc"), _rain("precip_forecast/*analysis.nc")
    _write_rain(out, forecast, analysis, np.arange(361) // 20 % 3 == 2, "mm")


def _climate(out: Path) -> None:
    gpcp = _rain("precip_climate/pr_GPCP*")
    noresm = _rain("precip_climate/pr_NorESM*")
    noresm = noresm.interp(lat=gpcp["lat"], lon=gpcp["lon"], kwargs={"fill_value": "extrapolate"})
    _write_rain(out, noresm * 86400, gpcp * 86400, np.arange(12) % 3 == 1, "mm day-1")


_synthetic = partial(exam_scenes.write, tiles=512, seed=0)
CASES: dict[str, Callable[[Path], None]] = {
    "scenes": _synthetic,
    "forecast": _forecast,
    "climate": _climate,
    "reversed": partial(_synthetic, sim_view=satellite_view, obs_view=model_view),
    "noisy": partial(_synthetic, sim_view=partial(_disturbed_view, streak=0)),
    "streaked": partial(_synthetic, sim_view=partial(_disturbed_view, streak=5)),
}


def with_validation_pair(case: Path) -> Path:
    """The scenes get sim_validation.nc and obs_validation.nc, of other weather than they learn from or test on."""
    rng = np.random.default_rng(1)
    for name, view in (("sim", model_view), ("obs", satellite_view)):
        exam_scenes.scenes(view, 512, rng, "2051-01-01").to_netcdf(case / f"{name}_validation.nc")
    return case


def case_folder(root: Path, name: str) -> Path:
    folder = root / "cases" / name
    if not (folder / "obs_test.nc").exists():
        CASES[name](folder)
    return folder
