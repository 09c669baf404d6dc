"""The diffusion map of a long stream, from the distances of every frame to a few thousand of them.

With C the kernel from the frames to those landmarks and K its rows for the landmarks themselves, Nyström's method takes
W ≈ C·K⁻¹·Cᵀ. So every frame counts in the walk, and nothing of size T × T is formed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import unit_scale
from fluidmodel.core.streams import FrameStream
from fluidmodel.core.workers import joined, summed
from fluidmodel.kernels.products import add_upper_gram, byte_product, float_product, mirrored
from fluidmodel.reduction.svd import descending_eigh, leading_signs

_RIDGE = 1e-3  # on K, as a share of its mean distance from 1. Repeated frames would make it singular.


def evenly_spaced(stream: FrameStream, count: int, device: torch.device) -> Tensor:
    """`count` of the frames. Waves change smoothly, so these cover them better than a random choice."""
    places = ((torch.arange(count, dtype=torch.float64) + 0.5) * (len(stream) / count)).long()
    chosen = torch.zeros(count, *stream.shape[1:], dtype=stream.dtype, device=device)
    for rows, batch in stream.own_rows():
        for index in range(*torch.searchsorted(places, torch.tensor([rows.start, rows.stop])).tolist()):
            chosen[index] = batch[places[index] - rows.start]
    return joined(chosen)


def distances_to(anchors: Tensor, stream: FrameStream, dtype: torch.dtype) -> FrameStream:
    """The squared distances from each frame to each anchor, for pixels in 0..1, as a stream of (t, anchors) blocks."""
    on_bytes, device = anchors.dtype == stream.dtype == torch.uint8, anchors.device
    floats = torch.float64 if anchors.dtype == torch.float64 else torch.float32
    width = max(1024, 2**23 // len(anchors) // 32 * 32)
    slabs = anchors.flatten(1).split(min(width, 2**14), 1)
    centres = [slab[:: 1 + len(slab) // 64].to(floats).mean(0) * unit_scale(slab.dtype) for slab in slabs]

    def offsets(rows: Tensor) -> Iterator[Tensor]:
        for slab, centre in zip(rows.flatten(1).split(slabs[0].shape[1], 1), centres, strict=True):
            slab = slab.to(device)
            yield (slab ^ 128).view(torch.int8) if on_bytes else torch.add(-centre, slab, alpha=unit_scale(slab.dtype))

    def norms(part: Tensor) -> Tensor:
        return part.to(floats).square().sum(1, dtype=torch.float64)

    anchor_norms = torch.stack([norms(part) for part in offsets(anchors)]).sum(0)

    def between(start: int, stop: int) -> Iterator[Tensor]:
        for batch in stream.part(start, stop).batches():
            total = anchor_norms.repeat(len(batch), 1)
            for ours, theirs in zip(offsets(batch), offsets(anchors), strict=True):
                total.add_(byte_product(ours, theirs) if on_bytes else float_product(ours.to(floats), theirs), alpha=-2)
                total += norms(ours)[:, None]
            yield total.clamp_min_(0).mul_(255**-2 if on_bytes else 1).to(dtype)

    return FrameStream(torch.Size((len(stream), len(anchors))), dtype, device, between)


class Eigenpairs(NamedTuple):
    values: Tensor  # λ, without the trivial 1
    functions: Tensor  # ψ, (T, q)
    stationary: Tensor  # π, (T,)
    extension: Tensor  # for `extended`; empty if the kernel is dense


def without_trivial(symmetric: Tensor, trivial: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Moving the trivial eigenvalue from 1 to −1 keeps it apart even where a disconnected graph has several at 1."""
    values, vectors = descending_eigh(symmetric.addr_(trivial, trivial, alpha=-2 / float(trivial @ trivial)), count)
    return values.clamp_min(0), vectors


def _degrees(kernel: Tensor, weights: Tensor) -> Tensor:
    """A frame's own term is 1, even if no landmark is near it."""
    return (kernel @ weights).clamp_min_(1)


def extended(kernel: Tensor, extension: Tensor) -> Tensor:
    """ψ of frames, from their kernel to the landmarks."""
    return kernel @ extension[:, 1:] / _degrees(kernel, extension[:, 0])[:, None]


def landmark_eigenpairs(
    distances: FrameStream, among: Tensor, bandwidth: float, count: int, device: torch.device
) -> Eigenpairs:
    """From the squared distances to the landmarks, and those `among` them, which are overwritten."""
    size = len(among)

    def kernels() -> Iterator[tuple[slice, Tensor]]:
        return ((rows, (batch.to(device, torch.float64) / -bandwidth).exp_()) for rows, batch in distances.own_rows())

    among.div_(-bandwidth).exp_().diagonal().add_(_RIDGE * (1 - among.mean()) + 1e-10)
    root = torch.linalg.cholesky(among)  # R, with K = R·Rᵀ
    totals = among.new_zeros(size)
    for _, kernel in kernels():
        totals += kernel.sum(0).cpu()
    trivial = torch.linalg.solve_triangular(root, summed(totals)[:, None], upper=False)
    weights = torch.linalg.solve_triangular(root.T, trivial, upper=True).to(device)  # the degrees are C·weights

    core, degree = weights.new_zeros(size, size), weights.new_zeros(len(distances))
    for rows, kernel in kernels():
        degree[rows] = _degrees(kernel, weights[:, 0])
        add_upper_gram(core, kernel.mul_(degree[rows, None].rsqrt()).T, float_product)
    degree = summed(degree).cpu()
    if (degree <= 1).sum() > max((len(degree) - size) / 2, 0.05 * len(degree)):  # a few odd frames are no fault
        raise FluidModelError(f"At ε = {bandwidth:.3g} most frames are near no landmark. Raise epsilon or landmarks.")
    # R⁻¹·CᵀD⁻¹C·R⁻ᵀ has the eigenvalues of the walk.
    core = mirrored(summed(core)).cpu()
    for _ in range(2):
        core = torch.linalg.solve_triangular(root, core.T, upper=False)
    values, vectors = without_trivial(core, trivial[:, 0], count)
    vectors *= (degree.sum() / values.clamp_min(1e-300)).sqrt().where(values > 0, 0)
    extension = torch.cat([weights, torch.linalg.solve_triangular(root.T, vectors, upper=True).to(device)], 1)
    functions = extension.new_zeros(len(distances), count)
    for rows, kernel in kernels():
        functions[rows] = extended(kernel, extension)
    functions = summed(functions)
    signs = leading_signs(functions)
    extension[:, 1:] *= signs
    return Eigenpairs(values, (functions * signs).cpu(), degree / degree.sum(), extension)
