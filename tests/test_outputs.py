"""An output never harms a file of the user's, whatever is in its place and however the writing ends."""

import os
import shutil
import subprocess

import netCDF4
import pytest
import xarray as xr

import pipeline
from pipeline import ApplyModel, ConfigError, DataError, FillGaps, Predict, Sample, Sim2ObsError
from pipeline.adjusting import ownership
from pipeline.cli import main
from pipeline.cluster.lock import locked
from pipeline.datasets.io.journal import Journal
from pipeline.files import content_digest
from tests.cluster import background, require, wait_for
from tests.conformance import nco
from tests.fields import apply, fit, load, maps, save
from tests.helpers import ROOT, build, command, run_cli
from tests.test_frames import series

RELEASED = ROOT / "tests" / "released" / "0.1.0"
REFUSED = "exists, and sim2obs did not write it.*--overwrite"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("model"), maps(steps=20), maps(steps=20, seed=1, mean=285))


@pytest.fixture
def source(tmp_path):
    return save(maps(seed=2), tmp_path / "in" / "a.nc")


@pytest.fixture(scope="module")
def writers(model, tmp_path_factory):
    """By name, each task and kind of output: its settings, and others that change its result."""
    folder = tmp_path_factory.mktemp("writers")
    fields, clouds = save(maps(steps=20), folder / "tas.nc"), save(series([0, 1, 3]), folder / "clouds.nc")
    tiny = {"epochs": 1, "steps_per_epoch": 1, "batch_size": 2, "width": 4, "threads": 1, "folder": folder}
    labelled = save(maps(steps=20).assign(y=lambda data: data["tas"] * 2), folder / "labelled.nc")
    table = build(pipeline.TrainSupervised(obs=labelled, targets="y", granularity="field", **tiny)).model_path
    drawing = Sample, {"model": RELEASED / "tgan.pt", "count": 1}, {"count": 2}
    predicting = Predict, {"model": table, "input_path": fields}, {"keep_grid": False}
    return {
        "adapted.nc": (ApplyModel, {"model": model, "input_path": fields}, {"noise_seed": 1}),
        "filled.nc": (FillGaps, {"model": RELEASED / "frames.pt", "input_path": clouds}, {"longest_gap": 9}),
        **dict.fromkeys(["drawn.nc", "drawn.png", "drawn.gif"], drawing),
        **dict.fromkeys(["table.nc", "table.csv"], predicting),
    }


@pytest.mark.parametrize(
    "name", ["adapted.nc", "filled.nc", "drawn.nc", "drawn.png", "drawn.gif", "table.nc", "table.csv"]
)
def test_every_task_writes_through_a_link_and_replaces_only_its_own(writers, tmp_path, name):
    task, settings, others = writers[name]
    (link := tmp_path / name).symlink_to(stored := tmp_path / "stored")
    settings = settings | {"output_path": link, "threads": 1, "folder": tmp_path}
    stored.write_text("mine")
    with pytest.raises(ConfigError, match=f"{name} {REFUSED}"):
        build(task(**settings))
    assert stored.read_text() == "mine"

    build(task(**settings, overwrite=True))
    assert not build(task(**settings)).has_worked
    assert build(task(**settings | others)).has_worked
    assert link.readlink() == stored

    with stored.open("ab") as file:
        file.write(b"mine")
    with pytest.raises(ConfigError, match=REFUSED):
        build(task(**settings | others))
    assert stored.read_bytes().endswith(b"mine")


def test_the_observations_of_a_model_are_kept_and_the_command_says_why(model, source, tmp_path):
    obs = model.parents[4] / "obs.nc"
    before = obs.read_bytes()
    done = run_cli("ApplyModel", cwd=tmp_path, model=model, input=source, output=obs)
    assert done.returncode == 2
    assert f"{obs} exists" in done.stderr
    assert "Traceback" not in done.stderr
    assert main(["submit", "ApplyModel", f"--model={model}", f"--input={source}", f"--output={obs}", "--print"]) == 2
    assert obs.read_bytes() == before


def test_nothing_is_trained_for_an_output_that_is_refused(source, tmp_path):
    files = {"input_path": source, "output_path": save(maps(), tmp_path / "out.nc"), "folder": tmp_path / "work"}
    with pytest.raises(ConfigError, match=REFUSED):
        build(ApplyModel(family="quantile", sim=source, obs=source, **files))
    assert not (tmp_path / "work").exists()


@pytest.mark.parametrize("name", ["b.nc", "sim2obs-outputs.json"])
def test_a_folder_with_a_file_of_the_users_is_left_whole(model, source, tmp_path, name):
    save(maps(start=6), source.with_name("b.nc"))
    before = save(maps(), tmp_path / "raw" / name).read_bytes()
    with pytest.raises(ConfigError, match=f"{name} {REFUSED}"):
        apply(model, source.parent, tmp_path / "raw")
    assert [path.read_bytes() for path in (tmp_path / "raw").iterdir()] == [before]


def test_overwrite_spares_inputs_and_what_is_no_file(model, source, tmp_path):
    earlier = apply(model, source, tmp_path / "earlier").outputs.path
    shutil.copy(model, tmp_path / "model.nc")
    for inputs, output in [(source.parent, source), (earlier, earlier), (earlier, earlier / "a.nc")]:
        with pytest.raises(ConfigError, match="would overwrite the input"):
            apply(model, inputs, output, overwrite=True)
    with pytest.raises(ConfigError, match="would overwrite the input"):
        ApplyModel(model=tmp_path / "model.nc", input_path=source, output_path=tmp_path / "model.nc", overwrite=True)
    os.mkfifo(tmp_path / "pipe.nc")
    (tmp_path / "loop.nc").symlink_to("loop.nc")
    for name in ("pipe.nc", "loop.nc"):
        with pytest.raises(ConfigError, match=f"{name} is in the way"):
            apply(model, source, tmp_path / name, overwrite=True)


def test_links_to_what_is_not_there_yet_are_written_through(model, source, tmp_path):
    for link, place in {"out.nc": "far/file.nc", "out": "far/folder"}.items():
        (tmp_path / link).symlink_to(place)
        apply(model, source, tmp_path / link)
        assert (tmp_path / link).is_symlink()
    xr.testing.assert_equal(load(tmp_path / "far/file.nc"), load(tmp_path / "far/folder/a.nc"))


def cut_with_nco(path):
    nco("ncks", "-d", "time,0,1", path, path)


def cut_with_xarray(path):
    load(path).isel(time=[0, 1]).to_netcdf(path)


def change_one_value(path):
    with netCDF4.Dataset(path, "a") as file:
        file["tas"][3, 2, 1] = 0


@pytest.mark.parametrize("edit", [cut_with_nco, cut_with_xarray, change_one_value])
@pytest.mark.parametrize("output", ["out/a.nc", "out"])
def test_an_edited_output_is_the_users(model, source, tmp_path, edit, output):
    task, path = apply(model, source, tmp_path / output), tmp_path / "out" / "a.nc"
    edit(path)
    edited = path.read_bytes()
    assert load(path).attrs["sim2obs_fingerprint"] == task.outputs.fingerprint
    assert not task.complete()
    with pytest.raises(ConfigError, match=REFUSED):
        apply(model, source, tmp_path / output)
    assert path.read_bytes() == edited


def test_a_large_output_is_read_whole_before_it_is_replaced(model, tmp_path, monkeypatch):
    monkeypatch.setattr(ownership, "GLANCE_BYTES", 1)
    source, output = save(maps(steps=2000), tmp_path / "in.nc"), tmp_path / "out.nc"
    task = apply(model, source, output)
    with output.open("r+b") as file:
        file.seek(output.stat().st_size * 3 // 4)
        file.write(b"mine")
    assert task.complete()
    with pytest.raises(ConfigError, match=REFUSED):
        apply(model, source, output, noise_seed=1)


def test_a_copy_of_an_output_is_still_ours(model, source, tmp_path):
    copy = shutil.copy(apply(model, source, tmp_path / "out.nc").outputs.path, tmp_path / "copy.nc")
    assert not apply(model, source, copy).has_worked
    assert apply(model, source, copy, noise_seed=1).has_worked


def test_an_output_that_was_cut_short_is_kept_under_another_name(model, source, tmp_path):
    for name in ("out.nc.damaged", "out.nc.damaged.2"):
        os.truncate(apply(model, source, tmp_path / "out.nc").outputs.path, 999)
        apply(model, source, tmp_path / "out.nc")
        assert (tmp_path / name).stat().st_size == 999


def test_a_file_that_appears_during_the_work_is_kept(model, source, tmp_path, monkeypatch):
    add = Journal.add
    monkeypatch.setattr(Journal, "add", lambda *given: (add(*given), (tmp_path / "out.nc").write_text("mine")))
    with pytest.raises(ConfigError, match=REFUSED):
        apply(model, source, tmp_path / "out.nc")
    assert (tmp_path / "out.nc").read_text() == "mine"


def test_the_outputs_of_inputs_that_are_gone_are_named_every_time(model, source, tmp_path, caplog):
    gone = save(maps(start=6), source.with_name("gone.nc"))
    save(maps(), tmp_path / "out" / "mine.nc")
    apply(model, source.parent, tmp_path / "out")
    assert "also holds" not in caplog.text
    gone.unlink()
    for _ in range(2):
        caplog.clear()
        apply(model, source.parent, tmp_path / "out")
        assert "no longer given: gone.nc." in caplog.text
    assert (tmp_path / "out" / "gone.nc").exists()


def test_a_folder_that_was_left_half_renewed_is_not_up_to_date(model, source, tmp_path):
    listing = apply(model, source.parent, tmp_path / "out").outputs.target
    earlier = listing.read_bytes()
    save(maps(start=6), source.with_name("b.nc"))
    task = apply(model, source.parent, tmp_path / "out")
    listing.write_bytes(earlier)
    (tmp_path / "out" / "b.nc").unlink()
    assert not task.complete()


def test_a_kill_during_a_write_leaves_the_earlier_output_and_the_next_call_tidies_up(model, source, tmp_path):
    output = apply(model, source, tmp_path / "out" / "a.nc").outputs.path
    before, long = output.read_bytes(), save(maps(steps=2000), tmp_path / "long.nc")
    slow = command("ApplyModel", model=model, input=long, output=output, members=1000, threads=1)
    with background(slow, tmp_path) as process:
        wait_for(lambda: list(output.parent.glob(".a.nc.pieces/*/*/output/0.nc")), process=process)
    assert output.read_bytes() == before
    apply(model, source, output, noise_seed=1)
    assert os.listdir(output.parent) == ["a.nc"]


def test_two_jobs_that_name_one_output_take_turns(model, source, tmp_path):
    (link := tmp_path / "link.nc").symlink_to(output := tmp_path / "out.nc")
    first, second = (command("ApplyModel", model=model, input=source, output=path) for path in (output, link))
    with background(first, tmp_path) as one, background(second, tmp_path) as other:
        with locked(tmp_path / ".out.nc.lock"):
            wait_for(lambda: all("Waiting for" in each.output() for each in (one, other)))
        said = one.finish() + other.finish()
    assert (said.count("ApplyModel wrote"), said.count("ApplyModel is up to date")) == (1, 1)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mounting = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk])
    require(mounting.returncode == 0, "the right to mount a file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def leave_free(disk, size):
    (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - size))


@pytest.mark.parametrize("free", [0, 8192])
@pytest.mark.parametrize("name", ["adapted.nc", "drawn.nc", "drawn.png", "table.nc"])
def test_a_full_disk_gives_an_error_and_keeps_the_earlier_output(writers, small_disk, name, free):
    task, settings, others = writers[name]
    settings = settings | {"output_path": small_disk / name, "threads": 1}
    earlier = build(task(**settings))
    leave_free(small_disk, free)
    before = {path: content_digest(path) for path in small_disk.iterdir()}
    with pytest.raises(Sim2ObsError, match=f"({small_disk}|{small_disk / name}): cannot write.*space and quota"):
        build(task(**settings | others))
    assert {path: content_digest(path) for path in small_disk.iterdir()} == before
    assert earlier.complete()


def test_a_disk_that_fills_while_data_are_prepared(small_disk, tmp_path):
    files = dict.fromkeys(["sim", "obs"], save(maps(steps=40, shape=(90, 90)), tmp_path / "large.nc"))
    done = run_cli("PrepareData", cwd=tmp_path, **files, folder=small_disk)
    assert done.returncode == 1, done.stderr
    assert "store.h5: cannot write it: No space left on device." in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(small_disk.rglob("*.h5"))


def test_a_read_only_folder_serves_what_it_has_and_refuses_more(source, small_disk):
    files = {"sim": source, "obs": source, "input_path": source, "output_path": small_disk / "out.nc"}
    settings = files | {"family": "quantile", "folder": small_disk, "threads": 1}
    trained = build(ApplyModel(**settings)).training
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    source.chmod(0o600)  # so that the run's record of it is due to be renewed
    assert trained.complete()
    assert ApplyModel(**settings).complete()
    for change in ({"noise_seed": 1}, {"period": "2001"}):
        with pytest.raises(Sim2ObsError, match="cannot write there: Read-only"):
            build(ApplyModel(**settings | change))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_model_or_input_is_named_and_nothing_is_written(model, source, tmp_path, share):
    for flag, whole in {"model": model, "input_path": source}.items():
        (cut := tmp_path / f"cut{whole.suffix}").write_bytes(whole.read_bytes()[: int(share * whole.stat().st_size)])
        files = {"model": model, "input_path": source, flag: cut}
        with pytest.raises(DataError, match=f"{cut}: .*(Copy|copy).* it again"):
            build(ApplyModel(**files, output_path=tmp_path / "out" / "a.nc", threads=1))
    assert not list(tmp_path.glob("out/*"))
