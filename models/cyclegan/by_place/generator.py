"""A generator that starts as the identity, with weights that depend on the place and the season."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.cyclegan.by_place.area import OFFSETS
from pipeline.models.cyclegan.by_place.inputs import SUMMARIES, Inputs

FIRST_NOISE = 0.05  # at zero, noise would have no gradient
# A place's own weights learn more slowly than the shared ones, or they would fit its sampling noise.
OWN_GAIN = 0.3
SEASONAL_GAIN, FAR_GAIN = 0.5, 3.0  # the second is for all districts together


@dataclass(frozen=True)
class Nodes:
    """The places that have weights of their own, and the facts that a generator knows of each cell."""

    nearest: Tensor  # (cells, some): the nodes whose weights a cell takes
    shares: Tensor  # likewise
    static: Tensor  # (cells, maps): the goal's mean and spread of each variable, standardised

    def to(self, device: torch.device) -> "Nodes":
        return Nodes(*(torch.as_tensor(each, device=device) for each in vars(self).values()))


class PlaceGenerator(nn.Module):
    """The scores, plus a weighted sum of a cell's inputs, its noise and the units of one hidden layer."""

    def __init__(self, nodes: Nodes, variables: int, districts: int, noises: int, width: int) -> None:
        super().__init__()
        self.nodes, self.noises = nodes, noises
        # For each variable, its weights on: neighbours, districts, hidden units, and thrice the summaries and noise.
        self.sizes = [len(OFFSETS), districts, width, 3 * variables * SUMMARIES, 3 * variables * noises]
        self.own = nn.Parameter(torch.zeros(int(nodes.nearest.max()) + 1, variables, sum(self.sizes)))
        self.shared = nn.Parameter(torch.zeros(variables, sum(self.sizes)))
        self.hidden = nn.Linear(variables * (SUMMARIES + noises), width)
        self.of_place = nn.Linear(nodes.static.shape[1], width, bias=False)
        first = FIRST_NOISE * np.einsum("vw,h,n->vhwn", np.eye(variables), [1, 0, 0], np.ones(noises))
        self.shared.data[:, sum(self.sizes[:-1]) :] = torch.from_numpy(first).flatten(1)

    def forward(self, inputs: Inputs, noise: Tensor) -> Tensor:
        """The change of the scores, (cells, variables, steps). `noise` is (cells, variables × channels, steps)."""
        (cells, variables, steps), summaries = inputs.scores.shape, inputs.summaries.flatten(1, 2)
        of_neighbours, of_districts, of_hidden, of_summaries, of_noise = self._weights(inputs.cells)

        rows = inputs.neighbours[:, None] * variables + torch.arange(variables, device=noise.device)[:, None]
        change = functional.embedding_bag(
            rows.flatten(0, 1), inputs.seen.flatten(0, 1), mode="sum", per_sample_weights=of_neighbours.flatten(0, 1)
        ).view(cells, variables, steps)
        change = change.addcmul(inputs.scores, -of_neighbours.sum(dim=2, keepdim=True))
        far = of_districts.transpose(0, 1) * (FAR_GAIN / self.sizes[1]) @ inputs.districts.transpose(0, 1)

        to_hidden = (each.expand(cells, -1, -1) for each in self.hidden.weight.tensor_split([summaries.shape[1]], 1))
        context = (self.of_place(self.nodes.static[inputs.cells]) + self.hidden.bias)[..., None]
        hidden = functional.silu(context.baddbmm(next(to_hidden), summaries).baddbmm(next(to_hidden), noise))

        by_harmonic = of_summaries.reshape(cells, 3 * variables, -1) @ summaries
        by_harmonic = by_harmonic.baddbmm(of_noise.reshape(cells, 3 * variables, noise.shape[1]), noise)
        harmonics = inputs.harmonics * inputs.harmonics.new_tensor([1, SEASONAL_GAIN, SEASONAL_GAIN])[:, None]
        seasonal = (by_harmonic.view(cells, variables, 3, steps) * harmonics).sum(dim=2)
        return (change + far.transpose(0, 1) + seasonal + of_hidden @ hidden).float()

    def _weights(self, cells: Tensor) -> tuple[Tensor, ...]:
        # With plain indexing, threads would add up the gradient of a shared node in any order.
        of_nodes = self.own.index_select(0, (nodes := self.nodes.nearest[cells]).ravel()).unflatten(0, nodes.shape)
        own = (self.nodes.shares[cells, :, None, None] * of_nodes).sum(dim=1)
        return (OWN_GAIN * own + self.shared).split(self.sizes, dim=2)
