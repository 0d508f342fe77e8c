"""A critic of local texture: it judges a cell with its differences to two neighbours and to the next step."""

import torch
from torch import Tensor, nn

POINTS = 1024
DIFFERENCE_GAIN = 3.0  # differences are small beside the values
PARTS = 4


def make_critic(variables: int, width: int) -> nn.Module:
    leak = nn.LeakyReLU(0.2)
    layers = nn.Linear(PARTS * variables, 2 * width), leak, nn.Linear(2 * width, 2 * width), leak
    return nn.Sequential(*layers, nn.Linear(2 * width, 1), nn.Flatten(0))


def choose_points(shape: torch.Size, pairs: Tensor) -> Tensor:
    """(PARTS, points): places in flattened (cells, steps, clips)."""
    _, cells, steps, clips = shape
    cell, time = (torch.randint(size, (POINTS,), device=pairs.device) for size in (cells, (steps - 1) * clips))
    places = torch.stack([cell, pairs[0, cell], pairs[1, cell], cell]) * steps * clips + time
    places[-1] += clips
    return places


def at_points(fields: Tensor, points: Tensor, is_known: Tensor) -> Tensor:
    """(points, variables × PARTS). Real and made fields get the same mask, so that gaps tell the critic nothing."""
    values, known = (
        each.flatten(1).index_select(1, points.ravel()).view(-1, *points.shape) for each in (fields, is_known)
    )
    features = torch.cat([values[:, :1], DIFFERENCE_GAIN * (values[:, 1:] - values[:, :1])], dim=1)
    return (features * known.amin(dim=1, keepdim=True)).flatten(0, 1).T
