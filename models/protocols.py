"""All that evaluation, application and reports know about a model."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Fields, Source
from pipeline.datasets.targets import Targets


@runtime_checkable
class Translator(Protocol):
    @property
    def schema(self) -> Schema: ...

    def translate(
        self, source: Source, config: TranslationConfig, member: int = 0
    ) -> Iterator[tuple[Fields, np.ndarray]]:
        """Yield each batch of `source` in order, with its translation, of the same shape and in working units."""


@runtime_checkable
class Predictor(Protocol):
    @property
    def schema(self) -> Schema:
        """Its inputs."""

    @property
    def targets(self) -> Targets: ...

    @property
    def domains(self) -> tuple[str, ...]:
        """Those that it learned from."""

    def predict(self, fields: Fields, domain: str, periodic: bool = False) -> np.ndarray:
        """(steps, targets or classes, y, x): values in working units, or probabilities. A whole field has one cell."""

    def features(self, fields: Fields, domain: str) -> tuple[np.ndarray, np.ndarray | None]:
        """(steps, dimensions), and the logits if it classifies whole fields."""

    def beyond_training(self, fields: Fields, domain: str) -> np.ndarray:
        """Where an input is outside the range that it learned from."""
