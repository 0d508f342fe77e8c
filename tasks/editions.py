"""A command that finds what it began under sim2obs 0.1.0 goes on with that release's method."""

import logging
from abc import abstractmethod
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from pipeline.config.data import EDITION
from pipeline.config.layers import Merged
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.translation import TranslationConfig
from pipeline.errors import Sim2ObsError
from pipeline.tasks.base import Task


class OfAnEdition(Task):
    """Settles `edition`, and hands it on to all that it requires."""

    _visible_in_registry = False

    @cached_property
    def given(self) -> Merged:
        given = super().given
        if given.values.get("edition") is None:
            given.values["edition"] = 1 if self._was_begun_in_the_first_edition(given) else EDITION
        return given

    @abstractmethod
    def begun_work(self) -> str | None:
        """Where this task's work lies, if there is any."""

    def _was_begun_in_the_first_edition(self, given: Merged) -> bool:
        with suppress(Sim2ObsError):  # settings that the first edition lacks, or a fault that shows again at once
            has_work = given.section(RuntimeConfig).folder.is_dir() or given.values.get("init_from")
            own = {name: value for name, value in self.param_kwargs.items() if name not in self.known_settings}
            if has_work and (work := type(self)(**own | {"set": given.values | {"edition": 1}}).begun_work()):
                _notice(work)
                return True
        return False


def hashed_usage(usage: TranslationConfig, edition: int | None) -> dict[str, Any]:
    """In the first edition, noise had no memory unless it was given one."""
    return usage.hashed() | ({"noise_memory": usage.noise_memory or 0.0} if edition == 1 else {})


@cache
def _notice(work: str) -> None:
    logging.getLogger(__name__).warning(
        "%s was made with the method of sim2obs 0.1.0, so this command keeps to that. For today's, which fits by place"
        " and has more physical rules, add --edition %d. The older work is kept.",
        work,
        EDITION,
    )
