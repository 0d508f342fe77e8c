"""Draw clips that are like real series, and score them on their test blocks. The referee shares no code with sim2obs.

    python -m benchmarks.generation --cases era5,eobs --seeds 0,1,2

Errors are given over those of a second sample of real data, which is the series that the model was given.
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.fft import dctn, idctn
from scipy.spatial.distance import cdist

import pipeline
from benchmarks.sequences import Sequence, stretches
from benchmarks.stored import by_seed, save
from benchmarks.tables import ROOT
from benchmarks.tasks import built, training_minutes

LENGTH, COUNT = 8, 512
LEVELS = np.linspace(0.02, 0.98, 25)
Clips = np.ndarray  # (clips, frames, y, x)
Sample = tuple[Clips, np.ndarray]  # with the hour of each frame


def clips_of(series: xr.DataArray) -> Sample:
    found = [part[first : first + LENGTH] for part in stretches(series) for first in range(len(part) - LENGTH + 1)]
    return np.stack(found), np.stack([each["time"].dt.hour for each in found])


def drawn(samples: xr.Dataset, name: str) -> Sample:
    return samples[name].values, (samples["hour"] + samples["step"]).round().astype(int).values % 24


def spectrum(anomalies: Clips) -> np.ndarray:
    """The log of the power in rings, from waves of the map's size to those of two cells. The sea counts as zero."""
    rows, columns = anomalies.shape[2:]
    centred = np.nan_to_num(anomalies - np.nanmean(anomalies, axis=(2, 3), keepdims=True))
    power = (np.abs(np.fft.fft2(centred * np.outer(np.hanning(rows), np.hanning(columns)))) ** 2).mean(axis=(0, 1))
    rings = np.round(np.hypot(*np.meshgrid(np.fft.fftfreq(columns), np.fft.fftfreq(rows))) * min(rows, columns))
    return np.log([power[rings == ring].mean() for ring in range(1, min(rows, columns) // 2 + 1)])


def checker(anomalies: Clips) -> float:
    """A grid of blocks makes the steps between some rows or columns larger than between their neighbours."""
    steps = (np.nanmean(np.diff(anomalies, axis=axis) ** 2, axis=(0, 1, 5 - axis)) for axis in (2, 3))
    return float(np.sqrt(np.nanmean(np.concatenate([np.diff(np.log(each), 2) for each in steps]) ** 2)))


def described(sample: Sample, cycle: np.ndarray) -> dict[str, np.ndarray]:
    """`cycle` is the training mean of each hour and cell."""
    (clips, hours), anomalies = sample, sample[0] - cycle[sample[1]]
    before, after = (each - each.mean(axis=(0, 1)) for each in (anomalies[:, :-1], anomalies[:, 1:]))
    by_hour = np.stack([clips[hours == hour].mean(axis=0) for hour in np.unique(hours)])
    return {
        "cells": np.quantile(clips, LEVELS, axis=(0, 1)),
        "spectrum": spectrum(anomalies),
        "lag": (before * after).mean(axis=(0, 1)) / (before.std(axis=(0, 1)) * after.std(axis=(0, 1))),
        **({"cycle": by_hour - by_hour.mean(axis=0)} if len(by_hour) > 1 else {}),
    }


def nearest(clips: Clips, training: Clips) -> float:
    """The median distance to the nearest training clip."""
    ours, theirs = (np.nan_to_num(each).reshape(len(each), -1) for each in (clips[:: -(-len(clips) // 64)], training))
    return float(np.median(cdist(ours, theirs).min(axis=1)))


def cycle_of(train: Sample) -> np.ndarray:
    """The mean map of each hour. Daily data have only one."""
    clips, hours = train
    return np.stack([clips[hours == (hour if hour in hours else hours[0, 0])].mean(axis=0) for hour in range(24)])


def scores(sample: Sample, train: Sample, test: Sample) -> dict[str, float]:
    cycle = cycle_of(train)
    ours, floor, real = (described(each, cycle) for each in (sample, train, test))
    errors = {
        key: np.sqrt(np.nanmean((ours[key] - real[key]) ** 2) / np.nanmean((floor[key] - real[key]) ** 2))
        for key in real
    }
    blocks = checker(sample[0] - cycle[sample[1]]) / checker(test[0] - cycle[test[1]])
    return errors | {"checker": blocks, "nearest": nearest(sample[0], train[0]) / nearest(test[0], train[0])}


def gaussian_anomalies(train: Sample, rng: np.random.Generator) -> Sample:
    """Added to the usual map, with the spectrum and the persistence of each cosine mode. It needs no normal scores."""
    cycle, some = cycle_of(train), rng.integers(len(train[0]), size=COUNT)
    modes = dctn(np.nan_to_num(train[0] - cycle[train[1]]), axes=(2, 3), norm="ortho")
    power = np.mean(modes**2, axis=(0, 1))
    kept = 1 - np.mean(np.diff(modes, axis=1) ** 2, axis=(0, 1)) / (2 * power)
    noise = rng.standard_normal((COUNT, *modes.shape[1:]))
    for frame in range(1, LENGTH):
        noise[:, frame] = kept * noise[:, frame - 1] + np.sqrt(1 - kept**2) * noise[:, frame]
    clips = cycle[train[1][some]] + idctn(noise * np.sqrt(power), axes=(2, 3), norm="ortho")
    return clips.clip(min=0 if np.nanmin(train[0]) == 0 else None), train[1][some]


def draw(real: Sample, made: dict[str, Sample]) -> None:
    """For each series, its first clip that begins at six."""
    rows = {"ERA5, held out": real, **made}
    figure = Figure(figsize=(8, 1.45 * len(rows) + 0.3), layout="constrained")
    for axes, (name, (clips, hours)) in zip(figure.subplots(len(rows), 4), rows.items(), strict=True):
        at = int((hours[:, 0] == 6).argmax())
        for ax, frame in zip(axes, (0, 2, 4, 7), strict=True):
            image = ax.imshow(clips[at, frame] - 273.15, origin="lower", cmap="RdYlBu_r", vmin=0, vmax=15)
            ax.set(xticks=[], yticks=[], xlabel=f"{hours[at, frame]}:00" if name == list(rows)[-1] else "")
        axes[0].set_ylabel(name, fontsize="small")
    figure.colorbar(image, ax=figure.axes, label="temperature, °C", extend="both")
    figure.savefig(ROOT / "docs" / "generation.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--cases", default="era5,eobs")
    parser.add_argument("--seeds", default="0,1,2")
    args = parser.parse_args()
    for case in (Sequence.named(args.folder, name) for name in args.cases.split(",")):
        settings = {"obs": case.train, "folder": case.path / "work", "threads": 1}
        runs = [built(pipeline.TrainTGAN(**settings, seed=seed)) for seed in args.seeds.split(",")]
        samples = {
            method: [
                pipeline.load(run.model_path).sample(count=COUNT, noise_seed=i, **how) for i, run in enumerate(runs)
            ]
            for method, how in (("`--instead gaussian`", {"instead": "gaussian"}), ("sim2obs TGAN", {}))
        }
        for name, series in xr.load_dataset(case.train).items():
            train, test = clips_of(series), clips_of(xr.load_dataset(case.test)[name])
            made = {
                "Gaussian anomalies": [gaussian_anomalies(train, np.random.default_rng(i)) for i in range(len(runs))]
            }
            made |= {method: [drawn(each, name) for each in by_run] for method, by_run in samples.items()}
            for method, by_run in made.items():
                found = [scores(each, train, test) for each in by_run]
                minutes = {"minutes": list(map(training_minutes, runs))} if "TGAN" in method else {}
                save(
                    "generation",
                    [{"case": f"{case.path.name}, {name}", "method": method} | by_seed(found, found[0]) | minutes],
                    2,
                )
        if case.path.name == "era5":
            draw(test, {method: made[method][0] for method in ("Gaussian anomalies", "sim2obs TGAN")})


if __name__ == "__main__":
    main()
