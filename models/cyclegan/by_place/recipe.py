"""One training step by place: one direction, one season and one group of cells."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.datasets.places import Places
from pipeline.datasets.splits import SPLITS
from pipeline.datasets.store import Split
from pipeline.errors import DataError
from pipeline.models.cyclegan import losses
from pipeline.models.cyclegan.by_place import dependence
from pipeline.models.cyclegan.by_place.dependence import Rendered, RunningMeans
from pipeline.models.cyclegan.by_place.groups import MOST_CELLS, Part, group_of
from pipeline.models.cyclegan.by_place.matching import matched_patterns
from pipeline.models.cyclegan.by_place.networks import Generator, at_points, choose_points, make_critic
from pipeline.models.cyclegan.by_place.records import Record, noise_bank
from pipeline.models.cyclegan.by_place.saved import Network, area_of, make_generators
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.shared.adversarial import adversarial_loss, blend, critic_loss, slope_penalty, slopes
from pipeline.models.translation.chain import DIRECTIONS
from pipeline.models.translation.delivery import delivered
from pipeline.models.translation.local.examples import Examples, examples_of
from pipeline.models.translation.local.fitting import refitted
from pipeline.models.translation.local.tables import LocalTables
from pipeline.models.translation.noise import residual_memory
from pipeline.training.randomness import INITIALISATION, seeded
from pipeline.training.ranks import Ranks
from pipeline.training.recipe import Phase, Setup, Statistics, adam_group
from pipeline.training.schedules import linear_decay, triangular
from pipeline.training.stepper import Stepper

TURNS = ("sim2obs", "sim2obs", "obs2sim")  # the way back is seldom used, and gets less of the time
MOST_TABLES = 250_000  # cells × variables × steps of a day; training holds whole maps of hundreds of steps
GROUP_STEPS = 48
LAST_SHARE = 0.15  # of a run's steps, which follow it on all years
VALIDATION_CLIPS = 128
# Each is multiplied by its setting. They make the defaults of the pooled recipe suit this one too.
NEAR, SPELL = 0.3, 0.5
GRAIN, IDENTITY, ADVERSARIAL, SLICED, PENALTY = 0.3, 1.3, 0.05, 0.1, 10.0
WEATHER = 2.0  # of a change in the mean over the cells, beside that in each cell


@dataclass(frozen=True)
class Translation:
    given: Tensor  # (variables, cells, steps)
    output: Tensor
    rendered: Rendered
    clipped: Tensor  # scores in which dry steps are tied


class RecipeByPlace:
    def __init__(
        self, config: CycleGANConfig, setup: Setup, places: Places, tables: LocalTables, split: Split = "train"
    ) -> None:
        self.config, self.setup, self.places, self.tables = config, setup, places, tables
        self.store, self.device = setup.store, setup.device
        self.area, variables = area_of(tables, places.periodic), len(tables.ranges.quantities)
        self.examples = examples = self._examples(split)
        self.scores = {domain: each.scores for domain, each in examples.items()}
        self.memory = {domain: residual_memory(scores) for domain, scores in self.scores.items()}
        self.records = self._records(examples)
        self.seasons = sorted(self.records["sim"].clips.keys() & self.records["obs"].clips.keys())
        if not self.seasons:
            files = " and ".join(self.store.files.values())
            raise DataError(f"{files}: they have no season in common. Check the periods, or give --by-place no.")
        self.generators = make_generators(self.area, variables, config, self.device)
        for direction, (_, goal) in DIRECTIONS.items():
            cast(Generator, self.generators[direction]).static.copy_(self.records[goal].static_maps)
        self.critics = nn.ModuleDict({d: make_critic(variables, config.df_disc) for d in self.records}).to(self.device)
        names = [each.name for each in tables.ranges.quantities]
        self.identity_weights = torch.tensor(config.identity_weights_of(names), device=self.device)
        ours, theirs = (partial(self._rate, full) for full in (config.lr, config.disc_lr or config.lr))
        betas = config.beta1, config.beta2
        self.groups = {
            "generator": adam_group(self.generators, ours, betas, bool(config.ema_decay)),
            "critic": adam_group(self.critics, theirs, betas),
        }
        cells = min(self.area.size, MOST_CELLS)
        size = cells * variables * (cells + variables + 16)
        self.running = nn.ModuleDict({f"{way} {s}": RunningMeans(size) for way in DIRECTIONS for s in self.seasons})
        self.extras = {"running": self.running.to(self.device)}
        self._parts = lru_cache(1)(partial(self._parts_of, self.records))

    def phases(self, step: int, rng: np.random.Generator) -> Iterator[Phase]:
        config, (round_, turn) = self.config, divmod(step, len(TURNS))
        direction, season = TURNS[turn], self.seasons[round_ % len(self.seasons)]
        changes_group = self.area.size > MOST_CELLS
        parts = self._parts(step // GROUP_STEPS * changes_group)
        for running in self.running.values() if changes_group and step % GROUP_STEPS == 0 else ():
            cast(RunningMeans, running).count.zero_()
        origin, goal = (parts[domain] for domain in DIRECTIONS[direction])
        generators_learn = round_ // len(self.seasons) % config.n_critic == 0
        with torch.set_grad_enabled(generators_learn):
            made = _translate(self.generators[direction], origin, goal, season, config.batch_size, rng)
        clips = goal.record.draw(season, config.batch_size, rng)
        scores, is_known = goal.scores(clips)
        points = choose_points(scores.shape, goal.group.pairs)
        real = at_points(scores.maximum(goal.onsets(clips, goal.record.timeline)), points, is_known)
        fake, critic = at_points(made.clipped, points, is_known), self.critics[DIRECTIONS[direction][1]]
        if config.gan_lambda:
            yield Phase("critic", partial(self._critic_loss, critic, real, fake.detach(), round_))
        if generators_learn:
            yield Phase("generator", partial(self._loss, made, direction, season, goal, (critic, real, fake)))

    def validate(self) -> dict[str, float]:
        """For early stopping: the error of dependence against the validation years, negated."""
        if not self.config.patience:
            return {}
        rng, errors, generator = np.random.default_rng(0), [], self._saved_generators()["sim2obs"]
        sim, obs = self._validation["sim"], self._validation["obs"]
        for season in sim.record.clips.keys() & obs.record.clips.keys():
            made, pairs = _translate(generator, sim, obs, season, VALIDATION_CLIPS, rng), obs.group.pairs
            found = dependence.statistics(dependence.products(made.rendered, pairs), pairs)
            errors += [float(each) for each in dependence.errors(found, obs.statistics(season)).values()]
        return {"validation_score": -float(np.mean(errors))} if errors else {}

    def export(self) -> dict[str, Any]:
        return delivered(
            self.store, self._contents(), None if self._is_paused else lambda _: self._on_all_years()._contents()
        )

    @property
    def _is_paused(self) -> bool:
        return self.config.last_epoch < self.config.epochs

    def _contents(self) -> dict[str, Any]:
        network = Network(self._saved_generators(), self.area, self.tables, self.memory, self.config, self.device)
        network = network.fit(self.scores, transforms := self.store.transforms)
        patterns = None if self._is_paused else matched_patterns(network, self.examples, self.tables, transforms)
        return {"local": self.tables.plain(), "patterns": patterns and patterns.plain(), **network.plain()}

    def _on_all_years(self) -> "RecipeByPlace":
        """With tables from every year, and generators that have gone on learning from all of them for a while."""
        steps = max(1, round(LAST_SHARE * self.config.steps))
        config = self.config.model_copy(update={"epochs": 1, "steps_per_epoch": steps, "decay_start": 0, "clr": False})
        with seeded(config.seed, INITIALISATION):
            tables = refitted(self.tables, self.store, self.places, self.config, SPLITS)
            last = RecipeByPlace(config, self.setup, self.places, tables, SPLITS)
        for name, group in last.groups.items():
            for network in (group.network, group.saved):
                network.load_state_dict(self.groups[name].saved.state_dict())
        stepper = Stepper(last, config, Ranks(self.device))
        with torch.enable_grad():
            for step in range(steps):
                stepper.step(step)
        return last

    @cached_property
    def _validation(self) -> dict[str, Part]:
        return self._parts_of(self._records(self._examples("validation")), 0)

    def _examples(self, split: Split) -> dict[str, Examples]:
        sources = {domain: self.places.source(self.store, domain, split) for domain in self.store.domains}
        return {d: examples_of(source, d, self.tables, self.store.transforms) for d, source in sources.items()}

    def _records(self, examples: dict[str, Examples]) -> dict[str, Record]:
        rng, records = np.random.default_rng(self.config.seed), {}
        for d in examples:
            noise = noise_bank(self.area, self.memory[d], self.config.noise_channels, rng)
            records[d] = Record(examples[d], self.tables.whole(d), self.area, self.places.time_step, noise, self.device)
        return records

    def _parts_of(self, records: dict[str, Record], number: int) -> dict[str, Part]:
        group = group_of(self.area, np.random.default_rng([self.config.seed, number]), self.device)
        with torch.autocast(self.device.type, enabled=False):  # records are in fp16, whatever the precision
            return {domain: Part(record, group) for domain, record in records.items()}

    def _saved_generators(self) -> nn.ModuleDict:
        return cast(nn.ModuleDict, self.groups["generator"].saved)

    def _loss(
        self, made: Translation, direction: str, season: int, goal: Part, judged: tuple[nn.Module, Tensor, Tensor]
    ) -> tuple[Tensor, Statistics]:
        config, (critic, real, fake), pairs = self.config, judged, goal.group.pairs
        with torch.autocast(self.device.type, enabled=False):  # correlations near 1 need all their digits
            means = self.running[f"{direction} {season}"](dependence.products(made.rendered, pairs))
            errors = dependence.errors(dependence.statistics(means, pairs), goal.statistics(season))
        if not all(record.has_runs for record in self.records.values()):
            del errors["lags"], errors["spell"]
        change = made.output - made.given
        moved = change.square().mean(dim=(1, 2)) + WEATHER * change.mean(dim=1).square().mean(dim=1)
        space, time, across = config.dependence_space, config.dependence_time, config.dependence_variables
        weights = {"space": space, "near": NEAR * space, "across": across, "lags": time, "spell": SPELL * time}
        terms = {
            "grain": (GRAIN * config.spectrum_lambda, errors.pop("grain")),
            "dependence": (config.dependence_lambda, sum(weights[name] * each for name, each in errors.items())),
            "identity": (IDENTITY * config.identity_lambda, (moved * self.identity_weights).mean()),
        }
        if config.gan_lambda:
            terms["adversarial"] = ADVERSARIAL * config.gan_lambda, adversarial_loss(critic(fake), config.gan_loss)
        if config.sliced_lambda:
            terms["sliced"] = SLICED * config.sliced_lambda, losses.sliced_distance(fake, real)
        statistics = {name: cast(Tensor, value) for name, (_, value) in terms.items()}
        return torch.stack([weight * statistics[name] for name, (weight, _) in terms.items()]).sum(), statistics

    def _critic_loss(self, critic: nn.Module, real: Tensor, fake: Tensor, round_: int) -> tuple[Tensor, Statistics]:
        config = self.config
        loss = critic_loss(critic(real), critic(fake), config.gan_loss)
        statistics = {"wasserstein": -loss} if config.gan_loss == "wasserstein" else {}
        if round_ % config.gradient_penalty_every == 0:
            statistics["penalty"] = slope_penalty(slopes(critic, blend(real, fake))[1], toward_one=False)
            loss = (
                loss + PENALTY * config.gradient_penalty_weight * config.gradient_penalty_every * statistics["penalty"]
            )
        return loss, statistics

    def _rate(self, full: float, step: int) -> float:
        cycle = triangular(step, self.config.steps_per_epoch) if self.config.clr else 1
        return full * linear_decay(step, self.config.steps, self.config.decay_start) * cycle


def _translate(
    generator: nn.Module, origin: Part, goal: Part, season: int, count: int, rng: np.random.Generator
) -> Translation:
    clips = origin.record.draw(season, count, rng)
    inputs = origin.inputs(clips, goal.noise(count, rng))
    given, output = inputs.scores, generator(inputs)
    scores = _calibrated(output, given).unflatten(2, clips.shape)
    onsets = goal.onsets(clips, origin.record.timeline)
    return Translation(given, output, goal.render(scores, onsets, season), scores.maximum(onsets))


def _calibrated(output: Tensor, given: Tensor) -> Tensor:
    """With each cell's mean and spread of the input. Calibration will see to those, so the losses must not."""
    anomalies = [each - each.mean(dim=2, keepdim=True) for each in (given, output)]
    wanted, found = (each.square().mean(dim=2, keepdim=True) + 1e-3 for each in anomalies)
    return given - anomalies[0] + anomalies[1] * (wanted / found).sqrt()
