"""Regional and seasonal biases and step-to-step correlation, on a synthetic two-year series.

python -m benchmarks.physics

It shows what the pooled networks gain from --conditions and --noise-memory, and so gives --by-place no.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import pipeline
from benchmarks.stored import save
from benchmarks.tasks import built

SIDE, DAYS = 32, 730
LATITUDE = np.linspace(-62, 62, SIDE)


def series(seed: int, simulated: bool) -> xr.Dataset:
    """The model is too smooth, too warm in the north and in January, and too wet in the south."""
    rng = np.random.default_rng(seed)

    def weather(cells: float) -> np.ndarray:
        field = gaussian_filter(rng.standard_normal((DAYS, SIDE, SIDE)), (1.5, cells, cells), mode="wrap")
        return field / field.std()

    north, january = np.sin(np.radians(LATITUDE))[:, None], np.cos(2 * np.pi * np.arange(DAYS) / 365)[:, None, None]
    tsurf, lift = 298 - 20 * north**2 + 3 * weather(3), weather(2)
    if simulated:
        tsurf, pr = tsurf + 3 * north + 2 * january, 3 * np.maximum(lift + 0.5 - 0.4 * north, 0)
    else:
        tsurf, pr = tsurf + 0.6 * weather(0.5), 5 * np.maximum(lift + 0.3 * weather(0.5), 0) ** 1.5
    dims = ("time", "lat", "lon")
    return xr.Dataset(
        {"tsurf": (dims, tsurf.astype("f4"), {"units": "K"}), "pr": (dims, pr.astype("f4"), {"units": "mm day-1"})},
        coords={
            "time": xr.date_range("2001-01-01", periods=DAYS),
            "lat": ("lat", LATITUDE, {"units": "degrees_north"}),
            "lon": ("lon", 4.0 * np.arange(SIDE), {"units": "degrees_east"}),
        },
    )


def bias(adapted: xr.Dataset, obs: xr.Dataset, name: str) -> float:
    """RMS over the four seasons and eight latitude bands."""
    error = (adapted[name] - obs[name]).groupby("time.season").mean().mean("lon").coarsen(lat=4).mean()
    return float(np.sqrt((error**2).mean()))


def lag_correlation(field: xr.DataArray) -> float:
    anomaly = (field - field.mean("time")).values
    return float(np.corrcoef(anomaly[1:].ravel(), anomaly[:-1].ravel())[0, 1])


def row(method: str, adapted: xr.Dataset, obs: xr.Dataset) -> dict[str, Any]:
    biases = {name: bias(adapted, obs, name) for name in ("tsurf", "pr")}
    return {"method": method, **biases, "lag": lag_correlation(adapted["pr"])}


def trained(task: Any, folder: Path, **settings: Any) -> pipeline.Model:
    task = task(sim=folder / "sim.nc", obs=folder / "obs.nc", folder=folder, by_place="no", **settings)
    built(task)
    return pipeline.load(task.model_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench/physics"))
    parser.add_argument("--threads")
    args = parser.parse_args()
    if not (args.folder / "obs.nc").exists():
        args.folder.mkdir(parents=True, exist_ok=True)
        series(0, simulated=True).to_netcdf(args.folder / "sim.nc")
        series(1, simulated=False).to_netcdf(args.folder / "obs.nc")

    today, obs = series(2, simulated=True), series(3, simulated=False)
    short = {"epochs": 3, "threads": args.threads}
    conditioned = trained(pipeline.TrainCycleGAN, args.folder, conditions="latitude,season", **short)
    methods: list[tuple[str, pipeline.Model, dict[str, Any]]] = [
        ("quantile mapping", trained(pipeline.FitQuantileMapping, args.folder), {}),
        ("CycleGAN", trained(pipeline.TrainCycleGAN, args.folder, **short), {}),
        ("with `--conditions latitude,season`", conditioned, {}),
        ("and `--noise-memory 0.9`", conditioned, {"noise_memory": 0.9}),
    ]
    adapted = {name: model.adjust(today, **how) for name, model, how in methods}
    fields = {"the simulation": today, **adapted, "other observations": series(4, simulated=False)}
    save("physics", [row(name, each, obs) for name, each in fields.items()])


if __name__ == "__main__":
    main()
