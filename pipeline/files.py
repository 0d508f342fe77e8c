"""What every stored file shares: whole-or-nothing writes, short hashes and format versions."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import DataError, Sim2ObsError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which takes the place of `path` only if the block succeeds."""
    # The suffix stays last because numpy appends its own otherwise; uuid4 ignores random.seed.
    aside = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield aside
        with aside.open("rb") as written:
            os.fsync(written.fileno())
        aside.replace(path)
    except OSError as error:
        raise Sim2ObsError(
            f"{path}: cannot write it: {error.strerror or error}. Check the folder's permissions, space and quota."
        ) from error
    finally:
        if os.path.lexists(aside):
            aside.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as aside:
        aside.write_text(text, encoding="utf-8")


def digest(*parts: object) -> str:
    """A short hash of JSON-like values, independent of the order of mappings."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:10]


def content_digest(path: Path) -> str | None:
    """None if there is no such file."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def check_format(path: Path, kind: str, found: object, supported: int) -> None:
    if found is None:
        raise DataError(f"{path}: this is not a sim2obs {kind}. Check the path.")
    if found != supported:
        raise DataError(
            f"{path}: the {kind} has format version {found}, and this sim2obs reads {supported}. Upgrade sim2obs."
        )
