"""The features that a frozen supervised model finds in fields and in clips."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pipeline.config.quantities import FLUXES
from pipeline.datasets.source import Fields
from pipeline.errors import DataError
from pipeline.models.model_file import read_model
from pipeline.models.protocols import Predictor

Features = tuple[np.ndarray, np.ndarray | None]  # (samples, dimensions), and the logits if there are any


def load_feature_model(path: Path, variables: Sequence[str], device: torch.device) -> Predictor:
    predictor = read_model(path, device).predictor
    if absent := [name for name in predictor.schema.names if name not in (*variables, *FLUXES)]:
        raise DataError(f"{path}: it takes {', '.join(absent)}, which the data lack. Train it on these --variables.")
    return predictor


def field_features(predictor: Predictor, fields: Fields, variables: Sequence[str], domain: str) -> Features:
    missing = np.full_like(fields.values[:, 0], np.nan)  # no model makes fluxes
    maps = [
        fields.values[:, variables.index(name)] if name in variables else missing for name in predictor.schema.names
    ]
    return predictor.features(replace(fields, values=np.stack(maps, axis=1)), domain)


def clip_features(predictor: Predictor, clips: np.ndarray, variables: Sequence[str], domain: str) -> Features:
    """The mean of the frames' features, and the mean size of their change from one frame to the next."""
    frames = clips.reshape(-1, *clips.shape[2:])
    features, logits = field_features(
        predictor, Fields(frames, None, np.full(len(frames), np.nan), 0), variables, domain
    )
    features = features.reshape(*clips.shape[:2], -1)
    change = [np.abs(np.diff(features, axis=1)).mean(axis=1)] if clips.shape[1] > 1 else []
    mean_logits = None if logits is None else logits.reshape(*clips.shape[:2], -1).mean(axis=1)
    return np.concatenate([features.mean(axis=1), *change], axis=1), mean_logits
