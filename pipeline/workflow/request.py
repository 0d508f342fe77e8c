"""The settings as a command, a Luigi task or a Python call gave them, and the order in which they override."""

import logging
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from pipeline.config.layers import Layer, Merged, assignment_layer, file_layers, merge
from pipeline.config.section import absolute_path
from pipeline.config.study_keys import StudyKeys
from pipeline.models.family import Family
from pipeline.workflow.origin import origin_settings
from pipeline.workflow.settings import KNOWN_SETTINGS, family_named

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class InMemory:
    """Datasets, by domain, that take the place of files. They have no time stamp, so they always count as new."""

    RECORDED_AS = "<xarray.Dataset>"

    datasets: Mapping[str, "xr.Dataset"]
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class Request:
    """All that a step is created from."""

    flags: Mapping[str, Any] = field(default_factory=dict)  # or arguments in Python
    config: Any = None  # the value of --config
    assignments: str | Mapping[str, Any] | None = None  # the value of --set
    family: str | None = None  # it overrides the setting `family`
    task: str | None = None  # the name of the Luigi task that asks
    command: str | None = None  # or that of the command or function
    in_memory: InMemory | None = None
    cfg: Callable[[str], Layer] | None = None  # gives a section of luigi.cfg by its name

    def with_settings(self, settings: Mapping[str, Any], **more: Any) -> Self:
        """The request for a required step, which has `settings` in place of the user's."""
        blank: dict[str, Any] = {"flags": {}, **dict.fromkeys(("config", "family", "task", "command"))}
        return replace(self, assignments=settings, **blank | more)

    def merged(self, task: str, default_family: Family) -> tuple[Merged, Family]:
        """The given settings, and the family that they choose. `task` names the step's section in luigi.cfg."""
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
        for name in given.values.keys() & StudyKeys.model_fields.keys():
            warn_once(f"{name}: {StudyKeys.model_fields[name].description}")
        return given, family_named(given.values.get("family", family.name))

    def _cfg_layers(self, *sections: str) -> list[Layer]:
        return list(map(self.cfg, sections)) if self.cfg else []


@cache
def warn_once(text: str) -> None:
    logging.getLogger(__name__).warning(text)
