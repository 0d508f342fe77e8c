"""An input that is rewritten with its size and time stamp kept is noticed, and what came of it is set aside."""

import os
import shutil
import time

import luigi
import numpy as np
import pytest

import pipeline
from pipeline import ApplyModel, DataError, Evaluate, FitQuantileMapping, PrepareData, TrainCycleGAN
from pipeline.datasets import staging
from pipeline.training.shared_stages import shared_stage
from pipeline.workflow import staleness
from pipeline.workflow.status import status
from tests.cluster import require_isolation
from tests.fields import apply, load, maps, save
from tests.helpers import TINY_TRAINING, build


def rewrite(path, change):
    """As `cp -p` or `rsync -t` can."""
    before = path.stat()
    change()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def warm(path, mean=300):
    rewrite(path, lambda: save(maps(steps=24, seed=1, mean=mean), path))


@pytest.fixture
def data(tmp_path):
    sim, obs = (save(maps(steps=24, seed=seed), tmp_path / f"{name}.nc") for seed, name in enumerate(["sim", "obs"]))
    return {"sim": sim, "obs": obs, "folder": tmp_path / "work", "threads": 1}


def adapted_mean(**settings):
    return float(load(build(ApplyModel(**settings)).outputs.path)["tas"].mean())


def test_all_that_came_of_a_rewritten_input_is_made_again_under_the_same_names(data, tmp_path, caplog):
    applying = data | {"family": "quantile", "input_path": data["sim"], "output_path": tmp_path / "out.nc"}
    assert adapted_mean(**applying) == pytest.approx(280, abs=1)
    for mean, suffix in ((300, ""), (320, ".2")):
        model = FitQuantileMapping(**data).model_path
        before = model.read_bytes()
        warm(data["obs"], mean)
        assert "outdated" in status(data["folder"])
        assert adapted_mean(**applying) == pytest.approx(mean, abs=1)
        assert FitQuantileMapping(**data).model_path == model
        aside = data["folder"] / "outdated" / "runs" / f"{model.parents[1].name}{suffix}"
        assert (aside / model.parent.name / "model.pt").read_bytes() == before
        assert f"{data['obs']} was rewritten, so {model.parents[1]} is outdated. It is now {aside}." in caplog.text


def test_a_paused_run_does_not_go_on_with_other_data_even_if_its_store_is_gone(data):
    settings = data | TINY_TRAINING | {"patch_size": 4}
    build(TrainCycleGAN(**settings, until_epoch=1))
    shutil.rmtree(data["folder"] / "data")
    warm(data["obs"])
    assert "from step 0 to 6" in build(TrainCycleGAN(**settings)).run_folder.log.read_text()
    assert list(data["folder"].glob("outdated/runs/*/state.pt"))


def test_resume_does_not_extend_an_outdated_run(data):
    settings = data | TINY_TRAINING | {"patch_size": 4}
    build(TrainCycleGAN(**settings))
    longer = settings | {"epochs": 3, "resume": True}
    assert TrainCycleGAN(**longer).training.extend
    warm(data["obs"])
    assert not TrainCycleGAN(**longer).training.extend


def test_a_named_sweep_starts_afresh(data):
    require_isolation()
    settings = data | TINY_TRAINING | {"patch_size": 4, "epochs": 1, "num_samples": 1, "resamples": 20, "name": "mine"}
    before = build(pipeline.TuneSweep(**settings)).plan.folder.model.read_bytes()
    warm(data["obs"])
    with pytest.raises(pipeline.ConfigError, match=r"outdated.*Run TuneSweep again"):
        pipeline.Report(sweep="mine", folder=data["folder"])
    assert build(pipeline.TuneSweep(**settings)).plan.folder.model.read_bytes() != before
    assert (data["folder"] / "outdated" / "sweeps" / "mine" / "model.pt").read_bytes() == before


def test_the_scores_of_a_model_file_follow_the_data(data, tmp_path):
    model = shutil.copy(build(FitQuantileMapping(**data)).model_path, tmp_path)
    before = build(Evaluate(**data, model=model, resamples=20)).evaluation_path.read_text()
    warm(data["obs"])
    assert build(Evaluate(**data, model=model, resamples=20)).evaluation_path.read_text() != before


def test_labels_and_the_chunks_of_a_zarr_store_count(data, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("time,label\n2001-01-01,a\n")
    maps(steps=24).to_zarr(store := tmp_path / "obs.zarr", consolidated=False, zarr_format=2)
    settings = data | {"obs": store, "labels": str(labels)}
    for path, old, new in ((labels, ",a", ",b"), (store / "tas" / ".zattrs", '"K"', '"k"')):
        task = build(PrepareData(**settings))
        rewrite(path, lambda path=path, old=old, new=new: path.write_text(path.read_text().replace(old, new)))
        assert not task.complete()


@pytest.mark.parametrize("budget", [staleness.MOST_BYTES_READ, 1])
def test_an_output_follows_a_rewritten_input(data, tmp_path, monkeypatch, budget):
    monkeypatch.setattr(staleness, "MOST_BYTES_READ", budget)
    model = build(FitQuantileMapping(**data)).model_path
    applying = {"model": model, "input_path": data["obs"], "output_path": tmp_path / "out.nc", "threads": 1}
    before = adapted_mean(**applying)
    assert ApplyModel(**applying).complete()
    warm(data["obs"])
    assert adapted_mean(**applying) > before + 5


def test_an_output_follows_a_rewritten_model(data, tmp_path):
    model = shutil.copy(build(FitQuantileMapping(**data)).model_path, tmp_path / "model.pt")
    applying = {"model": model, "input_path": data["sim"], "output_path": tmp_path / "out.nc", "threads": 1}
    build(ApplyModel(**applying))
    rewrite(model, lambda: model.write_bytes(model.read_bytes()[::-1]))
    assert not ApplyModel(**applying).complete()


def test_the_same_bytes_again_or_other_permissions_change_nothing(data, tmp_path, caplog):
    applying = data | {"family": "quantile", "input_path": data["sim"], "output_path": tmp_path / "out.nc"}
    build(ApplyModel(**applying))
    data["sim"].chmod(0o600)
    shutil.copy2(data["obs"], tmp_path / "copy").replace(data["obs"])
    assert ApplyModel(**applying).complete()
    assert FitQuantileMapping(**data).complete()
    assert "touch" not in caplog.text


def bytes_read():
    with open("/proc/self/io") as counts:
        return int(counts.readline().split()[1])


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's count of the bytes read")
def test_a_terabyte_is_never_read_and_any_rewrite_of_it_counts(tmp_path):
    (huge := tmp_path / "huge.nc").touch()
    os.truncate(huge, 2**40)
    start = bytes_read()
    staleness.record_inputs(run := tmp_path / "run", [huge])
    assert not staleness.rewritten_inputs(run)
    time.sleep(0.02)  # the clock of a file system is coarse
    with huge.open("r+b", buffering=0) as file:
        file.seek(2**39 + 12345)
        rewrite(huge, lambda: file.write(b"!"))
    assert staleness.rewritten_inputs(run) == [huge]
    assert bytes_read() - start < 2**20


def test_a_users_subclass_may_require_any_luigi_task(data):
    class Download(luigi.ExternalTask):
        def output(self):
            return luigi.LocalTarget(data["obs"])

    class FitDownloaded(FitQuantileMapping):
        _visible_in_registry = False

        def requires(self):
            return [Download(), *super().requires()]

    assert build(FitDownloaded(**data)).data_files == [data["sim"], data["obs"]]


def test_a_dry_run_shows_it_and_moves_nothing(data, capsys):
    model = build(FitQuantileMapping(**data)).model_path
    warm(data["obs"])
    build(FitQuantileMapping(**data, dry_run=True))
    assert f"# to be made: {model}" in capsys.readouterr().out
    assert model.exists()


def test_an_input_that_changes_while_it_is_read_fails_the_task(data, monkeypatch):
    stage = staging.stage
    monkeypatch.setattr(staging, "stage", lambda *given: (stage(*given), warm(data["obs"])))
    with pytest.raises(DataError, match=r"obs\.nc was rewritten while PrepareData ran"):
        build(PrepareData(**data))
    monkeypatch.undo()
    model = pipeline.load(build(FitQuantileMapping(**data)).model_path)
    assert np.mean(model.adjust(maps())["tas"].values) == pytest.approx(300, abs=2)


def test_nothing_that_another_method_made_is_current(data, tmp_path, monkeypatch):
    model = build(FitQuantileMapping(**data)).model_path

    def names():
        output = apply(model, data["sim"], tmp_path / "out.nc")
        assert output.has_worked
        shared_stage(tmp_path / "store.h5", "tables", {}, dict)
        return (
            PrepareData(**data).store_path,
            TrainCycleGAN(**data).model_path,
            pipeline.TuneSweep(**data, name="mine").plan.fingerprint,
            Evaluate(**data, model=model).evaluation_path,
            output.kept_pieces,
            len(list(tmp_path.glob("stages/*.pt"))),
        )

    before = names()
    monkeypatch.setattr(pipeline.version, "METHOD", pipeline.version.METHOD + 1)
    luigi.task_register.Register.clear_instance_cache()
    assert all(old != new for old, new in zip(before, names(), strict=True))
