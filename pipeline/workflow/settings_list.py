"""The settings as a user looks them up: by topic, each one once, with its flag, meaning and default."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pipeline.config.application import InputConfig, OutputConfig, PredictionConfig, UseConfig, WholeConfig
from pipeline.config.batch import BatchConfig
from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig, SavedModelChoice, SweepChoice, ValidationConfig
from pipeline.config.generation import FillingConfig, GapConfig, SampleChoice, SamplingConfig
from pipeline.config.physics import PhysicsConfig
from pipeline.config.reading import ReadingConfig
from pipeline.config.retired import RetiredConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Section
from pipeline.config.sweep import SweepConfig
from pipeline.config.training import SurrogateConfig
from pipeline.config.translation import TranslationConfig
from pipeline.models.families import FAMILIES
from pipeline.models.family import Family
from pipeline.workflow.request import FamilyChoice, Sections

MODEL = "The model"
TOPICS: dict[str, Sections] = {
    "Model, input and output": (UseConfig, InputConfig, WholeConfig, SavedModelChoice, SweepChoice),
    "Many simulations": (BatchConfig,),
    "Data": (DataConfig,),
    "Reading files": (ReadingConfig,),
    "Physical rules": (PhysicsConfig,),
    MODEL: (FamilyChoice, *(family.config for family in FAMILIES.values()), SurrogateConfig),
    "Adjusting": (TranslationConfig, OutputConfig),
    "Sampling": (SamplingConfig, SampleChoice),
    "Filling gaps": (FillingConfig, GapConfig),
    "Predicting": (PredictionConfig,),
    "Scoring": (ValidationConfig, EvaluationConfig),
    "Tuning": (SweepConfig,),
    "Where it runs": (RuntimeConfig,),
    "Names from the reference study": (RetiredConfig,),
}
FLAG_WIDTH, WIDEST = 28, 120


@dataclass(frozen=True)
class Row:
    topic: str
    name: str
    help: str
    default: str  # empty if there is none, or if `help` explains it

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @property
    def meaning(self) -> str:
        return f"{self.help} Default: {self.default}." if self.default else self.help


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def is_switch(name: str, sections: Iterable[type[Section]]) -> bool:
    """Whether both `--name` and `--name false` work."""
    return any(
        each.model_fields[name].annotation in (bool, bool | None) for each in sections if name in each.model_fields
    )


def setting_rows(sections: Sections, family: Family) -> list[Row]:
    """The settings of `sections` that hold for a model of `family`, with that family's defaults."""
    others = {each.config for each in FAMILIES.values()} - {family.config}
    defaults: Mapping[str, Any] = {**family.data_defaults, "family": family.name}
    rows: dict[str, Row] = {}
    for topic, members in TOPICS.items():
        for member in (member for member in members if member not in others):
            if any(issubclass(section, member) for section in sections):
                for name, field in member.model_fields.items():
                    if member is not DataConfig or name not in ReadingConfig.model_fields:
                        default = _as_typed(defaults.get(name, field.default))
                        rows.setdefault(name, Row(topic, name, str(field.description), default))
    return list(rows.values())


def as_text(rows: Iterable[Row]) -> str:
    blocks = (
        "\n".join([f"{topic}:", *(entry(row.flag, row.meaning) for row in members)])
        for topic, members in groupby(rows, key=lambda row: row.topic)
    )
    return "\n\n".join(blocks)


def entry(term: str, text: str) -> str:
    """`term` in a column of its own, and `text` wrapped to the terminal."""
    width = min(max(shutil.get_terminal_size((100, 24)).columns - 1, 2 * FLAG_WIDTH), WIDEST)
    first = f"  {term} ".ljust(FLAG_WIDTH)
    return textwrap.fill(text, width, initial_indent=first, subsequent_indent=" " * FLAG_WIDTH, break_on_hyphens=False)


def _as_typed(default: Any) -> str:
    if default in (None, (), {}):
        return ""
    if isinstance(default, bool):
        return str(default).lower()
    return ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
