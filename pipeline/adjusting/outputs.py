"""Where outputs go, and whether those that are there are the ones asked for. Tasks import this, so it is light."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.adjusting import ownership
from pipeline.datasets.identity import LISTING, is_zarr
from pipeline.errors import ConfigError
from pipeline.files import atomic, digest, remove_partials, unused_name, write_text
from pipeline.folders import real

log = logging.getLogger(__name__)

FORMAT = 1
NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")


@dataclass(frozen=True)
class Outputs:
    """The files that one call writes."""

    path: Path  # a file, a Zarr store, or a folder that gets a file for each input
    inputs: Sequence[Path]
    fingerprint: str  # of the model, the inputs and the settings
    patterns: Sequence[Path] = ()  # by which the inputs were found
    overwrite: bool = False
    ends_in_slash: bool = False

    @property
    def is_folder(self) -> bool:
        has_suffix = re.match(r"\.\D", self.path.suffix)  # adapted_v1.2 has none
        return not self.is_zarr and (self.ends_in_slash or os.path.isdir(self.path) or not has_suffix)

    @property
    def is_zarr(self) -> bool:
        return self.path.suffix.lower() == ".zarr" and (is_zarr(self.path) or not os.path.isdir(self.path))

    @property
    def is_table(self) -> bool:
        return self.path.suffix.lower() == ".csv" and not self.is_folder

    @property
    def is_picture(self) -> bool:
        return not (self.is_netcdf or self.is_zarr or self.is_table)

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
        """Refuse to write over or into anything that is read. `kinds` are the suffixes allowed, or "a folder"."""
        if ("a folder" if self.is_folder else ".nc" if self.is_netcdf else self.path.suffix.lower()) not in kinds:
            suffixes = " or ".join(kind for kind in kinds if kind.startswith("."))
            raise ConfigError(
                f"--output: {self.path} must end in {suffixes}{', or in a slash for a folder' * ('a folder' in kinds)}."
            )
        if self.is_folder and os.path.exists(self.path) and not os.path.isdir(self.path):
            raise ConfigError(f"--output: {self.path} is a file, but its name does not end in .nc. Choose another.")
        place, count = Counter(map(real, map(self.path_for, self.inputs or [self.path]))).most_common(1)[0]
        if self.is_folder and count > 1:
            raise ConfigError(f"--output: several inputs would be written to {place}. Apply them separately.")
        read = {_identity(path): path for path in (*self.inputs, *also_read)}
        if inner := [path for path in read.values() if self.is_zarr and real(self.path) in real(path).parents]:
            raise ConfigError(f"--output: writing {self.path} would delete the input {inner[0]}. Choose another.")
        for path in self._paths():
            for place in (path, *real(path).parents):
                if os.path.exists(place) and _identity(place) in read:
                    raise ConfigError(
                        f"--output: writing {path} would overwrite the input {read[_identity(place)]}. Choose another."
                    )

    def refusal(self) -> ConfigError | None:
        """Why the outputs may not be written, if a file of the user's is in their place."""
        return next(filter(None, map(self._refusal, self._paths())), None)

    def make_room(self) -> None:
        """Refuse to replace a file of the user's, and delete half-written outputs. Call this with the lock held."""
        if refusal := self.refusal():
            raise refusal
        remove_partials(self._paths())

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a temporary name, whose file is then marked as ours and takes the place of `path`."""
        with atomic(path, through_links=True) as aside:
            yield aside
            if refusal := self._refusal(path, thorough=True):  # again, since writing may have taken hours
                raise refusal
            if self.is_netcdf:
                ownership.seal(aside)
            else:
                ownership.note(path, aside, self.fingerprint)
            if ownership.is_cut_short(path):
                kept = real(path).rename(unused_name(real(path).with_name(f"{real(path).name}.damaged")))
                log.warning("%s was cut short and cannot be opened. It is now %s.", path, kept)

    def attributes(self) -> dict[str, str | int]:
        found_by = digest(self.patterns)
        return {**self._identifiers(), "sim2obs_input_patterns": found_by, **ownership.SEALED}

    def record(self, written: Iterable[Path]) -> None:
        if self.is_folder:
            listing = {"files": sorted(path.name for path in written), **self._identifiers()}
            write_text(real(self.target), json.dumps(listing, indent=1))

    def written(self) -> list[Path]:
        """The files, if all are there, unchanged, and made from this model, these inputs and these settings."""
        if not self.is_folder:
            return [self.path] if self.is_current(self.path) else []
        if not self.is_current(self.target):
            return []
        paths = [self.path / name for name in self._listing()["files"]]
        return paths if all(map(self.is_current, paths)) else []

    def is_current(self, path: Path) -> bool:
        return self.fingerprint in self._fingerprints(path)

    def left_over(self) -> list[Path]:
        """The outputs in the folder that earlier calls made from inputs which are not among these."""
        if not self.is_folder:
            return []
        others = set(self.path.glob("[!.]*.nc*")) - {*self._paths(), *self.inputs}
        return sorted(path for path in others if "sim2obs_fingerprint" in ownership.netcdf_attributes(path))

    def _paths(self) -> list[Path]:
        return [*map(self.path_for, self.inputs), self.target] if self.is_folder else [self.path]

    def _identifiers(self) -> dict[str, str | int]:
        return {"sim2obs_format": FORMAT, "sim2obs_fingerprint": self.fingerprint}

    def _listing(self) -> dict[str, Any]:
        try:
            listing = json.loads(self.target.read_bytes())
            return listing | {"files": [str(name) for name in listing["files"]]}
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def _fingerprints(self, path: Path, thorough: bool = False) -> list[str]:
        """What the file was made from. Empty unless it is as we wrote it."""
        if not self.is_netcdf:
            return ownership.noted_fingerprints(path)
        is_listing = self.is_folder and path == self.target
        found = self._listing().get("sim2obs_fingerprint") if is_listing else None
        return list(filter(None, [found or ownership.netcdf_fingerprint(path, thorough)]))

    def _refusal(self, path: Path, thorough: bool = False) -> ConfigError | None:
        if not os.path.lexists(real(path)):
            return None
        if not (is_zarr(path) if self.is_zarr else os.path.isfile(path)):
            kind = "Zarr store" if self.is_zarr else "file"
            return ConfigError(f"--output: {path} is in the way, and is not a {kind}. Remove it, or choose another.")
        if self.overwrite or self._fingerprints(path, thorough) or ownership.is_cut_short(path):
            return None
        return ConfigError(
            f"--output: {path} exists, and sim2obs did not write it, or it was changed since. "
            "Choose another output, or add --overwrite to replace it."
        )


def is_own_output(file: Path, output: Path, patterns: Sequence[Path]) -> bool:
    """Whether a file that `patterns` find is what an earlier call with those patterns wrote to `output`."""
    if real(output) not in (real(file), real(file.parent)):
        return False
    return file.name == LISTING or ownership.netcdf_attributes(file).get("sim2obs_input_patterns") == digest(patterns)


def _identity(path: Path) -> tuple[int, int]:
    """A file's device and inode, which are the same for all links to it."""
    state = path.stat()
    return state.st_dev, state.st_ino
