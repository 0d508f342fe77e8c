"""Search folders, also where their names have brackets or their links lead in circles."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

Trail = tuple[Path, ...]  # the real paths of the folders that a search has descended through


def matches(pattern: Path) -> list[Path]:
    """What `glob.glob` finds, in its order, except that the folders which exist as written are no patterns."""
    root = next((parent for parent in pattern.parents if os.path.isdir(parent)), Path(pattern.anchor))
    return list(_matches(root, pattern.relative_to(root).parts))


def entries(folder: Path, trail: Trail = ()) -> tuple[list[Path], Trail]:
    """What `folder` holds, without hidden names and links that lead back up, and the trail for going into them."""
    trail = (*trail, real(folder))
    found = (folder / name for name in glob.glob("*", root_dir=folder))
    return [path for path in found if not _leads_back(path, trail)], trail


def files_of(path: Path) -> list[Path]:
    """The file itself, or all those of a Zarr store or a folder of images."""
    return [part for part in (sorted(path.rglob("*")) if os.path.isdir(path) else [path]) if os.path.isfile(part)]


def real(path: Path) -> Path:
    """The path without links. Unlike `Path.resolve` before Python 3.13, it does not raise on a loop."""
    return Path(os.path.realpath(path))


def _matches(root: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    if not parts:
        yield root
    elif os.path.isdir(root):
        found = _tree(root) if parts[0] == "**" else (root / name for name in glob.glob(parts[0], root_dir=root))
        for path in found:
            yield from _matches(path, parts[1:])


def _tree(path: Path, trail: Trail = ()) -> Iterator[Path]:
    yield path
    if os.path.isdir(path):
        inside, trail = entries(path, trail)
        for entry in inside:
            yield from _tree(entry, trail)


def _leads_back(path: Path, trail: Trail) -> bool:
    return os.path.islink(path) and any(folder.is_relative_to(real(path)) for folder in trail)
