"""Synthetic archives of daily temperature and rain, of any size. They are written a year at a time."""

from pathlib import Path

import netCDF4
import numpy as np
from scipy.ndimage import uniform_filter
from scipy.special import ndtr

GRIDS = {2_500: (50, 50), 25_000: (125, 200), 250_000: (200, 1250)}
UNITS = {"tas": "K", "pr": "mm/d"}
SCORED = {"lat": slice(15, 35), "lon": slice(15, 35)}  # cells on which errors are measured; seams of tiles cross them
FIRST_YEAR = 1981
# The two climates differ in their terrain, annual cycle, spread, skew, drizzle and smoothness.
CLIMATES = {
    "sim": {"terrain": 1.0, "cycle": 11.0, "spread": 2.5, "skew": 0.0, "wet": 0.6, "amount": 3.0, "cells": 5},
    "obs": {"terrain": 3.0, "cycle": 9.0, "spread": 3.2, "skew": -0.1, "wet": 0.4, "amount": 5.0, "cells": 3},
}


def archive(folder: Path, cells: int, years: int) -> Path:
    """The folder with sim.nc and obs.nc to fit to, sim_test.nc to adjust, and obs_test.nc with the scored cells."""
    case = folder / f"{cells}x{years}"
    case.mkdir(parents=True, exist_ok=True)
    for seed, name in enumerate(("sim", "obs", "sim_test", "obs_test")):
        if not (path := case / f"{name}.nc").exists():
            window = tuple(SCORED.values()) if name == "obs_test" else (slice(None), slice(None))
            _write(aside := case / "partial.nc", GRIDS[cells], years, CLIMATES[name[:3]], seed, window)
            aside.rename(path)
    return case


def _write(path: Path, grid: tuple[int, int], years: int, climate: dict, seed: int, window: tuple) -> None:
    terrain = _smooth(np.random.default_rng(99), (1, *grid), 3)[0][window]
    axes = {
        "time": (np.arange(365 * years) + 0.5, {"units": f"days since {FIRST_YEAR}-01-01", "calendar": "noleap"}),
        "lat": ((35 + 0.25 * np.arange(grid[0]))[window[0]], {"units": "degrees_north"}),
        "lon": ((-10 + 0.25 * np.arange(grid[1]))[window[1]], {"units": "degrees_east"}),
    }
    rng, winter = np.random.default_rng(seed), np.cos(2 * np.pi * np.arange(365, dtype="f4") / 365)[:, None, None]
    with netCDF4.Dataset(path, "w") as file:
        for name, (values, attrs) in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", (name,)).setncatts(attrs)
            file[name][:] = values
        for name, units in UNITS.items():
            file.createVariable(name, "f4", tuple(axes), fill_value=False).units = units
        for year in range(years):
            heat, damp = (_smooth(rng, (365, *terrain.shape), climate["cells"]) for _ in UNITS)
            anomaly = climate["spread"] * (1 + 0.25 * winter) * (heat + climate["skew"] * heat**2)
            wet = climate["wet"] * (1 + 0.3 * winter)
            rain = np.maximum(np.log(wet / ndtr(0.3 * heat - 0.954 * damp)), 0)
            days = slice(365 * year, 365 * (year + 1))
            file["tas"][days] = 284 + climate["terrain"] * terrain - climate["cycle"] * winter + anomaly
            file["pr"][days] = climate["amount"] * np.exp(0.08 * climate["terrain"] * terrain) * rain


def _smooth(rng: np.random.Generator, shape: tuple[int, ...], cells: int) -> np.ndarray:
    """Standard normal, and alike over so many cells and over two days."""
    white = rng.standard_normal((shape[0] + 1, *shape[1:]), dtype="f4")
    return uniform_filter(white[1:] + white[:-1], (1, cells, cells), mode="wrap") * np.float32(cells / 2**0.5)
