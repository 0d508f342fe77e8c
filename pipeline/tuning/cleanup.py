"""Free the checkpoints of trials that will never go on. Their scores, histories and models stay."""

from pathlib import Path

from pipeline.cluster.lock import holder, locked
from pipeline.config.yaml_text import read_yaml
from pipeline.training.run_folder import RunFolder
from pipeline.tuning.ledger import Ledger
from pipeline.tuning.status import runs_in, sweeps_in


def spent_checkpoints(folder: Path) -> list[Path]:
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


def delete(files: list[Path]) -> None:
    for file in files:
        with locked(RunFolder(file.parent).lock):
            file.unlink(missing_ok=True)


def _origin(run: RunFolder) -> str | None:
    return read_yaml(run.config).get("init_from") if run.config.exists() else None
