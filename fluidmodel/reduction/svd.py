"""The randomized SVD of Halko, Martinsson and Tropp (2011), algorithms 4.4 and 5.1."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from fluidmodel.core.devices import Seed, cpu_generator
from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.fitted import Fitted
from fluidmodel.core.frames import Frames
from fluidmodel.core.streams import FrameStream
from fluidmodel.kernels.products import has_byte_units
from fluidmodel.reduction.matrix import MAX_GRAM_ROWS, Matrix

OVERSAMPLES = 10
POWER_ITERATIONS = 7


def leading_signs(vectors: Tensor) -> Tensor:
    """The sign that makes each column's largest entry positive."""
    return torch.where(vectors.amax(0) >= -vectors.amin(0), 1.0, -1.0).to(vectors)


def descending_eigh(symmetric: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest eigenpairs. A few of many take SciPy a third of the time that all take torch."""
    size = len(symmetric)
    values = vectors = symmetric[:0]
    if size > max(600, 8 * count):
        from scipy.linalg import eigh

        values, vectors = map(torch.from_numpy, eigh(symmetric.numpy(), subset_by_index=(size - count, size - 1)))
    if len(values) < count:  # LAPACK also finds too few where they tie with the rest
        values, vectors = torch.linalg.eigh(symmetric)
    return values[-count:].flip(0), vectors[:, -count:].flip(1)


def small_svd(rows: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """The leading SVD of a few long rows; U and S are float64 on the CPU. Overwrites `rows`."""
    slabs = rows.split(8192, 1)
    core = torch.zeros(len(rows), len(rows), dtype=torch.float64, device=rows.device)
    for slab in slabs:
        exact = slab.double()
        core.addmm_(exact, exact.T)
    squares, left = descending_eigh(core.cpu(), rank)
    if squares[-1] <= 1e-7 * squares[0]:  # squaring has lost the small singular values
        right, values, left = torch.linalg.svd(rows.T.cpu(), full_matrices=False)
        return left.T[:, :rank].double(), values[:rank].double(), right.T[:rank].contiguous().to(rows.device)
    values = squares.sqrt()
    rotation = (left / values).T.to(rows)
    for slab in slabs:
        slab[:rank] = rotation @ slab
    return left, values, rows[:rank]


def _iterate(sketch: Tensor, multiply: Callable[[Tensor], Tensor], n_iter: int) -> Tensor:
    basis = torch.linalg.qr(sketch).Q
    for _ in range(n_iter):
        basis = torch.linalg.qr(multiply(basis)).Q
    return basis


def _find_range(matrix: Matrix, columns: int, n_iter: int, generator: torch.Generator) -> Tensor:
    """An orthonormal Q, (m, columns), that spans (AAᵀ)^q·A·Ω for a Gaussian Ω."""
    # For few rows it is cheaper to form AAᵀ once than to pass over A twice in every iteration.
    gain = 32 if matrix.is_bytes and has_byte_units(matrix.device) else 6
    if matrix.gram_passes <= n_iter and matrix.m <= min(MAX_GRAM_ROWS, matrix.n, gain * n_iter * max(columns, 16)):
        outer = matrix.gram()
        # With AAᵀ = LLᵀ, A·Ω has the law of L·Ω' for a Gaussian Ω' of m rows, so A need not be read for it.
        jitter = 1e-12 * float(outer.trace()) * torch.eye(matrix.m, dtype=torch.float64)
        root, failed = torch.linalg.cholesky_ex(outer + jitter)
        if not failed:
            basis = _iterate(root @ torch.randn(matrix.m, columns, generator=generator).double(), outer.matmul, n_iter)
            # Squaring in floats loses the small singular values of a steep spectrum.
            weakest, spread = basis[:, -1] @ outer @ basis[:, -1], outer.trace() - outer.sum() / matrix.m
            if matrix.is_bytes or weakest > 1e-5 * spread:
                return basis
    sketch = matrix.project(torch.randn(columns, matrix.n, generator=generator).to(matrix.device))
    return _iterate(sketch, lambda basis: matrix.project(matrix.weighted_sums(basis.T)), n_iter)


def factorize(matrix: Matrix, rank: int, n_oversamples: int, n_iter: int, seed: Seed) -> tuple[Tensor, Tensor, Tensor]:
    """`randomized_svd` of a Matrix; U and S are float64 on the CPU."""
    check_count("rank", rank)
    check_count("n_oversamples", n_oversamples, least=0)
    check_count("n_iter", n_iter, least=0)
    if rank > min(matrix.m, matrix.n):
        raise FluidModelError(f"rank={rank} is too high for a {matrix.m} × {matrix.n} matrix. Lower it.")
    basis = _find_range(matrix, min(rank + n_oversamples, matrix.m, matrix.n), n_iter, cpu_generator(seed))
    left, values, right = small_svd(matrix.weighted_sums(basis.T), rank)
    left = basis @ left
    signs = leading_signs(left)
    return left * signs, values, right.mul_(signs.to(right)[:, None])


def randomized_svd(
    A: Frames, rank: int, *, n_oversamples: int = OVERSAMPLES, n_iter: int = POWER_ITERATIONS, seed: Seed = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """U (m, rank), S (rank,) and Vh (rank, n) with A ≈ U·diag(S)·Vh. Each column of U has its largest entry positive.

    `A` is a tensor or a stream of blocks of rows; axes after the first are flattened. Its values are taken as they are,
    neither scaled nor centred. A stream is read at most 3·n_iter + 3 times.
    """
    svd = RandomizedSVD(rank, n_oversamples=n_oversamples, n_iter=n_iter, seed=seed).fit(A)
    return svd.U, svd.S, svd.Vh


class RandomizedSVD(Fitted):
    """`randomized_svd` as a module that keeps `U`, `S` and `Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor

    def __init__(
        self, rank: int, *, n_oversamples: int = OVERSAMPLES, n_iter: int = POWER_ITERATIONS, seed: Seed = 0
    ) -> None:
        super().__init__("U", "S", "Vh")
        self.rank, self.n_oversamples, self.n_iter, self.seed = rank, n_oversamples, n_iter, seed

    def fit(self, A: Frames) -> Self:
        stream = FrameStream.of(A)
        matrix = Matrix(stream, self.device_for(stream.device), centred=False)
        left, values, self.Vh = factorize(matrix, self.rank, self.n_oversamples, self.n_iter, self.seed)
        self.U, self.S = left.to(self.Vh), values.to(self.Vh)
        return self

    def forward(self, A: Frames) -> tuple[Tensor, Tensor, Tensor]:
        self.fit(A)
        return self.U, self.S, self.Vh
