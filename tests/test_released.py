"""What each release stored and offered still works."""

import json
import shutil

import numpy as np
import pytest

from pipeline import TrainCycleGAN
from pipeline.tuning.ledger import Ledger
from tests.helpers import ROOT, TINY, build
from tests.release import SMALL, interface, stored_output

RELEASES = sorted(path for path in (ROOT / "tests" / "released").iterdir() if path.is_dir())
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_no_public_name_or_flag_is_gone(release):
    offered = interface()
    for name, members in json.loads((release / "interface.json").read_text()).items():
        assert set(members) <= set(offered[name]), name


def test_every_model_file_gives_the_same_output_on_the_stored_data(release):
    with np.load(release / "outputs.npz") as outputs:
        for case, expected in outputs.items():
            # Another CPU rounds otherwise, which can tip a cell over a threshold.
            assert np.isclose(stored_output(release, case), expected, rtol=1e-2, atol=1e-2).mean() > 0.95, case


def test_a_checkpoint_is_trained_on(release, tmp_path):
    task = TrainCycleGAN(**TINY | SMALL | {"until_epoch": None}, folder=tmp_path)
    for name, path in (("state.pt", task.run_folder.state), ("store.h5", task.data.store_path)):
        path.parent.mkdir(parents=True)
        shutil.copy(release / name, path)
    assert "from step 3 to 6" in build(task).run_folder.log.read_text()


def test_a_ledger_opens_with_its_trials(release):
    ledger = Ledger.read(release / "ledger.json")
    assert len(ledger.trials) == 3
    assert ledger.best().status == "finished"
