"""Train with default settings, apply to held-out files, and let the referee score the result.

    python -m benchmarks.quality --cases scenes,noisy --seeds 0,1,2
    python -m benchmarks.quality --family consistency --cases scenes --seeds 0 --noise-levels 0.1,0.5,2

Prints a Markdown table of medians over the seeds, beside quantile mapping. Finished runs are reused.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import pipeline
from benchmarks import referee
from benchmarks.cases import CASES, case_folder
from benchmarks.tasks import built, print_table

SCORES = ("jsd", "emd", "joint", "spectrum", "kept", "tail", "closure")


def refereed(case: Path, label: str, **settings: Any) -> dict[str, float]:
    output = case / f"adapted-{label}.nc"
    files = {"sim": case / "sim.nc", "obs": case / "obs.nc", "input_path": case / "sim_test.nc", "output_path": output}
    built(pipeline.ApplyModel(**files, **settings))
    with xr.open_dataset(case / "sim.nc", decode_times=False) as data:
        names = ["pr"] if "pr" in data else referee.CLOUD
    scores = referee.score(
        *(referee.load(path, names) for path in (case / "sim_test.nc", case / "obs_test.nc", output))
    )
    print(case.name, label, json.dumps({key: scores[key] for key in SCORES if key in scores}), file=sys.stderr)
    return scores


def row(case: str, method: str, runs: list[dict[str, float]]) -> list[object]:
    return [case, method, *(np.median([run[key] for run in runs]) if key in runs[0] else "" for key in SCORES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--threads")
    parser.add_argument("--family", default="cyclegan")
    parser.add_argument("--noise-levels", default="", help="Also score a consistency model at these.")
    parser.add_argument("--config", help="Score these settings, such as a sweep's best.yaml, instead of the defaults.")
    args = parser.parse_args()

    shared = {"folder": args.folder, "threads": args.threads}
    ours, rows = shared | {"family": args.family, "config": args.config}, []
    for name in args.cases.split(","):
        case, seeds = case_folder(args.folder, name), args.seeds.split(",")
        rows.append(row(name, "quantile", [refereed(case, "quantile", family="quantile", **shared)]))
        rows.append(row(name, args.family, [refereed(case, f"{args.family}{s}", seed=s, **ours) for s in seeds]))
        for level in filter(None, args.noise_levels.split(",")):
            rows.append(
                row(name, f"at {level}", [refereed(case, f"at{level}", seed=seeds[0], noise_level=level, **ours)])
            )
    print_table(["Case", "Method", *SCORES], rows)


if __name__ == "__main__":
    main()
