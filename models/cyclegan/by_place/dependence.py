"""How the scores of some cells depend on each other: in space, in time and between variables.

Statistics are functions of means, so that those of a small batch can be averaged over the batches before it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.translation.local.quantity import KNOT_GAP, TOP_SCORE

Means = dict[str, Tensor]
LAGS = 1, 2
SOFTNESS = 0.15  # in normal scores, of the step from dry to wet as the gradient sees it
CLOSEST = 0.998  # Fisher's transform makes errors between close cells count, and this keeps it finite

MEMORY = 0.8  # of the running means, from batch to batch
TOLERANCE = 0.02  # errors below it count squared, and larger ones as they are


@dataclass(frozen=True)
class Rendered:
    """Clips as the goal's tables would give them, each (variables, cells, steps, clips). Dry steps are tied."""

    levels: Tensor  # ranks, about zero
    amounts: Tensor  # in the variable's own units
    is_wet: Tensor

    @classmethod
    def of(cls, scores: Tensor, onsets: Tensor, tables: Tensor) -> "Rendered":
        """A variable leaves its lower bound at the scores `onsets`. `tables` is (variables, cells, knots)."""
        floor = _looked_up(tables, onsets) * (onsets > -TOP_SCORE)
        return cls.with_amounts(scores, onsets, _looked_up(tables, torch.maximum(scores, onsets)) - floor)

    @classmethod
    def with_amounts(cls, scores: Tensor, onsets: Tensor, amounts: Tensor) -> "Rendered":
        soft = torch.sigmoid((scores - onsets) / SOFTNESS)
        is_wet = (scores > onsets) + (soft - soft.detach())
        tied = torch.special.ndtr(onsets) / 2
        return cls(tied + is_wet * (torch.special.ndtr(scores) - tied) - 0.5, amounts, is_wet)

    def masked(self, is_known: Tensor) -> "Rendered":
        return Rendered(self.levels * is_known, self.amounts * is_known, self.is_wet * is_known)


def products(fields: Rendered, pairs: Tensor) -> Means:
    """`pairs` is (distances, cells): for each cell another at that distance, or itself."""
    levels, amounts, wet = (each.flatten(2) for each in (fields.levels, fields.amounts, fields.is_wet))
    joint_amounts, by_cell, count = amounts @ amounts.mT, levels.transpose(0, 1), levels.shape[2]
    return {
        "level": levels.mean(dim=2),
        "space": levels @ levels.mT / count,
        "across": by_cell @ by_cell.mT / count,
        "lags": torch.stack([_lagged(fields.levels, lag) for lag in LAGS]),
        "wet": wet.mean(dim=2),
        "spell": _lagged(fields.is_wet, 1),
        "amount": amounts.mean(dim=2),
        "power": joint_amounts.diagonal(dim1=1, dim2=2) / count,
        "pair": _of_pairs(joint_amounts, pairs) / count,
    }


def statistics(means: Mapping[str, Tensor], pairs: Tensor) -> Means:
    level, amount, wet = means["level"], means["amount"], means["wet"]
    variance = (means["space"].diagonal(dim1=1, dim2=2) - level**2).clamp(min=1e-4)
    space, power = _correlations(means["space"], level, variance), means["power"] - amount**2
    apart = power[:, None] + power[:, pairs] - 2 * (means["pair"] - amount[:, None] * amount[:, pairs])
    return {
        "space": space,
        "near": _of_pairs(space, pairs[:2]),
        "across": _correlations(means["across"], level.T, variance.T),
        "lags": _fisher((means["lags"] - level**2) / variance),
        "spell": (means["spell"] - wet**2) / (wet * (1 - wet) + 0.02),
        "grain": (apart.clamp(min=0).nansum(dim=2) / (power.nansum(dim=1, keepdim=True) + 1e-20) + 1e-5).log(),
    }


def errors(found: Means, wanted: Means) -> Means:
    """A statistic that the goal has too few values for is NaN there, and does not count."""
    distances = {}
    for name, goal in wanted.items():
        gap = (found[name] - goal.nan_to_num()) * goal.isfinite()
        distances[name] = functional.smooth_l1_loss(gap, torch.zeros_like(gap), beta=TOLERANCE)
    return distances


class RunningMeans(nn.Module):
    """Their value is that of many batches, and their gradient that of the last."""

    values: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(size))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, means: Means) -> Means:
        flat = torch.cat([each.ravel() for each in means.values()]).float()
        self.count += 1
        running = self.values[: len(flat)].lerp_(flat.detach(), (1 / self.count).clamp(min=1 - MEMORY))
        parts = (running + (flat - flat.detach())).split([each.numel() for each in means.values()])
        return {name: part.view(each.shape) for (name, each), part in zip(means.items(), parts, strict=True)}


def _lagged(clips: Tensor, lag: int) -> Tensor:
    return (clips[:, :, lag:].flatten(2) * clips[:, :, :-lag].flatten(2)).mean(dim=2)


def _of_pairs(matrices: Tensor, pairs: Tensor) -> Tensor:
    return matrices.gather(1, pairs.expand(len(matrices), -1, -1))


def _correlations(products: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    scale = variance.rsqrt()
    return _fisher((products - mean[..., None] * mean[:, None]) * scale[..., None] * scale[:, None])


def _fisher(correlation: Tensor) -> Tensor:
    return ((1 + (r := CLOSEST * correlation.clamp(-1, 1))) / (1 - r)).log() / 2


def _looked_up(tables: Tensor, scores: Tensor) -> Tensor:
    variables, cells, knots = tables.shape
    place = (scores.nan_to_num().clamp(-TOP_SCORE, TOP_SCORE) + TOP_SCORE) / KNOT_GAP
    below = place.detach().floor().clamp(max=knots - 2)
    index = below.long() + torch.arange(cells * variables, device=tables.device).view(variables, cells, 1, 1) * knots
    return torch.lerp(tables.take(index), tables.take(index + 1), place - below)
