"""A region of several tiles and spans, one of them all sea, and the commands that fit to it and adjust it."""

import sys
from functools import partial

import numpy as np
import xarray as xr

from pipeline.cli import main
from pipeline.datasets.tiling import spans_of, tiles_of
from tests.regions import Region, train

SHAPE = 33, 65
TILES = tiles_of((4 * 365, 2, *SHAPE))
SEA = TILES[2]
HILLS = 4 * np.random.default_rng(0).normal(size=SHAPE)  # each cell has a bias of its own


def weather(seed, is_observed=False, warming=0.0):
    region = Region(seed, years=4, shape=SHAPE, calendar="noleap")
    tas = 283 + warming - 8 * region.winter + (2 + is_observed) * region.weather() + is_observed * HILLS
    fields = region.fields(tas=tas, pr=region.rain(0.4, 6) if is_observed else region.rain(0.7, 2))
    for values in fields.values():
        values[:, *SEA] = np.nan
    assert len(TILES) == 6
    assert len(spans_of((len(region.time), 2, *SHAPE))) == 2
    return fields


class Continent:
    """Its files, and the model and the output that one thread makes of them."""

    def __init__(self, folder):
        self.folder = folder
        for name, fields in {"sim": weather(0), "obs": weather(1, True), "future": weather(2, warming=3)}.items():
            fields.to_netcdf(folder / f"{name}.nc")
        self.model = self.fit(folder / "model.pt", "--threads=1")
        self.adjusted = self.adjust(folder / "adjusted.nc", "--threads=1")

    def fit(self, model, *flags):
        files = [f"--{side}={self.folder / side}.nc" for side in ("sim", "obs")]
        work = f"--folder={model.parent / 'work'}"
        assert main(["fit", *files, "--family=quantile", "--no-report", f"--output={model}", work, *flags]) == 0
        return model

    def small_network(self, folder, **settings):
        """The model file of a strip, whose sim.nc is left in `folder`."""
        strip = (xr.load_dataset(self.folder / f"{side}.nc").isel(lon=slice(8)) for side in ("sim", "obs"))
        return train(folder, *strip, "cyclegan", steps_per_epoch=4, batch_size=2, **settings).model_path

    def adjusting(self, output, *flags):
        """A later flag replaces an earlier one."""
        given = dict(
            flag.split("=", 1) for flag in (f"--model={self.model}", f"--input={self.folder}/future.nc", *flags)
        )
        return ["adjust", f"--output={output}", *map("=".join, given.items())]

    def adjust(self, output, *flags):
        assert main(self.adjusting(output, *flags)) == 0
        return xr.load_dataset(output)

    def assert_as_alone(self, output):
        assert_alike(xr.load_dataset(output), self.adjusted)


assert_alike = partial(xr.testing.assert_allclose, rtol=1e-6, atol=1e-4)


def as_process(arguments):
    return [sys.executable, "-m", "pipeline", *arguments]


def finished_pieces(output, record="result-*"):
    return sorted(output.parent.glob(f".{output.name}.pieces/*/*/{record}/*.f4"))
