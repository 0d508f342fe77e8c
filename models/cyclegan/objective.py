"""What the generators make of a batch, and what they minimise."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.config.quantities import WATER_PATHS
from pipeline.models.cyclegan import losses
from pipeline.models.cyclegan.batches import DOMAINS, UnpairedBatch
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.cyclegan.critics import Critic
from pipeline.models.cyclegan.generators import GENERATORS, Generator, crop
from pipeline.models.cyclegan.radiation import Radiation
from pipeline.models.cyclegan.spaces import Space
from pipeline.models.shared.adversarial import adversarial_loss
from pipeline.models.shared.scaler import Scaler, channels
from pipeline.models.translation.chain import DIRECTIONS
from pipeline.training.recipe import Statistics

log = logging.getLogger(__name__)

# On blocks the round trip is a weak loss, which would double the work. So only some patches of some updates make it.
CYCLED_SHARE, CYCLED_EVERY = 0.25, 2
PRETRAINING_FACTOR = 0.01
L2_WEIGHT = 1e-4


@dataclass(frozen=True)
class Translation:
    output: Tensor  # as the other generator takes it
    fields: Tensor  # as a critic sees it
    radiative_error: Tensor | None = None


class Objective:
    def __init__(
        self,
        config: CycleGANConfig,
        space: Space,
        generators: nn.ModuleDict,
        critics: Mapping[str, Critic],
        spectra: nn.ModuleDict,
        radiation: Radiation | None,
        device: torch.device,
    ) -> None:
        self.config, self.generators, self.critics, self.spectra = config, generators, critics, spectra
        self.radiation, self.halo, names = radiation, GENERATORS[config.generator].halo, space.transforms.schema.names
        self.renderers = {domain: space.renderer(domain).to(device) for domain in DOMAINS}
        self.identity_weights = torch.tensor(config.identity_weights_of(names), device=device)
        self.water_paths = [names.index(name) for name in WATER_PATHS] if set(WATER_PATHS) <= set(names) else []
        self.of_water_paths = Scaler(space.scaling.of(self.water_paths)).to(device)
        if config.water_path_lambda and not self.water_paths:
            log.warning("water_path_lambda has no effect, because the variables lack cwp, lwp or iwp.")

    def translate(self, batch: UnpairedBatch, generators: nn.ModuleDict, pretrains: bool) -> dict[str, Translation]:
        """By the domain that they imitate."""
        translations = {}
        for direction, (origin, goal) in DIRECTIONS.items():
            output = cast(Generator, generators[direction]).with_noise(batch.inputs[origin], batch.conditions[origin])
            fields, error = self.renderers[goal](output) * batch.mask, None
            if self.radiation and not pretrains and (self.config.diagnose_clt or torch.is_grad_enabled()):
                predicted, error = self.radiation(fields, batch.mask, batch.radiation[origin])
                if self.config.diagnose_clt:
                    output = self.radiation.with_cloud_cover(output, predicted)
                    fields = output * batch.mask
            translations[goal] = Translation(output, fields, error)
        return translations

    def loss(
        self, batch: UnpairedBatch, translations: Mapping[str, Translation], pretrains: bool, update: int
    ) -> tuple[Tensor, Statistics]:
        config, easing = self.config, PRETRAINING_FACTOR if pretrains else 1
        there, back = (
            dict(self._terms(batch, translations[goal], origin, goal)) for origin, goal in DIRECTIONS.values()
        )
        statistics = {name: there[name] + back[name] for name in there}
        every = CYCLED_EVERY if config.difference == "blocks" else 1
        if config.cycled_lambda and update % every == every - 1:
            trips = [
                self._round_trip_error(batch, translations[goal].output, origin, goal)
                for origin, goal in DIRECTIONS.values()
            ]
            statistics["cycled"] = trips[0] + trips[1]
        if config.reg:
            statistics["l2"] = losses.squared_kernels(self.generators)
        weights = {
            "adversarial": config.gan_lambda,
            "identity": config.identity_lambda * easing,
            "cycled": config.cycled_lambda * easing * every,
            "sliced": config.sliced_lambda,
            "spectrum": config.spectrum_lambda,
            "water_path": config.water_path_lambda,
            "consistency": config.segmentation_consistency_lambda,
            "straying": 1.0,
            "l2": L2_WEIGHT,
        }
        return torch.stack([weights[name] * value for name, value in statistics.items()]).sum(), statistics

    def _terms(
        self, batch: UnpairedBatch, translation: Translation, origin: str, goal: str
    ) -> Iterator[tuple[str, Tensor]]:
        config, fake, given = self.config, translation.fields, crop(batch.inputs[origin], self.halo)
        unchanged = self.renderers[goal](given) * batch.mask  # from scores, that is quantile mapping
        verdict = self.critics[goal](fake, crop(batch.conditions[origin], self.halo))
        yield "adversarial", adversarial_loss(verdict, config.gan_loss)
        yield "identity", (self._difference(fake, unchanged, batch.mask) * self.identity_weights).mean()
        if config.scaling == "scores":
            yield "straying", losses.straying(translation.output, given)
        if config.sliced_lambda:
            yield "sliced", losses.sliced_wasserstein(fake, batch.fields[goal])
        if config.spectrum_lambda:
            yield "spectrum", self.spectra[goal](fake, batch.mask)
        if config.water_path_lambda and self.water_paths:
            paths, mask = (
                self.of_water_paths.invert(channels(fake, self.water_paths)),
                channels(batch.mask, self.water_paths),
            )
            yield "water_path", losses.root_mean_square(paths[:, 0] - paths[:, 1] - paths[:, 2], mask.amin(dim=1))
        if translation.radiative_error is not None:
            yield "consistency", translation.radiative_error

    def _difference(self, first: Tensor, second: Tensor, mask: Tensor) -> Tensor:
        if self.config.difference == "blocks":
            return losses.block_error(first, second)
        return losses.absolute_error(first, second, mask)

    def _round_trip_error(self, batch: UnpairedBatch, translated: Tensor, origin: str, goal: str) -> Tensor:
        share = CYCLED_SHARE if self.config.difference == "blocks" else 1
        some = slice(max(1, round(share * len(translated))))
        padded = functional.pad(translated[some], (self.halo,) * 4, mode="replicate") if self.halo else translated[some]
        back = cast(Generator, self.generators[f"{goal}2{origin}"]).with_noise(padded, batch.conditions[origin][some])
        mask = batch.mask[some]
        return self._difference(self.renderers[origin](back) * mask, batch.fields[origin][some], mask).mean()
