"""A user's fields on their way through a translator."""

from collections.abc import Iterator

from pipeline.application.intake import FromWorking, Intake, Result
from pipeline.config.application import OutputConfig
from pipeline.config.translation import TranslationConfig
from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.models.protocols import Translator


class Adaptation(Intake):
    def __init__(
        self, translator: Translator, catalogue: Catalogue, translation: TranslationConfig, output: OutputConfig
    ) -> None:
        super().__init__(translator.schema, catalogue, output.keep_grid)
        self.translator, self.translation, self.members = translator, translation, output.members
        goal = translation.direction.split("2")[1]
        self.goals = {variable.name: self.schema.found(goal, variable) for variable in self.schema.variables}
        self._from_working = FromWorking(self.schema, self.goals)

    def __iter__(self) -> Iterator[Result]:
        for member in range(self.members):
            for fields, translated in self.translator.translate(self.source, self.translation, member):
                for steps, values in self.on_output_cells(fields, translated):
                    yield Result(member, steps, self._from_working(values))
