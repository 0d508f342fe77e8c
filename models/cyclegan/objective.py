"""What the generators make of a batch, and what they minimise.

The two directions may run side by side. So their random numbers are drawn beforehand, always in the same order.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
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
from pipeline.training.lanes import InTurn
from pipeline.training.recipe import Loss, Statistics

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
        lanes: InTurn,
    ) -> None:
        self.lanes = lanes
        self.config, self.generators, self.critics, self.spectra = config, generators, critics, spectra
        self.radiation, self.halo, names = radiation, GENERATORS[config.generator].halo, space.transforms.schema.names
        self.renderers = {domain: space.renderer(domain).to(device) for domain in DOMAINS}
        self.identity_weights = torch.tensor(config.identity_weights_of(names), device=device)
        self.water_paths = [names.index(name) for name in WATER_PATHS] if set(WATER_PATHS) <= set(names) else []
        self.of_water_paths = Scaler(space.scaling.of(self.water_paths)).to(device)
        if config.water_path_lambda and not self.water_paths:
            log.warning("water_path_lambda has no effect, because the variables lack cwp, lwp or iwp.")

    def translate(self, batch: UnpairedBatch, generators: nn.ModuleDict, pretrains: bool) -> dict[str, Translation]:
        """Each generator's output, by the domain that it imitates."""
        jobs = {}
        for direction, (origin, goal) in DIRECTIONS.items():
            generator = cast(Generator, generators[direction])
            noise = generator.noise_for(batch.inputs[origin])
            jobs[goal] = partial(self._translate, batch, generator, noise, origin, goal, pretrains)
        return dict(zip(jobs, self.lanes.run(list(jobs.values())), strict=True))

    def of_each_direction(
        self, batch: UnpairedBatch, translations: Mapping[str, Translation], pretrains: bool, update: int
    ) -> list[Loss]:
        """The weighted terms of the loss, whose sum the generators minimise."""
        config, ways = self.config, DIRECTIONS.values()
        cycles = config.cycled_lambda and update % self._cycled_every == self._cycled_every - 1
        slices = [losses.draw_slices(batch.mask) if config.sliced_lambda else None for _ in ways]
        noises = [self._noise_of_return(batch, origin, goal) if cycles else None for origin, goal in ways]
        return [
            partial(self._loss, batch, translations[goal], origin, goal, pretrains, along, noise)
            for (origin, goal), along, noise in zip(ways, slices, noises, strict=True)
        ]

    @property
    def _cycled_every(self) -> int:
        return CYCLED_EVERY if self.config.difference == "blocks" else 1

    def _translate(
        self, batch: UnpairedBatch, generator: Generator, noise: Tensor, origin: str, goal: str, pretrains: bool
    ) -> Translation:
        output = generator.with_noise(batch.inputs[origin], batch.conditions[origin], noise)
        fields, error = self.renderers[goal](output) * batch.mask, None
        if self.radiation and not pretrains and (self.config.diagnose_clt or torch.is_grad_enabled()):
            predicted, error = self.radiation(fields, batch.mask, batch.radiation[origin])
            if self.config.diagnose_clt:
                output = self.radiation.with_cloud_cover(output, predicted)
                fields = output * batch.mask
        return Translation(output, fields, error)

    def _loss(
        self,
        batch: UnpairedBatch,
        translation: Translation,
        origin: str,
        goal: str,
        pretrains: bool,
        slices: losses.Slices | None,
        noise_of_return: Tensor | None,
    ) -> tuple[Tensor, Statistics]:
        config, easing = self.config, PRETRAINING_FACTOR if pretrains else 1
        statistics = dict(self._terms(batch, translation, origin, goal, slices))
        if noise_of_return is not None:
            statistics["cycled"] = self._round_trip_error(batch, translation.output, origin, goal, noise_of_return)
        if config.reg:
            statistics["l2"] = losses.squared_kernels(self.generators[f"{origin}2{goal}"])
        weights = {
            "adversarial": config.gan_lambda,
            "identity": config.identity_lambda * easing,
            "cycled": config.cycled_lambda * easing * self._cycled_every,
            "sliced": config.sliced_lambda,
            "spectrum": config.spectrum_lambda,
            "water_path": config.water_path_lambda,
            "consistency": config.segmentation_consistency_lambda,
            "straying": 1.0,
            "l2": L2_WEIGHT,
        }
        return torch.stack([weights[name] * value for name, value in statistics.items()]).sum(), statistics

    def _terms(
        self, batch: UnpairedBatch, translation: Translation, origin: str, goal: str, slices: losses.Slices | None
    ) -> Iterator[tuple[str, Tensor]]:
        config, fake, given = self.config, translation.fields, crop(batch.inputs[origin], self.halo)
        unchanged = self.renderers[goal](given) * batch.mask  # from scores, that is quantile mapping
        verdict = self.critics[goal](fake, crop(batch.conditions[origin], self.halo))
        yield "adversarial", adversarial_loss(verdict, config.gan_loss)
        yield "identity", (self._difference(fake, unchanged, batch.mask) * self.identity_weights).mean()
        if config.scaling == "scores":
            yield "straying", losses.straying(translation.output, given)
        if slices:
            yield "sliced", losses.sliced_wasserstein(fake, batch.fields[goal], slices)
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

    def _noise_of_return(self, batch: UnpairedBatch, origin: str, goal: str) -> Tensor:
        """Noise for the patches that make the round trip."""
        share, given = CYCLED_SHARE if self.config.difference == "blocks" else 1, batch.inputs[origin]
        return self._way_back(origin, goal).noise_for(given[: max(1, round(share * len(given)))])

    def _way_back(self, origin: str, goal: str) -> Generator:
        return cast(Generator, self.generators[f"{goal}2{origin}"])

    def _round_trip_error(
        self, batch: UnpairedBatch, translated: Tensor, origin: str, goal: str, noise: Tensor
    ) -> Tensor:
        some = slice(len(noise))
        padded = functional.pad(translated[some], (self.halo,) * 4, mode="replicate") if self.halo else translated[some]
        back = self._way_back(origin, goal).with_noise(padded, batch.conditions[origin][some], noise)
        mask = batch.mask[some]
        return self._difference(self.renderers[origin](back) * mask, batch.fields[origin][some], mask).mean()
