"""The step that reads the user's files into FOLDER/data/HASH/store.h5, from which every family learns."""

from functools import cached_property, partial
from pathlib import Path

from pipeline.config.data import DataConfig
from pipeline.config.physics import PhysicsConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.datasets.identity import DOMAINS, domain_digests, domain_files, files_read
from pipeline.files import digest, remove_partials, result_digest
from pipeline.parallel.workers import side_by_side
from pipeline.workflow.settings import DATA_SECTIONS
from pipeline.workflow.step import Step


class PrepareStep(Step):
    task_name = "PrepareData"
    sections = DATA_SECTIONS

    @cached_property
    def digests(self) -> dict[str, str]:
        """For each domain that is given, a hash of all that shapes its fields."""
        config, physics = self.settings(DataConfig), self.settings(PhysicsConfig).hashed()
        # Runs, sweeps and evaluations are named after these, and so after the method too.
        digests = {domain: result_digest(data, physics) for domain, data in domain_digests(config).items()}
        if not (in_memory := self.request.in_memory):
            return digests
        given = {*domain_files(config), *in_memory.datasets}
        return {domain: digest(domain, digests, in_memory.identity) for domain in DOMAINS if domain in given}

    @cached_property
    def data_files(self) -> list[Path]:
        return files_read(self.settings(DataConfig))

    @property
    def store_path(self) -> Path:
        return self.settings(RuntimeConfig).folder / "data" / digest(self.digests) / "store.h5"

    @property
    def summary_path(self) -> Path:
        return self.store_path.with_name("summary.txt")

    def targets(self) -> list[Path]:
        return [self.store_path, self.summary_path]

    def work(self) -> None:
        from pipeline.datasets.staging import stage
        from pipeline.datasets.summary import write_summary

        remove_partials(self.targets())
        if not self.store_path.exists():
            data, physics, in_memory = self.settings(DataConfig), self.settings(PhysicsConfig), self.request.in_memory
            datasets = in_memory.datasets if in_memory else None
            stage(data, physics, self.digests, self.store_path, datasets, partial(side_by_side, "Preparing"))
        write_summary(self.store_path, self.summary_path)

    def summary(self) -> str:
        return self.summary_path.read_text(encoding="utf-8").rstrip()
