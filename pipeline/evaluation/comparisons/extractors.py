"""The network that features come from: a supervised model, or the user's own. Tasks import this, so it is light."""

import hashlib
import importlib
import inspect
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.config.evaluation import OWN_NETWORK
from pipeline.errors import ConfigError, DataError
from pipeline.files import content_digest

if TYPE_CHECKING:
    import torch

    from pipeline.datasets.source import Fields
    from pipeline.models.shared.features import Features


def extractor_hash(extractor: str) -> str:
    """Of a model file; or of the file of the user's function, and of the weights that it returns."""
    if not OWN_NETWORK.fullmatch(extractor):
        if not (found := content_digest(Path(extractor))):
            raise DataError(
                f"--extractor: there is no file {extractor}. Give a supervised model.pt, or FILE.py:FUNCTION."
            )
        return found
    function, network = _own_network(extractor)
    hashed = hashlib.sha256(str(content_digest(Path(inspect.getsourcefile(function) or ""))).encode())
    for tensor in network.state_dict().values() if hasattr(network, "state_dict") else ():
        hashed.update(tensor.double().cpu().numpy().tobytes())
    return hashed.hexdigest()


def open_extractor(
    extractor: str, variables: Sequence[str], domain: str, device: "torch.device"
) -> Callable[["Fields | np.ndarray"], "Features"]:
    """It takes patches of `variables`, which stand for `domain`, or an array of (clips, frames, variables, y, x)."""
    from pipeline.models.shared.features import clip_features, field_features, load_feature_model

    if OWN_NETWORK.fullmatch(extractor):
        network = _own_network(extractor)[1]
        return _OwnExtractor(extractor, network.to(device).eval() if hasattr(network, "eval") else network, device)
    predictor = load_feature_model(Path(extractor), variables, device)

    def extract(given: "Fields | np.ndarray") -> "Features":
        if isinstance(given, np.ndarray):
            return clip_features(predictor, given, variables, domain)
        return field_features(predictor, given, variables, domain)

    return extract


def _own_network(extractor: str) -> tuple[Callable[[], Any], Any]:
    where, _, name = extractor.rpartition(":")
    try:
        function = (runpy.run_path(where) if where.endswith(".py") else vars(importlib.import_module(where)))[name]
        return function, function()
    except Exception as error:
        raise ConfigError(
            f"--extractor: {extractor} fails with {type(error).__name__}: {error}. It must name a function that takes"
            " no arguments and returns a network."
        ) from error


@dataclass(frozen=True)
class _OwnExtractor:
    name: str
    network: Callable[["torch.Tensor"], Any]
    device: "torch.device"

    def __call__(self, given: "Fields | np.ndarray") -> "Features":
        import torch

        values = given.values if not isinstance(given, np.ndarray) else given[:, 0] if given.shape[1] == 1 else given
        try:
            with torch.no_grad():
                output = self.network(torch.from_numpy(values).to(self.device))
            parts = output if isinstance(output, tuple) else (output,)
            features, *logits = (torch.as_tensor(part).flatten(1).double().cpu().numpy() for part in parts)
        except Exception as error:
            raise ConfigError(
                f"--extractor: {self.name} fails on patches of shape {values.shape} with"
                f" {type(error).__name__}: {error}. It must return features, or features and logits."
            ) from error
        if len(features) != len(values) or not np.isfinite(features).all():
            raise ConfigError(
                f"--extractor: {self.name} must give finite features for each patch. Missing cells reach it as NaN."
            )
        return features, logits[0] if logits else None
