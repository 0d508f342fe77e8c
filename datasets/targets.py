"""The true values, in a store, of what a supervised model predicts.

A value for a whole field is a map of one cell, so that losses and scores need not tell the two apart.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.datasets.channels import Channels
from pipeline.datasets.schema import OF_STEPS, Targets
from pipeline.datasets.source import Fields
from pipeline.datasets.splits import SPLITS
from pipeline.datasets.store import Store
from pipeline.errors import DataError

MOST_CLASSES = 1000


class Labelled:
    """One split of one domain, with the inputs as its first channels and the targets as its last."""

    def __init__(self, store: Store, domain: str, split: str, inputs: Sequence[str], targets: Targets) -> None:
        of_steps = targets.names[0] in OF_STEPS
        self._channels = channels = Channels(store, domain, split, [*inputs, *(() if of_steps else targets.names)])
        self.labels = label_numbers(store, domain, split, targets.classes, targets.names[0]) if of_steps else None
        self.blocks, self.timeline, self.periodic = channels.blocks, channels.timeline, channels.periodic
        self.shape = len(self.blocks), len(inputs) + len(targets.names), *channels.shape[2:]

    def read(self, start: int, stop: int, rows: slice = slice(None), columns: slice = slice(None)) -> Fields:
        fields = self._channels.read(start, stop, rows, columns)
        if self.labels is None:
            return fields
        labels = np.broadcast_to(self.labels[start:stop, None, None, None], fields.values[:, :1].shape)
        return replace(fields, values=np.concatenate([fields.values, labels], axis=1))


def as_number(label: str) -> float | None:
    try:
        return number if np.isfinite(number := float(label)) else None
    except ValueError:
        return None


def class_name(label: str) -> str:
    """A label as the name of a class, such that 1 and 1.0 are one class."""
    return label if (number := as_number(label)) is None else f"{number:.9g}"


def found_labels(store: Store, domains: Sequence[str]) -> list[str]:
    """The distinct labels of these domains, sorted by number where they are numbers."""
    found = (store.step_labels(domain, split) for domain in domains for split in SPLITS)
    labels = {class_name(label) for each in found if each is not None for label in np.unique(each)} - {""}
    return sorted(labels, key=lambda label: (as_number(label) or 0, label))


def label_numbers(store: Store, domain: str, split: str, known: Sequence[str], target: str = "label") -> np.ndarray:
    """Each step's index among the `known` classes or, if there are none, its label as a number. NaN is unlabelled."""
    steps = store.source(domain, split).shape[0]
    labels = np.full(steps, domain) if target == "domain" else store.step_labels(domain, split)
    texts, index = np.unique(np.full(steps, "") if labels is None else labels, return_inverse=True)
    classes = {name: float(i) for i, name in enumerate(known)}
    numbers = [np.nan if not text else classes.get(class_name(text)) if classes else as_number(text) for text in texts]
    if None in numbers:
        wanted = f"one of {', '.join(known[:20])}" if classes else "a number"
        raise DataError(f"{store.files[domain]}: the label '{texts[numbers.index(None)]}' is not {wanted}. Check it.")
    return np.array(numbers, dtype="f4")[index]
