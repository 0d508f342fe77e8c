"""Files of tensors and plain data. They load with `weights_only=True`, so opening one runs no code."""

import io
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.errors import DataError
from pipeline.files import atomic, check_format


def save_tensors(path: Path, kind: str, version: int, contents: Mapping[str, Any]) -> None:
    # Through memory, because torch reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save({"kind": kind, "format": version, **_on_cpu(contents)}, buffer)
    with atomic(path) as aside:
        aside.write_bytes(buffer.getbuffer())


def load_tensors(path: Path, kind: str, version: int) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # torch does not check the sums that it writes
                raise zipfile.BadZipFile
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise DataError(f"{path}: cannot read the {kind}: {error.strerror}. Check the path.") from None
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError):
        raise DataError(f"{path}: this is not a sim2obs {kind}, or it is damaged. Copy or make it again.") from None
    is_ours = isinstance(contents, dict) and contents.get("kind") == kind
    check_format(path, kind, contents.get("format") if is_ours else None, version)
    return contents


def _on_cpu(node: Any) -> Any:
    if isinstance(node, Mapping):
        return {key: _on_cpu(value) for key, value in node.items()}
    if isinstance(node, np.ndarray):
        return torch.tensor(node)
    return node.detach().cpu() if isinstance(node, torch.Tensor) else node
