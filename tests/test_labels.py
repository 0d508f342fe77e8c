"""Labels for time steps, and images with their classes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline import ApplyModel, DataError, PrepareData
from pipeline.datasets.splits import SPLITS
from pipeline.datasets.store import Store
from tests.arrays import write_netcdf
from tests.helpers import TINY_TRAINING, build
from tests.images import write_bars, write_image

DAYS = 70


def stored(folder, domain="obs", **settings):
    """Each step's first cell in the first variable, its label and its split, in order of that value."""
    with Store(build(PrepareData(folder=folder, **settings)).store_path) as store:
        rows = []
        for split in SPLITS:
            source, labels = store.source(domain, split), store.step_labels(domain, split)
            values = source.read(0, source.shape[0]).values[:, 0, 0, 0]
            rows += zip(values, [None] * len(values) if labels is None else labels, [split] * len(values), strict=True)
    return pd.DataFrame(sorted(rows, key=lambda row: row[0]), columns=["value", "label", "split"])


@pytest.fixture
def days(tmp_path):
    return write_netcdf(tmp_path / "days.nc", {"a": np.arange(DAYS)[:, None, None] * np.ones((1, 3, 3))}, "m")


def test_labels_from_a_variable_follow_their_steps_across_files_and_periods(tmp_path, days):
    data = xr.load_dataset(days)
    data["regime"] = "time", np.arange(DAYS) % 2, {"flag_values": [0, 1], "flag_meanings": "calm stormy"}
    data.isel(time=slice(40, None)).to_netcdf(tmp_path / "part_a.nc")
    data.isel(time=slice(39, None, -1)).to_netcdf(tmp_path / "part_b.nc")
    found = stored(tmp_path, obs=tmp_path / "part_*.nc", labels="regime", period="2001-01-04/")
    assert found["label"].tolist() == [["calm", "stormy"][day % 2] for day in range(3, DAYS)]
    with pytest.raises(DataError, match="Did you mean 'regime'"):
        stored(tmp_path, obs=tmp_path / "part_*.nc", labels="regimes")


def test_months_and_seasons(tmp_path, days):
    assert stored(tmp_path, obs=days, labels="month")["label"].tolist() == ["1"] * 31 + ["2"] * 28 + ["3"] * 11
    assert stored(tmp_path, obs=days, labels="season")["label"].tolist() == ["DJF"] * 59 + ["MAM"] * 11


def test_a_table_as_a_spreadsheet_saves_it(tmp_path, days):
    text = (
        'Date; Label\r\n2001-01-02; "föhn; strong"\r\n2001-02; calm\r\n2001-02-03 00:00; odd\r\n2001-01-05;NA\r\n;\r\n'
    )
    (tmp_path / "labels.csv").write_bytes(text.encode("utf-8-sig"))
    expected = ["", "föhn; strong", *[""] * 29, "calm", "calm", "odd", *["calm"] * 25, *[""] * 11]
    assert stored(tmp_path, obs=days, labels=tmp_path / "labels.csv")["label"].tolist() == expected
    (tmp_path / "labels.csv").write_bytes(text.encode("cp1252"))
    with pytest.raises(DataError, match="Save it as CSV in UTF-8"):
        stored(tmp_path, obs=days, labels=tmp_path / "labels.csv")


@pytest.mark.parametrize(
    "dates", [("02.01.2001", "13.01.2001"), ("1/2/2001", "1/13/2001"), ("2 Jan 2001", "13 Jan 2001")]
)
def test_a_table_with_local_dates_and_numbers(tmp_path, days, dates):
    (tmp_path / "labels.csv").write_text("date;label\n{};−0,5\n{};12,25\n".format(*dates), encoding="utf-8")
    found = stored(tmp_path, obs=days, labels=tmp_path / "labels.csv")["label"]
    assert found[found != ""].to_dict() == {1: "-0.5", 12: "12.25"}


def test_a_table_by_row_and_domain_and_an_edit_prepares_again(tmp_path, days):
    table, settings = tmp_path / "labels.csv", {"sim": days, "obs": days, "labels": tmp_path / "labels.csv"}
    for offset in (0, 1000):
        pd.DataFrame({"domain": "sim", "label": np.arange(DAYS) + offset}).to_csv(table)
        assert stored(tmp_path, "sim", **settings)["label"].tolist() == [str(day + offset) for day in range(DAYS)]
    assert stored(tmp_path, "obs", **settings)["label"].isna().all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind\na\n", "must name a column 'label'"),
        ("", "must name a column 'label'"),
        ("label\na\nb\n", "2 labels, and obs has 70 steps"),
        ("date,label\n3.1.2001,a\n", "either the day or the month is first"),
        ("date,label\n", "no rows below its header"),
        ("label\n0.5\n(0.6)\n", r"line 3: '\(0.6\)' is no number"),
        ("date,label\n36893,a\n", "is no date"),
        ("date,label\n2001-13-01,a\n", "is no date"),
        ("date,label\n20010103,a\n2001-1-3,b\n", "two labels"),
        ("date,label\n1990-01-03,a\n", "gives no step a label"),
        ("date,label\n2001-01-03,1,5\n", "more cells"),
        ("domain,label\nsource,a\n", "sim or obs"),
    ],
)
def test_bad_tables_are_refused(tmp_path, days, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(DataError, match=f"labels.csv.*{message}"):
        stored(tmp_path, obs=days, labels=tmp_path / "labels.csv")


def numbered_images(folder, place):
    for number in range(60):
        write_image(folder / place(number) / f"{number}.png", np.full((4, 6), number, "u1"))
    return folder


def test_a_folder_and_its_zip_give_each_image_its_class_in_every_split(tmp_path):
    folder = numbered_images(tmp_path / "pets", lambda number: ["cat", "dog"][number >= 30])
    (folder / "cat" / "._0.png").write_text("left by macOS")
    found = stored(tmp_path, obs=folder, test_share=0.3)
    np.testing.assert_allclose(found["value"], np.arange(60) / 255, rtol=1e-6)
    assert found["label"].tolist() == ["cat"] * 30 + ["dog"] * 30
    assert (found.groupby("split")["label"].nunique() == 2).all()
    archive = shutil.make_archive(tmp_path / "pets", "zip", tmp_path, "pets")
    pd.testing.assert_frame_equal(stored(tmp_path, obs=archive, test_share=0.3), found)


def test_a_test_folder_is_the_test_split(tmp_path):
    found = stored(tmp_path, obs=numbered_images(tmp_path / "set", lambda n: f"{['train', 'test'][n < 9]}/{n % 2}"))
    assert (found["split"] == "test").tolist() == [number < 9 for number in range(60)]
    assert "validation" in set(found["split"])
    assert found["label"].tolist() == [str(number % 2) for number in range(60)]


def test_classes_from_a_listing_or_a_table(tmp_path):
    folder = numbered_images(tmp_path / "set", lambda number: "00000")
    (folder / "dataset.json").write_text(json.dumps({"labels": [[f"00000/{n}.png", n % 3] for n in range(60)]}))
    assert stored(tmp_path, obs=folder)["label"].tolist() == [str(n % 3) for n in range(60)]
    pd.DataFrame({"file": [f"{n}.png" for n in range(60)], "label": range(60)}).to_csv(tmp_path / "l.csv")
    assert stored(tmp_path, obs=folder, labels=tmp_path / "l.csv")["label"].tolist() == [str(n) for n in range(60)]


def test_colours_depths_sizes_and_damage(tmp_path):
    folder = numbered_images(tmp_path / "set", lambda number: "")
    write_image(folder / "deep.png", np.full((4, 6), 65535 // 2, "u2"))
    write_image(folder / "red.png", np.full((9, 9, 3), (255, 0, 0), "u1"))
    with pytest.raises(DataError, match=r"differ in size.*--image-size"):
        stored(tmp_path, obs=folder)
    assert stored(tmp_path, obs=folder, image_size=4)["value"][-2:].tolist() == pytest.approx([0.5, 1], abs=1e-4)
    assert stored(tmp_path, obs=folder, image_size=4, variables="green")["value"].max() == pytest.approx(0.5, abs=1e-4)
    (folder / "7.png").write_bytes((folder / "7.png").read_bytes()[:45])
    with pytest.raises(DataError, match=r"set: 7\.png is damaged"):
        stored(tmp_path, obs=folder, image_size=4)


def test_other_families_use_images_too(tmp_path):
    folder = write_bars(tmp_path / "bars", each=12)
    sides = {"sim": folder / "across", "obs": folder / "down", "input_path": folder / "across"}
    build(ApplyModel(**TINY_TRAINING, **sides, folder=tmp_path, output_path=tmp_path / "out.nc", threads=1))
    adapted = xr.load_dataset(tmp_path / "out.nc")
    assert adapted["gray"].shape == (12, 8, 8)
    assert sorted(adapted["file"].values) == sorted(path.name for path in sides["sim"].iterdir())
