"""Train random points of the reference space for a few steps on legacy tiles. Each must score, or fail as diverged.

Ray is started, on loopback only: python -m benchmarks.reference_space --points 50
"""

import argparse
from pathlib import Path

import pandas as pd

import pipeline
from benchmarks import exam_scenes
from benchmarks.tasks import built

FEW_STEPS = {"epochs": 3, "steps_per_epoch": 2, "batch_size": 2, "validation_steps": 2, "patience": None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench/reference"))
    parser.add_argument("--points", type=int, default=50)
    parser.add_argument("--max-concurrent-trials")
    args = parser.parse_args()
    if not (args.folder / "legacy.hdf5").exists():
        exam_scenes.write(args.folder, tiles=32, seed=0, test_tiles=2)
    sweep = pipeline.TuneSweep(
        config="reference",
        set=FEW_STEPS,
        dataset_folder=args.folder / "legacy.hdf5",
        folder=args.folder,
        searcher="random",
        trial_scheduler="fifo",
        num_samples=args.points + 1,  # trial 0 is not random
        max_concurrent_trials=args.max_concurrent_trials,
    )
    trials = pd.read_csv(built(sweep).plan.folder.trials).iloc[1:]
    scored, diverged = trials["mean_JSD_impr"].notna(), trials["cause"].astype(str).str.contains("diverged|not finite")
    print(f"Of {len(trials)} points, {scored.sum()} scored and {diverged.sum()} diverged.")
    if not (scored | diverged).all():
        raise SystemExit(f"Others failed: {trials['cause'][~(scored | diverged)].tolist()}")


if __name__ == "__main__":
    main()
