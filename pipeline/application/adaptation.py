"""A user's fields on their way through a translator."""

from collections.abc import Iterator

from pipeline.application.intake import Intake, Result
from pipeline.config.application import OutputConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.reading.agreement import to_working
from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.datasets.schema import Found
from pipeline.models.protocols import Translator


class Adaptation(Intake):
    def __init__(
        self, translator: Translator, catalogue: Catalogue, translation: TranslationConfig, output: OutputConfig
    ) -> None:
        super().__init__(translator.schema, catalogue, output.keep_grid)
        self.translator, self.translation, self.members = translator, translation, output.members
        (origin, goal), variables = translation.direction.split("2"), self.schema.variables
        self.goals = {variable.name: self.schema.found(goal, variable) for variable in variables}
        self._from_working = {
            v.name: to_working(
                v.name, Found(origin=v.name, units=v.units), self.goals[v.name].units, (self.domain.label, origin)
            )
            for v in variables
        }

    def __iter__(self) -> Iterator[Result]:
        for member in range(self.members):
            for fields, translated in self.translator.translate(self.source, self.translation, member):
                for steps, values in self.on_output_cells(fields, translated):
                    conversions = enumerate(self._from_working.items())
                    yield Result(
                        member, steps, {n: convert(values[:, c]).astype("f4") for c, (n, convert) in conversions}
                    )
