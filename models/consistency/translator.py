"""Adjusting with a consistency model (Hess et al., 2025): noise erases small scales, and the network redraws them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch

from pipeline.config.translation import TranslationConfig
from pipeline.datasets.source import Fields, Source
from pipeline.errors import ConfigError
from pipeline.models.consistency.by_place import NetworkByPlace
from pipeline.models.consistency.continuous import ContinuousCoding
from pipeline.models.consistency.sampler import ConsistencySampler
from pipeline.models.family import NetworkRole
from pipeline.models.protocols import Translator
from pipeline.models.shared.network_inputs import fill_missing
from pipeline.models.translation.calibration import Calibration
from pipeline.models.translation.chain import Chain, Job
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.local.translator import LocalTranslator
from pipeline.models.translation.noise import Noise
from pipeline.models.translation.pooled import PooledScores
from pipeline.models.translation.refining import Calibrating, Refining
from pipeline.models.translation.rules import Rules
from pipeline.parallel.scratch import Scratch


@dataclass(frozen=True)
class ConsistencyRefiner:
    sampler: ConsistencySampler
    level: float

    def __call__(self, scores: Fields, noise: Noise, periodic: bool) -> np.ndarray:
        drawn, classes = noise.draw(scores, scores.values.shape[1:]), np.zeros(len(scores.values), dtype=int)
        coding, given = self.sampler.coding, scores.values
        if isinstance(coding, ContinuousCoding):
            transforms = coding.transforms
            given = coding.encode(transforms.physics.impose(transforms.marginals["obs"].from_scores(given), "obs"))
        return self.sampler.redraw(fill_missing(given), drawn, self.level, classes, periodic)


class TranslatorByPlace(LocalTranslator):
    def job(self, source: Source, config: TranslationConfig, member: int) -> Job:
        return super().job(source, _toward_obs(config), member)


class ConsistencyTranslator(ConsistencySampler, Translator):
    def __init__(self, contents: Mapping[str, Any], device: torch.device) -> None:
        super().__init__(contents, device)
        self.transforms, self.noise_level = self.coding.transforms, float(contents["noise_level"])
        self.by_place = self._by_place(contents) if "by_place" in contents else None
        self._translator = self.by_place or self._pooled(contents)

    def translation(
        self, source: Source, config: TranslationConfig, member: int = 0, scratch: Scratch | None = None
    ) -> Source:
        return self._translator.translation(source, _toward_obs(config), member, scratch)

    def _by_place(self, contents: Mapping[str, Any]) -> TranslatorByPlace:
        tables = LocalTables.from_plain(contents["local"], self.transforms.physics)
        sampler = ConsistencySampler(contents, self.device)  # the workers get a copy of it
        network, redrawing = (
            contents[key] and NetworkByPlace.from_plain(contents[key], sampler, tables)
            for key in ("by_place", "redrawing")
        )
        return TranslatorByPlace(self.transforms, tables, network, redrawing=redrawing)

    def _pooled(self, contents: Mapping[str, Any]) -> Translator:
        transforms = self.transforms
        calibration = Calibration.from_plain(contents["calibration"], transforms.marginals["obs"])
        network = (
            Refining({"sim2obs": ConsistencyRefiner(self, self.noise_level)}),
            Calibrating({"sim2obs": calibration}),
        )
        stages = Rules(transforms), PooledScores(transforms), *network
        return Chain(transforms, stages, contents.get("noise_memory", {}))


def _toward_obs(config: TranslationConfig) -> TranslationConfig:
    if config.direction != "sim2obs":
        raise ConfigError("A consistency model knows only what obs look like. For obs2sim, use the CycleGAN.")
    return config


def restore_model(contents: Mapping[str, Any], device: torch.device) -> ConsistencySampler:
    translates = "calibration" in contents or "by_place" in contents
    return (ConsistencyTranslator if translates else ConsistencySampler)(contents, device)


def network_role(translator: ConsistencyTranslator | TranslatorByPlace) -> NetworkRole:
    level = (
        translator.noise_level
        if isinstance(translator, ConsistencyTranslator)
        else cast(NetworkByPlace, translator.network).level
    )
    return NetworkRole("A consistency model", f"redrew their small scales at the noise level {level:.3g}")
