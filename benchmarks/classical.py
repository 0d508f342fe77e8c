"""xsdba's quantile mapping and MBCn, with a fair treatment of ties. Needs the `bench` extra.

Point masses, such as clear sky, wreck both methods as they come. So each variable goes to normal scores with its ties
broken at random, is adjusted there, and returns through the observed quantiles. Arrays are (variables, pixels).
"""

import time
from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from benchmarks.referee import Fields

Method = Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator], np.ndarray]

QUANTILES = 200
MBCN_PIXELS = 50_000
MBCN_ROTATIONS = 20


def adjust(method: Method, sim: Fields, obs: Fields, new: Fields) -> Fields:
    """Fit `method` to `sim` and `obs`, and apply it to `new`."""
    rng = np.random.default_rng(0)
    hist, ref, test = (np.stack([side[name].ravel() for name in new]) for side in (sim, obs, new))
    sorted_hist, sorted_ref = np.sort(hist), np.sort(ref)
    scores = [normal_scores(*pair, rng) for pair in ((hist, sorted_hist), (ref, sorted_ref), (test, sorted_hist))]
    ranks = np.minimum(ndtr(method(*scores, rng)) * ref.shape[1], ref.shape[1] - 1).astype(int)
    adjusted = np.take_along_axis(sorted_ref, ranks, axis=1)
    return {name: values.reshape(new[name].shape) for name, values in zip(new, adjusted, strict=True)}


def normal_scores(values: np.ndarray, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """By rank among the sorted `known` values; anywhere within their ranks for a value that several share."""
    first, last = (
        np.stack([np.searchsorted(*rows, side=side) for rows in zip(known, values, strict=True)])
        for side in ("left", "right")
    )
    return ndtri((first + (last - first) * rng.random(values.shape) + 0.5) / (known.shape[1] + 1))


def quantile_mapping(hist: np.ndarray, ref: np.ndarray, test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    from xsdba import EmpiricalQuantileMapping

    mapping = EmpiricalQuantileMapping.train(_series(ref), _series(hist), nquantiles=QUANTILES, kind="+")
    return mapping.adjust(_series(test), interp="linear").transpose("multivar", "time").values


def mbcn(
    hist: np.ndarray,
    ref: np.ndarray,
    test: np.ndarray,
    rng: np.random.Generator,
    seconds_adjusting: list[float] | None = None,
) -> np.ndarray:
    from xsdba import MBCn

    size = min(MBCN_PIXELS, hist.shape[1], ref.shape[1], test.shape[1])
    hist_sample, ref_sample = (_series(rng.choice(side, size, replace=False, axis=1)) for side in (hist, ref))
    np.random.seed(0)  # xsdba draws its rotations from numpy's global state
    fitted = MBCn.train(ref_sample, hist_sample, base_kws={"nquantiles": QUANTILES}, n_iter=MBCN_ROTATIONS)
    # xsdba 0.7 returns zeros past the length of its training sample, so the pixels go in blocks of that length.
    # It ranks each block anew, so a block has to be a fair sample of all the weather.
    order = rng.permutation(test.shape[1])
    adjusted, started = np.empty_like(test), time.perf_counter()
    for start in range(0, len(order), size):
        block = order.take(range(start, start + size), mode="wrap")
        result = fitted.adjust(_series(test[:, block]), ref_sample, hist_sample)
        adjusted[:, block] = result.transpose("multivar", "time").values
    if seconds_adjusting is not None:
        seconds_adjusting.append(time.perf_counter() - started)
    return adjusted


def _series(pixels: np.ndarray) -> xr.DataArray:
    """xsdba adjusts time series, so each pixel becomes a second."""
    coords = {
        "multivar": [f"v{i}" for i in range(len(pixels))],
        "time": xr.date_range("2001-01-01", periods=pixels.shape[1], freq="s"),
    }
    return xr.DataArray(pixels, coords, attrs={"units": "1"})
