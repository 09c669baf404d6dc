"""Pictures (..., H, W) smoothed, and at other sizes."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad


def filtered(pictures: Tensor, taps: Sequence[float]) -> Tensor:
    """(B, C, H, W) under a symmetric filter along both axes, with the edge repeated. `taps` start at its centre.

    Sums of shifted views are several times faster than a convolution of so few channels.
    """
    reach = len(taps) - 1
    if reach == 0:
        return pictures
    result = pad(pictures, [reach] * 4, mode="replicate")
    for axis in (-2, -1):
        source, length = result, pictures.shape[axis]
        result = source.narrow(axis, reach, length) * taps[0]
        for shift in (*range(-reach, 0), *range(1, reach + 1)):
            result.add_(source.narrow(axis, reach + shift, length), alpha=taps[abs(shift)])
    return result


def gaussian_taps(sigma: float) -> list[float]:
    taps = [1.0, *(math.exp(-((shift / sigma) ** 2) / 2) for shift in range(1, int(2.5 * sigma + 0.5) + 1))]
    return [tap / (2 * sum(taps) - 1) for tap in taps]


def smoothed(pictures: Tensor, sigma: float) -> Tensor:
    return filtered(pictures, gaussian_taps(sigma))


def resized(pictures: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(size) == pictures.shape[2:]:
        return pictures
    return interpolate(pictures, tuple(size), mode="bilinear", antialias=size[1] < pictures.shape[3])


def pooled(pictures: Tensor, factor: int) -> Tensor:
    """(T, H, W) as floats, `factor` times smaller. Rows and columns that fill no whole pixel are dropped."""
    height, width = (side // factor * factor for side in pictures.shape[1:])
    rows = reduce(
        torch.add, (pictures[:, at:height:factor] for at in range(1, factor)), pictures[:, :height:factor].float()
    )
    return reduce(torch.add, (rows[..., at:width:factor] for at in range(factor))) / factor**2


def unpooled(pictures: Tensor, factor: int, size: Sequence[int], mode: str) -> Tensor:
    """(C, h, w) back at the `size` that they were pooled from, with the edge repeated over what was dropped."""
    large = interpolate(pictures[None].float(), scale_factor=factor, mode=mode)
    return pad(large, (0, size[1] - large.shape[3], 0, size[0] - large.shape[2]), mode="replicate")[0]


def resized_flow(flow: Tensor, size: Sequence[int]) -> Tensor:
    """(B, 2, H, W), in pixels of the new size."""
    return resized(flow, size) * flow.new_tensor([size[1] / flow.shape[3], size[0] / flow.shape[2]]).view(2, 1, 1)


def level_sizes(height: int, width: int, ratio: float, least: int) -> list[tuple[int, int]]:
    """From the coarsest, whose shorter side is `least` or more, to the picture's own."""
    count = max(0, int(math.log(least / min(height, width)) / math.log(ratio)))
    return [(round(height * ratio**level), round(width * ratio**level)) for level in range(count, -1, -1)]


def pixel_grid(height: int, width: int, device: torch.device | None = None) -> Tensor:
    """Each pixel's column and row, (2, H, W)."""
    across, down = (torch.arange(side, dtype=torch.float32, device=device) for side in (width, height))
    return torch.stack(torch.meshgrid(across, down, indexing="xy"))


def sampled(pictures: Tensor, points: Tensor) -> Tensor:
    """(B, C, H, W) at (B, 2, h, w) columns and rows, bilinearly, with the edge repeated."""
    scale = points.new_tensor([2 / max(1, side - 1) for side in pictures.shape[:1:-1]]).view(2, 1, 1)
    return grid_sample(pictures, (points * scale).sub_(1).movedim(1, 3), padding_mode="border", align_corners=True)
