"""The weighted median of each pixel's neighbours, which moves the edges of a flow to those of the picture."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

HALVINGS = 9
_BAND_VALUES = 2**24


def in_order(values: Tensor) -> Tensor:
    """Sorted along the last axis. On a CPU, NumPy's vector sort is over ten times as fast as torch's."""
    return torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values


def median_under(values: Tensor, weights: Tensor) -> Tensor:
    """The exact weighted median along the last axis, which is kept."""
    order = torch.from_numpy(values.numpy().argsort()) if values.is_cpu else values.argsort()
    below = weights.expand_as(values).gather(-1, order).cumsum_(-1)
    return values.gather(-1, order.gather(-1, (below < below[..., -1:] / 2).sum(-1, keepdim=True)))


def weighted_median(flow: Tensor, guide: Tensor, trust: Tensor, offsets: Tensor) -> Tensor:
    """Of u and of v, (B, 2, H, W), to within 2^−HALVINGS of the neighbours' range.

    A neighbour at one of the (N, 2) offsets, in rows and columns, weighs trust / (1 + |its guide − the pixel's|²)².
    """
    reach = int(offsets.abs().max())
    planes = pad(torch.cat([flow, trust, guide], 1), [reach] * 4, mode="replicate")
    if flow.is_cpu:
        from fluidmodel.kernels.medians_numba import median

        return median(planes, offsets, reach, HALVINGS)
    return median_definition(planes, offsets, reach)


def median_definition(planes: Tensor, offsets: Tensor, reach: int) -> Tensor:
    """`planes` are u, v, the trust and the guide, with a border of `reach`."""
    height, width = planes.shape[2] - 2 * reach, planes.shape[3] - 2 * reach
    rows, bands = max(1, _BAND_VALUES // (len(offsets) * planes[:, :, 0].numel())), []
    for first in range(0, height, rows):
        windows = planes[:, :, first : first + rows + 2 * reach].unfold(2, 2 * reach + 1, 1).unfold(3, 2 * reach + 1, 1)
        near = windows[..., offsets[:, 0] + reach, offsets[:, 1] + reach]
        unlike = (near[:, 3:] - windows[:, 3:, :, :, reach, reach, None]).square().sum(1, keepdim=True)
        bands.append(median_under(near[:, :2], near[:, 2:3] / (1 + unlike).square())[..., 0])
    return torch.cat(bands, 2).view(-1, 2, height, width)
