"""Tell an output that is as we wrote it from a file of the user's. Tasks import this, so it is light.

A NetCDF output ends in a line with its checksums, past the end that HDF5 knows of, where no reader looks. An attribute
could not hold the checksum of its own file, and a file beside it would not follow a copy. Tables, pictures and
Zarr stores have no such place, and so do get a hidden note beside them.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.files import content_digest, digest, sample_digest, write_text
from pipeline.folders import files_of, real

SEALED = {"sim2obs_checksum": "in the last line of the file, which editing removes"}
GLANCE_BYTES = 2**24
_SEAL = "\nsim2obs {glance} {whole}\n"
_SEAL_BYTES = len(_SEAL.format(glance="0" * 64, whole="0" * 64))
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


def seal(path: Path) -> None:
    length = path.stat().st_size
    line = _SEAL.format(glance=_glance(path, length), whole=sample_digest(path, length))
    with path.open("a", encoding="ascii") as file:
        file.write(line)


def netcdf_attributes(path: Path) -> dict[str, Any]:
    """The global attributes of a NetCDF file, or of a Zarr store as we write them. Else nothing."""
    import netCDF4

    with suppress(OSError, ValueError):
        return dict(json.loads((path / ".zattrs").read_bytes()))
    if os.path.isfile(path):  # opening a pipe would hang
        with suppress(OSError, RuntimeError, ValueError, AttributeError), netCDF4.Dataset(path) as file:
            return dict(file.__dict__)
    return {}


def netcdf_fingerprint(path: Path, thorough: bool = False) -> str | None:
    """The fingerprint of a file that is ours and unchanged. Only a `thorough` look reads all of a large one."""
    attributes = netcdf_attributes(path)
    if "sim2obs_fingerprint" not in attributes:
        return None
    return str(attributes["sim2obs_fingerprint"]) if _seal_holds(path, thorough) else None


def is_cut_short(path: Path) -> bool:
    """Whether a NetCDF 4 file is shorter than its header says, so that nothing can open it."""
    with suppress(OSError), path.open("rb") as file:
        header = file.read(36)  # a superblock of version 2, whose last field here is the length
        return header.startswith(_HDF5_MAGIC + b"\x02") and int.from_bytes(header[28:], "little") > path.stat().st_size
    return False


def note(path: Path, new: Path, fingerprint: str) -> None:
    """Record that `new` is ours, before it replaces `path`. The note fits both, so a kill disowns neither."""
    earlier = [f"{each} {_contents(path)}" for each in noted_fingerprints(path)[:1]]
    write_text(_note_of(path), "\n".join([f"{fingerprint} {_contents(new)}", *earlier]))


def noted_fingerprints(path: Path) -> list[str]:
    """What a table, picture or store was made from. Empty unless it is ours and unchanged."""
    try:
        lines = [line.split() for line in _note_of(path).read_text(encoding="ascii").splitlines()]
        return [fingerprint for fingerprint, contents in lines if contents == _contents(path)]
    except (OSError, ValueError):
        return []


def _contents(path: Path) -> str | None:
    if not os.path.isdir(path):
        return content_digest(path)
    states = {str(file.relative_to(path)): file.stat() for file in files_of(path)}
    return digest({name: (state.st_size, state.st_mtime_ns) for name, state in states.items()})


def _note_of(path: Path) -> Path:
    return real(path).with_name(f".{real(path).name}.fingerprint")


def _glance(path: Path, length: int) -> str:
    return sample_digest(path, length, GLANCE_BYTES / max(1, length))


def _seal_holds(path: Path, thorough: bool) -> bool:
    with path.open("rb") as file:
        length = file.seek(-_SEAL_BYTES, os.SEEK_END)
        words = file.read().decode("ascii", "replace").split()
    return words[:2] == ["sim2obs", _glance(path, length)] and (
        not thorough or words[2:] == [sample_digest(path, length)]
    )
