"""What stays the same in a view: each pixel's mean and deviation, and the sensor's noise."""

from typing import Self

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.fitted import Fitted
from fluidmodel.core.frames import check_range, to_float
from fluidmodel.core.streams import FrameStream
from fluidmodel.core.workers import summed
from fluidmodel.reduction.reducer import CONSTANT

_ROUNDING = 12**-0.5 / 255  # the deviation that 8 bits add


def _noise(frames: Tensor, live: Tensor) -> Tensor:
    """White noise's deviation, from second differences along all three axes, which motion hardly passes."""
    rough = (
        frames.diff(2, 0).diff(2, 2).diff(2, 3)[:, live[:, 1:-1, 1:-1]].abs().flatten()[:: 1 + live.numel() // 50_000]
    )
    return (rough.median().nan_to_num(0) / (0.6745 * 6**1.5)).clamp_min(_ROUNDING)


class Scene(Fitted):
    mean: Tensor  # (C, H, W)
    deviation: Tensor
    noise: Tensor  # the sensor's deviation

    def __init__(self) -> None:
        super().__init__("mean", "deviation", "noise")

    def fit(self, stream: FrameStream) -> Self:
        device = self.device
        opening = to_float(stream.part(0, min(24, len(stream))).read().to(device))
        origin, sums = opening[0], torch.zeros(2, *stream.shape[1:], dtype=torch.float64, device=device)
        for block in stream.shard().blocks():
            offsets = to_float(block.to(device)) - origin
            sums[0] += offsets.sum(0)
            sums[1] += offsets.square_().sum(0)
        total, squares = summed(sums)
        if not squares.any():
            raise FluidModelError(CONSTANT)
        shift = total / len(stream)
        self.mean = origin + shift.float()
        self.deviation = (squares / len(stream) - shift.square()).clamp_min(0).sqrt().float()
        check_range(self.mean, stream.dtype)
        self.noise = _noise(opening, self.deviation > 0)
        return self

    def anomalies(self, frames: Tensor) -> Tensor:
        """Frames less the mean image, as float on this module's device."""
        return to_float(frames.to(self.device)) - self.mean

    def moving(self) -> Tensor:
        """The quarter of the pixels with the highest variance, (H, W) bool."""
        variance = self.deviation.square().sum(0)
        return (variance >= variance.flatten().kthvalue(variance.numel() * 3 // 4 + 1).values) & (variance > 0)
