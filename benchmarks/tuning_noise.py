"""How much of a trial's score is chance, which settings move it, and whether early rungs foretell the last.

    python -m benchmarks.tuning_noise --case stations --family cyclegan

Each run changes one setting. It is scored on its validation years as a trial is, and by the referee on the test years.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import pipeline
from benchmarks.local_cases import case_folder
from benchmarks.local_referee import score, summarised
from benchmarks.places import refereed
from benchmarks.stored import save
from benchmarks.tasks import built
from pipeline.evaluation.records import read_record

CHANGES = {
    "cyclegan": [
        *("seed=0", "seed=1", "seed=2"),
        *("identity_lambda=0.04", "identity_lambda=0.4", "lr=0.0005", "steps_per_epoch=130", "df_gen=12"),
        *("dependence_space=3", "dependence_time=3", "dependence_variables=3", "gan_lambda=0"),
    ],
    "quantile": [
        *("noise_seed=0", "noise_seed=1", "noise_seed=2"),
        *("smooth_days=15", "smooth_days=100", "smooth_shape_days=20", "smooth_shape_days=180"),
        *("smooth_cells=0", "smooth_cells=3", "pareto_tails=false"),
    ],
}
RUNGS = {"cyclegan": (1, 4, 9), "quantile": (None,)}
SEEDS = 3


def overall(scores: dict[str, float]) -> float:
    return float(np.sqrt(scores["marginals"] * scores["dependence"]))


def by_single_years(case: Path, folder: Path) -> list[float]:
    """The referee's score if only one test year were known, for each of them."""
    sides = [xr.load_dataset(path) for path in (case / "sim_test.nc", case / "obs_test.nc", folder / "sim_test.nc")]
    training = xr.load_dataset(case / "obs.nc")
    years = [(side["time"].dt.year + (side["time"].dt.month == 12)).values for side in sides]
    found = []
    for nth in range(min(len(np.unique(each)) for each in years) - 1):  # the last may be a lone December
        sim, obs, ours = (side.isel(time=y == np.unique(y)[nth]) for side, y in zip(sides, years, strict=True))
        found.append(overall(summarised(score(sim, obs, ours), floor=score(training, obs, training))))
    return found


def measured(case: Path, family: str, change: str, share: float) -> dict[str, Any]:
    settings = {"sim": case / "sim.nc", "obs": case / "obs.nc", "folder": case / "noise", "threads": 1}
    settings |= {"family": family, "set": change, "validation_share": share}
    pauses = [{"until_epoch": epoch} if epoch else {} for epoch in RUNGS[family]]
    rungs = [read_record(built(pipeline.EvaluateJSD(**settings, **pause)).metrics_path) for pause in pauses]
    output = case / f"{family}-{change}-{share}"
    built(pipeline.ApplyModel(**settings, input_path=case / "sim_test.nc", output_path=output / "sim_test.nc"))
    tested = refereed(case, output)
    return {
        "change": change,
        "rungs": [rung["place_error"] for rung in rungs],
        "pooled": rungs[-1]["score"],
        "years": by_single_years(case, output),
        "test": overall(tested),
    } | {key: tested[key] for key in ("marginals", "dependence", "kept")}


def in_short(runs: pd.DataFrame) -> dict[str, float]:
    """Spreads are standard deviations of logarithms, so they are shares of the score."""
    rungs, years, test = (np.log(np.array(runs[key].tolist())) for key in ("rungs", "years", "test"))
    # What a year does to all runs alike misleads no sweep.
    residuals = years - years.mean(axis=0) - years.mean(axis=1, keepdims=True) + years.mean()
    ranks = pd.DataFrame({"last": rungs[:, -1], "test": test, "pooled": -runs["pooled"], "first": rungs[:, 0]})
    agreement = ranks.assign(middle=rungs[:, len(rungs[0]) // 2]).corr("spearman")
    return {
        "seeds": rungs[:SEEDS, -1].std(ddof=1),
        "years": np.sqrt((residuals**2).sum() / np.prod(np.subtract(years.shape, 1))),
        "settings": test[SEEDS - 1 :].std(ddof=1),
        "seeds_on_test": test[:SEEDS].std(ddof=1),
        "with_test": agreement["last"]["test"],
        "pooled_with_test": agreement["pooled"]["test"],
    } | ({key: agreement["last"][key] for key in ("first", "middle")} if rungs.shape[1] > 1 else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--case", default="stations")
    parser.add_argument("--family", default="cyclegan", choices=list(CHANGES))
    parser.add_argument("--validation-share", type=float, default=0.3)
    args = parser.parse_args()

    case, runs = case_folder(args.folder, args.case), []
    labels = {"case": args.case, "family": args.family, "share": str(args.validation_share)}
    for change in CHANGES[args.family]:
        runs.append(run := measured(case, args.family, change, args.validation_share))
        shown = {key: run[key] for key in ("test", "marginals", "dependence", "kept")}
        save(
            "tuning_settings",
            [labels | {"change": change, "first": run["rungs"][0], "validation": run["rungs"][-1]} | shown],
            labels=4,
        )
    save("tuning_noise", [labels | in_short(pd.DataFrame(runs))], labels=3)


if __name__ == "__main__":
    main()
