"""What the file of every model of one domain holds about its data, and the base of those models."""

from collections.abc import Mapping
from typing import Any

import torch

from pipeline.datasets.schema import ClipShape, Schema
from pipeline.datasets.store import Store
from pipeline.datasets.transforms import Transforms
from pipeline.models.shared.coding import Coding


def data_contents(store: Store, shape: ClipShape) -> dict[str, Any]:
    return {"transforms": store.transforms.plain(), "clips": shape.model_dump_json()}


class OneDomainModel:
    def __init__(self, contents: Mapping[str, Any], device: torch.device, as_scores: bool) -> None:
        self.device, self.clips = device, ClipShape.model_validate_json(contents["clips"])
        self.coding = Coding(Transforms.from_plain(contents["transforms"]), self.clips.domain, as_scores)

    @property
    def schema(self) -> Schema:
        return self.coding.transforms.schema
