"""What users are told when a file cannot be read."""

import importlib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.errors import DataError


@contextmanager
def damage_reported(label: object) -> Iterator[None]:
    """Turn whatever a library raises for a broken file into a DataError that names the file."""
    try:
        yield
    except PermissionError:
        raise DataError(f"{label}: you may not read this file. Check its permissions.") from None
    except (OSError, RuntimeError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{label}: cannot be read; it may be truncated or damaged ({error}). Copy or download it again."
        ) from error


def pickle_refused(path: Path) -> DataError:
    return DataError(
        f"{path}: it holds pickled Python objects, which are never loaded because that can run code."
        " Save plain numeric arrays."
    )


def needs_extra(path: Path, purpose: str, module: str, advice: str) -> Any:
    """Import an optional module, or tell the user how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DataError(f"{path}: {purpose} needs an extra package. Run: {advice}") from None
