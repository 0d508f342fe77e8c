"""Where outputs go, and whether those that are there are the ones asked for. Tasks import this, so it is light."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import ConfigError
from pipeline.files import content_digest, write_text

FORMAT = 1
NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
LISTING = "sim2obs-outputs.json"


@dataclass(frozen=True)
class Outputs:
    path: Path  # a NetCDF file, or a folder that gets a file for each input
    inputs: Sequence[Path]
    fingerprint: str  # of the model, the inputs and the settings

    @property
    def is_folder(self) -> bool:
        return self.path.is_dir() or not self.path.suffix

    @property
    def is_table(self) -> bool:
        return self.path.suffix.lower() == ".csv" and not self.is_folder

    @property
    def is_netcdf(self) -> bool:
        return self.is_folder or self.path.suffix.lower() in NETCDF_SUFFIXES

    @property
    def target(self) -> Path:
        """The file that is written last."""
        return self.path / LISTING if self.is_folder else self.path

    def path_for(self, source: Path) -> Path:
        if not self.is_folder:
            return self.path
        return self.path / (source.name if source.suffix in (".nc", ".nc4") else f"{source.stem}.nc")

    def check(self, also_read: Iterable[Path], kinds: Sequence[str]) -> None:
        """Refuse to write over, or into, anything that is read. `kinds` are the suffixes allowed, or "a folder"."""
        if ("a folder" if self.is_folder else ".nc" if self.is_netcdf else self.path.suffix.lower()) not in kinds:
            suffixes = " or ".join(kind for kind in kinds if kind.startswith("."))
            raise ConfigError(
                f"--output: {self.path} must end in {suffixes}{', or be a folder' * ('a folder' in kinds)}."
            )
        if self.is_folder and self.path.is_file():
            raise ConfigError(f"--output: {self.path} is a file, but its name does not end in .nc. Choose another.")
        paths = Counter(self.path_for(source) for source in self.inputs or [self.path])
        if self.is_folder and max(paths.values()) > 1:
            raise ConfigError(
                f"--output: several inputs would be written to {paths.most_common()[0][0]}. Apply them separately."
            )
        read = {_identity(path): path for path in (*self.inputs, *also_read)}
        for path in paths:
            for place in (path, *path.resolve().parents):
                if os.path.exists(place) and _identity(place) in read:
                    raise ConfigError(
                        f"--output: writing {path} would overwrite the input {read[_identity(place)]}. Choose another."
                    )

    def attributes(self) -> dict[str, str | int]:
        return {"sim2obs_format": FORMAT, "sim2obs_fingerprint": self.fingerprint}

    def record(self, written: Iterable[Path]) -> None:
        if not self.is_netcdf:
            write_text(self._note, self._stamp())
        if self.is_folder:
            write_text(
                self.target, json.dumps({"files": sorted(path.name for path in written), **self.attributes()}, indent=1)
            )

    def written(self) -> list[Path]:
        """The files, if all are there and were made from this model, these inputs and these settings."""
        try:
            if not self.is_netcdf:
                return [self.path] if self._note.read_text() == self._stamp() else []
            listing = json.loads(self.target.read_bytes()) if self.is_folder else None
            paths = [self.path / name for name in listing["files"]] if listing else [self.path]
            return paths if all(_fingerprint(path) == self.fingerprint for path in paths) else []
        except (OSError, ValueError, KeyError, TypeError):
            return []

    @property
    def _note(self) -> Path:
        """A table or a picture has no place for a fingerprint."""
        return self.path.with_name(f".{self.path.name}.fingerprint")

    def _stamp(self) -> str:
        return f"{self.fingerprint} {content_digest(self.path)}"


def _fingerprint(path: Path) -> str | None:
    import netCDF4

    with netCDF4.Dataset(path) as file:
        return getattr(file, "sim2obs_fingerprint", None)


def _identity(path: Path) -> tuple[int, int]:
    """The same for all links to a file."""
    state = path.stat()
    return state.st_dev, state.st_ino
