"""The contract that every trained family keeps."""

import csv
import shutil

import numpy as np
import pytest
import torch

from pipeline import DataError, DivergedError
from pipeline.datasets.store import Store
from pipeline.models.families import FAMILIES
from pipeline.models.model_file import read_model
from pipeline.tasks.train import TRAINERS
from tests.arrays import translate
from tests.helpers import TINY, build

# For each family, another value of every setting that is hashed.
CHANGES = {
    "cyclegan": {
        "seed": 1, "epochs": 3, "steps_per_epoch": 4, "batch_size": 3, "decay_start": 0.1, "ema_decay": 0.1,
        "clip_norm": 1e-3, "patch_size": 12, "conditions": "latitude", "df_gen": 5, "df_disc": 5, "noise_channels": 1,
        "lr": 1e-2, "disc_lr": 1e-1, "n_critic": 2, "gan_lambda": 0, "cycled_lambda": 5, "identity_lambda": 5,
        "sliced_lambda": 5, "spectrum_lambda": 0, "gradient_penalty_weight": 50, "gradient_penalty_every": 1,
    },
}  # fmt: skip
TRAINED = [name for name, family in FAMILIES.items() if family.recipe]


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


def train(family, folder, **settings):
    return build(TRAINERS[family](folder=folder, **TINY | settings))


def output(task):
    with Store(task.data.store_path) as store:
        adapted = translate(read_model(task.model_path).translator, store.source("sim", "test"))
    return np.stack(list(adapted.values()))


def history(task):
    with task.run_folder.history.open() as file:
        return [{key: value for key, value in row.items() if key != "seconds"} for row in csv.DictReader(file)]


@pytest.mark.parametrize("family", TRAINED)
def test_resumed_equals_uninterrupted(family, tmp_path):
    straight = train(family, tmp_path / "straight", epochs=4)
    paused = train(family, tmp_path / "paused", epochs=4, until_epoch=2)
    assert len(history(paused)) == 2
    torch.rand(7)  # the caller's random state does not matter
    resumed = train(family, tmp_path / "paused", epochs=4)
    assert "from step 6" in resumed.run_folder.log.read_text()
    assert history(resumed) == history(straight)
    np.testing.assert_array_equal(output(resumed), output(straight))


@pytest.mark.parametrize("family", TRAINED)
def test_a_deleted_output_is_restored(family, tmp_path):
    early = train(family, tmp_path, until_epoch=1)
    final = train(family, tmp_path)
    expected = output(early), output(final), history(final)
    for path in (early.model_path, final.model_path, final.run_folder.history):
        path.unlink()
        train(family, tmp_path, until_epoch=1)
        train(family, tmp_path)
        np.testing.assert_equal((output(early), output(final), history(final)), expected)


@pytest.mark.parametrize("family", TRAINED)
@pytest.mark.parametrize(("variables", "channels"), [("lwp", 1), (None, 9)])
def test_the_model_file_stands_alone(family, tmp_path, variables, channels):
    task = train(family, tmp_path / "work", variables=variables)
    with Store(task.data.store_path) as store:
        fields = dict(
            zip(store.schema.names, store.source("sim", "test").read(0, 2).values.swapaxes(0, 1), strict=True)
        )
    copy = shutil.copy(task.model_path, tmp_path / "model.pt")
    shutil.rmtree(tmp_path / "work")
    assert torch.load(copy, weights_only=True)["family"] == family
    adapted = translate(read_model(copy).translator, fields)
    assert len(adapted) == channels
    assert all(np.isfinite(values).all() for values in adapted.values())


@pytest.mark.parametrize("family", TRAINED)
def test_every_hashed_setting_is_tried_here_or_with_the_trainer(family):
    tried_elsewhere = {"processes", "start_from", "extend_from", "init_from"}
    assert FAMILIES[family].config().hashed().keys() - tried_elsewhere == CHANGES[family].keys()


@pytest.mark.parametrize(("family", "name"), [(family, name) for family in TRAINED for name in CHANGES[family]])
def test_every_setting_changes_the_result(family, name, shared_folder):
    base, changed = train(family, shared_folder), train(family, shared_folder, **{name: CHANGES[family][name]})
    assert changed.run_folder != base.run_folder
    assert not np.array_equal(output(changed), output(base))


@pytest.mark.parametrize("family", TRAINED)
def test_divergence_is_an_error_and_writes_no_model(family, tmp_path):
    with pytest.raises(DivergedError, match="diverged in epoch 1"):
        train(family, tmp_path, lr=1e30)
    assert not list(tmp_path.rglob("model.pt"))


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
