"""As a translator (Hess et al., 2025): noise erases the small scales, and the network redraws them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.source import Fields, Source
from pipeline.datasets.store import Store
from pipeline.errors import ConfigError
from pipeline.metrics.correlation import WEATHER_CELLS
from pipeline.metrics.distances import ratio
from pipeline.metrics.spectra import ring_power, wavenumbers
from pipeline.models.consistency.config import ConsistencyConfig
from pipeline.models.consistency.levels import DATA_SPREAD
from pipeline.models.consistency.sampler import ConsistencySampler
from pipeline.models.family import NetworkRole
from pipeline.models.protocols import Translator
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.translation.calibration import Calibration, thinned
from pipeline.models.translation.chain import Chain
from pipeline.models.translation.delivery import delivered
from pipeline.models.translation.noise import Noise
from pipeline.models.translation.pooled import PooledScores
from pipeline.models.translation.refining import Calibrating, Refining
from pipeline.models.translation.rules import Rules
from pipeline.parallel.scratch import Scratch

log = logging.getLogger(__name__)

PARTED = 1.25  # the ratio at which two spectra count as different
SMALLEST_SIDE = 4


@dataclass(frozen=True)
class ConsistencyRefiner:
    sampler: ConsistencySampler
    level: float

    def __call__(self, scores: Fields, noise: Noise, periodic: bool) -> np.ndarray:
        drawn, classes = noise.draw(scores, scores.values.shape[1:]), np.zeros(len(scores.values), dtype=int)
        return self.sampler.redraw(fill_missing(scores.values), drawn, self.level, classes, periodic)


class ConsistencyTranslator(ConsistencySampler, Translator):
    def __init__(self, contents: Mapping[str, Any], device: torch.device) -> None:
        super().__init__(contents, device)
        self.transforms = transforms = self.coding.transforms
        self.noise_level = float(contents["noise_level"])
        calibration = Calibration.from_plain(contents["calibration"], transforms.marginals["obs"])
        network = (
            Refining({"sim2obs": ConsistencyRefiner(self, self.noise_level)}),
            Calibrating({"sim2obs": calibration}),
        )
        stages = Rules(transforms), PooledScores(transforms), *network
        self._translator = Chain(transforms, stages, contents.get("noise_memory", {}))

    def translation(
        self, source: Source, config: TranslationConfig, member: int = 0, scratch: Scratch | None = None
    ) -> Source:
        if config.direction != "sim2obs":
            raise ConfigError("A consistency model knows only what obs look like. For obs2sim, use the CycleGAN.")
        return self._translator.translation(source, config, member, scratch)


def restore_model(contents: Mapping[str, Any], device: torch.device) -> ConsistencySampler:
    return (ConsistencyTranslator if "calibration" in contents else ConsistencySampler)(contents, device)


def network_role(translator: ConsistencyTranslator) -> NetworkRole:
    deed = f"redrew their small scales at the noise level {translator.noise_level:.3g}"
    return NetworkRole("A consistency model", deed)


def calibrate(
    contents: Mapping[str, Any], config: ConsistencyConfig, store: Store, device: torch.device
) -> dict[str, Any]:
    pooled = delivered(store, {})  # not refitted, since the network also samples through these quantiles
    level = config.noise_level or _from_spectra(store)
    log.info("Translating at the noise level %.3g.", level)
    refiner = ConsistencyRefiner(ConsistencySampler({**contents, **pooled}, device), level)
    paused = config.last_epoch < config.epochs
    calibrating = Calibrating.fit(Refining({"sim2obs": refiner}), store, "train", store.transforms, paused)
    return pooled | {"noise_level": level, "calibration": calibrating.calibrations["sim2obs"].plain()}


def choose_level(sim: np.ndarray, obs: np.ndarray, side: int) -> float:
    """√P(k*) of the observed spectrum P, where the simulated one parts from it for good. The median over variables.

    Spectra are (variables, rings). k* is never among the scales that count as weather.
    """
    alike = np.abs(np.log(ratio(sim, obs))) < np.log(PARTED)
    agree_up_to = np.where(alike.any(axis=1), alike.shape[1] - alike[:, ::-1].argmax(axis=1), 0)
    rings = np.maximum(agree_up_to, np.searchsorted(wavenumbers(side), 1 / (2 * WEATHER_CELLS)))
    return float(np.sqrt(np.median(obs[np.arange(len(obs)), rings.clip(max=obs.shape[1] - 1)])))


def _from_spectra(store: Store) -> float:
    sources = {domain: store.source(domain, "train") for domain in ("sim", "obs")}
    if (side := min(side for source in sources.values() for side in source.shape[2:])) < SMALLEST_SIDE:
        raise ConfigError(f"Maps with a side of {side} cells have no spectrum to choose from. Give --noise-level.")
    spectra = {}
    for domain, source in sources.items():
        scores = (fill_missing(store.transforms.to_scores(fields.values, domain)) for fields in thinned(source, 1))
        powers, maps = zip(*(ring_power(DATA_SPREAD * each, side) for each in scores), strict=True)
        spectra[domain] = np.sum(powers, axis=0) / np.sum(maps, axis=0)[:, None]
    return choose_level(spectra["sim"], spectra["obs"], side)
