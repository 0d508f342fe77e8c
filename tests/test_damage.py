"""A store that cannot be written, or that was damaged since, gives a message and never a wrong result."""

import subprocess
import sys

import numpy as np
import pytest

from pipeline import DataError, PrepareData
from pipeline.datasets.store import WHOLE, Store
from tests.fields import maps, save
from tests.helpers import build, environment

WITH_LITTLE_SPACE = """
import resource, sys, pipeline
for size in (1, 3, 6, 20, 100):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size * 1024, -1))
    try:
        pipeline.fit(sys.argv[1], sys.argv[1], family="quantile", folder=sys.argv[2])
    except pipeline.Sim2ObsError as error:
        print(error)
"""


@pytest.fixture
def fields(tmp_path):
    return save(maps(steps=400), tmp_path / "a.nc")


def test_a_full_disk_gives_a_message_however_early_it_is_met(fields, tmp_path):
    command = [sys.executable, "-c", WITH_LITTLE_SPACE, fields, tmp_path / "runs"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.count("store.h5: cannot write it")) == (0, 5)
    assert "Traceback" not in done.stderr


def contents(path):
    with Store(path) as store:
        sources = [store.source(domain, WHOLE) for domain in store.domains]
        arrays = [array for each in sources for array in (each.read(0, 400).values, each.timeline.days, each.blocks)]
        return [*arrays, store.transforms.marginals["obs"].quantiles]


def test_no_zeroed_page_of_a_store_goes_unnoticed(fields, tmp_path):
    path = build(PrepareData(sim=fields, obs=fields, folder=tmp_path, threads=1)).store_path
    sound, wanted, refused = path.read_bytes(), contents(path), 0
    for start in range(0, len(sound) - 4096, 4096):
        (copy := tmp_path / f"{start}.h5").write_bytes(sound[:start] + bytes(4096) + sound[start + 4096 :])
        try:
            assert all(map(np.array_equal, contents(copy), wanted))
        except DataError as error:
            refused += "Delete it" in str(error)
    assert refused > 0.9 * len(sound) / 4096 - 1
