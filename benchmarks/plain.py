"""The reference recipe's training step in plain eager PyTorch: the baseline for speed, and for what ours computes."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

IDENTITY_WEIGHTS = (1, 1, 1, 1.1, 2, 1.1, 2, 1, 5)
N_CRITIC, CLIP = 5, 0.01


def block(inputs: int, width: int, dilation: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, width):
        depthwise = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation, groups=channels, bias=False)
        layers += [depthwise, nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers)


class Generator(nn.Module):
    def __init__(self, width: int = 64, drop: float = 0.1) -> None:
        super().__init__()
        self.first, self.second = block(9, width, 1), block(9 + width, width, 2)
        self.dropout, self.last = nn.Dropout(drop), nn.Conv2d(9 + 2 * width, 9, 1)

    def forward(self, x: Tensor) -> Tensor:
        h = self.dropout(torch.cat([x, self.first(x)], dim=1))
        return functional.softplus(self.last(self.dropout(torch.cat([self.second(h), h], dim=1))))


def critic(width: int = 8, size: int = 32) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(9, width, 4, 2, 1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(width, 2 * width, 4, 2, 1, bias=False),
        nn.BatchNorm2d(2 * width),
        nn.LeakyReLU(0.2),
        nn.Conv2d(2 * width, 1, 1),
        nn.Flatten(),
        nn.Linear((size // 4) ** 2, 1),
    )


class Training:
    """It leaves out the water-path loss, the masks and the drawing of batches, all of which ours pays for."""

    def __init__(self, batch_size: int, device: torch.device) -> None:
        self.generators = nn.ModuleList([Generator(), Generator()]).to(device)
        self.critics = nn.ModuleList([first := critic(), deepcopy(first)]).to(device)
        self.optimizers = [
            torch.optim.Adam(n.parameters(), 1e-4, (0.5, 0.999)) for n in (self.generators, self.critics)
        ]
        self.fields = torch.rand(2, batch_size, 9, 32, 32, device=device)
        self.weights = torch.tensor(IDENTITY_WEIGHTS, device=device)[:, None, None]

    def step(self, step: int) -> None:
        generators_learn = step % N_CRITIC == 0
        with torch.set_grad_enabled(generators_learn):
            fakes = [generator(fields) for generator, fields in zip(self.generators, self.fields, strict=True)]
        self._update(
            1,
            sum(self.critics[d](fakes[d].detach()).mean() - self.critics[d](self.fields[1 - d]).mean() for d in (0, 1)),
        )
        with torch.no_grad():
            for layer in self.critics.modules():
                if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                    layer.weight.clamp_(-CLIP, CLIP)
        if generators_learn:
            self._update(0, self.generator_loss(fakes))

    def generator_loss(self, fakes: list[Tensor]) -> Tensor:
        return sum(
            -10 * self.critics[d](fakes[d]).mean()
            + 5 * (self.generators[1 - d](fakes[d]) - self.fields[d]).abs().mean()
            + (self.weights * (fakes[d] - self.fields[d]).abs()).mean()
            for d in (0, 1)
        )

    def _update(self, which: int, loss: Tensor) -> None:
        self.optimizers[which].zero_grad()
        loss.backward()
        self.optimizers[which].step()
