"""The contents of the file of a model that adjusts.

The model that is applied has learned its distributions from every year. Under `held_out` are the entries as they were
before that, from the training split alone: scores are those of that model.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from pipeline.datasets.splits import SPLITS
from pipeline.datasets.store import Store
from pipeline.datasets.transforms import Transforms
from pipeline.models.translation.noise import residual_memory
from pipeline.parallel.workers import side_by_side

Contents = dict[str, Any]


def delivered(store: Store, trained: Contents, refit: Callable[[Transforms], Contents] | None = None) -> Contents:
    """The contents of a model file. `refit` gives entries of `trained` anew, from the transforms of all years.

    Undated data are not refitted, and a period that the user held out is never learned from.
    """
    transforms = store.transforms
    contents = {"transforms": transforms.plain(), **trained}
    contents["noise_memory"] = {
        domain: float(residual_memory(store.source(domain, "train"), partial(transforms.scaled, domain=domain)).mean())
        for domain in store.domains
        if "local" not in trained  # by place, each variable has its own
    }
    whole = {domain: store.source(domain, SPLITS) for domain in store.domains}
    if refit is None or store.holdout_period or not all(source.timeline.is_dated for source in whole.values()):
        return contents
    of_all = transforms.refitted(whole, partial(side_by_side, "Pooling all years"))
    refitted = {"transforms": of_all.plain(), **refit(of_all)}
    return contents | refitted | {"held_out": {key: contents[key] for key in refitted}}
