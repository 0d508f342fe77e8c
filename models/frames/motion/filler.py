"""A trained motion model, on maps of any size."""

import logging
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.config.generation import FillingConfig
from pipeline.datasets.schema import ClipShape, Schema
from pipeline.datasets.source import ArraySource, Source
from pipeline.datasets.transforms import Transforms
from pipeline.models.frames.baselines import as_filled, by_baseline
from pipeline.models.frames.config import FrameConfig
from pipeline.models.frames.motion.inputs import network_inputs, situation
from pipeline.models.frames.motion.network import NOISE_WIDTHS, Corrector, textured
from pipeline.models.frames.motion.spread import widened
from pipeline.models.shared.anomalies import Anomalies
from pipeline.models.shared.checks import require_finite
from pipeline.models.shared.tiles import by_tiles

log = logging.getLogger(__name__)

WRAPPED = 32  # cells that a map round the globe is continued by, for what drifts over its edge
SHARED_NOISE = 0.5  # of the variance, between the frames of a gap


class MotionFiller:
    fills_holes = True

    def __init__(self, contents: Mapping[str, Any], device: torch.device) -> None:
        self.transforms, self.device = Transforms.from_plain(contents["transforms"]), device
        self.clips = ClipShape.model_validate_json(contents["clips"])
        self.anomalies = Anomalies.from_plain(contents["anomalies"])
        self.validation_errors = contents["validation_errors"]
        self.spread_factors = contents.get("spread_factors", {})  # files of release 0.2.0 have none
        network = Corrector(FrameConfig.among(contents["settings"]), len(self.schema.names))
        network.load_state_dict(contents["corrector"])
        self.network = network.to(device).eval()

    @property
    def schema(self) -> Schema:
        return self.transforms.schema

    @property
    def baselines(self) -> tuple[str, ...]:
        return "linear", *["anomalies"] * bool(self.anomalies.climate), "flow"

    def on(self, source: Source) -> "MotionFiller":
        if not (learned := self.anomalies.climate):
            return self
        here = copy(self)
        here.anomalies = replace(self.anomalies, climate=learned.means_on(source))
        if not here.anomalies.climate:
            log.warning("The input has no dates or lies elsewhere, so the usual map and daily cycle are not used.")
            here.anomalies = self.anomalies.without_places()
        return here

    def fill(self, series: ArraySource, wanted: range, config: FillingConfig, draw: tuple[int, int]) -> np.ndarray:
        if config.instead:
            made = by_baseline(series, wanted, config.instead, self.anomalies)
        else:
            made = self._by_network(series, wanted, config, *draw)
        return as_filled(made, series, wanted, self.transforms.physics, self.clips.domain)

    def _by_network(
        self, series: ArraySource, wanted: range, config: FillingConfig, member: int, number: int
    ) -> np.ndarray:
        frames, width = self.anomalies.of(series.values, series.timeline), series.shape[3]
        made, wrap = frames[wanted], min(WRAPPED, width) * series.periodic
        usual = self.anomalies.usual(series.timeline) / self.anomalies.spread
        frames, usual = (
            np.pad(x, (*[(0, 0)] * 3, (wrap, wrap)), "wrap") for x in (frames, np.broadcast_to(usual, frames.shape))
        )
        # Members come in mirrored pairs, so that the mean of even a few is the best guess.
        rng, sign = np.random.default_rng([config.noise_seed, member // 2, number]), (-1) ** member
        shape = series.shape[1], len(NOISE_WIDTHS), *series.shape[2:]
        shared = SHARED_NOISE**0.5 * rng.standard_normal(shape, dtype="f4")
        for frame, at in zip(made, wanted, strict=True):
            if not (found := network_inputs(frames, usual, self.anomalies.hour(series.timeline, at), at)):
                continue
            estimate = self._estimate(*found)[..., wrap : wrap + width]
            frame[:] = estimate[:, 0]
            if config.decoding == "top_k":
                white = shared + (1 - SHARED_NOISE) ** 0.5 * rng.standard_normal(shape, dtype="f4")
                amplitudes = torch.from_numpy(estimate[:, 1:])
                if factors := self.spread_factors.get(situation(found[1])):
                    amplitudes = widened(amplitudes, torch.tensor(factors))
                frame += sign * config.temperature * (amplitudes * textured(torch.from_numpy(white))).sum(dim=1).numpy()
        return self.anomalies.values(made, series.timeline.take(np.array(wanted)))

    def _estimate(self, maps: np.ndarray, scalars: np.ndarray) -> np.ndarray:
        """The network's estimate for a whole map, as (variables, the mean and then the noise amplitudes, y, x)."""
        given = torch.from_numpy(scalars[None]).to(self.device)

        def on_tile(tile: Tensor) -> Tensor:
            estimate = self.network(tile.unflatten(1, maps.shape[:2]), given)
            return torch.cat([estimate.mean[:, :, None], estimate.amplitudes], dim=2).flatten(1, 2)

        made = by_tiles(on_tile, maps.reshape(1, -1, *maps.shape[2:]), self.device, False, reach=self.network.reach)
        return require_finite(made).reshape(len(maps), -1, *maps.shape[2:])
