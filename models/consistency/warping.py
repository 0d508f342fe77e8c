"""The augmentation of Karras et al. (2022). The network is told each warp, so none leaks into its samples."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline.training.device import upload

WARP_LABELS = 9
SCALE_SPREAD, SHIFT_SPREAD = 0.2, 0.125  # in octaves, and in sides


def warped(maps: Tensor, chance: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Randomly warped (samples, channels, y, x), and labels that describe each warp. Zeros stand for none."""
    count = len(maps)

    def sometimes(values: np.ndarray) -> np.ndarray:
        return values * (rng.random(count) < chance)

    flip_x, flip_y = sometimes(rng.integers(2, size=count)), sometimes(rng.integers(2, size=count))
    scale, stretch = sometimes(rng.standard_normal(count)), sometimes(rng.standard_normal(count))
    angle, axis = sometimes(rng.uniform(-np.pi, np.pi, count)), rng.uniform(-np.pi, np.pi, count)
    shift = sometimes(rng.standard_normal((2, count)))
    stretching = (
        _turning(axis) @ _scaling(2 ** (SCALE_SPREAD * stretch), 2 ** -(SCALE_SPREAD * stretch)) @ _turning(-axis)
    )
    zoom = 2 ** (SCALE_SPREAD * scale)
    linear = _scaling(zoom * (1 - 2 * flip_x), zoom * (1 - 2 * flip_y)) @ _turning(angle) @ stretching
    affine = np.concatenate([linear, 2 * SHIFT_SPREAD * shift.T[:, :, None]], axis=2)
    labels = [
        flip_x,
        flip_y,
        scale,
        np.cos(angle) - 1,
        np.sin(angle),
        stretch * np.cos(axis),
        stretch * np.sin(axis),
        *shift,
    ]
    with torch.autocast(maps.device.type, enabled=False):
        grid = functional.affine_grid(upload(affine.astype("f4"), maps.device), list(maps.shape), align_corners=False)
        moved = functional.grid_sample(maps, grid, "bicubic", "reflection", align_corners=False)
    return moved, upload(np.stack(labels, axis=1).astype("f4"), maps.device)


def _turning(angle: np.ndarray) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).transpose(2, 0, 1)


def _scaling(along_x: np.ndarray, along_y: np.ndarray) -> np.ndarray:
    return np.stack([along_x, along_y], axis=1)[:, :, None] * np.eye(2)
