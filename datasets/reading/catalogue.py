"""The files of one side: which variables they hold, with only those in use kept open."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import xarray as xr

from pipeline.config.reading import Reading
from pipeline.datasets.identity import find_files
from pipeline.datasets.reading import naming
from pipeline.datasets.reading.axes import field_names, position_kind, unplaced_cells
from pipeline.datasets.reading.formats import open_file
from pipeline.errors import DataError, nearest_hint


class Catalogue:
    def __init__(self, files: Sequence[str], opener: Callable[[str], xr.Dataset], domain: str, reading: Reading):
        self.files, self.domain, self.reading = files, domain, reading
        self.label = files[0] if len(files) == 1 else f"{files[0]} and {len(files) - 1} more"
        self._opener = opener
        self._open: dict[str, xr.Dataset] = {}
        self._in_use: dict[str, str] = {}  # by user
        self.holders: dict[str, list[str]] = defaultdict(list)  # the files that hold each variable

    @classmethod
    def of_paths(cls, paths: Sequence[Path], domain: str, reading: Reading, names: Sequence[str]) -> Self:
        files = [str(path) for path in paths]
        return cls(files, lambda file: open_file(Path(file), domain, names, reading), domain, reading)

    @classmethod
    def of_dataset(cls, dataset: xr.Dataset, domain: str, reading: Reading) -> Self:
        borrowed = dataset.copy()  # closing the copy leaves the caller's file open
        borrowed.set_close(None)
        return cls(["the dataset"], lambda _: borrowed, domain, reading)

    def __enter__(self) -> Self:
        try:
            for file in self.files:
                for name in field_names(self.open(file)):
                    self.holders[name].append(file)
            if not self.holders:
                raise DataError(f"{self.label}: it holds no grid of numbers. Maps are needed, not series or swaths.")
        except BaseException:
            self.__exit__()
            raise
        self.preset = naming.choose_preset(self.reading, self.holders)
        return self

    def __exit__(self, *_: object) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def open(self, file: str, user: str = "") -> xr.Dataset:
        """Each user holds one file at a time, so that thousands of files need only a few handles."""
        self._in_use[user] = file
        for idle in self._open.keys() - self._in_use.values():
            self._open.pop(idle).close()
        if file not in self._open:
            self._open[file] = dataset = self._opener(file)
            for dim in unplaced_cells(dataset) if self.reading.cell_positions else ():
                dataset.coords.update(self._cell_positions(file, dim, dataset.sizes[dim]))
        return self._open[file]

    def _cell_positions(self, file: str, dim: str, cells: int) -> dict[str, xr.Variable]:
        path = find_files([self.reading.cell_positions or Path()], "--cell-positions")[0]
        with open_file(path, self.domain) as grid:
            fitting = {
                kind: xr.Variable(
                    dim, variable.values, {"units": variable.attrs.get("units", "degrees"), "standard_name": kind}
                )
                for name, variable in reversed(list(grid.variables.items()))
                if variable.shape == (cells,) and (kind := position_kind(str(name), variable))
            }
        if len(fitting) < 2:
            raise DataError(f"{path}: it has no positions for the {cells:,} cells of {file}. Is this that run's grid?")
        return {"clat": fitting["latitude"], "clon": fitting["longitude"]}

    def recipe(self, name: str) -> naming.Recipe | None:
        recipes = (naming.parse(text, self.holders) for text in naming.expressions(name, self.reading, self.preset))
        return next(filter(None, recipes), None)

    def require(self, name: str) -> naming.Recipe:
        if recipe := self.recipe(name):
            return recipe
        tried = naming.expressions(name, self.reading, self.preset)
        looked = f" (looked for {' or '.join(tried)})" if tried != (name,) else ""
        held = ", ".join(list(self.holders)[:30]) + (", ..." if len(self.holders) > 30 else "")
        raise DataError(
            f"{self.label}: there is no gridded variable '{name}'{looked}. {nearest_hint(tried[0], self.holders)}"
            f" There are: {held}. For another name, give --{self.domain}-names '{{{name}: its_name}}'."
        )
