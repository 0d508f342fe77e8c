"""Give a total its observed distribution, although it is the sum of parts that keep theirs.

A round scales the parts so that their total is right, and then maps each part back onto its own distribution.
Only the dependence between the parts changes, and zeros stay.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipeline.datasets.marginals import Marginals
from pipeline.datasets.transforms import Transforms

ROUNDS = 2
FEWEST_CELLS = 1000


@dataclass(frozen=True)
class Round:
    channels: tuple[int, ...]  # the total, then its parts
    found: np.ndarray  # (channels, KNOTS): the quantiles above zero of the sum, and then of the scaled parts

    def __call__(self, scores: np.ndarray, wanted: Marginals) -> None:
        """Change `scores`, which have the variables on axis 1, in place."""
        parts, found = list(self.channels[1:]), Marginals(self.found)
        values = wanted.of(parts).from_scores(scores[:, parts])
        scaled = _scaled(values, found.of([0]), wanted.of(self.channels[:1]))
        moved = wanted.of(parts).above_zero(found.of(range(1, len(self.channels))).to_scores(scaled))
        scores[:, parts] = np.where(scaled > 0, moved, scores[:, parts])

    def plain(self) -> dict[str, np.ndarray]:
        return {"channels": np.array(self.channels), "found": self.found}

    @classmethod
    def from_plain(cls, plain: Mapping[str, np.ndarray]) -> "Round":
        return cls(tuple(np.asarray(plain["channels"]).tolist()), np.asarray(plain["found"]))


def fit_rounds(scores: np.ndarray, transforms: Transforms, goal: str) -> list[Round]:
    """`scores` is a sample of (cells, variables), which is changed. Parts that can be negative are left alone."""
    physics, wanted, rounds = transforms.physics, transforms.marginals[goal], []
    for total, parts in physics.sums.items():
        channels = tuple(map(physics.at, (total, *parts)))
        for _ in range(ROUNDS if (wanted.low[list(channels)] >= 0).all() else 0):
            values = wanted.of(channels[1:]).from_scores(scores[:, channels[1:]])
            if (values[np.isfinite(values).all(axis=1)] > 0).sum(axis=0).min() < FEWEST_CELLS:
                break
            of_sum = _fit_above_zero(values.sum(axis=1, keepdims=True))
            of_parts = _fit_above_zero(_scaled(values, of_sum, wanted.of(channels[:1])))
            rounds.append(Round(channels, np.concatenate([of_sum.quantiles, of_parts.quantiles])))
            rounds[-1](scores, wanted)
    return rounds


def _scaled(parts: np.ndarray, found: Marginals, wanted: Marginals) -> np.ndarray:
    added = parts.sum(axis=1, keepdims=True)
    return parts * wanted.from_scores(wanted.above_zero(found.to_scores(added))) / np.where(added > 0, added, 1)


def _fit_above_zero(values: np.ndarray) -> Marginals:
    return Marginals.fit(np.where(values > 0, values, np.nan))
