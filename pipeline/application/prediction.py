"""A user's fields on their way through a predictor."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pipeline.application.intake import Intake, Result
from pipeline.application.skeletons import merged_skeleton
from pipeline.config.quantities import LONG_NAMES
from pipeline.datasets.reading.catalogue import Catalogue
from pipeline.datasets.schema import Found
from pipeline.datasets.source import Fields, batches
from pipeline.datasets.targets import OF_STEPS
from pipeline.models.protocols import Predictor
from pipeline.models.shared.checks import warn_beyond_training


class Prediction(Intake):
    def __init__(self, predictor: Predictor, catalogue: Catalogue, keep_grid: bool | None) -> None:
        super().__init__(predictor.schema, catalogue, keep_grid)
        self.predictor, self.targets = predictor, predictor.targets
        # The input may bring its true labels, which are kept.
        names = [f"predicted_{name}" if name in OF_STEPS else name for name in self.targets.names]
        units = (
            {names[0]: "", "probability": "1"}
            if self.targets.classes
            else dict(zip(names, self.targets.units, strict=True))
        )
        self.goals = {name: Found(origin=name, units=units[name]) for name in units}

    def attributes(self, goal: str) -> Mapping[str, Any]:
        if not self.targets.classes:
            return {}
        if goal == "probability":
            return {"long_name": "probability of the predicted class"}
        meanings = " ".join(re.sub(r"[^\w.+@-]+", "_", name, flags=re.ASCII) for name in self.targets.classes)
        flags = {"flag_values": np.arange(len(self.targets.classes), dtype="f4"), "flag_meanings": meanings}
        return flags | {"long_name": f"predicted class of {self.targets.names[0]}"}

    def __iter__(self) -> Iterator[Result]:
        """Maps: of each target, or of the likeliest class and its probability."""
        for fields, predicted in self._batches():
            if self.targets.classes:
                likeliest = np.where(np.isnan(predicted[:, 0]), np.nan, predicted.argmax(axis=1))
                predicted = np.stack([likeliest, predicted.max(axis=1)], axis=1)
            for steps, values in self.on_output_cells(fields, predicted):
                yield Result(0, steps, {name: values[:, c].astype("f4") for c, name in enumerate(self.goals)})

    def of_whole_fields(self) -> xr.Dataset:
        """Over the input's steps, with those of its coordinates that do not depend on the place."""
        skeleton, classes = merged_skeleton(self), self.targets.classes
        name, slot = next(iter(skeleton.slots.items()))
        dims, shape = slot.step_dims, [slot.sizes[dim] for dim in slot.step_dims]
        rows = np.full((int(np.prod(shape)), self.targets.width), np.nan, dtype="f4")
        rows[slot.places] = np.concatenate([predicted[:, :, 0, 0] for _, predicted in self._batches()])
        values = rows.reshape(*shape, -1)
        kept = {
            key: v.compute() for key, v in skeleton.coordinates.variables.items() if v.ndim and set(v.dims) <= set(dims)
        }
        result = xr.Dataset(coords=kept, attrs=skeleton.coordinates.attrs).copy(deep=True)
        for variable in result.variables.values():
            variable.attrs.pop("bounds", None)
        if not classes:
            for c, (goal, found) in enumerate(self.goals.items()):
                about = {"long_name": LONG_NAMES.get(goal, goal), "units": found.units}
                result[goal] = dims, values[..., c], {key: text for key, text in about.items() if text}
            return result
        likeliest = np.where(np.isnan(values[..., 0]), "", np.array(classes)[values.argmax(axis=-1)])
        result[name] = dims, likeliest, {"long_name": f"predicted class of {self.targets.names[0]}"}
        result["probability"] = (*dims, "class"), values, {"long_name": "probability of each class", "units": "1"}
        return result.assign_coords({"class": ("class", list(classes), {"long_name": "class"})})

    def _batches(self) -> Iterator[tuple[Fields, np.ndarray]]:
        side, beyond = self.domain.catalogue.domain, np.zeros(len(self.schema.names), dtype=int)
        for fields in batches(self.source):
            yield fields, self.predictor.predict(fields, side, self.source.periodic)
            beyond += self.predictor.beyond_training(fields, side).sum(axis=(0, 2, 3))
        warn_beyond_training(self.schema.names, beyond, self.source)
