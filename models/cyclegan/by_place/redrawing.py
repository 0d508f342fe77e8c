"""Redraw what the input does not settle, so that the members of an ensemble differ as much as they err.

The scores are taken as a sum of patterns with Gaussian amplitudes. A pattern of variance v keeps the share
√(v / (v + level²)) of its amplitude and gets noise for the rest, which leaves all covariances as they were.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.datasets.source import Fields, Source
from pipeline.datasets.views import View
from pipeline.models.translation.chain import Job, Stage
from pipeline.models.translation.local.regridding import OwnCells
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.local.variability import Variability

NOISE_STREAM = 3


@dataclass(frozen=True)
class Patterns:
    """Maps whose amplitudes are standard normal, and uncorrelated with each other at lags of 0 and 1 step."""

    maps: np.ndarray  # (patterns, variables, cells), of the cells that have tables
    memory: np.ndarray  # of each amplitude
    levels: np.ndarray  # of each variable

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Patterns":
        return cls(**{name: np.asarray(each) for name, each in plain.items()})

    def change(self, scores: np.ndarray, known: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """What redrawing adds to `scores` (steps, variables, y, x), given a `noise` of (steps, patterns)."""
        (turn, kept, axes), levels, change = self._axes, self.levels[:, None], np.zeros_like(scores)
        amplitudes = (np.nan_to_num(scores[..., known]) / levels).reshape(len(scores), -1) @ axes.T
        # The noise's spread, √(1 − kept²) times the pattern's, equals `kept` in units of the level.
        listed = ((kept - 1) * amplitudes + kept * (noise @ turn)) @ axes
        change[..., known] = listed.reshape(*scores.shape[:2], -1) * levels
        return change

    @cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scaled = (self.maps / self.levels[:, None]).reshape(len(self.maps), -1).astype("f4")
        turn, spreads, axes = np.linalg.svd(scaled, full_matrices=False)
        return turn, spreads / np.sqrt(1 + spreads**2), axes


@dataclass(frozen=True)
class Redrawn(Stage):
    """A network, and the redrawing of its output."""

    network: Stage
    patterns: Patterns
    tables: LocalTables

    def variability(self, job: Job) -> Variability | None:
        return self.network.variability(job)

    def forward(self, given: Source, job: Job) -> Source:
        known, patterns = np.asarray(self.tables.known.any(axis=0)), self.patterns
        own = OwnCells.of(self.tables.positions, known, given)
        noise = job.noises.of(given.timeline, NOISE_STREAM, patterns.memory)

        def redrawn(fields: Fields) -> np.ndarray:
            change = patterns.change(own.inward(fields.values), known, noise.draw(fields, patterns.memory.shape))
            return fields.values + own.outward(change)

        return View(self.network.forward(given, job), redrawn)
