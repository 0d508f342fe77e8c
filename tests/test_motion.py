"""The default frame model: its first guess, what it learns, holes, and the baselines that it offers."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.ndimage import gaussian_filter

import pipeline
from pipeline import ConfigError, FillGaps, Report, TrainFrameModel, TuneSweep
from pipeline.adjusting.holes import survey
from pipeline.datasets.source import ArraySource, Timeline
from pipeline.evaluation.records import read_record
from pipeline.models.frames.interpolation import Interpolator
from pipeline.models.frames.neighbours import Neighbours
from tests.conformance import cf_problems
from tests.helpers import build
from tests.regions import Region, rms

BRIEF = {"family": "frames", "epochs": 1, "steps_per_epoch": 150, "width": 16, "blocks": 1, "lr": 1e-2, "threads": 1}


def drifting(steps, speed):
    """A frozen pattern, which moves so many cells along x in each step."""
    pattern = gaussian_filter(np.random.default_rng(0).normal(size=(64, 256)), 2, mode="wrap")
    return np.stack([np.roll(pattern, speed * t, axis=1)[None, :, :96] for t in range(steps)]).astype("f4") / float(
        pattern.std()
    )


@pytest.mark.parametrize(
    ("known", "speed"), [([0, 1, 5, 6], 4), ([0, 1, 5], -3), ([1, 5], 4), ([1, 2], 2), ([4, 5], 2)], ids=str
)
def test_the_first_guess_follows_a_drift_from_whichever_frames_are_known(known, speed):
    truth = drifting(7, speed)
    frames = np.where(np.isin(np.arange(7), known)[:, None, None, None], truth, np.nan)
    interpolator = Interpolator(Neighbours.of(frames, 3), 0)
    errors = [rms((guess.blend - truth[3, 0])[:, 4:-4]) for guess in (interpolator.advected, interpolator.still)]
    assert errors[0] < 0.15 * errors[1]


@settings(derandomize=True, deadline=None)
@given(arrays(bool, (8, 1, 1, 2)), arrays(int, 8, elements=st.integers(1, 3)), st.integers(1, 4))
def test_a_hole_is_a_cell_that_a_nearby_step_has(is_known, gaps, reach):
    positions = np.cumsum(gaps) - gaps[0]
    has_values, has_holes = survey(ArraySource(np.where(is_known, 1, np.nan), Timeline.unknown(8)), positions, reach)
    nearby = [is_known[np.abs(positions - now) <= reach].any(axis=0) for now in positions]
    np.testing.assert_array_equal(has_values, is_known.any(axis=(1, 2, 3)))
    np.testing.assert_array_equal(has_holes, has_values & (nearby & ~is_known).any(axis=(1, 2, 3)))


def month(seed):
    """Hourly, with terrain, a daily cycle that is stronger in the east, and one cell of sea."""
    region = Region(seed, years=1, shape=(8, 12), freq="h")
    terrain = np.random.default_rng(9).normal(0, 3, region.shape)
    terrain[0, 0] = np.nan
    tas = 280 + terrain + 6 * region.east * np.sin(2 * np.pi * region.hour / 24) + region.weather(days=2)
    return region.fields(tas=tas).isel(time=slice(24 * 30))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    fitted = pipeline.fit(None, month(0), **BRIEF | {"steps_per_epoch": 400})
    fitted.save(tmp_path_factory.mktemp("model") / "model.pt")
    return fitted


@pytest.fixture(scope="module")
def truth():
    return month(1).isel(time=slice(62))


def gappy(series):
    return series.isel(time=np.arange(series.sizes["time"]) % 5 < 2)


def test_each_step_from_a_blend_to_the_network_lowers_the_error(model, truth):
    errors = {
        way: rms((model.fill_gaps(gappy(truth), instead=way) - truth)["tas"]) for way in ("linear", "anomalies", None)
    }
    assert errors[None] < 0.8 * errors["anomalies"] < 0.7 * errors["linear"]
    blend = gappy(truth).interp(time=truth["time"])["tas"]
    np.testing.assert_allclose(model.fill_gaps(gappy(truth), instead="linear")["tas"], blend, atol=1e-3)


def test_members_average_to_the_mean_and_their_spread_is_about_its_error(model, truth):
    mean = model.fill_gaps(gappy(truth))["tas"]
    members, bold = (model.fill_gaps(gappy(truth), decoding="top_k", members=2, temperature=t)["tas"] for t in (1, 2))
    np.testing.assert_allclose(members.mean("member"), mean, atol=1e-3)
    assert 0.8 < rms(members - mean) / rms(mean - truth["tas"]) < 1.25
    assert rms(bold - mean) == pytest.approx(2 * rms(members - mean), rel=0.01)


def test_a_part_of_the_map_keeps_its_terrain_and_other_places_get_a_warning(model, truth, caplog):
    part = truth.isel(lon=slice(5, None), lat=slice(None, None, -1))
    whole = model.fill_gaps(gappy(truth), instead="anomalies")["tas"].sel(lon=part["lon"], lat=part["lat"])
    np.testing.assert_allclose(model.fill_gaps(gappy(part), instead="anomalies")["tas"], whole, atol=1e-3)
    assert "lies elsewhere" not in caplog.text
    far = part.assign_coords(lat=part["lat"].copy(data=part["lat"] - 60))
    assert rms((model.fill_gaps(gappy(far)) - far)["tas"]) < 1
    assert "lies elsewhere" in caplog.text


def test_holes_are_filled_and_flagged_and_given_cells_come_back_exactly(model, truth, tmp_path):
    holed = truth.copy(deep=True)
    holed["tas"][[0, 10, 20, 21], :, 4:7] = np.nan
    holed["tas"][30:, 5, 5] = np.nan  # for good
    holed.to_netcdf(tmp_path / "holed.nc")
    build(FillGaps(model=model.path, input_path=tmp_path / "holed.nc", output_path=tmp_path / "full.nc"))
    full = xr.load_dataset(tmp_path / "full.nc")
    np.testing.assert_array_equal(full["tas"].where(holed["tas"].notnull()), holed["tas"])
    assert np.flatnonzero(full["filled"] == 3).tolist() == [0, 10, 20, 21, 30, 31, 32, 33]
    assert full["tas"][34:, 5, 5].isnull().all()
    assert full["tas"][:, 0, 0].isnull().all()
    errors = (full - truth)["tas"][[0, 10, 20, 21], :, 4:7]
    assert errors.notnull().all()
    assert rms(errors) < 0.3
    assert not cf_problems(tmp_path / "full.nc")
    xr.testing.assert_equal(model.fill_gaps(holed, holes=False)["tas"], holed["tas"])


def test_a_model_that_lost_on_validation_data_offers_the_baseline(model, truth, tmp_path, caplog):
    model.fill_gaps(gappy(truth))
    assert "--instead" not in caplog.text
    pipeline.fit(None, month(0), **BRIEF | {"steps_per_epoch": 3, "lr": 1}).fill_gaps(gappy(truth), draws=2)
    assert "beat this model" in caplog.text
    assert "no effect on a model without tokens: draws" in caplog.text
    assert "by an advection" in model.fill_gaps(gappy(truth), instead="flow").attrs["sim2obs_methods"]
    with pytest.raises(ConfigError, match="decoding has no effect on a baseline"):
        model.fill_gaps(truth, instead="flow", decoding="top_k")


def test_rain_stays_dry_where_both_ends_are():
    rain = np.maximum(drifting(64, 1)[:, 0, :24, :32], 0)
    rain[:, 12:] = 0
    series = xr.Dataset(
        {"pr": (("time", "y", "x"), rain, {"units": "mm h-1"})},
        {"time": xr.date_range("2001", periods=64, freq="5min")},
    )
    fitted = pipeline.fit(None, series, **BRIEF | {"steps_per_epoch": 10}, split_blocks=8)
    members = fitted.fill_gaps(gappy(series)[{"time": slice(6)}], decoding="top_k", members=2)["pr"].transpose(
        "member", ...
    )
    assert members.min() == 0
    assert members[:, :, -4:].max() < 0.01 < members[:, 3, :12].max()


def test_the_report_sets_it_beside_every_baseline(tmp_path):
    month(0).to_netcdf(tmp_path / "month.nc")
    report = build(
        Report(**BRIEF | {"steps_per_epoch": 30}, obs=tmp_path / "month.nc", folder=tmp_path, test_samples=16)
    )
    errors = {
        name: own.get("relative_rmse", [0])[0]
        for name, own in read_record(report.evaluation.evaluation_path)["estimates"].items()
    }
    assert 0 < errors["model"] < errors["blend"]
    assert 0 < errors["anomalies"] < errors["blend"]
    assert "The optical flow has" in report.report_path.read_text()


def test_the_settings_of_the_other_architecture_are_refused():
    assert TrainFrameModel().prerequisite is None
    assert TrainFrameModel(config="ganime-frames").resolved()["architecture"] == "tokens"
    assert "remaining_frames" not in TuneSweep(family="frames").plan.space
    assert "remaining_frames" in TuneSweep(family="frames", architecture="tokens").plan.space
    with pytest.raises(ConfigError, match="no effect unless architecture is tokens"):
        TuneSweep(family="frames", space={"frames_before": [1, 2]})
    for idle in ({"heads": 2}, {"set": "vqgan.codes=8"}):
        with pytest.raises(ConfigError, match="no effect unless architecture is tokens"):
            TrainFrameModel(**idle)
