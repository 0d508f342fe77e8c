"""Carry a sweep's search on from its ledger, and watch over the process in which Ray runs."""

import contextlib
import logging
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

from pipeline.cluster.children import child
from pipeline.cluster.stopping import deferred, raise_if_stopping, stop_reason
from pipeline.config.section import absolute_path, seconds
from pipeline.console import time_left
from pipeline.errors import ConfigError, Sim2ObsError
from pipeline.tuning.guard import check_ray_version, guarded_environment, make_temp_folder
from pipeline.tuning.ledger import Ledger, Repeat, Trial
from pipeline.tuning.node import check_reachable
from pipeline.tuning.plan import Plan, Progress, SweepFolder
from pipeline.tuning.repeats import is_done

log = logging.getLogger(__name__)

SECONDS_TO_SAVE = 60
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the searcher keeps the count
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_DEDUP_LOGS": "0",
    "RAY_COLOR_PREFIX": "0",
}


def search(plan: Plan, progress: Progress) -> Ledger:
    """Run the trials that are still wanted. At least one trial of the returned ledger has a result."""
    ledger = open_ledger(plan)
    if not is_done(ledger, plan.config):
        check_ray_version()
        if plan.config.ray_address:
            check_reachable(plan.config.ray_address)
        ledger.write(plan.folder.ledger)
        searched = dict.fromkeys(name for candidate in plan.candidates for name in candidate.space)
        log.info("Searching %s in %s", ", ".join(searched), plan.folder.path)
        _supervise(plan, progress)
        ledger = Ledger.read(plan.folder.ledger)
    if not is_done(ledger, plan.config):
        raise_if_stopping()
        aborted = plan.folder.abort_message
        raise Sim2ObsError(
            aborted.read_text(encoding="utf-8")
            if aborted.exists()
            else f"Ray ended before the sweep did; see {plan.folder.log}. Run the same command again to go on."
        )
    if ledger.best() is None:
        raise Sim2ObsError(
            f"All {len(ledger.trials)} trials failed; {plan.folder.trials} has each cause. "
            f"The first: {ledger.trials[0].cause}"
        )
    return ledger


def open_ledger(plan: Plan) -> Ledger:
    """The sweep's ledger, or a new one. A folder that holds another sweep is refused."""
    if plan.folder.ledger.exists():
        ledger = Ledger.read(plan.folder.ledger)
    else:
        ledger = Ledger(plan.fingerprint, plan.config.metric, plan.mode, plan.epochs, inherited=_inherit(plan))
    if ledger.fingerprint != plan.fingerprint:
        raise ConfigError(
            f"{plan.folder.path} holds a sweep with other data, settings or space. Choose another --name, "
            f"and add --start-from {plan.folder.path.name} to build on its results."
        )
    if ledger.trials and len(ledger.with_status("failed")) == len(ledger.trials):
        # When nothing worked the cause is usually outside the trials, and may have been mended.
        ledger.trials, ledger.seconds, ledger.spent_budget, ledger.exhausted = [], 0.0, 0.0, False
    ledger.trial_limit = plan.config.trial_limit
    return ledger


def _inherit(plan: Plan) -> list[Trial]:
    """The ended trials of the sweep that --start-from names."""
    if not (earlier := plan.config.start_from):
        return []
    candidates = [SweepFolder(path).ledger for path in (plan.folder.path.parent / earlier, absolute_path(earlier))]
    if not (path := next(filter(Path.exists, candidates), None)):
        raise ConfigError(f"--start-from: there is no sweep '{earlier}', here or in {plan.folder.path.parent}.")
    ledger = Ledger.read(path)
    trials = [*ledger.inherited, *ledger.with_status("finished", "stopped", "failed")]
    if not any(trial.metrics.get(plan.config.metric) is not None for trial in trials):
        raise ConfigError(f"--start-from: no trial of {path.parent} has ended with a {plan.config.metric}.")
    return trials


def _supervise(plan: Plan, progress: Progress) -> None:
    """Run Ray in a guarded child process, report its progress, and have its trials save on a signal."""
    folder, temp_folder = plan.folder, make_temp_folder()
    for leftover in (folder.stop_request, folder.end_of_search, folder.abort_message):
        leftover.unlink(missing_ok=True)
    environment = guarded_environment(joins_cluster=plan.config.ray_address is not None) | TUNE_ENVIRONMENT
    reporter, give_up_at = _ProgressLog(plan, progress), None
    with (
        deferred(),
        folder.log.open("a") as ray_log,
        child(partial(_drive, plan, temp_folder), environment, ray_log, temp_folder) as driver,
    ):
        while driver.poll() is None and (give_up_at is None or time.monotonic() < give_up_at):
            with contextlib.suppress(subprocess.TimeoutExpired):
                driver.wait(timeout=0.25)
            reporter.report_news()
            if give_up_at is None and (reason := stop_reason()):
                log.info("Saving the running trials, because of %s.", reason)
                folder.stop_request.touch()
                give_up_at = time.monotonic() + SECONDS_TO_SAVE
    shutil.rmtree(folder.tune_storage, ignore_errors=True)
    folder.stop_request.unlink(missing_ok=True)
    folder.end_of_search.unlink(missing_ok=True)


def _drive(plan: Plan, temp_folder: Path) -> None:
    from pipeline.tuning.driver import drive

    try:
        drive(plan, temp_folder)
    except Sim2ObsError as error:
        plan.folder.abort_message.write_text(str(error), encoding="utf-8")


class _ProgressLog:
    """Logs what is new in the ledger."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self.plan, self.progress = plan, progress
        self.changed_at = plan.folder.ledger.stat().st_mtime_ns
        ledger = Ledger.read(plan.folder.ledger)
        self.said, self.ended = {_news(trial, plan) for trial in ledger.with_repeats()}, _ended(ledger)

    def report_news(self) -> None:
        if (changed_at := self.plan.folder.ledger.stat().st_mtime_ns) == self.changed_at:
            return
        self.changed_at, ledger, config = changed_at, Ledger.read(self.plan.folder.ledger), self.plan.config
        for news in (_news(trial, self.plan) for trial in ledger.with_repeats()):
            if news not in self.said:
                self.said.add(news)
                log.info(news)
        ended = _ended(ledger)
        by_count = ended / config.trial_limit if config.trial_limit else 0
        by_time = ledger.seconds / seconds(config.time_budget) if config.time_budget else 0
        self.progress(f"{ended} trials have ended", share := min(1, max(by_count, by_time)))
        if ended > self.ended and 0 < share < 1:
            of_all = f" of {config.trial_limit}" if config.trial_limit else ""
            log.info("Trials ended: %d%s (%s)", ended, of_all, time_left(ledger.seconds * (1 - share) / share))
        self.ended = ended


def _ended(ledger: Ledger) -> int:
    return len(ledger.trials) - len(ledger.with_status("unfinished"))


def _news(trial: Trial, plan: Plan) -> str:
    name = f"trial {trial.number}" + (f", repeat {trial.round}" if isinstance(trial, Repeat) else "")
    if trial.status == "failed":
        return f"{name} failed: {trial.cause}"
    if not trial.rungs:
        return f"{name} starts: {' '.join(f'{key}={value}' for key, value in trial.values.items())}"
    metric, fate = plan.config.metric, "goes on" if trial.status == "unfinished" else trial.status
    reached = f", epoch {trial.epochs}/{epochs}" if (epochs := plan.candidate_of(trial.values).epochs) else ""
    return f"{name}{reached}: {metric} {trial.metrics[metric]:.4f}, {fate}"
