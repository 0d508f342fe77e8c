"""What a sweep is asked to do, and the names of its files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pipeline.config.runtime import RuntimeConfig
from pipeline.config.sweep import SweepConfig
from pipeline.tuning.ledger import Metrics
from pipeline.tuning.space import Space


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def ledger(self) -> Path:
        return self.path / "ledger.json"

    @property
    def trials(self) -> Path:
        return self.path / "trials.csv"

    @property
    def rungs(self) -> Path:
        return self.path / "rungs.csv"

    @property
    def best(self) -> Path:
        return self.path / "best.yaml"

    @property
    def model(self) -> Path:
        return self.path / "model.pt"

    @property
    def summary(self) -> Path:
        return self.path / "sweep.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def log(self) -> Path:
        return self.path / "ray.log"

    @property
    def lock(self) -> Path:
        return self.path / ".lock"

    @property
    def stop_request(self) -> Path:
        """While this file exists, trials on every node save and stop."""
        return self.path / ".stop"

    @property
    def abort_message(self) -> Path:
        return self.path / ".abort"

    @property
    def tune_storage(self) -> Path:
        return self.path / ".tune"


class Runs(Protocol):
    """How trials are carried out. It has to be picklable."""

    def name(self, values: dict[str, Any]) -> str:
        """The name of the run that these settings make."""

    def score(self, values: dict[str, Any], epoch: int) -> Metrics:
        """Train up to `epoch`, going on from what exists, and score on the validation split."""


@dataclass(frozen=True)
class Plan:
    config: SweepConfig
    runtime: RuntimeConfig
    folder: SweepFolder
    fingerprint: str
    mode: str
    epochs: int
    seed: int
    space: Space
    base: dict[str, Any]  # the values that the searched settings have outside a sweep
    runs: Runs


Progress = Callable[[str, float], None]  # takes a line of text, and the share that is done
