"""One training step of any stage."""

import math
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.datasets.source import Timeline
from pipeline.errors import ConfigError
from pipeline.models.consistency.conditioning import conditioning_maps, static_maps
from pipeline.models.consistency.config import NETWORK, ConsistencyConfig
from pipeline.models.consistency.continuous import ContinuousCoding, has_clear_sky
from pipeline.models.consistency.edm2 import renormalise
from pipeline.models.consistency.levels import DATA_SPREAD, ratio_at
from pipeline.models.consistency.networks import Conditioning, Consistency, make_network
from pipeline.models.consistency.objective import ConsistencyObjective
from pipeline.models.consistency.warping import warped
from pipeline.models.model_file import read_contents
from pipeline.models.shared.climate import DomainClimate
from pipeline.models.shared.coding import Coding
from pipeline.models.shared.one_domain import OneDomainRecipe
from pipeline.models.translation.local.distribution import KNOTS
from pipeline.training.device import upload
from pipeline.training.recipe import OptimiserGroup, Phase, Setup, micro_batches
from pipeline.training.schedules import Curve, linear_decay, warm_up

MARGIN = 0.5  # normal scores by which a target may leave the range of the data
UNCONDITIONED = 0.1  # share of the samples without conditioning maps, so that the network also works without them


class ConsistencyRecipe(OneDomainRecipe[ConsistencyConfig]):
    def __init__(self, config: ConsistencyConfig, setup: Setup) -> None:
        climate = DomainClimate.of(setup.store)
        self._is_continuous = not climate and has_clear_sky(setup.store.transforms)
        coding = (ContinuousCoding if self._is_continuous else Coding).of(setup.store, as_scores=True)
        super().__init__(config, setup, coding, climate)
        self._static = static_maps(self.climate) if self.climate else None
        sizes = len(setup.store.schema.names), len(self.shape.classes), max(self.shape.size)
        self.network = make_network(config, *sizes, bool(self.climate)).to(setup.device)
        self.frozen: dict[str, Consistency] = {}
        self.steps_before, self.first_level = 0, config.first_level
        if earlier := config.teacher or setup.prerequisite:
            self._build_on(earlier)
        self.objective = ConsistencyObjective(
            config,
            self.network,
            self.frozen.get("teacher"),
            self.frozen.get("denoiser"),
            upload(self._limits(), setup.device),
        )
        self.objective.boundary_count(config.batch_size)

        kind = getattr(torch.optim, config.optimizer)
        optimizer = kind(self.network.parameters(), config.lr, (config.beta1, config.beta2), config.eps, foreach=True)
        self.groups = {
            "training": OptimiserGroup(
                self.network,
                optimizer,
                Curve(optimizer, self._rate),
                deepcopy(self.network) if config.ema_decay else None,
                partial(renormalise, self.network) if config.network.startswith("edm2") else None,
                self._power_decay if config.ema_gamma else None,
            )
        }
        if config.stage == "denoising" or not config.dropout:  # compiled passes need not drop the same features
            setup.speed_up(self.network)

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        config, batch = self.config, self.training_batch(rng)
        variables, maps, warps = len(self.setup.store.schema.names), None, None
        values, mask = batch.values[:, 0], batch.mask[:, 0, :variables]
        if config.warp:
            both, warps = warped(torch.cat([values, mask], dim=1), config.warp, rng)
            values, mask = both[:, :-variables], (both[:, -variables:] > 0.5).float()
        if self.climate:
            maps = values[:, variables:] * upload(rng.random((len(values), 1, 1, 1)) > UNCONDITIONED, values.device)
        clean = DATA_SPREAD * values[:, :variables]
        self.network.train()
        pairs = self.objective.pairs(
            clean, mask, Conditioning(batch.classes, warps, maps), ratio_at(config, self.level(step)), rng
        )
        parts = micro_batches(config.batch_size, config.micro_batch)
        yield Phase("training", *(partial(self.objective.loss, pairs[part]) for part in parts))

    def as_trained(self, values: np.ndarray, times: Timeline) -> np.ndarray:
        assert self._static is not None
        return np.concatenate([self.encoded(values, times), conditioning_maps(self._static, times)], axis=1)

    def level(self, step: int) -> int:
        return self.first_level + step * self.config.ratio_levels // self.config.steps

    def validate(self) -> dict[str, float]:
        """None: the loss changes its meaning with each level."""
        return {}

    def export(self) -> dict[str, Any]:
        networks = {"student": self.groups["training"].saved, **self.frozen}
        whole = self.shape.model_copy(update={"size": self.climate.known.shape[1:]}) if self.climate else self.shape
        return self.data_contents() | {
            "unbroken": self._is_continuous,
            "clips": whole.model_dump_json(),
            "networks": {name: network.state_dict() for name, network in networks.items()},
            "clock": {"steps": self.steps_before + self.config.steps, "level": self.level(self.config.steps)},
        }

    def _build_on(self, path: Path) -> None:
        config, contents = self.config, read_contents(path)
        theirs, networks = contents["settings"], contents.get("networks", {})
        if contents["family"] != "consistency" or theirs["stage"] != config.stage_before:
            raise ConfigError(f"{path}: this is not a model of the {config.stage_before} stage. Give one as --teacher.")
        if name := next((name for name in NETWORK if theirs[name] != config.plain()[name]), None):
            raise ConfigError(f"{path}: its {name} is {theirs[name]}. Give this run the same.")
        try:
            self.network.load_state_dict(networks["student"])
        except RuntimeError:
            raise ConfigError(
                f"{path}: it learned other variables, classes or places. Give this run the same."
            ) from None
        if config.stage == "truncated":
            self.frozen["teacher"] = self._frozen_copy(networks["student"])
            self.steps_before, self.first_level = contents["clock"]["steps"], contents["clock"]["level"]
        if config.distill and (denoiser := networks.get("student" if config.stage == "tuning" else "denoiser")):
            self.frozen["denoiser"] = self._frozen_copy(denoiser)
        elif config.distill:
            raise ConfigError(f"{path}: it was not distilled, and so holds no denoiser. Leave out --distill.")

    def _limits(self) -> np.ndarray:
        if self.climate:  # the tables reach no further
            return DATA_SPREAD * (KNOTS[-1] + MARGIN) * np.array([-1, 1], dtype="f4")[:, None, None, None]
        marginals = self.coding.transforms.marginals[self.shape.domain]
        scores = marginals.to_scores(np.stack([marginals.low, marginals.high])) + np.array(
            [[-MARGIN], [MARGIN]], dtype="f4"
        )
        return DATA_SPREAD * scores[..., None, None]

    def _frozen_copy(self, weights: dict[str, Any]) -> Consistency:
        copy = deepcopy(self.network).eval().requires_grad_(False)
        copy.load_state_dict(weights)
        return copy

    def _rate(self, step: int) -> float:
        config, clock = self.config, self.steps_before + step + 1
        rising = warm_up(clock - 1, config.warmup_steps)
        falling = math.sqrt(max(clock / config.sqrt_decay_steps, 1)) if config.sqrt_decay_steps else 1
        return config.lr * rising / falling * linear_decay(step, config.steps, config.decay_start)

    def _power_decay(self, step: int) -> float:
        return power_decay(self.steps_before + step + 1, self.config.ema_gamma or 0)


def power_decay(iteration: int, gamma: float) -> float:
    """Gives the weights of iteration i a share in proportion to i ** gamma (Karras et al., 2024)."""
    return (1 - 1 / iteration) ** (gamma + 1)
