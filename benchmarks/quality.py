"""Train with default settings, apply to held-out files, and let the referee score the result.

    python -m benchmarks.quality --cases scenes,noisy --seeds 0,1,2

Prints a Markdown table of medians over the seeds, beside quantile mapping. Finished runs are reused.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import luigi
import numpy as np
import xarray as xr

import pipeline
from benchmarks import referee
from benchmarks.cases import CASES, case_folder

SCORES = ("jsd", "emd", "joint", "spectrum", "kept", "tail", "closure")


def refereed(case: Path, label: str, **settings: Any) -> dict[str, float]:
    output = case / f"adapted-{label}.nc"
    files = {"sim": case / "sim.nc", "obs": case / "obs.nc", "input_path": case / "sim_test.nc", "output_path": output}
    task = pipeline.ApplyModel(**files, **settings)
    luigi.build([task], local_scheduler=True)
    if not task.complete():
        raise SystemExit(f"{case.name}, {label}: ApplyModel failed")
    with xr.open_dataset(case / "sim.nc", decode_times=False) as data:
        names = ["pr"] if "pr" in data else referee.CLOUD
    scores = referee.score(
        *(referee.load(path, names) for path in (case / "sim_test.nc", case / "obs_test.nc", output))
    )
    print(case.name, label, json.dumps({key: scores[key] for key in SCORES if key in scores}), file=sys.stderr)
    return scores


def row(case: str, method: str, runs: list[dict[str, float]]) -> str:
    medians = [f"{np.median([run[key] for run in runs]):.3f}" if key in runs[0] else "" for key in SCORES]
    return f"| {' | '.join([case, method, *medians])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--threads")
    parser.add_argument("--config", help="Score these settings, such as a sweep's best.yaml, instead of the defaults.")
    args = parser.parse_args()

    shared = {"folder": args.folder, "threads": args.threads}
    lines = [f"| Case | Method | {' | '.join(SCORES)} |", "|---" * (2 + len(SCORES)) + "|"]
    for name in args.cases.split(","):
        case = case_folder(args.folder, name)
        lines.append(row(name, "quantile mapping", [refereed(case, "quantile", family="quantile", **shared)]))
        runs = [refereed(case, f"seed{s}", seed=s, config=args.config, **shared) for s in args.seeds.split(",")]
        lines.append(row(name, "CycleGAN", runs))
    print("\n".join(lines))


if __name__ == "__main__":
    main()
