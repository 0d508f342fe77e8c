"""What each release stored and offered still works."""

import json
import shutil

import numpy as np
import pytest
import torch

from pipeline import ConfigError, TrainCycleGAN, load
from pipeline.config.yaml_text import dump_yaml
from pipeline.models.model_file import read_contents, read_model
from pipeline.tuning.ledger import Ledger
from tests.families import applied
from tests.helpers import ROOT, TINY, TINY_TRAINING, build
from tests.release import SMALL, interface
from tests.release_of_files import ADJUSTING, FILES, USES, adjusted, climates, write_files

RELEASES = sorted(path for path in (ROOT / "tests" / "released").iterdir() if path.is_dir())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(params=RELEASES[1:], ids=lambda path: path.name)
def files(request):
    """Of the releases that fit by place."""
    return request.param / "files"


def test_no_public_name_or_flag_is_gone(release):
    offered = interface()
    for name, members in json.loads((release / "interface.json").read_text()).items():
        assert set(members) - {"edition"} <= set(offered[name]), name


def test_every_model_file_gives_the_same_output_on_the_stored_data(release):
    with np.load(release / "whole_outputs.npz") as outputs:
        for case, expected in outputs.items():
            found = applied(release / f"{case}.pt", release / "store.h5")
            if release.name == "0.1.0" and case in ADJUSTING:
                assert_as_released_but_for_noise(found, expected, case)
            else:
                assert_as_released(found, expected, case)


def assert_as_released(found, expected, case):
    """Another CPU rounds otherwise, which can tip a rare cell over a threshold."""
    assert found.shape == expected.shape
    is_off = ~np.isclose(found, expected, rtol=1e-3, atol=1e-4 * np.nanstd(expected), equal_nan=True)
    assert is_off.mean() <= 0.001, case


def assert_as_released_but_for_noise(found, expected, case):
    """Release 0.1.0 drew other noise. A consistency model makes most of its small scales of that."""
    assert np.array_equal(np.isnan(found), np.isnan(expected)), case
    for new, old in zip(found, expected, strict=True):
        tolerance = (0.2 if case == "calibrated" else 0.01) * float(np.nanstd(old))
        assert [np.nanmean(new), np.nanstd(new)] == pytest.approx([np.nanmean(old), np.nanstd(old)], abs=tolerance)
        assert case == "calibrated" or np.nanstd(new - old) < 0.25 * np.nanstd(old)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("family", ADJUSTING[:2])
def test_a_model_of_dated_files_adjusts_as_it_did(release, family, use):
    with np.load(release / "files" / "outputs.npz") as outputs:
        found, expected = adjusted(release / "files" / f"{family}.pt", use), outputs[f"{family}-{use}"]
    if release.name == "0.2.0" and use != "plain":
        # That release gave a short input a change of its mean. Now it has the training climate, as under "plain".
        return assert_same_weather(found, expected)
    draws_noise = family == "cyclegan" or use == "reversed"  # which has to order dry days that become wet
    (assert_as_released_but_for_noise if draws_noise else assert_as_released)(found, expected, use)


def assert_same_weather(found, expected):
    assert np.isfinite(found).all()
    assert np.corrcoef(found[0].ravel(), expected[0].ravel())[0, 1] > 0.9


def test_a_model_of_dated_files_gives_the_observed_climate_and_keeps_a_warming(release):
    sim, obs, _ = climates()
    future = sim.copy(data={"tas": sim.tas + 4, "pr": sim.pr * 1.3})
    for family in ADJUSTING[: 2 if release.name == "0.1.0" else None]:
        found = load(release / "files" / f"{family}.pt").adjust(future)
        assert float(found.tas.mean() - obs.tas.mean()) == pytest.approx(4, abs=0.3)
        assert float(found.pr.mean() / obs.pr.mean()) == pytest.approx(1.3, rel=0.05)


def test_a_model_is_scored_on_the_steps_that_it_held_out(release):
    model = release / "files" / "quantile.pt"
    settings = read_model(model).settings
    assert "edition" not in settings
    assert settings["by_place"] == ("no" if release.name == "0.1.0" else "auto")


def test_the_recorded_settings_of_a_run_still_serve(release, tmp_path):
    settings = torch.load(release / "cyclegan.pt")["settings"]
    (run := tmp_path / "run").mkdir()
    (run / "config.yaml").write_text(dump_yaml(settings))
    shutil.copy(release / "state.pt", run / "state.pt")
    for task in (TrainCycleGAN(config=run / "config.yaml"), TrainCycleGAN(**TINY | SMALL, init_from=run)):
        assert task.resolved()["df_gen"] == settings["df_gen"]
    with pytest.raises(ConfigError, match="no setting 'edition'"):
        TrainCycleGAN(set="edition=1")


def test_a_checkpoint_is_trained_on(release, tmp_path):
    settings = TINY | SMALL | {"until_epoch": None, "folder": tmp_path}
    task = TrainCycleGAN(**settings)
    for name, path in (("state.pt", task.run_folder.state), ("store.h5", task.data.store_path)):
        path.parent.mkdir(parents=True)
        shutil.copy(release / name, path)
    assert "from step 3 to 6" in build(TrainCycleGAN(**settings)).run_folder.log.read_text()


@pytest.mark.parametrize("family", ["tgan", "frames"])
def test_a_model_of_one_side_by_place_gives_the_same_output(files, family):
    with np.load(files / "outputs.npz") as outputs:
        assert_as_released(applied(files / f"{family}.pt", files / "store.h5"), outputs[family], family)


def test_a_checkpoint_by_place_is_trained_on(files, tmp_path):
    write_files(tmp_path)
    settings = {key: tmp_path / name for key, name in FILES.items()} | TINY_TRAINING | {"seed": 1, "folder": tmp_path}
    task = TrainCycleGAN(**settings | {"lr": 1e-9})
    for name, path in (("state.pt", task.run_folder.state), ("store.h5", task.data.store_path)):
        path.parent.mkdir(parents=True)
        shutil.copy(files / name, path)
    stored = torch.load(files / "state.pt")["parts"]["generator"]["sim2obs.shared"]
    learned = read_contents(build(task).model_path)["directions"]["sim2obs"]["learned"]["all years"]["weights"]
    assert stored[:, :8].abs().min() > 1e-5
    np.testing.assert_allclose(learned["shared"][:, :8], stored[:, :8], atol=1e-6)  # the weights on the neighbours


def test_a_ledger_opens_with_its_trials(release):
    ledger = Ledger.read(release / "ledger.json")
    assert len(ledger.trials) == 3
    assert ledger.best().status == "finished"
