"""Decide which trial runs and which stops, and write each decision to the ledger before it takes effect."""

import time
from collections import Counter
from types import SimpleNamespace

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from pipeline.config.section import seconds
from pipeline.errors import ConfigError, Sim2ObsError
from pipeline.tuning.ledger import Key, Ledger, Repeat, Trial
from pipeline.tuning.plan import Plan
from pipeline.tuning.repeats import is_done, is_time_to_repeat, missing_repeats
from pipeline.tuning.results import write_tables
from pipeline.tuning.suggest import next_values
from pipeline.tuning.trainable import Outcome

CRASHES_ALLOWED = 2  # a lost node is not the trial's fault, but a trial that keeps killing its process is


class Bookkeeper:
    def __init__(self, plan: Plan, concurrent: int = 1) -> None:
        self.plan, self.concurrent = plan, concurrent
        self.ledger = Ledger.read(plan.folder.ledger)
        self.running: set[Key] = set()
        self._crashes: Counter[Key] = Counter()
        self._saved_at = time.monotonic()
        self._ashas: dict[str | None, ASHAScheduler] = {}  # by family, since their epochs are not alike
        for trial in self.ledger.trials:
            for epoch in sorted(trial.rungs):
                self._asha_stops(trial, epoch)

    def is_over(self) -> bool:
        """Whether to start nothing more. It also counts the time spent, and tells running trials when to stop."""
        now, ledger, config, folder = time.monotonic(), self.ledger, self.plan.config, self.plan.folder
        ledger.seconds, self._saved_at = ledger.seconds + now - self._saved_at, now
        if config.time_budget and is_time_to_repeat(ledger, config, self.concurrent):
            ledger.spent_budget = max(ledger.spent_budget, seconds(config.time_budget))
        if self.running and ledger.search_is_over(config):
            (folder.stop_request if is_done(ledger, config) else folder.end_of_search).touch()
        return folder.stop_request.exists() or is_done(ledger, config)

    def start_trial(self) -> Trial | None:
        """The next trial to run: an unfinished one, else a new one, else a repeat. None if none can start now."""
        trial = None
        if not self.ledger.search_is_over(self.plan.config):
            asked = self.ledger.trials[: self.plan.config.trial_limit]
            waiting = [trial for trial in asked if trial.status == "unfinished" and trial.key not in self.running]
            trial = waiting[0] if waiting else self._new_trial()
        if trial := trial or self._repeat():
            self.running.add(trial.key)
        return trial

    def rungs_ahead(self, trial: Trial) -> list[int]:
        epochs = self.plan.candidate_of(trial.values).epochs
        rungs = [epochs] if isinstance(trial, Repeat) else self.plan.config.rungs(epochs)
        return [epoch for epoch in rungs if epoch > max(trial.rungs, default=-1)]

    def record(self, trial: Trial, outcome: Outcome) -> bool:
        """Write a trial's outcome at one rung to the ledger, and return whether the trial goes on."""
        if outcome.is_fatal:
            raise Sim2ObsError(outcome.failure)
        if outcome.failure:
            trial.status, trial.cause = "failed", outcome.failure
        elif outcome.metrics is not None:
            trial.rungs[outcome.epoch] = outcome.metrics
            candidate = self.plan.candidate_of(trial.values)
            if outcome.epoch == candidate.epochs or outcome.metrics.get("stopped_early"):
                trial.status = "finished"
            # Each family's base settings always finish, so that the winner is at least as good.
            elif self._asha_stops(trial, outcome.epoch) and trial.values != candidate.base:
                trial.status = "stopped"
        if trial.status != "unfinished" or outcome.metrics is None:
            self.running.remove(trial.key)
        self.save()
        return trial.key in self.running

    def record_crash(self, trial: Trial, cause: str) -> None:
        self._crashes[trial.key] += not self.plan.folder.stop_request.exists()
        gives_up = self._crashes[trial.key] > CRASHES_ALLOWED
        failure = f"Its process died {self._crashes[trial.key]} times, perhaps for lack of memory: {cause}"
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
            try:
                trial.run = self.plan.runs.name(trial.values)
            except ConfigError as error:
                trial.status, trial.cause = "failed", str(error)
        ledger.exhausted = trial is None
        self.save()
        return trial if trial and trial.status == "unfinished" else None

    def _repeat(self) -> Trial | None:
        """The next repeat to run. Only those of the base settings start before the finalists are certain."""
        ledger, config = self.ledger, self.plan.config
        are_settled = ledger.search_is_over(config) and not any(each.key in self.running for each in ledger.trials)
        is_ending = ledger.search_is_over(config) or ledger.exhausted or len(ledger.trials) == config.trial_limit
        missing = missing_repeats(ledger, config) if is_ending else []
        if not (ready := [key for key in missing if key not in self.running and (are_settled or key[0] == 0)]):
            return None
        if not (repeat := ledger.find(ready[0])):
            number, nth = ready[0]
            values = ledger.trials[number].values | self.plan.changes_in_round(nth)
            ledger.repeats.append(repeat := Repeat(number, values, run=self.plan.runs.name(values), round=nth))
            self.save()
        return repeat

    def _asha_stops(self, trial: Trial, epoch: int) -> bool:
        config, family = self.plan.config, trial.values.get("family")
        epochs = self.plan.candidate_of(trial.values).epochs
        if epoch >= epochs:
            return False
        if family not in self._ashas:
            self._ashas[family] = ASHAScheduler(
                time_attr="epoch",
                metric="objective",
                mode=self.plan.mode,
                max_t=epochs,
                grace_period=config.rungs(epochs)[0],
                reduction_factor=config.reduction_factor,
            )
        asha, known_as = self._ashas[family], SimpleNamespace(trial_id=trial.number)  # ASHA reads only the id
        if epoch == min(trial.rungs):
            asha.on_trial_add(None, known_as)  # type: ignore[arg-type]
        result = {"epoch": epoch, "objective": trial.rungs[epoch][self.ledger.metric]}
        return asha.on_trial_result(None, known_as, result) == TrialScheduler.STOP  # type: ignore[arg-type]
