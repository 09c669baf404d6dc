"""The energy of Student-t experts on every patch, and its gradient: the hot loop of sampling, solving and training."""

from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv3d, conv_transpose2d, conv_transpose3d

from fluidmodel.core.devices import exact_convolutions
from fluidmodel.core.solvers import Objective

_TRITON_SHAPES = ((32, 128), (64, 64))  # the groups and filters that fit in any GPU's shared memory
_BAND_RESPONSES = 2**26  # held at once where no fused loop applies


def spread(values: Tensor, filters: Tensor) -> Tensor:
    """Jᵀ·values."""
    if values.shape[2] == filters.shape[2] == 1:
        return conv_transpose2d(values[:, :, 0], filters[:, :, 0])[:, :, None]
    return conv_transpose3d(values, filters)


@dataclass(frozen=True)
class Experts:
    """E(x) = Σ_patches Σⱼ Σₘ αⱼₘ log(1 + ½ sⱼₘ qⱼ), with qⱼ = Σᵢ Wⱼᵢ (Jᵢ·patch)², over the patches wholly inside x.

    x is (B, C, T, H, W). α and s may differ between the items of the batch, as they do with the noise level.
    """

    filters: Tensor  # J, (K, C, frames, height, width)
    pooling: Tensor  # W ≥ 0, (G, K)
    alphas: Tensor  # α, (B or 1, G, M)
    scales: Tensor  # s > 0, shaped as α

    def to(self, device: torch.device) -> "Experts":
        return type(self)(*(tensor.to(device) for tensor in self.tensors))

    def of_items(self, items: slice) -> "Experts":
        return self if len(self.alphas) == 1 else replace(self, alphas=self.alphas[items], scales=self.scales[items])

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.filters, self.pooling, self.alphas, self.scales

    def responses(self, x: Tensor) -> Tensor:
        """(B, K, T′, H′, W′)."""
        filters = self.filters.to(x.dtype)
        if x.shape[2] == 1:
            return conv2d(x[:, :, 0], filters[:, :, 0])[:, :, None]
        return conv3d(x, filters)

    def rates(self, responses: Tensor) -> Tensor:
        """1 + ½ sⱼₘ qⱼ, (B, G, M, patches)."""
        pooled = self.pooling.to(responses.dtype).expand(len(responses), -1, -1).bmm(responses.square().flatten(2))
        return torch.addcmul(pooled.new_ones(()), self.scales[..., None] / 2, pooled[:, :, None])

    def precisions(self, gammas: Tensor, rates: Tensor) -> Tensor:
        """Each filter's Σⱼ Wⱼᵢ Σₘ γⱼₘ sⱼₘ / rateⱼₘ, (B, K, patches). With γ = α, times its response, that is ∂E."""
        return self.pooling.T.to(rates.dtype) @ (gammas / rates * self.scales[..., None]).sum(2)

    def energy(self, x: Tensor) -> Tensor:
        """The definition, which autograd can differentiate with respect to x and the experts. (B,)."""
        return (self.rates(self.responses(x)).log().sum(3) * self.alphas).sum((1, 2))

    def stiffness(self) -> Tensor:
        """The energy's curvature on a flat picture, where it is largest, for each item, channel and frequency."""
        spectra = torch.fft.rfftn(self.filters, [2 * side - 1 for side in self.filters.shape[2:]])
        power = (spectra.real.square() + spectra.imag.square()).flatten(1)
        return (self.alphas * self.scales).sum(2) @ self.pooling @ power

    def energy_and_gradient(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The energy as float64 and its gradient, from one fused loop that never stores the responses."""
        return self._by_convolutions(x) if x.dtype == torch.float64 else self.kernel(x.detach().float())

    @cached_property
    def kernel(self) -> Objective:
        """Each import takes a second, and Triton is for Linux only."""
        tensors, (groups, count) = (tensor.detach().float() for tensor in self.tensors), self.pooling.shape
        if self.filters.is_cpu:
            from fluidmodel.kernels.experts_numba import NumbaKernel

            return NumbaKernel(*tensors)
        if find_spec("triton") and any(groups <= most and count <= widest for most, widest in _TRITON_SHAPES):
            from fluidmodel.kernels.experts_triton import TritonKernel

            return TritonKernel(*tensors)
        return self._by_convolutions

    @torch.no_grad()
    def _by_convolutions(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """In bands of rows."""
        energy, gradient = x.new_zeros(len(x), dtype=torch.float64), torch.zeros_like(x)
        overlap, rows = self.filters.shape[3] - 1, max(1, _BAND_RESPONSES // len(self.filters) // x[:, 0, :, 0].numel())
        with exact_convolutions():
            for band in (slice(first, first + rows + overlap) for first in range(0, x.shape[3] - overlap, rows)):
                responses = self.responses(x[..., band, :])
                rates = self.rates(responses)
                energy += (rates.log().sum(3).double() * self.alphas).sum((1, 2))
                precisions = self.precisions(self.alphas[..., None], rates).view_as(responses)
                gradient[..., band, :] += spread(precisions * responses, self.filters.to(x.dtype))
        return energy, gradient
