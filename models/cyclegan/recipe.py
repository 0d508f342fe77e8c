"""One training step of the CycleGAN."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.datasets.store import Store
from pipeline.models.cyclegan import losses
from pipeline.models.cyclegan.batches import DOMAINS, Batch, Batches
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.cyclegan.networks import HALO, Critic, crop
from pipeline.models.cyclegan.rendering import Renderer
from pipeline.models.cyclegan.saved import export_translator, make_generators
from pipeline.models.translation.network_inputs import CHANNELS_PER_CONDITION
from pipeline.models.translation.translator import DIRECTIONS
from pipeline.training.recipe import Group, Phase, Statistics

BETAS = (0.0, 0.99)
SPECTRUM_PATCHES = 4096  # from which the real spectra are estimated
CYCLED_SHARE = 0.25  # of a batch makes the round trip; the loss is weak, and a whole batch would double the work


class CycleGANRecipe:
    def __init__(self, config: CycleGANConfig, store: Store, device: torch.device) -> None:
        self.config, self.store, self.device = config, store, device
        self.batches = Batches(config, store, device)
        variables, conditions = len(store.schema.variables), CHANNELS_PER_CONDITION * len(config.conditions)
        self.generators = make_generators(config, variables, device)
        self.average = deepcopy(self.generators)
        self.critics = nn.ModuleDict({domain: Critic(variables, conditions, config.df_disc) for domain in DOMAINS})
        self.critics.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.renderers = {domain: Renderer(store.transforms, domain).to(device) for domain in DOMAINS}
        self.spectra = self._spectrum_losses()
        self.groups = {
            "generator": Group(self.generators, _adam(self.generators, config.lr), self.average),
            "critic": Group(self.critics, _adam(self.critics, config.disc_lr)),
        }
        self.extras = {"spectra": self.spectra}

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        batch = self.batches.draw(rng, self.config.batch_size)
        generators_learn = step % self.config.n_critic == 0
        # Both phases use these translations. Each dictionary is by the domain that they imitate.
        with torch.set_grad_enabled(generators_learn):
            scores = {
                goal: self.generators[direction](batch.scores[origin], batch.conditions[origin])
                for direction, (origin, goal) in DIRECTIONS.items()
            }
            fakes = {goal: self.renderers[goal](scores[goal]) * batch.mask for goal in DOMAINS}
        yield Phase("critic", partial(self._critic_loss, batch, fakes, step))
        if generators_learn:
            yield Phase("generator", partial(self._generator_loss, batch, scores, fakes))

    def export(self) -> dict[str, Any]:
        return export_translator(self.average, self.config, self.store, self.device)

    def _critic_loss(self, batch: Batch, fakes: dict[str, Tensor], step: int) -> tuple[Tensor, Statistics]:
        config = self.config
        distances, penalties = [], []
        for origin, goal in DIRECTIONS.values():
            critic, real, fake = self.critics[goal], batch.fields[goal], fakes[goal].detach()
            real_conditions, fake_conditions = crop(batch.conditions[goal]), crop(batch.conditions[origin])
            on_real, on_fake = critic(torch.cat([real, fake]), torch.cat([real_conditions, fake_conditions])).chunk(2)
            distances.append(on_real.mean() - on_fake.mean())
            if step % config.gradient_penalty_every == 0:
                penalties.append(losses.gradient_penalty(partial(critic, conditions=real_conditions), real, fake))
        statistics = {"wasserstein": torch.stack(distances).sum()}
        loss = -statistics["wasserstein"]
        if penalties:
            statistics["penalty"] = torch.stack(penalties).sum()
            loss = loss + config.gradient_penalty_weight * config.gradient_penalty_every * statistics["penalty"]
        return loss, statistics

    def _generator_loss(
        self, batch: Batch, scores: dict[str, Tensor], fakes: dict[str, Tensor]
    ) -> tuple[Tensor, Statistics]:
        config = self.config
        terms = defaultdict(list)
        for origin, goal in DIRECTIONS.values():
            fake = fakes[goal]
            quantile_mapped = self.renderers[goal](crop(batch.scores[origin])) * batch.mask
            terms["adversarial"].append(-self.critics[goal](fake, crop(batch.conditions[origin])).mean())
            terms["identity"].append(losses.block_error(fake, quantile_mapped))
            terms["straying"].append(losses.straying(scores[goal], crop(batch.scores[origin])))
            if config.cycled_lambda:
                terms["cycled"].append(self._round_trip_error(batch, scores[goal], origin, goal))
            if config.sliced_lambda:
                terms["sliced"].append(losses.sliced_wasserstein(fake, batch.fields[goal]))
            if config.spectrum_lambda:
                terms["spectrum"].append(self.spectra[goal](fake, batch.mask))
        weights = {
            "adversarial": config.gan_lambda, "identity": config.identity_lambda, "cycled": config.cycled_lambda,
            "sliced": config.sliced_lambda, "spectrum": config.spectrum_lambda, "straying": 1.0,
        }  # fmt: skip
        statistics = {name: torch.stack(both).sum() for name, both in terms.items()}
        return torch.stack([weights[name] * value for name, value in statistics.items()]).sum(), statistics

    def _round_trip_error(self, batch: Batch, translated: Tensor, origin: str, goal: str) -> Tensor:
        some = slice(max(1, round(CYCLED_SHARE * len(translated))))
        padded = functional.pad(translated[some], (HALO,) * 4, mode="replicate")
        back = self.generators[f"{goal}2{origin}"](padded, batch.conditions[origin][some])
        return losses.block_error(self.renderers[origin](back) * batch.mask[some], batch.fields[origin][some])

    def _spectrum_losses(self) -> nn.ModuleDict:
        config, rng = self.config, np.random.default_rng(0)
        count = min(SPECTRUM_PATCHES // config.batch_size + 1, config.epochs * config.steps_per_epoch)
        spectra: dict[str, list[Tensor]] = {domain: [] for domain in DOMAINS}
        for _ in range(count):
            batch = self.batches.draw(rng, config.batch_size)
            for domain in DOMAINS:
                spectra[domain].append(losses.power_spectrum(batch.fields[domain], batch.mask))
        return nn.ModuleDict({d: losses.SpectrumLoss(torch.stack(each).mean(dim=0)) for d, each in spectra.items()})


def _adam(network: nn.Module, rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(network.parameters(), rate, BETAS, fused=True)
