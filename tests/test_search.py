"""A sweep's decisions, on an objective with a known optimum. Ray's searchers and ASHA are real; no Ray is started."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

from pipeline import ConfigError, DataError, DivergedError, Sim2ObsError
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.sweep import SweepConfig
from pipeline.tuning.bookkeeper import Bookkeeper
from pipeline.tuning.ledger import Ledger, Trial
from pipeline.tuning.plan import Candidate, Plan, SweepFolder, better_end
from pipeline.tuning.repeats import is_done
from pipeline.tuning.space import Choice, Range
from pipeline.tuning.suggest import next_values
from pipeline.tuning.sweep import open_ledger
from pipeline.tuning.trainable import run_rung


@dataclass
class Bowl:
    """Best at x = 0.7 and y = 0.01, and better with every epoch. `kind` picks a way to fail."""

    def name(self, values):
        if values.get("kind") == "invalid":
            raise ConfigError("these do not go together")
        return str(values)

    def score(self, values, epoch):
        match values.get("kind"):
            case "diverges" if epoch > 1:
                raise DivergedError("the loss is nan")
            case "bug":
                raise KeyError("oops")
            case "disk":
                raise Sim2ObsError("no space") from OSError()
            case "nan":
                return {"score": math.nan}
        error = (values["x"] - 0.7) ** 2 + (math.log10(values["y"]) + 2) ** 2 / 16
        return {"score": -error - 1 / epoch, "tail": error}


def plan_for(folder, seed=0, kinds=None, **settings):
    config = SweepConfig(**{"reduction_factor": 3, "metric": "score"} | settings)
    space, base = {"x": Range(0, 1), "y": Range(1e-3, 10, log=True)}, {"x": 0.1, "y": 5.0}
    if kinds:
        space, base = {"x": Choice((0.7,)), "y": Choice((0.01,)), "kind": Choice(kinds)}, {"x": 0.7, "y": 0.01}
        base["kind"] = kinds[0]
    return Plan(
        config,
        RuntimeConfig(),
        SweepFolder(folder),
        "same",
        better_end(config),
        seed,
        [Candidate(space, base, 9)],
        Bowl(),
    )


def open_books(plan):
    open_ledger(plan).write(plan.folder.ledger)
    return Bookkeeper(plan)


def sweep(plan, most_rungs=math.inf):
    """What Tune does with the bookkeeper, one trial at a time."""
    books = open_books(plan)
    while not books.is_over() and most_rungs:
        trial = books.start_trial()
        for epoch in books.rungs_ahead(trial) if trial else ():
            most_rungs -= 1
            if not books.record(trial, run_rung(plan, trial.values, epoch)) or not most_rungs:
                break
    return Ledger.read(plan.folder.ledger)


def test_asha_stops_poor_trials_but_never_the_base_settings_or_the_best(tmp_path):
    halved = sweep(plan_for(tmp_path / "a", searcher="random", num_samples=20))
    whole = sweep(plan_for(tmp_path / "b", searcher="random", num_samples=20, trial_scheduler="fifo"))
    assert [trial.epochs for trial in whole.trials] == [9] * 20
    seen = {1: [], 3: []}
    for trial, unstopped in zip(halved.trials, whole.trials, strict=True):
        expected, error = 9, unstopped.metrics["tail"]
        for rung, errors in seen.items():
            is_in_the_best_third = not errors or error <= np.quantile(errors, 1 / 3)
            errors.append(error)
            if not is_in_the_best_third:
                expected = rung
                break
        assert trial.epochs == expected
    assert {trial.epochs for trial in halved.trials} == {1, 3, 9}
    assert halved.best().values == whole.best().values
    assert (halved.trials[0].values, halved.trials[0].status) == ({"x": 0.1, "y": 5.0}, "finished")
    rungs = pd.read_csv(tmp_path / "a" / "rungs.csv")
    assert rungs.groupby("trial")["epoch"].max().tolist() == pd.read_csv(tmp_path / "a" / "trials.csv").epochs.tolist()


def test_the_base_settings_go_on_although_a_better_trial_reached_the_rung_first(tmp_path):
    books = open_books(plan := plan_for(tmp_path))
    base, rival = books.start_trial(), books.start_trial()
    assert books.record(rival, run_rung(plan, {"x": 0.7, "y": 0.01}, 1))
    assert books.record(base, run_rung(plan, base.values, 1))


@pytest.mark.parametrize("searcher", ["hyperopt", "optuna"])
def test_tpe_does_better_than_random_search_in_a_small_sweep(tmp_path, searcher):
    def later_errors(name):
        errors = []
        for plan in (plan_for(tmp_path, seed, searcher=name) for seed in range(10)):
            ledger = open_ledger(plan)
            for number in range(12):
                values = next_values(plan, ledger)
                ledger.trials.append(Trial(number, values, "finished", rungs={9: plan.runs.score(values, 9)}))
            errors += [trial.metrics["tail"] for trial in ledger.trials[4:]]
        return np.median(errors)

    assert later_errors(searcher) < 0.7 * later_errors("random")


def test_the_searcher_takes_over_after_random_trials(tmp_path):
    guided, random = (
        sweep(plan_for(tmp_path / name, searcher=name, random_trials=3, num_samples=4))
        for name in ("hyperopt", "random")
    )
    assert [a.values == b.values for a, b in zip(guided.trials, random.trials, strict=True)] == [True] * 3 + [False]


@pytest.mark.parametrize("searcher", ["hyperopt", "optuna", "random"])
def test_a_sweep_that_is_cut_and_extended_equals_one_left_alone(tmp_path, searcher):
    whole = sweep(plan_for(tmp_path / "whole", searcher=searcher, num_samples=10))
    for count in (6, 10):
        plan = plan_for(tmp_path / "cut", searcher=searcher, num_samples=count)
        while not is_done(cut := sweep(plan, most_rungs=2), plan.config):
            pass
    assert cut.trials == whole.trials


def test_lower_is_better_where_the_metric_says_so(tmp_path):
    lowest = sweep(plan_for(tmp_path / "auto", metric="tail"))
    highest = sweep(plan_for(tmp_path / "max", metric="tail", mode="max"))
    assert lowest.best().metrics["tail"] == min(trial.metrics["tail"] for trial in lowest.trials)
    assert highest.best().metrics["tail"] == max(trial.metrics["tail"] for trial in highest.trials)


def test_failures_keep_their_cause_and_no_score_and_a_small_space_ends(tmp_path):
    ledger = sweep(plan_for(tmp_path, kinds=("diverges", "bug", "nan", "invalid", "fine")))
    table = pd.read_csv(tmp_path / "trials.csv", keep_default_na=False).set_index("config/kind")
    assert table["cause"].to_dict() == {
        "diverges": "the loss is nan",
        "bug": "KeyError: 'oops'",
        "invalid": "these do not go together",
        "nan": "score is not a finite number after epoch 1.",
        "fine": "",
    }
    assert set(table.drop("fine")["status"]) == {"failed"}
    assert set(table.drop("fine")["score"]) == {""}
    assert ledger.exhausted
    assert ledger.best().values["kind"] == "fine"


def test_a_sweep_in_which_all_failed_tries_again(tmp_path):
    plan = plan_for(tmp_path, kinds=("bug", "nan"))
    assert sweep(plan).best() is None
    assert open_ledger(plan).trials == []


def test_a_full_disk_ends_the_sweep_and_blames_no_trial(tmp_path):
    with pytest.raises(Sim2ObsError, match="no space"):
        sweep(plan_for(tmp_path, kinds=("disk",)))
    assert Ledger.read(tmp_path / "ledger.json").trials[0].status == "unfinished"


def test_a_trial_whose_process_dies_is_retried_twice(tmp_path):
    books = open_books(plan_for(tmp_path))
    for status in ("unfinished", "unfinished", "failed"):
        books.record_crash(trial := books.start_trial(), "killed")
        assert (trial.number, trial.status) == (0, status)
    assert "died 3 times" in trial.cause


def test_a_time_budget_counts_over_calls_and_still_finishes_one_trial(tmp_path):
    spent = sweep(plan_for(tmp_path, time_budget="0.000001s"))
    assert [trial.status for trial in spent.trials] == ["finished"]
    spent.seconds = 3600
    spent.write(tmp_path / "ledger.json")
    assert len(sweep(plan_for(tmp_path, time_budget="1h")).trials) == 1
    assert len(sweep(plan_for(tmp_path, time_budget="2h", searcher="random"), most_rungs=60).trials) > 12


def test_a_spent_budget_asks_running_trials_to_save(tmp_path):
    books = open_books(plan := plan_for(tmp_path, time_budget="1h", trial_scheduler="fifo"))
    first, second = books.start_trial(), books.start_trial()
    books.ledger.seconds = 3600
    assert books.start_trial() is None
    books.record(first, run_rung(plan, first.values, 9))
    assert not books.record(second, run_rung(plan, second.values, 9))
    assert [trial.status for trial in books.ledger.trials] == ["finished", "unfinished"]


def test_a_new_sweep_starts_from_an_earlier_ones_history_and_winner(tmp_path):
    earlier = sweep(plan_for(tmp_path / "earlier"))
    later, random = (
        sweep(plan_for(tmp_path / name, start_from="earlier", searcher=name, num_samples=3))
        for name in ("hyperopt", "random")
    )
    assert later.trials[1].values == earlier.best().values
    assert later.trials[2].values != random.trials[2].values  # guided at once, by the earlier results


def test_another_sweeps_folder_and_a_damaged_ledger_are_refused(tmp_path):
    sweep(plan := plan_for(tmp_path, num_samples=1))
    with pytest.raises(ConfigError, match="Choose another --name"):
        open_ledger(replace(plan, fingerprint="other"))
    plan.folder.ledger.write_text('{"format": 1, "trials": 3}')
    with pytest.raises(DataError, match="cannot read this ledger"):
        open_ledger(plan)
