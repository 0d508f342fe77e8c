"""What a work folder holds: each sweep and run, how far it is, its best score, and what can be freed."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pipeline.cluster.lock import holder, locked
from pipeline.config.yaml_text import read_yaml
from pipeline.errors import ConfigError, Sim2ObsError
from pipeline.training.run_folder import RunFolder, runs_folder
from pipeline.tuning.ledger import Ledger
from pipeline.tuning.plan import SweepFolder
from pipeline.tuning.results import read_summary
from pipeline.workflow.staleness import rewritten_inputs

Cells = Sequence[str]


def sweeps_in(folder: Path) -> list[SweepFolder]:
    if not folder.is_dir():
        raise ConfigError(f"{folder}: there is no such work folder. Give --folder.")
    return [SweepFolder(path.parent) for path in sorted(folder.glob("sweeps/*/ledger.json"))]


def runs_in(folder: Path) -> list[RunFolder]:
    return [RunFolder(path) for path in sorted(runs_folder(folder).glob("*/"))]


def status(folder: Path) -> str:
    sweeps = [_row(sweep.path, _sweep_row) for sweep in sweeps_in(folder)]
    runs = [_row(run.path, _run_row) for run in runs_in(folder)]
    tables = [
        _table(("sweep", "state", "trials", "best"), sweeps),
        _table(("run", "state", "epochs", "best"), runs),
    ]
    return "\n\n".join(filter(None, tables)) or f"{folder} has no runs or sweeps."


def spent_checkpoints(folder: Path) -> list[Path]:
    """The checkpoints of trials that will never go on. Deleting them loses no score, history or model."""
    ended_at: dict[str, int] = {}  # by run: the last epoch that an ended trial can have trained
    wanted = set()
    for sweep in sweeps_in(folder):
        ledger = Ledger.read(sweep.ledger)
        for trial in ledger.trials:
            if trial.status in ("stopped", "failed") and trial is not ledger.best():
                last = trial.epochs if trial.status == "stopped" else ledger.epochs - 1
                ended_at[trial.run] = max(last, ended_at.get(trial.run, 0))
            else:
                wanted.add(trial.run)
    runs = runs_in(folder)
    wanted |= {Path(origin).name for run in runs if (origin := _origin(run))}
    return [
        file
        for run in runs
        if run.path.name in ended_at.keys() - wanted
        and run.epochs_done() <= ended_at[run.path.name]  # or else someone has taken it further
        and not holder(run.lock)
        for file in [*sorted(run.path.glob("state.*")), *run.half_written()]
    ]


def delete_checkpoints(files: list[Path]) -> None:
    for file in files:
        with locked(RunFolder(file.parent).lock):
            file.unlink(missing_ok=True)


def _origin(run: RunFolder) -> str | None:
    return read_yaml(run.config).get("init_from") if run.config.exists() else None


def _row(path: Path, cells: Callable[[Path], Cells]) -> Cells:
    try:
        return (path.name, *cells(path))
    except (Sim2ObsError, OSError, ValueError, KeyError) as error:
        return path.name, "unreadable", "", str(error)


def _sweep_row(path: Path) -> Cells:
    sweep = SweepFolder(path)
    ledger = Ledger.read(sweep.ledger)
    best = ledger.trials[read_summary(sweep)["best_trial"]] if sweep.summary.exists() else ledger.best()
    ended = len(ledger.with_status("finished", "stopped", "failed"))
    has_failed = ledger.trials and len(ledger.with_status("failed")) == len(ledger.trials)
    return (
        _state(sweep.lock, "finished" if sweep.report.exists() else "failed" if has_failed else "paused"),
        f"{ended}/{ledger.trial_limit}" if ledger.trial_limit else str(ended),
        f"{ledger.metric} {best.metrics[ledger.metric]:.4f} (trial {best.number})" if best else "",
    )


def _run_row(path: Path) -> Cells:
    run = RunFolder(path)
    planned = int(read_yaml(run.config)["epochs"]) if run.config.exists() else 0
    scores = [json.loads(file.read_bytes()) for file in path.glob("epoch-*/**/metrics.json")]
    best = max((each for each in scores if each.get("score") is not None), key=lambda each: each["score"], default=None)
    return (
        _state(run.lock, "finished" if run.model(planned).exists() else "paused"),
        f"{run.epochs_done()}/{planned}" if planned else "",
        f"score {best['score']:.4f} (epoch {best['epoch']})" if best else "",
    )


def _state(lock: Path, otherwise: str) -> str:
    owner = holder(lock)
    return f"running ({owner})" if owner else "outdated" if rewritten_inputs(lock.parent) else otherwise


def _table(heading: Cells, rows: Iterable[Cells]) -> str:
    lines = [heading, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(heading))]
    text = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return text if len(lines) > 1 else ""
