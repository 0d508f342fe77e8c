"""A ConvLSTM unrolls a random vector in time, and up-blocks turn each of its states into a frame."""

from collections.abc import Iterator
from itertools import islice, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.shared.layers import channels_last, conv, glorot, normalisation
from pipeline.models.tgan.config import TGANConfig
from pipeline.models.tgan.thinning import Thinning


class Activation(nn.Module):
    """Normalise, scale and shift by class, and rectify."""

    def __init__(self, normtype: str, channels: int, classes: int) -> None:
        super().__init__()
        self.norm = normalisation(normtype, channels)
        self.by_class = nn.Parameter(0.1 * torch.randn(classes, 2, channels)) if classes else None

    def forward(self, x: Tensor, classes: Tensor) -> Tensor:
        x = self.norm(x)
        if self.by_class is not None:
            scale, shift = self.by_class.index_select(0, classes)[..., None, None].unbind(1)
            x = x * (1 + scale) + shift
        return functional.relu(x)


class UpBlock(nn.Module):
    def __init__(self, normtype: str, inputs: int, outputs: int, classes: int) -> None:
        super().__init__()
        self.before, self.between = (Activation(normtype, channels, classes) for channels in (inputs, outputs))
        self.first, self.second = (glorot(conv(channels, outputs), 2**0.5) for channels in (inputs, outputs))
        self.shortcut = glorot(conv(inputs, outputs, 1))

    def forward(self, x: Tensor, classes: Tensor) -> Tensor:
        inner = self.first(functional.interpolate(self.before(x, classes), scale_factor=2))
        return self.second(self.between(inner, classes)) + functional.interpolate(self.shortcut(x), scale_factor=2)


class RenderBlock(nn.Module):
    """Linear at its end: a tanh would cut off the tails."""

    def __init__(self, normtype: str, width: int, channels: int, classes: int) -> None:
        super().__init__()
        self.activation, self.last = Activation(normtype, width, classes), glorot(conv(width, channels))

    def forward(self, x: Tensor, classes: Tensor) -> Tensor:
        return self.last(self.activation(x, classes)).float()


class LSTMGenerator(nn.Module):
    def __init__(self, config: TGANConfig, channels: int, classes: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.config, width, levels = config, config.lstm_width, len(config.frame_thinning) + 1
        self.seed_size = [-(-side // 2 ** len(config.multipliers)) for side in size]
        self.first = glorot(nn.Linear(config.latent_size, width * self.seed_size[0] * self.seed_size[1]), 3.0)
        self.from_below, self.from_before = (
            nn.ModuleList(glorot(conv(width, 4 * width), 2.0) for _ in range(config.lstm_layers)) for _ in range(2)
        )
        for layer in self.from_before:
            nn.init.ones_(layer.get_parameter("bias")[:width])  # the forget gate: a clip starts out persistent
        widths = [width, *(config.df_gen * multiplier for multiplier in config.multipliers)]
        self.blocks = nn.ModuleList(UpBlock(config.normtype, *pair, classes) for pair in pairwise(widths))
        self.renderers = nn.ModuleList(
            RenderBlock(config.normtype, each, channels, classes) for each in widths[-levels:]
        )
        channels_last(self)

    def latents(self, count: int) -> Tensor:
        return 2 * torch.rand(count, self.config.latent_size, device=self.first.get_parameter("bias").device) - 1

    def states(self, latents: Tensor, offset: int = 0) -> Iterator[Tensor]:
        """Yield the recurrent state of each frame, without end."""
        return islice(self._steps(latents), offset, None, self.config.lstm_stride)

    def forward(self, latents: Tensor, classes: Tensor, thinnings: list[Thinning], offset: int = 0) -> list[Tensor]:
        """The clips of each level for training, as (clips, frames, channels, y, x)."""
        x = torch.stack(list(islice(self.states(latents, offset), self.config.clip_length)), dim=1)
        levels: list[Tensor] = []
        for level, block in enumerate(self.blocks, start=len(self.renderers) - len(self.blocks)):
            if level > 0:
                x, classes = thinnings[level - 1](x), classes[:: thinnings[level - 1].clips]
            x = _on_frames(block, x, classes)
            if level >= 0:
                levels.append(_on_frames(self.renderers[level], x, classes))
        return levels

    def render(self, states: Tensor, classes: Tensor) -> Tensor:
        """Every frame of (clips, frames, ...) states, at full size."""
        for layer in (*self.blocks, self.renderers[-1]):
            states = _on_frames(layer, states, classes)
        return states

    def _steps(self, latents: Tensor) -> Iterator[Tensor]:
        given: Tensor | None = self.first(latents).view(len(latents), -1, *self.seed_size)
        assert given is not None
        hidden, cells = ([torch.zeros_like(given)] * self.config.lstm_layers for _ in range(2))
        while True:
            for i, (from_below, from_before) in enumerate(zip(self.from_below, self.from_before, strict=True)):
                below = hidden[i - 1] if i else given
                gates = from_before(hidden[i]) if below is None else from_before(hidden[i]) + from_below(below)
                forget, admit, emit, content = gates.chunk(4, dim=1)
                cells[i] = forget.sigmoid() * cells[i] + admit.sigmoid() * content.tanh()
                hidden[i] = emit.sigmoid() * cells[i].tanh()
            given = None  # only the first step has an input
            yield hidden[-1]


def _on_frames(layer: nn.Module, clips: Tensor, classes: Tensor) -> Tensor:
    frames = clips.flatten(0, 1).contiguous(memory_format=torch.channels_last)
    return layer(frames, classes[:, None].expand(clips.shape[:2]).flatten()).unflatten(0, clips.shape[:2])
