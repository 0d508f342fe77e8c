"""Choose the next trial's settings.

The choice depends on the ledger and the seed alone, so a sweep that was cut goes on as if it had not been.
"""

from typing import Any

import numpy as np
from ray import tune
from ray.tune.search import Searcher

from pipeline.tuning.ledger import Ledger, Trial
from pipeline.tuning.plan import Candidate, Plan
from pipeline.tuning.space import Choice, Space

GUIDED_ATTEMPTS = 3
RANDOM_ATTEMPTS = 2000
# HyperOpt learns from the best gamma × √n trials. At its own 0.25 that is one trial of up to 16, and it flees the
# others into the corners of the space.
GAMMA = 0.6

Point = dict[str, Any]


def next_values(plan: Plan, ledger: Ledger) -> Point | None:
    """Settings that no trial has had, or None if the space has no more."""
    tried = [trial.values for trial in ledger.trials]
    for values in _first_points(plan, ledger):
        if values not in tried:
            return values
    rng = np.random.default_rng([plan.seed, len(tried), len(ledger.inherited)])
    drawn = (_untried(plan, candidate, ledger, rng) for candidate in _by_promise(plan, ledger) if candidate.space)
    return next(filter(None, drawn), None)


def _first_points(plan: Plan, ledger: Ledger) -> list[Point]:
    """The settings that run before any search: each family's base settings, and an earlier sweep's winner."""
    base, *others = (candidate.base for candidate in plan.candidates)
    if not (winner := max(ledger.inherited, key=ledger.merit, default=None)):
        return [base, *others]
    own = next((each for each in others if each["family"] == winner.values.get("family")), base)
    searched = plan.candidate_of(own).space
    return [base, own | {name: x for name, x in winner.values.items() if name in searched}, *others]


def _by_promise(plan: Plan, ledger: Ledger) -> list[Candidate]:
    """The families, in the order in which to draw from them. The first family and the leading one take turns."""

    def trials(candidate: Candidate) -> list[Trial]:
        return [trial for trial in ledger.trials if plan.candidate_of(trial.values) is candidate]

    ranked = sorted(plan.candidates, key=lambda each: max(map(ledger.merit, trials(each)), default=()), reverse=True)
    return [*sorted([plan.candidates[0], ranked[0]], key=lambda each: len(trials(each))), *ranked[1:]]


def _untried(plan: Plan, candidate: Candidate, ledger: Ledger, rng: np.random.Generator) -> Point | None:
    space, tried, history = candidate.space, [trial.values for trial in ledger.trials], _history(candidate, ledger)
    is_guided = plan.config.searcher != "random" and len(history) >= plan.config.random_trials
    for attempt in range(RANDOM_ATTEMPTS):
        if is_guided and attempt < GUIDED_ATTEMPTS:
            positions = _guided(plan, space, history, seed=int(rng.integers(2**31)))
        else:
            positions = _random(space, rng)
        values = candidate.base | {name: dimension.value(positions[name]) for name, dimension in space.items()}
        if values not in tried:
            return values
    return None


def _history(candidate: Candidate, ledger: Ledger) -> list[Point]:
    """The positions of the family's ended trials that lie in its space, best first. Failed ones come last."""
    ended = [*ledger.inherited, *ledger.with_status("finished", "stopped", "failed")]
    family = candidate.base.get("family")
    points = [
        {name: dimension.position(trial.values.get(name)) for name, dimension in candidate.space.items()}
        for trial in sorted(ended, key=ledger.merit, reverse=True)
        if family is None or trial.values.get("family", family) == family
    ]
    return [point for point in points if None not in point.values()]


def _random(space: Space, rng: np.random.Generator) -> Point:
    return {name: rng.random() * (len(d.options) if isinstance(d, Choice) else 1) for name, d in space.items()}


def _guided(plan: Plan, space: Space, history: list[Point], seed: int) -> Point:
    """Replay the history to a new searcher, and ask it. TPE needs only the order of the results."""
    searcher = _searcher(plan, history, seed)
    domains = {
        name: tune.choice(range(len(dimension.options))) if isinstance(dimension, Choice) else tune.uniform(0, 1)
        for name, dimension in space.items()
    }
    searcher.set_search_properties("rank", "min", domains)
    for rank in range(len(history)):
        searcher.suggest(str(rank))
        searcher.on_trial_complete(str(rank), {"rank": rank})
    positions = searcher.suggest("next")
    assert positions
    return positions


def _searcher(plan: Plan, history: list[Point], seed: int) -> Searcher:
    if plan.config.searcher == "hyperopt":
        from ray.tune.search.hyperopt import HyperOptSearch

        return HyperOptSearch(points_to_evaluate=history, n_initial_points=1, random_state_seed=seed, gamma=GAMMA)
    import optuna
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return OptunaSearch(points_to_evaluate=history, sampler=optuna.samplers.TPESampler(n_startup_trials=1, seed=seed))
