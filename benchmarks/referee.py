"""Score an adapted NetCDF file against observations, sharing no code with the product.

    python -m benchmarks.referee SIM_TEST.nc OBS_TEST.nc ADAPTED.nc [--variables a,b]

Variables are (time, y, x), under the same names and units in all three files; ADAPTED is
SIM_TEST after translation. Needs numpy, xarray and POT. Prints one JSON object.

Improvements are 1 - distance(adapted, obs) / distance(sim, obs): 0 is no better, 1 is perfect.
  jsd       Jensen-Shannon divergence, 100 bins, averaged over variables
  emd       earth mover's distance of 14 x 14 histograms, averaged over variable pairs
  joint     Jensen-Shannon divergence of 32 x 32 histograms, summed over variable pairs
  spectrum  mean absolute log ratio of the radial power spectra, summed over variables
Guards, which a generator that ignores its input or the physics fails:
  kept      correlation of sim and adapted 8 x 8 block means, less each block's time mean
  tail      worst relative error of a variable's 99.9th percentile, as a share of the obs range
  closure   RMS of cwp - lwp - iwp in the files' units, where those three exist
"""

import argparse
import json
from itertools import combinations
from pathlib import Path

import numpy as np
import ot
import xarray as xr

Fields = dict[str, np.ndarray]

CLOUD = ["cwp", "lwp", "iwp", "cerl", "ceri", "cod", "ptop", "tsurf", "clt"]


def unit_scale(sim: np.ndarray, obs: np.ndarray, adapted: np.ndarray) -> list[np.ndarray]:
    """Map one variable onto [0, 1] by the range of sim and obs; through log1p if non-negative."""
    fields = [x.astype("f8") for x in (sim, obs, adapted)]
    if min(np.nanmin(sim), np.nanmin(obs)) >= 0:
        fields = [np.log1p(np.maximum(x, 0)) for x in fields]
    low, high = min(map(np.nanmin, fields[:2])), max(map(np.nanmax, fields[:2]))
    return [np.clip((x - low) / (high - low), 0, 1).astype("f4") for x in fields]


def histogram(bins: int, *fields: np.ndarray) -> np.ndarray:
    valid = np.logical_and.reduce([np.isfinite(x) for x in fields])
    index = np.zeros(valid.sum(), dtype=np.int64)
    for x in fields:
        index = index * bins + np.minimum((x[valid] * bins).astype(np.int64), bins - 1)
    return np.bincount(index, minlength=bins ** len(fields)) / len(index)


def jsd(p: np.ndarray, q: np.ndarray) -> float:
    middle = (p + q) / 2
    return sum(float(np.sum(d[d > 0] * np.log(d[d > 0] / middle[d > 0]))) for d in (p, q)) / 2


def spectrum(field: np.ndarray) -> np.ndarray:
    _, height, width = field.shape
    anomaly = np.nan_to_num(field - np.nanmean(field, axis=(1, 2), keepdims=True))
    window = np.outer(np.hanning(height), np.hanning(width))
    power = (np.abs(np.fft.rfft2(anomaly * window)) ** 2).mean(axis=0)
    rings = min(height, width)
    k = np.hypot(*np.meshgrid(np.fft.rfftfreq(width), np.fft.fftfreq(height)))
    ring = np.rint(k * rings).astype(int).ravel()
    return np.log(np.bincount(ring, power.ravel()) / np.maximum(np.bincount(ring), 1) + 1e-20)[1 : rings // 2]


def block_anomalies(field: np.ndarray) -> np.ndarray:
    n, height, width = field.shape
    whole = np.nan_to_num(field[:, : height // 8 * 8, : width // 8 * 8])
    blocks = whole.reshape(n, height // 8, 8, width // 8, 8).mean(axis=(2, 4))
    return (blocks - blocks.mean(axis=0)).ravel()


def score(sim: Fields, obs: Fields, adapted: Fields) -> dict[str, float]:
    for name, field in adapted.items():
        if not np.array_equal(np.isfinite(field), np.isfinite(sim[name])):
            raise SystemExit(f"{name}: the adapted field's shape or missing cells differ from the input's")
    scaled = {name: unit_scale(sim[name], obs[name], adapted[name]) for name in sim}
    marginal, spectra, kept, tails = {}, [], [], []
    for name, (s, o, a) in scaled.items():
        hs, ho, ha = (histogram(100, x) for x in (s, o, a))
        marginal[name] = 1 - jsd(ha, ho) / jsd(hs, ho)
        spectra.append([np.abs(spectrum(x) - spectrum(o)).mean() for x in (s, a)])
        kept.append(np.corrcoef(block_anomalies(s), block_anomalies(a))[0, 1])
        low, high = np.nanpercentile(obs[name], [0.1, 99.9])
        tails.append(abs(np.nanpercentile(adapted[name], 99.9) - high) / (high - low))
    result = {"jsd": np.mean(list(marginal.values()))}
    if len(scaled) > 1:
        centres = np.indices((14, 14)).reshape(2, -1).T
        cost = ot.dist(centres, centres, metric="euclidean")
        emd, joint = [], []
        for first, second in combinations(scaled.values(), 2):
            hs, ho, ha = (histogram(14, x, y) for x, y in zip(first, second, strict=True))
            emd.append(1 - ot.emd2(ha, ho, cost) / ot.emd2(hs, ho, cost))
            hs, ho, ha = (histogram(32, x, y) for x, y in zip(first, second, strict=True))
            joint.append([jsd(hs, ho), jsd(ha, ho)])
        before, after = np.sum(joint, axis=0)
        result |= {"emd": np.mean(emd), "joint": 1 - after / before}
    before, after = np.sum(spectra, axis=0)
    result |= {"spectrum": 1 - after / before, "kept": np.mean(kept), "tail": max(tails)}
    if {"cwp", "lwp", "iwp"} <= adapted.keys():
        result["closure"] = np.sqrt(np.nanmean((adapted["cwp"] - adapted["lwp"] - adapted["iwp"]) ** 2))
    result |= {f"jsd_{name}": value for name, value in marginal.items()}
    return {key: round(float(value), 4) for key, value in result.items()}


def load(path: str | Path, names: list[str]) -> Fields:
    with xr.open_dataset(path, decode_times=False) as data:
        return {name: data[name].values for name in names}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs=3)
    parser.add_argument("--variables", default=",".join(CLOUD))
    args = parser.parse_args()
    print(json.dumps(score(*(load(path, args.variables.split(",")) for path in args.files))))
