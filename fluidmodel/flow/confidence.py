"""How far the pictures themselves bear out a flow."""

import torch
from torch import Tensor

from fluidmodel.core.pyramids import smoothed
from fluidmodel.flow.data_term import LEAST_NOISE, Pair
from fluidmodel.flow.settings import Settings
from fluidmodel.flow.solver import standardised

_WINDOW = 2.0  # pixels
_TOLERANCE = 0.5  # pixels


def confidence(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """1 / (1 + (d / 0.5 px)²), (B, H, W), and 0 where the flow leaves the picture.

    d is the shift, along the direction of least texture, that would change a small window as much as it still differs.
    """
    pair = Pair(standardised(first, second), Settings(blur=0.7, gradients=0))
    pair.measure(flow)
    other, residual, points = pair.compared(flow)
    (x, y), (u, v) = pair.first[:, 1:3].split(1, 1), other[:, 1:3].split(1, 1)
    products = x * u, (x * v + y * u) / 2, y * v, residual**2, residual  # only what both frames show is texture
    xx, xy, yy, square, mean = smoothed(torch.cat(products, 1), _WINDOW).unbind(1)
    texture = ((xx + yy) / 2 - torch.hypot((xx - yy) / 2, xy)).clamp_min_(0) * _TOLERANCE**2
    return texture / (texture + (square - mean**2).clamp_min_(0) + LEAST_NOISE**2) * pair.in_view(points)[:, 0]
