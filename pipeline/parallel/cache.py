"""Arrays that are computed once and then kept in a file."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from pipeline.parallel.pieces import written

Arrays = dict[str, np.ndarray]


def cached(path: Path | None, compute: Callable[[], Arrays]) -> Arrays:
    """The arrays at `path`. If that file is missing or damaged, they are computed and written there."""
    if path is None:
        return compute()
    with suppress(OSError, BadZipFile, ValueError, EOFError):
        return read_arrays(path)
    arrays = compute()
    with written(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    return arrays


def read_arrays(path: Path) -> Arrays:
    with path.open("rb") as file:
        return dict(np.load(file))
