"""What PCA and the diffusion map share: their checks, and a linear way back to pixels."""

from typing import Self

import torch
from torch import Tensor

from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.fitted import Fitted
from fluidmodel.core.frames import Array, Frames, as_tensor
from fluidmodel.core.memory import check_memory
from fluidmodel.core.streams import FrameStream
from fluidmodel.reduction.matrix import Matrix

CONSTANT = "Every frame is the same, so there is no motion to learn. Give footage in which the water moves."


class Reducer(Fitted):
    """Maps frames to `n_components` coordinates z, and back by `mean + z·components`. Pixels count as 0..1."""

    mean: Tensor  # a frame's shape
    components: Tensor  # (q, p)
    eigenvalues: Tensor  # (q,), descending
    embedding: Tensor  # (T, q), the training frames' coordinates

    def __init__(self, n_components: int, *buffers: str) -> None:
        super().__init__("mean", "components", "eigenvalues", "embedding", *buffers)
        check_count("n_components", n_components)
        self.n_components = int(n_components)

    def fit(self, frames: Frames) -> Self:
        raise NotImplementedError

    def transform(self, frames: Frames) -> Tensor:
        raise NotImplementedError

    def fit_transform(self, frames: Frames) -> Tensor:
        return self.fit(frames).embedding

    def forward(self, frames: Frames) -> Tensor:
        return self.transform(frames)

    def inverse_transform(self, coordinates: Array) -> Tensor:
        """The frames that (T, q) coordinates stand for. They are not clipped to 0..1."""
        self.check_fitted()
        coordinates = as_tensor(coordinates, "coordinates")
        if coordinates.ndim != 2 or coordinates.shape[1] != len(self.components):
            raise FluidModelError(f"Coordinates must be (T, {len(self.components)}), not {tuple(coordinates.shape)}.")
        rows = torch.addmm(self.mean.flatten(), coordinates.to(self.components), self.components)
        return rows.view(-1, *self.mean.shape).to(coordinates.device)

    def _training_matrix(self, stream: FrameStream) -> Matrix:
        matrix = Matrix(stream, self.device_for(stream.device), centred=True)
        if self.n_components > min(matrix.m - 1, matrix.n):
            raise FluidModelError(
                f"{self.n_components} components need at least {self.n_components + 1} frames of {self.n_components} "
                f"values, and there are {matrix.m} of {matrix.n}. Give a longer clip or lower n_components."
            )
        check_memory(
            f"Finding {self.n_components} components of {matrix.n} values",
            8 * self.n_components * matrix.n,
            lambda share: f"Lower n_components to {int(share * self.n_components)}, or give smaller frames.",
            matrix.device,
        )
        first = stream.part(0, 1).read()
        if all(bool((block == first).all()) for block in stream.blocks()):
            raise FluidModelError(CONSTANT)
        return matrix

    def _new_frames(self, frames: Frames) -> FrameStream:
        self.check_fitted()
        stream = FrameStream.of(frames)
        if stream.shape[1:] != self.mean.shape:
            raise FluidModelError(
                f"The fit was to frames of shape {tuple(self.mean.shape)}, and these are {tuple(stream.shape[1:])}. "
                "Give a batch of frames of the same size and colour."
            )
        return stream
