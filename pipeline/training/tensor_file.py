"""Files of tensors and plain data. They have torch's layout, and opening one runs no code."""

import io
import itertools
import logging
import pickle
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import DataError
from pipeline.files import atomic, check_format
from pipeline.training.run_folder import RunFolder
from pipeline.training.stored_arrays import Archive, StoredArrays

log = logging.getLogger(__name__)


CHECKPOINT_FORMAT = 1
PICKLE = "archive/data.pkl"
# Further members of torch's zip file, which torch.load passes over. Each of the first holds the tables of a tile.
ARRAY_MEMBERS, SINGLE_ARRAYS = "archive/sheets/", "archive/arrays/"
State = dict[str, Any]


class DamagedFile(DataError):
    """The file is there, but is not what was written."""


class _PlainUnpickler(pickle.Unpickler):
    """Reads numbers, text, lists and dictionaries, and nothing that would have to be imported."""

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def save_tensors(path: Path, kind: str, version: int, contents: Mapping[str, Any], backup: Path | None = None) -> None:
    """Write `contents` to `path` atomically. The file that was there moves to `backup`, if that is given."""
    import torch

    def on_cpu(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return torch.tensor(leaf)
        return leaf.detach().cpu() if isinstance(leaf, torch.Tensor) else leaf

    # Through memory, because torch reports a full disk as an obscure RuntimeError.
    buffer, members = io.BytesIO(), list[StoredArrays]()
    torch.save({"kind": kind, "format": version, **_without_members(contents, members, on_cpu)}, buffer)
    _write(path, buffer, members, backup)


def save_arrays(path: Path, kind: str, version: int, contents: Mapping[str, Any]) -> None:
    """Like `save_tensors`, for NumPy arrays and plain data. It does without torch, which takes seconds to import."""
    buffer, members, numbers = io.BytesIO(), list[StoredArrays](), itertools.count()
    with zipfile.ZipFile(buffer, "w") as archive:

        def set_aside(leaf: Any) -> Any:
            if not isinstance(leaf, np.ndarray):
                return leaf
            with archive.open(zipfile.ZipInfo(name := f"{SINGLE_ARRAYS}{next(numbers)}"), "w") as member:
                np.save(member, leaf)
            return {"member": name}

        plain = {"kind": kind, "format": version, **_without_members(contents, members, set_aside)}
        archive.writestr(zipfile.ZipInfo(PICKLE), pickle.dumps(plain, protocol=2))
        archive.writestr(zipfile.ZipInfo("archive/version"), "3\n")  # of torch's layout, so that torch.load opens it
    _write(path, buffer, members)


def _write(path: Path, zipped: io.BytesIO, members: Sequence[StoredArrays], backup: Path | None = None) -> None:
    with atomic(path) as aside:
        aside.write_bytes(zipped.getvalue())  # a view in a traceback crashes Python 3.12.1
        if members:
            with zipfile.ZipFile(aside, "a") as archive:
                for number, arrays in enumerate(members):
                    archive.writestr(zipfile.ZipInfo(f"{ARRAY_MEMBERS}{number}"), arrays.stored())
        if backup and path.exists():
            path.replace(backup)


def load_tensors(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read a file of this `kind`. One that is damaged, or has a format newer than `version`, is refused."""
    try:
        archive = Archive(path)
    except OSError as error:
        raise DataError(f"{path}: cannot read the {kind}: {error.strerror}. Check the path.") from None
    try:
        # torch does not check the sums that it writes. Those of a large file's members are checked as they are read.
        for name in (name for name in archive.zip.namelist() if archive.is_held or not name.startswith(ARRAY_MEMBERS)):
            archive.zip.read(name)
        contents = _unpickled(archive)
    except (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, OSError):
        raise DamagedFile(f"{path}: this is not a sim2obs {kind}, or it is damaged. Copy or make it again.") from None
    is_ours = isinstance(contents, dict) and contents.get("kind") == kind
    check_format(path, kind, contents.get("format") if is_ours else None, version)
    has_members = any(name.startswith((ARRAY_MEMBERS, SINGLE_ARRAYS)) for name in archive.zip.namelist())
    return _with_members(contents, archive) if has_members else contents


def _unpickled(archive: Archive) -> Any:
    with suppress(pickle.UnpicklingError, KeyError):  # it holds tensors
        return _PlainUnpickler(io.BytesIO(archive.zip.read(PICKLE))).load()
    import torch

    archive.file.seek(0)
    return torch.load(archive.file, map_location="cpu", weights_only=True)


def _without_members(node: Any, members: list[StoredArrays], convert: Callable[[Any], Any]) -> Any:
    """Move stored arrays to `members` and leave their names behind. All other values pass through `convert`."""
    if isinstance(node, Mapping):
        return {key: _without_members(value, members, convert) for key, value in node.items()}
    if isinstance(node, StoredArrays):
        members.append(node)
        return {"member": f"{ARRAY_MEMBERS}{len(members) - 1}"}
    return convert(node)


def _with_members(node: Any, archive: Archive) -> Any:
    if not isinstance(node, dict):
        return node
    if (member := str(node.get("member"))).startswith(ARRAY_MEMBERS):
        return StoredArrays((archive, member, archive.zip.getinfo(member).CRC))
    if member.startswith(SINGLE_ARRAYS):
        return np.load(io.BytesIO(archive.zip.read(member)))
    return {key: _with_members(value, archive) for key, value in node.items()}


def save_state(run: RunFolder, state: State) -> None:
    """Write a checkpoint. The one before it is kept, in case this one gets damaged."""
    save_tensors(run.state, "checkpoint", CHECKPOINT_FORMAT, state, backup=run.previous_state)


def load_state(run: RunFolder) -> State | None:
    """The newest checkpoint that is whole, or None."""
    for path in (run.state, run.previous_state):
        if path.exists():
            try:
                return load_tensors(path, "checkpoint", CHECKPOINT_FORMAT)
            except DamagedFile:
                # Out of the way, or the next save would make it the backup.
                aside = path.replace(path.with_suffix(".damaged"))
                log.warning("%s is damaged, and is now %s. Going back to what came before it.", path, aside.name)
    return None
