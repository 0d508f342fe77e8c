"""Write a synthetic, unpaired pair of cloud data sets: a climate model's and a satellite's.

Both sides look at the same kind of weather, on different days. The model is smooth, has too
few and too bright clouds, a nearly fixed droplet radius and cloud tops on discrete levels. The
satellite sees fine texture, misses thin cloud, counts liquid under ice as ice and saturates.

    python -m benchmarks.exam_scenes OUT [--tiles 512] [--seed 0]

OUT/sim.nc, obs.nc            to train, validate and tune on
OUT/sim_test.nc, obs_test.nc  other days, for the referee only
OUT/legacy.hdf5               sim.nc and obs.nc again, in the legacy tile layout
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.special import expit

Fields = dict[str, np.ndarray]
View = Callable[[Fields, np.random.Generator], Fields]

SIZE = 64
CLOUD = {
    "cwp": "g m-2",
    "lwp": "g m-2",
    "iwp": "g m-2",
    "cerl": "um",
    "ceri": "um",
    "cod": "1",
    "ptop": "hPa",
    "tsurf": "K",
    "clt": "1",
}
FLUXES = ("rlut", "rsut", "rsdt", "rsutcs", "rlutcs")
CLEAR_PTOP = 1100.0


def texture(rng: np.random.Generator, tiles: int, slope: float) -> np.ndarray:
    """Unit-variance random fields whose power falls as wavenumber ** -slope; not periodic."""
    n = SIZE + SIZE // 2
    k = np.hypot(*np.meshgrid(np.fft.rfftfreq(n), np.fft.fftfreq(n)))
    amplitude = np.maximum(k, 2 / n) ** (-slope / 2)
    field = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((tiles, n, n))) * amplitude)
    return field[:, :SIZE, :SIZE] / field.std()


def weather(rng: np.random.Generator, tiles: int) -> Fields:
    lat = rng.uniform(-28, 28, (tiles, 1, 1)) + np.linspace(-31.5, 31.5, SIZE)[:, None]
    lift = texture(rng, tiles, 3.2)
    tsurf = 301 - 34 * np.sin(np.radians(lat)) ** 2 + 2.5 * texture(rng, tiles, 4)
    return {
        "lat": np.broadcast_to(lat, lift.shape),
        "tsurf": tsurf,
        "low": 0.5 * lift + 0.85 * texture(rng, tiles, 3) - 0.025 * (tsurf - 292),
        "high": 0.7 * lift + 0.7 * texture(rng, tiles, 3.4),
        "aerosol": texture(rng, tiles, 3.6),
    }


def smooth(field: np.ndarray, sigma: float) -> np.ndarray:
    return gaussian_filter(field, (0, sigma, sigma), mode="nearest")


def water_path(driver: np.ndarray, onset: float, scale: float) -> np.ndarray:
    return scale * np.maximum(driver - onset, 0) ** 1.8


def optical_depth(lwp: np.ndarray, iwp: np.ndarray, cerl: np.ndarray, ceri: np.ndarray) -> np.ndarray:
    return 1.5 * lwp / np.maximum(cerl, 1) + 1.6 * iwp / np.maximum(ceri, 1)


def model_view(state: Fields, rng: np.random.Generator) -> Fields:
    low, high = smooth(state["low"], 1.4), smooth(state["high"], 1.4)
    lwp, iwp = water_path(low, -0.35, 120), water_path(high, -0.2, 35)
    cerl = np.where(lwp > 0, 6 + 7 * expit(4 * (state["aerosol"] - 0.7)) + 0.3 * low, 0)
    ceri = np.where(iwp > 0, 30 + 9 * np.log1p(iwp), 0)
    ice_top = expit((iwp - 3) / 1.5) * (iwp > 0)
    ptop = ice_top * (300 - 45 * high) + (1 - ice_top) * (900 - 45 * low)
    cloudy = lwp + iwp > 0
    return {
        "cwp": lwp + iwp,
        "lwp": lwp,
        "iwp": iwp,
        "cerl": cerl,
        "ceri": ceri,
        "cod": np.minimum(optical_depth(lwp, iwp, cerl, ceri), 200),
        "ptop": np.where(cloudy, np.round(ptop / 25) * 25, CLEAR_PTOP),
        "tsurf": smooth(state["tsurf"], 1) + 1.5,
        "clt": 1 - np.exp(-(lwp + 2 * iwp) / 12),
    }


def satellite_view(state: Fields, rng: np.random.Generator) -> Fields:
    tiles = len(state["low"])
    low = state["low"] + 0.15 * texture(rng, tiles, 1.2)
    high = state["high"] + 0.10 * texture(rng, tiles, 1.6)
    liquid, ice = water_path(low, -0.9, 42), water_path(high, -0.3, 60)
    hidden = 0.8 * (1 - np.exp(-ice / 60)) * liquid
    lwp, iwp = liquid - hidden, ice + hidden
    lwp, iwp = np.where(lwp > 1.5, lwp, 0), np.where(iwp > 2.5, iwp, 0)
    scatter = np.exp(0.08 * texture(rng, tiles, 1))
    cerl = np.where(lwp > 0, (8.5 + 1.3 * np.log1p(lwp)) * np.exp(0.15 * state["aerosol"]) * scatter, 0)
    ceri = np.where(iwp > 0, (14 + 4 * np.log1p(iwp) + 0.3 * (296 - state["tsurf"])) * scatter, 0)
    ice_top = iwp / (iwp + 25 + 0.4 * lwp)
    ptop = ice_top * (290 - 30 * high) + (1 - ice_top) * (830 - 55 * low)
    cloudy = lwp + iwp > 0
    return {
        "cwp": lwp + iwp,
        "lwp": lwp,
        "iwp": iwp,
        "cerl": cerl,
        "ceri": ceri,
        "cod": np.minimum(optical_depth(lwp, iwp, cerl, ceri), 100),
        "ptop": np.where(cloudy, ptop, CLEAR_PTOP),
        "tsurf": state["tsurf"] - 2.5 * (1 - np.exp(-(lwp + iwp) / 50)) + 0.3 * texture(rng, tiles, 1),
        "clt": 1 - np.exp(-np.sqrt((lwp + iwp) / 14)),
    }


def with_fluxes(cloud: Fields, lat: np.ndarray) -> Fields:
    rsdt = 430 * np.cos(np.radians(lat))
    rlutcs = 2.1 * (cloud["tsurf"] - 160)
    albedo = cloud["clt"] * cloud["cod"] / (cloud["cod"] + 7.7)
    greenhouse = cloud["clt"] * -np.expm1(-cloud["cod"] / 2) * np.maximum(1 - cloud["ptop"] / 1000, 0)
    return cloud | {
        "rlut": rlutcs * (1 - 0.6 * greenhouse),
        "rsut": rsdt * (0.1 + 0.7 * albedo),
        "rsdt": rsdt,
        "rsutcs": 0.1 * rsdt,
        "rlutcs": rlutcs,
    }


def scenes(view: View, tiles: int, rng: np.random.Generator, start: str) -> xr.Dataset:
    state = weather(rng, tiles)
    fields = with_fluxes(view(state, rng), state["lat"])
    dims = ("time", "y", "x")
    return xr.Dataset(
        {name: (dims, v.astype("f4"), {"units": CLOUD.get(name, "W m-2")}) for name, v in fields.items()},
        coords={
            "time": xr.date_range(start, periods=tiles, freq="D"),
            "lat": (dims, state["lat"].astype("f4"), {"units": "degrees_north"}),
        },
    )


def write_legacy(path: Path, sim: xr.Dataset, obs: xr.Dataset) -> None:
    """In this layout `source` is the satellite and `target` is the model."""
    with h5py.File(path, "w") as file:
        for key, data in (("source", obs), ("target", sim)):
            lat = data["lat"].values
            lon = np.broadcast_to(np.arange(SIZE), lat.shape)
            day = np.broadcast_to(np.arange(len(lat))[:, None, None], lat.shape)
            file[key] = np.stack([data[name] for name in CLOUD], axis=1)
            file[f"{key[0]}_toa"] = np.stack([data[name] for name in FLUXES], axis=1)
            file[f"{key[0]}_locs"] = np.stack([lat, lon, day], axis=1).astype("f4")


def write(
    out: Path,
    tiles: int,
    seed: int,
    sim_view: View = model_view,
    obs_view: View = satellite_view,
    test_tiles: int = 512,
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    views = {"sim": sim_view, "obs": obs_view}
    train = {name: scenes(view, tiles, rng, "2001-01-01") for name, view in views.items()}
    for name, view in views.items():
        train[name].to_netcdf(out / f"{name}.nc")
        scenes(view, test_tiles, rng, "2101-01-01").to_netcdf(out / f"{name}_test.nc")
    write_legacy(out / "legacy.hdf5", train["sim"], train["obs"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tiles", type=int, default=512)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write(args.out, args.tiles, args.seed)
