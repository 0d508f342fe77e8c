"""What each release stored and offered still works."""

import json
import shutil

import numpy as np
import pytest

from pipeline import TrainCycleGAN
from pipeline.tuning.ledger import Ledger
from tests.families import applied
from tests.helpers import ROOT, TINY, build
from tests.release import SMALL, interface
from tests.release_of_files import ADJUSTING, USES, adjusted

RELEASES = sorted(path for path in (ROOT / "tests" / "released").iterdir() if path.is_dir())
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_no_public_name_or_flag_is_gone(release):
    offered = interface()
    for name, members in json.loads((release / "interface.json").read_text()).items():
        assert set(members) <= set(offered[name]), name


def test_every_model_file_gives_the_same_output_on_the_stored_data(release):
    with np.load(release / "whole_outputs.npz") as outputs:
        for case, expected in outputs.items():
            assert_as_released(applied(release / f"{case}.pt", release / "store.h5"), expected, case)


def assert_as_released(found, expected, case):
    """Another CPU rounds otherwise, which can tip a rare cell over a threshold."""
    assert found.shape == expected.shape
    is_off = ~np.isclose(found, expected, rtol=1e-3, atol=1e-4 * np.nanstd(expected), equal_nan=True)
    assert is_off.mean() <= 0.001, case


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("family", ADJUSTING[:2])
def test_a_model_of_dated_files_adjusts_as_it_did(release, family, use):
    with np.load(release / "files" / "outputs.npz") as outputs:
        assert_as_released(adjusted(release / "files" / f"{family}.pt", use), outputs[f"{family}-{use}"], use)


def test_a_checkpoint_is_trained_on(release, tmp_path):
    settings = TINY | SMALL | {"until_epoch": None, "folder": tmp_path}
    task = TrainCycleGAN(**settings)
    for name, path in (("state.pt", task.run_folder.state), ("store.h5", task.data.store_path)):
        path.parent.mkdir(parents=True)
        shutil.copy(release / name, path)
    assert "from step 3 to 6" in build(TrainCycleGAN(**settings)).run_folder.log.read_text()


def test_a_ledger_opens_with_its_trials(release):
    ledger = Ledger.read(release / "ledger.json")
    assert len(ledger.trials) == 3
    assert ledger.best().status == "finished"
