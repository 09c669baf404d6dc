"""The errors of a flow (..., 2, H, W), pixel by pixel. They are NaN where the truth is."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def endpoint_error(flow: Tensor, truth: Tensor) -> Tensor:
    """In pixels."""
    return torch.hypot(*(flow - truth).unbind(-3))


def angular_error(flow: Tensor, truth: Tensor) -> Tensor:
    """Degrees between (u, v, 1) and the true (u, v, 1) (Barron, Fleet and Beauchemin 1994)."""
    one, other = (pad(field, (0, 0, 0, 0, 0, 1), value=1) for field in (flow, truth))
    return torch.atan2(torch.linalg.cross(one, other, dim=-3).square().sum(-3).sqrt(), (one * other).sum(-3)).rad2deg()
