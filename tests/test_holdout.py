"""`--holdout-period` names the years that choose and report."""

import numpy as np
import pytest

import pipeline
from pipeline.datasets.store import Store
from tests.regions import Region, train


def climate(seed, warming=0.0):
    region = Region(seed, years=8, shape=(2, 3))
    late = (region.time.year >= 1995)[:, None, None]
    return region.fields(tas=280 + region.weather() + warming * late)


def years(task, split):
    with Store(task.data.store_path) as store:
        return sorted(set(1970 + (store.source("obs", split).timeline.days + 0.6) // 365.25))


def test_the_held_out_years_alone_validate_and_test(tmp_path):
    task = train(tmp_path, climate(0), climate(1), holdout_period="1995/1998")
    assert years(task, "train") == [1991, 1992, 1993, 1994]
    assert (years(task, "validation"), years(task, "test")) == ([1995, 1997], [1996, 1998])


def test_folds_validate_on_other_years_and_test_on_the_same(tmp_path):
    tasks = [train(tmp_path, climate(0), climate(1), holdout_fold=fold) for fold in range(3)]
    assert len({year for task in tasks for year in years(task, "validation")}) == 3
    assert len({year for task in tasks for year in years(task, "test")}) == 1
    with pytest.raises(pipeline.ConfigError, match="holdout_fold"):
        train(tmp_path, climate(0), climate(1), holdout_fold=1, holdout_period="1995/1998")


def test_they_may_lie_outside_the_period(tmp_path):
    task = train(tmp_path, climate(0), climate(1), period="1991/1993", holdout_period="1997/1998")
    assert [years(task, split) for split in ("train", "validation", "test")] == [[1991, 1992, 1993], [1997], [1998]]


def test_the_model_that_is_applied_has_not_learned_from_them(tmp_path):
    sim, obs = climate(0), climate(1, warming=4)
    means = [
        float(pipeline.load(train(tmp_path, sim, obs, **settings).model_path).adjust(sim)["tas"].mean())
        for settings in ({}, {"holdout_period": "1995/1998"})
    ]
    np.testing.assert_allclose(means, [282, 280], atol=0.15)


@pytest.mark.parametrize(
    ("period", "cause"), [("1980/2020", "Leave some to learn from"), ("2010/2020", "no step is in")]
)
def test_a_period_that_holds_out_all_or_nothing_is_refused(tmp_path, period, cause):
    with pytest.raises(pipeline.DataError, match=cause):
        train(tmp_path, climate(0), climate(1), holdout_period=period)
