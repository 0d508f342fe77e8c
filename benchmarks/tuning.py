"""What sweeps gain on test data, and how soon they mend bad base settings. They start Ray, on loopback only.

    python -m benchmarks.tuning gain --cases stations,racmo --seeds 0,1,2
    python -m benchmarks.tuning recovery --cases ncep --seeds 0,1,2

Each sweep has a work folder of its own, so that none is helped by the runs of another.
"""

import argparse
import os
import time
from itertools import accumulate
from pathlib import Path
from typing import Any

import pipeline
from benchmarks.stored import save
from benchmarks.tasks import built
from benchmarks.tested import Case
from pipeline.evaluation.records import read_record
from pipeline.tuning.ledger import Ledger
from pipeline.tuning.results import read_summary

SHORT = {"steps_per_epoch": 100}
BAD = {"lr": 2e-5, "identity_lambda": 5, "dependence_lambda": 0.05, "smooth_cells": 3, "smooth_days": 365}
WIDE = {
    "lr": {"low": 1e-5, "high": 0.1, "log": True},
    "identity_lambda": {"low": 0.01, "high": 10, "log": True},
    "dependence_lambda": {"low": 0.03, "high": 10, "log": True},
    "smooth_cells": [0, 1, 3],
    "smooth_days": {"low": 5, "high": 365, "log": True},
}
SEARCHES = {"HyperOpt with ASHA": {}, "random search": {"searcher": "random", "trial_scheduler": "fifo"}}
SHARE = 0.3  # as a sweep chooses for ten years. It is given, so that the defaults are scored on the same
RECOVERED = 1.05  # times the defaults' error on the validation data


def swept(case: Case, label: str, seed: int, **settings: Any) -> tuple[pipeline.TuneSweep, dict[str, Any]]:
    started = time.perf_counter()
    sweep = built(pipeline.TuneSweep(**case.files, folder=case.path / label, seed=seed, noise_seed=seed, **settings))
    summary = read_summary(sweep.plan.folder)
    tuned = case.scores(case.adjusted(sweep.plan.folder.model, f"{label}-winner", seed))
    minutes = (time.perf_counter() - started) / 60
    return sweep, {
        "cores": len(os.sched_getaffinity(0)),
        "minutes": minutes,
        "trials": sum(summary["trials"].values()),
        "tuned": tuned,
    }


def gain(case: Case, seed: int, options: dict[str, Any]) -> None:
    label = f"gain-{options['candidates'] or 'alone'}-{seed}"
    sweep, row = swept(case, label, seed, **options)
    ledger, summary = Ledger.read(sweep.plan.folder.ledger), read_summary(sweep.plan.folder)
    # The sweep has trained this already.
    plain = built(pipeline.TrainCycleGAN(**case.files, folder=case.path / label, seed=seed, threads=1))
    base = case.adjusted(plain.model_path, f"{label}-base", seed)
    labels = {"case": case.path.name, "candidates": options["candidates"] or "", "seed": seed}
    ending = {"outcome": summary["final"]["outcome"], "winner": ledger.trials[summary["best_trial"]].values}
    save("tuning", [labels | row | {"defaults": case.scores(base)} | ending], labels=3)


def recovery(case: Case, seed: int, options: dict[str, Any]) -> None:
    shared = case.files | SHORT | {"seed": seed, "noise_seed": seed, "folder": case.path / "recovery", "threads": 1}
    defaults = built(pipeline.EvaluateJSD(**shared, validation_share=SHARE))
    goal = RECOVERED * read_record(defaults.metrics_path)["place_error"]
    errors = {"defaults": case.scores(case.adjusted(defaults.trained.model_path, f"recovery-{seed}", seed))["error"]}
    for number, (name, search) in enumerate(SEARCHES.items()):
        label = f"recovery-{number}-{seed}"
        sweep, row = swept(
            case, label, seed, **SHORT, **BAD, **search, **options, space=WIDE, repeats=0, validation_share=SHARE
        )
        errors["bad"] = case.scores(case.adjusted(sweep.base_trial.trained.model_path, f"{label}-base", seed))["error"]
        found = {"tuned": row["tuned"]["error"], "until": minutes_until(goal, Ledger.read(sweep.plan.folder.ledger))}
        save("recovery", [{"case": case.path.name, "method": name, "seed": seed} | row | errors | found], labels=3)


def minutes_until(goal: float, ledger: Ledger) -> float | None:
    """The sweep's time is dealt out to its trials by what each spent on training and scoring."""
    spent = list(accumulate(trial.metrics.get("duration") or 0 for trial in ledger.trials))
    good = (t for t in ledger.with_status("finished") if (t.metrics[ledger.metric] or goal) <= goal)
    return next((ledger.seconds / 60 * spent[trial.number] / spent[-1] for trial in good), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["gain", "recovery"])
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"))
    parser.add_argument("--cases", default="stations")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--time-budget", default="18m")
    parser.add_argument("--candidates")
    args = parser.parse_args()

    options = {"time_budget": args.time_budget, "candidates": args.candidates}
    for seed in map(int, args.seeds.split(",")):
        for name in args.cases.split(","):
            {"gain": gain, "recovery": recovery}[args.part](Case.named(args.folder, name), seed, options)


if __name__ == "__main__":
    main()
