"""Training pictures in bounded memory, and random crops of them."""

import heapq
import zlib
from collections.abc import Iterable, Iterator
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from fluidmodel.core.errors import FluidModelError
from fluidmodel.core.frames import Array, Frames, as_tensor, check_finite, check_range, luma, to_float
from fluidmodel.core.streams import Seekable
from fluidmodel.core.video import Video

# A tensor of images or frames, a video, a stream with `.fps`; or any number of those, and of single images.
Data = Frames | Iterable[Frames]

MEMORY_BYTES = 2**30
_RUN = 48  # frames of a video that stay together
_VIDEO_FRAMES = 4096  # the most that are taken from one file
_HELD_OUT_EVERY = 16
_FLOW_CHANNELS = (2, 4)  # u and v, perhaps with two pictures. They have no range, and are NaN where unknown.
_REDRAWS = 200


def sources_of(data: Data) -> Iterable[Frames]:
    several = isinstance(data, Iterable) and not isinstance(data, str) and not hasattr(data, "fps")
    return data if several and not (isinstance(data, Array) and data.ndim != 5) else [data]  # type: ignore[return-value,list-item]


def blocks_of(source: object) -> Iterator[Tensor]:
    source = source.frames if isinstance(source, Video) else source
    for block in map(as_tensor, source if isinstance(source, Iterable) and hasattr(source, "fps") else [source]):
        if block.ndim not in (3, 4):
            raise FluidModelError(
                f"Training data is images (C, H, W) or frames (T, C, H, W), not {tuple(block.shape)}."
            )
        if block.shape[-3] not in _FLOW_CHANNELS:
            check_finite(block, "The training pictures")
        yield (block[None] if block.ndim == 3 else block).cpu()


def _pieces(data: Data, length: int) -> Iterator[Tensor]:
    """Runs of at most `length` consecutive frames. From a long video, evenly spaced ones."""
    for source in sources_of(data):
        run: list[Tensor] = []
        every = -(-source.about()[0] // _VIDEO_FRAMES) if isinstance(source, Seekable) else 1
        for number, frame in enumerate(frame for block in blocks_of(source) for frame in block):
            if number // length % every:
                continue
            run.append(frame)
            if len(run) == length:
                yield torch.stack(run)
                run = []
        if run:
            yield torch.stack(run)


class Crops:
    """Crops (B, C, T, H, W) in 0..1, from anywhere in some pieces (T, C, H, W). Colour turns grey for one channel."""

    def __init__(self, pieces: list[Tensor], channels: int) -> None:
        self.pieces, self.channels = pieces, channels
        self.sizes = torch.tensor([[len(piece), *piece.shape[2:]] for piece in pieces])

    def fingerprint(self) -> int:
        return zlib.crc32(b"".join(to_float(piece[0, :, 0]).numpy().tobytes() for piece in self.pieces))

    def largest(self, most: tuple[int, int, int]) -> tuple[int, int, int]:
        """The shape of a crop, up to `most`, that every piece holds."""
        frames, height, width = self.sizes.amin(0).minimum(torch.tensor(most)).tolist()
        return frames, height, width

    def draw(self, batch: int, shape: tuple[int, int, int], generator: torch.Generator, *, shrink: int = 1) -> Tensor:
        """With `shrink`, each crop is as if filmed from up to that many times as far, and as much faster."""
        crops = self._draw(batch, shape, generator, shrink)
        if self.channels != 2:
            return crops
        for _ in range(_REDRAWS):
            unknown = crops.flatten(1).isnan().any(1)
            if not unknown.any():
                return crops
            crops[unknown] = self._draw(int(unknown.sum()), shape, generator, shrink)
        raise FluidModelError(f"Too few crops of {shape[2]} × {shape[1]} have a known flow all over. Lower the crop.")

    def _draw(self, batch: int, shape: tuple[int, int, int], generator: torch.Generator, shrink: int) -> Tensor:
        extent = torch.tensor(shape)
        chosen = torch.multinomial(self.sizes.prod(1).double(), batch, replacement=True, generator=generator)
        room = self.sizes[chosen] // extent
        limits = torch.stack([room[:, 0], room[:, 1:].amin(1)], 1).clamp_max(shrink)
        factors = (torch.rand(batch, 2, generator=generator) * limits).long()[:, [0, 1, 1]] + 1
        spans = extent * factors
        corners = (torch.rand(batch, 3, generator=generator) * (self.sizes[chosen] - spans + 1)).long()
        crops = []
        for index, (t, y, x), (frames, height, width), (stride, zoom, _) in zip(
            *(values.tolist() for values in (chosen, corners, spans, factors)), strict=True
        ):
            crop = to_float(self.pieces[index][t : t + frames : stride, :, y : y + height, x : x + width])
            crop = crop if crop.shape[1] == self.channels else luma(crop)
            crops.append(crop if zoom == 1 else avg_pool2d(crop, zoom))
        return torch.stack(crops).transpose(1, 2)


def gather(data: Data, channels: int, shape: tuple[int, int, int], generator: torch.Generator) -> tuple[Crops, Crops]:
    """Crops for training and for validation, from different pictures. Past MEMORY_BYTES a random share is kept."""
    kept: list[tuple[float, int, Tensor]] = []
    size, order = 0, count()
    for piece in _pieces(data, 1 if shape[0] == 1 else max(_RUN, shape[0])):
        if piece.shape[1] != channels and (piece.shape[1], channels) != (3, 1):
            raise FluidModelError(f"The prior has channels={channels}, but a training picture has {piece.shape[1]}.")
        if len(piece) < shape[0] or min(piece.shape[2:]) < shape[1]:
            continue
        if channels not in _FLOW_CHANNELS and (first := to_float(piece[0])).any():
            check_range(first, piece.dtype)
        heapq.heappush(kept, (float(torch.rand((), generator=generator)), next(order), piece))
        size += piece.nbytes
        while size > MEMORY_BYTES and len(kept) > 2:
            size -= heapq.heappop(kept)[2].nbytes
    pieces = [piece for _, _, piece in sorted(kept, key=lambda entry: entry[1])]
    if not pieces:
        frames = "" if shape[0] == 1 else f" in a video of {shape[0]} frames or more"
        raise FluidModelError(
            f"No training picture holds a crop of {shape[2]} × {shape[1]}{frames}. Give larger ones, or a smaller crop."
        )
    if len(pieces) == 1:  # the last columns validate
        width = pieces[0].shape[3]
        held = max(shape[2], width // 5)
        if width - held < shape[2]:
            raise FluidModelError("One small picture is too little to train and validate on. Give more.")
        pieces = [pieces[0][..., -held:], pieces[0][..., :-held]]
    training = [piece for index, piece in enumerate(pieces) if index % _HELD_OUT_EVERY]
    return Crops(training, channels), Crops(pieces[::_HELD_OUT_EVERY], channels)
