"""A colour prior from a grey one."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fluidmodel.core.solvers import Objective
from fluidmodel.kernels.experts import Experts

# Brightness and two opponent colours. The rows are orthonormal, so white noise stays white.
_OPPONENTS = normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
# Colour varies less than brightness, so its squared responses count for more. Both were chosen on photographs at σ 25.
_CHROMA, _WEIGHT = 5.5, 1.2


def _along(axes: Tensor, grey: Tensor) -> Tensor:
    """Each grey filter on each row of `axes`, (3·K, 3, ...)."""
    return (axes[:, None, :, None, None, None] * grey).flatten(0, 1)


class _ColourExperts(Experts):
    @cached_property
    def kernel(self) -> Objective:
        """On the opponent channels each filter sees only one, which saves two thirds of the work."""
        axes = _OPPONENTS.to(self.filters.device)
        grey = self.filters[: len(self.filters) // 3, :1] * 3**0.5
        filters = _along(torch.eye(3).to(grey), grey)
        separate = Experts(filters, self.pooling, self.alphas, self.scales).kernel

        def run(x: Tensor) -> tuple[Tensor, Tensor]:
            energy, gradient = separate((axes @ x.flatten(2)).view(x.shape))
            return energy, (axes.T @ gradient.flatten(2)).view(x.shape)

        return run


def in_colour(grey: Experts) -> Experts:
    """Every filter sees each opponent channel, and a group pools all three: an edge in one frees it in the others."""
    axes = _OPPONENTS.to(grey.filters) / 3**0.5  # the first is then the mean of red, green and blue
    filters = _along(axes, grey.filters)
    pooling = torch.cat([grey.pooling, _CHROMA * grey.pooling, _CHROMA * grey.pooling], 1)
    return _ColourExperts(filters, pooling, _WEIGHT * grey.alphas, grey.scales)
