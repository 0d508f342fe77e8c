"""The maps that a report shows, gathered while a series streams past."""

from collections.abc import Iterator

import numpy as np

from pipeline.datasets.source import Fields
from pipeline.evaluation.excerpts import FieldStream
from pipeline.metrics.distances import ratio

LATITUDE_EDGES = np.linspace(-90, 90, 91)
_LARGEST = 192, 384  # cells; a page shows no more


class MapSummary:
    """An example map, the mean map and the zonal means of a series."""

    def __init__(self, cells: np.ndarray) -> None:
        """`cells` is (variables, y, x): where means are taken."""
        variables, height, width = cells.shape
        stride = int(np.ceil(max(height / _LARGEST[0], width / _LARGEST[1])))
        # Means are thinned, but the example is cropped, because thinning would change its texture.
        self._thin = np.s_[..., ::stride, ::stride]
        top, left = (max(0, (size - most) // 2) for size, most in zip((height, width), _LARGEST, strict=True))
        self._crop = np.s_[..., top : top + _LARGEST[0], left : left + _LARGEST[1]]
        self._cells = cells[self._thin]
        self._by_cell = np.zeros((2, *self._cells.shape))
        self._by_band = np.zeros((2, variables, len(LATITUDE_EDGES) - 1))
        self._most_present = -1
        self._arrays = {"stride": np.array(stride), "corner": np.array([top, left]), "moves": np.array(False)}

    def watch(self, series: FieldStream) -> Iterator[tuple[Fields, np.ndarray]]:
        for fields, values in series:
            self._choose_example(fields, values)
            self._add_to_means(values[self._thin], None if fields.latitude is None else fields.latitude[self._thin])
            yield fields, values

    def arrays(self) -> dict[str, np.ndarray]:
        return self._arrays | {"mean": ratio(*self._by_cell).astype("f4"), "zonal": ratio(*self._by_band)}

    def _choose_example(self, fields: Fields, values: np.ndarray) -> None:
        """Keep the first step that is nearly as complete as any, which is the same for every method."""
        present = np.isfinite(values[self._crop]).sum(axis=(1, 2, 3))
        enough = 0.9 * present.max()
        if self._most_present < enough:
            step = int(np.argmax(present >= enough))
            self._most_present = present[step]
            self._arrays["example"] = values[step][self._crop].copy()
            if fields.latitude is not None:
                self._arrays["example_latitude"] = fields.latitude[step][self._crop].copy()

    def _add_to_means(self, values: np.ndarray, latitude: np.ndarray | None) -> None:
        counted = self._cells & ~np.isnan(values)
        parts = np.where(counted, values, 0), counted
        self._by_cell += [part.sum(axis=0, dtype="f8") for part in parts]
        if latitude is None:
            return
        first = self._arrays.setdefault("mean_latitude", latitude[0].copy())
        self._arrays["moves"] |= not np.allclose(latitude, first, atol=1e-3, equal_nan=True)
        located = np.isfinite(latitude)
        band = np.digitize(latitude[located], LATITUDE_EDGES[1:-1])
        for sums, part in zip(self._by_band, parts, strict=True):
            sums += [np.bincount(band, field[located], sums.shape[1]) for field in part.swapaxes(0, 1)]
