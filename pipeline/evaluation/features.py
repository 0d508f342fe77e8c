"""Each series' distances from the reference, in the features of an extractor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch

from pipeline.config.evaluation import EvaluationConfig
from pipeline.evaluation.comparison import Batches, Comparison
from pipeline.evaluation.extractors import extractor_hash, open_extractor
from pipeline.evaluation.patch_sample import PatchSample, common_size
from pipeline.metrics.features import Moments, frechet_distance, inception_score, kernel_distance, precision_and_recall
from pipeline.models.shared.features import Features

BATCH = 64
SPLITS = 4  # of the Inception Score


def feature_scores(found: Mapping[str, Sequence[Features]]) -> dict[str, Any]:
    """`found` has the batches of each series, one of which is the reference."""
    moments = {name: reduce(add, (Moments.of(features) for features, _ in each)) for name, each in found.items()}
    joined = {name: np.concatenate([features for features, _ in each]) for name, each in found.items()}
    scores: dict[str, dict[str, float]] = {name: {"samples": len(joined[name])} for name in found}
    for name, each in found.items():
        if name != "reference":
            scores[name]["frechet_distance"] = frechet_distance(moments[name], moments["reference"])
            scores[name]["kid"] = kernel_distance(joined[name], joined["reference"])
            scores[name]["precision"], scores[name]["recall"] = precision_and_recall(joined[name], joined["reference"])
        if logits := [logits for _, logits in each if logits is not None]:
            mean, spread = inception_score(np.concatenate(logits), SPLITS)
            scores[name] |= {"inception_score": mean, "inception_score_spread": spread}
    return {"dimensions": joined["reference"].shape[1], "series": scores}


class FeatureScores:
    def __init__(self, extractor: str, comparison: Comparison, config: EvaluationConfig, device: torch.device) -> None:
        self._name = extractor
        self._extract = open_extractor(extractor, comparison.names.variables, comparison.reference.domain, device)
        self._size = common_size(config.extractor_patch, comparison.raw.source, comparison.reference.source)
        sides = comparison.sides | dict.fromkeys(("quantile", "model"), comparison.raw)
        self._samples = {name: PatchSample(side.source, self._size) for name, side in sides.items()}

    def watch(self, name: str, series: Batches) -> Batches:
        return self._samples[name].watch(series)

    def result(self) -> dict[str, Any]:
        found = {name: self._features(sample) for name, sample in self._samples.items()}
        return {"extractor": self._name, "hash": extractor_hash(self._name), "patch": self._size} | feature_scores(
            found
        )

    def _features(self, sample: PatchSample) -> list[Features]:
        whole = sample.patches
        parts = (slice(first, first + BATCH) for first in range(0, len(whole.values), BATCH))
        return [
            self._extract(
                replace(
                    whole,
                    values=whole.values[part],
                    season=whole.season[part],
                    latitude=None if whole.latitude is None else whole.latitude[part],
                )
            )
            for part in parts
        ]
