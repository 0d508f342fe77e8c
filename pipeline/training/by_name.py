"""torch's optimisers and schedulers, chosen by name."""

from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, TypeVar

import torch

from pipeline.errors import ConfigError, nearest_hint

T = TypeVar("T")
_UNFIT = {
    "LBFGS": "it evaluates the loss many times in a step",
    "SparseAdam": "it takes only sparse gradients",
    "Muon": "it takes only matrices, and convolutions have none",
}


def optimizer_by_name(
    name: str, parameters: Iterable[torch.Tensor], arguments: Mapping[str, Any]
) -> torch.optim.Optimizer:
    if name.lower() == "fusedadam":
        name, arguments = "Adam", {"fused": True, **arguments}
    kind = torch_class(torch.optim, torch.optim.Optimizer, name, "optimizer")
    if kind.__name__ in _UNFIT:
        raise ConfigError(f"optimizer cannot be {name}: {_UNFIT[kind.__name__]}. Choose another, such as Adam.")
    return built(kind, list(parameters), arguments, "optimizer_args")


def torch_class(module: ModuleType, base: type[T], name: str, setting: str) -> type[T]:
    """The subclass of `base` that `module` has under `name`, in any case. `setting` is named in the error."""
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base and key[0] != "_"
    }
    for key, value in classes.items():
        if key.lower() == name.lower():
            return value
    raise ConfigError(f"{setting}: {module.__name__} has no '{name}'. {nearest_hint(name, classes)}")


def built(kind: type[T], first: object, arguments: Mapping[str, Any], setting: str) -> T:
    """An instance of `kind`. If it refuses the user's `arguments`, the error names their `setting`."""
    try:
        return kind(first, **arguments)  # type: ignore[call-arg]
    except (TypeError, ValueError, RuntimeError, AssertionError) as error:
        raise ConfigError(f"{setting}: {kind.__name__} refuses {dict(arguments)}: {error}. See torch's docs.") from None
