"""A generator that starts as the identity, with weights that depend on the place and the season, and its critic."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.cyclegan.by_place.inputs import OFFSETS, SUMMARIES, Area, Inputs
from pipeline.models.cyclegan.config import CycleGANConfig

MOST_NODES = 1024  # with weights of their own; on a larger map, cells interpolate between them
FIRST_NOISE = 0.05  # at zero, noise would have no gradient
STATIC_MAPS = 2  # for each variable
OWN_GAIN = 0.3  # a cell's own weights learn more slowly than the shared ones, or they would fit its sampling noise
FAR_GAIN = 3.0  # for all districts together

POINTS = 1024
DIFFERENCE_GAIN = 3.0  # differences are small beside the values
PARTS = 4


class Generator(nn.Module):
    """scores + a linear map of the features + a small network of their summaries and of static maps."""

    static: Tensor
    nodes: Tensor
    shares: Tensor

    def __init__(self, area: Area, variables: int, config: CycleGANConfig) -> None:
        super().__init__()
        nodes, shares = _lattice(area)
        self.register_buffer("nodes", torch.from_numpy(nodes), persistent=False)
        self.register_buffer("shares", torch.from_numpy(shares), persistent=False)
        self.register_buffer("static", torch.zeros(area.size, STATIC_MAPS * variables))
        summaries = SUMMARIES + config.noise_channels
        self.sizes = [len(OFFSETS), summaries, variables, area.districts.shape[1]]
        self.own = nn.Parameter(torch.zeros(int(nodes.max()) + 1, variables, sum(self.sizes)))
        self.shared = nn.Parameter(torch.zeros(variables, sum(self.sizes)))
        self.seasonal = nn.Parameter(torch.zeros(2, variables, variables * summaries))
        self.hidden = nn.Linear(variables * summaries, config.df_gen)
        self.of_place = nn.Linear(STATIC_MAPS * variables, config.df_gen, bias=False)
        self.change = nn.Parameter(torch.zeros(variables, config.df_gen))
        nn.init.constant_(self.shared[:, len(OFFSETS) + SUMMARIES : sum(self.sizes[:2])], FIRST_NOISE)

    def forward(self, inputs: Inputs) -> Tensor:
        """(variables, cells, steps)."""
        # With plain indexing, threads would add up the gradient of a shared node in any order.
        of_nodes = self.own.index_select(0, (nodes := self.nodes[inputs.cells]).ravel()).unflatten(0, nodes.shape)
        own = (self.shares[inputs.cells, :, None, None] * of_nodes).sum(dim=1)
        weights = (OWN_GAIN * own + self.shared).permute(1, 2, 0).contiguous()
        of_neighbours, of_summaries, of_variables, of_districts = weights.split(self.sizes, dim=1)
        linear = (inputs.neighbours * of_neighbours[..., None]).sum(dim=1)
        linear += (inputs.summaries * of_summaries[..., None]).sum(dim=1)
        linear += (inputs.scores * of_variables[..., None]).sum(dim=1)
        linear += of_districts.mT @ inputs.districts * (FAR_GAIN / self.sizes[3])
        summaries, shape = inputs.summaries.flatten(0, 1).flatten(1), inputs.scores.shape
        seasonal = ((self.seasonal.flatten(0, 1) @ summaries).view(2, *shape) * inputs.season[:, None, None]).sum(dim=0)
        context = (self.of_place(self.static[inputs.cells]) + self.hidden.bias).T[..., None]
        hidden = functional.silu((self.hidden.weight @ summaries).view(-1, *shape[1:]) + context)
        return (inputs.scores + linear + seasonal + (self.change @ hidden.flatten(1)).view(shape)).float()


def _lattice(area: Area) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, the nodes whose weights it takes, and their shares."""
    if area.size <= MOST_NODES:
        return np.arange(area.size)[:, None], np.ones((area.size, 1), dtype="f4")
    whole, part = np.divmod(area.cells / math.ceil((area.size / MOST_NODES) ** 0.5), 1)
    corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    rows, columns = np.moveaxis(whole.T[:, None] + corners, -1, 0)
    nodes = np.unique(rows * area.known.shape[1] + columns, return_inverse=True)[1].reshape(-1, len(corners))
    return nodes, np.where(corners, part.T[:, None], 1 - part.T[:, None]).prod(axis=-1).astype("f4")


def make_critic(variables: int, width: int) -> nn.Module:
    """Of local texture: it judges a cell with its differences to two neighbours and to the next step."""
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
