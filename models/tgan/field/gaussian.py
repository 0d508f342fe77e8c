"""A Gaussian field with the spectrum and the persistence of some clips. It is the baseline, and the generator's noise.

Each cosine mode of each variable has its own variance, and follows its own autoregression of order two.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pipeline.datasets.tiling import Window

MOST_PERSISTENT = 0.9995


@dataclass(frozen=True)
class GaussianField:
    mixing: np.ndarray  # (variables, variables, y, x): for each mode, the root of the covariance between variables
    partials: np.ndarray  # (2, variables, y, x): for each mode, the partial correlations over one step and two

    @classmethod
    def fit(cls, batches: Iterable[np.ndarray]) -> "GaussianField":
        """Fit the field to normal scores of (clips, frames, variables, y, x) that have no holes."""
        sums: Any = [0, 0, 0, 0]
        for clips in batches:
            rows, columns = (_cosines(side, np.arange(side)) for side in clips.shape[3:])
            modes = (rows.T @ clips @ columns).astype("f8")
            covariance = np.einsum("ntayx,ntbyx->yxab", modes, modes) / modes.shape[1]
            # Differences, because products would drown a slow change in their sampling noise.
            changes = [_squared_change(modes, min(lag, modes.shape[1] - 1)) for lag in (1, 2)]
            sums = [total + part for total, part in zip(sums, (covariance, *changes, len(clips)), strict=True)]
        covariance, *changes = (total / sums[-1] for total in sums[:-1])
        variance = np.einsum("yxaa->ayx", covariance) + 1e-12
        first, second = (np.clip(1 - change / (2 * variance), -MOST_PERSISTENT, MOST_PERSISTENT) for change in changes)
        second = np.clip((second - first**2) / (1 - first**2), -0.95, 0.95) * (modes.shape[1] > 2)
        values, vectors = np.linalg.eigh(covariance)
        mixing = np.einsum("yxak,yxk,yxbk->abyx", vectors, np.sqrt(values.clip(min=0)), vectors)
        return cls(mixing.astype("f4"), np.stack([first, second], dtype="f4"))

    def plain(self) -> dict[str, np.ndarray]:
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "GaussianField":
        return cls(np.asarray(plain["mixing"]), np.asarray(plain["partials"]))

    def frames(self, rng: np.random.Generator, count: int, window: Window, halo: int) -> Iterator[np.ndarray]:
        """Yield standard normal frames of (count, variables, y, x) without end. Beyond the map they are mirrored."""
        rows, columns = (
            _cosines(side, np.arange(part.start - halo, part.stop + halo))
            for side, part in zip(self.mixing.shape[2:], window, strict=True)
        )
        scale = (rows**2 @ np.square(self.mixing).sum(axis=1) @ (columns**2).T + np.float32(1e-12)) ** -0.5
        for modes in self._modes(rng, count):
            yield scale * (rows @ np.einsum("abyx,nbyx->nayx", self.mixing, modes) @ columns.T)

    def _modes(self, rng: np.random.Generator, count: int) -> Iterator[np.ndarray]:
        (first, second), shape = self.partials, (count, *self.partials.shape[1:])
        fresh = np.sqrt(1 - first**2)
        before = rng.standard_normal(shape, dtype="f4")
        now = first * before + fresh * rng.standard_normal(shape, dtype="f4")
        of_now, fresh = first * (1 - second), fresh * np.sqrt(1 - second**2)
        while True:
            yield now
            before, now = now, of_now * now + second * before + fresh * rng.standard_normal(shape, dtype="f4")


def _cosines(side: int, cells: np.ndarray) -> np.ndarray:
    """The orthonormal cosine basis of a side, at `cells`, as (cells, modes)."""
    modes = np.arange(side)
    return (np.cos(np.pi * (cells[:, None] + 0.5) * modes / side) * np.sqrt((1 + (modes > 0)) / side)).astype("f4")


def _squared_change(modes: np.ndarray, lag: int) -> np.ndarray:
    return np.asarray(np.square(modes[:, lag:] - modes[:, :-lag]).mean(axis=1).sum(axis=0))
