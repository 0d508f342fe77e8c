"""One error on the test data for any case, with or without places, by which tuning is judged."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import pipeline
from benchmarks import cases, local_cases, local_referee, places, quality, referee
from benchmarks.tasks import built

IMPROVEMENTS = ("jsd", "emd", "joint", "spectrum")
SHOWN = ("marginals", "dependence", *IMPROVEMENTS, "kept")
PARTS = 8  # a default validation split is an eighth of the training files


@dataclass(frozen=True)
class Case:
    path: Path

    @classmethod
    def named(cls, root: Path, name: str) -> "Case":
        return cls((local_cases if name in local_cases.CASES else cases).case_folder(root, name))

    @property
    def has_places(self) -> bool:
        return self.path.name in local_cases.CASES

    @property
    def files(self) -> dict[str, Path]:
        return {"sim": self.path / "sim.nc", "obs": self.path / "obs.nc"}

    def adjusted(self, model: Path, label: str, noise_seed: int = 0) -> Path:
        output = self.path / label / "sim_test.nc"
        built(
            pipeline.ApplyModel(
                model=model, input_path=self.path / "sim_test.nc", output_path=output, noise_seed=noise_seed, threads=1
            )
        )
        return output

    def scores(self, output: Path) -> dict[str, float]:
        if self.has_places:
            found = places.refereed(self.path, output.parent)
        else:
            found = quality.refereed(self.path, self._fields(output))
        return {"error": error_of(found)} | {key: found[key] for key in SHOWN if key in found}

    def errors_of_parts(self, output: Path) -> list[float]:
        """If only as much of the test data were known as a validation split has, for each such part."""
        files = self.path / "sim_test.nc", self.path / "obs_test.nc", output
        if self.has_places:
            return self._by_years([xr.load_dataset(file) for file in files])
        sides = list(map(self._fields, files))
        steps, trained = (len(next(iter(each.values()))) for each in (sides[0], self._fields(self.files["sim"])))
        parts = np.array_split(np.arange(steps), round(steps * PARTS / trained))
        return [error_of(referee.score(*({k: x[part] for k, x in each.items()} for each in sides))) for part in parts]

    def _by_years(self, sides: list[xr.Dataset]) -> list[float]:
        training, found = xr.load_dataset(self.files["obs"]), []
        years = [(side["time"].dt.year + (side["time"].dt.month == 12)).values for side in sides]
        for nth in range(min(len(np.unique(each)) for each in years) - 1):  # the last may be a lone December
            sim, obs, ours = (side.isel(time=y == np.unique(y)[nth]) for side, y in zip(sides, years, strict=True))
            errors, floor = local_referee.score(sim, obs, ours), local_referee.score(training, obs, training)
            found.append(error_of(local_referee.summarised(errors, floor)))
        return found

    def _fields(self, path: Path) -> referee.Fields:
        return referee.load(path, referee.CLOUD if self.path.name == "scenes" else ["pr"])


def error_of(scores: dict[str, Any]) -> float:
    """With places, in floors. Without, the share of the simulation's error that is left."""
    if "marginals" in scores:
        return float(np.sqrt(scores["marginals"] * scores["dependence"]))
    return 1 - float(np.mean([scores[key] for key in IMPROVEMENTS if key in scores]))
