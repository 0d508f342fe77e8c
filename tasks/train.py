from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

import luigi

from pipeline.cluster.launch import launched
from pipeline.config.layers import Merged
from pipeline.config.retired import RetiredConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.training import FamilyConfig, OneDomainConfig, SurrogateConfig, TrainingConfig
from pipeline.config.yaml_text import read_yaml
from pipeline.errors import ConfigError, DataError
from pipeline.files import content_digest, digest
from pipeline.models.consistency import CONSISTENCY
from pipeline.models.cyclegan import CYCLEGAN
from pipeline.models.family import Family, Operation
from pipeline.models.frames import FRAMES
from pipeline.models.quantile import QUANTILE
from pipeline.models.supervised import SUPERVISED
from pipeline.models.tgan import TGAN
from pipeline.models.vqgan import VQGAN
from pipeline.tasks.base import DATA_SECTIONS, Task
from pipeline.tasks.editions import OfAnEdition
from pipeline.tasks.prepare import PrepareData
from pipeline.training.logs import check_loggers
from pipeline.training.origin import origin_identity, origin_settings
from pipeline.training.run_folder import RunFolder


class Train(OfAnEdition):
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
    def prerequisite(self) -> "Train | None":
        key = self.family_config.prerequisite
        return prerequisite_task(self, key) if key else None

    @property
    def operation(self) -> Operation:
        return self.trains.operation

    @cached_property
    def run_hash(self) -> str:
        family, config = self.trains, self.family_config
        domains = config.domains_read(self.data.digests)
        for domain in set(domains) - self.data.digests.keys():
            raise ConfigError(f"This {family.name} model learns from {' and '.join(domains)}. Give --{domain}.")
        more = origin_identity(family.name, config) if isinstance(config, TrainingConfig) else []
        for path in config.files_read():
            if not (content := content_digest(path)):
                raise DataError(f"{path}: there is no such file. Give the model.pt of a run or a sweep.")
            more.append(content)
        more += [self.prerequisite.run_hash] if self.prerequisite else []
        return digest(config.identity(), [self.data.digests[domain] for domain in domains], *more)

    @property
    def run_folder(self) -> RunFolder:
        name = f"{self.trains.name}-{self.family_config.suffix}-{self.run_hash}"
        return RunFolder(self.settings(RuntimeConfig).folder / "runs" / name)

    @property
    def planned_epoch(self) -> int:
        config = self.family_config
        return config.last_epoch if isinstance(config, TrainingConfig) else 0

    @property
    def model_path(self) -> Path:
        return self.run_folder.model(self.planned_epoch)

    def begun_work(self) -> str | None:
        config = self.family_config
        origin = (config.extend or config.init_from) if isinstance(config, TrainingConfig) else None
        if origin and origin_settings(origin)["edition"] == 1:
            return str(origin)
        return str(self.run_folder.path) if self.run_folder.path.exists() else None

    def recorded_settings(self) -> dict[str, Any]:
        """The settings that define the run. As a --config, they name it again."""
        passing = {*RuntimeConfig.model_fields, "until_epoch", "snapshot_every"}
        return {"family": self.trains.name} | {k: v for k, v in self.resolved().items() if k not in passing}

    def requires(self) -> list[Task]:
        return [self.data, *filter(None, [self.prerequisite])]


class TrainNetwork(Train):
    """Train a family on the shared trainer, going on from its saved state if there is one."""

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        if self.training.resume and not (self.training.extend or self.training.init_from):
            self.given.values |= {"resume": False} | self._as_resumed()
            del self.run_hash, self.prerequisite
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
        from pipeline.models.fitting import Training
        from pipeline.reporting.samples import write_preview

        Training(
            self.trains,
            self.recorded_settings(),
            self.training,
            self.settings(RuntimeConfig),
            self.data.store_path,
            self.run_folder,
            self.prerequisite.model_path if self.prerequisite else None,
            write_preview if self.operation == "sample" else None,
        ).carry_out(listeners=[self._show_epoch])

    def _as_resumed(self) -> dict[str, Any]:
        """The changes that make this run go on with its like: one as long, or else the longest finished one."""
        alike = {}
        for path in sorted(self.run_folder.path.parent.glob(f"{self.trains.name}-{self.training.suffix}-*")):
            with suppress(ConfigError):
                recorded = read_yaml(RunFolder(path).config)
                epochs, changes = int(recorded["epochs"]), {"extend": recorded["extend"]}
                for key in self.prerequisites.keys() & recorded.keys():
                    changes[key] = self.given.values[key] | {k: v for k, v in recorded[key].items() if k == "epochs"}
                twin = self.dependency(type(self), **changes, epochs=epochs, resume=False, until_epoch=None)
                if twin.run_folder.path == path and epochs == self.training.epochs:
                    return changes
                if twin.run_folder.path == path and epochs < self.training.epochs and twin.is_current():
                    alike[epochs] = changes | {"extend": str(path)}
        return alike[max(alike)] if alike else {}

    def _show_epoch(self, row: Mapping[str, float]) -> None:
        self.show_progress(
            f"epoch {row['epoch']} of {self.training.last_epoch}", row["epoch"] / self.training.last_epoch
        )


class TrainCycleGAN(TrainNetwork):
    """Train the Wasserstein CycleGAN."""

    _visible_in_registry = True
    trains = CYCLEGAN
    sections = (*DATA_SECTIONS, CYCLEGAN.config, SurrogateConfig, RetiredConfig)


class TrainSupervised(TrainNetwork):
    """Train a classifier or a regression. As it stands, that is the radiative surrogate."""

    _visible_in_registry = True
    trains = SUPERVISED
    sections = (*DATA_SECTIONS, SUPERVISED.config)


class TrainConsistency(TrainNetwork):
    """Train a consistency model on the observations alone, after the stages that come before --stage."""

    _visible_in_registry = True
    trains = CONSISTENCY
    sections = (*DATA_SECTIONS, CONSISTENCY.config)


class CalibrateConsistency(Train):
    """Fit a trained consistency model to one simulation: its quantiles, the noise level and the calibration."""

    _visible_in_registry = True
    trains = CONSISTENCY
    sections = TrainConsistency.sections
    operation = "translate"

    @cached_property
    def prerequisite(self) -> Train:
        return self.dependency(TrainConsistency)

    @cached_property
    def run_hash(self) -> str:
        return digest(self.prerequisite.run_hash, self.data.digests, self.family_config.hashed())

    @property
    def run_folder(self) -> RunFolder:
        return self.prerequisite.run_folder

    @property
    def model_path(self) -> Path:
        return self.prerequisite.model_path.parent / f"sim-{self.run_hash}" / "model.pt"

    def output(self) -> luigi.LocalTarget:
        return luigi.LocalTarget(self.model_path)

    def run(self) -> None:
        from pipeline.models.fitting import calibrate_model
        from pipeline.training.device import select_device

        calibrate_model(
            self.trains,
            self.recorded_settings(),
            self.prerequisite.model_path,
            self.data.store_path,
            self.model_path,
            select_device(self.settings(RuntimeConfig)),
        )


class TrainVQGAN(TrainNetwork):
    """Train the autoencoder that turns fields into tokens."""

    _visible_in_registry = True
    trains = VQGAN
    sections = (*DATA_SECTIONS, VQGAN.config)


class TrainFrameModel(TrainNetwork):
    """Train the transformer that fills gaps in time, after its VQGAN."""

    _visible_in_registry = True
    trains = FRAMES
    sections = (*DATA_SECTIONS, FRAMES.config)


class TrainTGAN(TrainNetwork):
    """Train the generator of clips."""

    _visible_in_registry = True
    trains = TGAN
    sections = (*DATA_SECTIONS, TGAN.config)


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


TRAINERS: dict[str, type[Train]] = {
    task.trains.name: task
    for task in (
        TrainCycleGAN,
        TrainSupervised,
        TrainConsistency,
        TrainVQGAN,
        TrainFrameModel,
        TrainTGAN,
        FitQuantileMapping,
    )
}
CALIBRATORS: dict[str, type[Train]] = {CONSISTENCY.name: CalibrateConsistency}


def model_task(task: Task, operation: Operation | None = None) -> Train:
    """The task that makes the model which `task`'s settings describe. By default, it translates if it can."""
    trainer = task.dependency(TRAINERS[task.model_family.name])
    if task.model_family.name not in CALIBRATORS or operation == trainer.operation:
        return trainer
    has_both, has_classes = len(trainer.data.digests) == 2, cast(OneDomainConfig, trainer.family_config).has_classes
    if has_both and not has_classes:
        return task.dependency(CALIBRATORS[task.model_family.name])
    if operation:
        fix = "Leave out --conditional: new fields have no class." if has_both else "Give both --sim and --obs."
        raise ConfigError(f"This {task.model_family.name} model cannot translate. {fix}")
    return trainer


def prerequisite_task(task: Task, key: str, data: Task | None = None) -> Train:
    """It has the data of `task`, or of `data`, and the settings under `key`."""
    prerequisite = task.prerequisites[key]
    shared = {
        name: value for section in DATA_SECTIONS for name, value in (data or task).settings(section).plain().items()
    }
    required = TRAINERS[prerequisite.family](set=shared | prerequisite.settings(task.given).plain())
    required.required_by = task
    return required
