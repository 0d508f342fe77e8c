"""Draw the simulation, its adjustment and the observations, in the five winters that the model never learned from."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from scipy.spatial import KDTree

LEARNED, HELD_OUT = slice("1982-12", "1997-02"), slice("1997-12", "2002-02")
MADRID = {"lat": 40.25, "lon": -3.75}


def on_cells_of(target: xr.Dataset, source: xr.Dataset) -> xr.Dataset:
    """Each cell takes the nearest one of the rotated grid."""
    centres = KDTree(np.column_stack([source["lon"].values.ravel(), source["lat"].values.ravel()]))
    _, nearest = centres.query(np.stack(np.meshgrid(target["lon"], target["lat"]), axis=-1))
    rows, columns = (xr.DataArray(i, dims=("lat", "lon")) for i in np.unravel_index(nearest, source["lat"].shape))
    picked = source.drop_vars(["lat", "lon"]).isel(rlat=rows, rlon=columns)
    return picked.assign_coords(lat=target.lat, lon=target.lon).where(target["pr"].notnull().any("time"))


def wet_days(data: xr.Dataset) -> xr.DataArray:
    return 100 * (data["pr"] >= 1).where(data["pr"].notnull()).mean("time")


def rain_with_madrid(data: xr.Dataset) -> xr.DataArray:
    return xr.corr(data["pr"], data["pr"].sel(MADRID, drop=True), "time")


ROWS = {
    "Mean temperature, °C": (lambda data: data["tas"].mean("time"), {"cmap": "RdYlBu_r", "vmin": -2, "vmax": 14}),
    "Days with 1 mm or more, %": (wet_days, {"cmap": "YlGnBu", "vmin": 0, "vmax": 60}),
    "Rain's correlation with Madrid": (rain_with_madrid, {"cmap": "magma_r", "vmin": 0, "vmax": 1}),
}


def main() -> None:
    adjusted = xr.load_dataset("historical_adjusted.nc").sel(time=HELD_OUT)
    record = xr.load_dataset("observed.nc").rename(tg="tas", rr="pr")
    observed = record.sel(time=HELD_OUT)
    columns = {
        "Simulated (RACMO22E)": on_cells_of(adjusted, xr.load_dataset("historical.nc").sel(time=HELD_OUT)),
        "Adjusted by sim2obs": adjusted,
        "Observed (E-OBS)": observed,
        "Observed, 15 earlier winters": record.sel(time=LEARNED),  # shows how much chance alone does
    }

    figure, rows = plt.subplots(len(ROWS), len(columns), figsize=(10.5, 7), layout="constrained")
    for panels, (label, (statistic, colours)) in zip(rows, ROWS.items(), strict=True):
        for panel, (title, data) in zip(panels, columns.items(), strict=True):
            field = statistic(data)
            mesh = panel.pcolormesh(field["lon"], field["lat"], field, **colours)
            panel.set(xticks=[], yticks=[], aspect=1.3, facecolor="0.93")
            if data is not observed:
                difference = float(np.sqrt(((field - statistic(observed)) ** 2).mean()))
                panel.set_xlabel(f"RMS difference {difference:.2g}")
                print(f"{label:32}{title:30}{panel.get_xlabel()}")
        figure.colorbar(mesh, ax=panels, label=label, shrink=0.9)
    for panel, title in zip(rows[0], columns, strict=True):
        panel.set_title(title, fontsize=11)
    figure.savefig("iberia.png", dpi=100)


if __name__ == "__main__":
    main()
