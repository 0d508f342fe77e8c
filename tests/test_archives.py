"""What a data centre asks of a file: CF, the classic data model, and identifiers of its own."""

import re
import uuid
from datetime import UTC, datetime, timedelta

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.conformance import cf_problems
from tests.fields import apply, fit, load, maps, save

CLASSIC = {"i1", "i2", "i4", "f4", "f8"}
OLD = {"creation_date": "2019-01-01T00:00:00Z", "tracking_id": "hdl:21.14100/abc", "institution": "Météo", "runs": 3}


def rain(units, mean, seed):
    """With dates that xarray stores in 64 bits, and the standard name of a mass flux whatever the units are."""
    data = maps("pr", units, steps=24, mean=mean, spread=mean / 5, seed=seed).assign_attrs(OLD)
    data["pr"].attrs["standard_name"] = "precipitation_flux"
    return data.assign_coords(time=pd.date_range("2001-01-01", periods=24))


def at_stations(fields):
    """Without `featureType` and `cf_role`."""
    chosen = fields.isel(lat=xr.Variable("station", [1, 3, 4]), lon=xr.Variable("station", [1, 5, 2]))
    return chosen.assign(name=("station", ["Évora", "Lyon", "Bonn"]))


@pytest.fixture(scope="module", params=["grid", "stations", "stations on both sides"])
def output(request, tmp_path_factory):
    folder, sim, obs = tmp_path_factory.mktemp("archive"), rain("kg m-2 s-1", 4e-5, 0), rain("mm/day", 3, 1)
    sim = at_stations(sim) if "both" in request.param else sim
    model = fit(folder, sim, obs if request.param == "grid" else at_stations(obs))
    apply(model, save(sim, folder / "input.nc"), folder / "out.nc")
    return folder / "out.nc"


def test_an_output_is_cf_in_the_classic_data_model(output):
    assert cf_problems(output) == []
    written = xr.load_dataset(output)
    assert (written["pr"].standard_name, written.institution) == ("lwe_precipitation_rate", "Météo")
    assert np.array_equal(written["time"], pd.date_range("2001-01-01", periods=24))
    if "station" in written.dims:
        assert (written.featureType, written["name"].cf_role) == ("timeSeries", "timeseries_id")
        assert list(written["name"].values) == ["Évora", "Lyon", "Bonn"]
    with h5py.File(output) as file:
        owners = [file, *file.values()]
        types = [own.attrs.get_id(key).dtype for own in owners for key in own.attrs if not key.endswith("_LIST")]
        assert {each.str[1:] for each in [*types, *(own.dtype for own in owners[1:])] if each.kind != "S"} <= CLASSIC


def test_an_output_has_its_own_date_and_identifier(output):
    attrs = load(output).attrs
    assert abs(datetime.fromisoformat(attrs["creation_date"]) - datetime.now(UTC)) < timedelta(hours=1)
    assert uuid.UUID(attrs["tracking_id"]).version == 4
    assert re.match(f"{attrs['creation_date']} sim2obs ", attrs["history"])
