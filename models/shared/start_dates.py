"""When the training clips began, and of which class each was. A sample by place takes its date from one of them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pipeline.datasets.clips import find_clips
from pipeline.datasets.schema import ClipShape
from pipeline.datasets.source import Timeline
from pipeline.datasets.store import Store

MOST_KEPT = 4096  # and one more of each class


@dataclass(frozen=True)
class StartDates:
    days: np.ndarray
    season: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, store: Store, shape: ClipShape) -> "StartDates":
        steps, classes = find_clips(store, "train", shape)
        some = np.random.default_rng(0).permutation(len(steps))[:MOST_KEPT]
        kept = np.r_[some, np.setdiff1d(np.unique(classes, return_index=True)[1], some)]
        times = store.source(shape.domain, "train").timeline.take(steps[kept, 0])
        return cls(times.days, times.season, classes[kept])

    def plain(self) -> dict[str, np.ndarray]:
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "StartDates":
        return cls(**{name: np.asarray(each) for name, each in plain.items()})

    def class_of(self, number: int) -> int:
        """Numbers in a row give each class as often as it was learned."""
        return int(self.classes[number % len(self.classes)])

    def drawn(self, rng: np.random.Generator, own: int, length: int, time_step: float) -> Timeline:
        """The times of a clip of this class."""
        alike = np.flatnonzero(self.classes == own)
        start, later = rng.choice(alike if len(alike) else len(self.days)), time_step * np.arange(length)
        return Timeline(self.days[start] + later, (self.season[start] + later / 365.25) % 1)
