"""Measure what a network puts out on the training split, so that it can be mapped onto the goal's distributions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.datasets.marginals import Marginals
from pipeline.datasets.source import Fields, Source, batches
from pipeline.datasets.transforms import Transforms, sample_cells
from pipeline.models.translation.spectral_filter import apply_gains, fit_gains
from pipeline.models.translation.totals import TotalsRound, fit_rounds

MAX_CELLS = 4_000_000  # a longer split is thinned to evenly spread steps,
MIN_STEPS = 64  # but for the distributions never to fewer than these


@dataclass(frozen=True)
class Calibration:
    """Turns a network's output into standard normal scores."""

    marginals: Marginals
    gains: np.ndarray | None
    rounds: Sequence[TotalsRound] = ()

    def __call__(self, refined: np.ndarray, periodic: bool) -> np.ndarray:
        scores = self.marginals.to_scores(refined if self.gains is None else apply_gains(refined, self.gains, periodic))
        for adjust in self.rounds:
            adjust(scores)
        return scores

    def plain(self) -> dict[str, Any]:
        rounds = {str(index): each.plain() for index, each in enumerate(self.rounds)}
        return {"quantiles": self.marginals.quantiles, "gains": self.gains, "rounds": rounds}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], goal: Marginals) -> "Calibration":
        gains, rounds = plain["gains"], [TotalsRound.from_plain(each, goal) for each in plain["rounds"].values()]
        return cls(Marginals(np.asarray(plain["quantiles"])), None if gains is None else np.asarray(gains), rounds)


def fit_calibration(
    refine: Callable[[Fields], np.ndarray],
    origin: Source,
    wanted: Source,
    transforms: Transforms,
    goal: str,
    most_cells: int = MAX_CELLS,
    filters_all: bool = False,
) -> Calibration:
    """Measure a network. `origin` and `wanted` are the training splits of the two domains; `goal` names the second.

    Several variables are filtered only with `filters_all`, because that can undo a dependence that was learned.
    """
    _, variables, height, width = origin.shape
    gains = _fit_filter(refine, origin, wanted, transforms, goal) if variables == 1 or filters_all else None
    refined = map(refine, thinned(origin, MIN_STEPS, most_cells))
    filtered = (scores if gains is None else apply_gains(scores, gains, origin.periodic) for scores in refined)
    sample = sample_cells(filtered, _thinned_steps(origin, MIN_STEPS, most_cells) * height * width)

    marginals = _marginals_of(sample, transforms, goal)
    return Calibration(marginals, gains, fit_rounds(marginals.to_scores(sample), transforms, goal))


def _marginals_of(sample: np.ndarray, transforms: Transforms, goal: str) -> Marginals:
    marginals, physics = Marginals.fit(sample), transforms.physics
    if not physics.needs:
        return marginals
    # A variable such as cerl is calibrated only where the calibrated output has cloud.
    translated = physics.impose(transforms.marginals[goal].from_scores(marginals.to_scores(sample)), goal)
    return Marginals.fit(np.where(physics.clear_cells(translated, goal), np.nan, sample))


def _fit_filter(
    refine: Callable[[Fields], np.ndarray], origin: Source, wanted: Source, transforms: Transforms, goal: str
) -> np.ndarray:
    variables = origin.shape[1]

    def render(scores: np.ndarray) -> np.ndarray:
        calibrated = _marginals_of(sample_cells([scores], scores.size // variables), transforms, goal).to_scores(scores)
        values = transforms.marginals[goal].from_scores(calibrated)
        return transforms.scaled(transforms.physics.impose(values, goal) if variables > 1 else values, goal)

    most_cells = MAX_CELLS // min(variables, 4)
    refined = np.concatenate([refine(fields) for fields in thinned(origin, 1, most_cells)])
    real = np.concatenate([transforms.scaled(fields.values, goal) for fields in thinned(wanted, 1, most_cells)])
    return fit_gains(refined, real, render, origin.periodic)


def _thinned_steps(source: Source, at_least: int, most_cells: int) -> int:
    steps, _, height, width = source.shape
    return min(steps, max(at_least, most_cells // (height * width)))


def thinned(source: Source, at_least: int, most_cells: int = MAX_CELLS) -> Iterator[Fields]:
    steps, count = source.shape[0], _thinned_steps(source, at_least, most_cells)
    if count == steps:
        return batches(source)
    return (source.read(step, step + 1) for step in np.linspace(0, steps - 1, count).round().astype(int))
