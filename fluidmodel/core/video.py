"""Frames with their times."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Video:
    frames: Tensor  # (T, C, H, W), uint8 unless read with keep_depth
    fps: float

    @property
    def times(self) -> Tensor:
        """Seconds from the first frame, (T,) float64."""
        return torch.arange(len(self.frames), dtype=torch.float64) / self.fps
