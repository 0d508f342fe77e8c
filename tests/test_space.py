"""Search spaces, and what a sweep refuses before Ray starts."""

import math
from collections import Counter

import numpy as np
import pytest

from pipeline import ConfigError, TuneSweep
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.sweep import SweepConfig
from pipeline.models.consistency.config import ConsistencyConfig
from pipeline.models.cyclegan.config import BY_PLACE_SPACE, SPACE, CycleGANConfig
from pipeline.tuning.plan import better_end
from pipeline.tuning.resources import trial_share
from pipeline.tuning.space import Choice, Range, parse_space
from tests.helpers import TINY, build

POSITIONS = np.linspace(0, 1, 3001)


def dimension(name, entry):
    return parse_space({name: entry}, CycleGANConfig())[name]


def test_whole_numbers_reach_both_ends_equally_often():
    counts = Counter(map(dimension("noise_channels", {"low": "0", "high": "2"}).value, POSITIONS))
    assert sorted(counts) == [0, 1, 2]
    assert max(counts.values()) - min(counts.values()) <= 2
    assert all(type(value) is int for value in counts)


def test_steps_give_clean_numbers_also_in_the_logarithm():
    assert set(map(dimension("gan_lambda", {"low": 0.1, "high": 0.45, "step": 0.1}).value, POSITIONS)) == {
        0.1,
        0.2,
        0.3,
        0.4,
    }
    logarithmic = dimension("gan_lambda", {"low": "0.1", "high": "1e3", "log": "true", "step": "0.1"})
    assert [logarithmic.value(position) for position in (0, 0.25, 0.5, 1)] == [0.1, 1, 10, 1000]


@pytest.mark.parametrize("seed", range(20))
def test_values_stay_in_their_range_and_map_back(seed):
    rng = np.random.default_rng(seed)
    low, high = sorted(10 ** rng.uniform(-9, 3, 2))
    within = Range(low, high, log=bool(seed % 2), step=(high - low) / 7.3 if seed % 3 == 0 else None)
    for value in map(within.value, [0, 1, *rng.random(50)]):
        assert low <= value <= high
        assert math.isclose(within.value(within.position(value)), value, rel_tol=1e-3)


def test_choices_take_their_settings_type():
    assert dimension("lr", ["1e-3", "0.001", "1"]) == Choice((0.001, 1.0))
    assert dimension("clip_norm", [None, "2"]) == Choice((None, 2.0))
    assert dimension("conditions", [[], ["latitude", "season"]]) == Choice(([], ["latitude", "season"]))


def test_a_fixed_setting_leaves_the_default_space_and_a_given_space_replaces_it(tmp_path):
    assert TuneSweep().plan.space.keys() == SPACE.keys()
    assert TuneSweep(lr=0.5).plan.space.keys() == SPACE.keys() - {"lr"}
    (tmp_path / "space.yaml").write_text("space:\n  lr: {low: 1e-4, high: 1e-2, log: yes}\n  seed: [1, 2]\n")
    plan = TuneSweep(config=tmp_path / "space.yaml", set="space.seed=null space.df_gen=[8, 16]", lr=0.003).plan
    assert plan.space == {"lr": Range(1e-4, 1e-2, log=True), "df_gen": Choice((8, 16))}
    assert plan.base == {"lr": 0.003, "df_gen": CycleGANConfig().df_gen}


def test_further_families_share_the_data_and_what_was_set_but_keep_their_own_defaults():
    plan = TuneSweep(candidates="all", width=6, batch_size=5, space={"lr": [1]}).plan
    assert [(each.base["family"], each.epochs) for each in plan.candidates] == [
        ("cyclegan", 9),
        ("quantile", 0),
        ("consistency", ConsistencyConfig().epochs),
    ]
    other = plan.runs.of_others["consistency"]
    assert (other["width"], other["batch_size"], other["lr"]) == (6, 5, ConsistencyConfig().lr)
    assert len({plan.runs.validation(each.base).trained.data.store_path for each in plan.candidates}) == 1
    assert plan.candidates[2].space["lr"] != plan.space["lr"]


def test_the_resolved_settings_name_the_same_sweep():
    task = TuneSweep(df_gen=8)
    assert TuneSweep(set=task.resolved()).plan.folder == task.plan.folder


def test_a_sweeps_name_follows_what_changes_its_result():
    changes = [
        {},
        {"seed": 1},
        {"scene_steps": 40},
        {"metric": "jsd"},
        {"mode": "min"},
        {"searcher": "random"},
        {"random_trials": 9},
        {"trial_scheduler": "fifo"},
        {"grace_period": 2},
        {"reduction_factor": 2},
        {"space": {"lr": [1]}},
        {"noise_seed": 1},
        {"validation_steps": 3},
        {"start_from": "other"},
        {"by_place_space": {"lr": [1]}},
        {"candidates": "quantile"},
        {"candidates": "all"},
    ]
    assert len({TuneSweep(**change).plan.folder.path for change in changes}) == len(changes)
    passing = {
        "num_samples": 3,
        "time_budget": "1h",
        "cpus_per_trial": 2,
        "timelimit": "5",
        "repeats": 5,
        "rivals": 2,
        "device": "cpu",
    }
    assert TuneSweep(**passing).plan.folder == TuneSweep().plan.folder


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"space": {"lrr": [1]}}, "Did you mean 'lr'"),
        ({"space": {"epochs": [1, 2]}}, "outside the space"),
        ({"space": {"lr": []}}, "neither a list"),
        ({"space": {"lr": 0.1}}, "neither a list"),
        ({"space": {"lr": {"min": 1, "max": 2}}}, "neither a list"),
        ({"space": {"lr": [1, "fast"]}}, "space.lr: lr cannot be 'fast'"),
        ({"space": {"lr": {"low": 0, "high": 1}}}, "greater than 0"),
        ({"space": {"lr": {"low": 2, "high": 1}}}, "low must be below"),
        ({"space": {"gan_lambda": {"low": 0, "high": 1, "log": True}}}, "above zero"),
        ({"space": {"df_gen": {"low": 1.5, "high": 4}}}, "integer"),
        ({"space": {"df_gen": {"low": 1, "high": 4, "step": 0.5}}}, "whole number"),
        ({"space": {"conditions": {"low": 1, "high": 4}}}, "only numbers"),
        ({"space": {}}, "nothing to search"),
        ({"set": {name: CycleGANConfig().plain()[name] for name in SPACE | BY_PLACE_SPACE}}, "you have set all"),
        ({"family": "tgan", "by_place_space": {"lr": [1]}}, "never fitted by place"),
        ({"by_place_space": {"smooth_cells": [9]}}, "smooth_cells cannot be"),
        ({"candidates": "quantil"}, "no family 'quantil'"),
        ({"candidates": "tgan"}, "only models that do one job"),
        ({"repeats": 1}, "shows no noise"),
        ({"until_epoch": 1}, "--until-epoch"),
        ({"gpus_per_trial": 1.5}, "whole number"),
        ({"gpus_per_trial": 3, "batch_size": 8}, "cannot share a batch"),
        ({"gpus_per_trial": 1, "device": "cpu"}, "contradicts"),
        ({"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        ({"name": "../elsewhere"}, "name cannot be"),
    ],
)
def test_a_bad_sweep_is_refused_at_once(settings, message):
    with pytest.raises(ConfigError, match=message):
        TuneSweep(**settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "mean_jsd_imp"}, "Did you mean 'mean_JSD_impr'"),
        ({"metric": "CWP_const", "variables": "tsurf,ptop"}, "not defined"),
        ({"start_from": "nowhere"}, "no sweep 'nowhere'"),
        ({"metric": "place_error"}, "report no 'place_error'"),
        ({"family": "quantile"}, "nothing to tune on these data"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_training(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        build(TuneSweep(set=TINY | settings, folder=tmp_path))
    assert not list(tmp_path.glob("runs/cyclegan*"))


def test_rungs_and_directions():
    assert SweepConfig().rungs(27) == [1, 4, 16, 27]
    assert SweepConfig(grace_period=2, reduction_factor=2).rungs(9) == [2, 4, 8, 9]
    assert SweepConfig(grace_period=50).rungs(4) == SweepConfig(trial_scheduler="fifo").rungs(4) == [4]
    ends = [better_end(SweepConfig(metric=name)) for name in ("score", "lwp", "CWP_const", "jsd_distance/lwp")]
    assert ends == ["max", "max", "min", "min"]


@pytest.mark.parametrize(
    ("sweep", "runtime", "node", "concurrent", "threads", "processes", "device"),
    [
        ({}, {}, {"CPU": 8}, 16, 1, 1, "cpu"),
        ({"cpus_per_trial": 0.5, "max_concurrent_trials": 20}, {}, {"CPU": 8}, 20, 1, 1, "cpu"),
        ({"cpus_per_trial": 3}, {}, {"CPU": 8}, 4, 3, 1, "cpu"),
        ({}, {"threads": 2, "processes": 2}, {"CPU": 8}, 4, 2, 2, "cpu"),
        ({}, {}, {"CPU": 8, "GPU": 2}, 4, 1, 1, "cuda"),
        ({}, {"device": "cpu"}, {"CPU": 8, "GPU": 2}, 16, 1, 1, "cpu"),
        ({"max_concurrent_trials": 6}, {}, {"CPU": 32, "GPU": 3}, 6, 10, 1, "cuda"),
        ({"max_concurrent_trials": 5}, {}, {"CPU": 8, "GPU": 1}, 5, 2, 1, "cuda"),
        ({"gpus_per_trial": 0.4}, {}, {"CPU": 8, "GPU": 2}, 8, 1, 1, "cuda"),
        ({"gpus_per_trial": 4, "cpus_per_trial": 8}, {}, {"CPU": 32, "GPU": 4}, 2, 2, 4, "cuda"),
    ],
)
def test_two_nodes_are_shared_out(sweep, runtime, node, concurrent, threads, processes, device):
    share = trial_share(SweepConfig(**sweep), RuntimeConfig(**runtime), [node, node])
    assert share.concurrent == concurrent
    assert share.runtime == {"threads": threads, "processes": processes, "device": device}


@pytest.mark.parametrize(
    ("kind", "device"),
    [("M2", "cpu"), ("M4-Max", "cpu"), ("Intel-GPU-Max-1550", "cpu"), ("M60", "cuda"), ("A100", "cuda")],
)
def test_only_a_gpu_that_runs_cuda_is_dealt_out(kind, device):
    share = trial_share(SweepConfig(), RuntimeConfig(), [{"CPU": 8, "GPU": 1, f"accelerator_type:{kind}": 1}])
    assert (share.runtime["device"], share.gpus) == (device, device == "cuda")


def test_a_trial_that_fits_no_node_is_refused_rather_than_awaited():
    with pytest.raises(ConfigError, match="no node has more than 2 and 0"):
        trial_share(SweepConfig(cpus_per_trial=3), RuntimeConfig(), [{"CPU": 2}, {"CPU": 2}])
