"""How far the surrogate's radiation for an adjusted scene is from the original scene's true radiation."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.config.quantities import RADIATIVE_EFFECTS
from pipeline.datasets.channels import Channels
from pipeline.datasets.source import Fields
from pipeline.datasets.store import Store
from pipeline.evaluation.comparisons.pooled import PooledComparison
from pipeline.evaluation.excerpts import FieldStream
from pipeline.metrics.distances import mean_of_defined, ratio
from pipeline.metrics.prediction import regression_scores, regression_sums
from pipeline.models.protocols import Predictor


class RadiationScores:
    def __init__(self, surrogate: Predictor, store: Store, comparison: PooledComparison) -> None:
        self._surrogate, self._variables, self._domains = surrogate, store.schema.names, comparison.domains
        whole = Channels(store, comparison.raw.domain, "test", (*surrogate.schema.names, *surrogate.targets.names))
        self._original = replace(comparison.raw.source, whole=whole)
        self._sums: dict[str, Any] = defaultdict(int)
        self._beyond, self._cells = Counter[str](), Counter[str]()

    def watch(self, name: str, series: FieldStream) -> FieldStream:
        return self._watch(name, series) if name in ("identity", "quantile", "model") else series

    def result(self) -> dict[str, Any]:
        """The series `surrogate` is its own error: on the original scenes, as those of their own domain."""
        targets, series = self._surrogate.targets, {}
        for name, sums in self._sums.items():
            scores = regression_scores(sums, targets.names)
            squares = [scores[f"rmse/{effect}"] ** 2 for effect in RADIATIVE_EFFECTS if effect in targets.names]
            series[name] = {key: value for key, value in scores.items() if "/" in key} | {
                "radiative_error": mean_of_defined(squares) ** 0.5,
                "beyond_training": float(ratio(self._beyond[name], self._cells[name])),
            }
        return {"targets": dict(zip(targets.names, targets.units, strict=True)), "series": series}

    def _watch(self, name: str, series: FieldStream) -> Iterator[tuple[Fields, np.ndarray]]:
        names = self._surrogate.schema.names
        for fields, values in series:
            original = self._original.read(fields.start, fields.start + len(values))
            inputs, truth = np.split(original.values, [len(names)], axis=1)
            if name == "identity":
                self._add("surrogate", replace(original, values=inputs), truth, self._domains[0])
            for c in (c for c, each in enumerate(names) if each in self._variables):
                inputs[:, c] = values[:, self._variables.index(names[c])]
            self._add(name, replace(original, values=inputs), truth, self._domains[1])
            yield fields, values

    def _add(self, name: str, inputs: Fields, truth: np.ndarray, domain: str) -> None:
        predicted = self._surrogate.predict(inputs, domain, self._original.periodic)
        self._sums[name] += regression_sums(predicted, truth)
        self._beyond[name] += int(self._surrogate.beyond_training(inputs, domain).any(axis=1).sum())
        self._cells[name] += int(np.isfinite(predicted[:, 0]).sum())
