"""A command that finds what it began under sim2obs 0.1.0 goes on with that release's method."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pipeline.config.architectures import TwoArchitectures
from pipeline.config.data import EDITION, DataConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.translation import TranslationConfig
from pipeline.errors import Sim2ObsError
from pipeline.runs.base import Run
from pipeline.runs.request import warn_once


class RunOfAnEdition(Run):
    """Settles `edition` and `architecture`, and hands them on to all that it requires."""

    @abstractmethod
    def begun_work(self) -> str | None:
        """Where this run's work lies, if there is any."""

    def _settle(self) -> None:
        super()._settle()
        config, values = self.model_family.config, self.given.values
        if values.get("edition") is None:
            values["edition"] = self._edition()
        if issubclass(config, TwoArchitectures) and values.get("architecture") is None:
            is_first = self.settings(DataConfig).edition == 1
            values["architecture"] = config.architectures.published if is_first else config.architectures.default

    def _edition(self) -> int:
        if work := self._work_of_the_first_edition():
            warn_once(
                f"{work} was made with the method of sim2obs 0.1.0, so this command keeps to that. For today's, which"
                f" fits by place and has more physical rules, add --edition {EDITION}. The older work is kept."
            )
        return 1 if work else EDITION

    def _work_of_the_first_edition(self) -> str | None:
        with suppress(Sim2ObsError):  # settings that the first edition lacks, or a fault that shows again at once
            if self.settings(RuntimeConfig).folder.is_dir() or self.given.values.get("init_from"):
                as_released = replace(self.request, flags={}, assignments=self.given.values | {"edition": 1})
                return type(self)(as_released).begun_work()
        return None


def hashed_usage(usage: TranslationConfig, edition: int | None) -> dict[str, Any]:
    """In the first edition, noise had no memory unless it was given one."""
    return usage.hashed() | ({"noise_memory": usage.noise_memory or 0.0} if edition == 1 else {})
