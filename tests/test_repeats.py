"""How a sweep ends: the repeats, the decision, and the choice of a family. The objective's noise is known."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pipeline import DivergedError
from pipeline.evaluation import gain
from pipeline.tuning.plan import Candidate
from pipeline.tuning.repeats import decide, is_done, unless_unclear
from pipeline.tuning.space import Range
from pipeline.tuning.trainable import run_rung
from pipeline.tuning.verdict import decision_text, gain_text
from tests.test_search import open_books, plan_for, sweep

BONUS = {None: 0, "plain": 0, "quick": 5, "poor": -5}


@dataclass
class Slope:
    """It rises with x. Each pair of settings and seed has noise of its own."""

    slope: float
    noise: float
    world: int = 0
    fails_if: str = ""

    def name(self, values):
        return str(values)

    def score(self, values, epoch):
        x, seed = values.get("x", 0), values.get("seed", 0)
        if seed == 2 and self.fails_if == ("tuned" if x else "base"):
            raise DivergedError("the loss is nan")
        chance = np.random.default_rng([self.world, seed, round(1e9 * x)]).normal()
        return {"score": self.slope * x + self.noise * chance + BONUS[values.get("family")], "duration": 100.0}


def plan_of(folder, runs, **settings):
    plan = plan_for(folder, **{"searcher": "random", "num_samples": 6, "repeats": 3} | settings)
    return replace(plan, runs=runs, candidates=[Candidate({"x": Range(0, 1)}, {"x": 0.0}, 9)], fold=0)


def decided(folder, runs, **settings):
    ledger = sweep(plan := plan_of(folder, runs, **settings))
    return ledger, decide(ledger, plan.config)


def test_a_real_gain_replaces_the_base_settings_after_repeats_with_other_seeds_and_years(tmp_path):
    ledger, decision = decided(tmp_path, Slope(1, 0.01))
    assert (decision.outcome, decision.winner) == ("replaced", ledger.best())
    assert decision.gain == pytest.approx(decision.winner.values["x"], abs=0.03)
    for trial in (ledger.trials[0], decision.winner):
        expected = [trial.values | {"seed": nth, "holdout_fold": nth} for nth in (1, 2, 3)]
        assert [repeat.values for repeat in ledger.repeats_of(trial)] == expected
    table = pd.read_csv(tmp_path / "repeats.csv").pivot(index="repeat", columns="trial", values="score")
    gains = table[decision.winner.number] - table[0]
    assert (decision.gain, decision.noise) == pytest.approx((gains.mean(), gains.std()))
    assert f"Trial {decision.winner.number} replaces the base settings. In 3 repeats" in decision_text(
        decision, ledger, True
    )


@pytest.mark.parametrize("repeats", [0, 3])
def test_by_place_a_winner_needs_a_gain_whose_whole_interval_is_above_zero(tmp_path, repeats):
    ledger, decision = decided(tmp_path, Slope(1, 0.01), repeats=repeats)
    assert unless_unclear(decision, ledger, {"low": 0.01}).winner is ledger.best() is not ledger.trials[0]
    for unclear in ({"low": -0.01}, {"low": None}, None):
        kept = unless_unclear(decision, ledger, unclear)
        assert kept.winner is ledger.trials[0]
        assert "only a clear gain" in decision_text(kept, ledger, False)


def test_luck_seldom_replaces_them_although_it_nearly_always_leads(tmp_path):
    ends = [decided(tmp_path / str(world), Slope(0, 1, world), trial_scheduler="fifo") for world in range(40)]
    assert np.mean([ledger.best().number > 0 for ledger, _ in ends]) > 0.6
    # The mean of three normal gains exceeds their standard deviation with a chance of 11%.
    assert np.mean([decision.winner.number > 0 for _, decision in ends]) < 0.2
    ledger, decision = next(each for each in ends if each[1].outcome == "within noise")
    assert decision.winner is ledger.trials[0]
    assert "The base settings are kept" in decision_text(decision, ledger, True)


def test_nothing_is_repeated_if_no_trial_is_better_or_no_repeat_is_wanted(tmp_path):
    for name, slope, repeats, outcome in (("worse", -1, 3, "none better"), ("unchecked", 1, 0, "not repeated")):
        ledger, decision = decided(tmp_path / name, Slope(slope, 0), repeats=repeats)
        assert (decision.outcome, decision.winner, ledger.repeats) == (outcome, ledger.best(), [])


@pytest.mark.parametrize(("fails_if", "outcome"), [("tuned", "within noise"), ("base", "replaced")])
def test_settings_that_fail_with_another_seed_lose(tmp_path, fails_if, outcome):
    ledger, decision = decided(tmp_path, Slope(1, 0, fails_if=fails_if))
    assert decision.outcome == outcome
    assert "failed with another seed: the loss is nan" in decision_text(decision, ledger, True)


def test_rivals_and_repeats_can_be_raised_and_a_cut_sweep_equals_one_left_alone(tmp_path):
    more = {"trial_scheduler": "fifo", "repeats": 4, "rivals": 2}
    whole, _ = decided(tmp_path / "whole", Slope(1, 0.01), **more)
    decided(tmp_path / "cut", Slope(1, 0.01), trial_scheduler="fifo")
    plan = plan_of(tmp_path / "cut", Slope(1, 0.01), **more)
    while not is_done(cut := sweep(plan, most_rungs=1), plan.config):
        pass
    assert len(whole.repeats) == 12
    assert sorted(cut.repeats, key=lambda each: each.key) == sorted(whole.repeats, key=lambda each: each.key)


def test_the_search_ends_in_time_for_the_repeats_to_fit_the_budget(tmp_path):
    plan = plan_of(tmp_path, Slope(1, 0.01), time_budget="1h", num_samples=None, trial_scheduler="fifo")
    books = open_books(plan)
    while not books.is_over():
        trial = books.start_trial()
        books.ledger.seconds += 130
        books.record(trial, run_rung(plan, trial.values, 9, is_repeat=trial.key[1] > 0))
    assert 3300 < books.ledger.seconds < 3600 + 130
    assert len(decide(books.ledger, plan.config).rounds) >= 2


def test_a_search_that_the_budget_cut_short_says_how_to_go_on(tmp_path):
    books = open_books(plan := plan_of(tmp_path, Slope(1, 0.01), time_budget="10m", num_samples=None))
    base, _ = books.start_trial(), books.start_trial()
    books.ledger.seconds += 300
    books.record(base, run_rung(plan, base.values, 9))
    assert books.is_over()
    assert "Raise --time-budget" in decision_text(decide(books.ledger, plan.config), books.ledger, True)
    ledger, decision = decided(tmp_path / "whole", Slope(-1, 0))
    assert "--time-budget" not in decision_text(decision, ledger, True)


@pytest.mark.parametrize(("rival", "winner"), [("quick", "quick"), ("poor", "plain")])
def test_each_family_runs_its_base_settings_and_the_leader_takes_turns_with_the_first(tmp_path, rival, winner):
    space = {"x": Range(0, 1)}
    candidates = [Candidate(space, {"family": "plain", "x": 0.0}, 9), Candidate(space, {"family": rival, "x": 0.0}, 0)]
    ledger = sweep(plan := replace(plan_of(tmp_path, Slope(1, 0.01)), candidates=candidates))
    assert [(trial.values, trial.status) for trial in ledger.trials[:2]] == [
        (each.base, "finished") for each in candidates
    ]
    assert [trial.values["family"] for trial in ledger.trials[2:]] == ["plain", winner] * 2
    assert {repeat.values["family"] for repeat in ledger.repeats if repeat.number} == {"plain", winner}
    assert decide(ledger, plan.config).winner.values["family"] == winner


def test_the_interval_over_seeds_is_the_paired_t_interval():
    base, rival = np.random.default_rng(0).normal([[1.0], [0.7]], 0.05, (2, 4))
    found = gain.gain_of([(gain.Tested(a), gain.Tested(b)) for a, b in zip(base, rival, strict=True)], -1, 0.9)
    assert (found["low"], found["high"]) == pytest.approx(stats.ttest_rel(base, rival).confidence_interval(0.9))
    assert "The gain is clear" in gain_text(found, "place_error", 3)
    assert gain.gain_of([(gain.Tested(), gain.Tested())], 1, 0.9) is None


def test_chance_in_the_test_data_widens_the_interval_unless_it_moves_both_alike():
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=(2, 4000))

    def width(resampled):
        found = gain.gain_of([(gain.Tested(1, shared, 1000), gain.Tested(2, resampled, 1000))], 1, 0.95)
        return found["high"] - found["gain"]

    assert width(shared + 1) == pytest.approx(0, abs=1e-9)
    assert width(own) == pytest.approx(1.96 * math.sqrt(2), rel=0.05)
