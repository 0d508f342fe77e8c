"""How the scores of some cells depend on each other: in space, in time and between variables.

Tensors are (variables, cells, steps).
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.models.translation.local.quantity import KNOT_GAP, TOP_SCORE

Statistics = dict[str, Tensor]  # each has the variables on its first axis

LAGS, WINDOW = (1, 2), 5  # steps
SOFTNESS = 0.15  # in normal scores, of the step from dry to wet as the gradient sees it
CLOSEST = 0.998  # Fisher's transform makes errors between close cells count, and this keeps it finite
TOLERANCE = 0.02  # errors below it count squared, and larger ones as they are
FEWEST_VALUES = 30  # for a statistic to count


@dataclass(frozen=True)
class SeasonMarginals:
    """One side's distributions at some steps of one season, as far as training needs them."""

    onsets: Tensor  # the scores at which a variable leaves its lower bound
    quantiles: Tensor  # (variables, cells, knots): the season's means, less the median

    def amounts(self, scores: Tensor) -> Tensor:
        """The values that `scores` stand for, in the variables' own units and less the season's median."""
        scores = scores.maximum(self.onsets)
        with torch.no_grad():
            knot = ((scores.nan_to_num() + TOP_SCORE) / KNOT_GAP).long().clamp_(0, self.quantiles.shape[2] - 2)
            slopes = self.quantiles.diff() / KNOT_GAP
            knots = torch.arange(slopes.shape[2], device=scores.device) * KNOT_GAP - TOP_SCORE
        return (self.quantiles[..., :-1] - slopes * knots).gather(2, knot).addcmul(slopes.gather(2, knot), scores)


@dataclass(frozen=True)
class Weather:
    """Scores as the values that they stand for. Dry steps are tied, as they are in the output."""

    ranks: Tensor  # from 0 to 1
    amounts: Tensor
    is_wet: Tensor

    @classmethod
    def of(cls, scores: Tensor, onsets: Tensor, amounts: Tensor) -> "Weather":
        soft = torch.sigmoid((scores - onsets) / SOFTNESS)
        is_wet = soft + ((scores > onsets).float() - soft.detach())
        return cls(torch.lerp(torch.special.ndtr(onsets) / 2, torch.special.ndtr(scores), is_wet), amounts, is_wet)


def statistics(weather: Weather, pairs: Tensor, follows: Tensor, is_known: Tensor | None = None) -> Statistics:
    """The statistics that training matches. `follows` says of each step whether it comes right after the last.

    With `is_known`, gaps are left out, and a statistic that has too few values is NaN.
    """
    mask = None if is_known is None else is_known.float()
    ranks, amounts = standardised(weather.ranks, mask), centred(weather.amounts, mask)
    return (
        _in_space(ranks, amounts, pairs, mask)
        | _of_moments(ranks, mask)
        | _in_time(weather, ranks, amounts, follows, mask)
    )


def errors(found: Statistics, wanted: Statistics) -> Statistics:
    """For each kind of statistic and each variable, the mean error. One that the goal lacks counts as zero."""
    distances = {}
    for name, goal in wanted.items():
        gap = (found[name] - goal).where(goal.isfinite(), 0)
        each = functional.smooth_l1_loss(gap, torch.zeros_like(gap), reduction="none", beta=TOLERANCE)
        distances[name] = each.flatten(1).mean(dim=1)
    return distances


def centred(values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Each series less its mean, with zeros where it has no value."""
    if mask is None:
        return values - values.mean(dim=-1, keepdim=True)
    return (values - (values * mask).sum(dim=-1, keepdim=True) / mask.sum(dim=-1, keepdim=True).clamp(min=1)) * mask


def standardised(values: Tensor, mask: Tensor | None = None, least: float = 1e-4) -> Tensor:
    """Each series at mean 0 and spread 1. `least` adds to the variance, so that a flat one counts for little."""
    anomalies, count = centred(values, mask), values.shape[-1] if mask is None else mask.sum(dim=-1).clamp(min=1)
    return anomalies * (torch.linalg.vecdot(anomalies, anomalies) / count + least).rsqrt()[..., None]


def correlation(one: Tensor, other: Tensor) -> Tensor:
    """Pearson's correlation along the last axis, or zero where a series does not vary."""
    one, other = centred(one), centred(other)
    spreads = (torch.linalg.vecdot(each, each).clamp(min=1e-24).sqrt() for each in (one, other))
    return torch.linalg.vecdot(one, other) / next(spreads) / next(spreads)


def _in_space(ranks: Tensor, amounts: Tensor, pairs: Tensor, mask: Tensor | None) -> Statistics:
    """The rank correlations of all pairs of cells and of neighbours, and the variogram of the amounts."""
    space, joint = _fisher(_gram(ranks, mask)), _gram(amounts, mask)
    power = joint.diagonal(dim1=1, dim2=2)
    apart = (power[:, None] + power[:, pairs] - 2 * _of_pairs(joint, pairs)).clamp(min=0)
    grain = (apart.nansum(dim=2) / (power.nansum(dim=1, keepdim=True) + 1e-20) + 1e-5).log()
    return {"space": space, "near": _of_pairs(space, pairs[:2]), "grain": grain}


def _of_moments(ranks: Tensor, mask: Tensor | None) -> Statistics:
    """The correlations of a cell's variables, and those of their squared ranks, also with the mean over the cells.

    The squares show dependence that differs between wet and dry weather, or between the middle and the tails.
    """
    variables, squares = len(ranks), standardised(ranks.square(), mask)
    own = torch.cat([ranks, squares]).transpose(0, 1)
    in_cells = _gram(own, None if mask is None else mask.repeat(2, 1, 1).transpose(0, 1)).transpose(0, 1)
    area = standardised(ranks.mean(dim=1, keepdim=True))
    wide = torch.cat([area, standardised(area.square())], dim=1).mT
    count = ranks.shape[2] if mask is None else _enough(mask.sum(dim=2, keepdim=True))
    return {
        "across": _fisher(in_cells[:variables, :, :variables]),
        "curves": in_cells[variables:],
        "with the area": torch.cat([ranks @ wide[..., 1:], squares @ wide], dim=2) / count,
    }


def _in_time(weather: Weather, ranks: Tensor, amounts: Tensor, follows: Tensor, mask: Tensor | None) -> Statistics:
    """The persistence of ranks and of wet and dry, and the log of the spread of running means over that of steps."""
    if len(follows) < WINDOW:
        return {}

    def mean(values: Tensor, length: int) -> Tensor:
        """The mean of `values`, one for each run of `length` steps, over the runs that have no gap."""
        weights = follows[1:].unfold(0, length - 1, 1).all(dim=1).float()
        if mask is None:
            return values @ weights / weights.sum().clamp(min=1)
        weights = weights * mask.unfold(2, length, 1).amin(dim=3)
        return torch.linalg.vecdot(values, weights) / _enough(weights.sum(dim=2))

    wet = standardised(weather.is_wet, mask, least=0.02)
    means = functional.avg_pool1d(amounts, WINDOW, stride=1)
    power = torch.linalg.vecdot(amounts, amounts) / (len(follows) if mask is None else mask.sum(dim=2))
    return {
        "lags": _fisher(torch.stack([mean(ranks[..., lag:] * ranks[..., :-lag], lag + 1) for lag in LAGS], dim=1)),
        "spell": mean(wet[..., 1:] * wet[..., :-1], 2),
        "swing": (mean(means.square(), WINDOW) / (power + 1e-20) + 1e-3).log() / 2,
    }


class _Gram(torch.autograd.Function):
    """x xᵀ. Its gradient takes one product, where autograd would take two."""

    @staticmethod
    def forward(context: Any, series: Tensor) -> Tensor:
        context.save_for_backward(series)
        return series @ series.mT

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return (gradient + gradient.mT) @ context.saved_tensors[0]


def _gram(series: Tensor, mask: Tensor | None) -> Tensor:
    return _Gram.apply(series) / (series.shape[2] if mask is None else _enough(mask @ mask.mT))


def _enough(counts: Tensor) -> Tensor:
    return counts.where(counts >= FEWEST_VALUES, torch.nan)


def _of_pairs(matrices: Tensor, pairs: Tensor) -> Tensor:
    return matrices.gather(1, pairs.expand(len(matrices), -1, -1))


def _fisher(correlation: Tensor) -> Tensor:
    return ((1 + (r := CLOSEST * correlation.clamp(-1, 1))) / (1 - r)).log() / 2
