"""sim2obs: make climate-model fields look like observations.

The names in `__all__` are the public interface. Every submodule is private.
"""

from pipeline import systems as _systems  # noqa: F401
from pipeline import threads as _threads
from pipeline.api import Model, evaluate, fit, load
from pipeline.errors import ConfigError, DataError, DivergedError, Sim2ObsError
from pipeline.tasks.catalogue import (
    ApplyModel,
    CalibrateConsistency,
    Evaluate,
    EvaluateJSD,
    FillGaps,
    FitQuantileMapping,
    Predict,
    PrepareData,
    Report,
    RunAblations,
    RunBatch,
    Sample,
    TrainConsistency,
    TrainCycleGAN,
    TrainFrameModel,
    TrainSupervised,
    TrainTGAN,
    TrainVQGAN,
    TuneSweep,
)
from pipeline.version import VERSION as __version__

_threads.let_waiting_threads_sleep()

__all__ = [
    "ApplyModel",
    "CalibrateConsistency",
    "ConfigError",
    "DataError",
    "DivergedError",
    "Evaluate",
    "EvaluateJSD",
    "FillGaps",
    "FitQuantileMapping",
    "Model",
    "Predict",
    "PrepareData",
    "Report",
    "RunAblations",
    "RunBatch",
    "Sample",
    "Sim2ObsError",
    "TrainConsistency",
    "TrainCycleGAN",
    "TrainFrameModel",
    "TrainSupervised",
    "TrainTGAN",
    "TrainVQGAN",
    "TuneSweep",
    "__version__",
    "evaluate",
    "fit",
    "load",
]
