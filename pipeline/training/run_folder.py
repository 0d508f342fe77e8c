"""The names of a run's files."""

from dataclasses import dataclass
from pathlib import Path


def runs_folder(work: Path) -> Path:
    """Where a work folder keeps its runs: `runs`, or `trained` if the work folder is itself called runs."""
    existing = (work / name for name in ("runs", "trained") if (work / name).is_dir())
    return next(existing, work / ("trained" if work.name == "runs" else "runs"))


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def state(self) -> Path:
        return self.path / "state.pt"

    @property
    def previous_state(self) -> Path:
        return self.path / "state.previous.pt"

    @property
    def record(self) -> Path:
        return self.path / "run.json"

    @property
    def lock(self) -> Path:
        return self.path / ".lock"

    @property
    def history(self) -> Path:
        return self.path / "history.csv"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    def half_written(self) -> list[Path]:
        """The checkpoints that were being written when a process was killed."""
        return sorted(self.path.glob(".state.*.partial.pt"))

    def epochs_done(self) -> int:
        return len(self.history.read_bytes().splitlines()) - 1 if self.history.exists() else 0

    def model(self, epoch: int) -> Path:
        return self.path / f"epoch-{epoch:04d}" / "model.pt"

    def snapshot(self, epoch: int) -> Path:
        return self.path / "snapshots" / f"epoch-{epoch:04d}.pt"

    def last_model(self, epoch: int) -> Path:
        """The last epoch's model file. It is written only if `model` holds an earlier, better epoch."""
        return self.model(epoch).with_name("last.pt")
