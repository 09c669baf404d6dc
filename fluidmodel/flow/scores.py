"""The errors of a flow (..., 2, H, W), pixel by pixel. They are NaN where the truth is."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import Array, as_tensor, known_flow


def _comparable(flow: Array, truth: Array) -> tuple[Tensor, ...]:
    flow, truth = as_tensor(flow, "flow"), as_tensor(truth, "truth")
    sides = zip(flow.shape[::-1], truth.shape[::-1], strict=False)
    if (
        flow.shape[-3:-2] != (2,)
        or truth.shape[-3:-2] != (2,)
        or any(one != other and 1 not in (one, other) for one, other in sides)
    ):
        raise FluidModelError(
            f"A flow and its truth must both be (..., 2, H, W), not {tuple(flow.shape)} and {tuple(truth.shape)}."
        )
    return tuple(torch.broadcast_tensors(flow.float(), known_flow(truth.to(flow.device))))


def endpoint_error(flow: Array, truth: Array) -> Tensor:
    """In pixels."""
    return torch.hypot(*torch.sub(*_comparable(flow, truth)).unbind(-3))


def angular_error(flow: Array, truth: Array) -> Tensor:
    """Degrees between (u, v, 1) and the true (u, v, 1) (Barron, Fleet and Beauchemin 1994)."""
    one, other = (pad(field, (0, 0, 0, 0, 0, 1), value=1) for field in _comparable(flow, truth))
    return torch.atan2(torch.linalg.cross(one, other, dim=-3).square().sum(-3).sqrt(), (one * other).sum(-3)).rad2deg()
