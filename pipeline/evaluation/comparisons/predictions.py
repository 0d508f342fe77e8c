"""Score a predictor on a split, beside linear regression or the commonest class."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.config.evaluation import EvaluationConfig
from pipeline.datasets.channels import channel_units
from pipeline.datasets.schema import OF_STEPS, Targets
from pipeline.datasets.source import Fields, batches
from pipeline.datasets.store import Store
from pipeline.datasets.targets import Labelled
from pipeline.errors import DataError
from pipeline.evaluation.bootstrap import SeriesScores, bootstrap, merged_blocks, resampled_sum
from pipeline.evaluation.excerpts import excerpt
from pipeline.metrics.prediction import confusion, prediction_scores, prediction_sums
from pipeline.models.model_file import ModelFile
from pipeline.models.protocols import Predictor

BASELINE_CELLS = 2**21
DRAWN_VALUES = 20_000


@dataclass(frozen=True)
class LabelledBatch:
    domain: str
    inputs: Fields
    truth: np.ndarray
    blocks: np.ndarray
    periodic: bool


def score_predictor(model: ModelFile, store: Store, split: str, steps: int | None) -> dict[str, float]:
    predictor, sums, count = model.predictor, [], 0
    for some in _labelled_batches(model, store, split, lambda _: steps):
        predicted = predictor.predict(some.inputs, some.domain, some.periodic)
        sums.append(prediction_sums(predicted, some.truth, predictor.targets.classes))
        count += len(predicted)
    return _scores(predictor, np.sum(sums, axis=0)) | {"steps": count}


def evaluate_predictor(
    model: ModelFile, store: Store, config: EvaluationConfig
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """What evaluation.json and evaluation.npz hold."""
    predictor, targets = model.predictor, model.predictor.targets
    training = _labelled_batches(model, store, "train", lambda cells: max(4, BASELINE_CELLS // cells))
    baseline = PredictionBaseline(targets, ((some.domain, some.inputs.values, some.truth) for some in training))
    by_block: dict[str, dict[int, Any]] = defaultdict(lambda: defaultdict(int))
    picture, steps, beyond = _PredictionSample(bool(targets.classes)), dict[str, int](), np.zeros(2)
    for some in _labelled_batches(model, store, "test", lambda _: config.test_steps):
        predicted = predictor.predict(some.inputs, some.domain, some.periodic)
        both = predicted, np.where(np.isnan(predicted), np.nan, baseline(some.domain, some.inputs.values))
        for block in np.unique(some.blocks):
            rows = some.blocks == block
            by_block[some.domain][block] += np.stack(
                [prediction_sums(each[rows], some.truth[rows], targets.classes) for each in both]
            )
        picture.add(predicted, some.truth)
        steps[some.domain] = steps.get(some.domain, 0) + len(predicted)
        beyond += predictor.beyond_training(some.inputs, some.domain).sum(), np.isfinite(some.inputs.values).sum()

    sums = [np.stack(list(blocks.values())) for blocks in by_block.values()]

    def score(resample: int) -> SeriesScores:
        ours, theirs = (
            _scores(predictor, each) for each in np.sum([resampled_sum(each, resample) for each in sums], axis=0)
        )
        return {"model": ours, "baseline": theirs, "model - baseline": {"score": ours["score"] - theirs["score"]}}

    estimates = bootstrap(score, min(map(len, sums)), config)
    series = {domain: {"files": store.files[domain], "steps": count} for domain, count in steps.items()}
    contents = {
        "scores": {key: each.value for key, each in estimates["model"].items()} | {"steps": sum(steps.values())},
        "data": {"series": series, "beyond_training": beyond[0] / max(beyond[1], 1)},
        "targets": targets.plain(),
        "estimates": estimates,
    }
    return contents, picture.arrays()


def _scores(predictor: Predictor, sums: np.ndarray) -> dict[str, float]:
    return prediction_scores(sums, predictor.targets.names, predictor.targets.classes)


def _labelled_batches(
    model: ModelFile, store: Store, split: str, most_steps: Callable[[int], int | None]
) -> Iterator[LabelledBatch]:
    """The inputs and targets of a split in each domain. `most_steps` takes the number of cells in a map."""
    predictor, targets = model.predictor, model.predictor.targets
    wanted = {variable.name: variable.units for variable in predictor.schema.variables}
    wanted |= {name: units for name, units in zip(targets.names, targets.units, strict=True) if name not in OF_STEPS}
    if not (domains := [domain for domain in predictor.domains if domain in store.domains]):
        raise DataError(f"{model.path}: it learned from {predictor.domains[0]}. Give --{predictor.domains[0]}.")
    for domain in domains:
        if lacking := wanted.items() - channel_units(store, domain).items():
            name, units = min(lacking)
            raise DataError(f"{model.path}: it needs {name} in '{units}', which {store.files[domain]} does not give.")
        whole = Labelled(store, domain, split, predictor.schema.names, targets)
        if whole.labels is not None and np.isnan(whole.labels).all():
            raise DataError(f"{store.files[domain]}: no {split} step has a label. Give --labels for the whole period.")
        source = excerpt(whole, whole.blocks, most_steps(whole.shape[2] * whole.shape[3]))
        blocks = merged_blocks(source.blocks)
        for fields in batches(source):
            inputs, maps = np.split(fields.values, [len(predictor.schema.names)], axis=1)
            own_blocks = blocks[fields.start : fields.start + len(maps)]
            yield LabelledBatch(domain, replace(fields, values=inputs), targets.truth(maps), own_blocks, whole.periodic)


class _PredictionSample:
    """What a report draws: the confusion matrix, or an even sample of predictions with their true values."""

    def __init__(self, classifies: bool) -> None:
        self._classifies, self._rng = classifies, np.random.default_rng(0)
        self._kept: Any = 0 if classifies else None

    def add(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        if self._classifies:
            self._kept += confusion(predicted, truth)
            return
        rows = np.moveaxis(np.concatenate([predicted, truth], axis=1), 1, -1).reshape(-1, 2 * truth.shape[1])
        rows = np.column_stack([self._rng.random(len(rows)), rows])[np.isfinite(rows).all(axis=1)]
        rows = rows if self._kept is None else np.concatenate([self._kept, rows])
        self._kept = rows[np.argsort(rows[:, 0])[:DRAWN_VALUES]]

    def arrays(self) -> dict[str, np.ndarray]:
        if self._classifies:
            return {"confusion": self._kept}
        return dict(zip(("predicted", "truth"), np.split(self._kept[:, 1:].astype("f4"), 2, axis=1), strict=True))


class PredictionBaseline:
    """What a predictor has to beat: linear regression in each domain, or else always naming the commonest class."""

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
