"""The backbones, each from fields to a map of features, and the head that follows them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.shared.layers import Compilable

FCN_REACH = 2  # cells that it looks to each side
_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class Residual(nn.Module):
    """He et al. (2016): two 3×3 convolutions, or a bottleneck of 1×1, 3×3 and 1×1."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, bottleneck: bool = False) -> None:
        super().__init__()
        inner = outputs // 4
        convs = (
            [_conv(inputs, inner, 1), _conv(inner, inner, 3, stride), _conv(inner, outputs, 1)]
            if bottleneck
            else [_conv(inputs, outputs, 3, stride), _conv(outputs, outputs)]
        )
        layers = [layer for conv in convs for layer in (conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU(inplace=True))]
        self.path = nn.Sequential(*layers[:-1])
        fits = stride == 1 and inputs == outputs
        self.shortcut = nn.Sequential(*[] if fits else [_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.path(x) + self.shortcut(x))


def _fcn(channels: int, width: int) -> tuple[list[nn.Module], int]:
    convs = _conv(channels, width), _conv(width, width), _conv(width, 2 * width, 1), _conv(2 * width, 2 * width, 1)
    return [layer for conv in convs for layer in (conv, nn.BatchNorm2d(conv.out_channels), nn.SiLU())], 2 * width


def _resnet9(channels: int, width: int) -> tuple[list[nn.Module], int]:
    layers: list[nn.Module] = [_conv(channels, width), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
    for outputs, has_block in ((2 * width, True), (4 * width, False), (8 * width, True)):
        layers += [
            _conv(outputs // 2, outputs),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.BatchNorm2d(outputs),
            nn.CELU(0.075),
        ]
        layers += [Residual(outputs, outputs)] if has_block else []
    return [*layers, nn.Conv2d(8 * width, 4 * width, 1)], 4 * width


def _resnet(channels: int, width: int, depth: int) -> tuple[list[nn.Module], int]:
    layers: list[nn.Module] = [_conv(channels, width, 7, 2), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    inputs, bottleneck = width, depth >= 50
    for stage, blocks in enumerate(_STAGES[depth]):
        outputs = width * 2**stage * (4 if bottleneck else 1)
        for block in range(blocks):
            layers.append(Residual(inputs, outputs, 2 if stage and not block else 1, bottleneck))
            inputs = outputs
    return layers, inputs


class SupervisedNetwork(nn.Module):
    """A network from (samples, channels, y, x) to (samples, outputs, y, x), or to one cell if it is `pooled`."""

    def __init__(self, backbone: str, width: int | None, head: str, channels: int, outputs: int, pooled: bool) -> None:
        super().__init__()
        self.pooled, self.reach = pooled, FCN_REACH if backbone == "fcn" else None
        if backbone == "fcn":
            layers, features = _fcn(channels, width or 32)
        elif backbone == "resnet9":
            layers, features = _resnet9(channels, width or 64)
        else:
            layers, features = _resnet(channels, width or 64, int(backbone.removeprefix("resnet")))
        self.backbone = Compilable(*layers)
        hidden = [_conv(features, features, 1), nn.BatchNorm2d(features), nn.ReLU()] if head == "mlp" else []
        self.head = nn.Sequential(*hidden, nn.Conv2d(features, outputs, 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.from_features(self.features(inputs), inputs.shape[2:])

    def features(self, inputs: Tensor) -> Tensor:
        """A missing input counts as its mean."""
        return self.backbone(inputs.nan_to_num().contiguous(memory_format=torch.channels_last))

    def from_features(self, features: Tensor, size: torch.Size) -> Tensor:
        outputs = self.head(features.mean(dim=(2, 3), keepdim=True) if self.pooled else features).float()
        if self.pooled or outputs.shape[2:] == size:
            return outputs
        return functional.interpolate(outputs, size, mode="bilinear")
