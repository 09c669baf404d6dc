"""One reweighted least-squares step of a flow under its spatial term: the hot loop of optical flow."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from torch import Tensor
from torch.nn.functional import conv2d, conv_transpose2d

from fluidmodel.core.devices import exact_convolutions
from fluidmodel.core.solvers import conjugate_gradient

if TYPE_CHECKING:
    from fluidmodel.kernels.smoothing_numba import NumbaKernel

TOLERANCE = 1e-4  # of the residual, below which float32 only adds noise


@dataclass(frozen=True)
class Smoothness:
    """E(w) = Σ_patches Σⱼ αⱼ ρ(qⱼ), where qⱼ is the sum of the squared responses of the j-th run of filters.

    2ρ′(q) = (1 + q/2)^−power: ρ is quadratic for power 0, Charbonnier's for ½, and for 1 the Lorentzian, or Student-t.
    """

    filters: Tensor  # F, (K, 2, size, size)
    alphas: Tensor  # α, (G,)
    power: float

    def precisions(self, flow: Tensor) -> Tensor:
        """Each filter's weight P in the quadratic that touches E at `flow`, (B, K, H′, W′)."""
        pooled = conv2d(flow, self.filters).square().unflatten(1, (len(self.alphas), -1)).sum(2)
        precisions = self.alphas.view(-1, 1, 1) * (1 + pooled / 2) ** -self.power
        return precisions.repeat_interleave(len(self.filters) // len(self.alphas), 1)

    def pull(self, precisions: Tensor, flow: Tensor) -> Tensor:
        """FᵀPF·flow, which is ∂E if P is that flow's."""
        return conv_transpose2d(precisions * conv2d(flow, self.filters), self.filters)

    def step(self, flow: Tensor, blocks: Tensor, force: Tensor, iterations: int, share: float = 1.0) -> Tensor:
        """Solve (D + FᵀPF)·step = force − FᵀPF·flow, by conjugate gradients with the inverse of each 2 × 2 block.

        blocks: D's entries uu, uv and vv, (B, 3, H, W), positive definite.
        share: of P that counts.
        """
        return (self._kernel if flow.is_cpu else self.step_definition)(flow, blocks, force, iterations, share)

    @exact_convolutions()
    def solved(self, flow: Tensor, blocks: Tensor, target: Tensor, iterations: int) -> Tensor:
        """The same system for another right-hand side. It is scaled up, or the pull's rounding would drown it."""
        pull = self.pull(self.precisions(flow), flow)
        size, wanted = (part.abs().mean((1, 2, 3), keepdim=True) for part in (pull, target))
        scale = (1 + size) / wanted.clamp_min(1e-20)
        return self.step(flow, blocks, target * scale + pull, iterations) / scale

    @cached_property
    def _kernel(self) -> "NumbaKernel":
        from fluidmodel.kernels.smoothing_numba import NumbaKernel

        return NumbaKernel(self.filters.detach(), self.alphas.detach(), self.power, TOLERANCE)

    def step_definition(
        self, flow: Tensor, blocks: Tensor, force: Tensor, iterations: int, share: float = 1.0
    ) -> Tensor:
        with exact_convolutions():
            precisions, own, mixed = share * self.precisions(flow), blocks[:, ::2], blocks[:, 1:2]
            diagonal = own + conv_transpose2d(precisions, self.filters.square())
            determinant = diagonal.prod(1, keepdim=True) - mixed.square()
            inverse_own, inverse_mixed = diagonal.flip(1) / determinant, -mixed / determinant
            return conjugate_gradient(
                lambda x: self.pull(precisions, x).addcmul_(own, x).addcmul_(mixed, x.flip(1)),
                force - self.pull(precisions, flow),
                lambda x: (inverse_own * x).addcmul_(inverse_mixed, x.flip(1)),
                TOLERANCE,
                iterations,
            )
