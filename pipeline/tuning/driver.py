"""Run Ray Tune under the bookkeeper's direction. This module is imported only by the sweep's guarded child process."""

import logging
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from pipeline.errors import ConfigError, Sim2ObsError
from pipeline.tuning.bookkeeper import Bookkeeper
from pipeline.tuning.guard import LOOPBACK, guard_ray, node_limits
from pipeline.tuning.ledger import Trial
from pipeline.tuning.plan import Plan
from pipeline.tuning.resources import TrialShare, trial_share
from pipeline.tuning.trainable import RungTrainable


def drive(plan: Plan, temp_folder: Path) -> None:
    """Start or join Ray, and run trials until the bookkeeper wants no more."""
    _connect(plan.config.ray_address, temp_folder)
    try:
        share = trial_share(plan.config, plan.runtime, [node["Resources"] for node in ray.nodes() if node["Alive"]])
        keeper = Bookkeeper(plan, share.concurrent)
        _fit(keeper, share)
        keeper.save()
    except tune.TuneError as error:
        raise _our_error(error) or error from None
    finally:
        ray.shutdown()


def _connect(address: str | None, temp_folder: Path) -> None:
    guard_ray()
    if address is None:
        limits = node_limits()
        ray.init("local", _node_ip_address=LOOPBACK, _temp_dir=str(temp_folder), _memory=limits.pop("memory"), **limits)
        return
    try:
        ray.init(address)
    except Exception as error:
        logging.exception("Cannot join Ray")
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise ConfigError(
            f"Cannot join Ray at {address}: {cause}. Run the sweep on one of the cluster's nodes, with its token in "
            "RAY_AUTH_TOKEN."
        ) from None


def _fit(keeper: Bookkeeper, share: TrialShare) -> None:
    trainable = tune.with_parameters(RungTrainable, plan=keeper.plan)
    storage = keeper.plan.folder.tune_storage
    tune.Tuner(
        tune.with_resources(trainable, {"cpu": share.cpus, "gpu": share.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(keeper, share),
            scheduler=_Scheduler(keeper),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(storage),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()


def _our_error(error: BaseException | None) -> Sim2ObsError | None:
    """The Sim2ObsError among the causes of `error`. Tune wraps what its scheduler raises."""
    while error is not None and not isinstance(error, Sim2ObsError):
        error = error.__cause__ or error.__context__
    return error


class _Searcher(Searcher):
    """Hands Tune the trials that the bookkeeper starts."""

    def __init__(self, keeper: Bookkeeper, share: TrialShare) -> None:
        super().__init__(metric="done", mode="max")  # Tune insists on one; the bookkeeper has the real one
        self.keeper, self.share = keeper, share

    def suggest(self, trial_id: str) -> Any:
        if self.keeper.is_over():
            return Searcher.FINISHED
        if len(self.keeper.running) >= self.share.concurrent or not (trial := self.keeper.start_trial()):
            return None
        return {
            "key": trial.key,
            "settings": trial.values | self.share.runtime,
            "rungs": self.keeper.rungs_ahead(trial),
        }

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()  # the ledger is the checkpoint


class _Scheduler(FIFOScheduler):
    """Hands the bookkeeper each result, and Tune its answer."""

    def __init__(self, keeper: Bookkeeper) -> None:
        super().__init__()
        self.keeper = keeper

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        goes_on = self.keeper.record(self._ours(trial), result["outcome"])
        return TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        cause = str(trial.get_error()).strip().splitlines()[-1]
        self.keeper.record_crash(self._ours(trial), cause)

    def _ours(self, trial: TuneTrial) -> Trial:
        found = self.keeper.ledger.find(trial.config["key"])
        assert found
        return found
