"""`Experts.energy_and_gradient` on a GPU.

A program takes a run of patches through the same four matrix products as the CPU's loop, in registers. It adds its
share of the gradient atomically, so the last bits can differ from call to call.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

_PATCHES, _TAPS = 64, 32  # at a time
# More stages need more shared memory than small GPUs have.
OPTIONS = {"num_warps": 8, "num_stages": 1, "enable_fp_fusion": True}


@triton.jit
def _run(
    x: tl.tensor,
    gradient: tl.tensor,
    energies: tl.tensor,
    offsets: tl.tensor,
    filters: tl.tensor,
    pooling: tl.tensor,
    terms: tl.tensor,
    terms_stride: tl.tensor,
    values: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    patches: tl.tensor,
    TAPS: tl.constexpr,
    FILTERS: tl.constexpr,
    GROUPS: tl.constexpr,
    TERMS: tl.constexpr,
    PATCH_BLOCK: tl.constexpr,
    TAP_BLOCK: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    blocks = tl.cdiv(patches, PATCH_BLOCK)
    item, patch = program // blocks, program % blocks * PATCH_BLOCK + tl.arange(0, PATCH_BLOCK)
    start = item * values + (patch // (rows * columns) * height + patch // columns % rows) * width + patch % columns
    inside = (patch < patches)[:, None]
    filter_ids, group_ids = tl.arange(0, FILTERS), tl.arange(0, GROUPS)

    # TF32 alone is too coarse for a Metropolis test. Three TF32 products keep float32's accuracy on the tensor cores.
    responses = tl.zeros((PATCH_BLOCK, FILTERS), tl.float32)
    for first in range(0, TAPS, TAP_BLOCK):
        taps = first + tl.arange(0, TAP_BLOCK)
        real = inside & (taps < TAPS)[None, :]
        pixels = tl.load(x + start[:, None] + tl.load(offsets + taps)[None, :], real, 0.0)
        weights = tl.load(filters + taps[:, None] * FILTERS + filter_ids[None, :])
        responses = tl.dot(pixels, weights, responses, input_precision="tf32x3")

    shares = tl.load(pooling + filter_ids[:, None] * GROUPS + group_ids[None, :])
    pooled = tl.dot(responses * responses, shares, input_precision="tf32x3")
    energy, precisions = tl.zeros_like(pooled), tl.zeros_like(pooled)
    for term in tl.static_range(TERMS):
        place = terms + item * terms_stride + (group_ids * TERMS + term) * 2
        alpha, scale = tl.load(place)[None, :], tl.load(place + 1)[None, :]
        rate = 1 + 0.5 * scale * pooled
        energy += alpha * tl.log(rate)
        precisions += alpha * scale / rate
    tl.store(energies + program, tl.sum(energy))

    influence = responses * tl.dot(precisions, tl.trans(shares), input_precision="tf32x3")
    for first in range(0, TAPS, TAP_BLOCK):
        taps = first + tl.arange(0, TAP_BLOCK)
        real = inside & (taps < TAPS)[None, :]
        weights = tl.load(filters + taps[:, None] * FILTERS + filter_ids[None, :])
        change = tl.dot(influence, tl.trans(weights), input_precision="tf32x3")
        tl.atomic_add(gradient + start[:, None] + tl.load(offsets + taps)[None, :], change, real, sem="relaxed")


def _side(count: int) -> int:
    return max(16, triton.next_power_of_2(count))


class TritonKernel:
    def __init__(self, filters: Tensor, pooling: Tensor, alphas: Tensor, scales: Tensor) -> None:
        self.size, (groups, count) = filters.shape[1:], pooling.shape
        self.taps = self.size.numel()
        self.filters = pad(filters.flatten(1).T, (0, _side(count) - count, 0, -self.taps % _TAPS)).contiguous()
        self.pooling = pad(pooling.T, (0, _side(groups) - groups, 0, _side(count) - count)).contiguous()
        terms = torch.stack(torch.broadcast_tensors(alphas, scales), 3)
        self.terms = pad(terms, (0, 0, 0, 0, 0, _side(groups) - groups)).contiguous()

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x.contiguous()
        items, _, frames, height, width = x.shape
        length, rows, columns = (side - size + 1 for side, size in zip(x.shape[2:], self.size[1:], strict=True))
        channel, frame, row, column = torch.unravel_index(torch.arange(self.taps), self.size)
        offsets = pad(((channel * frames + frame) * height + row) * width + column, (0, -self.taps % _TAPS))
        patches = length * rows * columns
        gradient, energies = torch.zeros_like(x), x.new_empty(items, triton.cdiv(patches, _PATCHES))
        arrays = x, gradient, energies, offsets.to(x.device), self.filters, self.pooling, self.terms
        stride = self.terms.stride(0) if len(self.terms) > 1 else 0
        sizes = stride, x.shape[1:].numel(), height, width, rows, columns, patches
        with torch.cuda.device_of(x):
            _run[(energies.numel(),)](
                *arrays, *sizes, self.taps, *self.pooling.shape, self.terms.shape[2], _PATCHES, _TAPS, **OPTIONS
            )
        return energies.sum(1, dtype=torch.float64), gradient
