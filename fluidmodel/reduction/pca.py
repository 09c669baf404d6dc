"""Principal components of frames."""

from typing import Self

import torch
from torch import Tensor

from fluidmodel.core.devices import Seed, cpu_generator
from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import Frames, unit_scale
from fluidmodel.core.streams import FrameStream
from fluidmodel.reduction.krylov import PASSES, block_krylov
from fluidmodel.reduction.matrix import MAX_GRAM_ROWS, Matrix
from fluidmodel.reduction.reducer import Reducer
from fluidmodel.reduction.svd import OVERSAMPLES, POWER_ITERATIONS, descending_eigh, factorize, leading_signs

SOLVERS = ("auto", "gram", "krylov", "randomized")


def _snapshots(matrix: Matrix, rank: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The mean row, U, S and Vh, exactly: U and S² are eigenpairs of the Gram matrix, and Vh = S⁻¹UᵀA."""
    if matrix.m > MAX_GRAM_ROWS:
        raise FluidModelError(f"solver=gram takes up to {MAX_GRAM_ROWS} frames, not {matrix.m}. Use solver=auto.")
    squares, left = descending_eigh(matrix.gram(), rank)
    steep = squares[-1] < 1e-5 * squares[0]
    if steep and not matrix.is_bytes and matrix.dtype != torch.float64:
        squares, left = descending_eigh(matrix.gram(torch.float64), rank)
    left, values = left * leading_signs(left), squares.clamp_min(0).sqrt()
    mean, right = matrix.mean_and_sums((left / values.clamp_min(1e-8 * values[0])).T)
    if steep:  # dividing by a small S magnifies rounding, and past the data's rank there is nothing else
        basis, triangle = torch.linalg.qr(right.T)
        right = (basis * torch.where(triangle.diagonal() < 0, -1, 1)).T.contiguous()
    return mean, left, values, right


class PCA(Reducer):
    """`components` are orthonormal, and `eigenvalues` are the variances of the coordinates.

    `solver="gram"` is exact. `"krylov"` makes four passes over footage of any length, and `"auto"` takes it for
    long footage. `"randomized"` is `randomized_svd`, which `n_oversamples` and `n_iter` are for.
    """

    def __init__(
        self,
        n_components: int = 50,
        *,
        solver: str = "auto",
        n_oversamples: int = OVERSAMPLES,
        n_iter: int = POWER_ITERATIONS,
        seed: Seed = 0,
    ) -> None:
        super().__init__(n_components)
        if solver not in SOLVERS:
            raise FluidModelError(f"solver must be one of {', '.join(SOLVERS)}, not {solver!r}.")
        self.solver, self.n_oversamples, self.n_iter, self.seed = solver, n_oversamples, n_iter, seed

    def fit(self, frames: Frames) -> Self:
        matrix = self._training_matrix(FrameStream.of(frames))
        short = matrix.m <= MAX_GRAM_ROWS // 2 and matrix.gram_passes <= PASSES
        if self.solver == "gram" or (self.solver == "auto" and short):
            mean, left, values, right = _snapshots(matrix, self.n_components)
        elif self.solver != "randomized":
            mean, left, values, right = block_krylov(matrix, self.n_components, cpu_generator(self.seed))
        else:
            left, values, right = factorize(matrix, self.n_components, self.n_oversamples, self.n_iter, self.seed)
            mean, _ = matrix.mean_and_sums(left.T[:0])
        scale = unit_scale(matrix.stream.dtype)
        self.mean, self.components = (mean * scale).view(matrix.stream.shape[1:]), right
        self.embedding = (left * values * scale).to(right)
        self.eigenvalues = ((values * scale).square() / (matrix.m - 1)).to(right)
        return self

    def transform(self, frames: Frames) -> Tensor:
        """The (T, q) coordinates of frames."""
        stream = self._new_frames(frames)
        matrix = Matrix(stream, self.device, centred=False)
        origin = Matrix(FrameStream.of(self.mean[None]), self.device, centred=False).project(self.components)
        coordinates = matrix.project(self.components) * unit_scale(stream.dtype) - origin
        return coordinates.to(stream.device, self.components.dtype)
