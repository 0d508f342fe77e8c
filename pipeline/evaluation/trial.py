"""The scores by which a sweep chooses. It takes them at every rung, so they leave out all that is slow."""

import csv
import time
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from pipeline.config.evaluation import EvaluationConfig, ValidationConfig
from pipeline.config.generation import UsageConfig
from pipeline.datasets.places import NoPlaces
from pipeline.datasets.store import Store
from pipeline.evaluation.comparisons.clip_sets import HeldOutClips
from pipeline.evaluation.comparisons.clips import score_clips
from pipeline.evaluation.comparisons.pooled import PooledComparison
from pipeline.evaluation.comparisons.predictions import score_predictor
from pipeline.evaluation.cross_validation import OutOfFold, held_out
from pipeline.evaluation.from_store import BOTH_FOLDS
from pipeline.evaluation.model import check_variables
from pipeline.evaluation.objective import PlaceObjective, is_scored_by_place, on_validation_split
from pipeline.evaluation.statistics.tally import Tally
from pipeline.models.model_file import ModelFile, read_model
from pipeline.models.protocols import Translator

VALIDATION_CLIPS = {"sample": 128, "reconstruct": 64, "fill": 16}  # the last two are of whole maps
# The tallies that no model affects, of the last data scored: a sweep's worker scores many models on the same.
_remembered: dict[Hashable, dict[str, Tally]] = {}


def score_trial(
    model_path: Path, store_path: Path, usage: UsageConfig, validation: ValidationConfig, device: torch.device
) -> tuple[dict[str, float], np.ndarray | None]:
    """What metrics.json holds, and for a model that adjusts what jsd.npy holds."""
    started, model, vector = time.monotonic(), read_model(model_path, device, held_out=True), None
    with Store(store_path) as store:
        if model.operation == "translate":
            check_variables(model, store.schema)
            adjuster = held_out(model, store)
            scores, vector = _pooled(adjuster, store, usage, validation.validation_steps, device)
            scores |= _by_place(adjuster, store, usage, validation)
        else:
            scores = score_other_model(model, store, usage, "validation", validation.validation_steps)
    ending = {"epoch": model.epoch, "stopped_early": int(model.stopped_early), "duration": time.monotonic() - started}
    return scores | ending, vector


def score_other_model(
    model: ModelFile, store: Store, usage: UsageConfig, split: str, steps: int | None
) -> dict[str, float]:
    """The flat scores of a predictor, a sampler, a filler or an autoencoder."""
    if model.operation == "predict":
        return score_predictor(model, store, split, steps)
    check_variables(model, store.schema)
    sizes = EvaluationConfig(test_steps=steps, test_samples=VALIDATION_CLIPS[model.operation])
    return score_clips(model, model.operation, HeldOutClips(store, split, sizes, model.device), usage).scores["model"]


def training_scores(history_path: Path, epoch: int) -> dict[str, float]:
    """The seconds that a run took to reach `epoch`, and its losses there. An untrained family has no history."""
    if not history_path.exists():
        return {"seconds": 0.0}
    with history_path.open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if int(row["epoch"]) <= epoch]
    losses = {name: float(text) for name, text in rows[-1].items() if name.endswith("_loss") and text}
    return losses | {"seconds": sum(float(row["seconds"]) for row in rows)}


def _by_place(model: Translator, store: Store, usage: UsageConfig, validation: ValidationConfig) -> dict[str, float]:
    with suppress(NoPlaces):
        if isinstance(model, OutOfFold) and validation.cross_validate:
            return PlaceObjective(model, store, usage, BOTH_FOLDS, None).scores()
        if is_scored_by_place(store):
            return on_validation_split(model, store, usage, validation.validation_steps)
    return {}


def _pooled(
    model: Translator, store: Store, usage: UsageConfig, steps: int | None, device: torch.device
) -> tuple[dict[str, float], np.ndarray]:
    comparison = PooledComparison.of(store, "validation", usage.direction, most_blocks=1, steps=steps, device=device)
    key = store.path, store.path.stat().st_mtime_ns, usage.direction, steps
    if key not in _remembered:
        _remembered.clear()
        _remembered[key] = {name: fields.tally() for name, fields in comparison.unadjusted.items()}
    tallies = _remembered[key] | {"model": comparison.raw.tally(comparison.raw.adjusted(model, usage))}
    scores = comparison.flat_scores(tallies, comparison.uncalibrated_jsd(model, usage, tallies))
    by_variable = (scores[f"jsd/{name}" if f"jsd/{name}" in scores else name] for name in store.schema.names)
    return scores, np.array([*by_variable, scores["CWP_const"]])
