"""What a sweep is asked to do, the names of its files, and the checks that come before Ray starts."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from pipeline.config.runtime import RuntimeConfig
from pipeline.config.sweep import SweepConfig
from pipeline.config.training import FamilyConfig, TrainingConfig
from pipeline.errors import ConfigError, nearest_hint
from pipeline.tuning.ledger import Metrics
from pipeline.tuning.space import Space

LOWER_IS_BETTER = re.compile(
    r"place_error|marginals|dependence(_known)?|CWP_const|closure|tail|duration|cross_entropy|mae|kid|.*rmse|.*_distance.*|.*_loss"
)


@dataclass
class SweepFolder:
    """The files of a sweep."""

    path: Path

    def __post_init__(self) -> None:
        self.ledger = self.path / "ledger.json"
        self.trials = self.path / "trials.csv"
        self.rungs = self.path / "rungs.csv"
        self.repeats = self.path / "repeats.csv"
        self.best = self.path / "best.yaml"
        self.model = self.path / "model.pt"
        self.summary = self.path / "sweep.json"
        self.report = self.path / "report.html"
        self.log = self.path / "ray.log"
        self.lock = self.path / ".lock"
        self.stop_request = self.path / ".stop"  # while it exists, trials on every node save and stop
        self.end_of_search = self.path / ".searched"  # while it exists, trials stop but repeats go on
        self.abort_message = self.path / ".abort"  # why Ray's process gave up
        self.tune_storage = self.path / ".tune"


class TrialRunner(Protocol):
    """What carries out trials. It has to be picklable."""

    def name(self, values: dict[str, Any]) -> str:
        """The name of the run that these settings make."""

    def score(self, values: dict[str, Any], epoch: int) -> Metrics:
        """Train up to `epoch`, going on from what exists, and score on the validation split."""


@dataclass(frozen=True)
class Candidate:
    """What a sweep searches of one family."""

    space: Space
    base: dict[str, Any]  # the values that the searched settings have outside a sweep. Among several, also the family
    epochs: int  # 0 without a network


@dataclass(frozen=True)
class Plan:
    """All that Ray's process needs to know to run a sweep."""

    config: SweepConfig
    runtime: RuntimeConfig
    folder: SweepFolder
    fingerprint: str
    mode: str
    seed: int
    candidates: Sequence[Candidate]  # the first has the base settings
    runs: TrialRunner
    fold: int | None = None  # of the trials' validation data, if repeats are to take others

    @property
    def space(self) -> Space:
        return self.candidates[0].space

    @property
    def base(self) -> dict[str, Any]:
        return self.candidates[0].base

    @property
    def epochs(self) -> int:
        """The length of a full trial in the family that trains longest."""
        return max(candidate.epochs for candidate in self.candidates)

    def candidate_of(self, values: Mapping[str, Any]) -> Candidate:
        return next(each for each in self.candidates if each.base.get("family") == values.get("family"))

    def changes_in_round(self, nth: int) -> dict[str, Any]:
        """The settings in which the `nth` repeat differs from its trial."""
        return {"seed": (self.seed + nth) % 2**32} | ({} if self.fold is None else {"holdout_fold": self.fold + nth})


Progress = Callable[[str, float], None]  # takes a line of text, and the share that is done


def better_end(config: SweepConfig) -> str:
    """Whether the sweep seeks the "min" or the "max" of its metric."""
    if config.mode != "auto":
        return config.mode
    return "min" if LOWER_IS_BETTER.fullmatch(config.metric.partition("/")[0]) else "max"


def check_metric(metric: str, example: Metrics) -> None:
    """Refuse a metric that is not in `example`, the scores of some model on the same data."""
    if metric not in example:
        raise ConfigError(f"--metric: trials report no '{metric}'. {nearest_hint(metric, example)}")
    if example[metric] is None:
        raise ConfigError(f"--metric: {metric} is not defined for these variables. Choose another, such as score.")


def check_settings(config: SweepConfig, runtime: RuntimeConfig, base: FamilyConfig) -> None:
    """Refuse settings that a sweep cannot honour."""
    if config.searcher == "optuna" and not find_spec("optuna"):
        raise ConfigError("--searcher: Optuna is not installed. Run: pip install 'optuna>=4'")
    if not isinstance(base, TrainingConfig):
        return
    if base.until_epoch:
        raise ConfigError("A sweep chooses where its trials pause. Give --epochs, not --until-epoch.")
    if base.extend:
        raise ConfigError("A sweep cannot extend a run. To start every trial from its weights, give --init-from.")
    if runtime.device.startswith("cuda:"):
        raise ConfigError("A sweep deals out the GPUs itself. Choose them with CUDA_VISIBLE_DEVICES, not --device.")
    if config.gpus_per_trial is not None:
        _check_gpus(config.gpus_per_trial, runtime)
        base.batch_share(math.ceil(config.gpus_per_trial) or 1)


def _check_gpus(gpus: float, runtime: RuntimeConfig) -> None:
    if gpus > 1 and gpus % 1:
        raise ConfigError(f"gpus_per_trial cannot be {gpus:g}. Give a share of one GPU, or a whole number.")
    if runtime.device == ("cpu" if gpus else "cuda"):
        raise ConfigError(f"--device {runtime.device} contradicts --gpus-per-trial {gpus:g}. Leave one out.")
    if gpus and runtime.processes not in (None, math.ceil(gpus)):
        raise ConfigError("A trial has one process for each of its GPUs. Leave out --processes.")
