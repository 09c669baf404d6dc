"""Principal components of a long stream in four passes, by a block Krylov method (Musco and Musco 2015).

Each pass takes a block of directions Q, and gives both the coordinates A·Q and the next directions AᵀA·Q. The answer is
the best subspace within all the blocks, where a power iteration would keep only the last.
"""

from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fluidmodel.core.memory import check_memory
from fluidmodel.reduction.matrix import Matrix
from fluidmodel.reduction.svd import descending_eigh, leading_signs

PASSES = 4
_OPENING = 40  # the first directions come from this fraction of the frames


def _new_directions(candidates: Tensor, basis: Tensor, generator: torch.Generator) -> Tensor:
    """Orthonormal rows outside the basis. Noise supplies those that the data lacks."""
    noise = torch.randn(candidates.shape, generator=generator).to(candidates)
    rows = normalize(candidates, eps=1e-30).add_(noise, alpha=1e-6 / candidates.shape[1] ** 0.5)
    for _ in range(2):  # the second removes what rounding left
        rows = torch.linalg.qr(rows.addmm_(rows @ basis.T, basis, alpha=-1).T).Q.T
    return rows


def block_krylov(matrix: Matrix, rank: int, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The mean row, and U, S and Vh of a centred matrix. U·S are the rows' coordinates along Vh, exactly."""
    width = max(32, rank + min(rank, 64))
    width, passes = (width, PASSES) if PASSES * width < matrix.n else (matrix.n, 1)
    check_memory(
        f"PCA of {matrix.m} frames of {matrix.n} values",
        matrix.dtype.itemsize * width * ((passes + 4) * matrix.n + (passes + 3) * matrix.m),
        lambda share: f"Give frames with {share:.0%} of the pixels and of the length, or fewer components.",
        matrix.device,
    )
    count = min(matrix.m, max(2 * width, matrix.m // _OPENING))
    opening = Matrix(matrix.stream.part(0, count), matrix.device, centred=True)
    mean, candidates = opening.mean_and_sums(torch.randn(width, count, generator=generator).double())
    basis, coordinates = mean.new_empty(passes * width, matrix.n), mean.new_empty(matrix.m, passes * width)
    for number in range(passes):
        block = slice(number * width, (number + 1) * width)
        basis[block] = _new_directions(candidates, basis[: block.start], generator)
        mean, coordinates[:, block], candidates = matrix.sweep(basis[block], mean, again=number + 1 < passes)

    core = reduce(Tensor.add_, (part.T @ part for part in map(Tensor.double, coordinates.split(2**14))))
    squares, axes = descending_eigh(core.cpu(), rank)
    axes, values = axes.to(basis), squares.clamp_min(1e-300).sqrt()
    left = (coordinates @ axes).cpu().double()
    signs = leading_signs(left)
    return mean, left * signs / values, values, (axes * signs.to(axes)).T @ basis
