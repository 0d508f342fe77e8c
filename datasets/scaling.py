"""An invertible scaling that makes variables comparable: log1p where skewed, then standardised."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

KNEE_SHARE = 0.3  # of the mean positive value; taken from the data, so that units do not matter


@dataclass(frozen=True)
class Scaling:
    """The parameters of the scaling, with a value for each variable. Fields have the variables on axis 1."""

    knee: np.ndarray  # where linear turns into logarithmic; 0 for a variable that stays linear
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, sample: np.ndarray) -> "Scaling":
        """Fit to a `sample` of (cells, variables)."""
        columns = [column[np.isfinite(column)].astype("f8") for column in sample.T]
        knee = np.array([KNEE_SHARE * x[x > 0].mean() if _is_skewed(x) else 0.0 for x in columns])
        compressed = [_compress(x, k) for x, k in zip(columns, knee, strict=True)]
        return cls(knee, np.array([x.mean() for x in compressed]), np.array([x.std() or 1.0 for x in compressed]))

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Scaling":
        return cls(**{name: np.asarray(array) for name, array in plain.items()})

    def of(self, channels: Sequence[int]) -> "Scaling":
        return Scaling(self.knee[list(channels)], self.centre[list(channels)], self.spread[list(channels)])

    def apply(self, values: np.ndarray) -> np.ndarray:
        scaled = [(_compress(values[:, c], k) - m) / s for c, (k, m, s) in enumerate(self.rows())]
        return np.stack(scaled, axis=1)

    def invert(self, scaled: np.ndarray) -> np.ndarray:
        return np.stack([_expand(scaled[:, c] * s + m, k) for c, (k, m, s) in enumerate(self.rows())], axis=1)

    def rows(self) -> list[tuple[float, float, float]]:
        return list(zip(self.knee.tolist(), self.centre.tolist(), self.spread.tolist(), strict=True))


def _is_skewed(x: np.ndarray) -> bool:
    return bool(x.min() >= 0 and 0 < x.mean() < 1.5 * x.std())


def _compress(x: np.ndarray, knee: float) -> np.ndarray:
    return np.sign(x) * np.log1p(np.abs(x) / knee) if knee else x


def _expand(x: np.ndarray, knee: float) -> np.ndarray:
    return np.sign(x) * np.expm1(np.abs(x)) * knee if knee else x
