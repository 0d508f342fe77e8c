"""Notice an input that was rewritten with its size and time stamp kept, which a result's name cannot show.

A folder of results has a record of the inputs that went into it. A file's ctime cannot be set back, so an input whose
ctime is the recorded one is not read at all. Since chmod moves it too, the contents then decide. Inputs that are too
large to compare count as rewritten whenever their ctime moves.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from pipeline.errors import DataError
from pipeline.files import digest, sample_digest, write_text
from pipeline.folders import files_of, real

RECORD = ".inputs.json"
MOST_BYTES_READ = 2**29  # of all inputs together


@dataclass(frozen=True)
class _FileState:
    """What the file system says of an input."""

    path: Path
    size: int
    stamp: str  # of the sizes and time stamps
    ctimes: str

    @classmethod
    def of(cls, path: Path) -> Self:
        states = [part.stat() for part in files_of(path)]
        ctimes = [state.st_ctime_ns for state in states]
        stamp = digest([(state.st_size, state.st_mtime_ns) for state in states])
        return cls(real(path), sum(state.st_size for state in states), stamp, digest(ctimes))


@dataclass(frozen=True)
class _RecordedInput:
    """What a folder's record holds about one input."""

    stamp: str
    ctimes: str
    share: float  # 1 if the file was read, and 0 if the inputs were too large for that
    contents: str  # a hash

    def is_rewritten(self, now: _FileState) -> bool:
        """False for an input with another size or time stamp, whose results simply get other names."""
        is_touched = self.stamp == now.stamp and self.ctimes != now.ctimes
        return is_touched and (self.share < 1 or self.contents != _contents(now))


def rewritten_inputs(folder: Path | None) -> list[Path]:
    """The inputs that are no longer what the results in `folder` were made from."""
    record = _read(folder) if folder else {}
    return [Path(name) for name, entry in record.items() if entry.is_rewritten(_FileState.of(Path(name)))]


def record_inputs(folder: Path | None, inputs: Iterable[Path]) -> None:
    """Bring the record of `folder` up to date. An input that was rewritten stays marked so."""
    if not folder:
        return
    before, states = _read(folder), [_FileState.of(path) for path in inputs]
    share = float(sum(state.size for state in states) <= MOST_BYTES_READ)
    record = before | {str(state.path): _entry(state, before.get(str(state.path)), share) for state in states}
    if record != before:
        write_text(folder / RECORD, json.dumps({name: asdict(entry) for name, entry in record.items()}, indent=1))


def revision(inputs: Sequence[Path]) -> str:
    """A hash that changes with the contents. For inputs too large to read, it changes with their ctimes."""
    states = [_FileState.of(path) for path in inputs]
    is_small = sum(state.size for state in states) <= MOST_BYTES_READ
    return digest([_contents(state) if is_small else state.ctimes for state in states])


def _entry(now: _FileState, known: _RecordedInput | None, share: float) -> _RecordedInput:
    if known is None or known.stamp != now.stamp:
        return _RecordedInput(now.stamp, now.ctimes, share, _contents(now) if share else "")
    return known if known.is_rewritten(now) else replace(known, ctimes=now.ctimes)


@cache
def _contents(state: _FileState) -> str:
    try:
        return digest([sample_digest(part, part.stat().st_size) for part in files_of(state.path)])
    except OSError as error:
        raise DataError(f"{error.filename}: cannot read it: {error.strerror}. Check its permissions.") from None


def _read(folder: Path) -> dict[str, _RecordedInput]:
    if not os.path.exists(path := folder / RECORD):
        return {}
    try:
        return {name: _RecordedInput(**entry) for name, entry in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        raise DataError(f"{path}: this record of a run's inputs cannot be read. Delete it.") from None
