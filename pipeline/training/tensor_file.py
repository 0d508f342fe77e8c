"""Files of tensors and plain data. They load with `weights_only=True`, so opening one runs no code."""

import io
import logging
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.errors import DataError
from pipeline.files import atomic, check_format
from pipeline.training.run_folder import RunFolder
from pipeline.training.stored_arrays import Archive, StoredArrays

log = logging.getLogger(__name__)


CHECKPOINT_FORMAT = 1
ARRAY_MEMBERS = "archive/sheets/"  # further members of torch's zip file, which torch.load passes over
State = dict[str, Any]


class DamagedFile(DataError):
    """The file is there, but is not what was written."""


def save_tensors(path: Path, kind: str, version: int, contents: Mapping[str, Any], backup: Path | None = None) -> None:
    """Write `contents` to `path` atomically. The file that was there moves to `backup`, if that is given."""
    # Through memory, because torch reports a full disk as an obscure RuntimeError.
    buffer, members = io.BytesIO(), list[StoredArrays]()
    torch.save({"kind": kind, "format": version, **_on_cpu(contents, members)}, buffer)
    with atomic(path) as aside:
        aside.write_bytes(buffer.getvalue())  # a view in a traceback crashes Python 3.12.1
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
        archive.file.seek(0)
        contents = torch.load(archive.file, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, OSError):
        raise DamagedFile(f"{path}: this is not a sim2obs {kind}, or it is damaged. Copy or make it again.") from None
    is_ours = isinstance(contents, dict) and contents.get("kind") == kind
    check_format(path, kind, contents.get("format") if is_ours else None, version)
    return _with_members(contents, archive) if f"{ARRAY_MEMBERS}0" in archive.zip.namelist() else contents


def _on_cpu(node: Any, members: list[StoredArrays]) -> Any:
    if isinstance(node, Mapping):
        return {key: _on_cpu(value, members) for key, value in node.items()}
    if isinstance(node, StoredArrays):
        members.append(node)
        return {"member": f"{ARRAY_MEMBERS}{len(members) - 1}"}
    if isinstance(node, np.ndarray):
        return torch.tensor(node)
    return node.detach().cpu() if isinstance(node, torch.Tensor) else node


def _with_members(node: Any, archive: Archive) -> Any:
    if not isinstance(node, dict):
        return node
    if str(member := node.get("member")).startswith(ARRAY_MEMBERS):
        return StoredArrays((archive, str(member), archive.zip.getinfo(str(member)).CRC))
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
