"""Fill gaps and holes in real series, and score that on their test blocks. The baselines share no code with sim2obs.

python -m benchmarks.filling --cases brisbane,netherlands,era5 --seeds 0,1,2
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import xarray as xr
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from scipy.ndimage import map_coordinates

import pipeline
from benchmarks.sequences import Sequence, stretches
from benchmarks.stored import by_seed, save
from benchmarks.tables import ROOT
from benchmarks.tasks import built, training_minutes

MEMBERS, WINDOWS = 10, 24
MISSING = {"gap": 3, "swath": 1}  # frames, with two known ones on each side
BLOCKS = {"brisbane": 12, "netherlands": 8, "era5": 16}  # so that a block of validation data holds a clip
Frames = np.ndarray  # (frames, y, x)


def windows(test: xr.DataArray, kind: str) -> Iterator[tuple[xr.DataArray, np.ndarray]]:
    """Each with the mask of what is hidden."""
    length = MISSING[kind] + 4
    found = [part[first : first + length] for part in stretches(test) for first in range(len(part) - length + 1)]
    for number, window in enumerate(found[:: -(-len(found) // WINDOWS) | 1]):
        hidden, (y, x) = np.zeros(window.shape, dtype=bool), np.indices(window.shape[1:])
        across = (x / x.max() + (y / y.max() - 0.5) * 0.3 * (-1) ** number) - (0.3, 0.5, 0.7)[number % 3]
        hidden[2:-2] = True if kind == "gap" else np.abs(across) < 0.1
        yield window, hidden


def blended(frames: Frames, velocity: np.ndarray | None = None) -> Frames:
    """Between the second frame and the last but one, which are first moved along `velocity`."""
    span, cells, made = len(frames) - 3, np.indices(frames.shape[1:]), frames.copy()
    for step in range(1, span):
        total = weights = 0.0
        for end, steps, weight in ((frames[1], step, span - step), (frames[-2], step - span, step)):
            origins = cells if velocity is None else cells - steps * velocity
            is_inside = ((origins > -0.5) & (origins < np.array(end.shape)[:, None, None] - 0.5)).all(axis=0)
            total = total + weight * (is_inside + 0.02) * map_coordinates(end, origins, order=1, mode="nearest")
            weights = weights + weight * (is_inside + 0.02)
        made[1 + step] = total / weights
    return made


def velocity_of(frames: Frames) -> np.ndarray:
    """From the pairs on both sides. On training steps, it was among the best of eight methods in two libraries."""
    images = np.arcsinh(frames[[0, 1, -2, -1]] / (frames[[0, 1, -2, -1]].std() + 1e-9))
    images = (255 * (images - images.min()) / (np.ptp(images) + 1e-9)).astype("u1")
    flows = [cv2.calcOpticalFlowFarneback(*images[i : i + 2], None, 0.5, 4, 31, 5, 5, 1.1, 0) for i in (0, 2)]
    return np.mean(flows, axis=0).transpose(2, 0, 1)[::-1]


def baselines(window: xr.DataArray, cycle: xr.DataArray | None) -> dict[str, Frames]:
    usual = 0 if cycle is None else cycle.sel(hour=window["time"].dt.hour).values
    anomalies = window.values - usual
    with_cycle = {} if cycle is None else {"blend of anomalies": usual + blended(anomalies)}
    return {
        "linear blend": blended(window.values),
        **with_cycle,
        "optical flow": usual + blended(anomalies, velocity_of(anomalies)),
    }


def roughness(frames: np.ndarray, hidden: np.ndarray) -> float:
    """The RMS difference between hidden neighbours."""
    along_y, along_x = (hidden[..., 1:, :] & hidden[..., :-1, :]), (hidden[..., 1:] & hidden[..., :-1])
    steps = [np.diff(frames, axis=-2)[..., along_y], np.diff(frames, axis=-1)[..., along_x]]
    return float(np.sqrt(np.mean(np.concatenate(steps, axis=-1) ** 2)))


def scores(members: np.ndarray, truth: np.ndarray, hidden: np.ndarray, usual: np.ndarray | int) -> dict[str, float]:
    """`members` have a first axis more than the others. Sharpness leaves out the terrain."""
    made, real = members[:, hidden], truth[hidden]
    rmse = np.sqrt(np.mean((made.mean(axis=0) - real) ** 2))
    crps = np.abs(made - real).mean() - np.mean([np.abs(made - one).mean() for one in made]) / 2
    sharpness = roughness(members - usual, hidden) / roughness(truth - usual, hidden)
    spread = {"spread": np.sqrt(made.var(axis=0).mean()) / rmse} if len(made) > 1 else {}
    return {"rmse": rmse, "crps": crps, "sharpness": sharpness} | spread


def measure(case: Sequence, models: list[pipeline.Model], minutes: list[float]) -> Iterator[dict]:
    train, test = (xr.load_dataarray(path) for path in (case.train, case.test))
    cycle = train.groupby("time.hour").mean() if np.ptp(train["time"].values) > np.timedelta64(7, "D") else None
    for kind in MISSING:
        given, masks = zip(*windows(test, kind), strict=True)
        truth, hidden = np.stack(given), np.stack(masks)
        usual = 0 if cycle is None else np.stack([cycle.sel(hour=each["time"].dt.hour) for each in given])
        others = [baselines(window, cycle) for window in given]
        made = {name: [np.stack([each[name] for each in others])[None]] for name in others[0]}
        holed = [window.where(~mask) for window, mask in zip(given, masks, strict=True)]
        made["sim2obs, ten members"] = [
            np.stack(
                [
                    model.fill_gaps(each, decoding="top_k", members=MEMBERS)[test.name].transpose("member", ...)
                    for each in holed
                ],
                axis=1,
            )
            for model in models
        ]
        linear = scores(made["linear blend"][0], truth, hidden, usual)["rmse"]
        for name, by_model in made.items():
            found = [scores(members, truth, hidden, usual) for members in by_model]
            row = by_seed([each | {"ratio": each["rmse"] / linear} for each in found], [*found[0], "ratio"])
            yield (
                {"case": case.path.name, "hidden": kind, "method": name}
                | row
                | ({"minutes": minutes} if "sim2obs" in name else {})
            )
        if not all((members[:, ~hidden] == truth[~hidden]).all() for members in made["sim2obs, ten members"]):
            raise SystemExit("A given value has changed.")
        if (case.path.name, kind) == ("brisbane", "gap"):
            draw(truth[2], {name: by_model[0][:, 2] for name, by_model in made.items()})


def draw(truth: Frames, made: dict[str, np.ndarray]) -> None:
    """The middle of one gap."""
    ours = made["sim2obs, ten members"][:, 3]
    maps = {
        "given, 20 minutes before": truth[1],
        "hidden": truth[3],
        "given, 20 minutes after": truth[5],
        "linear blend": made["linear blend"][0, 3],
        "sim2obs, mean of ten": ours.mean(axis=0),
        "sim2obs, one member": ours[0],
    }
    figure = Figure(figsize=(7.6, 4.9), layout="constrained")
    for ax, (title, rain) in zip(figure.subplots(2, 3).flat, maps.items(), strict=True):
        image = ax.imshow(rain, cmap="YlGnBu", norm=PowerNorm(0.5, 0, 60))
        ax.set(xticks=[], yticks=[])
        ax.set_title(title, fontsize="medium")
    figure.colorbar(image, ax=figure.axes, label="rain, mm/h", extend="max", shrink=0.7)
    figure.savefig(ROOT / "docs" / "filling.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--cases", default=",".join(BLOCKS))
    parser.add_argument("--seeds", default="0,1,2")
    args = parser.parse_args()
    for name in args.cases.split(","):
        case = Sequence.named(args.folder, name)
        settings = {"obs": case.train, "folder": case.path / "work", "split_blocks": BLOCKS[name], "threads": 1}
        runs = [built(pipeline.TrainFrameModel(**settings, seed=seed)) for seed in args.seeds.split(",")]
        models = [pipeline.load(run.model_path) for run in runs]
        save("filling", measure(case, models, list(map(training_minutes, runs))), labels=3)


if __name__ == "__main__":
    main()
