"""The flow between pairs of pictures, from coarse to fine with warping."""

from typing import NamedTuple

import torch
from torch import Tensor

from fluidmodel.core.frames import luma
from fluidmodel.core.pyramids import level_sizes, resized, resized_flow
from fluidmodel.flow.boundaries import borrowed, mean_misfit, median_filtered
from fluidmodel.flow.data_term import Pair, quadratic
from fluidmodel.flow.settings import Settings
from fluidmodel.kernels.smoothing import Smoothness

_COARSEST = 8  # pixels along the shorter side. Wide filters need more, since they hold a border only loosely.
_PLAIN_LEVELS = 2  # the coarsest, on which edges are too blurred for the candidates and the median to help
_LEAST_WEIGHT = 0.04  # as a share of the finest level's
_LEAST_CORRELATION = 0.5  # below which the frames share nothing. A flow fitted to pure noise reaches 0.33.
_LONGEST_STEP = 2.0  # pixels, beyond which a linearised picture means nothing


class Solution(NamedTuple):
    flow: Tensor
    pair: Pair  # of the finest level
    guide: Tensor  # the first picture, or zero if nothing was matched
    last_step: tuple[Tensor, Tensor, Tensor]  # for training: the flow before it, the data's blocks, the flow after


def standardised(first: Tensor, second: Tensor) -> Tensor:
    """Both as one batch, with a deviation of about 1, so that no setting depends on contrast.

    Beside a blank picture nothing can be matched, and both become zero.
    """
    pictures = torch.stack([first, second])
    pictures = pictures - pictures[:1, :, :, :1, :1]
    deviations = luma(pictures).std((2, 3, 4), keepdim=True)
    return (pictures * torch.where(deviations.amin(0) > 1e-6, 1 / deviations[0], 0)).flatten(0, 1)


def stepped(
    flow: Tensor, tensor: Tensor, term: Smoothness, settings: Settings, iterations: int, share: float = 1.0
) -> tuple[Tensor, Tensor]:
    """The flow after one reweighted least-squares step, and the data's blocks."""
    blocks, force = quadratic(tensor, settings)
    return term.step(flow, blocks, force, iterations, share).clamp_(-_LONGEST_STEP, _LONGEST_STEP).add_(flow), blocks


def solve(first: Tensor, second: Tensor, term: Smoothness, settings: Settings) -> Solution:
    """For float pictures (B, C, H, W). Colour only guides the median."""
    count, _, height, width = first.shape
    sizes = level_sizes(height, width, settings.ratio, max(_COARSEST, 3 * (term.filters.shape[-1] - 1)))
    pyramid = [standardised(first, second)]
    for size in sizes[-2::-1]:  # from two levels up, since each resizing blurs a little
        pyramid.append(resized(pyramid[-min(2, len(pyramid))], size))
    flow = first.new_zeros(count, 2, *sizes[0])
    while pyramid:
        pictures = pyramid.pop()
        scale, guide = pictures.shape[2] / height, pictures[:count]
        flow, pair = resized_flow(flow, pictures.shape[2:]), Pair(pictures, settings)
        # Small things vanish from a coarse level under the full weight, and never come back.
        share, iterations = max(scale**settings.relax, _LEAST_WEIGHT), int(settings.iterations * min(3, 1 / scale))
        edges = not pyramid or len(sizes) - len(pyramid) > _PLAIN_LEVELS
        for warp in range(settings.warps):
            pair.measure(flow)
            if edges and settings.candidates and warp == min(1, settings.warps - 1):
                flow, misfit = borrowed(pair, flow, settings.candidates)
                flow = median_filtered(flow, guide, misfit, settings.median) if settings.median else flow
            before, tensor = flow, pair.tensor(flow)
            flow, blocks = stepped(flow, tensor, term, settings, iterations, share)
        last_step = before, blocks, flow
        if edges and settings.median:
            flow = median_filtered(flow, guide, mean_misfit(tensor[:, 5:]), settings.median)
    matched = pair.correlation(flow) > _LEAST_CORRELATION
    return Solution(flow * matched, pair, guide * matched, last_step)
