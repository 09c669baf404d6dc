"""Large matrix products. Those of 8-bit pixels use the integer units: exact, and several times faster than float."""

from collections.abc import Callable, Iterable
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from fluidmodel.core.devices import cpu_has

MAX_TERMS = 2**16  # an int32 holds 131,071 products of centred bytes
_FLOAT_TERMS = 1024  # and a float32 holds this many exactly
_WORTH_NUMBA = 2**28  # products. Its import takes half a second.
_DIGITS = 3  # in base 128: a weight keeps 21 bits


def has_byte_units(device: torch.device) -> bool:
    """Without such units `torch._int_mm` is a plain loop on the CPU."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return cpu_has("avx512_vnni") and bool(torch.backends.mkldnn.enabled)


def byte_product(first: Tensor, second: Tensor) -> Tensor:
    """first·secondᵀ of int8 rows of at most MAX_TERMS columns, exactly."""
    if has_byte_units(first.device):
        if first.is_cuda and any(side % 32 for side in (*first.shape, len(second))):  # which cuBLAS may refuse
            padded = (pad(rows, (0, -rows.shape[1] % 32, 0, -len(rows) % 32)) for rows in (first, second))
            return byte_product(*padded)[: len(first), : len(second)]
        return torch._int_mm(first, second.T)
    if first.is_cpu and first.numel() * len(second) > _WORTH_NUMBA:
        from fluidmodel.kernels.products_numba import product

        return product(first, second)
    pairs = zip(first.split(_FLOAT_TERMS, 1), second.split(_FLOAT_TERMS, 1), strict=True)
    return reduce(Tensor.add_, ((one.float() @ other.float().T).int() for one, other in pairs))


def float_product(first: Tensor, second: Tensor) -> Tensor:
    """first·secondᵀ. On AMD's CPUs, oneDNN multiplies float32 twice as fast as MKL does."""
    plain = first.is_cpu and first.dtype == torch.float32 and first.numel() > 0
    if plain and cpu_has("avx512_f") and torch.backends.mkldnn.enabled:
        return linear(first.to_mkldnn(), second).to_dense()
    return first @ second.T


def add_upper_gram(total: Tensor, rows: Tensor, product: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Add rows·rowsᵀ to `total` on and above the diagonal, which on a CPU saves up to half the work."""
    band = len(rows) if rows.is_cuda else 32 * max(5, len(rows) // 256)
    for top in range(0, len(rows), band):
        total[top : top + band, top:] += product(rows[top : top + band], rows[top:])


def mirrored(upper: Tensor) -> Tensor:
    return upper.triu_().add_(upper.triu(1).T)


def byte_gram(slabs: Iterable[Tensor], count: int, device: torch.device) -> Tensor:
    """X·Xᵀ, exactly and as float64, for `count` uint8 rows X that come in slabs of at most MAX_TERMS columns."""
    size = 32 * (count // 32 + 1)  # room for a row of ones; and cuBLAS wants sides over 16 and multiples of 8
    upper = torch.zeros(size, size, dtype=torch.float64, device=device)
    signed, columns = torch.empty(0, 0), 0
    for slab in slabs:
        width = slab.shape[1]
        if signed.shape[1] != width:
            signed = torch.zeros(size, width + -width % 32, dtype=torch.int8, device=device)
            signed[count, :width] = 1
        torch.bitwise_xor(slab, 128, out=signed[:count, :width].view(torch.uint8))  # less 128, as int8
        add_upper_gram(upper, signed, byte_product)
        columns += width
    shift = 128 * upper[:count, count] + 128**2 * columns / 2
    return mirrored(upper[:count, :count]).add_(shift).add_(shift[:, None])


def byte_weighted_sums(weights: Tensor, rows: Tensor) -> Tensor:
    """W·X as float32, for float64 weights W and at most MAX_TERMS uint8 rows X, on a CPU with byte units.

    Each weight is split in int8 digits, so the pixels are never turned to float.
    """
    unit = weights.abs().amax(1, keepdim=True).clamp_min(1e-300) / 127
    rest, digits = weights / unit, []
    for _ in range(_DIGITS):
        digits.append(rest.round())
        rest = (rest - digits[-1]) * 128
    stacked = torch.cat(digits).to(torch.int8)
    offset, scale = (128 * weights.sum(1, keepdim=True)).float(), unit.float()
    result = torch.empty(len(weights), rows.shape[1])
    width = 2048  # keeps the digits' products in the cache
    for columns, out in zip(rows.split(width, 1), result.split(width, 1), strict=True):
        high, middle, low = torch._int_mm(stacked, (columns ^ 128).contiguous().view(torch.int8)).float().chunk(_DIGITS)
        torch.addcmul(offset, high.add_(middle.add_(low, alpha=1 / 128), alpha=1 / 128), scale, out=out)
    return result
