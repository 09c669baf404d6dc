"""The data term ρ(wᵀJw), where w = (du, dv, 1) is a step from the present flow.

A motion tensor J is held as its six entries uu, uv, vv, ut, vt and tt, (B, 6, H, W).
"""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from fluidmodel.core.frames import luma
from fluidmodel.core.pyramids import pixel_grid, smoothed
from fluidmodel.flow.settings import POWERS, Settings
from fluidmodel.kernels.medians import median_under
from fluidmodel.kernels.splines import spline_coefficients, spline_jet

# Pictures have a deviation of 1 here.
LEAST_NOISE = 0.012
_SLIP = 0.2  # pixels by which a picture may be off where the flow is right. It keeps strong edges from ruling.
_OWN = 0.7  # the first frame's share of a derivative. The second's noise varies with the flow, and would bias it.
_SAMPLES = 3000
_PART = 48  # pixels along the side of the least part in which a correlation means something
_DAMPING = 1e-3  # of a step, where nothing else holds it
_SLOPES = ((1, 2), (3, 4), (4, 5))  # in a jet, of the brightness and of its two derivatives


class Pair:
    """One level of the pyramid, from (2·B, C, H, W): the first pictures, and then the second ones."""

    def __init__(self, pictures: Tensor, settings: Settings) -> None:
        first, second = luma(pictures).chunk(2)
        self.settings, self.grid = settings, pixel_grid(first.shape[2], first.shape[3], first.device)
        self.first = spline_jet(spline_coefficients(first, settings.blur), self.grid.expand(len(first), -1, -1, -1))
        self.second = spline_coefficients(second, settings.blur)
        self.gain, self.offset = first.new_ones(()), first.new_zeros(())  # first ≈ gain·second + offset
        self.constraints = 3 if settings.gradients else 1
        self.weights = first.new_empty(0)

    @cached_property
    def _slopes(self) -> Tensor:
        return torch.stack([torch.hypot(self.first[:, x], self.first[:, y]) for x, y in _SLOPES[: self.constraints]], 1)

    def in_view(self, points: Tensor) -> Tensor:
        """1 where a point of the second picture lies inside it, and 0 outside, (B, 1, h, w)."""
        room = torch.minimum(points, self.grid[:, -1:, -1:] - points)
        return torch.minimum(room[:, :1], room[:, 1:]).add_(0.5).clamp_(0, 1)

    def measure(self, flow: Tensor) -> None:
        """Set the lighting and each constraint's weight, from some pixels under this flow."""
        count, variance = self.constraints, self.first.new_full((), LEAST_NOISE**2)
        if self.settings.adapt:
            stride = max(1, int(math.sqrt(flow[0, 0].numel() / _SAMPLES)))
            some = ..., slice(None, None, stride), slice(None, None, stride)
            points = self.grid[some] + flow[some]
            first, second = self.first[:, :3][some].flatten(2), spline_jet(self.second, points)[:, :3].flatten(2)
            contrast, other = (torch.hypot(jet[:, 1:2], jet[:, 2:]) + 1e-6 for jet in (first, second))
            weights = self.in_view(points).flatten(2) * (contrast * other).sqrt()
            gain = median_under(contrast / other, weights)
            weights = weights.clamp(1e-12, 0.05)  # blank parts say nothing of the noise
            residuals = first - gain * second
            offset = median_under(residuals[:, :1], weights)
            residuals[:, :1] -= offset
            # The geometric mean of |r| is robust, and is 0.53 of a Gaussian's deviation.
            logs = ((residuals.abs() + 5e-4).log() * weights).sum(2, keepdim=True) / weights.sum(2, keepdim=True)
            self.gain, self.offset, noise = gain[..., None], offset[..., None], logs[:, :count, :, None].exp() / 0.53
            variance = torch.addcmul(variance + noise.square(), self._slopes, self._slopes, value=_SLIP**2)
        shares = flow.new_tensor([1, self.settings.gradients, self.settings.gradients][:count])
        self.weights = shares.view(-1, 1, 1) / variance

    def compared(self, flow: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The second picture's jet, warped and lit as the first; the residuals; and the points where it was read."""
        points, count = self.grid + flow, self.constraints
        second = spline_jet(self.second, points).mul_(self.gain)
        second[:, :1] += self.offset
        return second, second[:, :count] - self.first[:, :count], points

    def correlation(self, flow: Tensor) -> Tensor:
        """Of the first picture with the warped second, in the best of up to 3 × 3 parts. (B, 1, 1, 1)."""
        points = self.grid[:, ::2, ::2] + flow[..., ::2, ::2]
        x, y = self.first[:, :1, ::2, ::2].double(), spline_jet(self.second, points)[:, :1].double()
        moments = torch.cat([torch.ones_like(x), x, y, x * x, x * y, y * y], 1) * self.in_view(points)
        rows, columns = (min(3, max(1, side // _PART)) for side in flow.shape[2:])
        n, x, y, xx, xy, yy = adaptive_avg_pool2d(moments, (rows, columns)).split(1, 1)
        spread = ((n * xx - x * x) * (n * yy - y * y)).clamp_min(1e-24).sqrt()
        return ((n * xy - x * y) / spread).amax((2, 3), keepdim=True)

    def misfit(self, flow: Tensor) -> Tensor:
        """J's last entry alone, as if every pixel were in view."""
        residuals = self.compared(flow)[1]
        return residuals.mul_(residuals).mul_(self.weights).sum(1, keepdim=True)

    def tensor(self, flow: Tensor) -> Tensor:
        """J = Σ weight·(fx, fy, ft)(fx, fy, ft)ᵀ over the constraints f, smoothed over the window."""
        jet, residuals, points = self.compared(flow)
        jet.lerp_(self.first, _OWN)
        tensor = torch.zeros_like(jet)
        for weight, residual, (x, y) in zip(
            (self.weights * self.in_view(points)).unbind(1), residuals.unbind(1), _SLOPES, strict=False
        ):
            terms = jet[:, x], jet[:, y], residual
            weighted = [weight * term for term in terms]
            for entry, (row, column) in enumerate(((0, 0), (0, 1), (1, 1), (0, 2), (1, 2), (2, 2))):
                tensor[:, entry].addcmul_(weighted[row], terms[column])
        if not self.settings.window:
            return tensor
        flow = flow - flow.mean((2, 3), keepdim=True)  # for float32's sake
        return moved(smoothed(moved(tensor, -flow), self.settings.window), flow)  # a window shares one whole flow


def moved(tensor: Tensor, step: Tensor) -> Tensor:
    """The same quadratic, about a flow that is `step` further."""
    slope = (tensor[:, :2] * step[:, :1]).addcmul_(tensor[:, 1:3], step[:, 1:]).add_(tensor[:, 3:5])
    value = ((slope + tensor[:, 3:5]) * step).sum(1, keepdim=True).add_(tensor[:, 5:])
    return torch.cat([tensor[:, :3], slope, value.clamp_min_(0)], 1)


def quadratic(tensor: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """The 2 × 2 blocks and the force of the quadratic that touches the data term at a step of zero."""
    weighted = tensor[:, :5] * (tensor[:, 5:] / 2).add_(settings.data_scale**2).pow_(-POWERS[settings.data_penalty])
    blocks = weighted[:, :3]
    blocks[:, ::2].mul_(1 + 1e-5).add_(_DAMPING)  # the factor keeps a block of rank 1 invertible in float32
    return blocks, weighted[:, 3:].neg_()
