"""One simulation of a batch: its steps, the copies of its model and report, and the means for the table."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from pipeline.adjusting.outputs import Outputs
from pipeline.batch import table
from pipeline.batch.simulation import MODEL, REPORT, Simulation
from pipeline.cluster.stopping import watch
from pipeline.config.application import OutputConfig, UseConfig
from pipeline.config.batch import BatchConfig
from pipeline.config.reading import ReadingConfig
from pipeline.errors import DataError, Sim2ObsError
from pipeline.evaluation.records import has_fingerprint, read_record, write_record
from pipeline.evaluation.results import read_result
from pipeline.files import content_digest, digest
from pipeline.workflow.report import ReportStep
from pipeline.workflow.runner import make
from pipeline.workflow.step import Step
from pipeline.workflow.train import ModelStep
from pipeline.workflow.use import AdjustStep

log = logging.getLogger(__name__)

# A config file may hold these for other commands. A batch gives each step its own.
OF_ONE_SIMULATION: dict[str, Any] = {
    **dict.fromkeys(("sim", "scenario", "input_path"), ()),
    **dict.fromkeys(("model", "sweep", "dataset_folder")),
}


class BatchPart:
    def __init__(self, batch: Step, simulation: Simulation, folder: Path) -> None:
        self.batch, self.simulation, self.folder = batch, simulation, folder
        self.failures: dict[str, str] = {}  # the reasons, by experiment, MODEL or REPORT
        self.adjustments: dict[str, AdjustStep] = {}
        self.report: ReportStep | None = None
        paths = {name: list(map(str, files)) for name, files in simulation.experiments.items()}
        own = OF_ONE_SIMULATION | {"sim": paths[simulation.training]}
        for name in paths:
            # A file that is gone fails this simulation, whereas a bad setting would fail all.
            with self._recording(MODEL if name == simulation.training else name, DataError):
                places = {"input_path": paths[name], "output_path": f"{folder / name}/"}
                self.adjustments[name] = batch.dependency(AdjustStep, **own | places)
            if MODEL in self.failures:
                return
        if not batch.settings(BatchConfig).no_report:
            self.report = batch.dependency(ReportStep, **own)
            self.report.evaluation.refuse_idle_flags(batch.request.flags)

    @property
    def trained(self) -> ModelStep:
        return cast(ModelStep, self.adjustments[self.simulation.training].training)

    @property
    def steps(self) -> list[Step]:
        return [self.trained, *filter(None, [self.report]), *self.adjustments.values()] if self.adjustments else []

    def copies(self) -> dict[Path, Outputs]:
        """Where the model and the report are copied to, by their files in the work folder."""
        sources = {MODEL: self.trained.model_path} if self.adjustments else {}
        sources |= {REPORT: self.report.report_path} if self.report else {}
        overwrite = self.batch.settings(UseConfig).overwrite
        return {
            source: Outputs(self.folder / name, (), digest(content_digest(source)), overwrite=overwrite)
            for name, source in sources.items()
        }

    def is_current(self) -> bool:
        return (
            not self.failures
            and all(map(self._is_measured, self.adjustments))
            and all(step.is_current() for step in self.steps)
            and all(copy.written() for copy in self.copies().values())
        )

    def make(self) -> None:
        """Fit, report and adjust. A failure is recorded, and what does not depend on it goes on."""
        if MODEL not in self.failures:
            with self._recording(MODEL):
                self._make(self.trained, "fitting")
                self._copy(self.trained.model_path)
        if MODEL in self.failures:
            return
        if self.report:
            with self._recording(REPORT):
                self._make(self.report, "scoring on held-out data")
                self._copy(self.report.report_path)
        for name, step in self.adjustments.items():
            with self._recording(name):
                self._make(step, f"adjusting {name}")
                step.summary()  # warns of outputs whose inputs are gone
                self._measure(name)

    def rows(self, is_finished: bool = True) -> list[table.Row]:
        """A row of the table for each experiment."""
        training, shared = self.simulation.training, table.Row()
        if is_finished and MODEL not in self.failures:
            shared["model"] = str(self.folder / MODEL)
            if self.report and REPORT not in self.failures:
                shared |= table.score_cells(read_result(self.report.evaluation.evaluation_path))
                shared |= {"verdict": self.report.summary(), "report": str(self.folder / REPORT)}
        rows, historical = [], dict[str, Any]()
        for name in self.simulation.experiments:
            row = {"simulation": self.simulation.name, "experiment": name, "is_training": name == training} | shared
            if reason := self.failures.get(MODEL) or self.failures.get(name):
                row |= {"status": table.FAILED, "reason": reason}
            elif not is_finished:
                row["status"] = table.NOT_FINISHED
            else:
                reason, measured = self.failures.get(REPORT), read_record(self._means_path(name))
                row |= {"status": table.NOT_SCORED if reason else table.DONE, "reason": reason}
                row |= table.mean_cells(measured, historical) | {"output": str(self.folder / name)}
                historical = measured if name == training else historical
            rows.append(row)
        return rows

    @contextmanager
    def _recording(self, key: str, kind: type[Exception] = Exception) -> Iterator[None]:
        """Record an error of the block under `key`, and go on. A signal or the time limit still stops the batch."""
        try:
            yield
        except kind as error:
            is_ours = isinstance(error, Sim2ObsError)
            self.failures[key] = str(error) if is_ours else f"{type(error).__name__}: {error}"
            log.warning("%s, %s: %s", self.simulation.name, key, self.failures[key], exc_info=not is_ours)

    def _make(self, step: Step, doing: str) -> None:
        if not step.complete():
            log.info("%s: %s.", self.simulation.name, doing)
            make(step)

    def _copy(self, source: Path) -> None:
        if not (copy := self.copies()[source]).written():
            copy.make_room()
            with copy.writing(copy.path) as aside:
                shutil.copyfile(source, aside)

    def _means_key(self, name: str) -> str:
        return digest(self.adjustments[name].outputs.fingerprint, self.report is None)

    def _means_path(self, name: str) -> Path:
        return self.trained.model_path.with_name(f"means-{self._means_key(name)}.json")

    def _is_measured(self, name: str) -> bool:
        return has_fingerprint(self._means_path(name), self._means_key(name))

    def _measure(self, name: str) -> None:
        if self._is_measured(name):
            return
        from pipeline.batch.means import measure

        step = self.adjustments[name]
        files = step.model_path, step.outputs.inputs, step.outputs.written()
        with watch(step.deadline):
            found = measure(
                *files, step.settings(ReadingConfig), step.settings(OutputConfig).like_input, self.report is not None
            )
        write_record(self._means_path(name), found, self._means_key(name))
