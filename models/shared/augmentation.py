"""Random changes to patches of (patches, channels, y, x). All channels of a patch move together; NaN is missing.

The host draws them, and they are made wherever the patches are.
"""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline.training.device import upload

COLOUR_SPREAD = 0.2  # of gains and offsets, on standardised inputs


def draw_moves(count: int, size: Sequence[int], kinds: Collection[str], rng: np.random.Generator) -> np.ndarray | None:
    """Draw the source of each cell, as (patches, cells) with -1 for none. None if nothing moves.

    `flip` mirrors x; `turn` takes quarter turns, or half turns if not square; `crop` shifts by up to an eighth.
    """
    if not {"flip", "turn", "crop"} & set(kinds):
        return None
    height, width = size
    moves, unmoved = np.empty((count, height, width), dtype="i4"), np.arange(height * width).reshape(height, width)
    for index in range(count):
        cells = unmoved[:, ::-1] if "flip" in kinds and rng.integers(2) else unmoved
        if "turn" in kinds:
            cells = np.rot90(cells, int(rng.integers(4)) * (1 if height == width else 2))
        if "crop" in kinds:
            y, x = (int(rng.integers(2 * (side // 8) + 1)) for side in (height, width))
            margins = (height // 8,) * 2, (width // 8,) * 2
            cells = np.pad(cells, margins, constant_values=-1)[y : y + height, x : x + width]
        moves[index] = cells
    return moves.reshape(count, -1)


def moved(patches: Tensor, moves: np.ndarray | None) -> Tensor:
    """Clips will do too."""
    if moves is None:
        return patches
    cells, rows = upload(moves, patches.device)[:, None], patches.reshape(len(moves), -1, moves.shape[1])
    taken = rows.gather(2, cells.clamp(min=0).long().expand_as(rows))
    return (taken.masked_fill_(cells < 0, np.nan) if moves.min() < 0 else taken).view(patches.shape)


def disturb(inputs: Tensor, kinds: Collection[str], rng: np.random.Generator) -> None:
    """Augment in place: `colour` gives each channel a gain and an offset, `cutout` hides a quarter of each side."""
    (count, channels, height, width), device = inputs.shape, inputs.device
    if "colour" in kinds:
        gain, offset = upload(rng.uniform(-COLOUR_SPREAD, COLOUR_SPREAD, (2, count, channels, 1, 1)), device)
        inputs.copy_(inputs * (1 + gain) + offset)
    if "cutout" in kinds:
        rows, columns = max(1, height // 4), max(1, width // 4)
        corners = upload(rng.integers((height - rows + 1, width - columns + 1), size=(count, 2)), device)
        y = torch.arange(height, device=device)[:, None] - corners[:, 0, None, None, None]
        x = torch.arange(width, device=device) - corners[:, 1, None, None, None]
        inputs.masked_fill_(((y >= 0) & (y < rows)) & ((x >= 0) & (x < columns)), np.nan)
