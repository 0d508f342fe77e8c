"""Choose among the versions of a data set in an ESGF tree."""

import re
from collections.abc import Collection
from pathlib import Path

from pipeline.folders import real


def superseded(files: Collection[Path], root: Path) -> set[Path]:
    """The files of which a later version lies beside theirs, even if that one is cut into other periods."""
    versions = {file: version for file in files if (version := _version(file, root))}
    latest = dict(sorted(versions.values()))
    kept, older = (
        {real(file) for file, (dataset, number) in versions.items() if (number == latest[dataset]) == is_latest}
        for is_latest in (True, False)
    )
    return {file for file in files if real(file) in older - kept}  # ESGF's versions are links to shared files


def _version(file: Path, root: Path) -> tuple[tuple[str, ...], int] | None:
    """What names a file's data set, and the number in the folder of its version, such as `v20190429`."""
    folders = file.relative_to(root).parts[:-1]
    for depth in reversed(range(len(folders))):
        if re.fullmatch(r"v\d+", folders[depth]):
            return (*folders[:depth], re.sub(r"_\d{4,}-\d{4,}$", "", file.stem)), int(folders[depth][1:])
    return None
