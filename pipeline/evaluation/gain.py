"""How much better one set of settings is than another on held-out data, from pairs of models with the same seed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import stdtrit

from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.generation import UsageConfig
from pipeline.console import silenced
from pipeline.datasets.places import NoPlaces
from pipeline.datasets.store import Store
from pipeline.evaluation.by_place.of_model import places_to_score
from pipeline.evaluation.by_place.of_trial import TrialByPlace
from pipeline.evaluation.comparison import compare_on
from pipeline.evaluation.cross_validation import OutOfFold, held_out
from pipeline.evaluation.summary import BY_PLACE, flat_scores
from pipeline.evaluation.trial import score_other_model
from pipeline.metrics.bootstrap import FEWEST_BLOCKS, MOST_BLOCKS, half_width, resamples
from pipeline.metrics.scores import score_series
from pipeline.models.model_file import read_model
from pipeline.models.protocols import Translator


@dataclass(frozen=True)
class Tested:
    """All models get the same resamples, so that what chance does to both of a pair cancels."""

    value: float = np.nan
    resampled: list[float] = field(default_factory=list)
    blocks: int = 0
    unit: str = "blocks of time"
    is_cross_validated: bool = False


def tested(
    model_path: Path,
    store_path: Path,
    metric: str,
    usage: UsageConfig,
    config: EvaluationConfig,
    device: torch.device,
    cross_validate: bool,
) -> Tested:
    model = read_model(model_path, device, held_out=True)
    with Store(store_path) as store, silenced("pipeline.models"):
        if model.operation != "translate":
            return Tested(score_other_model(model, store, usage, "test", config.test_steps).get(metric, np.nan))
        translator = held_out(model, store)
        if metric not in BY_PLACE:
            return _pooled(translator, store, metric, usage, config, device)
        return _by_place(translator, store, metric, usage, config, cross_validate and isinstance(translator, OutOfFold))


def gain_of(pairs: Sequence[tuple[Tested, Tested]], sign: int, confidence: float) -> dict[str, Any] | None:
    """Each pair is the base and its rival. None if the metric is not one of the test data, as `duration` is not."""
    values = np.array([[each.value for each in pair] for pair in pairs], dtype=float)
    if not np.isfinite(values).all():
        return None
    gains, widths, first = sign * (values[:, 1] - values[:, 0]), {}, pairs[0][0]
    if len(gains) > 1:
        widths["the seeds"] = stdtrit(len(gains) - 1, (1 + confidence) / 2) * gains.std(ddof=1) / np.sqrt(len(gains))
    if first.blocks >= FEWEST_BLOCKS:
        resampled = np.mean([np.subtract(rival.resampled, base.resampled) for base, rival in pairs], axis=0)
        widths[f"{first.blocks} {first.unit}"] = half_width(resampled[:, None], first.blocks, confidence)[0]
    widths = {source: width for source, width in widths.items() if np.isfinite(width)}
    gain, width = float(gains.mean()), float(np.linalg.norm(list(widths.values())))
    return dict(zip(("base", "rival"), values.mean(axis=0).tolist(), strict=True)) | {
        "gain": gain,
        "low": gain - width if widths else None,
        "high": gain + width if widths else None,
        "confidence": confidence,
        "covers": list(widths),
        "cross_validated": first.is_cross_validated,
    }


def _by_place(
    translator: Translator, store: Store, metric: str, usage: UsageConfig, config: EvaluationConfig, in_folds: bool
) -> Tested:
    try:
        trial = TrialByPlace(
            translator, store, places_to_score(store), usage, None if in_folds else "test", config.test_steps
        )
    except NoPlaces:
        return Tested()
    resampled = [trial.scores(draw)[metric] for draw in trial.scoring.draws(config.resamples)]
    unit = ("years" if trial.in_years else Tested.unit) + " in each fold" * in_folds
    return Tested(trial.scores()[metric], resampled, trial.scoring.years, unit, in_folds)


def _pooled(
    translator: Translator,
    store: Store,
    metric: str,
    usage: UsageConfig,
    config: EvaluationConfig,
    device: torch.device,
) -> Tested:
    comparison = compare_on(store, "test", usage.direction, MOST_BLOCKS, config.test_steps, device)
    tallies, raw, names = {k: held.tally() for k, held in comparison.series.items()}, comparison.raw, comparison.names
    tallies["model"] = raw.tally(raw.translated(translator, usage))

    def score(draw: dict[int, np.ndarray] | None) -> float:
        sums = {key: tally.total(draw[tally.block_count]) if draw else tally.total() for key, tally in tallies.items()}
        return flat_scores(score_series(sums, names), names.variables, np.nan, comparison.domains).get(metric, np.nan)

    draws = resamples([tally.block_count for tally in tallies.values()], config.resamples)
    blocks = min(tallies[key].block_count for key in ("identity", "reference"))
    return Tested(score(None), list(map(score, draws)), blocks)
