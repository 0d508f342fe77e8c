"""A trained frame model, with its VQGAN, on maps of any size."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.config.generation import FillingConfig
from pipeline.datasets.schema import ClipShape, Schema
from pipeline.models.frames.config import FrameConfig
from pipeline.models.frames.transformer import FrameTransformer, context
from pipeline.models.tiles import by_windows
from pipeline.models.vqgan.tokeniser import Tokeniser

OVERLAP = 0.5  # of windows: weather drifts in from beyond their edges
_LOGITS = 2**24  # at a time


class FrameFiller:
    def __init__(self, contents: Mapping[str, Any], device: torch.device) -> None:
        self.tokeniser, self.clips = (
            Tokeniser(contents["vqgan"], device),
            ClipShape.model_validate_json(contents["clips"]),
        )
        self.codes = self.tokeniser.network.quantiser.codes
        network = FrameTransformer(
            FrameConfig.among(contents["settings"]), self.codes, self.tokeniser.in_tokens(self.clips.size)
        )
        network.load_state_dict(contents["transformer"])
        self.network = network.to(device).eval()

    @property
    def schema(self) -> Schema:
        return self.tokeniser.schema

    def round_trip(self, values: np.ndarray, periodic: bool = False) -> tuple[np.ndarray, np.ndarray]:
        return self.tokeniser.round_trip(values, periodic)

    @torch.no_grad()
    def fill(
        self, ends: np.ndarray, missing: int, config: FillingConfig, rng: np.random.Generator, periodic: bool = False
    ) -> np.ndarray:
        tokeniser, table = self.tokeniser, self.network.vocabulary().table
        first, last = (table[tokeniser.tokens(tokeniser.scaled(each), periodic)] for each in ends.swapaxes(0, 1))
        before, frames = [first], []
        for remaining in range(missing, 0, -1):
            hidden = self._hidden(context(last, before, self.network.config.frames_before), remaining, periodic)
            both = torch.cat([table, self.codes], dim=1)
            parts = hidden.flatten(0, 2).split(max(1, _LOGITS // len(table)))
            chosen = torch.cat([choose(part @ table.T, both, config, rng) for part in parts]).view(
                *hidden.shape[:3], -1
            )
            before.append(chosen[..., : table.shape[1]])
            codes = chosen[..., table.shape[1] :].movedim(-1, 1)
            frames.append(tokeniser.fields(codes, ends.shape[3:], periodic).cpu().numpy())
        filled = tokeniser.coding.decode(np.stack(frames, axis=1))
        return np.where(np.isnan(ends).all(axis=1, keepdims=True), np.float32("nan"), filled)

    def _hidden(self, frames: Tensor, remaining: int, periodic: bool) -> Tensor:
        """Logits are linear in this, so blending the windows here blends their logits."""

        def on_windows(windows: Tensor, samples: Tensor) -> Tensor:
            slots = windows.unflatten(1, (frames.shape[1], -1)).movedim(2, -1)
            return self.network(slots, torch.full_like(samples, remaining)).movedim(-1, 1)

        maps = frames.movedim(-1, 2).flatten(1, 2)
        return by_windows(on_windows, maps, self.network.grid, periodic, OVERLAP).movedim(1, -1)


def choose(logits: Tensor, rows: Tensor, config: FillingConfig, rng: np.random.Generator) -> Tensor:
    """For each row of `logits`, one of `rows`, or their blend."""
    if config.decoding == "mean":
        return logits.softmax(dim=1) @ rows
    if config.decoding == "greedy":
        return rows[logits.argmax(dim=1)]
    best, tokens = logits.topk(min(config.top_k, logits.shape[1]), dim=1)
    gumbel = torch.from_numpy(rng.gumbel(size=best.shape).astype("f4")).to(best.device)
    return rows[tokens.gather(1, (best / config.temperature + gumbel).argmax(dim=1, keepdim=True))[:, 0]]
