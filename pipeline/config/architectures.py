"""For a family that has a published network, and a newer one that is the default."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import model_validator

from pipeline.config.section import setting
from pipeline.config.training import FamilyConfig


@dataclass(frozen=True)
class Architectures:
    default: str
    published: str
    published_settings: Collection[str]  # that the default one does not read
    published_called: str  # in a methods paragraph

    def setting(self, help: str) -> Any:
        return setting(None, f"{help} Default: {self.default}, unless a setting of {self.published} is given.")

    def meant_by(self, given: Mapping[str, Any]) -> str:
        """The published one if the user sets or searches one of its settings."""
        space = given["space"] if isinstance(given.get("space"), Mapping) else {}
        is_asked_for = any(name in given or name in space for name in self.published_settings)
        return self.published if is_asked_for else self.default


class TwoArchitectures(FamilyConfig):
    """Runs settle `architecture`. It is None in the model files of 0.1.0."""

    architectures: ClassVar[Architectures]
    architecture: str | None = None

    @model_validator(mode="after")
    def _check_architecture(self) -> Self:
        if self.is_new:
            # The settings of a prerequisite are filled in whether it is needed or not.
            own = (name for name in self.architectures.published_settings if not isinstance(getattr(self, name), dict))
            self.refuse_changed(own, f"unless architecture is {self.architectures.published}")
        return self

    @property
    def is_new(self) -> bool:
        return self.architecture == self.architectures.default
