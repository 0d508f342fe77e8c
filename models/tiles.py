"""Run a convolutional network over maps of any size, in bounded memory and without seams."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor

TILE_SIDE = 128  # the network sees about this many cells squared at once


@torch.no_grad()
def by_tiles(
    network: Callable[[Tensor], Tensor], inputs: np.ndarray, device: torch.device, periodic: bool,
    halo: int = 0, reach: int | None = 0,
) -> np.ndarray:  # fmt: skip
    """`inputs` come with the `halo` that the network uses up on each side.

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
