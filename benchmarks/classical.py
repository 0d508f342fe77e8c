"""xsdba's methods: pooled for tiles, which have no places, and cell by cell for rain on a fixed grid.

Point masses, such as clear sky, wreck the pooled methods as they come. So each variable goes to normal scores with its
ties broken at random, is adjusted there, and returns through the observed quantiles. Arrays are (variables, pixels).
Only the calls of xsdba are timed.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from benchmarks.referee import Fields

Method = Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator, Counter], np.ndarray]

QUANTILES = 200
MBCN_PIXELS = 50_000
MBCN_ROTATIONS = 20
TRACE = 0.01  # mm


@contextmanager
def _timed(seconds: Counter, part: str) -> Iterator[None]:
    started = time.process_time()
    yield
    seconds[part] += time.process_time() - started


def adjust(method: Method, sim: Fields, obs: Fields, new: Fields, seconds: Counter | None = None) -> Fields:
    """Fit `method` to `sim` and `obs`, and apply it to `new`. `seconds` gains the CPU time of "train" and "adjust"."""
    rng = np.random.default_rng(0)
    hist, ref, test = (np.stack([side[name].ravel() for name in new]) for side in (sim, obs, new))
    sorted_hist, sorted_ref = np.sort(hist), np.sort(ref)
    scores = [normal_scores(*pair, rng) for pair in ((hist, sorted_hist), (ref, sorted_ref), (test, sorted_hist))]
    method(*(each[:, :1000] for each in scores), np.random.default_rng(0), Counter())  # xsdba compiles at first
    adjusted = method(*scores, rng, Counter() if seconds is None else seconds)
    ranks = np.minimum(ndtr(adjusted) * ref.shape[1], ref.shape[1] - 1).astype(int)
    adjusted = np.take_along_axis(sorted_ref, ranks, axis=1)
    return {name: values.reshape(new[name].shape) for name, values in zip(new, adjusted, strict=True)}


def normal_scores(values: np.ndarray, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """By rank among the sorted `known` values; anywhere within their ranks for a value that several share."""
    first, last = (
        np.stack([np.searchsorted(*rows, side=side) for rows in zip(known, values, strict=True)])
        for side in ("left", "right")
    )
    return ndtri((first + (last - first) * rng.random(values.shape) + 0.5) / (known.shape[1] + 1))


def quantile_mapping(
    hist: np.ndarray, ref: np.ndarray, test: np.ndarray, rng: np.random.Generator, seconds: Counter
) -> np.ndarray:
    from xsdba import EmpiricalQuantileMapping

    observed, simulated, given = map(_series, (ref, hist, test))
    with _timed(seconds, "train"):
        mapping = EmpiricalQuantileMapping.train(observed, simulated, nquantiles=QUANTILES, kind="+")
    with _timed(seconds, "adjust"):
        return mapping.adjust(given, interp="linear").transpose("multivar", "time").values


def mbcn(
    hist: np.ndarray,
    ref: np.ndarray,
    test: np.ndarray,
    rng: np.random.Generator,
    seconds: Counter,
) -> np.ndarray:
    from xsdba import MBCn

    size = min(MBCN_PIXELS, hist.shape[1], ref.shape[1], test.shape[1])
    hist_sample, ref_sample = (_series(rng.choice(side, size, replace=False, axis=1)) for side in (hist, ref))
    np.random.seed(0)  # xsdba draws its rotations from numpy's global state
    with _timed(seconds, "train"):
        fitted = MBCn.train(ref_sample, hist_sample, base_kws={"nquantiles": QUANTILES}, n_iter=MBCN_ROTATIONS)
    # xsdba 0.7 returns zeros past the length of its training sample, so the pixels go in blocks of that length.
    # It ranks each block anew, so a block has to be a fair sample of all the weather.
    order = rng.permutation(test.shape[1])
    adjusted = np.empty_like(test)
    for start in range(0, len(order), size):
        block = order.take(range(start, start + size), mode="wrap")
        given = _series(test[:, block])
        with _timed(seconds, "adjust"):
            result = fitted.adjust(given, ref_sample, hist_sample)
        adjusted[:, block] = result.transpose("multivar", "time").values
    return adjusted


def by_cell(method: str, sim: Fields, obs: Fields, new: Fields, seconds: Counter) -> Fields:
    """Rain, by the xsdba class of this name. A cell that was not observed stays as it is."""
    import xsdba
    from xsdba.processing import jitter_under_thresh

    def dated(fields: Fields) -> xr.DataArray:
        days = {"time": xr.date_range("2001-01-01", periods=len(fields["pr"]))}
        return xr.DataArray(fields["pr"], days, ("time", "y", "x"), attrs={"units": "mm"})

    np.random.seed(0)
    options = {} if method == "Scaling" else {"nquantiles": min(50, len(obs["pr"]))}
    for clock in (Counter(), seconds):  # xsdba compiles at first
        with _timed(clock, "train"):
            ref, hist, given = (jitter_under_thresh(dated(side), f"{TRACE} mm") for side in (obs, sim, new))
            fitted = getattr(xsdba, method).train(ref, hist, kind="*", **options)
        with _timed(clock, "adjust"):
            rain = fitted.adjust(given).transpose("time", "y", "x").values
    return {"pr": np.where(np.isnan(rain), new["pr"], np.where(rain < TRACE, 0, rain))}


def _series(pixels: np.ndarray) -> xr.DataArray:
    """xsdba adjusts time series, so each pixel becomes a second."""
    coords = {
        "multivar": [f"v{i}" for i in range(len(pixels))],
        "time": xr.date_range("2001-01-01", periods=pixels.shape[1], freq="s"),
    }
    return xr.DataArray(pixels, coords, attrs={"units": "1"})
