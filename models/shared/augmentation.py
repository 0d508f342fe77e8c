"""Random changes to patches of (patches, channels, y, x). All channels of a patch move together; NaN is missing."""

from collections.abc import Collection

import numpy as np

COLOUR_SPREAD = 0.2  # of gains and offsets, on standardised inputs


def moved(patches: np.ndarray, kinds: Collection[str], rng: np.random.Generator) -> np.ndarray:
    """`flip` mirrors x; `turn` takes quarter turns, or half turns if not square; `crop` shifts by up to an eighth."""
    if not {"flip", "turn", "crop"} & set(kinds):
        return patches
    result, (height, width) = np.empty_like(patches), patches.shape[2:]
    for index, patch in enumerate(patches):
        if "flip" in kinds and rng.integers(2):
            patch = patch[..., ::-1]
        if "turn" in kinds:
            patch = np.rot90(patch, int(rng.integers(4)) * (1 if height == width else 2), axes=(1, 2))
        if "crop" in kinds:
            y, x = (int(rng.integers(2 * (side // 8) + 1)) for side in (height, width))
            margins = (0, 0), (height // 8,) * 2, (width // 8,) * 2
            patch = np.pad(patch, margins, constant_values=np.nan)[:, y : y + height, x : x + width]
        result[index] = patch
    return result


def disturb(inputs: np.ndarray, kinds: Collection[str], rng: np.random.Generator) -> None:
    """In place. `colour` gives each channel a gain and an offset; `cutout` hides a quarter of each side."""
    count, channels, height, width = inputs.shape
    if "colour" in kinds:
        gain, offset = rng.uniform(-COLOUR_SPREAD, COLOUR_SPREAD, (2, count, channels, 1, 1))
        inputs[...] = inputs * (1 + gain) + offset
    if "cutout" in kinds:
        rows, columns = max(1, height // 4), max(1, width // 4)
        for patch, (y, x) in zip(
            inputs, rng.integers((height - rows + 1, width - columns + 1), size=(count, 2)), strict=True
        ):
            patch[:, y : y + rows, x : x + columns] = np.nan
