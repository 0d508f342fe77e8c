"""All that evaluation, application and reports know about a model."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import numpy as np

from pipeline.config.generation import FillingConfig, SamplingConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import ClipShape, Schema, Targets
from pipeline.datasets.source import Fields, Source, batches
from pipeline.datasets.views import View, alongside
from pipeline.parallel.scratch import Scratch


@runtime_checkable
class Translator(Protocol):
    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def translation(
        self, source: Source, config: TranslationConfig, member: int = 0, scratch: Scratch | None = None
    ) -> Source:
        """Of the same shape and in working units. It is quickest to read in order.

        With a `scratch`, the workers compute it there at once. Without, it may be computed as it is read.
        """

    def translate(
        self, source: Source, config: TranslationConfig, member: int = 0
    ) -> Iterator[tuple[Fields, np.ndarray]]:
        """Yield each batch of `source` in order, with its translation."""
        given = View(source)
        for result in batches(self.translation(given, config, member)):
            yield alongside(result, given), result.values


@runtime_checkable
class Sampler(Protocol):
    @property
    def schema(self) -> Schema: ...

    @property
    def clips(self) -> ClipShape:
        """What it learned from. A model of single fields has clips of length 1."""

    def sample(self, config: SamplingConfig, shape: ClipShape, classes: np.ndarray, first: int = 0) -> np.ndarray:
        """(samples, frames, variables, y, x) in working units: one for each of `classes`, numbered from `first`.

        `shape` is `clips`, or has another length or size. A sample does not depend on those that are drawn with it.
        """


@runtime_checkable
class Denoiser(Protocol):
    def denoise(self, values: np.ndarray, classes: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        """Add noise of this level to (samples, variables, y, x), and take it away again."""


@runtime_checkable
class Filler(Protocol):
    @property
    def schema(self) -> Schema: ...

    @property
    def clips(self) -> ClipShape: ...

    def fill(
        self, ends: np.ndarray, missing: int, config: FillingConfig, rng: np.random.Generator, periodic: bool = False
    ) -> np.ndarray:
        """From the frames on both sides of gaps, (gaps, 2, variables, y, x), to the `missing` frames between them."""


@runtime_checkable
class Autoencoder(Protocol):
    @property
    def schema(self) -> Schema: ...

    @property
    def clips(self) -> ClipShape: ...

    def round_trip(self, values: np.ndarray, periodic: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """(steps, variables, y, x) as they come back, and how often each code was used."""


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


AnyModel = Translator | Sampler | Filler | Predictor | Autoencoder
