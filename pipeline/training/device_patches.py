"""The tiles and clips of `Patches`, as tensors on the training device.

A split that fits is held and cut there. Of a larger one, each patch is read from the store and sent.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pipeline.datasets.patches import Patches, valid_share
from pipeline.training.device import upload
from pipeline.training.patch_pool import room


class Drawn(NamedTuple):
    """Random clips on the device, with their gaps and classes on the host."""

    clips: Tensor  # (clips, frames, channels, y, x), NaN where missing
    missing: np.ndarray | None  # where that is, on the host; None if nowhere
    classes: np.ndarray


class DevicePatches:
    """Cuts the clips of `patches` on the device, or reads each from the store if the split does not fit there."""

    def __init__(self, patches: Patches, device: torch.device) -> None:
        self.origins, self._patches, self._device = patches.origins, patches, device
        self._windows: Tensor | None = None  # (steps, y of the corner, x of the corner, channels, y, x)
        # By step, and on the host, so that drawing never waits for the device. Steps with the same gaps share them.
        self._gaps: list[np.ndarray] = []
        self._has_gaps = False
        if patches.bytes <= room(device):
            self._hold()

    def cut(self, origins: np.ndarray) -> Tensor:
        """The clips at `origins`, as `Patches.cut` gives them."""
        if self._windows is None:
            return upload(self._patches.cut(origins.tolist()), self._device)
        places = np.broadcast_arrays(self._patches.steps[origins[:, 0]], origins[:, 1:2], origins[:, 2:])
        return self._windows[upload(np.stack(places), self._device).unbind()].contiguous()

    def draw(self, rng: np.random.Generator, count: int) -> Drawn:
        """Random clips, the same that `Patches.draw` gives."""
        if self._windows is None:
            clips, classes = self._patches.draw(rng, count)
            return Drawn(upload(clips, self._device), missing if (missing := np.isnan(clips)).any() else None, classes)
        origins, missing = self._patches.choose(rng, count, self._look)
        return Drawn(self.cut(origins), missing if missing.any() else None, self._patches.classes[origins[:, 0]])

    def _hold(self) -> None:
        values, distinct = torch.empty(self._patches.whole_shape, device=self._device), dict[bytes, np.ndarray]()
        for start, maps in self._patches.whole():
            values[start : start + len(maps)] = upload(maps, self._device)
            self._gaps += [distinct.setdefault(np.packbits(gaps).tobytes(), gaps) for gaps in map(np.isnan, maps)]
        self._has_gaps = any(gaps.any() for gaps in distinct.values())
        rows, columns = self._patches.shape
        self._windows = values.unfold(2, rows, 1).unfold(3, columns, 1).movedim(1, 3)

    def _look(self, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The valid share of each clip, and a mask of its missing cells."""
        if not self._has_gaps:
            return np.ones(len(origins)), np.zeros(len(origins), dtype=bool)
        (rows, columns), steps = self._patches.shape, self._patches.steps
        missing = np.array([[self._gaps[t][:, y : y + rows, x : x + columns] for t in steps[c]] for c, y, x in origins])
        return valid_share(~missing), missing
