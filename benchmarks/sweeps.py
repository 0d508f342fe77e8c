"""What a 16-trial sweep spends, on the synthetic exam scenes. It starts Ray, on loopback only."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import pipeline
from benchmarks.cases import case_folder
from benchmarks.tasks import Row, built
from pipeline.evaluation.records import read_record
from pipeline.tuning.ledger import Ledger
from pipeline.tuning.results import read_summary

SWEEP = {"num_samples": 16, "max_concurrent_trials": 1, "threads": 1, "repeats": 0}


def overhead(folder: Path) -> Iterator[Row]:
    """With the default model, one trial at a time, and a gentle ASHA."""
    case = case_folder(folder, "scenes")
    files = {"sim": case / "sim.nc", "obs": case / "obs.nc", "folder": tempfile.mkdtemp(prefix="sweep-", dir=folder)}
    built(pipeline.PrepareData(**files))
    started, sweep = time.perf_counter(), built(pipeline.TuneSweep(**files, **SWEEP, reduction_factor=3))
    wall, summary = time.perf_counter() - started, read_summary(sweep.plan.folder)
    training = sum(pd.read_csv(path)["seconds"].sum() for path in Path(files["folder"]).glob("runs/*/history.csv"))
    yield (
        "All but training, in a sweep",
        f"{wall - training:.0f} s",
        f"{wall:.0f} s in all",
        f"{1 - training / wall:.0%}",
    )
    yield _epochs("with a reduction factor of 3", summary)


def asha(folder: Path) -> Iterator[Row]:
    """At the demo's size, because every stopped trial is then run to its end."""
    sweep = built(pipeline.TuneSweep(config="demo", folder=folder, **SWEEP))
    summary, plan = read_summary(sweep.plan.folder), sweep.plan
    yield _epochs("at the demo's size", summary)
    ours = summary["best_by"]["score"]["value"]
    ended = (
        pipeline.EvaluateJSD(set=sweep.base_trial.resolved() | t.values) for t in Ledger.read(plan.folder.ledger).trials
    )
    best = max(read_record(built(task).metrics_path)["score"] for task in ended)
    yield "Best score under ASHA", f"{ours:.4f}", f"{best:.4f} with all trials run to the end", f"{ours - best:+.4f}"


def _epochs(size: str, summary: dict) -> Row:
    trained, planned = summary["epochs_trained"], summary["epochs_planned"]
    return f"Epochs under ASHA, {size}", str(trained), f"{planned} for all trials", f"{trained / planned:.0%}"
