"""Give a total its observed distribution, although it is the sum of parts that keep theirs.

A round scales the parts so that their total is right, and then maps each part back onto its own distribution.
Only the dependence between the parts changes, and zeros stay.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from pipeline.datasets.interpolation import Interpolation
from pipeline.datasets.marginals import Marginals
from pipeline.datasets.transforms import Transforms
from pipeline.threads import for_each_channel

ROUNDS = 2
FEWEST_CELLS = 1000


class TotalsRound:
    """One rescaling of the parts of a total, after which each part gets its own distribution back."""

    def __init__(self, channels: Sequence[int], found: np.ndarray, goal: Marginals) -> None:
        """`channels` are the total and then its parts. `found` has the quantiles above zero of the sum, and then of
        the scaled parts."""
        self.channels, self.found = list(channels), found
        self._parts, self._total = goal.of(channels[1:]), _total_map(Marginals(found[:1]), goal.of(channels[:1]))
        self._to_scores = [Marginals(found).mapped(i, partial(goal.above_zero, c)) for i, c in enumerate(channels) if i]

    def __call__(self, scores: np.ndarray) -> None:
        """Change `scores`, which have the variables on axis 1, in place."""
        scaled = _scaled(self._parts.from_scores(scores[:, self.channels[1:]]), self._total)

        def restore(i: int) -> None:
            np.copyto(scores[:, self.channels[1 + i]], self._to_scores[i](scaled[:, i]), where=scaled[:, i] > 0)

        for_each_channel(restore, scaled.shape)

    def plain(self) -> dict[str, np.ndarray]:
        return {"channels": np.array(self.channels), "found": self.found}

    @classmethod
    def from_plain(cls, plain: Mapping[str, np.ndarray], goal: Marginals) -> "TotalsRound":
        return cls(np.asarray(plain["channels"]).tolist(), np.asarray(plain["found"]), goal)


def fit_rounds(scores: np.ndarray, transforms: Transforms, goal: str) -> list[TotalsRound]:
    """Fit the rounds to a sample of (cells, variables), which is changed. Parts that can be negative are left alone."""
    physics, wanted, rounds = transforms.physics, transforms.marginals[goal], []
    for total, parts in physics.sums.items():
        channels = tuple(map(physics.at, (total, *parts)))
        for _ in range(ROUNDS if (wanted.low[list(channels)] >= 0).all() else 0):
            values = wanted.of(channels[1:]).from_scores(scores[:, channels[1:]])
            if (values[np.isfinite(values).all(axis=1)] > 0).sum(axis=0).min() < FEWEST_CELLS:
                break
            of_sum = _fit_above_zero(values.sum(axis=1, keepdims=True))
            of_parts = _fit_above_zero(_scaled(values, _total_map(of_sum, wanted.of(channels[:1]))))
            rounds.append(TotalsRound(channels, np.concatenate([of_sum.quantiles, of_parts.quantiles]), wanted))
            rounds[-1](scores)
    return rounds


def _total_map(found: Marginals, wanted: Marginals) -> Interpolation:
    return found.mapped(0, lambda scores: wanted.from_scores(wanted.above_zero(0, scores)[:, None])[:, 0])


def _scaled(parts: np.ndarray, total_map: Interpolation) -> np.ndarray:
    added = parts.sum(axis=1, keepdims=True)
    return parts / np.maximum(added, np.finfo("f4").tiny) * total_map(added)


def _fit_above_zero(values: np.ndarray) -> Marginals:
    return Marginals.fit(np.where(values > 0, values, np.nan))
