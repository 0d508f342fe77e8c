"""The contract that every trained family keeps."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline import DataError, DivergedError
from pipeline.models.families import FAMILIES
from pipeline.models.model_file import read_model
from pipeline.tuning.space import Choice, parse_space
from tests.families import CASES, TRIED_ELSEWHERE, TRIED_WITH, applied, train

LEAST_EFFECT = 1e-3  # about ten thousand roundings of a float32


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


def output(task):
    return applied(task.model_path, task.data.store_path)


def effect(before, after):
    """The largest change of a value, as a share of its own size plus the typical one."""
    return np.max(np.abs(after - before) / (np.abs(before) + np.abs(before).mean()))


def history(task):
    with task.run_folder.history.open() as file:
        return [{key: value for key, value in row.items() if key != "seconds"} for row in csv.DictReader(file)]


@pytest.mark.parametrize("case", CASES)
def test_resumed_equals_uninterrupted(case, tmp_path):
    straight = train(case, tmp_path / "straight", epochs=4)
    paused = train(case, tmp_path / "paused", epochs=4, until_epoch=2)
    assert len(history(paused)) == 2
    torch.rand(7)  # the caller's random state does not matter
    resumed = train(case, tmp_path / "paused", epochs=4)
    assert "from step 6" in resumed.run_folder.log.read_text()
    assert history(resumed) == history(straight)
    np.testing.assert_array_equal(output(resumed), output(straight))


@pytest.mark.parametrize("case", CASES)
def test_a_deleted_output_is_restored(case, tmp_path):
    early = train(case, tmp_path, until_epoch=1)
    final = train(case, tmp_path)
    expected = output(early), output(final), history(final)
    for path in (early.model_path, final.model_path, final.run_folder.history):
        path.unlink()
        train(case, tmp_path, until_epoch=1)
        train(case, tmp_path)
        np.testing.assert_equal((output(early), output(final), history(final)), expected)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("variables", "channels"), [("lwp", 1), (None, 9)])
def test_the_model_file_stands_alone(case, tmp_path, variables, channels):
    predicts = {"targets": "rlut"} if case == "supervised" else {}
    task = train(case, tmp_path / "work", variables=variables, **predicts)
    expected, copies = (
        output(task),
        [Path(shutil.copy(path, tmp_path)) for path in (task.model_path, task.data.store_path)],
    )
    shutil.rmtree(tmp_path / "work")
    assert torch.load(copies[0], weights_only=True)["family"] == CASES[case][0]
    assert len(read_model(copies[0]).model.schema.names) == channels
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(applied(*copies), expected)


@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.recipe])
def test_every_hashed_setting_is_tried(family):
    tried = {name for its_family, _, changes in CASES.values() if its_family == family for name in changes}
    assert not FAMILIES[family].config().hashed().keys() - tried - TRIED_ELSEWHERE


@pytest.mark.parametrize(
    ("case", "name"),
    [
        pytest.param(case, name, marks=() if case == "cyclegan" else pytest.mark.slow)
        for case, (_, _, changes) in CASES.items()
        for name in changes
    ],
)
def test_every_setting_changes_the_result(case, name, shared_folder):
    further = TRIED_WITH.get((case, name), {})
    base, changed = (train(case, shared_folder, **further | own) for own in ({}, {name: CASES[case][2][name]}))
    assert changed.run_folder != base.run_folder
    before, after = output(base), output(changed)
    assert np.isfinite(before).all()
    assert np.isfinite(after).all()
    assert before.shape != after.shape or effect(before, after) > LEAST_EFFECT


@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.recipe])
def test_the_search_space_gives_valid_settings(family):
    base, rng = FAMILIES[family].config(), np.random.default_rng(0)
    space = parse_space(FAMILIES[family].space, base)
    points = [
        {name: d.value(rng.random() * (len(d.options) if isinstance(d, Choice) else 1)) for name, d in space.items()}
        for _ in range(50)
    ]
    assert len({base.parse(base.plain() | point).model_dump_json() for point in points}) == 50


@pytest.mark.parametrize(
    "case", [case for case in CASES if case != "truncated"]
)  # EDM2 normalises its weights, and so stays finite
def test_divergence_is_an_error_and_writes_no_model(case, tmp_path):
    with pytest.raises(DivergedError, match="diverged in epoch 1"):
        train(case, tmp_path, lr=1e30)
    assert not list(tmp_path.glob(f"runs/{CASES[case][0]}-default-*/*/model.pt"))


def test_damaged_foreign_and_newer_model_files_are_refused(shared_folder, tmp_path):
    good = train("cyclegan", shared_folder).model_path
    content = good.read_bytes()
    middle = len(content) // 2
    (tmp_path / "cut.pt").write_bytes(content[:middle])
    (tmp_path / "flipped.pt").write_bytes(content[:middle] + b"\xff" * 300 + content[middle + 300 :])
    torch.save(torch.nn.Linear(1, 1), tmp_path / "pickled.pt")
    torch.save({"weight": torch.ones(1)}, tmp_path / "foreign.pt")
    torch.save(torch.load(good) | {"format": 99}, tmp_path / "newer.pt")
    causes = {"cut": "damaged", "flipped": "damaged", "pickled": "not a", "foreign": "not a", "newer": "Upgrade"}
    for name, cause in causes.items():
        with pytest.raises(DataError, match=f"{name}.pt.*{cause}"):
            read_model(tmp_path / f"{name}.pt")
