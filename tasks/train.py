from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

import luigi

from pipeline.cluster.launch import launched
from pipeline.config.layers import Merged
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.training import FamilyConfig, TrainingConfig
from pipeline.errors import ConfigError
from pipeline.files import digest
from pipeline.models.cyclegan import CYCLEGAN
from pipeline.models.family import Family
from pipeline.models.quantile import QUANTILE
from pipeline.tasks.base import DATA_SECTIONS, Task
from pipeline.tasks.prepare import PrepareData
from pipeline.training.logs import check_loggers
from pipeline.training.origin import origin_identity
from pipeline.training.run_folder import RunFolder


class Train(Task):
    """Make the model file of one family."""

    _visible_in_registry = False
    trains: ClassVar[Family]

    def _family_name(self, given: Merged) -> str:
        return self.trains.name

    @property
    def family_config(self) -> FamilyConfig:
        return self.settings(self.trains.config)

    @cached_property
    def data(self) -> PrepareData:
        return self.dependency(PrepareData)

    @cached_property
    def run_hash(self) -> str:
        family, config = self.trains, self.family_config
        for domain in set(family.domains) - self.data.digests.keys():
            raise ConfigError(f"The {family.name} family learns from {' and '.join(family.domains)}. Give --{domain}.")
        origin = origin_identity(family.name, config) if isinstance(config, TrainingConfig) else []
        return digest(config.hashed(), [self.data.digests[domain] for domain in family.domains], *origin)

    @property
    def run_folder(self) -> RunFolder:
        name = f"{self.trains.name}-{self.family_config.suffix}-{self.run_hash}"
        return RunFolder(self.settings(RuntimeConfig).folder / "runs" / name)

    @property
    def model_path(self) -> Path:
        config = self.family_config
        return self.run_folder.model(config.last_epoch if isinstance(config, TrainingConfig) else 0)

    def recorded_settings(self) -> dict[str, Any]:
        """The settings that define the run. As a --config, they name it again."""
        passing = {*RuntimeConfig.model_fields, "until_epoch"}
        return {"family": self.trains.name} | {k: v for k, v in self.resolved().items() if k not in passing}

    def requires(self) -> PrepareData:
        return self.data


class TrainNetwork(Train):
    """Train a family on the shared trainer, going on from its saved state if there is one."""

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        runtime = self.settings(RuntimeConfig)
        check_loggers(runtime.loggers)
        self.launch = launched(runtime.processes)
        self.training.batch_share(self.launch.size if self.launch else runtime.processes or 1)

    @property
    def training(self) -> TrainingConfig:
        return cast(TrainingConfig, self.family_config)

    def lock_path(self) -> Path | None:
        return None if self.launch and self.launch.rank else self.run_folder.lock

    def work_files(self) -> list[Path]:
        return [self.run_folder.state, self.model_path]

    def is_still_needed(self) -> bool:
        return bool(self.launch) or super().is_still_needed()  # the other ranks wait for this one

    def output(self) -> list[luigi.LocalTarget]:
        return [luigi.LocalTarget(path) for path in (self.model_path, self.run_folder.history, self.run_folder.config)]

    def run(self) -> None:
        from pipeline.models.fitting import train_model

        train_model(
            self.trains, self.recorded_settings(), self.family_config, self.settings(RuntimeConfig),
            self.data.store_path, self.run_folder, listeners=[self._show_epoch],
        )  # fmt: skip

    def _show_epoch(self, row: Mapping[str, float]) -> None:
        self.show_progress(
            f"epoch {row['epoch']} of {self.training.last_epoch}", row["epoch"] / self.training.last_epoch
        )


class TrainCycleGAN(TrainNetwork):
    """Train the Wasserstein CycleGAN, then calibrate it."""

    _visible_in_registry = True
    trains = CYCLEGAN
    sections = (*DATA_SECTIONS, CYCLEGAN.config)


class FitQuantileMapping(Train):
    """Write quantile mapping as a model file. It needs no training."""

    _visible_in_registry = True
    trains = QUANTILE
    sections = (*DATA_SECTIONS, QUANTILE.config)

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.model_path)

    def run(self) -> None:
        from pipeline.models.fitting import fit_quantile_mapping

        fit_quantile_mapping(self.recorded_settings(), self.data.store_path, self.model_path)


TRAINERS: dict[str, type[Train]] = {task.trains.name: task for task in (TrainCycleGAN, FitQuantileMapping)}


def model_task(task: Task, **changes: Any) -> Train:
    """The task that makes the model which `task`'s settings describe."""
    return task.dependency(TRAINERS[task.model_family.name], **changes)
