"""One domain's training data, as scores and in clips by season."""

from collections.abc import Sequence
from functools import cache
from math import prod

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from pipeline.datasets.source import batches
from pipeline.models.cyclegan.by_place.inputs import Area, steps_around
from pipeline.models.translation.local.distribution import KNOTS, Distribution
from pipeline.models.translation.local.examples import Examples
from pipeline.models.translation.local.quantity import RAREST
from pipeline.models.translation.local.seasons import read_table

CLIP = 8  # steps
SEASONS = 4
NOISE_STEPS, NOISE_VALUES = 4096, 2**24
TABLE_STEPS = 48  # over which the quantiles of a season are averaged


class Record:
    """One domain's scores, its tables as training needs them, and noise that persists as its fine structure does."""

    def __init__(
        self,
        examples: Examples,
        distributions: Sequence[Distribution],
        area: Area,
        time_step: float,
        noise: np.ndarray,
        device: torch.device,
    ) -> None:
        scores = examples.scores
        self.device, self.timeline, self.area, self._distributions = device, scores.timeline, area, distributions
        layers, districts = zip(*(area.layers(fields.values) for fields in batches(scores)), strict=True)
        self.layers, self.districts = (
            self.upload(np.concatenate(layers, dtype="f2")),
            self.upload(np.concatenate(districts)),
        )
        self.is_known, self.noise = self.upload(area.listed(np.isfinite(scores.values))), self.upload(noise)
        means = np.stack([read_table(each.mean, self.timeline) for each in distributions], axis=1)
        self.anomalies = self.upload(area.listed(np.nan_to_num(examples.values - means)))
        self.around = steps_around(self.timeline.days, time_step)
        self.clips, self.has_runs = self._clips_by_season()
        self.hours = distributions[0].mean.shape[1]
        dry = [np.zeros_like(each.mean) if each.share_low is None else each.share_low for each in distributions]
        self.onsets = self.upload(ndtri(area.listed(np.stack(dry, axis=2)).clip(RAREST, 1 - RAREST))).flatten(0, 1)
        self.tables = cache(self._tables)

    @property
    def static_maps(self) -> Tensor:
        """(cells, 2 × variables), standardised."""
        maps = np.stack([table.mean(axis=(0, 1)) for d in self._distributions for table in (d.mean, d.deviation)])
        listed = self.area.listed(maps).T
        return torch.from_numpy((listed - listed.mean(axis=0)) / (listed.std(axis=0) + 1e-20))

    def draw(self, season: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """(CLIP, clips): steps."""
        return self.clips[season][rng.integers(len(self.clips[season]), size=count)].T

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    def _tables(self, season: int) -> Tensor:
        """(variables, cells, knots): the season's mean quantiles, less the median."""
        times = self.timeline.take(self.draw(season, TABLE_STEPS, np.random.default_rng(0))[CLIP // 2])
        scores = np.zeros((len(times.days), *self.area.known.shape), dtype="f4")
        quantiles = [each.at(times) for each in self._distributions]
        tables = np.array([[own.values(scores + knot).mean(axis=0) for knot in KNOTS] for own in quantiles], dtype="f4")
        return self.upload(self.area.listed(tables - tables[:, [len(KNOTS) // 2]]).swapaxes(1, 2))

    def _clips_by_season(self) -> tuple[dict[int, np.ndarray], bool]:
        """Every run of CLIP steps. In a record that has none, a clip repeats its last step."""
        clips = np.arange(len(self.around))[:, None]
        while clips.shape[1] < CLIP:
            clips = np.column_stack([clips, self.around[clips[:, -1], 2]])
        is_whole = clips[:, -1] != clips[:, -2]
        has_runs = bool(is_whole.mean() > 0.05)
        clips = clips[is_whole] if has_runs else clips
        seasons = ((self.timeline.season[clips[:, CLIP // 2]] + 1 / 12) % 1 * SEASONS).astype(int)  # December first
        counts = np.bincount(seasons)
        return {int(s): clips[seasons == s] for s in np.flatnonzero(counts >= counts.max() / 5)}, has_runs


def noise_bank(area: Area, memory: np.ndarray, channels: int, rng: np.random.Generator) -> np.ndarray:
    """(steps, variables, channels, cells), from which clips of noise are cut."""
    from scipy.signal import lfilter  # slow to import, and of no use to a pooled training

    shape = len(memory), channels, *area.known.shape
    steps = int(np.clip(NOISE_VALUES // max(prod(shape), 1), 8 * CLIP, NOISE_STEPS))
    white = rng.standard_normal((steps, *shape), dtype="f4")
    for c, each in enumerate(memory if channels else ()):
        white[0, c] /= np.sqrt(1 - each**2)
        white[:, c] = lfilter([np.sqrt(1 - each**2)], [1, -each], white[:, c], axis=0)
    return area.noise(white).astype("f2")
