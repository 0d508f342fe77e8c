"""The steps that make a model file, in a run folder named FAMILY-SUFFIX-HASH."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from pipeline.cluster.launch import launched
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Sections
from pipeline.config.training import FamilyConfig, OneDomainConfig, TrainingConfig
from pipeline.config.yaml_text import read_yaml
from pipeline.errors import ConfigError, DataError
from pipeline.files import content_digest, digest
from pipeline.models.family import Family, Operation
from pipeline.training.logs import check_loggers
from pipeline.training.run_folder import RunFolder, runs_folder
from pipeline.workflow.origin import origin_identity
from pipeline.workflow.prepare import PrepareStep
from pipeline.workflow.request import InMemory, Request
from pipeline.workflow.settings import DATA_SECTIONS, family_named
from pipeline.workflow.step import Step


class ModelStep(Step):
    """Makes a model file of the family that its request names."""

    def __init__(self, request: Request) -> None:
        self.task_name = self.task_name_for(family_named(request.family))
        super().__init__(request)

    @classmethod
    def task_name_for(cls, family: Family) -> str:
        return family.task

    @classmethod
    def sections_of(cls, family: Family) -> Sections:
        return *DATA_SECTIONS, family.config, *family.further_sections

    @property
    def family_config(self) -> FamilyConfig:
        return self.settings(self.model_family.config)

    @cached_property
    def data(self) -> PrepareStep:
        return self.dependency(PrepareStep)

    @cached_property
    def prerequisite(self) -> "ModelStep | None":
        key = self.family_config.prerequisite
        return prerequisite_step(self, key) if key else None

    @property
    def operation(self) -> Operation:
        return self.model_family.operation

    @cached_property
    def run_hash(self) -> str:
        family, config = self.model_family, self.family_config
        domains = config.domains_read(self.data.digests)
        if missing := set(domains) - self.data.digests.keys():
            raise ConfigError(f"This {family.name} model learns from {' and '.join(domains)}. Give --{min(missing)}.")
        more = origin_identity(family.name, config) if isinstance(config, TrainingConfig) else []
        for path in config.files_read():
            if not (content := content_digest(path)):
                raise DataError(f"{path}: there is no such file. Give the model.pt of a run or a sweep.")
            more.append(content)
        more += [self.prerequisite.run_hash] if self.prerequisite else []
        return digest(config.identity(), [self.data.digests[domain] for domain in domains], *more)

    @property
    def run_folder(self) -> RunFolder:
        name = f"{self.model_family.name}-{self.family_config.suffix}-{self.run_hash}"
        return RunFolder(runs_folder(self.settings(RuntimeConfig).folder) / name)

    @property
    def planned_epoch(self) -> int:
        config = self.family_config
        return config.last_epoch if isinstance(config, TrainingConfig) else 0

    @property
    def model_path(self) -> Path:
        return self.run_folder.model(self.planned_epoch)

    def recorded_settings(self) -> dict[str, Any]:
        """The settings that define the run. Given as --config, they lead to the same run again."""
        passing = {*RuntimeConfig.model_fields, "until_epoch", "snapshot_every"}
        settings = {key: value for key, value in self.resolved().items() if key not in passing}
        in_memory = self.request.in_memory.datasets if self.request.in_memory else ()
        return {"family": self.model_family.name} | settings | {domain: [InMemory.RECORDED_AS] for domain in in_memory}

    def requires(self) -> list[Step]:
        return [self.data, *filter(None, [self.prerequisite])]

    def targets(self) -> list[Path]:
        return [self.model_path]


class DirectFitStep(ModelStep):
    """Fits a model of a family that has no network."""

    def work(self) -> None:
        from pipeline.datasets.store import Store
        from pipeline.models.model_file import write_model

        assert self.model_family.fit is not None
        with Store(self.data.store_path) as store:
            write_model(self.model_path, self.recorded_settings(), 0, self.model_family.fit(self.family_config, store))


class TrainStep(ModelStep):
    """Trains a network, and goes on from its checkpoint if there is one."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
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

    def targets(self) -> list[Path]:
        return [self.model_path, self.run_folder.history, self.run_folder.config]

    def work(self) -> None:
        from pipeline.workflow.fitting import Training, train

        training = Training(
            self.model_family,
            self.recorded_settings(),
            self.training,
            self.settings(RuntimeConfig),
            self.data.store_path,
            self.run_folder,
            self.prerequisite.model_path if self.prerequisite else None,
        )
        train(training, listeners=[self._show_epoch])

    def _as_resumed(self) -> dict[str, Any]:
        """The settings that --resume stands for.

        It looks for runs that differ from this one only in their epochs. One of the same length is taken as it is, and
        otherwise the longest finished one is extended.
        """
        alike = {}
        for path in sorted(self.run_folder.path.parent.glob(f"{self.model_family.name}-{self.training.suffix}-*")):
            with suppress(ConfigError):
                recorded = read_yaml(RunFolder(path).config)
                epochs, changes = int(recorded["epochs"]), {"extend": recorded["extend"]}
                for key in self.prerequisites.keys() & recorded.keys():
                    changes[key] = self.given.values[key] | {k: v for k, v in recorded[key].items() if k == "epochs"}
                twin = _with_settings_of(self, TrainStep, **changes, epochs=epochs, resume=False, until_epoch=None)
                if twin.run_folder.path == path and epochs == self.training.epochs:
                    return changes
                if twin.run_folder.path == path and epochs < self.training.epochs and twin.is_current():
                    alike[epochs] = changes | {"extend": str(path)}
        return alike[max(alike)] if alike else {}

    def _show_epoch(self, row: Mapping[str, float]) -> None:
        last = self.training.last_epoch
        self.show_progress(f"epoch {row['epoch']} of {last}", row["epoch"] / last)


class CalibrateStep(ModelStep):
    """Fits a network that has learned the observations alone to one simulation, so that it can adjust it."""

    operation = "translate"

    @classmethod
    def task_name_for(cls, family: Family) -> str:
        return family.task.replace("Train", "Calibrate")

    @cached_property
    def prerequisite(self) -> ModelStep:
        return _with_settings_of(self, TrainStep)

    @cached_property
    def run_hash(self) -> str:
        return digest(self.prerequisite.run_hash, self.data.digests, self.family_config.hashed())

    @property
    def run_folder(self) -> RunFolder:
        return self.prerequisite.run_folder

    @property
    def model_path(self) -> Path:
        return self.prerequisite.model_path.parent / f"sim-{self.run_hash}" / "model.pt"

    def work(self) -> None:
        from pipeline.workflow.fitting import calibrate

        calibrate(
            self.model_family,
            self.recorded_settings(),
            self.prerequisite.model_path,
            self.data.store_path,
            self.model_path,
            self.settings(RuntimeConfig),
        )


def model_step(step: Step, operation: Operation | None = None) -> ModelStep:
    """The step that makes the model which `step`'s settings describe. Without an `operation`, it adjusts if it can."""
    trained = _with_settings_of(step, _kind_for(step.model_family))
    return _with_settings_of(step, CalibrateStep) if _needs_calibration(trained, operation) else trained


def fitting_step(request: Request) -> ModelStep:
    """The step that makes the model which a user's `request` describes."""
    family = request.merged("", ModelStep.default_family)[1]
    flags = {name: value for name, value in request.flags.items() if name != "family"}
    trained = _kind_for(family)(request := replace(request, flags=flags, family=family.name))
    return CalibrateStep(request) if _needs_calibration(trained, None) else trained


def prerequisite_step(step: Step, key: str, data: Step | None = None) -> ModelStep:
    """The step that trains the model whose settings lie under `key`, on the data of `data` or else of `step`."""
    prerequisite = step.prerequisites[key]
    settings = (data or step).given.plain(*DATA_SECTIONS) | prerequisite.settings(step.given).plain()
    return step.dependency_with(TrainStep, settings, family=prerequisite.family)


def _kind_for(family: Family) -> type[ModelStep]:
    return TrainStep if family.recipe else DirectFitStep


def _with_settings_of(step: Step, kind: type[ModelStep], **changes: Any) -> ModelStep:
    return step.dependency_with(kind, step.given.values | step.resolved() | changes, family=step.model_family.name)


def _needs_calibration(trained: ModelStep, operation: Operation | None) -> bool:
    if not trained.model_family.calibrate or operation == trained.operation:
        return False
    has_both, has_classes = len(trained.data.digests) == 2, cast(OneDomainConfig, trained.family_config).has_classes
    if operation and (has_classes or not has_both):
        fix = "Leave out --conditional: new fields have no class." if has_both else "Give both --sim and --obs."
        raise ConfigError(f"This {trained.model_family.name} model cannot adjust. {fix}")
    return has_both and not has_classes
