"""What a user asks for: the settings as they were given, and the layers that they form."""

import logging
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from pipeline.config.application import InputConfig, OutputConfig, PredictionConfig, UseConfig, WholeConfig
from pipeline.config.batch import BatchConfig
from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig, SavedModelChoice, SweepChoice, ValidationConfig
from pipeline.config.generation import FillingConfig, GapConfig, SampleChoice, SamplingConfig, UsageConfig
from pipeline.config.layers import Layer, Merged, assignment_layer, file_layers, merge
from pipeline.config.physics import PhysicsConfig
from pipeline.config.retired import RetiredConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import Section, absolute_path, setting
from pipeline.config.sweep import SweepConfig
from pipeline.config.training import SurrogateConfig
from pipeline.config.translation import TranslationConfig
from pipeline.errors import ConfigError
from pipeline.models.families import DEFAULT_FOR, FAMILIES
from pipeline.models.family import Family, Operation
from pipeline.workflow.origin import origin_settings

if TYPE_CHECKING:
    import xarray as xr

    from pipeline.workflow.step import Step


class FamilyChoice(Section):
    family: str = setting(DEFAULT_FOR["translate"].name, f"The kind of model: {', '.join(FAMILIES)}.")


Sections = tuple[type[Section], ...]
DATA_SECTIONS: Sections = (DataConfig, PhysicsConfig, RuntimeConfig)


def sections_for(operation: Operation | None = None) -> Sections:
    """The settings that describe a model of any family that can do this."""
    families = [family for family in FAMILIES.values() if operation is None or family.can(operation)]
    surrogate = [SurrogateConfig] if operation in (None, "translate") else []
    return *DATA_SECTIONS, FamilyChoice, *surrogate, *(family.config for family in families)


MODEL_SECTIONS = sections_for()
# One config file can serve every run, so a key is known if any run has it.
ALL_SECTIONS: Sections = (
    *MODEL_SECTIONS,
    *(UsageConfig, ValidationConfig, EvaluationConfig, SavedModelChoice, SweepChoice, SweepConfig, BatchConfig),
    *(InputConfig, WholeConfig, UseConfig, OutputConfig, PredictionConfig, GapConfig, SampleChoice, RetiredConfig),
)
KNOWN_SETTINGS = dict.fromkeys(name for section in ALL_SECTIONS for name in section.model_fields)

SECTIONS_FOR_USING: dict[Operation, Sections] = {
    "translate": (TranslationConfig, OutputConfig),
    "sample": (SamplingConfig, SampleChoice),
    "fill": (FillingConfig, GapConfig),
    "predict": (PredictionConfig,),
}


def sections_of_family(family: Family) -> Sections:
    """All that bear on fitting, using, scoring or tuning its models."""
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
class InMemory:
    """Datasets, by domain, that take the place of files. They have no time stamp, so each call's are new."""

    RECORDED_AS = "<xarray.Dataset>"

    datasets: Mapping[str, "xr.Dataset"]
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class Request:
    flags: Mapping[str, Any] = field(default_factory=dict)  # or arguments in Python
    config: Any = None  # as --config takes it
    assignments: str | Mapping[str, Any] | None = None  # as --set takes them
    family: str | None = None  # the one that is meant, whatever the settings say
    task: str | None = None  # the name of the Luigi task that asks
    command: str | None = None  # or what messages call the command or function that does
    in_memory: InMemory | None = None
    # Luigi's part, where it has one: the sections of luigi.cfg, by name, and the builder of a sweep's trials.
    cfg: Callable[[str], Layer] | None = None
    build: Callable[["Step"], None] | None = None

    def for_another_run(self, assignments: Mapping[str, Any], **more: Any) -> Self:
        """With these settings in place of the user's."""
        blank: dict[str, Any] = {"flags": {}, **dict.fromkeys(("config", "family", "task", "command"))}
        return replace(self, assignments=assignments, **blank | more)

    def merged(self, task: str, default_family: Family) -> tuple[Merged, Family]:
        """All layers for the run that luigi.cfg calls `task`, and the family that they choose."""
        above = [
            *file_layers(self.config or ()),
            Layer(self.command or task, self.flags),
            assignment_layer(self.assignments or {}),
            Layer(task, {"family": self.family} if self.family else {}),
        ]
        chosen = merge([*self._cfg_layers("sim2obs", task), *above], KNOWN_SETTINGS).values
        family = family_named(chosen.get("family", default_family.name))
        below = [Layer(family.name, family.data_defaults), *self._cfg_layers("sim2obs", family.name, task)]
        if extended := merge([*below, *above], KNOWN_SETTINGS).values.get("extend"):
            below.append(Layer(str(extended), origin_settings(absolute_path(extended))))
        given = merge([*below, *above], KNOWN_SETTINGS)
        for name in given.values.keys() & RetiredConfig.model_fields.keys():
            warn_once(f"{name}: {RetiredConfig.model_fields[name].description}")
        return given, family_named(given.values.get("family", family.name))

    def _cfg_layers(self, *sections: str) -> list[Layer]:
        return list(map(self.cfg, sections)) if self.cfg else []


@cache
def warn_once(text: str) -> None:
    """Although many runs meet the same settings."""
    logging.getLogger(__name__).warning(text)
