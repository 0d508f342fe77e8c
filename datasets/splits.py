"""Deal blocks of time out to training, validation and test, so that each spans the period."""

import numpy as np

SPLITS = ("train", "validation", "test")
_GOLDEN = (5**0.5 - 1) / 2


def split_steps(steps: int, blocks: int, validation_share: float, test_share: float) -> tuple[np.ndarray, np.ndarray]:
    """For each of at least three steps, its block and the index of its split."""
    blocks = min(blocks, steps)
    validation = int(np.clip(round(blocks * validation_share), 1, blocks - 2))
    test = int(np.clip(round(blocks * test_share), 1, blocks - 1 - validation))
    # Multiples of the golden ratio are evenly spread yet never periodic, so no split locks on to one season.
    order = np.argsort((np.arange(blocks) * _GOLDEN + 0.5) % 1)
    split_of_block = np.zeros(blocks, dtype="i1")
    split_of_block[order[:validation]] = SPLITS.index("validation")
    split_of_block[order[blocks - test :]] = SPLITS.index("test")
    block = np.arange(steps) * blocks // steps
    return block, split_of_block[block]


def with_given(dealt: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Keep the validation and test steps that the data name. A split that they lack is dealt from the rest."""
    held_out = [index for index, name in enumerate(SPLITS) if index and name in given]
    split = np.where(np.isin(dealt, held_out), 0, dealt)
    for index in held_out:
        split[given == SPLITS[index]] = index
    return split
