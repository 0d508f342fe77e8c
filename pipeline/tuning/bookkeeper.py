"""Decide which trial runs and which stops, and write each decision to the ledger before it takes effect."""

import time
from collections import Counter
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from pipeline.errors import ConfigError, Sim2ObsError
from pipeline.tuning.ledger import Ledger, Trial
from pipeline.tuning.plan import Plan
from pipeline.tuning.results import write_tables
from pipeline.tuning.search import next_values
from pipeline.tuning.trainable import Outcome

CRASHES_ALLOWED = 2  # a lost node is not the trial's fault, but a trial that keeps killing its process is


class Bookkeeper:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.ledger = Ledger.read(plan.folder.ledger)
        self.rungs = plan.config.rungs(plan.epochs)
        self.running: set[int] = set()
        self._crashes: Counter[int] = Counter()
        self._saved_at = time.monotonic()
        self._asha = ASHAScheduler(
            time_attr="epoch",
            metric="objective",
            mode=plan.mode,
            max_t=plan.epochs,
            grace_period=self.rungs[0],
            reduction_factor=plan.config.reduction_factor,
        )
        for trial in self.ledger.trials:
            self._asha.on_trial_add(None, _for_asha(trial))  # type: ignore[arg-type]
            for epoch in sorted(trial.rungs):
                self._asha_stops(trial, epoch)

    def is_over(self) -> bool:
        """Whether this call should start nothing more."""
        now = time.monotonic()
        self.ledger.seconds, self._saved_at = self.ledger.seconds + now - self._saved_at, now
        if self.ledger.is_done(self.plan.config) and self.running:
            self.plan.folder.stop_request.touch()
        return self.plan.folder.stop_request.exists() or self.ledger.is_done(self.plan.config)

    def start_trial(self) -> Trial | None:
        """An unfinished trial if one is waiting, else a new one if one is wanted."""
        asked = self.ledger.trials[: self.plan.config.trial_limit]
        waiting = [trial for trial in asked if trial.status == "unfinished" and trial.number not in self.running]
        trial = waiting[0] if waiting else self._new_trial()
        if trial:
            self.running.add(trial.number)
        return trial

    def record(self, trial: Trial, outcome: Outcome) -> bool:
        """Return whether the trial goes on."""
        if outcome.is_fatal:
            raise Sim2ObsError(outcome.failure)
        if outcome.failure:
            trial.status, trial.cause = "failed", outcome.failure
        elif outcome.metrics is not None:
            trial.rungs[outcome.epoch] = outcome.metrics
            if outcome.epoch == self.plan.epochs or outcome.metrics.get("stopped_early"):
                trial.status = "finished"
            # The base settings always finish, so that the winner is at least as good.
            elif self._asha_stops(trial, outcome.epoch) and trial.number > 0:
                trial.status = "stopped"
        if trial.status != "unfinished" or outcome.metrics is None:
            self.running.remove(trial.number)
        self.save()
        return trial.number in self.running

    def record_crash(self, trial: Trial, cause: str) -> None:
        self._crashes[trial.number] += not self.plan.folder.stop_request.exists()
        gives_up = self._crashes[trial.number] > CRASHES_ALLOWED
        failure = f"Its process died {self._crashes[trial.number]} times, perhaps for lack of memory: {cause}"
        self.record(trial, Outcome(trial.epochs, failure=failure if gives_up else ""))

    def save(self) -> None:
        self.is_over()
        self.ledger.write(self.plan.folder.ledger)
        write_tables(self.ledger, self.plan.folder)

    def _new_trial(self) -> Trial | None:
        ledger, config = self.ledger, self.plan.config
        is_full = config.trial_limit is not None and len(ledger.trials) >= config.trial_limit
        if is_full or ledger.exhausted or (ledger.trials and ledger.is_out_of_time(config)):
            return None
        values = next_values(self.plan, ledger)
        trial = None if values is None else Trial(len(ledger.trials), values)
        if trial:
            ledger.trials.append(trial)
            self._asha.on_trial_add(None, _for_asha(trial))  # type: ignore[arg-type]
            try:
                trial.run = self.plan.runs.name(trial.values)
            except ConfigError as error:
                trial.status, trial.cause = "failed", str(error)
        ledger.exhausted = trial is None
        self.save()
        return trial if trial and trial.status == "unfinished" else None

    def _asha_stops(self, trial: Trial, epoch: int) -> bool:
        result = {"epoch": epoch, "objective": trial.rungs[epoch][self.ledger.metric]}
        return self._asha.on_trial_result(None, _for_asha(trial), result) == TrialScheduler.STOP  # type: ignore[arg-type]


def _for_asha(trial: Trial) -> Any:
    """ASHA needs only an id, and ours lasts from one call to the next."""
    return SimpleNamespace(trial_id=trial.number)
