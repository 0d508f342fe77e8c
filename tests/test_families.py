"""The contract that every trained family keeps."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline import DataError, DivergedError
from pipeline.datasets.channels import Channels
from pipeline.datasets.store import Store
from pipeline.models.families import FAMILIES
from pipeline.models.model_file import read_model
from pipeline.models.protocols import Predictor
from pipeline.tasks.train import TRAINERS
from tests.arrays import translate
from tests.helpers import TINY, TINY_SUPERVISED, build

REFERENCE = TINY | {"config": "reference", "pretrain": 0, "n_critic": 1, "lr": 1e-2, "const": 0.5}
# A family, its base settings, and another value of each setting that is to be tried on them.
CASES = {
    "cyclegan": ("cyclegan", TINY, {
        "seed": 1, "epochs": 3, "steps_per_epoch": -1, "batch_size": 3, "decay_start": 0.9, "ema_decay": 0.1,
        "clip_norm": 1e-3, "patch_size": 12, "conditions": "latitude", "df_gen": 5, "df_disc": 5, "noise_channels": 1,
        "lr": 1e-2, "disc_lr": 1e-1, "n_critic": 2, "gan_lambda": 0, "cycled_lambda": 5, "identity_lambda": 5,
        "sliced_lambda": 5, "spectrum_lambda": 0, "gradient_penalty_weight": 50, "gradient_penalty_every": 1,
        "precision": "bf16", "scaling": "minmax", "generator": "separable", "critic": "strided", "augment": "flip",
        "full": False, "dummy": True, "beta1": 0.9, "beta2": 0.1, "difference": "cells",
        "segmentation_consistency_lambda": 5,
    }),
    "reference": ("cyclegan", REFERENCE, {
        "normtype": "instancenorm", "drop": 0.5, "gen_groups": 2, "disc_groups": 2, "activation": "tanh", "clr": True,
        "pretrain": 1, "wstein": False, "identity_weights": {"lwp": 50}, "water_path_lambda": 1, "diagnose_clt": False,
        "reg": True, "gradient_penalty_mode": "gulrajani", "const": 1e-3, "precision": "fp16",
        "surrogate": {"width": 4},
    }),
    "supervised": ("supervised", TINY_SUPERVISED, {
        "seed": 1, "epochs": 3, "steps_per_epoch": 4, "batch_size": 3, "ema_decay": 0.9, "clip_norm": 1e-9,
        "precision": "bf16", "targets": "tsurf", "predictors": "cod,ptop", "conditions": "latitude", "domains": "sim",
        "granularity": "field", "label_count": 2, "patch_size": 4, "shuffle": False, "augment": "cutout",
        "network": "resnet9", "width": 5, "head": "mlp", "regression_loss": "l2", "finetune": False, "head_steps": 3,
        "optimizer": "SGD", "optimizer_args": {"eps": 1}, "weight_decay": 1, "lr": 1e-3, "final_lr": 1e-2,
        "milestones": "1,2", "target_lrs": "0.1", "exp_factor": 2, "lr_scheduler": "ConstantLR",
    }),
}  # fmt: skip
# These have tests of their own, in test_trainer.py and test_supervised.py.
TRIED_ELSEWHERE = {"patience", "problem", "class_edges", "valid_iters", "lr_scheduler_args", "plateau_metric"}


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


def train(case, folder, **settings):
    family, base, _ = CASES[case]
    return build(TRAINERS[family](folder=folder, **base | settings))


def applied(model_path, store_path):
    model = read_model(model_path).model
    with Store(store_path) as store:
        source = Channels(store, "sim", "test", model.schema.names)
        if isinstance(model, Predictor):
            return model.predict(source.read(0, source.shape[0]), "sim")
        return np.stack(list(translate(model, source).values()))


def output(task):
    return applied(task.model_path, task.data.store_path)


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
    ("case", "name"), [(case, name) for case, (_, _, changes) in CASES.items() for name in changes]
)
def test_every_setting_changes_the_result(case, name, shared_folder):
    base, changed = train(case, shared_folder), train(case, shared_folder, **{name: CASES[case][2][name]})
    assert changed.run_folder != base.run_folder
    assert not np.array_equal(output(changed), output(base))


@pytest.mark.parametrize("case", CASES)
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
