"""One training step of the CycleGAN on pooled patches, and the choice between that and training by place."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.datasets.places import NoPlaces, find_places
from pipeline.datasets.store import Store
from pipeline.errors import ConfigError
from pipeline.metrics.distances import improvement, jensen_shannon, mean_of_defined
from pipeline.metrics.histograms import marginal_counts
from pipeline.models.cyclegan import losses
from pipeline.models.cyclegan.batches import DOMAINS, UnpairedBatch, UnpairedBatches, patch_size
from pipeline.models.cyclegan.by_place.recipe import RecipeByPlace, counted_in_updates
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.cyclegan.critics import make_critic
from pipeline.models.cyclegan.generators import GENERATORS, crop, make_generators
from pipeline.models.cyclegan.objective import Objective
from pipeline.models.cyclegan.radiation import Radiation
from pipeline.models.cyclegan.saved import export_translator
from pipeline.models.cyclegan.spaces import make_space
from pipeline.models.model_file import read_model
from pipeline.models.shared.adversarial import critic_loss
from pipeline.models.supervised.predictor import NetworkPredictor
from pipeline.models.translation.chain import DIRECTIONS
from pipeline.models.translation.local.fitting import shared_tables
from pipeline.models.translation.local.translator import places_to_fit
from pipeline.training.lanes import InTurn, SideBySide
from pipeline.training.recipe import Loss, Phase, Recipe, Setup, Statistics, SummedPhase, adam_group
from pipeline.training.schedules import linear_decay, triangular

log = logging.getLogger(__name__)

SPECTRUM_PATCHES, SPECTRUM_BATCH = 4096, 64  # from which the real spectra are estimated
VALIDATION_BATCHES, VALIDATION_BATCH = 8, 32


class CycleGANRecipe:
    def __init__(self, config: CycleGANConfig, setup: Setup) -> None:
        self.config, self.setup, self.store, self.device = config, setup, setup.store, setup.device
        names, space = self.store.schema.names, make_space(config, self.store.transforms)
        self.halo, self.radiation = GENERATORS[config.generator].halo, None
        if setup.prerequisite:
            surrogate = cast(NetworkPredictor, read_model(setup.prerequisite, self.device).predictor)
            self.radiation = Radiation(surrogate, names, space.scaling)
        self.batches = UnpairedBatches(config, setup, "train", self.radiation)
        self.generators = make_generators(config, len(names), self.device)
        self.critics = {
            d: make_critic(config, len(names), patch_size(config, self.store), self.device) for d in DOMAINS
        }
        spectra = self._spectrum_losses() if config.spectrum_lambda else nn.ModuleDict()
        self.lanes = lanes_for(config, setup)
        self.objective = Objective(
            config, space, self.generators, self.critics, spectra, self.radiation, self.device, self.lanes
        )
        ours, theirs = (partial(self._rate, full) for full in (config.lr, config.disc_lr or config.lr))
        betas = config.beta1, config.beta2
        self.groups = {
            "generator": adam_group(self.generators, ours, betas, bool(config.ema_decay)),
            "critic": replace(adam_group(nn.ModuleDict(self.critics), theirs, betas), constrain=self._clip),
        }
        setup.speed_up(*self.generators.values())
        self.extras = {"spectra": spectra}

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        batch = self.batches.draw(rng, self.config.batch_size, step)
        if self.config.dummy:
            return
        generators_learn = step % self.config.n_critic == 0
        pretrains = step < self.config.pretrain * self.config.steps_per_epoch
        self.generators.train()
        with torch.set_grad_enabled(generators_learn):  # both phases use these translations
            translations = self.objective.translate(batch, self.generators, pretrains)
        of_critics = [self._critic_loss(batch, translations[way[1]].fields, *way, step) for way in DIRECTIONS.values()]
        yield SummedPhase("critic", of_critics, self.lanes)
        if generators_learn:
            ours = self.objective.of_each_direction(batch, translations, pretrains, step // self.config.n_critic)
            yield SummedPhase("generator", ours, self.lanes)

    def validate(self) -> dict[str, float]:
        """For early stopping: the mean JSD improvement from sim to obs, always on the same validation patches."""
        if not self.config.patience:
            return {}
        rng, generators, series = np.random.default_rng(0), self._saved_generators(), []
        for batch in (self._validation.draw(rng, VALIDATION_BATCH) for _ in range(VALIDATION_BATCHES)):
            fake = self.objective.translate(batch, generators, pretrains=False)["obs"].fields
            series.append(torch.stack([fake, batch.fields["sim"], batch.fields["obs"]]).where(batch.mask > 0, np.nan))
        fields = torch.cat(series, dim=1).cpu().numpy()
        low, high = (extreme.reduce(fields[1:], (0, 1, 3, 4))[:, None, None] for extreme in (np.fmin, np.fmax))
        adapted, sim, obs = (marginal_counts(((each - low) / (high - low + 1e-12)).clip(0, 1)) for each in fields)
        return {
            "validation_score": mean_of_defined(improvement(jensen_shannon(adapted, obs), jensen_shannon(sim, obs)))
        }

    def export(self) -> dict[str, Any]:
        radiation = self.radiation if self.config.diagnose_clt else None
        surrogate = radiation.surrogate if radiation and radiation.has_cloud_cover else None
        return export_translator(self._saved_generators(), surrogate, self.config, self.store, self.device)

    @cached_property
    def _validation(self) -> UnpairedBatches:
        unchanged = self.config.model_copy(update={"augment": (), "full": True})
        return UnpairedBatches(unchanged, self.setup, "validation", self.radiation)

    def _saved_generators(self) -> nn.ModuleDict:
        return cast(nn.ModuleDict, self.groups["generator"].saved.eval())

    def _critic_loss(self, batch: UnpairedBatch, fake: Tensor, origin: str, goal: str, step: int) -> Loss:
        """The loss of one critic. Its random numbers are drawn now, so that two critics can run side by side."""
        config, critic, both = self.config, self.critics[goal], (batch.fields[goal], fake.detach())
        conditions = crop(batch.conditions[goal], self.halo), crop(batch.conditions[origin], self.halo)
        mode, every = config.gradient_penalty_mode, config.gradient_penalty_every
        penalised = losses.penalised_patches(*both, mode) if mode != "none" and step % every == 0 else None

        def compute() -> tuple[Tensor, Statistics]:
            loss = critic_loss(*critic.on_both(both, conditions), config.gan_loss)
            statistics = {"wasserstein": -loss} if config.gan_loss == "wasserstein" else {}
            if penalised is not None:
                judge = partial(critic, conditions=conditions[0])
                statistics["penalty"] = losses.gradient_penalty(judge, penalised, mode)
                loss = loss + config.gradient_penalty_weight * every * statistics["penalty"]
            return loss, statistics

        return compute

    @torch.no_grad()
    def _clip(self) -> None:
        if limit := self.config.const:
            for weight in (weight for critic in self.critics.values() for weight in critic.clipped()):
                weight.clamp_(-limit, limit)

    def _rate(self, full: float, step: int) -> float:
        config = self.config
        cycle = triangular(step, config.steps_per_epoch) if config.clr else 1
        return full * linear_decay(step, config.steps, config.decay_start) * cycle

    def _spectrum_losses(self) -> nn.ModuleDict:
        config, rng = self.config, np.random.default_rng(0)
        patches = min(SPECTRUM_PATCHES, config.steps * config.batch_size)
        spectra: dict[str, list[Tensor]] = {domain: [] for domain in DOMAINS}
        for _ in range(-(-patches // SPECTRUM_BATCH)):
            batch = self.batches.draw(rng, SPECTRUM_BATCH)
            for domain in DOMAINS:
                spectra[domain].append(losses.power_spectrum(batch.fields[domain], batch.mask))
        return nn.ModuleDict({d: losses.SpectrumLoss(torch.stack(each).mean(dim=0)) for d, each in spectra.items()})


def lanes_for(config: CycleGANConfig, setup: Setup) -> InTurn:
    """The two directions run side by side if the threads can be halved, and if nothing ties the one to the other."""
    # A separable generator has dropout and running statistics. Autocast and the compiler belong to one thread.
    independent = config.generator == "residual" and config.precision == "fp32" and not setup.compile
    halves = setup.device.type == "cpu" and torch.get_num_threads() % 2 == 0
    return SideBySide() if independent and halves else InTurn()


def fits_by_place(config: CycleGANConfig, store: Store) -> bool:
    """Whether these settings train by place, given a store that has places."""
    return not config.needs_pooling


def as_trained(config: CycleGANConfig, store: Store) -> CycleGANConfig:
    """The settings as the trainer is to take them for this store."""
    if config.needs_pooling:
        return config
    try:
        find_places(store)
    except NoPlaces:
        return config
    return counted_in_updates(config)


def recipe_for(config: CycleGANConfig, setup: Setup) -> Recipe:
    if config.needs_pooling and setup.store.by_place != "no":
        reason = f"the given {' and '.join(config.needs_pooling)} can only be trained on pooled patches"
        if setup.store.by_place == "yes":
            raise ConfigError(f"--by-place yes: {reason}. Leave out the one or the other.")
        log.info("Distributions are pooled over cells and seasons, because %s.", reason)
    elif places := places_to_fit(setup.store, config):
        if idle := config.idle_by_place:
            log.warning("By place, these have no effect: %s. --by-place no trains on patches.", ", ".join(idle))
        return RecipeByPlace(config, setup, places, shared_tables(setup.store, places, config, setup.store.learned))
    return CycleGANRecipe(config, setup)
