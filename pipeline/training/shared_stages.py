"""What many runs on one store fit alike before they train. It is fitted once, and kept beside the store."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.cluster.lock import locked
from pipeline.files import result_digest
from pipeline.training.tensor_file import DamagedFile, load_tensors, save_tensors
from pipeline.version import VERSION

KIND, FORMAT = "shared stage", 1
Plain = Mapping[str, Any]


def shared_stage(store_path: Path, name: str, settings: Any, fit: Callable[[], Plain]) -> Plain:
    """The result of `fit`, cached beside the store under `name` and `settings`. A second caller waits for the first."""
    path = store_path.with_name("stages") / f"{name}-{result_digest(VERSION, settings)}.pt"
    with locked(path.with_name(f".{path.name}.lock")):
        if path.exists():
            with suppress(DamagedFile):
                return load_tensors(path, KIND, FORMAT)
        save_tensors(path, KIND, FORMAT, fit())
        return load_tensors(path, KIND, FORMAT)
