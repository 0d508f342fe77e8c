"""All that evaluation, application and reports know about a model."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Fields, Source


class Translator(Protocol):
    @property
    def schema(self) -> Schema: ...

    def translate(
        self, source: Source, config: TranslationConfig, member: int = 0
    ) -> Iterator[tuple[Fields, np.ndarray]]:
        """Yield each batch of `source` in order, with its translation, of the same shape and in working units."""
