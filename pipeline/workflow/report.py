"""The step that writes the page on a model, or on a finished sweep and its winner."""

from functools import cached_property
from pathlib import Path

from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig, SavedModelChoice, SweepChoice
from pipeline.config.generation import UsageConfig
from pipeline.config.physics import PhysicsConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import absolute_path
from pipeline.errors import ConfigError, nearest_hint
from pipeline.evaluation.results import read_result
from pipeline.files import content_digest
from pipeline.report.page import is_current_report, write_report
from pipeline.tuning.plan import SweepFolder
from pipeline.workflow.evaluate import EvaluateStep
from pipeline.workflow.settings import FamilyChoice
from pipeline.workflow.staleness import rewritten_inputs
from pipeline.workflow.step import Step


class ReportStep(Step):
    task_name = "Report"
    sections = (*EvaluateStep.sections, SweepChoice)

    @cached_property
    def sweep_folder(self) -> SweepFolder | None:
        if not (name := self.settings(SweepChoice).sweep):
            return None
        sweeps = self.settings(RuntimeConfig).folder / "sweeps"
        folder = SweepFolder(sweeps / name if "/" not in name and (sweeps / name).is_dir() else absolute_path(name))
        if not folder.path.is_dir():
            hint = nearest_hint(name, (path.name for path in sweeps.glob("*"))) or "Check --folder."
            raise ConfigError(f"There is no sweep '{name}' in {sweeps}. {hint}")
        if not all(path.exists() for path in (folder.summary, folder.best, folder.model)):
            raise ConfigError(f"{folder.path}: this is not a finished sweep. Run TuneSweep again to finish it.")
        if rewritten := rewritten_inputs(folder.path):
            raise ConfigError(f"{folder.path} is outdated, because {rewritten[0]} was rewritten. Run TuneSweep again.")
        return folder

    @cached_property
    def evaluation(self) -> EvaluateStep:
        if self.sweep_folder:
            return self._of_winner(self.sweep_folder)
        if self.settings(SavedModelChoice).model:
            self.refuse_flags("--model", FamilyChoice, self.model_family.config)
        # Without the defaults, which would hide a model file's settings.
        return self.dependency_with(EvaluateStep, self.given.values)

    @property
    def report_path(self) -> Path:
        beside = self.evaluation.evaluation_path.with_name("report.html")  # also surfaces bad settings at once
        return self.sweep_folder.report if self.sweep_folder else beside

    def requires(self) -> list[Step]:
        return [self.evaluation]

    def targets(self) -> list[Path]:
        return [self.report_path]

    def is_current(self) -> bool:
        return self.evaluation.is_current() and is_current_report(self.report_path, *self._sources())

    def work(self) -> None:
        write_report(self.report_path, *self._sources())

    def summary(self) -> str:
        from pipeline.report.verdict import judge

        return judge(read_result(self.evaluation.evaluation_path)).headline

    def _sources(self) -> tuple[Path, Path | None, Path | None]:
        trained, sweep = self.evaluation.trained, self.sweep_folder
        return (
            self.evaluation.evaluation_path,
            trained.run_folder.history if trained else None,
            sweep.path if sweep else None,
        )

    def _of_winner(self, sweep: SweepFolder) -> EvaluateStep:
        self.refuse_flags(
            "--sweep", SavedModelChoice, DataConfig, PhysicsConfig, FamilyChoice, self.model_family.config
        )
        free = {*RuntimeConfig.model_fields, *UsageConfig.model_fields, *EvaluationConfig.model_fields}
        given = {key: value for key, value in self.given.values.items() if key in free}
        if sweep.path.parent.name == "sweeps":
            given.setdefault("folder", str(sweep.path.parent.parent))
        winner = self.dependency_with(EvaluateStep, given, config=[str(sweep.best)])
        if content_digest(winner.model_path) == content_digest(sweep.model):
            return winner
        # The winner's run is gone, and training it again is not what a report is asked for.
        return self.dependency_with(EvaluateStep, given, config=[str(sweep.best)], flags={"model": str(sweep.model)})
