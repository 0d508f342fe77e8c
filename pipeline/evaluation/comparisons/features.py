"""Each series' distances from the reference, in the features of an extractor."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pipeline.config.evaluation import EvaluationConfig
from pipeline.datasets.source import Fields
from pipeline.evaluation.comparisons.extractors import extractor_hash, open_extractor
from pipeline.evaluation.comparisons.pooled import PooledComparison
from pipeline.evaluation.excerpts import FieldStream
from pipeline.evaluation.statistics.patches import PatchSample, common_size
from pipeline.metrics.features import frechet_distance, inception_score, kernel_distance, precision_and_recall
from pipeline.models.shared.features import Features

BATCH = 64
SPLITS = 4  # of the Inception Score
RANDOM_WIDTH = 24


def feature_scores(found: Mapping[str, Sequence[Features]]) -> dict[str, Any]:
    """Each series' distances from the one named "reference". `found` has their features in batches."""
    joined = {name: np.concatenate([features for features, _ in each]) for name, each in found.items()}
    scores: dict[str, dict[str, float]] = {name: {"samples": len(joined[name])} for name in found}
    for name, each in found.items():
        if name != "reference":
            scores[name]["frechet_distance"] = frechet_distance(joined[name], joined["reference"])
            scores[name]["kid"] = kernel_distance(joined[name], joined["reference"])
            scores[name]["precision"], scores[name]["recall"] = precision_and_recall(joined[name], joined["reference"])
        if logits := [logits for _, logits in each if logits is not None]:
            mean, spread = inception_score(np.concatenate(logits), SPLITS)
            scores[name] |= {"inception_score": mean, "inception_score_spread": spread}
    return {"dimensions": joined["reference"].shape[1], "series": scores}


class FeatureScores:
    """Samples patches of each series as it streams by, and compares their features."""

    def __init__(
        self, extractor: str, comparison: PooledComparison, config: EvaluationConfig, device: torch.device
    ) -> None:
        self._name = extractor
        self._extract = open_extractor(extractor, comparison.names.variables, comparison.reference.domain, device)
        self._size = common_size(config.extractor_patch, comparison.raw.source, comparison.reference.source)
        self._samples = {name: PatchSample(fields.source, self._size) for name, fields in comparison.series.items()}

    def watch(self, name: str, series: FieldStream) -> FieldStream:
        return self._samples[name].watch(series)

    def result(self) -> dict[str, Any]:
        scores = feature_scores({name: self._features(sample.patches) for name, sample in self._samples.items()})
        return {"extractor": self._name, "hash": extractor_hash(self._name), "patch": self._size} | scores

    def _features(self, patches: Fields) -> list[Features]:
        parts = (slice(first, first + BATCH) for first in range(0, len(patches.values), BATCH))
        values, latitude, season = patches.values, patches.latitude, patches.season
        return [
            self._extract(Fields(values[each], None if latitude is None else latitude[each], season[each], 0))
            for each in parts
        ]


def random_features(scaled: np.ndarray) -> Features:
    """The default extractor of clips: two convolutions in space and time, with fixed random weights.

    Of (clips, frames, variables, y, x) it gives the mean of each channel of each layer. A missing cell counts as 0.
    """
    rng, x, means = np.random.default_rng(0), torch.from_numpy(np.nan_to_num(scaled)).transpose(1, 2), []
    for _ in range(2):
        weight = rng.standard_normal(
            (RANDOM_WIDTH, x.shape[1], *(min(most, n) for most, n in zip((2, 3, 3), x.shape[2:], strict=True)))
        )
        # Half of the filters have no mean, and so see only texture and change.
        weight[::2] -= weight[::2].mean(axis=(2, 3, 4), keepdims=True)
        x = functional.conv3d(x, torch.from_numpy(weight * np.sqrt(2 / weight[0].size)).float()).relu()
        means.append(x.mean(dim=(2, 3, 4)))
        x = functional.avg_pool3d(x, [1, *(min(2, n) for n in x.shape[3:])])
    return torch.cat(means, dim=1).double().numpy(), None
