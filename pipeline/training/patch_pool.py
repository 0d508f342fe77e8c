"""Fields on the training device, from which a batch of patches is gathered in one operation.

A split that fits is there whole. Of a larger one, a pool of tiles is, and they are replaced one by one as training
goes on. What the pool holds follows from the step alone, so resuming stays exact.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from pipeline.datasets import patches
from pipeline.datasets.patches import Patches
from pipeline.datasets.source import Fields, Windowed
from pipeline.training.device import upload

TILE = 64  # cells along a side, as in the store's chunks
MOST_TILES = 512
REUSE = 4  # times that a cell is drawn, on average, for each time that it is read
GPU_SHARE = 0.15  # of its memory, for each domain


@dataclass(frozen=True)
class Rotation:
    """How a pool replaces its tiles. Pools with the same rotation hold tiles of the same places."""

    seed: tuple[int, ...]
    batch_size: int


def room(device: torch.device) -> float:
    """The bytes that one domain's fields may take on `device`."""
    if device.type == "cuda":
        return GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
    return patches.RESIDENT_BYTES


class PatchPool:
    """A split, or rotating tiles of it, on the device. Cells count as valid by the first `variables` channels."""

    def __init__(
        self,
        split: Windowed,
        size: int,
        halo: int,
        prepare: Callable[[Fields], np.ndarray],
        variables: int,
        device: torch.device,
        rotation: Rotation | None,
        stream: int,
    ) -> None:
        self._size, self._halo, self._variables, self._device = size, halo, variables, device
        self._rotation, self._stream = rotation, stream
        tile = [max(size, min(n, max(TILE, 2 * size)) if rotation else n) for n in split.shape[2:]]
        self._tiles = Patches(split, (tile[0], tile[1]), halo, prepare)
        height, width, channels = tile[0] + 2 * halo, tile[1] + 2 * halo, self._tiles.channels
        fitting = int(np.clip(room(device) // (4 * height * width * channels), 2, MOST_TILES))
        slots = fitting if rotation else split.shape[0]
        self._values = torch.empty((slots, height, width, channels), device=device)
        self._valid = np.empty((slots, *tile), dtype="u1")  # on the host, so that drawing never waits for the device
        self._corners = np.array([slots, tile[0] - size + 1, tile[1] - size + 1])
        self._held = np.full(slots, -1)  # the number of each slot's tile
        self._coming: dict[int, Future[np.ndarray]] = {}
        if rotation:
            self._reader = ThreadPoolExecutor(1)
            self._pace = rotation.batch_size * size**2 / (REUSE * tile[0] * tile[1])  # tiles for each step
        else:
            for start, maps in self._tiles.whole():
                self._put(start, maps)

    def advance(self, step: int) -> None:
        """Bring the pool to what it holds at `step`, and start reading the tiles of the next step."""
        if not self._rotation:
            return
        slots = len(self._held)
        first, ahead = (int(self._pace * each) for each in (step, step + 1))
        for number in range(first, first + slots):
            if self._held[number % slots] != number:
                coming = self._coming.pop(number, None)
                self._put(number % slots, coming.result() if coming else self._read(number))
                self._held[number % slots] = number
        wanted = range(max(first + slots, ahead), ahead + slots + 1)
        self._coming = {n: self._coming.get(n) or self._reader.submit(self._read, n) for n in wanted}

    def corners(self, places: np.ndarray) -> np.ndarray:
        """Turn rows of three shares in [0, 1) into rows of slot, y and x."""
        return (places * self._corners).astype(int)

    def valid(self, corners: np.ndarray) -> np.ndarray:
        """How many variables each cell of each patch has, as (patches, y, x)."""
        windows = np.lib.stride_tricks.sliding_window_view(self._valid, (self._size, self._size), axis=(1, 2))
        return windows[tuple(corners.T)]

    def gather(self, corners: np.ndarray, orientations: np.ndarray) -> Tensor:
        """Patches of (channels, y, x) with their halo. An orientation counts quarter turns, plus 4 to mirror."""
        _, height, width, channels = self._values.shape
        side = self._size + 2 * self._halo
        chosen = upload(np.stack([corners @ (height * width, width, 1), orientations]), self._device)
        cells = chosen[0, :, None] + _offsets(side, width, self._device).index_select(0, chosen[1])
        rows = self._values.view(-1, channels).index_select(0, cells.view(-1))
        return rows.view(-1, side, side, channels).permute(0, 3, 1, 2)

    def _read(self, number: int) -> np.ndarray:
        assert self._rotation
        rng = np.random.default_rng([*self._rotation.seed, number])
        y, x, *steps = rng.random(3 + self._stream)
        return self._tiles.at(np.array([[steps[-1], y, x]]))

    def _put(self, slot: int, maps: np.ndarray) -> None:
        slots, inner = slice(slot, slot + len(maps)), slice(self._halo, -self._halo or None)
        self._values[slots] = upload(maps, self._device).permute(0, 2, 3, 1)
        self._valid[slots] = np.isfinite(maps[:, : self._variables, inner, inner]).sum(axis=1).clip(max=255)


@cache
def _offsets(side: int, width: int, device: torch.device) -> Tensor:
    """For each orientation, where a patch's cells are in memory, from its corner."""
    plain = np.arange(side)[:, None] * width + np.arange(side)
    turned = [np.rot90(grid, turns) for grid in (plain, plain[:, ::-1]) for turns in range(4)]
    return upload(np.reshape(turned, (8, -1)), device)
