"""What the channels of a store or a model mean."""

from pipeline.config.section import Section


class Variable(Section):
    name: str
    units: str  # working units, in which fields are stored, learned and scored; empty if unknown


class Schema(Section):
    """Stored as plain data in the store and in every model file."""

    variables: tuple[Variable, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.variables)
