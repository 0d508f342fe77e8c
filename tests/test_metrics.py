"""The metrics, against the referee, scipy and answers that are known."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import jensenshannon
from scipy.stats import wasserstein_distance_nd

from benchmarks import exam_scenes, referee
from pipeline.config.evaluation import EvaluationConfig
from pipeline.datasets.succession import succession
from pipeline.evaluation.bootstrap import merged_blocks
from pipeline.evaluation.comparisons.pooled import estimates
from pipeline.evaluation.comparisons.pooled_scores import MeasureNames, score_series, weather_penalty
from pipeline.evaluation.statistics.scale import extent_of
from pipeline.evaluation.statistics.tally import CommonBasis, Tally
from pipeline.metrics.distances import earth_movers, jensen_shannon

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def tally(sim, obs, others, *, batch=1000, block=1000, sums=(), latitude=None):
    """Tallies of (steps, variables, y, x) arrays. `others` are translations of `sim`, except for "floor"."""
    first, second = (extent_of(np.split(x, range(batch, len(x), batch)), x.shape) for x in (sim, obs))
    tallies = {}
    for name, values in {"identity": sim, "reference": obs, **others}.items():
        observed = name in ("reference", "floor")
        basis = CommonBasis.between(second, first, sums) if observed else CommonBasis.between(first, second, sums)
        steps = np.arange(len(values))
        tallies[name] = Tally(basis, steps // block, steps > 0)
        for start in steps[::batch]:
            part = slice(start, start + batch)
            tallies[name].add(
                values[part], None if latitude is None else latitude[part], None if observed else sim[part]
            )
    return tallies


def score(sim, obs, adapted, names=None, totals=(), **options):
    tallies = tally(sim, obs, {"model": adapted}, **options)
    names = MeasureNames(names or "abcdefghi"[: sim.shape[1]], totals)
    return score_series({name: t.total() for name, t in tallies.items()}, names)["model"]


def noise(seed, *shape, smooth=0):
    field = gaussian_filter(np.random.default_rng(seed).standard_normal(shape), (0, 0, smooth, smooth), mode="wrap")
    return (field / field.std()).astype("f4")


@pytest.mark.parametrize("masked", [False, True])
def test_scores_agree_with_the_referee(masked):
    rng = np.random.default_rng(0)
    state = exam_scenes.weather(rng, 12)
    sim, adapted = exam_scenes.model_view(state, rng), exam_scenes.satellite_view(state, rng)
    obs = exam_scenes.satellite_view(exam_scenes.weather(rng, 9), rng)
    adapted["cwp"] = 1.3 * adapted["cwp"]
    land = masked & (noise(1, 1, 1, 64, 64, smooth=4)[0, 0] > 0.6)
    sides = [{k: np.where(land, np.nan, v).astype("f4") for k, v in side.items()} for side in (sim, obs, adapted)]

    arrays = [np.stack(list(side.values()), axis=1) for side in sides]
    ours = score(*arrays, names=list(sim), totals=["cwp"], sums=((0, (1, 2)),), batch=5, block=4)

    for key, expected in referee.score(*sides).items():
        assert ours[key.replace("jsd_", "jsd/")] == pytest.approx(expected, abs=2e-3 if key == "tail" else 1e-4), key


@pytest.mark.parametrize("seed", range(4))
def test_distances_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.poisson(2, (2, 1, 5, 5))
    centres = np.indices((5, 5)).reshape(2, -1).T / 5
    assert jensen_shannon(first, second) == pytest.approx([jensenshannon(first.ravel(), second.ravel()) ** 2])
    assert earth_movers(first, second) == pytest.approx(
        [wasserstein_distance_nd(centres, centres, first.ravel(), second.ravel())]
    )


def test_disjoint_histograms_are_as_far_apart_as_can_be():
    first, second = np.zeros((2, 1, 10, 10))
    first[0, 0, 0] = second[0, 3, 4] = 7
    assert jensen_shannon(first, second) == pytest.approx([np.log(2)])
    assert earth_movers(first, second) == pytest.approx([0.5])


@pytest.mark.parametrize(("batch", "block"), [(1, 1000), (3, 4), (1000, 1)])
def test_batches_and_blocks_change_nothing(batch, block):
    sim, obs = noise(0, 10, 2, 16, 20, smooth=1), noise(1, 7, 2, 16, 20)
    obs[noise(2, *obs.shape) > 1] = np.nan
    adapted = sim + noise(3, *sim.shape)
    assert score(sim, obs, adapted, batch=batch, block=block) == pytest.approx(score(sim, obs, adapted), nan_ok=True)


@pytest.mark.parametrize("factor", [1, 3])
@pytest.mark.parametrize("skewed", [False, True])
def test_the_tail_is_numpys_percentile_even_beyond_the_scale(skewed, factor):
    sim, obs = (np.exp(2 * x) if skewed else x for x in noise(0, 8, 1, 40, 40).reshape(2, 4, 1, 40, 40))
    assert score(sim, obs, factor * sim)["p99.9/a"] == pytest.approx(np.percentile(factor * sim, 99.9), rel=3e-3)


@pytest.mark.parametrize("memory", [0, 0.5, 0.9])
def test_lag_correlation_is_that_of_the_anomalies(memory):
    series = noise(0, 600, 1, 8, 8)
    for step in range(1, len(series)):
        series[step] += memory * series[step - 1]
    series += 20 * noise(1, 1, 1, 8, 8)
    assert score(series, series, series, batch=7)["lag_correlation"] == pytest.approx(memory, abs=0.015)


def test_only_steps_that_follow_each_other_are_paired():
    blocks = np.array([0, 0, 0, 3, 3, 3])
    assert succession(np.array([0, 31, 59, 300, 330, 391.0]), np.zeros(6))[0].tolist() == [1, 2, -1, 4, -1, -1]
    assert succession(np.full(6, np.nan), blocks)[0].tolist() == [1, 2, -1, 4, 5, -1]


def test_bias_is_weighted_by_area_and_taken_where_both_sides_have_cells():
    latitude = np.broadcast_to(np.linspace(-89.5, 89.5, 180)[:, None], (2, 180, 4))
    obs = np.zeros((2, 1, 180, 4), "f4")
    sim = obs + (np.abs(latitude[:, None]) < 30)  # half the globe, on a third of the rows
    sim[..., 0], obs[..., 0] = 100, np.nan
    scores = score(sim, obs, sim, latitude=latitude)
    assert scores["bias/a"] == pytest.approx(0.5, abs=1e-4)
    assert scores["zeros/a"] == 0.5


def test_gaps_are_not_taken_for_texture():
    sim, obs, adapted = (noise(seed, 64, 1, 32, 32, smooth=s) for seed, s in enumerate((0.5, 1.5, 1.5)))
    obs[noise(3, *obs.shape) > 1] = np.nan
    assert score(sim, obs, adapted)["spectrum_distance"] < 0.1


def test_gaps_that_move_are_not_taken_for_weather():
    sim, shuffled = 10 + noise(0, 40, 1, 32, 32, smooth=2), 10 + noise(1, 40, 1, 32, 32, smooth=2)
    gaps = noise(2, *sim.shape, smooth=4) > 0
    sim[gaps] = shuffled[gaps] = np.nan
    assert abs(score(sim, sim, shuffled)["kept"]) < 0.15


def test_grids_of_different_sizes_compare():
    sim, adapted = noise(0, 100, 1, 24, 24, smooth=2), noise(1, 100, 1, 24, 24)
    assert score(sim, noise(2, 30, 1, 37, 53), adapted)["spectrum_distance"] < 0.08


def test_a_stray_gap_scores_as_if_it_were_absent():
    sim, obs = noise(0, 20, 2, 32, 32, smooth=0.7) + 1, noise(1, 20, 2, 32, 32)
    adapted = 0.7 * (sim - 1 + noise(2, *sim.shape))
    whole = score(sim, obs, adapted)
    sim[3, 0, 5, 5] = adapted[3, 0, 5, 5] = obs[:, :, 9, 9] = np.nan
    assert score(sim, obs, adapted) == pytest.approx(whole, abs=0.01, nan_ok=True)


@pytest.mark.parametrize("steps", [1, 2, 20])
def test_the_score_collapses_if_the_input_is_ignored(steps):
    weather = noise(0, steps, 2, 72, 144, smooth=2)
    obs, shuffled = (noise(seed, *weather.shape, smooth=2) + 0.3 * noise(seed + 9, *weather.shape) for seed in (1, 2))
    honest = score(weather + 2, obs, weather + 0.3 * noise(3, *weather.shape))
    cheat = score(weather + 2, obs, shuffled)
    assert honest["score"] > 0.95
    assert cheat["jsd"] > 0.95
    assert cheat["score"] < 0.01


def test_weather_costs_nothing_until_too_little_is_kept():
    penalties = [weather_penalty(kept) for kept in (1, 0.95, 0.94, 0.8, 0, -1)]
    assert penalties == pytest.approx([0, 0, 0.04, 0.5, 1, 1], abs=0.005)


def test_a_perfect_input_has_no_improvement_but_still_ranks_models():
    sim = noise(0, 4, 2, 16, 16)
    harmless, harmful = score(sim, sim, sim), score(sim, sim, 2 * sim)
    assert np.isnan([harmful[key] for key in ("jsd", "emd", "joint", "spectrum")]).all()
    assert harmful["score"] < harmless["score"] == 0


@pytest.mark.parametrize("seed", range(30))
def test_any_shape_and_mask_gives_a_score(seed):
    rng = np.random.default_rng(seed)
    variables = rng.integers(1, 4)
    sim, obs = (noise(rng, rng.integers(1, 4), variables, *rng.choice([2, 3, 5, 9, 17], 2)) for _ in range(2))
    sim, obs = sim[..., : rng.choice([1, 99]), :], np.abs(obs)
    for side in (sim, obs):
        side[:, 1:][rng.random(side[:, 1:].shape) < rng.choice([0, 0.5, 1])] = np.nan
        side[:, 2:] *= 0
    scores = score(sim, obs, sim + 0.1)
    assert np.isfinite(scores["score"])
    assert not np.isinf(list(scores.values())).any()


def test_blocks_are_merged_with_their_neighbours():
    assert merged_blocks(np.array([2, 2, 7, 9, 9, 30]), most=2).tolist() == [0, 0, 0, 1, 1, 1]
    assert merged_blocks(np.array([2, 2, 7, 9]), most=16).tolist() == [0, 0, 1, 2]


def test_intervals_cover_the_truth_although_steps_are_correlated():
    def series(rng):
        return noise(rng, 32, 1, 8, 8) + np.repeat(rng.normal(0, 0.3, 8), 4).astype("f4")[:, None, None, None]

    found = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        sim = series(rng) + 2
        tallies = tally(sim, series(rng), {"model": sim - 1.5, "quantile": sim - 1, "floor": series(rng)}, block=4)
        table = estimates(tallies, MeasureNames(["a"]), EvaluationConfig(resamples=20, confidence=0.8))
        found.append([table["model"]["bias/a"], table["model"]["jsd"], table["model - quantile"]["score"]])
    value, low, high = np.transpose(found)
    truth = value.mean(axis=1, keepdims=True)
    coverage = ((low <= truth) & (truth <= high)).mean(axis=1)
    assert ((coverage > 0.7) & (coverage < 0.95)).all(), coverage
