"""Run a network over maps of any size, in bounded memory and without seams."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

TILE_SIDE = 128  # the network sees about this many cells squared at once


@torch.no_grad()
def by_tiles(
    network: Callable[[Tensor], Tensor],
    inputs: np.ndarray,
    device: torch.device,
    periodic: bool,
    halo: int = 0,
    reach: int | None = 0,
) -> np.ndarray:
    """Apply a network to large maps tile by tile. `inputs` come with the `halo` that it uses up on each side.

    A network that pads instead feels the padding for `reach` cells, so tiles overlap by that. If it feels it
    everywhere, `reach` is None, and it is given whole maps.
    """
    margin = reach or 0
    wrap = margin if periodic else 0
    inputs = np.pad(inputs, ((0, 0), (0, 0), (0, 0), (wrap, wrap)), mode="wrap") if wrap else inputs
    steps, height, width = len(inputs), inputs.shape[2] - 2 * halo, inputs.shape[3] - 2 * halo
    side = max(height, width) if reach is None else TILE_SIDE
    count, outputs = max(1, TILE_SIDE**2 // (height * width)), np.empty(0)
    for t, y, x in product(range(0, steps, count), range(0, height, side), range(0, width, side)):
        top, left, beyond = max(y - margin, 0), max(x - margin, 0), side + margin + 2 * halo
        tile = network(torch.from_numpy(inputs[t : t + count, :, top : y + beyond, left : x + beyond]).to(device))
        if not outputs.size:
            outputs = np.empty((steps, tile.shape[1], height, width), dtype="f4")
        core = tile[:, :, y - top : y - top + side, x - left : x - left + side]
        outputs[t : t + count, :, y : y + side, x : x + side] = core.cpu().numpy()
    return outputs[..., wrap : width - wrap]


@torch.no_grad()
def by_windows(
    network: Callable[[Tensor, Tensor], Tensor],
    inputs: Tensor,
    size: tuple[int, int],
    periodic: bool = False,
    overlap: float = 0.25,
) -> Tensor:
    """Apply a network that takes only windows of `size`. They overlap, and their outputs fade into each other.

    The network is given windows of (samples, channels, y, x), and for each the index of its sample.
    """
    count, _, height, width = inputs.shape
    rows, columns = min(size[0], height), min(size[1], width)
    wrap = int(columns * overlap) if periodic and columns < width else 0
    inputs = functional.pad(inputs, (wrap, wrap, 0, 0), mode="circular") if wrap else inputs
    places = list(product(range(count), _starts(height, rows, overlap), _starts(width + 2 * wrap, columns, overlap)))
    fade = (_hump(rows)[:, None] * _hump(columns)).to(inputs.device)
    weights, sums = inputs.new_zeros((count, 1, *inputs.shape[2:])), torch.empty(0)
    at_once = max(1, TILE_SIDE**2 // (rows * columns))
    for first in range(0, len(places), at_once):
        some = places[first : first + at_once]
        windows = [(i, slice(None), slice(y, y + rows), slice(x, x + columns)) for i, y, x in some]
        samples = torch.tensor([i for i, _, _ in some], device=inputs.device)
        outputs = network(torch.stack([inputs[window] for window in windows]), samples) * fade
        if not sums.numel():
            sums = outputs.new_zeros((count, outputs.shape[1], *inputs.shape[2:]))
        for window, output in zip(windows, outputs, strict=True):
            sums[window] += output
            weights[window] += fade
    blended = sums / weights
    return blended[..., wrap : wrap + width]


def _starts(length: int, side: int, overlap: float) -> list[int]:
    count = 1 + math.ceil((length - side) / max(1, side * (1 - overlap)))
    return np.linspace(0, length - side, count).round().astype(int).tolist()


def _hump(side: int) -> Tensor:
    return torch.sin(math.pi * (torch.arange(side) + 0.5) / side).square()
