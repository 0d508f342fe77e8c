"""How much clips differ from cell to cell, from step to step and between variables: what a critic is slow to teach."""

from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.datasets.tiling import Window

# Along the frames, y and x.
SHIFTS = [(0, *cells) for far in (1, 2, 4, 8) for cells in ((far, 0), (0, far))] + [(1, 0, 0), (2, 0, 0), (4, 0, 0)]
SHIFTS += [(0, 1, 1), (0, 1, -1), (1, 1, 0), (1, -1, 0), (1, 0, 1), (1, 0, -1)]  # slants, and drift
MEMORY = 0.9  # of the running means, from batch to batch
FLOOR = 0.02  # of a statistic's mean over the map, below which a cell's own value does not matter


def squared_differences(clips: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Sums over (clips, frames, variables, y, x), and their counts. Each is (statistics, y, x)."""
    sums, counts, pairs = [], [], []
    for shift in SHIFTS:
        fits = all(abs(by) < side for by, side in zip(shift, (clips.shape[1], *clips.shape[3:]), strict=True))
        (one, other), (known, other_known) = (_shifted(each, shift if fits else (0, 0, 0)) for each in (clips, mask))
        margins = [m * fits for by in shift[:0:-1] for m in (max(-by, 0), max(by, 0))]
        pairs.append((one - other, known * other_known * fits, margins))
    columns = [slice(c, c + 1) for c in range(clips.shape[2])]
    pairs += [
        (clips[:, :, a] - clips[:, :, b], mask[:, :, a] * mask[:, :, b], [0] * 4) for a, b in combinations(columns, 2)
    ]
    for difference, weight, margins in pairs:
        sums.append(functional.pad((difference.square() * weight).sum(dim=(0, 1)), margins))
        counts.append(functional.pad(weight.sum(dim=(0, 1)), margins))
    return torch.cat(sums), torch.cat(counts)


def distance(found: tuple[Tensor, Tensor], wanted: tuple[Tensor, Tensor]) -> float:
    """The RMS log ratio of their means over the map."""
    ours, theirs = (sums.sum(dim=(1, 2)) / counts.sum(dim=(1, 2)) + 1e-6 for sums, counts in (found, wanted))
    return float((ours / theirs).log().square().nanmean().sqrt())


class TextureLoss(nn.Module):
    """A loss on differences between neighbours. Its value is that of many batches, and its gradient of the last."""

    sums: Tensor
    counts: Tensor

    def __init__(self, wanted: tuple[Tensor, Tensor], by_place: bool) -> None:
        super().__init__()
        self._by_place, self._wanted = by_place, wanted
        self.register_buffer("sums", torch.zeros_like(wanted[0]))
        self.register_buffer("counts", torch.zeros_like(wanted[1]))

    def forward(self, clips: Tensor, mask: Tensor, window: Window) -> Tensor:
        sums, counts = squared_differences(clips, mask)
        for running, new in ((self.sums, sums), (self.counts, counts)):
            running[:, *window].mul_(MEMORY).add_(new.detach())
        found = self.sums[:, *window] + (sums - sums.detach()) / (1 - MEMORY)
        counts, (wanted, wanted_counts) = self.counts[:, *window], (each[:, *window] for each in self._wanted)
        is_known = (counts > 0) & (wanted_counts > 0)
        ours, theirs = (
            is_known * total / count.clamp(min=1e-3) for total, count in ((found, counts), (wanted, wanted_counts))
        )
        cells = is_known.sum(dim=(1, 2), keepdim=True).clamp(min=1)
        our_mean, their_mean = (each.sum(dim=(1, 2), keepdim=True) / cells + 1e-6 for each in (ours, theirs))
        error = (our_mean / their_mean).log().square().mean()
        if not self._by_place:
            return error
        return (
            error
            + ((((ours / our_mean + FLOOR) / (theirs / their_mean + FLOOR)).log().square()) / cells)
            .sum(dim=(1, 2))
            .mean()
        )


def _shifted(clips: Tensor, shift: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    one = other = clips
    for axis, by in zip((1, 3, 4), shift, strict=True):
        length = clips.shape[axis] - abs(by)
        one, other = one.narrow(axis, max(-by, 0), length), other.narrow(axis, max(by, 0), length)
    return one, other
