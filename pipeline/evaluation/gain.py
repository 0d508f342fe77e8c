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
from pipeline.evaluation.bootstrap import FEWEST_BLOCKS, MOST_BLOCKS, half_width
from pipeline.evaluation.comparisons.pooled import PooledComparison, block_count
from pipeline.evaluation.cross_validation import OutOfFold, held_out
from pipeline.evaluation.from_store import BOTH_FOLDS
from pipeline.evaluation.objective import PlaceObjective
from pipeline.evaluation.summary import BY_PLACE
from pipeline.evaluation.trial import score_other_model
from pipeline.models.model_file import read_model


@dataclass(frozen=True)
class Tested:
    """A model's metric on held-out data. All models get the same resamples, so chance cancels within a pair."""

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
    model, resamples = read_model(model_path, device, held_out=True), range(1 + config.resamples)
    with Store(store_path) as store, silenced("pipeline.models"):
        if model.operation != "translate":
            return Tested(score_other_model(model, store, usage, "test", config.test_steps).get(metric, np.nan))
        adjuster = held_out(model, store)
        if metric not in BY_PLACE:
            pooled = PooledComparison.of(store, "test", usage.direction, MOST_BLOCKS, config.test_steps, device)
            tallies = {name: fields.tally() for name, fields in pooled.unadjusted.items()}
            tallies["model"] = pooled.raw.tally(pooled.raw.adjusted(adjuster, usage))
            value, *resampled = (pooled.flat_scores(tallies, np.nan, each).get(metric, np.nan) for each in resamples)
            return Tested(value, resampled, block_count(tallies))
        in_folds = cross_validate and isinstance(adjuster, OutOfFold)
        try:
            objective = PlaceObjective(
                adjuster, store, usage, BOTH_FOLDS if in_folds else [("test", "train")], config.test_steps
            )
        except NoPlaces:
            return Tested()
        value, *resampled = (objective.scores(each)[metric] for each in resamples)
        unit = ("years" if objective.in_years else Tested.unit) + " in each fold" * in_folds
        return Tested(value, resampled, objective.scoring.years, unit, in_folds)


def gain_of(pairs: Sequence[tuple[Tested, Tested]], sign: int, confidence: float) -> dict[str, Any] | None:
    """The rival's gain over the base in such pairs, with its interval. None for a metric such as `duration`."""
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
