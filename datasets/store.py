"""Read the HDF5 store. `staging.py` writes it, and docs/formats.md describes it."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from pipeline.datasets.checksums import verify
from pipeline.datasets.chunks import Chunks, is_in_one_piece
from pipeline.datasets.schema import Schema
from pipeline.datasets.source import Fields, Provenance, Timeline
from pipeline.datasets.splits import FOLDS, SPLITS, folds_of
from pipeline.datasets.transforms import Transforms
from pipeline.errors import DataError
from pipeline.files import check_format

FORMAT = 2
WHOLE = "all"  # in place of a split: every step, also those that are in no split

Split = str | tuple[str, ...]


class StoredSplit:
    """One split of one domain, or several together, as a source."""

    def __init__(self, group: h5py.Group, split: Split, array: str = "fields", most_steps: int | None = None) -> None:
        self._values, self._made_of = group[array], (group.file.filename, group.name, split, array, most_steps)
        self._chunks = Chunks(self._values) if is_in_one_piece(self._values) else None
        self._latitude, self._next = group.get("latitude"), group["next"]
        names, of_steps = (split,) if isinstance(split, str) else split, group["split"][:]
        if split in FOLDS:
            self.steps = _steps_of_fold(group, FOLDS.index(split))
        else:
            wanted = of_steps if split == WHOLE else [SPLITS.index(name) for name in names]
            self.steps = np.flatnonzero(np.isin(of_steps, wanted))  # their indices in the whole domain
        if most_steps and most_steps < len(self.steps):
            self.steps = self.steps[np.arange(most_steps) * len(self.steps) // most_steps]
        self.blocks: np.ndarray = group["block"][:][self.steps]
        self.timeline = Timeline(group["days"][:][self.steps], group["season"][:][self.steps])
        self.periodic = bool(group.attrs["periodic"])
        positions = group["positions"][:] if "positions" in group else None
        self.provenance = Provenance(bool(group.attrs.get("fixed")), positions)
        _, variables, height, width = self._values.shape
        self.shape: tuple[int, int, int, int] = (len(self.steps), variables, height, width)

    @property
    def successors(self) -> np.ndarray:
        """For each step, the one that comes a time step later. -1 where there is a gap, or another split."""
        places = np.full(len(self._next) + 1, -1)
        places[self.steps] = np.arange(len(self.steps))
        return places[self._next[:][self.steps]]

    @cached_property
    def _fixed_latitude(self) -> np.ndarray | None:
        return self._latitude[:] if self._latitude is not None and self._latitude.ndim == 2 else None

    def read(self, start: int, stop: int, rows: slice = slice(None), columns: slice = slice(None)) -> Fields:
        steps = self.steps[start:stop]
        # HDF5 reads a slice many times faster than a list of indices.
        runs = [slice(run[0], run[-1] + 1) for run in np.split(steps, np.flatnonzero(np.diff(steps) > 1) + 1)]
        if self._chunks:
            values = self._chunks.read(steps, rows, columns)
        else:
            values = np.concatenate([self._values[run, :, rows, columns] for run in runs])
        latitude = None
        if self._fixed_latitude is not None:
            latitude = np.broadcast_to(self._fixed_latitude[rows, columns], values[:, 0].shape)
        elif self._latitude is not None:
            latitude = np.concatenate([self._latitude[run, rows, columns] for run in runs])
        return Fields(values, latitude, self.timeline.season[start:stop], start)

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, self._made_of


def _steps_of_fold(group: h5py.Group, fold: int) -> np.ndarray:
    about = json.loads(group.file["about"][()])
    learned = "train" if about.get("holdout_period") else SPLITS
    sides = {name: StoredSplit(group.file[name], learned) for name in ("/sim", "/obs") if name in group.file}
    folds = folds_of({name: each.timeline for name, each in sides.items()}, about.get("holdout_fold", 0))
    return sides[group.name].steps[folds[group.name] == fold]


def _reopened(path: str, group: str, *arguments: Any) -> StoredSplit:
    return StoredSplit(h5py.File(path, "r", locking=False)[group], *arguments)


class Store:
    """An open store.h5: the fields of each domain, their splits, and the transforms fitted to them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # It is never written again, and many cluster file systems refuse HDF5's locks.
            self._file = h5py.File(path, "r", locking=False)
        except OSError as error:
            raise DataError(f"{path}: cannot open the store ({error}). Delete it, and it is prepared again.") from None
        verify(self._file)
        check_format(path, "store", self._file.attrs.get("format"), FORMAT)
        about = json.loads(self._file["about"][()])
        self.digests: dict[str, str] = about["digests"]
        self.files: dict[str, str] = about["files"]  # by domain, as messages name them
        self.notes: list[str] = about["notes"]
        self.synthetic: bool = about["synthetic"]
        self.by_place: str = about.get("by_place", "no")  # as it was asked for
        self.holdout_period: str | None = about.get("holdout_period")
        self.domains = tuple(domain for domain in ("sim", "obs") if domain in self._file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path,)

    @cached_property
    def transforms(self) -> Transforms:
        return Transforms.from_plain(_read_tree(self._file["transforms"]))

    @property
    def schema(self) -> Schema:
        return self.transforms.schema

    @property
    def learned(self) -> Split:
        """What a model by place learns from: every year, but for a period that the user holds out."""
        return "train" if self.holdout_period else SPLITS

    def source(self, domain: str, split: Split, most_steps: int | None = None) -> StoredSplit:
        return StoredSplit(self._file[domain], split, "fields", most_steps)

    def fluxes(self, domain: str, split: str, most_steps: int | None = None) -> StoredSplit | None:
        return StoredSplit(self._file[domain], split, "fluxes", most_steps) if "fluxes" in self._file[domain] else None

    def step_labels(self, domain: str, split: str) -> np.ndarray | None:
        """Text for each step of the split, which is empty where a step has no label."""
        group = self._file[domain]
        return np.char.decode(group["labels"][:][self.source(domain, split).steps]) if "labels" in group else None

    def time_step(self, domain: str) -> float:
        """The usual days from one step to the next. NaN without dates."""
        return float(self._file[domain].attrs["time_step"])

    @property
    def main_domain(self) -> str:
        """The domain that a model of one domain learns: obs, unless there is only sim."""
        return self.domains[-1]

    def missing_share(self, domain: str) -> np.ndarray:
        """The share of each variable's values that are missing, over all steps."""
        return self._file[domain]["missing_share"][:]


def _read_tree(group: h5py.Group) -> dict[str, Any]:
    return {name: _read_tree(node) if isinstance(node, h5py.Group) else node[()] for name, node in group.items()}
