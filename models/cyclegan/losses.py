"""The CycleGAN's losses. Fields are (patches, variables, y, x), and zero wherever `mask` is."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.models.shared.adversarial import blend, slope_penalty, slopes

BLOCK = 4  # cells; what is coarser than this is weather, and what is finer is texture
LEASH = 2.0  # normal scores
SLICES = 32
SLICED_CELLS = 1024
NEIGHBOUR_GAIN = 3.0  # differences between neighbours are small beside the values
SPECTRUM_MEMORY = 0.8

Slices = tuple[Tensor, Tensor]  # some cells, and the directions along which they are compared


def penalised_patches(real: Tensor, fake: Tensor, mode: str) -> Tensor:
    """The patches at which the gradient is penalised: real ones for meschederreal, and else blends with fakes."""
    return real if mode == "meschederreal" else blend(real, fake)


def gradient_penalty(critic: Callable[[Tensor], Tensor], patches: Tensor, mode: str) -> Tensor:
    """The gradient penalty, from the norm of each patch's gradient."""
    _, gradients = slopes(critic, patches)
    # The paired critic is a mean over cells, so the patch's area makes its penalty independent of size.
    area = patches.shape[2] * patches.shape[3] if mode == "zero_centred" else 1
    return slope_penalty(gradients, toward_one=mode == "gulrajani") * area


def block_error(first: Tensor, second: Tensor) -> Tensor:
    """For each variable, the mean squared difference of block means."""
    return functional.avg_pool2d(first - second, BLOCK).square().mean(dim=(0, 2, 3))


def absolute_error(first: Tensor, second: Tensor, mask: Tensor) -> Tensor:
    """Each variable's mean over its valid cells."""
    return (first - second).abs().sum(dim=(0, 2, 3)) / mask.sum(dim=(0, 2, 3)).clamp(min=1)


def root_mean_square(error: Tensor, mask: Tensor) -> Tensor:
    return torch.linalg.vector_norm(error * mask) / mask.sum().clamp(min=1).sqrt()


def squared_kernels(network: nn.Module) -> Tensor:
    return torch.stack(
        [layer.weight.square().sum() for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    ).sum()


def straying(translated: Tensor, scores: Tensor) -> Tensor:
    """How far scores moved beyond the leash. Inside a point mass no other loss notices, and they would run away."""
    return functional.softshrink(translated - scores, LEASH).square().mean()


def draw_slices(fields: Tensor) -> Slices:
    patches, variables, height, width = fields.shape
    cells = torch.randint(patches * (height - 1) * (width - 1), (SLICED_CELLS,), device=fields.device)
    return cells, functional.normalize(torch.randn(SLICES, 3 * variables, device=fields.device), dim=1)


def sliced_wasserstein(fake: Tensor, real: Tensor, slices: Slices) -> Tensor:
    """Squared distance between the distributions of cells with their two neighbours, along random directions."""
    (cells, directions), variables = slices, fake.shape[1]

    def projected(fields: Tensor) -> Tensor:
        here = fields[..., 1:, 1:]
        steps = [NEIGHBOUR_GAIN * (here - there) for there in (fields[..., :-1, 1:], fields[..., 1:, :-1])]
        features = torch.cat([here, *steps], dim=1).permute(0, 2, 3, 1).reshape(-1, 3 * variables)
        rows = (directions @ features.index_select(0, cells).T).float()
        return rows.gather(1, order_of(rows))

    return (projected(fake) - projected(real)).square().mean()


def order_of(values: Tensor) -> Tensor:
    """The indices that sort the last axis. On a CPU, NumPy finds them several times as fast."""
    return torch.from_numpy(values.detach().numpy().argsort()) if values.is_cpu else values.argsort()


def power_spectrum(fields: Tensor, mask: Tensor) -> Tensor:
    """(variables, ky, kx): the mean over patches, each without its own mean and under a Hann window."""
    means = fields.sum(dim=(2, 3), keepdim=True) / mask.sum(dim=(2, 3), keepdim=True).clamp(min=1)
    window = torch.hann_window(fields.shape[-1] + 2, periodic=False, device=fields.device)[1:-1]
    modes = torch.fft.rfft2((fields - means) * mask * (window[:, None] * window))
    return torch.view_as_real(modes).square().sum(dim=-1).mean(dim=0) + 1e-6


class SpectrumLoss(nn.Module):
    """Pulls the two-dimensional power spectrum of generated patches toward that of the real ones.

    One batch's spectrum is noisy, so the direction of the pull comes from a running mean.
    """

    wanted: Tensor
    running: Tensor
    weights: Tensor

    def __init__(self, wanted: Tensor) -> None:
        super().__init__()
        variables, size, _ = wanted.shape
        wavenumber = torch.hypot(torch.fft.fftfreq(size)[:, None], torch.fft.rfftfreq(size)).clamp(min=1 / size)
        weights = 1 / wavenumber.to(wanted.device)  # every ring counts the same
        self.register_buffer("wanted", wanted)
        self.register_buffer("running", wanted.clone())
        self.register_buffer("weights", weights / weights.sum() / variables)

    def forward(self, fake: Tensor, mask: Tensor) -> Tensor:
        """Its value is the mean absolute log ratio; its gradient is that of a Huber loss on the log ratio."""
        power = power_spectrum(fake, mask)
        self.running = torch.lerp(power.detach(), self.running, SPECTRUM_MEMORY)
        error = (self.running / self.wanted).log()
        pull = (error.clamp(-1, 1) * power / self.running * self.weights).sum()
        return (error.abs() * self.weights).sum() + (pull - pull.detach())
