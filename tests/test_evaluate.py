"""EvaluateJSD and Evaluate, through Luigi."""

import json
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks import referee
from pipeline import ConfigError, DataError, DivergedError, Evaluate, EvaluateJSD, TrainCycleGAN
from pipeline.config.translation import TranslationConfig
from pipeline.datasets import source as source_module
from pipeline.datasets.source import ArraySource, Timeline
from pipeline.datasets.store import Store
from pipeline.evaluation.comparisons.pooled import PooledComparison
from pipeline.evaluation.excerpts import excerpt, unadjusted
from pipeline.evaluation.statistics.pictures import MapSummary
from pipeline.evaluation.summary import flat_scores
from pipeline.models.model_file import read_model
from tests.helpers import TINY, TINY_DATA, build, run_cli

WATER = ["cwp", "lwp", "iwp"]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return TINY | {"folder": str(tmp_path_factory.mktemp("work")), "variables": ",".join(WATER), "lr": 0.02}


def read(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(path.read_text(), parse_constant=refuse)


def metrics(**settings):
    return read(build(EvaluateJSD(**settings)).metrics_path)


def evaluation(**settings):
    return read(build(Evaluate(**{"resamples": 20} | settings)).evaluation_path)


def refereed(task, split, **translation):
    """The referee's scores of the task's model, on the same fields."""
    with Store(task.trained.data.store_path) as store:
        sim, obs = (store.source(domain, split) for domain in ("sim", "obs"))
        scored = read_model(task.trained.model_path, held_out=True)
        batches = scored.translator.translate(sim, TranslationConfig(**translation))
        fields = [side.read(0, side.shape[0]).values for side in (sim, obs)] + [np.concatenate([b for _, b in batches])]
    return referee.score(*(dict(zip(WATER, values.swapaxes(0, 1), strict=True)) for values in fields))


def test_a_trials_metrics_are_the_referees_on_the_validation_split(settings):
    task = build(EvaluateJSD(**settings))
    ours, expected = read(task.metrics_path), refereed(task, "validation")

    for key, value in expected.items():
        assert ours[key.removeprefix("jsd_")] == pytest.approx(value, rel=1e-3, abs=2e-3 if key == "tail" else 1e-4), (
            key
        )
    assert ours["mean_JSD_impr"] == ours["jsd"]
    assert ours["total improvement"] == sum(expected[f"jsd_{name}"] > 0 for name in WATER)
    raw_network = refereed(task, "validation", calibrate=False)["jsd"]
    assert ours["mean_JSD_impr_uncalibrated"] == pytest.approx(raw_network, abs=1e-4)
    assert ours["spectrum"] == pytest.approx(1 - ours["spectrum_distance"] / ours["spectrum_distance_raw"])
    assert 0 < ours["spectrum_distance_floor"] < ours["spectrum_distance_raw"]
    assert ours["duration"] > np.genfromtxt(task.trained.run_folder.history, delimiter=",", names=True)["seconds"].sum()
    assert np.load(task.jsd_path).tolist() == [*(ours[name] for name in WATER), ours["CWP_const"]]
    assert task.metrics_path.parent == task.trained.model_path.parent


def test_one_variable_on_one_step_has_a_score_and_nulls(tmp_path):
    task = build(EvaluateJSD(folder=tmp_path, family="quantile", variables="cod", scene_steps=3, scene_size=16))
    ours = read(task.metrics_path)
    assert ours["steps"] == 1
    assert ours["kept"] > 0.9
    assert np.isfinite(ours["score"])
    assert [ours[key] for key in ("emd", "joint", "CWP_const", "lag_correlation")] == [None] * 4
    np.testing.assert_array_equal(np.load(task.jsd_path), [ours["cod"], np.nan])


@pytest.mark.parametrize(
    "change", [{"noise_seed": 1}, {"calibrate": False}, {"direction": "obs2sim"}, {"validation_steps": 2}], ids=str
)
def test_metrics_are_never_stale(settings, change):
    before = metrics(**settings)
    assert EvaluateJSD(**settings).complete()
    assert not EvaluateJSD(**settings, **change).complete()
    assert metrics(**settings, **change)["score"] != before["score"]
    assert metrics(**settings)["score"] == before["score"]


def test_the_other_direction_swaps_the_sides(settings):
    forward, backward = metrics(**settings), metrics(**settings, direction="obs2sim")
    for key in ("jsd_distance_raw", "lag_correlation_sim", "lag_correlation_obs"):
        assert backward[key] == pytest.approx(forward[key])
    assert backward["jsd_distance_floor"] != forward["jsd_distance_floor"]


@pytest.mark.parametrize("task_type", [EvaluateJSD, Evaluate])
def test_a_lost_or_damaged_output_is_restored(settings, task_type):
    task = build(task_type(**settings, set="resamples=20"))
    arrays, scores = task.step.targets()
    for damage in (arrays.unlink, lambda: scores.write_text("{")):
        damage()
        assert not task.complete()
        build(task)


def test_the_test_split_is_scored_beside_the_baselines(settings):
    in_pairs = {"split_blocks": 16, "test_share": 0.25}  # a lag needs consecutive steps
    settings = settings | in_pairs
    task = build(Evaluate(**settings, resamples=20))
    record = read(task.evaluation_path)
    table = record["estimates"]

    for key, value in refereed(task, "test").items():
        assert record["scores"][key.removeprefix("jsd_")] == pytest.approx(value, rel=1e-3, abs=2e-3), key
    only_one_has = {"format_version", "fingerprint", "stopped_early", "two_sample_accuracy"}
    only_one_has |= {"critic_loss", "generator_loss"}
    assert record["scores"].keys() ^ metrics(**settings).keys() == only_one_has
    alone = evaluation(
        family="quantile", **{key: settings[key] for key in (*TINY_DATA, *in_pairs, "folder", "variables")}
    )
    assert table["quantile"] == alone["estimates"]["model"]
    assert table["identity"]["score"] == [0, 0, 0]
    assert table["model - quantile"]["score"][0] == table["model"]["score"][0] - table["quantile"]["score"][0]
    for key in ("jsd", "emd/cwp,lwp", "joint", "spectrum", "tail", "zeros/lwp", "lag_correlation", "bias/iwp", "kept"):
        value, low, high = table["model"][key]
        assert low < value < high, key


def test_confidence_and_resamples_change_the_intervals_only(settings):
    usual, narrow, longer = (
        evaluation(**settings, **change)["estimates"]["model"]["bias/lwp"]
        for change in ({}, {"confidence": 0.5}, {"resamples": 30})
    )
    assert usual[0] == narrow[0] == longer[0]
    assert usual[1] < narrow[1] < narrow[2] < usual[2]
    assert longer[1] != usual[1]


def test_a_model_file_is_scored_on_the_data_it_was_trained_for(settings, tmp_path):
    expected = evaluation(**settings)
    model = shutil.copy(TrainCycleGAN(**settings).model_path, tmp_path / "mine.pt")
    options = {"model": model, "folder": tmp_path / "work", "threads": 1}

    same, other = evaluation(**options), evaluation(**options, scene_size=24)
    assert same["estimates"] == expected["estimates"]
    assert [record["data"]["as_trained"] for record in (same, other)] == [True, False]
    assert other["data"]["series"]["identity"]["grid"] == [24, 24]
    assert not (tmp_path / "work" / "runs").exists()

    shutil.copy(build(TrainCycleGAN(**settings, seed=1)).model_path, model)
    assert evaluation(**options)["scores"]["score"] != same["scores"]["score"]
    with pytest.raises(DataError, match=r"mine\.pt.*--variables cwp,lwp,iwp"):
        evaluation(**options, variables="cod")
    with pytest.raises(ConfigError, match="--lr has no effect"):
        Evaluate(**options, lr=0.1)


def test_a_missing_model_file_is_one_message(tmp_path):
    result = run_cli("Evaluate", cwd=tmp_path, model="nowhere.pt", folder=tmp_path)
    assert result.returncode != 0
    assert "nowhere.pt" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_translation_that_loses_cells_is_not_scored(settings):
    task = build(TrainCycleGAN(**settings))

    class Leaky:
        schema = read_model(task.model_path).translator.schema

        def translate(self, source, config):
            fields = source.read(0, source.shape[0])
            yield fields, np.where(np.arange(3)[:, None, None] == 1, np.nan, fields.values)

    with Store(task.data.store_path) as store:
        side = PooledComparison.of(store, "test", "sim2obs", most_blocks=1, steps=None, device=torch.device("cpu")).raw
        with pytest.raises(DivergedError, match="lwp"):
            side.tally(side.adjusted(Leaky(), TranslationConfig()))


def test_memory_does_not_grow_with_the_split(settings, monkeypatch):
    monkeypatch.setattr(source_module, "BATCH_VALUES", 2**15)
    with Store(build(TrainCycleGAN(**settings)).data.store_path) as store:
        side = PooledComparison.of(store, "test", "sim2obs", most_blocks=2, steps=None, device=torch.device("cpu")).raw
        first = side.source.read(0, 1).values

    def peak(steps):
        long = ArraySource(
            np.broadcast_to(first, (steps, *first.shape[1:])), Timeline.unknown(steps), np.zeros((16, 1))
        )
        stretched = replace(side, source=excerpt(long, np.arange(steps) // 100), follows=np.ones(steps, bool))
        tracemalloc.start()
        stretched.tally(MapSummary(side.basis.cells).watch(unadjusted(stretched.source)))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(3000) < 1.1 * peak(300)


@pytest.mark.parametrize(
    ("steps", "runs", "expected"),
    [(4, None, [0, 5, 10, 15]), (2, None, [5, 15]), (6, 2, [5, 6, 7, 15, 16, 17]), (99, 2, list(range(20)))],
)
def test_an_excerpt_covers_the_period(steps, runs, expected):
    source = ArraySource(np.arange(20.0).reshape(20, 1, 1, 1), Timeline(np.arange(20.0), np.zeros(20)))
    part = excerpt(source, np.arange(20) // 5, steps, runs)
    assert part.read(0, part.shape[0]).values.ravel().tolist() == part.timeline.days.tolist() == expected


def test_a_variable_cannot_take_the_place_of_a_score():
    class Scores(dict):
        def __missing__(self, key):
            return 0.5

    methods = dict.fromkeys(("model", "identity", "floor", "reference"), Scores({"score": 0.9, "jsd/score": 0.1}))
    scores = flat_scores(methods, ["score", "duration"], 0.0, ("sim", "obs"))
    assert (scores["score"], scores["jsd/score"], scores["jsd/duration"]) == (0.9, 0.1, 0.5)
