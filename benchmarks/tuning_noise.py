"""How much of a trial's score is chance, which settings move it, and whether early rungs foretell the last.

    python -m benchmarks.tuning_noise --case stations --family cyclegan

Each run changes one setting. It is scored on its validation data as a trial is, and by the referee on the test data.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pipeline
from benchmarks.stored import save
from benchmarks.tasks import built
from benchmarks.tested import Case
from pipeline.evaluation.records import read_record

SEEDS = ("seed=0", "seed=1", "seed=2")
CHANGES = {
    "cyclegan": [
        *SEEDS,
        *("identity_lambda=0.04", "identity_lambda=0.4", "lr=0.0005", "steps_per_epoch=130", "df_gen=12"),
        *("dependence_space=3", "dependence_time=3", "dependence_variables=3", "gan_lambda=0"),
    ],
    "quantile": [
        *("noise_seed=0", "noise_seed=1", "noise_seed=2"),
        *("smooth_days=15", "smooth_days=100", "smooth_shape_days=20", "smooth_shape_days=180"),
        *("smooth_cells=0", "smooth_cells=3", "pareto_tails=false"),
    ],
    "pooled": [
        *SEEDS,
        "identity_lambda=0.05",
        "lr=0.005",
        "sliced_lambda=2",
        "spectrum_lambda=3",
        "steps_per_epoch=130",
    ],
}
RUNGS = {"cyclegan": (1, 4, 9), "quantile": (None,)}


def measured(case: Case, family: str, change: str, share: str) -> dict[str, Any]:
    settings = case.files | {"folder": case.path / "noise", "threads": 1, "validation_share": share}
    pauses = [{"until_epoch": epoch} if epoch else {} for epoch in RUNGS[family]]
    tasks = [built(pipeline.EvaluateJSD(**settings, family=family, set=change, **pause)) for pause in pauses]
    rungs = [read_record(task.metrics_path) for task in tasks]
    output = case.adjusted(
        tasks[-1].trained.model_path, f"noise-{family}-{change}-{share}", tasks[-1].resolved()["noise_seed"]
    )
    errors = [rung["place_error"] if case.has_places else 1 - rung["score"] for rung in rungs]
    return {"rungs": errors, "parts": case.errors_of_parts(output)} | case.scores(output)


def in_short(runs: pd.DataFrame) -> dict[str, float]:
    """Spreads are standard deviations of logarithms, so they are shares of the error."""
    rungs, parts, test = (np.log(np.array(runs[key].tolist())) for key in ("rungs", "parts", "error"))
    # What a part of the data does to all runs alike misleads no sweep.
    residuals = parts - parts.mean(axis=0) - parts.mean(axis=1, keepdims=True) + parts.mean()
    ranks = {"last": rungs[:, -1], "test": test, "first": rungs[:, 0], "middle": rungs[:, len(rungs[0]) // 2]}
    agreement = pd.DataFrame(ranks).corr("spearman")["last"]
    return {
        "seeds": rungs[: len(SEEDS), -1].std(ddof=1),
        "sample": np.sqrt((residuals**2).sum() / np.prod(np.subtract(parts.shape, 1))),
        "seeds_on_test": test[: len(SEEDS)].std(ddof=1),
        "settings": test[len(SEEDS) - 1 :].std(ddof=1),
        "with_test": agreement["test"],
    } | ({key: agreement[key] for key in ("first", "middle")} if rungs.shape[1] > 1 else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--case", default="stations")
    parser.add_argument("--family", default="cyclegan", choices=list(RUNGS))
    parser.add_argument("--validation-share", default="0.125")
    args = parser.parse_args()

    case, runs = Case.named(args.folder, args.case), []
    labels = {"case": args.case, "family": args.family, "share": args.validation_share}
    for change in CHANGES[args.family if case.has_places else "pooled"]:
        runs.append(run := measured(case, args.family, change, args.validation_share))
        shown = {key: value for key, value in run.items() if key not in ("rungs", "parts")}
        save("tuning_settings", [labels | {"change": change, "rungs": run["rungs"]} | shown], labels=4)
    save("tuning_noise", [labels | in_short(pd.DataFrame(runs))], labels=3)


if __name__ == "__main__":
    main()
