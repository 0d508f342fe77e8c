"""A run that another builds on. It has settings of its own, under a key such as `surrogate` or `vqgan`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from pipeline.config.layers import PRESETS, Layer, Merged, merge
from pipeline.config.section import Section
from pipeline.config.training import TrainingConfig
from pipeline.errors import ConfigError

LENGTH = ("epochs", "steps_per_epoch")


@dataclass(frozen=True)
class Prerequisite:
    key: str
    family: str
    config: type[TrainingConfig]
    defaults: Mapping[str, Any] = field(default_factory=dict)  # in place of its family's
    inherited: Collection[str] = LENGTH  # taken over where the user gave them, and never from a trial
    shared: Collection[str] = ()  # always those of the run that builds on it
    follows_presets: bool = False  # a preset's length is not meant for a model of another family

    def pin(self, given: Merged) -> None:
        """Write down what is inherited, after which no trial can change it."""
        if not isinstance(own := given.values.get(self.key) or {}, Mapping):
            raise ConfigError(f"{self.key} holds settings, and cannot be {own!r}. Write --set '{self.key}.epochs=4'.")
        for name in own.keys() & self.shared:
            raise ConfigError(f"{self.key}.{name} is always the same as {name}. Give that.")
        by_user = [
            name
            for name in self.inherited
            if name in given.values and (self.follows_presets or not (PRESETS / f"{given.origins[name]}.yaml").exists())
        ]
        settled = self._parsed(given, by_user, own).plain()
        given.values[self.key] = {**own, **{name: settled[name] for name in self.inherited}}

    def settings(self, given: Merged) -> Section:
        """Of the run, once they are pinned."""
        return self._parsed(given, (), given.values[self.key])

    def _parsed(self, given: Merged, inherited: Collection[str], own: Mapping[str, Any]) -> Section:
        taken = [
            Layer(given.origins.get(name, name), {name: given.values[name]})
            for name in (*self.shared, *inherited)
            if name in given.values
        ]
        layers = Layer(self.key, self.defaults), *taken, Layer(self.key, own)
        return merge(layers, self.config.model_fields).section(self.config)
