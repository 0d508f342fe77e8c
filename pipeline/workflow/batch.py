"""The step that adjusts many simulations against one set of observations, and compares them in one table."""

import logging
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from pipeline.adjusting.outputs import Outputs
from pipeline.batch import listed, table
from pipeline.batch.search import FileSearch
from pipeline.batch.simulation import HISTORICAL, SUMMARY, Simulation, simulations_of
from pipeline.batch.tree import read_tree
from pipeline.cluster.launch import launched
from pipeline.config.application import OutputConfig, UseConfig
from pipeline.config.batch import BatchConfig
from pipeline.config.data import DataConfig
from pipeline.config.evaluation import EvaluationConfig
from pipeline.config.generation import UsageConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.config.section import flag_of
from pipeline.datasets.identity import files_read
from pipeline.errors import ConfigError, Sim2ObsError
from pipeline.files import digest
from pipeline.folders import real
from pipeline.report.wording import counted
from pipeline.workflow.batch_part import OF_ONE_SIMULATION, BatchPart
from pipeline.workflow.request import Request
from pipeline.workflow.settings import sections_for
from pipeline.workflow.staleness import RECORD
from pipeline.workflow.step import Step

log = logging.getLogger(__name__)

MOST_NAMED = 5  # of the files that are left out for one reason. A dry run names all.


class BatchStep(Step):
    """It makes the steps of each simulation itself, so that it can go on past one that fails."""

    task_name, stops_at_deadline = "RunBatch", False
    sections = (*sections_for("translate"), BatchConfig, UseConfig, UsageConfig, OutputConfig, EvaluationConfig)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._check_settings()
        data = DataConfig.among(self.given.values | OF_ONE_SIMULATION)
        self._also_read = {real(path) for path in files_read(data)}
        self._search = FileSearch(self._why_skipped)
        self.parts = [BatchPart(self, each, self.output_folder / each.name) for each in self._simulations()]
        self._check_places()
        self.rows: list[table.Row] = []

    @cached_property
    def output_folder(self) -> Path:
        folder = self.settings(UseConfig).output_path
        if not (folder and self.settings(BatchConfig).simulations and self.settings(DataConfig).obs):
            raise ConfigError(f"{self.name} needs --simulations, --obs and --output, which is a folder.")
        place = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if not os.path.isdir(place):
            raise ConfigError(f"--output: {place} is not a folder. Choose another.")
        return folder

    @property
    def summary_path(self) -> Path:
        return self.output_folder / SUMMARY

    def targets(self) -> list[Path]:
        return [self.summary_path]

    result_folder = None  # the outputs are in a folder of the user's

    def work_files(self) -> list[Path]:
        # Not the table, which is written whether or not anything got further.
        steps = (each for part in self.parts for step in part.steps for each in step.with_requirements())
        return [file for step in steps for file in step.work_files()]

    def check_writable(self) -> None:
        for outputs in self._outputs():
            if refusal := outputs.refusal():
                raise refusal

    def is_current(self) -> bool:
        if not (self.summary_path.exists() and all(part.is_current() for part in self.parts)):
            return False
        self.rows = [row for part in self.parts for row in part.rows()]
        return bool(self._table(self.rows).written())

    def work(self) -> None:
        self.check_writable()
        if self.request.task:  # a command has printed it
            log.info(self.plan())
        rows = [part.rows(is_finished=False) for part in self.parts]
        for index, part in enumerate(self.parts):
            self._write(rows)  # so that it is true however this ends
            self.show_progress(
                line := f"Simulation {index + 1} of {len(rows)}: {part.simulation.name}", index / len(rows)
            )
            log.info(line)
            part.make()
            rows[index] = part.rows()
        self._write(rows)
        if failed := [part for part in self.parts if part.failures]:
            reasons = (f"\n  {part.simulation.name}: {next(iter(part.failures.values()))}" for part in failed)
            raise Sim2ObsError(
                f"{len(failed)} of {counted(len(rows), 'simulation')} failed, as {self.summary_path} records. The same"
                f" command tries again what is missing.{''.join(reasons)}"
            )

    def summary(self) -> str:
        return table.as_text(self.rows)

    def plan(self, most_named: int | None = MOST_NAMED) -> str:
        """A text that says which files were taken for which simulation and experiment, and which were left out."""
        lines = []
        for each in (part.simulation for part in self.parts):
            lines.append(f"{each.name}, which learns from {each.training}")
            for name, files in each.experiments.items():
                lines.append(
                    f"  {name}: {counted(len(files), 'file')} in {os.path.commonpath(f.parent for f in files)}"
                )
                lines += [f"    {file.name}" for file in files if most_named is None]
        for reason, paths in self._search.left_out.items():
            named = sorted(paths)[:most_named]
            lines += [f"Left out ({reason}):", *(f"  {path}" for path in named)]
            lines += [f"  and {len(paths) - len(named)} more, which --dry-run names"] * (len(paths) > len(named))
        return "\n".join(lines)

    def outline(self) -> list[str]:
        steps = *(step for part in self.parts for step in part.steps), self
        states = (f"{'up to date' if step.is_current() else 'to be made'}: {step.targets()[0]}" for step in steps)
        return [*self.plan(most_named=None).splitlines(), *states]

    def _check_settings(self) -> None:
        self.require_operation("translate")
        if idle := OF_ONE_SIMULATION.keys() & self.request.flags.keys():
            raise ConfigError(f"{self.name} fits a model to each of --simulations, so leave out {flag_of(min(idle))}.")
        if self.settings(UsageConfig).direction != "sim2obs":
            raise ConfigError(f"{self.name} adjusts simulations, so leave out --direction.")
        if launched(self.settings(RuntimeConfig).processes):
            raise ConfigError(f"{self.name} starts its own processes. Run it without srun or torchrun.")

    def _simulations(self) -> list[Simulation]:
        config = self.settings(BatchConfig)
        path, chosen = Path(config.simulations or ""), config.training_experiment
        historical = (chosen.lower(),) if chosen else HISTORICAL
        if real(path) == real(self.output_folder):
            raise ConfigError(f"--output: {path} is the tree itself. Choose another folder, such as {path}/adjusted.")
        if path.suffix.lower() in listed.SUFFIXES:
            found = listed.read_list(path, self._search)
        elif os.path.isfile(path):
            raise ConfigError(f"--simulations: {path} is neither a folder nor a list. A list is YAML, named *.yaml.")
        else:
            found = read_tree(path, self._search, historical)
        if not found:
            left_out = "".join(
                f" Left out: {min(paths)} ({reason})." for reason, paths in self._search.left_out.items()
            )
            raise ConfigError(
                f"--simulations: there is no simulation in {path}. Check the path, and what it holds.{left_out}"
            )
        return simulations_of(found, historical)

    def _why_skipped(self, path: Path) -> str | None:
        if real(path) in self._also_read:
            return "read with the observations"
        if real(path) == real(self.output_folder):
            return "the output folder"
        return "work of sim2obs" if os.path.exists(path / RECORD) else None

    def _check_places(self) -> None:
        """Refuse outputs that would land on the inputs of any simulation. Each step knows only its own."""
        inputs = {file for part in self.parts for files in part.simulation.experiments.values() for file in files}
        written = {real(outputs.path) for outputs in self._outputs()}
        for file in sorted(inputs | self._also_read):
            if written & {real(file), real(file).parent, real(file.parent)}:
                raise ConfigError(f"--output: the input {file} lies where outputs go. Choose another folder.")

    def _outputs(self) -> list[Outputs]:
        copies = (copy for part in self.parts for copy in part.copies().values())
        return [self._table([]), *copies, *(step.outputs for part in self.parts for step in part.adjustments.values())]

    def _table(self, rows: Sequence[table.Row]) -> Outputs:
        return Outputs(self.summary_path, (), digest(table.as_csv(rows)), overwrite=self.settings(UseConfig).overwrite)

    def _write(self, rows_by_part: Sequence[Sequence[table.Row]]) -> None:
        self.rows = [row for rows in rows_by_part for row in rows]
        (outputs := self._table(self.rows)).make_room()
        with outputs.writing(outputs.path) as aside:
            aside.write_text(table.as_csv(self.rows), encoding="utf-8", errors="backslashreplace")
