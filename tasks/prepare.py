from functools import cached_property
from pathlib import Path

import luigi

from pipeline.config.data import DataConfig
from pipeline.config.physics import PhysicsConfig
from pipeline.config.runtime import RuntimeConfig
from pipeline.datasets.identity import domain_digests, files_read
from pipeline.files import digest, remove_partials
from pipeline.tasks.base import DATA_SECTIONS
from pipeline.tasks.editions import OfAnEdition


class PrepareData(OfAnEdition):
    """Stream both domains into one store, split them and fit the transforms."""

    _visible_in_registry = True
    sections = DATA_SECTIONS

    @cached_property
    def digests(self) -> dict[str, str]:
        physics = self.settings(PhysicsConfig).hashed()
        return {domain: digest(data, physics) for domain, data in domain_digests(self.settings(DataConfig)).items()}

    @cached_property
    def data_files(self) -> list[Path]:
        return files_read(self.settings(DataConfig))

    @property
    def store_path(self) -> Path:
        return self.settings(RuntimeConfig).folder / "data" / digest(self.digests) / "store.h5"

    @property
    def summary_path(self) -> Path:
        return self.store_path.with_name("summary.txt")

    def begun_work(self) -> str | None:
        return str(self.store_path.parent) if self.store_path.parent.exists() else None

    def output(self) -> list[luigi.LocalTarget]:
        return [luigi.LocalTarget(path) for path in (self.store_path, self.summary_path)]

    def run(self) -> None:
        from pipeline.datasets.staging import stage
        from pipeline.datasets.summary import write_summary

        remove_partials(self.target_paths())
        if not self.store_path.exists():
            stage(self.settings(DataConfig), self.settings(PhysicsConfig), self.digests, self.store_path)
        write_summary(self.store_path, self.summary_path)

    def summary(self) -> str:
        return self.summary_path.read_text(encoding="utf-8").rstrip()
