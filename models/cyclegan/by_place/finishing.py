"""From a trained generator to what is delivered: how strongly it acts in each cell, its filter and its calibration."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pipeline.models.cyclegan.by_place.batches import ALL_YEARS, Batches
from pipeline.models.cyclegan.by_place.calibration import calibration
from pipeline.models.cyclegan.by_place.dependence import Weather, correlation
from pipeline.models.cyclegan.by_place.generator import PlaceGenerator
from pipeline.models.cyclegan.by_place.network import AT_ONCE, Reordering
from pipeline.models.cyclegan.by_place.slow import fitted_weights, lengths_for
from pipeline.models.translation.local.variability import Variability

# The least rank correlation of a cell's output with its input. Where the tables alone keep little more than that,
# the floor lies the slack below what they keep.
LEAST_LOCAL, LOCAL_SLACK = 0.77, 0.05
SHARES = 0.9, 0.8, 0.7, 0.55, 0.4, 0.2, 0.0  # of a variable's strength, tried in turn where a cell falls short


def finished(
    generator: PlaceGenerator, strengths: np.ndarray, batches: Batches
) -> tuple[Reordering, list[Variability]]:
    """The delivered network, with at most these `strengths` of the variables, and the filter of each fold."""
    origin, goal = batches.origin, batches.goal
    scores, change = _output(generator, batches)
    in_cells = _within_floor(scores, change, strengths, batches)
    made = (scores + change * torch.from_numpy(in_cells).to(change)[..., None]).permute(2, 0, 1).cpu().numpy()
    whole, *of_folds = (_variability(made, batches, fold) for fold in (ALL_YEARS, 0, 1))
    spread = origin.training.spread(in_cells.T).T
    reordering = Reordering(generator, origin.area, goal.memory, spread, whole)
    return replace(reordering, outputs=calibration(reordering, origin.record) if spread.any() else ()), of_folds


def _output(generator: PlaceGenerator, batches: Batches) -> tuple[Tensor, Tensor]:
    """(variables, cells, steps): the input's scores in the training cells, and their change in the learned seasons."""
    scores, rng = batches.origin.scores, np.random.default_rng(0)
    change, rows = torch.zeros_like(scores), np.arange(scores.shape[1])
    for season in batches.seasons:
        steps = batches.steps_of(ALL_YEARS, season)
        for some in np.array_split(steps, min(len(steps), 1 + len(steps) * len(rows) // (4 * AT_ONCE))):
            change[..., some] = generator(*batches.inputs(rows, some, rng)).transpose(0, 1)
    return scores, change


def _within_floor(scores: Tensor, change: Tensor, strengths: np.ndarray, batches: Batches) -> np.ndarray:
    """(variables, cells): the `strengths`, lowered where a cell would lose too much of its weather."""
    found = strengths[:, None].repeat(scores.shape[1], axis=1).astype("f4")
    for c, strength in enumerate(strengths):
        own, onsets, cells = scores[c].nan_to_num(), batches.onsets[c], np.arange(scores.shape[1])
        given = Weather.of(own, batches.origin.onsets[c], own).ranks
        floor = (correlation(Weather.of(own, onsets, own).ranks, given) - LOCAL_SLACK).clamp(max=LEAST_LOCAL)
        for share in (1, *SHARES):
            found[c, cells] = share * strength
            made = own[cells] + share * float(strength) * change[c, cells] * scores[c, cells].isfinite()
            made *= own[cells].std(dim=1, keepdim=True) / made.std(dim=1, keepdim=True).clamp(min=1e-6)
            local = correlation(Weather.of(made, onsets[cells], made).ranks, given[cells])
            if not len(cells := cells[(local < floor[cells]).cpu().numpy()]):
                break
    return found


def _variability(scores: np.ndarray, batches: Batches, fold: int) -> Variability:
    """The filter for the changed `scores` (steps, variables, cells), as the years of this fold call for it."""
    origin, goal = batches.origin, batches.goal
    ours, theirs = (
        [steps_of(fold, season) for season in batches.seasons] for steps_of in (batches.steps_of, batches.goal_steps_of)
    )
    times, goal_times = origin.record.times.take(np.concatenate(ours)), goal.record.times.take(np.concatenate(theirs))
    lengths = lengths_for(origin.record.places.time_step, times, goal_times)
    weights = np.zeros((len(lengths), *scores.shape[1:]), "f4")
    if len(lengths):
        observed = np.concatenate([_centred(goal.anomalies[..., steps]) for steps in theirs])
        anomalies_of = partial(_anomalies, batches, ours)
        weights = fitted_weights(scores[np.concatenate(ours)], anomalies_of, times, observed, goal_times, lengths)
    used = weights.any(axis=(1, 2))
    return Variability(lengths[used], origin.area.mapped(origin.training.spread(weights[used].T).T))


def _anomalies(batches: Batches, steps: list[np.ndarray], scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The values that `scores` stand for, about each season's mean. They are of these `steps` of each season."""
    series = torch.from_numpy(scores).to(batches.onsets).permute(1, 2, 0).contiguous()
    series = series / (series.square().nanmean(dim=2, keepdim=True) + 1e-6).sqrt()
    seasons = zip(series.split([len(each) for each in steps], dim=2), steps, batches.seasons, strict=True)
    return np.concatenate([_centred(batches.marginals(rows, own, i).amounts(part)) for part, own, i in seasons])


def _centred(series: Tensor) -> np.ndarray:
    """Each series less its mean, turned from (variables, cells, steps) to (steps, variables, cells)."""
    return (series - series.nanmean(dim=2, keepdim=True)).permute(2, 0, 1).contiguous().cpu().numpy()
