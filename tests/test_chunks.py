"""The store's own reading and writing of its maps, against HDF5's."""

from itertools import pairwise

import h5py
import numpy as np
import pytest

from pipeline.datasets import chunks
from pipeline.datasets.chunks import Chunks, create_file, create_maps, is_in_one_piece


@pytest.mark.parametrize("grid", [(1, 1), (1, 200), (64, 64), (65, 131), (129, 7)])
def test_any_window_of_any_steps_is_what_hdf5_reads(tmp_path, monkeypatch, grid):
    monkeypatch.setattr(chunks, "MAPPED_BYTES", 2**16)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(90, 3, *grid)).astype("f4")
    with create_file(tmp_path / "store.h5") as file:
        both = [Chunks(create_maps(file, name, values.shape)) for name in "ab"]
        for start, stop in pairwise([0, 1, 40, 90]):
            both[0].write(start, values[start:stop])
            both[1].write(start, -values[start:stop])
            file[f"between {start}"] = np.arange(1000)
    with h5py.File(tmp_path / "store.h5") as file:
        assert np.array_equal(file["a"], values)
        assert np.array_equal(file["b"], -values)
        assert is_in_one_piece(file["a"])
        stored = Chunks(file["a"])
        for _ in range(30):
            steps = np.flatnonzero(rng.random(len(values)) < rng.random())
            rows, columns = (slice(first := rng.integers(side), first + rng.integers(1, 150)) for side in grid)
            assert np.array_equal(stored.read(steps, rows, columns), values[steps][..., rows, columns])
    with pytest.raises(ValueError, match="closed"):
        stored.read(steps, rows, columns)


@pytest.mark.parametrize("layout", [{}, {"chunks": (1, 1, 4, 4)}, {"compression": "gzip"}])
def test_maps_that_were_repacked_are_left_to_hdf5(tmp_path, layout):
    with create_file(tmp_path / "a.h5") as file, h5py.File(tmp_path / "b.h5", "w") as other:
        maps = create_maps(file, "maps", (300, 1, 8, 8))
        other.create_dataset("maps", data=np.ones(maps.shape, "f4"), **layout).attrs.update(maps.attrs)
        assert is_in_one_piece(maps)
        assert not is_in_one_piece(other["maps"])
