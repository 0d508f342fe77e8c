"""A trial, as Ray Tune runs it: each step trains up to the next rung and scores the result."""

import math
import traceback
from dataclasses import dataclass
from typing import Any

from ray import tune

from pipeline.cluster.launch import forget_launcher
from pipeline.cluster.stopping import Stopped, raise_if_stopping, stop_when
from pipeline.errors import DivergedError, Sim2ObsError
from pipeline.tuning.ledger import Metrics
from pipeline.tuning.plan import Plan


@dataclass(frozen=True)
class Outcome:
    """What became of a trial at one rung."""

    epoch: int
    metrics: Metrics | None = None  # None if it failed, or was asked to stop
    failure: str = ""
    is_fatal: bool = False  # the fault lies with the disk, so no other trial would fare better


class RungTrainable(tune.Trainable):
    def setup(self, config: dict[str, Any], plan: Plan) -> None:  # type: ignore[override]
        self.plan = plan
        forget_launcher()  # srun may have started this node, but a trial is on its own

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True  # reusing the process saves importing torch for each trial

    def step(self) -> dict[str, Any]:
        epoch = self.config["rungs"][self.iteration]
        return {"outcome": run_rung(self.plan, self.config["settings"], epoch, is_repeat=self.config["key"][1] > 0)}


def run_rung(plan: Plan, settings: dict[str, Any], epoch: int, is_repeat: bool = False) -> Outcome:
    """Train a trial up to `epoch` and score it. A failure is returned, and not raised."""
    requests = [plan.folder.stop_request, *([] if is_repeat else [plan.folder.end_of_search])]
    try:
        with stop_when(lambda: "the sweep" if any(path.exists() for path in requests) else None):
            raise_if_stopping()
            metrics = plan.runs.score(settings, epoch)
        objective = metrics.get(plan.config.metric)
        if objective is None or not math.isfinite(objective):
            raise DivergedError(f"{plan.config.metric} is not a finite number after epoch {epoch}.")
        return Outcome(epoch, metrics)
    except Stopped:
        return Outcome(epoch)
    except Sim2ObsError as error:
        return Outcome(epoch, failure=str(error), is_fatal=isinstance(error.__cause__, OSError))
    except Exception as error:
        traceback.print_exc()
        return Outcome(epoch, failure=f"{type(error).__name__}: {error}")
