"""The classifier two-sample test (Lopez-Paz and Oquab, 2017): at 0.5, a translation passes for the real thing."""

from collections import deque
from collections.abc import Mapping

import numpy as np
import torch

from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.source import batches
from pipeline.datasets.store import Store
from pipeline.evaluation.comparison import Comparison, Excerpt, FieldStream, excerpt, quietly
from pipeline.evaluation.patch_sample import MOST_CELLS, PatchSample, common_size
from pipeline.metrics.bootstrap import estimates_by_block, merged_blocks
from pipeline.metrics.distances import ratio
from pipeline.models.families import TWO_SAMPLE_CLASSIFIER
from pipeline.models.protocols import Translator

SIDE = 16
FEWEST_STEPS = 4


class TwoSampleTest:
    """Learns on the training split, and is scored on the series of the test split that it has watched."""

    def __init__(self, store: Store, comparison: Comparison, config: EvaluationConfig, device: torch.device) -> None:
        self._store, self._domains, self._config, self._device = store, comparison.domains, config, device
        self._size = common_size(SIDE, comparison.raw.source, comparison.reference.source)
        scored = dict.fromkeys(("identity", "quantile", "model"), comparison.raw) | {"reference": comparison.reference}
        self._tested = {name: PatchSample(held.source, self._size) for name, held in scored.items()}

    def watch(self, name: str, series: FieldStream) -> FieldStream:
        return self._tested[name].watch(series) if name in self._tested else series

    def accuracies(self, translators: Mapping[str, Translator], config: TranslationConfig) -> dict[str, list[float]]:
        """For each series, the accuracy and the ends of its interval."""
        own, other = (self._training(domain) for domain in self._domains)
        real = self._sampled(other, ((fields, fields.values) for fields in batches(other)))
        series: dict[str, FieldStream] = {"identity": ((fields, fields.values) for fields in batches(own))}
        series |= {name: quietly(translator.translate(own, config)) for name, translator in translators.items()}
        accuracies = {}
        for name, each in series.items():
            domain = self._domains[name != "identity"]
            pairs, _ = self._paired(self._sampled(own, each), real, domain)
            classifier = TWO_SAMPLE_CLASSIFIER(pairs, self._config.two_sample_steps, self._device)
            pairs, blocks = self._paired(self._tested[name], self._tested["reference"], domain)
            accuracies[name] = accuracy(classifier.is_right(pairs), blocks, self._config)
        return accuracies

    def _training(self, domain: str) -> Excerpt:
        source = self._store.source(domain, "train")
        return excerpt(source, source.blocks, max(FEWEST_STEPS, MOST_CELLS // (source.shape[2] * source.shape[3])))

    def _sampled(self, source: Excerpt, series: FieldStream) -> PatchSample:
        sample = PatchSample(source, self._size)
        deque(sample.watch(series), maxlen=0)
        return sample

    def _paired(self, made: PatchSample, real: PatchSample, domain: str) -> tuple[np.ndarray, list[np.ndarray]]:
        """As many of each, and with the same gaps, or the gaps are what would be learned."""
        scaled = [
            self._store.transforms.scaled(sample.patches.values, its_domain)
            for sample, its_domain in ((made, domain), (real, self._domains[1]))
        ]
        count = min(map(len, scaled))
        chosen = [np.arange(count) * len(patches) // count for patches in scaled]
        pairs = np.stack([patches[some] for patches, some in zip(scaled, chosen, strict=True)], axis=1)
        pairs = np.where(np.isnan(pairs).any(axis=1, keepdims=True), np.float32("nan"), pairs)
        return pairs, [sample.blocks[some] for sample, some in zip((made, real), chosen, strict=True)]


def accuracy(is_right: np.ndarray, blocks: list[np.ndarray], config: EvaluationConfig) -> list[float]:
    """`is_right` has a column for each class, and `blocks` each patch's block of time in that class."""
    merged = map(merged_blocks, blocks)
    sums = [
        np.stack([np.bincount(b, right), np.bincount(b)], axis=1) for right, b in zip(is_right.T, merged, strict=True)
    ]

    def score(totals: list[np.ndarray]) -> dict[str, float]:
        return {"accuracy": float(np.mean([ratio(*total) for total in totals]))}

    return estimates_by_block(sums, score, config.resamples, config.confidence)["accuracy"]
