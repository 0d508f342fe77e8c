"""The contents of a translator's model file.

The model that is applied has learned its distributions from every year. Under `held_out` are the entries as they were
before that, from the training split alone: scores are those of that model.
"""

from functools import partial
from typing import Any

from pipeline.datasets.store import WHOLE, Store
from pipeline.models.translation.persistence import residual_memory

Contents = dict[str, Any]


def delivered(store: Store, trained: Contents, refitted: Contents | None = None) -> Contents:
    """`refitted` has the entries of `trained` that have learned from all years. Without it, none is refitted."""
    transforms = store.transforms
    contents = {"transforms": transforms.plain(), **trained}
    if transforms.edition == 1:
        return contents
    contents["noise_memory"] = {
        domain: float(residual_memory(store.source(domain, "train"), partial(transforms.scaled, domain=domain)).mean())
        for domain in store.domains
    }
    if refitted is None:
        return contents
    whole = {domain: store.source(domain, WHOLE) for domain in store.domains}
    refitted = {"transforms": transforms.refitted(whole).plain(), **refitted}
    return contents | refitted | {"held_out": {key: contents[key] for key in refitted}}
