"""Scores of predictions, from sums that add up over batches. Arrays are (samples, channels, y, x); NaN is unknown."""

from collections.abc import Sequence

import numpy as np

from pipeline.metrics.distances import mean_of_defined, ratio

_LEAST_PROBABILITY = 1e-12


def regression_sums(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(6, targets): the count, and the sums of the truth, its square, the error, its size and its square."""
    error = predicted.astype("f8") - truth
    known = ~np.isnan(error)
    error, truth = np.where(known, error, 0), np.where(known, truth.astype("f8"), 0)
    return np.stack([term.sum(axis=(0, 2, 3)) for term in (known, truth, truth**2, error, np.abs(error), error**2)])


def regression_scores(sums: np.ndarray, names: Sequence[str]) -> dict[str, float]:
    mean, square, bias, absolute, squared = ratio(sums[1:], sums[0])
    by_target = {"r2": 1 - ratio(squared, square - mean**2), "rmse": np.sqrt(squared), "mae": absolute, "bias": bias}
    scores = dict.fromkeys(("score", "r2"), mean_of_defined(by_target["r2"]))
    if len(names) == 1:  # errors in different units have no mean
        scores |= {key: float(values[0]) for key, values in by_target.items()}
    return scores | {
        f"{key}/{name}": float(x) for key, xs in by_target.items() for name, x in zip(names, xs, strict=True)
    }


def classification_sums(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(3, classes): for each true class its count, its hits and its cross-entropy."""
    given, true = _known_cells(probabilities, truth)
    surprise = -np.log(given[np.arange(len(true)), true].astype("f8").clip(min=_LEAST_PROBABILITY))
    weights = None, given.argmax(axis=1) == true, surprise
    return np.stack([np.bincount(true, each, minlength=probabilities.shape[1]) for each in weights]).astype("f8")


def classification_scores(sums: np.ndarray) -> dict[str, float]:
    accuracy, cross_entropy = ratio(sums[1:].sum(axis=1), sums[0].sum()).tolist()
    balanced = mean_of_defined(ratio(sums[1], sums[0]))
    return {"score": accuracy, "accuracy": accuracy, "balanced_accuracy": balanced, "cross_entropy": cross_entropy}


def prediction_sums(predicted: np.ndarray, truth: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    return (classification_sums if classes else regression_sums)(predicted, truth)


def prediction_scores(sums: np.ndarray, names: Sequence[str], classes: Sequence[str]) -> dict[str, float]:
    return classification_scores(sums) if classes else regression_scores(sums, names)


def confusion(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Counts by true class, then by predicted class."""
    (given, true), classes = _known_cells(probabilities, truth), probabilities.shape[1]
    return np.bincount(true * classes + given.argmax(axis=1), minlength=classes**2).reshape(classes, classes)


def _known_cells(probabilities: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = ~np.isnan(truth[:, 0] + probabilities[:, 0])
    return np.moveaxis(probabilities, 1, -1)[known], truth[:, 0][known].astype(int)
