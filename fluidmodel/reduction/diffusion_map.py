"""The diffusion map of Coifman and Lafon (2006), with a dense kernel or, for long footage, landmarks."""

from typing import Self

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError, check_count, check_positive
from fluidmodel.core.frames import Frames, unit_scale
from fluidmodel.core.memory import check_memory
from fluidmodel.core.streams import FrameStream
from fluidmodel.core.workers import summed
from fluidmodel.reduction.landmarks import (
    Eigenpairs,
    distances_to,
    evenly_spaced,
    extended,
    landmark_eigenpairs,
    without_trivial,
)
from fluidmodel.reduction.matrix import MAX_GRAM_ROWS, Matrix
from fluidmodel.reduction.reducer import CONSTANT, Reducer
from fluidmodel.reduction.svd import leading_signs

LANDMARKS = 4096
_NOISE_FLOOR = 1e-10  # an eigenvalue under this is rounding, and its eigenvector cannot be extended to new frames


def squared_distances(gram: Tensor) -> Tensor:
    norms = gram.diagonal()
    return (norms[:, None] + norms - 2 * gram).clamp_min_(0)


def choose_bandwidth(distances: Tensor, rule: str | float) -> float:
    """ε from the squared distances: their median over pairs that differ, their largest, or a given number."""
    if rule == "median":
        return float(distances.where(distances > 1e-12 * distances.max(), torch.nan).nanmedian())
    return float(distances.max() if rule == "max" else rule)


def diffusion_eigenpairs(distances: Tensor, bandwidth: float, count: int) -> Eigenpairs:
    """The leading λ and ψ of P = D⁻¹W with W = exp(−d²/ε), less the trivial pair, and P's stationary law π.

    P is similar to the symmetric D^(−1/2)·W·D^(−1/2), whose eigenvectors v give ψ = v/√π, so that Σ π·ψ² = 1.
    """
    kernel = (distances / -bandwidth).exp_()
    degrees = kernel.sum(1)
    stationary = degrees / degrees.sum()
    root = stationary.sqrt()
    kernel.mul_(degrees.rsqrt()).mul_(degrees.rsqrt()[:, None])
    values, vectors = without_trivial(kernel, root, count)
    functions = vectors / root[:, None]
    return Eigenpairs(values, functions * leading_signs(functions), stationary, kernel.new_empty(0))


class DiffusionMap(Reducer):
    """Coordinates λᵗψ, in which Euclidean distance is the diffusion distance after `t` steps.

    `epsilon` is ε: `"median"` or `"max"` (the published choice) of the squared distances, or a number for pixels in
    0..1. `eigenvalues` leaves out the trivial 1. `inverse_transform` expands each pixel in the eigenvectors. Footage of
    up to `landmarks` frames is done exactly. The module keeps a copy of at most that many, which `transform` needs.
    """

    bandwidth: Tensor  # the ε in use
    eigenvectors: Tensor  # ψ, (T, q)
    frames: Tensor  # the landmarks
    extension: Tensor

    def __init__(
        self, n_components: int = 50, *, epsilon: str | float = "median", t: float = 1, landmarks: int = LANDMARKS
    ) -> None:
        super().__init__(n_components, "bandwidth", "eigenvectors", "frames", "extension")
        if epsilon not in ("median", "max"):
            check_positive('epsilon, unless "median" or "max",', epsilon)
        check_positive("t", t, or_zero=True)
        check_count("landmarks", landmarks, least=n_components + 1)
        if landmarks > MAX_GRAM_ROWS:
            raise FluidModelError(f"landmarks={landmarks} is past the limit of {MAX_GRAM_ROWS}. Lower it.")
        self.epsilon, self.t, self.landmarks = epsilon, t, landmarks

    def fit(self, frames: Frames) -> Self:
        stream = FrameStream.of(frames)
        count, device, scale = (
            min(len(stream), self.landmarks),
            self.device_for(stream.device),
            unit_scale(stream.dtype),
        )
        check_memory(
            f"A diffusion map on {count} landmarks",
            count * stream.frame_bytes + 40 * count**2 + 32 * self.n_components * len(stream),
            lambda share: f"Set landmarks={int(share * count)} or fewer, or give smaller frames.",
            device,
        )
        self._training_matrix(stream)
        kept = evenly_spaced(stream, count, device)
        distances = squared_distances(Matrix(FrameStream.of(kept), device, centred=True).gram().mul_(scale**2))
        if count == len(stream):
            stream, bandwidth = FrameStream.of(kept), choose_bandwidth(distances, self.epsilon)
            pairs = diffusion_eigenpairs(distances, bandwidth, self.n_components)
        else:
            outward = distances_to(kept, stream, torch.float32).kept()
            if not distances.any():
                raise FluidModelError(CONSTANT)
            if self.epsilon == "max":  # the landmarks' own largest falls short of it
                largest = torch.zeros(len(stream))
                for rows, batch in outward.own_rows():
                    largest[rows] = batch.amax(1)
                bandwidth = float(summed(largest).max())
            else:
                bandwidth = choose_bandwidth(distances, self.epsilon)
            pairs = landmark_eigenpairs(outward, distances, bandwidth, self.n_components, device)
        values, functions, stationary, extension = pairs

        gains = values**self.t
        inverse_gains = torch.where(values > _NOISE_FLOOR, 1 / gains, 0)
        if inverse_gains.max() > 1e15:  # the coordinates' squares would leave float32
            raise FluidModelError(f"At t={self.t:g} the last coordinates vanish. Lower t or n_components.")
        weights = torch.cat([stationary[None], (functions * stationary[:, None] * inverse_gains).T]) * scale
        sums = Matrix(stream, device, centred=False).weighted_sums(weights)
        self.mean, self.components = sums[0].view(stream.shape[1:]).clone(), sums[1:]
        self.eigenvalues, self.eigenvectors, self.extension = (
            part.to(device) for part in (values, functions, extension)
        )
        self.embedding = (functions * gains).to(sums)
        self.bandwidth, self.frames = self.eigenvalues.new_tensor(bandwidth), kept
        return self

    def transform(self, frames: Frames) -> Tensor:
        """The (T, q) coordinates of new frames, by Nyström's extension: ψ(y) = Σⱼ P(y, yⱼ)·ψ(yⱼ) / λ."""
        stream, values = self._new_frames(frames), self.eigenvalues.double()
        coordinates = values.new_zeros(len(stream), len(values))
        for rows, distances in distances_to(self.frames, stream, torch.float64).own_rows():
            if self.extension.numel():
                functions = extended((distances / -self.bandwidth).exp_(), self.extension.double())
            else:
                functions = torch.softmax(distances / -self.bandwidth, 1) @ self.eigenvectors.double() / values
            coordinates[rows] = (functions * values**self.t).where(values > _NOISE_FLOOR, 0)
        return summed(coordinates).to(stream.device, self.components.dtype)
