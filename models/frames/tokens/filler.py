"""A trained token model, with its VQGAN, on maps of any size."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.config.generation import FillingConfig
from pipeline.datasets.schema import ClipShape, Schema
from pipeline.datasets.source import ArraySource, Source
from pipeline.models.frames.baselines import as_filled, by_baseline
from pipeline.models.frames.config import FrameConfig
from pipeline.models.frames.tokens.transformer import FrameTransformer, context
from pipeline.models.shared.anomalies import Anomalies
from pipeline.models.shared.tiles import by_windows
from pipeline.models.vqgan.tokeniser import Tokeniser

OVERLAP = 0.5  # of windows: weather drifts in from beyond their edges
_LOGITS = 2**24  # at a time


class TokenFiller:
    fills_holes, baselines = False, ("linear", "flow")

    def __init__(self, contents: Mapping[str, Any], device: torch.device) -> None:
        self.tokeniser = Tokeniser(contents["vqgan"], device)
        self.clips = ClipShape.model_validate_json(contents["clips"])
        codes = self.tokeniser.network.quantiser.codes
        network = FrameTransformer(
            FrameConfig.among(contents["settings"]), codes, self.tokeniser.in_tokens(self.clips.size)
        )
        network.load_state_dict(contents["transformer"])
        self.network, self.validation_errors = network.to(device).eval(), dict[str, float]()

    @property
    def schema(self) -> Schema:
        return self.tokeniser.schema

    def round_trip(self, values: np.ndarray, periodic: bool = False) -> tuple[np.ndarray, np.ndarray]:
        return self.tokeniser.round_trip(values, periodic)

    def on(self, source: Source) -> "TokenFiller":
        return self

    def fill(self, series: ArraySource, wanted: range, config: FillingConfig, draw: tuple[int, int]) -> np.ndarray:
        if config.instead:
            made = by_baseline(series, wanted, config.instead, Anomalies.fit(series, None))
            return as_filled(made, series, wanted, self.tokeniser.coding.transforms.physics, self.clips.domain)
        ends, rng = (
            series.values[None, [wanted.start - 1, wanted.stop]],
            np.random.default_rng([config.noise_seed, *draw]),
        )
        return self._between(ends, len(wanted), config, rng, series.periodic)[0]

    @torch.no_grad()
    def _between(
        self, ends: np.ndarray, missing: int, config: FillingConfig, rng: np.random.Generator, periodic: bool
    ) -> np.ndarray:
        tokeniser, table = self.tokeniser, self.network.vocabulary().table
        first, last = (table[tokeniser.tokens(tokeniser.scaled(each), periodic)] for each in ends.swapaxes(0, 1))
        before, frames = [first], []
        for remaining in range(missing, 0, -1):
            hidden = self._hidden(context(last, before, self.network.config.frames_before), remaining, periodic)
            embedded, tokens = _chosen(hidden, table, config, rng)
            before.append(embedded)
            frames.append(self._mean_frame(tokens, ends.shape[3:], periodic))
        filled = np.stack(frames, axis=1)
        return np.where(np.isnan(ends).all(axis=1, keepdims=True), np.float32("nan"), filled)

    def _mean_frame(self, tokens: Tensor, size: tuple[int, ...], periodic: bool) -> np.ndarray:
        """Over the draws on the last axis, in working units: the mean of logarithms would be too low."""
        tokeniser, total = self.tokeniser, np.zeros((), dtype="f4")
        for draw in tokens.unbind(-1):
            scaled = tokeniser.fields(tokeniser.network.quantiser.vectors(draw), size, periodic)
            total = total + tokeniser.coding.decode(scaled.cpu().numpy())
        return tokeniser.coding.transforms.physics.impose(total / tokens.shape[-1], self.clips.domain)

    def _hidden(self, frames: Tensor, remaining: int, periodic: bool) -> Tensor:
        """Logits are linear in this, so blending the windows here blends their logits."""

        def on_windows(windows: Tensor, samples: Tensor) -> Tensor:
            slots = windows.unflatten(1, (frames.shape[1], -1)).movedim(2, -1)
            return self.network(slots, torch.full_like(samples, remaining)).movedim(-1, 1)

        maps = frames.movedim(-1, 2).flatten(1, 2)
        return by_windows(on_windows, maps, self.network.grid, periodic, OVERLAP).movedim(1, -1)


def _chosen(hidden: Tensor, table: Tensor, config: FillingConfig, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Apply `choose` in parts, so that the logits of a large map fit into memory."""
    parts = hidden.flatten(0, 2).split(max(1, _LOGITS // len(table)))
    embedded, tokens = zip(*(choose(part @ table.T, table, config, rng) for part in parts), strict=True)
    return torch.cat(embedded).unflatten(0, hidden.shape[:3]), torch.cat(tokens).unflatten(0, hidden.shape[:3])


def choose(logits: Tensor, table: Tensor, config: FillingConfig, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Pick from each row of `logits` the embedding that the next frame is given, and the tokens to decode."""
    if config.decoding == "greedy":
        return table[best := logits.argmax(dim=1)], best[:, None]
    if config.top_k and config.top_k < logits.shape[1]:
        logits = logits.where(logits >= logits.topk(config.top_k, dim=1).values[:, -1:], -torch.inf)
    chances, draws = (logits / config.temperature).softmax(dim=1), config.draws if config.decoding == "mean" else 1
    # One draw from each of as many equal shares of the probability, which steadies their mean.
    shares = (rng.random((len(logits), draws)).argsort(axis=1) + 1 - rng.random((len(logits), draws))) / draws
    cumulative = chances.cumsum(dim=1)
    tokens = torch.searchsorted(cumulative, torch.from_numpy(shares).to(cumulative) * cumulative[:, -1:])
    return chances @ table if config.decoding == "mean" else table[tokens[:, 0]], tokens
