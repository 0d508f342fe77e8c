from functools import cached_property
from pathlib import Path

import luigi

from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.layers import Merged
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.training import SurrogateConfig
from pipeline.config.translation import TranslationConfig
from pipeline.errors import ConfigError
from pipeline.evaluation.results import read_result
from pipeline.files import digest, write_text
from pipeline.models.cyclegan import CYCLEGAN
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.reporting.ablations import as_csv, as_markdown, comparison
from pipeline.tasks.base import DATA_SECTIONS
from pipeline.tasks.editions import OfAnEdition, hashed_usage
from pipeline.tasks.evaluate import Evaluate

IDENTITY, CONSISTENCY, CYCLE = "identity_lambda", "segmentation_consistency_lambda", "cycled_lambda"
LEFT_OUT = {
    "full": (),
    "no identity": (IDENTITY,),
    "no consistency": (CONSISTENCY,),
    "no identity, no consistency": (IDENTITY, CONSISTENCY),
    "no cycle, no consistency": (CYCLE, CONSISTENCY),
}


class RunAblations(OfAnEdition):
    """Train the CycleGAN in full and with losses left out, and compare the five on the test split."""

    _visible_in_registry = True
    sections = (*DATA_SECTIONS, CYCLEGAN.config, SurrogateConfig, TranslationConfig, EvaluationConfig)

    def _family_name(self, given: Merged) -> str:
        return CYCLEGAN.name

    @cached_property
    def evaluations(self) -> dict[str, Evaluate]:
        settings = self.settings(CYCLEGAN.config).plain()
        for name in (name for name in (IDENTITY, CONSISTENCY, CYCLE) if not settings[name]):
            raise ConfigError(f"{name} is 0, so there is nothing to leave out. Raise it, or give --config reference.")
        shared = {
            "family": CYCLEGAN.name,
            "model": None,
            "radiation": self.settings(EvaluationConfig).radiation is not False,
        }
        data, pooled_by = self.settings(DataConfig), self.settings(CycleGANConfig).needs_pooling
        if data.sim and data.edition != 1 and data.by_place == "auto" and pooled_by == [CONSISTENCY]:
            shared["by_place"] = "no"  # or else only the runs without consistency would be by place
        return {name: self.dependency(Evaluate, **shared, **dict.fromkeys(off, 0)) for name, off in LEFT_OUT.items()}

    @cached_property
    def table_path(self) -> Path:
        scored = [(str(each.model_path.parent), each.scoring) for each in self.evaluations.values()]
        usage = hashed_usage(self.settings(TranslationConfig), self.settings(DataConfig).edition)
        name = digest(scored, usage, self.settings(SurrogateConfig).plain())
        return self.settings(RuntimeConfig).folder / "ablations" / name / "ablations.csv"

    def begun_work(self) -> str | None:
        runs = (each.trained.begun_work() for each in self.evaluations.values() if each.trained)
        return next(filter(None, runs), None)

    def requires(self) -> list[Evaluate]:
        return list(self.evaluations.values())

    def output(self) -> list[luigi.LocalTarget]:
        return [luigi.LocalTarget(path) for path in (self.table_path, self.table_path.with_suffix(".md"))]

    def run(self) -> None:
        rows = comparison({name: read_result(each.evaluation_path) for name, each in self.evaluations.items()})
        for row, each in zip(rows, self.evaluations.values(), strict=False):
            row["run"] = each.model_path.parent.parent.name
        write_text(self.table_path, as_csv(rows))
        write_text(self.table_path.with_suffix(".md"), as_markdown(rows))

    def summary(self) -> str:
        return self.table_path.with_suffix(".md").read_text(encoding="utf-8").rstrip()
