"""Notice damage to a store. Its maps have a checksum for each chunk, and all else has one together."""

import hashlib

import h5py
import numpy as np

from pipeline.errors import DataError

CHECKSUM = "checksum"


def damaged(path: object, evidence: object) -> DataError:
    return DataError(f"{path}: the store is damaged ({evidence}). Delete it, and it is prepared again.")


def seal(file: h5py.File) -> None:
    """Write the checksum of everything in a store but its maps."""
    file.attrs[CHECKSUM] = np.bytes_(_checksum(file))


def verify(file: h5py.File) -> None:
    """Raise DataError if the checksum does not hold. A store without one, as of release 0.2.0, passes."""
    try:
        is_sound = CHECKSUM not in file.attrs or file.attrs[CHECKSUM] == _checksum(file)
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        raise damaged(file.filename, error) from None
    if not is_sound:
        raise damaged(file.filename, "its checksum does not hold")


def _checksum(file: h5py.File) -> bytes:
    found = hashlib.sha256()

    def add(name: str, node: h5py.Group | h5py.Dataset) -> None:
        found.update(f"{name} {sorted(node.attrs)}".encode())
        if isinstance(node, h5py.Dataset) and "offset" not in node.attrs:
            found.update(np.asarray(node[()]).tobytes())

    file.visititems(add)
    return found.hexdigest().encode()
