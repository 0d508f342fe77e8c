"""The names of a run's files."""

from dataclasses import dataclass
from pathlib import Path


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
    def history(self) -> Path:
        return self.path / "history.csv"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    def model(self, epoch: int) -> Path:
        return self.path / f"epoch-{epoch:04d}" / "model.pt"
