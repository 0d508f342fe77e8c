"""The classifier two-sample test (Lopez-Paz and Oquab, 2017): at 0.5, adjusted fields pass for observed ones."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.store import Store
from pipeline.evaluation.bootstrap import SeriesScores, bootstrap, merged_blocks, resampled_sum
from pipeline.evaluation.comparisons.pooled import PooledComparison
from pipeline.evaluation.excerpts import Excerpt, FieldStream, excerpt, quietly, unadjusted
from pipeline.evaluation.results import Estimate
from pipeline.evaluation.statistics.patches import MOST_CELLS, PatchSample, common_size
from pipeline.metrics.distances import ratio
from pipeline.models.families import TWO_SAMPLE_CLASSIFIER
from pipeline.models.protocols import Translator

SIDE = 16
FEWEST_STEPS = 4


@dataclass
class TwoSampleTest:
    """A classifier learns on the training split, and is scored on the test split's series as they stream by."""

    store: Store
    comparison: PooledComparison
    models: Mapping[str, Translator]
    usage: TranslationConfig
    config: EvaluationConfig
    training_steps: int
    device: torch.device

    def __post_init__(self) -> None:
        self._size = common_size(SIDE, self.comparison.raw.source, self.comparison.reference.source)
        series = {name: fields for name, fields in self.comparison.series.items() if name != "floor"}
        self._tested = {name: PatchSample(fields.source, self._size) for name, fields in series.items()}

    def watch(self, name: str, series: FieldStream) -> FieldStream:
        return self._tested[name].watch(series) if name in self._tested else series

    def result(self) -> dict[str, Estimate]:
        """The accuracy for each series."""
        own, other = (self._training(domain) for domain in self.comparison.domains)
        real, accuracies = self._sampled(other, unadjusted(other)), {}
        series = {name: quietly(model.translate(own, self.usage)) for name, model in self.models.items()}
        for name, stream in {"identity": unadjusted(own), **series}.items():
            domain = self.comparison.domains[name != "identity"]
            pairs, _ = self._paired(self._sampled(own, stream), real, domain)
            classifier = TWO_SAMPLE_CLASSIFIER(pairs, self.training_steps, self.device)
            pairs, blocks = self._paired(self._tested[name], self._tested["reference"], domain)
            accuracies[name] = accuracy(classifier.is_right(pairs), blocks, self.config)
        return accuracies

    def _training(self, domain: str) -> Excerpt:
        source = self.store.source(domain, "train")
        return excerpt(source, source.blocks, max(FEWEST_STEPS, MOST_CELLS // (source.shape[2] * source.shape[3])))

    def _sampled(self, source: Excerpt, series: FieldStream) -> PatchSample:
        sample = PatchSample(source, self._size)
        deque(sample.watch(series), maxlen=0)
        return sample

    def _paired(self, made: PatchSample, real: PatchSample, domain: str) -> tuple[np.ndarray, list[np.ndarray]]:
        """Pairs of scaled patches, and their blocks of time. A pair shares its gaps, which must not give it away."""
        scaled = [
            self.store.transforms.scaled(sample.patches.values, its_domain)
            for sample, its_domain in ((made, domain), (real, self.comparison.domains[1]))
        ]
        count = min(map(len, scaled))
        chosen = [np.arange(count) * len(patches) // count for patches in scaled]
        pairs = np.stack([patches[some] for patches, some in zip(scaled, chosen, strict=True)], axis=1)
        pairs = np.where(np.isnan(pairs).any(axis=1, keepdims=True), np.float32("nan"), pairs)
        return pairs, [sample.blocks[some] for sample, some in zip((made, real), chosen, strict=True)]


def accuracy(is_right: np.ndarray, blocks: list[np.ndarray], config: EvaluationConfig) -> Estimate:
    """`is_right` has a column for each class, and `blocks` each patch's block of time in that class."""
    merged = zip(is_right.T, map(merged_blocks, blocks), strict=True)
    sums = [np.stack([np.bincount(block, right), np.bincount(block)], axis=1) for right, block in merged]

    def score(resample: int) -> SeriesScores:
        return {"model": {"accuracy": float(np.mean([ratio(*resampled_sum(each, resample)) for each in sums]))}}

    return bootstrap(score, min(map(len, sums)), config)["model"]["accuracy"]
