"""Arrays that stay in a file until they are asked for: in one of their own, or in a member of a model file."""

import io
import os
import shutil
import threading
import weakref
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pipeline.errors import DataError

HELD_BYTES = 2**26


class Archive:
    """A file as it is now, although it may be deleted or replaced. A small one is copied, and a large one kept open."""

    def __init__(self, path: Path, contents: bytes | None = None) -> None:
        self.path, self._lock = path, threading.Lock()
        self._bytes = contents or (path.read_bytes() if path.stat().st_size <= HELD_BYTES else None)
        self.file: BinaryIO = path.open("rb") if self._bytes is None else io.BytesIO(self._bytes)
        self._state = self._stamp()
        weakref.finalize(self, self.file.close)

    @property
    def is_held(self) -> bool:
        return self._bytes is not None

    @cached_property
    def zip(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.file)

    def read(self, member: str, checksum: int) -> bytes:
        try:
            with self._lock:
                if checksum == self.zip.getinfo(member).CRC:
                    return self.zip.read(member)
        except (zipfile.BadZipFile, KeyError, EOFError, OSError):
            pass
        raise self._changed()

    def copy_to(self, path: Path) -> None:
        with self._lock, path.open("wb") as copy:
            self.file.seek(0)
            shutil.copyfileobj(self.file, copy)
        if self._stamp() != self._state:
            raise self._changed()

    def _stamp(self) -> tuple[int, int] | None:
        state = os.fstat(self.file.fileno()) if self._bytes is None else None
        return state and (state.st_size, state.st_mtime_ns)

    def _changed(self) -> DataError:
        return DataError(f"{self.path}: the model file is damaged, or was changed while in use. Copy or make it again.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self.path, self._bytes)


@dataclass(frozen=True)
class StoredArrays:
    place: Path | tuple[Archive, str, int]  # a member has a name and a checksum
    keeps: Any = field(default=None, compare=False)  # what removes the file when it is collected

    def stored(self) -> bytes:
        return self.place.read_bytes() if isinstance(self.place, Path) else self.place[0].read(*self.place[1:])

    def read(self) -> dict[str, np.ndarray]:
        file = io.BytesIO(self.stored())
        return {str(name): np.load(file) for name in np.load(file)}

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredArrays, (self.place,)


def write_arrays(file: BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    """Write the names and then each array, one after the other in NumPy's format."""
    for array in (np.array(list(arrays)), *arrays.values()):
        np.save(file, array)
