"""Train with default settings, apply to held-out files, and let the referee score the result.

    python -m benchmarks.quality --cases scenes,noisy --seeds 0,1,2
    python -m benchmarks.quality --family consistency --cases scenes --seeds 0 --noise-levels 0.1,0.5,2

Finished runs are reused. All runs have one thread, so that their CPU seconds compare with those of benchmarks.peers.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import pipeline
from benchmarks import referee
from benchmarks.cases import CASES, case_folder
from benchmarks.rain_parts import with_parts_left_out
from benchmarks.referee import Fields
from benchmarks.stored import by_seed, save
from benchmarks.tasks import built

SCORES = ("jsd", "emd", "joint", "spectrum", "other_cut", "kept", "tail", "closure", "cpu_seconds")
METHODS = {"quantile": "sim2obs quantile mapping", "cyclegan": "sim2obs CycleGAN"}


def load(case: Path, name: str) -> Fields:
    with xr.open_dataset(case / "sim.nc", decode_times=False) as data:
        return referee.load(case / f"{name}.nc", ["pr"] if "pr" in data else referee.CLOUD)


def refereed(case: Path, adapted: Fields, split: str = "test") -> dict[str, float]:
    fields = load(case, f"sim_{split}"), load(case, f"obs_{split}"), adapted
    scores = referee.score(*fields)
    if case.name == "climate":
        # A window weights the middle of a global map. This puts there what was at the edge when the filter was fitted.
        rolled = ({name: np.roll(x, x.shape[2] // 2, axis=2) for name, x in each.items()} for each in fields)
        scores["other_cut"] = referee.score(*rolled)["spectrum"]
    return scores


def by_sim2obs(case: Path, label: str, **settings: Any) -> dict[str, float]:
    """The scores, and the CPU seconds from the files to the output."""
    files = {"sim": case / "sim.nc", "obs": case / "obs.nc", "input_path": case / "sim_test.nc"}
    task = pipeline.ApplyModel(**files, output_path=case / f"{label}.nc", threads=1, **settings)
    clock, started = case / f"{label}.seconds", time.process_time()
    if not task.complete():
        built(task)
        clock.write_text(str(time.process_time() - started))
    return refereed(case, load(case, label)) | {"cpu_seconds": float(clock.read_text())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--family", default="cyclegan", choices=["quantile", "cyclegan", "consistency"])
    parser.add_argument("--noise-levels", default="", help="Also score a consistency model at these.")
    args = parser.parse_args()

    seeds = [int(seed) for seed in args.seeds.split(",")]
    for name in args.cases.split(","):
        case = case_folder(args.folder, name)

        def settings(family: str, seed: int, case: Path = case) -> dict[str, Any]:
            trained = {} if family == "quantile" else {"seed": seed}
            return {"family": family, "folder": case / f"work-{family}{seed}", "noise_seed": seed, **trained}

        runs: dict[str, list[dict[str, float]]] = {}
        if args.family == "consistency":
            for level in (None, *filter(None, args.noise_levels.split(","))):
                runs[level or "from the spectra"] = [
                    by_sim2obs(case, f"consistency{s}-{level}", noise_level=level, **settings("consistency", s))
                    for s in seeds
                ]
        else:
            for family in dict.fromkeys(["quantile", args.family]):
                runs[METHODS[family]] = [by_sim2obs(case, f"{family}{s}", **settings(family, s)) for s in seeds]
            for seed in seeds if args.family == "cyclegan" and "pr" in load(case, "sim") else ():
                for method, adapted in with_parts_left_out(case, case / f"work-cyclegan{seed}", seed).items():
                    runs.setdefault(method, []).append(refereed(case, adapted))
        rows = [{"case": name, "method": method, **by_seed(each, SCORES)} for method, each in runs.items()]
        save("consistency" if args.family == "consistency" else "pooled", rows, labels=2)


if __name__ == "__main__":
    main()
