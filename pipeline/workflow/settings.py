"""Which groups of settings there are and who takes them, and their list as a user looks them up."""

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
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Section, Sections, flag_of, setting
from pipeline.config.study_keys import StudyKeys
from pipeline.config.sweep import SweepConfig
from pipeline.config.training import SurrogateConfig
from pipeline.config.translation import TranslationConfig
from pipeline.errors import ConfigError
from pipeline.models.families import DEFAULT_FOR, FAMILIES
from pipeline.models.family import Family, Operation


class FamilyChoice(Section):
    family: str = setting(DEFAULT_FOR["translate"].name, f"The kind of model: {', '.join(FAMILIES)}.")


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
    "Names from the reference study": (StudyKeys,),
}
# One config file can serve every step, so a key is known if any step takes it.
KNOWN_SETTINGS = dict.fromkeys(name for topic in TOPICS.values() for section in topic for name in section.model_fields)
DATA_SECTIONS: Sections = (DataConfig, PhysicsConfig, RuntimeConfig)
SECTIONS_FOR_USING: dict[Operation, Sections] = {
    "translate": (TranslationConfig, OutputConfig),
    "sample": (SamplingConfig, SampleChoice),
    "fill": (FillingConfig, GapConfig),
    "predict": (PredictionConfig,),
}
FLAG_WIDTH, WIDEST = 28, 120  # in columns of a terminal


def sections_for(operation: Operation | None = None) -> Sections:
    """The settings that describe a model of any family, or of any that can do `operation`."""
    families = [family for family in FAMILIES.values() if operation is None or family.can(operation)]
    surrogate = [SurrogateConfig] if operation in (None, "translate") else []
    return *DATA_SECTIONS, FamilyChoice, *surrogate, *(family.config for family in families)


def sections_of_family(family: Family) -> Sections:
    """The settings for fitting, using, scoring and tuning the models of `family`."""
    using = [section for operation, own in SECTIONS_FOR_USING.items() if family.can(operation) for section in own]
    files: Sections = (UseConfig, InputConfig) if using else ()
    tuning: Sections = (SweepConfig, SweepChoice) if family.space or family.by_place_space else ()
    fitting: Sections = *DATA_SECTIONS, FamilyChoice, family.config, *family.further_sections
    many: Sections = (WholeConfig, BatchConfig) if family.can("translate") else ()
    return *fitting, *files, *many, *using, ValidationConfig, EvaluationConfig, *tuning


def family_named(name: object) -> Family:
    if (family := FAMILIES.get(str(name))) is None:
        raise ConfigError(f"There is no family '{name}'. Choose from {', '.join(FAMILIES)}.")
    return family


@dataclass(frozen=True)
class SettingRow:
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


def is_switch(name: str, sections: Iterable[type[Section]]) -> bool:
    """Whether both `--name` and `--name false` work."""
    return any(
        each.model_fields[name].annotation in (bool, bool | None) for each in sections if name in each.model_fields
    )


def setting_rows(sections: Sections, family: Family) -> list[SettingRow]:
    """A row for each setting of `sections` that a model of `family` has, with that family's default."""
    others = {each.config for each in FAMILIES.values()} - {family.config}
    defaults: Mapping[str, Any] = {**family.data_defaults, "family": family.name}
    rows: dict[str, SettingRow] = {}
    for topic, members in TOPICS.items():
        for member in (member for member in members if member not in others):
            if any(issubclass(section, member) for section in sections):
                for name, field in member.model_fields.items():
                    if member is not DataConfig or name not in ReadingConfig.model_fields:
                        default = _as_typed(defaults.get(name, field.default))
                        rows.setdefault(name, SettingRow(topic, name, str(field.description), default))
    return list(rows.values())


def as_text(rows: Iterable[SettingRow]) -> str:
    blocks = (
        "\n".join([f"{topic}:", *(entry(row.flag, row.meaning) for row in members)])
        for topic, members in groupby(rows, key=lambda row: row.topic)
    )
    return "\n\n".join(blocks)


def entry(term: str, text: str) -> str:
    """One entry of a help text: `term` in a column of its own, and `text` wrapped to the terminal."""
    width = min(max(shutil.get_terminal_size((100, 24)).columns - 1, 2 * FLAG_WIDTH), WIDEST)
    first = f"  {term} ".ljust(FLAG_WIDTH)
    return textwrap.fill(text, width, initial_indent=first, subsequent_indent=" " * FLAG_WIDTH, break_on_hyphens=False)


def _as_typed(default: Any) -> str:
    if default in (None, (), {}):
        return ""
    if isinstance(default, bool):
        return str(default).lower()
    return ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
