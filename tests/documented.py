"""Find the examples of the manual, make the files that they name, and run them."""

import multiprocessing
import os
import runpy
import shlex
import shutil
import sys
from dataclasses import dataclass

import luigi.configuration
import numpy as np
import pandas as pd
import xarray as xr
import yaml
from markdown_it import MarkdownIt

from pipeline.config.quantities import CLOUD
from pipeline.datasets.scenes import Scenes
from tests import helpers
from tests.images import write_bars
from tests.regions import Region
from tests.test_reading_legacy import write_tiles

PAGES = [helpers.ROOT / "README.md", *sorted(helpers.ROOT.glob("docs/*.md"))]
LANGUAGES = {"": "bash", "sh": "bash", "shell": "bash", "py": "python", "yml": "yaml"}

# A luigi.cfg lies below all flags, so the commands run as they are written, only briefly.
BRIEFLY = {
    "sim2obs": helpers.TINY_DATA | {"threads": 1, "resamples": 20, "two_sample_steps": 2},
    "cyclegan": helpers.TINY_TRAINING | {"epochs": 1},
    "supervised": helpers.TINY_SUPERVISED,
    "consistency": helpers.TINY_CONSISTENCY,
    "frames": helpers.TINY_MOTION,
    "tgan": helpers.TINY_FIELD,
}
# pipeline.fit reads no luigi.cfg.
BRIEF_FIT = """
import pipeline
def briefly(*sides, _fit=pipeline.fit, **settings):
    return _fit(*sides, **settings, **({} if "family" in settings else {"epochs": 1, "steps_per_epoch": 5}))
pipeline.fit = briefly
"""

# Importing these takes longer than most examples, so each example is forked from a process that has them.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [__name__, "pipeline.cli", "torch._dynamo", "dask.array", "matplotlib.figure", "netCDF4", "ot", "scipy.stats"]
)


@dataclass(frozen=True)
class Example:
    language: str
    text: str  # one command, or a whole block of Python or YAML

    @property
    def words(self):
        return shlex.split(self.text, comments=True)


def commands_in(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [example for line in lines if (example := Example("bash", line)).words]


def examples_in(markdown):
    """An indented block, or one without a language, holds commands. What they print is to be fenced as `text`."""
    found = []
    for block in MarkdownIt().parse(markdown):
        if block.type in ("code_block", "fence"):
            language = LANGUAGES.get(block.info, block.info)
            if language == "bash":
                found += commands_in(block.content)
            elif language in ("python", "yaml"):
                found.append(Example(language, block.content))
    return found


def write_brief_settings(folder, sections=BRIEFLY):
    lines = []
    for section, settings in sections.items():
        lines += [f"[{section}]", *(f"{name} = {value}" for name, value in settings.items())]
    (folder / "luigi.cfg").write_text("\n".join(lines))


def write_files(folder):
    """Small, synthetic stand-ins for every input that the manual names."""
    write_brief_settings(folder)
    (folder / "brief.yaml").write_text(yaml.safe_dump(BRIEFLY["cyclegan"] | {"n_critic": 1}))
    for seed, (name, start, warmer) in enumerate([("observed", 1991, 0), ("historical", 1991, 2), ("future", 2071, 5)]):
        region = Region(seed, years=5, shape=(3, 4), start=start)
        tas = 283 + warmer - 8 * region.winter + 3 * region.weather()
        region.fields(tas=tas, pr=region.rain(0.4 + warmer / 20, 4)).to_netcdf(folder / f"{name}.nc")
    xr.load_dataset(folder / "observed.nc").coarsen(lon=2).mean().to_netcdf(folder / "reanalysis.nc")
    for model, bias in {"CanESM5": 0, "MIROC6": -3}.items():
        for experiment, name in {"historical": "historical", "ssp585": "future"}.items():
            (place := folder / "cmip6" / model / experiment).mkdir(parents=True)
            fields = xr.load_dataset(folder / f"{name}.nc")
            fields["tas"].values += bias
            fields.to_netcdf(place / "day.nc")
    for name, domain in {"icon": "sim", "cci": "obs"}.items():
        (folder / name).mkdir()
        _clouds(domain).to_netcdf(folder / name / "2010.nc")
    _clouds("obs").isel(time=[0, 1, 2, 5, 6]).to_netcdf(folder / "gappy.nc")
    shutil.make_archive(folder / "digits", "zip", write_bars(folder / "new", each=12))
    (folder / "tiles").mkdir()
    write_tiles(folder / "tiles" / "ESAvsICON.hdf5")


def _clouds(domain, names=("cwp", "lwp", "iwp"), steps=48, size=16):
    values = Scenes(domain, names, steps, size).read(0, steps).values
    coords = {
        "time": pd.date_range("2010-01-01", periods=steps, freq="3h"),
        "lat": ("lat", np.arange(size) + 30.0, {"units": "degrees_north"}),
        "lon": ("lon", np.arange(size) + 0.0, {"units": "degrees_east"}),
    }
    fields = {name: (tuple(coords), values[:, i], {"units": CLOUD[name]}) for i, name in enumerate(names)}
    return xr.Dataset(fields, coords)


def run_python(folder, *arguments):
    """Do as `python -m MODULE ...` or `python SCRIPT` would in `folder`. Returns what it printed, if it succeeds."""
    log = folder / ".printed"
    process = _FORKS.Process(target=_as_python, args=(folder, log, arguments))
    process.start()
    process.join(timeout=900)
    process.kill()
    assert process.exitcode == 0, f"python {shlex.join(arguments)}\n{log.read_text()}"
    return log.read_text()


def _as_python(folder, log, arguments):
    os.chdir(folder)
    os.environ["SCR"] = str(folder / "runs")
    luigi.configuration.add_config_path("luigi.cfg")
    with open(log, "w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if arguments[0] == "-m":
        sys.argv = list(arguments[1:])
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = list(arguments)
        runpy.run_path(arguments[0], run_name="__main__")
