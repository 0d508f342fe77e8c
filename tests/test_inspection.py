"""`sim2obs inspect` says what is in files whose contents are known."""

import numpy as np
import pytest

from pipeline.cli import main
from tests.fields import maps, save


@pytest.fixture
def inspect(capsys):
    def run(*arguments, code=0):
        assert main(["inspect", *map(str, arguments)]) == code
        return "".join(capsys.readouterr())

    return run


def test_variables_units_grid_and_calendar(tmp_path, inspect):
    data = maps(steps=40)
    data["time"].attrs["calendar"] = "noleap"
    text = inspect(save(data, tmp_path / "a.nc"))
    assert "6 x 8 cells of 1 x 1 degrees" in text
    assert "40 steps, 1 day apart, 2001-01-01 to 2001-02-09, noleap calendar" in text
    assert "Gaps: none" in text
    assert " K; no missing values" in text.partition("tas: ")[2]


def test_the_usual_range_is_that_of_the_whole_record(tmp_path, inspect):
    data = maps(steps=400, shape=(2, 2))
    data["tas"][:] = np.random.default_rng(0).permutation(np.linspace(200, 300, 400))[:, None, None]
    assert "tas: mostly 201 to 299 K" in inspect(save(data, tmp_path / "a.nc"))


def test_gaps_in_time_and_in_values_are_counted(tmp_path, inspect):
    data = maps(steps=40).drop_isel(time=[5, 20, 21, 22])
    data["tas"][:, 0, :3] = np.nan
    data["tas"][:4, 2, :2] = np.nan
    text = inspect(save(data, tmp_path / "a.nc"))
    assert "Gaps: 2, skipping 4 steps; the longest, of 3, comes after 2001-01-20" in text
    assert "no value ever in 3 of 48 cells; 8 values missing in 2 cells" in text


def test_files_of_one_series_are_joined(tmp_path, inspect):
    for start in (0, 6):
        save(maps(start=start), tmp_path / f"{start}.nc")
    assert "12 steps" in inspect(tmp_path) == inspect(tmp_path / "0.nc", tmp_path / "6.nc")


def test_other_files_are_described_one_by_one(tmp_path, inspect):
    text = inspect(save(maps(), tmp_path / "a.nc"), save(maps(shape=(4, 5)), tmp_path / "b.nc"))
    assert text.index("a.nc\n") < text.rindex("6 x 8 cells") < text.index("b.nc\n") < text.rindex("4 x 5 cells")


def test_stations(tmp_path, inspect):
    rows = [f"2001-01-0{day},{place},{day}" for day in (1, 2, 3) for place in ("A,40,-3", "B,42,2")]
    (tmp_path / "a.csv").write_text("\n".join(["date,station,lat,lon,tas (degC)", *rows]))
    assert "2 stations, latitudes 40 to 42, longitudes -3 to 2" in inspect(tmp_path / "a.csv")


def test_the_flags_that_fit_reads_with(tmp_path, inspect):
    data = maps(units="")
    data["other"] = data["tas"]
    data["tas"][0, 0, 0] = 250
    path = save(data, tmp_path / "a.nc")
    assert "(no units)" in inspect(path)
    text = inspect(
        path, "--variables", "t", "--obs-names", "{t: tas}", "--sim-units", "{tas: K}", "--missing-values", "250"
    )
    assert "t = tas" in text
    assert " K; 1 value missing in 1 cell" in text
    assert "other" not in text


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_broken_file_is_named(tmp_path, inspect, kept):
    path = save(maps(), tmp_path / "a.nc", format="NETCDF3_CLASSIC")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert f"ERROR: {path}" in inspect(path, code=1)
