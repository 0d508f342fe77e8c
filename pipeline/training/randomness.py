"""Random state follows from the seed, the rank and the step. None of it is saved, and resuming is exact."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

INITIALISATION = -1  # the step before the first


@contextmanager
def seeded(seed: int, step: int, rank: int = 0) -> Iterator[np.random.Generator]:
    """Seed torch and yield a numpy generator. The caller's own random state on the CPU is put back afterwards."""
    rng = np.random.default_rng([seed, rank, step - INITIALISATION])
    with torch.random.fork_rng(devices=[]):
        torch_seed = int(rng.integers(2**63))
        torch.default_generator.manual_seed(torch_seed)
        if torch.cuda.is_available():
            torch.cuda.manual_seed_all(torch_seed)
        yield rng
