"""Apply a model file to a dataset in memory, or to files."""

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from pipeline.adjusting import metadata, prediction
from pipeline.adjusting.gaps import Gaps
from pipeline.adjusting.model_input import ModelInput, Reader, from_working
from pipeline.adjusting.outputs import Outputs
from pipeline.adjusting.parts import PartOfWhole, content_of
from pipeline.config.application import OutputConfig, PredictionConfig
from pipeline.config.generation import FillingConfig, GapConfig
from pipeline.config.reading import Reading, ReadingConfig
from pipeline.config.section import Section
from pipeline.config.translation import TranslationConfig
from pipeline.console import silenced
from pipeline.datasets.io.blocks import unique
from pipeline.datasets.io.files import FileSet, NotOneSeries
from pipeline.datasets.io.journal import JOURNAL
from pipeline.datasets.io.layout import VariableMap, by_file, laid_out
from pipeline.datasets.io.record import times_of
from pipeline.datasets.io.writing import for_python, write
from pipeline.datasets.schema import Side
from pipeline.errors import ConfigError
from pipeline.files import digest
from pipeline.models.methods import methods_paragraph
from pipeline.models.model_file import CANNOT_REDRAW, ModelFile
from pipeline.models.translation.local.admission import require_adjustable, unlearned
from pipeline.models.translation.local.graph import suits_a_graph
from pipeline.models.translation.local.translator import LocalTranslator
from pipeline.parallel.progress import ADJUSTING, NETWORK, RANKING, READING, WRITING, one_bar, progress
from pipeline.parallel.scratch import Scratch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelUse(ABC):
    """One use of a model, whose lazy outputs become a Dataset or files."""

    model: ModelFile
    reading: ReadingConfig
    verb: ClassVar[str]

    @property
    @abstractmethod
    def _origin(self) -> str: ...

    @property
    @abstractmethod
    def _settings(self) -> dict[str, Any]: ...

    @abstractmethod
    def _outputs(
        self, files: FileSet, for_each_file: bool, scratch: Scratch | None = None
    ) -> Iterator[tuple[str, xr.Dataset]]:
        """Lazy datasets, each with the input file that it takes after."""

    def to_dataset(self, dataset: xr.Dataset, lazy: bool = False) -> xr.Dataset:
        scratch = Scratch() if self.model.tables and not lazy else None  # so that the members share their input
        ((_, output),) = self._outputs(FileSet.of_dataset(dataset, self._origin, self._reading), False, scratch)
        result = for_python(output, lazy)
        result.attrs = metadata.global_attributes(output.attrs, self._history)
        return result.set_coords([name for name in dataset.coords if name in result.variables])

    def to_files(self, outputs: Outputs) -> None:
        try:
            written = self._write_series(outputs.inputs, outputs)
        except NotOneSeries as reason:
            if not outputs.is_folder or len(outputs.inputs) == 1:
                raise
            log.warning("The inputs are not one series, so each is adjusted on its own. %s", str(reason).split(". ")[0])
            written = []
            for source in outputs.inputs:
                done = outputs.path_for(source)
                written += [done] if outputs.is_current(done) else self._write_series([source], outputs)
        outputs.record(written)

    def _write_series(self, inputs: Sequence[Path], outputs: Outputs) -> list[Path]:
        """Write the outputs of files that continue each other. They share one climate signal."""
        files = FileSet.of_paths(inputs, self._origin, self._reading, self.model.model.schema.names)
        scratch = Scratch(kept=f"{outputs.fingerprint}/{digest(inputs)}")
        lazy = self._outputs(files, outputs.is_folder, scratch)
        made = {outputs.path_for(Path(file)): output for file, output in lazy}
        for output in made.values():
            ours = outputs.attributes() | metadata.model_attributes(self.model)
            output.attrs = metadata.global_attributes(output.attrs, self._history) | ours
        with ExitStack() as publish:
            asides = {publish.enter_context(outputs.writing(path)): output for path, output in made.items()}
            if outputs.is_table:
                prediction.write_csv(asides)
            else:
                with self._progress():
                    _write_by_drafts(asides, scratch)
        scratch.clear()
        return list(made)

    def _progress(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _with_methods(self, output: xr.Dataset, config: Section) -> xr.Dataset:
        return output.assign_attrs({metadata.METHODS: methods_paragraph(self.model, config)})

    @property
    def _reading(self) -> Reading:
        trained = self.model.model.schema.sides.get(self._origin, Side()).reading
        return trained.overlaid(self.reading.reading(self._origin))

    @property
    def _history(self) -> str:
        settings = self._settings | self.reading.model_dump(mode="json", exclude_defaults=True)
        return metadata.history_line(self.verb, self.model, settings)


def _write_by_drafts(outputs: Mapping[Path, xr.Dataset], scratch: Scratch) -> None:
    """Write the files among the pieces, where they outlast a kill, and then put them at their paths."""
    (folder := scratch.folder / "output").mkdir(parents=True, exist_ok=True)
    drafts = {folder / f"{number}{path.suffix}": output for number, (path, output) in enumerate(outputs.items())}
    write(drafts, scratch.workers.threads, partial(progress, WRITING), folder / JOURNAL)
    for draft, path in zip(drafts, outputs, strict=True):
        try:
            path.hardlink_to(draft)  # so that the draft is still there if a kill comes before the output is published
        except OSError:
            shutil.move(draft, path)


def _maps(given: ModelInput, results: VariableMap, for_each_file: bool) -> Iterator[tuple[str, xr.Dataset]]:
    whole = [("", list(results), np.arange(given.record.sizes["time"]))]
    for file, names, steps in by_file(given.record, list(results)) if for_each_file else whole:
        yield file, laid_out(given.record, {name: results[name] for name in names}, steps, given.cells)


@dataclass(frozen=True)
class Whole:
    """The whole simulation that an input is a part of, and the folder in which measured climates are kept."""

    data: xr.Dataset | Sequence[Path]
    folder: Path
    name: str | None = None  # of this one's subfolder, which follows from the content unless it is given


@dataclass(frozen=True)
class Adjusting(ModelUse):
    """Adjusts a simulation."""

    translation: TranslationConfig
    output: OutputConfig
    whole: Whole | None = None
    verb = "adjusted"

    @property
    def _origin(self) -> str:
        return self.translation.direction.split("2")[0]

    @property
    def _settings(self) -> dict[str, Any]:
        return self.translation.plain() | self.output.plain()

    def _progress(self) -> AbstractContextManager[None]:
        translator, members = self.model.translator, self.output.members
        of_a_member = {ADJUSTING: 6, WRITING: 2}
        if self.model.tables and getattr(translator, "network", True):  # only quantile mapping has none
            of_a_member |= {RANKING: 3, NETWORK: 8}
        once = {READING: 1} if self.model.tables else {}
        costs = once | of_a_member | {WRITING: members * of_a_member[WRITING]}  # all members are written in one stage
        return one_bar(ADJUSTING, costs, sum(once.values()) + members * sum(of_a_member.values()))

    def _outputs(
        self, files: FileSet, for_each_file: bool, scratch: Scratch | None = None
    ) -> Iterator[tuple[str, xr.Dataset]]:
        translator, like_input = self.model.translator, self.output.like_input
        config = self.translation.for_ensemble(self.output.members, self.model.can_redraw)
        if config.true_spread and not self.model.can_redraw:
            raise ConfigError(f"{self.model.path}: {CANNOT_REDRAW} Leave out --true-spread.")
        schema, goal = translator.schema, self.translation.direction.split("2")[1]
        given = ModelInput(schema, files, self.output.keep_grid)
        goals = given.found if like_input else given.goals(goal)
        describe = metadata.inherited_attributes if like_input else metadata.variable_attributes

        part, missing = self._part(given), ""
        climate, named = (part.whole, part.names[1]) if part else (given.source, files.label)
        if tables := self.model.tables:
            require_adjustable(climate, tables, self.translation, named)
            if missing := unlearned(given.source, tables, files.label):
                log.warning("%s: %s", files.label, missing)
        methods = f"{methods_paragraph(self.model, config, climate)} {missing}".strip()
        translate = partial(part.translation, translator) if part else partial(translator.translation, given.source)

        def reader(member: int) -> Reader:
            if scratch:  # members are written one after the other
                scratch.drop("result-*", kept=f"result-{member}")
            translated = translate(config, member, scratch)
            return lambda start, stop: given.in_units(goals, translated.read(start, stop).values, start)

        attrs = {name: describe(name, goals[name], given.record[name].attrs) for name in goals}
        if isinstance(translator, LocalTranslator) and not (scratch or part) and suits_a_graph(given.values):
            values = translator.graph(given.source, given.values, config, self.output.members)
            in_units = partial(from_working, schema, goals, times=times_of(given.record))
            results = given.variables(
                values.map_blocks(in_units, meta=np.empty([0] * values.ndim, "f4"), name=unique("units")), attrs
            )
        else:
            results = given.results(reader, attrs, self.output.members)
        for file, output in _maps(given, results, for_each_file):
            output.attrs[metadata.METHODS] = methods
            if goal == "obs":
                output.attrs |= metadata.adjustment_attributes(self.model, output.attrs, like_input)
            yield file, metadata.with_input_names(output, given.record) if like_input else output

    def _part(self, given: ModelInput) -> PartOfWhole | None:
        if not self.whole:
            return None
        if isinstance(data := self.whole.data, xr.Dataset):
            files = FileSet.of_dataset(data, self._origin, self._reading)
        else:
            files = FileSet.of_paths(data, self._origin, self._reading, given.schema.names)
        with silenced("pipeline.adjusting"):  # the notes on its files are those on the input's
            whole = ModelInput(given.schema, files, self.output.keep_grid).source
        folder = self.whole.folder / (self.whole.name or content_of(whole))
        part = PartOfWhole(given.source, whole, (given.files.label, files.label), folder)
        part.check()
        return part


@dataclass(frozen=True)
class Filling(ModelUse):
    """Fills the gaps of a series."""

    filling: FillingConfig
    gaps: GapConfig
    verb = "filled"

    @property
    def _origin(self) -> str:
        return self.model.filler.clips.domain

    @property
    def _settings(self) -> dict[str, Any]:
        return self.filling.plain() | self.gaps.plain()

    def _outputs(
        self, files: FileSet, for_each_file: bool, scratch: Scratch | None = None
    ) -> Iterator[tuple[str, xr.Dataset]]:
        yield "", self._with_methods(Gaps(self.model.filler, files, self.filling, self.gaps).filled(), self.filling)


@dataclass(frozen=True)
class Predicting(ModelUse):
    """Predicts with a supervised model."""

    config: PredictionConfig
    verb = "predicted"

    def to_files(self, outputs: Outputs) -> None:
        if outputs.is_table if self._gives_maps else outputs.is_folder:
            kind = "maps, which go to a .nc file or a folder" if self._gives_maps else "a table, for a .csv or .nc file"
            raise ConfigError(f"--output: this model gives {kind}, and not to {outputs.path}.")
        super().to_files(outputs)

    @property
    def _gives_maps(self) -> bool:
        return self.model.predictor.targets.granularity == "pixel"

    @property
    def _origin(self) -> str:
        return self.config.domain or self.model.predictor.domains[0]

    @property
    def _settings(self) -> dict[str, Any]:
        return self.config.plain() | {"domain": self._origin}

    def _outputs(
        self, files: FileSet, for_each_file: bool, scratch: Scratch | None = None
    ) -> Iterator[tuple[str, xr.Dataset]]:
        predictor = self.model.predictor
        given = ModelInput(predictor.schema, files, self.config.keep_grid)
        if self._gives_maps:
            maps = _maps(given, prediction.maps(predictor, given), for_each_file)
            yield from ((file, self._with_methods(output, self.config)) for file, output in maps)
        else:
            yield "", self._with_methods(prediction.table(predictor, given), self.config)
