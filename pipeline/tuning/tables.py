"""The ledger as CSV files, which are kept up to date while a sweep runs."""

import csv
import json
from pathlib import Path
from typing import Any

from pipeline.files import atomic
from pipeline.tuning.ledger import Ledger
from pipeline.tuning.plan import SweepFolder


def write_tables(ledger: Ledger, folder: SweepFolder) -> None:
    metrics = dict.fromkeys(name for trial in ledger.trials for scores in trial.rungs.values() for name in scores)
    trials = [
        {"trial": trial.number, "status": trial.status, "epochs": trial.epochs, "cause": trial.cause, "run": trial.run}
        | (metrics | trial.metrics)
        | {f"config/{name}": _cell(value) for name, value in trial.values.items()}
        for trial in ledger.trials
    ]
    rungs = [
        {"trial": trial.number, "epoch": epoch} | metrics | scores
        for trial in ledger.trials
        for epoch, scores in sorted(trial.rungs.items())
    ]
    _write_csv(folder.trials, trials)
    _write_csv(folder.rungs, rungs)


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def _write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    with atomic(path) as aside, aside.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0] if rows else ["trial"], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
