"""Noise that puts tied values, such as dry days, in an order. It follows from the seed, the date and the place alone.

Dry days that become wet then do so in patches and spells, and alike in any tile, file or list of stations.
"""

from itertools import product

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from pipeline.datasets.places import points
from pipeline.datasets.source import Timeline
from pipeline.datasets.succession import members
from pipeline.models.translation.local.seasons import kernels
from pipeline.models.translation.noise import Noises, steps_to_forget

STREAM, MEMORY = 1, 0.3
# Of the lattice that the noise is drawn on. The first is in radii of the Earth.
SPACING, SPACING_IN_CELLS = 250 / 6371, 5.0


def lattice_points(positions: np.ndarray | None, grid: tuple[int, ...]) -> np.ndarray:
    """(y, x, 3): the cells' places in units of the lattice's spacing."""
    return points(positions, grid) / (SPACING_IN_CELLS if positions is None else SPACING)


def tie_noise(noises: Noises, times: Timeline, lattice_points: np.ndarray, channel: int) -> np.ndarray:
    """Standard normal noise of (steps, y, x), for the cells whose `lattice_points` these are."""
    corners, weights = _corners(lattice_points.reshape(-1, 3))
    memory = MEMORY if noises.config.noise_memory is None else noises.config.noise_memory
    seed = np.random.SeedSequence([*noises.seed(STREAM), channel]).generate_state(1, np.uint64)
    numbers, member_of = times.step_numbers(noises.time_step), members(times.days)
    noise = np.empty((len(numbers), len(corners)), "f4")
    for member in np.unique(member_of):
        own = numbers[member_of == member]
        # Each unbroken run is started early enough for its start to be forgotten.
        firsts = np.setdiff1d(own, own + 1)
        drawn = np.union1d(own, firsts[:, None] - np.arange(steps_to_forget(memory) + 1))
        bits = _scrambled(_scrambled(_scrambled(seed + np.uint64(member)) + drawn.astype("u8"))[:, None] + corners)
        white = ndtri(((bits >> np.uint64(41)).astype("f4") + 0.5) / 2**23)
        kernels().autoregress(white, memory)
        noise[member_of == member] = white[drawn.searchsorted(own)]
    return np.ascontiguousarray(noise @ weights).reshape(-1, *lattice_points.shape[:2])


def _corners(places: np.ndarray) -> tuple[np.ndarray, csr_array]:
    """A key for each corner of the lattice around `places`, and (corners, places): weights that keep the variance."""
    whole, part = np.divmod(places[:, None], 1)
    offsets = np.array(list(product((0, 1), repeat=3)))
    keys, rows = np.unique((whole + offsets).astype("i8") @ [1, 2**20, 2**40], return_inverse=True)
    weights = np.where(offsets, part, 1 - part).prod(axis=-1)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    columns = np.arange(len(places)).repeat(len(offsets))
    return _scrambled(keys.astype("u8")), csr_array((weights.ravel().astype("f4"), (rows.ravel(), columns)))


def _scrambled(keys: np.ndarray) -> np.ndarray:
    """Random bits that follow from each key: the output function of SplitMix64."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))
