"""What a generator learns from in one step: one season of one fold of the years, in one group of cells."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from pipeline.datasets.splits import FOLDS
from pipeline.errors import DataError
from pipeline.models.cyclegan.by_place.area import Area
from pipeline.models.cyclegan.by_place.dependence import SeasonMarginals, Statistics, Weather, statistics
from pipeline.models.cyclegan.by_place.groups import TrainingCells
from pipeline.models.cyclegan.by_place.inputs import Inputs, Layers, picked, steps_last, with_neighbours
from pipeline.models.cyclegan.by_place.records import Record, Series
from pipeline.models.translation.local.distribution import KNOTS
from pipeline.models.translation.local.quantity import RAREST
from pipeline.models.translation.local.seasons import read_table
from pipeline.models.translation.noise import LONGEST_MEMORY, autoregressive

ALL_YEARS = len(FOLDS)  # in place of the index of a fold
SEASONS, FEWEST_STEPS = 4, 60  # with fewer steps in a season of a fold, the year is taken whole
RUN = 32  # steps. A batch that cannot hold a whole season is made of such runs
NOISE_STEPS, NOISE_VALUES = (256, 4096), 2**25
TABLE_STEPS = 24  # over which the quantiles of a season are averaged


@dataclass(frozen=True)
class Key:
    fold: int
    season: int
    group: int


@dataclass(frozen=True)
class Batch:
    """Some steps of one group of cells. Tensors are (variables, cells, steps), but for the generator's inputs."""

    inputs: Inputs
    noise: Tensor
    given: Weather  # the input, in its own distributions
    marginals: SeasonMarginals  # of the goal
    pairs: Tensor
    follows: Tensor  # (steps,): whether each comes right after the one before it

    @cached_property
    def scores(self) -> Tensor:
        return self.inputs.scores.transpose(0, 1).contiguous()


class TrainingSide:
    """One side's record in the training cells. Tensors are (variables, cells, steps)."""

    def __init__(self, record: Record, area: Area, training: TrainingCells, device: torch.device) -> None:
        self.record, self.area, self.training, self.device = record, area, training, device
        series = record.series(np.flatnonzero(area.known)[None, training.cells])
        self.distributions = [each.distributions[0] for each in series.climates]
        self.scores, self.anomalies = (self._tensor(each) for each in (series.scores, series.anomalies))
        self.onsets = self.onsets_at(record)
        self.memory = _fine_memory(series, record, area, training.cells)

    def weather(self, rows: np.ndarray, steps: np.ndarray) -> tuple[Weather, Tensor]:
        """The weather in these `rows` of the training cells, and a mask of where it is known."""
        scores, onsets, anomalies = (picked(each, rows, steps) for each in (self.scores, self.onsets, self.anomalies))
        return Weather.of(scores.nan_to_num(), onsets, anomalies.nan_to_num()), scores.isfinite()

    def onsets_at(self, other: Record) -> Tensor:
        """The scores at which this side's variables leave their lower bound, at the steps of another record."""
        tables = (np.zeros_like(d.mean) if d.share_low is None else d.share_low for d in self.distributions)
        shares = np.stack([read_table(each, other.times) for each in tables], axis=1)
        return self._tensor(ndtri(shares.clip(RAREST, 1 - RAREST)))

    def quantiles_at(self, other: Record, steps: np.ndarray) -> Tensor:
        """(variables, cells, knots): this side's quantiles less the median, as a mean over some of those steps."""
        some = np.random.default_rng(0).choice(steps, TABLE_STEPS)
        times, grid = other.times.take(some.repeat(len(KNOTS))), self.distributions[0].mean.shape[2:]
        scores = np.broadcast_to(np.tile(KNOTS, TABLE_STEPS).astype("f4")[:, None, None], (len(times.days), *grid))
        values = np.stack([each.at(times).values(scores) for each in self.distributions], axis=1)
        means = np.nan_to_num(values).reshape(TABLE_STEPS, len(KNOTS), *values.shape[1:]).mean(axis=0)
        return self._tensor(means - means[len(KNOTS) // 2])

    def _tensor(self, series: np.ndarray) -> Tensor:
        return torch.from_numpy(series[:, :, 0]).permute(1, 2, 0).contiguous().float().to(self.device)


class Batches:
    """The batches of one direction, and the statistics of the goal that each is compared with."""

    def __init__(self, origin: TrainingSide, goal: TrainingSide, noise_channels: int, seed: int) -> None:
        self.origin, self.goal, self.groups, self.device = origin, goal, origin.training.groups, origin.device
        self._steps, self._goal_steps = _by_fold_and_season(origin.record, goal.record)
        self.seasons = sorted({season for _, season in self._steps})
        self._layers, self.onsets = _layers(origin), goal.onsets_at(origin.record)
        self._quantiles = {
            season: goal.quantiles_at(origin.record, self._steps[ALL_YEARS, season]) for season in self.seasons
        }
        self._noise = _noise(goal, noise_channels, np.random.default_rng(seed))
        self._wanted: dict[Key, Statistics] = {}

    def keys(self, fold: int) -> list[Key]:
        return [Key(fold, season, group) for group in range(len(self.groups)) for season in self.seasons]

    def draw(self, key: Key, size: int, rng: np.random.Generator) -> Batch:
        """A batch of about `size` steps, in random runs, or of all the steps that there are."""
        steps = self._steps[key.fold, key.season]
        runs = np.arange(len(steps)) // RUN
        steps = steps[np.isin(runs, rng.permutation(runs[-1] + 1)[: -(-size // RUN)])]
        rows, pairs = self.groups[key.group].rows, torch.from_numpy(self.groups[key.group].pairs).to(self.device)
        return Batch(
            *self.inputs(rows, steps, rng),
            self.origin.weather(rows, steps)[0],
            self.marginals(rows, steps, key.season),
            pairs,
            _follows(self.origin.record, steps, self.device),
        )

    def steps_of(self, fold: int, season: int) -> np.ndarray:
        return self._steps[fold, season]

    def goal_steps_of(self, fold: int, season: int) -> np.ndarray:
        return self._goal_steps[fold, season]

    def inputs(self, rows: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> tuple[Inputs, Tensor]:
        """A generator's arguments, in these `rows` of the training cells."""
        record, length = self.origin.record, self._noise.shape[2]
        noise = picked(self._noise, rows, (np.arange(len(steps)) + rng.integers(length)) % length)
        return self._layers.inputs(rows, record.around[steps], record.times.season[steps]), noise.transpose(
            0, 1
        ).float()

    def marginals(self, rows: np.ndarray, steps: np.ndarray, season: int) -> SeasonMarginals:
        """The goal's distributions at these steps of the origin."""
        return SeasonMarginals(picked(self.onsets, rows, steps), self._quantiles[season][:, rows])

    @torch.no_grad()
    def wanted(self, key: Key) -> Statistics:
        if key not in self._wanted:
            group, steps = self.groups[key.group], self._goal_steps[key.fold, key.season]
            weather, is_known = self.goal.weather(group.rows, steps)
            pairs, follows = (
                torch.from_numpy(group.pairs).to(self.device),
                _follows(self.goal.record, steps, self.device),
            )
            self._wanted[key] = statistics(weather, pairs, follows, is_known)
        return self._wanted[key]


def _follows(record: Record, steps: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.r_[False, record.around[steps[1:], 1] == steps[:-1]]).to(device)


def _by_fold_and_season(*records: Record) -> list[dict[tuple[int, int], np.ndarray]]:
    """For each record, its steps in the seasons that all folds of all records have."""
    seasons = [((each.times.season + 1 / 12) % 1 * SEASONS).astype(int) for each in records]  # December first
    counts = np.array(
        [
            np.bincount(season[record.folds == fold], minlength=SEASONS)
            for record, season in zip(records, seasons, strict=True)
            for fold in range(len(FOLDS))
        ]
    )
    if not (counts[:2].any(axis=0) & counts[2:].any(axis=0)).any():
        files = " and ".join(records[0].store.files.values())
        raise DataError(f"{files}: they have no season in common. Check the periods, or give --by-place no.")
    shared = np.flatnonzero(counts.min(axis=0) >= max(FEWEST_STEPS, counts.min(axis=0).max() / 5))
    if not len(shared):
        seasons, shared = [np.zeros_like(each) for each in seasons], np.zeros(1, int)
    steps: list[dict[tuple[int, int], np.ndarray]] = [{} for _ in records]
    for (own, record, season), one, fold in product(
        zip(steps, records, seasons, strict=True), shared, range(ALL_YEARS + 1)
    ):
        is_wanted = (season == one) & ((record.folds == fold) | (fold == ALL_YEARS))
        own[fold, int(one)] = record.in_order[is_wanted[record.in_order]]
    return steps


def _layers(side: TrainingSide) -> Layers:
    cells, maps = side.training.cells, side.record.maps
    seen, neighbours = with_neighbours(cells, side.area.neighbours)
    parts = []
    for span in side.record.spans():
        scores, close, wide, districts = side.area.layers(maps[span].astype("f4"))
        parts.append(
            [each.astype("f2") for each in (scores[..., seen], close[..., cells], wide[..., cells], districts)]
        )
    own, *others = (steps_last(each, side.device) for each in zip(*parts, strict=True))
    return Layers(cells, own, torch.from_numpy(neighbours).to(side.device), *others)


def _noise(goal: TrainingSide, channels: int, rng: np.random.Generator) -> Tensor:
    """(variables × channels, cells, steps), from which the noise of a batch is cut."""
    shape = len(goal.memory), channels, *goal.area.known.shape
    steps = int(np.clip(NOISE_VALUES // max(prod(shape), 1), *NOISE_STEPS))
    parts = [
        goal.area.noise(rng.standard_normal((len(part), *shape), dtype="f4"))[..., goal.training.cells]
        for part in np.array_split(np.arange(steps), min(steps, 1 + steps * prod(shape) // 2**22))
    ]
    noise = autoregressive(np.concatenate(parts), goal.memory)
    return torch.from_numpy(noise).flatten(1, 2).permute(1, 2, 0).contiguous().half().to(goal.device)


def _fine_memory(series: Series, record: Record, area: Area, cells: np.ndarray) -> np.ndarray:
    """For each variable, the correlation from step to step of what sets a cell apart from its neighbours.

    Added noise stands for that fine structure, and should last as long.
    """
    neighbours = np.where(np.isin(area.neighbours[:, cells], cells), area.neighbours[:, cells], cells)
    firsts = np.flatnonzero(record.around[:, 2] != record.around[:, 0])
    firsts = firsts[:: 1 + len(firsts) * len(cells) // 2**19]
    early, late = (
        own - np.mean([own[..., rows] for rows in cells.searchsorted(neighbours)], axis=0)
        for own in (series.scores[firsts, :, 0], series.scores[record.around[firsts, 2], :, 0])
    )
    product, power = (np.nansum(each, axis=(0, 2)) for each in (early * late, (early**2 + late**2) / 2))
    return (product / np.maximum(power, 1e-6)).clip(0, LONGEST_MEMORY).astype("f4")
