"""A picture as a cubic B-spline, with its derivatives, at any points.

Bicubic convolution shifts fine detail by up to a tenth of a pixel, which would be the largest error on particle images.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.core.pyramids import filtered, gaussian_taps

# Row d holds the d-th derivative of the four B-splines over a cell, as coefficients of 1, t, t², t³.
_BASIS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
_BASES = np.stack([_BASIS @ np.linalg.matrix_power(np.diag([1.0, 2, 3], -1), order) for order in range(3)])
_ORDERS = ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2))  # across, down


@lru_cache(16)
def _taps(blur: float) -> list[float]:
    """A Gaussian, and the inverse of the spline's own blur (Unser 1999), as one filter."""
    gaussian = np.array(gaussian_taps(blur))
    taps = np.convolve(np.r_[gaussian[:0:-1], gaussian], math.sqrt(3) * (math.sqrt(3) - 2) ** np.abs(np.arange(-9, 10)))
    taps = taps[len(taps) // 2 :]
    taps = taps[: np.flatnonzero(np.abs(taps) > 5e-4)[-1] + 1]
    return (taps / (2 * taps.sum() - taps[0])).tolist()


def spline_coefficients(pictures: Tensor, blur: float) -> Tensor:
    """Of the spline through (B, 1, H, W) pictures after a Gaussian blur. They have a border, (B, 1, H + 3, W + 3)."""
    return filtered(pad(pictures, (1, 2, 1, 2), mode="replicate"), _taps(blur))


def spline_jet(coefficients: Tensor, points: Tensor) -> Tensor:
    """f, fx, fy, fxx, fxy and fyy at (B, 2, h, w) columns and rows. Points outside the picture move to its edge."""
    if points.is_cpu:
        from fluidmodel.kernels.splines_numba import jet

        return jet(coefficients, points)
    return jet_definition(coefficients, points)


def jet_definition(coefficients: Tensor, points: Tensor) -> Tensor:
    height, width = coefficients.shape[2] - 3, coefficients.shape[3] - 3
    points = points.clamp_min(0).minimum(points.new_tensor([[[width - 1]], [[height - 1]]]))
    cells, steps = points.floor(), torch.arange(4, device=points.device).view(4, 1, 1)
    across, down = torch.einsum("dkp,baphw->adbkhw", points.new_tensor(_BASES), (points - cells)[:, :, None] ** steps)
    corners = (cells[:, 1].long() * (width + 3) + cells[:, 0].long())[:, None] + steps
    rows = [
        coefficients.flatten(1).gather(1, (corners + row * (width + 3)).flatten(1)).view_as(corners) for row in range(4)
    ]
    along = [torch.stack([(row * weights).sum(1) for row in rows], 1) for weights in across]
    return torch.stack([(along[x] * down[y]).sum(1) for x, y in _ORDERS], 1)
