"""Training by place. The generator that is delivered learns from all years.

Beside it, two others learn in the same way from half of the years each. Their errors on the other half decide when
training stops and how strongly the generator acts, so every year is both learned from and scored.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.datasets.places import Places, points
from pipeline.datasets.splits import FOLDS
from pipeline.models.cyclegan.by_place import objective
from pipeline.models.cyclegan.by_place.area import Area
from pipeline.models.cyclegan.by_place.batches import ALL_YEARS, Batch, Batches, TrainingSide
from pipeline.models.cyclegan.by_place.finishing import finished
from pipeline.models.cyclegan.by_place.generator import Nodes, PlaceGenerator
from pipeline.models.cyclegan.by_place.groups import TrainingCells
from pipeline.models.cyclegan.by_place.matching import matched_patterns
from pipeline.models.cyclegan.by_place.records import Record
from pipeline.models.cyclegan.by_place.saved import plain_direction
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.earlier_formats import of_direction, start_from_format_2
from pipeline.models.translation.chain import DIRECTIONS
from pipeline.models.translation.delivery import delivered
from pipeline.models.translation.local.tables import LocalTables
from pipeline.parallel.allocator import return_freed_memory
from pipeline.training.lanes import InTurn, SideBySide
from pipeline.training.recipe import OptimiserGroup, Phase, Setup, Statistics, SummedPhase, adam_group
from pipeline.training.schedules import linear_decay, triangular

log = logging.getLogger(__name__)

# An update by place sees a whole season, so few and large ones do. These turn the pooled recipe's settings into those.
BATCHES_IN_AN_UPDATE, STEPS_IN_A_SAMPLE, RATE, MOMENTUM, NARROWER = 16, 64, 5, 0.8, 4
PATIENCE = 4  # epochs
OWN_DECAY = 3.0  # times the learning rate, in each update
STRENGTHS, LEAST_GAIN = (0.0, 0.5, 1.0), 0.01  # the share by which the network has to lower the error
VALIDATED_GROUPS, VALIDATED_STEPS = 2, 1024
CORRELATED_VALUES = 2**24  # from which the stations' likeness is measured


def counted_in_updates(config: CycleGANConfig) -> CycleGANConfig:
    """The settings with an epoch counted in updates by place, and with early stopping turned on."""
    updates = -(-config.steps_per_epoch // BATCHES_IN_AN_UPDATE)
    return config.model_copy(update={"steps_per_epoch": updates, "patience": config.patience or PATIENCE})


class RecipeByPlace:
    def __init__(self, config: CycleGANConfig, setup: Setup, places: Places, tables: LocalTables) -> None:
        self.config, self.store, self.tables, device = config, setup.store, tables, setup.device
        return_freed_memory()  # of the fit of the tables
        records = {domain: Record(self.store, places, tables, domain) for domain in ("sim", "obs")}
        area, names = _area(records["obs"]), [each.name for each in tables.ranges.quantities]
        training = TrainingCells.of(area, points(places.positions, places.grid)[area.known], len(names))
        sides = {domain: TrainingSide(record, area, training, device) for domain, record in records.items()}
        self.batches: dict[str, Batches] = {}
        generators = nn.ModuleDict()
        for direction in dict.fromkeys(["sim2obs", config.direction]):
            origin, goal = (sides[domain] for domain in DIRECTIONS[direction])
            self.batches[direction] = Batches(origin, goal, config.noise_channels, config.seed)
            nodes = Nodes(*map(torch.from_numpy, (training.nearest, training.shares, _static_maps(goal))))
            width = -(-config.df_gen // NARROWER)
            first = PlaceGenerator(nodes.to(device), len(names), area.districts, config.noise_channels, width)
            generators[direction] = nn.ModuleList(deepcopy(first) for _ in range(ALL_YEARS + 1))
        betas = 1 - (1 - MOMENTUM) * (1 - config.beta1), config.beta2
        group = adam_group(generators.to(device), self._rate, betas, bool(config.ema_decay))
        self.groups = {"generator": replace(group, constrain=partial(_decay_own_weights, group))}
        self.extras: dict[str, nn.Module] = {}
        self._identity_weights = torch.tensor(config.identity_weights_of(names), device=device)
        halves = device.type == "cpu" and config.precision == "fp32" and torch.get_num_threads() % 2 == 0
        self._lanes = SideBySide() if halves else InTurn()

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        halves = zip(([ALL_YEARS], range(len(FOLDS))), rng.spawn(2), strict=True)
        yield SummedPhase("generator", [partial(self._loss, step, *each) for each in halves], self._lanes)

    def validate(self) -> dict[str, float]:
        """The error of each generator on the years that it has not seen, at its best strength, and negated."""
        errors = [self._errors(direction, STRENGTHS[1:]).min(axis=0).mean() for direction in self.batches]
        return {"validation_score": -float(np.mean(errors))}

    @torch.no_grad()
    def export(self) -> dict[str, Any]:
        contents: dict[str, Any] = {"local": self.tables.plain(), "directions": {}}
        for direction, batches in self.batches.items():
            *of_folds, generator = self._generators(self.groups["generator"].saved, direction)
            strengths = _winning_strengths(self._errors(direction, STRENGTHS))
            whole, filters = finished(generator, strengths, batches)
            folds = [replace(whole, generator=g, variability=f) for g, f in zip(of_folds, filters, strict=True)]
            contents["directions"][direction] = plain_direction(whole, [] if self.store.holdout_period else folds)
            if direction == "sim2obs" and self.config.last_epoch == self.config.epochs:
                contents["patterns"] = (patterns := matched_patterns(whole, batches)) and patterns.plain()
        return delivered(self.store, contents | {"area": whole.area.plain()})

    def take_over(self, parts: Mapping[str, Any]) -> bool:
        if "critic" not in parts:  # which only format 2 has by place
            return False
        log.info("The checkpoint is of release 0.2. Its weights are kept, and all epochs are trained from them.")
        group, is_grid = self.groups["generator"], self.batches["sim2obs"].origin.area.links is None
        for direction, networks in product(self.batches, (group.network, group.saved)):
            # Those of the folds start afresh, since the stored one has seen the years that they are scored on.
            generator = self._generators(networks, direction)[ALL_YEARS]
            start_from_format_2(generator, of_direction(parts["generator"], direction), is_grid)
        return True

    def _loss(self, step: int, folds: Sequence[int], rng: np.random.Generator) -> tuple[Tensor, Statistics]:
        """The summed loss of the generators that learn from `folds`, and the terms of that of all years."""
        losses: list[Tensor] = []
        recorded: Statistics = {}
        for (direction, batches), fold in product(self.batches.items(), folds):
            key = (keys := batches.keys(fold))[step % len(keys)]
            batch = batches.draw(key, self.config.batch_size * STEPS_IN_A_SAMPLE // len(folds), rng)
            change = _change(self._generators(self.groups["generator"].network, direction)[fold], batch)
            with torch.autocast(change.device.type, enabled=False):  # correlations near 1 need all their digits
                terms = objective.losses(batch, change, batches.wanted(key), self.config, self._identity_weights)
            losses += terms.values()
            recorded = terms if (direction, fold) == ("sim2obs", ALL_YEARS) else recorded
        return torch.stack(losses).sum(), recorded

    def _errors(self, direction: str, strengths: Sequence[float]) -> np.ndarray:
        """(strengths, variables): the cross-validated errors, if so much of the generators' change is applied."""
        batches = self.batches[direction]

        @torch.no_grad()
        def of_fold(fold: int) -> np.ndarray:
            generator = self._generators(self.groups["generator"].saved, direction)[1 - fold]
            errors, rng = [], np.random.default_rng(0)
            for key in batches.keys(fold)[: VALIDATED_GROUPS * len(batches.seasons)]:
                batch, wanted = batches.draw(key, VALIDATED_STEPS, rng), batches.wanted(key)
                change = _change(generator, batch)
                errors += [
                    objective.dependence_errors(weather, batch, wanted, self.config)
                    for _, weather in (objective.weather_of(batch, each * change) for each in strengths)
                ]
            return torch.stack(errors).unflatten(0, (-1, len(strengths))).mean(dim=0).cpu().numpy()

        return np.mean(self._lanes.run([partial(of_fold, fold) for fold in range(len(FOLDS))]), axis=0)

    def _rate(self, step: int) -> float:
        config = self.config
        cycle = triangular(step, config.steps_per_epoch) if config.clr else 1
        return RATE * config.lr * linear_decay(step, config.steps, config.decay_start) * cycle

    @staticmethod
    def _generators(networks: nn.Module, direction: str) -> list[PlaceGenerator]:
        """One direction's generators: that of each fold, and last that of all years."""
        return cast(list[PlaceGenerator], list(networks.get_submodule(direction).children()))


@torch.no_grad()
def _decay_own_weights(group: OptimiserGroup) -> None:
    """Shrink each place's own weights, so that it keeps only those which its data keep asking for."""
    for generator in group.network.modules():
        if isinstance(generator, PlaceGenerator):
            generator.own.mul_(max(0, 1 - OWN_DECAY * group.optimizer.param_groups[0]["lr"]))


def _change(generator: PlaceGenerator, batch: Batch) -> Tensor:
    return generator(batch.inputs, batch.noise).transpose(0, 1).contiguous()


def _winning_strengths(errors: np.ndarray) -> np.ndarray:
    """For each variable, the greatest of STRENGTHS that beats the tables alone. `errors` are (STRENGTHS, variables).

    The least error would ask for too little, since the generator of all years errs less than those of half.
    """
    return (np.array(STRENGTHS)[:, None] * (errors < (1 - LEAST_GAIN) * errors[0])).max(axis=0)


def _area(observed: Record) -> Area:
    places, known = observed.places, np.asarray(observed.tables.known.any(axis=0))
    if 1 not in places.grid:
        return Area.of_grid(known, places.periodic)
    scores = observed.maps[:: 1 + observed.maps.size // CORRELATED_VALUES][..., known].astype("f4")
    return Area.of_stations(known, points(places.positions, places.grid)[known], scores)


def _static_maps(goal: TrainingSide) -> np.ndarray:
    """(cells, 2 × variables): the goal's mean and spread of each variable, standardised."""
    record = goal.record
    maps = np.zeros((goal.area.known.size, 2 * len(goal.memory)), "f4")
    for cells in map(record.cells_of, record.tiles()):
        distributions = (climate.distributions[0] for climate in record.climates(cells))
        maps[cells] = np.stack([t.mean(axis=(0, 1)) for d in distributions for t in (d.mean, d.deviation)], axis=-1)
    listed = maps[goal.area.known.ravel()]
    return (listed - listed.mean(axis=0)) / (listed.std(axis=0) + 1e-20)
