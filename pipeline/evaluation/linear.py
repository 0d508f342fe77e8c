"""What a predictor has to beat: linear regression in each domain, or else always naming the commonest class."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from pipeline.datasets.targets import Targets


class Baseline:
    def __init__(self, targets: Targets, training: Iterable[tuple[str, np.ndarray, np.ndarray]]) -> None:
        """`training` has a domain, inputs and their truth, in batches."""
        self._targets, self._counts = targets, np.ones(len(targets.classes))
        products: dict[str, Any] = defaultdict(int)
        for domain, inputs, truth in training:
            if targets.classes:
                self._counts += np.bincount(truth[~np.isnan(truth)].astype(int), minlength=len(targets.classes))
                continue
            rows = np.concatenate([self._design(inputs), np.moveaxis(truth, 1, -1)], axis=-1)
            rows = rows[np.isfinite(rows).all(axis=-1)]
            products[domain] += rows.T @ rows
        self._weights = {domain: self._solve(each, len(targets.names)) for domain, each in products.items()}

    def __call__(self, domain: str, inputs: np.ndarray) -> np.ndarray:
        if self._targets.classes:
            return (self._counts / self._counts.sum())[:, None, None]
        return np.moveaxis(self._design(inputs) @ self._weights[domain], -1, 1)

    def _design(self, inputs: np.ndarray) -> np.ndarray:
        """(samples, y, x, inputs and a constant). An input without a value, as under a clear sky, counts as zero."""
        values = np.nan_to_num(self._targets.at_granularity(inputs)).astype("f8")
        return np.moveaxis(np.concatenate([values, np.ones_like(values[:, :1])], axis=1), 1, -1)

    @staticmethod
    def _solve(products: np.ndarray, targets: int) -> np.ndarray:
        gram, moments = products[:-targets, :-targets], products[:-targets, -targets:]
        scale = np.sqrt(np.diag(gram)).clip(min=1e-150)[:, None]  # so that units do not decide what is negligible
        return np.linalg.lstsq(gram / scale / scale.T, moments / scale)[0] / scale
