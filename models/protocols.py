"""All that evaluation, adjusting and reports know about a model."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Protocol, runtime_checkable

import numpy as np

from pipeline.config.generation import FillingConfig, SamplingConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.schema import ClipShape, Schema, Targets
from pipeline.datasets.source import ArraySource, Fields, Source, Timeline, batches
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
        """The adjusted source, of the same shape and in working units. It is quickest to read in order.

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

    @property
    def baselines(self) -> tuple[str, ...]:
        """The values of `instead` that it takes."""

    @property
    def validation_errors(self) -> Mapping[str, float]:
        """The validation errors of the "model" and of its baselines, if they were measured."""

    def times(self, config: SamplingConfig, length: int, own: int, number: int) -> Timeline:
        """The season and the hours of one sample, of the class `own`. They are unknown unless it is by place."""

    def sample(self, config: SamplingConfig, shape: ClipShape, classes: np.ndarray, first: int = 0) -> np.ndarray:
        """Draw (samples, frames, variables, y, x) in working units, one for each of `classes`, from number `first`.

        `shape` is `clips`, or has another length or size. A sample does not depend on those that are drawn with it.
        """


@runtime_checkable
class Denoiser(Protocol):
    def denoise(
        self, values: np.ndarray, classes: np.ndarray, level: float, rng: np.random.Generator, times: Timeline
    ) -> np.ndarray:
        """Add noise of this level to (samples, variables, y, x), and take it away again."""


@runtime_checkable
class Filler(Protocol):
    @property
    def schema(self) -> Schema: ...

    @property
    def clips(self) -> ClipShape: ...

    @property
    def fills_holes(self) -> bool:
        """Besides whole frames. The baselines always do."""

    @property
    def baselines(self) -> tuple[str, ...]:
        """The values of `instead` that differ for this model."""

    @property
    def validation_errors(self) -> Mapping[str, float]:
        """The validation errors of the "model" and of its baselines, if they were measured."""

    def on(self, source: Source) -> "Filler":
        """Ready for series on the cells of `source`."""

    def fill(self, series: ArraySource, wanted: range, config: FillingConfig, draw: tuple[int, int]) -> np.ndarray:
        """The `wanted` frames of some consecutive ones, in which all that is unknown is NaN.

        They are a whole gap, or one frame with holes. The noise follows from `draw`: a member, and any number.
        """


@runtime_checkable
class Autoencoder(Protocol):
    @property
    def schema(self) -> Schema: ...

    @property
    def clips(self) -> ClipShape: ...

    def round_trip(self, values: np.ndarray, periodic: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Fields of (steps, variables, y, x) after encoding and decoding, and how often each code was used."""


@runtime_checkable
class Predictor(Protocol):
    @property
    def schema(self) -> Schema:
        """The variables that the model takes."""

    @property
    def targets(self) -> Targets: ...

    @property
    def domains(self) -> tuple[str, ...]:
        """The sides that the model learned from."""

    def predict(self, fields: Fields, domain: str, periodic: bool = False) -> np.ndarray:
        """Predict (steps, targets or classes, y, x) in working units or as probabilities. A field is one cell."""

    def features(self, fields: Fields, domain: str) -> tuple[np.ndarray, np.ndarray | None]:
        """The features of each step, as (steps, dimensions), and the logits of a classifier of whole fields."""

    def beyond_training(self, fields: Fields, domain: str) -> np.ndarray:
        """A mask of the inputs that lie outside the training range."""


AnyModel = Translator | Sampler | Filler | Predictor | Autoencoder
