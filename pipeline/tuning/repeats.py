"""The end of a sweep: the best trials and the base settings run again, and a gain counts only beyond its noise.

The trials' own scores picked the finalists, and so flatter them. Only the repeats decide.
"""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pipeline.config.section import seconds
from pipeline.config.sweep import FEWEST_REPEATS, SweepConfig
from pipeline.tuning.ledger import Key, Ledger, Trial

OVERHEAD = 1.3  # of a trial's whole time over the `duration` that it reports
LEAST_SEARCH = 1 / 3  # of a time budget


@dataclass(frozen=True)
class Decision:
    """Which trial wins a sweep, and on what evidence."""

    outcome: Literal["replaced", "within noise", "none better", "not repeated", "unclear"]
    winner: Trial
    rival: Trial | None = None  # the best finalist, whether or not it won
    rounds: tuple[int, ...] = ()  # that both it and the base settings finished
    gain: float | None = None  # over the base settings: the mean of those rounds
    noise: float | None = None  # and their standard deviation


def finalists(ledger: Ledger, config: SweepConfig) -> list[Trial]:
    """The best trials of each family that beat the base settings."""
    if not (config.repeats and ledger.trials and ledger.trials[0].status == "finished"):
        return []
    better = [trial for trial in ledger.with_status("finished") if ledger.merit(trial) > ledger.merit(ledger.trials[0])]
    by_family: dict[str | None, list[Trial]] = {}
    for trial in sorted(better, key=ledger.merit, reverse=True):
        by_family.setdefault(trial.values.get("family"), []).append(trial)
    return [trial for trials in by_family.values() for trial in trials[: config.rivals]]


def missing_repeats(ledger: Ledger, config: SweepConfig) -> list[Key]:
    """The repeats of the base settings and the present finalists that have not ended, in the order of the rounds."""
    rivals = [trial.number for trial in finalists(ledger, config)]
    ended = {repeat.key for repeat in ledger.repeats if repeat.status != "unfinished"}
    wanted = ((number, n) for n in _rounds(ledger, config) for number in (0, *rivals))
    return [key for key in wanted if rivals and key not in ended]


def is_done(ledger: Ledger, config: SweepConfig) -> bool:
    return ledger.search_is_over(config) and not missing_repeats(ledger, config)


def is_time_to_repeat(ledger: Ledger, config: SweepConfig, concurrent: int) -> bool:
    """Whether the search has to end, so that the fewest repeats still fit the time budget."""
    if not (config.time_budget and config.repeats and _seconds_each(ledger, config)):
        return False
    budget, waves = seconds(config.time_budget), math.ceil(FEWEST_REPEATS * (1 + config.rivals) / concurrent)
    return ledger.seconds >= max(budget - waves * _seconds_each(ledger, config), LEAST_SEARCH * budget)


def decide(ledger: Ledger, config: SweepConfig) -> Decision:
    best = ledger.best()
    assert best
    if ledger.trials[0].status != "finished":
        return Decision("not repeated", best)
    if not config.repeats:
        return Decision("not repeated", best, best if best.number else None)
    decisions = [_against_base(ledger, config, trial) for trial in finalists(ledger, config)]
    return max(
        decisions,
        key=lambda each: (each.outcome == "replaced", -math.inf if each.gain is None else each.gain),
        default=Decision("none better", ledger.trials[0]),
    )


def unless_unclear(decision: Decision, ledger: Ledger, gain: Mapping[str, Any] | None) -> Decision:
    """Keep the base settings unless the whole interval of the winner's `gain` over them lies above zero.

    Repeats show only the noise of the seeds. The interval also covers the chance in the years that were scored.
    """
    if decision.winner is not decision.rival or (gain and (gain["low"] or 0) > 0):
        return decision
    return replace(decision, outcome="unclear", winner=ledger.trials[0])


def _against_base(ledger: Ledger, config: SweepConfig, rival: Trial) -> Decision:
    base, rounds = ledger.trials[0], _rounds(ledger, config)
    ours, theirs = (
        {
            each.round: ledger.merit(each)[1]
            for each in ledger.repeats_of(trial)
            if each.metrics and each.round in rounds
        }
        for trial in (rival, base)
    )
    shared = tuple(n for n in rounds if n in ours and n in theirs)
    gains = [ours[n] - theirs[n] for n in shared]
    gain = statistics.mean(gains) if gains else None
    noise = statistics.stdev(gains) if len(gains) > 1 else None
    if len(shared) < len(rounds):  # settings that fail with some seeds lose to those that never did
        wins = len(ours) == len(rounds)
    else:
        wins = gain is not None and noise is not None and gain > noise
    return Decision("replaced" if wins else "within noise", rival if wins else base, rival, shared, gain, noise)


def _rounds(ledger: Ledger, config: SweepConfig) -> range:
    """The rounds of repeats to run. Under a time budget, those after the second start only if they fit."""
    count = config.repeats or 0
    if config.time_budget and ledger.seconds + _seconds_each(ledger, config) > seconds(config.time_budget):
        count = min(count, max([FEWEST_REPEATS, *(each.round for each in ledger.repeats if each.number)]))
    return range(1, count + 1)


def _seconds_each(ledger: Ledger, config: SweepConfig) -> float:
    """The time that a repeat is expected to take. It is 0 until the base settings have finished."""
    finished = [trial for trial in (*ledger.trials[:1], *finalists(ledger, config)) if trial.status == "finished"]
    return OVERHEAD * max((trial.metrics.get("duration") or 0 for trial in finished), default=0)
