"""The state: a few coordinates that carry the large pattern of every view, and their dynamics."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from fluidmodel.core.fitted import Fitted
from fluidmodel.core.frames import to_float
from fluidmodel.core.pyramids import pooled
from fluidmodel.core.streams import FrameStream
from fluidmodel.core.workers import summed
from fluidmodel.reduction.reducer import Reducer
from fluidmodel.surface.dynamics import Dynamics


def _in_step(streams: Sequence[FrameStream]) -> Iterator[list[Tensor]]:
    """Blocks of the same frames from streams of one length."""
    sources = [stream.blocks() for stream in streams]
    held = [next(source) for source in sources]
    while count := min(map(len, held)):
        yield [block[:count] for block in held]
        held = [
            block[count:] if len(block) > count else next(source, block[:0])
            for block, source in zip(held, sources, strict=True)
        ]


class State(Fitted):
    """Whichever reducer found them, coordinates s stand for the pictures' anomalies s·components.

    The components span all views side by side, each shrunk to its row of `shapes`.
    """

    components: Tensor  # (q, p)
    embedding: Tensor  # the training frames' states, (T, q), of zero mean
    eigenvalues: Tensor  # the reducer's
    shapes: Tensor  # (views, 3): C, h, w
    residual: Tensor  # the variance of a value that the components leave

    def __init__(self) -> None:
        super().__init__("components", "embedding", "eigenvalues", "shapes", "residual")
        self.dynamics = Dynamics()

    def fit(self, streams: Sequence[FrameStream], reducer: Reducer, shrink: int) -> Self:
        device = self.device
        shapes = [(s.shape[1], -(-s.shape[2] // shrink), -(-s.shape[3] // shrink)) for s in streams]
        self.shapes = torch.tensor(shapes, device=device)

        def joined(start: int, stop: int) -> Iterator[Tensor]:
            for blocks in _in_step([stream.part(start, stop) for stream in streams]):
                yield torch.cat([self.shrink(view, to_float(b.to(device))) for view, b in enumerate(blocks)], 1)

        rows = FrameStream(torch.Size((len(streams[0]), sum(map(math.prod, shapes)))), torch.float32, device, joined)
        rows = streams[0] if len(streams) == shrink == 1 else rows.kept()
        reducer.to(device).fit(rows)
        self.components, self.eigenvalues = reducer.components.float().clone(), reducer.eigenvalues.float()
        self.embedding = (reducer.embedding - reducer.embedding.mean(0)).float()
        self.dynamics.fit(self.embedding)

        total = sum(float((to_float(b.to(device)) - reducer.mean).square_().sum()) for b in rows.shard().blocks())
        left = float(summed(torch.tensor(total, dtype=torch.float64))) / len(rows) - float(self.variances().sum())
        self.residual = self.components.new_tensor(max(left / self.components.shape[1], 1e-8))
        return self

    def variances(self) -> Tensor:
        """The variance in pixels that each coordinate accounts for."""
        return self.embedding.square().mean(0) * self.components.square().sum(1)

    def shrink(self, view: int, pictures: Tensor) -> Tensor:
        """(T, C, H, W) pictures as rows, at the size that the state sees."""
        _, height, width = self.shapes[view].tolist()
        factor = pictures.shape[2] // height
        if pictures.shape[2:] == (factor * height, factor * width):  # the same, several times faster
            return pooled(pictures.flatten(0, 1), factor).reshape(len(pictures), -1)
        return adaptive_avg_pool2d(pictures, (height, width)).flatten(1)

    def components_of(self, view: int) -> Tensor:
        return self.components.split(self.shapes.prod(1).tolist(), 1)[view]

    def decode(self, view: int, states: Tensor) -> Tensor:
        """The anomalies that (T, q) states stand for, at the size that the state sees."""
        return (states.to(self.components) @ self.components_of(view)).view(-1, *self.shapes[view].tolist())

    @staticmethod
    def enlarge(anomalies: Tensor, size: Sequence[int]) -> Tensor:
        return interpolate(anomalies, tuple(size), mode="bilinear")
