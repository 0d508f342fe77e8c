"""Replace each vector of a map by the nearest of a learned set of codes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

FIRST_SPREAD = 0.05
NEVER = 2**40
_DISTANCES = 2**22  # at a time


class Quantiser(nn.Module):
    idle: Tensor

    def __init__(self, codes: int, size: int) -> None:
        super().__init__()
        self.codes = nn.Parameter(torch.empty(codes, size).uniform_(-FIRST_SPREAD, FIRST_SPREAD))
        self.register_buffer("idle", torch.full((codes,), NEVER))  # steps since each was last used

    @torch.no_grad()
    def tokens(self, latents: Tensor) -> Tensor:
        """From (samples, size, y, x) to (samples, y, x)."""
        with torch.autocast(latents.device.type, enabled=False):
            rows, norms = _rows(latents.float()), self.codes.square().sum(dim=1)
            parts = rows.split(max(1, _DISTANCES // len(self.codes)))
            nearest = torch.cat([torch.addmm(norms, part, self.codes.T, alpha=-2).argmin(dim=1) for part in parts])
        return nearest.view(len(latents), *latents.shape[2:])

    def vectors(self, tokens: Tensor) -> Tensor:
        return nn.functional.embedding(tokens, self.codes).movedim(-1, -3)

    def forward(self, latents: Tensor, commitment: float) -> tuple[Tensor, Tensor, Tensor]:
        """The codes, through which the gradient passes straight to `latents`; the loss; and the tokens."""
        latents = latents.float()
        codes = self.vectors(tokens := self.tokens(latents))
        loss = (codes - latents.detach()).square().mean() + commitment * (codes.detach() - latents).square().mean()
        return latents + (codes - latents).detach(), loss, tokens

    @torch.no_grad()
    def revive(self, latents: Tensor, tokens: Tensor, patience: int, of_all_ranks: Callable[[Tensor], Tensor]) -> None:
        """Move idle codes onto inputs that are far from theirs. Otherwise most codes are never used again."""
        rows, tokens = of_all_ranks(_rows(latents.float())), of_all_ranks(tokens.flatten())
        self.idle += 1
        self.idle[tokens] = 0
        dead = (self.idle >= patience).nonzero()[: max(1, len(rows) // 8), 0]
        self.codes[dead] = rows[(rows - self.codes[tokens]).square().sum(dim=1).topk(len(dead)).indices]
        self.idle[dead] = 0


def _rows(latents: Tensor) -> Tensor:
    return latents.movedim(1, -1).flatten(0, 2)
