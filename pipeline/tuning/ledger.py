"""The record of a sweep. It alone decides what is done and what comes next; Ray's own state is thrown away."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from pipeline.config.section import seconds
from pipeline.config.sweep import SweepConfig
from pipeline.errors import DataError
from pipeline.files import check_format, digest, write_text

FORMAT = 2
Metrics = dict[str, float | None]
Key = tuple[int, int]  # a trial's number, and the round of its repeat or 0


@dataclass
class Trial:
    """One set of settings in a sweep, with its scores so far."""

    number: int
    values: dict[str, Any]  # the searched settings
    status: Literal["unfinished", "finished", "stopped", "failed"] = "unfinished"
    cause: str = ""
    run: str = ""  # the name of its folder under FOLDER/runs
    rungs: dict[int, Metrics] = field(default_factory=dict)  # by epoch

    @property
    def key(self) -> Key:
        return self.number, 0

    @property
    def epochs(self) -> int:
        return max(self.rungs, default=0)

    @property
    def metrics(self) -> Metrics:
        """The latest results. A failed trial has none."""
        return self.rungs[self.epochs] if self.rungs and self.status != "failed" else {}


@dataclass
class Repeat(Trial):
    """A trial that is run again with another seed. It has that trial's number."""

    round: int = 1

    @property
    def key(self) -> Key:
        return self.number, self.round


@dataclass
class Ledger:
    fingerprint: str
    metric: str
    mode: str
    epochs: int
    trial_limit: int | None = None  # as the latest call asked
    seconds: float = 0.0
    exhausted: bool = False  # the space has no untried point
    trials: list[Trial] = field(default_factory=list)
    inherited: list[Trial] = field(default_factory=list)  # from the sweep that this one starts from
    repeats: list[Repeat] = field(default_factory=list)
    spent_budget: float = 0.0  # the longest time budget of which all but the repeats' share is used up

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_bytes())
            check_format(path, "sweep ledger", stored.pop("format", None), FORMAT)
            for key, kind in {"trials": Trial, "inherited": Trial, "repeats": Repeat}.items():
                stored[key] = [kind(**_with_numbered_rungs(each)) for each in stored.get(key, ())]
            return cls(**stored)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(
                f"{path}: cannot read this ledger ({error}). Delete it: the runs keep what has been trained."
            ) from None

    def write(self, path: Path) -> None:
        write_text(path, json.dumps({"format": FORMAT, **asdict(self)}, indent=1))

    def digest(self) -> str:
        return digest([asdict(trial) for trial in self.with_repeats()])

    def with_repeats(self) -> list[Trial]:
        return [*self.trials, *self.repeats]

    def find(self, key: Key) -> Trial | None:
        return next((each for each in self.with_repeats() if each.key == key), None)

    def repeats_of(self, trial: Trial) -> list[Repeat]:
        return [repeat for repeat in self.repeats if repeat.number == trial.number]

    def with_status(self, *statuses: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.status in statuses]

    def merit(self, trial: Trial) -> tuple[float, ...]:
        """A key that sorts trials from worst to best. A trial that trained longer ranks above one that was stopped."""
        value = trial.metrics.get(self.metric)
        return () if value is None else (self.reach(trial), value if self.mode == "max" else -value)

    def reach(self, trial: Trial) -> int:
        """The epochs that a trial counts as having trained. Every finished trial counts as one of full length."""
        return self.epochs if trial.status == "finished" else min(trial.epochs, self.epochs - 1)

    def best(self) -> Trial | None:
        return max(filter(self.merit, self.trials), key=self.merit, default=None)

    def is_out_of_time(self, config: SweepConfig) -> bool:
        return config.time_budget is not None and max(self.seconds, self.spent_budget) >= seconds(config.time_budget)

    def search_is_over(self, config: SweepConfig) -> bool:
        asked = self.trials[: config.trial_limit]
        all_asked = self.exhausted or len(asked) == config.trial_limit
        if all_asked and all(trial.status != "unfinished" for trial in asked):
            return True
        # A time budget is overdrawn to finish one trial, and to finish the base settings if they are to be repeated.
        if config.repeats and asked and asked[0].status == "unfinished":
            return False
        have_all_ended = self.trials and not self.with_status("unfinished")
        return self.is_out_of_time(config) and bool(self.with_status("finished") or have_all_ended)


def _with_numbered_rungs(stored: dict[str, Any]) -> dict[str, Any]:
    return stored | {"rungs": {int(epoch): metrics for epoch, metrics in stored["rungs"].items()}}  # JSON keys are text
