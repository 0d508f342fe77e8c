"""The yardsticks of the benchmarks."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from benchmarks import classical, exam_scenes, referee

SHARED = os.environ.get("SIM2OBS_SHARED")


@pytest.mark.skipif(not SHARED, reason="SIM2OBS_SHARED is not set")
def test_scenes_and_scores_are_those_of_the_originals(tmp_path):
    scenes, original = (runpy.run_path(str(Path(SHARED, "exam", name))) for name in ("scenes.py", "referee.py"))
    exam_scenes.write(tmp_path, tiles=3, seed=5, test_tiles=3)
    rng = np.random.default_rng(5)
    for name, view in (("sim", "model_view"), ("obs", "satellite_view")):
        xr.testing.assert_equal(
            xr.load_dataset(tmp_path / f"{name}.nc"), scenes["scenes"](scenes[view], 3, rng, "2001")
        )
    fields = [referee.load(tmp_path / f"{name}.nc", referee.CLOUD) for name in ("sim", "obs_test", "obs")]
    assert referee.score(*fields) == original["score"](*fields)


@pytest.mark.parametrize(("simulated", "observed"), [(0.7, 0.3), (0.3, 0.7)])
def test_the_peers_get_the_observed_share_of_zeros(simulated, observed):
    rng = np.random.default_rng(1)
    sim, obs, new = ({"pr": np.maximum(rng.random((20, 30, 30)) - dry, 0)} for dry in (simulated, observed, simulated))
    adjusted = classical.adjust(lambda hist, ref, test, rng, seconds: test, sim, obs, new)
    assert (adjusted["pr"] == 0).mean() == pytest.approx(observed, abs=0.02)
