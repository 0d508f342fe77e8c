"""Which blocks of an output have been written, so that a call that is killed can be continued."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

JOURNAL = "blocks.txt"
HIGHEST = np.float32(1e19)  # NaN and the fill value both count as this


class Journal:
    """A line for each block, with its number and the checksum of its values. Without a path, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self._path, self.blocks = path, dict[int, int]()
        with suppress(OSError, ValueError):  # a line that is cut short ends it
            for number, checksum in map(str.split, path.read_text(encoding="ascii").splitlines() if path else ()):
                self.blocks[int(number)] = int(checksum)

    def add(self, number: int, values: np.ndarray) -> None:
        if self._path:
            self.blocks[number] = _checksum(values)
            with self._path.open("a", encoding="ascii") as file:
                file.write(f"{number} {self.blocks[number]}\n")

    def holds(self, number: int, values: np.ndarray) -> bool:
        return self.blocks[number] == _checksum(values)

    def clear(self) -> None:
        self.blocks = {}
        if self._path:
            self._path.unlink(missing_ok=True)


def _checksum(values: np.ndarray) -> int:
    if values.dtype.kind not in "fiu":
        return 0
    return crc32(np.fmin(values, HIGHEST, dtype="f4", order="C").data)
