"""Score a model on the validation split. Sweeps do this at every rung, so it leaves out all that is slow."""

import csv
import time
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from pipeline.config.evaluation import EvaluationConfig, ValidationConfig
from pipeline.config.generation import UsageConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.places import NoPlaces
from pipeline.datasets.store import Store
from pipeline.evaluation.by_place.of_trial import TrialByPlace, places_of_trials, validated_by_place
from pipeline.evaluation.clip_scores import score_clips
from pipeline.evaluation.clip_sets import Testbed
from pipeline.evaluation.comparison import check_variables, compare_on
from pipeline.evaluation.cross_validation import OutOfFold, held_out
from pipeline.evaluation.prediction import score_predictor
from pipeline.evaluation.summary import flat_scores
from pipeline.files import atomic
from pipeline.metrics.scores import score_series
from pipeline.metrics.tally import Sums
from pipeline.models.model_file import ModelFile, read_model
from pipeline.models.protocols import Translator
from pipeline.training.device import select_device

VALIDATION_CLIPS = {"sample": 128, "reconstruct": 64, "fill": 16}  # the last two are of whole maps
# The sums that no model affects, of the last data scored: a sweep's worker scores many models on the same.
_remembered: dict[Hashable, dict[str, Sums]] = {}


def score_trial(
    model_path: Path, store_path: Path, config: UsageConfig, runtime: RuntimeConfig, validation: ValidationConfig
) -> tuple[dict[str, float], np.ndarray | None]:
    """The flat scores. For a translator also each variable's JSD improvement, then the error of cwp = lwp + iwp."""
    started, model, vector = time.monotonic(), read_model(model_path, select_device(runtime), held_out=True), None
    steps = validation.validation_steps
    with Store(store_path) as store:
        if model.operation == "translate":
            check_variables(model, store.schema)
            translator = held_out(model, store)
            scores, vector = _validate_translator(translator, store, config, steps, model.device)
            scores |= _by_place(translator, store, config, validation)
        else:
            scores = score_other_model(model, store, config, "validation", steps)
    ending = {"epoch": model.epoch, "stopped_early": int(model.stopped_early), "duration": time.monotonic() - started}
    return scores | ending, vector


def score_other_model(
    model: ModelFile, store: Store, config: UsageConfig, split: str, steps: int | None
) -> dict[str, float]:
    """One that does not translate."""
    if model.operation == "predict":
        return score_predictor(model, store, split, steps)
    sizes = EvaluationConfig(test_steps=steps, test_samples=VALIDATION_CLIPS[model.operation])
    return score_clips(model, model.operation, Testbed(store, split, sizes, model.device), config).scores["model"]


def _by_place(
    translator: Translator, store: Store, config: TranslationConfig, validation: ValidationConfig
) -> dict[str, float]:
    if places := places_of_trials(store):
        with suppress(NoPlaces):
            if isinstance(translator, OutOfFold) and validation.cross_validate:
                return TrialByPlace(translator, store, places, config, None, None).scores()
            return validated_by_place(translator, store, places, config, validation.validation_steps)
    return {}


def _validate_translator(
    translator: Translator, store: Store, config: TranslationConfig, steps: int | None, device: torch.device
) -> tuple[dict[str, float], np.ndarray]:
    comparison = compare_on(store, "validation", config.direction, most_blocks=1, steps=steps, device=device)
    raw = comparison.raw
    key = store.path, store.path.stat().st_mtime_ns, config.direction, steps
    if key not in _remembered:
        _remembered.clear()
        _remembered[key] = {name: held.tally().total() for name, held in comparison.series.items()}
    sums = _remembered[key] | {"model": raw.tally(raw.translated(translator, config)).total()}
    uncalibrated = raw.uncalibrated_jsd(translator, config, sums)
    methods, variables = score_series(sums, comparison.names), comparison.names.variables
    scores = flat_scores(methods, variables, uncalibrated, comparison.domains) | {"steps": len(raw.source.steps)}
    return scores, np.array([*(methods["model"][f"jsd/{name}"] for name in variables), scores["CWP_const"]])


def write_vector(path: Path, vector: np.ndarray) -> None:
    with atomic(path) as aside:
        np.save(aside, vector)


def training_scores(history_path: Path, epoch: int) -> dict[str, float]:
    """The seconds that a run took to reach `epoch`, and its losses there. An untrained family has no history."""
    if not history_path.exists():
        return {"seconds": 0.0}
    with history_path.open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if int(row["epoch"]) <= epoch]
    losses = {name: float(text) for name, text in rows[-1].items() if name.endswith("_loss") and text}
    return losses | {"seconds": sum(float(row["seconds"]) for row in rows)}
