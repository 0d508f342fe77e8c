"""What each method makes of the change that RACMO simulates from its historical run to RCP8.5, over Iberia in winter.

    python -m benchmarks.scenario --threads 1

By place, sim2obs corrects the change of each cell's mean, so that it holds by construction. That of the 98th
percentile does so only roughly, and nothing does with --keep-signal false.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

import pipeline
from benchmarks.local_cases import case_folder
from benchmarks.local_peers import METHODS
from benchmarks.places import NAMES
from benchmarks.stored import by_seed, save
from benchmarks.tasks import built

STATISTICS = {"mean": lambda x: x.mean(axis=0), "high": lambda x: np.quantile(x, 0.98, axis=0)}


def changes(past: xr.Dataset, future: xr.Dataset, cells: np.ndarray) -> dict[str, np.ndarray]:
    """By cell: in K for tas, and in % for pr."""
    found = {}
    for name in ("tas", "pr"):
        for label, statistic in STATISTICS.items():
            before, after = (statistic(each[name].values[:, cells].astype("f8")) for each in (past, future))
            found[f"{label}_{name}"] = 100 * (after / before - 1) if name == "pr" else after - before
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--threads")
    args = parser.parse_args()
    case, seeds = case_folder(args.folder, "racmo"), args.seeds.split(",")
    sim, obs, past, future = (xr.load_dataset(case / f"{n}.nc") for n in ("sim", "obs", "sim_test", "sim_future"))
    cells = obs["tas"].notnull().all("time").values
    simulated = changes(past, future, cells)

    def scored(adjust, **how) -> dict[str, float]:
        found = changes(adjust(past, **how), adjust(future, **how), cells)
        errors = {f"{key}_error": np.sqrt(np.mean((found[key] - simulated[key]) ** 2)) for key in found}
        return {key: each.mean() for key, each in found.items()} | errors

    def fitted(task, **settings):
        files = {"sim": case / "sim.nc", "obs": case / "obs.nc", "folder": args.folder, "threads": args.threads}
        return pipeline.load(built(task(**files, **settings)).model_path).adjust

    with warnings.catch_warnings(action="ignore"):
        runs = {NAMES["raw"]: [scored(lambda data: data)], NAMES["qdm"]: [scored(METHODS["qdm"](sim, obs))]}
    pooled, by_place = (fitted(pipeline.FitQuantileMapping, by_place=answer) for answer in ("no", "yes"))
    networks = {seed: fitted(pipeline.TrainCycleGAN, seed=seed) for seed in seeds}
    runs |= {
        f"{NAMES['quantile']}, pooled": [scored(pooled, noise_seed=seed) for seed in seeds],
        NAMES["quantile"]: [scored(by_place, noise_seed=seed) for seed in seeds],
        NAMES["default"]: [scored(adjust, noise_seed=seed) for seed, adjust in networks.items()],
        "with `--keep-signal false`": [scored(a, noise_seed=seed, keep_signal=False) for seed, a in networks.items()],
    }
    save("scenario", [{"method": method, **by_seed(each, each[0])} for method, each in runs.items()])


if __name__ == "__main__":
    main()
