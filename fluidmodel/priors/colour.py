"""A colour prior from a grey one."""

import torch
from torch.nn.functional import normalize

from fluidmodel.kernels.experts import Experts

# Brightness and two opponent colours. The rows are orthonormal, so white noise stays white.
OPPONENTS = normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
# Colour varies less than brightness, so its squared responses count for more. Both were chosen on photographs at σ 25.
_CHROMA, _WEIGHT = 5.5, 1.2


def in_colour(grey: Experts) -> Experts:
    """Every filter sees each opponent channel, and a group pools all three: an edge in one frees it in the others."""
    axes = OPPONENTS.to(grey.filters) / 3**0.5  # the first is then the mean of red, green and blue
    filters = (axes[:, None, :, None, None, None] * grey.filters).flatten(0, 1)
    pooling = torch.cat([grey.pooling, _CHROMA * grey.pooling, _CHROMA * grey.pooling], 1)
    return Experts(filters, pooling, _WEIGHT * grey.alphas, grey.scales)
