"""A GPT-2 that gives the whole next frame in one pass, from the last frame of a gap and the frames before."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.frames.config import FrameConfig

SPREAD, MARKED = 0.02, 0.4  # of the first embeddings: those of tokens, and those that say where and when
NEAREST_HEAD, FARTHEST_HEAD = 4.0, 0.25  # what attention loses for each token of distance, in nats


class TransformerBlock(nn.Module):
    def __init__(self, config: FrameConfig) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.stacked, self.attended = (
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
            nn.Linear(width, width),
        )
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, bias: Tensor, kept: int) -> Tensor:
        """Attend over all positions, and return the last `kept` of them."""
        query, key, value = self.stacked(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            query[:, :, -kept:], key, value, bias[:, :, -kept:].to(query.dtype)
        )
        x = x[:, -kept:] + self.dropout(self.attended(mixed.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.mlp(x))


@dataclass(frozen=True)
class Vocabulary:
    table: Tensor  # (tokens, width). The output is tied to it.

    def embed(self, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens, self.table)

    def logits(self, hidden: Tensor) -> Tensor:
        return (hidden @ self.table.T).float()


class FrameTransformer(nn.Module):
    described: Tensor

    def __init__(self, config: FrameConfig, codes: Tensor, grid: tuple[int, int]) -> None:
        """`codes` is the codebook, and `grid` the rows and columns of tokens in a frame."""
        super().__init__()
        self.config, self.grid, width, slots = config, grid, config.width, config.frames_before + 1
        standard = (codes - codes.mean(dim=0)) / codes.std()
        self.register_buffer("described", torch.cat([standard, standard.square().mean(dim=1, keepdim=True)], dim=1))
        self.of_code = nn.Linear(self.described.shape[1], width, bias=False)
        self.tokens = nn.Parameter(SPREAD * torch.randn(len(codes), width))
        self.counts = nn.Parameter(MARKED * torch.randn(config.clip_length, width))
        self.places = nn.Parameter(_waves(grid, width))
        self.slots = nn.Parameter(MARKED * torch.randn(slots, 1, 1, width))
        self.blocks, self.norm = (
            nn.ModuleList(TransformerBlock(config) for _ in range(config.blocks)),
            nn.LayerNorm(width),
        )
        nn.init.constant_(self.norm.weight, 0.2)

    def vocabulary(self) -> Vocabulary:
        """A token starts as a function of its code, so that like tokens need not be learned one by one."""
        return Vocabulary(self.tokens + self.of_code(self.described))

    def forward(self, frames: Tensor, remaining: Tensor) -> Tensor:
        """Predict the next frame, (samples, rows, columns, width), from (samples, slots, rows, columns, width).

        The first slot is the last frame of the gap, and the final slot the latest of the frames before.
        """
        _, slots, rows, columns, _ = frames.shape
        x = (frames + self.slots + self.places[:rows, :columns]).flatten(1, 3)
        method = self.config.remaining_frames
        table = self.counts if method == "own_embeddings" else self.vocabulary().table
        count = functional.embedding(remaining.clamp(max=self.config.clip_length - 2) % len(table), table)[:, None]
        x = torch.cat([count, x], dim=1) if method == "concat" else x + count
        bias = self._bias(slots, rows, columns, x.shape[1])
        for block in self.blocks:
            x = block(x, bias, rows * columns if block is self.blocks[-1] else x.shape[1])
        return self.norm(x).unflatten(1, (rows, columns))

    def _bias(self, slots: int, rows: int, columns: int, length: int) -> Tensor:
        config, device = self.config, self.places.device
        cells = torch.cartesian_prod(torch.arange(rows, device=device), torch.arange(columns, device=device)).float()
        distances = (cells[:, None] - cells).norm(dim=2).repeat(slots, slots)
        distances = functional.pad(distances, (length - len(distances), 0) * 2)  # a leading token is near to all
        slopes = NEAREST_HEAD * (FARTHEST_HEAD / NEAREST_HEAD) ** torch.linspace(0, 1, config.heads, device=device)
        bias = -distances * slopes[None, :, None, None] * config.locality
        return bias + torch.full_like(distances, -torch.inf).triu(1) if config.causal else bias


def _waves(grid: tuple[int, int], width: int) -> Tensor:
    """Places start as plane waves, among which the same shift is the same linear map everywhere."""
    cells = torch.stack(torch.meshgrid(*map(torch.arange, grid), indexing="ij"), dim=-1).float()
    return MARKED * 2**0.5 * torch.cos(cells @ torch.randn(2, width) + 2 * torch.pi * torch.rand(width))


def context(last: Tensor, before: list[Tensor], count: int) -> Tensor:
    """The slots for the model. While there are fewer than `count` frames before, the first stands for the others."""
    return torch.stack([last, *([before[0]] * count + before)[-count:]], dim=1)


def next_frame_logits(
    network: FrameTransformer, tokens: Tensor, own: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """The logits of each frame between the ends of clips of (samples, frames, rows, columns).

    The frames before are the true ones, or else the tokens that `own` makes of the model's own logits.
    """
    vocabulary, (count, length), seen = network.vocabulary(), tokens.shape[:2], network.config.frames_before
    *frames, last = vocabulary.embed(tokens).unbind(1)
    remaining = torch.arange(length - 2, 0, -1, device=tokens.device)
    if own is None:
        contexts = torch.stack([context(last, frames[:n], seen) for n in range(1, length - 1)], dim=1)
        return vocabulary.logits(network(contexts.flatten(0, 1), remaining.repeat(count))).unflatten(0, (count, -1))
    before, logits = frames[:1], []
    for left in remaining:
        logits.append(vocabulary.logits(network(context(last, before, seen), left.expand(count))))
        before.append(vocabulary.embed(own(logits[-1])))
    return torch.stack(logits, dim=1)
