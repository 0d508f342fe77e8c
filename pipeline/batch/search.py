"""Find the data files under a path, and keep account of all else that lies there."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from pipeline.batch.versions import superseded
from pipeline.datasets.identity import DATA_SUFFIXES, GRIB_SUFFIXES, is_zarr, natural_order
from pipeline.errors import DataError
from pipeline.folders import Trail, entries, matches


def root_of(pattern: Path) -> Path:
    """The folder in which a glob starts."""
    return next(path for path in (pattern, *pattern.parents) if os.path.isdir(path))


class FileSearch:
    def __init__(self, why_skipped: Callable[[Path], str | None]) -> None:
        self._why_skipped = why_skipped
        self.left_out: dict[str, set[Path]] = defaultdict(set)  # by the reason

    def files(self, pattern: Path) -> list[Path]:
        """The data files in a folder or glob, at any depth."""
        found = [pattern] if os.path.lexists(pattern) else matches(pattern)
        root, files = root_of(pattern), set[Path]()
        for path in found:
            # A glob may reach straight into a folder that is skipped.
            if not any(self._skips(place) for place in (*reversed(path.parents), path) if root in place.parents):
                files.update(self._under(path))
        if older := superseded(files, root):
            self.left_out["an older version"] |= older
        return sorted(files - older, key=natural_order)

    def _skips(self, path: Path) -> bool:
        if reason := self._why_skipped(path):
            self.left_out[reason].add(path)
        return bool(reason)

    def _under(self, path: Path, trail: Trail = ()) -> Iterator[Path]:
        if os.path.isdir(path) and not is_zarr(path):
            if not os.access(path, os.R_OK | os.X_OK):
                raise DataError(f"{path}: you may not read this folder. Check its permissions.")
            inside, trail = entries(path, trail)
            yield from (file for entry in inside if not self._skips(entry) for file in self._under(entry, trail))
        elif is_zarr(path) or path.suffix.lower() in (*DATA_SUFFIXES, *GRIB_SUFFIXES):
            yield path
        else:
            self.left_out["not a data file" if os.path.exists(path) else "a link to what is gone"].add(path)
