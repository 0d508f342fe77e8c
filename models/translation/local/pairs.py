"""The steps that both sides have, if the simulation has the observed weather, as a reanalysis has.

No network learns from them. They only say how far the members of an ensemble should lie apart.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from pipeline.datasets.source import Timeline
from pipeline.models.translation.local.distribution import Quantiles
from pipeline.models.translation.local.examples import ScoredSteps
from pipeline.models.translation.local.tables import LocalTables

log = logging.getLogger(__name__)

FEWEST_PAIRS, SAME_WEATHER = 100, 0.4  # the second is a mean correlation of scores
SAMPLE_VALUES, SAMPLE_STEPS = 2**22, (128, 2048)
MATCHED = 0.75  # of the error, which the members' differences should reach


@dataclass(frozen=True)
class Pairs:
    """The steps at which a simulation of the observed weather has an observation of the same date."""

    steps: np.ndarray  # of the simulation's examples
    times: Timeline
    truth: np.ndarray  # (steps, variables, y, x)
    tables: LocalTables

    @classmethod
    def of(cls, examples: Mapping[str, ScoredSteps], tables: LocalTables) -> "Pairs | None":
        sim, obs = examples["sim"].scores, examples["obs"].scores
        ours, theirs = paired_steps(sim.timeline, obs.timeline, tables.time_step)
        if len(ours) < FEWEST_PAIRS:
            return None
        some = spread_steps(len(ours), prod(sim.shape[1:]))
        ours, theirs = ours[some], theirs[some]
        if not has_same_weather(sim.values[ours], obs.values[theirs]):
            return None
        truth = np.where(np.isnan(sim.values[ours] + obs.values[theirs]), np.nan, examples["obs"].values[theirs])
        return cls(ours, obs.timeline.take(theirs), truth, tables)

    def spread_over_error(self, members: Sequence[np.ndarray]) -> np.ndarray:
        return spread_over_error(members, self.truth, [each.at(self.times) for each in self.tables.whole("obs")])

    def report(self, reached: np.ndarray) -> None:
        report_spread(reached, self.tables)


def paired_steps(sim: Timeline, obs: Timeline, time_step: float) -> tuple[np.ndarray, np.ndarray]:
    """Of each side, the steps whose dates the other has too."""
    # A day may be stamped at midnight on one side and at noon on the other.
    slots = (np.floor(each.days / time_step + 1e-3) for each in (sim, obs))
    return np.intersect1d(*slots, return_indices=True)[1:]


def has_same_weather(sim: np.ndarray, obs: np.ndarray) -> bool:
    """Whether the scores of the two sides at the same dates correlate."""
    return bool(np.nansum(product := sim * obs) > SAME_WEATHER * np.isfinite(product).sum())


def spread_over_error(members: Sequence[np.ndarray], truth: np.ndarray, observed: Sequence[Quantiles]) -> np.ndarray:
    """For each variable, how far the scores of two members lie from each other as values, over one from the truth."""
    ratios = []
    for c, quantiles in enumerate(observed):
        is_known = np.isfinite(truth[:, c])
        one, other = (quantiles.values(np.nan_to_num(scores[:, c]))[is_known] for scores in members)
        apart, error = (np.nansum(np.abs(one - each)) + 1e-20 for each in (other, truth[:, c][is_known]))
        ratios.append(apart / error)
    return np.array(ratios)


def report_spread(reached: np.ndarray, tables: LocalTables) -> None:
    log.info("The simulation has the observed weather, so an ensemble will have the spread of its error.")
    for quantity, share in zip(tables.ranges.quantities, reached, strict=True):
        if not MATCHED < share < 1 / MATCHED:
            log.warning("The members of an ensemble of %s differ by %.0f%% of their error.", quantity.name, 100 * share)


def spread_steps(steps: int, values_of_a_step: int) -> np.ndarray:
    count = min(steps, int(np.clip(SAMPLE_VALUES // values_of_a_step, *SAMPLE_STEPS)))
    return np.arange(count) * steps // count
