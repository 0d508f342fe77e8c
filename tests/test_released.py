"""What each release stored and offered still works."""

import json
import shutil

import numpy as np
import pytest
from luigi.task_register import Register

from pipeline import TrainCycleGAN, TuneSweep
from pipeline.tuning.ledger import Ledger
from tests.families import applied
from tests.helpers import ROOT, TINY, build
from tests.regions import train
from tests.release import SMALL, interface
from tests.release_of_files import NAMED, TRAINERS, USES, adjusted, climates, first_target, write_files

RELEASES = sorted(path for path in (ROOT / "tests" / "released").iterdir() if path.is_dir())
FIXED_BY_DESIGN = {"overwrite", "by_place", "holdout_period"}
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
@pytest.mark.parametrize("family", TRAINERS)
def test_a_model_of_dated_files_adjusts_as_it_did(release, family, use):
    with np.load(release / "files" / "outputs.npz") as outputs:
        assert_as_released(adjusted(release / "files" / f"{family}.pt", use), outputs[f"{family}-{use}"], use)


@pytest.mark.parametrize("family", TRAINERS)
def test_the_first_edition_trains_what_the_release_did(release, family, tmp_path):
    task = train(tmp_path, *climates()[:2], family, edition=1, **TRAINERS[family][1])
    with np.load(release / "files" / "outputs.npz") as outputs:
        assert_as_released(adjusted(task.model_path, "default"), outputs[f"{family}-default"], family)


@pytest.mark.parametrize("case", NAMED)
def test_a_command_finds_the_work_that_the_release_began_and_otherwise_takes_a_new_name(
    release, case, tmp_path, caplog
):
    write_files(tmp_path)
    released = json.loads((release / "files" / "names.json").read_text())[case]
    new = first_target(case, tmp_path)
    assert new != released == first_target(case, tmp_path, edition=1)
    (folder := tmp_path.joinpath("runs", *released.split("/")[:2])).mkdir(parents=True)
    if "sweep" in case:
        Ledger(folder.name.split("-")[1], "score", "max", 9).write(folder / "ledger.json")
    assert first_target(case, tmp_path) == released
    assert "add --edition 2" in caplog.text
    assert first_target(case, tmp_path, edition=2) == new


def test_a_new_sweep_does_not_reuse_a_released_run(release, tmp_path):
    old = build(TrainCycleGAN(**TINY, edition=1, folder=tmp_path))
    assert TrainCycleGAN(**TINY, folder=tmp_path).run_folder == old.run_folder
    assert TuneSweep(**TINY, folder=tmp_path).plan.runs.name({}) != old.run_folder.path.name


@pytest.mark.parametrize("how", ["extend", "init_from", "resume"])
def test_a_run_that_goes_on_from_a_released_one_keeps_its_edition(release, tmp_path, how):
    old = build(TrainCycleGAN(**TINY, edition=1, folder=tmp_path)).run_folder
    old.config.write_text(old.config.read_text().replace("edition: 1\n", ""))
    longer = TrainCycleGAN(**TINY | {"epochs": 3, how: how == "resume" or old.path}, folder=tmp_path)
    assert build(longer).recorded_settings()["edition"] == 1
    assert ("from step 6" in longer.run_folder.log.read_text()) == (how != "init_from")


def test_no_abbreviated_flag_has_become_ambiguous(release):
    offered = interface()
    luigis = [name for _, is_bare, name, _ in Register.get_all_params() if is_bare]
    for task, flags in json.loads((release / "interface.json").read_text()).items():
        for new in set(offered[task]) - set(flags) - FIXED_BY_DESIGN if "dry_run" in flags else ():
            for prefix in (new[:length] for length in range(1, len(new) + 1)):
                assert sum(flag.startswith(prefix) for flag in (*flags, *luigis)) != 1, (task, new, prefix)


def test_a_checkpoint_is_trained_on(release, tmp_path):
    settings = TINY | SMALL | {"until_epoch": None, "folder": tmp_path}
    task = TrainCycleGAN(**settings, edition=1)
    for name, path in (("state.pt", task.run_folder.state), ("store.h5", task.data.store_path)):
        path.parent.mkdir(parents=True)
        shutil.copy(release / name, path)
    assert "from step 3 to 6" in build(TrainCycleGAN(**settings)).run_folder.log.read_text()


def test_a_ledger_opens_with_its_trials(release):
    ledger = Ledger.read(release / "ledger.json")
    assert len(ledger.trials) == 3
    assert ledger.best().status == "finished"
