"""The step that trains a family in full and with parts left out, and compares them in FOLDER/ablations/HASH."""

from functools import cached_property
from pathlib import Path

from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Sections
from pipeline.config.training import SurrogateConfig
from pipeline.config.translation import TranslationConfig
from pipeline.evaluation.results import read_result
from pipeline.files import digest, write_text
from pipeline.models.family import Family
from pipeline.report.ablations import as_csv, as_markdown, comparison
from pipeline.workflow.evaluate import EvaluateStep
from pipeline.workflow.settings import DATA_SECTIONS
from pipeline.workflow.step import Step


class AblationStep(Step):
    task_name = "RunAblations"

    @classmethod
    def sections_of(cls, family: Family) -> Sections:
        return *DATA_SECTIONS, family.config, SurrogateConfig, TranslationConfig, EvaluationConfig

    @cached_property
    def evaluations(self) -> dict[str, EvaluateStep]:
        family = self.model_family
        assert family.ablations
        variants = family.ablations(self.settings(family.config), self.settings(DataConfig))
        shared = {"model": None, "radiation": self.settings(EvaluationConfig).radiation is not False}
        return {name: self.dependency(EvaluateStep, **shared, **changes) for name, changes in variants.items()}

    @cached_property
    def table_path(self) -> Path:
        scored = [(str(each.model_path.parent), each.scoring) for each in self.evaluations.values()]
        usage = self.settings(TranslationConfig).hashed()
        name = digest(scored, usage, self.settings(SurrogateConfig).plain())
        return self.settings(RuntimeConfig).folder / "ablations" / name / "ablations.csv"

    def requires(self) -> list[EvaluateStep]:
        return list(self.evaluations.values())

    def targets(self) -> list[Path]:
        return [self.table_path, self.table_path.with_suffix(".md")]

    def work(self) -> None:
        rows = comparison({name: read_result(each.evaluation_path) for name, each in self.evaluations.items()})
        for row, each in zip(rows, self.evaluations.values(), strict=False):
            row["run"] = each.model_path.parent.parent.name
        write_text(self.table_path, as_csv(rows))
        write_text(self.table_path.with_suffix(".md"), as_markdown(rows))

    def summary(self) -> str:
        return self.table_path.with_suffix(".md").read_text(encoding="utf-8").rstrip()
