"""The field generator, which mixes two Gaussian fields, their past and their smoothed versions, cell by cell."""

from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.datasets.source import Timeline
from pipeline.datasets.tiling import Window
from pipeline.models.shared.layers import channels_last, zeroed
from pipeline.models.tgan.config import TGANConfig
from pipeline.models.tgan.field.gaussian import GaussianField

HALO, PAST = 2, 2  # cells and frames that it uses up
FIELDS, PARTS = 2, 9
PLACE_CHANNELS, PLACE_GAIN = 4, 3.0
FIRST_SHARE = 0.1  # of the second field, which at zero would have no gradient


class FieldGenerator(nn.Module):
    def __init__(self, config: TGANConfig, variables: int, classes: int, grid: tuple[int, ...] | None) -> None:
        """With a `grid`, each cell learns a description of itself."""
        super().__init__()
        width = config.df_gen
        self.first = nn.Conv2d(variables * FIELDS * (1 + PAST), width, 3)
        self.second, self.third = nn.Conv2d(width, width, 3), nn.Conv2d(width, width, 1)
        self.last = zeroed(nn.Conv2d(width, variables * PARTS, 1))
        self.places = nn.Parameter(torch.zeros(PLACE_CHANNELS, *grid)) if grid else None
        self.of_place, self.of_time = nn.Conv2d(PLACE_CHANNELS, width, 1), nn.Linear(4, width, bias=False)
        self.of_class = nn.Parameter(0.1 * torch.randn(max(classes, 1), width))
        self.shift_of_class = nn.Parameter(torch.zeros(max(classes, 1), variables))
        channels_last(self)

    def forward(self, noise: Tensor, phases: Tensor, classes: Tensor, window: Window) -> Tensor:
        """Turn `noise_of` and `time_features` into normal scores of (clips, frames, variables, y, x)."""
        count, length = phases.shape[:2]
        now, before, earlier = (noise[:, first : first + length].flatten(0, 1) for first in (2, 1, 0))
        seen = torch.cat([now, now - before, before - earlier], dim=1)  # (frames, FIELDS × 3, variables, y, x)
        features = self.first(seen.flatten(1, 2).contiguous(memory_format=torch.channels_last))
        labels = self.of_time(phases) + self.of_class.index_select(0, classes)[:, None]
        features = self.second(functional.silu(features)) + labels.flatten(0, 1)[..., None, None]
        if self.places is not None:
            features = features + self.of_place(PLACE_GAIN * self.places[None, :, *window])
        shares = self.last(functional.silu(features + self.third(functional.silu(features)))).float()
        own, other, change, _, last_change, _ = _inner(seen, HALO).unbind(1)
        smooth = _smoothed(now[:, 0])
        details = (
            _inner(smooth, 1) - own,
            _smoothed(smooth) - _inner(smooth, 1),
            _inner(_smoothed(now[:, 1]), 1) - other,
        )
        parts = torch.stack(
            [own, other, change, last_change, *details, own.mean(1, True).expand_as(own), torch.ones_like(own)], dim=1
        )
        scores = own + FIRST_SHARE * other + (shares.unflatten(1, (PARTS, -1)) * parts).sum(dim=1)
        return (
            scores.unflatten(0, (count, length)) + self.shift_of_class.index_select(0, classes)[:, None, :, None, None]
        )


def noise_of(field: GaussianField, rng: np.random.Generator, count: int, length: int, window: Window) -> np.ndarray:
    """Draw the generator's input, as (clips, PAST + frames, FIELDS, variables, y, x) with a HALO."""
    frames = np.stack(list(islice(field.frames(rng, count * FIELDS, window, HALO), PAST + length)), axis=1)
    return frames.reshape(count, FIELDS, *frames.shape[1:]).swapaxes(1, 2)


def gaussian_part(noise: np.ndarray) -> np.ndarray:
    """The Gaussian clips that the generator starts from."""
    return noise[:, PAST:, 0, :, HALO:-HALO, HALO:-HALO]


def time_features(times: Timeline, count: int) -> np.ndarray:
    """The time of day and of the year, as (clips, frames, 4). They are zeros without dates."""
    angles = 2 * np.pi * np.stack([times.days % 1, times.season], axis=-1).reshape(count, -1, 2)
    return np.nan_to_num(np.concatenate([np.sin(angles), np.cos(angles)], axis=-1, dtype="f4"))


def _inner(maps: Tensor, cells: int) -> Tensor:
    return maps[..., cells:-cells, cells:-cells]


def _smoothed(maps: Tensor) -> Tensor:
    """Smooth by weights of 1, 2 and 1 along each axis, which uses up a cell on each side."""
    rows = maps[..., :-2, :] + 2 * maps[..., 1:-1, :] + maps[..., 2:, :]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16
