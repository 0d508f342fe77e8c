"""What every stored file shares: whole-or-nothing writes, short hashes and format versions."""

import hashlib
import itertools
import json
import math
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline import version
from pipeline.errors import DataError, Sim2ObsError
from pipeline.folders import files_of, real

BLOCK_BYTES = 2**16
_PARTIAL = re.compile(r"\.+(.+?)(?:\.[0-9a-f]{8}\.partial)+(?:\.[^.]*)?", re.DOTALL)


@contextmanager
def atomic(path: Path, through_links: bool = False) -> Iterator[Path]:
    """Yield a temporary name to write to, which takes the place of `path` only if the block succeeds."""
    place = real(path) if through_links else path
    # The suffix stays last because numpy appends its own otherwise; uuid4 ignores random.seed.
    aside, old = (place.with_name(f".{place.stem}.{uuid.uuid4().hex[:8]}.partial{path.suffix}") for _ in range(2))
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        yield aside
        for file in files_of(aside):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        if aside.is_dir() and place.is_dir():  # a Zarr store cannot be replaced in one step
            place.rename(old)
        aside.replace(place)
    except (OSError, RuntimeError) as error:
        # An outer block, which gave us its temporary name, knows the one that the user gave.
        if not (fault := _disk_fault(error)) or _PARTIAL.fullmatch(path.name):
            raise
        raise Sim2ObsError(
            f"{path}: cannot write it: {fault.strerror or fault}. Check the folder's permissions, space and quota."
        ) from fault
    finally:
        for left in filter(os.path.lexists, (aside, old)):
            _remove(left)


def _remove(path: Path) -> None:
    (shutil.rmtree if path.is_dir() else os.unlink)(path)


def _disk_fault(error: Exception) -> OSError | None:
    """The system error behind `error`, if any. h5py hides its number in a long text, sometimes of a RuntimeError."""
    if number := re.search(r"\berrno = (\d+)", str(error)):
        return OSError(int(number[1]), os.strerror(int(number[1])))
    return error if isinstance(error, OSError) else None


def remove_partials(paths: Iterable[Path]) -> None:
    """Delete what killed processes left of `paths` half written. Call this with their lock held."""
    places = {(place.parent, place.stem.lstrip(".")) for place in map(real, paths)}
    for folder in {folder for folder, _ in places}:
        for file in folder.glob(".*.partial*"):
            if (match := _PARTIAL.fullmatch(file.name)) and (folder, match[1]) in places:
                with suppress(OSError):  # another user's, in a shared folder
                    _remove(file)


def unused_name(path: Path) -> Path:
    """`path` if nothing is there, and otherwise `path` with the first free number added."""
    numbered = (path.with_name(f"{path.name}.{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not os.path.lexists(each))


def write_text(path: Path, text: str) -> None:
    with atomic(path) as aside:
        aside.write_text(text, encoding="utf-8")


def digest(*parts: object) -> str:
    """A short hash of JSON-like values, independent of the order of mappings."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:10]


def result_digest(*parts: object) -> str:
    """The name of a result that today's method makes of these inputs and settings."""
    return digest(version.METHOD, *parts)


def content_digest(path: Path) -> str | None:
    """A hash of the file's bytes, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def sample_digest(path: Path, length: int, share: float = 1.0) -> str:
    """A hash of `share` of the file's first `length` bytes, in blocks that are spread from the first to the last."""
    blocks = math.ceil(length / BLOCK_BYTES)
    count, found = min(blocks, math.ceil(blocks * share)), hashlib.sha256(str(length).encode())
    with path.open("rb") as file:
        for index in range(count):
            start = file.seek(index * (blocks - 1) // max(1, count - 1) * BLOCK_BYTES)
            found.update(file.read(min(BLOCK_BYTES, length - start)))
    return found.hexdigest()


def check_format(path: Path, kind: str, found: object, supported: int) -> None:
    """Refuse a stored file that is not of this `kind`, or whose format is newer than `supported`."""
    if found is None:
        raise DataError(f"{path}: this is not a sim2obs {kind}. Check the path.")
    if found not in range(1, supported + 1):
        known = f"1 to {supported}" if supported > 1 else "1"
        raise DataError(
            f"{path}: the {kind} has format version {found}, and this sim2obs reads {known}. Upgrade sim2obs."
        )
