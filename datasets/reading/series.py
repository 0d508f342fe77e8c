"""One variable across its files, read step by step as physical values in our order of cells."""

import logging
from collections.abc import Sequence
from math import prod

import numpy as np
import xarray as xr

from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.datasets.reading.formats import damage_reported
from pipeline.datasets.reading.grids import pick
from pipeline.datasets.reading.packing import physical_values, unpack
from pipeline.datasets.reading.pieces import Piece
from pipeline.datasets.reading.positions import in_degrees
from pipeline.datasets.reading.steps import Steps
from pipeline.datasets.reading.units import Conversion, conversion
from pipeline.errors import DataError

log = logging.getLogger(__name__)

Window = tuple[np.ndarray, np.ndarray]  # rows and columns, in our order


class Series:
    def __init__(self, catalogue: Catalogue, pieces: Sequence[Piece], steps: Steps, units: str, ahead: int) -> None:
        """`units`, if given, stand in for those of the files. Up to `ahead` values are read before they are needed."""
        self.catalogue, self.pieces, self.steps, self.ahead = catalogue, pieces, steps, ahead
        self.name = pieces[0].name
        self.units = units or next((piece.units for piece in pieces if piece.units), "")
        self.conversions = [Conversion() if units else self._to_common_units(piece) for piece in pieces]
        self.window: Window | None = None
        self._blocks: dict[str, tuple[Piece, range, np.ndarray]] = {}
        self._remarked: set[str] = set()

    def read(self, steps: np.ndarray, position: str = "") -> np.ndarray:
        """(steps, y, x). With `position`, the "latitude" or "longitude" of the cells in place of their values."""
        holders, local = self.steps.piece[steps], self.steps.local[steps]
        parts = []
        for index in np.unique(holders):
            piece = self.pieces[index]
            name = getattr(piece.layout, position) if position else piece.name
            with damage_reported(piece.file):
                variable = self.catalogue.open(piece.file, user=self.name).variables[name]
                stored = self._stored(piece, name, variable, local[holders == index])
            if position:
                parts.append(in_degrees(unpack(stored, variable), variable))
            else:
                parts.append(self.conversions[index](self._values(piece, variable, stored)))
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts)[np.argsort(np.argsort(holders, kind="stable"))]

    def release(self) -> None:
        self._blocks.clear()

    def _values(self, piece: Piece, variable: xr.Variable, stored: np.ndarray) -> np.ndarray:
        def remark(text: str) -> None:
            if text not in self._remarked:
                self._remarked.add(text)
                log.warning("%s: '%s' %s", piece.file, piece.name, text)

        values = physical_values(stored, variable, [float(v) for v in self.catalogue.reading.missing_values], remark)
        if np.isinf(values).any():
            raise DataError(
                f"{piece.file}: '{piece.name}' holds infinite values. Mend the file, or give --missing-values inf to"
                " count them as missing."
            )
        return values

    def _stored(self, piece: Piece, name: str, variable: xr.Variable, local: np.ndarray) -> np.ndarray:
        # A row is an index of the first step dimension. It holds a step for each index of the others.
        per_row = prod(piece.layout.step_shape[1:])
        rows, position = np.unique(local // per_row, return_inverse=True)
        blocks = []
        for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
            start, stop = int(run[0]), int(run[-1]) + 1
            while start < stop:
                held, block = self._block(piece, name, variable, start, stop)
                blocks.append(block[start - held.start : stop - held.start])
                start = held.stop
        stored = np.concatenate(blocks) if len(blocks) > 1 else blocks[0]
        return stored[position, local % per_row]

    def _block(self, piece: Piece, name: str, variable: xr.Variable, start: int, stop: int) -> tuple[range, np.ndarray]:
        """Rows from `start` on, as (rows, steps in a row, y, x)."""
        if name in self._blocks and self._blocks[name][0] is piece and start in self._blocks[name][1]:
            return self._blocks[name][1:]
        self._blocks.pop(name, None)
        needed = stop
        layout, rows, columns = piece.layout, piece.order.rows, piece.order.columns
        if self.window:
            rows, columns = rows[self.window[0]], columns[self.window[1]]
        spans = [slice(int(index.min()), int(index.max()) + 1) for index in (rows, columns)]
        selection: dict[str, int | slice] = dict(zip(layout.space[::-1], spans[::-1], strict=False))
        if layout.step_dims:
            # A chunk that spans many steps would otherwise be inflated again for each batch.
            chunk = variable.encoding.get("preferred_chunks", {}).get(layout.step_dims[0], 1)
            affordable = self.ahead // (prod(layout.step_shape[1:]) * prod(span.stop - span.start for span in spans))
            stop = max(stop, min(-(-stop // chunk) * chunk, start + affordable, layout.step_shape[0]))
            selection[layout.step_dims[0]] = slice(start, stop)
        sizes = {
            dim: len(range(layout.sizes[dim])[selection.get(dim, slice(None))])  # type: ignore[arg-type]
            for dim in (*layout.step_dims, *layout.space)
        }
        part = variable.isel(selection | layout.fixed, missing_dims="ignore").compute().set_dims(sizes)
        block = part.values.reshape(stop - start, -1, *(span.stop - span.start for span in spans))
        block = pick(block, rows - spans[0].start, columns - spans[1].start)
        if stop > needed:
            self._blocks[name] = piece, range(start, stop), block
        return range(start, stop), block

    def _to_common_units(self, piece: Piece) -> Conversion:
        if convert := conversion(piece.units, self.units):
            return convert
        other = next(other.file for other in self.pieces if other.units == self.units)
        found = f"is in {piece.units}" if piece.units else "has no units"
        raise DataError(
            f"{piece.file}: '{piece.name}' {found}, but is in {self.units} in {other}. If all files have the same"
            f" units, say so with --{self.catalogue.domain}-units '{{{piece.name}: {self.units}}}'."
        )
