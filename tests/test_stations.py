"""Observations at stations, as CF time series and as tables."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import pipeline
from pipeline.datasets.io.stations import read_stations
from tests.conformance import cf_problems
from tests.fields import apply, load, read_sides, save
from tests.helpers import build
from tests.regions import Region, fitted, rms, train

PLACES = {"Évora": (41.2, 3.4), "Nord, Cap": (43.5, 0.5), "007": (40.4, 1.1), "twin": (40.4, 1.1), "East": (42.9, 4.6)}
BIAS = np.array([1.0, -2, 3, -4, 0.5])


def at_stations(fields, places=PLACES):
    lat, lon = (xr.DataArray(list(each), dims="station") for each in zip(*places.values(), strict=True))
    series = fields.interp(lat=lat, lon=lon).assign_attrs(featureType="timeSeries")
    series["lat"].attrs, series["lon"].attrs = fields["lat"].attrs, fields["lon"].attrs
    return series.assign_coords(name=("station", list(places), {"cf_role": "timeseries_id"}))


def climate(seed, years=6):
    region = Region(seed, years)
    return region.fields(tas=280 - 5 * region.winter + 4 * region.east + 2 * region.weather(cells=2))


@pytest.fixture(scope="module")
def sides():
    obs = at_stations(climate(1))
    obs["tas"] += BIAS
    return climate(0), obs


@pytest.fixture(scope="module")
def model(sides, tmp_path_factory):
    return train(tmp_path_factory.mktemp("stations"), *sides).model_path


def test_a_grid_is_adjusted_at_each_station_in_the_order_of_their_file(sides, model, tmp_path):
    sim, obs = sides
    apply(model, save(sim, tmp_path / "sim.nc"), tmp_path / "out.nc")
    out = xr.load_dataset(tmp_path / "out.nc")
    assert list(out["name"].values) == list(PLACES)
    assert (out["tas"].dims, out.attrs["featureType"]) == (("time", "station"), "timeSeries")
    assert_allclose(out["tas"].mean("time"), obs["tas"].mean("time"), atol=0.03)
    assert xr.corr(out["tas"], at_stations(sim)["tas"], "time").min() > 0.98
    assert not cf_problems(tmp_path / "out.nc")


def test_simulated_stations_are_matched_by_name_and_a_lacking_one_is_named(sides, model, caplog):
    whole = pipeline.load(model).adjust(at_stations(sides[0]))
    some = pipeline.load(model).adjust(at_stations(sides[0]).isel(station=[3, 2, 1, 0]))
    assert rms((some - whole)["tas"][:, :4]) < 0.05  # the change signal borrows from neighbours
    assert some["tas"][:, 4].isnull().all()
    assert "such as East" in caplog.text


def test_the_network_runs_at_stations_and_keeps_their_means(sides, tmp_path):
    sim, obs = sides
    out = fitted(tmp_path, at_stations(sim), obs, "cyclegan").adjust(at_stations(sim))
    assert rms(out["tas"].mean("time") - obs["tas"].mean("time")) < 0.05


def test_a_model_of_stations_cannot_keep_a_grid(sides, model):
    with pytest.raises(pipeline.ConfigError, match="Leave out --keep-grid"):
        pipeline.load(model).adjust(sides[0], keep_grid=True)


def test_a_single_station_without_a_dimension(sides, tmp_path):
    sim, obs = sides[0], sides[1].isel(station=0)
    out = fitted(tmp_path, sim, obs).adjust(sim)
    assert_allclose(out["tas"].mean(), obs["tas"].mean(), atol=0.03)


@pytest.fixture(scope="module")
def series():
    data = at_stations(climate(2, years=1)).isel(time=slice(20)).round(2)
    data["tas"][3, 1] = np.nan
    return data


def observed(path, **settings):
    return read_sides(obs=path, **settings)["obs"]


def rows(series):
    table = series.to_dataframe().reset_index()[["time", "name", "lat", "lon", "tas"]]
    return table.rename(columns={"time": "date", "name": "station", "tas": "tas (K)"})


TABLES = {
    "plain": lambda table: table.to_csv(index=False),
    "semicolons and decimal commas": lambda table: table.to_csv(index=False, sep=";", decimal=","),
    "tabs": lambda table: table.to_csv(index=False, sep="\t", na_rep="NA"),
    "from a spreadsheet": lambda table: "\ufeffDaily means\r\n\r\n" + table.to_csv(index=False) + ",,,,\n",
    "day first": lambda table: table.to_csv(index=False, date_format="%d/%m/%Y"),
    "month first": lambda table: table.to_csv(index=False, date_format="%m/%d/%Y"),
    "digits": lambda table: table.to_csv(index=False, date_format="%Y%m%d"),
    "shuffled, and without the empty row": lambda table: (
        table.dropna().sample(frac=1, random_state=0).to_csv(index=False)
    ),
    "units in the header and below it": lambda table: table.to_csv(index=False).replace("\n", "\n,,,,K\n", 1),
    "other headers": lambda table: table.to_csv(
        index=False, header=["Time", "Station_ID", "Latitude", "LON", "tas [K]"]
    ),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_gives_what_the_netcdf_file_gives(series, tmp_path, form):
    (tmp_path / "a.csv").write_text(TABLES[form](rows(series)), encoding="utf-8")
    seen, wanted = observed(tmp_path / "a.csv"), observed(save(series, tmp_path / "a.nc"))
    assert_array_equal(seen["tas"], wanted["tas"])
    assert_array_equal(seen.timeline.days, wanted.timeline.days)
    assert seen.units == {"tas": "K"}


def test_a_column_for_each_station_takes_positions_from_a_second_table(series, tmp_path):
    table = rows(series)
    table.pivot(index="date", columns="station", values="tas (K)").to_csv(tmp_path / "tas.csv")
    table.groupby("station")[["lat", "lon"]].first().to_csv(tmp_path / "places.csv")
    seen = observed(tmp_path / "tas.csv", cell_positions=tmp_path / "places.csv")
    assert_array_equal(seen["tas"], observed(save(series, tmp_path / "a.nc"))["tas"])


def test_a_table_of_observations_gives_an_output_at_its_stations(sides, tmp_path):
    sim, obs = sides
    rows(obs).to_csv(tmp_path / "obs.csv", index=False)
    apply(train(tmp_path, sim, obs).model_path, tmp_path / "sim.nc", tmp_path / "from_netcdf.nc")
    task = pipeline.FitQuantileMapping(sim=tmp_path / "sim.nc", obs=tmp_path / "obs.csv", folder=tmp_path, threads=1)
    out = pipeline.load(build(task).model_path).adjust(sim)
    assert list(out["station_name"].values) == list(PLACES)
    assert_allclose(out["tas"], load(tmp_path / "from_netcdf.nc")["tas"], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: pd.concat([t, t[:1]]), "station 'Évora' has two rows for 1991-01-01"),
        (lambda t: t.assign(date=t["date"].dt.strftime("%d/%m/%Y"))[:25], "either the day or the month is first"),
        (lambda t: t.astype(str).replace("1991-01-02", "soon"), "line 7: 'soon' is no date"),
        (lambda t: t.astype(str).assign(lat=["north", *t["lat"][1:]]), "line 2: 'north' under 'lat' is no number"),
        (lambda t: t.assign(lat=t["lat"] + np.arange(len(t)) / 10), "has several positions"),
        (lambda t: t.drop(columns="date"), "must name a column 'time'"),
        (lambda t: t.assign(pr="2.5 mm"), "line 2: '2.5 mm' under 'pr' is no number"),
        (lambda t: t[:0], "no rows below its header"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(series, tmp_path, change, cause):
    change(rows(series)).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(pipeline.DataError, match=f"a.csv.*{cause}"):
        observed(tmp_path / "a.csv")


def wide(series):
    return rows(series).pivot(index="date", columns="station", values="tas (K)")


@pytest.fixture
def places(series, tmp_path):
    rows(series).groupby("station")[["lat", "lon"]].first().rename(str.upper).to_csv(tmp_path / "places.csv")
    return {"cell_positions": tmp_path / "places.csv"}


def test_a_wide_table_is_the_variable_that_it_is_named_after(series, tmp_path, places):
    wide(series).to_csv(tmp_path / "tasmax_wide.csv")
    with pytest.raises(pipeline.DataError, match=r"no gridded variable 'tas'.*There are: tasmax"):
        observed(tmp_path / "tasmax_wide.csv", variables="tas", **places)
    assert list(observed(tmp_path / "tasmax_wide.csv", variables="tx", **places).units) == ["tx"]


def test_a_wide_table_may_have_a_row_of_units(series, tmp_path, places):
    header, *lines = wide(series).to_csv().splitlines()
    (tmp_path / "tas.csv").write_text("\n".join([header, ",K" * len(PLACES), *lines]), encoding="utf-8")
    seen = observed(tmp_path / "tas.csv", **places)
    assert seen.units == {"tas": "K"}
    assert_array_equal(seen["tas"], observed(save(series, tmp_path / "a.nc"))["tas"])


def test_spellings_of_one_station_are_one_station(series, tmp_path):
    table = rows(series)
    table.loc[50:, "station"] = table["station"].replace("Évora", "EVORA")
    table.to_csv(tmp_path / "a.csv", index=False)
    assert_array_equal(observed(tmp_path / "a.csv")["tas"], observed(save(series, tmp_path / "a.nc"))["tas"])


def test_a_trace_of_rain_is_dry(tmp_path):
    lines = [f"2001-01-0{day},A,40,1,{value}" for day, value in enumerate(["T", "2.5", "", "trace"], 1)]
    (tmp_path / "a.csv").write_text("\n".join(["date,station,lat,lon,PRCP (mm)", *lines]))
    assert_array_equal(observed(tmp_path / "a.csv")["PRCP"].ravel(), [0, 2.5, np.nan, 0])


def test_stations_with_identical_series_are_named(series, tmp_path):
    assert "identical series, such as 007 and twin" in observed(save(series, tmp_path / "a.nc")).notes


def test_a_stray_period_a_dash_for_units_and_a_column_of_remarks_change_nothing(tmp_path):
    (long := tmp_path / "long.csv").write_text("date,station,pr (mm)\n,-,-\n2001-01-01,Vigo.,1\n2001-01-02,Vigo,2\n")
    (wide := tmp_path / "pr.csv").write_text("date,Vigo (mm),Remarks\n2001-01-01,1,checked\n2001-01-02,2,\n")
    for path in (long, wide):
        rain = read_stations(path, ["pr"])["pr"]
        assert (rain.values.tolist(), rain.attrs["units"]) == ([[1], [2]], "mm")
